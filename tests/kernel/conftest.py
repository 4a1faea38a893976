import numpy as np
import pytest

from abreast import kernel as K


@pytest.fixture(params=[4, 8, 16, "emulated_gpu", "cuda"])
def device(request):
    if isinstance(request.param, int):
        return K.Cpu(lanes=request.param)
    request.getfixturevalue(request.param)
    return K.Cuda()


@pytest.fixture
def run(device):
    """Launch a function on copies of NumPy arrays, and return the arrays as it left them."""

    def launch(function, count, *args, dtype="float32", debug=False):
        placed = [device.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        K.Kernel(function, dtype, debug).launch(count, *placed, device=device)
        return [
            device.to_numpy(on_device)
            for arg, on_device in zip(args, placed, strict=True)
            if isinstance(arg, np.ndarray)
        ]

    return launch

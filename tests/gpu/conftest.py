import pytest

from abreast import kernel as K


@pytest.fixture(params=["emulated_gpu", "cuda"])
def gpu(request):
    request.getfixturevalue(request.param)
    return K.Cuda()

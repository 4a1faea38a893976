"""Arrays between the physics' device and the learner's. They are copied only if the two differ."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.errors import AbreastError


def torch_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise AbreastError(
            f"PyTorch {torch.__version__} cannot use the device {name!r}: {reason}. Install a build of PyTorch for "
            'that device, or keep the learner on the CPU with --learner-device cpu (learner_device="cpu").'
        ) from None


def as_tensor(array: Any, device: torch.device) -> Tensor:
    if isinstance(array, Tensor):
        return array.to(device)
    on_host = isinstance(array, np.ndarray) or device.type != "cuda"
    return (torch.from_numpy(np.asarray(array)) if on_host else torch.from_dlpack(array)).to(device)


def for_env(actions: Tensor, env: Any) -> Any:
    return actions if str(actions.device) == env.device.name != "cpu" else actions.cpu().numpy()

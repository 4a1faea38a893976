"""Conversions between an environment's arrays and the learner's tensors. They copy only between different devices."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.env.spec import EnvSpec, LearnerEnv
from abreast.errors import AbreastError


def torch_device(name: str) -> torch.device:
    """Return PyTorch's device of that name, once it has been shown to work."""
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise AbreastError(
            f"PyTorch {torch.__version__} cannot use the device {name!r}: {reason}. Install a build of PyTorch for "
            'that device, or keep the learner on the CPU with --learner-device cpu (learner_device="cpu").'
        ) from None


def as_tensor(array: Any, device: torch.device) -> Tensor:
    """Return a tensor, a NumPy array or a GPU's array as a tensor on `device`."""
    if isinstance(array, Tensor):
        return array.to(device)
    through_host = isinstance(array, np.ndarray) or device.type != "cuda"
    return (torch.from_numpy(np.asarray(array)) if through_host else torch.from_dlpack(array)).to(device)


def on_env_device(values: Tensor, env: LearnerEnv) -> Tensor | np.ndarray:
    """Return the tensor itself if it is on the environment's GPU, and otherwise a NumPy array."""
    shares_gpu = env.device.name != "cpu" and str(values.device) == env.device.name
    return values if shares_gpu else values.cpu().numpy()


def decode_actions(spec: EnvSpec, flat_actions: Tensor) -> Tensor:
    """Return discrete actions as integers, in the shape of their space. Continuous actions are returned as they are.

    Of a choice's numbers the greatest wins, and a switch is on if its number is positive. So this decodes one-hot
    actions, logits and the continuous actions of SAC alike.
    """
    if not spec.is_discrete:
        return flat_actions
    space: Any = spec.action_space
    if not spec.choices:
        return (flat_actions > 0).long().reshape(-1, *space.shape)
    options = torch.stack([scores.argmax(1) for scores in flat_actions.split(list(spec.choices), 1)], 1)
    return options.reshape(-1, *space.shape) + options.new_tensor(np.asarray(space.start).tolist())


def env_actions(flat_actions: Tensor, env: LearnerEnv) -> Tensor | np.ndarray:
    """Return a policy's flat actions as the argument of `env.step`."""
    actions = on_env_device(decode_actions(env.env_spec, flat_actions), env)
    return env.env_spec.in_action_space(actions) if isinstance(actions, np.ndarray) else actions


def with_prefix_removed(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

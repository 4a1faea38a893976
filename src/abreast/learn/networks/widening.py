"""Loads a policy into one that has more inputs, so that at first it acts just as before."""

import math

import torch
from torch import Tensor

from abreast.learn.networks.policy import Policy


@torch.no_grad()
def load_widened(policy: Policy, source: Policy, columns: Tensor) -> None:
    """Give `policy` the weights and normaliser of `source`, whose input k is its input `columns[k]`.

    The weights that read the other inputs are zero. The policy keeps its own `log_std`.
    """
    state = {name: tensor.cpu().clone() for name, tensor in policy.state_dict().items()}
    features = _feature_columns(policy, source, columns)
    head_width = policy.encoder.width if policy.encoder else policy.config.inputs
    memory_and_bias = head_width + torch.arange(policy.config.memory + 1)
    # For each tensor that reads the inputs: the axis along which it does, and the places of the source's entries.
    places = {
        "normaliser.mean": (0, columns),
        "normaliser.variance": (0, columns),
        "gru.weight_ih": (1, features),
    }
    if not policy.config.custom:
        places["network.layers.0"] = 0, torch.cat([features, memory_and_bias])
    if source.encoder:  # The newest frame comes first, so added frames are the last channels.
        places["encoder.layers.0.weight"] = 1, torch.arange(source.config.image_shape[0])
    for name, tensor in source.state_dict().items():
        if name in places:
            axis, index = places[name]
            state[name].fill_(1.0 if name == "normaliser.variance" else 0.0).index_copy_(axis, index, tensor)
        elif name != "log_std":
            state[name] = tensor
    policy.load_state_dict(state)


def _feature_columns(policy: Policy, source: Policy, columns: Tensor) -> Tensor:
    """Return the place of each of the source's features among the policy's. An encoder's features come first."""
    if not policy.encoder:
        return columns
    shift = policy.encoder.width - policy.config.inputs
    if not source.encoder:
        return columns + shift
    others = columns[math.prod(source.config.image_shape) :] + shift
    return torch.cat([torch.arange(source.encoder.width - len(others)), others])

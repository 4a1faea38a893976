"""A trained policy as a function of NumPy arrays."""

from typing import Any

import numpy as np
import torch

import abreast.kernel as K
from abreast.env.spec import EnvSpec, flatten_batch, is_flat
from abreast.errors import AbreastError
from abreast.learn.networks.policy import Policy
from abreast.learn.tensors import decode_actions


class NumpyPolicy:
    """Maps an environment's observations to its actions, without exploration.

    Flat observations may have any leading axes, and others come as a batch. A recurrent policy keeps a memory for each
    observation of the batch, from call to call.
    """

    def __init__(self, policy: Policy, spec: EnvSpec) -> None:
        self._policy = policy
        self._spec = spec
        self._memory = torch.zeros(0, 0)

    @torch.no_grad()
    def __call__(self, observations: Any, restarted: Any = False) -> np.ndarray:
        """`restarted` says which worlds have begun an episode since the last call: one bool, or one for each world."""
        config = self._policy.config
        if not is_flat(self._spec.observation_space):
            observations = flatten_batch(self._spec.observation_space, observations)
        inputs = torch.tensor(np.asarray(observations, np.float32))
        if inputs.shape[-1:] != (config.inputs,):
            raise AbreastError(f"This policy takes {config.inputs} observations, not shape {tuple(inputs.shape)}.")
        rows = inputs.reshape(-1, config.inputs)

        if len(self._memory) != len(rows):
            self._memory = torch.zeros(len(rows), config.memory)
        elif config.memory:
            by_world = self._memory.view(np.size(restarted), -1)  # A world's row spans all of its agents.
            by_world[torch.tensor(np.ravel(restarted).astype(bool))] = 0.0

        outputs, self._memory = self._policy(rows, self._memory, K.Cpu())
        actions = decode_actions(self._spec, self._policy.distribution(outputs).mode())
        batch = self._spec.in_action_space(actions.numpy())
        return batch.reshape(inputs.shape[:-1] + batch.shape[1:])

"""Behaviour cloning: regression from the demonstrations' observations to their actions."""

import math
from typing import Any

import numpy as np
import torch

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, summary
from abreast.learn.config import BCConfig
from abreast.learn.data.demonstrations import Demonstrations
from abreast.learn.networks.modules import Policy
from abreast.learn.ranks import Ranks
from abreast.learn.runs.interface import require_same_interface

_HUBER = 0.1  # Beyond this error the loss is linear, so that a gripper's switch is not blurred into its neighbours.


class Cloning(Learner):
    """The worlds only show how the policy is doing. Nothing is learnt from them."""

    config: BCConfig
    shared = ("policy", "actor_optimiser")

    def __init__(
        self, env: Any, config: BCConfig, seed: int, device: torch.device, cpu: K.Cpu, ranks: Ranks | None = None
    ) -> None:
        super().__init__(env, config, seed, device, cpu, ranks)
        seen, self._actions = (torch.from_numpy(own).float().to(device) for own in _lessons(config, env.task))
        with device:
            self.policy = Policy(self.design(self.seen, self.actions), self.first_weights)
        self.policy.normaliser.update(seen)
        self._inputs, self._shuffler = self.policy.normaliser(seen), self.new_generator()
        self.actor_optimiser = Adam(self.policy, self.ranks)

    def iterate(self, progress: float) -> dict[str, float]:
        config, losses = self.config, []
        rate = config.learning_rate * (0.51 + 0.49 * math.cos(math.pi * progress))
        shape = config.updates, max(config.batch // self.ranks.count, 1)
        for rows in torch.randint(len(self._inputs), shape, generator=self._shuffler, device=self.device):
            found = self.policy.outputs(self._inputs.index_select(0, rows), self.cpu)
            loss = torch.nn.functional.smooth_l1_loss(found, self._actions.index_select(0, rows), beta=_HUBER)
            self.actor_optimiser.step(loss, rate, 1.0)
            losses.append(loss.detach())
        if not self.actor_optimiser.is_finite():
            raise AbreastError(
                "The cloned policy is not finite. Lower learning_rate, and check any network of your own."
            )

        def act(observations: torch.Tensor, memories: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            means, memories = self.policy(observations, memories, self.cpu)
            return means, means, memories

        self.collector.collect(act, config.steps)
        return self.collector.episodes.summary() | summary(loss_actor=losses)


def _lessons(config: BCConfig, task: Any) -> tuple[np.ndarray, np.ndarray]:
    """The observations and the actions to clone."""
    found = Demonstrations.open(file := config.demonstrations, pictures=False)
    require_same_interface(task, found.description["interface"], found.description.get("task_config"), file)
    observations, actions = found.pairs()
    if not len(actions):
        raise AbreastError(f"No episode in {file} succeeded, so there is nothing to clone.")
    return observations, actions

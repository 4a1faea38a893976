"""Behaviour cloning: supervised learning from the demonstrations' observations to their actions."""

import math

import numpy as np
import torch
from torch import Tensor

from abreast.env.adapters.factory import EnvFactory
from abreast.errors import AbreastError
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, LearnerSetup, mean_statistics
from abreast.learn.config import BCConfig
from abreast.learn.data.demonstrations import Demonstrations
from abreast.learn.runs.interface import require_same_interface

# Beyond this error the loss is linear, so that a gripper's sudden switch is not blurred into the steps around it.
_HUBER_THRESHOLD = 0.1
_MAX_GRAD_NORM = 1.0


class BehaviourCloning(Learner):
    """Fits continuous actions by a Huber loss, and discrete ones by cross-entropy.

    The policy also runs in some worlds, but only so that the logs show how it is doing.
    """

    config: BCConfig
    checkpointed = ("policy", "actor_optimiser")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        observations, self._actions = (
            torch.from_numpy(values).float().to(self.device)
            for values in _training_pairs(self.config.demonstrations, setup.factory)
        )
        self.policy = self.new_policy(self.config.hidden)
        self.policy.normaliser.update(observations)
        self._inputs = self.policy.normaliser(observations)
        self._shuffler = self.new_generator()
        self.actor_optimiser = Adam(self.policy, self.ranks)

    def iterate(self, progress: float) -> dict[str, float]:
        config = self.config
        learning_rate = config.learning_rate * (0.51 + 0.49 * math.cos(math.pi * progress))  # It falls to 2%.
        shape = config.updates, max(config.batch // self.ranks.count, 1)
        losses = []
        for rows in torch.randint(len(self._inputs), shape, generator=self._shuffler, device=self.device):
            outputs = self.policy.outputs(self._inputs.index_select(0, rows), self.cpu)
            loss = self._loss(outputs, self._actions.index_select(0, rows))
            self.actor_optimiser.step(loss, learning_rate, _MAX_GRAD_NORM)
            losses.append(loss.detach())
        if not self.actor_optimiser.is_finite():
            raise AbreastError(
                "The cloned policy is not finite. Lower learning_rate, and check any network of your own."
            )
        self.collect(self.policy, config.steps, explore=False)
        return mean_statistics({"loss/actor": losses})

    def _loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if self.policy.distribution_config.is_discrete:
            return -self.policy.distribution(outputs).log_prob(actions).mean()
        return torch.nn.functional.smooth_l1_loss(outputs, actions, beta=_HUBER_THRESHOLD)


def _training_pairs(file: str, factory: EnvFactory | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the observations and the actions to clone, from a file that must fit the factory's task."""
    demonstrations = Demonstrations.open(file, pictures=False)
    description = demonstrations.description
    if factory is not None:
        require_same_interface(factory, description["interface"], description.get("task_config"), file)
    observations, actions = demonstrations.pairs()
    if not len(actions):
        raise AbreastError(f"No episode in {file} succeeded, so there is nothing to clone.")
    return observations, actions

"""Online distillation: the student acts, and learns what a teacher would have done in its place.

This is DAgger (Ross, Gordon and Bagnell 2011) on the latest rollout alone, since simulated samples are cheap.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from abreast.errors import AbreastError
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.learner import Learner, LearnerSetup, mean_statistics, require_finite
from abreast.learn.algorithms.loss_gradient import LossGradient, is_worth_fusing
from abreast.learn.algorithms.teacher import Teacher
from abreast.learn.config import DistilConfig
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.networks.ops import LossOps, Operand
from abreast.learn.networks.policy import DistributionConfig
from abreast.learn.runs.run import Run

_MAX_GRAD_NORM = 1.0


def imitation_loss(
    kind: DistributionConfig, ops: LossOps, outputs: Operand, parameters: Sequence[Operand], data: Sequence[Operand]
) -> tuple[Operand, Operand]:
    """Return the squared error, or for discrete actions the cross-entropy, both as the loss and as its statistic."""
    (actions,) = data
    if kind.is_discrete:
        loss = -kind.build(outputs, None, ops).log_prob(actions)
    else:
        errors = outputs - actions
        loss = (errors * errors).sum(-1) / errors.shape[-1]
    return loss, loss


class Distillation(Learner):
    """An iteration runs the student, has the teacher label its steps, and fits the student to the labels."""

    config: DistilConfig
    checkpointed = ("policy", "teacher_policy", "actor_optimiser")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        config = self.config
        factory = setup.factory
        if factory is None:
            raise AbreastError("Distillation needs the names of the task's terms. Run it with ab.train.")
        self._teacher = Teacher(Run.open(config.teacher), factory, self.env.num_envs, self.device)
        self.teacher_policy = self._teacher.policy  # It is saved, since the teacher's own run may train on.

        # The loss does not depend on the noise, which therefore stays as it is.
        self.policy = self.new_policy(config.hidden, memory=config.memory, initial_noise=config.noise or 1.0)
        self.actor_optimiser = Adam(self.policy, self.ranks)
        self._shuffler = self.new_generator()
        loss = functools.partial(imitation_loss, self.policy.distribution_config)
        self._gradient = LossGradient(self.policy, loss, statistics=1, fuse=is_worth_fusing(self.env_spec))

    def iterate(self, progress: float) -> dict[str, float]:
        config = self.config
        policy = self.policy
        rollout = self.collect(policy, config.steps, explore=config.noise > 0)
        actions = self._targets(rollout)
        observations = rollout.observations[:-1, :, : self.env_spec.observation_size]
        policy.normaliser.update(observations.flatten(0, 1), self.ranks)
        inputs = policy.normaliser(observations)

        learning_rate = config.learning_rate * (0.51 + 0.49 * math.cos(math.pi * progress))  # It falls to 2%.
        # A recurrent student learns from each world's steps in their order, so its minibatches are sets of worlds.
        count = self.env.num_envs * (1 if config.memory else config.steps)
        losses = []
        for _ in range(config.epochs):
            order = torch.randperm(count, generator=self._shuffler, device=self.device)
            for rows in order.tensor_split(config.minibatches):
                if config.memory:
                    outputs = policy.unroll(
                        inputs[:, rows], rollout.memories[0, rows], rollout.ended[:, rows], self.cpu
                    )
                    gradient, loss = self._gradient.from_outputs(outputs, [actions[:, rows]])
                else:
                    targets = actions.flatten(0, 1)[rows].mT.contiguous().mT  # The fused loss reads by column.
                    gradient, loss = self._gradient(inputs.flatten(0, 1)[rows], [targets], self.cpu)
                self.actor_optimiser.apply_gradient(gradient, learning_rate, _MAX_GRAD_NORM)
                losses.append(loss)
        statistics = mean_statistics({"loss/actor": losses})
        require_finite(statistics, rollout, actor=self.actor_optimiser)
        return statistics

    def _targets(self, rollout: RolloutBatch) -> Tensor:
        """Return the teacher's actions as the task would have taken them."""
        actions = self._teacher.actions(rollout, self.cpu)
        if self.env_spec.is_discrete:  # A teacher from SAC gives a score for each option.
            return self.policy.distribution(actions).mode()
        return actions.clamp(-self.env_spec.action_limit, self.env_spec.action_limit)

    def _per_world_tensors(self) -> dict[str, Tensor]:
        return super()._per_world_tensors() | self._teacher.state

"""Add a learning algorithm: the cross-entropy method, which tries a different policy in every world.

Once it is registered, it gets a run folder, logs, resuming, evaluation and export like any other algorithm.
"""

import tempfile
from dataclasses import dataclass

import torch

import abreast as ab


@dataclass(frozen=True)
class CrossEntropyConfig(ab.learn.LearnerConfig):
    samples: int = 128 * 100 * 12
    worlds: int = 128  # the size of the population
    steps: int = 100  # the length of each candidate's trial
    elites: int = 12
    least_deviation: float = 0.05  # It keeps the search from collapsing early.


class CrossEntropy(ab.learn.Learner):
    """Draws weights from a Gaussian, and fits the Gaussian to those that did best. Its mean is the policy."""

    checkpointed = ("policy", "deviation")

    def __init__(self, setup):
        super().__init__(setup)
        self.policy = self.new_policy(hidden=())  # A linear policy can balance a pole.
        self.deviation = torch.ones_like(self.policy.flat_weights())
        self.generator = self.new_generator()

    def iterate(self, progress):
        noise = torch.randn(self.env.num_envs, len(self.deviation), generator=self.generator, device=self.device)
        candidates = self.policy.flat_weights() + self.deviation * noise

        self.restart_episodes()
        rollout = self.collect(self.policy, self.config.steps, explore=False, flat_weights=candidates)
        returns = (rollout.rewards * rollout.in_first_episode).sum(0)

        best = returns.topk(self.config.elites)
        elites = candidates[best.indices]
        self.policy.set_flat_weights(self.ranks.mean(elites.mean(0)))
        self.deviation.copy_(self.ranks.mean(elites.std(0)) + self.config.least_deviation)
        return {"elite_return": best.values.mean().item()}


ab.learn.register_algorithm("cem", CrossEntropy, CrossEntropyConfig)

with tempfile.TemporaryDirectory() as folder:
    ab.train("cartpole", folder, algo="cem", settings={"samples": 128 * 100 * 6})
    run = ab.train("cartpole", folder, resume=True, settings={"samples": 128 * 100 * 12})
    score = ab.evaluate(run, episodes=128)["return"]
    print(f"The pole stays up for {score:.0f} steps of 500.")
    assert score > 475  # This is Gymnasium's threshold for having solved CartPole-v1.
    assert (ab.export(run) / "policy.onnx").exists()

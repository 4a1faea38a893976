"""PPO's use of a task's symmetry. The oracle is the textbook loss, written out and differentiated by PyTorch."""

import numpy as np
import pytest
import torch

import abreast as ab
from abreast.env.adapters.factories import factory_of
from abreast.learn.algorithms.adam import flat_gradient
from abreast.learn.algorithms.ppo import PPO

pytestmark = pytest.mark.usefixtures("no_learning_curve")
thorough = pytest.mark.thorough


@pytest.fixture(scope="module")
def mirrored(reach):
    return reach.with_arguments(symmetry=ab.Symmetry(ab.Mirror([-1]), {"state": ab.Mirror([-1, -1])}))


@pytest.mark.parametrize(
    ("symmetry", "memory"),
    [pytest.param("augment", 0, marks=thorough), ("loss", 0), pytest.param("both", 0, marks=thorough), ("both", 4)],
)
def test_the_gradient_is_that_of_the_textbooks_loss(mirrored, symmetry, memory, monkeypatch):
    settings = {"worlds": 6, "steps": 30, "epochs": 1, "minibatches": 1, "hidden": (8,), "entropy": 0.0}
    config = ab.learn.PPOConfig(**settings, memory=memory, symmetry=symmetry, symmetry_weight=3.0)
    learner = PPO(ab.learn.LearnerSetup(ab.make(mirrored, 6), config, factory=factory_of(mirrored)))
    policy = learner.policy
    policy.head.layers[-1].data += 0.05  # It must not be symmetric already.
    gradients, recorded = [], []
    monkeypatch.setattr(learner.actor_optimiser, "apply_gradient", lambda gradient, *_: gradients.append(gradient))
    monkeypatch.setattr(policy.normaliser, "copy_from", lambda *_: None)
    samples = learner.samples
    monkeypatch.setattr(learner, "samples", lambda *given: recorded.append(samples(*given)) or recorded[-1])
    earlier = learner.collect(policy, 30)
    learner.learn(earlier, 0.0)
    rollout = learner.collect(policy, 30)
    learner.learn(rollout, 0.0)

    def means(sign):
        """Run the policy from the very start, on the observations or on their images."""
        state, outputs = torch.zeros(6, memory), []
        for batch in (earlier, rollout):
            state = state.detach()
            for observations, ended in zip(batch.observations, batch.ended, strict=False):
                output, state = policy(sign * observations, state)
                state = state * ~ended[:, None]
                outputs.append(output)
        return torch.stack(outputs[30:])

    own, images = means(1), means(-1)
    advantages = recorded[-1][0].advantages[:, :6]
    advantages = advantages / advantages.square().mean().sqrt()
    drawn = torch.distributions.Normal(own, policy.log_std.exp()).log_prob(rollout.actions).sum(-1).detach()

    def surrogate(mean, actions):
        ratios = (torch.distributions.Normal(mean, policy.log_std.exp()).log_prob(actions).sum(-1) - drawn).exp()
        return -torch.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages).mean()

    loss = surrogate(own, rollout.actions)
    if symmetry != "loss":
        loss = (loss + surrogate(images, -rollout.actions)) / 2
    if symmetry != "augment":
        loss = loss + 3.0 * (own + images).square().mean()
    torch.testing.assert_close(gradients[-1], flat_gradient(loss, policy), atol=2e-4, rtol=2e-3)
    assert learner.critic.normaliser.mean.abs().max() < 1e-5


@thorough
def test_symmetry_makes_the_policy_symmetric(mirrored, tmp_path, rng):
    states = rng.uniform(-0.7, 0.7, (200, 2))
    asymmetries = {}
    for symmetry in ("none", "both"):
        ppo = {"worlds": 64, "samples": 30_000, "hidden": (16,), "symmetry": symmetry}
        run = ab.train(mirrored, tmp_path / symmetry, ppo=ppo, threads=1)
        policy = run.policy()
        asymmetries[symmetry] = np.abs(policy(states) + policy(-states)).mean()
        assert ab.evaluate(run, episodes=64, threads=1)["return"] > -3
    assert asymmetries["both"] < asymmetries["none"] / 3, asymmetries


def test_a_recurrent_run_resumes_exactly(mirrored, tmp_path):
    ppo = {
        "worlds": 8,
        "steps": 4,
        "hidden": (8,),
        "memory": 4,
        "minibatches": 2,
        "final_scale": 1.0,
        "symmetry": "both",
    }
    whole = ab.train(mirrored, tmp_path / "whole", ppo=ppo | {"samples": 96}, threads=1)
    ab.train(mirrored, tmp_path / "parts", ppo=ppo | {"samples": 64}, threads=1)
    parts = ab.train(mirrored, tmp_path / "parts", ppo={"samples": 96}, resume=True, threads=1)
    assert torch.equal(whole.network().flat_weights(), parts.network().flat_weights())


def test_a_missing_or_wrong_symmetry_is_named(reach, mirrored, tmp_path):
    for task, message in (
        (reach, "has no symmetry"),
        (reach.with_arguments(notes=("The robot is not symmetric as it stands. It limps.",)), "It limps"),
        (reach.with_arguments(symmetry=ab.Symmetry(ab.Mirror([-1]), {})), "Mirror of 2 entries for 'state'"),
        (reach.with_arguments(symmetry=ab.Symmetry(ab.Mirror([1, 1]), mirrored.symmetry.terms)), "action's 1 entries"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            ab.train(task, tmp_path / "run", ppo={"symmetry": "augment", "worlds": 8}, threads=1)
    assert not (tmp_path / "run").exists()

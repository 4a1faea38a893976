"""Discrete actions: the distributions, each algorithm, the export, and runs from before there were categoricals."""

import dataclasses
import functools
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from torch import distributions

import abreast as ab
from abreast import kernel as K
from abreast.env.spec import EnvSpec, describe_discrete, described_discrete, flat_space, flatten_batch
from abreast.learn import LearnerSetup, PPOConfig
from abreast.learn.algorithms.grpo import GRPO
from abreast.learn.algorithms.loss_gradient import LossGradient
from abreast.learn.algorithms.ppo import actor_loss
from abreast.learn.evaluate import score
from abreast.learn.networks.distributions import Bernoulli, Categorical, DiagonalGaussian, SquashedGaussian
from abreast.learn.networks.network import NetworkConfig
from abreast.learn.networks.numpy_policy import NumpyPolicy
from abreast.learn.networks.policy import DistributionConfig, Policy
from abreast.learn.runs.onnx_files import checked_onnx

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("no_learning_curve")

STORED = Path(__file__).parents[1] / "stored"
SPACES = [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, 0]), spaces.MultiBinary(2)]


def spec_with(action_space, observations=4):
    seen = flat_space(observations)
    return EnvSpec(observation_space=seen, critic_space=seen, action_space=action_space)


def pytorch_factors(kind, logits):
    """PyTorch's distribution for each independent part of an action."""
    if kind.name == "bernoulli":
        return [distributions.Independent(distributions.Bernoulli(logits=logits), 1)]
    return [distributions.OneHotCategorical(logits=part) for part in logits.split(list(kind.choices), 1)]


@pytest.mark.parametrize(("space", "lanes"), list(zip(SPACES, (16, 8, 4), strict=True)), ids=str)
def test_the_actor_loss_matches_pytorchs_distributions(space, lanes):
    generator = torch.Generator().manual_seed(0)
    spec = spec_with(space)
    kind = DistributionConfig.for_spec(spec)
    policy = Policy(NetworkConfig(4, spec.action_size, ()), generator, kind)
    inputs = 30 * torch.randn(301, 4, generator=generator)
    inputs[0] = 0.0  # Its logits are all zero, where a maximum has no derivative.
    inputs[1] *= 100  # The exponentials of its logits overflow.
    advantages = torch.randn(301, generator=generator)
    logits = policy.outputs(inputs)
    old_logits = logits.detach() + 0.2 * torch.randn(logits.shape, generator=generator)
    actions = policy.distribution(old_logits).sample(generator)

    old, new = pytorch_factors(kind, old_logits), pytorch_factors(kind, logits)
    parts = actions.split(list(kind.choices or [spec.action_size]), 1)
    old_log_probs, log_probs = (sum(x.log_prob(part) for x, part in zip(xs, parts, strict=True)) for xs in (old, new))
    ratios = (log_probs - old_log_probs).exp()
    surrogate = -torch.minimum(ratios * advantages, ratios.clamp(0.9, 1.1) * advantages).mean()
    entropy = sum(factor.entropy() for factor in new).mean()
    (gradient,) = torch.autograd.grad(surrogate - 0.3 * entropy, list(policy.parameters()))
    kl = sum(map(distributions.kl_divergence, old, new))
    kl = torch.where(kl.isfinite(), kl, 0.0).mean()  # PyTorch gives infinity where a probability underflows.
    expected = gradient.flatten(), torch.stack([surrogate, kl]).detach()

    ours = LossGradient(policy, functools.partial(actor_loss, kind), statistics=2)
    data = actions, old_logits, old_log_probs, advantages, 0.1, 0.3
    torch.testing.assert_close(ours(inputs, data, K.Cpu(1, lanes)), expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(ours.from_outputs(policy.outputs(inputs), data), expected, rtol=1e-3, atol=1e-4)


def test_samples_have_the_stated_frequencies():
    generator = torch.Generator().manual_seed(0)
    chances = torch.tensor([0.1, 0.9, 0.5, 0.2, 0.3]).expand(40_000, 5)
    for distribution in (Categorical(chances.log() + 3, (2, 3)), Bernoulli(chances.logit())):
        torch.testing.assert_close(distribution.sample(generator).mean(0), chances[0], rtol=0, atol=0.01)


def test_the_gaussians_densities_are_pytorchs():
    generator = torch.Generator().manual_seed(0)
    means, log_std = torch.randn(2, 3, generator=generator) / 2
    ours, theirs = DiagonalGaussian(means, log_std), distributions.Normal(means, log_std.exp())
    actions = ours.sample(generator)
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions).sum())
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum())

    squashed = SquashedGaussian(torch.tensor([0.3, -1.0]).expand(4000, 2), limit=2.0)
    assert squashed.log_prob(torch.linspace(-2, 2, 4000)[:, None]).exp().mean() * 4 == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_export_of_a_discrete_policy_gives_its_most_likely_actions(space, rng):
    assert described_discrete(json.loads(json.dumps(describe_discrete(space)))) == space
    spec = spec_with(space)
    policy = Policy(NetworkConfig(4, spec.action_size, (8,)), torch.Generator(), DistributionConfig.for_spec(spec))
    observations = rng.normal(size=(50, 4)).astype("f4")
    (actions,) = onnxruntime.InferenceSession(checked_onnx(policy, spec)).run(None, {"observations": observations})
    np.testing.assert_array_equal(actions, NumpyPolicy(policy, spec)(observations))
    factors = pytorch_factors(policy.distribution_config, policy(torch.tensor(observations), None)[0])
    np.testing.assert_array_equal(flatten_batch(space, actions), torch.cat([x.mode for x in factors], 1).detach())


class Copy(gymnasium.Env):
    """An episode is one step, which pays 1 for the action that was shown."""

    def __init__(self, space):
        self.action_space = self.observation_space = space

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(np.array_equal(action, self.shown)), True, False, {}


def copying(space):
    return SyncVectorEnv([lambda: Copy(described_discrete(describe_discrete(space)))] * 16, autoreset_mode="SameStep")


@pytest.mark.parametrize(("space", "algo"), [(SPACES[1], "ppo"), (SPACES[2], "appo")], ids=str)
def test_ppo_learns_several_choices_at_once(space, algo, tmp_path):
    settings = {"samples": 4000, "steps": 16, "epochs": 4, "minibatches": 2, "hidden": (), "learning_rate": 0.01}
    run = ab.train(copying(space), tmp_path, algo=algo, settings=settings)
    assert ab.evaluate(run)["return"] == 1.0
    entropies = [record["policy/entropy"] for record in run.latest().history]
    assert entropies[0] == pytest.approx(np.log(6 if algo == "ppo" else 4), abs=0.01) and entropies[-1] < entropies[0]


def test_a_clone_of_a_random_expert_learns_its_probabilities(tmp_path, rng):
    options = np.eye(3, dtype="f4")
    interface = {"observation_size": 3, "action_size": 3, "image_shape": [], "own_network": False}
    np.savez(
        tmp_path / "expert.npz",
        observations=options[rng.integers(3, size=(1, 4000))],
        actions=options[rng.choice(3, (1, 4000), p=[0.2, 0.1, 0.7])],
        lengths=[4000],
        success=[True],
        description=json.dumps({"format_version": 1, "interface": interface}),
    )
    settings = {"demonstrations": tmp_path / "expert.npz", "samples": 1, "hidden": (), "learning_rate": 0.02}
    run = ab.train(copying(SPACES[0]), tmp_path / "run", algo="bc", bc=settings)
    logits, _ = run.network()(torch.eye(3), None)
    np.testing.assert_allclose(logits.softmax(1).mean(0).detach(), [0.2, 0.1, 0.7], atol=0.04)
    assert run.policy()(np.array([-1, 0, 1])).tolist() == [1, 1, 1]


class ThreeForces:
    """A `LearnerEnv` that pushes a task's puck with the force -1, 0 or 1."""

    def __init__(self, env):
        self._env = env
        self.env_spec = dataclasses.replace(env.env_spec, action_space=SPACES[0])

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, actions):
        assert actions.dtype == np.int64
        return self._env.step(actions[:, None].astype("f4"))


def test_grpo_learns_a_discrete_policy(reach):
    env = ThreeForces(ab.make(reach, 64))
    config = PPOConfig(worlds=64, steps=reach.episode_steps, hidden=(), minibatches=2, learning_rate=0.01)
    learner = GRPO(LearnerSetup(env, config))
    for _ in range(15):
        learner.iterate(0.0)
    assert score(env, NumpyPolicy(learner.policy, env.env_spec), 1)["return"] > -5.0  # Doing nothing earns -12.5.


@pytest.mark.parametrize(
    ("folder", "actions", "first_outputs", "distribution"),
    [  # The actions and the outputs are those that each policy gave when it was saved.
        ("1/discrete", [0, 0, 1, 0, 1, 0], [-0.12426719, -0.18760161], "gaussian"),
        ("1/discrete-sac", [1, 0, 0, 0, 1, 0], [-0.02381049, 0.02206593], "squashed_gaussian"),
        ("2/discrete", [1, 1, 1, 0, 1, 0], [-0.05135696, 0.15844814], "categorical"),
    ],
)
def test_a_stored_discrete_run_acts_as_it_did_and_resumes(folder, actions, first_outputs, distribution, tmp_path):
    seen = np.array(
        [[0.1, -0.2, 0.3, 0.05], [0, 0, -0.1, -1], [1, 1, 0, 0], [-1, 0.5, 0.05, 1], [0, -1, 0, 0], [0, 1, 0, -1]], "f4"
    )
    run = ab.Run.open(shutil.copytree(STORED / folder, tmp_path / "run"))
    assert run.policy()(seen).tolist() == actions
    (outputs,) = onnxruntime.InferenceSession(ab.export(run) / "policy.onnx").run(None, {"observations": seen})
    np.testing.assert_allclose(outputs[0], first_outputs, atol=1e-5)
    before = len(run.latest().history)
    ab.train(run.task_name, run.folder, resume=True, settings={"samples": 2 * run.settings.samples})
    resumed = ab.Run.open(run.folder)
    assert len(resumed.latest().history) == 2 * before and resumed.policy_record.distribution == distribution

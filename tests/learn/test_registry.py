"""Algorithms from outside the package. examples/21_own_algorithm.py shows that one can solve a task."""

import copy
import dataclasses
import json
import sys

import pytest
import torch
from gymnasium import spaces

import abreast as ab
from abreast.learn import registry
from abreast.learn.networks.network import NetworkConfig

pytestmark = pytest.mark.usefixtures("no_learning_curve")


@dataclasses.dataclass(frozen=True)
class WanderConfig(ab.learn.LearnerConfig):
    samples: int = 4 * 64
    worlds: int = 64
    steps: int = 1


class Wander(ab.learn.Learner):
    """Its weights take a random walk, in steps that depend on the worlds."""

    action_spaces = (spaces.Box,)

    def __init__(self, setup):
        super().__init__(setup)
        self.policy = self.new_policy((3,), memory=2)
        self.generator = self.new_generator()

    def iterate(self, progress):
        weights = self.policy.flat_weights()
        step = self.collect(self.policy, 1).actions.mean() * torch.randn(len(weights), generator=self.generator)
        self.policy.set_flat_weights(weights + step)
        return {"step": step.norm()}


@pytest.fixture(autouse=True)
def wander(monkeypatch):
    monkeypatch.setattr(registry, "_algorithms", dict(registry._algorithms))
    ab.learn.register_algorithm("wander", Wander, WanderConfig)


def test_your_algorithm_resumes_to_the_unbroken_bits(reach, tmp_path):
    whole = ab.train(reach, tmp_path / "whole", algo="wander")
    ab.train(reach, tmp_path / "parts", algo="wander", settings=WanderConfig(samples=128))
    parts = ab.train(reach, tmp_path / "parts", resume=True, settings={"samples": 256})
    torch.testing.assert_close(parts.latest().tensors, whole.latest().tensors, rtol=0, atol=0)
    assert {"step", "reward", "measure/distance"} <= set(parts.latest().history[-1])


def test_a_run_needs_its_algorithm_only_to_resume_and_never_imports_it(reach, tmp_path):
    run = ab.train(reach, tmp_path, algo="wander")
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"algo": "this"}))  # the name of a standard module
    assert ab.evaluate(tmp_path, task=reach, episodes=64) == ab.evaluate(run, episodes=64)
    assert (ab.export(tmp_path, task=reach) / "policy.onnx").exists()
    with pytest.raises(ab.AbreastError, match=r"no algorithm named 'this'.*register_algorithm"):
        ab.train(reach, tmp_path, resume=True)
    assert "this" not in sys.modules


def test_mistakes_are_named(reach, tmp_path):
    ab.learn.register_algorithm("forgetful", type("Forgetful", (Wander,), {"checkpointed": ()}), WanderConfig)
    for call, message in [
        (lambda: ab.learn.register_algorithm("ppo", Wander, WanderConfig), "none of ppo"),
        (lambda: ab.learn.register_algorithm("a", WanderConfig, Wander), "subclass of ab.learn.Learner"),
        (lambda: ab.learn.register_algorithm("a", Wander, dict), "must be a dataclass"),
        (lambda: ab.train("gymnasium:CartPole-v1", tmp_path, algo="wander"), r"wander cannot act in Discrete\(2\)"),
        (lambda: ab.train(reach, tmp_path, algo="forgetful"), "in checkpointed"),
        (lambda: ab.train(reach, tmp_path, ppo={}, settings={}), "only one of them"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("members", "message"),
    [({"checkpointed": "policy"}, "tuple of names"), ({"iterate": lambda self, progress: None}, "must return a dict")],
)
def test_a_misdeclared_learner_is_refused(reach, tmp_path, members, message):
    ab.learn.register_algorithm("careless", type("Careless", (Wander,), members), WanderConfig)
    with pytest.raises(ab.AbreastError, match=message):
        ab.train(reach, tmp_path, algo="careless")


def test_weights_for_each_world_act_as_separate_policies_do():
    generator = torch.Generator().manual_seed(0)
    policy = ab.learn.Policy(NetworkConfig(67, 2, (5,), image_shape=(1, 8, 8), memory=3), generator)
    population = torch.randn(4, len(policy.flat_weights()), generator=generator) / 5
    observations, memories = torch.randn(4, 70, generator=generator).split([67, 3], 1)
    outputs, next_memories = policy.forward_per_world(observations, memories, population)
    for world, weights in enumerate(population):
        alone = copy.deepcopy(policy)
        alone.set_flat_weights(weights)
        expected = alone(observations[[world]], memories[[world]])
        torch.testing.assert_close((outputs[[world]], next_memories[[world]]), expected)

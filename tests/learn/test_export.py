import itertools
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import abreast as ab
from abreast.cli import main
from abreast.learn.networks.network import NetworkConfig
from abreast.learn.networks.policy import Policy
from abreast.learn.runs.onnx_files import checked_onnx

onnxruntime = pytest.importorskip("onnxruntime")
EXAMPLE = Path(__file__).parents[2] / "examples/05_run_export_in_mujoco.py"
STEADY = {
    **dict.fromkeys(("friction", "mass_scale", "gain_scale"), (1.0, 1.0)),
    **{"forward": (0.7, 0.7), "sideways": (0.0, 0.0), "yaw": (0.0, 0.0), "push_speed": 0.0, "history": 3},
}


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    """A Go1 that has hardly begun to learn, in a task with nothing left to chance but its start."""
    return ab.train("go1-walk", tmp_path_factory.mktemp("run"), config=STEADY, ppo={"samples": 2048, "worlds": 64})


def test_the_onnx_file_is_the_policy_with_its_clipping(short_run, tmp_path, rng):
    assert main(["export", str(short_run.folder), "--out", str(tmp_path)]) == 0
    spec = json.loads((tmp_path / "policy.json").read_text())
    observations = (rng.normal(size=(37, spec["observation_size"])) * np.geomspace(0.1, 300, 37)[:, None]).astype(
        np.float32
    )
    expected = short_run.policy()(observations)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observations": observations})
    assert abs(expected).max() > spec["action_limit"]
    np.testing.assert_allclose(actions, expected.clip(-6, 6), rtol=1e-3, atol=1e-4)
    assert (spec["format_version"], spec["rate_hz"], spec["history"], spec["kp"][0]) == (1, 50, 3, 35)
    assert spec["observations"][3] == {"name": "joint_positions", "start": 27, "size": 12}


def test_the_example_sees_what_the_policy_saw_in_training(short_run, monkeypatch):
    assert "abreast" not in [
        line.split()[1] for line in EXAMPLE.read_text().splitlines() if line.startswith(("import", "from"))
    ]
    monkeypatch.setattr(sys, "argv", ["", str(ab.export(short_run))])
    example = runpy.run_path(str(EXAMPLE))
    flawless = {"action_latency": (0, 0), "observation_latency": (0, 0), "observation_noise": 0, "torque_speed": False}
    task = short_run.task(flawless | {"damping_scale": (1, 1), "joint_friction_scale": (1, 1)})
    env, policy = ab.make(task.with_terms(resets={"stand": None}), 1), short_run.policy()
    observation, _ = env.reset(seed=0)
    for _ in example["speeds"][1:]:
        observation = env.step(policy(observation))[0]
    np.testing.assert_allclose(example["observation"], observation[0], atol=2e-3)


def test_a_changed_task_is_not_exported(short_run, tmp_path):
    changed = (
        short_run.task()
        .with_terms(observations={"gyro": None})
        .with_terms(observations={"gyro": lambda world: world.qvel[3:6]})
    )
    with pytest.raises(ab.AbreastError, match="in its observations"):
        ab.export(short_run, tmp_path / "export", task=changed)
    assert not (tmp_path / "export").exists()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def train(task, folder, samples=64, **options):
    return ab.train(task, folder, ppo={"samples": samples, "worlds": 4, "steps": 16}, **options)


def test_an_export_replaces_only_its_own_run(reach, tmp_path):
    first, twin = (train(reach, tmp_path / name) for name in ("first", "twin"))
    (out := tmp_path / "robot").mkdir()
    (out / "notes.txt").write_text("mine")
    before = contents(ab.export(first, out))
    with pytest.raises(ab.AbreastError, match="not marked as this run's"):
        ab.export(twin, out)
    assert contents(out) == before

    moved = train(reach, shutil.move(first.folder, tmp_path / "moved"), 128, resume=True)
    after = contents(ab.export(moved, out))
    assert [name for name in after if after[name] != before[name]] == ["policy.onnx"] and len(os.listdir(out)) == 4


@pytest.mark.parametrize("older", [False, True])
def test_an_export_is_whole_or_absent_wherever_it_stops(older, tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "stored/1"
    out = shutil.copytree(stored / "ppo", tmp_path / "run") / "export"
    if older:
        shutil.copytree(stored / "export", out)
    old, new, replace = contents(out), contents(ab.export(out.parent, tmp_path / "new")), os.replace

    def failing(*paths):
        seen = contents(out)  # what a kill at this moment would leave
        assert seen in (old, new) or "policy.json" not in seen
        assert seen.items() <= old.items() or seen.items() <= new.items()
        if next(calls) == stop:
            raise OSError(28, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    for stop in itertools.count():  # noqa: B007
        calls = itertools.count()
        try:
            ab.export(out.parent)
            break
        except ab.AbreastError:
            assert contents(out) == old and not list(tmp_path.rglob("*.partial"))
    assert stop >= 4 and contents(out) == new


def policy_with(forward):
    network = type("Own", (torch.nn.Linear,), {"forward": lambda self, x: forward(torch.nn.Linear.forward(self, x))})
    return Policy(NetworkConfig(3, 2, (), (), 0, network), torch.Generator())


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: -x if x.sum() > 1e6 else x, "reads a tensor's value"),
        (lambda x: torch.from_numpy(np.tanh(x.detach().numpy())), "reads a tensor's value"),
        (lambda x: x * len(x), "acts differently"),
        (lambda x: -x if torch.jit.is_tracing() else x, "acts differently"),
        (lambda x: x * torch.nan, "not finite"),
    ],
)
@pytest.mark.filterwarnings("ignore::abreast.AbreastWarning")
def test_a_file_that_is_not_the_policy_is_refused(forward, message):
    with pytest.raises(ab.AbreastError, match=message):
        checked_onnx(policy_with(forward), None)


def test_a_harmless_warning_of_the_tracer_is_passed_on():
    with pytest.warns(ab.AbreastWarning, match="test_export.py.*Python boolean"):
        checked_onnx(policy_with(lambda x: x if x.shape[1] == 2 else None), None)


def test_an_observation_far_from_zero_keeps_its_digits(rng):
    policy = Policy(NetworkConfig(3, 2, (8,), (), 0, None), torch.Generator())
    policy.normaliser.update(torch.tensor(observations := rng.normal(3000, 0.01, (9, 3)).astype("f4")))
    (actions,) = onnxruntime.InferenceSession(checked_onnx(policy, None)).run(None, {"observations": observations})
    np.testing.assert_allclose(actions, policy(torch.tensor(observations), None)[0].detach(), atol=1e-6)

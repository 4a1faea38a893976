import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import abreast as ab
from abreast.cli import main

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
    env, policy = ab.make(short_run.task().with_terms(resets={"stand": None}), 1), short_run.policy()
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

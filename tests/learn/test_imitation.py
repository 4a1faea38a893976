"""Demonstrations, cloning, and improving a clone."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import abreast as ab
from abreast.cli import main

torch = pytest.importorskip("torch")

TOOL = ["--config.actions", "tool", "--config.camera", "8"]
TASK = """
import dataclasses, abreast as ab
def task():
    return dataclasses.replace(ab.tasks.build("cartpole"), episode_seconds=2.0, expert=lambda env: lambda seen: seen @ [[0.1], [4], [0.2], [0.7]])
"""


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lesson")
    (folder / "pole.py").write_text(TASK)
    ab.demonstrate(task := str(folder / "pole.py"), folder / "pole.npz", 300)
    bc = {"demonstrations": folder / "pole.npz", "samples": 100_000, "batch": 128, "hidden": (32,)}
    return task, folder / "pole.npz", ab.train(task, folder / "clone", algo="bc", bc=bc)


def test_the_planner_lifts_the_cube_and_numpy_reads_the_file(tmp_path):
    assert main(["demonstrate", "panda-lift", "--out", str(tmp_path / "lift.npz"), "--episodes", "11", *TOOL]) == 0
    with np.load(tmp_path / "lift.npz", allow_pickle=False) as file:
        assert json.loads(str(file["description"]))["format_version"] == 1 and file["success"].sum() >= 9
        assert file["camera.rgb"].shape == (11, 60, 8, 8, 3) and file["camera.rgb"].std() > 5
        assert (file["qpos"][file["success"], -1, -5] > 0.17).all() and len(np.unique(file["qpos"][:, 0, -7])) == 11
        assert 0.03 < (file["executed"] - file["actions"]).std() < 0.3


def test_a_clone_acts_as_its_expert(lesson):
    task, file, run = lesson
    seen = np.load(file)["observations"].reshape(-1, 4)
    assert abs(run.policy()(seen) - (seen @ [[0.1], [4], [0.2], [0.7]]).clip(-1, 1)).mean() < 0.01
    assert ab.evaluate(run.folder, task=task, episodes=16)["return"] == 100


@pytest.mark.parametrize("algo", ["ppo", "grpo"])
def test_training_can_start_from_a_clone_and_resume(lesson, tmp_path, algo):
    task, _, clone = lesson
    ppo = {"worlds": 32, "samples": 9600, "initial_noise": 2.0, "final_scale": 1.0}
    ppo |= {"steps": 100} if algo == "ppo" else {}  # GRPO's are those of an episode.
    whole = ab.train(task, tmp_path / "whole", algo=algo, start=clone, ppo=ppo)
    ab.train(task, tmp_path / "parts", algo=algo, start=clone.folder, ppo=ppo | {"samples": 6400})
    parts = ab.train(task, tmp_path / "parts", resume=True, ppo={"samples": 9600})
    first, *others = (run.network().head.layers[0] for run in (clone, whole, parts))
    assert torch.equal(*others) and 0 < abs(first - others[0]).max() < 0.5


def test_a_clone_resumes_from_another_folder_but_not_with_another_tasks_file(lesson, tmp_path, monkeypatch):
    task, file, _ = lesson
    monkeypatch.chdir(tmp_path)
    bc = ab.learn.BCConfig(shutil.copy(file, "pole.npz"), samples=1, batch=128, updates=1, hidden=(32,))
    run = ab.train(task, tmp_path / "run", algo="bc", bc=bc)
    monkeypatch.chdir(run.folder)
    assert len(ab.train(task, ".", resume=True, bc={"samples": 256}).latest().history) == 2
    arrays = dict(np.load(file))
    description = json.loads(str(arrays["description"]))
    description["interface"]["observations"][0]["name"] = "another"
    np.savez(tmp_path / "pole.npz", **arrays | {"description": json.dumps(description)})
    with pytest.raises(ab.AbreastError, match="does not fit this task"):
        ab.train(task, ".", resume=True, bc={"samples": 512})


@pytest.mark.filterwarnings("error::abreast.AbreastWarning")
def test_grpo_compares_episodes_from_one_state_and_learns(lesson, tmp_path):
    from abreast.learn.algorithms.grpo import GRPO, group_advantages

    np.testing.assert_allclose(group_advantages(torch.tensor([1.0, 1, 1, 0, 1, 2]), 3), [0, 0, 0, -1, 0, 1], atol=1e-5)
    run = ab.train(lesson[0], tmp_path, algo="grpo", ppo={"worlds": 64, "samples": 128_000})
    history = run.latest().history
    assert history[0]["episode/return"] < 50 and history[-1]["episode/return"] > 90
    learner = GRPO(ab.learn.LearnerSetup(env := ab.make(lesson[0], 64), run.settings))
    learner._restart_groups()
    assert not np.ptp(env.qpos.reshape(8, 8, 2), axis=1).any() and len(np.unique(env.qpos[:, 0])) == 8


def test_misfits_and_damage_are_named(lesson, tmp_path):
    task, file, clone = lesson
    (tmp_path / "cut.npz").write_bytes(file.read_bytes()[:5000])
    np.savez(tmp_path / "new.npz", description='{"format_version": 2}')
    for call, message in (
        (lambda: ab.train(task, tmp_path / "a", algo="bc"), "needs --bc.demonstrations"),
        (
            lambda: ab.train("cartpole-no-velocity", tmp_path / "a", algo="bc", bc={"demonstrations": file}),
            "does not fit this task",
        ),
        (
            lambda: ab.train(task, tmp_path / "a", algo="bc", bc={"demonstrations": tmp_path / "cut.npz"}),
            "not a sound file",
        ),
        (lambda: ab.train(task, tmp_path / "a", algo="bc", bc={"demonstrations": tmp_path / "new.npz"}), "version 2"),
        (lambda: ab.train("hopper", tmp_path / "a", start=clone), "does not fit this task"),
        (lambda: ab.train(task, tmp_path / "a", start=clone, algo="sac"), "Only ppo"),
        (lambda: ab.train(task, tmp_path / "a", algo="grpo", ppo={"group": 7}), "divide the worlds"),
        (lambda: ab.demonstrate(task, file), "new file"),
        (lambda: ab.demonstrate("hopper", tmp_path / "b.npz"), "no expert"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            call()
    assert not (tmp_path / "a").exists()


def test_flags_that_equal_the_plain_defaults_still_count(tmp_path):
    small = ["train", "cartpole", "--ppo.samples=256", "--ppo.worlds", "16"]
    assert main([*small, "--out", str(tmp_path / "a")]) == 0
    noise = ab.Run.open(tmp_path / "a").settings.initial_noise
    second = [*small, "--start", str(tmp_path / "a"), "--out", str(tmp_path / "b"), "--ppo.initial-noise", str(noise)]
    assert main(second) == 0 == main([*second, "--resume"])
    assert ab.Run.open(tmp_path / "b").settings.initial_noise == noise != 0.25


def test_grpo_says_what_it_ignores_and_stands_still_without_a_signal(tmp_path):
    task = ab.tasks.build("cartpole")
    task = dataclasses.replace(task, rewards={"nothing": ab.tasks.Reward(lambda world: 0.0)})
    settings = {"worlds": 16, "samples": 16 * task.episode_steps, "discount": 0.5, "entropy": 0.1}
    with pytest.warns(ab.AbreastWarning) as caught:
        run = ab.train(task, tmp_path, algo="grpo", ppo=settings)
    assert all(any(words in str(own.message) for own in caught) for words in ("discount", "learns nothing"))
    np.testing.assert_allclose(run.network().log_std.detach().exp(), run.settings.initial_noise, rtol=1e-6)


def test_grpo_copes_with_fewer_samples_than_minibatches(lesson, tmp_path):
    rewards, soon = {"speed": ab.tasks.Reward(lambda world: world.qvel[0])}, {"soon": lambda world: world.time > 0.03}
    task = dataclasses.replace(ab.tasks.build(lesson[0]), rewards=rewards, terminations=soon)
    settings = {"worlds": 2, "group": 2, "minibatches": 24, "epochs": 1, "samples": 6 * task.episode_steps}
    history = ab.train(task, tmp_path, algo="grpo", ppo=settings).latest().history
    assert len(history) == 3 and all(np.isfinite(own["loss/actor"]) for own in history)

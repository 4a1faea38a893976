"""Runs that take something from another: `start=`, and distillation from a teacher."""

import dataclasses
import json
import signal

import numpy as np
import pytest
import torch
from gymnasium import spaces

import abreast as ab
from abreast.cli import main
from abreast.env.adapters.factories import factory_of
from abreast.learn.algorithms.teacher import Teacher
from abreast.learn.data.rollouts import RolloutCollector
from abreast.learn.networks.network import NetworkConfig
from abreast.learn.networks.policy import Policy
from abreast.learn.networks.widening import load_widened

pytestmark = pytest.mark.usefixtures("no_learning_curve")
thorough = pytest.mark.thorough
TINY = {"worlds": 8, "steps": 4, "samples": 64, "hidden": (8,), "minibatches": 2}
TASK_FILE = """
import dataclasses
import abreast as ab

@dataclasses.dataclass(frozen=True)
class Config:
    seconds: float = 1.0
    sees_time: bool = False

def task(config: Config = Config()):
    built = ab.tasks.build("cartpole").with_arguments(episode_seconds=config.seconds)
    return built.with_terms(observations={"time": lambda world: world.time}) if config.sees_time else built
"""


@pytest.fixture(scope="module")
def blind(reach):
    """The puck's speed is privileged."""
    terms = {"observations": {"x": lambda world: world.qpos}, "privileged": {"speed": lambda world: world.qvel}}
    return reach.with_arguments(**terms)


@pytest.fixture(scope="module")
def teacher(blind, tmp_path_factory):
    ppo = {"worlds": 64, "samples": 20_000, "hidden": (16,), "discount": 0.9}
    return ab.train(blind, tmp_path_factory.mktemp("teacher"), privileged=True, ppo=ppo, threads=1)


@pytest.mark.parametrize("memory", [0, 5])
@pytest.mark.parametrize(("old_frames", "new_frames"), [(0, 0), (0, 1), (1, 1), (1, 3)])
def test_a_widened_policy_ignores_its_new_inputs(old_frames, new_frames, memory):
    def policy(frames, others, seed):
        config = NetworkConfig(frames * 162 + others, 2, (8,), (2 * frames, 9, 9) if frames else (), memory)
        return Policy(config, torch.Generator().manual_seed(seed))

    source, wide = policy(old_frames, 3, 0), policy(new_frames, 6, 1)
    inputs = torch.randn(7, wide.config.inputs, generator=torch.Generator().manual_seed(2))
    columns = torch.cat([torch.arange(old_frames * 162), new_frames * 162 + torch.tensor([4, 0, 2])])
    source.normaliser.update(3 * inputs[:, columns] + 1)
    load_widened(wide, source, columns)
    state = inputs[:, :memory]
    torch.testing.assert_close(wide(inputs, state), source(inputs[:, columns], state))


@pytest.mark.parametrize("algo", ["ppo", pytest.param("grpo", marks=thorough)])
def test_added_terms_and_history_change_nothing_at_first_and_are_then_learnt(blind, teacher, tmp_path, rng, algo):
    task = blind.with_arguments(observations={"far": lambda world: 100 + world.qpos[0], **blind.observations})
    ppo = {"worlds": 8, "samples": 1, "final_scale": 1.0}
    run = ab.train(task, tmp_path, start=teacher, algo=algo, history=2, ppo=ppo, threads=1)
    seen = rng.normal(0, 0.5, (20, 6))  # far, x and speed, each with its last value
    seen[:, :2] += 100
    np.testing.assert_allclose(
        run.policy()(seen), teacher.policy()(seen[:, [2, 4]]), atol=1e-5 if algo == "ppo" else 0.3
    )
    longer = ab.train(task, tmp_path, resume=True, ppo={"samples": 600}, threads=1).network()
    assert longer.head.layers[0][:2].abs().min() > 0 and abs(longer.normaliser.mean[0] - 100) < 1
    assert torch.equal(longer.normaliser.mean[[2, 4]], teacher.network().normaliser.mean)
    assert (run.settings.discount, run.settings.hidden) == (0.9, (16,))


@thorough
def test_start_inherits_the_settings_and_flags_override_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pole.py").write_text(TASK_FILE)
    first = "--config.seconds 0.5 --ppo.worlds 8 --ppo.samples 256 --ppo.entropy 0.01 --ppo.epochs 1 --history 2"
    assert main(f"train pole.py --out a --threads 1 {first}".split()) == 0
    assert (
        main(
            [
                "train",
                "pole.py",
                "--out",
                "b",
                "--threads",
                "1",
                "--start",
                "a",
                "--config.sees-time",
                "--ppo.epochs",
                "2",
            ]
        )
        == 0
    )
    a, b = ab.Run.open("a"), ab.Run.open("b")
    assert b.task_config == {"seconds": 0.5, "sees_time": True} and b.interface["observation_size"] == 10
    assert b.settings == dataclasses.replace(a.settings, epochs=2, initial_noise=0.25, learning_rate=0.001)
    assert main(["eval", "b", "--task", "pole.py", "--episodes", "2", "--threads", "1"]) == 0
    assert main(["train", "pole.py", "--out", "c", "--start", "b", "--config.no-sees-time"]) == 2
    assert "it sees 'time'" in capsys.readouterr().err


@thorough
@pytest.mark.parametrize(("history", "memory", "samples"), [(2, 0, 20_000), (None, 16, 30_000)])
def test_a_student_infers_what_only_its_teacher_sees(blind, teacher, tmp_path, history, memory, samples):
    distil = {"teacher": teacher, "worlds": 32, "steps": 16, "minibatches": 4, "hidden": (16,), "samples": samples}
    distil["learning_rate"] = 0.03
    losses = []
    for name, steps, width in (("plain", None, 0), ("student", history, memory)):
        run = ab.train(
            blind, tmp_path / name, algo="distil", history=steps, distil=distil | {"memory": width}, threads=1
        )
        losses.append(run.latest().history[-1]["loss/actor"])
    assert losses[1] < 0.8 * losses[0], losses  # Two positions give only the mean speed between them.
    scores = [ab.evaluate(own.folder, task=blind, episodes=32, threads=1)["return"] for own in (teacher, run)]
    assert scores[1] > scores[0] - 0.5 > -3  # Doing nothing earns -12.5.


@thorough
def test_a_student_balances_from_pictures_and_is_exported(tmp_path):
    ppo = {"memory": 0, "samples": 300_000}
    teacher = ab.train("cartpole-no-velocity", tmp_path / "teacher", privileged=True, ppo=ppo)
    distil = {"teacher": teacher.folder / "best", "samples": 400_000}
    student = ab.train("cartpole-pixels", tmp_path / "student", algo="distil", distil=distil)
    assert ab.evaluate(student, episodes=32)["return"] > 450
    assert json.loads((ab.export(student) / "policy.json").read_text())["image_shape"] == [6, 16, 16]


@thorough
@pytest.mark.parametrize("space", [spaces.Discrete(3, start=-1), spaces.MultiBinary(1)])
def test_a_student_makes_its_teachers_choices(reach, tmp_path, space, rng):
    offset = 0.5 if isinstance(space, spaces.MultiBinary) else 0.0
    task = reach.with_arguments(action_space=space, action=lambda world: [1.0 * world.action[0] - offset])
    small = {"worlds": 64, "samples": 30_000, "hidden": (16,)}
    teacher = ab.train(task, tmp_path / "teacher", ppo=small, threads=1)
    student = ab.train(task, tmp_path / "student", algo="distil", distil=small | {"teacher": teacher}, threads=1)
    states = rng.uniform(-1, 1, (200, 2))
    wanted = teacher.policy()(states)
    assert len(np.unique(wanted)) > 1 and (student.policy()(states) == wanted).mean() > 0.9


def test_a_recurrent_teacher_remembers_and_its_student_resumes_exactly(reach, tmp_path):
    teacher = ab.train(reach, tmp_path / "teacher", ppo=TINY | {"memory": 4}, threads=1)
    distil = TINY | {"teacher": teacher, "memory": 4, "samples": 96}
    whole = ab.train(reach, tmp_path / "whole", algo="distil", distil=distil, threads=1)

    def interrupt(record, total):
        if record["iteration"] == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ab.train(reach, tmp_path / "parts", algo="distil", distil=distil, threads=1, progress=interrupt)
    parts = ab.train(reach, tmp_path / "parts", resume=True, threads=1)
    assert whole.latest().tensors["rank0.teacher_memories"].abs().max() > 0
    assert torch.equal(whole.network().flat_weights(), parts.network().flat_weights())


def test_a_teacher_keeps_the_history_that_its_own_task_would(blind, tmp_path):
    run = ab.train(blind, tmp_path, privileged=True, history=3, ppo=TINY | {"memory": 4}, threads=1)
    teacher = Teacher(run, factory_of(blind), 8, torch.device("cpu"))
    # Two environments get the same actions, and differ only in what they show.
    own, students = (RolloutCollector(ab.make(task, 8), 0, torch.device("cpu")) for task in (run.task(), blind))
    policy, restarted = run.policy(), True
    for _ in range(2):
        seen, watched = (worlds.collect(lambda _, memory: (0.3, 0.0, memory), 20, 1) for worlds in (own, students))
        labels = teacher.actions(watched, ab.kernel.Cpu(1))
        for observations, ended, label in zip(seen.observations, seen.ended, labels, strict=False):
            np.testing.assert_allclose(label, policy(observations.numpy(), restarted), atol=1e-6)
            restarted = ended.numpy()
        assert seen.ended.any()


def test_misfits_are_named(reach, blind, teacher, tmp_path):
    wider = blind.with_terms(observations={"x": lambda world: [world.qpos[0], 1.0]})
    for task, arguments, message in (
        (blind, {"algo": "distil"}, "needs --distil.teacher"),
        (blind, {"algo": "distil", "distil": {"teacher": tmp_path}}, "is not a run"),
        (blind, {"distil": {"teacher": teacher}}, "give --algo distil"),
        (reach, {"algo": "distil", "distil": {"teacher": teacher}}, "it sees 'x', and this task has only state"),
        (wider, {"start": teacher}, "its 'x' has 1 numbers, not 2"),
        (reach, {"privileged": True}, "no privileged terms"),
        (reach, {"history": 0}, "history"),
        ("gymnasium:CartPole-v1", {"history": 2}, "FrameStackObservation"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            ab.train(task, tmp_path / "run", **arguments)
    with pytest.raises(ab.AbreastError, match="other history"):
        ab.train(blind, teacher.folder, resume=True, history=3)
    assert not (tmp_path / "run").exists()

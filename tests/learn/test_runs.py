import contextlib
import errno
import itertools
import json
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import abreast as ab
from abreast.files import write_atomically
from abreast.learn import LearnerSetup, PPOConfig
from abreast.learn.algorithms.ppo import PPO
from abreast.learn.runs.run import Run

SMALL = {"samples": 64 * 16 * 30, "worlds": 64, "steps": 16, "hidden": (16, 16), "minibatches": 2}


@pytest.fixture(scope="module")
def run(reach, tmp_path_factory):
    return ab.train(reach, tmp_path_factory.mktemp("runs") / "whole", ppo=SMALL)


def test_ppo_solves_the_task_in_both_engines(run):
    ours, theirs = (ab.evaluate(run, engine=engine, episodes=40) for engine in ("abreast", "mujoco"))
    assert ours["return"] > -3.0
    assert ours["distance"] == pytest.approx(-ours["return"] / 25) and ours["episode_seconds"] == pytest.approx(2.0)
    assert theirs == pytest.approx(ours, rel=1e-3)
    assert run.policy()([0.5, 0.0])[0] < -0.5


def test_the_folder_holds_settings_checkpoint_logs_and_picture(run):
    assert Run.open(run.folder) == run
    assert [path.name for path in run.checkpoint_files()] == ["000030.safetensors"]
    assert (run.folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert len((run.folder / "progress.csv").read_text().splitlines()) == 31
    logged = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("reward")
    assert [event.value for event in logged] == pytest.approx([record["reward"] for record in run.latest().history])


def interrupt_at(iteration):
    return lambda record, _: record["iteration"] == iteration and signal.raise_signal(signal.SIGINT)


def test_ctrl_c_saves_and_resuming_gives_the_unbroken_runs_bits(run, reach, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        ab.train(reach, tmp_path, ppo=SMALL, progress=interrupt_at(7), threads=1)
    with pytest.raises(KeyboardInterrupt):
        ab.train(reach, tmp_path, resume=True, progress=interrupt_at(12))
    newest = Run.open(tmp_path).checkpoint_files()[0]
    assert newest.stem == "000012"
    newest.write_bytes(newest.read_bytes()[:-9] + b"overwrite")
    with pytest.warns(ab.AbreastWarning, match="000012.safetensors is damaged"):
        resumed = ab.train(reach, tmp_path, resume=True)
    torch.testing.assert_close(resumed.latest().tensors, run.latest().tensors, rtol=0, atol=0)


def test_a_run_is_never_overwritten(run, reach):
    before = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    for options, message in [
        ({}, "already holds a run"),
        ({"resume": True, "ppo": {"samples": 10}}, "already has 30,720 samples"),
        ({"resume": True, "seed": 4}, "other seed"),
        ({"resume": True, "ppo": {"epochs": 9}}, "other learner settings"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            ab.train(reach, run.folder, **options)
    with pytest.raises(ab.AbreastError, match="not an empty folder"):
        ab.train(reach, run.folder.parent)
    with run.locked(), pytest.raises(ab.AbreastError, match="Another process"):
        ab.train(reach, run.folder, resume=True)
    assert before == {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}


def test_a_checkpoint_that_is_being_read_does_not_stop_training(reach, tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.learn.train._SAVE_SECONDS", 0.0)
    with contextlib.ExitStack() as readers:

        def read(record, _):
            if record["iteration"] == 2:
                readers.enter_context(open(tmp_path / "checkpoints/000001.safetensors", "rb"))
            if record["iteration"] == 6:
                readers.close()

        run = ab.train(reach, tmp_path, ppo=SMALL | {"samples": 6 * 64 * 16}, progress=read)
    assert [int(path.stem) for path in run.checkpoint_files()] == [6, 5, 4]


def test_unreadable_runs_are_explained(run, tmp_path):
    with pytest.raises(ab.AbreastError, match="pass that object as task="):
        ab.evaluate(run.folder)
    with pytest.raises(ab.AbreastError, match="is not a run"):
        ab.evaluate(tmp_path)
    settings = json.loads((run.folder / "run.json").read_text())
    for text, message in [
        (json.dumps(settings), "no checkpoint yet"),
        (json.dumps(settings | {"format_version": 3}), "Upgrade"),
        ("[", "damaged"),
    ]:
        (tmp_path / "run.json").write_text(text)
        with pytest.raises(ab.AbreastError, match=message):
            ab.evaluate(tmp_path)


def test_a_measure_that_is_not_finite_does_not_stop_training(reach, tmp_path):
    task = reach.with_terms(measures={"root": lambda w: ab.kernel.sqrt(w.qpos[0])})
    assert len(ab.train(task, tmp_path, ppo=SMALL | {"samples": 2000}).latest().history) == 2


def test_the_learner_makes_every_tensor_on_its_own_device(reach):
    learner = PPO(LearnerSetup(ab.make(reach, 64), PPOConfig(**SMALL), cpu=ab.kernel.Cpu(1)))
    with torch.device("meta"):  # Any tensor made on the default device would now fail to mix.
        assert learner.iterate(0.0)["loss/critic"] > 0


@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.filterwarnings("ignore:.*holds no run to resume")
def test_a_run_that_stops_at_any_write_resumes_to_the_unbroken_bits(memory, reach, tmp_path, monkeypatch):
    """Each write in turn leaves half of its file, as a kill or a full disk would."""
    monkeypatch.setattr("abreast.learn.train._SAVE_SECONDS", 0.0)
    monkeypatch.setattr("abreast.learn.runs.logs._learning_curve", lambda *_: b"")
    small, real = SMALL | {"samples": 3 * 64 * 16, "memory": memory}, write_atomically
    unbroken = ab.train(reach, tmp_path / "unbroken", ppo=small).latest().tensors
    for fatal in range(6)[:: 1 + memory // 2]:
        count = itertools.count()

        def write(path, content):
            if next(count) < fatal:
                return real(path, content)
            path.with_name(f".{path.name}.0123abcd.partial").write_bytes(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(ab.AbreastError, match="No space left"):
            patch.setattr("abreast.learn.runs.run.write_atomically", write)
            ab.train(reach, tmp_path / str(fatal), ppo=small)
        resumed = ab.train(reach, tmp_path / str(fatal), resume=True, ppo=small)
        torch.testing.assert_close(resumed.latest().tensors, unbroken, rtol=0, atol=0)

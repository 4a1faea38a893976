"""The best policy, evaluations, videos and Weights & Biases."""

import functools
import json

import pytest
import torch

import abreast as ab
from abreast.learn.algorithms.ppo import PPO
from abreast.learn.monitors.best import training_merit

pytestmark = pytest.mark.usefixtures("no_learning_curve")
TINY = {"worlds": 8, "steps": 4, "samples": 192, "hidden": (8,), "minibatches": 2}


@pytest.mark.parametrize("evaluations", [0, pytest.param(5, marks=pytest.mark.thorough)])
def test_the_best_policy_survives_a_collapse_and_a_resumption(reach, tmp_path, monkeypatch, evaluations):
    learn = PPO.learn

    def collapse(learner, rollout, progress):
        if progress < 0.7:
            return learn(learner, rollout, progress)
        learner.policy.head.layers[-1].data[-1] = 10.0
        return {}

    monkeypatch.setattr(PPO, "learn", collapse)
    ppo = {"worlds": 64, "samples": 20_480, "hidden": (16,), "discount": 0.9}
    run = ab.train(reach, tmp_path, ppo=ppo, evaluations=evaluations, threads=1)
    best = ab.Run.open(tmp_path / "best", reach)
    weights = best.network().flat_weights()
    scores = [ab.evaluate(own, episodes=32, threads=1)["return"] for own in (best, run)]
    assert scores[0] > -3 and scores[1] < -12
    assert sum("eval/return" in record for record in run.latest().history) == evaluations
    ab.train(reach, tmp_path, resume=True, ppo={"samples": 23_000}, evaluations=evaluations, threads=1)
    assert torch.equal(best.network().flat_weights(), weights) and len(best.checkpoint_files()) == 1
    with pytest.raises(ab.AbreastError, match="holds only a policy"):
        ab.train(reach, best.folder, resume=True, threads=1)


def test_a_harder_stage_beats_a_higher_return_and_cut_episodes_do_not_count():
    def merit(*records):
        return training_merit([{"episode/return": value, "curriculum": stage} for value, stage in records], 20, 1)

    assert merit((100, 0.0)) < merit((100, 0.0), (9, 0.0)) < merit((0, 0), (10, 0.02)) < merit((0, 0), (5, 0.5))


def test_watching_does_not_change_the_run_and_a_failed_video_does_not_end_it(reach, tmp_path):
    filmed = []

    def record(run, path):
        filmed.append((len(run.latest().history), path.name))
        raise OSError("no ffmpeg")

    plain = ab.train(reach, tmp_path / "plain", ppo=TINY, threads=1)
    with pytest.warns(ab.AbreastWarning, match="no ffmpeg"):
        watched = ab.train(reach, tmp_path / "watched", ppo=TINY, threads=1, evaluations=3, videos=2, record=record)
    assert filmed == [(3, "00000000096.mp4"), (6, "00000000192.mp4")]
    assert torch.equal(plain.network().flat_weights(), watched.network().flat_weights())


@pytest.mark.thorough
def test_wandb_gets_the_settings_statistics_and_videos_offline(reach, tmp_path, monkeypatch):
    import imageio_ffmpeg
    from wandb.proto.wandb_internal_pb2 import Record

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    record = functools.partial(ab.record, seconds=0.12, width=32, height=24)
    run = ab.train(reach, tmp_path / "run", ppo=TINY, threads=1, wandb="pucks", videos=1, record=record)
    ab.train(reach, run.folder, ppo={"samples": 256}, threads=1, wandb="pucks", resume=True)
    (video,) = run.folder.glob("videos/*")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == 3
    assert [path.read_bytes() for path in run.folder.glob("wandb/offline-*/files/media/videos/*")] == [
        video.read_bytes()
    ]

    records = [
        Record.FromString(data) for path in sorted(run.folder.glob("wandb/offline-*/*.wandb")) for data in entries(path)
    ]
    pages = [record.run for record in records if record.HasField("run")]
    assert len({(page.project, page.run_id) for page in pages}) == 1 and pages[0].project == "pucks"
    assert {item.key: json.loads(item.value_json) for item in pages[0].config.update}["settings"]["worlds"] == 8
    items = [item for record in records for item in record.history.item]
    rewards = [json.loads(item.value_json) for item in items if "reward" in (item.key, *item.nested_key)]
    assert rewards == [record["reward"] for record in run.latest().history]


def entries(path):
    """Yield the entries of a log in LevelDB's format, in which wandb keeps an offline run."""
    content, position, entry = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if -position % 32768 in range(1, 7):  # A block's last bytes are padding.
            position += -position % 32768
            continue
        size, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        entry += content[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # It is whole, or the last part.
            yield entry
            entry = b""


def test_mistakes_are_refused_before_training(reach, tmp_path):
    for task, arguments, message in (
        (reach, {"videos": 2}, "record=ab.record"),
        (reach, {"evaluations": -1}, "evaluations"),
        (reach, {"wandb": "a/b/c"}, "ENTITY/PROJECT"),
        ("gymnasium:CartPole-v1", {"videos": 1, "record": ab.record}, "no model to draw"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            ab.train(task, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()

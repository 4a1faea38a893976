"""What a viewer shows of a plan or a motion is what it was given."""

import json
import threading

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

import abreast as ab
from abreast.cli import main

pytest.importorskip("viser")
BAR = '<collision><origin xyz="0 -.5 0"/><geometry><box size=".1 1 .1"/></geometry></collision>'


@pytest.fixture
def arm(urdfs):
    return urdfs.arm(link="INERTIAL" + BAR)


def test_a_replay_shows_the_pose_between_rows(rng):
    model = ab.load(
        mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
        )
    )
    t, positions, turns = [0.0, 1.0, 4.0], rng.normal(size=(3, 3)), Rotation.random(3, rng)
    rows = np.c_[positions, turns.as_quat()[:, [3, 0, 1, 2]] * [[1], [-1], [1]]]
    with ab.Replay(model, (t, rows), port=0) as replay:
        for seconds in (0.01, 0.5, 1.0, 3.25):
            replay.seek(seconds)
            np.testing.assert_allclose(replay.qpos[0, :3], [np.interp(seconds, t, axis) for axis in positions.T])
            assert (
                Rotation.from_quat(replay.qpos[0, [4, 5, 6, 3]]).inv() * Slerp(t, turns)(seconds)
            ).magnitude() < 1e-9


def test_a_replay_follows_a_move_between_its_points(arm):
    t, none = np.array([0.0, 1.0]), np.zeros((2, 1))
    move = ab.Move(True, t, t[:, None], none, np.array([[6.0], [-6.0]]), True, "", ("j",))  # 3t² − 2t³
    with ab.Replay(ab.load(arm), move, port=0) as replay:
        replay.seek(0.25)
        assert replay.qpos[0, 0] == pytest.approx(3 / 16 - 2 / 64)


@pytest.fixture
def shown(monkeypatch):
    """The plan and the text that `abreast plan --view` has up after a few frames."""
    seen = []

    def serve(viewer):
        with viewer:
            viewer.wait(0.2)
            seen.extend((viewer.plan, viewer._status.value))

    monkeypatch.setattr("abreast.cli.view.serve", serve)
    return seen


def test_the_view_of_a_plan_is_the_one_that_was_printed(arm, shown, monkeypatch, capsys):
    detours = iter(np.arange(1.0, 2.0, 0.125))

    def plan(planner, start, goal, *_, **__):
        return ab.Plan(True, np.array([start, [next(detours)], goal]), "", planner.joint_names)

    monkeypatch.setattr(ab.Planner, "plan", plan)  # As with several threads, no two answers are alike.
    assert main(["plan", str(arm), "--start", "0", "--goal", "0.5", "--view", "--port", "0"]) == 0
    assert shown[0].path.tolist() == json.loads(capsys.readouterr().out)["path"]


def test_the_view_of_a_failed_move_says_so(arm, shown, monkeypatch):
    monkeypatch.setattr(ab.Planner, "move", lambda *_, **__: ab.Move.failed("It lacks torque.", ("j",)))
    with pytest.raises(SystemExit):
        main(["plan", str(arm), "--start", "0", "--goal", "0.5", "--timed", "--view", "--port", "0"])
    assert not shown[0].solved and shown[1] == "Not solved. It lacks torque."


def test_a_viewer_takes_turns_with_the_thread_that_steps():
    sim = ab.Sim(ab.empty_model().with_object(ab.Sphere(0.1, ab.Pose([0, 0, 0.1]))))
    with ab.Viewer(sim, port=0) as viewer:
        with sim._guard:  # as when the page's switch reads the contacts
            (stepping := threading.Thread(target=sim.step)).start()
            assert viewer.wait(0.1) and stepping.is_alive()
        stepping.join()
    assert sim.time[0] > 0 and not sim._guard.viewers

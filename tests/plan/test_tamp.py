import dataclasses

import pytest
from tabletops import START, faults, panda_planner

import abreast as ab
from abreast.plan.tamp import tabletop


@pytest.fixture(scope="module")
def planner():
    pytest.importorskip("pinocchio")
    return panda_planner()


@pytest.mark.parametrize(
    ("name", "moved"), [("pack-3", ["piece A", "piece B", "piece C"]), ("blocked", ["block", "cube"])]
)
def test_schedules_hold_under_coal(planner, name, moved):
    problem = tabletop(name, 1)
    schedule = planner.solve(START, *problem, timeout=120.0, candidates=1001)
    assert schedule.solved and not faults(planner, problem, schedule, step=0.01)
    assert [step.item for step in schedule.steps if step.action == "place"] == moved
    assert [step.action for step in schedule.steps if step.action != "withdraw"] == ["pick", "place"] * len(moved) + [
        "return"
    ]


def test_a_full_tray_is_cleared_first(planner):
    (cube, _), (tray, table), _, scene = tabletop("blocked")
    old = ab.Item("old", [ab.Box((0.06, 0.06, 0.08), ab.Pose([0, 0, 0.04]))], tray.pose)
    problem = tabletop("blocked")._replace(items=[cube, old])
    schedule = planner.solve(START, *problem, timeout=120.0)
    assert not faults(planner, problem, schedule, step=0.02) and [step.item for step in schedule.steps[:5]] == [
        "old",
        "old",
        None,
        "cube",
        "cube",
    ]
    assert planner.solve(START, [old], [tray, table], {"old": "tray"}, scene)[:2] == (True, ())


def test_failures_and_bad_input_are_explained(planner):
    (cube, _), (tray, _), goal, scene = tabletop("blocked")
    wide = dataclasses.replace(cube, shapes=[ab.Box((0.1, 0.1, 0.1), ab.Pose([0, 0, 0.05]))])
    assert "No grasp" in planner.solve(START, [wide], [tray], goal, scene).reason
    for surface, reason in (
        (ab.Surface("tray", (0.03, 0.03), tray.pose), "fit"),
        (ab.Surface("tray", (0.2, 0.2), ab.Pose([2, 0, 0])), "arm reached no"),
    ):
        assert reason in planner.solve(START, [cube], [surface], goal, scene, timeout=0.01).reason
    for call, message in (
        (lambda: planner.solve(START, [cube], [tray], {"cube": "try"}), "Did you mean 'tray'"),
        (lambda: planner.solve(START, [cube, cube], [tray], goal), "same name"),
        (lambda: ab.Surface("slope", (1, 1), ab.Pose(wxyz=[1, 0.1, 0, 0])), "level"),
        (lambda: ab.TaskPlanner(planner.planner, ab.Gripper("panda_hand", "panda_joint7", 0.08)), "unplanned joint"),
    ):
        with pytest.raises(ab.AbreastError, match=message):
            call()

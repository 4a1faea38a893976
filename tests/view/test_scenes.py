"""What a viewer sends to its page as scenes change and robots move. No browser is needed."""

import threading

import mujoco
import numpy as np
import pytest
from chromium import eventually

import abreast as ab
from abreast.view.layers.names import lay_out
from abreast.view.layers.planning_scene import tolerating_changes
from abreast.view.layout import ALL_ROBOTS

pytest.importorskip("viser")
BAR = '<collision><origin xyz="0 -.5 0"/><geometry><box size=".1 1 .1"/></geometry></collision>'
FAR = ab.Pose([3, 0, 0])
IN_THE_WAY = ab.Pose([0, -0.9, 0])


@pytest.fixture
def planner(urdfs):
    return ab.Planner(ab.load(urdfs.arm(link=BAR)))


def test_each_change_to_a_scene_is_drawn_and_planned_for(planner):
    scene = ab.Scene([ab.Sphere(0.1, FAR, "ball")])
    with ab.PlanViewer(planner, [0.0], [0.5], scene, timeout=0.05, port=0) as viewer:
        drawn, node = viewer._obstacles.drawn, viewer._obstacles.drawn["ball"].node
        viewer.choose("ball")
        scene.move("ball", IN_THE_WAY)
        eventually(lambda: "'ball'" in viewer.plan.reason)
        assert drawn["ball"].node is node
        np.testing.assert_allclose(
            [node.position, viewer._handle._gizmo.position], [IN_THE_WAY.position] * 2, atol=1e-6
        )
        scene.allow("ball", ["arm"])
        eventually(lambda: viewer.plan.solved)

        scene.attach("ball", "no such link", IN_THE_WAY)
        eventually(lambda: "no such link" in viewer.plan.reason)
        scene.attach("ball", "arm", IN_THE_WAY)
        eventually(lambda: viewer.plan.solved and abs(drawn["ball"].node.position[2]) > 0.1)
        assert not viewer._handle._gizmo.visible
        with pytest.raises(ab.AbreastError, match="can be dragged"):
            viewer.choose("ball")

        with viewer.lock:
            scene.remove("ball")
            scene.add(ab.Sphere(0.3, FAR, "ball"))
            scene.add(ab.PointCloud(np.zeros((0, 3)), name="empty"))
        eventually(lambda: "empty" in drawn and drawn["ball"].node.vertices.max() == pytest.approx(0.3))
        viewer.choose("empty")
        viewer.choose(None)
        assert not viewer._handle._gizmo.visible


def test_bounds_that_were_built_during_a_change_are_built_again():
    class Growing(ab.Obstacle):
        radius = 0.1

        def convex_pieces(self):
            pieces = ab.ConvexPieces(np.zeros((1, 1, 3)), self.radius)
            if self.radius == 0.1:  # Another thread changes it just now.
                self.radius = 0.2
                self.changed()
            return pieces

    obstacle = Growing()
    assert [obstacle.collision_bounds.box.ball for _ in range(2)] == pytest.approx([0.1, 0.2])


def test_only_an_error_during_a_change_is_ignored(monkeypatch):
    grid = ab.VoxelMap()
    scene = ab.Scene([grid])
    with tolerating_changes(scene):
        threading.Timer(0.02, grid.changed).start()
        raise IndexError
    monkeypatch.setattr("abreast.view.layers.planning_scene._MAX_CHANGE_SECONDS", 0.02)
    with pytest.raises(IndexError), tolerating_changes(scene):
        raise IndexError


def test_no_two_names_overlap_or_leave_the_view(rng):
    for spread in 0.0, 1.0, 8.0:
        points, widths = spread * rng.normal(size=(30, 2)).clip(-2, 2), rng.uniform(1, 10, 30)
        points[0] = np.nan  # behind the camera
        centres = lay_out(points, widths, view_width=60)
        assert np.isnan(centres[0]).all()
        centres, sizes = centres[1:], np.c_[widths[1:], np.ones(29)]
        assert (abs(centres) + sizes / 2 <= [30, 18]).all()
        assert (abs(centres[:, None] - centres) < (sizes[:, None] + sizes) / 2).all(axis=2).sum() == 29


def test_followed_robots_stay_in_place_while_their_floors_slide(rng):
    xml = '<mujoco><worldbody><body pos="0 0 1"><freejoint/><geom size="1"/></body></worldbody></mujoco>'
    with ab.Viewer(ab.Sim(ab.load(mujoco.MjModel.from_xml_string(xml)), 3), port=0) as viewer:
        ((_, mesh),) = viewer._links.meshes["visual"]
        places, qpos = mesh.batched_positions.copy(), viewer.qpos.copy()
        viewer._layout.followed = ALL_ROBOTS
        qpos[:, :2] = rng.normal(0, 100, (3, 2))
        viewer.update(qpos)
        assert abs(mesh.batched_positions - places).max() < 1  # Even a jump leaves them in view.
        for _ in range(40):
            viewer.update(qpos)
        np.testing.assert_allclose(mesh.batched_positions, places, atol=1e-4)
        lines = viewer._floor._patches.points.reshape(3, 2, -1, 2, 3)
        for axis in 0, 1:
            in_world = lines[:, axis, 2, 0, axis] - places[:, axis] + qpos[:, axis]
            np.testing.assert_allclose(2 * in_world, np.round(2 * in_world), atol=1e-3)


def test_a_team_is_framed_with_the_margin_of_one_member():
    balls = "".join(f'<body pos="{x} 0 1"><freejoint/><geom type="box" size=".05 .05 .05"/></body>' for x in (-1, 1))
    xml = f'<mujoco><option gravity="0 0 0"/><worldbody>{balls}</worldbody></mujoco>'
    with ab.Viewer(ab.Sim(ab.load(mujoco.MjModel.from_xml_string(xml)), 2), port=0) as viewer:
        assert viewer._layout.choices == ["World 0", "World 1", "Nothing"]
        viewer._layout.followed = "World 1"
        viewer.update()
        low, high = viewer._layout.view_bounds()
        members = np.array([mesh.batched_positions[1] for _, mesh in viewer._links.meshes["visual"]])
        assert (low + 0.1 < members).all() and (members < high - 0.1).all() and high[0] - low[0] < 3


def test_joints_that_a_scene_holds_are_shown_there():
    model, scene = ab.load("hopper"), ab.Scene()
    scene.joint_positions = {"foot_joint": 0.3}
    t, none = np.array([0.0, 1.0]), np.zeros((2, 1))
    with ab.Replay(model, ab.Move(True, t, none, none, none, True, "", ("leg_joint",)), scene, port=0) as replay:
        assert replay.qpos[0, -1] == 0.3

"""Point clouds and voxel maps in collision checks, paths, trajectories, IK and MPC, against coal and closed forms."""

import numpy as np
import pytest
import trimesh
from depth_scenes import CAMERA, INTRINSICS, Ball, Plane, depth_image

import abreast as ab

STRAIGHT = np.zeros(5)
RING = np.array([0.76, 0.02, 0.24])  # the centre of the arm's last link, when the arm is straight
LEFT, RIGHT = [0.7, 0, 0, 0, 0], [-0.7, 0, 0, 0, 0]


def as_boxes(grid):
    """Returns a box for each cube of a map, which coal can take."""
    corners = grid.convex_pieces().vertices
    return [ab.Box(np.ptp(cube, axis=0), grid.pose @ ab.Pose(cube.mean(0))) for cube in corners]


def scattered(rng, clumps, count, spread):
    directions = rng.normal(size=(clumps, 1, 3))
    centres = 0.62 * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    return (centres + rng.normal(0, spread, (clumps, count, 3))).reshape(-1, 3)


@pytest.fixture(params=["cloud", "map"])
def sensed(request, rng):
    """A scene of a cloud or a map, and a scene of the same thing as primitives."""
    pose = ab.Pose([0, 0, 0.25], rng.normal(size=4))
    points = (pose @ ab.Pose(scattered(rng, 12, 14, 0.04))).position
    if request.param == "cloud":
        cloud = ab.PointCloud((pose.inverse() @ ab.Pose(points)).position, 0.004, pose)
        return ab.Scene([cloud]), ab.Scene([ab.Sphere(0.004, ab.Pose(point)) for point in points])
    grid = ab.VoxelMap(0.04, pose)
    grid.occupy(points)
    return ab.Scene([grid]), ab.Scene(as_boxes(grid))


def test_validity_and_clearance_agree_with_coal(arm, coal, sensed, states):
    scene, primitives = sensed
    q = states(75)
    coal.set_scene(primitives)
    expected = np.array([coal.distance(state) for state in q]).clip(0)
    assert 10 < (expected > 0).sum() < 70
    np.testing.assert_allclose(arm.clearance(q, scene), expected, atol=2e-5)
    np.testing.assert_array_equal(arm.valid(q, scene), expected > 0)


def test_margins_gradients_and_held_objects_are_as_among_primitives(arm, sensed, states):
    q = states(1001)
    for scene in sensed:
        scene.margin = 0.013
        scene.attach(ab.Cylinder(0.03, 0.1), "tip", ab.Pose([0.15, 0, 0]))
    np.testing.assert_array_equal(*(arm.valid(q, scene) for scene in sensed))
    (distance, gradient), (expected, expected_gradient) = (
        arm.clearance_and_gradient(q, scene, own=False) for scene in sensed
    )
    np.testing.assert_allclose(distance, expected, atol=2e-5)
    assert (abs(gradient - expected_gradient).max(1) < 0.02).mean() > 0.98  # The rest are ties between two pairs.


def test_a_motion_is_certified_if_and_only_if_it_is_free(arm, sensed, states, rng):
    scene, primitives = sensed
    outcomes = []
    for start in states(300):
        goal = start + rng.uniform(-0.5, 0.5, 5) * [2, 1, 1, 0, 1]
        if arm.valid([start, goal], primitives).all():
            plan = arm.plan(start, goal, scene, simplify=False, timeout=1e-9)
            least = arm.clearance(np.linspace(start, goal, 400), primitives, limit=0.01).min()
            outcomes.append((plan.solved and len(plan.path) == 2, least))
    certified, least = np.transpose(outcomes)
    assert (least == 0).sum() > 5 and (least > 0.004).sum() > 20
    assert not certified[least == 0].any() and certified[least > 0.004].all()


def test_a_dense_cloud_gives_the_distance_to_its_nearest_point(arm, rng):
    """The points hug a held ball on all sides, so that it takes many planes to clear them. One is far away."""
    directions = rng.normal(size=(30_000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    centre = np.add(RING, [0.3, 0, 0])
    radii = rng.uniform(0.1005, 0.102, len(directions))
    for nearest in (0.1002, 0.0998):
        radii[rng.integers(len(radii))] = nearest
        scene = ab.Scene([ab.PointCloud([*(centre + directions * radii[:, None]), [0, 30, 0]], 0.0)])
        scene.attach(ab.Sphere(0.1), "tip", ab.Pose([0.3, 0, 0]))
        assert arm.clearance(STRAIGHT, scene, own=False) == pytest.approx(max(nearest - 0.1, 0), abs=1e-5)
        assert arm.valid(STRAIGHT, scene) == (nearest > 0.1)


def test_equal_points_and_voxels_inside_a_link_collide(arm):
    assert not arm.valid(STRAIGHT, ab.Scene([ab.PointCloud(np.tile([0.5, 0.02, 0.24], (5000, 1)))]))
    grid = ab.VoxelMap(0.002)
    grid.occupy([RING, [1, 1, 1]])
    assert arm.valid(STRAIGHT, ab.Scene([grid]))
    grid.occupy(np.add(RING, [0.06, 0, 0]))  # This voxel is inside the ring's closed mesh, and touches no triangle.
    assert not arm.valid(STRAIGHT, ab.Scene([grid]))


def test_paths_trajectories_and_ik_avoid_what_a_camera_saw(arm, coal):
    ball = Ball([0.62, 0.02, 0.24], 0.08)
    grid = ab.VoxelMap(0.02, name="map")
    scene = ab.Scene([grid])
    assert len(arm.plan(LEFT, RIGHT, scene).path) == 2
    for position, wxyz in (([0.62, 0, 1], [0, 1, 0, 0]), ([0.62, 0, -0.5], [1, 0, 0, 0])):
        grid.integrate(depth_image([ball], ab.Pose(position, wxyz)), INTRINSICS, ab.Pose(position, wxyz))
    coal.set_scene(ab.Scene([ab.Sphere(ball.radius, ab.Pose(ball.centre))]))
    plan = arm.plan(LEFT, RIGHT, scene)
    assert len(plan.path) > 2 and not coal.touches(plan)
    move = arm.move(LEFT, RIGHT, scene, dt=0.004)
    assert move.solved and move.optimised and not any(map(coal.collides, move.q))
    ik = ab.IK(arm.model, "tip", threads=1)
    assert ik.solve([ball.centre], ab.Scene()).solved.all() and not ik.solve([ball.centre], scene).solved.any()


def test_the_robot_stays_in_space_that_is_known_to_be_free(arm, coal, states):
    """The cubes of unseen space are up to a hundred metres wide, and are still measured to a tenth of a millimetre."""
    grid = ab.VoxelMap(0.05, unseen="occupied")
    scene = ab.Scene([grid])
    assert not arm.valid(STRAIGHT, scene)
    grid.clear(ab.Box((1.3, 1.7, 1.1), ab.Pose([0.3, 0, 0.3])))  # This frees the voxels that touch it as well.
    walls = [
        ab.Box((4, 4, 4), ab.Pose(sign * np.eye(3)[k] * (2 + half) + [0.3, 0, 0.3]))
        for k, half in enumerate((0.7, 0.9, 0.6))
        for sign in (-1, 1)
    ]
    coal.set_scene(ab.Scene(walls))
    q = states(101)
    expected = np.array([coal.distance(state) for state in q]).clip(0)
    assert 10 < (expected > 0).sum() < 90
    np.testing.assert_allclose(arm.clearance(q, scene), expected, atol=1e-4)
    np.testing.assert_array_equal(arm.valid(q, scene), expected > 0)
    assert len(arm.plan(LEFT, RIGHT, scene).path) == 2


@pytest.mark.parametrize("unseen", ["free", "occupied"])
def test_the_robot_and_what_it_holds_are_masked(arm, unseen):
    scene = ab.Scene(margin=0.005)
    scene.attach(ab.Sphere(0.05), "tip", ab.Pose([0.12, 0, 0]))
    on_robot = [Ball(np.add(RING, [0.12, 0, 0]), 0.05), Ball([0.65, 0.02, 0.24], 0.03), Ball([0.17, 0, 0.24], 0.04)]
    beside = Ball([0.5, 0.25, 0.24], 0.05)
    depth = depth_image([*on_robot, beside, Plane([0, 0, 1], -0.1)])
    grid = ab.VoxelMap(0.02, unseen=unseen)
    scene.add(grid)
    grid.integrate(depth, INTRINSICS, CAMERA, robot=ab.RobotMask(arm, STRAIGHT, scene))
    assert arm.valid(STRAIGHT, scene) and grid.distance(beside.centre) < 0.01
    assert min(ball.distance(grid.voxels()).min() for ball in on_robot) > 0.1
    grid.integrate(depth, INTRINSICS, CAMERA)
    assert not arm.valid(STRAIGHT, scene)
    grid.clear(ab.RobotMask(arm, STRAIGHT, scene))
    assert arm.valid(STRAIGHT, scene)

    grid.clear()
    points = np.concatenate(
        [ball.centre + ball.radius * trimesh.creation.icosphere(2).vertices for ball in [*on_robot, beside]]
    )
    grid.integrate_points(
        (CAMERA.inverse() @ ab.Pose(points)).position, CAMERA, robot=ab.RobotMask(arm, STRAIGHT, scene)
    )
    assert arm.valid(STRAIGHT, scene) and 0 < beside.distance(grid.voxels()).max() < 0.06


def test_a_mask_follows_what_is_held_and_leaves_the_scenes_allowances(arm):
    """The planner keeps its tables of the robot between a mask and a query, unless the held objects differ."""
    held = np.add(RING, [0.3, 0, 0])
    scene = ab.Scene([ab.Sphere(0.02, ab.Pose([0.5, 0.02, 0.24]), "peg")])
    scene.allow("peg", ["fore"])
    scene.attach(ab.Sphere(0.05, name="ball"), "tip", ab.Pose([0.3, 0, 0]), touching=["peg"])
    for _ in range(2):
        assert arm.near_robot([held, [0.5, 0.02, 0.24]], STRAIGHT, scene).all() and arm.valid(STRAIGHT, scene)
    assert not arm.near_robot([held], STRAIGHT).any() and arm.valid(STRAIGHT, scene)
    scene.move("ball", ab.Pose([0.3, 0.2, 0]))
    assert arm.near_robot([held, np.add(held, [0, 0.2, 0])], STRAIGHT, scene).tolist() == [False, True]


@pytest.mark.thorough
def test_a_floor_in_the_robots_file_needs_bounds_in_unseen_space(tmp_path):
    body = '<body pos="0 0 0.3"><joint name="turn"/><geom size="0.05" pos="0.2 0 0"/></body>'
    (tmp_path / "a.xml").write_text(f'<mujoco><worldbody><geom type="plane" size="0 0 1"/>{body}</worldbody></mujoco>')
    robot = ab.RobotMask(ab.Planner(ab.load(tmp_path / "a.xml"), threads=1), [0])
    depth = depth_image([Plane([0, 0, 1], 0)])
    with pytest.raises(ab.AbreastError, match="has a floor"):
        ab.VoxelMap(0.05, unseen="occupied").integrate(depth, INTRINSICS, CAMERA, robot=robot)
    grid = ab.VoxelMap(0.05, unseen="occupied", bounds=[[-1, -1, -0.2], [1, 1, 1]])
    grid.integrate(depth, INTRINSICS, CAMERA, robot=robot)
    assert robot.planner.valid([0], ab.Scene([grid]))


def test_mpc_measures_a_map_and_follows_its_changes():
    def cost(world):
        return world.clearance([0.0, 0.0, 0.0], 5.0)

    grid = ab.VoxelMap(0.1)
    mpc = ab.MPC(ab.load("inverted_pendulum"), cost, 0.1, 2, 8, scene=ab.Scene([grid]))
    around_origin = (np.indices((4, 4, 4)).reshape(3, -1).T - 1.5) * 0.1
    for points, distance in (([0.95, 0.05, 0.05], 0.9), ([0.35, 0.45, 0.05], 0.5), (around_origin, -0.2)):
        grid.occupy(points)
        mpc.act(time=0.0, qpos=[0, 0], qvel=[0, 0])
        np.testing.assert_allclose(mpc.costs, distance, atol=1e-5)

"""Voxel maps, against closed forms: distances to planes and balls, and images of them."""

import pickle

import numpy as np
import pytest
from depth_scenes import CAMERA, INTRINSICS, SHAPE, Ball, Plane, Slab, depth_image, lidar_scan

import abreast as ab
from abreast.plan.maps.blocks import distinct_keys, places_among

EDGE = 0.02
DIAGONAL = EDGE * np.sqrt(3)
TABLE = Plane([0.1, -0.05, 1], 0.013)
BALL = Ball([0.1, 0.05, 0.25], 0.12)
WALL = Plane([-1, 0.2, 0], -2.0)
LIDAR = ab.Pose([-0.6, 0.1, 0.4], [1, 0.02, -0.03, 0.3])


def fused(*shapes, **options):
    grid = ab.VoxelMap(EDGE, **options)
    grid.integrate(depth_image(shapes), INTRINSICS, CAMERA)
    return grid


def distance_to_cubes(points, centres, edge=EDGE):
    return np.array([np.linalg.norm((abs(centres - point) - edge / 2).clip(0), axis=1).min() for point in points])


def test_distances_are_exact_for_the_voxels_inside_and_out(rng):
    """The blobs are large enough for voxels to merge into cubes of several sizes."""
    lattice = (np.indices((50, 50, 50)).reshape(3, -1).T - 24.5) * EDGE
    solid = (np.linalg.norm(lattice - 0.1, axis=1) < 0.33) | (rng.random(len(lattice)) < 0.002)
    pose = ab.Pose([3, -2, 1], rng.normal(size=4))
    grid = ab.VoxelMap(EDGE, pose)
    grid.occupy((pose @ ab.Pose(lattice[solid])).position)
    assert len(grid.voxels()) == solid.sum() > 4 * len(grid.convex_pieces())
    points = np.r_[rng.uniform(-0.45, 0.45, (200, 3)), rng.uniform(-3, 3, (20, 3)), [[0, 0, 0], [0.16, 0.08, 0.1]]]
    outside = distance_to_cubes(points, lattice[solid])
    expected = np.where(outside > 1e-9, outside, -distance_to_cubes(points, lattice[~solid]))
    in_world = (pose @ ab.Pose(points)).position
    assert expected.min() < -0.2
    np.testing.assert_allclose(grid.distance(in_world), expected, atol=3e-6)
    np.testing.assert_allclose(grid.distance(in_world, limit=0.05), expected.clip(None, 0.05), atol=3e-6)
    assert grid.distance(in_world.reshape(2, -1, 3)).shape == (2, 111)
    assert ab.VoxelMap().distance([0, 0, 0]) == np.inf


@pytest.mark.parametrize("pose", [None, ab.Pose([0.31, 0.7, -0.2], [1, 0.3, 0.2, -0.5])])
def test_a_frame_is_conservative_by_one_voxel(pose, rng):
    grid = fused(TABLE, pose=pose)
    points = rng.uniform([-0.2, -0.2, 0.05], [0.3, 0.2, 0.3], (2000, 3))
    error = TABLE.distance(points) - grid.distance(points)
    assert error.min() >= -1e-6 and error.max() <= DIAGONAL
    below = points - TABLE.normal * (TABLE.distance(points)[:, None] + rng.uniform(1e-3, EDGE, (2000, 1)))
    assert (grid.distance(below) < 0).all()

    towards = CAMERA.position - BALL.centre + rng.normal(0, 0.2, (500, 3))
    points = BALL.centre + towards / np.linalg.norm(towards, axis=1, keepdims=True) * rng.uniform(0.11, 0.4, (500, 1))
    error = BALL.distance(points) - fused(BALL, pose=pose).distance(points)
    assert error[BALL.distance(points) > 0].min() >= -1e-6 and error.max() <= DIAGONAL + 0.01


def test_one_pixel_makes_an_obstacle_and_one_frame_clears_it():
    depth = depth_image([TABLE])
    grid = fused(TABLE)
    for _ in range(3):
        grid.integrate(depth, INTRINSICS, CAMERA)
    fx, fy, cx, cy = INTRINSICS
    speck = (CAMERA @ ab.Pose(np.array([(70 - cx) / fx, (50 - cy) / fy, 1]) * 0.6)).position
    with_speck = depth.copy()
    with_speck[50, 70] = 0.6
    grid.integrate(with_speck, [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], CAMERA)
    assert grid.distance(speck) <= 0
    grid.integrate(depth, INTRINSICS, CAMERA)
    assert grid.distance(speck) > 0.1


def test_what_has_moved_is_cleared_down_to_the_table():
    grid = fused(TABLE, Ball([0.1, 0.05, 0.1], 0.12))
    assert TABLE.distance(grid.voxels()).max() > 0.15
    grid.integrate(depth_image([TABLE]), INTRINSICS, CAMERA)
    assert TABLE.distance(grid.voxels()).max() <= DIAGONAL / 2


@pytest.mark.parametrize(("reading", "cleared"), [(0.0, False), (np.nan, False), (-np.inf, False), (np.inf, True)])
def test_only_a_reading_clears(reading, cleared):
    grid = fused(BALL)
    before = len(grid.voxels())
    grid.integrate(np.full_like(depth_image([]), reading), INTRINSICS, CAMERA)
    assert before > 100 and len(grid.voxels()) == (0 if cleared else before)


def test_what_is_hidden_or_beyond_the_range_is_kept():
    grid = fused(BALL)
    before = {*map(tuple, grid.voxels())}
    grid.integrate(depth_image([]), INTRINSICS, CAMERA, max_range=0.5)
    grid.integrate(np.full_like(depth_image([]), 0.5), INTRINSICS, CAMERA, max_range=0.5)
    assert {*map(tuple, grid.voxels())} == before
    grid.integrate(np.full_like(depth_image([]), 0.3), INTRINSICS, CAMERA)
    assert {*map(tuple, grid.voxels())} > before


def test_other_views_do_not_erode_a_surface(rng):
    grid = ab.VoxelMap(EDGE)
    for turn in np.linspace(0, 2 * np.pi, 7):
        pose = ab.Pose([0, 0, 0], [np.cos(turn / 2), 0, 0, np.sin(turn / 2)]) @ CAMERA
        grid.integrate(depth_image([TABLE, BALL], pose), INTRINSICS, pose)
    directions = rng.normal(size=(3000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    surface = BALL.centre + BALL.radius * directions[directions[:, 2] > 0]
    assert grid.distance(surface).max() < 0.002  # A ball can bulge into a voxel between its corners and the pixels.
    voxels = grid.voxels()
    assert BALL.distance(voxels[(voxels[:, 2] > BALL.centre[2]) & (abs(voxels).max(1) < 0.5)]).max() < DIAGONAL


@pytest.mark.parametrize("unseen", ["free", "occupied"])
def test_a_thin_wall_is_not_erased_by_a_view_along_it(unseen, device, rng):
    """From above, the wall is over one pixel wide, and passes between the corners of its voxels."""
    wall = Slab([0.107, -0.1, 0], [0.113, 0.1, 0.3])
    above = ab.Pose([0.11, 0, 0.8], [0, 1, 0, 0])
    grid = ab.VoxelMap(EDGE, unseen=unseen, device=device)
    for pose in (CAMERA, above):
        grid.integrate(depth_image([TABLE, wall], pose), INTRINSICS, pose)
    points = rng.uniform([0.108, -0.09, 0.08], [0.112, 0.09, 0.29], (300, 3))
    assert grid.distance(points).max() < 0
    assert grid.distance(points - [0.05, 0, 0]).min() > 0.02
    grid.integrate(depth_image([TABLE], above), INTRINSICS, above)
    assert grid.distance(points).min() > 0


def test_no_voxel_is_cleared_while_a_pixel_shows_something_in_front_of_it(rng):
    """The oracle follows every ray in small steps, through a solid cube, from where specks have stopped it."""
    pose = ab.Pose([0.013, 0.02, 0.3], rng.normal(size=4))
    lattice = (pose @ ab.Pose((np.indices((16, 16, 16)).reshape(3, -1).T - 7.5) * EDGE)).position
    grid = ab.VoxelMap(EDGE, pose, thickness=0)
    grid.occupy(lattice)
    depth = np.where(rng.random(SHAPE) < 0.01, 0.3, np.inf)
    grid.integrate(depth, INTRINSICS, CAMERA)
    fx, fy, cx, cy = INTRINSICS
    row, column = np.nonzero(depth < 1)
    rays = np.c_[(column - cx) / fx, (row - cy) / fy, np.ones(len(row))]
    shadows = (pose.inverse() @ CAMERA @ ab.Pose(np.linspace(0.5, 1.3, 500)[:, None, None] * rays)).position
    shadows = shadows[(abs(shadows) < 8 * EDGE).all(-1)]
    assert len(shadows) > 1000 and grid.distance((pose @ ab.Pose(shadows)).position).max() < 1e-5
    assert (grid.distance(lattice) > 0).mean() > 0.6


@pytest.mark.parametrize("bounds", [None, [[-0.9, -0.5, -0.1], [0.5, 0.5, 0.9]]])
def test_unseen_space_can_be_an_obstacle(bounds):
    ray = (BALL.centre - CAMERA.position) / np.linalg.norm(BALL.centre - CAMERA.position)
    in_front, shadow, aside = BALL.centre - 0.25 * ray, BALL.centre + 0.2 * ray, [-0.7, 0.4, 0.1]
    assert (fused(TABLE, BALL).distance([in_front, shadow, aside]) > 0).all()
    grid = ab.VoxelMap(EDGE, unseen="occupied", bounds=bounds)
    assert (grid.distance([in_front, shadow, aside]) < -0.05).all()
    grid.integrate(depth_image([TABLE, BALL]), INTRINSICS, CAMERA)
    assert np.sign(grid.distance([in_front, shadow, aside])).tolist() == [1, -1, -1]
    if bounds:
        np.testing.assert_allclose(grid.distance([[0, 0, 2], [3, 0, 0.8]]), [1.1, 2.5], atol=0.01)
    else:
        assert (grid.distance([[0, 0, 2], [-90, 90, 90]]) < -1).all()
    grid.clear(ab.Sphere(0.08, ab.Pose(aside)))
    assert 0.08 <= grid.distance(aside) <= 0.08 + DIAGONAL
    grid.clear()
    assert grid.distance(in_front) < 0


def test_a_whole_room_can_be_declared_free(rng):
    pose = ab.Pose([0.3, -0.2, 1], rng.normal(size=4))
    grid = ab.VoxelMap(0.05, unseen="occupied")
    grid.clear(ab.Box((5, 4, 2.5), pose))
    points = rng.uniform(-1, 1, (2000, 3)) * [2.5, 2, 1.25]
    error = grid.distance((pose @ ab.Pose(points)).position) - ([2.5, 2, 1.25] - abs(points)).min(1)
    assert error.min() >= 0 and error.max() <= 0.05 * np.sqrt(3)


def test_hashed_keys_give_what_sorting_gives(rng):
    """There are more distinct keys than places in the table, so that many share a hash."""
    keys = rng.choice(rng.integers(2**48, size=100_000), 300_000)
    distinct = np.unique(keys)
    np.testing.assert_array_equal(distinct_keys(keys), distinct)
    for wanted in (distinct[::3], distinct[:0]):
        np.testing.assert_array_equal(places_among(keys, wanted), np.flatnonzero(np.isin(keys, wanted)))


def test_bounds_crop_what_is_mapped():
    voxels = fused(TABLE, BALL, bounds=[[-0.1, -0.06, -1], [0.2, 0.3, 0.3]]).voxels()
    np.testing.assert_allclose([voxels.min(0)[:2], voxels.max(0)[:2]], [[-0.09, -0.05], [0.19, 0.29]])
    assert voxels[:, 2].max() == pytest.approx(0.29)


@pytest.mark.parametrize("elevations", [np.radians(np.linspace(-15, 15, 16)), [0.0]], ids=["16 beams", "planar"])
def test_a_lidar_maps_and_clears(elevations):
    ball = Ball((LIDAR @ ab.Pose([1.0, -0.5, 0])).position, 0.1)
    grid = ab.VoxelMap(EDGE)
    scan = lidar_scan([WALL, ball], LIDAR, elevations)
    grid.integrate_points(scan, LIDAR, max_range=8)
    returns = scan[np.linalg.norm(scan, axis=1) < 8]
    assert grid.distance((LIDAR @ ab.Pose(returns)).position).max() < 1e-5
    assert (ball.distance(grid.voxels()) < DIAGONAL).sum() > 10
    assert np.minimum(ball.distance(grid.voxels()), WALL.distance(grid.voxels())).max() < 2 * EDGE + DIAGONAL / 2
    grid.integrate_points(lidar_scan([WALL], LIDAR, elevations), LIDAR, max_range=8)
    assert WALL.distance(grid.voxels()).max() <= DIAGONAL / 2


def test_a_lidar_that_drives_on_does_not_erase_the_floor_between_its_beams():
    grid = ab.VoxelMap(EDGE)
    returns = []
    for x in np.linspace(0, 0.5, 6):
        pose = ab.Pose([x, 0, 0]) @ LIDAR
        scan = lidar_scan([TABLE], pose, np.radians(np.linspace(-15, 15, 16)))
        grid.integrate_points(scan, pose, max_range=8)
        returns.append((pose @ ab.Pose(scan[np.linalg.norm(scan, axis=1) < 8])).position)
    assert grid.distance(np.concatenate(returns)).max() < 1e-5


def test_a_lidar_frees_unseen_space(device):
    grid = ab.VoxelMap(0.05, unseen="occupied", device=device)
    grid.integrate_points(lidar_scan([WALL], LIDAR, np.radians(np.linspace(-15, 15, 16))), LIDAR, max_range=4)
    points = (LIDAR @ ab.Pose([[-2, 0, 0], [0, 1.5, 0], [-2, 0, 1], [-4.2, 0, 0]])).position
    assert np.sign(grid.distance([*points, [2.3, 0, 0.4]])).tolist() == [1, 1, -1, -1, -1]


def test_moved_copies_follow_and_pickles_do_not():
    grid = fused(BALL)
    scene = ab.Scene([grid])
    scene.move("map 0", ab.Pose([0, 0, 1]))
    copy = pickle.loads(pickle.dumps(grid))
    before = grid.distance([0, 0, 0.6])
    assert scene["map 0"].distance([0, 0, 1.6]) == pytest.approx(before, abs=1e-6)
    scene["map 0"].occupy([0.01, 0.01, 1.61])
    assert grid.distance([0.01, 0.01, 0.61]) == pytest.approx(-0.01, abs=1e-6)
    assert copy.distance([0, 0, 0.6]) == before


def test_a_camera_with_a_range_may_see_only_distant_things():
    grid = ab.VoxelMap(1.0)
    grid.integrate(np.full((3, 3), 150.5), (1, 1, 1, 1), ab.Pose([0.5, 0.5, 0]), max_range=200.0)
    assert grid.distance([0.5, 0.5, 150.5]) < 0
    grid.integrate(np.full((3, 3), 1000.0), (1, 1, 1, 1), ab.Pose([0.5, 0.5, 0]), max_range=200.0)  # its far plane
    assert grid.distance([0.5, 0.5, 150.5]) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda grid: ab.VoxelMap(0), "above zero"),
        (lambda grid: ab.VoxelMap(20), "in metres"),
        (lambda grid: ab.VoxelMap(unseen=True), '"free" or "occupied"'),
        (lambda grid: ab.VoxelMap(bounds=[[1, 1, 1], [0, 2, 2]]), "lower one first"),
        (lambda grid: ab.VoxelMap(unseen="occupied", bounds=[[-99] * 3, [99] * 3]), "the limit"),
        (lambda grid: ab.VoxelMap(thickness=1), "at most 6 voxels"),
        (lambda grid: grid.integrate(np.ones((4, 4), np.uint16), INTRINSICS, CAMERA), "millimetres"),
        (lambda grid: grid.integrate(np.full((4, 4), 1300.0), INTRINSICS, CAMERA), "millimetres"),
        (lambda grid: grid.integrate([[0.0, 900.0, 1300.0]], INTRINSICS, CAMERA, max_range=3.0), "millimetres"),
        (lambda grid: grid.integrate(np.ones((2, 4, 4)), INTRINSICS, CAMERA), r"\(height, width\)"),
        (lambda grid: grid.integrate(np.ones((4, 4)), (0, 1, 1, 1), CAMERA), "fx"),
        (lambda grid: grid.integrate(np.ones((4, 4)), np.ones((3, 3)), CAMERA), "intrinsics"),
        (lambda grid: grid.integrate(np.ones((4, 4)), INTRINSICS, np.eye(4)), "pose"),
        (lambda grid: grid.integrate(np.ones((4, 4)), INTRINSICS, ab.Pose([1e5, 0, 0])), "reach"),
        (lambda grid: grid.integrate(np.ones((4, 4)), INTRINSICS, CAMERA, robot=[0]), "RobotMask"),
        (lambda grid: grid.integrate_points(np.ones((4, 2)), CAMERA), "shape"),
        (lambda grid: grid.occupy([900, 0, 0]), "reach"),
        (lambda grid: grid.set_cells(np.ones((3, 2)), 0, True), "integers"),
        (lambda grid: grid.set_cells(np.full((3, 2), 4096), 3, True), "reach"),
        (lambda grid: grid.distance([0, np.nan, 0]), "not finite"),
        (lambda grid: grid.clear([0, 0, 0]), "takes a shape"),
        (lambda grid: ab.Scene().attach(grid, "hand"), "cannot be attached"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call(ab.VoxelMap())

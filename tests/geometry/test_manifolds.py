"""Contact manifolds of convex shapes, against exact geometry in NumPy and against coal."""

import itertools

import numpy as np
import pytest
from convex_shapes import MESHES, Shapes, collide, gaps, pebble, prism, random_rotations
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from abreast.geometry.shapes.hull_faces import MAX_CORNERS, hull_faces

PRECISIONS = pytest.mark.parametrize(("dtype", "eps"), [("float64", 1e-13), ("float32", 1e-6)])


def overlapping(rng, kinds, count, aspect=100):
    """Returns shapes in general poses, whose overlaps range from slight to total."""
    a, b = (
        Shapes.of(kind, 0.03 * aspect ** rng.uniform(-0.5, 0.5, (count, 3)), rotation=random_rotations(rng, count))
        for kind in kinds
    )
    # Each shape's furthest point along a direction is the gradient of its support function.
    way = pebble(count)[:, None]
    touching = (gaps(a, b, way - 1e-6 * np.eye(3)) - gaps(a, b, way + 1e-6 * np.eye(3))) / 2e-6
    return a, b._replace(centre=touching * (1 - 10 ** rng.uniform(-2.5, 0, (count, 1))))


@PRECISIONS
def test_polytopes_have_the_depth_of_their_minkowski_difference(dtype, eps, rng, device):
    for kinds in [("box", "brick"), ("rock", "rock"), ("nut", "box"), ("rock", "nut")]:
        a, b = overlapping(rng, kinds, 83)
        distances, _, normals = collide(a.rows(), b.rows(), dtype, device)
        hulls = (ConvexHull((a.vertices(k)[:, None] - b.vertices(k)).reshape(-1, 3)) for k in range(83))
        nearest = np.array([hull.equations[hull.equations[:, 3].argmax()] for hull in hulls])
        np.testing.assert_allclose(distances.min(1), nearest[:, 3], atol=eps, err_msg=str(kinds))
        errors = np.linalg.norm(normals - nearest[:, :3], axis=1)
        is_patch = np.isfinite(distances).sum(1) > 1
        assert errors[~is_patch].max() < 1000 * eps and errors.max() < 0.09, kinds


def in_coal(coal, shapes, k):
    x, y, z = shapes.half[k]
    if shapes.kind in MESHES:
        points, triangles = coal.StdVec_Vec3s(), coal.StdVec_Triangle()
        points.extend(MESHES[shapes.kind] * shapes.half[k])
        triangles.extend(coal.Triangle(*corners) for corners in ConvexHull(MESHES[shapes.kind]).simplices.tolist())
        geometry = coal.Convex(points, triangles)
    else:
        geometry = {
            "sphere": lambda: coal.Sphere(shapes.ball[k]),
            "capsule": lambda: coal.Capsule(shapes.ball[k], 2 * z),
            "ellipsoid": lambda: coal.Ellipsoid(x, y, z),
            "cylinder": lambda: coal.Cylinder(x, 2 * z),
            "box": lambda: coal.Box(2 * x, 2 * y, 2 * z),
        }[shapes.kind]()
    return geometry, coal.Transform3s(shapes.rotation[k], shapes.centre[k])


CURVED_PAIRS = [
    *itertools.product(["sphere", "capsule", "ellipsoid", "cylinder", "box", "rock"], ["ellipsoid", "cylinder"]),
    *itertools.product(["sphere", "capsule", "cylinder"], ["rock", "egg"]),
]


@PRECISIONS
def test_no_direction_that_coal_finds_overlaps_less(dtype, eps, rng):
    coal = pytest.importorskip("coal")
    for kinds in CURVED_PAIRS:
        a, b = overlapping(rng, kinds, 37)
        distances, _, normals = collide(a.rows(), b.rows(), dtype)
        theirs = []
        for k in range(37):
            result = coal.DistanceResult()
            coal.distance(*in_coal(coal, a, k), *in_coal(coal, b, k), coal.DistanceRequest(), result)
            theirs.append(result.normal.copy())
        own_gap, their_gap = gaps(a, b, np.stack([normals, theirs], 1)).T
        is_point = np.isfinite(distances).sum(1) == 1
        np.testing.assert_allclose(distances[is_point, 0], own_gap[is_point], atol=eps, err_msg=str(kinds))
        excess = their_gap - distances.min(1)
        assert (excess < eps - 0.01 * their_gap).all() and np.quantile(excess, 0.8) < eps, kinds


def test_a_pair_has_the_same_bits_among_any_neighbours(rng):
    pairs = [overlapping(rng, kinds, 16) for kinds in [*CURVED_PAIRS, ("egg", "wheel"), ("nut", "brick")]]
    a, b = (np.concatenate([pair[side].rows() for pair in pairs]) for side in (0, 1))
    order = rng.permutation(len(a))
    for together, mixed in zip(collide(a, b, "float32"), collide(a[order], b[order], "float32"), strict=True):
        np.testing.assert_array_equal(together[order], mixed)


@PRECISIONS
@pytest.mark.parametrize("kind", ["brick", "nut", "wheel", "cylinder"])
def test_flush_faces_have_four_corners_and_the_true_depth(kind, dtype, eps, rng):
    half = np.tile([0.05, 0.05, 0.015], (500, 1))
    turn = Rotation.from_rotvec(rng.normal(size=(500, 3)) * 10 ** rng.uniform(-9, -3.7, (500, 1)))
    a, b = Shapes.of(kind, half), Shapes.of(kind, half, [0, 0, 0.0299], turn)
    distances, points, normals = collide(a.rows(), b.rows(), dtype)
    assert np.isfinite(distances).all()
    assert (distances.min(1) >= gaps(a, b, np.tile([0, 0, 1.0], (500, 1, 1)))[:, 0] - 0.1 * eps - 1e-9).all()
    assert (distances.min(1) < -0.99e-4).all() and (normals[:, 2] > 1 - 1e-6).all()
    assert min(ConvexHull(corners[:, :2]).volume for corners in points) > 0.0039


LYING = Rotation.from_euler("y", 90, degrees=True)
RAIL = "box", [0.001, 1, 0.5]
CHORD = np.sqrt(0.02**2 - 0.001**2)


@PRECISIONS
@pytest.mark.parametrize(
    ("support", "body", "rotation", "corners"),
    [
        (RAIL, ("cylinder", [0.02, 0.02, 0.001]), None, [(0.001, CHORD)]),
        (RAIL, ("brick", [0.3, 0.003, 0.003]), None, [(0.001, 0.003)]),
        (RAIL, ("cylinder", [0.004, 0.004, 0.2]), LYING, [(0.001, 0)]),
        (("cylinder", [0.02, 0.02, 0.5]), ("capsule", [0.004, 0.004, 0.2]), LYING, [(0.02, 0)]),
        (("brick", [100, 100, 0.5]), ("cylinder", [0.0025, 0.0025, 0.001]), LYING, [(0.001, 0)]),
        (("brick", [100, 100, 0.5]), ("box", [0.0025, 0.002, 0.001]), None, [(0.0025, 0.002)]),
    ],
    ids=["coin on a rail", "beam on a rail", "rod on a rail", "rod on a post", "wheel on a floor", "chip on a floor"],
)
def test_a_patch_has_the_corners_of_the_overlap(support, body, rotation, corners, dtype, eps):
    below = Shapes.of(support[0], [support[1]], [0, 0, -support[1][2]])
    above = Shapes.of(body[0], [body[1]], [0, 0, body[1][0 if rotation else 2] - 1e-4], rotation)
    expected = np.unique(
        [(i * x + 0.0, j * y + 0.0, -5e-5) for x, y in corners for i in (1, -1) for j in (1, -1)], axis=0
    )
    for first, second, sign in ((below, above, 1), (above, below, -1)):
        (distances,), (points,), (normal,) = collide(first.rows(), second.rows(), dtype)
        exists = np.isfinite(distances)
        assert exists.sum() == len(expected)
        assert np.linalg.norm(points[exists, None] - expected, axis=2).min(0).max() < 3 * eps
        np.testing.assert_allclose(distances[exists], -1e-4, atol=0.1 * eps)
        np.testing.assert_allclose(normal, [0, 0, sign], atol=0.1 * eps)


@pytest.mark.parametrize("kind", ["cylinder", "nut", "wheel"])
def test_the_corners_of_a_plate_on_a_rail_surround_the_rails_middle(kind, rng):
    count = 200
    rail = Shapes.of("box", np.c_[np.ones(count), rng.uniform(0.01, 0.04, count), np.ones(count)], [0, 0, -1])
    turn = Rotation.from_rotvec(rng.uniform(0, 7, (count, 1)) * [0, 0, 1])
    centres = np.c_[np.zeros(count), rng.uniform(-0.3, 0.3, count) * rail.half[:, 1], np.full(count, 0.0099)]
    plate = Shapes.of(kind, np.tile([0.1, 0.1, 0.01], (count, 1)), centres, turn)
    distances, points, _ = collide(rail.rows(), plate.rows(), "float32")
    assert np.isfinite(distances).all()
    insets = [-ConvexHull(corners[:, :2]).equations[:, 2].max() for corners in points]
    assert (insets / rail.half[:, 1]).min() > 0.2


def test_a_foot_on_a_wide_curved_hill_touches_it_under_the_foot(rng):
    hill = Shapes.of("ellipsoid", np.tile([30, 30, 0.5], (200, 1)), [0, 0, -0.5])
    xy = rng.uniform(-1.5, 1.5, (200, 2))
    top = 0.5 * np.sqrt(1 - (xy**2).sum(1) / 900) - 0.5
    tilt = Rotation.from_rotvec(rng.normal(size=(200, 3)) * 3e-4)
    foot = Shapes.of("box", np.tile([0.006, 0.006, 0.04], (200, 1)), np.c_[xy, top + 0.0399], tilt)
    distances, points, _ = collide(hill.rows(), foot.rows(), "float32")
    np.testing.assert_allclose(distances[:, 0], -1e-4, atol=3e-5)
    assert abs(points[:, 0, :2] - xy).max() < 0.007


def test_rods_side_by_side_touch_at_both_ends_of_their_overlap():
    a = Shapes.of("cylinder", [[0.01, 0.01, 0.1]])
    b = Shapes.of("cylinder", [[0.005, 0.005, 0.1]], [0.0149, 0, 0.05])
    (distances,), (points,), _ = collide(a.rows(), b.rows(), "float64")
    np.testing.assert_allclose(distances, [-1e-4, -1e-4, np.inf, np.inf], atol=1e-12)
    np.testing.assert_allclose(np.sort(points[:2], axis=0), [[0.00995, 0, -0.05], [0.00995, 0, 0.1]], atol=1e-9)


def test_a_margin_finds_the_corners_of_faces_that_are_apart():
    a, b = Shapes.of("box", [[0.1, 0.1, 0.1]]), Shapes.of("nut", [[0.02, 0.02, 0.01]], [0.03, 0, 0.112])
    np.testing.assert_allclose(collide(a.rows(), b.rows(), "float64", margin=0.003)[0], 0.002)
    assert np.isinf(collide(a.rows(), b.rows(), "float64", margin=0.001)[0]).all()


@pytest.mark.parametrize("sides", [6, 100])
def test_rounded_coordinates_leave_a_prism_its_faces(sides, rng):
    points = np.round(random_rotations(rng, 1).apply(prism(sides) * [0.05, 0.05, 0.02]), 6)
    counts = hull_faces(points).corner_counts
    assert sorted(counts) == [4] * sides + [min(sides, MAX_CORNERS)] * 2


def test_the_slivers_of_a_scanned_side_are_one_face_that_bounds_them(rng):
    points = np.c_[rng.uniform(-1, 1, (2000, 2)), rng.normal(0, 2e-4, 2000)]
    faces = hull_faces(np.r_[points, [[0, 0, -1]]])
    corners = np.split(faces.vertices[faces.corners], np.cumsum(faces.corner_counts)[:-1])
    areas = [ConvexHull(each[:, :2], qhull_options="QJ").volume if len(each) > 3 else 0 for each in corners]
    top = np.argmax(areas)
    assert areas[top] > 3.4
    assert abs(((points - faces.centres[top]) @ faces.normals[top]).max()) < 1e-12

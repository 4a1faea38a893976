"""Each primitive's description, against MuJoCo and against its own triangles."""

import mujoco
import numpy as np
import pytest

from abreast import kernel as K
from abreast.geometry.bvh.builder import compact_order, oriented_box_levels
from abreast.geometry.rays import Ray, hit_on_primitive
from abreast.geometry.shapes.primitives import PRIMITIVES
from abreast.geometry.vector import Vec3

SIZE = Vec3(0.2, 0.35, 0.5)


@pytest.mark.parametrize(
    ("kind", "lengths"),
    [
        ("box", (0.4, 0.7, 1.0)),
        ("sphere", (0.2,)),
        ("ellipsoid", (0.2, 0.35, 0.5)),
        ("cylinder", (0.2, 0.7)),
        ("capsule", (0.2, 0.7)),
    ],
)
def test_lengths_double_half_lengths_and_keep_radii(kind, lengths):
    assert PRIMITIVES[kind](SIZE).lengths() == lengths
    assert PRIMITIVES[kind].from_lengths(lengths).size[: len(lengths)] == SIZE[: len(lengths)]


@pytest.mark.parametrize("kind", PRIMITIVES)
def test_rays_supports_distances_and_triangles_describe_one_shape(kind, rng):
    shape = PRIMITIVES[kind](SIZE)

    @K.kernel(dtype="float64")
    def probe(origins, directions, out):
        i = K.index()
        origin, direction = (Vec3(*(array[i, k] for k in range(3))) for array in (origins, directions))
        hit = hit_on_primitive(kind, SIZE, Ray(origin, direction, 0.0, 9.0))
        out[i, 0] = hit.distance
        out[i, 1] = shape.support(direction).dot(direction)
        out[i, 2] = shape.signed_distance(origin)[0]

    origins, directions, out = rng.uniform(-0.6, 0.6, (101, 3)), rng.normal(size=(101, 3)), np.zeros((101, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    probe.launch(101, origins, directions, out)

    geom = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}")
    frame = np.zeros(3), np.eye(3).ravel(), np.array(SIZE)
    hits = np.array([mujoco.mju_rayGeom(*frame, *ray, geom) for ray in zip(origins, directions, strict=True)])
    np.testing.assert_allclose(out[:, 0], np.where(hits < 0, 9.0, hits), atol=1e-9)

    vertices, _ = shape.triangles()
    heights = (directions @ vertices.T).max(1)
    assert (heights <= out[:, 1] + 1e-9).all() and (heights > 0.98 * out[:, 1]).all()
    assert np.linalg.norm(vertices, axis=1).max() == pytest.approx(shape.bounding_radius(), rel=0.01)
    box = shape.bounds()
    assert ((directions @ box.core_vertices().T).max(1) + box.ball >= out[:, 1] - 1e-9).all()

    # The distance to a convex shape is the greatest gap along any direction.
    gaps = (origins @ directions.T - out[:, 1]).max(1)
    if shape.is_rounded_box:
        assert (gaps <= out[:, 2] + 1e-9).all() and np.median(out[:, 2] - gaps) < 0.06
    else:
        assert ((directions @ shape.enclosing_triangles()[0].T).max(1) >= out[:, 1]).all()


def test_halving_points_on_a_line_sorts_their_runs(rng):
    points = rng.permutation(21)[:, None] * [1.0, 0.1, 0.0]
    bounds = (4 * np.arange(9)).clip(max=21)  # The last two runs are empty.
    np.testing.assert_array_equal(points[compact_order(points, bounds), 0] // 4, np.arange(21) // 4)


def test_each_oriented_box_holds_its_pieces_and_each_piece_has_one_leaf(rng):
    pieces = rng.normal(size=(37, 1, 3)) + 0.1 * rng.normal(size=(37, 5, 3))
    leaves = []
    for level, centre, axes, half in oriented_box_levels(pieces):
        local = (pieces[level.items] - centre[level.nodes, None]) @ axes[level.nodes].mT
        assert (abs(local) <= half[level.nodes, None] + 1e-12).all()
        leaves += level.items[level.is_leaf[level.nodes]].tolist()
    assert sorted(leaves) == list(range(37))

import numpy as np
import pytest

from abreast import kernel as K
from abreast.geometry.bvh.triangles import TriangleBvh
from abreast.geometry.rays import Ray
from abreast.geometry.store import StoreBuilder
from abreast.geometry.vector import Vec3


def first_hits(corners, starts, ways, near, far):
    """Each ray against each triangle, by solving for the point where it meets the plane."""
    edges = corners[:, 1:] - corners[:, :1]
    systems = np.concatenate(np.broadcast_arrays(edges, -ways[:, None, None].repeat(2, 2)), 2)[:, :, :3]
    u, v, t = np.moveaxis(np.linalg.solve(systems.mT, (starts[:, None] - corners[:, 0])[..., None])[..., 0], -1, 0)
    t = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t >= near), t, np.inf)
    normals = np.cross(edges[:, 0], edges[:, 1])[t.argmin(1)]
    return np.minimum(t.min(1), far), np.where(t.min(1)[:, None] < far, normals, [0, 0, 1])


@pytest.mark.parametrize(("lanes", "count"), [(2, 1), (2, 300), (4, 5), (4, 1100), (8, 64), (8, 2500), (16, 4200)])
def test_the_first_hit_is_the_nearest_triangles(lanes, count, rng):
    corners = rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 2 / np.sqrt(count), (count, 3, 3))
    starts = rng.uniform(-1.2, 1.2, (101, 3))
    ways = np.where(rng.random((101, 1)) < 0.5, corners[rng.integers(count, size=101)].mean(1) - starts, starts[::-1])
    builder, device = StoreBuilder(), K.Cpu(lanes=lanes)
    tree, hits = TriangleBvh.of(corners, lanes, builder), np.zeros((101, 4))

    @K.kernel(dtype="float64")
    def cast(store, rays, hits):
        i = K.index()
        with K.when(i % 7 != 3):
            start, way = (Vec3(*(rays[i, first + k] for k in range(3))) for first in (0, 3))
            distance, normal = tree.first_hit(store, Ray(start, way, 0.05, 1.5))
            for k, value in enumerate([distance, *normal]):
                hits[i, k] = value

    cast.launch(101, builder.on(device, K.float64), np.c_[starts, ways], hits, device=device)
    expected = np.column_stack(first_hits(corners, starts, ways, 0.05, 1.5)) * (np.arange(101) % 7 != 3)[:, None]
    assert 30 < np.count_nonzero(expected[:, 0] < 1.5) < 101
    np.testing.assert_allclose(hits, expected, atol=1e-9)

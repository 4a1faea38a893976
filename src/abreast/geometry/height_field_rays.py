"""Where a ray meets a height field: it steps from cell to cell, and leaps while it is above all that is near."""

import abreast.kernel as K
from abreast.geometry.height_field import HeightField
from abreast.geometry.hull import Store
from abreast.geometry.rays import Hit, Ray, common, hit_on_triangle, outward, slab
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar

_LEAP_LEVEL = 3


def hit_on_terrain(terrain: HeightField, top: Scalar, store: Store, ray: Ray) -> Hit:
    """`top` is its greatest height. Its sides and its underside are seen too."""
    half = Vec3(terrain.half_x * 1.000001, terrain.half_y * 1.000001, 0.5 * (top + terrain.base) + 1e-4)
    start, way = ray.start - Z * (0.5 * (top - terrain.base)), ray.way
    box = common(map(slab, start, way, half))
    enters, leaves = common([box, (ray.near, ray.far)])
    best, reached, going = K.Var(Hit(ray.far, Z)), K.Var(enters), K.Var(enters < leaves)
    with K.when(going.value & (box.enters >= ray.near)):
        x, y, z = ray.start + way * enters
        ground = terrain.height(
            store, K.clip(x, -terrain.half_x, terrain.half_x), K.clip(y, -terrain.half_y, terrain.half_y)
        )
        with K.when(z < ground):
            best.value, going.value = Hit(enters, outward("box", half, start + way * enters)), False
    crossings = [spacing / (abs(rate) + 1e-20) for spacing, rate in zip(terrain.spacing, way, strict=False)]
    crossing = K.clip(crossings[0], high=crossings[1])  # how long the ray takes to cross a cell, at least
    for _ in K.while_any(lambda: going.value, limit=12 * (terrain.rows + terrain.columns)):
        here = ray.start + way * reached.value
        column, row = terrain.cell(here.x, here.y)
        ceiling = terrain.point(store, column, row, _LEAP_LEVEL).z
        leap = K.clip((here.z - ceiling) / K.clip(-way.z, 1e-20), high=(2**_LEAP_LEVEL - 1) * crossing)
        step = K.Var(leap)
        with K.when(leap <= crossing):
            a, b, c, d = (terrain.point(store, column + i, row + j) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1)))
            best.value = hit_on_triangle(a, c - a, d - a, ray, hit_on_triangle(a, b - a, c - a, ray, best.value))
            rooms = (K.where(way[k] > 0, c[k] - here[k], here[k] - a[k]) / (abs(way[k]) + 1e-20) for k in range(2))
            # Along a grid line, rounding may hold it on a cell's edge for good.
            rooms = (
                K.where(own > 1e3 * crossing, K.clip(room, 0.1 * crossing), room)
                for own, room in zip(crossings, rooms, strict=True)
            )
            step.value = K.clip(K.minimum(*rooms), 0.0) + 5e-5 * crossing + 3e-7 * reached.value
        reached.value += step.value
        going.value = (reached.value < leaves) & (best.value.distance >= ray.far)
    return best.value

"""The geoms that rays can meet."""

from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.bvh.triangles import TriangleBvh
from abreast.geometry.height_field_rays import hit_on_height_field
from abreast.geometry.manifold.terrain import HeightField
from abreast.geometry.rays import Hit, Ray, hit_on_primitive
from abreast.geometry.shapes.hull import Store, StoreBuilder
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.model.io.from_mujoco import mesh_of
from abreast.model.scenes.objects import is_marker
from abreast.sim.mjcf_names import label
from abreast.sim.rigid.model import RigidModel


class Target(NamedTuple):
    """What is the same in every world."""

    geom: Scalar
    link: Scalar
    kind: Scalar
    bvh: TriangleBvh
    terrain: HeightField
    colour: Vec3


class Placed(NamedTuple):
    centre: Vec3
    radius: Scalar  # of a sphere around it
    axes: Mat3
    size: Vec3  # a mesh's scale


class Targets:
    """As in MuJoCo, a geom with no opacity is not one. Nor is a marker. `assets` keeps what is in `builder`."""

    def __init__(self, model: RigidModel, geoms: list[int], lanes: int, builder: StoreBuilder, assets: dict) -> None:
        mj, self._rows = model.mujoco, list[Target]()
        colours = {k: mj.geom_rgba[k] if mj.geom_matid[k] < 0 else mj.mat_rgba[mj.geom_matid[k]] for k in geoms}
        self.geoms = sorted(
            (k for k in geoms if colours[k][3] > 0 and not is_marker(mj, k)),
            key=lambda k: model.shapes[k] in ("mesh", "hfield"),
        )
        self.kinds = sorted({model.shapes[k] for k in self.geoms})
        for k in self.geoms:
            shape, data = key = model.shapes[k], int(mj.geom_dataid[k])
            if shape == "sdf":
                raise AbreastError(f"Rays cannot meet the SDF {label(mj, 'geom', k)}. Make it a mesh.")
            if shape == "mesh" and key not in assets:
                vertices, faces = mesh_of(mj, data).read()
                assets[key] = TriangleBvh.of(vertices[faces], lanes, builder)
            elif shape == "hfield" and key not in assets:
                assets[key] = HeightField.in_model(mj, data, builder)
            bvh, terrain = (
                assets[key] if shape == "mesh" else TriangleBvh(),
                assets[key] if shape == "hfield" else HeightField(0, 2, 2, 1.0, 1.0, 0.0),
            )
            own = mj.geom_rgba[k] if (mj.geom_rgba[k] != [0.5, 0.5, 0.5, 1]).any() else colours[k]
            self._rows.append(
                Target(k, int(mj.geom_bodyid[k]), self.kinds.index(shape), bvh, terrain, Vec3(*own[:3].tolist()))
            )

    def table(self) -> K.Table[Target]:
        return K.Table(self._rows)

    def kinds_of(self, target: Target) -> Iterator[str]:
        """Traces the loop's body once for each kind, of which only the target's runs."""
        for number, shape in enumerate(self.kinds):
            with K.when(target.kind == number):
                yield shape


def hit_on(shape: str, target: Target, placed: Placed, store: Store, ray: Ray) -> Hit:
    """The ray and the normal are in the frame that the target is placed in."""
    axes, size = placed.axes, placed.size
    own = ray._replace(start=axes.apply_transposed(ray.start - placed.centre), way=axes.apply_transposed(ray.way))

    def unscaled(vector: Vec3) -> Vec3:
        return Vec3(*(x * (1.0 / scale) for x, scale in zip(vector, size, strict=True)))

    if shape == "mesh":
        distance, normal = target.bvh.first_hit(store, own._replace(start=unscaled(own.start), way=unscaled(own.way)))
        return Hit(distance, axes.apply(unscaled(normal)))
    distance, normal = (
        hit_on_height_field(target.terrain, size.z, store, own)
        if shape == "hfield"
        else hit_on_primitive(shape, size, own)
    )
    return Hit(distance, axes.apply(normal))


def in_reach(placed: Placed, ray: Ray) -> K.Condition:
    """Whether the ray, of unit speed, may meet the sphere around a target."""
    offset = placed.centre - ray.start
    along = K.clip(offset.dot(ray.way), 0.0, ray.far)
    miss = offset - ray.way * along
    return miss.dot(miss) <= placed.radius * placed.radius

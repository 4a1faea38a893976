"""Where the targets of rays are in one world, and how large."""

import math
from collections.abc import Iterator

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.link_poses import LinkPoses
from abreast.sim.rigid.model import RigidModel
from abreast.sim.sensors.rays.targets import Placed
from abreast.sim.state import Parameters, State


def placed_geoms(
    model: RigidModel, geoms: list[int], state: State, frames: Frames, origin: Vec3, view: Transform
) -> Iterator[tuple[Scalar, Placed]]:
    """A traced loop over them, in the frame that is at `view` from `origin`."""
    if not geoms:
        return
    parameters, back = Parameters(model, state), view.inverse()
    mounts = [model.mount(geom) for geom in geoms]
    poses = LinkPoses(model, state, frames, (link for link, _ in mounts))
    weld_roots = K.Table([(poses.rows[link], offset) for link, offset in mounts])
    extents = K.Table([_extent(model, geom) for geom in geoms])
    for k in K.loop(len(geoms)):
        geom, nominal, radius, is_mesh, is_field = extents[k]
        size, scale = nominal, Vec3(1.0, 1.0, 1.0)
        if parameters.varies("geom_size"):
            size = _either(is_field, nominal, Vec3(*parameters("geom_size", geom)))
            scale = Vec3(
                *(K.where(old > 0, new / K.clip(old, 1e-30), 1e-30) for new, old in zip(size, nominal, strict=True))
            )
            radius = radius * K.clip(K.clip(scale.x, scale.y), scale.z)
        link, offset = weld_roots[k]
        own_origin, pose = poses[link]
        centre, axes = pose @ offset
        centre, axes = back @ Transform(centre + (own_origin - origin), axes)
        yield k, Placed(centre, radius, axes, _either(is_mesh, scale, size))


def _extent(model: RigidModel, geom: int) -> tuple[int, Vec3, Scalar, bool, bool]:
    mj, shape = model.mujoco, model.shapes[geom]
    size = Vec3(*mj.geom_size[geom].tolist())
    if shape == "hfield":
        size = size._replace(z=float(mj.hfield_size[mj.geom_dataid[geom], 2]))
    radius = math.inf if shape == "plane" else 1.001 * float(mj.geom_rbound[geom])
    return geom, size, radius, shape == "mesh", shape == "hfield"


def _either(condition: Scalar, first: Vec3, second: Vec3) -> Vec3:
    return Vec3(*(K.where(condition, *pair) for pair in zip(first, second, strict=True)))

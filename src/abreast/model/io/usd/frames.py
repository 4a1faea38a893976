"""Sites and cameras, which are frames on the rigid bodies."""

import math
from collections.abc import Mapping

import mujoco

from abreast.model.io.usd.dofs import denoised_pose
from abreast.model.io.usd.shapes import SHAPE_TYPES, read_shape
from abreast.model.io.usd.stage import Prim, Stage

_HIDDEN_GROUP = 4


def add_sites(
    spec: mujoco.MjSpec, stage: Stage, bodies: Mapping[Prim | None, mujoco.MjsBody]
) -> dict[Prim, mujoco.MjsSite]:
    """Add MuJoCo's sites, and one for each empty Xform on a body, such as a tool's frame."""
    names = stage.names(prim for prim in stage.prims if {"MjcSiteAPI", "NewtonSiteAPI"} & set(prim.schemas))
    parents = {prim.parent for prim in stage.prims}
    empty = [prim for prim in stage.of_type("Xform") if prim.body not in (None, prim) and prim not in parents]
    taken = set(names.values())
    for prim, name in stage.names(empty).items():
        is_placeholder = prim.usd.GetName() in ("visuals", "collisions")
        if not is_placeholder and spec.body(name) is None and name not in taken:
            names.setdefault(prim, name)
    sites = {}
    for prim, name in names.items():
        shape = read_shape(prim) if prim.type in SHAPE_TYPES else None
        pose = denoised_pose(shape.pose if shape else prim.pose_in_body())
        site = sites[prim] = bodies[prim.body].add_site(name=name, pos=pose.position, quat=pose.wxyz)
        site.group = _HIDDEN_GROUP
        if shape and shape.size:
            site.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
            site.size[: len(shape.size)] = shape.primitive().size[: len(shape.size)]
    return sites


def add_cameras(stage: Stage, bodies: Mapping[Prim | None, mujoco.MjsBody]) -> None:
    """Add the cameras that are on bodies. As in MuJoCo, a camera looks along −z, with y up."""
    for prim, name in stage.names(prim for prim in stage.of_type("Camera") if prim.body).items():
        pose = prim.pose_in_body()
        half_angle = math.atan2(prim.number("verticalAperture", 15.2908) / 2, prim.number("focalLength", 50.0))
        bodies[prim.body].add_camera(name=name, pos=pose.position, quat=pose.wxyz, fovy=math.degrees(2 * half_angle))

"""The constraints that stand for the joints outside the tree."""

import math
from collections.abc import Mapping

import mujoco

from abreast.geometry.pose import Pose
from abreast.model.io.usd.joints import UsdJoint
from abreast.model.io.usd.mjc import copy_fields
from abreast.model.io.usd.stage import Prim

_PIN_HALF_LENGTH = 0.05  # A hinge is two connects, which are this far to each side along its axis, in metres.
_NO_MAX_DISTANCE = 1e6
# A joint is rigid, so its equality is far stiffer than MuJoCo's default. MuJoCo keeps it above two time steps.
_SOLREF = (0.005, 1.0)
_SOLIMP = (0.99, 0.999, 0.001, 0.5, 2.0)


def add_constraint(spec: mujoco.MjSpec, joint: UsdJoint, bodies: Mapping[Prim | None, mujoco.MjsBody]) -> None:
    """Add a weld for a fixed joint, a connect for a ball, two for a hinge, or a tendon for a distance joint."""
    prim = joint.prim

    def sites(name: str, offset: Pose) -> list[str]:
        frames = [frame @ offset for frame in joint.frames]
        return [
            bodies[body].add_site(name=f"{name}:{side}", pos=frame.position, quat=frame.wxyz, group=4).name
            for side, (body, frame) in enumerate(zip(joint.bodies, frames, strict=True))
        ]

    if prim.type == "PhysicsDistanceJoint":
        _add_distance_limit(spec, joint, sites(joint.name, Pose()))
        return
    offsets = {joint.name: Pose()}
    if joint.dofs and joint.dofs[0].kind == "hinge":
        half = joint.dofs[0].axis * _PIN_HALF_LENGTH
        offsets = {f"{joint.name}:a": Pose(half), f"{joint.name}:b": Pose(-half)}
    for name, offset in offsets.items():
        kind = mujoco.mjtEq.mjEQ_CONNECT if joint.dofs else mujoco.mjtEq.mjEQ_WELD
        equality = _add_equality(spec, name, kind, sites(name, offset), is_rigid=not joint.is_equality)
        equality.active = bool(prim.get("physics:jointEnabled", True))
        equality.data[10] = prim.number("mjc:torqueScale", 1.0)
        copy_fields(prim, equality, "solref solimp")


def weld_halves(spec: mujoco.MjSpec, copy: mujoco.MjsBody, original: mujoco.MjsBody) -> None:
    """Weld together the two links that share one rigid body."""
    sites = [body.add_site(name=f"{copy.name}:{side}", group=4).name for side, body in enumerate((copy, original))]
    _add_equality(spec, copy.name, mujoco.mjtEq.mjEQ_WELD, sites, is_rigid=True)


def _add_equality(
    spec: mujoco.MjSpec, name: str, kind: mujoco.mjtEq, sites: list[str], is_rigid: bool
) -> mujoco.MjsEquality:
    equality = spec.add_equality(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, name1=sites[0], name2=sites[1])
    if is_rigid:
        equality.solref = _SOLREF
        equality.solimp = _SOLIMP
    return equality


def _add_distance_limit(spec: mujoco.MjSpec, joint: UsdJoint, sites: list[str]) -> None:
    """Add a tendon between the joint's two frames. A negative distance in the file means no limit."""
    metres = joint.prim.stage.metres
    low = max(joint.prim.number("physics:minDistance", 0.0) * metres, 0.0)
    high = joint.prim.number("physics:maxDistance", math.inf, finite=False) * metres
    high = max(high, low + 1e-12) if 0 <= high < math.inf else _NO_MAX_DISTANCE
    tendon = spec.add_tendon(name=joint.name, range=(low, high), limited=mujoco.mjtLimited.mjLIMITED_TRUE)
    tendon.solref_limit = _SOLREF
    tendon.solimp_limit = _SOLIMP
    for site in sites:
        tendon.wrap_site(site)

"""USD's joints, each as two frames and the degrees of freedom between them, in SI units and radians."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from abreast.geometry.pose import Pose
from abreast.model.io.usd.stage import Prim, Stage
from abreast.model.kinematics.tree import UNBOUNDED

_AXES = dict(zip("XYZ", np.eye(3), strict=True))
_TYPES = tuple(f"Physics{kind}Joint" for kind in ("Fixed", "Revolute", "Prismatic", "Spherical", "Distance", ""))
_MAX_GAP = 1e-3
_NOISE = 2e-5  # A displacement under this, in metres or radians, is the rounding of single precision.


@dataclass(frozen=True, eq=False)
class Dof:
    """A slide, a hinge or a ball joint, which is all or part of a USD joint.

    Attributes:
        instance: The name under which its drive, limit and state are applied, such as "angular" or "rotX".
        axis: Its direction in the joint's frame, as the degrees of freedom before it have moved that frame.
        start: Its position in the file.
    """

    prim: Prim
    name: str
    kind: str
    instance: str
    axis: np.ndarray
    limits: tuple[float, float] = UNBOUNDED
    start: float = 0.0

    @property
    def position_unit(self) -> float:
        """The file's unit of position, which is a degree or the stage's length, in radians or metres."""
        return self.prim.stage.metres if self.kind == "slide" else math.radians(1)

    @property
    def effort_unit(self) -> float:
        """The file's unit of force or torque, in N or N m."""
        return self.prim.stage.kilograms * self.prim.stage.metres ** (1 if self.kind == "slide" else 2)

    def motion(self) -> Pose:
        """Return the displacement at its starting position."""
        if self.kind == "slide":
            return Pose(self.axis * self.start)
        return Pose(wxyz=(math.cos(self.start / 2), *(self.axis * math.sin(self.start / 2))))


@dataclass(frozen=True, eq=False)
class UsdJoint:
    """A joint, which makes frame 1 equal to frame 0 moved by each degree of freedom in turn.

    Attributes:
        bodies: The two rigid bodies, where None is the world.
        frames: The joint's frame in each body's.
        is_excluded: Whether the file marks it as the one that closes a loop.
    """

    prim: Prim
    name: str
    bodies: tuple[Prim | None, Prim | None]
    frames: tuple[Pose, Pose]
    dofs: tuple[Dof, ...] = ()
    is_excluded: bool = False

    @property
    def is_equality(self) -> bool:
        """Whether it is a constraint only, which never joins two links of the tree."""
        schemas = {"MjcEqualityConnectAPI", "MjcEqualityWeldAPI"}
        return self.prim.type == "PhysicsDistanceJoint" or not schemas.isdisjoint(self.prim.schemas)

    def displacement(self) -> Pose:
        """Return frame 1 in frame 0, with the bodies where the file puts them."""
        first, second = (pose_of(body) @ frame for body, frame in zip(self.bodies, self.frames, strict=True))
        return first.inverse() @ second

    def reversed(self) -> "UsdJoint":
        """Return the same joint from the side of its other body. Its positions keep their meaning."""
        dofs = tuple(dataclasses.replace(dof, axis=-dof.axis) for dof in self.dofs[::-1])
        return dataclasses.replace(self, bodies=self.bodies[::-1], frames=self.frames[::-1], dofs=dofs)


def pose_of(body: Prim | None) -> Pose:
    return Pose() if body is None else body.pose


def read_joints(stage: Stage) -> list[UsdJoint]:
    """Return the joints that are enabled, and MuJoCo's inactive equalities."""
    prims = [prim for prim in stage.prims if prim.type.endswith("Joint")]
    joints = []
    for prim, name in stage.names(prims).items():
        is_enabled = prim.get("physics:jointEnabled", True)
        if not is_enabled and not any(schema.startswith("MjcEquality") for schema in prim.schemas):
            prim.asked.update(prim.usd.GetAuthoredPropertyNames())
            continue
        if prim.type not in _TYPES:
            raise prim.error(f"a {prim.type} is not supported. To couple two joints, use PhysxMimicJointAPI.")
        (first, T_first_joint), (second, T_second_joint) = _attachment(prim, 0), _attachment(prim, 1)
        if first is second:
            prim.note("a joint that does not join two different rigid bodies is left out")
            continue
        is_excluded = bool(prim.get("physics:excludeFromArticulation"))
        joint = UsdJoint(prim, name, (first, second), (T_first_joint, T_second_joint), is_excluded=is_excluded)
        joint = dataclasses.replace(joint, dofs=_started(joint, _read_dofs(joint)))
        is_pinned = all(dof.kind != "slide" for dof in joint.dofs) and bool(joint.dofs or None not in joint.bodies)
        if is_pinned and not joint.is_equality and np.linalg.norm(joint.displacement().position) > _MAX_GAP:
            prim.note("the joint's two frames are apart in the file, so the bodies are moved to make them meet")
        joints.append(joint)
    return joints


def _attachment(joint: Prim, side: int) -> tuple[Prim | None, Pose]:
    """Return the body on one side of a joint, and the joint's frame in it. The file may name a part of that body."""
    target = joint.target(f"physics:body{side}") or joint.stage.root
    wxyz = joint.numbers(f"physics:localRot{side}", (1, 0, 0, 0), 4)
    if np.linalg.norm(wxyz) < 1e-6:
        raise joint.error(f"physics:localRot{side} is all zeros. For no rotation, write (1, 0, 0, 0).")
    T_world_joint = target.frame(joint.numbers(f"physics:localPos{side}", (0, 0, 0), 3), wxyz)
    return target.body, pose_of(target.body).inverse() @ T_world_joint


def _read_dofs(joint: UsdJoint) -> list[Dof]:
    prim = joint.prim
    letter = prim.token("physics:axis", _AXES, "X")
    if prim.type in ("PhysicsRevoluteJoint", "PhysicsPrismaticJoint"):
        kind, instance = ("hinge", "angular") if prim.type == "PhysicsRevoluteJoint" else ("slide", "linear")
        dof = _limited(Dof(prim, joint.name, kind, instance, _AXES[letter]), "physics:lowerLimit", "physics:upperLimit")
        if dof.limits[0] > dof.limits[1]:
            prim.note("the lower limit is above the upper one, which locks a joint")
            return []
        return [dof]
    if prim.type == "PhysicsSphericalJoint":
        return _spherical_dofs(joint, letter)
    return _generic_dofs(joint) if prim.type == "PhysicsJoint" else []


def _limited(dof: Dof, lower: str, upper: str) -> Dof:
    low = dof.prim.number(lower, -math.inf, finite=False)
    high = dof.prim.number(upper, math.inf, finite=False)
    return dataclasses.replace(dof, limits=(low * dof.position_unit, high * dof.position_unit))


def _spherical_dofs(joint: UsdJoint, letter: str) -> list[Dof]:
    """Return a ball joint, or three hinges if the cone of its limits is not round or its axes are driven."""
    prim = joint.prim
    degrees = [prim.number(f"physics:coneAngle{side}Limit", -1.0, finite=False) for side in (0, 1)]
    cone = [math.radians(angle) if 0 <= angle < 180 else math.inf for angle in degrees]
    if cone[0] == cone[1] and not prim.instances("PhysicsDriveAPI"):
        if math.isfinite(cone[0]) and "MjcJointAPI" not in prim.schemas:
            prim.note("the cone's angle limits a ball joint's whole rotation, its twist included")
        limits = (0.0, cone[0]) if math.isfinite(cone[0]) else UNBOUNDED
        return [Dof(prim, joint.name, "ball", "angular", _AXES[letter], limits)]
    # The first angle is toward the next axis, so it is about the one after that. The twist comes last.
    twist, following, last = ("XYZ"[("XYZ".index(letter) + step) % 3] for step in range(3))
    return [
        Dof(prim, f"{joint.name}_rot{axis}", "hinge", f"rot{axis}", _AXES[axis], (-angle, angle))
        for axis, angle in ((following, cone[1]), (last, cone[0]), (twist, math.inf))
    ]


def _generic_dofs(joint: UsdJoint) -> list[Dof]:
    """Return the axes of a D6 joint that its limits do not lock."""
    prim = joint.prim
    limited = prim.instances("PhysicsLimitAPI")
    driven = prim.instances("PhysicsDriveAPI")
    if "distance" in limited:
        raise prim.error("PhysicsLimitAPI:distance is not supported. Use a PhysicsDistanceJoint.")
    if None in joint.bodies and not limited and not driven:
        body = joint.bodies[0] or joint.bodies[1]
        assert body is not None
        if any("PhysicsArticulationRootAPI" in each.schemas for each in (*body.lineage(), prim)):
            return []  # Isaac Sim's older robots are fixed to the world by such a joint.
    dofs = []
    for prefix, kind in (("trans", "slide"), ("rot", "hinge")):
        for letter, axis in _AXES.items():
            instance = prefix + letter
            dof = Dof(prim, f"{joint.name}_{instance}", kind, instance, axis)
            if instance in limited:
                dof = _limited(dof, f"limit:{instance}:physics:low", f"limit:{instance}:physics:high")
            if dof.limits[0] < dof.limits[1] or dof.limits[0] == dof.limits[1] != 0:
                dofs.append(dof)
    turning = [dof for dof in dofs if dof.kind == "hinge" and dof.limits == UNBOUNDED and dof.instance not in driven]
    if len(turning) == 3:
        dofs[-3:] = [Dof(prim, f"{joint.name}_rot", "ball", "angular", _AXES["X"])]
    return [dataclasses.replace(dofs[0], name=joint.name)] if len(dofs) == 1 else dofs


def _started(joint: UsdJoint, dofs: Sequence[Dof]) -> tuple[Dof, ...]:
    """Return the degrees of freedom at the positions that the joint's state gives, or else the bodies' poses."""
    if not dofs:
        return ()
    displacement = joint.displacement()
    letters = "".join("XYZ"[dof.axis.argmax()] for dof in dofs if dof.kind == "hinge")
    order = letters + "".join(letter for letter in "XYZ" if letter not in letters)
    angles = _euler_angles(displacement.wxyz, order, len(letters))
    started = []
    for dof in dofs:
        position = 0.0
        if dof.kind == "slide":
            position = float(displacement.position @ dof.axis)
        elif dof.kind == "hinge":
            position = _nearest_turn(angles[letters.index("XYZ"[dof.axis.argmax()])], dof.limits)
        state = dof.prim.number(f"state:{dof.instance}:physics:position") if dof.kind != "ball" else None
        if state is not None:
            position = state * dof.position_unit
        started.append(dataclasses.replace(dof, start=position if abs(position) > _NOISE else 0.0))
    return tuple(started)


def _euler_angles(wxyz: np.ndarray, order: str, count: int) -> list[float]:
    """Return the angles about the moving axes `order` that make up a rotation, of which the first `count` matter."""
    if count < 2:
        return [math.remainder(2 * math.atan2(wxyz[1 + "XYZ".index(order[0])], wxyz[0]), math.tau)]
    first, second, third = Rotation.from_quat(np.roll(wxyz, -1)).as_euler(order).tolist()
    if count == 2 and abs(third) > math.pi / 2:  # The other solution has no turn about the locked axis.
        return [math.remainder(first + math.pi, math.tau), math.remainder(math.pi - second, math.tau)]
    return [first, second, third]


def _nearest_turn(angle: float, limits: tuple[float, float]) -> float:
    """Return the angle, or that plus or minus one turn if only then is it within the limits."""
    turns = (angle, angle + math.tau, angle - math.tau)
    return next((each for each in turns if limits[0] - _NOISE <= each <= limits[1] + _NOISE), angle)

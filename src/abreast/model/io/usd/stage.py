"""A stage's prims, with checked attributes, and with transforms in metres in a world whose z is up."""

from __future__ import annotations

import functools
import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from pxr import Gf, Usd, UsdGeom, UsdPhysics

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.geometry.pose import Pose

MAX_PRIMS = 200_000
_INFINITE = 1e30  # Files write the greatest float for infinity.
_LISTED = 4
_TIME = Usd.TimeCode.EarliestTime()
_Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_LIBRARY_SCOPES = ("visuals", "colliders", "meshes")  # Isaac Sim's importers keep the shapes that links refer to here.

_UNSUPPORTED_SCHEMA = re.compile(
    r"\w*(Deformable(Body|Surface|Sim)|Particle(System|Cloth|Set)|PhysicsAttachment|PhysxTendon|PhysxVehicleAPI"
    r"|PhysxForce|SurfaceVelocity|CharacterController|NewtonActuator|SurfaceGripper)\w*"
)
_PHYSICS_ATTRIBUTE = re.compile(r"(physics|physx\w*|mjc|newton|drive|limit|state):")
# These tune another engine's solver, or its drawing, and do not describe the robot.
_TUNING_ATTRIBUTE = re.compile(
    r"physx(Scene|Articulation|Collision|ContactReport|Limit|\w+Collision|CookedData):"
    r"|physxRigidBody:(?!linearDamping|angularDamping|locked)|physxJoint:enableProjection"
    r"|physxMimicJoint:\w+:(naturalFrequency|dampingRatio)|physxMaterial:(improvePatch|\w+CombineMode)"
    r"|physics:(tensor|newton|engine|JointEquivalentInertia|startsAsleep|simulationOwner|approximation|staticFriction)"
    r"|newton:(contactStiffness|contactDamping|limitStiffness|limitDamping|sdf|vbd|xpbd|kamino)"
    r"|mjc:(group|rgba|width|compiler:(useThread|saveInertial|fitAABB|fuseStatic|inertiaFromGeom))|state:\w+:physics:appliedForce"
)
# A static collider has no use for these, and a body's own mass overrides them.
_MASS_ATTRIBUTE = re.compile(r"physics:(mass|density|centerOfMass|diagonalInertia)|mjc:\w*inertia|newton:massModel")


class Prim:
    """One prim. It returns only authored values, and remembers which attributes have been asked for."""

    def __init__(self, usd: Usd.Prim, parent: Prim | None, stage: Stage) -> None:
        self.usd = usd
        self.parent = parent
        self.stage = stage
        self.path = str(usd.GetPath())
        self.type = str(usd.GetTypeName())
        self.schemas: list[str] = list(usd.GetPrimTypeInfo().GetAppliedAPISchemas())  # It has unregistered ones too.
        self.asked: set[str] = set()

    def error(self, message: str) -> AbreastError:
        return AbreastError(f"{self.place}: {message}")

    @property
    def place(self) -> str:
        return f"{self.stage.file}: {self.path}" if self.path != "/" else str(self.stage.file)

    def note(self, message: str) -> None:
        """Warn of this prim. The prims that have the same message share one warning."""
        self.stage.notes[message].append(self.path)

    def lineage(self) -> Iterator[Prim]:
        """Yield this prim, and then its ancestors."""
        prim: Prim | None = self
        while prim is not None:
            yield prim
            prim = prim.parent

    def instances(self, schema: str) -> list[str]:
        """Return the names under which a multiple-apply schema is applied, such as "angular"."""
        return [name.partition(":")[2] for name in self.schemas if name.startswith(f"{schema}:")]

    def get(self, names: str, default: Any = None) -> Any:
        """Return the value of the first attribute that has one. `names` is separated by spaces."""
        self.asked.update(names.split())
        for name in names.split():
            attribute = self.usd.GetAttribute(name)
            if attribute and attribute.HasAuthoredValue():
                return attribute.Get(_TIME)
        return default

    def number(self, names: str, default: Any = None, least: float = -math.inf, finite: bool = True) -> Any:
        """Return a number that is at least `least`. Minus infinity is how Newton's schemas say "not set"."""
        value = self.get(names)
        if value is None or value == -math.inf:
            return default
        if not isinstance(value, (int, float)) or not value >= least or (finite and abs(value) > _INFINITE):
            bound = f" of at least {least:g}" if math.isfinite(least) else ""
            raise self.error(f"{self._first_authored(names)} must be a finite number{bound}, not {value}.")
        return math.copysign(math.inf, value) if abs(value) > _INFINITE else float(value)

    def numbers(self, name: str, default: Any = None, count: int | None = None) -> Any:
        """Return an array of finite numbers. A quaternion is wxyz."""
        value = self.get(name)
        if value is None:
            return None if default is None else np.array(default, float)
        if isinstance(value, (Gf.Quath, Gf.Quatf, Gf.Quatd)):
            value = value.GetReal(), *value.GetImaginary()
        array = np.array(value)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all() or (count and array.shape != (count,)):
            raise self.error(f"{name} must be {f'{count} ' if count else ''}finite numbers, not {str(value)[:80]}.")
        return array.astype(float)

    def token(self, name: str, valid: Collection[str], default: Any) -> Any:
        value = self.get(name, default)
        if value != default and (not isinstance(value, str) or value not in valid):
            raise self.error(str(unknown_name(name, value, valid)))
        return value

    def _first_authored(self, names: str) -> str:
        return next(name for name in names.split() if self.get(name) is not None)

    def targets(self, name: str, may_be_missing: bool = False) -> list[Prim]:
        """Return the prims that a relationship points to."""
        relationship = self.usd.GetRelationship(name)
        paths = [str(path) for path in relationship.GetTargets()] if relationship else []
        for path in paths:
            if path not in self.stage.by_path and not may_be_missing:
                raise self.error(f"{name} points to {path}, which the stage lacks or has deactivated. Correct it.")
        return [self.stage.by_path[path] for path in paths if path in self.stage.by_path]

    def target(self, name: str) -> Prim | None:
        return next(iter(self.targets(name)), None)

    @functools.cached_property
    def body(self) -> Prim | None:
        """The rigid body that this prim is, or is a part of."""
        if "PhysicsRigidBodyAPI" in self.schemas and self.get("physics:rigidBodyEnabled", True):
            return self
        return self.parent and self.parent.body

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """The map from this prim's coordinates to the world's, (4, 4), which holds its scale and the stage's unit."""
        matrix = np.array(self.stage.transforms.GetLocalToWorldTransform(self.usd)).T
        if not (abs(matrix) < 1e12).all():
            raise self.error("its transform, or one above it, is not finite. Correct the xformOp attributes.")
        return self.stage.matrix @ matrix

    @functools.cached_property
    def pose(self) -> Pose:
        """The prim's frame in the world, without its scale."""
        left, _, right = np.linalg.svd(self.matrix[:3, :3])
        rotation = left @ right
        wxyz = np.empty(4)
        mujoco.mju_mat2Quat(wxyz, (rotation * np.sign(np.linalg.det(rotation))).ravel())  # A mirror counts as scale.
        return Pose(self.matrix[:3, 3], wxyz)

    def pose_in_body(self) -> Pose:
        """Return the prim's frame in that of its rigid body, or in the world if it is part of none."""
        return self.pose if self.body is None else self.body.pose.inverse() @ self.pose

    def frame(self, position: np.ndarray, wxyz: np.ndarray) -> Pose:
        """Return the world pose of a frame that is given in this prim's coordinates. Only its position is scaled."""
        return Pose(self.matrix[:3] @ [*position, 1], (self.pose @ Pose(wxyz=wxyz)).wxyz)


class Stage:
    """The prims of a composed stage in the file's order, with those inside instances.

    Attributes:
        metres, kilograms: The stage's units.
        matrix: The map from the stage's coordinates to the world's, (4, 4).
        from_mujoco: Whether the file was converted from MJCF, so that MuJoCo's conventions apply.
    """

    def __init__(self, usd: Usd.Stage, file: Path) -> None:
        self.usd = usd
        self.file = file
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.transforms = UsdGeom.XformCache(_TIME)
        self.metres = UsdGeom.GetStageMetersPerUnit(usd)
        self.kilograms = UsdPhysics.GetStageKilogramsPerUnit(usd)
        if not (0 < self.metres < math.inf and 0 < self.kilograms < math.inf):
            raise AbreastError(f"{file}: metersPerUnit and kilogramsPerUnit must be positive numbers.")
        self.matrix = np.eye(4)
        self.matrix[:3, :3] = self.metres * (_Y_UP_TO_Z_UP if UsdGeom.GetStageUpAxis(usd) == "Y" else np.eye(3))
        self.root = Prim(usd.GetPseudoRoot(), None, self)
        self.by_path = self._traverse()
        self.prims = list(self.by_path.values())
        self.from_mujoco = any(schema.startswith("Mjc") for prim in self.prims for schema in prim.schemas)
        for key, default in (("metersPerUnit", "its lengths are centimetres"), ("upAxis", "y is up")):
            if not usd.HasAuthoredMetadata(key):
                self.root.note(f"it sets no {key}, so by USD's default {default}")

    def _traverse(self) -> dict[str, Prim]:
        prims: dict[str, Prim] = {}
        traversal = iter(Usd.PrimRange.Stage(self.usd, Usd.TraverseInstanceProxies()))
        for usd in traversal:
            prim = Prim(usd, prims.get(str(usd.GetPath().GetParentPath())), self)
            if prim.parent is None and usd.GetName() in _LIBRARY_SCOPES and usd != self.usd.GetDefaultPrim():
                traversal.PruneChildren()
            prims[prim.path] = prim
            if len(prims) > MAX_PRIMS or usd.GetPath().pathElementCount > 200:
                raise AbreastError(f"{self.file} is past the limits of {MAX_PRIMS:,} prims, nested 200 deep.")
            for schema in (prim.type, *prim.schemas):
                if _UNSUPPORTED_SCHEMA.match(schema):
                    raise prim.error(f"{schema} is not supported. Remove it, in the file or in a layer over it.")
            if prim.type == "PointInstancer":
                if any(part.HasAPI(UsdPhysics.CollisionAPI) for part in Usd.PrimRange(usd)):
                    raise prim.error("a PointInstancer of colliders is not supported. Use instanceable references.")
                prim.note("a PointInstancer is not drawn")
                traversal.PruneChildren()
        return prims

    def of_type(self, *types: str) -> list[Prim]:
        return [prim for prim in self.prims if prim.type in types]

    def names(self, prims: Iterable[Prim]) -> dict[Prim, str]:
        """Return a distinct name for each prim: its own, after as many of its ancestors' as set it apart."""
        parts = {prim: [each.usd.GetName() for each in prim.lineage() if each.type != "Scope"][::-1] for prim in prims}
        if self.from_mujoco:  # Where the converter must change a name, it keeps MJCF's as the display name.
            originals = {prim: prim.usd.GetDisplayName() or path[-1] for prim, path in parts.items()}
            uses = Counter(originals.values())
            parts |= {prim: [*parts[prim][:-1], name] for prim, name in originals.items() if uses[name] == 1}
        names = {prim: path[-1] for prim, path in parts.items()}
        for depth in range(2, max(map(len, parts.values()), default=0) + 2):
            counts = Counter(["world", *names.values()])  # Link 0 has that name.
            for prim in [prim for prim, name in names.items() if counts[name] > 1]:
                names[prim] = "/".join(parts[prim][-depth:]) if depth <= len(parts[prim]) else prim.path
        return names

    def warn(self) -> None:
        """Give the noted warnings, and one for the physics attributes that are set and were never asked for."""
        unread: dict[str, str] = {}
        for prim in self.prims:
            has_mass = not {"PhysicsMassAPI", "PhysicsMaterialAPI", "MjcCollisionAPI"}.isdisjoint(prim.schemas)
            for name in prim.usd.GetAuthoredPropertyNames():
                is_physics = _PHYSICS_ATTRIBUTE.match(name) and not _TUNING_ATTRIBUTE.match(name)
                is_overridden = has_mass and _MASS_ATTRIBUTE.match(name)
                if is_physics and not is_overridden and name not in prim.asked and _has_effect(prim.get(name)):
                    unread.setdefault(name, prim.path)
        if unread:
            self.root.note("these have no effect: " + ", ".join(f"{name} ({path})" for name, path in unread.items()))
        for message, noted in self.notes.items():
            paths = [path for path in dict.fromkeys(noted) if path != "/"]
            more = f" and {len(paths) - _LISTED} more" if len(paths) > _LISTED else ""
            places = f"{', '.join(paths[:_LISTED])}{more}: " if paths else ""
            warnings.warn(f"{self.file}: {places}{message}.", AbreastWarning, stacklevel=2)


def _has_effect(value: Any) -> bool:
    """Return whether a value differs from zero and infinity, which are how files switch features off."""
    if isinstance(value, (Gf.Quatf, Gf.Quatd)) or value is None:
        return False
    array = np.array(value)
    return array.dtype.kind not in "biuf" or bool(((array != 0) & (abs(array.astype(float)) < _INFINITE)).any())

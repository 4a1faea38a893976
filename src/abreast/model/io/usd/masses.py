"""A rigid body's mass properties: those that it states, and the rest from its colliders, by the rules of UsdPhysics."""

import math

import mujoco
import numpy as np

from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Mat3, Vec3, symmetric
from abreast.model.decomposition.solids import mass_properties, solids_of
from abreast.model.io.mjcf import compile_spec
from abreast.model.io.to_mujoco import add_shape_geom
from abreast.model.io.usd.colliders import UsdCollider
from abreast.model.io.usd.mjc import copy_fields
from abreast.model.io.usd.stage import Prim

_DEFAULT_DENSITY = 1000.0
_DEFAULT_RADIUS = 0.1  # UsdPhysics gives a body with no inertia and no collider that of such a sphere.


def default_inertia(mass: float = 1.0) -> MassProperties:
    moment = 0.4 * mass * _DEFAULT_RADIUS**2
    return MassProperties(mass, Vec3(), symmetric(moment, moment, moment))


def body_inertia(body: Prim, colliders: list[UsdCollider], groups: range, is_welded: bool) -> MassProperties:
    """Return the body's mass properties in its own frame.

    Args:
        groups: The values of `mjc:group` whose colliders have mass.
        is_welded: Whether the body is fixed to its parent.
    """
    mass, centre, rotational = _stated(body, body)
    density = _density(body, 0.0) if "PhysicsMassAPI" in body.schemas else 0.0
    if mass and centre is not None and rotational is None and is_welded and body.stage.from_mujoco:
        rotational = symmetric(0.0, 0.0, 0.0)  # The converter writes no inertia for a point mass.
    if mass and centre is not None and rotational is not None:
        return MassProperties(mass, centre, rotational)

    by_settings: dict[Prim, list[UsdCollider]] = {}
    for collider in colliders:
        if collider.shape.kind != "plane" and int(collider.settings.number("mjc:group", 0)) in groups:
            by_settings.setdefault(collider.settings, []).append(collider)
    total = MassProperties.joined([_collider_inertia(group, body, density) for group in by_settings.values()])
    return _overridden(total if total.mass else default_inertia(mass or 0.0), mass, centre, rotational)


def _stated(prim: Prim, body: Prim) -> tuple[float | None, Vec3 | None, Mat3 | None]:
    """Return the mass, the centre of mass and the inertia that a prim states, in the frame of `body`.

    A mass or an inertia of zero, and a centre at infinity, are USD's ways to state nothing.
    """
    if "PhysicsMassAPI" not in prim.schemas and "NewtonMassAPI" not in prim.schemas:
        return None, None, None
    stage = prim.stage
    T_body_world = body.pose.inverse()
    mass = prim.number("physics:mass", 0.0, 0) * stage.kilograms
    centre = None
    if -math.inf not in np.ravel(prim.get("physics:centerOfMass", -math.inf)).tolist():
        T_world_centre = prim.frame(prim.numbers("physics:centerOfMass", count=3), np.array([1.0, 0, 0, 0]))
        centre = Vec3(*(T_body_world @ T_world_centre).position.tolist())

    unit = stage.kilograms * stage.metres**2
    moments = prim.numbers("physics:diagonalInertia", (0, 0, 0), 3) * unit
    wxyz = prim.numbers("physics:principalAxes", (0, 0, 0, 0), 4)
    axes = Pose(wxyz=wxyz) if np.linalg.norm(wxyz) > 1e-6 else Pose()
    if len(prim.numbers("newton:inertia", ())):
        moments = prim.numbers("newton:inertia", count=6) * unit
        axes = Pose()
    T_body_principal = (T_body_world @ prim.pose @ axes).transform()
    rotational = MassProperties(0.0, Vec3(), symmetric(*moments.tolist())).moved(T_body_principal).rotational
    return mass or None, centre, rotational if moments.any() else None


def _density(prim: Prim, default: float) -> float:
    """Return a prim's density in kg/m³, or the default if it has none."""
    return prim.number("physics:density", 0.0, 0) * prim.stage.kilograms / prim.stage.metres**3 or default


def _collider_inertia(colliders: list[UsdCollider], body: Prim, body_density: float) -> MassProperties:
    """Return the mass properties of the shapes that share one `PhysicsCollisionAPI`."""
    settings = colliders[0].settings
    if "MjcCollisionAPI" in settings.schemas and settings.get("physics:mass") == 0:
        return MassProperties()  # In MJCF, zero means zero.
    parts = []
    for collider in colliders:
        density = body_density or _density(collider.material, _DEFAULT_DENSITY)
        if "PhysicsMassAPI" in settings.schemas:
            density = _density(settings, density)
        parts.append(scaled_inertia(_unit_density_inertia(collider), density))
    total = MassProperties.joined(parts)
    return _overridden(total, *_stated(settings, body)) if total.mass else total


def _unit_density_inertia(collider: UsdCollider) -> MassProperties:
    shape = collider.shape
    settings = collider.settings
    if collider.is_concave and shape.mesh is not None and (solids := solids_of(*shape.mesh.read())):
        return mass_properties(solids).moved(shape.pose.transform())
    spec = mujoco.MjSpec()
    geom = add_shape_geom(spec, spec.worldbody.add_body(), collider.prim.path, shape)
    geom.density = 1.0
    is_shell = settings.get("newton:massModel") == "shell" or settings.get("mjc:shellinertia", False)
    if shape.mesh is None and is_shell:
        geom.typeinertia = mujoco.mjtGeomInertia.mjINERTIA_SHELL
    elif shape.mesh is not None and not is_shell:
        spec.meshes[0].inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
        copy_fields(settings, spec.meshes[0], "inertia")
    body = compile_spec(spec, collider.prim.place).body(1)
    principal = MassProperties(float(body.mass[0]), Vec3(), symmetric(*body.inertia.tolist()))
    return principal.moved(Pose(body.ipos, body.iquat).transform())


def scaled_inertia(inertia: MassProperties, factor: float) -> MassProperties:
    return MassProperties(inertia.mass * factor, inertia.centre, Mat3(*(axis * factor for axis in inertia.rotational)))


def _overridden(
    computed: MassProperties, mass: float | None, centre: Vec3 | None, rotational: Mat3 | None
) -> MassProperties:
    """Return the computed properties with the stated ones in their place. A stated mass scales the inertia."""
    if mass:
        computed = scaled_inertia(computed, mass / float(computed.mass))
    return MassProperties(
        computed.mass,
        computed.centre if centre is None else centre,
        computed.rotational if rotational is None else rotational,
    )

"""The mass properties of obstacles, which the planner's torques and a cell's simulation share."""

import math
from collections.abc import Sequence

from abreast.errors import AbreastError
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Mat3, Vec3, symmetric
from abreast.kernel import Scalar
from abreast.model.decomposition.solids import mass_properties, solids_of
from abreast.plan.obstacles import Box, Capsule, Cylinder, Obstacle, Sphere

WATER_DENSITY = 1000.0  # in kg/m³. It is MuJoCo's default.


def solid_inertia(shapes: Sequence[Obstacle], mass: float | None) -> list[MassProperties]:
    """Returns each shape's part of one body of uniform density, in the frame that the shapes' poses are in.

    Without a mass, the body has the density of water.
    """
    units = [_unit_inertia(shape).moved(shape.pose.transform()) for shape in shapes]
    volume = sum(unit.mass for unit in units)
    if mass is not None and not volume > 0:
        raise AbreastError(f"{shapes[0]!r:.80} has no volume, so it cannot have a mass. Give it a thickness.")
    return [scaled_inertia(unit, WATER_DENSITY if mass is None else mass / volume) for unit in units]


def scaled_inertia(body: MassProperties, factor: Scalar) -> MassProperties:
    """Returns the same body with its density multiplied by `factor`."""
    return MassProperties(body.mass * factor, body.centre, Mat3(*(row * factor for row in body.rotational)))


def _unit_inertia(shape: Obstacle) -> MassProperties:
    """Returns a shape's mass properties in its own frame, at a density of one."""
    if isinstance(shape, Box):
        x, y, z = shape.lengths
        volume = x * y * z
        return _centred(volume, *(volume * (a * a + b * b) / 12 for a, b in ((y, z), (x, z), (x, y))))
    if isinstance(shape, (Sphere, Cylinder)):
        radius, length = (*shape.lengths, 0.0)[:2]
        shaft = math.pi * radius**2 * length
        caps = 4 / 3 * math.pi * radius**3 if isinstance(shape, (Sphere, Capsule)) else 0.0
        axial = (shaft / 2 + 0.4 * caps) * radius**2
        across = shaft * (3 * radius**2 + length**2) / 12 + caps * (
            0.4 * radius**2 + length * (length + 1.5 * radius) / 4
        )
        return _centred(shaft + caps, across, across, axial)
    solids = solids_of(*shape.triangles()) if shape.collision_bounds else []
    return mass_properties(solids) if solids else MassProperties()


def _centred(volume: float, xx: float, yy: float, zz: float) -> MassProperties:
    return MassProperties(volume, Vec3(), symmetric(xx, yy, zz))

"""Drag and lift in a fluid (MuJoCo's documentation, Computation: fluid forces).

A link is taken as the box of the same inertia, unless some of its geoms ask to be taken as ellipsoids.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast import kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, X, dot
from abreast.kernel import Scalar
from abreast.sim.dynamics import principal_frame
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Motion
from abreast.sim.rows import TRIANGLE, Stiffness
from abreast.sim.state import Parameters

_CYCLE = ((0, 1, 2), (1, 2, 0), (2, 0, 1))


def fluid_loads(
    mechanism: Mechanism, parameters: Parameters, motion: Motion
) -> tuple[dict[int, Spatial], dict[int, Stiffness]]:
    """The wrench on each link, and the symmetric part of minus its derivative by the link's motion."""
    mj, wrenches, dampings = mechanism.mujoco, {}, {}  # type: ignore[var-annotated]
    if not (mj.opt.density or mj.opt.viscosity) or not (mechanism.enabled("spring") or mechanism.enabled("damper")):
        return {}, {}
    boxes, ellipsoids, wind = [], [], Vec3(*parameters("wind"))
    for link in (link for link in range(mj.nbody) if mechanism.tree.carriers[link] and mj.body_mass[link] >= TINY):
        geoms = np.flatnonzero((mj.geom_bodyid == link) & (mj.geom_fluid[:, 0] > 0)).tolist()
        for geom in geoms:
            radii = _semi_axes(mechanism.shapes[geom], *parameters("geom_size", geom))
            ellipsoids.append((mechanism.marker("geom", geom), (radii, mj.geom_fluid[geom].tolist())))
        if not geoms:
            inertia, mass = parameters("body_inertia", link), parameters("body_mass", link)
            radii = [K.sqrt(K.clip(inertia[j] + inertia[k] - inertia[i], TINY) * 1.5 / mass) for i, j, k in _CYCLE]
            boxes.append((principal_frame(parameters, link), (radii,)))
    for law, bodies in ((_on_box, boxes), (_on_ellipsoid, ellipsoids)):
        local = functools.partial(law, float(mj.opt.density), float(mj.opt.viscosity))
        rows = [(motion.from_origin(marker), motion.velocities[marker.link], shape) for marker, shape in bodies]
        for (marker, _), (wrench, damping) in zip(
            bodies, K.looped(functools.partial(_load, local, wind), rows), strict=True
        ):
            wrenches[marker.link] = wrenches.get(marker.link, Spatial()) + wrench
            dampings[marker.link] = dampings[marker.link] + damping if marker.link in dampings else damping
    return wrenches, dampings


def _load(law: Callable[..., Spatial], wind: Vec3, row: Any) -> tuple[Spatial, Stiffness]:
    (centre, axes), velocity, shape = row

    def wrench(six: list[Scalar]) -> list[Scalar]:
        motion = Spatial.of(six)
        torque, force = law(*map(axes.apply_transposed, (motion.angular, motion.at(centre) - wind)), *shape)
        return (Spatial.along(axes.apply(force), centre) + Spatial(axes.apply(torque))).flat

    values, slopes = K.jacobian(wrench, velocity.flat)
    return Spatial.of(values), Stiffness([-0.5 * (slopes[i][j] + slopes[j][i]) for i, j in TRIANGLE])


def _semi_axes(shape: str, a: Scalar, b: Scalar, c: Scalar) -> list[Scalar]:
    return {"sphere": [a, a, a], "capsule": [a, a, a + b], "cylinder": [a, a, b]}.get(shape, [a, b, c])


def _viscous(viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    radius = sum(r) / 3
    return Spatial(spin * (-8 * math.pi * viscosity * radius**3), velocity * (-6 * math.pi * viscosity * radius))


def _on_box(density: float, viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    force = Vec3(*(-2 * density * r[j] * r[k] * abs(velocity[i]) * velocity[i] for i, j, k in _CYCLE))
    torque = Vec3(*(-0.5 * density * r[i] * (r[j] ** 4 + r[k] ** 4) * abs(spin[i]) * spin[i] for i, j, k in _CYCLE))
    return _viscous(viscosity, spin, velocity, r) + Spatial(torque, force)


def _on_ellipsoid(
    density: float, viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar], coefficients: list[Scalar]
) -> Spatial:
    scale, blunt, slender, angular, kutta, magnus, *virtual = coefficients
    momentum = Vec3(*(mass * own for mass, own in zip(virtual[:3], velocity, strict=True)))
    whirl = Vec3(*(inertia * own for inertia, own in zip(virtual[3:], spin, strict=True)))
    force = momentum.cross(spin) + spin.cross(velocity) * (magnus * 4 / 3 * math.pi * r[0] * r[1] * r[2])
    torque = momentum.cross(velocity).plus_cross(whirl, spin)

    faces = [r[j] * r[k] for _, j, k in _CYCLE]
    widest, way = functools.reduce(K.maximum, faces), velocity.unit(X)
    normal = Vec3(*((face / widest) ** 2 * own for face, own in zip(faces, way, strict=True)))
    area = math.pi * widest * normal.norm() / K.sqrt(normal.dot(way))
    across = normal / normal.norm()
    force = force + across.cross(velocity).cross(velocity) * (kutta * area * across.dot(way))
    force = force - velocity * (velocity.norm() * (blunt * area + slender * (math.pi * widest - area)))

    swept = [8 / 15 * math.pi * r[i] * K.maximum(r[j], r[k]) ** 4 for i, j, k in _CYCLE]
    longest = functools.reduce(K.maximum, r)
    middle = sum(r) - longest - functools.reduce(K.minimum, r)
    most = 8 / 15 * math.pi * middle * longest**4
    drags = [own * (angular * moment + slender * (most - moment)) for own, moment in zip(spin, swept, strict=True)]
    torque = torque - spin * K.sqrt(dot(drags, drags))
    return (Spatial(torque, force) * density + _viscous(viscosity, spin, velocity, r)) * scale

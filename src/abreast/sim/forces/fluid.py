"""Drag and lift in a fluid (MuJoCo's documentation, Computation: fluid forces).

A link is taken as the box of the same inertia, unless some of its geoms ask to be taken as ellipsoids.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, X, dot
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.rows import TRIANGLE, Stiffness
from abreast.sim.rigid.dynamics import principal_frame
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import Parameters

_CYCLE = ((0, 1, 2), (1, 2, 0), (2, 0, 1))


class Drag:
    """Making one traces it. `wrenches` are on the links that have joints."""

    def __init__(self, mechanism: Mechanism, parameters: Parameters, motion: Motion, wind: Vec3) -> None:
        mj, self.wrenches = mechanism.mujoco, dict[int, Spatial]()
        self._slopes: dict[int, np.ndarray] = {}  # of each wrench, by its link's motion
        if not (mj.opt.density or mj.opt.viscosity) or not any(map(mechanism.enabled, ("spring", "damper"))):
            return
        laws: list[Callable[..., Spatial]] = [_on_box, _on_ellipsoid]
        for law, bodies in zip(laws, _bodies(mechanism, parameters), strict=True):
            local = functools.partial(law, float(mj.opt.density), float(mj.opt.viscosity))
            rows = [(motion.from_origin(marker), motion.velocities[marker.link], shape) for marker, shape in bodies]
            loads = K.looped(functools.partial(_load, local, wind), rows)
            for (marker, _), (wrench, slopes) in zip(bodies, loads, strict=True):
                link = mechanism.tree.carriers[marker.link]
                self.wrenches[link] = self.wrenches.get(link, Spatial()) + Spatial.of(wrench)
                self._slopes[link] = self._slopes.get(link, 0.0) + np.array(slopes, object)

    def damping(self) -> dict[int, Stiffness]:
        """The symmetric part of minus the slopes."""
        pairs = self._slopes.items()
        return {link: Stiffness([-0.5 * (own[i, j] + own[j, i]) for i, j in TRIANGLE]) for link, own in pairs}

    def skew(self, link: int, row: Spatial, column: Spatial) -> Scalar:
        """The rest of them, between two motions."""
        own = self._slopes.get(link, np.zeros((6, 6)))
        return dot(row.flat, [dot(entries, column.flat) for entries in (0.5 * (own.T - own)).tolist()])


def _bodies(mechanism: Mechanism, parameters: Parameters) -> tuple[list[Any], list[Any]]:
    """The boxes and the ellipsoids: a marker and a shape for each."""
    mj, boxes, ellipsoids = mechanism.mujoco, [], []
    for link in (link for link in range(mj.nbody) if mechanism.tree.carriers[link] and mj.body_mass[link] >= TINY):
        geoms = np.flatnonzero((mj.geom_bodyid == link) & (mj.geom_fluid[:, 0] > 0)).tolist()
        for geom in geoms:
            radii = _semi_axes(mechanism.shapes[geom], *parameters("geom_size", geom))
            ellipsoids.append((mechanism.marker("geom", geom), (radii, mj.geom_fluid[geom].tolist())))
        if not geoms:
            inertia, mass = parameters("body_inertia", link), parameters("body_mass", link)
            radii = [K.sqrt(K.clip(inertia[j] + inertia[k] - inertia[i], TINY) * 1.5 / mass) for i, j, k in _CYCLE]
            boxes.append((principal_frame(parameters, link), (radii,)))
    return boxes, ellipsoids


def _load(law: Callable[..., Spatial], wind: Vec3, row: Any) -> tuple[list[Scalar], list[list[Scalar]]]:
    (centre, axes), velocity, shape = row

    def wrench(six: list[Scalar]) -> list[Scalar]:
        motion = Spatial.of(six)
        torque, force = law(*map(axes.apply_transposed, (motion.angular, motion.at(centre) - wind)), *shape)
        return (Spatial.along(axes.apply(force), centre) + Spatial(axes.apply(torque))).flat

    return K.jacobian(wrench, velocity.flat)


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

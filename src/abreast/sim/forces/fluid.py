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
from abreast.sim.forces.wind import WindForce
from abreast.sim.rigid.components import ComponentView
from abreast.sim.rigid.dynamics import principal_frame
from abreast.sim.rigid.loads import AppliedLoads
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters

_CYCLE = ((0, 1, 2), (1, 2, 0), (2, 0, 1))


class FluidDrag(WindForce):
    """The forces of a medium with the model's `density` and `viscosity`, with their Jacobians by the velocity."""

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        model, motion = view.model, view.motion
        density, viscosity = float(model.mujoco.opt.density), float(model.mujoco.opt.viscosity)
        if not (density or viscosity) or not (model.enabled("spring") or model.enabled("damper")):
            return
        wind = self.wind(view)
        laws: list[Callable[..., Spatial]] = [_on_box, _on_ellipsoid]
        for law, bodies in zip(laws, _bodies(model, view.model_parameters), strict=True):
            rows = [(motion.from_origin(marker), motion.velocities[marker.link], shape) for marker, shape in bodies]
            wrench_of = functools.partial(_wrench_and_jacobian, functools.partial(law, density, viscosity), wind)
            for (marker, _), (wrench, jacobian) in zip(bodies, K.looped(wrench_of, rows), strict=True):
                loads.add_drag(model.tree.weld_roots[marker.link], Spatial.of(wrench), jacobian)


def _bodies(model: RigidModel, parameters: Parameters) -> tuple[list[Any], list[Any]]:
    """Return the boxes and the ellipsoids that the fluid acts on, each as a marker and its law's last arguments."""
    mj = model.mujoco
    boxes, ellipsoids = [], []
    for link in range(mj.nbody):
        if not model.tree.weld_roots[link] or mj.body_mass[link] < TINY:
            continue
        geoms = np.flatnonzero((mj.geom_bodyid == link) & (mj.geom_fluid[:, 0] > 0)).tolist()
        for geom in geoms:
            radii = _semi_axes(model.shapes[geom], *parameters("geom_size", geom))
            ellipsoids.append((model.marker("geom", geom), (radii, mj.geom_fluid[geom].tolist())))
        if not geoms:
            inertia, mass = parameters("body_inertia", link), parameters("body_mass", link)
            radii = [K.sqrt(K.clip(inertia[j] + inertia[k] - inertia[i], TINY) * 1.5 / mass) for i, j, k in _CYCLE]
            boxes.append((principal_frame(parameters, link), (radii,)))
    return boxes, ellipsoids


def _wrench_and_jacobian(law: Callable[..., Spatial], wind: Vec3, row: Any) -> tuple[list[Scalar], list[list[Scalar]]]:
    """Return a shape's wrench about its link's origin, and the Jacobian by the link's spatial velocity."""
    (centre, axes), velocity, shape = row

    def wrench(six: list[Scalar]) -> list[Scalar]:
        motion = Spatial.of(six)
        torque, force = law(*map(axes.apply_transposed, (motion.angular, motion.at(centre) - wind)), *shape)
        return (Spatial.along(axes.apply(force), centre) + Spatial(axes.apply(torque))).flat

    return K.jacobian(wrench, velocity.flat)


def _semi_axes(shape: str, a: Scalar, b: Scalar, c: Scalar) -> list[Scalar]:
    return {"sphere": [a, a, a], "capsule": [a, a, a + b], "cylinder": [a, a, b]}.get(shape, [a, b, c])


def _viscous(viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    """Return Stokes's drag on the sphere of the mean of the semi-axes `r`."""
    radius = sum(r) / 3
    return Spatial(spin * (-8 * math.pi * viscosity * radius**3), velocity * (-6 * math.pi * viscosity * radius))


def _on_box(density: float, viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    """Return the wrench on a box with the half-sizes `r`, in the box's axes."""
    force = Vec3(*(-2 * density * r[j] * r[k] * abs(velocity[i]) * velocity[i] for i, j, k in _CYCLE))
    torque = Vec3(*(-0.5 * density * r[i] * (r[j] ** 4 + r[k] ** 4) * abs(spin[i]) * spin[i] for i, j, k in _CYCLE))
    return _viscous(viscosity, spin, velocity, r) + Spatial(torque, force)


def _on_ellipsoid(
    density: float, viscosity: float, spin: Vec3, velocity: Vec3, r: list[Scalar], coefficients: list[Scalar]
) -> Spatial:
    """Return the wrench on an ellipsoid with the semi-axes `r`, in its axes. `coefficients` is `geom_fluid`."""
    # Added mass, and the Magnus force.
    scale, blunt, slender, angular, kutta, magnus, *virtual = coefficients
    momentum = Vec3(*(mass * component for mass, component in zip(virtual[:3], velocity, strict=True)))
    angular_momentum = Vec3(*(inertia * component for inertia, component in zip(virtual[3:], spin, strict=True)))
    force = momentum.cross(spin) + spin.cross(velocity) * (magnus * 4 / 3 * math.pi * r[0] * r[1] * r[2])
    torque = momentum.cross(velocity).plus_cross(angular_momentum, spin)

    # Kutta lift and quadratic drag, from the area that faces the flow.
    faces = [r[j] * r[k] for _, j, k in _CYCLE]
    widest = functools.reduce(K.maximum, faces)
    direction = velocity.unit(X)
    normal = Vec3(*((face / widest) ** 2 * component for face, component in zip(faces, direction, strict=True)))
    area = math.pi * widest * normal.norm() / K.sqrt(normal.dot(direction))
    across = normal / normal.norm()
    force = force + across.cross(velocity).cross(velocity) * (kutta * area * across.dot(direction))
    force = force - velocity * (velocity.norm() * (blunt * area + slender * (math.pi * widest - area)))

    # Angular drag.
    swept = [8 / 15 * math.pi * r[i] * K.maximum(r[j], r[k]) ** 4 for i, j, k in _CYCLE]
    longest = functools.reduce(K.maximum, r)
    middle = sum(r) - longest - functools.reduce(K.minimum, r)
    largest_moment = 8 / 15 * math.pi * middle * longest**4
    drags = [
        component * (angular * moment + slender * (largest_moment - moment))
        for component, moment in zip(spin, swept, strict=True)
    ]
    torque = torque - spin * K.sqrt(dot(drags, drags))
    return (Spatial(torque, force) * density + _viscous(viscosity, spin, velocity, r)) * scale

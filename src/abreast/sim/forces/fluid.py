"""This module holds MuJoCo's two models of fluid forces, from its documentation's "Computation: Fluid forces".

In the inertia model, a link is the box that has the link's mass and inertia. The ellipsoid model replaces that for a
link with geoms that have `fluidshape="ellipsoid"`. It adds lift and added mass to the drag.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import TINY, Vec3, X, dot
from abreast.kernel import Scalar
from abreast.sim.forces.wind import WindForce
from abreast.sim.rigid.components.base import ComponentView
from abreast.sim.rigid.components.drag import Drag, DragLaw
from abreast.sim.rigid.components.loads import AppliedLoads
from abreast.sim.rigid.inertia import principal_frame
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.state import Parameters

_CYCLIC_AXES = ((0, 1, 2), (1, 2, 0), (2, 0, 1))

_ShapeArguments = tuple[Any, ...]  # the last arguments of `_box_wrench` or of `_ellipsoid_wrench`
_FluidShape = tuple[Marker, _ShapeArguments]


class FluidDrag(WindForce):
    """The forces of a medium that has the model's `density` and `viscosity`, and that moves with the wind.

    Each wrench comes with its Jacobian by the link's velocity, which the implicit integrators need.
    """

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        model = view.model
        density = float(model.mujoco.opt.density)
        viscosity = float(model.mujoco.opt.viscosity)
        # MuJoCo skips all passive forces, these included, when both springs and dampers are disabled.
        if not (density or viscosity) or not (model.enabled("spring") or model.enabled("damper")):
            return
        wind = self.wind(view)
        box_drag, ellipsoid_drag = (
            functools.partial(_drag, functools.partial(wrench, density, viscosity), wind)
            for wrench in (_box_wrench, _ellipsoid_wrench)
        )
        boxes, ellipsoids = _boxes_and_ellipsoids(model, view.model_parameters)
        loads.drag.add(box_drag, boxes)
        is_discrete = model.integrator == "discrete"
        loads.drag.add(
            functools.partial(_without_lift_terms, ellipsoid_drag) if is_discrete else ellipsoid_drag, ellipsoids
        )


def _boxes_and_ellipsoids(model: RigidModel, parameters: Parameters) -> tuple[list[_FluidShape], list[_FluidShape]]:
    """Return the shapes that the fluid acts on. Links that cannot move, or that have no mass, are left out."""
    mj = model.mujoco
    boxes: list[_FluidShape] = []
    ellipsoids: list[_FluidShape] = []
    for link in range(mj.nbody):
        if not model.tree.weld_roots[link] or mj.body_mass[link] < TINY:
            continue
        geoms = np.flatnonzero((mj.geom_bodyid == link) & (mj.geom_fluid[:, 0] > 0)).tolist()
        for geom in geoms:
            semi_axes = _semi_axes(model.shapes[geom], *parameters("geom_size", geom))
            ellipsoids.append((model.marker("geom", geom), (semi_axes, mj.geom_fluid[geom].tolist())))
        if not geoms:
            inertia = parameters("body_inertia", link)
            mass = parameters("body_mass", link)
            half_sizes = [
                K.sqrt(K.clip(inertia[j] + inertia[k] - inertia[i], TINY) * 1.5 / mass) for i, j, k in _CYCLIC_AXES
            ]
            boxes.append((principal_frame(parameters, link), (half_sizes,)))
    return boxes, ellipsoids


def _drag(
    law: Callable[..., Spatial], wind: Vec3, pose: Transform, link_velocity: Spatial, shape: _ShapeArguments
) -> Drag:
    """Return the wrench on a shape, and the Jacobian by its link's spatial velocity."""
    centre, R_world_shape = pose

    def wrench(flat_velocity: list[Scalar]) -> list[Scalar]:
        velocity = Spatial.of(flat_velocity)
        through_fluid = velocity.angular, velocity.at(centre) - wind
        torque, force = law(*map(R_world_shape.apply_transposed, through_fluid), *shape)
        return (Spatial.along(R_world_shape.apply(force), centre) + Spatial(R_world_shape.apply(torque))).flat

    flat_wrench, jacobian = K.jacobian(wrench, link_velocity.flat)
    return Drag(Spatial.of(flat_wrench), jacobian)


def _without_lift_terms(law: DragLaw, pose: Transform, velocity: Spatial, ellipsoid: _ShapeArguments) -> Drag:
    """Return an ellipsoid's whole wrench, with a symmetric Jacobian that leaves out its lift and its added mass.

    Only that part keeps the discrete integrator's matrix positive definite.
    """
    semi_axes, geom_fluid = ellipsoid
    jacobian = law(pose, velocity, (semi_axes, geom_fluid[:4] + [0.0] * 8)).jacobian
    symmetric = [
        [0.5 * (jacobian[max(i, j)][min(i, j)] + jacobian[min(i, j)][max(i, j)]) for j in range(6)] for i in range(6)
    ]
    return Drag(law(pose, velocity, ellipsoid).wrench, symmetric)


def _semi_axes(shape: str, a: Scalar, b: Scalar, c: Scalar) -> list[Scalar]:
    """Return the semi-axes of the ellipsoid that stands for a geom whose `size` is (a, b, c)."""
    return {"sphere": [a, a, a], "capsule": [a, a, a + b], "cylinder": [a, a, b]}.get(shape, [a, b, c])


def _stokes_drag(viscosity: float, omega: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    """Return the torque −8 π μ R³ ω and the force −6 π μ R v on a sphere whose radius R is the mean of `r`."""
    radius = sum(r) / 3
    return Spatial(omega * (-8 * math.pi * viscosity * radius**3), velocity * (-6 * math.pi * viscosity * radius))


def _box_wrench(density: float, viscosity: float, omega: Vec3, velocity: Vec3, r: list[Scalar]) -> Spatial:
    """Return the quadratic and viscous drag on a box with the half-sizes `r`. All vectors are in the box's axes."""
    force = [-2 * density * r[j] * r[k] * K.absolute(velocity[i]) * velocity[i] for i, j, k in _CYCLIC_AXES]
    torque = [
        -0.5 * density * r[i] * (r[j] ** 4 + r[k] ** 4) * K.absolute(omega[i]) * omega[i] for i, j, k in _CYCLIC_AXES
    ]
    return _stokes_drag(viscosity, omega, velocity, r) + Spatial(Vec3(*torque), Vec3(*force))


def _ellipsoid_wrench(
    density: float, viscosity: float, omega: Vec3, velocity: Vec3, r: list[Scalar], geom_fluid: list[Scalar]
) -> Spatial:
    """Return the wrench on an ellipsoid with the semi-axes `r`. All vectors are in the ellipsoid's axes."""
    scale, blunt_drag, slender_drag, angular_drag, kutta_lift, magnus_lift = geom_fluid[:6]
    added_mass = geom_fluid[6:9]
    added_inertia = geom_fluid[9:]

    # The fluid that moves with the body has momentum, and a spinning body feels the Magnus force.
    momentum = Vec3(*(mass * component for mass, component in zip(added_mass, velocity, strict=True)))
    angular_momentum = Vec3(*(inertia * component for inertia, component in zip(added_inertia, omega, strict=True)))
    force = momentum.cross(omega) + omega.cross(velocity) * (magnus_lift * 4 / 3 * math.pi * r[0] * r[1] * r[2])
    torque = momentum.cross(velocity).plus_cross(angular_momentum, omega)

    # Kutta lift and quadratic drag depend on the ellipsoid's area as projected along the flow.
    sections = [r[j] * r[k] for _, j, k in _CYCLIC_AXES]  # the areas of the principal cross-sections, divided by π
    widest = functools.reduce(K.maximum, sections)
    direction = velocity.unit(X)
    normal = Vec3(*((section / widest) ** 2 * cosine for section, cosine in zip(sections, direction, strict=True)))
    area = math.pi * widest * normal.norm() / K.sqrt(normal.dot(direction))
    unit_normal = normal / normal.norm()
    force = force + unit_normal.cross(velocity).cross(velocity) * (kutta_lift * area * unit_normal.dot(direction))
    force = force - velocity * (velocity.norm() * (blunt_drag * area + slender_drag * (math.pi * widest - area)))

    # Angular drag depends on the moment of the volume that a rotation about each axis sweeps.
    swept_moments = [8 / 15 * math.pi * r[i] * K.maximum(r[j], r[k]) ** 4 for i, j, k in _CYCLIC_AXES]
    longest = functools.reduce(K.maximum, r)
    middle = sum(r) - longest - functools.reduce(K.minimum, r)
    largest_moment = 8 / 15 * math.pi * middle * longest**4
    drags = [
        component * (angular_drag * moment + slender_drag * (largest_moment - moment))
        for component, moment in zip(omega, swept_moments, strict=True)
    ]
    torque = torque - omega * K.sqrt(dot(drags, drags))
    return (Spatial(torque, force) * density + _stokes_drag(viscosity, omega, velocity, r)) * scale

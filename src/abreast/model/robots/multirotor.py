"""`ab.Multirotor` and `ab.Rotor`. docs/vehicles.md has the equations."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array, finite_number, finite_vector, positive_number
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.model.io.mjcf import add_imu
from abreast.model.robots import vehicle
from abreast.model.robots.extensions import AirframeConstants, RotorConstants, add_extension
from abreast.model.robots.rotors import ThrustCurve, rotor_wrenches, wrench_matrix
from abreast.model.robots.validation import checked_inertia, set_frozen_fields, tuple_of, unit_vector
from abreast.model.robots.vehicle import Vehicle, add_shape

_FRAME_RGBA = (0.2, 0.22, 0.25, 1)
_FRONT_RGBA = (0.95, 0.45, 0.15, 1)
_BACK_RGBA = (0.3, 0.55, 0.9, 1)
_DOWNWASH_RADII = 23.1  # This is the depth of the Crazyflie's downwash, in rotor radii.


@dataclass(frozen=True, kw_only=True)
class Rotor:
    """A propeller and its motor. Speeds are in rad/s.

    Attributes:
        thrust, torque: The curves in N and N m. Give k for k·speed², (a, k) for a·speed + k·speed², or rows of
            (speed, value) to fit.
        min_speed: The least speed, which is below zero for a rotor that can reverse.
        lag: The motor's time constant, in seconds.
        inertia: The moment of inertia of all that spins, about the axis, in kg m².
        drag: The force in N for each m/s of airspeed and rad/s of rotor speed, along the body's axes.
        position, axis: Where the rotor is and where its thrust points, in the body's frame.
        spin: 1 if the rotor turns counterclockwise as seen from the tip of the axis, and otherwise −1.
    """

    radius: float
    thrust: Any
    torque: Any
    max_speed: float
    min_speed: float = 0.0
    lag: float = 0.03
    inertia: float = 0.0
    drag: Sequence[float] = (0.0, 0.0, 0.0)
    position: Sequence[float] = (0.0, 0.0, 0.0)
    axis: Sequence[float] = (0.0, 0.0, 1.0)
    spin: int = 1

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            **{name: positive_number(name, getattr(self, name)) for name in ("radius", "max_speed", "lag")},
            thrust=_checked_curve("thrust", self.thrust),
            torque=_checked_curve("torque", self.torque),
            inertia=finite_number("inertia", self.inertia, 0),
            drag=finite_vector("drag", self.drag, 3, 0),
            position=finite_vector("position", self.position, 3),
            axis=unit_vector("axis", self.axis),
        )
        if finite_number("min_speed", self.min_speed) >= self.max_speed or not any(self.thrust):
            raise AbreastError("A rotor needs some thrust, and a min_speed below its max_speed.")
        if self.spin not in (1, -1):
            raise AbreastError(f"spin is 1 for counterclockwise or -1 for clockwise, not {self.spin!r}.")

    def ring(self, count: int, arm: float, tilt: float = 0.0) -> tuple["Rotor", ...]:
        """Return copies of this rotor on a circle of radius `arm`, clockwise from the front right.

        Their spins alternate, and so does the sign of their `tilt` about the arms, which is in radians.
        """
        arm = positive_number("arm", arm)
        tilt = finite_number("tilt", tilt)
        if abs(tilt) > math.pi / 2:
            raise AbreastError(f"tilt is in radians, within ±π/2, not {tilt}. Try math.radians().")
        rotors = []
        for k in range(whole_number("count", count, 1, 64)):
            angle = -2 * math.pi * (k + 0.5) / count
            x, y = math.cos(angle), math.sin(angle)
            spin = self.spin * (-1) ** k
            lean = spin * math.sin(tilt)  # With this sign, the thrust adds to the yaw torque of the rotor's drag.
            axis = lean * y, -lean * x, math.cos(tilt)
            rotors.append(dataclasses.replace(self, position=(arm * x, arm * y, 0), axis=axis, spin=spin))
        return tuple(rotors)


def _checked_curve(name: str, given: ArrayLike) -> ThrustCurve:
    values = finite_array(name, given)
    if values.ndim == 2 and values.shape[1] == 2 and len(np.unique(abs(values[values[:, 0] != 0, 0]))) >= 2:
        values = _fit_curve(name, *values.T)
    if values.shape not in ((), (2,)) or (values < 0).any():
        raise AbreastError(
            f"{name} is k, (a, k), or two or more rows of (speed, {name}), with a and k not negative; not {given!r}."
        )
    return ThrustCurve(0.0, float(values)) if values.ndim == 0 else ThrustCurve(*values.tolist())


def _fit_curve(name: str, speeds: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Return the linear and quadratic coefficients that fit measurements, by non-negative least squares."""
    from scipy.optimize import nnls

    scale = abs(speeds).max()
    basis = np.c_[speeds / scale, speeds * abs(speeds) / scale**2]
    coefficients = nnls(basis, measured)[0]
    worst_error = abs(basis @ coefficients - measured).max() / max(abs(measured).max(), 1e-300)
    if worst_error > 0.05:
        message = f"The curve fitted to {name} misses a point by {worst_error:.0%} of the greatest. Are they in rad/s?"
        warnings.warn(message, AbreastWarning, stacklevel=5)
    return coefficients / [scale, scale**2]


@dataclass(frozen=True)
class Multirotor(Vehicle):
    """A rigid body with any rotors. Its frame is at the centre of mass, with x forward and z up.

    Attributes:
        inertia: Three principal moments, or a 3×3 matrix, in kg m².
        drag: The force in N for each (m/s)² of airspeed, along the body's axes.
        ground_effect: The factor c in thrust × (1 + c (radius / 4 height)²).
        downwash: The depth in metres down to which the wake presses with the whole thrust. The default is 23
            rotor radii.
    """

    mass: float
    inertia: Any
    rotors: Sequence[Rotor]
    drag: Sequence[float] = (0.0, 0.0, 0.0)
    ground_effect: float = 1.0
    downwash: float | None = None
    name: str = "multirotor"

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            mass=positive_number("mass", self.mass),
            inertia=checked_inertia(self.inertia),
            rotors=tuple_of("rotors", self.rotors, Rotor),
            drag=finite_vector("drag", self.drag, 3, 0),
        )
        finite_number("ground_effect", self.ground_effect, 0)
        finite_number("downwash", self.downwash or 0.0, 0)
        if not self.rotors:
            raise AbreastError("A multirotor needs a rotor. Try rotors=ab.Rotor(...).ring(4, arm=0.1).")

    def hover_speeds(self, gravity: float = 9.81) -> np.ndarray:
        """Return the rotor speeds, in rad/s, that carry the weight level and without torque, or come nearest."""
        from scipy.optimize import lsq_linear

        limits = np.array([[rotor.thrust(rotor.min_speed), rotor.thrust(rotor.max_speed)] for rotor in self.rotors]).T
        thrusts = np.zeros(len(self.rotors))
        weights = np.c_[[1e3, 1e3, 0.1, 0.01, 0.01, 1]]  # Roll and pitch balance count most, and then lift.
        for _ in range(20):  # The ratio of torque to thrust may depend on the speed.
            speeds = [
                rotor.thrust.inverse(thrust) or rotor.max_speed
                for rotor, thrust in zip(self.rotors, thrusts.tolist(), strict=True)
            ]
            matrix = wrench_matrix(rotor_wrenches(self.rotors, speeds)) * weights
            thrusts = lsq_linear(matrix, [0, 0, 0, 0, 0, self.mass * gravity], limits, "bvls").x
        return np.array([rotor.thrust.inverse(x) for rotor, x in zip(self.rotors, thrusts.tolist(), strict=True)])

    def _warn_unless_hovering(self, speeds: list[float], size: float) -> None:
        per_newton = wrench_matrix(rotor_wrenches(self.rotors, [speed or 1.0 for speed in speeds]))
        thrusts = [rotor.thrust(speed) for rotor, speed in zip(self.rotors, speeds, strict=True)]
        *torque, _, _, lift = per_newton @ thrusts
        weight = 9.81 * self.mass
        if abs(lift / weight - 1) > 0.01 or math.hypot(*torque) > 1e-4 * weight * size:
            message = (
                f"{self.name!r} cannot hover: at best it lifts {lift:.3g} N of its {weight:.3g} N, with "
                f"{math.hypot(*torque):.2g} N m unbalanced. Check the rotors' thrust, speed in rad/s, places and spins."
            )
            warnings.warn(message, AbreastWarning, stacklevel=4)

    def spec(self, floor: bool) -> mujoco.MjSpec:
        positions = np.array([rotor.position for rotor in self.rotors])
        radii = np.array([[rotor.radius] for rotor in self.rotors])
        disc_extents = radii * np.sqrt((1 - np.square([rotor.axis for rotor in self.rotors])).clip(0))
        # The collision shape is one box around the rotors' discs.
        size = float((np.linalg.norm(positions, axis=1) + radii.T).max())
        half_size = np.maximum((abs(positions) + disc_extents).max(0), 0.2 * size)
        spec, body = self._new_spec_with_base(0.002, self.mass, self.inertia, half_size[2] if floor else 0.0)
        body.add_freejoint(name="root")
        add_shape(body, "box", half_size, name="hull")
        add_shape(body, "box", np.array([0.3, 0.2, 0.12]) * size, _FRAME_RGBA)
        add_imu(spec, body, vehicle.COLLISION_GROUP)
        speeds = self.hover_speeds()
        self._warn_unless_hovering(speeds.tolist(), size)
        for k, (rotor, speed) in enumerate(zip(self.rotors, speeds.tolist(), strict=True)):
            _add_rotor(spec, body, f"rotor{k}", rotor, speed or rotor.max_speed, size)
        downwash = _DOWNWASH_RADII * radii.mean() if self.downwash is None else self.downwash
        add_extension(
            spec, "base", AirframeConstants(self.drag[0], self.drag[1], self.drag[2], self.ground_effect, downwash)
        )
        spec.add_key(name="hover", qpos=[0, 0, 1.0 if floor else 0.0, 1, 0, 0, 0], act=speeds, ctrl=speeds)
        return spec


def _add_rotor(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, rotor: Rotor, hover_speed: float, size: float
) -> None:
    """Add a rotor's site, visual shapes, actuator and constants. `size` is the radius of the whole vehicle."""
    pose = {"pos": rotor.position, "quat": vehicle.quat_from_z_axis(rotor.axis)}
    body.add_site(name=name, group=vehicle.COLLISION_GROUP, **pose)
    disc_rgba = _FRONT_RGBA if rotor.position[0] > 0 else _BACK_RGBA
    add_shape(body, "cylinder", [rotor.radius, 0.01 * size], disc_rgba, **pose)
    if (arm := math.hypot(*rotor.position)) > 0:
        arm_pose = {"pos": np.array(rotor.position) / 2, "quat": vehicle.quat_from_z_axis(rotor.position)}
        add_shape(body, "capsule", [0.035 * size, arm / 2], _FRAME_RGBA, **arm_pose)
    # MuJoCo has no thrust curves. This line through the hover point is what it sees.
    actuator = vehicle.add_actuator(spec, name, name, "site", rotor.min_speed, rotor.max_speed, rotor.lag)
    actuator.gear = [0, 0, 1, 0, 0, -rotor.spin * rotor.torque(hover_speed) / rotor.thrust(hover_speed)]
    actuator.gainprm[0] = rotor.thrust(hover_speed) / hover_speed
    add_extension(
        spec, name, RotorConstants(rotor.spin, rotor.radius, rotor.inertia, *rotor.thrust, *rotor.torque, *rotor.drag)
    )

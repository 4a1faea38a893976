"""`ab.Multirotor` and `ab.Rotor`. docs/vehicles.md has the equations."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.arrays import finite_array, finite_number, finite_vector, positive_number
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.model.io.mjcf import add_imu
from abreast.model.robots import vehicle
from abreast.model.robots.extensions import AirframeConstants, RotorConstants, extend
from abreast.model.robots.rotors import ThrustCurve, rotor_wrenches, wrench_matrix
from abreast.model.robots.vehicle import Vehicle, add_shape, settle

_DARK, _FRONT, _BACK = (0.2, 0.22, 0.25, 1), (0.95, 0.45, 0.15, 1), (0.3, 0.55, 0.9, 1)
_DOWNWASH_RADII = 23.1  # the Crazyflie's


@dataclass(frozen=True, kw_only=True)
class Rotor:
    """A propeller and its motor. Speeds are in rad/s.

    Attributes:
        thrust, torque: in N and N m: k for k·speed², (a, k) for a·speed + k·speed², or rows of (speed, value) to fit.
        min_speed: below zero for a rotor that can reverse.
        lag: the motor's time constant, in seconds.
        inertia: of all that spins, about the axis.
        drag: N for each m/s of airspeed and rad/s of its own speed, along the body's axes.
        position, axis: in the body's frame. Thrust is along the axis.
        spin: 1 if it turns counterclockwise as seen from the tip of the axis, or −1.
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
        settle(self, **{name: positive_number(name, getattr(self, name)) for name in ("radius", "max_speed", "lag")})
        settle(self, thrust=_curve("thrust", self.thrust), torque=_curve("torque", self.torque))
        settle(self, inertia=finite_number("inertia", self.inertia, 0), drag=finite_vector("drag", self.drag, 3, 0))
        settle(self, position=finite_vector("position", self.position, 3), axis=vehicle.direction("axis", self.axis))
        if finite_number("min_speed", self.min_speed) >= self.max_speed or not any(self.thrust):
            raise AbreastError("A rotor needs some thrust, and a min_speed below its max_speed.")
        if self.spin not in (1, -1):
            raise AbreastError(f"spin is 1 for counterclockwise or -1 for clockwise, not {self.spin!r}.")

    def ring(self, count: int, arm: float, tilt: float = 0.0) -> tuple["Rotor", ...]:
        """Copies on a circle, clockwise from the front right. Their spins alternate, and their tilts about the arms."""
        arm, tilt, rotors = positive_number("arm", arm), finite_number("tilt", tilt), []
        if abs(tilt) > math.pi / 2:
            raise AbreastError(f"tilt is in radians, within ±π/2, not {tilt}. Try math.radians().")
        for k in range(whole_number("count", count, 1, 64)):
            angle, spin = -2 * math.pi * (k + 0.5) / count, self.spin * (-1) ** k
            x, y, lean = math.cos(angle), math.sin(angle), spin * math.sin(tilt)
            axis = lean * y, -lean * x, math.cos(tilt)  # so that the thrust adds to the rotor's own yaw
            rotors.append(dataclasses.replace(self, position=(arm * x, arm * y, 0), axis=axis, spin=spin))
        return tuple(rotors)


def _curve(name: str, given: Any) -> ThrustCurve:
    values = finite_array(name, given)
    if values.ndim == 2 and values.shape[1] == 2 and len(np.unique(abs(values[values[:, 0] != 0, 0]))) >= 2:
        from scipy.optimize import nnls

        speeds, measured = values.T
        scale = abs(speeds).max()
        basis = np.c_[speeds / scale, speeds * abs(speeds) / scale**2]
        fitted = nnls(basis, measured)[0]
        if (miss := abs(basis @ fitted - measured).max() / max(abs(measured).max(), 1e-300)) > 0.05:
            message = f"The curve fitted to {name} misses a point by {miss:.0%} of the greatest. Are they in rad/s?"
            warnings.warn(message, AbreastWarning, stacklevel=4)
        values = fitted / [scale, scale**2]
    if values.shape not in ((), (2,)) or (values < 0).any():
        raise AbreastError(
            f"{name} is k, (a, k), or two or more rows of (speed, {name}), with a and k not negative; not {given!r}."
        )
    return ThrustCurve(*[0.0, *values.ravel().tolist()][-2:])


@dataclass(frozen=True)
class Multirotor(Vehicle):
    """A rigid body with any rotors. Its frame is at the centre of mass, with x forward and z up.

    Attributes:
        inertia: three moments, or a 3×3 matrix.
        drag: N for each (m/s)² of airspeed, along the body's axes.
        ground_effect: the factor c in thrust × (1 + c (radius / 4 height)²).
        downwash: the depth in metres down to which its wake presses with its whole thrust. By default, 23 rotor radii.
    """

    mass: float
    inertia: Any
    rotors: Sequence[Rotor]
    drag: Sequence[float] = (0.0, 0.0, 0.0)
    ground_effect: float = 1.0
    downwash: float | None = None
    name: str = "multirotor"

    def __post_init__(self) -> None:
        settle(self, mass=positive_number("mass", self.mass), inertia=vehicle.checked_inertia(self.inertia))
        settle(self, rotors=vehicle.parts("rotors", self.rotors, Rotor), drag=finite_vector("drag", self.drag, 3, 0))
        finite_number("ground_effect", self.ground_effect, 0)
        finite_number("downwash", self.downwash or 0.0, 0)
        if not self.rotors:
            raise AbreastError("A multirotor needs a rotor. Try rotors=ab.Rotor(...).ring(4, arm=0.1).")

    def hover_speeds(self, gravity: float = 9.81) -> np.ndarray:
        """Those that carry its weight, level and with no torque, or else come nearest to that."""
        from scipy.optimize import lsq_linear

        limits = np.array([[own.thrust(own.min_speed), own.thrust(own.max_speed)] for own in self.rotors]).T
        thrusts = np.zeros(len(self.rotors))
        for _ in range(20):  # The ratio of torque to thrust may depend on the speed.
            speeds = [
                own.thrust.inverse(thrust) or own.max_speed
                for own, thrust in zip(self.rotors, thrusts.tolist(), strict=True)
            ]
            matrix = wrench_matrix(rotor_wrenches(self.rotors, speeds)) * np.c_[[1e3, 1e3, 0.1, 0.01, 0.01, 1]]
            thrusts = lsq_linear(matrix, [0, 0, 0, 0, 0, self.mass * gravity], limits, "bvls").x
        return np.array([own.thrust.inverse(x) for own, x in zip(self.rotors, thrusts.tolist(), strict=True)])

    def _warn_unless_hovering(self, speeds: list[float], size: float) -> None:
        per_newton = wrench_matrix(rotor_wrenches(self.rotors, [speed or 1.0 for speed in speeds]))
        *torque, _, _, lift = per_newton @ [own.thrust(speed) for own, speed in zip(self.rotors, speeds, strict=True)]
        if abs(lift / (weight := 9.81 * self.mass) - 1) > 0.01 or math.hypot(*torque) > 1e-4 * weight * size:
            message = (
                f"{self.name!r} cannot hover: at best it lifts {lift:.3g} N of its {weight:.3g} N, with "
                f"{math.hypot(*torque):.2g} N m unbalanced. Check the rotors' thrust, speed in rad/s, places and spins."
            )
            warnings.warn(message, AbreastWarning, stacklevel=4)

    def spec(self, floor: bool) -> Any:
        places, radii = np.array([own.position for own in self.rotors]), np.array([[own.radius] for own in self.rotors])
        reaches = radii * np.sqrt((1 - np.square([own.axis for own in self.rotors])).clip(0))
        size = float((np.linalg.norm(places, axis=1) + radii.T).max())
        half = np.maximum((abs(places) + reaches).max(0), 0.2 * size)
        spec, body = self._new_body(0.002, self.mass, self.inertia, half[2] * floor)
        body.add_freejoint(name="root")
        add_shape(body, "box", half, name="hull")
        add_shape(body, "box", np.array([0.3, 0.2, 0.12]) * size, _DARK)
        add_imu(spec, body, vehicle.SOLID)
        speeds = self.hover_speeds()
        self._warn_unless_hovering(speeds.tolist(), size)
        for k, (rotor, speed) in enumerate(zip(self.rotors, speeds.tolist(), strict=True)):
            _add_rotor(spec, body, f"rotor{k}", rotor, speed or rotor.max_speed, size)
        downwash = _DOWNWASH_RADII * radii.mean() if self.downwash is None else self.downwash
        extend(spec, "base", AirframeConstants(self.drag[0], self.drag[1], self.drag[2], self.ground_effect, downwash))
        spec.add_key(name="hover", qpos=[0, 0, float(floor), 1, 0, 0, 0], act=speeds, ctrl=speeds)
        return spec


def _add_rotor(spec: Any, body: Any, name: str, rotor: Rotor, hover: float, size: float) -> None:
    place = {"pos": rotor.position, "quat": vehicle.turned_to(rotor.axis)}
    body.add_site(name=name, group=vehicle.SOLID, **place)
    add_shape(body, "cylinder", [rotor.radius, 0.01 * size], _FRONT if rotor.position[0] > 0 else _BACK, **place)
    if (arm := math.hypot(*rotor.position)) > 0:
        middle = {"pos": np.array(rotor.position) / 2, "quat": vehicle.turned_to(rotor.position)}
        add_shape(body, "capsule", [0.035 * size, arm / 2], _DARK, **middle)
    # MuJoCo has no thrust curves. This line through the hover point is what it sees.
    actuator = vehicle.add_actuator(spec, name, name, "site", rotor.min_speed, rotor.max_speed, rotor.lag)
    actuator.gear = [0, 0, 1, 0, 0, -rotor.spin * rotor.torque(hover) / rotor.thrust(hover)]
    actuator.gainprm[0] = rotor.thrust(hover) / hover
    extend(
        spec, name, RotorConstants(rotor.spin, rotor.radius, rotor.inertia, *rotor.thrust, *rotor.torque, *rotor.drag)
    )

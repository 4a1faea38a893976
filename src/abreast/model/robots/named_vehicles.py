"""The vehicles that load by name."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from abreast.errors import unknown_name
from abreast.model.robots.differential_drive import DifferentialDrive
from abreast.model.robots.multirotor import Multirotor, Rotor
from abreast.model.robots.spacecraft import ReactionWheel, Spacecraft, Thruster
from abreast.model.robots.vehicle import Vehicle

_RPM = math.pi / 30


def _crazyflie() -> Multirotor:
    """Return a Crazyflie 2, with the constants of gym-pybullet-drones' cf2x."""
    mass = 0.027
    thrust = 3.16e-10 / _RPM**2
    rotor = Rotor(
        radius=0.0231,
        thrust=thrust,
        torque=7.94e-12 / _RPM**2,
        max_speed=math.sqrt(2.25 * mass * 9.81 / (4 * thrust)),
        lag=0.14,
        drag=(9.18e-7, 9.18e-7, 10.31e-7),
    )
    downwash = 0.0231 / 4 * math.sqrt(2267 / (mass * 9.81))
    rotors = rotor.ring(4, 0.028 * math.sqrt(2))
    return Multirotor(mass, (1.4e-5, 1.4e-5, 2.17e-5), rotors, ground_effect=11.37, downwash=downwash)


def _racing_quadrotor() -> Multirotor:
    rotor = Rotor(
        radius=0.0648, thrust=1.5e-6, torque=2.4e-8, max_speed=2400, min_speed=150, lag=0.03, drag=(4e-5, 4e-5, 0)
    )
    return Multirotor(0.75, (2.5e-3, 2.1e-3, 4.3e-3), rotor.ring(4, 0.125), drag=(0.01, 0.01, 0.02))


def _hexarotor() -> Multirotor:
    rotor = Rotor(radius=0.1, thrust=8.5e-6, torque=1.4e-7, max_speed=840, lag=0.02, drag=(8e-5, 8e-5, 0))
    return Multirotor(1.5, (0.035, 0.046, 0.075), rotor.ring(6, 0.215), drag=(0.02, 0.02, 0.04))


def _omni_octorotor() -> Multirotor:
    """Return a cube with reversible rotors on its corners, which pushes and twists alike in every direction."""
    rotor = Rotor(radius=0.0635, thrust=1.4e-6, torque=1.4e-8, max_speed=2200, min_speed=-2200, lag=0.02)
    a, b, c = 0.5 + 12**-0.5, 0.5 - 12**-0.5, 3**-0.5
    axes = [(-a, b, c), (b, a, -c), (-b, -a, -c), (a, -b, c), (a, -b, c), (-b, -a, -c), (b, a, -c), (-a, b, c)]
    rotors = []
    for k, axis in enumerate(axes):
        corner = [0.106 * (-1) ** (k >> bit) for bit in range(3)]
        rotors.append(dataclasses.replace(rotor, position=corner, axis=axis, spin=1 if k < 4 else -1))
    return Multirotor(0.89, (0.012, 0.012, 0.012), rotors, drag=(0.02, 0.02, 0.02))


def _thruster_pairs(axes: list[tuple[int, int]], half_width: float, on_off: bool) -> list[Thruster]:
    """Return four thrusters for each (axis, lever axis): a pair that push opposite ways, at each end of the lever."""
    unit = np.eye(3)
    return [
        Thruster(half_width * (side * unit[across] - sign * unit[along]), sign * unit[along], 1.0, on_off)
        for along, across in axes
        for side in (1, -1)
        for sign in (1, -1)
    ]


def _spacecraft() -> Spacecraft:
    wheels = [ReactionWheel(axis, 5e-4, 0.03, 600) for axis in np.eye(3).tolist()]
    thrusters = _thruster_pairs([(0, 1), (1, 2), (2, 0)], 0.15, on_off=False)
    return Spacecraft(10.0, (0.15, 0.16, 0.18), (0.3, 0.3, 0.3), thrusters, wheels)


def _planar_spacecraft() -> Spacecraft:
    thrusters = _thruster_pairs([(0, 1), (1, 0)], 0.22, on_off=True)
    wheel = ReactionWheel((0, 0, 1), 2e-3, 0.05, 300)
    return Spacecraft(5.3, (0.16, 0.16, 0.25), (0.44, 0.44, 0.3), thrusters, [wheel], planar=True)


def _wheeled() -> DifferentialDrive:
    """Return a robot with the size and speed of the Robotarium's."""
    return DifferentialDrive(mass=0.3, radius=0.055, wheel_radius=0.016, track=0.105, max_speed=0.2)


NAMED_VEHICLES: dict[str, Callable[[], Multirotor | Spacecraft | DifferentialDrive]] = {
    "crazyflie": _crazyflie,
    "racing_quadrotor": _racing_quadrotor,
    "hexarotor": _hexarotor,
    "omni_octorotor": _omni_octorotor,
    "spacecraft": _spacecraft,
    "planar_spacecraft": _planar_spacecraft,
    "wheeled": _wheeled,
}


def vehicle(name: str) -> Vehicle:
    """Return the constants of a named vehicle, which `dataclasses.replace` can change."""
    if not isinstance(name, str) or name not in NAMED_VEHICLES:
        raise unknown_name("vehicle", name, NAMED_VEHICLES)
    return dataclasses.replace(NAMED_VEHICLES[name](), name=name)

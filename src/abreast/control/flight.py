"""`ab.Flight`: a multirotor's control levels. Each method of `Pilot` is a traced function that feeds the next."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.arrays import positive_number
from abreast.control.allocation import Allocator
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Mat3, Vec3, Z
from abreast.kernel import Scalar
from abreast.model.robots.rotors import ThrustCurve, rotor_wrenches, wrench_matrix
from abreast.sim.fleet import Airframe
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion

# The command's columns, and those that a fully actuated airframe adds.
LEVELS = {
    "rates": ("thrust roll_rate pitch_rate yaw_rate", "force_x force_y"),
    "attitude": ("thrust roll pitch yaw", "force_x force_y"),
    "velocity": ("vx vy vz yaw", "roll pitch"),
    "position": ("x y z yaw vx vy vz ax ay az jx jy jz", "roll pitch"),
}


@dataclass(frozen=True)
class Flight:
    """A controller for every multirotor in a model. Gains are in 1/s, so they suit any mass and inertia.

    Attributes:
        level: "rates", "attitude", "velocity" or "position".
        rate_gains, attitude_gains: for tilt, and for yaw.
        response: motors that are slower than this, in seconds, are overdriven to match it where they have room.
        max_speed, max_tilt: the most that an error in position may ask for, and an error in velocity.
        fully_actuated: whether to push sideways without tilting. By default, if the rotors can.
    """

    level: str = "position"
    rate_gains: tuple[float, float] = (20.0, 8.0)
    attitude_gains: tuple[float, float] = (8.0, 3.0)
    velocity_gain: float = 4.0
    position_gain: float = 1.8
    response: float = 0.025
    max_speed: float = 4.0
    max_tilt: float = 0.8
    fully_actuated: bool | None = None

    def __post_init__(self) -> None:
        if self.level not in LEVELS:
            raise unknown_name("control level", self.level, LEVELS)
        for name in ("velocity_gain", "position_gain", "response", "max_speed", "max_tilt"):
            positive_number(name, getattr(self, name))
        for name in ("rate_gains", "attitude_gains"):
            if np.shape(gains := getattr(self, name)) != (2,):
                raise AbreastError(f"{name} are two numbers, for tilt and for yaw, not {gains!r}.")
            [positive_number(name, gain) for gain in gains]
        if self.max_tilt >= math.pi / 2:
            raise AbreastError(f"max_tilt is in radians, and below π/2, not {self.max_tilt}.")


class Pilot:
    """Of one airframe. It knows the model's constants, and not what varies by world."""

    def __init__(self, mechanism: Mechanism, airframe: Airframe, flight: Flight) -> None:
        mj, self._flight, self._marker = mechanism.mujoco, flight, mechanism.marker("link", airframe.link)
        self.link, self.actuators = airframe.link, [rotor.actuator for rotor in airframe.rotors]
        self._mass, self._gravity = mechanism.fleet.carried_mass(self.link), Vec3(*mj.opt.gravity.tolist())
        self._inertia, centre = _rigid_inertia(mechanism, self.link)
        self._curves = [ThrustCurve(*rotor.constants[3:5]) for rotor in airframe.rotors]
        self._ranges, self._places = (
            mj.actuator_ctrlrange[self.actuators].tolist(),
            mj.actuator_actadr[self.actuators].tolist(),
        )
        self._boosts = (
            (mj.actuator_dynprm[self.actuators, 0] / max(flight.response, 2 * mechanism.timestep)).clip(1).tolist()
        )
        self._drags = Vec3(*airframe.constants[:3]), [Vec3(*rotor.constants[7:]) for rotor in airframe.rotors]
        mounts, rotors, speeds = [mechanism.marker("site", own.site).offset for own in airframe.rotors], [], []
        for rotor, curve, (position, axes) in zip(airframe.rotors, self._curves, mounts, strict=True):
            torque, spin = ThrustCurve(*rotor.constants[5:7]), rotor.constants.spin
            rotors.append(
                SimpleNamespace(position=position - centre, axis=axes.z, spin=spin, thrust=curve, torque=torque)
            )
            speeds.append(curve.inverse(self._mass * 9.81 / len(mounts)))
        self._matrix = wrench_matrix(rotor_wrenches(rotors, speeds))
        limits = np.array(
            [[curve(speed) for speed in own] for curve, own in zip(self._curves, self._ranges, strict=True)]
        )
        self._allocator = Allocator(self._matrix, limits[:, 0], limits[:, 1], flight.fully_actuated)
        self._widest = self._allocator.widest_push(self._mass * 9.81) if self._allocator.fully_actuated else 0.0
        common, extra = LEVELS[flight.level]
        self.columns = common.split() + extra.split() * self._allocator.fully_actuated

    def holding(self, motion: Motion, ctrl: Sequence[float]) -> list[float]:
        """The command that keeps a keyframe's pose and thrust."""
        (position, axes), speeds = motion.pose(self._marker), [ctrl[k] for k in self.actuators]
        force = self._matrix[3:] @ [curve(speed) for curve, speed in zip(self._curves, speeds, strict=True)]
        angles = math.atan2(axes.y.z, axes.z.z), -math.asin(min(max(axes.x.z, -1), 1)), math.atan2(axes.x.y, axes.x.x)
        names = "x y z roll pitch yaw force_x force_y thrust".split()  # noqa: SIM905
        held = dict(zip(names, (*position, *angles, *force.tolist()), strict=True))
        return [held.get(name, 0.0) for name in self.columns]

    def controls(self, command: Sequence[Scalar], motion: Motion, act: Sequence[Scalar]) -> list[Scalar]:
        given, level = dict(zip(self.columns, command, strict=True)), self._flight.level
        (position, axes), velocity = motion.pose(self._marker), motion.velocity(self._marker).linear
        speeds, spin = [act[place] for place in self._places], motion.velocity(self._marker, "local").angular

        def vector(names: str) -> Vec3:
            return Vec3(*(given.get(name, 0.0) for name in names.split()))

        force, rates = vector("force_x force_y thrust"), vector("roll_rate pitch_rate yaw_rate")
        if level != "rates":
            wanted = Quat.from_rpy(*vector("roll pitch yaw")).matrix()
            if level != "attitude":
                target = vector("vx vy vz") + (self.approach(vector("x y z") - position) if "x" in given else Vec3())
                push = self.push(target - velocity, vector("ax ay az")) + self._drag(axes, velocity, speeds)
                force = axes.apply_transposed(push)
                if not self._allocator.fully_actuated:
                    wanted, rates = self.lean(push, given["yaw"], vector("jx jy jz") * self._mass)
                    axis = self._allocator.axis  # It is z, unless the rotors are all canted one way.
                    wanted = wanted @ Quat(1.0 + axis.z, *axis.cross(Z)).normalised().matrix().tidied()
                    force = axis * axis.dot(force)
                elif self._widest < math.pi:
                    wanted = self.give_way(wanted, push)
            rates = self.turn(axes.T @ wanted) + (axes.apply_transposed(rates) if level != "attitude" else Vec3())
        return self.speeds(self._allocator.thrusts(Spatial(self.torque(rates, spin), force)), speeds)

    def approach(self, error: Vec3) -> Vec3:
        """The velocity that mends an error in position."""
        flight = self._flight
        return error * K.clip(flight.max_speed / (error.norm() + 1e-20), high=flight.position_gain)

    def push(self, error: Vec3, acceleration: Vec3) -> Vec3:
        """The force, in the world's axes, that mends an error in velocity."""
        mending, ahead = error * self._flight.velocity_gain, acceleration - self._gravity
        if self._widest < math.pi / 2:
            up = K.clip(mending.z, -0.7 * self._gravity.norm())
            most = math.tan(self._flight.max_tilt) * (up + self._gravity.norm())
            mending = (mending * K.clip(most / (mending._replace(z=0.0).norm() + 1e-20), high=1.0))._replace(z=up)
        return (mending + ahead) * self._mass

    def _drag(self, axes: Mat3, velocity: Vec3, speeds: list[Scalar]) -> Vec3:
        own, (body, rotors) = axes.apply_transposed(velocity), self._drags
        factors = sum((drag * abs(speed) for drag, speed in zip(rotors, speeds, strict=True)), body * own.norm())
        return axes.apply(Vec3(*(factor * speed for factor, speed in zip(factors, own, strict=True))))

    def lean(self, push: Vec3, yaw: Scalar, push_rate: Vec3) -> tuple[Mat3, Vec3]:
        """The attitude whose z is along `push`, and its angular velocity (Lee, Leok and McClamroch 2010)."""
        (sine, cosine), z = K.sincos(yaw), push.unit(Z, 1e-9)
        x = Vec3(-sine, cosine).cross(z).unit(-Z, 1e-6)
        return Mat3(x, z.cross(x), z), z.cross(push_rate) / K.clip(push.norm(), self._mass)

    def give_way(self, wanted: Mat3, push: Vec3) -> Mat3:
        """The attitude nearest to `wanted` from which tilted rotors can give that push."""
        axis = wanted.z.cross(push)
        excess = K.clip(K.atan2(axis.norm(), wanted.z.dot(push)) - self._widest, 0.0)
        return Quat.about(axis.unit(wanted.x, 1e-9), excess).matrix() @ wanted

    def turn(self, error: Mat3) -> Vec3:
        """The body rates that mend an attitude. Tilt and yaw are apart, so that a large yaw does not slow the tilt."""
        (tilt, yaw), up = self._flight.attitude_gains, error.z
        rates = Z.cross(up) * (tilt * K.sqrt(2.0 / K.clip(1.0 + up.z, 1e-6)))
        return rates._replace(z=yaw * K.atan2(error.x.y - error.y.x, error.x.x + error.y.y))

    def torque(self, rates: Vec3, spin: Vec3) -> Vec3:
        (tilt, yaw), error = self._flight.rate_gains, rates - spin
        needed = self._inertia.apply(Vec3(tilt * error.x, tilt * error.y, yaw * error.z))
        return needed.plus_cross(spin, self._inertia.apply(spin))

    def speeds(self, thrusts: Sequence[Scalar], present: Sequence[Scalar]) -> list[Scalar]:
        """The commands. If overdrive does not fit, the part that all rotors share gives way, so the torque stays."""
        wanted = [curve.inverse(thrust) for curve, thrust in zip(self._curves, thrusts, strict=True)]
        commands = [now + boost * (own - now) for own, now, boost in zip(wanted, present, self._boosts, strict=True)]
        if max(self._boosts) == 1 or self._allocator.fully_actuated:
            return commands
        over, under = (
            functools.reduce(
                K.clip, [sign * (own - limits[end]) for own, limits in zip(commands, self._ranges, strict=True)], 0.0
            )
            for sign, end in ((1.0, 1), (-1.0, 0))
        )
        shift = (under - over) * K.where((over > 0) & (under > 0), 0.5, 1.0)
        return [own + shift for own in commands]


def _rigid_inertia(mechanism: Mechanism, link: int) -> tuple[Mat3, Vec3]:
    """Of a link and what it carries on joints other than balls, as one body: about its centre, and that centre."""
    mj, tree, data = mechanism.mujoco, mechanism.tree, mujoco.MjData(mechanism.mujoco)
    mujoco.mj_kinematics(mj, data)
    swinging = [
        placed.link for placed in tree.joints if placed.joint.kind == "ball" and not tree.is_within(link, placed.link)
    ]
    parts = [
        k for k in range(mj.nbody) if tree.is_within(k, link) and not any(tree.is_within(k, own) for own in swinging)
    ]
    frame, masses = data.xmat[link].reshape(3, 3), mj.body_mass[parts]
    places, axes = (data.xipos[parts] - data.xpos[link]) @ frame, frame.T @ data.ximat[parts].reshape(-1, 3, 3)
    offsets = places - (centre := masses @ places / masses.sum())
    spread = np.einsum("k,ki,kj->ij", masses, offsets, offsets)
    inertia = np.einsum("kia,ka,kja->ij", axes, mj.body_inertia[parts], axes) + np.trace(spread) * np.eye(3) - spread
    inertia[abs(inertia) < 1e-12 * inertia.max()] = 0.0
    return Mat3(*(Vec3(*row) for row in inertia.tolist())), Vec3(*centre.tolist())

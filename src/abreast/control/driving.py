"""`ab.Driving`: speed and turn rate for wheeled robots, with barrier certificates that keep them apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import abreast.kernel as K
from abreast.arrays import finite_number, finite_vector
from abreast.errors import AbreastError
from abreast.geometry.vector import Vec3, X, Y
from abreast.kernel import Scalar
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion

_SWEEPS = 3


@dataclass(frozen=True)
class Driving:
    """A controller for every wheeled robot in a model.

    Attributes:
        safe: change the commands as little as keeps the robots from touching each other.
        margin: the gap to keep, in metres. By default, what each needs to stop from full speed.
        arena: also keep them within (least x, least y, greatest x, greatest y).
    """

    safe: bool = True
    margin: float | None = None
    arena: tuple[float, float, float, float] | None = None

    def __post_init__(self) -> None:
        finite_number("margin", self.margin or 0.0, 0)
        if self.arena is not None:
            left, near, right, far = finite_vector("arena", self.arena, 4)
            if left >= right or near >= far or not self.safe:
                raise AbreastError(
                    f"arena is (least x, least y, greatest x, greatest y), and needs safe=True, not {self}."
                )


class _Robot(NamedTuple):
    rest: Vec3  # where it would coast to
    heading: Vec3
    reach: Scalar  # its radius and its share of the margin
    gain: Scalar  # the share of a gap that it may close in a second
    top_speed: Scalar
    track: Scalar
    speed: Scalar
    turn: Scalar


class Drivers:
    """Of the whole team, since each robot's command depends on where the others are."""

    def __init__(self, mechanism: Mechanism, driving: Driving) -> None:
        self._mechanism, self._driving, self.drives = mechanism, driving, mechanism.fleet.drives

    def controls(self, commands: Sequence[Sequence[Scalar]], motion: Motion) -> list[list[Scalar]]:
        """Each robot's left and right wheel speeds, from its speed and turn rate."""
        mechanism, robots = self._mechanism, []
        for (link, wheels, own), (speed, turn) in zip(self.drives, commands, strict=True):
            marker, lag = mechanism.marker("link", link), own.lag + mechanism.timestep
            top_speed = float(mechanism.mujoco.actuator_ctrlrange[wheels[0], 1]) * own.wheel_radius
            braking = top_speed / (9.81 * own.friction)
            margin = top_speed * (lag + braking) if self._driving.margin is None else self._driving.margin / 2
            position, axes = motion.pose(marker)
            rest = (position + motion.velocity(marker).linear * own.lag)._replace(z=0.0)
            heading = axes.x._replace(z=0.0)
            robots.append(
                _Robot(rest, heading, own.radius + margin, 0.25 / (lag + braking), top_speed, own.track, speed, turn)
            )
        table = K.Table(robots)
        twists = K.looped(
            lambda robot: self._filtered(robot, table) if self._driving.safe else _feasible(robot), robots
        )
        return [
            [(speed + side * own.track * turn) / own.wheel_radius for side in (-0.5, 0.5)]
            for (speed, turn), (_, _, own) in zip(twists, self.drives, strict=True)
        ]

    def _filtered(self, robot: _Robot, team: K.Table[_Robot]) -> tuple[Scalar, Scalar]:
        """Wang, Ames and Egerstedt's certificates (2017), of which each robot of a pair keeps its half."""
        barriers: K.Records[tuple[Vec3, Scalar]] = K.Records(len(team) + 4)  # a direction, and the most speed along it
        for other in team:
            apart = other.rest - robot.rest
            gap = K.where(apart.norm() > 0, apart.norm() - robot.reach - other.reach, math.inf)
            barriers.append((apart.unit(X), 0.5 * robot.gain * gap))
        for way, wall in zip((-X, -Y, X, Y), self._driving.arena or (), strict=False):
            barriers.append((way, robot.gain * (wall * sum(way) - way.dot(robot.rest) - robot.reach)))

        # A point ahead of the axle can move any way, so the nearest safe velocity for it swerves (Hildreth 1957).
        (speed, turn), left, lead = _feasible(robot), Vec3(-robot.heading.y, robot.heading.x), 0.5 * robot.track
        velocity, pushes = K.Var(robot.heading * speed + left * (lead * turn)), K.Scratch(len(team) + 4, fill=0.0)
        for _ in K.loop(_SWEEPS):
            for k in barriers.indices():
                (way, most), old = barriers[k], pushes[k]
                pushes[k] = K.clip(old + way.dot(velocity.value) - most, 0.0)
                velocity.value -= way * (pushes[k] - old)
        speed, turn = _feasible(
            robot._replace(speed=velocity.value.dot(robot.heading), turn=velocity.value.dot(left) / lead)
        )

        # The centre moves only along the heading. So this is exact, and standing still always satisfies it.
        allowed = K.Var(speed)
        for way, most in barriers:
            closing, most = way.dot(robot.heading) * allowed.value, K.clip(most, 0.0)
            allowed.value *= K.where(closing > most, most / closing, 1.0)
        return allowed.value, turn


def _feasible(robot: _Robot) -> tuple[Scalar, Scalar]:
    """The same arc, slowed to what the faster wheel can do."""
    scale = robot.top_speed / K.clip(abs(robot.speed) + 0.5 * robot.track * abs(robot.turn), robot.top_speed)
    return robot.speed * scale, robot.turn * scale

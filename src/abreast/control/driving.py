"""`ab.Driving`: speed and turn rate for wheeled robots, with barrier certificates that keep them apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import abreast.kernel as K
from abreast.arrays import finite_number, finite_vector
from abreast.control.body_state import BodyState
from abreast.errors import AbreastError
from abreast.geometry.vector import Vec3, X, Y
from abreast.kernel import Scalar

_SWEEPS = 3  # of the quadratic program's coordinate descent
_GRAVITY = 9.81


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


class WheeledRobot(NamedTuple):
    """What the controller knows of a robot on two wheels, in SI units."""

    radius: float
    wheel_radius: float
    track: float  # the distance between the wheels
    friction: float
    lag: float  # the time constant of the wheels' speed
    max_wheel_speed: float


class _CommandedRobot(NamedTuple):
    """One robot and its command, as a row of the team's table."""

    rest_position: Vec3  # where it would coast to
    heading: Vec3
    reach: Scalar  # its radius and its share of the margin
    gain: Scalar  # the share of a gap that it may close in a second
    top_speed: Scalar
    track: Scalar
    speed: Scalar
    turn_rate: Scalar


class DrivingController:
    """Controls a whole team, since each robot's safe command depends on where the others are."""

    columns = ("speed", "turn_rate")

    def __init__(self, robots: Sequence[WheeledRobot], driving: Driving, timestep: float) -> None:
        self._robots = robots
        self._driving = driving
        self._timestep = timestep

    def wheel_speeds(self, commands: Sequence[Sequence[Scalar]], bodies: Sequence[BodyState]) -> list[list[Scalar]]:
        """Return each robot's left and right wheel speeds in rad/s, from its commanded speed and turn rate."""
        team = [self._commanded(*robot) for robot in zip(self._robots, bodies, commands, strict=True)]
        table = K.Table(team)
        twists = K.looped(lambda robot: self._filtered(robot, table) if self._driving.safe else _feasible(robot), team)
        return [
            [(speed + side * robot.track * turn_rate) / robot.wheel_radius for side in (-0.5, 0.5)]
            for (speed, turn_rate), robot in zip(twists, self._robots, strict=True)
        ]

    def _commanded(self, robot: WheeledRobot, body: BodyState, command: Sequence[Scalar]) -> _CommandedRobot:
        top_speed = robot.max_wheel_speed * robot.wheel_radius
        stopping_time = robot.lag + self._timestep + top_speed / (_GRAVITY * robot.friction)
        margin = top_speed * stopping_time if self._driving.margin is None else self._driving.margin / 2
        return _CommandedRobot(
            rest_position=(body.position + body.velocity * robot.lag)._replace(z=0.0),
            heading=body.axes.x._replace(z=0.0),
            reach=robot.radius + margin,
            gain=0.25 / stopping_time,
            top_speed=top_speed,
            track=robot.track,
            speed=command[0],
            turn_rate=command[1],
        )

    def _barriers(self, robot: _CommandedRobot, team: K.Table[_CommandedRobot]) -> K.Records[tuple[Vec3, Scalar]]:
        """Return a direction for each other robot and each wall, with the greatest speed allowed along it.

        These are the barrier certificates of Wang, Ames and Egerstedt (2017). Each robot of a pair keeps its half.
        """
        barriers: K.Records[tuple[Vec3, Scalar]] = K.Records(len(team) + 4)
        for other in team:
            apart = other.rest_position - robot.rest_position
            gap = K.where(apart.norm() > 0, apart.norm() - robot.reach - other.reach, math.inf)
            barriers.append((apart.unit(X), 0.5 * robot.gain * gap))
        if self._driving.arena is not None:
            for direction, wall in zip((-X, -Y, X, Y), self._driving.arena, strict=True):
                gap = wall * sum(direction) - direction.dot(robot.rest_position) - robot.reach
                barriers.append((direction, robot.gain * gap))
        return barriers

    def _filtered(self, robot: _CommandedRobot, team: K.Table[_CommandedRobot]) -> tuple[Scalar, Scalar]:
        """Return the speed and turn rate nearest to the robot's command that satisfy every barrier."""
        barriers = self._barriers(robot, team)

        # A point ahead of the axle can move in any direction, so the nearest safe velocity for that point swerves.
        # The quadratic program is solved by coordinate descent on its multipliers (Hildreth 1957).
        speed, turn_rate = _feasible(robot)
        left = Vec3(-robot.heading.y, robot.heading.x)
        lead = 0.5 * robot.track
        velocity = K.Var(robot.heading * speed + left * (lead * turn_rate))
        multipliers = K.Scratch(len(team) + 4, fill=0.0)
        for _ in K.loop(_SWEEPS):
            for k in barriers.indices():
                direction, limit = barriers[k]
                old = multipliers[k]
                multipliers[k] = K.clip(old + direction.dot(velocity.value) - limit, 0.0)
                velocity.value -= direction * (multipliers[k] - old)
        swerving = robot._replace(speed=velocity.value.dot(robot.heading), turn_rate=velocity.value.dot(left) / lead)
        speed, turn_rate = _feasible(swerving)

        # The centre moves only along the heading. So slowing down is exact, and standing still is always safe.
        allowed = K.Var(speed)
        for direction, limit in barriers:
            closing = direction.dot(robot.heading) * allowed.value
            limit = K.clip(limit, 0.0)
            allowed.value *= K.where(closing > limit, limit / closing, 1.0)
        return allowed.value, turn_rate


def _feasible(robot: _CommandedRobot) -> tuple[Scalar, Scalar]:
    """Return the speed and turn rate of the commanded arc, slowed to what the faster wheel can do."""
    faster_wheel = K.absolute(robot.speed) + 0.5 * robot.track * K.absolute(robot.turn_rate)
    scale = robot.top_speed / K.clip(faster_wheel, robot.top_speed)
    return robot.speed * scale, robot.turn_rate * scale

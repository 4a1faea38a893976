"""The task drone-race, in which a drone flies through a loop of gates."""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Condition, Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.vehicle import add_shape
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.drones.multirotors import DroneConfig, Drones, load_multirotor
from abreast.tasks.terms import SMALL_PPO, indicator, progress, random_in_cube, with_crashes

_PPO = SMALL_PPO | {
    "samples": 8_000_000,
    "discount": 0.985,
    "gae_lambda": 0.95,
    "steps": 32,
    "worlds": 512,
    "entropy": 0.001,
}
_HALF_BAR = 0.05  # half the thickness of a gate's frame, in metres
_ORANGE = (0.95, 0.5, 0.1, 1)


@dataclass(frozen=True)
class RaceConfig(DroneConfig):
    """The settings of drone-race."""

    robot: str = "racing_quadrotor"
    """A multirotor's name, or the file that its save() wrote."""
    gates: tuple[float, ...] = (0, -4, 1.5, 5, -3, 2.5, 7, 1, 1.5, 3, 4, 3, 0, 1.5, 1.5, -4, 4, 2, -6, -1, 3)
    """The x, y and z of each gate's centre. A gate stands upright, and faces from the previous gate toward the next."""
    opening: float = 1.4
    """A gate's inner width and height, in metres."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.gates) >= 9 and len(self.gates) % 3 == 0, "gates", self.gates, "x, y and z of three or more")
        normals = _gate_normals(np.reshape(self.gates, (-1, 3)))
        require(bool(normals.any(axis=1).all()), "gates", self.gates, "a loop")
        require(self.opening > 0, "opening", self.opening, "above zero")


class RaceGate(NamedTuple):
    """A gate's centre, and the horizontal direction in which it is flown through, both in the world's frame."""

    centre: Vec3
    normal: Vec3


def _gate_normals(centres: np.ndarray) -> np.ndarray:
    """Return the horizontal unit vector from each gate's predecessor to its successor, or zero if there is none."""
    chords = (np.roll(centres, -1, 0) - np.roll(centres, 1, 0)) * [1.0, 1.0, 0.0]
    return chords / np.linalg.norm(chords, axis=1, keepdims=True).clip(1e-12)


def _course_model(centres: np.ndarray, half_opening: float) -> Model:
    """Return a model of the gates, each a square frame of four solid bars."""
    spec = mujoco.MjSpec()
    upright = [_HALF_BAR, _HALF_BAR, half_opening]
    crossbar = [_HALF_BAR, half_opening + 2 * _HALF_BAR, _HALF_BAR]
    for number, (centre, normal) in enumerate(zip(centres, _gate_normals(centres), strict=True)):
        yaw_degrees = np.degrees(np.arctan2(normal[1], normal[0]))
        body = spec.worldbody.add_body(name=f"gate{number}", pos=centre, euler=[0, 0, yaw_degrees])
        for side in (-half_opening - _HALF_BAR, half_opening + _HALF_BAR):
            for size, position in ((upright, [0, side, 0]), (crossbar, [0, 0, side])):
                add_shape(body, "box", size, pos=position)  # for collisions
                add_shape(body, "box", size, _ORANGE, pos=position)  # for drawing
    return load(spec)


def race(name: str, config: RaceConfig) -> Task:
    """A drone flies a lap through solid gates as fast as it can, from rest before any one of them.

    `memory["gates"]` holds the number of the episode's first gate, and how many gates have been passed.
    `memory["position"]` and `memory["distance"]` hold the drone's position and its distance from the next gate, as
    they were one control step ago.
    """
    centres = np.reshape(config.gates, (-1, 3)).astype(float)
    gates = [
        RaceGate(Vec3(*centre), Vec3(*normal))
        for centre, normal in zip(centres.tolist(), _gate_normals(centres).tolist(), strict=True)
    ]
    half_opening = config.opening / 2
    max_distance = 2 * float(np.linalg.norm(np.ptp(centres, axis=0)))
    drones = Drones(load_multirotor(config.robot).with_robot(_course_model(centres, half_opening)), config)

    def next_gate(world: World, skip: int = 0) -> RaceGate:
        table = K.Table(gates)
        first, passed = world.memory["gates"]
        return table[((first + passed).astype(K.int32) + skip) % len(gates)]

    def distance(world: World) -> Scalar:
        return (next_gate(world).centre - drones.position(world)).norm()

    def within_opening(offset: Scalar) -> Condition:
        return abs(offset) < half_opening  # type: ignore[operator]  # mypy loses the type of abs() of a union.

    def crossing(world: World) -> tuple[Condition, Condition]:
        """Return whether the drone crossed the next gate's plane in this step, and whether it did so in the opening."""
        centre, normal = next_gate(world)
        previous_position = Vec3(*world.memory["position"])
        offset = drones.position(world) - centre
        crossed = ((previous_position - centre).dot(normal) < 0) & (offset.dot(normal) >= 0)
        through = crossed & within_opening(offset.dot(Z.cross(normal))) & within_opening(offset.z)
        return crossed, through

    def passed_a_gate(world: World) -> Scalar:
        _, through = crossing(world)
        return indicator(through)

    def gates_passed(world: World) -> Scalar:
        """Return the number of gates passed in the episode, including this step's."""
        return world.memory["gates"][1] + passed_a_gate(world)

    def missed(world: World) -> Condition:
        crossed, through = crossing(world)
        return (crossed & K.logical_not(through)) | (distance(world) > max_distance)

    def remember_position(world: World) -> None:
        gate_distance = distance(world)
        position = drones.position(world)
        world.memory["distance"] = [gate_distance]
        world.memory["position"] = position

    def advance(world: World) -> None:
        world.memory["gates"] = [world.memory["gates"][0], gates_passed(world)]
        remember_position(world)

    def start(world: World) -> None:
        first = world.random.integer(len(gates)).astype(K.real())
        world.memory["gates"] = [first, 0.0]
        centre, normal = next_gate(world)
        yaw = K.atan2(normal.y, normal.x) + world.random.uniform(-0.5, 0.5)
        position = centre - normal * 2.0 + random_in_cube(world, 0.6)
        drones.spawn(world, 0, position, Vec3(), disturbance=0.2, yaw=yaw)
        remember_position(world)

    def observe_gates(world: World) -> list[Vec3]:
        first = next_gate(world)
        second = next_gate(world, skip=1)
        vectors = (first.centre - drones.position(world), first.normal, second.centre - first.centre, second.normal)
        return [drones.in_body_axes(world, vector) for vector in vectors]

    task = drones.task(
        name,
        episode_seconds=20.0,
        memory={"gates": 2, "distance": 1, "position": 3},
        resets={"start": start},
        events={"advance": advance},
        observations={"gates": observe_gates},
        privileged={"passed": lambda world: world.memory["gates"][1], "height": lambda world: drones.position(world).z},
        rewards={
            "progress": Reward(lambda world: progress(world, "distance", distance(world))),
            "gate": Reward(passed_a_gate, 2.0),
            # A much greater penalty teaches the policy to wait, before it has found out what a gate is worth.
            "missed": Reward(lambda world: indicator(missed(world)), -3.0),
            "spin": Reward(drones.angular_speed, -0.001),
        },
        terminations={"lap": lambda world: gates_passed(world) >= len(gates), "missed": missed},
        measures={"speed": drones.linear_speed},
    )
    return with_crashes(task.with_terms(rewards={"smoothness": None}), drones.links, penalty=3.0)


DRONE_RACE = define_task(race, RaceConfig(), _PPO)

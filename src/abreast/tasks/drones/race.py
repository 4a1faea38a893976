"""drone-race"""

from dataclasses import dataclass

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.model.robots.vehicle import add_shape
from abreast.settings import require
from abreast.tasks.drones.flying import DroneConfig, Drones, airframe
from abreast.tasks.terms import SMALL_PPO, in_box, progress, with_crashes

PPO = SMALL_PPO | {
    "samples": 8_000_000,
    "discount": 0.985,
    "gae_lambda": 0.95,
    "steps": 32,
    "worlds": 512,
    "entropy": 0.001,
}
_BAR = 0.05  # half the thickness of a gate's frame


@dataclass(frozen=True)
class RaceConfig(DroneConfig):
    robot: str = "racing_quadrotor"
    """A multirotor's name, or the file that its save() wrote."""
    gates: tuple[float, ...] = (0, -4, 1.5, 5, -3, 2.5, 7, 1, 1.5, 3, 4, 3, 0, 1.5, 1.5, -4, 4, 2, -6, -1, 3)
    """Each gate's centre in turn, as x, y and z. A gate stands upright, and faces from the last toward the next."""
    opening: float = 1.4
    """A gate's inner width and height."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.gates) >= 9 and len(self.gates) % 3 == 0, "gates", self.gates, "x, y and z of three or more")
        require(bool(_facings(np.reshape(self.gates, (-1, 3))).any(axis=1).all()), "gates", self.gates, "a loop")
        require(self.opening > 0, "opening", self.opening, "above zero")


def _facings(centres: np.ndarray) -> np.ndarray:
    ways = (np.roll(centres, -1, 0) - np.roll(centres, 1, 0)) * [1.0, 1.0, 0.0]
    return ways / np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-12)


def _course(centres: np.ndarray, half: float) -> Model:
    spec = mujoco.MjSpec()
    for k, (centre, facing) in enumerate(zip(centres, _facings(centres), strict=True)):
        gate = spec.worldbody.add_body(
            name=f"gate{k}", pos=centre, euler=[0, 0, np.degrees(np.arctan2(facing[1], facing[0]))]
        )
        for side in (-half - _BAR, half + _BAR):
            for size, place in (([_BAR, _BAR, half], [0, side, 0]), ([_BAR, half + 2 * _BAR, _BAR], [0, 0, side])):
                add_shape(gate, "box", size, pos=place)
                add_shape(gate, "box", size, (0.95, 0.5, 0.1, 1), pos=place)
    return load(spec)


def race(name: str, config: RaceConfig) -> Task:
    """A drone flies a lap through solid gates as fast as it can, from rest before any one of them."""
    centres, half = np.reshape(config.gates, (-1, 3)).astype(float), config.opening / 2
    drones, count = Drones(airframe(config.robot).with_robot(_course(centres, half)), config), len(centres)

    def gate(world: World, later: int = 0) -> tuple[Vec3, Vec3]:
        """The centre and the facing of the one to pass next, or of one after it."""
        table = K.Table(
            [(Vec3(*centre), Vec3(*facing)) for centre, facing in np.stack([centres, _facings(centres)], 1).tolist()]
        )
        first, passed = world.memory["gates"]
        return table[((first + passed).astype(K.int32) + later) % count]

    def distance(world: World) -> Scalar:
        return (gate(world)[0] - drones.position(world)).norm()

    def crossed(world: World) -> tuple[Scalar, Scalar]:
        """Whether it crossed the gate's plane in this step, and whether that was through the gate."""
        (centre, facing), before = gate(world), Vec3(*world.memory["position"])
        offset = drones.position(world) - centre
        crossing = ((before - centre).dot(facing) < 0) & (offset.dot(facing) >= 0)
        return crossing, crossing & (abs(offset.dot(Z.cross(facing))) < half) & (abs(offset.z) < half)

    def passed(world: World) -> Scalar:
        return world.memory["gates"][1] + K.where(crossed(world)[1], 1.0, 0.0)

    def remember(world: World) -> None:
        world.memory["distance"], world.memory["position"] = [distance(world)], drones.position(world)

    def advance(world: World) -> None:
        world.memory["gates"] = [world.memory["gates"][0], passed(world)]
        remember(world)

    def start(world: World) -> None:
        world.memory["gates"] = [
            world.random.integer(count).astype(K.real()),
            0.0,
        ]  # the first, and how many are passed
        centre, facing = gate(world)
        yaw = K.atan2(facing.y, facing.x) + world.random.uniform(-0.5, 0.5)
        drones.launch(world, 0, centre - facing * 2.0 + in_box(world, 0.6), Vec3(), 0.2, yaw)
        remember(world)

    def ahead(world: World) -> list[Vec3]:
        (centre, facing), (following, then) = gate(world), gate(world, 1)
        return [drones.felt(world, own) for own in (centre - drones.position(world), facing, following - centre, then)]

    def missed(world: World) -> Scalar:
        crossing, through = crossed(world)
        return (crossing & ~through) | (distance(world) > 2 * float(np.linalg.norm(np.ptp(centres, axis=0))))

    task = drones.task(
        name,
        episode_seconds=20.0,
        memory={"gates": 2, "distance": 1, "position": 3},
        resets={"start": start},
        events={"advance": advance},
        observations={"gates": ahead},
        privileged={"passed": lambda world: world.memory["gates"][1], "height": lambda world: drones.position(world).z},
        rewards={
            "progress": Reward(lambda world: progress(world, "distance", distance(world))),
            "gate": Reward(lambda world: K.where(crossed(world)[1], 1.0, 0.0), 2.0),
            # Much greater penalties teach it to wait, before it has found what a gate is worth.
            "missed": Reward(lambda world: K.where(missed(world), 1.0, 0.0), -3.0),
            "spin": Reward(drones.spin, -0.001),
        },
        terminations={"lap": lambda world: passed(world) >= count, "missed": missed},
        measures={"speed": lambda world: world.velocity("base").linear.norm()},
    )
    return with_crashes(task.with_terms(rewards={"smoothness": None}), drones.links, penalty=3.0)

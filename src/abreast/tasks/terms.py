"""Terms and props that many tasks share."""

import colorsys
from collections.abc import Sequence

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.model import Model
from abreast.model.scenes import objects

# For tasks of few dimensions, where the learner would otherwise cost far more than the physics.
SMALL_PPO = {"hidden": (64, 64), "epochs": 2, "discount": 0.98, "initial_noise": 0.4, "entropy": 0.0}


def with_marker(model: Model, name: str, size: Sequence[float], hue: float = 0.33) -> Model:
    """A mocap body that is drawn, but that no sensor sees: a ball of one size, a disc of two, or a box of three."""
    return model.with_robot(Model(objects.marker(name, size, (*colorsys.hsv_to_rgb(hue, 0.8, 0.85), 0.6))))


def with_crashes(task: Task, links: Sequence[str], penalty: float = 0.0) -> Task:
    """The episode ends with "crash" if one of the links has touched anything in any physics step."""

    def touched(world: World) -> Scalar:
        forces = [world.contact_force(link) for link in links]
        return world.memory["touched"][0] + sum(force.dot(force) for force in forces)

    def watch(world: World) -> None:
        world.memory["touched"] = [touched(world)]

    terminations = {"crash": lambda world: touched(world) > 0}
    rewards = {"crash": Reward(lambda world: K.where(touched(world) > 0, 1.0, 0.0), -penalty)} if penalty else {}
    return task.with_terms(memory={"touched": 1}, drives={"touched": watch}, terminations=terminations, rewards=rewards)


def in_box(world: World, half: Scalar) -> Vec3:
    return Vec3(*world.random.uniforms(3, -half, half))


def shortened(vector: Vec3, most: float) -> Vec3:
    return vector * K.clip(most / (vector.norm() + 1e-20), high=1.0)


def nearness(error: Scalar, *scales: float) -> Scalar:
    """1 at no error. A wide scale leads a learner in from afar, and a narrow one makes it precise."""
    return sum(1.0 / (1.0 + error / scale) for scale in scales) / len(scales)


def action_change(world: World) -> Scalar:
    return sum((new - old) ** 2 for new, old in zip(world.action, world.previous_action, strict=True)) / len(
        world.action
    )


def progress(world: World, name: str, distance: Scalar) -> Scalar:
    """How much nearer than `memory[name]`, which has an entry for each agent."""
    return world.memory[name][world.agent] - distance

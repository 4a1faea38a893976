"""Terms, markers and small functions that several families of tasks share."""

import colorsys
from collections.abc import Callable, Sequence
from typing import TypeVar

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.model.model import Model
from abreast.model.scenes import objects

Item = TypeVar("Item")
Result = TypeVar("Result")

# PPO's settings for tasks of few dimensions, where the default networks would cost far more than the physics.
SMALL_PPO = {"hidden": (64, 64), "epochs": 2, "discount": 0.98, "initial_noise": 0.4, "entropy": 0.0}


def with_marker(model: Model, name: str, size: Sequence[float], hue: float = 0.33) -> Model:
    """Return the model with a marker: a mocap body that is drawn, but that nothing touches and no sensor sees.

    `size` is in metres: a ball's radius, a disc's radius and half height, or a box's three half edges. `hue` runs
    round the colour wheel from 0 to 1, and is green by default.
    """
    rgba = (*colorsys.hsv_to_rgb(hue, 0.8, 0.85), 0.6)
    return model.with_robot(Model(objects.marker(name, size, rgba)))


def with_crashes(task: Task, links: Sequence[str], penalty: float = 0.0) -> Task:
    """Return the task with a termination "crash", for when one of the links touches anything in any physics step.

    With a `penalty`, a reward "crash" subtracts that much when the episode ends in this way.
    """

    def squared_forces(world: World) -> Scalar:
        """Return the sum of the links' squared contact forces over all of the episode's physics steps."""
        forces = [world.contact_force(link) for link in links]
        return world.memory["touched"][0] + sum(force.dot(force) for force in forces)

    def accumulate(world: World) -> None:
        world.memory["touched"] = [squared_forces(world)]

    def crashed(world: World) -> Condition:
        return squared_forces(world) > 0

    task = task.with_terms(memory={"touched": 1}, drives={"touched": accumulate}, terminations={"crash": crashed})
    if penalty:
        task = task.with_terms(rewards={"crash": Reward(lambda world: indicator(crashed(world)), -penalty)})
    return task


def indicator(condition: Condition) -> Scalar:
    """Return 1 where the condition holds, and 0 elsewhere."""
    return K.where(condition, 1.0, 0.0)


def random_in_cube(world: World, half_edge: float) -> Vec3:
    """Return a vector whose components are each uniform within ± `half_edge`."""
    return Vec3(*world.random.uniforms(3, -half_edge, half_edge))


def clip_norm(vector: Vec3, max_norm: float) -> Vec3:
    """Return the vector, scaled down if it is longer than `max_norm`."""
    return vector * K.clip(max_norm / (vector.norm() + 1e-20), high=1.0)


def proximity(error: Scalar, *scales: float) -> Scalar:
    """Return the mean of 1 / (1 + error / scale) over the scales, a reward that is 1 when there is no error.

    A wide scale leads a learner in from afar, and a narrow one makes it precise.
    """
    return sum(1.0 / (1.0 + error / scale) for scale in scales) / len(scales)


def action_change(world: World) -> Scalar:
    """Return the mean squared difference between this step's action and the previous one."""
    pairs = zip(world.action, world.previous_action, strict=True)
    return sum((new - old) ** 2 for new, old in pairs) / len(world.action)


def progress(world: World, name: str, distance: Scalar) -> Scalar:
    """Return how much less `distance` is than the distance that `memory[name]` holds for this agent."""
    return world.memory[name][world.agent] - distance


def for_agent(agent: Integer, function: Callable[[Item], Result], items: Sequence[Item]) -> Result:
    """Return `function(items[agent])`, where `agent` may be a Python int or a traced integer.

    A traced integer cannot pick a link's name, so the function is then traced for every item, and the result is picked.
    """
    if isinstance(agent, int):
        return function(items[agent])
    return K.Table([function(item) for item in items])[agent]

"""Gymnasium's v5 locomotion environments, with their observations, rewards and endings."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import ProbedWorld, World
from abreast.geometry.spatial import MassProperties, Transform
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.io.load import load
from abreast.model.model import Model

_PPO = {
    "hidden": (64, 64),
    "steps": 32,
    "worlds": 512,
    "epochs": 3,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "entropy": 0.01,
    "initial_noise": 1.0,
    "reward_scale": 0.05,
}


def half_cheetah(name: str) -> Task:
    """Gymnasium's HalfCheetah-v5."""
    # With more noise, some seeds flip over and learn to run on their backs.
    ppo = {"samples": 4_000_000, "discount": 0.97, "entropy": 0.002, "initial_noise": 0.4}
    return _running(name, "HalfCheetah-v5", load("half_cheetah"), 5, 0.1, 0.1, ppo, observations=_planar(None))


def hopper(name: str) -> Task:
    """Gymnasium's Hopper-v5."""

    def healthy(world: World) -> Scalar:
        _, height, angle, *joints = world.qpos
        return _all([height > 0.7, abs(angle) < 0.2, *(abs(x) < 100.0 for x in (*joints, *world.qvel))])

    ppo = {"samples": 4_000_000, "discount": 0.995}  # With a shorter horizon, some seeds learn to leap and fall.
    return _running(name, "Hopper-v5", load("hopper"), 4, 5e-3, 1e-3, ppo, healthy, observations=_planar(10.0))


def walker2d(name: str) -> Task:
    """Gymnasium's Walker2d-v5."""

    def healthy(world: World) -> Scalar:
        return _all([world.qpos[1] > 0.8, world.qpos[1] < 2.0, abs(world.qpos[2]) < 1.0])

    ppo = {"samples": 4_000_000, "entropy": 0.005}
    return _running(name, "Walker2d-v5", load("walker2d"), 4, 5e-3, 1e-3, ppo, healthy, observations=_planar(10.0))


def ant(name: str) -> Task:
    """Gymnasium's Ant-v5."""
    model = load("ant")

    def probe(world: ProbedWorld) -> None:
        wrenches = world.contact_wrenches(_whole(world, model).centre)[1:]
        world.memory["contacts"], world.memory["x"] = [K.clip(x, -1.0, 1.0) for x in leaves(wrenches)], [place(world)]

    def place(world: World) -> Scalar:
        return world.pose("torso").position.x

    task = _running(
        name,
        "Ant-v5",
        model,
        5,
        0.1,
        0.5,
        {"samples": 5_000_000, "initial_noise": 0.3, "entropy": 0.0, "discount": 0.98},
        lambda world: (world.qpos[2] >= 0.2) & (world.qpos[2] <= 1.0),
        place,
        observations=_floating("contacts"),
        probes={"contacts": probe},
        memory={"contacts": 6 * (len(model.link_names) - 1)},
    )
    return task.with_terms(rewards={"contact": Reward(_contact_squares, -5e-4)})


def humanoid(name: str) -> Task:
    """Gymnasium's Humanoid-v5."""
    model = load("humanoid")
    links = model.link_names[1:]

    def describe_bodies(world: World) -> None:
        centre, inertias, velocities = _whole(world, model).centre, [], []
        for link in links:
            mass, moment, (x, y, z) = world.inertia(link).moved(Transform(-centre)).about_origin()
            linear, angular = world.velocity(link)
            inertias += [x.x, y.y, z.z, x.y, x.z, y.z, *moment, mass]
            velocities += [*angular, *linear.plus_cross(angular, centre - world.pose(link).position)]
        world.memory["inertias"], world.memory["body_velocities"] = inertias, velocities

    def probe(world: ProbedWorld) -> None:
        describe_bodies(world)
        world.memory["x"], world.memory["torques"] = [place(world)], world.actuated_joint_forces[6:]
        world.memory["contacts"] = leaves(world.contact_wrenches(_whole(world, model).centre)[1:])

    def place(world: World) -> Scalar:
        return _whole(world, model).centre.x

    sizes = {
        "inertias": 10 * len(links),
        "body_velocities": 6 * len(links),
        "torques": model.nv - 6,
        "contacts": 6 * len(links),
    }
    task = _running(
        name,
        "Humanoid-v5",
        model,
        5,
        1e-2,
        0.1,
        {"samples": 5_000_000, "hidden": (128, 64), "initial_noise": 0.25, "entropy": 0.002, "reward_scale": 0.02},
        lambda world: (world.qpos[2] > 1.0) & (world.qpos[2] < 2.0),
        place,
        observations=_floating(*sizes),
        probes={"bodies": probe},
        memory=sizes,
        action_limit=0.4,
    )
    rewards = {
        "forward": task.rewards["forward"]._replace(weight=1.25),
        "survive": task.rewards["survive"]._replace(weight=5.0),
        "contact": Reward(lambda world: K.clip(_contact_squares(world), high=10 / 5e-7), -5e-7),
    }
    return task.with_terms(rewards=rewards, resets={"bodies": describe_bodies})


def _running(
    name: str,
    gymnasium: str,
    model: Model,
    substeps: int,
    noise: float,
    effort: float,
    ppo: dict[str, Any],
    healthy: Callable[[World], Scalar] | None = None,
    place: Callable[[World], Scalar] | None = None,
    **fields: Any,
) -> Task:
    """`place` is how far it has come, if that is not `qpos[0]`. A probe must then keep it in `memory["x"]`."""

    def start(world: World) -> None:
        world.qpos = [
            x + shift for x, shift in zip(world.qpos, world.random.uniforms(model.nq, -noise, noise), strict=True)
        ]
        normal = gymnasium in ("Ant-v5", "HalfCheetah-v5")
        world.qvel = [
            world.random.normal(0.0, noise) if normal else world.random.uniform(-noise, noise) for _ in world.qvel
        ]
        world.memory["x"] = [(place or now)(world)]

    def now(world: World) -> Scalar:
        return world.qpos[0]

    def act(world: World) -> Any:
        world.memory["x_before"] = world.memory["x"] if place else [now(world)]
        return world.action

    def speed(world: World) -> Scalar:
        return ((world.memory["x"][0] if place else now(world)) - world.memory["x_before"][0]) / world.dt

    task = Task(
        name=name,
        model=model,
        gymnasium=gymnasium,
        ppo=_PPO | ppo,
        substeps=substeps,
        episode_seconds=1000 * substeps * model.timestep,
        action=act,
        resets={"noise": start},
        rewards={"forward": Reward(speed), "ctrl": Reward(lambda world: dot(world.action, world.action), -effort)},
        measures={"speed": speed},
        **fields | {"memory": {"x": 1, "x_before": 1} | fields.get("memory", {})},
    )
    if healthy is None:
        return task
    rewards = {"survive": Reward(lambda world: K.where(healthy(world), 1.0, 0.0))}
    return task.with_terms(rewards=rewards, terminations={"fall": lambda world: ~healthy(world)})


def _planar(top_speed: float | None) -> dict[str, Any]:
    return {
        "positions": lambda world: world.qpos[1:],
        "velocities": lambda world: [K.clip(x, -top_speed, top_speed) if top_speed else x for x in world.qvel],
    }


def _floating(*remembered: str) -> dict[str, Any]:
    own = {name: lambda world, name=name: world.memory[name] for name in remembered}
    return {"positions": lambda world: world.qpos[2:], "velocities": lambda world: world.qvel, **own}


def _whole(world: World, model: Model) -> MassProperties:
    parts = [world.inertia(link) for link in model.link_names[1:]]
    mass = sum(part.mass for part in parts)
    return MassProperties(mass, sum((part.centre * (part.mass / mass) for part in parts), Vec3()))


def _contact_squares(world: World) -> Scalar:
    return dot(world.memory["contacts"], world.memory["contacts"])


def _all(conditions: Iterable[Scalar]) -> Scalar:
    return functools.reduce(operator.and_, conditions)

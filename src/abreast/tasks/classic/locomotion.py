"""Gymnasium's v5 locomotion environments, with the same observations, rewards and terminations.

Gymnasium reads some quantities from `MjData` after a step, where they describe the state before the last integration.
The ant and the humanoid reproduce that with probes, which keep those quantities in memory.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import abreast.kernel as K
from abreast.env.parts.terms import Reward, Term
from abreast.env.task import Task
from abreast.env.world import ProbedWorld, World
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Condition, Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.tasks.definition import define_task
from abreast.tasks.terms import indicator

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
# With more noise, some seeds flip over and learn to run on their backs.
_HALF_CHEETAH_PPO = _PPO | {"samples": 4_000_000, "discount": 0.97, "entropy": 0.002, "initial_noise": 0.4}
# With a shorter horizon, some seeds learn to leap and fall.
_HOPPER_PPO = _PPO | {"samples": 4_000_000, "discount": 0.995}
_WALKER2D_PPO = _PPO | {"samples": 4_000_000, "entropy": 0.005}
_ANT_PPO = _PPO | {"samples": 5_000_000, "initial_noise": 0.3, "entropy": 0.0, "discount": 0.98}
_HUMANOID_PPO = _PPO | {
    "samples": 5_000_000,
    "hidden": (128, 64),
    "initial_noise": 0.25,
    "entropy": 0.002,
    "reward_scale": 0.02,
}


def half_cheetah(name: str) -> Task:
    """Gymnasium's HalfCheetah-v5."""
    return _running(
        name,
        load("half_cheetah"),
        gymnasium="HalfCheetah-v5",
        substeps=5,
        reset_noise=0.1,
        normal_velocities=True,
        ctrl_cost=0.1,
        observations=_planar_observations(max_speed=None),
    )


def hopper(name: str) -> Task:
    """Gymnasium's Hopper-v5."""

    def healthy(world: World) -> Condition:
        _, height, angle, *joints = world.qpos
        return _all([height > 0.7, abs(angle) < 0.2, *(abs(x) < 100.0 for x in (*joints, *world.qvel))])

    task = _running(
        name,
        load("hopper"),
        gymnasium="Hopper-v5",
        substeps=4,
        reset_noise=5e-3,
        ctrl_cost=1e-3,
        observations=_planar_observations(max_speed=10.0),
    )
    return _with_health(task, healthy)


def walker2d(name: str) -> Task:
    """Gymnasium's Walker2d-v5."""

    def healthy(world: World) -> Condition:
        return _all([world.qpos[1] > 0.8, world.qpos[1] < 2.0, abs(world.qpos[2]) < 1.0])

    task = _running(
        name,
        load("walker2d"),
        gymnasium="Walker2d-v5",
        substeps=4,
        reset_noise=5e-3,
        ctrl_cost=1e-3,
        observations=_planar_observations(max_speed=10.0),
    )
    return _with_health(task, healthy)


def ant(name: str) -> Task:
    """Gymnasium's Ant-v5."""
    model = load("ant")

    def torso_x(world: World) -> Scalar:
        return world.pose("torso").position.x

    def probe(world: ProbedWorld) -> None:
        cfrc_ext = [K.clip(x, -1.0, 1.0) for x in _cfrc_ext(world, model)]
        x = torso_x(world)
        world.memory["contacts"] = cfrc_ext
        world.memory["x"] = [x]

    task = _running(
        name,
        model,
        gymnasium="Ant-v5",
        substeps=5,
        reset_noise=0.1,
        normal_velocities=True,
        ctrl_cost=0.5,
        probed_x=torso_x,
        observations=_floating_observations(["contacts"]),
        probes={"contacts": probe},
        memory={"contacts": 6 * (len(model.link_names) - 1)},
    )
    task = _with_health(task, lambda world: (world.qpos[2] >= 0.2) & (world.qpos[2] <= 1.0))
    return task.with_terms(rewards={"contact": Reward(_squared_contact_forces, -5e-4)})


def humanoid(name: str) -> Task:
    """Gymnasium's Humanoid-v5."""
    model = load("humanoid")
    links = model.link_names[1:]

    def centre_of_mass_x(world: World) -> Scalar:
        return _centre_of_mass(world, model).x

    def remember_bodies(world: World) -> None:
        """Keep MuJoCo's `cinert` and `cvel`: each link's inertia and velocity, about the robot's centre of mass."""
        centre = _centre_of_mass(world, model)
        cinert: list[Scalar] = []
        cvel: list[Scalar] = []
        for link in links:
            mass, first_moment, (x, y, z) = world.inertia(link).moved(Transform(-centre)).about_origin()
            linear, angular = world.velocity(link)
            cinert += [x.x, y.y, z.z, x.y, x.z, y.z, *first_moment, mass]
            cvel += [*angular, *linear.plus_cross(angular, centre - world.pose(link).position)]
        world.memory["inertias"] = cinert
        world.memory["body_velocities"] = cvel

    def probe(world: ProbedWorld) -> None:
        remember_bodies(world)
        world.memory["x"] = [centre_of_mass_x(world)]
        world.memory["torques"] = world.actuated_joint_forces[6:]
        world.memory["contacts"] = _cfrc_ext(world, model)

    memory = {
        "inertias": 10 * len(links),
        "body_velocities": 6 * len(links),
        "torques": model.nv - 6,
        "contacts": 6 * len(links),
    }
    task = _running(
        name,
        model,
        gymnasium="Humanoid-v5",
        substeps=5,
        reset_noise=1e-2,
        ctrl_cost=0.1,
        forward_weight=1.25,
        probed_x=centre_of_mass_x,
        observations=_floating_observations(memory),
        probes={"bodies": probe},
        memory=memory,
        action_limit=0.4,
    )
    task = _with_health(task, lambda world: (world.qpos[2] > 1.0) & (world.qpos[2] < 2.0), weight=5.0)
    contact_cost = 5e-7  # Gymnasium caps the weighted cost at 10.
    contact = Reward(lambda world: K.clip(_squared_contact_forces(world), high=10 / contact_cost), -contact_cost)
    return task.with_terms(rewards={"contact": contact}, resets={"bodies": remember_bodies})


def _running(
    name: str,
    model: Model,
    *,
    substeps: int,
    reset_noise: float,
    ctrl_cost: float,
    forward_weight: float = 1.0,
    normal_velocities: bool = False,
    probed_x: Callable[[World], Scalar] | None = None,
    memory: Mapping[str, int] | None = None,
    **fields: Any,
) -> Task:
    """Return the task of running along x for 1,000 control steps, at a cost for the squared actions.

    Args:
        reset_noise: an episode's first `qpos` and `qvel` are uniform within ± this of the model's.
        normal_velocities: the first `qvel` is normal instead, with `reset_noise` as its standard deviation.
        probed_x: returns the robot's x, if that is not `qpos[0]`. A probe must then keep it in `memory["x"]`.
        fields: any other fields of `Task`.
    """

    def start(world: World) -> None:
        world.qpos = world.qpos + world.random.uniforms(model.nq, -reset_noise, reset_noise)
        if normal_velocities:
            world.qvel = [world.random.normal(0.0, reset_noise) for _ in range(model.nv)]
        else:
            world.qvel = [world.random.uniform(-reset_noise, reset_noise) for _ in range(model.nv)]
        world.memory["x"] = [probed_x(world) if probed_x else world.qpos[0]]

    def latest_x(world: World) -> Scalar:
        return world.memory["x"][0] if probed_x else world.qpos[0]

    def act(world: World) -> K.Vector:
        world.memory["x_before"] = [latest_x(world)]
        return world.action

    def forward_speed(world: World) -> Scalar:
        return (latest_x(world) - world.memory["x_before"][0]) / world.dt

    return Task(
        name=name,
        model=model,
        substeps=substeps,
        episode_seconds=1000 * substeps * model.timestep,
        action=act,
        memory={"x": 1, "x_before": 1, **(memory or {})},
        resets={"noise": start},
        rewards={
            "forward": Reward(forward_speed, forward_weight),
            "ctrl": Reward(lambda world: dot(world.action, world.action), -ctrl_cost),
        },
        measures={"speed": forward_speed},
        **fields,
    )


def _with_health(task: Task, healthy: Callable[[World], Condition], weight: float = 1.0) -> Task:
    """Return the task with a reward for each healthy step, and a termination for an unhealthy one."""
    return task.with_terms(
        rewards={"survive": Reward(lambda world: indicator(healthy(world)), weight)},
        terminations={"fall": lambda world: K.logical_not(healthy(world))},
    )


def _planar_observations(max_speed: float | None) -> dict[str, Term]:
    """Return the observations of a planar robot's state without its x, with velocities clipped to ± `max_speed`."""

    def velocities(world: World) -> Iterable[Scalar]:
        return world.qvel if max_speed is None else [K.clip(x, -max_speed, max_speed) for x in world.qvel]

    return {"positions": lambda world: world.qpos[1:], "velocities": velocities}


def _floating_observations(memories: Iterable[str]) -> dict[str, Term]:
    """Return the observations of a floating robot's state without its x and y, and then of the named memories."""

    def recall(name: str) -> Term:
        return lambda world: world.memory[name]

    return {
        "positions": lambda world: world.qpos[2:],
        "velocities": lambda world: world.qvel,
        **{name: recall(name) for name in memories},
    }


def _centre_of_mass(world: World, model: Model) -> Vec3:
    inertias = [world.inertia(link) for link in model.link_names[1:]]
    total_mass = sum(inertia.mass for inertia in inertias)
    return sum((inertia.centre * (inertia.mass / total_mass) for inertia in inertias), Vec3())


def _cfrc_ext(world: ProbedWorld, model: Model) -> list[Scalar]:
    """Return MuJoCo's `cfrc_ext`, flat: the contact wrench on each link, about the robot's centre of mass."""
    return leaves(world.contact_wrenches(_centre_of_mass(world, model))[1:])


def _squared_contact_forces(world: World) -> Scalar:
    return dot(world.memory["contacts"], world.memory["contacts"])


def _all(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(operator.and_, conditions)


HALF_CHEETAH = define_task(half_cheetah, ppo=_HALF_CHEETAH_PPO)
HOPPER = define_task(hopper, ppo=_HOPPER_PPO)
WALKER2D = define_task(walker2d, ppo=_WALKER2D_PPO)
ANT = define_task(ant, ppo=_ANT_PPO)
HUMANOID = define_task(humanoid, ppo=_HUMANOID_PPO)

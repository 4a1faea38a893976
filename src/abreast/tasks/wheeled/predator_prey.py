"""The task wheeled-predator-prey, in which a team of robots chases a scripted one."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import X
from abreast.kernel import Integer, Scalar
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.terms import indicator
from abreast.tasks.wheeled.arena import TEAM_PPO, TeamConfig, WheeledArena, team_score, wall_repulsion
from abreast.tasks.wheeled.bearings import Bearing, steer

_TAG_RADIUS = 0.25  # metres


@dataclass(frozen=True)
class PredatorPreyConfig(TeamConfig):
    """The settings of wheeled-predator-prey."""

    agents: int = 3
    """The number of predators."""
    prey_speed: float = 0.26
    """The prey's top speed, in m/s. A predator's is 0.2."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.prey_speed <= 1, "prey_speed", self.prey_speed, "above 0 and at most 1")


def predator_prey(name: str, config: PredatorPreyConfig) -> Task:
    """Robots corner a faster one that flees. The score is the seconds for which one of them is within 25 cm of it."""
    arena = WheeledArena(config, config.prey_speed)
    *predator_links, prey_link = arena.links

    def flee(world: World) -> Sequence[Scalar]:
        """Return the prey's action. The walls and the predators repel it, each in inverse proportion to distance."""
        position, rotation = world.pose(prey_link)
        repulsion = wall_repulsion(position) * 0.5
        for link in predator_links:
            away = position - world.pose(link).position
            repulsion += away / away.dot(away)
        direction = rotation.apply_transposed(repulsion.unit(X))
        return steer(direction.x, direction.y)

    def prey_bearing(world: World, predator: Integer) -> Bearing:
        return arena.bearing(world, predator, world.pose(prey_link).position)

    def tagged(world: World) -> Scalar:
        """Return 1 if any predator is within reach of the prey."""
        distances = [prey_bearing(world, predator).distance for predator in range(config.agents)]
        return indicator(functools.reduce(K.minimum, distances) < _TAG_RADIUS)

    def score_after_step(world: World) -> Scalar:
        return team_score(world) + world.dt * tagged(world)

    def update_score(world: World) -> None:
        world.memory["score"] = [score_after_step(world)]

    def observe_prey(world: World) -> list[Sequence[Scalar]]:
        """Return the prey's heading, its velocity and the walls' repulsion of it, in the predator's axes."""
        rotation = arena.pose(world, world.agent).rotation
        prey = world.pose(prey_link)
        vectors = (prey.rotation.x, world.velocity(prey_link).linear, wall_repulsion(prey.position))
        return [rotation.apply_transposed(vector)[:2] for vector in vectors]

    return arena.task(
        name,
        arena.model,
        prey_action=flee,
        memory={"score": 1},
        events={"tally": update_score},
        observations={"target": lambda world: prey_bearing(world, world.agent), "prey": observe_prey},
        rewards={
            "tag": Reward(tagged, 0.5),
            "distance": Reward(lambda world: prey_bearing(world, world.agent).distance, -0.2),
        },
        outcomes={"score": score_after_step},  # Outcomes are taken before the events run.
    )


WHEELED_PREDATOR_PREY = define_task(predator_prey, PredatorPreyConfig(), TEAM_PPO)

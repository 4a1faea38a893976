"""The task wheeled-foraging, in which a team of robots gathers food."""

from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3, X
from abreast.kernel import Integer, Scalar
from abreast.settings import require
from abreast.tasks.definition import define_task
from abreast.tasks.terms import indicator, progress, with_marker
from abreast.tasks.wheeled.arena import TEAM_PPO, TeamConfig, WheeledArena, random_point, team_score
from abreast.tasks.wheeled.bearings import Bearing, bearing_to, nearest_two, select_bearing

# These are in metres. The nest is at the origin.
_PICK_UP_RADIUS = 0.1
_NEST_RADIUS = 0.25
_MAX_STEP_LENGTH = 0.06  # how far a robot can drive in one control step


@dataclass(frozen=True)
class ForagingConfig(TeamConfig):
    """The settings of wheeled-foraging."""

    foods: int = 4
    """The number of pieces of food that lie in the arena at any time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.foods <= 12, "foods", self.foods, "from 2 to 12")


def foraging(name: str, config: ForagingConfig) -> Task:
    """Robots carry food, a piece at a time, to a nest in the middle. The score is the pieces that they bring.

    For each robot, `memory["carrying"]` holds 1 if it has a piece, and `memory["distance"]` holds its distance from
    its target one control step ago.
    """
    arena = WheeledArena(config)
    foods = [f"food{k}" for k in range(config.foods)]
    model = with_marker(arena.model, "nest", [_NEST_RADIUS, 0.002], hue=0.1)
    for food in foods:
        model = with_marker(model, food, [0.03])

    def nearest_foods(world: World, robot: Integer) -> tuple[Bearing, Bearing]:
        pose = arena.pose(world, robot)
        return nearest_two([bearing_to(pose, world.pose(food).position) for food in foods])

    def target(world: World, robot: Integer) -> Bearing:
        """Return the bearing of the nest if the robot carries food, and otherwise that of the nearest food."""
        nest = arena.bearing(world, robot, Vec3())
        food, _ = nearest_foods(world, robot)
        return select_bearing(world.memory["carrying"][robot] > 0, nest, food)

    def respawn(world: World, food: str) -> None:
        """Move a piece of food to a random point, pushed out to at least twice the nest's radius."""
        point = random_point(world)
        world.move(food, point.unit(X) * K.clip(point.norm(), 2 * _NEST_RADIUS))

    def remember_distances(world: World) -> None:
        world.memory["distance"] = [target(world, robot).distance for robot in range(config.agents)]

    def scatter_foods(world: World) -> None:
        for food in foods:
            respawn(world, food)
        remember_distances(world)

    def approach(world: World) -> Scalar:
        """Return the progress toward the target. It is clipped, since a teammate may have just taken that food."""
        gain = progress(world, "distance", target(world, world.agent).distance)
        return K.clip(gain, -_MAX_STEP_LENGTH, _MAX_STEP_LENGTH)

    def deliver_or_pick_up(world: World) -> Scalar:
        """Drop this robot's food if it is in the nest, or pick up a piece in reach. Return 1 if either happened.

        The agents take their turns in order, so two robots never pick up the same piece.
        """
        position = arena.pose(world, world.agent).position
        food_positions = [world.pose(food).position for food in foods]
        loads = world.memory["carrying"]
        old_load = loads[world.agent]
        delivered = (old_load > 0) & (position.norm() < _NEST_RADIUS)
        carrying = (old_load > 0) & ~delivered
        for food, food_position in zip(foods, food_positions, strict=True):
            picked_up = ~carrying & ((food_position - position).norm() < _PICK_UP_RADIUS)
            with K.when(picked_up):
                respawn(world, food)
            carrying = carrying | picked_up
        new_load = indicator(carrying)
        world.memory["carrying"] = [K.where(world.agent == robot, new_load, load) for robot, load in enumerate(loads)]
        world.memory["score"] = [team_score(world) + indicator(delivered)]
        return abs(new_load - old_load)

    return arena.task(
        name,
        model,
        memory={"distance": config.agents, "carrying": config.agents, "score": 1},
        resets={"foods": scatter_foods},
        events={"remember": remember_distances},
        observations={
            "target": lambda world: target(world, world.agent),
            "carrying": lambda world: world.memory["carrying"][world.agent],
            "foods": lambda world: nearest_foods(world, world.agent),
        },
        rewards={"progress": Reward(approach, 5.0), "food": Reward(deliver_or_pick_up)},
        outcomes={"score": team_score},
    )


WHEELED_FORAGING = define_task(foraging, ForagingConfig(), TEAM_PPO)

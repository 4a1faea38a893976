"""wheeled-navigation, wheeled-foraging and wheeled-predator-prey"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.geometry.vector import Vec3, X, choose
from abreast.kernel import Scalar
from abreast.settings import require
from abreast.tasks.terms import SMALL_PPO, progress, with_marker
from abreast.tasks.wheeled.arena import Arena, TeamConfig, by_distance, from_walls, steering

PPO = SMALL_PPO | {"samples": 1_000_000, "worlds": 256, "discount": 0.96, "initial_noise": 0.6}
_REACH, _NEST, _TAG = 0.1, 0.25, 0.25  # metres


@dataclass(frozen=True)
class ForagingConfig(TeamConfig):
    foods: int = 4
    """How many lie about at any time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.foods <= 12, "foods", self.foods, "from 2 to 12")


@dataclass(frozen=True)
class PredatorPreyConfig(TeamConfig):
    agents: int = 3
    prey_speed: float = 0.26
    """In m/s. A predator's is 0.2."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.prey_speed <= 1, "prey_speed", self.prey_speed, "above 0 and at most 1")


def _count(condition: Scalar) -> Scalar:
    return K.where(condition, 1.0, 0.0)


def _score(world: World) -> Scalar:
    return world.memory["score"][0]


def navigation(name: str, config: TeamConfig) -> Task:
    """Each robot drives to one goal after another, among the others. The score is the goals that they reach."""
    arena, team = Arena(config), range(config.agents)
    model = functools.reduce(
        lambda own, k: with_marker(own, f"goal{k}", [_REACH, 0.002], k / len(team)), team, arena.model
    )

    def goal(world: World, number: int) -> Sequence[Scalar]:
        return arena.seen(world, number, world.pose(f"goal{number}").position)

    def renew(world: World, all_of_them: bool = False) -> None:
        for k in team:
            with K.when(all_of_them or goal(world, k)[2] < _REACH):
                world.move(f"goal{k}", arena.anywhere(world))
        world.memory["distance"] = [goal(world, k)[2] for k in team]

    def arrival(world: World) -> Scalar:
        arrived = _count(goal(world, world.agent)[2] < _REACH)
        world.memory["score"] = [_score(world) + arrived]
        return arrived

    return arena.task(
        name,
        model,
        memory={"distance": len(team), "score": 1},
        resets={"goals": functools.partial(renew, all_of_them=True)},
        events={"goals": renew},
        observations={"target": lambda world: goal(world, world.agent)},
        rewards={
            "progress": Reward(lambda world: progress(world, "distance", goal(world, world.agent)[2]), 5.0),
            "arrival": Reward(arrival),
        },
        outcomes={"score": _score},
    )


def foraging(name: str, config: ForagingConfig) -> Task:
    """Robots carry food, a piece at a time, to a nest in the middle. The score is the pieces that they bring."""
    arena, team, foods = Arena(config), range(config.agents), [f"food{k}" for k in range(config.foods)]
    model = with_marker(arena.model, "nest", [_NEST, 0.002], 0.1)
    model = functools.reduce(lambda own, food: with_marker(own, food, [0.03]), foods, model)

    def nearest_foods(world: World, number: int) -> list[Sequence[Scalar]]:
        return by_distance([arena.seen(world, number, world.pose(food).position) for food in foods])[:2]

    def target(world: World, number: int) -> Vec3:
        nest, food = arena.seen(world, number, Vec3()), nearest_foods(world, number)[0]
        return choose(world.memory["carrying"][number] > 0, Vec3(*nest), Vec3(*food))

    def grow(world: World, food: str) -> None:
        place = arena.anywhere(world)
        world.move(food, place.unit(X) * K.clip(place.norm(), 2 * _NEST))

    def remember(world: World) -> None:
        world.memory["distance"] = [target(world, k).z for k in team]

    def start(world: World) -> None:
        for food in foods:
            grow(world, food)
        remember(world)

    def approach(world: World) -> Scalar:
        """Another robot may have just taken its target, so this is bounded by how far it can have driven."""
        return K.clip(progress(world, "distance", target(world, world.agent).z), -0.06, 0.06)

    def handle(world: World) -> Scalar:
        """It drops what it carries in the nest, or picks up what is in reach."""
        k, carrying = world.agent, list(world.memory["carrying"])
        position, before = arena.position(world, k), carrying[k]
        delivered = (before > 0) & (position.norm() < _NEST)
        holding = (before > 0) & ~delivered
        for food in foods:
            taken = ~holding & ((world.pose(food).position - position).norm() < _REACH)
            with K.when(taken):
                grow(world, food)
            holding = holding | taken
        carrying[k] = _count(holding)
        world.memory["carrying"], world.memory["score"] = carrying, [_score(world) + _count(delivered)]
        return abs(carrying[k] - before)

    return arena.task(
        name,
        model,
        memory={"distance": len(team), "carrying": len(team), "score": 1},
        resets={"foods": start},
        events={"remember": remember},
        observations={
            "target": lambda world: target(world, world.agent),
            "carrying": lambda world: world.memory["carrying"][world.agent],
            "foods": lambda world: nearest_foods(world, world.agent),
        },
        rewards={"progress": Reward(approach, 5.0), "food": Reward(handle)},
        outcomes={"score": _score},
    )


def predator_prey(name: str, config: PredatorPreyConfig) -> Task:
    """Robots corner a faster one that flees. The score is the seconds for which one of them is within 25 cm of it."""
    arena, team = Arena(config, config.prey_speed), range(config.agents)

    def flee(world: World) -> Sequence[Scalar]:
        position, axes = world.pose(arena.links[-1])
        aways = (position - arena.position(world, k) for k in team)
        way = axes.apply_transposed(sum((own / own.dot(own) for own in aways), from_walls(position) * 0.5).unit(X))
        return steering(way.x, way.y)

    def prey(world: World, number: int) -> Sequence[Scalar]:
        return arena.seen(world, number, arena.position(world, -1))

    def tagged(world: World) -> Scalar:
        return _count(functools.reduce(K.minimum, [prey(world, k)[2] for k in team]) < _TAG)

    def tally(world: World) -> None:
        world.memory["score"] = [_score(world) + world.dt * tagged(world)]

    def prey_motion(world: World) -> list[Sequence[Scalar]]:
        axes, (position, own) = world.pose(arena.links[world.agent]).rotation, world.pose(arena.links[-1])
        return [
            axes.apply_transposed(x)[:2] for x in (own.x, world.velocity(arena.links[-1]).linear, from_walls(position))
        ]

    return arena.task(
        name,
        arena.model,
        flee,
        memory={"score": 1},
        events={"tally": tally},
        observations={"target": lambda world: prey(world, world.agent), "prey": prey_motion},
        rewards={"tag": Reward(tagged, 0.5), "distance": Reward(lambda world: prey(world, world.agent)[2], -0.2)},
        outcomes={"score": lambda world: _score(world) + world.dt * tagged(world)},
    )

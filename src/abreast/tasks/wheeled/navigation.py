"""The task wheeled-navigation, in which each robot of a team drives to goals of its own."""

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.env.task import Task
from abreast.env.world import World
from abreast.kernel import Condition, Integer, Scalar
from abreast.tasks.definition import define_task
from abreast.tasks.terms import for_agent, indicator, progress, with_marker
from abreast.tasks.wheeled.arena import TEAM_PPO, TeamConfig, WheeledArena, random_point, team_score
from abreast.tasks.wheeled.bearings import Bearing

_GOAL_RADIUS = 0.1  # metres


def navigation(name: str, config: TeamConfig) -> Task:
    """Each robot drives to one goal after another, among the others. The score is the goals that they reach.

    `memory["distance"]` holds each robot's distance from its goal one control step ago.
    """
    arena = WheeledArena(config)
    goals = [f"goal{k}" for k in range(config.agents)]
    model = arena.model
    for robot, goal in enumerate(goals):
        model = with_marker(model, goal, [_GOAL_RADIUS, 0.002], hue=robot / len(goals))

    def goal_bearing(world: World, robot: Integer) -> Bearing:
        return arena.bearing(world, robot, for_agent(robot, world.pose, goals).position)

    def arrived(world: World, robot: Integer) -> Condition:
        return goal_bearing(world, robot).distance < _GOAL_RADIUS

    def remember_distances(world: World) -> None:
        world.memory["distance"] = [goal_bearing(world, robot).distance for robot in range(len(goals))]

    def draw_goals(world: World) -> None:
        for goal in goals:
            world.move(goal, random_point(world))
        remember_distances(world)

    def replace_reached_goals(world: World) -> None:
        # All are tested first, because moving a marker makes the next query trace the kinematics again.
        arrivals = [arrived(world, robot) for robot in range(len(goals))]
        for goal, arrival in zip(goals, arrivals, strict=True):
            with K.when(arrival):
                world.move(goal, random_point(world))
        remember_distances(world)

    def approach(world: World) -> Scalar:
        return progress(world, "distance", goal_bearing(world, world.agent).distance)

    def count_arrival(world: World) -> Scalar:
        """Return 1 if this robot has reached its goal, and add that to the team's score."""
        arrival = indicator(arrived(world, world.agent))
        world.memory["score"] = [team_score(world) + arrival]
        return arrival

    return arena.task(
        name,
        model,
        memory={"distance": config.agents, "score": 1},
        resets={"goals": draw_goals},
        events={"goals": replace_reached_goals},
        observations={"target": lambda world: goal_bearing(world, world.agent)},
        rewards={"progress": Reward(approach, 5.0), "arrival": Reward(count_arrival)},
        outcomes={"score": team_score},
    )


WHEELED_NAVIGATION = define_task(navigation, TeamConfig(), TEAM_PPO)

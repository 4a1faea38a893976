"""Times kinodynamic planning on every course, beside OMPL's control RRT.

OMPL's wheel can only call dynamics through Python. To make that as quick as can be, its callback launches one of our
kernels, which takes the RK4 step and checks the new state.
"""

import sys
import time
from pathlib import Path

import numpy as np
import tyro
from ompl import base, control, util

import abreast as ab
from abreast import kernel as K
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic import course
from abreast.plan.kinodynamic.courses import COURSES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from courses import SYSTEMS, holds


def space_of(kind, limits, *arguments):
    """Returns an OMPL space of the class `kind`, with a (low, high) pair of limits for each dimension."""
    space = kind(*arguments, len(limits))
    bounds = base.RealVectorBounds(len(limits))
    for k, (low, high) in enumerate(limits):
        bounds.setLow(k, low)
        bounds.setHigh(k, high)
    space.setBounds(bounds)
    return space


def ompl_seconds(system, start, problem, limit):
    """Returns the seconds that OMPL's RRT takes, or infinity if it finds no plan within `limit`."""
    size = system.size
    controls = range(len(system.control_limits))
    limits = np.nan_to_num(system.state_limits, posinf=np.pi, neginf=-np.pi).tolist()
    # The kernel's one row holds the state, then the control, then whether the new state is valid.
    numbers = np.ones(size + len(controls) + 1, np.float32)

    def step(field, row):
        new = system.wrapped(
            system.stepped([row[k] for k in range(size)], [row[size + k] for k in controls], system.timestep)
        )
        valid = field.distance(system.point(new), 2 * system.radius) > system.radius
        for k, (x, (low, high)) in enumerate(zip(new, limits, strict=True)):
            row[k] = K.from_lane(x, 0)
            valid = valid & (x >= low) & (x <= high)
        row[len(numbers) - 1] = K.from_lane(valid, 0)

    launch = K.Kernel(step).bind(1, SignedDistanceField.of_scene(problem.scene, K.Cpu()), numbers)
    view = memoryview(numbers)

    def propagate(state, command, _, result):
        numbers[:-1] = state[0:size] + [command[k] for k in controls]
        launch()
        result[0:size] = view[:size].tolist()

    class GoalRegion(base.GoalSampleableRegion):
        def distanceGoal(self, state):
            return float(np.linalg.norm(state[0:3] - problem.goal))

        def sampleGoal(self, state):
            state[0:size] = [*problem.goal, *start[3:]]

        def maxSampleCount(self):
            return 2**30

    space = space_of(base.RealVectorStateSpace, limits)
    setup = control.SimpleSetup(space_of(control.RealVectorControlSpace, system.control_limits.tolist(), space))
    information = setup.getSpaceInformation()
    information.setPropagationStepSize(system.timestep)
    information.setMinMaxControlDuration(1, system.steps)
    setup.setStatePropagator(propagate)
    setup.setStateValidityChecker(lambda _: view[-1] > 0)
    first = space.allocState()
    first[0:size] = list(map(float, start))
    goal = GoalRegion(information)
    goal.setThreshold(0.5)
    setup.setStartState(first)
    setup.setGoal(goal)
    setup.setPlanner(control.RRT(information))
    began = time.perf_counter()
    setup.solve(limit)
    return time.perf_counter() - began if setup.haveExactSolutionPath() else np.inf


def main(problems: int = 20, peer_problems: int = 3, limit: float = 10.0) -> None:
    """Give each planner `limit` seconds for a problem. The ratio is of medians over the problems that both get."""
    util.setLogLevel(util.LOG_NONE)
    print("| System | Course | Solved | Replay holds | Median, ms | OMPL solved | OMPL, ms | Ratio |")
    print("|---" * 8 + "|")
    for name, (make, rest, _) in SYSTEMS.items():
        system = make(course("forest").room)
        planner = ab.KinodynamicPlanner(system)
        for scene in COURSES:
            courses = [course(scene, seed) for seed in range(problems)]
            queries = [([*problem.start, *rest], problem) for problem in courses]
            planner.plan(queries[0][0], courses[0].goal, courses[0].scene)  # The first plan compiles.
            ours = []
            valid_replays = 0
            for start, problem in queries:
                began = time.perf_counter()
                plan = planner.plan(start, problem.goal, problem.scene, timeout=limit)
                ours.append(time.perf_counter() - began if plan.solved else np.inf)
                valid_replays += plan.solved and holds(name, system, start, plan, problem)
            theirs = [ompl_seconds(system, *query, limit) for query in queries[:peer_problems]]
            over = "over " if np.isinf(np.median(theirs)) else ""
            peer_median = min(np.median(theirs), limit)
            ratio = peer_median / np.median(ours[:peer_problems])
            our_cells = f"{np.isfinite(ours).sum()}/{problems} | {valid_replays} | {1000 * np.median(ours):.1f}"
            peer_cells = f"{np.isfinite(theirs).sum()}/{len(theirs)} | {over}{1000 * peer_median:,.0f}"
            print(f"| {name} | {scene} | {our_cells} | {peer_cells} | {over}{ratio:,.0f}× |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)

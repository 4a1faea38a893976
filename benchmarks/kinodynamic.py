"""Kinodynamic planning on every course, beside OMPL's control RRT.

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


def space_of(kind, limits, *first):
    space, bounds = kind(*first, len(limits)), base.RealVectorBounds(len(limits))
    for k, (low, high) in enumerate(limits):
        bounds.setLow(k, low)
        bounds.setHigh(k, high)
    space.setBounds(bounds)
    return space


def ompl_seconds(system, start, problem, limit):
    """Infinite if it finds nothing in time."""
    size, controls = system.size, range(len(system.control_limits))
    limits = np.nan_to_num(system.state_limits, posinf=np.pi, neginf=-np.pi).tolist()
    numbers = np.ones(size + len(controls) + 1, np.float32)

    def step(field, row):
        new = system.wrapped(
            system.stepped([row[k] for k in range(size)], [row[size + k] for k in controls], system.timestep)
        )
        valid = field.distance(system.point(new), 2 * system.radius) > system.radius
        for k, (x, (low, high)) in enumerate(zip(new, limits, strict=True)):
            row[k], valid = K.from_lane(x, 0), valid & (x >= low) & (x <= high)
        row[len(numbers) - 1] = K.from_lane(valid, 0)

    launch, view = (
        K.Kernel(step).bind(1, SignedDistanceField.of_scene(problem.scene, K.Cpu()), numbers),
        memoryview(numbers),
    )

    def propagate(state, held, _, result):
        numbers[:-1] = state[0:size] + [held[k] for k in controls]
        launch()
        result[0:size] = view[:size].tolist()

    class Goal(base.GoalSampleableRegion):
        def distanceGoal(self, state):
            return float(np.linalg.norm(state[0:3] - problem.goal))

        def sampleGoal(self, state):
            state[0:size] = [*problem.goal, *start[3:]]

        def maxSampleCount(self):
            return 2**30

    space = space_of(base.RealVectorStateSpace, limits)
    setup = control.SimpleSetup(space_of(control.RealVectorControlSpace, system.control_limits.tolist(), space))
    information, first = setup.getSpaceInformation(), space.allocState()
    information.setPropagationStepSize(system.timestep)
    information.setMinMaxControlDuration(1, system.steps)
    setup.setStatePropagator(propagate)
    setup.setStateValidityChecker(lambda _: view[-1] > 0)
    first[0:size], goal = list(map(float, start)), Goal(information)
    goal.setThreshold(0.5)
    setup.setStartState(first)
    setup.setGoal(goal)
    setup.setPlanner(control.RRT(information))
    began = time.perf_counter()
    setup.solve(limit)
    return time.perf_counter() - began if setup.haveExactSolutionPath() else np.inf


def main(problems: int = 20, peer_problems: int = 3, limit: float = 10.0) -> None:
    """Each planner has `limit` seconds for a problem. The ratio is of medians over those that both were given."""
    util.setLogLevel(util.LOG_NONE)
    print("| System | Course | Solved | Replay holds | Median, ms | OMPL solved | OMPL, ms | Ratio |")
    print("|---" * 8 + "|")
    for name, (make, rest, _) in SYSTEMS.items():
        planner = ab.KinodynamicPlanner(system := make(course("forest").room))
        for scene in COURSES:
            queries = [([*own.start, *rest], own) for own in (course(scene, seed) for seed in range(problems))]
            planner.plan(queries[0][0], queries[0][1].goal, queries[0][1].scene)
            ours, held = [], 0
            for start, own in queries:
                began = time.perf_counter()
                plan = planner.plan(start, own.goal, own.scene, timeout=limit)
                ours.append(time.perf_counter() - began if plan.solved else np.inf)
                held += plan.solved and holds(name, system, start, plan, own)
            theirs = [ompl_seconds(system, *query, limit) for query in queries[:peer_problems]]
            over, peer = "over " * bool(np.isinf(np.median(theirs))), min(np.median(theirs), limit)
            ratio = peer / np.median(ours[:peer_problems])
            own_part = f"{np.isfinite(ours).sum()}/{problems} | {held} | {1000 * np.median(ours):.1f}"
            peer_part = f"{np.isfinite(theirs).sum()}/{len(theirs)} | {over}{1000 * peer:,.0f}"
            print(
                f"| {name} | {scene} | {own_part} | {peer_part} | {over}{ratio:,.0f}× |",
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)

"""Turning a query's goal into the configurations that a search can head for."""

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.model import Model
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraints import state_constraints
from abreast.plan.failure_reasons import FailureReasons
from abreast.plan.goals import JointGoal, PoseGoal, ToolTarget, alternatives, target_row
from abreast.plan.ik.solver import IK
from abreast.plan.query import PlanningQuery
from abreast.plan.sampling.buffers import MAX_ENDS
from abreast.plan.sampling.launch import SearchLauncher
from abreast.plan.scene import Scene

_SOLUTIONS_PER_POSE = 12


class GoalResolver:
    """Finds goal configurations, by inverse kinematics where a goal is a pose. The caller has loaded the scene."""

    def __init__(
        self, model: Model, collisions: CollisionWorld, searches: SearchLauncher, reasons: FailureReasons
    ) -> None:
        self._model = model
        self._collisions = collisions
        self._searches = searches
        self._reasons = reasons
        self._joints = collisions.joints
        self._shape = (self._joints.size,)
        self._continuous = np.flatnonzero(searches.is_continuous).tolist()
        self._solvers: dict[tuple[str, ...], IK] = {}

    def solver(self, tools: tuple[str, ...]) -> IK:
        """Returns the IK solver for those tools, which shares the planner's collision model."""
        if tools not in self._solvers:
            collisions = self._collisions
            self._solvers[tools] = IK(self._model, tools, self._joints.names, collisions.device, _collisions=collisions)
        return self._solvers[tools]

    def checked_states(self, name: str, q: ArrayLike, single: bool = False) -> np.ndarray:
        """Returns the argument called `name` as one configuration, or as rows of them unless `single`."""
        states = finite_array(name, q)
        if states.shape[-1:] != self._shape or states.ndim > (1 if single else 2):
            raise AbreastError(
                f"{name} needs {'' if single else 'rows of '}{self._joints.describe()}, but has shape {states.shape}."
            )
        return states

    def ends(self, query: PlanningQuery) -> np.ndarray | str:
        """Returns the start and then the goals as rows, or the reason that no goal can be reached.

        A continuous joint is given the value that takes it the short way round from the start.
        """
        ends = self._start_and_one_goal(query)
        if ends is None:
            start = self.checked_states("start", query.start, single=True)
            goals = self._goal_states(query, start)
            if isinstance(goals, str):
                return goals
            if not 0 < len(goals) < MAX_ENDS:
                raise AbreastError(f"A query takes from 1 to {MAX_ENDS - 1} goals, not {len(goals)}.")
            ends = np.vstack([start, goals])
        for k in self._continuous:
            ends[1:, k] -= 2 * np.pi * np.round((ends[1:, k] - ends[0, k]) / (2 * np.pi))
        return ends

    def _start_and_one_goal(self, query: PlanningQuery) -> np.ndarray | None:
        """Returns the ends of the commonest query without the usual checks, which would show in a quick plan."""
        if type(query.goal) is not JointGoal:
            return None
        q = query.goal.q
        if type(q) is list and len(q) == 1 and type(q[0]) is list:
            q = q[0]
        try:
            ends = np.array((query.start, q), float)
        except (TypeError, ValueError):
            return None
        return ends if ends.shape[1:] == self._shape else None

    def _goal_states(self, query: PlanningQuery, start: np.ndarray) -> np.ndarray | str:
        members = alternatives(query.goal)
        solutions_kept = max((MAX_ENDS - 1) // len(members), 1)
        states = []
        reasons = []
        for member in members:
            if isinstance(member, JointGoal):
                states.append(np.atleast_2d(self.checked_states("goal", member.q)))
            elif isinstance(member, PoseGoal):
                solutions = self._ik_solutions(query, start, member)
                if isinstance(solutions, str):
                    reasons.append(solutions)
                else:
                    states.append(solutions[:solutions_kept])
        if states:
            return np.concatenate(states)
        return (
            reasons[0] if len(members) == 1 else f"No goal can be reached. This is why the first cannot. {reasons[0]}"
        )

    def _ik_solutions(self, query: PlanningQuery, start: np.ndarray, goal: PoseGoal) -> np.ndarray | str:
        """Returns valid configurations that reach the poses, the nearest to the start first, or why there are none."""
        solver = self.solver(tuple(goal.poses))
        if any(target_row(pose).ndim != 1 for pose in goal.poses.values()):
            raise AbreastError(
                "A goal has one pose for each tool. To choose among poses, pass an ab.GoalSet. "
                "For several queries, call plan_batch()."
            )
        # The same target many times over, each from another posture, gives solutions on several branches.
        targets = PoseGoal({tool: _repeated(pose) for tool, pose in goal.poses.items()})
        noise = np.random.default_rng(query.seed).normal(size=(_SOLUTIONS_PER_POSE, len(start)))
        postures = start + np.linspace(0, 1, _SOLUTIONS_PER_POSE)[:, None] * noise
        scene = Scene() if query.scene is None else query.scene
        constraints = state_constraints(query.constraints)
        result = solver.solve(
            targets, scene, query.seed, hold=query.hold, near=postures, thorough=False, constraints=constraints
        )
        if result.solved.any():
            solutions = result.q[result.solved]
            return solutions[np.argsort(np.linalg.norm(solutions - start, axis=1), kind="stable")]

        # Solving again without the scene, and then without the constraints, shows what stands in the way.
        result = solver.solve(targets, None, query.seed, hold=query.hold, constraints=constraints)
        if result.solved.any():
            solutions = result.q[result.solved]
            faults = self._searches.faults_of(solutions)
            valid = faults[:, 0] == NO_COLLISION
            if valid.any():
                return solutions[valid]
            return f"The goal pose was reached only in collision: {self._reasons.fault(solutions[0], *faults[0])}"
        if constraints:
            result = solver.solve(targets, None, query.seed, hold=query.hold)
            if result.solved.any():
                return f"The goal pose was reached only by violating {' or '.join(map(str, constraints))}."
        metres, radians = result.error[result.error.sum(1).argmin()]
        miss = f"{1000 * metres:.1f} mm and {radians:.3f} rad"
        return f"The goal pose is out of reach: the nearest that was found is {miss} from it."


def _repeated(target: ToolTarget) -> ToolTarget:
    positions = np.tile(target_row(target)[:3], (_SOLUTIONS_PER_POSE, 1))
    return Pose(positions, target.wxyz) if isinstance(target, Pose) else positions

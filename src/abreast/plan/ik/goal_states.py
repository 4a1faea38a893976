"""Turning a query's goal into the configurations that a search can head for."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_array
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.model.model import Model
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraint_values import ConstraintEvaluator
from abreast.plan.constraints import state_constraints
from abreast.plan.failure_reasons import FailureReasons
from abreast.plan.goals import JointGoal, PoseGoal, alternatives, target_rows
from abreast.plan.ik.launch import DISTANCE, IS_SOLVED, IkProblem
from abreast.plan.ik.solver import IK
from abreast.plan.query import GoalStates, PlanningQuery
from abreast.plan.sampling.buffers import MAX_ENDS
from abreast.plan.sampling.launch import SearchLauncher
from abreast.plan.scene import Scene

_LARGEST_ADJUSTMENT = 0.2
_REGION_SAMPLES = 1000
_SOLUTIONS_PER_POSE = 12
_SOLUTIONS_PER_SET = 48  # A set in which fewer poses can be reached gets several solutions for each.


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
        self._ranges = np.array([placed.joint.limits for placed in self._joints.joints]).T
        self._continuous = np.flatnonzero(searches.is_continuous).tolist()
        self.evaluator = ConstraintEvaluator(self._joints)
        self._solvers: dict[tuple[str, ...], IK] = {}

    def solver(self, tools: tuple[str, ...]) -> IK:
        """Returns the IK solver for those tools, which shares the planner's collision model."""
        if tools not in self._solvers:
            collisions = self._collisions
            self._solvers[tools] = IK(self._model, tools, self._joints.names, collisions.device, _collisions=collisions)
            self._solvers[tools].launcher.evaluator = self.evaluator  # Each function is then compiled once.
        return self._solvers[tools]

    def checked_states(self, name: str, q: ArrayLike, single: bool = False) -> np.ndarray:
        """Returns the argument called `name` as one configuration, or as rows of them unless `single`."""
        if type(q) is dict:
            raise AbreastError(
                f"{name} is a list of positions, not a dict. Pass [positions[name] for name in planner.joint_names]."
            )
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
            ends = np.vstack([start, goals])
        for k in self._continuous:
            ends[1:, k] -= 2 * np.pi * np.round((ends[1:, k] - ends[0, k]) / (2 * np.pi))
        return ends

    def _start_and_one_goal(self, query: PlanningQuery) -> np.ndarray | None:
        """Returns the ends of the commonest query without the usual checks, which would show in a quick plan."""
        if type(query.goal) is not JointGoal or query.goal.tolerance is not None:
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
        """Returns configurations that reach the goals, and notes in the query which goal each of them reaches."""
        members = alternatives(query.goal)
        targets = {member: _targets_of(member) for member in members if isinstance(member, PoseGoal)}
        poses_in_all = sum(map(len, targets.values()))
        given: list[GoalStates] = []
        solved: list[GoalStates] = []
        first_index = 0
        for member in members:
            if isinstance(member, PoseGoal):
                found = self._ik_solutions(query, start, member, targets[member], poses_in_all)
                solved.append(GoalStates(found.states, first_index + found.indices))
                first_index += len(targets[member])
            elif isinstance(member, JointGoal):
                rows = np.atleast_2d(self.checked_states("goal", member.q))
                states = rows if member.tolerance is None else self._within_tolerance(query, rows, member.tolerance)
                given.append(GoalStates(states, first_index + np.arange(len(rows))))
                first_index += len(rows)
        count = sum(len(found.states) for found in given)
        if count >= MAX_ENDS or not (count or solved):
            raise AbreastError(f"A query takes from 1 to {MAX_ENDS - 1} goals, not {count}.")
        if solved:
            given.append(GoalStates.joined(solved).nearest(start, MAX_ENDS - 1 - count))
        found = GoalStates.joined(given)
        if not len(found.states):
            if not poses_in_all:
                return "The set of goal poses is empty."
            last_try = self._last_try(query, [member for member in members if isinstance(member, PoseGoal)])
            if isinstance(last_try, str):
                held = self._joints.held_values(query.hold)
                violation = self.evaluator.violation(state_constraints(query.constraints), start[None], held)
                return f"At the start, {violation[1]}" if violation else last_try
            found = last_try
        if query.found_goals is not None:
            query.found_goals.append(found)
        return found.states

    def _within_tolerance(self, query: PlanningQuery, rows: np.ndarray, tolerance: ArrayLike) -> np.ndarray:
        """Replaces each row that is not valid by a valid state within the tolerance, if sampling finds one."""
        widths = finite_array("tolerance", tolerance)
        if widths.shape not in ((), self._shape, (2, *self._shape)) or (widths < 0).any():
            raise AbreastError(
                f"A JointGoal's tolerance is one number of zero or more, {self._joints.describe()}, or two such rows."
            )
        below, above = np.broadcast_to(widths, (2, *self._shape))
        # The samples spread outward, so that the first valid one is near.
        draws = np.random.default_rng(query.seed).uniform(-below, above, (_REGION_SAMPLES, *self._shape))
        offsets = np.linspace(0, 2, _REGION_SAMPLES).clip(max=1)[:, None] * draws
        constraints = state_constraints(query.constraints)
        held = self._joints.held_values(query.hold)
        states = rows.copy()
        for k in range(len(rows)):
            for samples in (
                rows[k : k + 1],
                (rows[k] + offsets).clip(*self._ranges).clip(rows[k] - below, rows[k] + above),
            ):
                valid = self._searches.faults_of(samples)[:, 0] == NO_COLLISION
                valid &= self.evaluator.satisfied(constraints, samples, held)
                if valid.any():
                    states[k] = samples[valid.argmax()]
                    break
        return states

    def meeting_constraints(self, query: PlanningQuery, q: np.ndarray, link: str, pose: Pose) -> np.ndarray:
        """Returns a configuration near `q` that meets the state constraints with a link at a pose, or else `q`.

        When one arm lifts what two are holding, this makes the other arm follow.
        """
        constraints = state_constraints(query.constraints)
        if self.evaluator.satisfied(constraints, q[None], self._joints.held_values(query.hold)).all():
            return q
        result = self.solver((link,)).solve(pose, near=q, hold=query.hold, thorough=False, constraints=constraints)
        return result.q if result.solved and abs(result.q - q).max() < _LARGEST_ADJUSTMENT else q

    def _solve(
        self, query: PlanningQuery, goal: PoseGoal, targets: np.ndarray, postures: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns a configuration for each target, whether that is a solution, and its errors."""
        problem = IkProblem(
            query.scene, query.hold, query.seed, state_constraints(query.constraints), postures is not None
        )
        low, high = self._ranges
        near = np.zeros((len(targets), len(low))) if postures is None else postures.clip(low, high)
        results = self.solver(tuple(goal.poses)).launcher.solve(goal, targets, near, problem)
        return results[:, :DISTANCE].clip(low, high), results[:, IS_SOLVED] > 0, results[:, DISTANCE:IS_SOLVED]

    def _ik_solutions(
        self, query: PlanningQuery, start: np.ndarray, goal: PoseGoal, targets: np.ndarray, poses_in_all: int
    ) -> GoalStates:
        """Returns valid configurations that reach any of the goal's targets."""
        if query.scene is None:
            query = query._replace(scene=Scene())
        rows = np.arange(len(targets))
        copies = _SOLUTIONS_PER_POSE
        screened = []
        if poses_in_all > 1:  # Failing takes IK far longer than succeeding, so each pose is first tried only once.
            q, solved, _ = self._solve(query, goal, targets, start[None].repeat(len(rows), 0))
            screened.append(GoalStates(q[solved], rows[solved]))
            share = len(rows) / poses_in_all
            rows = rows[solved] if solved.any() else rows
            copies = min(int(share * _SOLUTIONS_PER_SET / max(len(rows), 1)), _SOLUTIONS_PER_POSE)
            if copies < 2:
                return screened[0]
        # The same target many times over, each from another posture, gives solutions on several branches.
        noise = np.random.default_rng(query.seed).normal(size=(copies, len(start)))
        postures = (start + np.arange(copies)[:, None] / (copies - 1) * noise)[len(screened) :]
        repeated = rows.repeat(len(postures))
        q, solved, _ = self._solve(query, goal, targets[repeated], postures[np.arange(len(repeated)) % len(postures)])
        return GoalStates.joined([*screened, GoalStates(q[solved], repeated[solved])])

    def _last_try(self, query: PlanningQuery, goals: list[PoseGoal]) -> GoalStates | str:
        """Solves again without the scene, and then without the constraints, to show what stands in the way.

        If that happens to find valid configurations, it returns them in place of a reason.
        """
        count = sum(len(_targets_of(goal)) for goal in goals)
        copies = max(_SOLUTIONS_PER_POSE // count, 1)

        def attempts(query: PlanningQuery) -> Iterator[np.ndarray]:
            results = [self._solve(query, goal, _targets_of(goal).repeat(copies, 0), None) for goal in goals]
            return map(np.concatenate, zip(*results, strict=True))

        def subject(attempt: np.integer) -> str:
            if count == 1:
                return "The goal pose"
            return f"None of the {count} goal poses can be reached. Pose {attempt // copies}"

        query = query._replace(scene=None)
        q, solved, errors = attempts(query)
        if len(rows := np.flatnonzero(solved)):
            faults = self._searches.faults_of(q[rows])
            if len(valid := rows[faults[:, 0] == NO_COLLISION][: MAX_ENDS - 1]):
                return GoalStates(q[valid], valid // copies)
            return f"{subject(rows[0])} was reached only in collision: {self._reasons.fault(q[rows[0]], *faults[0])}"
        if constraints := state_constraints(query.constraints):
            q, solved, errors = attempts(query._replace(constraints=()))
            if solved.any():
                # A constraint is to blame if no solution for that pose meets it. Otherwise they conflict together.
                states = q[solved & (np.arange(len(q)) // copies == solved.argmax() // copies)]
                held = self._joints.held_values(query.hold)
                blamed = [each for each in constraints if not self.evaluator.satisfied([each], states, held).any()]
                names = " or ".join(map(str, blamed or constraints))
                return f"{subject(solved.argmax())} was reached only by violating {names}."
        nearest = errors.sum(1).argmin()
        miss = f"{1000 * errors[nearest, 0]:.1f} mm and {errors[nearest, 1]:.3f} rad"
        return f"{subject(nearest)} is out of reach: the nearest that was found is {miss} from it."


def _targets_of(goal: PoseGoal) -> np.ndarray:
    """Returns a row of targets for each of the goal's alternatives."""
    rows = target_rows(goal, list(goal.poses))
    if rows.ndim > 2:
        raise AbreastError(
            f"A goal has one pose or a row of poses, not {rows.shape[:-1]}. For many queries, call plan_batch()."
        )
    return rows.reshape(-1, rows.shape[-1])

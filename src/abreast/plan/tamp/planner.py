"""`ab.TaskPlanner`: what to pick and place, how to grasp it and where to put it, and the moves between."""

import functools
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.plan.collision.world import CollisionWorld, Exemptions
from abreast.plan.ik.solver import IK
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene, checked_scene
from abreast.plan.tamp.candidates import UNPLACED, CandidateOptimiser, Candidates, SkeletonTables
from abreast.plan.tamp.fingers import Fingers
from abreast.plan.tamp.layout import BoxedItem, ProblemTables, problem_tables
from abreast.plan.tamp.problem import Gripper, Item, Surface
from abreast.plan.tamp.refinement import PickAndPlaceProblem, ScheduleBuilder
from abreast.plan.tamp.schedule import Schedule
from abreast.plan.tamp.skeletons import MAX_ACTIONS, Skeleton, SkeletonQueue, placements_before

_CANDIDATES_CHECKED = 12  # of each attempt, at most
_GRACE_SECONDS = 5.0  # after the timeout, to finish checking those
_FORGIVABLE_VIOLATION = 0.002  # in metres. The exact checks may yet accept such a candidate.
_MOVE_OPTIONS = ("dt", "max_velocity", "max_acceleration", "max_jerk", "max_torque", "limits", "speed_scale", "seeds")


class TaskPlanner:
    """Plans picks and places for the arm of a `Planner`, whose joints must leave out the gripper's."""

    def __init__(self, planner: Planner, gripper: Gripper) -> None:
        if not isinstance(planner, Planner) or not isinstance(gripper, Gripper):
            raise AbreastError("TaskPlanner takes an ab.Planner and an ab.Gripper.")
        self.planner = planner
        self.gripper = gripper
        model = planner.model
        self._joints = JointSet(model, planner.joint_names)
        unplanned = [placed.joint.name for placed in self._joints.held]
        if gripper.joint not in unplanned:
            raise AbreastError(
                f"{unknown_name('unplanned joint', gripper.joint, unplanned)} Leave the gripper out of joints=."
            )
        self._fingers = Fingers(model, gripper)
        self._collisions = CollisionWorld(model, self._joints, planner.device, Exemptions(planner.ignored_pairs, {}))
        self._ik = IK(model, gripper.tool, planner.joint_names, planner.device)
        optimiser = functools.partial(CandidateOptimiser, self._joints, model.tree.frame(gripper.tool), gripper.joint)
        self._kernel = K.Kernel(lambda *arguments: optimiser(*arguments).run(), groups=True)

    def solve(
        self,
        start: ArrayLike,
        items: Sequence[Item],
        surfaces: Sequence[Surface],
        goal: Mapping[str, str],
        scene: Scene | None = None,
        hold: Hold = None,
        timeout: float = 30.0,
        seed: int = 0,
        *,
        candidates: int = 1024,
        steps: int = 300,
        stroke: float = 0.06,
        **options: Any,
    ) -> Schedule:
        """Returns a schedule of moves that puts the items on their goals' surfaces, and ends back at the start.

        Args:
            goal: the surface for each item that has one. Any item may be put on any surface to clear the way.
            scene: what stays where it is, the tables under the surfaces included.
            timeout: in seconds. No new candidates are tried after it.
            candidates: how many are optimised at once.
            steps: of descent for the placements. With none, they stay as they were sampled.
            stroke: the length in metres of the straight line to and from each pick and place.
            options: the limits, `dt` and `seeds`, for `Planner.move`.
        """
        if unknown := [name for name in options if name not in _MOVE_OPTIONS]:
            raise unknown_name("option", unknown[0], _MOVE_OPTIONS)
        timeout = positive_number("timeout", timeout)
        steps = whole_number("steps", steps, 0, 10**6)
        groups = -(-whole_number("candidates", candidates, 1, 2**20) // self.planner.device.lanes(K.float32))
        goal_surfaces = _numbered_goal(items, surfaces, goal)
        self._joints.held_values(hold)  # This refuses a hold that the robot cannot take.
        problem = PickAndPlaceProblem(
            start=np.array(finite_vector("start", start, self._joints.size)),
            items=[BoxedItem(item, self.gripper) for item in items],
            surfaces=surfaces,
            scene=checked_scene(scene),
            hold=dict(hold or {}),
            stroke=positive_number("stroke", stroke),
            seed=whole_number("seed", seed, 0),
            move_options=options,
        )
        builder = ScheduleBuilder(self.planner, self.gripper, self._fingers, self._ik, problem)
        if reason := builder.why_start_is_invalid():
            return Schedule(False, (), problem.initial_poses, reason)
        misplaced = [k for k, surface in goal_surfaces.items() if not problem.items[k].rests_on(surfaces[surface])]
        movable = {k for k, item in enumerate(problem.items) if item.grasps}
        if stuck := [items[k].name for k in misplaced if k not in movable]:
            reason = f"No grasp of {stuck[0]!r} fits the gripper's {self.gripper.opening:g} m. Give it grasps=."
            return Schedule(False, (), problem.initial_poses, reason)
        if len(misplaced) > MAX_ACTIONS:
            raise AbreastError(f"A plan can move {MAX_ACTIONS} items at most, not {len(misplaced)}. Split the goal.")
        if not misplaced:
            return Schedule(True, (), problem.initial_poses, "")
        skeletons = SkeletonQueue(goal_surfaces, misplaced, len(surfaces), movable)
        return self._search(problem, builder, skeletons, groups, steps, timeout)

    def _search(
        self,
        problem: PickAndPlaceProblem,
        builder: ScheduleBuilder,
        skeletons: SkeletonQueue,
        groups: int,
        steps: int,
        timeout: float,
    ) -> Schedule:
        """Optimises candidates for one skeleton after another, until one has a schedule or time runs out."""
        tables = problem_tables(problem.items, problem.surfaces, self._fingers.position, self.planner.device)
        names = [boxed.item.name for boxed in problem.items]
        deadline = math.inf
        nearest_failure = math.inf, ""  # its violation, and its reason
        for attempt in itertools.count():
            skeleton = skeletons.take()
            candidates = self._optimised(problem, tables, skeleton, groups, steps, attempt)
            # The clock starts after the first launch, which may compile.
            deadline = min(deadline, time.perf_counter() + timeout)
            start = np.broadcast_to(problem.start, candidates.q[:, :1].shape)
            travel = np.linalg.norm(np.diff(candidates.q, axis=1, prepend=start), axis=2).sum(1)
            ranking = np.argsort(candidates.violations + 1e-5 * travel)
            for k in ranking[:_CANDIDATES_CHECKED]:
                if candidates.violations[k] < _FORGIVABLE_VIOLATION and time.perf_counter() < deadline + _GRACE_SECONDS:
                    outcome = builder.schedule(skeleton, candidates.placements[k], candidates.q[k])
                    if isinstance(outcome, Schedule):
                        return outcome
                    nearest_failure = -1.0, f"The best candidates failed their exact checks. {outcome}"

            violation = float(candidates.violations[ranking[0]])
            arm_was_tried = violation < UNPLACED
            if arm_was_tried:
                reason = "The arm reached no candidate without touching something."
            else:
                reason = "No placements were found that fit."
            blames = candidates.blames[ranking[:4]].min(0)  # An item is blamed only if it blocks all of the best four.
            if blames.max() > 0:
                action, item = divmod(int(blames.argmax()), len(names))
                skeletons.blame(skeleton, action, item, blocks_arm=arm_was_tried)
                reason += f" {names[item]!r} is in the way of {names[skeleton[action][0]]!r}."
            nearest_failure = min(nearest_failure, (violation, reason))
            if time.perf_counter() >= deadline:
                break
        return Schedule(False, (), problem.initial_poses, f"Time ran out after {timeout:g} s. {nearest_failure[1]}")

    def _optimised(
        self,
        problem: PickAndPlaceProblem,
        tables: ProblemTables,
        skeleton: Skeleton,
        groups: int,
        steps: int,
        attempt: int,
    ) -> Candidates:
        """Launches the optimiser on one skeleton, and returns its results as NumPy arrays."""
        device = self.planner.device
        collisions = self._collisions
        collisions.load(problem.scene, problem.hold)
        actions, items = len(skeleton), len(problem.items)
        count = groups * device.lanes(K.float32)
        shapes = (), (actions, 5), (2 * actions, self._joints.size), (actions * items,)
        results = Candidates(*(K.Batch(count, shape, K.float32, device).array for shape in shapes))
        skeleton_tables = SkeletonTables(
            device.asarray(np.array(skeleton, np.int32)), device.asarray(placements_before(skeleton, items))
        )
        start = device.asarray(problem.start.astype(np.float32))
        arguments = tables, results, skeleton_tables, start, steps, problem.seed, attempt
        self._kernel.launch(groups, collisions.tables, collisions.spheres, *arguments, device=device)
        return Candidates(*map(device.to_numpy, results))


def _numbers_by_name(argument: str, values: Sequence[Item | Surface], kind: type) -> dict[str, int]:
    if not isinstance(values, (list, tuple)) or not all(isinstance(value, kind) for value in values):
        raise AbreastError(f"{argument} must be a list of ab.{kind.__name__}.")
    numbers = {value.name: k for k, value in enumerate(values)}
    if len(numbers) < len(values):
        raise AbreastError(f"Two {argument} have the same name. Give each its own.")
    return numbers


def _numbered_goal(items: Sequence[Item], surfaces: Sequence[Surface], goal: Mapping[str, str]) -> dict[int, int]:
    """Checks the goal, and returns it with the items and surfaces as indices into their lists."""
    item_numbers = _numbers_by_name("items", items, Item)
    surface_numbers = _numbers_by_name("surfaces", surfaces, Surface)
    if not isinstance(goal, Mapping):
        raise AbreastError(f'goal names a surface for each item, as in {{"cup": "tray"}}, not {goal!r}.')
    for item, surface in goal.items():
        if not isinstance(item, str) or item not in item_numbers:
            raise unknown_name("item", item, item_numbers)
        if not isinstance(surface, str) or surface not in surface_numbers:
            raise unknown_name("surface", surface, surface_numbers)
    return {item_numbers[item]: surface_numbers[surface] for item, surface in goal.items()}

"""`ab.TaskPlanner`: what to pick and place, how, and the moves between."""

import copy
import functools
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_vector, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.plan.collision.world import CollisionWorld, Exemptions
from abreast.plan.ik.solver import IK
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene, checked_scene
from abreast.plan.tamp.candidates import MAX_ACTIONS, UNPLACED, Candidates, Optimiser, Skeleton
from abreast.plan.tamp.fingers import Fingers
from abreast.plan.tamp.layout import FINGER_GAP, Piece, Things, things_of, turned
from abreast.plan.tamp.schedule import Schedule, Step, joined
from abreast.plan.tamp.skeletons import Actions, Skeletons, stands_of
from abreast.plan.tamp.things import Gripper, Item, Surface

_HOVER = 0.002  # An item is carried from this far above its support, and let go there.
_CHECKED = 12  # candidates of a round, at most
_GRACE = 5.0  # seconds after the timeout, to finish with those
_NEAR_ENOUGH = 0.002  # a miss that the exact checks may yet forgive
_MOVE_SECONDS = 0.3
_MOVE_OPTIONS = ("dt", "max_velocity", "max_acceleration", "max_jerk", "max_torque", "limits", "speed_scale", "seeds")


class _Problem(NamedTuple):
    start: np.ndarray
    pieces: list[Piece]
    surfaces: Sequence[Surface]
    scene: Scene
    hold: dict[str, Any]
    stroke: float
    options: dict[str, Any]


class _Transfer(NamedTuple):
    item: Item
    T_item_tool: Pose
    holds: list[dict[str, Any]]  # with the fingers open, and closed on it
    q: np.ndarray  # to grasp it, to hover with it, to let it go, and to be clear of it
    poses: tuple[Pose, Pose]  # before and after
    scenes: tuple[Scene, Scene]


class TaskPlanner:
    """For the arm of a `Planner`, whose joints must leave out the gripper's."""

    def __init__(self, planner: Planner, gripper: Gripper) -> None:
        if not isinstance(planner, Planner) or not isinstance(gripper, Gripper):
            raise AbreastError("TaskPlanner takes an ab.Planner and an ab.Gripper.")
        self.planner, self.gripper, model = planner, gripper, planner.model
        self._joints, tree = JointSet(model, planner.joint_names), model.tree
        if gripper.joint not in (held := {placed.joint.name: placed.joint for placed in self._joints.held}):
            raise AbreastError(
                f"{unknown_name('unplanned joint', gripper.joint, held)} Leave the gripper out of joints=."
            )
        self._fingers = Fingers(model, gripper)
        self._collisions = CollisionWorld(model, self._joints, planner.device, Exemptions(planner.ignored_pairs, {}))
        self._ik = IK(model, gripper.tool, planner.joint_names, planner.device)
        optimiser = functools.partial(Optimiser, self._joints, tree.frame(gripper.tool), gripper.joint)
        self._kernel = K.Kernel(lambda *arguments: optimiser(*arguments).run(), groups=True)

    def solve(
        self,
        start: Any,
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
        """Args:
        goal: the surface for each item that has one. Any item may be put on any surface to clear the way.
        scene: what stays where it is, the tables under the surfaces included.
        timeout: in seconds. No new candidates are tried after it.
        steps: of descent for the placements. With none, they stay as they were sampled.
        stroke: the length of the straight line to and from each pick and place.
        options: the limits, `dt` and `seeds`, for `Planner.move`.
        """
        for name in (name for name in options if name not in _MOVE_OPTIONS):
            raise unknown_name("option", name, _MOVE_OPTIONS)
        timeout, seed, steps = (
            positive_number("timeout", timeout),
            whole_number("seed", seed, 0),
            whole_number("steps", steps, 0, 10**6),
        )
        start = np.array(finite_vector("start", start, self._joints.size))
        wanted, scene = _checked_goal(items, surfaces, goal), checked_scene(scene)
        pieces = [Piece(item, self.gripper) for item in items]
        self._joints.held_values(hold)
        hold = dict(hold or {})
        problem = _Problem(
            start, pieces, surfaces, scene, hold, positive_number("stroke", stroke), options | {"seed": seed}
        )
        poses = {item.name: item.pose for item in items}
        if not (still := self._move(problem, start, start, self._scene(problem, poses), hold)).solved:
            return Schedule(False, (), poses, still.reason)
        left = [item for item, surface in wanted.items() if not pieces[item].rests_on(surfaces[surface])]
        for piece in (pieces[item] for item in left if not pieces[item].grasps):
            reason = f"No grasp of {piece.item.name!r} fits the gripper's {self.gripper.opening:g} m. Give it grasps=."
            return Schedule(False, (), poses, reason)
        if len(left) > MAX_ACTIONS:
            raise AbreastError(f"A plan can move {MAX_ACTIONS} items at most, not {len(left)}. Split the goal.")
        if not left:
            return Schedule(True, (), poses, "")
        skeletons = Skeletons(wanted, left, len(surfaces), {k for k, own in enumerate(pieces) if own.grasps})
        groups = -(-whole_number("candidates", candidates, 1, 2**20) // self.planner.device.lanes(K.float32))
        found = self._search(problem, skeletons, groups, steps, timeout)
        return (
            found
            if isinstance(found, Schedule)
            else Schedule(False, (), poses, f"Time ran out after {timeout:g} s. {found}")
        )

    def _search(
        self, problem: _Problem, skeletons: Skeletons, groups: int, steps: int, timeout: float
    ) -> Schedule | str:
        things, deadline, nearest = (
            things_of(problem.pieces, problem.surfaces, self._fingers.at, self.planner.device),
            math.inf,
            (math.inf, ""),
        )
        names = [piece.item.name for piece in problem.pieces]
        for round_ in itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.count()):
            actions = skeletons.take()
            found = self._optimised(problem, things, actions, groups, steps, round_)
            deadline = min(deadline, time.perf_counter() + timeout)
            travel = np.linalg.norm(np.diff(found.q, axis=1, prepend=found.q[:, :1] * 0 + problem.start), axis=2).sum(1)
            order = np.argsort(found.misses + 1e-5 * travel)
            close = (k for k in order[:_CHECKED] if found.misses[k] < _NEAR_ENOUGH)
            exact = (self._transfers(problem, actions, found.placements[k], found.q[k]) for k in close)
            for transfers in itertools.takewhile(lambda _: time.perf_counter() < deadline + _GRACE, exact):
                outcome = transfers if isinstance(transfers, str) else self._connected(problem, transfers)
                if isinstance(outcome, Schedule):
                    return outcome
                nearest = -1.0, f"The best candidates failed their exact checks. {outcome}"
            blames, least = found.blames[order[:4]].min(0), float(found.misses[order[0]])
            action, item = divmod(int(blames.argmax()), len(names))
            fault = (
                "The arm reached no candidate without touching something."
                if least < UNPLACED
                else "No placements were found that fit."
            )
            if blames.max() > 0:
                skeletons.blame(actions, action, item, of_the_arm=least < UNPLACED)
                fault += f" {names[item]!r} is in the way of {names[actions[action][0]]!r}."
            nearest = min(nearest, (least, fault))
        return nearest[1]

    def _optimised(
        self, problem: _Problem, things: Things, actions: Actions, groups: int, steps: int, round_: int
    ) -> Candidates:
        device, collisions, items = self.planner.device, self._collisions, len(problem.pieces)
        collisions.load(problem.scene, problem.hold)
        shapes = (), (len(actions), 5), (2 * len(actions), self._joints.size), (len(actions) * items,)
        found = Candidates(
            *(K.Batch(groups * device.lanes(K.float32), shape, K.float32, device).array for shape in shapes)
        )
        skeleton = Skeleton(device.asarray(np.array(actions, np.int32)), device.asarray(stands_of(actions, items)))
        rest = device.asarray(problem.start.astype(np.float32)), steps, problem.options["seed"], round_
        self._kernel.launch(
            groups, collisions.tables, collisions.spheres, things, found, skeleton, *rest, device=device
        )
        return Candidates(*map(device.to_numpy, found))

    def _scene(self, problem: _Problem, poses: dict[str, Pose]) -> Scene:
        scene = copy.copy(problem.scene)
        for item in (piece.item for piece in problem.pieces if piece.item.name in poses):
            for shape in item.shapes_at(poses[item.name]):
                scene.add(shape)
        return scene

    def _move(
        self, problem: _Problem, start: np.ndarray, goal: np.ndarray, scene: Scene, hold: Any, **more: Any
    ) -> Any:
        return self.planner.move(
            start, goal, scene, hold, timeout=_MOVE_SECONDS, tool=self.gripper.tool, **(problem.options | more)
        )

    def _transfers(
        self, problem: _Problem, actions: Actions, placements: np.ndarray, guesses: np.ndarray
    ) -> list[_Transfer] | str:
        """A candidate with exact poses, or why the true shapes do not allow it."""
        poses, transfers = {piece.item.name: piece.item.pose for piece in problem.pieces}, []
        hover, scene = Pose((0, 0, _HOVER + problem.scene.margin)), self._scene(problem, poses)
        for (number, surface), (x, y, yaw, slide, chosen), near in zip(
            actions, placements.tolist(), guesses.reshape(len(actions), 2, -1), strict=True
        ):
            piece = problem.pieces[number]
            grasp, name = piece.grasps[int(chosen)], piece.item.name
            T_item_tool = piece.T_base_item.inverse() @ Pose(np.multiply(slide, grasp.slide)) @ grasp.pose
            here, there = (
                poses[name],
                turned((x, y, problem.surfaces[surface].pose.position[2]), yaw) @ piece.T_base_item,
            )
            targets = [own @ T_item_tool for own in (here, hover @ here, hover @ there)]
            targets.append(targets[-1] @ Pose((0, 0, -problem.stroke)))
            stacked = Pose([own.position for own in targets], [own.wxyz for own in targets])
            found = self._ik.solve(
                stacked, near=near[[0, 0, 1, 1]], hold=problem.hold, tolerance=(1e-4, 5e-4), thorough=False
            )
            if not found.solved.all() or abs(found.q[0] - found.q[1]).max() > 0.1:
                return f"The arm could not reach {name!r} exactly."
            poses[name] = there
            scenes = scene, (scene := self._scene(problem, poses))
            holds = [
                problem.hold | {self.gripper.joint: self._fingers.at(grasp.width + gap)} for gap in (2 * FINGER_GAP, 0)
            ]
            for q, own in zip(found.q[::2], scenes, strict=True):
                if touching := self.planner.touching(q, own, holds[0]):
                    return "To move {!r}, {!r} would touch {!r}.".format(name, *touching)
            transfers.append(_Transfer(piece.item, T_item_tool, holds, found.q, (here, there), scenes))
        return transfers

    def _connected(self, problem: _Problem, transfers: list[_Transfer]) -> Schedule | str:
        poses, steps = {piece.item.name: piece.item.pose for piece in problem.pieces}, list[Step]()
        q, stroke, up, retreat = problem.start, problem.stroke, np.array([0, 0, problem.stroke]), None
        for transfer, following in itertools.zip_longest(transfers, transfers[1:]):
            item, T_item_tool, (opened, closed), (grasping, hovering, releasing, clear), (here, there), scenes = (
                transfer
            )
            move = self._move(problem, q, grasping, scenes[0], opened, retreat=retreat, approach=stroke)
            steps.append(Step("pick", item.name, move, opened, scenes[0], here))
            scene = self._scene(problem, {name: pose for name, pose in poses.items() if name != item.name})
            # The item touches its support at first, so the rise is planned without it.
            rise = move and self._move(problem, move.q[-1], hovering, scene, closed, seeds=0)
            for shape in item.shapes_at(T_item_tool.inverse()):
                scene.attach(shape, self.gripper.tool, touching=self._fingers.links)
            if move := rise and self._move(problem, rise.q[-1], releasing, scene, closed, retreat=up, approach=-up):
                steps.append(Step("place", item.name, joined(rise, move), closed, scene, there))
                poses[item.name], retreat = there, stroke
                if following is None:
                    move = self._move(problem, move.q[-1], problem.start, scenes[1], opened, retreat=stroke)
                    steps.append(Step("return", None, move, opened, scenes[1], None))
                elif abs(following.holds[0][self.gripper.joint] - opened[self.gripper.joint]) > 1e-9:
                    move, retreat = self._move(problem, move.q[-1], clear, scenes[1], opened), None
                    steps.append(Step("withdraw", None, move, opened, scenes[1], None))
            if not move:
                return f"To move {item.name!r}: {move.reason}"
            q = move.q[-1]
        return Schedule(True, tuple(steps), poses, "")


def _checked_goal(items: Any, surfaces: Any, goal: Any) -> dict[int, int]:
    numbers = []
    for name, things, kind in (("items", items, Item), ("surfaces", surfaces, Surface)):
        if not isinstance(things, (list, tuple)) or not all(isinstance(own, kind) for own in things):
            raise AbreastError(f"{name} must be a list of ab.{kind.__name__}.")
        numbers.append({own.name: k for k, own in enumerate(things)})
        if len(numbers[-1]) < len(things):
            raise AbreastError(f"Two {name} have the same name. Give each its own.")
    if not isinstance(goal, Mapping):
        raise AbreastError(f'goal names a surface for each item, as in {{"cup": "tray"}}, not {goal!r}.')
    for pair in goal.items():
        for kind, name, known in zip(("item", "surface"), pair, numbers, strict=True):  # type: ignore[assignment]
            if not isinstance(name, str) or name not in known:
                raise unknown_name(str(kind), name, known)
    return {numbers[0][item]: numbers[1][surface] for item, surface in goal.items()}

"""`ab.Planner`: paths, and questions of validity and clearance."""

import functools
import itertools
import math
import numbers
import threading
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from abreast import kernel as K
from abreast.arrays import finite_array, positive_number
from abreast.errors import AbreastError, AbreastWarning, whole_number
from abreast.geometry.pose import Pose
from abreast.kernel.autograd import Backward, with_backward
from abreast.model.joint_set import Hold, Joints, JointSet
from abreast.model.kinematics import Kinematics
from abreast.model.model import Model, require_model
from abreast.model.tree import Site
from abreast.plan.collisions import Collisions, pairs_of
from abreast.plan.ik import IK, target_row
from abreast.plan.pairs import ignored_pairs
from abreast.plan.plan import Plan
from abreast.plan.scene import Scene
from abreast.plan.searches import Searches
from abreast.plan.shapes import PointCloud, Sphere, check_margin
from abreast.plan.space import BAD_ENDS, BEYOND_LIMITS, FURTHEST, LIMIT_TOLERANCE, MAX_ENDS, SOLVED
from abreast.plan.timing.aims import Cost, Wishes, checked_costs
from abreast.plan.timing.guidance import Guidance
from abreast.plan.timing.limits import limits_of
from abreast.plan.timing.move import Move
from abreast.plan.timing.mover import Mover, Paths, Unsolved
from abreast.plan.timing.refining import Refiner
from abreast.plan.timing.torques import Torques

_IK_GOALS = 12
_SEED_WORK, _SEED_RESOLUTION = 15_000, 0.3
_BATCH_SLOTS, _BATCH_NODES, _BATCH_WORK = 32, 2**12, 100_000  # for each query; the hard ones then go one by one


class Planner:
    """Plans for one robot, in any scene.

    Args:
        joints: those that a configuration holds, as in `Kinematics`.
        threads: on a CPU, how many may grow the trees. With more than one, a hard query's path varies from run to run.
        resolution: None certifies whole motions. A number checks states that far apart in joint space.
        ignore: more pairs of links that may touch each other.

    Attributes:
        ignored_pairs: the reason, for each pair of links that is not tested.
    """

    def __init__(
        self,
        model: Model,
        joints: Joints = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        resolution: float | None = None,
        ignore: Iterable[Iterable[str]] = (),
    ) -> None:
        self.model, self.device = require_model("Planner", model), K.get_device(device, threads)
        if resolution is not None and not (
            isinstance(resolution, numbers.Real) and 1e-5 <= float(resolution) < math.inf
        ):
            raise AbreastError(
                f"resolution must be None, or a step in joint space of 1e-5 or more, not {resolution!r}."
            )
        self.resolution, self._joints = resolution, JointSet(model, joints)
        self.joint_names = self._joints.names
        self.ignored_pairs = ignored_pairs(model) | dict.fromkeys(pairs_of("ignore=", ignore, model), "given")
        self._collisions = Collisions(model, self._joints, self.device, set(self.ignored_pairs))
        _check_shapes(model, self._joints)
        self._limits = np.array([placed.joint.limits for placed in self._joints.joints])
        self._endless = np.flatnonzero(np.isinf(self._limits[:, 0])).tolist()
        self._shape, self._lock = (self._joints.size,), threading.RLock()
        self._single = Searches(self._collisions, resolution, slots=1)
        self._tools: dict[str, Site] = {}
        self._kinematics = functools.lru_cache(4)(functools.partial(_kinematics, model, self.joint_names))
        self._solvers: dict[tuple[str, ...], IK] = {}

    def __repr__(self) -> str:
        return f"Planner({self.model!r}, joints={list(self.joint_names)}, resolution={self.resolution})"

    @functools.cached_property
    def _batch(self) -> Searches:
        return Searches(self._collisions, self.resolution, _BATCH_SLOTS, _BATCH_NODES)

    @functools.cached_property
    def _sketches(self) -> Searches:
        """For the optimiser's seeds, which need not be certified."""
        return Searches(self._collisions, _SEED_RESOLUTION, _BATCH_SLOTS, _BATCH_NODES)

    @functools.cached_property
    def _refiner(self) -> Refiner:
        return Refiner(self._collisions)

    @functools.cached_property
    def _torques(self) -> Torques:
        return Torques(self.model, self._joints)

    def plan(
        self,
        start: Any,
        goal: Any,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
    ) -> Plan:
        """A path of straight motions in joint space.

        Args:
            goal: a configuration, several to choose from, or `{link: pose}` with an entry for each tool.
            hold: where the joints that are not planned stay, by name.
            timeout: in seconds. Compiling, on the first call, does not count.
        """
        if type(timeout) is not float or type(seed) is not int or not (timeout > 0 and 0 <= seed < 2**31):
            timeout, seed = _checked_timeout(timeout), whole_number("seed", seed, 0)
        with self._lock:
            self._collisions.load(scene, hold)
            self._single.prepare(simplify)
            deadline = time.perf_counter() + timeout
            ends = self._ends(start, goal, scene, hold, seed)
            if isinstance(ends, str):
                return Plan(False, np.zeros((0, *self._shape)), ends, self.joint_names)
            return self._search(ends, simplify, deadline, timeout, seed)

    def _search(self, ends: np.ndarray, simplify: bool, deadline: float, timeout: float, seed: int) -> Plan:
        searches = self._single
        if self._endless:
            # The short way round has the first quarter of the time to itself.
            status = searches.solve(ends, seed, deadline - 0.75 * timeout)
            if status not in (SOLVED, BAD_ENDS):
                ends = self._with_long_ways(ends)
                status = searches.solve(ends, seed, deadline)
        else:
            status = searches.solve(ends, seed, deadline)
        if status == SOLVED and simplify:
            searches.simplify(deadline)
        return self._outcome(searches, 0, ends, status, timeout)

    def plan_batch(
        self,
        starts: Any,
        goals: Any,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
    ) -> list[Plan]:
        """A plan for each start and its goal, in one scene. One start may serve all. `timeout` is for each query."""
        timeout, seed = _checked_timeout(timeout), whole_number("seed", seed, 0)
        starts = self._states("starts", starts)
        if isinstance(goals, Mapping) or not isinstance(goals, Iterable):
            raise AbreastError("goals takes a list, with a goal for each query.")
        goals = list(goals)
        if starts.ndim == 2 and len(starts) != len(goals):
            raise AbreastError(f"There are {len(starts)} starts and {len(goals)} goals. Give a goal for each start.")
        with self._lock:
            self._collisions.load(scene, hold)
            batch = self._batch
            batch.prepare(simplify)
            self._single.prepare(simplify)
            pairs = zip(np.broadcast_to(starts, (len(goals), *self._shape)), goals, strict=True)
            queries = [self._ends(start, goal, scene, hold, seed) for start, goal in pairs]
            plans = {
                k: Plan(False, starts.reshape(-1, *self._shape)[:0], reason, self.joint_names)
                for k, reason in enumerate(queries)
                if isinstance(reason, str)
            }
            left = [(k, ends) for k, ends in enumerate(queries) if not isinstance(ends, str)]
            for first in range(0, len(left), _BATCH_SLOTS):
                some = left[first : first + _BATCH_SLOTS]
                statuses = batch.solve_each([ends for _, ends in some], itertools.repeat(seed), _BATCH_WORK, simplify)
                for slot, ((k, ends), status) in enumerate(zip(some, statuses, strict=False)):
                    if status in (SOLVED, BAD_ENDS):
                        plans[k] = self._outcome(batch, slot, ends, status, timeout)
                    else:
                        plans[k] = self._search(ends, simplify, time.perf_counter() + timeout, timeout, seed)
            return [plans[k] for k in range(len(queries))]

    def move(
        self,
        start: Any,
        goal: Any,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
        *,
        dt: float = 0.01,
        max_velocity: Any = None,
        max_acceleration: Any = None,
        max_jerk: Any = None,
        max_torque: Any = None,
        limits: Any = None,
        speed_scale: float | None = None,
        velocity: Any = None,
        acceleration: Any = None,
        tool: str | None = None,
        upright: float | None = None,
        retreat: Any = None,
        approach: Any = None,
        costs: Iterable[Cost] = (),
        seeds: int = 16,
    ) -> Move:
        """A quick, smooth trajectory that ends at rest. The first arguments are those of `plan`.

        Args:
            dt: the seconds between its points.
            max_velocity, max_acceleration, max_jerk: one number, one for each joint, or a dict by joint.
            max_torque: likewise, or True for the file's. By default it is not limited.
            limits: MoveIt's joint_limits.yaml, or what `ab.read_limits` returns.
            speed_scale: below 1, the whole motion is that much slower.
            velocity, acceleration: of the joints at the start.
            tool: the link that the next three are about. By default, the goal's.
            upright: the most that it may tilt from how it starts, in radians. It may turn about the vertical.
            retreat, approach: it starts or ends with a straight stroke: a length along its z axis, or a displacement.
            costs: traced functions of a `Moment`. Their means are added to the logarithm of the duration.
            seeds: how many routes are refined. With none, the trajectory stops at each waypoint.
        """
        timeout, seed, dt = _checked_timeout(timeout), whole_number("seed", seed, 0), positive_number("dt", dt)
        bounds = limits_of(self._joints, limits, (max_velocity, max_acceleration, max_jerk), max_torque, speed_scale)
        start, seeds = self._states("start", start, single=True), whole_number("seeds", seeds, 0, 4096)
        rates = [
            0 * start if own is None else self._states(name, own, single=True)
            for name, own in (("velocity", velocity), ("acceleration", acceleration))
        ]
        if retreat is not None and np.any(rates):
            raise AbreastError("retreat= needs a start at rest. Leave out velocity= and acceleration=.")
        with self._lock:
            self._collisions.load(scene, hold)
            guidance = self._guidance(start, goal, hold, tool, (upright, retreat, approach))
            site = self._tools.setdefault(guidance.tool, self.model.tree.frame(guidance.tool)) if guidance else None
            wishes = Wishes(site, None if bounds.torque is None else self._torques, checked_costs(costs))
            self._single.prepare(simplify)
            self._sketches.prepare(True)
            self._refiner.prepare(wishes)
            ends = self._ends(start, goal, scene, hold, seed)
            if isinstance(ends, str):
                return Move.failed(ends, self.joint_names)
            deadline = time.perf_counter() + timeout
            paths = Paths(
                functools.partial(self._search, simplify=simplify, deadline=deadline, timeout=timeout, seed=seed),
                functools.partial(self._quick_paths, seed),
                self._fault,
                functools.partial(self.valid, scene=scene, hold=hold),
            )
            mover = Mover(
                self._refiner, paths, self.joint_names, bounds, wishes, guidance, self._joints.held_values(hold)
            )
            try:
                curve, end, reason = mover.solve(ends, rates[0], rates[1], seeds, deadline)
            except Unsolved as failure:
                return Move.failed(str(failure), self.joint_names)
        return Move.along(curve, end, dt, reason, self.joint_names)

    def _guidance(
        self, start: np.ndarray, goal: Any, hold: Hold, tool: Any, wanted: tuple[Any, Any, Any]
    ) -> Guidance | None:
        if tool is not None:
            self.model.tree.frame(tool)
        if all(own is None for own in wanted):
            return None
        if tool is None and not (isinstance(goal, Mapping) and len(goal) == 1):
            raise AbreastError("upright=, retreat= and approach= need to know the tool. Name its link with tool=.")
        name = self.model.tree.frame(next(iter(goal)) if tool is None else tool).name
        held = tuple((joint, tuple(np.ravel(value))) for joint, value in (hold or {}).items())
        return Guidance(self._solver((name,)), self._kinematics(held), hold, start, *wanted)

    def _fault(self, ends: np.ndarray) -> str:
        status = self._single.solve(ends, 0, 0.0, work=0)
        return self._outcome(self._single, 0, ends, status, 0.0).reason if status == BAD_ENDS else ""

    def _quick_paths(self, seed: int, queries: list[np.ndarray], round_: int) -> list[np.ndarray | None]:
        paths, seeds = [], iter(np.random.default_rng([seed, round_]).integers(2**31, size=len(queries)).tolist())
        for first in range(0, len(queries), _BATCH_SLOTS):
            some = queries[first : first + _BATCH_SLOTS]
            statuses = self._sketches.solve_each(some, seeds, _SEED_WORK * min(1 + 2 * round_, 8), True)
            paths += [self._sketches.path(k, own) if statuses[k] == SOLVED else None for k, own in enumerate(some)]
        return paths

    def _solver(self, tools: tuple[str, ...]) -> IK:
        if tools not in self._solvers:
            self._solvers[tools] = IK(
                self.model, list(tools), self.joint_names, self.device, collisions=self._collisions
            )
        return self._solvers[tools]

    def _ends(self, start: Any, goal: Any, scene: Scene | None, hold: Hold, seed: int) -> np.ndarray | str:
        """The start and the goals as rows, or why a pose cannot be reached."""
        try:
            single = goal[0] if type(goal) is list and len(goal) == 1 and type(goal[0]) is list else goal
            ends = np.array((start, single), float)
        except (TypeError, ValueError):
            ends = np.zeros(0)
        if ends.shape[1:] != self._shape:
            if goal is None or isinstance(goal, Pose):
                raise AbreastError('A goal is a configuration, several of them, or a pose for a link: {"tool0": pose}.')
            start = self._states("start", start, single=True)
            goals = (
                self._reaching(start, goal, scene, hold, seed)
                if isinstance(goal, Mapping)
                else self._states("goal", goal)
            )
            if isinstance(goals, str):
                return goals
            if not 0 < len(ends := np.vstack([start, goals])) - 1 < MAX_ENDS:
                raise AbreastError(f"A query takes from 1 to {MAX_ENDS - 1} goals, not {len(goals)}.")
        for k in self._endless:
            ends[1:, k] -= 2 * np.pi * np.round((ends[1:, k] - ends[0, k]) / (2 * np.pi))
        return ends

    def _with_long_ways(self, ends: np.ndarray) -> np.ndarray:
        for k in self._endless:
            others = ends[1:].copy()
            others[:, k] -= np.copysign(2 * np.pi, others[:, k] - ends[0, k])
            ends = np.r_[ends, others]
        return ends[:MAX_ENDS]

    def _reaching(self, start: np.ndarray, poses: Any, scene: Scene | None, hold: Hold, seed: int) -> np.ndarray | str:
        solver, scene = self._solver(tuple(poses)), scene if scene is not None else Scene()
        if any(target_row(pose).ndim != 1 for pose in poses.values()):
            raise AbreastError("A goal has one pose for each tool. For several queries, call plan_batch().")
        # The same target many times over, each from another posture, gives goals on several branches.
        many = np.zeros((_IK_GOALS, 1))
        targets = {
            tool: Pose(own.position + many, own.wxyz) if isinstance(own, Pose) else own + many
            for tool, own in poses.items()
        }
        near = start + np.linspace(0, 1, _IK_GOALS)[:, None] * np.random.default_rng(seed).normal(
            size=(_IK_GOALS, len(start))
        )
        found = solver.solve(targets, scene, seed, hold=hold, near=near, thorough=False)
        if found.solved.any():
            goals = found.q[found.solved]
            return goals[np.argsort(np.linalg.norm(goals - start, axis=1), kind="stable")]
        free = solver.solve(targets, None, seed, hold=hold)
        if free.solved.any():
            touching = self.touching(free.q[free.solved][0], scene, hold)
            return f"The goal pose was reached only in collision: {_contact(touching, scene.margin)}"
        metres, radians = free.error[free.error.sum(1).argmin()]
        miss = f"{1000 * metres:.1f} mm and {radians:.3f} rad"
        return f"The goal pose is out of reach: the nearest that was found is {miss} from it."

    def _outcome(self, searches: Searches, slot: int, ends: np.ndarray, status: int, timeout: float) -> Plan:
        if status == SOLVED:
            return Plan(True, searches.path(slot, ends), "", self.joint_names)
        reason = f"Time ran out after {timeout:g} s. There may be no path: allow more time, or move the obstacles."
        if status == BAD_ENDS:
            finite_array("The start or the goal", ends)
            faults = searches.faults(slot)
            end = 0 if faults[0, 0] != -1 else 1
            subject = "The start" if end == 0 else "The goal" if len(ends) == 2 else "Every goal is invalid. The first"
            if faults[end, 0] == BEYOND_LIMITS:
                low, high = self._limits.clip(-FURTHEST, FURTHEST).T
                k = int(np.maximum(low - ends[end], ends[end] - high).argmax())
                place = f"is at {ends[end, k]:.5g}, and ranges from {low[k]:.5g} to {high[k]:.5g}"
                reason = f"{subject} is beyond a limit: {self.joint_names[k]!r} {place}."
            else:
                contact = _contact(self._collisions.names(*faults[end]), self._collisions.margin)
                reason = f"{subject} is in collision: {contact} {self._remedy(*faults[end])}".strip()
        return Plan(False, ends[:0], reason, self.joint_names)

    def _remedy(self, part: int, other: int) -> str:
        """For a link that no plan can move away from an obstacle."""
        own, planned = self._collisions.robot.parts[part], {placed.dofs.start for placed in self._joints.joints}
        if other < 0 or planned.intersection(self.model.tree.chains[own.link]):
            return ""
        _, obstacle = self._collisions.names(part, other) or ("", "")
        return f"If it stands there, call scene.allow({obstacle!r}, [{own.name!r}])."

    def _states(self, name: str, q: Any, single: bool = False) -> np.ndarray:
        q = finite_array(name, q)
        if q.shape[-1:] != self._shape or q.ndim > (1 if single else 2):
            raise AbreastError(
                f"{name} needs {'' if single else 'rows of '}{self._joints.describe()}, but has shape {q.shape}."
            )
        return q

    def _ask(
        self, question: str, q: Any, scene: Scene | None, hold: Hold, *arguments: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        q = self._states("q", q)
        self._collisions.load(scene, hold)
        found = self._collisions.ask(question, q.reshape(-1, *self._shape), *arguments)
        return q, found if q.ndim == 2 else found[0]

    def valid(self, q: Any, scene: Scene | None = None, hold: Hold = None) -> Any:
        """For each configuration: whether it is within the limits, touches nothing, and keeps the scene's margin."""
        with self._lock:
            q, found = self._ask("culprits", q, scene, hold)
        low, high = self._limits.T
        return (found[..., 0] < 0) & ((q >= low - LIMIT_TOLERANCE) & (q <= high + LIMIT_TOLERANCE)).all(-1)

    def touching(self, q: Any, scene: Scene | None = None, hold: Hold = None) -> Any:
        """For each configuration: the names of a link and of something that it touches, or None."""
        with self._lock:
            q, found = self._ask("culprits", q, scene, hold)
            names = [self._collisions.names(*row) for row in found.reshape(-1, 2).astype(int).tolist()]
        return names if q.ndim == 2 else names[0]

    def clearance(
        self, q: Any, scene: Scene | None = None, hold: Hold = None, limit: float = 10.0, own: bool = True
    ) -> Any:
        """For each configuration: the least distance between things that must not touch, from 0 up to `limit`.

        A PyTorch tensor that requires a gradient gives a tensor that autograd can differentiate.

        Args:
            own: count the distances between the robot's own links too.
        """
        if not getattr(q, "requires_grad", False):
            return self.clearance_and_gradient(q, scene, hold, limit, own)[0]

        def forward(states: Any) -> tuple[Any, Backward]:
            distance, slopes = self.clearance_and_gradient(states.cpu(), scene, hold, limit, own)
            return np.array(distance), lambda weights: [weights.cpu().numpy()[..., None] * slopes]

        return with_backward(forward, q)

    def clearance_and_gradient(
        self, q: Any, scene: Scene | None = None, hold: Hold = None, limit: float = 10.0, own: bool = True
    ) -> tuple[Any, np.ndarray]:
        """`clearance`, and its derivatives by `q`. They are zero where something touches, and at the limit."""
        with self._lock:
            found = self._ask("clearances", q, scene, hold, check_margin("limit", limit), bool(own))[1]
        return found[..., 2], found[..., 3:]

    def without_robot(
        self, cloud: PointCloud, q: Any, scene: Scene | None = None, hold: Hold = None, padding: float = 0.02
    ) -> PointCloud:
        """The cloud less its points within `padding` and the scene's margin of the robot at `q`, or what it holds."""
        if not isinstance(cloud, PointCloud):
            raise AbreastError(f"without_robot() takes an ab.PointCloud, not {type(cloud).__name__}.")
        probe = Scene([Sphere(cloud.radius + check_margin("padding", padding) + getattr(scene, "margin", 0.0))])
        for name, link in scene.attached.items() if isinstance(scene, Scene) else ():
            probe.attach(scene[name], link)  # type: ignore[index]
        with self._lock:
            self._collisions.load(probe, hold)
            state = self._states("q", q, single=True).astype(np.float32)
            return cloud.keeping(self._collisions.ask("covered", cloud.in_world(), state)[:, 0] < 0)


def _kinematics(model: Model, joints: Joints, hold: tuple[tuple[str, Any], ...]) -> Kinematics:
    return Kinematics(model, joints, threads=1, dtype="float64", hold=dict(hold))


def _check_shapes(model: Model, joints: JointSet) -> None:
    """A link with no collision shape would pass through anything."""
    tree, planned = model.tree, {placed.dofs.start for placed in joints.joints}
    moved = [link for link, chain in enumerate(tree.chains) if planned.intersection(chain)]
    solid = {tree.carriers[link] for link in moved if model.bodies[link].collisions}
    if not solid:
        raise AbreastError(
            f"No link of {model.name!r} that the joints move has a collision shape. Add some to its file."
        )
    if bare := [
        tree.links[link].name for link in moved if model.bodies[link].visuals and tree.carriers[link] not in solid
    ]:
        message = f"{', '.join(bare)}: these links have no collision shape, so paths may take them through anything."
        warnings.warn(message, AbreastWarning, stacklevel=3)


def _checked_timeout(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise AbreastError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
    return float(timeout)


def _contact(names: tuple[str, str] | None, margin: float) -> str:
    first, second = names or ("a link", "something")
    return f"{first!r} touches {second!r}{f', or is within the margin of {margin:g} m' if margin else ''}."

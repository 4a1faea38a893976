"""`ab.Planner`: paths, and questions of validity and clearance."""

import functools
import math
import numbers
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_number, positive_number
from abreast.errors import AbreastError, whole_number
from abreast.kernel.autodiff.autograd import Backward, with_backward
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import Hold, JointSelection, JointSet
from abreast.model.kinematics.tree import Site
from abreast.model.model import Model, require_model
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.self_collision import exemptions_of, explained
from abreast.plan.collision.world import CollisionWorld, LinkPair, pairs_of
from abreast.plan.failure_reasons import TIME_RAN_OUT
from abreast.plan.lift_off import Lifter
from abreast.plan.obstacles import PointCloud, Sphere
from abreast.plan.plan import Plan
from abreast.plan.sampling.buffers import BAD_ENDS, LIMIT_TOLERANCE
from abreast.plan.sampling.queries import Queries
from abreast.plan.scene import Scene, hold_in
from abreast.plan.trajopt.cost_terms import Cost, Wishes, checked_costs
from abreast.plan.trajopt.launch import Refiner
from abreast.plan.trajopt.limits import limits_of
from abreast.plan.trajopt.move import Move
from abreast.plan.trajopt.mover import Mover, Paths, Unsolved
from abreast.plan.trajopt.tool_constraints import Guidance
from abreast.plan.trajopt.torques import Torques

_NO_PAIRS = frozenset[LinkPair]()


class Planner:
    """Plans for one robot, in any scene.

    Args:
        joints: those that a configuration holds, as in `Kinematics`.
        threads: on a CPU, how many may grow the trees. With more than one, a hard query's path varies from run to run.
        resolution: None certifies whole motions. A number checks states that far apart in joint space.
        ignore: more pairs of links that may touch each other.

    Attributes:
        ignored_pairs: the reason, for each pair of links that is not tested, or only if they start apart.
    """

    def __init__(
        self,
        model: Model,
        joints: JointSelection = None,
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
        exemptions = exemptions_of(model, self._joints)
        exemptions.always.update(dict.fromkeys(pairs_of("ignore=", ignore, model), "given"))
        self.ignored_pairs = explained(exemptions)
        self._collisions = CollisionWorld(model, self._joints, self.device, exemptions)
        _check_shapes(model, self._joints)
        self._shape, self._lock = (self._joints.size,), threading.RLock()
        self._queries = Queries(model, self._joints, self._collisions, self.device, resolution)
        self._tools: dict[str, Site] = {}
        self._kinematics = functools.lru_cache(4)(functools.partial(_kinematics, model, self.joint_names))

    def __repr__(self) -> str:
        return f"Planner({self.model!r}, joints={list(self.joint_names)}, resolution={self.resolution})"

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
        hold = hold_in(scene, hold, self._joints)
        if type(timeout) is not float or type(seed) is not int or not (timeout > 0 and 0 <= seed < 2**31):
            timeout, seed = _checked_timeout(timeout), whole_number("seed", seed, 0)
        with self._lock:
            self._collisions.load(scene, hold)
            self._queries.single.prepare(simplify)
            if self._collisions.excusable or self._collisions.holds_something:
                return self._plan_with_contacts(start, goal, scene, hold, simplify, timeout, seed)
            deadline = time.perf_counter() + timeout
            ends = self._queries.ends(start, goal, scene, hold, seed)
            if isinstance(ends, str):
                return self._queries.failed(ends)
            return self._queries.search(ends, simplify, deadline, timeout, seed)

    def _plan_with_contacts(
        self, start: Any, goal: Any, scene: Scene | None, hold: Hold, simplify: bool, timeout: float, seed: int
    ) -> Plan:
        """Links may touch each other at the start, and a held object may rest on something at either end."""
        queries = self._queries
        if not isinstance(goal, Mapping):  # Mostly nothing touches, and asking first would slow a quick plan.
            self._collisions.excuse(_NO_PAIRS)
            rows = queries.ends(start, goal, scene, hold, seed)
            assert not isinstance(rows, str)
            deadline = time.perf_counter() + timeout
            status, rows = queries.solve(rows, simplify, deadline, timeout, seed)
            if status != BAD_ENDS:
                return queries.outcome(queries.single, 0, rows, status, timeout)
        start = queries.states("start", start, single=True)
        ends = queries.lifted_ends(start, goal, scene, hold, seed, self._lifter(hold, None), True)
        if isinstance(ends, str):
            return queries.failed(ends)
        if not (plan := queries.search(ends.lifted, simplify, time.perf_counter() + timeout, timeout, seed)):
            return plan
        before, after = ends.outer(plan.path[0], plan.path[-1])
        return plan._replace(path=np.r_[before[:-1], plan.path, after[1:]])

    def _lifter(self, hold: Hold, guidance: Guidance | None) -> Lifter:
        kinematics = functools.partial(self._kinematics_at, hold)
        return Lifter(self._collisions, self._queries.single, kinematics, guidance.direction if guidance else None)

    def _kinematics_at(self, hold: Hold) -> Kinematics:
        return self._kinematics(tuple((joint, tuple(np.ravel(value))) for joint, value in (hold or {}).items()))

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
        hold = hold_in(scene, hold, self._joints)
        starts = self._queries.states("starts", starts)
        if isinstance(goals, Mapping) or not isinstance(goals, Iterable):
            raise AbreastError("goals takes a list, with a goal for each query.")
        goals = list(goals)
        if starts.ndim == 2 and len(starts) != len(goals):
            raise AbreastError(f"There are {len(starts)} starts and {len(goals)} goals. Give a goal for each start.")
        with self._lock:
            self._collisions.load(scene, hold)
            starts = np.broadcast_to(starts, (len(goals), *self._shape))
            self._queries.single.prepare(simplify)
            groups, plans = defaultdict(list), dict[int, Plan]()
            for k, start in enumerate(starts):
                groups[self._queries.excuse_at(start) if self._collisions.excusable else _NO_PAIRS].append(k)
            for excused, own in groups.items():
                self._collisions.excuse(excused)
                found = self._queries.search_each(
                    starts[own], [goals[k] for k in own], scene, hold, simplify, timeout, seed
                )
                plans |= dict(zip(own, found, strict=True))
            for k, plan in plans.items() if self._collisions.holds_something else ():
                if not plan.solved and not plan.reason.startswith(TIME_RAN_OUT):  # The object may rest at an end.
                    plans[k] = self._plan_with_contacts(starts[k], goals[k], scene, hold, simplify, timeout, seed)
            return [plans[k] for k in range(len(goals))]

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
            speed_scale: below 1, the whole motion is that much slower. Three shares scale each rate by itself.
            velocity, acceleration: of the joints at the start.
            tool: the link that the next three are about. By default, the goal's.
            upright: the most that it may tilt from how it starts, in radians. It may turn about the vertical.
            retreat, approach: it starts or ends with a straight stroke: a length along its z axis, or a displacement.
            costs: traced functions of a `Moment`. Their means are added to the logarithm of the duration.
            seeds: how many routes are refined. With none, the trajectory stops at each waypoint.
        """
        timeout, seed, dt = _checked_timeout(timeout), whole_number("seed", seed, 0), positive_number("dt", dt)
        hold = hold_in(scene, hold, self._joints)
        bounds = limits_of(self._joints, limits, (max_velocity, max_acceleration, max_jerk), max_torque, speed_scale)
        start, seeds = self._queries.states("start", start, single=True), whole_number("seeds", seeds, 0, 4096)
        rates = [
            0 * start if own is None else self._queries.states(name, own, single=True)
            for name, own in (("velocity", velocity), ("acceleration", acceleration))
        ]
        if retreat is not None and np.any(rates):
            raise AbreastError("retreat= needs a start at rest. Leave out velocity= and acceleration=.")
        with self._lock:
            self._collisions.load(scene, hold)
            guidance = self._guidance(start, goal, hold, tool, (upright, retreat, approach))
            site = self._tools.setdefault(guidance.tool, self.model.tree.frame(guidance.tool)) if guidance else None
            wishes = Wishes(site, None if bounds.torque is None else self._torques, checked_costs(costs))
            self._queries.single.prepare(simplify)
            self._queries.sketches.prepare(True)
            self._refiner.prepare(wishes)
            goal = guidance.goal_on_line(start, goal) if guidance else goal
            lifter = self._lifter(hold, guidance)
            ends = self._queries.lifted_ends(start, goal, scene, hold, seed, lifter, at_rest=not np.any(rates))
            if isinstance(ends, str):
                return Move.failed(ends, self.joint_names)
            deadline = time.perf_counter() + timeout
            paths = Paths(
                functools.partial(
                    self._queries.search, simplify=simplify, deadline=deadline, timeout=timeout, seed=seed
                ),
                functools.partial(self._queries.quick_paths, seed),
                self._queries.fault,
                self._queries.valid,
                self._queries.reasons.along,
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
        return Guidance(self._queries.solver((name,)), self._kinematics_at(hold), hold, start, *wanted)

    def _ask(
        self, question: str, q: Any, scene: Scene | None, hold: Hold, *arguments: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        q = self._queries.states("q", q)
        self._collisions.load(scene, hold_in(scene, hold, self._joints))
        self._collisions.excuse()
        found = self._collisions.ask(question, q.reshape(-1, *self._shape), *arguments)
        return q, found if q.ndim == 2 else found[0]

    def valid(self, q: Any, scene: Scene | None = None, hold: Hold = None) -> Any:
        """For each configuration: whether it is within the limits, touches nothing, and keeps the scene's margin."""
        with self._lock:
            q, found = self._ask("colliding_pairs", q, scene, hold)
        low, high = self._queries.limits.T
        return (found[..., 0] < 0) & ((q >= low - LIMIT_TOLERANCE) & (q <= high + LIMIT_TOLERANCE)).all(-1)

    def touching(self, q: Any, scene: Scene | None = None, hold: Hold = None) -> Any:
        """For each configuration: the names of a link and of something that it touches, or None."""
        with self._lock:
            q, found = self._ask("colliding_pairs", q, scene, hold)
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
            return self._clearances(q, scene, hold, limit, own, with_gradient=False)[0]

        def forward(states: Any) -> tuple[Any, Backward]:
            distance, slopes = self.clearance_and_gradient(states.cpu(), scene, hold, limit, own)
            return np.array(distance), lambda weights: [weights.cpu().numpy()[..., None] * slopes]

        return with_backward(forward, q)

    def clearance_and_gradient(
        self, q: Any, scene: Scene | None = None, hold: Hold = None, limit: float = 10.0, own: bool = True
    ) -> tuple[Any, np.ndarray]:
        """`clearance`, and its derivatives by `q`. They are zero where something touches, and at the limit."""
        return self._clearances(q, scene, hold, limit, own, with_gradient=True)

    def _clearances(
        self, q: Any, scene: Scene | None, hold: Hold, limit: float, own: bool, with_gradient: bool
    ) -> tuple[Any, np.ndarray]:
        limit = finite_number("limit", limit, 0)
        with self._lock:
            _, found = self._ask("clearances", q, scene, hold, limit, bool(own), with_gradient)
        return found[..., 2], found[..., 3:]

    def without_robot(
        self, cloud: PointCloud, q: Any, scene: Scene | None = None, hold: Hold = None, padding: float = 0.02
    ) -> PointCloud:
        """The cloud less its points within `padding` and the scene's margin of the robot at `q`, or what it holds."""
        if not isinstance(cloud, PointCloud):
            raise AbreastError(f"without_robot() takes an ab.PointCloud, not {type(cloud).__name__}.")
        probe = Scene([Sphere(cloud.radius + finite_number("padding", padding, 0) + getattr(scene, "margin", 0.0))])
        for name, link in scene.attached.items() if isinstance(scene, Scene) else ():
            probe.attach(scene[name], link)  # type: ignore[index]
        with self._lock:
            self._collisions.load(probe, hold_in(scene, hold, self._joints))
            state = self._queries.states("q", q, single=True).astype(np.float32)
            return cloud.keeping(self._collisions.ask("points_on_robot", cloud.in_world(), state)[:, 0] < 0)


def _kinematics(model: Model, joints: JointSelection, hold: tuple[tuple[str, Any], ...]) -> Kinematics:
    return Kinematics(model, joints, threads=1, dtype="float64", hold=dict(hold))


def _check_shapes(model: Model, joints: JointSet) -> None:
    moved = joints.moved_dofs()
    if not any(moved.intersection(model.tree.chains[part.link]) for part in parts_of(model)):
        raise AbreastError(f"No link of {model.name!r} that the joints move has a shape. Add some to its file.")


def _checked_timeout(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise AbreastError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
    return float(timeout)

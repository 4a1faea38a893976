"""`ab.Planner`: paths, timed trajectories, and questions of validity and clearance."""

import functools
import itertools
import math
import numbers
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.arrays import finite_array, finite_number, positive_number
from abreast.errors import AbreastError, whole_number
from abreast.geometry.pose import Pose
from abreast.kernel.autodiff.autograd import Backward, with_backward
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import Hold, JointSelection, JointSet
from abreast.model.model import Model, require_model
from abreast.plan.cartesian.follower import PathFollower
from abreast.plan.cartesian.request import FreeAxis, OrientationTolerance, PathsByTool, follow_request
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.self_collision import exemptions_of, explained
from abreast.plan.collision.world import CollisionWorld, LinkPair, pairs_of
from abreast.plan.constraints import Approach, Constraint, Retreat, StateConstraint, Upright, require_honoured
from abreast.plan.failure_reasons import TIME_RAN_OUT
from abreast.plan.goals import ConstrainedGoal, GoalLike, JointGoal, as_goal, posed_links
from abreast.plan.lift_off import LiftDirection, LiftOff
from abreast.plan.limits import JointBounds, LimitsLike, PerJoint, SpeedScale, joint_bounds, limits_with, untimed_bounds
from abreast.plan.obstacles import PointCloud, Sphere
from abreast.plan.plan import Plan
from abreast.plan.pose_constraints import AnchoredConstraint, upright_constraint, with_state_constraints
from abreast.plan.query import PlanningQuery
from abreast.plan.roadmap.roadmap import Roadmap, RoadmapPlanner
from abreast.plan.sampling.buffers import LIMIT_TOLERANCE
from abreast.plan.sampling.constrained.path_finder import ConstrainedPaths
from abreast.plan.sampling.path_finder import Queries
from abreast.plan.scene import Scene, hold_in
from abreast.plan.trajopt.cost_terms import CostFunction, checked_costs
from abreast.plan.trajopt.generator import MoveOptions, NoTrajectory, TrajectoryGenerator
from abreast.plan.trajopt.launch import OptimiserLauncher
from abreast.plan.trajopt.move import Move
from abreast.plan.trajopt.routes import InitialState
from abreast.plan.trajopt.tool_constraints import ToolGuide, constrained_tool
from abreast.plan.whole_body.driving import differential_columns
from abreast.plan.whole_body.driving_queries import DrivingQueries, cannot_drive

_NO_PAIRS = frozenset[LinkPair]()


class Planner:
    """Plans motions for one robot, in any scene.

    Args:
        joints: those that a configuration holds, as in `Kinematics`.
        threads: on a CPU, how many may grow the trees. With more than one, a hard query's path varies from run to run.
        resolution: None certifies whole motions. A number checks states that far apart in joint space.
        ignore: more pairs of links that may touch each other.

    Attributes:
        ignored_pairs: the reason for each pair of links that is not tested, or is tested only if they start apart.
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
        self.model = require_model("Planner", model)
        self.device = K.get_device(device, threads)
        self.resolution = _checked_resolution(resolution)
        self._joints = JointSet(model, joints)
        self.joint_names = self._joints.names
        exemptions = exemptions_of(model, self._joints)
        exemptions.always.update(dict.fromkeys(pairs_of("ignore=", ignore, model), "given"))
        self.ignored_pairs = explained(exemptions)
        self._never_tested = frozenset(exemptions.always)
        self._collisions = CollisionWorld(model, self._joints, self.device, exemptions)
        _require_moving_shapes(model, self._joints)
        self._ranges = np.array([placed.joint.limits for placed in self._joints.joints]).T
        self._wheels = differential_columns(model, self._joints)
        shared = model, self._collisions, resolution
        self._paths = DrivingQueries(*shared, self._wheels) if self._wheels else Queries(*shared)
        self._constrained = ConstrainedPaths(self._paths, self._collisions, resolution)
        self._checked_states = self._paths.goals.checked_states
        self._kinematics = Kinematics(model, self.joint_names, threads=1, dtype="float64").holding
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"Planner({self.model!r}, joints={list(self.joint_names)}, resolution={self.resolution})"

    def plan(
        self,
        start: ArrayLike,
        goal: GoalLike,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
        *,
        constraints: Sequence[Constraint] = (),
        limits: LimitsLike = None,
    ) -> Plan:
        """Returns a path of straight motions in joint space.

        Args:
            goal: a configuration, several to choose from, `{link: pose}` with an entry for each tool, or a `Goal`.
            hold: where the joints that are not planned stay, by name.
            timeout: in seconds. Compiling, on the first call, does not count.
            constraints: a list of `StateConstraint`, `OnPlane`, `OnLine`, `FixedOrientation`, `RelativePose`,
                `Stance` and `Upright`, which hold along the whole path.
            limits: a `Limits`, whose position limits the path keeps within.
        """
        query = self._query(start, goal, scene, hold, simplify, timeout, seed)
        if type(constraints) is not tuple or constraints:
            query = self._with_path_constraints(query, constraints)
        bounds = None if limits is None else untimed_bounds(limits, self._joints, "Planner.plan()")
        with self._lock:
            self._collisions.load(scene, query.hold)
            self._paths.single.prepare(simplify)
            if query.constraints:
                plan = self._plan_constrained(query, bounds)
            elif bounds is not None:
                plan = self._plan_within(query, bounds)
            elif self._collisions.excusable or self._collisions.holds_something:
                plan = self._plan_with_contacts(query)
            elif isinstance(ends := self._paths.goals.ends(query), str):
                plan = self._paths.failed(ends)
            else:
                plan = self._paths.search(query, ends, time.perf_counter() + query.timeout)
        return _with_goal_index(plan, query)

    def _query(
        self,
        start: ArrayLike,
        goal: GoalLike,
        scene: Scene | None,
        hold: Hold,
        simplify: bool,
        timeout: float,
        seed: int,
    ) -> PlanningQuery:
        # The full checks are skipped for ordinary values, since they would show in a quick plan.
        if type(timeout) is not float or type(seed) is not int or not (timeout > 0 and 0 <= seed < 2**31):
            timeout = _checked_timeout(timeout)
            seed = whole_number("seed", seed, 0)
        hold = hold_in(scene, hold, self._joints)
        goal = as_goal(goal)
        if type(goal) is ConstrainedGoal:
            return PlanningQuery(start, goal.goal, scene, hold, simplify, timeout, seed, goal.constraints, [])
        return PlanningQuery(start, goal, scene, hold, simplify, timeout, seed, (), [])

    def _start_pose(self, query: PlanningQuery, link: str) -> Pose:
        return self._kinematics(query.hold).pose(self._checked_states("start", query.start, single=True), link)

    def _with_constraints(self, query: PlanningQuery, constraints: Sequence[Constraint]) -> PlanningQuery:
        added = with_state_constraints(constraints, functools.partial(self._start_pose, query), query.scene)
        return query._replace(constraints=query.constraints + added)

    def _with_path_constraints(self, query: PlanningQuery, constraints: Sequence[Constraint]) -> PlanningQuery:
        """Adds constraints to a query for a path, all as state constraints."""
        kinds = StateConstraint, AnchoredConstraint, Upright
        constraints = list(require_honoured(constraints, kinds, "Planner.plan()", "Call Planner.move()."))
        for k, each in enumerate(constraints):
            if isinstance(each, Upright) and (tool := constrained_tool([each], None, posed_links(query.goal))):
                constraints[k] = upright_constraint(tool, each.max_tilt, self._start_pose(query, tool))
        return self._with_constraints(query, constraints)

    def _plan_constrained(self, query: PlanningQuery, bounds: JointBounds | None) -> Plan:
        if self._wheels:
            raise cannot_drive(f"the constraint {query.constraints[0]}")
        ends = self._paths.lifted_ends(query, self._lift_off(query), start_may_rest=True)
        return self._paths.failed(ends) if isinstance(ends, str) else self._constrained.plan(query, ends, bounds)

    def _plan_with_contacts(self, query: PlanningQuery) -> Plan:
        """Plans a query in which links may touch at the start, and a held object may rest at either end."""
        paths = self._paths
        if type(query.goal) is JointGoal and not self._wheels and (plan := paths.search_excusing(query)) is not None:
            return plan
        ends = paths.lifted_ends(query, self._lift_off(query), start_may_rest=True)
        if isinstance(ends, str):
            return paths.failed(ends)
        return ends.completed(paths.search(query, ends.lifted, time.perf_counter() + query.timeout))

    def _plan_within(self, query: PlanningQuery, bounds: JointBounds) -> Plan:
        """Plans within narrower ranges than the robot's, which the search does not know, by trying many paths."""
        paths = self._paths
        ends = paths.lifted_ends(query, self._lift_off(query), start_may_rest=True)
        if isinstance(ends, str):
            return paths.failed(ends)
        rows = bounds.ends_within(ends.lifted, paths.single.is_continuous, self.joint_names)
        if isinstance(rows, str):
            return paths.failed(rows)
        deadline = time.perf_counter() + query.timeout
        for attempt in itertools.count():
            reseeded = query._replace(seed=(query.seed + attempt) % 2**31)
            plan = ends.completed(paths.search(reseeded, rows, deadline))
            # The ranges make a box, so a path is within them if its waypoints are.
            inside = bounds.contain(plan.path).all(0)
            if inside.all() or time.perf_counter() > deadline:
                break
        if inside.all():
            return plan
        return paths.failed(
            f"{TIME_RAN_OUT} after {query.timeout:g} s. Every path that was found takes a joint such as "
            f"{self.joint_names[inside.argmin()]!r} beyond its position limits in limits=. "
            "Allow more time, or widen them."
        )

    def _lift_off(self, query: PlanningQuery, direction: LiftDirection | None = None) -> LiftOff:
        kinematics = functools.partial(self._kinematics, query.hold)
        adjust = functools.partial(self._paths.goals.meeting_constraints, query) if query.constraints else None
        return LiftOff(self._collisions, self._paths.single, kinematics, direction, adjust, self._wheels or ())

    def plan_batch(
        self,
        starts: ArrayLike,
        goals: Iterable[GoalLike],
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
        *,
        constraints: Sequence[Constraint] = (),
    ) -> list[Plan]:
        """Returns a plan for each start and its goal, in one scene. One start may serve all goals.

        Args:
            timeout: in seconds, for each query.
            constraints: as in `plan`. Queries that have any are searched one after another, each by all threads.
        """
        timeout = _checked_timeout(timeout)
        seed = whole_number("seed", seed, 0)
        hold = hold_in(scene, hold, self._joints)
        starts = self._checked_states("starts", starts)
        if isinstance(goals, Mapping) or not isinstance(goals, Iterable):
            raise AbreastError("goals takes a list, with a goal for each query.")
        goals = list(goals)
        if starts.ndim == 2 and len(starts) != len(goals):
            raise AbreastError(f"There are {len(starts)} starts and {len(goals)} goals. Give a goal for each start.")
        starts = np.broadcast_to(starts, (len(goals), self._joints.size))
        if constraints or any(isinstance(goal, ConstrainedGoal) for goal in goals):
            options = scene, hold, simplify, timeout, seed
            return [
                self.plan(q, goal, *options, constraints=constraints) for q, goal in zip(starts, goals, strict=True)
            ]
        queries = [
            PlanningQuery(start, as_goal(goal), scene, hold, simplify, timeout, seed, (), [])
            for start, goal in zip(starts, goals, strict=True)
        ]
        with self._lock:
            self._collisions.load(scene, hold)
            self._paths.single.prepare(simplify)
            # Queries can share a launch only if the same pairs of links touch at their starts.
            by_excused_pairs = defaultdict(list)
            for k, start in enumerate(starts):
                by_excused_pairs[self._paths.excuse_at(start) if self._collisions.excusable else _NO_PAIRS].append(k)
            plans: dict[int, Plan] = {}
            for excused, indices in by_excused_pairs.items():
                self._collisions.excuse(excused)
                plans.update(zip(indices, self._paths.search_each([queries[k] for k in indices]), strict=True))
            if self._collisions.holds_something:
                for k, plan in plans.items():
                    if not plan.solved and not plan.reason.startswith(TIME_RAN_OUT):  # The object may rest at an end.
                        plans[k] = self._plan_with_contacts(queries[k])
            return [_with_goal_index(plans[k], query) for k, query in enumerate(queries)]

    def move(
        self,
        start: ArrayLike,
        goal: GoalLike,
        scene: Scene | None = None,
        hold: Hold = None,
        simplify: bool = True,
        timeout: float = 1.0,
        seed: int = 0,
        *,
        dt: float = 0.01,
        max_velocity: PerJoint = None,
        max_acceleration: PerJoint = None,
        max_jerk: PerJoint = None,
        max_torque: PerJoint | bool = None,
        limits: LimitsLike = None,
        speed_scale: SpeedScale = None,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
        tool: str | None = None,
        upright: float | None = None,
        retreat: float | Sequence[float] | np.ndarray | None = None,
        approach: float | Sequence[float] | np.ndarray | None = None,
        costs: Sequence[CostFunction] = (),
        seeds: int = 16,
        constraints: Sequence[Constraint] = (),
    ) -> Move:
        """Returns a quick, smooth trajectory that ends at rest. The first arguments are those of `plan`.

        Args:
            dt: the seconds between its points.
            limits: a `Limits`, MoveIt's joint_limits.yaml, or what `ab.read_limits` returns.
            max_velocity, max_acceleration, max_jerk, max_torque, speed_scale: these set the same fields of `limits`.
            velocity, acceleration: of the joints at the start.
            constraints: a list of those that `plan` takes, and of `Retreat` and `Approach`.
            upright, retreat, approach: each adds the constraint of that name.
            tool: the link that those three are about, unless they name one. By default it is the goal's.
            costs: traced functions of one moment. Their means are added to the logarithm of the duration.
            seeds: how many first guesses are optimised. With none, the trajectory stops at each waypoint.
        """
        limits = limits_with(limits, max_velocity, max_acceleration, max_jerk, max_torque, speed_scale)

        kinds = StateConstraint, AnchoredConstraint, Upright, Retreat, Approach
        constraints = require_honoured(constraints, kinds, "Planner.move()", "Write it as an ab.StateConstraint.")
        if upright is not None:
            constraints += (Upright(upright),)
        if retreat is not None:
            constraints += (Retreat(retreat),)
        if approach is not None:
            constraints += (Approach(approach),)

        q = self._checked_states("start", start, single=True)
        initial = InitialState(q, self._rate("velocity", velocity), self._rate("acceleration", acceleration))
        query = self._with_constraints(self._query(q, goal, scene, hold, simplify, timeout, seed), constraints)
        options = MoveOptions(
            joint_bounds(limits, self._joints), checked_costs(costs), whole_number("seeds", seeds, 0, 4096)
        )
        return self._move(query, initial, options, tool, positive_number("dt", dt))

    def _rate(self, name: str, given: ArrayLike | None) -> np.ndarray:
        return np.zeros(self._joints.size) if given is None else self._checked_states(name, given, single=True)

    @functools.cached_property
    def _optimiser(self) -> OptimiserLauncher:
        return OptimiserLauncher(self.model, self._collisions, self._paths.single.is_continuous)

    def _move(
        self, query: PlanningQuery, initial: InitialState, options: MoveOptions, tool: str | None, dt: float
    ) -> Move:
        if initial.is_moving and any(isinstance(constraint, Retreat) for constraint in query.constraints):
            raise AbreastError("retreat= needs a start at rest. Leave out velocity= and acceleration=.")
        if self._wheels:
            if query.constraints or options.costs or initial.is_moving:
                raise cannot_drive("constraints, strokes, costs or a moving start")
            options = options._replace(seeds=0)
        with self._lock:
            self._collisions.load(query.scene, query.hold)
            guide = self._tool_guide(query, initial.q, tool)
            generator = TrajectoryGenerator(self._paths, self._constrained, self._optimiser, query, options, guide)
            if guide:
                query = guide.query_for_goals(initial.q, query)
            lift_off = self._lift_off(query, guide.direction if guide else None)
            ends = self._paths.lifted_ends(query, lift_off, start_may_rest=not initial.is_moving)
            if isinstance(ends, str):
                return Move.failed(ends, self.joint_names)
            try:
                curve, goal, reason = generator.solve(ends, initial)
            except NoTrajectory as failure:
                return Move.failed(str(failure), self.joint_names)
        if self._wheels:
            reason = ""  # Stopping to turn is how such a base moves.
        return Move.along(curve, goal, dt, reason, self.joint_names)._replace(goal_index=query.goal_index(goal))

    def _tool_guide(self, query: PlanningQuery, start: np.ndarray, tool: str | None) -> ToolGuide | None:
        """Returns the guide for the query's constraints on a tool, or None if it has none."""
        if tool is not None:
            self.model.tree.frame(tool)  # A misspelt tool is an error even if nothing uses it.
        name = constrained_tool(query.constraints, tool, posed_links(query.goal))
        if name is None:
            return None
        solver = self._paths.goals.solver((self.model.tree.frame(name).name,))
        return ToolGuide(solver, self._kinematics(query.hold), query.hold, start, query.constraints)

    def follow(
        self,
        start: ArrayLike,
        path: PathsByTool,
        scene: Scene | None = None,
        hold: Hold = None,
        *,
        speed: float | None = None,
        min_speed: float | None = None,
        blend: float = 0.0,
        free_axis: FreeAxis = None,
        orientation_tolerance: OrientationTolerance = None,
        tolerance: tuple[float, float] = (1e-4, 1e-3),
        move_to_start: bool = True,
        approach: float | Sequence[float] | np.ndarray | None = None,
        dt: float = 0.01,
        max_velocity: PerJoint = None,
        max_acceleration: PerJoint = None,
        max_jerk: PerJoint = None,
        max_torque: PerJoint | bool = None,
        limits: LimitsLike = None,
        timeout: float = 1.0,
        seed: int = 0,
    ) -> Move:
        """Returns a trajectory from rest to rest, on which tools follow their paths. The limits are those of `move`.

        Args:
            path: for each tool, a `ToolPath`, a `Pose` with a leading axis, or positions (n, 3) in any orientation.
            speed: of the tool, in m/s. It slows where the joints cannot keep up. None is as fast as they can.
            min_speed: fail, and do not slow below this.
            blend: corners are rounded from this many metres before them. Otherwise the tool stops at each.
            free_axis: "x", "y", "z" or a direction in the tool's frame, about which it may turn. A dict is by tool.
            orientation_tolerance: by how many radians it may turn about each of its axes, where that helps.
            tolerance: the accuracy, in metres and radians.
            move_to_start: whether the trajectory may begin with a free motion to the path's first pose.
            approach: the stroke that ends such a motion, as in `move`.
        """
        request = follow_request(path, speed, min_speed, blend, free_axis, orientation_tolerance, tolerance)
        limits = limits_with(limits, max_velocity, max_acceleration, max_jerk, max_torque)
        q = self._checked_states("start", start, single=True)
        query = self._query(q, q, scene, hold, True, timeout, seed)
        dt = positive_number("dt", dt)
        strokes = () if approach is None else (Approach(approach, request.tools[0]),)

        def plan_entry(first: np.ndarray) -> Move:
            return self.move(q, first, scene, hold, True, timeout, seed, dt=dt, limits=limits, constraints=strokes)

        bounds = joint_bounds(limits, self._joints)
        with self._lock:
            return self._follower.follow(
                query, request, bounds, dt, plan_entry if move_to_start else None, bool(strokes)
            )

    @functools.cached_property
    def _follower(self) -> PathFollower:
        if self._wheels:
            raise cannot_drive("a tool path")
        return PathFollower(self.model, self._collisions, self._paths, self._optimiser)

    def build_roadmap(
        self,
        scene: Scene | None = None,
        hold: Hold = None,
        *,
        visits: Iterable[GoalLike] = (),
        nodes: int = 2000,
        neighbours: int = 10,
        seed: int = 0,
    ) -> Roadmap:
        """Returns a roadmap of a cell, which answers many queries there. All of the planner's threads build it.

        Args:
            visits: goals near which queries will start or end. Each gets more nodes, and a way out to the others.
            nodes: how many are spread over the joints' ranges.
            neighbours: to how many of the nearest others each node is joined.
        """
        return self._roadmaps.build(scene, hold, visits, nodes, neighbours, seed)

    def load_roadmap(self, file: str | os.PathLike[str], scene: Scene | None, hold: Hold = None) -> Roadmap:
        """Returns the roadmap that `Roadmap.save` wrote for this robot. The scene may have changed since."""
        return self._roadmaps.read(file, scene, hold)

    @functools.cached_property
    def _roadmaps(self) -> RoadmapPlanner:
        if self._wheels:
            raise cannot_drive("a roadmap")
        shared = self._collisions, self._paths, self.resolution, self._never_tested, self._lock
        return RoadmapPlanner(self.model, *shared, self._query, self._lift_off)

    def _ask(
        self, question: str, q: ArrayLike, scene: Scene | None, hold: Hold, *arguments: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Puts a question to the collision model. Returns `q` as an array, and an answer for each configuration."""
        states = self._checked_states("q", q)
        self._collisions.load(scene, hold_in(scene, hold, self._joints))
        self._collisions.excuse()
        answers = self._collisions.ask(question, states.reshape(-1, self._joints.size), *arguments)
        return states, answers if states.ndim == 2 else answers[0]

    def valid(self, q: ArrayLike, scene: Scene | None = None, hold: Hold = None) -> np.ndarray:
        """Returns whether each configuration is within the limits, touches nothing, and keeps the scene's margin."""
        with self._lock:
            states, pairs = self._ask("colliding_pairs", q, scene, hold)
        low, high = self._ranges
        in_range = (states >= low - LIMIT_TOLERANCE) & (states <= high + LIMIT_TOLERANCE)
        return (pairs[..., 0] < 0) & in_range.all(-1)

    def touching(
        self, q: ArrayLike, scene: Scene | None = None, hold: Hold = None
    ) -> tuple[str, str] | list[tuple[str, str] | None] | None:
        """Returns, for each configuration, the names of a link and of something that it touches, or None."""
        with self._lock:
            states, pairs = self._ask("colliding_pairs", q, scene, hold)
            names = [self._collisions.names(*pair) for pair in pairs.reshape(-1, 2).astype(int).tolist()]
        return names if states.ndim == 2 else names[0]

    def clearance(
        self, q: Any, scene: Scene | None = None, hold: Hold = None, limit: float = 10.0, own: bool = True
    ) -> Any:
        """Returns each configuration's least distance between things that must not touch, from 0 up to `limit` metres.

        A PyTorch tensor that requires a gradient gives a tensor that autograd can differentiate.

        Args:
            own: count the distances between the robot's own links too.
        """
        if not getattr(q, "requires_grad", False):
            return self._clearances(q, scene, hold, limit, own, with_gradient=False)[0]

        def forward(states: Any) -> tuple[np.ndarray, Backward]:
            distance, gradient = self.clearance_and_gradient(states.cpu(), scene, hold, limit, own)
            return np.array(distance), lambda cotangents: [cotangents.cpu().numpy()[..., None] * gradient]

        return with_backward(forward, q)

    def clearance_and_gradient(
        self, q: ArrayLike, scene: Scene | None = None, hold: Hold = None, limit: float = 10.0, own: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `clearance` and its gradient by `q`, which is zero where something touches, and at the limit."""
        return self._clearances(q, scene, hold, limit, own, with_gradient=True)

    def _clearances(
        self, q: ArrayLike, scene: Scene | None, hold: Hold, limit: float, between_links: bool, with_gradient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        limit = finite_number("limit", limit, 0)
        with self._lock:
            _, answers = self._ask("clearances", q, scene, hold, limit, bool(between_links), with_gradient)
        return answers[..., 2], answers[..., 3:]

    def without_robot(
        self, cloud: PointCloud, q: ArrayLike, scene: Scene | None = None, hold: Hold = None, padding: float = 0.02
    ) -> PointCloud:
        """Returns the cloud without the points that lie on the robot at `q`, or on the objects that it holds.

        Args:
            padding: in metres. Points are removed up to this distance plus the scene's margin.
        """
        if not isinstance(cloud, PointCloud):
            raise AbreastError(f"without_robot() takes an ab.PointCloud, not {type(cloud).__name__}.")
        distance = cloud.radius + finite_number("padding", padding, 0)
        return cloud.keeping(~self.near_robot(cloud.in_world(), q, scene, hold, distance))

    def near_robot(
        self, points: ArrayLike, q: ArrayLike, scene: Scene | None = None, hold: Hold = None, padding: float = 0.02
    ) -> np.ndarray:
        """Returns whether each of points (n, 3) in the world is one that `without_robot` would remove."""
        points = finite_array("points", points)
        if points.shape[1:] != (3,):
            raise AbreastError(f"near_robot() takes points of shape (n, 3), not {points.shape}.")
        probe = Sphere(finite_number("padding", padding, 0))
        with self._lock:
            self._collisions.load_probe(probe, scene, hold_in(scene, hold, self._joints))
            state = self._checked_states("q", q, single=True).astype(np.float32)
            return self._collisions.ask("points_on_robot", points, state)[:, 0] >= 0


def _with_goal_index(plan: Plan, query: PlanningQuery) -> Plan:
    if not plan.solved:
        return plan._replace(goal_index=None)
    return plan._replace(goal_index=query.goal_index(plan.path[-1])) if query.found_goals else plan


def _require_moving_shapes(model: Model, joints: JointSet) -> None:
    moved = joints.moved_dofs()
    if not any(moved.intersection(model.tree.chains[part.link]) for part in parts_of(model)):
        raise AbreastError(f"No link of {model.name!r} that the joints move has a shape. Add some to its file.")


def _checked_resolution(resolution: float | None) -> float | None:
    if resolution is None or (isinstance(resolution, numbers.Real) and 1e-5 <= float(resolution) < math.inf):
        return resolution
    raise AbreastError(f"resolution must be None, or a step in joint space of 1e-5 or more, not {resolution!r}.")


def _checked_timeout(timeout: object) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise AbreastError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
    return float(timeout)

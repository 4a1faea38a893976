"""The terms of a trajectory's cost besides its duration: obstacles, constraints, torques and the user's costs.

Each term is traced as residuals, which are linearised at the spline's samples.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, X, Y, Z, choose
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.collision.parts import frame_links
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import Proximity, SphereApproximation
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.constraint_values import HIGH, LOW, TOLERANCE, BoundsTable, linearised_values
from abreast.plan.constraints import ConstraintFunction, TracedConfiguration
from abreast.plan.trajopt.bspline import MAX_SPANS, SAMPLES_PER_SPAN
from abreast.plan.trajopt.penalties import PointLayout, SampleResidual, SampleResiduals, SplineState
from abreast.plan.trajopt.torques import Torques

# A line's columns are the tool's position and wxyz at the motion's end, the offset from there, and the share of the
# duration that is spent on it.
LINE_COLUMNS = 11
_MAX_SAMPLES = MAX_SPANS * SAMPLES_PER_SPAN
_MAX_RESIDUALS = 2048
_LINE_WEIGHT = 3e5  # on squared metres
_TURN_WEIGHT = 5e3  # on squared radians
_TILT_WEIGHT = 1.0  # on the squared ratio to the greatest tilt
_CONSTRAINT_WEIGHT = 1e-3  # times the weight on obstacles, on the squared ratio to a constraint's tolerance
# A seed aims one tolerance inside a constraint's bounds for each of these metres that it keeps from obstacles.
_CLEARANCE_PER_TOLERANCE = 0.006


class Moment(TracedConfiguration):
    """One instant of a trajectory, as a cost sees it.

    Attributes:
        q, qd: the planned joints' positions and velocities.
        progress: from 0 at the start to 1 at the goal.
    """

    def __init__(
        self, joints: JointSet, held: Sequence[Scalar], q: Sequence[Scalar], qd: Sequence[Scalar], progress: Scalar
    ) -> None:
        super().__init__(joints, held, q)
        self.qd = K.Vector(qd)
        self.progress = progress
        self._qvel = joints.spread(qd, self._frames.qpos)

    def velocity(self, name: str) -> Spatial:
        """Returns the `linear` and `angular` velocity of a link or site, in the world's axes."""
        site = self._frames.tree.frame(name)
        motion = self._frames.motions(self._qvel)[site.link]
        return Spatial(motion.angular, motion.at(self._frames.poses[site.link].apply(site.pose.transform().position)))


CostFunction = Callable[[Moment], Scalar | Sequence[Scalar] | K.Vector]


def checked_costs(costs: Sequence[CostFunction]) -> tuple[CostFunction, ...]:
    if not isinstance(costs, (list, tuple)) or not all(map(callable, costs)):
        raise AbreastError(f"costs= takes a list of functions, each of one moment of the trajectory, not {costs!r}.")
    return tuple(costs)


class Objectives(NamedTuple):
    """The terms that an optimiser's kernel is compiled for."""

    tool: Site | None
    torques: Torques | None
    costs: tuple[CostFunction, ...]
    constraints: tuple[ConstraintFunction, ...]
    constraint_values: int  # how many numbers those functions return in all


class ConstraintData(NamedTuple):
    """The run-time data of a query's constraints."""

    lines: Any  # (seeds, 2, LINE_COLUMNS): the retreat and the approach
    up: Sequence[Scalar]  # the direction in the tool's frame that must stay near the vertical
    max_tilt: Scalar  # or zero for no limit
    bounds: Any  # of the state constraints, from `ConstraintEvaluator.bounds`, or None
    whole_turns: Any  # (joints,) or None: those left out of the control points, which a constraint must see
    payload: Any  # `Torques.payload`, or None


class ObstacleTerms:
    """Collects the distances to obstacles and between links. They cost most, so they may serve several iterations."""

    def __init__(self, joints: JointSet, tables: CollisionTables, layout: PointLayout, lines: K.Array | None) -> None:
        self._joints = joints
        self._tables = tables
        self._samples = layout.basis.samples
        self._lines = lines
        self.residuals = SampleResiduals(layout, _MAX_RESIDUALS)

    def add(
        self,
        sample: Integer,
        state: SplineState,
        spheres: SphereApproximation,
        horizon: Scalar,
        clearance: Scalar,
        weight: Scalar,
    ) -> None:
        """Penalises distances below `clearance`, and records all below `horizon` for the line search."""
        share = self._samples[sample, 1]
        placed = PlacedFrames(self._joints, state[0], self._tables.held_values(self._joints))
        if self._lines is not None:
            # A line is known to be free, and the spheres may not fit along it.
            first, last = (_is_on_line(self._lines, end, self._samples[sample, 0]) for end in range(2))
            weight = K.where(first | last, 0.0, weight)
        proximity = Proximity(self._tables, spheres, placed, horizon, [0.5 * share * rate for rate in state[1]])
        for near in proximity.to_obstacles():
            self.residuals.append(SampleResidual(sample, near.distance, [near.gradient], weight, clearance, math.inf))
        for near in proximity.to_itself():
            residual = SampleResidual(sample, near.distance, [near.gradient], weight, 0.5 * clearance, math.inf)
            self.residuals.append(residual)


def _is_on_line(lines: K.Array, end: Integer, time: Scalar) -> Condition:
    """Returns whether each lane's seed is on its retreat (0) or its approach (1), at that share of the duration."""
    return K.absolute(time - end) <= lines[K.index(), end, LINE_COLUMNS - 1]


class CostTerms:
    """Collects the residuals of one iteration, besides the obstacles', which it is given.

    Attributes:
        penalties: the sets of residuals that are squared.
        ratios: those that are ratios to a limit, and so count toward the duration.
        user_cost: the mean of the user's costs.
    """

    def __init__(
        self,
        joints: JointSet,
        objectives: Objectives,
        tables: CollisionTables,
        layout: PointLayout,
        data: ConstraintData,
        obstacles: ObstacleTerms,
    ) -> None:
        self._joints = joints
        self._objectives = objectives
        self._samples = layout.basis.samples
        self._data = data
        self._held = tables.held_values(joints)
        self._tool = SampleResiduals(layout, _MAX_RESIDUALS)
        self._user_costs = SampleResiduals(layout, _MAX_RESIDUALS)
        self.penalties = [obstacles.residuals]
        if objectives.tool:
            self.penalties.append(self._tool)
        if objectives.costs:
            self.penalties.append(self._user_costs)
        if objectives.constraints:
            self._constraints = SampleResiduals(layout, _MAX_SAMPLES * objectives.constraint_values)
            self.penalties.append(self._constraints)
        self.ratios = [SampleResiduals(layout, _MAX_SAMPLES * joints.size, ratios=True)] if objectives.torques else []
        self.user_cost = K.Var(0.0)

    def add_tool(self, sample: Integer, state: SplineState) -> None:
        """Adds the residuals that keep the tool upright and on its lines."""
        tool = self._objectives.tool
        if tool is None:
            return
        data = self._data
        placed = PlacedFrames(self._joints, state[0], self._held)
        frames = placed.frames
        frame = frame_links(frames.tree).index(frames.tree.weld_roots[tool.link])
        position = frames.position(tool.link, tool.pose)
        orientation = frames.orientation(tool.link) @ tool.pose.quat()

        def add(rows: list[tuple[Scalar, Spatial, Scalar, Scalar, Scalar]]) -> None:
            # A row's wrench is the gradient of its value by the tool's twist.
            for value, wrench, weight, low, high in K.Table(rows):
                gradient = placed.joint_forces(wrench, frame)
                self._tool.append(SampleResidual(sample, value, [gradient], weight, low, high))

        with K.when(data.max_tilt > 0):
            up = orientation.matrix().apply(Vec3(*data.up))
            free_tilt = 0.4 * data.max_tilt
            # This turns the sine of the tilt into the angle, since the sine shrinks again beyond a quarter turn.
            gain = K.acos(K.clip(up.z, -1.0, 0.9999)) / K.sqrt(K.clip(1.0 - up.z * up.z, 2e-4))
            add(
                [
                    (
                        up.dot(axis) * gain,
                        Spatial(up.cross(axis)),
                        _TILT_WEIGHT / data.max_tilt**2,
                        -free_tilt,
                        free_tilt,
                    )
                    for axis in (X, Y)
                ]
            )
        for end in K.loop(2):
            row = [data.lines[K.index(), end, k] for k in range(LINE_COLUMNS)]
            next_inward = K.clip(sample + 1 - 2 * end, 0, self._samples.shape[0] - 1)
            on_line, next_on_line = (_is_on_line(data.lines, end, self._samples[k, 0]) for k in (sample, next_inward))
            with K.when(K.any_lane(on_line)):
                offset = position - Vec3(*row[:3])
                line = Vec3(*row[7:10])
                along = line.unit(Z)
                rotation = (orientation @ Quat(*row[3:7]).inverse()).log()
                across = along.cross(choose(K.absolute(along.x) < 0.7, X, Y)).unit(X)
                line_weight = K.where(on_line, _LINE_WEIGHT, 0.0)
                turn_weight = K.where(on_line, _TURN_WEIGHT, 0.0)
                least_along = K.where(next_on_line, 0.0, line.norm())  # The last sample on a line must be at its end.
                add(
                    [
                        *(
                            (offset.dot(axis), Spatial.along(axis, position), line_weight, 0.0, 0.0)
                            for axis in (across, along.cross(across))
                        ),
                        (offset.dot(along), Spatial.along(along, position), 0.1 * line_weight, least_along, math.inf),
                        *((rotation.dot(axis), Spatial(axis), turn_weight, 0.0, 0.0) for axis in (X, Y, Z)),
                    ]
                )

    def add_constraints(self, sample: Integer, state: SplineState, clearance: Scalar, weight: Scalar) -> None:
        """Penalises the state constraints. Careful seeds aim inside the bounds, for the states between samples."""
        bounds, whole_turns = self._data.bounds, self._data.whole_turns
        if bounds is None or whole_turns is None:
            return
        q = [x + whole_turns[j] for j, x in enumerate(state[0])]
        rows = linearised_values(self._objectives.constraints, self._joints, self._held, q, BoundsTable(bounds))
        for k, (value, gradient) in enumerate(rows):
            low, high, tolerance = bounds[k, LOW], bounds[k, HIGH], bounds[k, TOLERANCE]
            margin = K.minimum(tolerance * clearance / _CLEARANCE_PER_TOLERANCE, 0.4 * (high - low))
            stiffness = _CONSTRAINT_WEIGHT * weight / (tolerance * tolerance)
            self._constraints.append(SampleResidual(sample, value, [gradient], stiffness, low + margin, high - margin))

    def add_user_costs(self, sample: Integer, state: SplineState, duration: Scalar) -> None:
        """Adds the user's costs: a list is squared and summed, and a single number is taken as it is."""
        progress = self._samples[sample, 0]
        share = self._samples[sample, 1]

        def evaluate(cost: CostFunction, at: SplineState) -> Scalar | Sequence[Scalar] | K.Vector:
            return cost(Moment(self._joints, self._held, at[0], [x / duration for x in at[1]], progress))

        for cost in self._objectives.costs:
            linearised = K.Linearised(functools.partial(evaluate, cost), state[:2])
            values = leaves(linearised.value)
            is_squared = isinstance(linearised.value, (list, tuple, K.Vector))
            if not values or not all(isinstance(x, (K.Value, float, int)) for x in values):
                raise AbreastError(
                    f"A cost must return a number, or a list of them to square, not {linearised.value!r}."
                )
            for k, value in enumerate(values):
                gradient = linearised.reverse([float(k == other) for other in range(len(values))])
                self.user_cost.value += share * (value * value if is_squared else value)
                if not is_squared:  # Its square root stands in for it, which gives Gauss-Newton a curvature.
                    value = K.sqrt(abs(value) + 1e-4)
                    gradient = [[0.5 * x / value for x in partials] for partials in gradient]
                self._user_costs.append(SampleResidual(sample, value, gradient, 2.0 * share))

    def add_torques(self, sample: Integer, state: SplineState, duration: Scalar, limits: Sequence[Scalar]) -> None:
        """Adds each joint's ratio of torque to its limit, unless it is too small to matter in any lane."""
        torques = self._objectives.torques
        if torques is None:
            return
        linearised = K.Linearised(
            lambda at: torques.ratios(in_seconds(at, duration), self._held, limits, self._data.payload), state
        )
        ratios = K.Table(linearised.value)
        share = self._samples[sample, 1]
        for joint in K.loop(len(ratios)):
            with K.when(K.any_lane(ratios[joint] > 0.4)):
                gradient = linearised.reverse([K.where(joint == k, 1.0, 0.0) for k in range(len(ratios))])
                self.ratios[0].append(SampleResidual(sample, ratios[joint], gradient, share))


def in_seconds(state: SplineState, duration: Scalar) -> SplineState:
    """Converts derivatives by the spline's time, which runs from 0 to 1, into derivatives by seconds."""
    return [[x * (1.0 / duration**order) for x in derivative] for order, derivative in enumerate(state)]

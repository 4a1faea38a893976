"""Finishing an approach from a start that is already moving on its line, without leaving that line.

Two quick guesses come first: a quintic in time along the line, and hard braking. Near full speed neither may fit the
limits, so the last resort solves for the joints' jerks directly, by sequential quadratic programming.
"""

from collections.abc import Iterator

import numpy as np

from abreast.geometry.pose import Pose
from abreast.plan.lift_off import AT_GOAL
from abreast.plan.limits import JointBounds
from abreast.plan.trajopt.curves import Curve, braking_together, continuing, integrated, stopping_at_each
from abreast.plan.trajopt.routes import InitialState, ToolLine
from abreast.plan.trajopt.tool_constraints import LINE_TOLERANCE, SAMPLES_PER_PIECE, TURN_TOLERANCE, ToolGuide

_QUINTIC_DURATIONS = np.geomspace(0.02, 20, 100)  # in seconds
_PROGRAM_DURATIONS = 9  # how many are tried
_PROGRAM_ITERATIONS = 6
_PIECES = 20
# A start moves along the line if its sideways speed is below this share of its speed, plus this many m/s.
_SIDEWAYS_SHARE, _SIDEWAYS_SPEED = 0.1, 0.02
# Beside the mean squared jerk, these weigh the squared slack on the tolerances, and on never moving backward.
_SLACK_WEIGHTS = 100.0, 1.0
_BACKWARD_STEP = 1e-4  # the metres between samples that one unit of that slack allows


class MovingApproach:
    """The rest of an approach to one goal. Positions are in the line's frame: x is along it, and the goal is at 0."""

    def __init__(self, guide: ToolGuide, initial: InitialState, goal: np.ndarray, bounds: JointBounds) -> None:
        self._guide = guide
        self._initial = initial
        self._goal = goal
        self._rates = bounds.rates
        self._goal_pose = guide.pose(goal)
        stroke = guide.stroke_offset(self._goal_pose, AT_GOAL)
        assert stroke is not None
        self._length = float(np.linalg.norm(stroke))
        self._R_line_world = np.linalg.svd(stroke[None])[2]
        self._R_line_world[0] = -stroke / self._length
        self._start_position, self._start_rotation = (error[0] for error in self._errors(initial.q[None]))
        self._velocity = self._R_line_world @ guide.jacobian(initial.q)[:3] @ initial.velocity
        # A start that is already at the edge of a tolerance gets a little more room.
        self._max_aside = max(LINE_TOLERANCE, np.hypot(*self._start_position[1:]) + 0.3 * LINE_TOLERANCE)
        self._max_turn = max(TURN_TOLERANCE, float(np.linalg.norm(self._start_rotation)) + 0.3 * TURN_TOLERANCE)

    @staticmethod
    def find(guide: ToolGuide, initial: InitialState, goal: np.ndarray, bounds: JointBounds) -> "MovingApproach | None":
        """Returns the approach to that goal, or None if the start is not on its line."""
        approach = MovingApproach(guide, initial, goal, bounds)
        is_near = approach._max_aside < 2 * LINE_TOLERANCE and approach._max_turn < 2 * TURN_TOLERANCE
        if is_near and approach._start_position[0] < LINE_TOLERANCE:
            # The goal may be on another branch of inverse kinematics, which the line does not lead to.
            return approach if guide.line_between(initial.q, goal) else None
        return approach if guide.line_along_strokes(initial.q, goal, (AT_GOAL,)) else None

    @property
    def _moves_along_line(self) -> bool:
        return bool(np.hypot(*self._velocity[1:]) <= _SIDEWAYS_SHARE * abs(self._velocity[0]) + _SIDEWAYS_SPEED)

    @property
    def is_under_way(self) -> bool:
        """Whether the tool is within the stroke itself, and moves along it toward the goal."""
        within_stroke = -self._start_position[0] <= self._length + LINE_TOLERANCE
        return bool(within_stroke and self._moves_along_line and self._velocity[0] > _SIDEWAYS_SPEED)

    @property
    def why_it_cannot_stop(self) -> str:
        return (
            f"The tool is moving along the approach at {self._velocity[0]:.3f} m/s, {-self._start_position[0]:.3f} m "
            "from the goal, and the limits cannot stop it on the line in time. Raise the limits, or plan again sooner."
        )

    def curves(self) -> Iterator[Curve]:
        """Yields curves that keep to the line and to the limits on rates, and stop on the line, mostly at the goal."""
        if line := self._guide.line_along_strokes(self._initial.q, self._goal, (AT_GOAL,)):
            yield from self._quick_guesses(line)
        if not self._moves_along_line:
            return
        assert self._initial.braking is not None
        to_brake = self._initial.braking.duration
        from_rest = stopping_at_each(np.array([self._initial.q, self._goal]), self._rates).duration
        for duration in np.geomspace(
            max(to_brake, from_rest / 2, 1e-3), 2 * (to_brake + from_rest), _PROGRAM_DURATIONS
        ):
            if curve := self._least_jerk(duration):
                yield curve

    def _quick_guesses(self, line: ToolLine) -> Iterator[Curve]:
        """Yields those that fit of the quintics to the goal, the quickest first, and then of hard braking."""
        q, velocity, acceleration, _ = self._initial
        rates = np.array([velocity, acceleration])
        # Central differences give the first two derivatives of the share of the way.
        times = np.array([[-1e-3], [0.0], [1e-3]])
        positions = self._guide.pose(q + times * velocity + times**2 / 2 * acceleration).position
        shares = positions @ line.offset / (line.offset @ line.offset)
        progress_rates = np.array([(shares[2] - shares[0]) / 2e-3, np.diff(shares, 2)[0] / 1e-6])
        shortest = (abs(self._goal - q) / self._rates[0]).max()
        for duration in _QUINTIC_DURATIONS[shortest < _QUINTIC_DURATIONS]:
            curve = continuing(line.path, rates, progress_rates, duration)
            if self._keeps_rates(curve) and self._guide.advances_along(curve, line):
                yield curve
        curve = braking_together(q, rates, self._rates)
        if self._keeps_rates(curve) and self._guide.advances_along(curve, line):
            yield curve

    def _keeps_rates(self, curve: Curve) -> bool:
        return bool((curve.extremes()[2] <= self._rates * (1 + 1e-6)).all())

    def _errors(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the tool's positions in the line's frame, and its small rotations from the goal, in the world."""
        poses = self._guide.pose(q)
        turns = (Pose(wxyz=self._goal_pose.wxyz) @ Pose(np.zeros((len(q), 3)), poses.wxyz).inverse()).wxyz
        positions = (poses.position - self._goal_pose.position) @ self._R_line_world.T
        return positions, -np.copysign(2.0, turns[:, :1]) * turns[:, 1:]

    def _keeps_to_line(self, curve: Curve) -> bool:
        positions, rotations = self._errors(curve.sampled(SAMPLES_PER_PIECE))
        positions[:, 0] = positions[:, 0].clip(0)  # Any place short of the goal will do.
        is_near = np.linalg.norm(positions, axis=1).max() <= self._max_aside
        return bool(is_near and np.linalg.norm(rotations, axis=1).max() <= self._max_turn)

    def _least_jerk(self, duration: float) -> Curve | None:
        """Returns the curve of that duration with the least squared jerk that keeps to the line, if there is one.

        The unknowns are each joint's jerk in each piece, and two slacks. The limits and the final state are linear in
        them. The tool's pose is linearised about the last iterate.
        """
        program = _JerkProgram(self._initial, self._goal, self._rates, duration)
        curve = program.solve(np.zeros((0, program.size + 2)), np.zeros(0))
        last_slack = np.inf
        for _ in range(_PROGRAM_ITERATIONS):
            if curve is None:
                return None
            if self._keeps_to_line(curve):
                return curve if self._keeps_rates(curve) else None
            if program.slack > max(0.9 * last_slack, 0.1):  # It has converged, and the line is out of reach.
                return None
            last_slack = program.slack or np.inf
            curve = program.solve(*self._line_rows(program, curve))
        return None

    def _line_rows(self, program: "_JerkProgram", curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """Returns the inequalities `rows @ [jerks, slacks] <= bounds` that keep the tool on the line near a curve."""
        times = curve.times(2)[1:]
        q = curve.at(times)
        jacobians = self._guide.jacobian(q)
        jacobians[:, :3] = self._R_line_world @ jacobians[:, :3]
        gains, coasting = program.response(times, 0)
        # The tool's six errors at each time are `errors + partials @ jerks`.
        errors = np.concatenate(self._errors(q), axis=1) + np.einsum("tej,tj->te", jacobians, coasting - q)
        partials = np.einsum("tej,tp,j->tepj", jacobians, gains, self._rates[2]).reshape(len(times), 6, -1)

        # Each face bounds one combination of the errors by 1: the goal's plane, an octagon around the line, and a cube.
        angles = np.arange(8) * np.pi / 4
        faces = np.zeros((15, 6))
        faces[0, 0] = 1 / (0.3 * LINE_TOLERANCE)
        faces[1:9, 1:3] = np.c_[np.cos(angles), np.sin(angles)] / (0.85 * self._max_aside)
        faces[9:, 3:] = np.r_[np.eye(3), -np.eye(3)] / (0.55 * self._max_turn)
        face_rows = (faces @ partials).reshape(-1, program.size)
        face_bounds = 1 - (errors @ faces.T).ravel()
        forward_rows = -np.diff(partials[:, 0], axis=0) / _BACKWARD_STEP
        forward_bounds = np.diff(errors[:, 0]) / _BACKWARD_STEP
        slacks = np.repeat(-np.eye(2), [len(face_rows), len(forward_rows)], axis=0)
        return np.c_[np.r_[face_rows, forward_rows], slacks], np.r_[face_bounds, forward_bounds]


class _JerkProgram:
    """The quadratic programme for a motion of given duration from a moving start to rest at a goal.

    Its unknowns are the jerks by piece and joint, as shares of their limits, followed by two slacks.

    Attributes:
        size: the number of jerks.
        slack: the first slack of the last solution.
    """

    def __init__(self, initial: InitialState, goal: np.ndarray, rates: np.ndarray, duration: float) -> None:
        from scipy.linalg import block_diag, null_space

        self._initial = initial
        self._rates = rates
        self._breaks = _breaks(initial, rates, duration)
        lengths = np.diff(self._breaks)
        self.size = len(lengths) * len(goal)
        self.slack = 0.0

        # The jerks are `particular + basis @ z`, so that any z ends at rest at the goal, and the cost is |z|².
        final = [self.response(self._breaks[-1:], order) for order in range(3)]
        weights = np.sqrt(lengths / duration)
        gains = np.concatenate([gain for gain, _ in final]) / weights
        misses = (np.array([goal, 0 * goal, 0 * goal]) - np.concatenate([state for _, state in final])) / rates[2]
        self._particular = np.r_[(np.linalg.lstsq(gains, misses)[0] / weights[:, None]).ravel(), 0.0, 0.0]
        jerk_basis = np.kron(null_space(gains) / weights[:, None], np.eye(len(goal)))
        self._basis = block_diag(jerk_basis, np.diag(1 / np.sqrt(_SLACK_WEIGHTS)))

        # The acceleration peaks at a break. The velocity lies within its Bézier control points, of which those at the
        # breaks lie between their neighbours, so only the middle one of each piece needs a bound.
        velocity_gains, velocities = self.response(self._breaks[:-1], 1)
        acceleration_gains, accelerations = self.response(self._breaks[:-1], 2)
        halves = lengths[:, None] / 2
        bounded = [
            ((velocity_gains + halves * acceleration_gains)[1:], (velocities + halves * accelerations)[1:], rates[0]),
            (acceleration_gains[1:], accelerations[1:], rates[1]),
            (np.eye(len(lengths)), np.zeros_like(velocities), rates[2]),
        ]
        rows = np.concatenate([np.kron(gain, np.diag(rates[2] / limit)) for gain, _, limit in bounded])
        offsets = np.concatenate([(state / limit).ravel() for _, state, limit in bounded])
        self._limit_rows = np.pad(np.r_[rows, -rows], ((0, 0), (0, 2)))
        self._limit_bounds = 1 + 5e-7 - np.r_[offsets, -offsets]

    def response(self, times: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the partials of a derivative of `q` at those times by each piece's jerk, and its value with none."""
        powers = (times[:, None] - self._breaks).clip(0) ** (3 - order) / [6, 2, 1][order]
        q, velocity, acceleration, _ = self._initial
        t = times[:, None]
        coasting = [q + t * (velocity + t * acceleration / 2), velocity + t * acceleration, acceleration + 0 * t]
        return -np.diff(powers, axis=1), coasting[order]

    def solve(self, rows: np.ndarray, bounds: np.ndarray) -> Curve | None:
        """Returns the best curve for which `rows @ unknowns <= bounds` holds besides the limits, or None."""
        rows = np.r_[self._limit_rows, rows]
        z = _least_distance(rows @ self._basis, np.r_[self._limit_bounds, bounds] - rows @ self._particular)
        if z is None:
            return None
        unknowns = self._particular + self._basis @ z
        self.slack = unknowns[self.size]
        jerks = unknowns[: self.size].reshape(-1, self._rates.shape[1]) * self._rates[2]
        return integrated(self._initial[:3], np.diff(self._breaks).tolist(), list(jerks))


def _breaks(initial: InitialState, rates: np.ndarray, duration: float) -> np.ndarray:
    """Returns the times between pieces. The first pieces are short, since a fast start must change its jerk at once."""
    lengths = np.r_[0.125, 0.25, 0.5, np.ones(_PIECES - 3)]
    breaks = np.r_[0, np.cumsum(lengths)] * (duration / lengths.sum())
    # The joint that comes nearest to its velocity limit may have to reach zero acceleration exactly at a break.
    ramps = abs(initial.acceleration) / rates[2]
    ramp = ramps[(abs(initial.velocity + initial.acceleration * ramps / 2) / rates[0]).argmax()]
    if 1e-6 < ramp < breaks[-2]:
        breaks[1 + abs(breaks[1:-1] - ramp).argmin()] = ramp
    return breaks


def _least_distance(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
    """Returns the shortest z with `rows @ z <= bounds`, or None if there is none.

    This is Lawson and Hanson's least distance programming, which reduces to non-negative least squares.
    """
    from scipy.optimize import nnls

    matrix = -np.c_[rows, bounds].T
    matrix /= np.linalg.norm(matrix, axis=0).clip(1e-12)
    target = np.eye(len(matrix))[-1]
    try:
        multipliers, distance = nnls(matrix, target)
    except RuntimeError:  # It ran out of iterations.
        return None
    residual = matrix @ multipliers - target
    return -residual[:-1] / residual[-1] if distance > 1e-5 else None

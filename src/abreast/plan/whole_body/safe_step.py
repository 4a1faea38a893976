"""One step of differential IK: a few least-squares problems, with the constraints linearised at each answer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from abreast.errors import AbreastError
from abreast.plan.collision.edge_checker import EdgeChecker
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraint_values import ConstraintEvaluator
from abreast.plan.constraints import StateConstraint
from abreast.plan.limits import JointBounds
from abreast.plan.trajopt.curves import straight
from abreast.plan.whole_body.least_squares import InequalityLeastSquares

SELF_CLEARANCE = 0.002
_DAMPING = 0.5  # times the squared error (Sugihara 2011). It keeps the robot still at a target out of reach.
_LEAST_DAMPING = 1e-4
_SOLVES = 10
_SOLVES_AT_FULL_SPEED = 4  # Each later one halves the longest step.
_AIM, _ACCEPTED = 0.1, 0.5  # the shares of its tolerance by which a constraint's value may pass a bound
_KEPT_CLEARANCE = 0.8  # the share of the clearance that a step must keep
_DISTANCE_ROUNDING = 2e-6
_SHARES = np.linspace(0, 1, 16)[:, None]  # of a step, at which its distances are measured


class Linearisation(NamedTuple):
    """Rows at one configuration. Each is a gradient by the joints, followed by a value."""

    tools: np.ndarray  # six for each tool, whose values are its errors
    constraints: np.ndarray


class SafeStep:
    """Finds steps that keep to the limits, the constraints and the scene that `collisions` has loaded.

    Args:
        wheels: the columns of x, y and yaw, if the base has differential drive.
    """

    def __init__(
        self,
        collisions: CollisionWorld,
        bounds: JointBounds,
        clearance: float,
        wheels: Sequence[int] | None,
    ) -> None:
        self._collisions = collisions
        self._bounds = bounds
        self._clearance = clearance
        self._wheels = wheels
        self._motions = EdgeChecker(collisions, resolution=None)
        self._evaluator = ConstraintEvaluator(collisions.joints)
        self.keep_to(())

    def keep_to(self, constraints: Sequence[StateConstraint]) -> None:
        """Sets the constraints of the steps from now on."""
        self._constraints = constraints
        self.table = self._evaluator.bounds(constraints) if constraints else np.zeros((0, 3))

    def solve(
        self,
        q: np.ndarray,
        held: list[float],
        dt: float,
        drift: np.ndarray,
        linearise: Callable[[np.ndarray], Linearisation],
    ) -> np.ndarray:
        """Returns the change of `q`, which is zero if no step can be certified. The free joints follow `drift`."""
        tools, values = linearise(q)
        self._require_valid(q, held, values)
        identity = np.eye(len(q))
        damping = np.sqrt(_DAMPING * tools[:, -1] @ tools[:, -1] + _LEAST_DAMPING)
        A, b = np.r_[tools[:, :-1], damping * identity], np.r_[tools[:, -1], damping * drift]
        problem = InequalityLeastSquares(A, b)
        longest = self._bounds.rates[0] * dt
        cuts = np.zeros((0, len(q) + 1))
        change = 0 * q
        for solve in range(_SOLVES):
            longest = longest / (1 if solve < _SOLVES_AT_FULL_SPEED else 2)
            low, high = ((limit - q).clip(-longest, longest) for limit in (self._bounds.low, self._bounds.high))
            rows = np.r_[np.c_[identity, low], np.c_[-identity, -high], self._constraint_rows(values, change), cuts]
            solution = self._solved(problem, A, b, rows, q)
            if solution is None:
                break
            change = solution.clip(low, high)
            if self._constraints:
                values = linearise(q + change).constraints
                if self._violation(values) > _ACCEPTED:
                    continue
            if len(new_cuts := self._cuts(q, change)):
                cuts = np.r_[cuts, new_cuts]
            elif self._is_certified(q, change, held):
                return change
        return 0 * q

    def _solved(
        self, problem: InequalityLeastSquares, A: np.ndarray, b: np.ndarray, rows: np.ndarray, q: np.ndarray
    ) -> np.ndarray | None:
        """Solves under the rows of [G h]. A base with differential drive moves along the chord of an arc."""
        if self._wheels is None:
            return problem.solve(rows[:, :-1], rows[:, -1])
        x, y, yaw = self._wheels

        def solved_along(heading: float) -> np.ndarray | None:
            basis = np.eye(len(q))
            basis[[x, y], x] = np.cos(heading), np.sin(heading)
            basis = np.delete(basis, y, 1)
            free = InequalityLeastSquares(A @ basis, b).solve(rows[:, :-1] @ basis, rows[:, -1])
            return None if free is None else basis @ free

        first = solved_along(q[yaw])
        return None if first is None else solved_along(q[yaw] + first[yaw] / 2)

    def _require_valid(self, q: np.ndarray, held: list[float], values: np.ndarray) -> None:
        remedy = "Start from a valid configuration, and pass each step's q to the next."
        part, other = self._collisions.ask("colliding_pairs", q[None])[0].astype(int)
        if names := self._collisions.names(part, other):
            raise AbreastError(f"At q, {names[0]!r} touches {names[1]!r}. {remedy}")
        if self._violation(values) > 1 and (fault := self._evaluator.violation(self._constraints, q[None], held)):
            raise AbreastError(f"At q, {fault[1]} {remedy}")

    def _violation(self, values: np.ndarray) -> float:
        low, high, tolerance = self.table[:, :3].T
        return float((np.maximum(low - values[:, -1], values[:, -1] - high) / tolerance).max(initial=0))

    def _constraint_rows(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Returns the rows of [G h] for the constraints, which have these `values` after `change`."""
        low, high, tolerance = self.table[:, :3].T
        gradients = values[:, :-1]
        offsets = values[:, -1] - gradients @ change
        rows = np.r_[
            np.c_[gradients, low - _AIM * tolerance - offsets], -np.c_[gradients, high + _AIM * tolerance - offsets]
        ]
        return rows[np.isfinite(rows[:, -1])]

    def _cuts(self, q: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Returns rows of [G h] that rule out a step which comes too near to anything, or none if it does not."""
        cuts = [np.zeros((0, len(q) + 1))]
        for clearance, own in ((self._clearance, False), (SELF_CLEARANCE, True)):
            limit = 2 * clearance
            answers = self._collisions.ask("clearances", q + _SHARES * change, limit, own, True).astype(float)
            distances, gradients = answers[:, 2], answers[:, 3:]
            too_near = distances < min(_KEPT_CLEARANCE * clearance, distances[0] - _DISTANCE_ROUNDING)
            if too_near.any():
                # A distance has a gradient only while it is above zero, and below the limit.
                usable = np.flatnonzero((distances > 0).cumprod() & (distances < limit))
                for k in {*usable[too_near[usable]][:1], *usable[-1:]}:
                    least = min(clearance, distances[0]) - distances[k] + gradients[k] @ (_SHARES[k] * change)
                    cuts.append(np.r_[gradients[k], least][None])
        return np.concatenate(cuts)

    def _is_certified(self, q: np.ndarray, change: np.ndarray, held: list[float]) -> bool:
        pieces = straight(np.array([q, q + change])).unit_pieces()
        if self._constraints and self._evaluator.first_unproved(self._constraints, pieces, held) is not None:
            return False
        return bool(self._motions.are_free(q[None], (q + change)[None])[0])

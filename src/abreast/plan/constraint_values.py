"""Evaluating state constraints: with gradients in a solver's kernel, and with bounds that certify a whole motion."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.vector import dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.autodiff.enclosures import Enclosure, enclose
from abreast.kernel.lang.pytree import leaves
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.constraints import ConstraintFunction, ConstraintParameters, StateConstraint, TracedConfiguration

# The columns of a table of bounds, which has a row for each value. A constraint's parameters follow in its first row.
LOW, HIGH, TOLERANCE, _PARAMETERS = range(4)
_FUNCTIONS_KEPT = 64
_ROUNDING = 8  # the error of a value, in units of the last place of 1 + |value|
_SHORTEST_SEGMENT = 1e-7  # as a share of a motion
_MAX_PASSES = 4000  # over one motion


class BoundsTable(NamedTuple):
    """The rows of a table of bounds from `first` on, in a kernel."""

    array: K.Array
    first: Integer = 0

    def of(self, row: int) -> tuple[Scalar, Scalar, Scalar]:
        """Returns a value's low bound, high bound and tolerance."""
        low, high, tolerance = (self.array[self.first + row, column] for column in (LOW, HIGH, TOLERANCE))
        return low, high, tolerance


class _ParameterRow:
    """A constraint's parameters, which are loaded as they are asked for."""

    def __init__(self, table: BoundsTable, row: int) -> None:
        self._table = table
        self._row = row

    def __getitem__(self, k: int) -> Scalar:
        if not isinstance(k, int) or k < 0:
            raise AbreastError(f"robot.parameters takes one index, from 0 up, not {k!r}.")
        return self._table.array[self._table.first + self._row, _PARAMETERS + k]

    def __iter__(self) -> None:
        raise AbreastError("robot.parameters has no length in a kernel. Read it by index, as robot.parameters[0].")


def _traced_values(
    function: ConstraintFunction,
    joints: JointSet,
    held: Sequence[Scalar],
    parameters: ConstraintParameters,
    q: Sequence[Scalar],
) -> list[Scalar]:
    result = function(TracedConfiguration(joints, held, q, parameters))
    values = leaves(result)
    if not values or not all(_is_real(value) for value in values):
        raise AbreastError(
            f"A constraint's function must return a number or a list of numbers, not {str(result)[:80]}. "
            "In place of a comparison, return the quantity, and bound it with low= and high=."
        )
    return values


def _is_real(value: object) -> bool:
    return value.dtype.kind == "f" if isinstance(value, K.Value) else isinstance(value, float)


def linearised_values(
    functions: Sequence[ConstraintFunction],
    joints: JointSet,
    held: Sequence[Scalar],
    q: Sequence[Scalar],
    table: BoundsTable,
) -> list[tuple[Scalar, list[Scalar]]]:
    """Traces every value of the functions with its gradient by `q`, in the order of `ConstraintEvaluator.bounds`."""
    rows: list[tuple[Scalar, list[Scalar]]] = []
    for function in functions:
        values = functools.partial(_traced_values, function, joints, held, _ParameterRow(table, len(rows)))
        linearised = K.Linearised(values, list(q))
        for value, seed in zip(linearised.value, np.eye(len(linearised.value)).tolist(), strict=True):
            rows.append((value, linearised.reverse(seed)))
    return rows


class Corrections(NamedTuple):
    """The equations `jacobian @ step = errors` that bring every value within its bounds, in radians times a weight."""

    jacobian: list[list[Scalar]]
    errors: list[Scalar]
    excesses: list[Scalar]  # how far each value is beyond its bounds, in its own units
    violation: Scalar  # the greatest of those, as a multiple of its tolerance


class CertificateResult(NamedTuple):
    """What checking a motion against the constraints has found. All are uniform."""

    holds: Condition
    violation: Scalar  # the greatest that was seen, as a multiple of the tolerance
    reached: Scalar  # the share of the motion that is certified


class TracedConstraints(NamedTuple):
    """Some state constraints inside a kernel."""

    functions: Sequence[ConstraintFunction]
    joints: JointSet
    held: Sequence[Scalar]
    table: BoundsTable

    def corrections(self, q: Sequence[Scalar], row_length: float) -> Corrections:
        """Linearises the constraints at `q`. A value that is well within its bounds gets a row of zeros."""
        result = Corrections([], [], [], 0.0)
        violation: Scalar = 0.0
        for k, (value, gradient) in enumerate(linearised_values(self.functions, self.joints, self.held, q, self.table)):
            low, high, tolerance = self.table.of(k)
            correction = K.clip(value, low, high) - value
            excess = K.where(K.isfinite(value), abs(correction), math.inf)
            violation = K.maximum(violation, excess / tolerance)
            # A value at its bound keeps its row, or the next step would cross the bound again.
            active = (value <= low + 0.1 * tolerance) | (value >= high - 0.1 * tolerance)
            # Dividing by the gradient's length turns the function's own units into radians.
            weight = K.where(active, row_length / K.sqrt(dot(gradient, gradient, tolerance * tolerance)), 0.0)
            result.jacobian.append([weight * partial for partial in gradient])
            result.errors.append(K.clip(weight * correction, -row_length, row_length))
            result.excesses.append(excess)
        return result._replace(violation=violation)

    def certify(self, along: Callable[[Scalar, Scalar], list[Enclosure]], work: K.Var[Integer]) -> CertificateResult:
        """Proves that the constraints hold from t = 0 to 1. `along(t, half)` encloses the joints within `half` of t.

        The lanes take adjacent segments. Those that are not proved are tried again shorter. Giving up is a failure.
        """
        reached = K.Var(0.0, uniform=True)
        width = K.Var(1.0, uniform=True)
        worst = K.Var(0.0, uniform=True)

        def undecided() -> Condition:
            return (reached.value < 1.0) & (worst.value <= 1.0) & (width.value > _SHORTEST_SEGMENT)

        for _ in K.while_any(undecided, limit=_MAX_PASSES):
            rest = (1.0 - reached.value) / K.lanes()
            step = K.minimum(width.value, rest)
            finishes = width.value >= rest
            proved, violation = self._holds_on(along(reached.value + (K.lane() + 0.5) * step, 0.5 * step))
            first_open = K.first_lane(K.logical_not(proved))
            all_proved = first_open < 0
            advanced = reached.value + step * K.where(all_proved, K.lanes(), first_open)
            reached.value = K.where(all_proved & finishes, 1.0, advanced)
            width.value = step * K.where(all_proved, 1.5, K.where(first_open == 0, 0.3, 0.6))
            worst.value = K.maximum(worst.value, K.lane_max(violation))
            work.value += 10
        return CertificateResult((reached.value >= 1.0) & (worst.value <= 1.0), worst.value, reached.value)

    def _holds_on(self, q: list[Enclosure]) -> tuple[Condition, Scalar]:
        """Returns whether the constraints are proved on each lane's segment, and the violation at its middle."""
        values: list[Enclosure] = []
        for function in self.functions:
            parameters = _ParameterRow(self.table, len(values))
            values += enclose(functools.partial(_traced_values, function, self.joints, self.held, parameters), q)
        proved: Condition = True
        violation: Scalar = 0.0
        rounding = _ROUNDING * 2.0 ** (-24 if K.real() is K.float32 else -53)
        for k, x in enumerate(values):
            low, high, tolerance = self.table.of(k)
            excess = K.maximum(low - x.value, x.value - high)
            is_free = (low == -math.inf) & (high == math.inf)
            proved &= is_free | (excess + x.radius + rounding * (1.0 + K.absolute(x.value)) <= tolerance)
            violation = K.maximum(violation, K.where(K.isfinite(x.value), excess / tolerance, math.inf))
        return proved, violation


def cubic_enclosure(coefficients: Sequence[Scalar], t: Scalar, half: Scalar) -> Enclosure:
    """Encloses a + b t + c t² + d t³ within `half` of t."""
    a, b, c, d = coefficients
    remainder = (K.absolute(c + 3.0 * d * t) + K.absolute(d) * half) * (half * half)
    return Enclosure(a + t * (b + t * (c + t * d)), (b + t * (2.0 * c + 3.0 * d * t)) * half, remainder)


class ConstraintEvaluator:
    """Evaluates and certifies state constraints for one set of joints, on the CPU and in float64."""

    def __init__(self, joints: JointSet) -> None:
        self._joints = joints
        self._device = K.Cpu(1)
        self._compiled = functools.lru_cache(_FUNCTIONS_KEPT)(self._new_rowwise)
        self._certificate = functools.lru_cache(_FUNCTIONS_KEPT)(self._new_certificate)

    def _new_rowwise(self, function: ConstraintFunction, parameters: int) -> tuple[K.Rowwise, int]:
        """Compiles a function, and returns it with the number of its values."""
        joints = self._joints
        inputs = {"hold": len(joints.held_values()), "parameters": parameters, "q": joints.size}
        rowwise = K.Rowwise(functools.partial(_traced_values, function, joints), inputs, self._device, "float64")
        try:
            return rowwise, len(rowwise(joints.held_values(), np.zeros(parameters), np.zeros(joints.size)))
        except IndexError as error:
            raise AbreastError(
                f"A constraint's function indexes beyond its {joints.size} joints or its {parameters} parameters."
            ) from error

    def _rowwise(self, constraint: StateConstraint) -> tuple[K.Rowwise, int]:
        return self._compiled(constraint.function, np.shape(constraint.parameters)[-1])

    def bounds(self, constraints: Sequence[StateConstraint]) -> np.ndarray:
        """Returns the constraints' table of bounds, or one for each row if some parameters have rows."""
        tables = [_bounds_of(constraint, self._rowwise(constraint)[1]) for constraint in constraints]
        shapes = [np.shape(constraint.parameters) for constraint in constraints]
        batch = np.broadcast_shapes(*(shape[:-1] for shape in shapes))
        width = _PARAMETERS + max((shape[-1] for shape in shapes), default=0)
        whole = np.zeros((*batch, sum(map(len, tables)), width))
        first = 0
        for constraint, table, shape in zip(constraints, tables, shapes, strict=True):
            whole[..., first : first + len(table), :_PARAMETERS] = table
            whole[..., first, _PARAMETERS : _PARAMETERS + shape[-1]] = constraint.parameters
            first += len(table)
        return whole

    def _excesses(
        self, constraint: StateConstraint, states: np.ndarray, held: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns a constraint's values, its bounds, and how far each value is beyond those and the tolerance."""
        rowwise, count = self._rowwise(constraint)
        values = rowwise(held, np.asarray(constraint.parameters, float), states)
        bounds = _bounds_of(constraint, count)
        low, high, tolerance = bounds.T
        with np.errstate(invalid="ignore"):
            return values, bounds, np.nan_to_num(np.maximum(low - values, values - high) - tolerance, nan=np.inf)

    def satisfied(
        self, constraints: Sequence[StateConstraint], states: np.ndarray, held: Sequence[float]
    ) -> np.ndarray:
        """Returns whether each row of `states` meets all of the constraints."""
        met = np.ones(len(states), bool)
        for constraint in constraints:
            met &= (self._excesses(constraint, states, held)[2] <= 0).all(1)
        return met

    def violation(
        self, constraints: Sequence[StateConstraint], states: np.ndarray, held: Sequence[float]
    ) -> tuple[int, str] | None:
        """Returns the row of `states` that most violates the first violated constraint, and how, in words."""
        for constraint in constraints:
            values, bounds, excess = self._excesses(constraint, states, held)
            row, column = np.unravel_index(excess.argmax(), excess.shape)
            if excess[row, column] > 0:
                subject = f"value {column} of the constraint" if values.shape[1] > 1 else "the constraint"
                low, high, tolerance = bounds[column] + 0.0
                allowed = f"from {low:.4g} to {high:.4g}, give or take {tolerance:.2g}"
                return int(row), f"{subject} {constraint} is {values[row, column]:.4g}, and must be {allowed}."
        return None

    def _new_certificate(self, functions: tuple[ConstraintFunction, ...]) -> K.Kernel:
        joints = self._joints

        def certify(held_values: K.Array, table: K.Array, pieces: K.Array, reached: K.Array) -> None:
            held = [held_values[k] for k in range(len(joints.held_values()))]
            cubics = [[pieces[K.group(), j, k] for k in range(4)] for j in range(joints.size)]
            result = TracedConstraints(functions, joints, held, BoundsTable(table)).certify(
                lambda t, half: [cubic_enclosure(cubic, t, half) for cubic in cubics], K.Var(0, uniform=True)
            )
            reached[K.group()] = K.where(result.holds, math.inf, result.reached)

        return K.Kernel(certify, "float64", groups=True)

    def first_unproved(
        self, constraints: Sequence[StateConstraint], pieces: np.ndarray, held: Sequence[float]
    ) -> np.ndarray | None:
        """Certifies cubics, given as `Curve.unit_pieces`. Returns None, or the state at which the proof stops."""
        kernel = self._certificate(tuple(constraint.function for constraint in constraints))
        reached = np.zeros(len(pieces))
        arguments = np.array([*held, 0.0]), self.bounds(constraints), np.ascontiguousarray(pieces), reached
        kernel.launch(len(pieces), *arguments, device=self._device)
        if np.isinf(reached).all():
            return None
        k = np.isinf(reached).argmin()
        return pieces[k] @ reached[k] ** np.arange(4)


def _bounds_of(constraint: StateConstraint, count: int) -> np.ndarray:
    bounds = np.empty((count, 3))
    try:
        bounds[:, LOW] = constraint.low
        bounds[:, HIGH] = constraint.high
        bounds[:, TOLERANCE] = constraint.tolerance
    except ValueError:
        raise AbreastError(
            f"The constraint {constraint} returns {count} values. "
            f"Give low, high and tolerance one number each, or {count}."
        ) from None
    return bounds

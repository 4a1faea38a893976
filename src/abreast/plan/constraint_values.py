"""Evaluating state constraints: with gradients inside a solver's kernel, and in float64 to verify its answers."""

import functools
from collections.abc import Sequence

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.kinematics.joint_set import JointSet
from abreast.plan.constraints import ConstraintFunction, StateConstraint, TracedConfiguration

LOW, HIGH, TOLERANCE = range(3)  # the columns of a table of bounds
_FUNCTIONS_KEPT = 64


def _traced_values(
    function: ConstraintFunction, joints: JointSet, held: Sequence[Scalar], q: Sequence[Scalar]
) -> list[Scalar]:
    result = function(TracedConfiguration(joints, held, q))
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
    functions: Sequence[ConstraintFunction], joints: JointSet, held: Sequence[Scalar], q: Sequence[Scalar]
) -> list[tuple[Scalar, list[Scalar]]]:
    """Traces every value of the functions with its gradient by `q`, in the order of `ConstraintEvaluator.bounds`."""
    rows = []
    for function in functions:
        linearised = K.Linearised(functools.partial(_traced_values, function, joints, held), list(q))
        for value, seed in zip(linearised.value, np.eye(len(linearised.value)).tolist(), strict=True):
            rows.append((value, linearised.reverse(seed)))
    return rows


class ConstraintEvaluator:
    """Evaluates state constraints for one set of joints, on the CPU and in float64."""

    def __init__(self, joints: JointSet) -> None:
        self._joints = joints
        self._rowwise = functools.lru_cache(_FUNCTIONS_KEPT)(self._new_rowwise)

    def _new_rowwise(self, function: ConstraintFunction) -> K.Rowwise:
        inputs = {"hold": len(self._joints.held_values()), "q": self._joints.size}
        return K.Rowwise(functools.partial(_traced_values, function, self._joints), inputs, K.Cpu(1), "float64")

    def bounds(self, constraints: Sequence[StateConstraint]) -> np.ndarray:
        """Returns a row of `LOW`, `HIGH` and `TOLERANCE` for each value of each constraint, and compiles them."""
        tables = [np.zeros((0, 3))]
        for constraint in constraints:
            values = self._rowwise(constraint.function)(self._joints.held_values(), np.zeros((1, self._joints.size)))
            tables.append(_bounds_of(constraint, values.shape[1]))
        return np.concatenate(tables)

    def violation(
        self, constraints: Sequence[StateConstraint], states: np.ndarray, held: Sequence[float]
    ) -> tuple[int, str] | None:
        """Returns the row of `states` that most violates the first violated constraint, and how, in words."""
        for constraint in constraints:
            values = self._rowwise(constraint.function)(held, states)
            low, high, tolerance = _bounds_of(constraint, values.shape[1]).T
            excess = np.nan_to_num(np.maximum(low - values, values - high) - tolerance, nan=np.inf)
            row, column = np.unravel_index(excess.argmax(), excess.shape)
            if excess[row, column] > 0:
                subject = f"value {column} of the constraint" if values.shape[1] > 1 else "the constraint"
                allowed = f"from {low[column]:.4g} to {high[column]:.4g}"
                return int(row), f"{subject} {constraint} is {values[row, column]:.4g}, and must be {allowed}."
        return None


def _bounds_of(constraint: StateConstraint, count: int) -> np.ndarray:
    bounds = np.empty((count, 3))
    try:
        bounds[:, LOW] = constraint.low
        bounds[:, HIGH] = constraint.high
    except ValueError:
        raise AbreastError(
            f"The constraint {constraint} returns {count} values. Give low and high one number each, or {count}."
        ) from None
    bounds[:, TOLERANCE] = constraint.tolerance
    return bounds

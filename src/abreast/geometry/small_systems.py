"""Solvers for small linear systems, which are unrolled when they are traced."""

from collections.abc import Sequence

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


def damped_step(
    rows: Sequence[Sequence[Scalar]], errors: Sequence[Scalar], damping: Scalar, drift: Sequence[Scalar]
) -> list[Scalar]:
    """Returns the damped least-squares step drift + Jᵀ (J Jᵀ + damping·I)⁻¹ (errors − J drift), given the rows of J.

    Without damping, that is the change nearest to `drift` that removes the errors.
    """
    lower = [[dot(a, b, damping if i == j else 0.0) for j, b in enumerate(rows[: i + 1])] for i, a in enumerate(rows)]
    x = solve_positive(lower, [error - dot(row, drift) for row, error in zip(rows, errors, strict=True)], damping)
    return [dot(column, x, start) for column, start in zip(zip(*rows, strict=True), drift, strict=True)]


def solve_positive(matrix: Sequence[Sequence[Scalar]], b: Sequence[Scalar], least: Scalar = 1e-30) -> list[Scalar]:
    """Solves A x = b for a symmetric positive definite A by LDLᵀ, reading only the lower triangle.

    `least` is a lower bound on the pivots, which rounding could otherwise take to zero.
    """
    lower = [list(row[: i + 1]) for i, row in enumerate(matrix)]
    x = list(b)
    inverse_pivots = []
    for k in range(len(x)):
        inverse_pivots.append(1.0 / K.clip(lower[k][k], least))
        for i in reversed(range(k + 1, len(x))):
            ratio = lower[i][k] * inverse_pivots[k]
            lower[i][k + 1 :] = [lower[i][j] - ratio * lower[j][k] for j in range(k + 1, i + 1)]
            x[i] = x[i] - ratio * x[k]
    for k in reversed(range(len(x))):
        x[k] = dot([-lower[i][k] for i in range(k + 1, len(x))], x[k + 1 :], x[k]) * inverse_pivots[k]
    return x

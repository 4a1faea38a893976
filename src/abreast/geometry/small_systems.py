"""Small linear systems, unrolled."""

from collections.abc import Sequence

import abreast.kernel as K
from abreast.geometry.vector import dot
from abreast.kernel import Scalar


def damped_step(
    rows: Sequence[Sequence[Scalar]], errors: Sequence[Scalar], damping: Scalar, drift: Sequence[Scalar]
) -> list[Scalar]:
    """drift + Jᵀ (J Jᵀ + damping)⁻¹ (errors − J drift): the change nearest to `drift` that mends the errors."""
    lower = [[dot(a, b, damping if i == j else 0.0) for j, b in enumerate(rows[: i + 1])] for i, a in enumerate(rows)]
    x = solve_positive(lower, [error - dot(row, drift) for row, error in zip(rows, errors, strict=True)], damping)
    return [dot(column, x, own) for column, own in zip(zip(*rows, strict=True), drift, strict=True)]


def solve_positive(matrix: Sequence[Sequence[Scalar]], b: Sequence[Scalar], least: Scalar = 1e-30) -> list[Scalar]:
    """Only the lower triangle is read. `least` bounds the pivots, which rounding could take to zero."""
    lower, x, scales = [list(row[: i + 1]) for i, row in enumerate(matrix)], list(b), []
    for k in range(len(x)):
        scales.append(1.0 / K.clip(lower[k][k], least))
        for i in reversed(range(k + 1, len(x))):
            ratio = lower[i][k] * scales[k]
            lower[i][k + 1 :] = [lower[i][j] - ratio * lower[j][k] for j in range(k + 1, i + 1)]
            x[i] = x[i] - ratio * x[k]
    for k in reversed(range(len(x))):
        x[k] = dot([-lower[i][k] for i in range(k + 1, len(x))], x[k + 1 :], x[k]) * scales[k]
    return x

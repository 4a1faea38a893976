"""Least squares with inequalities, reduced to non-negative least squares (Lawson and Hanson 1974, chapter 23)."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls


class InequalityLeastSquares:
    """Minimises ‖A x − b‖ subject to G x ≥ h, for one A of full column rank and any number of G."""

    def __init__(self, A: np.ndarray, b: np.ndarray) -> None:
        R = np.asarray(np.linalg.qr(np.c_[A, b], mode="r"))
        size = A.shape[1]
        self._inverse = solve_triangular(R[:size, :size], np.eye(size), check_finite=False)
        self._unconstrained = self._inverse @ R[:size, size]

    def solve(self, G: np.ndarray, h: np.ndarray) -> np.ndarray | None:
        """Returns x, or None if the inequalities contradict each other."""
        shortfalls = h - G @ self._unconstrained
        if shortfalls.max() <= 0:
            return self._unconstrained
        # With z = R (x − unconstrained), the problem is to find the shortest z that has G R⁻¹ z ≥ shortfalls.
        rows = np.c_[G @ self._inverse, shortfalls]
        rows /= np.linalg.norm(rows[:, :-1], axis=1, keepdims=True) + 1e-12
        scale = rows[:, -1].max()
        rows[:, -1] /= scale
        last = np.eye(rows.shape[1])[-1]
        residual = rows.T @ nnls(rows.T, last, maxiter=20 * len(rows))[0] - last
        if residual[-1] > -1e-12:
            return None
        return self._unconstrained - self._inverse @ residual[:-1] * (scale / residual[-1])

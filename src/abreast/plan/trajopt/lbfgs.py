"""The two-loop recursion of L-BFGS (Nocedal 1980), with a factored Gauss-Newton matrix as the initial Hessian."""

import abreast.kernel as K
from abreast.kernel import Integer, Scalar
from abreast.plan.trajopt.penalties import NormalEquations, PointLayout

MAX_HISTORY = 4


class _RingEntry:
    """One vector of a ring buffer."""

    def __init__(self, ring: K.Scratch, start: Integer) -> None:
        self._ring = ring
        self._start = start

    def __getitem__(self, index: Integer) -> Scalar:
        return self._ring[self._start + index]


class Lbfgs:
    """Keeps the last few steps s, and the changes y that they made in the gradient."""

    def __init__(self, layout: PointLayout) -> None:
        self._layout = layout
        self._last_gradient = layout.new_vector()
        self._s = K.Scratch(MAX_HISTORY * layout.length)
        self._y = K.Scratch(MAX_HISTORY * layout.length)
        self._rho = K.Scratch(MAX_HISTORY)
        self._alpha = K.Scratch(MAX_HISTORY)
        self._count = K.Var(0, uniform=True)
        self._stage = K.Var(-1, uniform=True)

    def _pair(self, number: Integer) -> tuple[Integer, _RingEntry, _RingEntry]:
        slot = number % MAX_HISTORY
        start = slot * self._layout.length
        return slot, _RingEntry(self._s, start), _RingEntry(self._y, start)

    def direction(self, equations: NormalEquations, step: K.Scratch, history: Integer, stage: Integer) -> None:
        """Replaces the last step taken, in `step`, with the next direction, from up to `history` pairs.

        A new value of `stage` means that the cost has changed, so the history is forgotten.
        """
        layout = self._layout
        slot, s, y = self._pair(self._count.value)
        for k in layout.unknowns():
            self._s[slot * layout.length + k] = step[k]
            self._y[slot * layout.length + k] = equations.gradient[k] - self._last_gradient[k]
            gradient, negative_gradient = equations.gradient[k], -equations.gradient[k]
            self._last_gradient[k] = gradient
            step[k] = negative_gradient
        curvature = layout.dot(s, y)
        self._rho[slot] = K.where(curvature > 1e-9, 1.0 / curvature, 0.0)  # Zero leaves a pair out.
        count = self._count.value = K.where(stage == self._stage.value, self._count.value + 1, 0)
        oldest = K.maximum(count - history, 0)
        self._stage.value = stage
        for number in K.loop(count - 1, oldest - 1, -1):
            slot, s, y = self._pair(number)
            alpha = self._alpha[slot] = self._rho[slot] * layout.dot(s, step)
            for k in layout.unknowns():
                step[k] -= alpha * y[k]
        equations.hessian.solve(step)
        for number in K.loop(oldest, count):
            slot, s, y = self._pair(number)
            correction = self._alpha[slot] - self._rho[slot] * layout.dot(y, step)
            for k in layout.unknowns():
                step[k] += correction * s[k]

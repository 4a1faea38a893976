"""L-BFGS's two loops (Nocedal 1980), traced, around a factored guess at the Hessian."""

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.plan.trajopt.penalties import System, Vectors

MAX_SECANTS = 4


class _Slot:
    def __init__(self, ring: K.Scratch, start: Scalar) -> None:
        self._ring, self._start = ring, start

    def __getitem__(self, index: Scalar) -> Scalar:
        return self._ring[self._start + index]


class Secants:
    """The last few steps, and the changes that they made in the gradient."""

    def __init__(self, vectors: Vectors) -> None:
        self._vectors, self._gradient = vectors, vectors.new()
        self._steps, self._changes = (K.Scratch(MAX_SECANTS * vectors.length) for _ in range(2))
        self._inverses, self._shares = K.Scratch(MAX_SECANTS), K.Scratch(MAX_SECANTS)
        self._count, self._stage = K.Var(0, uniform=True), K.Var(-1, uniform=True)

    def _pair(self, number: Scalar) -> tuple[Scalar, _Slot, _Slot]:
        slot = number % MAX_SECANTS
        start = slot * self._vectors.length
        return slot, _Slot(self._steps, start), _Slot(self._changes, start)

    def direction(self, system: System, step: K.Scratch, most: Scalar, stage: Scalar) -> None:
        """`step` holds the last one taken, and is given the next. A new stage has another cost, and starts afresh."""
        vectors = self._vectors
        slot, taken, change = self._pair(self._count.value)
        for k in vectors.free():
            self._steps[slot * vectors.length + k] = step[k]
            self._changes[slot * vectors.length + k] = system.gradient[k] - self._gradient[k]
            self._gradient[k], step[k] = system.gradient[k], -system.gradient[k]
        curvature = vectors.dot(taken, change)
        self._inverses[slot] = K.where(curvature > 1e-9, 1.0 / curvature, 0.0)
        count = self._count.value = K.where(stage == self._stage.value, self._count.value + 1, 0)
        self._stage.value, oldest = stage, K.maximum(count - most, 0)
        for number in K.loop(count - 1, oldest - 1, -1):
            slot, taken, change = self._pair(number)
            share = self._shares[slot] = self._inverses[slot] * vectors.dot(taken, step)
            for k in vectors.free():
                step[k] -= share * change[k]
        system.hessian.solve(step)
        for number in K.loop(oldest, count):
            slot, taken, change = self._pair(number)
            share = self._shares[slot] - self._inverses[slot] * vectors.dot(change, step)
            for k in vectors.free():
                step[k] += share * taken[k]

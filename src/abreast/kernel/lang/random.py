"""Counter-based random numbers: a draw is a pure function of the seed, the world, the step and its own number."""

import math

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.flow import Var
from abreast.kernel.lang.maths import cos, log, sqrt
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Scalar, Value
from abreast.kernel.lang.vector import Elements, Vector

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: tuple[Scalar, Scalar], counter: tuple[Scalar, Scalar]) -> tuple[Value, Value]:
    """Return two random uint32 words, by Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw 2011)."""
    graph = current()
    k0, k1, a, b = (graph.as_value(word, dtypes.uint32) for word in (*key, *counter))
    key_schedule = (k0, k1, k0 ^ k1 ^ 0x1BD11BDA)
    a = a + k0
    b = b + k1
    for round_ in range(20):
        rotation = _ROTATIONS[round_ % 8]
        a = a + b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if round_ % 4 == 3:
            injection = round_ // 4 + 1
            a = a + key_schedule[injection % 3]
            b = b + key_schedule[(injection + 1) % 3] + injection
    return a, b


class Random:
    """A stream of draws. Streams that differ in `seed`, `world` or `step` are independent.

    `start` is the number of the first draw: it sets apart streams that share all three.
    """

    def __init__(self, seed: Scalar, world: Scalar, step: Scalar = 0, start: Scalar = 0) -> None:
        self._key = (seed, world)
        self._step = step
        self._drawn = Var(start)

    def _words(self) -> tuple[Value, Value]:
        number = self._drawn.value
        self._drawn.value = number + 1
        return threefry(self._key, (self._step, number))

    def bits(self) -> Value:
        """Draw a uint32 whose bits are all random."""
        return self._words()[0]

    def uniform(self, low: Scalar = 0.0, high: Scalar = 1.0) -> Scalar:
        """Draw from `low` up to `high`, in 2²⁴ steps, so that float32 and float64 kernels draw the same numbers."""
        return low + (high - low) * _fraction(self.bits())

    def uniforms(self, count: int, low: Scalar | Elements = 0.0, high: Scalar | Elements = 1.0) -> Vector:
        """Draw `count` uniform numbers, at half the cost of drawing them one by one."""
        words = [word for _ in range((count + 1) // 2) for word in self._words()]
        return low + (high - low) * Vector([_fraction(word) for word in words[:count]])  # type: ignore[operator,return-value]

    def normal(self, mean: Scalar = 0.0, deviation: Scalar = 1.0) -> Scalar:
        """Draw from the normal distribution with this mean and standard deviation, by the Box-Muller transform."""
        u1, u2 = map(_fraction, self._words())
        return mean + deviation * sqrt(-2.0 * log(1.0 - u1)) * cos(2 * math.pi * u2)

    def integer(self, count: Scalar) -> Value:
        """Draw an int32 from 0 to `count` − 1."""
        return (self.bits() % current().as_value(count, dtypes.uint32)).astype(dtypes.int32)


def _fraction(word: Value) -> Scalar:
    """Return the upper 24 bits of a word as a float in [0, 1)."""
    return (word >> 8).astype(dtypes.int32).astype(current().real) * 2.0**-24

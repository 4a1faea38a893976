"""An ELU network's forward and backward passes, traced for a CPU.

A group takes its samples through every layer while they are still in its cache, with the lanes along a layer's width.
A layer is a matrix (inputs + 1, outputs) whose last row is the bias.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.kernel import Scalar

TILE_ROWS = 6
Range = tuple[Scalar, Scalar]


class Values(NamedTuple):
    """A row for each sample, in a flat array, so that the distance between rows is compiled in."""

    array: Any
    width: int

    @property
    def pitch(self) -> int:
        """With room for a last tile. An odd number of cache lines spreads a column over the cache's sets."""
        return (-(-(self.width + -self.width % TILE_ROWS) // 16) | 1) * 16

    @staticmethod
    def room_for(samples: int, width: int, cpu: K.Cpu) -> "Values":
        return Values(cpu.zeros(((samples + TILE_ROWS) * Values(None, width).pitch,), K.float32), width)

    def matrix(self, samples: int) -> np.ndarray:
        return self.array.reshape(-1, self.pitch)[:samples, : self.width]

    def at(self, sample: Scalar, unit: Scalar) -> Scalar:
        return self.array[sample * self.pitch + unit]

    def put(self, sample: Scalar, unit: Scalar, value: Scalar) -> None:
        self.array[sample * self.pitch + unit] = value


def own_samples(count: Scalar, each: int) -> Range:
    """`each` is a multiple of the tile's rows, so a group's last tile is not another's first."""
    first = K.group() * each
    return first, K.minimum(first + each, count)


def forward(samples: Range, values: Sequence[Values], layers: Sequence[K.Array]) -> None:
    """From the first of `values`, fill the others."""
    for layer, (inputs, outputs) in zip(layers, itertools.pairwise(values), strict=True):

        def write(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            x = total + layer[inputs.width, unit]
            outputs.put(sample, unit, x if outputs is values[-1] else _elu(x))

        _product(samples, (0, inputs.width), outputs.width, inputs.at, lambda k, unit: layer[k, unit], write)
        K.fence()


def backward(samples: Range, values: Sequence[Values], transposed: Sequence[K.Array], sums: Sequence[K.Array]) -> None:
    """The last of `values` is the outputs' gradient. Each hidden layer's values make way for their own.

    `transposed` has the weights of all layers but the first. `sums` gets this group's part of each layer's gradient.
    """
    for depth, (inputs, slopes) in reversed(list(enumerate(itertools.pairwise(values)))):

        def write_gradient(row: Scalar, unit: Scalar, total: Scalar) -> None:
            with K.when(row <= inputs.width):
                sums[depth][K.group(), row, unit] = total

        def write_slope(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            inputs.put(sample, unit, total * K.clip(inputs.at(sample, unit) + 1.0, high=1.0))  # ELU's, from its value

        if sums:  # The bias comes second, since the weights' last tile may overrun into its row.
            weights, bias = (0, inputs.width), (inputs.width, inputs.width + 1)
            _product(weights, samples, slopes.width, lambda row, k: inputs.at(k, row), slopes.at, write_gradient)
            _product(bias, samples, slopes.width, lambda *_: 1.0, slopes.at, write_gradient)
        if depth:
            K.fence()
            back = transposed[depth - 1]
            _product(samples, (0, slopes.width), inputs.width, slopes.at, lambda k, unit: back[k, unit], write_slope)
            K.fence()


def _product(
    rows: Range,
    terms: Range,
    width: int,
    left: Callable[[Scalar, Scalar], Scalar],
    right: Callable[[Scalar, Scalar], Scalar],
    write: Callable[[Scalar, Scalar, Scalar], None],
) -> None:
    """write(row, column, Σₖ left(row, k)·right(k, column)), in tiles that fit the registers. The last may overrun."""
    tile_rows = min(TILE_ROWS, rows[1] - rows[0]) if isinstance(rows[1], int) else TILE_ROWS

    def tiles(first_column: Scalar, vectors: int) -> None:
        columns = [first_column + vector * K.lanes() + K.lane() for vector in range(vectors)]
        for top in K.loop(*rows, tile_rows):
            own_rows = [top + offset for offset in range(tile_rows)]
            sums = K.Var([[0.0] * vectors] * tile_rows)
            for k in K.loop(*terms):
                across = [right(k, column) for column in columns]
                factors = (left(row, k) for row in own_rows)  # Loaded one by one, they need one register.
                sums.value = [
                    [s + a * b for s, b in zip(old, across, strict=True)]
                    for old, a in zip(sums.value, factors, strict=True)
                ]
            for row, totals in zip(own_rows, sums.value, strict=True):
                for column, total in zip(columns, totals, strict=True):
                    write(row, column, total)

    vectors = 2 if K.lanes() == 8 else 4  # Processors with 8 lanes have half as many registers.
    whole, partial = divmod(width, K.lanes())
    wide = whole - whole % vectors
    for first_column in K.loop(0, wide * K.lanes(), vectors * K.lanes()):
        tiles(first_column, vectors)
    if whole > wide:
        tiles(wide * K.lanes(), whole - wide)
    if partial:
        with K.when(K.lane() < partial):
            tiles(whole * K.lanes(), 1)


def _elu(x: Scalar) -> Scalar:
    """Within 2e-6, by exp(x) = exp(x / 16)¹⁶. That takes half the operations of `K.exp`, which serves any x."""
    negative, root = K.clip(x, -16.0), 0.0
    for power in reversed(range(6)):
        root = root * negative + 1 / (math.factorial(power) * 16**power)
    return K.where(x > 0, x, root**16 - 1.0)

"""The forward and backward passes of a multilayer perceptron with ELU, traced for a CPU.

A group takes its samples through every layer while they are still in its cache, with the lanes along a layer's width.
A layer is a matrix of shape (inputs + 1, outputs), whose last row is the bias.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

import abreast.kernel as K
from abreast.kernel import Integer, Scalar

TILE_ROWS = 6  # A matrix product keeps the sums of so many rows in registers.
_CACHE_LINE = 16  # floats

FORWARD_GROUP_SAMPLES = 4 * TILE_ROWS
BACKWARD_GROUP_SAMPLES = 43 * TILE_ROWS

Matrix = Callable[[Integer, Integer], Scalar]  # from a row and a column to the element there


class ActivationBuffer:
    """The memory for a layer's values, with a row for each sample and room to fill the last group."""

    def __init__(self, samples: int, width: int, cpu: K.Cpu) -> None:
        self._samples = samples
        self._rows = cpu.zeros(((samples + BACKWARD_GROUP_SAMPLES) * _row_pitch(width),), K.float32)
        self._rows = self._rows.reshape(-1, _row_pitch(width))
        self.matrix = self._rows[:samples, :width]

    def by_group(self, per_group: int) -> np.ndarray:
        """Return a view with each group's samples in one flat row, which is what `Activations` takes."""
        groups = math.ceil(self._samples / per_group)
        return self._rows[: groups * per_group].reshape(groups, -1)


class Activations:
    """A layer's values for the samples of this group, which are counted from 0.

    The sizes are compiled in, so that tracing can prove every index to be in range. Clamping the indices at run time
    would halve the speed of a matrix product.
    """

    def __init__(self, array: K.Array, width: int, per_group: int) -> None:
        array.require_length(1, per_group * _row_pitch(width))
        self._array = array
        self._group = array.nearest_index(0, K.group())
        self.width = width

    def load(self, sample: Integer, unit: Integer) -> Scalar:
        return self._array[self._group, sample * _row_pitch(self.width) + unit]

    def store(self, sample: Integer, unit: Integer, value: Scalar) -> None:
        self._array[self._group, sample * _row_pitch(self.width) + unit] = value


def activations(arrays: Sequence[K.Array], widths: Sequence[int], per_group: int) -> list[Activations]:
    return [Activations(array, width, per_group) for array, width in zip(arrays, widths, strict=True)]


def _row_pitch(width: int) -> int:
    """Return the floats from one row to the next, which leave room for a last tile that overruns the width."""
    cache_lines = math.ceil((width + -width % TILE_ROWS) / _CACHE_LINE)
    return (cache_lines | 1) * _CACHE_LINE  # An odd number of lines spreads a column over the cache's sets.


def samples_in_group(count: Integer, per_group: int) -> Integer:
    """Return how many of `count` samples this group takes. `per_group` must be a multiple of `TILE_ROWS`."""
    return cast(Integer, K.clip(count - K.group() * per_group, 0, per_group))


def _require_shape(matrix: K.Array, rows: int, columns: int) -> None:
    """Have each launch check the last two axes, so that the kernel need not."""
    matrix.require_length(len(matrix.shape) - 2, rows)
    matrix.require_length(len(matrix.shape) - 1, columns)


def forward(samples: Integer, activations: Sequence[Activations], layers: Sequence[K.Array]) -> None:
    """Fill each of `activations` from the one before it. The first holds the network's inputs."""
    for layer, (inputs, outputs) in zip(layers, itertools.pairwise(activations), strict=True):
        _require_shape(layer, inputs.width + 1, outputs.width)

        def write(sample: Integer, unit: Integer, total: Scalar) -> None:
            biased = total + layer[inputs.width, unit]
            outputs.store(sample, unit, biased if outputs is activations[-1] else _elu(biased))

        _matmul(samples, inputs.width, outputs.width, inputs.load, lambda k, unit: layer[k, unit], write)
        K.fence()


def backward(
    samples: Integer,
    activations: Sequence[Activations],
    transposed: Sequence[K.Array],
    layer_gradients: Sequence[K.Array],
) -> None:
    """Propagate the gradient that the last of `activations` holds. Each hidden layer's values become their gradient.

    Args:
        transposed: the transposed weights of every layer but the first.
        layer_gradients: an array for each layer, whose row for this group gets its samples' part of the gradient. If
            the list is empty, only the activations' gradients are found.
    """
    for depth, (inputs, deltas) in reversed(list(enumerate(itertools.pairwise(activations)))):

        def write_gradient(row: Integer, unit: Integer, total: Scalar) -> None:
            with K.when(row < inputs.width):  # The minimum tells tracing so, which spares the store a mask.
                layer_gradients[depth][group, K.minimum(row, inputs.width - 1), unit] = total

        def write_bias_gradient(_: Integer, unit: Integer, total: Scalar) -> None:
            layer_gradients[depth][group, inputs.width, unit] = total

        def write_delta(sample: Integer, unit: Integer, total: Scalar) -> None:
            elu_derivative = K.clip(inputs.load(sample, unit) + 1.0, high=1.0)  # It follows from ELU's value.
            inputs.store(sample, unit, total * elu_derivative)

        if layer_gradients:
            group = layer_gradients[depth].nearest_index(0, K.group())
            _require_shape(layer_gradients[depth], inputs.width + 1, deltas.width)
            _matmul(inputs.width, samples, deltas.width, lambda i, k: inputs.load(k, i), deltas.load, write_gradient)
            _matmul(1, samples, deltas.width, lambda *_: 1.0, deltas.load, write_bias_gradient)
        if depth > 0:
            K.fence()
            back = transposed[depth - 1]
            _require_shape(back, deltas.width, inputs.width)
            _matmul(samples, deltas.width, inputs.width, deltas.load, lambda k, unit: back[k, unit], write_delta)
            K.fence()


def _matmul(
    rows: Integer,
    inner: Integer,
    columns: int,
    left: Matrix,
    right: Matrix,
    write: Callable[[Integer, Integer, Scalar], None],
) -> None:
    """Call write(row, column, Σₖ left(row, k)·right(k, column)), for k below `inner`.

    It works in tiles that fit the registers. The last tile may overrun `rows`.
    """
    tile_rows = min(TILE_ROWS, rows) if isinstance(rows, int) else TILE_ROWS

    def column_of_tiles(first_column: Integer, vectors: int) -> None:
        tile_columns = [first_column + vector * K.lanes() + K.lane() for vector in range(vectors)]
        for tile in K.loop((rows + tile_rows - 1) // tile_rows):
            row_indices = [tile * tile_rows + offset for offset in range(tile_rows)]
            sums = K.Var[list[list[Scalar]]]([[0.0] * vectors] * tile_rows)
            for k in K.loop(inner):
                rights = [right(k, column) for column in tile_columns]
                lefts = (left(row, k) for row in row_indices)  # Loaded one by one, they need only one register.
                sums.value = [
                    [total + a * b for total, b in zip(row_sums, rights, strict=True)]
                    for row_sums, a in zip(sums.value, lefts, strict=True)
                ]
            for row, row_sums in zip(row_indices, sums.value, strict=True):
                for column, total in zip(tile_columns, row_sums, strict=True):
                    write(row, column, total)

    vectors_per_tile = 2 if K.lanes() == 8 else 4  # Processors with 8 lanes have half as many registers.
    whole_vectors, spare_columns = divmod(columns, K.lanes())
    tiled_vectors = whole_vectors - whole_vectors % vectors_per_tile
    for column in K.loop(tiled_vectors // vectors_per_tile):
        column_of_tiles(column * (vectors_per_tile * K.lanes()), vectors_per_tile)
    if whole_vectors > tiled_vectors:
        column_of_tiles(tiled_vectors * K.lanes(), whole_vectors - tiled_vectors)
    if spare_columns:
        with K.when(K.lane() < spare_columns):
            column_of_tiles(whole_vectors * K.lanes(), 1)


def _elu(x: Scalar) -> Scalar:
    """Return ELU to within 2e-6, by exp(x) = exp(x / 16)¹⁶ and six terms of the Taylor series.

    That takes half the operations of `K.exp`, which must serve any x.
    """
    bounded = K.clip(x, -16.0)
    root: Scalar = 0.0
    for power in reversed(range(6)):
        root = root * bounded + 1 / (math.factorial(power) * 16**power)
    return K.where(x > 0, x, root**16 - 1.0)

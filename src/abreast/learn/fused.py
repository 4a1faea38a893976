"""An ELU network's forward and backward passes as two CPU kernels.

A group takes a few samples through every layer while they are still in its cache, with the lanes along a layer's
width. The result does not depend on the number of threads.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from abreast import kernel as K
from abreast.kernel import Scalar

_TILE_ROWS, _SHAPES_KEPT = 6, 16
_FORWARD_SAMPLES, _BACKWARD_SAMPLES = 24, 258  # for each group


def _product(
    rows: tuple[Scalar, Scalar],
    terms: tuple[Scalar, Scalar],
    width: int,
    left: Callable[[Scalar, Scalar], Scalar],
    right: K.Array,
    write: Callable[[Scalar, Scalar, Scalar], None],
) -> None:
    """write(row, column, Σₖ left(row, k)·right[k, column]) for a range of rows, in tiles that fit the registers."""
    tile_rows = min(_TILE_ROWS, rows[1] - rows[0]) if isinstance(rows[1], int) else _TILE_ROWS

    def tiles(first_column: Scalar, vectors: int) -> None:
        columns = [first_column + vector * K.lanes() + K.lane() for vector in range(vectors)]
        for top in K.loop(*rows, tile_rows):
            own_rows = [top + offset for offset in range(tile_rows)]
            inside = [K.minimum(row, rows[1] - 1) for row in own_rows]
            sums = K.Var([[0.0] * vectors] * tile_rows)
            for k in K.loop(*terms):
                across = [right[k, column] for column in columns]
                factors = (left(row, k) for row in inside)  # Loaded one by one, they need one register.
                sums.value = [
                    [s + a * b for s, b in zip(old, across, strict=True)]
                    for old, a in zip(sums.value, factors, strict=True)
                ]
            for row, totals in zip(own_rows, sums.value, strict=True):
                with K.when(row < rows[1]):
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


def _own_samples(values: K.Array, each: int) -> tuple[Scalar, Scalar]:
    first = K.group() * each
    return first, K.minimum(first + each, values.shape[0])


def _elu(x: Scalar) -> Scalar:
    """Within 2e-6, by exp(x) = exp(x / 16)¹⁶. That takes half the operations of `K.exp`, which serves any x."""
    negative, root = K.clip(x, -16.0), 0.0
    for power in reversed(range(6)):
        root = root * negative + 1 / (math.factorial(power) * 16**power)
    return K.where(x > 0, x, root**16 - 1.0)


class FusedPasses:
    """For layers of these widths. A layer is a matrix (inputs + 1, outputs) whose last row is the bias."""

    def __init__(self, widths: list[int]) -> None:
        self.widths, self._idle = widths, dict[Any, list[_Workspace]]()
        self.forward = K.Kernel(self._forward, groups=True)
        self.backward = K.Kernel(self._backward, groups=True)

    def __call__(self, inputs: torch.Tensor, layers: Sequence[torch.Tensor], cpu: K.Cpu) -> torch.Tensor:
        if len(self._idle) > _SHAPES_KEPT:
            self._idle.clear()
        learns = any(layer.requires_grad for layer in layers)
        idle = self._idle.setdefault(
            (len(inputs), cpu.threads, cpu.compiles_like, learns, *(own.data_ptr() for own in layers)), []
        )
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = _Workspace(self, cpu, len(inputs), layers, idle)
        if torch.is_grad_enabled() and (learns or inputs.requires_grad):
            return _Function.apply(workspace, inputs, *layers)
        outputs = workspace.forward(inputs)
        idle.append(workspace)
        return outputs

    def __deepcopy__(self, _: Any) -> "FusedPasses":
        return self

    def _forward(self, values: list[K.Array], layers: list[K.Array]) -> None:
        for depth, layer in enumerate(layers):
            self._forward_layer(depth, values[depth], layer, values[depth + 1])

    def _forward_layer(self, depth: int, inputs: K.Array, layer: K.Array, outputs: K.Array) -> None:
        samples, fan_in, fan_out = _own_samples(inputs, _FORWARD_SAMPLES), *self.widths[depth : depth + 2]

        def write(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            x = total + layer[fan_in, unit]
            outputs[sample, unit] = x if depth == len(self.widths) - 2 else _elu(x)

        _product(samples, (0, fan_in), fan_out, lambda s, k: inputs[s, k], layer, write)
        K.fence()

    def _backward(self, values: list[K.Array], transposed: list[K.Array], gradients: list[K.Array]) -> None:
        """The last of `values` is the output's gradient. Each hidden layer's values make way for their own."""
        for depth, layer in reversed(list(enumerate([None, *transposed]))):
            self._backward_layer(
                depth, values[depth], layer, values[depth + 1], gradients[depth] if gradients else None
            )

    def _backward_layer(
        self, depth: int, inputs: K.Array, transposed: K.Array | None, slopes: K.Array, gradient: Any
    ) -> None:
        samples, fan_in, fan_out = _own_samples(inputs, _BACKWARD_SAMPLES), *self.widths[depth : depth + 2]

        def write_gradient(row: Scalar, unit: Scalar, total: Scalar) -> None:
            gradient[K.group(), row, unit] = total

        def write_slope(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            inputs[sample, unit] = total * K.clip(inputs[sample, unit] + 1.0, high=1.0)  # ELU's slope, from its value

        if gradient is not None:
            _product((0, fan_in), samples, fan_out, lambda row, s: inputs[s, row], slopes, write_gradient)
            _product((fan_in, fan_in + 1), samples, fan_out, lambda *_: 1.0, slopes, write_gradient)
        if transposed is not None:
            K.fence()
            _product(samples, (0, fan_out), fan_in, lambda s, k: slopes[s, k], transposed, write_slope)
            K.fence()


class _Workspace:
    """Arrays for one size of batch, with the launches bound to them. Binding anew takes as long as a small pass."""

    def __init__(
        self, passes: FusedPasses, cpu: K.Cpu, count: int, layers: Sequence[torch.Tensor], idle: list["_Workspace"]
    ) -> None:
        self._passes, self._cpu, self._idle, self._learns = passes, cpu, idle, any(own.requires_grad for own in layers)
        self._values = [cpu.empty((count, width), K.float32) for width in passes.widths]
        self._tensors, self._matrices = (
            list(map(torch.from_numpy, self._values)),
            [own.detach().numpy() for own in layers],
        )
        self._forward = passes.forward.bind(-(-count // _FORWARD_SAMPLES), self._values, self._matrices, device=cpu)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        self._tensors[0].copy_(inputs)
        self._forward()
        return self._tensors[-1].clone()

    @functools.cached_property
    def _backward(self) -> tuple[K.Launch, list[np.ndarray], list[np.ndarray]]:
        groups, empty = -(-len(self._values[0]) // _BACKWARD_SAMPLES), self._cpu.empty
        transposed = [empty(matrix[:-1].T.shape, K.float32) for matrix in self._matrices[1:]]
        partial = [empty((groups, *matrix.shape), K.float32) for matrix in self._matrices if self._learns]
        return (
            self._passes.backward.bind(groups, self._values, transposed, partial, device=self._cpu),
            transposed,
            partial,
        )

    def backward(self, slopes: torch.Tensor, by_inputs: bool) -> list[torch.Tensor | None]:
        """The gradients of the inputs and of each layer."""
        launch, transposed, partial = self._backward
        self._tensors[-1].copy_(slopes)
        for own, matrix in zip(transposed, self._matrices[1:], strict=True):
            own[...] = matrix[:-1].T
        launch()
        first = self._tensors[1] @ torch.from_numpy(self._matrices[0][:-1]).T if by_inputs else None
        gradients = [first, *(torch.from_numpy(own.sum(0)) for own in partial)]
        self._idle.append(self)
        return gradients + [None] * (len(self._matrices) - len(partial))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, workspace: _Workspace, inputs: torch.Tensor, *layers: torch.Tensor) -> torch.Tensor:
        ctx.workspace = workspace
        return workspace.forward(inputs)

    @staticmethod
    def backward(ctx: Any, slopes: torch.Tensor) -> Any:
        workspace = ctx.workspace
        del ctx.workspace  # The values are overwritten, so there can be no second pass.
        return None, *workspace.backward(slopes, ctx.needs_input_grad[1])

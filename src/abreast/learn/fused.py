"""An ELU network's forward and backward passes as two CPU kernels.

A group takes a few samples through every layer while they are still in its cache, with the lanes along a layer's
width. The result does not depend on the number of threads.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from abreast import kernel as K
from abreast.kernel import Scalar

_TILE_ROWS = 6
_FORWARD_SAMPLES, _BACKWARD_SAMPLES = 48, 192  # for each group


def _product(
    rows: tuple[Scalar, Scalar],
    terms: tuple[Scalar, Scalar],
    width: int,
    left: Callable[[Scalar, Scalar], Scalar],
    right: K.Array,
    write: Callable[[Scalar, Scalar, Scalar], None],
    tile_rows: int = _TILE_ROWS,
) -> None:
    """write(row, column, Σₖ left(row, k)·right[k, column]) for a range of rows, in tiles that fit the registers."""

    def tiles(first_column: Scalar, vectors: int) -> None:
        columns = [first_column + vector * K.lanes() + K.lane() for vector in range(vectors)]
        for top in K.loop(*rows, tile_rows):
            own_rows = [top + offset for offset in range(tile_rows)]
            inside = [K.minimum(row, rows[1] - 1) for row in own_rows]
            sums = K.Var([[0.0] * vectors] * tile_rows)
            for k in K.loop(*terms):
                across = [right[k, column] for column in columns]
                factors = [left(row, k) for row in inside]
                sums.value = [[s + a * b for s, b in zip(old, across, strict=True)] for old, a in zip(sums.value, factors, strict=True)]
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


class FusedPasses:
    def __init__(self, widths: list[int], device: K.Device) -> None:
        self.widths, self.device = widths, device
        self.forward = K.Kernel(self._forward, groups=True)
        self.backward = K.Kernel(self._backward, groups=True)

    def __call__(self, inputs: torch.Tensor, parameters: list[torch.Tensor]) -> torch.Tensor:
        """`parameters` are each layer's weight and bias, as `torch.nn.Linear` has them."""
        return _Function.apply(self, inputs, *parameters)

    def _forward(self, values: list[K.Array], transposed_weights: list[K.Array], biases: list[K.Array]) -> None:
        for layer in range(len(biases)):
            self._forward_layer(layer, values[layer], transposed_weights[layer], biases[layer], values[layer + 1])

    def _forward_layer(self, layer: int, inputs: K.Array, weight: K.Array, bias: K.Array, outputs: K.Array) -> None:
        def write(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            x = total + bias[unit]
            outputs[sample, unit] = x if layer == len(self.widths) - 2 else K.where(x > 0, x, K.exp(x) - 1.0)

        samples = _own_samples(inputs, _FORWARD_SAMPLES)
        _product(samples, (0, self.widths[layer]), self.widths[layer + 1], lambda s, k: inputs[s, k], weight, write)
        K.fence()

    def _backward(self, values: list[K.Array], weights: list[K.Array], gradients: list[K.Array]) -> None:
        """The last of `values` is the output's gradient. Each hidden layer's values make way for their own."""
        for layer in reversed(range(len(weights))):
            self._backward_layer(layer, values[layer], weights[layer], values[layer + 1], gradients[layer])

    def _backward_layer(self, layer: int, inputs: K.Array, weight: K.Array, slopes: K.Array, gradient: K.Array) -> None:
        samples, fan_in, fan_out = _own_samples(inputs, _BACKWARD_SAMPLES), *self.widths[layer : layer + 2]

        def write_gradient(row: Scalar, unit: Scalar, total: Scalar) -> None:
            gradient[K.group(), row, unit] = total

        def write_slope(sample: Scalar, unit: Scalar, total: Scalar) -> None:
            inputs[sample, unit] = total * K.clip(inputs[sample, unit] + 1.0, high=1.0)  # ELU's slope, from its value

        _product((0, fan_in), samples, fan_out, lambda row, s: inputs[s, row], slopes, write_gradient)
        _product((fan_in, fan_in + 1), samples, fan_out, lambda *_: 1.0, slopes, write_gradient, tile_rows=1)  # the bias's
        if layer:
            K.fence()
            _product(samples, (0, fan_out), fan_in, lambda s, k: slopes[s, k], weight, write_slope)
            K.fence()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: FusedPasses, inputs: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        count = len(inputs)
        values = [inputs.detach().contiguous(), *(torch.empty(count, width) for width in passes.widths[1:])]
        transposed = [weight.detach().T.contiguous() for weight in parameters[::2]]
        arrays = [[tensor.detach().numpy() for tensor in part] for part in (values, transposed, parameters[1::2])]
        passes.forward.launch(-(-count // _FORWARD_SAMPLES), *arrays, device=passes.device)
        ctx.passes, ctx.values = passes, values[:-1]
        ctx.save_for_backward(*parameters[::2])
        return values[-1]

    @staticmethod
    def backward(ctx: Any, slopes: torch.Tensor) -> Any:
        passes, values = ctx.passes, [*ctx.values, slopes.contiguous()]
        del ctx.values  # They are overwritten, so there can be no second pass.
        groups = -(-len(slopes) // _BACKWARD_SAMPLES)
        partial = [torch.empty(groups, fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(passes.widths)]
        arrays = [[tensor.detach().numpy() for tensor in part] for part in (values, ctx.saved_tensors, partial)]
        passes.backward.launch(groups, *arrays, device=passes.device)
        totals = [gradient.sum(0) for gradient in partial]
        return None, None, *(part for total in totals for part in (total[:-1].T, total[-1]))

"""The passes of `dense` as two CPU kernels, which PyTorch can differentiate through.

The result does not depend on the number of threads.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import abreast.kernel as K
from abreast.learn.networks import dense
from abreast.learn.networks.dense import BACKWARD_GROUP_SAMPLES, FORWARD_GROUP_SAMPLES

_MOST_POOLS = 16  # Buffers are kept for so many combinations of batch size, device and layers.


class GradientBuffers:
    """The arrays that a backward pass needs besides the activations.

    Each group writes its part of the gradient into a row of its own, so that the order of the sum is fixed. A row
    holds `leading` numbers, then the gradient of each layer, and then `trailing` numbers.
    """

    def __init__(
        self, layers: Sequence[np.ndarray], groups: int, cpu: K.Cpu, leading: int = 0, trailing: int = 0
    ) -> None:
        self._layers = layers
        self.transposed = [cpu.empty(layer[:-1].T.shape, K.float32) for layer in layers[1:]]
        *starts, row_size = itertools.accumulate([leading, *(layer.size for layer in layers), trailing])
        rows = cpu.zeros((groups, row_size), K.float32)
        self.leading, *parts, self.trailing = np.split(rows, starts, axis=1)
        self.by_layer = [part.reshape(groups, *layer.shape) for part, layer in zip(parts, layers, strict=True)]
        self._rows = torch.from_numpy(rows)

    def transpose_layers(self) -> None:
        """Bring `transposed` up to date with the weights."""
        for transposed, layer in zip(self.transposed, self._layers[1:], strict=True):
            transposed[...] = layer[:-1].T

    def total(self) -> Tensor:
        """Return the sum of the groups' rows."""
        return self._rows.sum(0)


class FusedPasses:
    """The kernels for layers of given widths. A call is the forward pass, and autograd runs the backward one."""

    def __init__(self, widths: list[int]) -> None:
        self.widths = widths
        self.forward = K.Kernel(self._forward, groups=True)
        self.backward = K.Kernel(self._backward, groups=True)
        self._pools: dict[Hashable, list[_PassBuffers]] = {}  # the buffers that no pass is using

    def __call__(self, inputs: Tensor, layers: Sequence[Tensor], cpu: K.Cpu) -> Tensor:
        if len(self._pools) > _MOST_POOLS:
            self._pools.clear()
        trainable = any(layer.requires_grad for layer in layers)
        key = len(inputs), cpu.threads, cpu.compiles_like, trainable, *(layer.data_ptr() for layer in layers)
        pool = self._pools.setdefault(key, [])
        try:
            buffers = pool.pop()  # Another thread could empty the pool after a test of its length.
        except IndexError:
            buffers = _PassBuffers(self, cpu, len(inputs), layers, pool)
        if torch.is_grad_enabled() and (trainable or inputs.requires_grad):
            return _FusedFunction.apply(buffers, inputs, *layers)
        outputs = buffers.forward(inputs)
        pool.append(buffers)
        return outputs

    def __deepcopy__(self, memo: dict[int, Any]) -> "FusedPasses":
        """Let the copies of a network share its compiled kernels."""
        return self

    def _forward(self, count: K.Integer, arrays: list[K.Array], layers: list[K.Array]) -> None:
        activations = dense.activations(arrays, self.widths, FORWARD_GROUP_SAMPLES)
        dense.forward(dense.samples_in_group(count, FORWARD_GROUP_SAMPLES), activations, layers)

    def _backward(
        self, count: K.Integer, arrays: list[K.Array], transposed: list[K.Array], layer_gradients: list[K.Array]
    ) -> None:
        activations = dense.activations(arrays, self.widths, BACKWARD_GROUP_SAMPLES)
        dense.backward(dense.samples_in_group(count, BACKWARD_GROUP_SAMPLES), activations, transposed, layer_gradients)


class _PassBuffers:
    """The activations for one size of batch, with the launches bound to them.

    They are reused through a pool, since binding a launch takes as long as a small pass.
    """

    def __init__(
        self, passes: FusedPasses, cpu: K.Cpu, count: int, layers: Sequence[Tensor], pool: list["_PassBuffers"]
    ) -> None:
        self._passes = passes
        self._cpu = cpu
        self._count = count
        self._pool = pool
        self._trainable = any(layer.requires_grad for layer in layers)
        self._layers = [layer.detach().numpy() for layer in layers]
        self._buffers = [dense.ActivationBuffer(count, width, cpu) for width in passes.widths]
        self._tensors = [torch.from_numpy(buffer.matrix) for buffer in self._buffers]
        arrays = [buffer.by_group(FORWARD_GROUP_SAMPLES) for buffer in self._buffers]
        groups = math.ceil(count / FORWARD_GROUP_SAMPLES)
        self._launch_forward = passes.forward.bind(groups, count, arrays, self._layers, device=cpu)

    def forward(self, inputs: Tensor) -> Tensor:
        self._tensors[0].copy_(inputs)
        self._launch_forward()
        return self._tensors[-1].clone()

    @functools.cached_property
    def _bound_backward(self) -> tuple[K.Launch, GradientBuffers]:
        groups = math.ceil(self._count / BACKWARD_GROUP_SAMPLES)
        gradients = GradientBuffers(self._layers, groups, self._cpu)
        arrays = [buffer.by_group(BACKWARD_GROUP_SAMPLES) for buffer in self._buffers]
        arguments = self._count, arrays, gradients.transposed, gradients.by_layer if self._trainable else []
        return self._passes.backward.bind(groups, *arguments, device=self._cpu), gradients

    def backward(self, output_gradient: Tensor, needs_input_gradient: bool) -> list[Tensor | None]:
        """Return the gradients of the inputs and of each layer, and give the buffers back to their pool."""
        launch, gradients = self._bound_backward
        self._tensors[-1].copy_(output_gradient)
        gradients.transpose_layers()
        launch()
        input_gradient = None
        if needs_input_gradient:
            input_gradient = self._tensors[1] @ torch.from_numpy(self._layers[0][:-1]).T
        layer_gradients = [torch.from_numpy(rows.sum(0)) if self._trainable else None for rows in gradients.by_layer]
        self._pool.append(self)
        return [input_gradient, *layer_gradients]


class _FusedFunction(torch.autograd.Function):
    """Joins the two passes in autograd's graph. The layers are arguments so that they receive gradients."""

    @staticmethod
    def forward(ctx: Any, buffers: _PassBuffers, inputs: Tensor, *layers: Tensor) -> Tensor:
        ctx.buffers = buffers
        return buffers.forward(inputs)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        buffers = ctx.buffers
        del ctx.buffers  # The pass overwrites the activations, so there can be no second one.
        return None, *buffers.backward(output_gradient, ctx.needs_input_grad[1])

"""An ELU network's forward and backward passes as two CPU kernels, which PyTorch can differentiate through.

The result does not depend on the number of threads.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import abreast.kernel as K
from abreast.learn.networks import dense

_SHAPES_KEPT = 16
_FORWARD_SAMPLES, BACKWARD_SAMPLES = 4 * dense.TILE_ROWS, 43 * dense.TILE_ROWS  # for each group


class Gradients:
    """What a backward pass needs besides the values. Each group has a row of sums: `before`, the layers', `after`."""

    def __init__(self, layers: Sequence[np.ndarray], groups: int, cpu: K.Cpu, before: int = 0, after: int = 0) -> None:
        self._layers, self.transposed = layers, [cpu.empty(own[:-1].T.shape, K.float32) for own in layers[1:]]
        *starts, size = itertools.accumulate([before, *(own.size for own in layers), after])
        rows = cpu.zeros((groups, size), K.float32)
        self.before, *parts, self.after = np.split(rows, starts, axis=1)
        self.by_layer = [part.reshape(groups, *own.shape) for part, own in zip(parts, layers, strict=True)]
        self._rows = torch.from_numpy(rows)

    def transpose_layers(self) -> None:
        for own, layer in zip(self.transposed, self._layers[1:], strict=True):
            own[...] = layer[:-1].T

    def total(self) -> torch.Tensor:
        return self._rows.sum(0)


class FusedPasses:
    """For layers of these widths."""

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

    def _forward(self, count: K.Scalar, arrays: list[K.Array], layers: list[K.Array]) -> None:
        dense.forward(dense.own_samples(count, _FORWARD_SAMPLES), list(map(dense.Values, arrays, self.widths)), layers)

    def _backward(self, count: K.Scalar, arrays: list[K.Array], transposed: list[K.Array], sums: list[K.Array]) -> None:
        values = list(map(dense.Values, arrays, self.widths))
        dense.backward(dense.own_samples(count, BACKWARD_SAMPLES), values, transposed, sums)


class _Workspace:
    """Arrays for one size of batch, with the launches bound to them. Binding anew takes as long as a small pass."""

    def __init__(
        self, passes: FusedPasses, cpu: K.Cpu, count: int, layers: Sequence[torch.Tensor], idle: list["_Workspace"]
    ) -> None:
        self._passes, self._cpu, self._idle, self._learns = passes, cpu, idle, any(own.requires_grad for own in layers)
        values = [dense.Values.room_for(count, width, cpu) for width in passes.widths]
        self._arguments = count, [own.array for own in values]
        self._tensors = [torch.from_numpy(own.matrix(count)) for own in values]
        self._layers = [own.detach().numpy() for own in layers]
        self._forward = passes.forward.bind(-(-count // _FORWARD_SAMPLES), *self._arguments, self._layers, device=cpu)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        self._tensors[0].copy_(inputs)
        self._forward()
        return self._tensors[-1].clone()

    @functools.cached_property
    def _backward(self) -> tuple[K.Launch, Gradients]:
        groups = -(-len(self._tensors[0]) // BACKWARD_SAMPLES)
        gradients = Gradients(self._layers, groups, self._cpu)
        arrays = gradients.transposed, gradients.by_layer if self._learns else []
        return self._passes.backward.bind(groups, *self._arguments, *arrays, device=self._cpu), gradients

    def backward(self, slopes: torch.Tensor, by_inputs: bool) -> list[torch.Tensor | None]:
        """The gradients of the inputs and of each layer."""
        launch, gradients = self._backward
        self._tensors[-1].copy_(slopes)
        gradients.transpose_layers()
        launch()
        first = self._tensors[1] @ torch.from_numpy(self._layers[0][:-1]).T if by_inputs else None
        by_layer = [torch.from_numpy(own.sum(0)) if self._learns else None for own in gradients.by_layer]
        self._idle.append(self)
        return [first, *by_layer]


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

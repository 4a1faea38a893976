"""The mean of a loss over a batch, and its gradient by a network's parameters.

A loss is written once, for one sample or many. PyTorch differentiates it for any network. For plain layers on a CPU,
it is traced into one kernel with the forward and the backward pass, which leaves Python almost nothing to do.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import abreast.kernel as K
from abreast.learn.algorithms.adam import flat_gradient
from abreast.learn.networks import dense
from abreast.learn.networks.fused import BACKWARD_SAMPLES, Gradients
from abreast.learn.networks.modules import MLP, Network

# From a module with exp, clip and minimum, the outputs, the network's own parameters and what is given for the
# sample, to the loss and then any statistics.
Loss = Callable[..., Sequence[Any]]
Given = Sequence[Tensor | float]  # A tensor has a row for each sample.


def _exp(x: Any) -> Any:
    return _row(map(K.exp, x)) if isinstance(x, np.ndarray) else K.exp(x)


def _row(values: Any) -> np.ndarray:
    return np.fromiter(values, object)


_TRACED = SimpleNamespace(exp=_exp, clip=K.clip, minimum=K.minimum)


class Objective:
    """Calls return the gradient, in one flat tensor, and the means of the loss's `statistics`."""

    def __init__(self, network: Network, loss: Loss, statistics: int) -> None:
        self._network, self._loss, self._statistics = network, loss, statistics
        self._own = list(network.parameters(recurse=False))
        self._layers = network.network if isinstance(network.network, MLP) and not network.eyes else None
        self._kernel, self._bound = K.Kernel(self._passes, groups=True), dict[Any, tuple[K.Launch, Gradients]]()
        self._given_columns: list[int | None] = []  # Tracing needs them, and they are the same in every call.

    def __call__(self, inputs: Tensor, given: Given, cpu: K.Cpu) -> tuple[Tensor, Tensor]:
        if self._layers is None or not inputs.is_cpu:
            return self.of_outputs(self._network.outputs(inputs, cpu), given)
        groups = -(-len(inputs) // BACKWARD_SAMPLES)
        batch = inputs.contiguous().numpy(), [own.numpy() if isinstance(own, Tensor) else own for own in given]
        key = groups, len(inputs) == 1  # One row has no layout to speak of.
        if key not in self._bound:
            if len(self._bound) > 1:  # Minibatches come in two sizes at a time.
                self._bound.clear()
            self._bound[key] = self._bind(groups, batch, cpu)
        launch, gradients = self._bound[key]
        gradients.transpose_layers()
        launch(*batch)
        total = gradients.total()
        return total[: -self._statistics], total[-self._statistics :]

    def of_outputs(self, outputs: Tensor, given: Given) -> tuple[Tensor, Tensor]:
        loss, *statistics = (own.mean() for own in self._loss(torch, outputs, *self._own, *given))
        return flat_gradient(loss, self._network), torch.stack(statistics).detach()

    def _bind(self, groups: int, batch: tuple[np.ndarray, list[Any]], cpu: K.Cpu) -> tuple[K.Launch, Gradients]:
        assert self._layers
        self._given_columns = [own.shape[1] if np.ndim(own) == 2 else None for own in batch[1]]
        own, layers = ([x.detach().numpy() for x in some] for some in (self._own, self._layers.layers))
        gradients = Gradients(layers, groups, cpu, sum(map(len, own)), self._statistics)
        values = [dense.Values.room_for(groups * BACKWARD_SAMPLES, width, cpu).array for width in self._layers.widths]
        arrays = values, own, layers, gradients.transposed, gradients.by_layer, gradients.before, gradients.after
        return self._kernel.bind(groups, *arrays, *batch, device=cpu), gradients

    def _passes(
        self,
        arrays: list[K.Array],
        own: list[K.Array],
        layers: list[K.Array],
        transposed: list[K.Array],
        by_layer: list[K.Array],
        by_own: K.Array,
        statistics: K.Array,
        inputs: K.Array,
        given: list[Any],
    ) -> None:
        assert self._layers
        values = list(map(dense.Values, arrays, self._layers.widths))
        samples = dense.own_samples(inputs.shape[0], BACKWARD_SAMPLES)
        for sample in K.loop(*samples):
            for first in K.loop(0, values[0].width, K.lanes()):
                with K.when((unit := first + K.lane()) < values[0].width):
                    values[0].put(sample, unit, inputs[sample, unit])
        K.fence()
        dense.forward(samples, values, layers)
        sums = self._slopes(samples, values[-1], own, given, 1.0 / inputs.shape[0])
        for array, totals in zip((by_own, statistics), sums, strict=True):
            for k, total in enumerate(totals):
                array[K.group(), k] = K.lane_sum(total)
        K.fence()
        dense.backward(samples, values, transposed, by_layer)

    def _slopes(
        self, samples: dense.Range, outputs: dense.Values, own: list[K.Array], given: list[Any], share: Any
    ) -> tuple[list[Any], list[Any]]:
        """Put the outputs' slopes in their place. Returns each lane's sums: the parameters' slopes, and statistics."""
        parameters = [[array[k] for k in range(len(x))] for array, x in zip(own, self._own, strict=True)]
        sums = K.Var[Any](([0.0] * sum(map(len, parameters)), [0.0] * self._statistics))
        for first in K.loop(*samples, K.lanes()):
            with K.when((sample := first + K.lane()) < samples[1]):
                row = [
                    _row(x[sample, k] for k in range(width)) if width else x[sample] if isinstance(x, K.Array) else x
                    for x, width in zip(given, self._given_columns, strict=True)
                ]
                at = [[outputs.at(sample, unit) for unit in range(outputs.width)], *parameters]
                loss = K.Linearised(lambda x: list(self._loss(_TRACED, *map(_row, x), *row)), at)
                by_outputs, *by_parameters = loss.reverse([share, *[0.0] * self._statistics])
                for unit, slope in enumerate(by_outputs):
                    outputs.put(sample, unit, slope)
                added = [slope for some in by_parameters for slope in some], [share * x for x in loss.value[1:]]
                sums.value = tuple(list(_row(old) + _row(new)) for old, new in zip(sums.value, added, strict=True))
        return sums.value

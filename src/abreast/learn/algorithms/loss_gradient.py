"""The gradient of a loss's mean over a batch, by a network's parameters.

A loss is written once, with `LossOps`. PyTorch can differentiate it for any network. For an `MLP` on a CPU, it is
traced into one kernel with the forward and the backward pass, which leaves Python almost nothing to do.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import abreast.kernel as K
from abreast.env.spec import EnvSpec
from abreast.learn.algorithms.adam import flat_gradient
from abreast.learn.networks import dense
from abreast.learn.networks.dense import BACKWARD_GROUP_SAMPLES
from abreast.learn.networks.fused import GradientBuffers
from abreast.learn.networks.layers import MLP
from abreast.learn.networks.network import Network
from abreast.learn.networks.ops import TENSOR_OPS, TRACED_OPS, LossOps, Operand, traced_vector

# It takes the ops, the network's outputs, the parameters that are not in its layers (a Gaussian's `log_std`) and the
# sample's data. It returns the loss, followed by statistics.
LossFunction = Callable[[LossOps, Operand, Sequence[Operand], Sequence[Operand]], Sequence[Operand]]
SampleData = Sequence[Tensor | float]  # A tensor has a row for each sample, and a float is the same for all.

_MOST_FUSED_LOGITS = 64  # The traced loss is unrolled over the logits, so more would be slow to compile.


def is_worth_fusing(spec: EnvSpec) -> bool:
    """Return whether a policy's loss for these actions should be traced."""
    return not spec.is_discrete or spec.action_size <= _MOST_FUSED_LOGITS


class LossGradient:
    """A call returns the gradient as one flat tensor, and the means of the loss's `statistics` statistics.

    With `fuse` off, the loss is always left to PyTorch.
    """

    def __init__(self, network: Network, loss: LossFunction, statistics: int, fuse: bool = True) -> None:
        self._network = network
        self._loss = loss
        self._statistics = statistics
        self._parameters = list(network.parameters(recurse=False))
        self._mlp = network.head if fuse and isinstance(network.head, MLP) and not network.encoder else None
        self._kernel = K.Kernel(self._passes, groups=True)
        self._launches: dict[tuple[int, bool], tuple[K.Launch, GradientBuffers]] = {}
        self._data_widths: list[int | None] = []  # Tracing needs them, and they are the same in every call.

    def __call__(self, inputs: Tensor, data: SampleData, cpu: K.Cpu) -> tuple[Tensor, Tensor]:
        if self._mlp is None or not inputs.is_cpu:
            return self.from_outputs(self._network.outputs(inputs, cpu), data)
        groups = math.ceil(len(inputs) / BACKWARD_GROUP_SAMPLES)
        input_array = inputs.contiguous().numpy()
        data_arrays = [item.numpy() if isinstance(item, Tensor) else item for item in data]
        key = groups, len(inputs) == 1  # The strides of a single row do not tell its memory order.
        if key not in self._launches:
            if len(self._launches) > 1:  # Minibatches come in at most two sizes at a time.
                self._launches.clear()
            self._launches[key] = self._bind(groups, input_array, data_arrays, cpu)
        launch, gradients = self._launches[key]
        gradients.transpose_layers()
        launch(input_array, data_arrays)
        total = gradients.total()
        return total[: -self._statistics], total[-self._statistics :]

    def from_outputs(self, outputs: Tensor, data: SampleData) -> tuple[Tensor, Tensor]:
        """Do the same by autograd, from outputs that the caller has computed."""
        loss, *statistics = (values.mean() for values in self._loss(TENSOR_OPS, outputs, self._parameters, data))
        return flat_gradient(loss, self._network), torch.stack(statistics).detach()

    def _bind(self, groups: int, inputs: np.ndarray, data: list[Any], cpu: K.Cpu) -> tuple[K.Launch, GradientBuffers]:
        assert self._mlp
        self._data_widths = [item.shape[1] if np.ndim(item) == 2 else None for item in data]
        parameters = [parameter.detach().numpy() for parameter in self._parameters]
        layers = [layer.detach().numpy() for layer in self._mlp.layers]
        gradients = GradientBuffers(layers, groups, cpu, sum(map(len, parameters)), self._statistics)
        samples = groups * BACKWARD_GROUP_SAMPLES
        memory = [dense.ActivationBuffer(samples, width, cpu) for width in self._mlp.widths]
        activations = [buffer.by_group(BACKWARD_GROUP_SAMPLES) for buffer in memory]
        buffers = gradients.transposed, gradients.by_layer, gradients.leading, gradients.trailing
        launch = self._kernel.bind(groups, activations, parameters, layers, *buffers, inputs, data, device=cpu)
        return launch, gradients

    def _passes(
        self,
        arrays: list[K.Array],
        parameters: list[K.Array],
        layers: list[K.Array],
        transposed: list[K.Array],
        layer_gradients: list[K.Array],
        parameter_gradients: K.Array,
        statistics: K.Array,
        inputs: K.Array,
        data: list[Any],
    ) -> None:
        """The kernel, in which a group takes its samples forward, through the loss, and backward."""
        assert self._mlp
        activations = dense.activations(arrays, self._mlp.widths, BACKWARD_GROUP_SAMPLES)
        samples = dense.samples_in_group(inputs.shape[0], BACKWARD_GROUP_SAMPLES)
        width = activations[0].width
        inputs.require_length(1, width)
        for sample in K.loop(samples):

            def copy(unit: K.Integer) -> None:
                activations[0].store(sample, unit, inputs[_first_sample() + sample, unit])

            for vector in K.loop(width // K.lanes()):
                copy(vector * K.lanes() + K.lane())
            with K.when(K.lane() < width % K.lanes()):
                copy(width - width % K.lanes() + K.lane())
        K.fence()
        dense.forward(samples, activations, layers)
        lane_sums = self._differentiate_loss(samples, activations[-1], parameters, data, 1.0 / inputs.shape[0])
        for array, sums in zip((parameter_gradients, statistics), lane_sums, strict=True):
            for k, total in enumerate(sums):
                array[K.group(), k] = K.lane_sum(total)
        K.fence()
        dense.backward(samples, activations, transposed, layer_gradients)

    def _differentiate_loss(
        self,
        samples: K.Integer,
        outputs: dense.Activations,
        parameter_arrays: list[K.Array],
        data: list[Any],
        weight: K.Scalar,
    ) -> tuple[list[K.Scalar], ...]:
        """Replace the outputs by the loss's gradient, with a sample in each lane. `weight` is each sample's share.

        Returns each lane's sums of the parameters' gradient, and of the statistics.
        """
        pairs = zip(parameter_arrays, self._parameters, strict=True)
        parameters = [[array[k] for k in range(len(parameter))] for array, parameter in pairs]
        sums = K.Var[tuple[list[K.Scalar], ...]](([0.0] * sum(map(len, parameters)), [0.0] * self._statistics))
        for first_sample in K.loop(0, samples, K.lanes()):
            sample = first_sample + K.lane()
            with K.when(sample < samples):
                items = zip(data, self._data_widths, strict=True)
                row = [_load(item, _first_sample() + sample, width) for item, width in items]

                def sample_loss(variables: list[list[K.Scalar]]) -> list[K.Scalar]:
                    output_vector, *parameter_vectors = map(traced_vector, variables)
                    return list(self._loss(TRACED_OPS, output_vector, parameter_vectors, row))

                output_values = [outputs.load(sample, unit) for unit in range(outputs.width)]
                loss = K.Linearised(sample_loss, [output_values, *parameters])
                by_outputs, *by_parameters = loss.reverse([weight, *[0.0] * self._statistics])
                for unit, partial in enumerate(by_outputs):
                    outputs.store(sample, unit, partial)
                gradient = [partial for partials in by_parameters for partial in partials]
                statistics = [weight * statistic for statistic in loss.value[1:]]
                sums.value = tuple(
                    [total + term for total, term in zip(totals, terms, strict=True)]
                    for totals, terms in zip(sums.value, (gradient, statistics), strict=True)
                )
        return sums.value


def _first_sample() -> K.Integer:
    return K.group() * BACKWARD_GROUP_SAMPLES


def _load(item: Any, sample: K.Integer, width: int | None) -> Operand:
    """Return one sample's part of a matrix, of a vector, or of a number that all the samples share."""
    if width:
        return traced_vector(item[sample, k] for k in range(width))
    return item[sample] if isinstance(item, K.Array) else item

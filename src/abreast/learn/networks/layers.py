"""The parts that networks are made of: a multilayer perceptron, an encoder of images, and a recurrent step."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import abreast.kernel as K
from abreast.learn.networks.fused import FusedPasses

_MOST_ENCODED_PIXELS = 36
_FIRST_CHANNELS = 8
_MOST_CHANNELS = 64


class MLP(nn.Module):
    """Affine layers with ELU between them. A layer is a matrix (inputs + 1, outputs) whose last row is the bias.

    Weights start with a variance of 1 / inputs, and those of the last layer are then scaled by `output_gain`.
    """

    def __init__(self, widths: Sequence[int], output_gain: float, generator: torch.Generator) -> None:
        super().__init__()
        self.widths = list(widths)
        self.layers = nn.ParameterList()
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            gain = output_gain if depth == len(widths) - 2 else 1.0
            weights = torch.randn(inputs, outputs, generator=generator) * (gain / math.sqrt(inputs))
            self.layers.append(torch.cat([weights, torch.zeros(1, outputs)]))
        self._layer_tuple = tuple(self.layers)  # A ParameterList is slow to go through.
        self._fused = FusedPasses(self.widths)

    def forward(self, inputs: Tensor, cpu: K.Cpu | None = None) -> Tensor:
        """Return the outputs. Given `cpu`, a batch in the CPU's memory goes through the fused kernels."""
        if cpu is not None and inputs.is_cpu:
            return self._fused(inputs, self._layer_tuple, cpu)
        values = inputs
        for depth, layer in enumerate(self.layers):
            if depth > 0:
                values = nn.functional.elu(values)
            values = nn.functional.linear(values, layer[:-1].T, layer[-1])
        return values


class ImageEncoder(nn.Module):
    """Strided convolutions, which halve the image in the first columns until it is small. Other columns pass by.

    Attributes:
        width: the number of features that it returns.
    """

    def __init__(self, image_shape: Sequence[int], inputs: int) -> None:
        super().__init__()
        self._image_shape = tuple(image_shape)
        self.layers = nn.Sequential()
        channels, *sides = image_shape
        for depth in itertools.count():
            next_channels = min(_FIRST_CHANNELS << depth, _MOST_CHANNELS)
            self.layers.extend([nn.Conv2d(channels, next_channels, kernel_size=3, stride=2, padding=1), nn.ELU()])
            channels = next_channels
            sides = [(side + 1) // 2 for side in sides]
            if math.prod(sides) <= _MOST_ENCODED_PIXELS:
                break
        self.width = channels * math.prod(sides) + inputs - math.prod(image_shape)

    def forward(self, inputs: Tensor) -> Tensor:
        pixels = math.prod(self._image_shape)
        images = inputs[:, :pixels].unflatten(1, self._image_shape)
        return torch.cat([self.layers(images).flatten(1), inputs[:, pixels:]], 1)


def plain_gru_step(cell: nn.GRUCell, inputs: Tensor, memory: Tensor) -> Tensor:
    """Return what `cell(inputs, memory)` does, by operations that `torch.vmap` can batch (Cho et al. 2014)."""
    input_reset, input_update, input_new = nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih).chunk(3, 1)
    memory_reset, memory_update, memory_new = nn.functional.linear(memory, cell.weight_hh, cell.bias_hh).chunk(3, 1)
    reset = (input_reset + memory_reset).sigmoid()
    update = (input_update + memory_update).sigmoid()
    candidate = (input_new + reset * memory_new).tanh()
    return candidate + update * (memory - candidate)

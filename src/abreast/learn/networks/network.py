"""`Network`, of which critics and policies are made: an encoder, a memory and a head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

import abreast.kernel as K
from abreast.env.recipe import NetworkFactory
from abreast.errors import AbreastError
from abreast.learn.networks.layers import MLP, ImageEncoder, plain_gru_step
from abreast.learn.networks.normaliser import Normaliser


class NetworkConfig(NamedTuple):
    """The sizes of a network."""

    inputs: int
    outputs: int
    hidden: Sequence[int]
    """The widths of the head's hidden layers."""
    image_shape: Sequence[int] = ()
    """The channels, height and width of the image in the first inputs, if there is one."""
    memory: int = 0
    """The width of the GRU, or 0 for none."""
    custom: NetworkFactory | None = None
    """Makes the user's module, which takes the place of the encoder and the head."""


class Network(nn.Module):
    """An encoder of images, a recurrent memory and a head, of which the first two are optional.

    The head gets the encoder's features, followed by the memory. The methods take inputs that have been through
    `normaliser`. Given `cpu`, they run the head as fused kernels on that device. Without it, `step` uses only
    plain tensor operations, which `torch.vmap` and the ONNX exporter can follow.
    """

    def __init__(self, config: NetworkConfig, generator: torch.Generator, output_gain: float = 1.0) -> None:
        super().__init__()
        self.config = config
        self.normaliser = Normaliser(config.inputs)
        # PyTorch's own layers draw their first weights from its global generator, which must be left as it was.
        with torch.random.fork_rng([]), torch.device("cpu"):
            seed = torch.randint(2**31, (), generator=generator, device=generator.device)
            torch.default_generator.manual_seed(int(seed))
            has_encoder = config.image_shape and not config.custom
            self.encoder = ImageEncoder(config.image_shape, config.inputs) if has_encoder else None
            features = self.encoder.width if self.encoder else config.inputs
            self.gru = nn.GRUCell(features, config.memory) if config.memory else None
            head_inputs = features + config.memory
            head = _custom_module(config.custom, head_inputs, config.outputs) if config.custom else None
        if head is None:
            head = MLP([head_inputs, *config.hidden, config.outputs], output_gain, generator)
        self.network = head  # This is the head's name in checkpoints, whose format is documented.
        self.to(generator.device)

    @property
    def head(self) -> nn.Module:
        """The layers that give the outputs."""
        return self.network

    def outputs(self, inputs: Tensor, cpu: K.Cpu | None = None) -> Tensor:
        """Return the outputs of a network that has no memory, for inputs of shape (batch, inputs)."""
        return self._run_head(self._encode(inputs), cpu)

    def step(self, inputs: Tensor, memory: Tensor, cpu: K.Cpu | None = None) -> tuple[Tensor, Tensor]:
        """Return the outputs and the next memory, for one step of a batch of worlds."""
        if self.gru is None:
            return self.outputs(inputs, cpu), memory
        features = self._encode(inputs)
        memory = self.gru(features, memory) if cpu else plain_gru_step(self.gru, features, memory)
        return self._run_head(torch.cat([features, memory], 1), cpu), memory

    def unroll(self, inputs: Tensor, memory: Tensor, ended: Tensor, cpu: K.Cpu | None = None) -> Tensor:
        """Return the outputs for a sequence of inputs, of shape (steps, worlds, inputs), that starts from `memory`.

        A world's memory is cleared after each step that `ended` marks.
        """
        features = self._encode(inputs.flatten(0, 1))
        if self.gru is not None:
            memories = []
            for step_features, continues in zip(features.unflatten(0, ended.shape), ~ended[..., None], strict=True):
                memories.append(self.gru(step_features, memory))
                memory = memories[-1] * continues
            features = torch.cat([features, torch.cat(memories)], 1)
        return self._run_head(features, cpu).view(*ended.shape, -1)

    def _encode(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs) if self.encoder else inputs

    def _run_head(self, features: Tensor, cpu: K.Cpu | None) -> Tensor:
        return self.network(features) if self.config.custom else self.network(features, cpu)


def _custom_module(make: NetworkFactory, inputs: int, outputs: int) -> nn.Module:
    """Make the user's module, and check that it maps `inputs` numbers to `outputs`."""
    module = None if isinstance(make, nn.Module) else make(inputs, outputs)
    if not isinstance(module, nn.Module) or not list(module.parameters()):
        raise AbreastError("network= is a class or a function. From (inputs, outputs), it makes a new torch.nn.Module.")
    wanted = f"The network must take (batch, {inputs}) to (batch, {outputs}), but (2, {inputs}) gave"
    try:
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, inputs)).shape)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise AbreastError(f"{wanted} the error: {error}.") from None
    if shape != (2, outputs):
        raise AbreastError(f"{wanted} {shape}.")
    return module

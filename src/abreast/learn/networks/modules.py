"""Networks, and the normaliser of their inputs."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.learn.networks.fused import FusedPasses
from abreast.learn.ranks import Ranks


class MLP(nn.Module):
    """Affine layers with ELU between them. A layer is a matrix (inputs + 1, outputs) whose last row is the bias."""

    def __init__(self, widths: Sequence[int], last_gain: float, generator: torch.Generator) -> None:
        super().__init__()
        self.widths, self.layers = list(widths), nn.ParameterList()
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(widths), 2):
            scale = (last_gain if depth == len(widths) else 1.0) / math.sqrt(fan_in)
            self.layers.append(
                torch.cat([torch.randn(fan_in, fan_out, generator=generator) * scale, torch.zeros(1, fan_out)])
            )
        self._layers = tuple(self.layers)  # A ParameterList is slow to go through.
        self._fused = FusedPasses(self.widths)

    def forward(self, inputs: torch.Tensor, cpu: K.Cpu | None = None) -> torch.Tensor:
        """Given a `cpu`, a batch on the CPU takes the fused kernels there."""
        if cpu is not None and inputs.is_cpu:
            return self._fused(inputs, self._layers, cpu)
        for depth, layer in enumerate(self.layers):
            inputs = nn.functional.linear(nn.functional.elu(inputs) if depth else inputs, layer[:-1].T, layer[-1])
        return inputs


class Normaliser(nn.Module):
    """Gives each input zero mean and unit variance, by all that `update` has seen."""

    count: torch.Tensor
    mean: torch.Tensor
    variance: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.mean).mul_(self.scale())

    def scale(self) -> torch.Tensor:
        # The offset keeps an input that has hardly varied so far from being magnified without bound.
        return 1.0 / (self.variance.sqrt() + 0.01)

    def follow(self, wider: "Normaliser") -> None:
        """Take the moments of another's first columns."""
        for own, other in zip(self.buffers(), wider.buffers(), strict=True):
            own.copy_(other[: len(own)] if own.ndim else other)

    def update(self, inputs: torch.Tensor, ranks: Ranks | None = None) -> None:
        """Merge a batch's moments with those so far (Chan, Golub and LeVeque 1979)."""
        ranks = ranks or Ranks()
        self.count += len(inputs) * ranks.count
        share, mean = len(inputs) * ranks.count / self.count, ranks.mean(inputs.mean(0))
        shift, variance = mean - self.mean, ranks.mean((inputs - mean).square_().mean(0))
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


class Design(NamedTuple):
    """What a network is made from. Its inputs start with the pixels of `image`: channels, height and width."""

    inputs: int
    outputs: int
    hidden: Sequence[int]
    image: Sequence[int] = ()
    memory: int = 0  # the width of a GRU
    own: Callable[[int, int], nn.Module] | None = None  # in place of the convolutions and the hidden layers


class Eyes(nn.Module):
    """Convolutions halve the image until it is small. The other inputs pass by."""

    def __init__(self, image: Sequence[int], inputs: int) -> None:
        super().__init__()
        self._image, (channels, *grid), self.layers = tuple(image), image, nn.Sequential()
        while not self.layers or math.prod(grid) > 36:
            wider = min(8 << len(self.layers) // 2, 64)
            self.layers.extend([nn.Conv2d(channels, wider, 3, 2, 1), nn.ELU()])
            channels, grid = wider, [(side + 1) // 2 for side in grid]
        self.width = channels * math.prod(grid) + inputs - math.prod(image)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        pixels = math.prod(self._image)
        return torch.cat([self.layers(inputs[:, :pixels].unflatten(1, self._image)).flatten(1), inputs[:, pixels:]], 1)


class Network(nn.Module):
    """Eyes, a memory and hidden layers, as far as the design has them. Its methods take inputs that are normalised."""

    def __init__(self, design: Design, generator: torch.Generator, last_gain: float = 1.0) -> None:
        super().__init__()
        self.design, self.normaliser = design, Normaliser(design.inputs)
        with torch.random.fork_rng([]), torch.device("cpu"):  # PyTorch's own layers draw from its global generator.
            torch.default_generator.manual_seed(
                int(torch.randint(2**31, (), generator=generator, device=generator.device))
            )
            self.eyes = Eyes(design.image, design.inputs) if design.image and not design.own else None
            width = self.eyes.width if self.eyes else design.inputs
            self.gru = nn.GRUCell(width, design.memory) if design.memory else None
            own = _checked(design.own, width + design.memory, design.outputs) if design.own else None
        self.network = (
            MLP([width + design.memory, *design.hidden, design.outputs], last_gain, generator) if own is None else own
        )
        self.to(generator.device)

    def outputs(self, inputs: torch.Tensor, cpu: K.Cpu | None = None) -> torch.Tensor:
        """Without a memory."""
        return self._head(self.eyes(inputs) if self.eyes else inputs, cpu)

    def step(
        self, inputs: torch.Tensor, memory: torch.Tensor, cpu: K.Cpu | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs and the next memory."""
        if self.gru is None:
            return self.outputs(inputs, cpu), memory
        features = self.eyes(inputs) if self.eyes else inputs
        memory = self.gru(features, memory)
        return self._head(torch.cat([features, memory], 1), cpu), memory

    def replay(
        self, inputs: torch.Tensor, memory: torch.Tensor, ended: torch.Tensor, cpu: K.Cpu | None = None
    ) -> torch.Tensor:
        """`step` along (steps, worlds) of inputs, forgetting where an episode ends. The outputs are in one row each."""
        assert self.gru
        features, memories = self.eyes(inputs.flatten(0, 1)).view(*ended.shape, -1) if self.eyes else inputs, []
        for own, kept in zip(features, ~ended[..., None], strict=True):
            memories.append(self.gru(own, memory))
            memory = memories[-1] * kept
        return self._head(torch.cat([features, torch.stack(memories)], 2).flatten(0, 1), cpu)

    def _head(self, features: torch.Tensor, cpu: K.Cpu | None) -> torch.Tensor:
        return self.network(features) if self.design.own else self.network(features, cpu)


def _checked(make: Callable[[int, int], nn.Module], inputs: int, outputs: int) -> nn.Module:
    module = make(inputs, outputs) if not isinstance(make, nn.Module) else None
    if not isinstance(module, nn.Module) or not list(module.parameters()):
        raise AbreastError("network= is a class or a function. From (inputs, outputs), it makes a new torch.nn.Module.")
    try:
        with torch.no_grad():
            shape: Any = tuple(module.eval()(torch.zeros(2, inputs)).shape)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        shape = f"the error: {error}"
    if shape != (2, outputs):
        raise AbreastError(
            f"The network must take (batch, {inputs}) to (batch, {outputs}), but (2, {inputs}) gave {shape}."
        )
    return module


class Policy(Network):
    """In training, actions are Gaussian around its outputs, with `log_std`.

    With a `limit`, its outputs are means and then log deviations, and an action is the limit × tanh of a draw.
    """

    def __init__(self, design: Design, generator: torch.Generator, noise: float = 1.0, limit: float = 0.0) -> None:
        super().__init__(design._replace(outputs=design.outputs * (2 if limit else 1)), generator, 0.05)
        self.actions, self.limit = design.outputs, limit
        self.log_std = nn.Parameter(torch.full((design.outputs,), math.log(noise)), requires_grad=not limit)

    def forward(
        self, observations: torch.Tensor, memory: torch.Tensor, cpu: K.Cpu | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From raw observations to the actions without noise, and the next memory."""
        outputs, memory = self.step(self.normaliser(observations), memory, cpu)
        return self.limit * outputs[:, : self.actions].tanh() if self.limit else outputs, memory

    def folded_layers(self) -> list[tuple[np.ndarray, np.ndarray]] | None:
        """Each layer's weights (inputs, outputs) and bias, if it is only such layers. The normaliser's scale is
        folded in. Its mean is left to subtract first, since a large one would cost float32's digits."""
        if self.eyes or self.gru or self.limit or not isinstance(self.network, MLP):
            return None
        (weights, bias), *rest = [
            (own[:-1].detach().double(), own[-1].detach().double()) for own in self.network.layers
        ]
        weights = weights * self.normaliser.scale().double()[:, None]
        return [(weights.numpy(), bias.numpy()) for weights, bias in ((weights, bias), *rest)]


class Actor:
    """A policy for NumPy arrays. A recurrent one keeps a memory for each row, from call to call."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._memory = policy, torch.zeros(0, 0)

    @torch.no_grad()
    def __call__(self, observations: Any, restarted: Any = False) -> np.ndarray:
        """`restarted` says which worlds have begun an episode since the last call: one bool, or one for each."""
        inputs, design = torch.tensor(np.asarray(observations, np.float32)), self._policy.design
        if inputs.shape[-1:] != (design.inputs,):
            raise AbreastError(f"This policy takes {design.inputs} observations, not shape {tuple(inputs.shape)}.")
        rows = inputs.reshape(-1, design.inputs)
        if len(self._memory) != len(rows):
            self._memory = torch.zeros(len(rows), design.memory)
        elif design.memory:
            self._memory.view(np.size(restarted), -1)[torch.tensor(np.ravel(restarted).astype(bool))] = 0.0
        actions, self._memory = self._policy(rows, self._memory, K.Cpu())
        return actions.numpy().reshape(*inputs.shape[:-1], actions.shape[1])


def section(state: dict[str, torch.Tensor], name: str) -> dict[str, torch.Tensor]:
    """The entries whose keys start with `name` and a dot, without that."""
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}

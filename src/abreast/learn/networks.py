"""Networks, and the normaliser of their inputs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from abreast import kernel as K
from abreast.errors import AbreastError
from abreast.learn.fused import FusedPasses


class MLP(nn.Module):
    """Affine layers with ELU between them. A layer is a matrix (inputs + 1, outputs) whose last row is the bias."""

    def __init__(self, widths: Sequence[int], last_gain: float, generator: torch.Generator) -> None:
        super().__init__()
        self.layers = nn.ParameterList()
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(widths), 2):
            scale = (last_gain if depth == len(widths) else 1.0) / math.sqrt(fan_in)
            self.layers.append(
                torch.cat([torch.randn(fan_in, fan_out, generator=generator) * scale, torch.zeros(1, fan_out)])
            )
        self._fused = FusedPasses(list(widths))

    def forward(self, inputs: torch.Tensor, cpu: K.Cpu | None = None) -> torch.Tensor:
        """Given a `cpu`, a batch on the CPU takes the fused kernels there. They give no gradient to the inputs."""
        if cpu is not None and inputs.is_cpu:
            return self._fused(inputs, list(self.layers.parameters()), cpu)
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

    def update(self, inputs: torch.Tensor) -> None:
        """Merge a batch's moments with those so far (Chan, Golub and LeVeque 1979)."""
        self.count += len(inputs)
        share, mean = len(inputs) / self.count, inputs.mean(0)
        shift, variance = mean - self.mean, (inputs - mean).square_().mean(0)
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


class Policy(nn.Module):
    """From raw observations to the mean action. In training, actions are Gaussian around it."""

    def __init__(self, widths: Sequence[int], noise: float, generator: torch.Generator) -> None:
        super().__init__()
        self.normaliser = Normaliser(widths[0])
        self.network = MLP(widths, 0.05, generator)
        self.log_std = nn.Parameter(torch.full((widths[-1],), math.log(noise)))

    def forward(self, observations: torch.Tensor, cpu: K.Cpu | None = None) -> torch.Tensor:
        return self.network(self.normaliser(observations), cpu)

    @torch.no_grad()
    def act(self, observations: Any) -> np.ndarray:
        """`forward` for NumPy arrays."""
        inputs = torch.tensor(np.asarray(observations, np.float32))
        if inputs.shape[-1:] != self.normaliser.mean.shape:
            raise AbreastError(
                f"This policy takes {len(self.normaliser.mean)} observations, not shape {tuple(inputs.shape)}."
            )
        rows = self(inputs.reshape(-1, inputs.shape[-1]), K.Cpu())
        return rows.numpy().reshape(*inputs.shape[:-1], rows.shape[1])

    def folded_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's weights (inputs, outputs) and bias, with the normaliser folded into the first."""
        (weights, bias), *rest = [
            (layer[:-1].detach().double(), layer[-1].detach().double()) for layer in self.network.layers
        ]
        weights = weights * self.normaliser.scale().double()[:, None]
        first = weights, bias - self.normaliser.mean.double() @ weights
        return [(weights.numpy(), bias.numpy()) for weights, bias in (first, *rest)]

    @staticmethod
    def restored(checkpoint: dict[str, torch.Tensor]) -> "Policy":
        state = section(checkpoint, "policy")
        layers = section(state, "network.layers")
        widths = [len(state["normaliser.mean"]), *(layers[str(depth)].shape[1] for depth in range(len(layers)))]
        policy = Policy(widths, 1.0, torch.Generator())
        policy.load_state_dict(state)
        return policy


class Critic(nn.Module):
    """From the critic's raw observations to the expected return."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.normaliser = Normaliser(widths[0])
        self.network = MLP(widths, 1.0, generator)

    def forward(self, observations: torch.Tensor, cpu: K.Cpu | None = None) -> torch.Tensor:
        return self.network(self.normaliser(observations), cpu)[:, 0]


def section(state: dict[str, torch.Tensor], name: str) -> dict[str, torch.Tensor]:
    """The entries whose keys start with `name` and a dot, without that."""
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}

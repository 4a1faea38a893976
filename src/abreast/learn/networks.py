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
    """Linear layers with ELU between them. Given a CPU `device`, batches on the CPU take the fused kernels."""

    def __init__(self, widths: Sequence[int], last_gain: float, generator: torch.Generator, device: K.Device | None = None) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths), 2):
            gain = last_gain if layer == len(widths) else 1.0
            self.weights.append(torch.randn(fan_out, fan_in, generator=generator) * gain / math.sqrt(fan_in))
            self.biases.append(torch.zeros(fan_out))
        self._layers = list(zip(self.weights, self.biases, strict=True))
        self._fused = FusedPasses(list(widths), device) if device else None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._fused and inputs.is_cpu and inputs.ndim == 2 and not inputs.requires_grad:
            return self._fused(inputs, [parameter for layer in self._layers for parameter in layer])
        for layer, (weight, bias) in enumerate(self._layers):
            inputs = nn.functional.linear(nn.functional.elu(inputs) if layer else inputs, weight, bias)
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
        # The offset keeps an input that has hardly varied so far from being magnified without bound.
        return (inputs - self.mean) / (self.variance.sqrt() + 0.01)

    def update(self, inputs: torch.Tensor) -> None:
        """Merge a batch's moments with those so far (Chan, Golub and LeVeque 1979)."""
        self.count += len(inputs)
        share, mean = len(inputs) / self.count, inputs.mean(0)
        shift, variance = mean - self.mean, (inputs - mean).square_().mean(0)
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


class Policy(nn.Module):
    """From raw observations to the mean action. In training, actions are Gaussian around it."""

    def __init__(self, widths: Sequence[int], noise: float, generator: torch.Generator, device: K.Device | None = None) -> None:
        super().__init__()
        self.normaliser = Normaliser(widths[0])
        self.network = MLP(widths, 0.05, generator, device)
        self.log_std = nn.Parameter(torch.full((widths[-1],), math.log(noise)))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.network(self.normaliser(observations))

    @torch.no_grad()
    def act(self, observations: Any) -> np.ndarray:
        """`forward` for NumPy arrays."""
        inputs = torch.tensor(np.asarray(observations, np.float32))
        if inputs.shape[-1:] != self.normaliser.mean.shape:
            raise AbreastError(f"This policy takes {len(self.normaliser.mean)} observations, not an array of shape {tuple(inputs.shape)}.")
        return self(inputs).numpy()

    @staticmethod
    def restored(checkpoint: dict[str, torch.Tensor]) -> "Policy":
        state = section(checkpoint, "policy")
        weights = section(state, "network.weights")
        widths = [len(state["normaliser.mean"]), *(len(weights[str(layer)]) for layer in range(len(weights)))]
        policy = Policy(widths, 1.0, torch.Generator(), K.get_device("cpu"))
        policy.load_state_dict(state)
        return policy


class Critic(nn.Module):
    """From the critic's raw observations to the expected return."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator, device: K.Device | None = None) -> None:
        super().__init__()
        self.normaliser = Normaliser(widths[0])
        self.network = MLP(widths, 1.0, generator, device)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.network(self.normaliser(observations))[:, 0]


def section(state: dict[str, torch.Tensor], name: str) -> dict[str, torch.Tensor]:
    """The entries whose keys start with `name` and a dot, without that."""
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}

"""`Policy`: a network whose outputs describe a distribution of actions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

import abreast.kernel as K
from abreast.env.spec import EnvSpec
from abreast.errors import AbreastError, unknown_name
from abreast.learn.networks.distributions import (
    Bernoulli,
    Categorical,
    DiagonalGaussian,
    Distribution,
    SquashedGaussian,
)
from abreast.learn.networks.network import Network, NetworkConfig
from abreast.learn.networks.ops import TENSOR_OPS, LossOps, Operand

_DISTRIBUTIONS = ("gaussian", "squashed_gaussian", "categorical", "bernoulli")
_OUTPUT_GAIN = 0.05  # A new policy's outputs are near zero, so that its first actions are unbiased.


class DistributionConfig(NamedTuple):
    """Says which distribution a policy's outputs describe."""

    name: str = "gaussian"
    """One of "gaussian", "squashed_gaussian", "categorical" and "bernoulli"."""
    choices: tuple[int, ...] = ()
    """The number of options in each choice of a categorical distribution."""
    limit: float = 1.0
    """The bound on the actions of a squashed Gaussian."""

    @staticmethod
    def for_spec(spec: EnvSpec, name: str | None = None) -> "DistributionConfig":
        """Return the distribution of that name for an environment's actions, or by default the one that suits them."""
        natural = "categorical" if spec.choices else "bernoulli" if spec.is_discrete else "gaussian"
        config = DistributionConfig(name or natural, spec.choices, spec.action_limit)
        if config.is_discrete and config.name != natural:
            raise AbreastError(f"A {config.name} policy cannot act in {spec.action_space}. Use a {natural} one.")
        return config

    @property
    def is_discrete(self) -> bool:
        return self.name in ("categorical", "bernoulli")

    def build(self, outputs: Operand, log_std: Operand = None, ops: LossOps = TENSOR_OPS) -> Distribution:
        """Return the distribution that a network's outputs describe. Only a plain Gaussian has `log_std`."""
        if self.name == "gaussian":
            return DiagonalGaussian(outputs, log_std, ops)
        if self.name == "categorical":
            return Categorical(outputs, self.choices, ops)
        if self.name == "bernoulli":
            return Bernoulli(outputs, ops)
        return SquashedGaussian(outputs, self.limit)


class Policy(Network):
    """A network whose outputs describe a distribution of actions. `Learner.new_policy` makes one.

    Attributes:
        normaliser: scales the observations. Call its `update` with a batch of them to refine the scales.
        log_std: the logarithms of a Gaussian policy's standard deviations, and None for other policies.
    """

    def __init__(
        self,
        config: NetworkConfig,
        generator: torch.Generator,
        distribution: DistributionConfig | None = None,
        initial_noise: float = 1.0,
    ) -> None:
        """`config.outputs` is the width of a flat action."""
        distribution = distribution or DistributionConfig()
        if distribution.name not in _DISTRIBUTIONS:
            raise unknown_name("distribution", distribution.name, _DISTRIBUTIONS)
        outputs_per_action = 2 if distribution.name == "squashed_gaussian" else 1
        super().__init__(config._replace(outputs=outputs_per_action * config.outputs), generator, _OUTPUT_GAIN)
        self.distribution_config = distribution
        self.log_std = None
        if distribution.name == "gaussian":
            self.log_std = nn.Parameter(torch.full((config.outputs,), math.log(initial_noise), device=generator.device))

    def forward(self, observations: Tensor, memory: Tensor, cpu: K.Cpu | None = None) -> tuple[Tensor, Tensor]:
        """Return the outputs and the next memory, from flat observations that are not yet normalised."""
        return self.step(self.normaliser(observations), memory, cpu)

    def distribution(self, outputs: Tensor) -> Distribution:
        """Return the distribution of actions that the policy's outputs describe."""
        return self.distribution_config.build(outputs, self.log_std)

    def flat_weights(self) -> Tensor:
        """Return a copy of the network's weights, as one vector. `log_std` is not among them."""
        return torch.cat([weights.detach().flatten() for weights in self._weights().values()])

    @torch.no_grad()
    def set_flat_weights(self, flat_weights: Tensor) -> None:
        """Overwrite the network's weights with a vector like that of `flat_weights`."""
        for name, values in self._unflattened(flat_weights, ()).items():
            self.get_parameter(name).copy_(values)

    def forward_per_world(self, observations: Tensor, memory: Tensor, flat_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Do as `forward` does, but with a row of `flat_weights` for each world. The worlds share the normaliser."""

        def in_one_world(weights: dict[str, Tensor], observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            outputs, next_state = torch.func.functional_call(self, weights, (observation[None], state[None]))
            return outputs[0], next_state[0]

        return torch.vmap(in_one_world)(self._unflattened(flat_weights, (len(observations),)), observations, memory)

    def _weights(self) -> dict[str, nn.Parameter]:
        return {name: weights for name, weights in self.named_parameters() if weights is not self.log_std}

    def _unflattened(self, flat_weights: Tensor, batch_shape: tuple[int, ...]) -> dict[str, Tensor]:
        """Return views of `flat_weights` by parameter, each with the leading axes `batch_shape`."""
        shapes = {name: weights.shape for name, weights in self._weights().items()}
        sizes = [shape.numel() for shape in shapes.values()]
        if flat_weights.shape != (*batch_shape, sum(sizes)):
            raise AbreastError(
                f"This takes weights of shape {(*batch_shape, sum(sizes))}, not {tuple(flat_weights.shape)}."
            )
        parts = zip(shapes.items(), flat_weights.split(sizes, -1), strict=True)
        return {name: part.reshape((*batch_shape, *shape)) for (name, shape), part in parts}

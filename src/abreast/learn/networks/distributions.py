"""The distributions of a policy's actions.

A distribution is made from a network's outputs, whose last axis is that of the action. Actions are in their flat form:
rows of floats, in which a choice among n options is n numbers, of which the chosen one is 1. All but `SquashedGaussian`
also work on traced values, so that PPO's loss can be compiled into one kernel with the network.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from abreast.errors import AbreastError
from abreast.learn.networks.ops import TENSOR_OPS, LossOps, Operand

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Distribution(ABC):
    """A batch of distributions over actions. Probabilities, entropies and divergences are for a whole action."""

    @abstractmethod
    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw an action from each distribution."""

    @abstractmethod
    def mode(self) -> Tensor:
        """Return the actions that a policy takes when it does not explore."""

    @abstractmethod
    def log_prob(self, actions: Operand) -> Operand:
        """Return the logarithm of each action's probability, or of its density if it is continuous."""

    @abstractmethod
    def entropy(self) -> Operand:
        """Return the entropy in nats. If it is the same throughout the batch, it may be one number."""

    @abstractmethod
    def kl_from(self, old_outputs: Operand) -> Operand:
        """Return KL(old ‖ this), where the old distribution differs from this one only in the network's outputs."""

    def unnormalised_log_prob(self, actions: Operand) -> Operand:
        """Return `log_prob` up to a constant, which is enough for ratios of probabilities."""
        return self.log_prob(actions)


class DiagonalGaussian(Distribution):
    """Independent Gaussians about `means`. The vector `log_std` is the same for the whole batch."""

    def __init__(self, means: Operand, log_std: Operand, ops: LossOps = TENSOR_OPS) -> None:
        self._means = means
        self._log_std = log_std
        self._ops = ops

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self._means.shape, generator=generator, device=self._means.device)
        return torch.addcmul(self._means, noise, self._log_std.exp())

    def mode(self) -> Tensor:
        return self._means

    def log_prob(self, actions: Operand) -> Operand:
        return self.unnormalised_log_prob(actions) - len(self._log_std) * _HALF_LOG_TAU

    def unnormalised_log_prob(self, actions: Operand) -> Operand:
        return -self._half_mahalanobis(actions - self._means) - self._log_std.sum()

    def entropy(self) -> Operand:
        return self._log_std.sum() + len(self._log_std) * (0.5 + _HALF_LOG_TAU)

    def kl_from(self, old_outputs: Operand) -> Operand:
        return self._half_mahalanobis(self._means - old_outputs)

    @staticmethod
    def kl_of_rescaling(log_std: Tensor, old_log_std: Tensor) -> Tensor:
        """Return what a change of the deviations adds to `kl_from`."""
        widening = log_std - old_log_std
        return (widening + 0.5 * (-2.0 * widening).expm1()).sum()

    def _half_mahalanobis(self, offsets: Operand) -> Operand:
        """Return ½ Σ (offset / σ)²."""
        return 0.5 * ((offsets * offsets) @ self._ops.exp(-2.0 * self._log_std))


class SquashedGaussian(Distribution):
    """`limit` × tanh of a Gaussian (Haarnoja et al. 2018, appendix C). Its entropy and divergence have no closed form.

    The first half of `outputs` are the Gaussian's means, and the second half set its deviations.
    """

    _LEAST_LOG_STD = -5.0
    _MOST_LOG_STD = 1.0

    def __init__(self, outputs: Tensor, limit: float = 1.0) -> None:
        self._means, self._raw_log_std = outputs.chunk(2, -1)
        self._limit = limit

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self._means.shape, generator=generator, device=self._means.device)
        return self._limit * self.reparameterised(noise)[0]

    def mode(self) -> Tensor:
        return self._limit * self._means.tanh()

    def reparameterised(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions that standard normal `noise` gives, divided by the limit, and their log densities."""
        log_std = self._log_std()
        unit_actions = torch.addcmul(self._means, noise, log_std.exp()).tanh()
        return unit_actions, self._unit_log_prob(unit_actions, noise, log_std)

    def log_prob(self, actions: Operand) -> Operand:
        log_std = self._log_std()
        unit_actions = (actions / self._limit).clamp(-0.999999, 0.999999)
        noise = (unit_actions.atanh() - self._means) / log_std.exp()
        return self._unit_log_prob(unit_actions, noise, log_std) - actions.shape[-1] * math.log(self._limit)

    def entropy(self) -> Operand:
        raise AbreastError("A squashed Gaussian's entropy has no closed form. Average -log_prob over samples.")

    def kl_from(self, old_outputs: Operand) -> Operand:
        raise AbreastError("abreast has no divergence for squashed Gaussians. Average a difference of log_prob.")

    def _log_std(self) -> Tensor:
        span = self._MOST_LOG_STD - self._LEAST_LOG_STD
        return self._LEAST_LOG_STD + span * (self._raw_log_std + 1.0).sigmoid()

    @staticmethod
    def _unit_log_prob(unit_actions: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
        gaussian = -0.5 * (noise.square() + math.log(math.tau)) - log_std
        tanh_derivative = 1.000001 - unit_actions.square()  # The excess over 1 keeps its logarithm finite.
        return (gaussian - tanh_derivative.log()).sum(-1)


class Categorical(Distribution):
    """Independent choices, each from the softmax of its own `logits`. `choices` has the number of options in each."""

    def __init__(self, logits: Operand, choices: Sequence[int], ops: LossOps = TENSOR_OPS) -> None:
        self._ops = ops
        self._columns = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(choices)])]
        self._logits = logits
        self._log_probs = self._log_softmax(logits)

    def sample(self, generator: torch.Generator) -> Tensor:
        # The Gumbel-max trick draws every choice with one call of the generator.
        uniform = torch.rand(self._logits.shape, generator=generator, device=self._logits.device)
        return self._one_hot_argmax(self._logits - (-uniform.log()).log())

    def mode(self) -> Tensor:
        return self._one_hot_argmax(self._logits)

    def log_prob(self, actions: Operand) -> Operand:
        pairs = zip(self._columns, self._log_probs, strict=True)
        return sum((actions[..., columns] * log_probs).sum(-1) for columns, log_probs in pairs)

    def entropy(self) -> Operand:
        return -sum((self._ops.exp(log_probs) * log_probs).sum(-1) for log_probs in self._log_probs)

    def kl_from(self, old_outputs: Operand) -> Operand:
        pairs = zip(self._log_softmax(old_outputs), self._log_probs, strict=True)
        return sum((self._ops.exp(old) * (old - new)).sum(-1) for old, new in pairs)

    def _log_softmax(self, logits: Operand) -> list[Operand]:
        return [self._ops.log_softmax(logits[..., columns]) for columns in self._columns]

    def _one_hot_argmax(self, scores: Tensor) -> Tensor:
        actions = torch.zeros_like(scores)
        for columns in self._columns:
            actions[..., columns].scatter_(-1, scores[..., columns].argmax(-1, keepdim=True), 1.0)
        return actions


class Bernoulli(Distribution):
    """Independent switches, each of which is 1 with the probability sigmoid(logit), and otherwise 0."""

    def __init__(self, logits: Operand, ops: LossOps = TENSOR_OPS) -> None:
        self._logits = logits
        self._ops = ops
        self._log_normalisers = ops.softplus(logits)  # log P(x) = x·logit − softplus(logit)

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.bernoulli(self._logits.sigmoid(), generator=generator)

    def mode(self) -> Tensor:
        return (self._logits > 0).float()

    def log_prob(self, actions: Operand) -> Operand:
        return (actions * self._logits - self._log_normalisers).sum(-1)

    def entropy(self) -> Operand:
        # The log probability is linear in the action, so its expectation is its value at the mean action.
        return -self.log_prob(self._mean())

    def kl_from(self, old_outputs: Operand) -> Operand:
        old = Bernoulli(old_outputs, self._ops)
        old_mean = old._mean()
        return old.log_prob(old_mean) - self.log_prob(old_mean)

    def _mean(self) -> Operand:
        return self._ops.exp(self._logits - self._log_normalisers)

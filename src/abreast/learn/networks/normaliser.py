"""The running normalisation of a network's inputs."""

import torch
from torch import Tensor, nn

from abreast.learn.ranks import Ranks

_LEAST_DEVIATION = 0.01  # It keeps an input that has hardly varied so far from being magnified without bound.


class Normaliser(nn.Module):
    """Gives each input zero mean and unit variance, by the moments of all that `update` has seen."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean).mul_(self.scale())

    def scale(self) -> Tensor:
        """Return the factor for each input, once its mean is subtracted."""
        return 1.0 / (self.variance.sqrt() + _LEAST_DEVIATION)

    def copy_from(self, wider: "Normaliser", chosen: Tensor | None = None) -> None:
        """Take the moments of another normaliser's first columns, or of those of them that the mask `chosen` marks."""
        self.count.copy_(wider.count)
        for own, others in ((self.mean, wider.mean), (self.variance, wider.variance)):
            own.copy_(others[: len(own)] if chosen is None else others[: len(own)].where(chosen, own))

    def update(self, inputs: Tensor, ranks: Ranks | None = None) -> None:
        """Merge the moments of a batch, from every rank, with those so far (Chan, Golub and LeVeque 1979)."""
        ranks = ranks or Ranks()
        batch_count = len(inputs) * ranks.count
        batch_mean = ranks.mean(inputs.mean(0))
        batch_variance = ranks.mean((inputs - batch_mean).square_().mean(0))
        self.count += batch_count
        share = batch_count / self.count
        shift = batch_mean - self.mean
        self.variance += share * (batch_variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift

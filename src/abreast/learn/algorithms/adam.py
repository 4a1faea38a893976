"""Adam (Kingma and Ba 2015) with a clipped gradient, on one flat tensor.

`torch.optim.Adam` spends longer in Python than a small network does in its update, and takes a second to import.
"""

import math

import torch
from torch import Tensor, nn

from abreast.learn.ranks import Ranks

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


def flat_gradient(loss: Tensor, module: nn.Module) -> Tensor:
    parts = torch.autograd.grad(loss, _learnt(module), materialize_grads=True)
    return torch.cat([own.flatten() for own in parts])


def _learnt(module: nn.Module) -> list[Tensor]:
    return [own for own in module.parameters() if own.requires_grad]


class Adam:
    """The module's parameters become views of its tensor. The gradient is the mean over the ranks."""

    def __init__(self, module: nn.Module, ranks: Ranks | None = None) -> None:
        self._module, self._ranks, parameters = module, ranks or Ranks(), _learnt(module)
        self._flat = torch.cat([own.detach().flatten() for own in parameters])
        for own, part in zip(parameters, self._flat.split([own.numel() for own in parameters]), strict=True):
            own.data = part.view_as(own)
        self._mean, self._square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)
        self._steps = torch.zeros((), dtype=torch.int64, device="cpu")

    def step(self, loss: Tensor, rate: float | Tensor, max_norm: float) -> None:
        self.descend(flat_gradient(loss, self._module), rate, max_norm)

    def descend(self, gradient: Tensor, rate: float | Tensor, max_norm: float) -> None:
        """It overwrites `gradient`."""
        gradient, steps = self._ranks.mean(gradient), int(self._steps.add_(1))
        gradient /= torch.linalg.vector_norm(gradient).div_(max_norm).clamp_(min=1.0)
        self._mean.lerp_(gradient, 1.0 - _MEAN_DECAY)
        self._square.lerp_(gradient.square_(), 1.0 - _SQUARE_DECAY)
        debias = math.sqrt(1.0 - _SQUARE_DECAY**steps)
        spread = self._square.sqrt().add_(_EPSILON * debias)
        self._flat.addcdiv_(self._mean * rate, spread, value=-debias / (1.0 - _MEAN_DECAY**steps))

    def is_finite(self) -> bool:
        return math.isfinite(self._flat.sum())

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors themselves, not copies."""
        return {"mean": self._mean, "square": self._square, "steps": self._steps}

"""Adam (Kingma and Ba 2015) with a clipped gradient, on one flat tensor.

`torch.optim.Adam` spends longer in Python than a small network does in its update, and takes a second to import.
"""

import math

import torch
from torch import Tensor, nn

from abreast.learn.ranks import Ranks

_MEAN_DECAY = 0.9  # β₁
_SQUARE_DECAY = 0.999  # β₂
_EPSILON = 1e-8


def flat_gradient(loss: Tensor, module: nn.Module) -> Tensor:
    """Return the gradient of `loss` by a module's trainable parameters, as one vector in their order."""
    gradients = torch.autograd.grad(loss, _trainable(module), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def _trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


class Adam:
    """The Adam optimiser for a module, with gradients that are averaged over `ranks`.

    The module's parameters become views of one flat tensor, so that an update is a few operations on that.
    """

    def __init__(self, module: nn.Module, ranks: Ranks | None = None) -> None:
        self._module = module
        self._ranks = ranks or Ranks()
        parameters = _trainable(module)
        self._flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
        parts = self._flat.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.data = part.view_as(parameter)
        self._mean = torch.zeros_like(self._flat)
        self._square = torch.zeros_like(self._flat)
        self._steps = torch.zeros((), dtype=torch.int64, device="cpu")

    def step(self, loss: Tensor, learning_rate: float | Tensor, max_norm: float) -> None:
        """Take a step that lowers `loss`, with its gradient clipped to the norm `max_norm`."""
        self.apply_gradient(flat_gradient(loss, self._module), learning_rate, max_norm)

    def apply_gradient(self, gradient: Tensor, learning_rate: float | Tensor, max_norm: float) -> None:
        """Take a step against a flat gradient, which is overwritten."""
        gradient = self._ranks.mean(gradient)
        gradient /= torch.linalg.vector_norm(gradient).div_(max_norm).clamp_(min=1.0)
        self._mean.lerp_(gradient, 1.0 - _MEAN_DECAY)
        self._square.lerp_(gradient.square_(), 1.0 - _SQUARE_DECAY)
        steps = int(self._steps.add_(1))
        mean_correction = 1.0 - _MEAN_DECAY**steps
        root_correction = math.sqrt(1.0 - _SQUARE_DECAY**steps)
        denominator = self._square.sqrt().add_(_EPSILON * root_correction)
        self._flat.addcdiv_(self._mean * learning_rate, denominator, value=-root_correction / mean_correction)

    def is_finite(self) -> bool:
        """Return whether all the parameters are finite."""
        return math.isfinite(self._flat.sum())

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimiser's own tensors, not copies, so that a checkpoint can be loaded into them."""
        return {"mean": self._mean, "square": self._square, "steps": self._steps}

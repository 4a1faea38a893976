"""Adam with a clipped gradient.

This calls PyTorch's functional form. The `torch.optim.Adam` class spends longer in Python than a small network
does in its update, and takes a second to import PyTorch's compiler.
"""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, module: nn.Module) -> None:
        self._names, self._parameters = zip(*module.named_parameters(), strict=True)
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._steps = [parameter.new_zeros(()) for parameter in self._parameters]

    def step(self, loss: Tensor, rate: float | Tensor, max_norm: float) -> None:
        gradients = list(torch.autograd.grad(loss, self._parameters))
        excess = torch.cat([gradient.flatten() for gradient in gradients]).norm().div_(max_norm).clamp_(min=1.0)
        gradients = [gradient / excess for gradient in gradients]
        with torch.no_grad():
            adam(
                list(self._parameters),
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors themselves, not copies."""
        moments = {"mean": self._means, "square": self._squares, "steps": self._steps}
        return {f"{name}.{kind}": own[k] for kind, own in moments.items() for k, name in enumerate(self._names)}

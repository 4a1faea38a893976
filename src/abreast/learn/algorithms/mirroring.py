"""A task's symmetry, applied to the tensors that a learner has."""

import torch
from torch import Tensor

from abreast.env.adapters.factory import EnvFactory
from abreast.env.symmetry import Mirror
from abreast.learn.runs.columns import task_mirrors


class TensorMirror:
    """Does what a `Mirror` does, to the last axis of tensors."""

    def __init__(self, mirror: Mirror, device: torch.device) -> None:
        self._order = torch.from_numpy(mirror.order).to(device)
        self._signs = torch.from_numpy(mirror.signs).to(device)

    def __call__(self, values: Tensor) -> Tensor:
        return values.gather(-1, self._order.expand_as(values)).mul_(self._signs)


class Mirroring:
    """Doubles a batch: the mirror image of world k becomes world `worlds` + k.

    Attributes:
        observations, actions: reflect the critic's observations, and actions or a policy's outputs.
    """

    def __init__(self, factory: EnvFactory, worlds: int, device: torch.device) -> None:
        self.observations, self.actions = (TensorMirror(mirror, device) for mirror in task_mirrors(factory))
        self._worlds = worlds

    def paired(self, rows: Tensor) -> Tensor:
        """From rows of the flattened (steps, worlds), return those rows of the doubled batch and then their images."""
        own = rows + rows // self._worlds * self._worlds
        return torch.cat([own, own + self._worlds])

    def partner_outputs(self, outputs: Tensor) -> Tensor:
        """Return the image of each row's partner's outputs. For a symmetric policy, they equal the row's own."""
        return self.actions(outputs.roll(outputs.shape[-2] // 2, -2))

"""A task's mirror symmetry: what becomes of its observations and actions when left and right change places."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abreast.errors import AbreastError


class Mirror:
    """Reflects a vector: entry k of the image is `signs[k]` × entry `order[k]` of the original.

    By default the signs are 1, and every entry keeps its place. `a + b` reflects two vectors that are laid end to end.
    """

    def __init__(self, signs: ArrayLike | None = None, order: ArrayLike | None = None) -> None:
        try:
            size = np.size(order if signs is None else signs)  # type: ignore[arg-type]
            given_signs = np.ones(size) if signs is None else np.ravel(signs)
            given_order = np.arange(size) if order is None else np.ravel(order)
            is_valid = np.isin(given_signs, (-1, 1)).all() and sorted(given_order.tolist()) == list(range(size))
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid or (signs is None and order is None):
            raise AbreastError(
                "A Mirror takes a sign of 1 or -1 for each entry, or an order that has each index once, or both. "
                f"It got signs={signs!r:.80} and order={order!r:.80}."
            )
        self.signs = given_signs.astype(np.float32)
        self.order = given_order.astype(np.int64)
        if (self.order[self.order] != np.arange(size)).any() or (self.signs != self.signs[self.order]).any():
            raise AbreastError(
                f"Reflecting twice must give the original, but {self!r:.200} does not. "
                "Swap entries in pairs, and give both of a pair the same sign."
            )

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """Return the mirror image of values of shape (..., len(self))."""
        if np.shape(values)[-1:] != (len(self),):
            raise AbreastError(f"This Mirror takes values of shape (..., {len(self)}), not {np.shape(values)}.")
        return np.asarray(values)[..., self.order] * self.signs

    def __len__(self) -> int:
        return len(self.order)

    def __add__(self, other: "Mirror") -> "Mirror":
        if not isinstance(other, Mirror):
            return NotImplemented
        return Mirror(np.r_[self.signs, other.signs], np.r_[self.order, len(self) + other.order])

    def __repr__(self) -> str:
        return f"Mirror({self.signs.astype(int).tolist()}, {self.order.tolist()})"


@dataclass(frozen=True)
class Symmetry:
    """Says that a task looks the same in a mirror, so that a learner can use each sample's mirror image too.

    Attributes:
        action: reflects the flat action. For discrete choices, it reorders the options.
        terms: by name, what reflects one step's value of each observation and each privileged term.
    """

    action: Mirror
    terms: Mapping[str, Mirror]

    def __post_init__(self) -> None:
        is_mapping = isinstance(self.terms, Mapping)
        if not is_mapping or not all(isinstance(mirror, Mirror) for mirror in (self.action, *self.terms.values())):
            raise AbreastError('A Symmetry takes Mirrors, as in Symmetry(Mirror([-1]), {"state": Mirror([-1, -1])}).')

    def of_columns(self, frames: Mapping[str, np.ndarray]) -> Mirror:
        """Return what reflects a whole observation. `frames` has each term's columns, with a row for each step."""
        width = sum(columns.size for columns in frames.values())
        signs = np.empty(width)
        order = np.empty(width, int)
        for name, columns in frames.items():
            size = columns.shape[1]
            mirror = self.terms.get(name)
            if mirror is None or len(mirror) != size:
                found = "none" if mirror is None else f"one of {len(mirror)}"
                raise AbreastError(
                    f"The task's symmetry needs a Mirror of {size} entries for {name!r}, but has {found}. "
                    "Put it in the terms of symmetry=, or train with --ppo.symmetry none."
                )
            signs[columns] = mirror.signs
            order[columns] = columns[:, mirror.order]
        return Mirror(signs, order)

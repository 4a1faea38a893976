"""The rewards' weights, which can change without compiling."""

import math
import numbers
from collections.abc import Iterator, Mapping

import numpy as np

import abreast.kernel as K
from abreast.env.parts.terms import Reward
from abreast.errors import AbreastError, unknown_name


class RewardWeights(Mapping[str, float]):
    """The rewards' weights, by name. Assigning one takes effect at the next step, with no compilation.

    Attributes:
        array: the weights on the device, in the order of the task's rewards.
    """

    def __init__(self, rewards: Mapping[str, Reward], device: K.Device) -> None:
        self._values = {name: float(reward.weight) for name, reward in rewards.items()}
        self.array = device.asarray(np.array(list(self._values.values()), np.float32))

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            raise unknown_name("reward", name, self._values)
        return self._values[name]

    def __setitem__(self, name: str, weight: float) -> None:
        if name not in self._values:
            raise unknown_name("reward", name, self._values)
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise AbreastError(f"The weight of {name!r} must be a finite number, not {weight!r}.")
        self._values[name] = float(weight)
        self.array[list(self._values).index(name)] = float(weight)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

"""Arrays with one row for each world, in the layout that kernels access fastest."""

from collections.abc import Sequence

import numpy as np

from abreast.errors import whole_number
from abreast.kernel.lang.dtypes import DTypeLike, as_dtype
from abreast.kernel.runtime.device import Device, PaddedArray
from abreast.kernel.runtime.device_names import get_device


class Batch(PaddedArray):
    """An array of shape (worlds, *shape), laid out so that a group's worlds are adjacent. It starts as zeros.

    Pass the batch itself to kernels, and use its view `array` for everything else.
    """

    def __init__(
        self,
        worlds: int,
        shape: Sequence[int] = (),
        dtype: DTypeLike = "float32",
        device: str | Device = "cpu",
        *,
        zeroed: bool = True,
    ) -> None:
        self.device = get_device(device)
        self.worlds = whole_number("worlds", worlds, 1, 2**30)
        self.dtype = as_dtype(dtype)
        self.shape = tuple(whole_number("An axis's length", length, 0) for length in shape)
        self._allocate(zeroed)

    def empty_like(self) -> "Batch":
        """Return a new batch of the same kind, with unspecified contents. It is quicker than the constructor."""
        batch = object.__new__(Batch)
        vars(batch).update(vars(self))
        batch._allocate(zeroed=False)
        return batch

    def _allocate(self, zeroed: bool) -> None:
        # An odd multiple spreads a group's rows over the cache's sets. A power of two would put them all in one.
        multiple = self.device.row_multiple
        padded_worlds = (-(-self.worlds // multiple) | 1) * multiple
        allocate = self.device.zeros if zeroed else self.device.empty
        storage = allocate((*self.shape, padded_worlds), self.dtype)
        self.array = storage[..., : self.worlds].transpose(len(self.shape), *range(len(self.shape)))
        self.memory = self.device.memory(self.array)

    def numpy(self) -> np.ndarray:
        """Return the array on the host. On a CPU, it shares the batch's memory."""
        return self.device.to_numpy(self.array)

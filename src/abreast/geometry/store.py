"""The two flat arrays in which hulls, height fields and triangle hierarchies reach a kernel."""

from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K


class Store(NamedTuple):
    """Holds the shapes' data, which all worlds share. The fields are device arrays, or `K.Array`s in a kernel."""

    reals: Any
    integers: Any


class StoreBuilder:
    """Collects arrays on the host, and then joins them into a `Store`."""

    def __init__(self) -> None:
        self._reals: list[np.ndarray] = [np.zeros(1)]
        self._integers: list[np.ndarray] = [np.zeros(1, np.int32)]

    def add(self, values: np.ndarray, align: int = 1) -> int:
        """Appends values to the reals or the integers, by their dtype. Returns their offset, a multiple of `align`."""
        arrays = self._integers if values.dtype.kind == "i" else self._reals
        length = sum(map(len, arrays))
        padding = -length % align
        arrays += [np.zeros(padding, values.dtype), values.ravel()]
        return length + padding

    def on(self, device: K.Device, real: K.DType) -> Store:
        """Returns a store on the device, with all that has been added so far."""

        def joined(arrays: list[np.ndarray], dtype: K.DType) -> Any:
            array = device.zeros((sum(map(len, arrays)),), dtype)  # Unlike a copy, this starts on a cache line.
            array[...] = np.concatenate(arrays).astype(dtype.name)
            return array

        return Store(joined(self._reals, real), joined(self._integers, K.int32))

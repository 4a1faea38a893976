"""What the rest of abreast asks of a place where kernels run."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.kernel.dtypes import DType, as_dtype
from abreast.kernel.graph import Graph


class Memory(NamedTuple):
    """Where an array's elements are."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    writable: bool
    owner: Any  # keeps the elements alive


class Program(Protocol):
    """A compiled kernel."""

    def run(self, count: int, slots: bytes, device: Any, owners: Any) -> None:
        """Run `count` lanes. `slots` has eight bytes for each of the graph's slots, and points into `owners`."""


class Device(ABC):
    name: str
    row_multiple: int  # Rows of a `Batch` hold an odd multiple of this many elements.

    @property
    @abstractmethod
    def compiles_like(self) -> Hashable:
        """Equal for devices that can share compiled programs."""

    @abstractmethod
    def lanes(self, real: DType) -> int:
        """The size of a group in a kernel of that float type."""

    @abstractmethod
    def compile(self, graph: Graph) -> Program: ...

    @abstractmethod
    def source(self, graph: Graph, form: str) -> str:
        """The kernel as text."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """A new array, in C order."""

    @abstractmethod
    def memory(self, array: Any) -> Memory:
        """Describe an array that is on this device, and refuse any other."""

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray:
        """The array on the host. It may share memory with the original."""

    def asarray(self, values: np.ndarray) -> Any:
        """A copy of a NumPy array on this device."""
        array = self.zeros(values.shape, as_dtype(values.dtype))
        array[...] = values
        return array


def get_device(device: str | Device = "cpu", threads: int | None = None) -> Device:
    """The device of that name. `threads` limits a CPU's threads; the default is every core that is allowed."""
    if isinstance(device, Device):
        if threads is not None:
            raise AbreastError("threads= goes with a device's name. A Device object has its own setting.")
        return device
    if device == "cpu":
        from abreast.kernel.cpu import Cpu

        return Cpu(threads)
    raise unknown_name("device", device, ["cpu"])


class Batch:
    """An array of shape (worlds, *shape), laid out so that a group's worlds are adjacent. It starts as zeros.

    Pass the batch itself to kernels. `array` is its view for everything else.
    """

    def __init__(self, worlds: int, shape: tuple[int, ...] = (), dtype: Any = "float32", device: Any = "cpu") -> None:
        self.device = get_device(device)
        self.worlds, self.dtype = whole_number("worlds", worlds, 1, 2**30), as_dtype(dtype)
        self.shape = tuple(whole_number("An axis's length", length, 0) for length in shape)
        # An odd multiple spreads a group's rows over the cache's sets; a power of two would put all in one.
        row = (-(-self.worlds // self.device.row_multiple) | 1) * self.device.row_multiple
        storage = self.device.zeros((*self.shape, row), self.dtype)
        self.array = storage[..., : self.worlds].transpose(len(self.shape), *range(len(self.shape)))
        self.memory = self.device.memory(self.array)

    def numpy(self) -> np.ndarray:
        return self.device.to_numpy(self.array)

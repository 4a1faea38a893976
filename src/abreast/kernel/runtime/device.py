"""What the rest of abreast asks of a place where kernels run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.kernel.compiler.emit import Emitter
from abreast.kernel.compiler.graph import Graph
from abreast.kernel.compiler.llvm import Target
from abreast.kernel.lang.dtypes import DType, as_dtype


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

    def prepare(self, count: int) -> None:
        """Get ready for launches of `count` lanes."""

    def run(self, count: int, slots: bytes, device: Any) -> None:
        """Run `count` lanes. `slots` has eight bytes for each of the graph's slots."""


class Device(ABC):
    name: str
    row_multiple: int  # Rows of a `Batch` hold an odd multiple of this many elements.
    asynchronous = False  # whether a launch returns before it has run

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
    def emitter(self, graph: Graph) -> tuple[Emitter, Target]:
        """What writes the kernel's IR, and what that is for."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """A new array, in C order."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """The same, with unspecified contents."""

    @abstractmethod
    def holds(self, array: Any) -> bool:
        """Whether that is an array in this device's memory."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait until every launch so far has run."""

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` once every launch so far has run. This does not wait, so the call may come later."""
        callback()

    def keep_alive(self, arguments: Sequence[Any]) -> None:  # noqa: B027
        """Keep the `Memory` among a launch's arguments from being reused until the launch has run."""

    def peek(self, array: Any) -> np.ndarray:
        """An array in C order on the host, as it is now. Launches that are still queued are not waited for."""
        return self.to_numpy(array)

    @abstractmethod
    def memory(self, array: Any) -> Memory:
        """Describe an array that is on this device, and refuse any other."""

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray:
        """The array on the host. It may share memory with the original."""

    def asarray(self, values: np.ndarray) -> Any:
        """A copy of a NumPy array on this device."""
        array = self.empty(values.shape, as_dtype(values.dtype))
        array[...] = values
        return array


def get_device(device: str | Device = "cpu", threads: int | None = None) -> Device:
    """The device of that name. `threads` limits a CPU's threads; the default is every core that is allowed."""
    if isinstance(device, Device):
        if threads is not None:
            raise AbreastError("threads= goes with a device's name. A Device object has its own setting.")
        return device
    if threads is not None and str(device).startswith("cuda"):
        raise AbreastError("threads= is for the CPU. Leave it out on a GPU.")
    if device == "cpu":
        from abreast.kernel.runtime.cpu import Cpu

        return Cpu(threads)
    if isinstance(device, str) and (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        from abreast.kernel.runtime.cuda import Cuda

        return Cuda(int(match[1] or 0))
    raise unknown_name("device", device, ["cpu", "cuda", "cuda:1"])


class Batch:
    """An array of shape (worlds, *shape), laid out so that a group's worlds are adjacent. It starts as zeros.

    Pass the batch itself to kernels. `array` is its view for everything else.
    """

    def __init__(
        self,
        worlds: int,
        shape: tuple[int, ...] = (),
        dtype: Any = "float32",
        device: Any = "cpu",
        *,
        zeroed: bool = True,
    ) -> None:
        self.device = get_device(device)
        self.worlds, self.dtype = whole_number("worlds", worlds, 1, 2**30), as_dtype(dtype)
        self.shape = tuple(whole_number("An axis's length", length, 0) for length in shape)
        # An odd multiple spreads a group's rows over the cache's sets; a power of two would put all in one.
        row = (-(-self.worlds // self.device.row_multiple) | 1) * self.device.row_multiple
        storage = (self.device.zeros if zeroed else self.device.empty)((*self.shape, row), self.dtype)
        self.array = storage[..., : self.worlds].transpose(len(self.shape), *range(len(self.shape)))
        self.memory = self.device.memory(self.array)

    def numpy(self) -> np.ndarray:
        return self.device.to_numpy(self.array)

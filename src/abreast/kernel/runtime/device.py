"""The interface of a device, which is a place where kernels run and arrays are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from abreast.kernel.compiler.emit import Emitter
from abreast.kernel.compiler.llvm import Target
from abreast.kernel.lang.dtypes import DType, as_dtype
from abreast.kernel.lang.graph import Graph


class ArrayMemory(NamedTuple):
    """The address and the layout of an array's elements on a device."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    writable: bool
    owner: Any  # the object that keeps the elements alive


class CompiledProgram(Protocol):
    """A kernel that has been compiled for one kind of device."""

    def prepare(self, count: int) -> None:
        """Get ready for launches of `count` lanes."""

    def run(self, count: int, slots: bytes, device: Any) -> None:
        """Run `count` lanes. `slots` has eight bytes for each of the graph's slots."""


class Device(ABC):
    """A place where kernels run and arrays are kept: `K.Cpu` or `K.Cuda`."""

    name: str
    row_multiple: int  # Rows of a `Batch` hold an odd multiple of this many elements.
    asynchronous = False  # whether a launch returns before it has run

    @property
    @abstractmethod
    def compiles_like(self) -> Hashable:
        """A key that is equal for devices that can share compiled programs."""

    @abstractmethod
    def lanes(self, real: DType) -> int:
        """Return the size of a group in a kernel of that float type."""

    @abstractmethod
    def compile(self, graph: Graph) -> CompiledProgram:
        """Turn a traced graph into a program for this device."""

    @abstractmethod
    def emitter(self, graph: Graph) -> tuple[Emitter, Target]:
        """Return the emitter that writes a graph's LLVM IR, and the processor that the IR is for."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """Return a new array of zeros, in C order."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """Return a new array with unspecified contents, in C order."""

    @abstractmethod
    def holds(self, array: Any) -> bool:
        """Return whether `array` is an array in this device's memory."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait until every launch so far has run."""

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` once every launch so far has run. This does not wait, so the call may come later."""
        callback()

    def keep_alive(self, arguments: Sequence[Any]) -> None:  # noqa: B027
        """Keep the `ArrayMemory` among a launch's arguments from being reused until the launch has run."""

    def peek(self, array: Any) -> np.ndarray:
        """Return an array in C order on the host, as it is now, without waiting for launches that are still queued."""
        return self.to_numpy(array)

    @abstractmethod
    def memory(self, array: Any) -> ArrayMemory:
        """Describe an array that is on this device, and refuse any other."""

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray:
        """Return the array on the host. The result may share memory with the original."""

    def asarray(self, values: np.ndarray) -> Any:
        """Return a copy of a NumPy array on this device."""
        array = self.empty(values.shape, as_dtype(values.dtype))
        array[...] = values
        return array


class PaddedArray:
    """What a launch needs to know of a `Batch`: an array whose first axis is contiguous and padded to whole groups."""

    device: Device
    worlds: int
    shape: tuple[int, ...]  # without the first axis
    dtype: DType
    memory: ArrayMemory

"""The CPU: groups are SIMD registers, shared out among threads."""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.kernel import llvm
from abreast.kernel.device import Device, Memory
from abreast.kernel.dtypes import DType, as_dtype
from abreast.kernel.emit_cpu import ALIGNMENT, CpuEmitter
from abreast.kernel.graph import Graph
from abreast.kernel.threads import available_threads, pool

_RUN = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_Job = ctypes.c_int64 * 4
_POLLS = 500_000  # a few hundred microseconds
_WORTH_A_THREAD = 100e-6  # seconds of work; waking a helper takes about half of that
_CLAIMS_PER_THREAD = 32

_per_thread = threading.local()


class Cpu(Device):
    """`lanes` and `target` default to the host's. Another target's code can be read, but only run if the host can."""

    name = "cpu"
    row_multiple = 16

    def __init__(self, threads: int | None = None, lanes: int | None = None, target: llvm.Target | None = None) -> None:
        self.threads = available_threads() if threads is None else whole_number("threads", threads, 1, 4096)
        if lanes not in (None, 2, 4, 8, 16):
            raise AbreastError(f"lanes must be 2, 4, 8 or 16, not {lanes!r}.")
        self._lanes, self.target = lanes, target or llvm.host()
        features = self.target.features.split(",")
        self._register_bytes = 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    @property
    def compiles_like(self) -> Hashable:
        return self._lanes, self.target

    def lanes(self, real: DType) -> int:
        return self._lanes or self._register_bytes // real.size

    def compile(self, graph: Graph) -> "CpuProgram":
        emitter = CpuEmitter(graph)
        return CpuProgram(self.target.object_code(emitter.module()), emitter.scratch_bytes, graph.lanes)

    def source(self, graph: Graph, form: str) -> str:
        if form not in ("llvm", "asm"):
            raise unknown_name("form of CPU code", form, ["llvm", "asm"])
        ir = CpuEmitter(graph).module()
        return ir if form == "llvm" else self.target.assembly(ir)

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        return self._allocate(np.zeros, shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        """Like NumPy's, but aligned for whole vectors."""
        return self._allocate(np.empty, shape, dtype)

    def _allocate(self, make: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        size = math.prod(shape) * dtype.size
        try:
            return _aligned_bytes(make, size).view(dtype.name).reshape(shape)
        except (MemoryError, ValueError):
            raise AbreastError(
                f"There is not enough memory for an array of {size:,} bytes. Use fewer worlds."
            ) from None

    def memory(self, array: Any) -> Memory:
        if not isinstance(array, np.ndarray):
            try:
                array = np.from_dlpack(array)
            except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
                raise AbreastError(
                    f"A CPU kernel takes numbers, NumPy arrays, tensors on the CPU and K.Batch, "
                    f"not this {type(array).__name__} ({error})."
                ) from None
        dtype = as_dtype(array.dtype)
        if not array.flags.aligned:
            raise AbreastError("An array's elements are not aligned in memory. Pass array.copy().")
        strides = tuple(stride // dtype.size for stride in array.strides)
        return Memory(array.__array_interface__["data"][0], dtype, array.shape, strides, array.flags.writeable, array)

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)


class CpuProgram:
    def __init__(self, object_code: bytes, scratch_bytes: int, lanes: int) -> None:
        self._code = llvm.LoadedCode(object_code)
        self._run = _RUN(self._code.address("run"))
        self._scratch_bytes, self._lanes = scratch_bytes, lanes
        self._seconds_per_group = math.inf

    def run(self, count: int, slots: bytes, device: Cpu, owners: Any) -> None:
        groups = -(-count // self._lanes)
        helpers = min(device.threads, groups) - 1 if groups * self._seconds_per_group > _WORTH_A_THREAD else 0
        job = _Job(0, 0, groups, max(1, groups // ((helpers + 1) * _CLAIMS_PER_THREAD)))

        # A helper that starts late finds nothing to claim. Holding `owners` keeps the arrays alive for one that
        # is still at work when an exception ends the wait.
        def work(patience: int = 0, owners: Any = owners) -> int:
            return self._run(slots, _scratch(self._scratch_bytes), job, patience)

        start = time.perf_counter()
        if helpers > 0:
            pool.offer(work, helpers)
        try:
            while not work(_POLLS):
                time.sleep(50e-6)
        except BaseException:
            while not work(_POLLS):
                time.sleep(50e-6)
            raise
        self._seconds_per_group = (time.perf_counter() - start) * (helpers + 1) / groups


def _aligned_bytes(make: Callable[..., np.ndarray], size: int) -> np.ndarray:
    raw = make(size + ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % ALIGNMENT
    return raw[skip : skip + size]


def _scratch(size: int) -> int:
    """The address of this thread's scratch space, grown to `size` bytes if need be."""
    if getattr(_per_thread, "size", -1) < size:
        _per_thread.space = _aligned_bytes(np.zeros, size)
        _per_thread.size, _per_thread.address = size, _per_thread.space.ctypes.data
    return _per_thread.address

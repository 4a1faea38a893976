"""One GPU, through cuda-core: finding it, its memory, and the order of work on its streams."""

import atexit
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from abreast.errors import AbreastError, import_extra
from abreast.kernel.compiler.emit_cuda import OLDEST_CARD
from abreast.kernel.runtime.cuda_pending import Pending

_OTHERWISE = 'To run without a GPU, pass device="cpu".'
_LEGACY_STREAM = 1  # as CUDA and DLPack number it


@functools.cache
def open_gpu(index: int) -> "Gpu":
    """The GPU of that index, or an error that says what is missing."""
    if sys.platform == "darwin":
        raise AbreastError(f"macOS has no CUDA. {_OTHERWISE}")
    driver = import_extra("cuda.bindings.driver", "cuda")
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise AbreastError(
            f"No NVIDIA driver is installed ({error}) Install one, and check it with nvidia-smi. {_OTHERWISE}"
        ) from None
    if status not in (driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_NO_DEVICE):
        raise AbreastError(f"The NVIDIA driver did not start: {status.name}. Check it with nvidia-smi. {_OTHERWISE}")
    count = driver.cuDeviceGetCount()[1] if status == driver.CUresult.CUDA_SUCCESS else 0
    if count == 0:
        raise AbreastError(f"The NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_OTHERWISE}")
    if index >= count:
        raise AbreastError(f"There is no GPU cuda:{index}. The driver finds {count}, numbered from 0.")
    has, needs = driver.cuDriverGetVersion()[1] // 1000, driver.CUDA_VERSION // 1000
    if has < needs:
        raise AbreastError(
            f"The NVIDIA driver is too old: it supports CUDA {has}, and cuda-bindings is for CUDA {needs}. "
            f'Update the driver, or for CUDA 12 run: pip install "cuda-bindings==12.*"'
        )
    return Gpu(import_extra("cuda.core", "cuda"), driver, index)


class Allocation:
    """Memory from the stream-ordered pool. It goes back behind whatever work has been launched by then."""

    def __init__(self, gpu: "Gpu", buffer: Any) -> None:
        self._gpu, self._buffer = gpu, buffer
        self.address = int(buffer.handle)

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # While Python shuts down, the buffer is left to free itself.
            self._gpu.release(self._buffer)


class Gpu:
    """All of abreast's work on a GPU is in one order, and runs on the caller's current stream."""

    def __init__(self, core: Any, driver: Any, index: int) -> None:
        self.core, self._driver, self.index = core, driver, index
        self._device = core.Device(index)
        if (capability := tuple(self._device.compute_capability)) < OLDEST_CARD:
            raise AbreastError(
                "The GPU {} is too old: it has compute capability {}.{}, and abreast needs {}.{} or later. {}".format(
                    self._device.name, *capability, *OLDEST_CARD, _OTHERWISE
                )
            )
        self.name, self.multiprocessors = self._device.name, self._device.properties.multiprocessor_count
        self.last_stream, self._last_handle, self._last_owner = core.LEGACY_DEFAULT_STREAM, _LEGACY_STREAM, None
        self._released: list[Any] = []
        self._chosen, self._lock = threading.local(), threading.RLock()
        self._pending = Pending(driver, self._checked)
        self._side_stream: Any = None
        atexit.register(self._finish)

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        before, self._chosen.stream = getattr(self._chosen, "stream", None), stream
        try:
            yield
        finally:
            self._chosen.stream = before

    def _callers_stream(self) -> Any:
        if (chosen := getattr(self._chosen, "stream", None)) is not None:
            return chosen
        torch: Any = sys.modules.get("torch")
        cupy: Any = sys.modules.get("cupy")
        if hasattr(torch, "cuda") and torch.cuda.is_initialized() and torch.cuda.current_stream(self.index).cuda_stream:
            return torch.cuda.current_stream(self.index)
        return cupy.cuda.get_current_stream(self.index) if hasattr(cupy, "cuda") else _LEGACY_STREAM

    def _stream_of(self, handle: int) -> Any:
        special = {_LEGACY_STREAM: self.core.LEGACY_DEFAULT_STREAM, 2: self.core.PER_THREAD_DEFAULT_STREAM}
        return special[handle] if handle in special else self.core.Stream.from_handle(handle)

    def is_capturing(self, stream: Any) -> bool:
        return int(self._checked(self._driver.cuStreamIsCapturing(stream.handle))[0]) != 0

    def _follow(self, handle: int) -> Any:
        """The stream of that handle, made to wait for all work so far."""
        if handle == self._last_handle:
            return self.last_stream
        stream = self._stream_of(handle)
        # A capture may not wait for outside work, nor the reverse. Whoever captures synchronises first.
        if not self.is_capturing(stream) and not self.is_capturing(self.last_stream):
            stream.wait(self.last_stream)
        return stream

    def make_current(self) -> None:
        """Make this card's context that of the calling thread."""
        self._device.set_current()

    @contextlib.contextmanager
    def working(self, task: str) -> Iterator[Any]:
        """The stream to work on. `task` says, in an error, what was being done."""
        owner = self._callers_stream()
        handle = stream_handle(owner)
        try:
            with self._lock:
                self.make_current()
                self.last_stream = self._follow(handle)
                self._last_handle, self._last_owner = handle, owner  # The owner keeps its stream alive.
                yield self.last_stream
        except MemoryError:
            free, total = self._driver.cuMemGetInfo()[1:]
            raise AbreastError(
                f"The GPU {self.name} has too little memory to {task}: "
                f"{(free or 0) >> 20:,} of {(total or 0) >> 20:,} MB are free. "
                f"Close what else is using it{', or use fewer worlds' * task.startswith('allocate')}."
            ) from None
        except self.core.CUDAError as error:
            raise AbreastError(f"The GPU {self.name} failed to {task}: {error}") from error

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` from a later call here, once the work so far has run. A capture runs no work."""
        with self.working("order its work") as stream:
            if self.is_capturing(stream):
                return
            self._pending.add(stream, callback)
        self._call_finished()

    def synchronize(self) -> None:
        with self.working("finish its work") as stream:
            stream.sync()
        self._call_finished()

    def _call_finished(self) -> None:
        if not self._pending:
            return
        with self.working("finish its work") as stream:
            finished = [] if self.is_capturing(stream) else self._pending.take_finished()
        for callback in finished:
            callback()

    def _finish(self) -> None:
        if self._pending:
            with contextlib.suppress(AbreastError):  # A card that has failed has said so already.
                self.synchronize()

    def hand_over(self, handle: int | None) -> None:
        """Order a DLPack consumer's stream after all work so far. −1 asks for no order."""
        if handle != -1:
            with self._lock:
                self._device.set_current()
                self._follow(handle or _LEGACY_STREAM)

    def allocate(self, size: int, zeroed: bool) -> Allocation:
        self._call_finished()  # That may free what a dropped simulation held.
        with self.working(f"allocate {size:,} bytes") as stream:
            if self.is_capturing(stream):
                raise AbreastError(
                    "A CUDA graph cannot capture a call that makes new arrays. "
                    "Pass copy=False to ab.make, and call it once before the capture."
                )
            buffer = self._device.allocate(max(size, 1), stream=stream)
            if zeroed:
                buffer.fill(0, stream=stream)
            return Allocation(self, buffer)

    def release(self, buffer: Any) -> None:
        """Free it behind abreast's work and the caller's, who may be reading it by DLPack.

        Freeing would break a capture, so then the buffer waits for the next one to be released.
        """
        with self._lock:
            self._released.append(buffer)
            context = self._driver.cuCtxGetCurrent()[1]  # The garbage collector may call this from anywhere.
            try:
                self._device.set_current()
                if not any(
                    map(self.is_capturing, (self.last_stream, self._stream_of(stream_handle(self._callers_stream()))))
                ):
                    with self.working("free memory") as stream:
                        while self._released:
                            self._released.pop().close(stream)
            finally:
                self._driver.cuCtxSetCurrent(context)

    def upload(self, address: int, values: np.ndarray) -> None:
        with self.working("copy from the host") as stream:
            if self.is_capturing(stream):
                raise AbreastError("A CUDA graph cannot capture a copy from a host array. Pass an array on the GPU.")
            # The driver copies ordinary memory before it returns, but would read pinned memory later.
            values = np.array(values, order="C")
            self._checked(self._driver.cuMemcpyHtoDAsync(address, values.ctypes.data, values.nbytes, stream.handle))

    def download(self, values: np.ndarray, address: int) -> None:
        with self.working("copy to the host") as stream:
            self._checked(self._driver.cuMemcpyDtoHAsync(values.ctypes.data, address, values.nbytes, stream.handle))
        self.synchronize()

    def peek(self, values: np.ndarray, address: int) -> None:
        """Copy to the host on a stream of its own, which does not wait for the queued work."""
        with self.working("copy to the host"):
            driver = self._driver
            if self._side_stream is None:
                (self._side_stream,) = self._checked(
                    driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
                )
            self._checked(driver.cuMemcpyDtoHAsync(values.ctypes.data, address, values.nbytes, self._side_stream))
            self._checked(driver.cuStreamSynchronize(self._side_stream))

    def _checked(self, returned: tuple[Any, ...]) -> tuple[Any, ...]:
        if returned[0] != self._driver.CUresult.CUDA_SUCCESS:
            raise self.core.CUDAError(returned[0].name)
        return returned[1:]


def stream_handle(stream: Any) -> int:
    """Of a PyTorch, CuPy or cuda-core stream, or of a handle itself."""
    if hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "ptr", stream)
    if not isinstance(handle, int):
        raise AbreastError(f"Expected a CUDA stream of PyTorch, CuPy or cuda-core, not {type(stream).__name__}.")
    return handle or _LEGACY_STREAM

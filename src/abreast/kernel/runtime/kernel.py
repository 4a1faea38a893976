"""Kernels, as their users make and launch them."""

import functools
import os
from collections.abc import Callable
from typing import Any, overload

from abreast.errors import unknown_name
from abreast.kernel.compiler.emit_cuda import TARGET, WARP, CudaEmitter
from abreast.kernel.lang.dtypes import DTypeLike, as_real
from abreast.kernel.lang.graph import Graph
from abreast.kernel.lang.value import Value
from abreast.kernel.runtime.device import Device
from abreast.kernel.runtime.device_names import get_device
from abreast.kernel.runtime.launch import KernelVariants, Launch


class Kernel:
    """A Python function that is run once on symbolic values, and then as native code on every lane.

    Args:
        dtype: the type of the kernel's floats.
        debug: make an index that is out of range an error. The default is the `ABREAST_DEBUG` environment variable.
        groups: make a launch count whole groups instead of lanes, for work that a group's lanes share.
    """

    def __init__(
        self,
        function: Callable[..., None],
        dtype: DTypeLike = "float32",
        debug: bool | None = None,
        groups: bool = False,
    ) -> None:
        if debug is None:
            debug = os.environ.get("ABREAST_DEBUG", "0") not in ("", "0")
        self._variants = KernelVariants(function, as_real(dtype), debug, groups)

    def launch(self, count: int, *args: Any, device: str | Device = "cpu") -> None:
        """Run the kernel with `K.index()` from 0 to `count` − 1. Arguments may be nested in lists and dicts."""
        self.bind(count, *args, device=device)()

    def bind(self, count: int, *args: Any, device: str | Device = "cpu") -> Launch:
        """Compile and check now, and return a cheap call that launches on these arguments."""
        return self._variants.bind(count, args, get_device(device))

    def interpret(self, count: int, *args: Any) -> None:
        """Do what `launch` does on a CPU, but in Python, so that `print` and a debugger see numbers."""
        self._variants.interpret(count, args, get_device("cpu"))

    def trace(self, count: int, *args: Any, device: str | Device = "cpu", lanes: int | None = None) -> Graph[Value]:
        """Run the Python function on symbolic arguments, and return its graph without compiling it."""
        return self._variants.trace(count, args, get_device(device), lanes)

    def source(self, count: int, *args: Any, device: str | Device = "cpu", form: str = "llvm") -> str:
        """Return the device's code as "llvm" IR or "asm", or a GPU's code as "ptx", which needs no GPU."""
        if form not in ("llvm", "asm", "ptx"):
            raise unknown_name("form of code", form, ["llvm", "asm", "ptx"])
        if form == "ptx":
            return TARGET.assembly(CudaEmitter(self.trace(count, *args, device=device, lanes=WARP)).module())
        emitter, target = get_device(device).emitter(self.trace(count, *args, device=device))
        return emitter.module() if form == "llvm" else target.assembly(emitter.module())


@overload
def kernel(function: Callable[..., None], **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(function: Callable[..., None] | None = None, **options: Any) -> Any:
    """Decorate a function as a `Kernel`, with or without that class's options."""
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)

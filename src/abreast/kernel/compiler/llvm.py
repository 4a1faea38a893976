"""Compiling LLVM IR for any target through the cache, and loading the object code into this process."""

import functools
import os
import sys
import threading
from dataclasses import asdict, dataclass
from typing import Any

import llvmlite
import llvmlite.binding as binding

from abreast.errors import AbreastError
from abreast.kernel.compiler import codegen
from abreast.kernel.compiler.cache import cached
from abreast.kernel.compiler.compiling import generate_in_child
from abreast.kernel.compiler.platforms import jit_triple, made_loadable

_LONG_IR = 500_000  # This many characters take half a second to compile. Longer IR goes to a child process.

# LLVM's global context serves one thread at a time, and a forked child must not inherit it half changed.
lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@dataclass(frozen=True)
class Target:
    """A processor to compile for, described by LLVM's names."""

    triple: str
    processor: str
    features: str = ""
    optimised: bool = True

    def machine(self) -> Any:
        return codegen.target_machine(**asdict(self))

    def assembly(self, ir: str) -> str:
        return self._generate(ir, "assembly").decode()

    def object_code(self, ir: str) -> bytes:
        return self._generate(made_loadable(ir, self.triple), "object")

    def _generate(self, ir: str, form: str) -> bytes:
        def build() -> bytes:
            if len(ir) > _LONG_IR:
                return generate_in_child(ir, form, asdict(self))
            with lock:
                return codegen.generate(ir, form, asdict(self))

        # The IR spells out the graph, and changes with the emitter too.
        return cached([ir, form, repr(self), llvmlite.__version__, str(binding.llvm_version_info)], build)


@functools.cache
def host() -> Target:
    """Return this machine's processor, or raise an error if abreast cannot run code here."""
    triple = jit_triple(binding.get_process_triple())
    try:
        binding.check_jit_execution()
    except OSError:
        raise AbreastError(
            "This process may not make memory executable, and abreast compiles its kernels as it runs. "
            "Lift the rule that forbids it, such as SELinux's deny_execmem or Windows' Arbitrary Code Guard."
        ) from None
    return Target(triple, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


class LoadedCode:
    """Object code that stays loaded in this process for as long as this object lives."""

    def __init__(self, object_code: bytes, target: Target | None = None) -> None:
        """`target` is what the code was compiled for, by default the host. It decides how symbols are spelt."""
        with lock:
            # LLVM's memory manager may put code and constants over 2 GB apart, and then abort. llvmlite's keeps them
            # together. Both write the code first and then make it executable, as macOS demands.
            machine = (target or host()).machine()
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine, use_lmm=True)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        """Return the address of the function of that name."""
        with lock:
            return self._engine.get_function_address(function)

"""LLVM's code generator, for any target."""

import functools
import os
import sys
import threading
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as binding

from abreast.errors import AbreastError
from abreast.kernel.cache import cached
from abreast.kernel.platforms import jit_triple, made_loadable

# LLVM's global context serves one thread at a time, and a forked child must not inherit it half changed.
lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()


@dataclass(frozen=True)
class Target:
    """A processor, by LLVM's names."""

    triple: str
    processor: str
    features: str = ""
    optimised: bool = True

    def machine(self) -> Any:
        _initialise()
        return binding.Target.from_triple(self.triple).create_target_machine(
            cpu=self.processor, features=self.features, opt=2 * self.optimised, reloc="pic", codemodel="small"
        )

    def assembly(self, ir: str) -> str:
        return self._generate(ir, "assembly").decode()

    def object_code(self, ir: str) -> bytes:
        return self._generate(made_loadable(ir, self.triple), "object")

    def _generate(self, ir: str, form: str) -> bytes:
        def build() -> bytes:
            with lock:
                machine = self.machine()
                with binding.create_context() as context, binding.parse_assembly(ir, context) as module:
                    module.triple, module.data_layout = self.triple, str(machine.target_data)
                    module.verify()
                    _promote_variables(module, machine)
                    return machine.emit_object(module) if form == "object" else machine.emit_assembly(module).encode()

        # The IR spells out the graph, and changes with the emitter too.
        return cached([ir, form, repr(self), llvmlite.__version__, str(binding.llvm_version_info)], build)


def _promote_variables(module: Any, machine: Any) -> None:
    """The one pass that is needed: tracing has already folded, shared and pruned."""
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, builder)


@functools.cache
def host() -> Target:
    """This machine's processor. It is an error if abreast cannot run code here."""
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
    """Object code in this process, for as long as this lives."""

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
        with lock:
            return self._engine.get_function_address(function)

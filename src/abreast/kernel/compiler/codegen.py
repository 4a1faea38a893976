"""Generating machine code from LLVM IR. This file also runs as a program, so it imports nothing of abreast."""

import functools
import json
import sys
from typing import Any

import llvmlite.binding as binding


@functools.cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()


def target_machine(triple: str, processor: str, features: str, optimised: bool) -> Any:
    _initialise()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=features, opt=2 if optimised else 0, reloc="pic", codemodel="small"
    )


def generate(ir: str, form: str, target: dict[str, Any]) -> bytes:
    """Return the IR's code. `form` is "object" or "assembly", and `target` has the arguments of `target_machine`."""
    machine = target_machine(**target)
    with binding.create_context() as context, binding.parse_assembly(ir, context) as module:
        module.triple = target["triple"]
        module.data_layout = str(machine.target_data)
        module.verify()
        _promote_variables(module, machine)
        return machine.emit_object(module) if form == "object" else machine.emit_assembly(module).encode()


def _promote_variables(module: Any, machine: Any) -> None:
    """Promote variables to registers. No other pass is needed, as tracing has already folded, shared and pruned."""
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, builder)


if __name__ == "__main__":
    sys.stdout.buffer.write(generate(*json.load(sys.stdin.buffer)))

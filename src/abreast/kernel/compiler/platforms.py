"""The platforms that kernels run on, and what LLVM's loader needs of the code on each."""

import re

from abreast.errors import AbreastError

_SUPPORTED = r"(x86_64|aarch64|arm64)-\w+-(linux|darwin|macos).*|x86_64-\w+-windows.*"

# Windows grows a stack by one guard page at a time, so a function with a large frame first calls __chkstk, which
# reads each of the frame's pages in order. The frame's size is in rax, and no register may change. The system's own
# __chkstk may be too far away for that call to reach.
_STACK_PROBE = """
.text
__chkstk:
    push %rcx
    push %rax
    lea 24(%rsp), %rcx
    jmp 2f
1:  sub $4096, %rcx
    sub $4096, %rax
    test %eax, (%rcx)
2:  cmp $4096, %rax
    ja 1b
    sub %rax, %rcx
    test %eax, (%rcx)
    pop %rax
    pop %rcx
    ret
"""


def jit_triple(process_triple: str) -> str:
    """Return the target triple of code that a process with this triple can load."""
    if not re.fullmatch(_SUPPORTED, process_triple):
        raise AbreastError(
            f"abreast does not run on {process_triple}. It needs a 64-bit Python on Linux (x86-64 or AArch64), "
            "on macOS, or on Windows (x86-64)."
        )
    # On Windows, LLVM loads ELF objects only. Their code still follows Windows' calling convention.
    return f"{process_triple}-elf" if "-windows" in process_triple else process_triple


def made_loadable(ir: str, triple: str) -> str:
    """Return the module, changed so that it fits the memory that llvmlite sets aside before loading it."""
    if not triple.startswith("x86_64"):
        return ir
    # llvmlite leaves room for a global offset table (GOT), but none for the entries that a procedure linkage table adds
    # to it. So external calls go straight through the GOT. Without FMA, LLVM itself adds such calls, to libm.
    ir = re.sub(r"^declare [^@]*@(?!llvm\.).*\)", r"\g<0> nonlazybind", ir, flags=re.MULTILINE)
    lines = [ir, '!llvm.module.flags = !{!1000}\n!1000 = !{i32 1, !"RtLibUseGOT", i32 1}']
    if "-windows" in triple:
        lines += [f'module asm "{line}"' for line in _STACK_PROBE.splitlines()]
    return "\n".join(lines)

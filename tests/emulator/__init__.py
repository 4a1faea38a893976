"""A GPU made of the host: the real cuda-core, over a stand-in driver whose launches run in a warp emulator.

The emulator runs the LLVM IR from which a kernel's PTX was made, with only the GPU's own calls renamed.
"""

import ctypes
import functools
import importlib.util
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from abreast.kernel import llvm
from abreast.kernel.emit_cuda import TARGET


@functools.cache
def obstacle():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux" or not shutil.which("cc"):
        return "the GPU emulator needs Linux and a C compiler"
    if not importlib.util.find_spec("cuda") or not importlib.util.find_spec("cuda.core"):
        return "the GPU emulator needs the cuda extra"
    if (
        subprocess.run(
            [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], capture_output=True
        ).returncode
        == 0
    ):
        return "the GPU emulator cannot stand beside a real driver"
    return None


def for_the_host(ir):
    """Each of the GPU's calls gets a first argument that numbers it, and the kernel an entry that takes an array."""
    sites, name = itertools.count(), lambda match: "@emulated_" + match[2].replace(".", "_")
    ir = re.sub(r"(call \w+ )@llvm\.nvvm\.([\w.]+)\(", lambda m: f"{m[1]}{name(m)}(i32 {next(sites)}, ", ir)
    ir = re.sub(r"(declare \w+ )@llvm\.nvvm\.([\w.]+)\(", lambda m: f"{m[1]}{name(m)}(i32, ", ir)
    ir = ir.replace(", )", ")").replace("ptx_kernel ", "").replace(" addrspace(1)", "")
    ir = re.sub(r'call i64 asm sideeffect "mul.lo.s64 \$0, \$1, \$2;", "=l,l,l"\((.*), i64 (.*)\)', r"mul \1, \2", ir)
    count = re.search(r"@group\((.*?)\)", ir)[1].count("i64")
    loads = "".join(
        f"%at{k} = getelementptr i64, ptr %values, i64 {k}\n%p{k} = load i64, ptr %at{k}\n" for k in range(count)
    )
    call = ", ".join(f"i64 %p{k}" for k in range(count))
    return f"{ir}\ndefine void @entry(ptr %values) nounwind {{\n{loads}call void @group({call})\nret void\n}}", count


class Emulator:
    def __init__(self):
        with tempfile.TemporaryDirectory() as folder:
            path, sources = f"{folder}/libcuda.so.1", sorted(Path(__file__).parent.glob("*.c"))
            subprocess.run(
                ["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, *sources, "-ldl"], check=True
            )
            self.driver = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self._irs, self._kernels, assembly = {}, {}, llvm.Target.assembly

        def remembering(target, ir):
            text = assembly(target, ir)
            if target == TARGET:
                self._irs[text] = ir
            return text

        llvm.Target.assembly = remembering
        self._callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._load)
        ctypes.c_void_p.in_dll(self.driver, "load_ptx").value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _load(self, ptx):
        if ptx not in self._kernels:
            ir, parameters = for_the_host(self._irs[ptx.decode()])
            code = llvm.LoadedCode(llvm.host().object_code(ir))
            self._kernels[ptx] = (ctypes.c_int64 * 2)(code.address("entry"), parameters), code
        return ctypes.addressof(self._kernels[ptx][0])

    def calls(self):
        """What the driver was asked to do since the last look, as lines of "what stream"."""
        log = (ctypes.c_char * 65536).in_dll(self.driver, "calls")
        lines, log.value = log.value.decode().splitlines(), b""
        return lines

    def capture(self, stream):
        ctypes.c_void_p.in_dll(self.driver, "capturing").value = stream

    @property
    def allocations(self):
        return ctypes.c_long.in_dll(self.driver, "allocations").value


install = functools.cache(Emulator)

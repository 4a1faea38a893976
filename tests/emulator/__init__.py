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

from abreast.kernel.compiler import llvm
from abreast.kernel.compiler.emit_cuda import TARGET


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


# The GPU's calls that warp.c emulates, in the order of its table.
CALLS = "read.ptx.sreg.tid.x read.ptx.sreg.ctaid.x read.ptx.sreg.nctaid.x bar.warp.sync vote.ballot.sync shfl.sync.idx.i32 shfl.sync.bfly.i32".split()  # noqa: SIM905


def for_the_host(ir):
    """Each of the GPU's calls gets a first argument that numbers it, and the kernel an entry that takes an array.

    The calls go through a table, so that the code needs no linking and can be loaded anywhere in memory.
    """
    sites = itertools.count()
    ir = re.sub(r"(call \w+ )@llvm\.nvvm\.([\w.]+)\(", lambda m: f"{m[1]}%{m[2]}(i32 {next(sites)}, ", ir)
    ir = re.sub(r"declare \w+ @llvm\.nvvm\..*", "", ir)
    ir = ir.replace(", )", ")").replace("ptx_kernel ", "")
    ir = re.sub(r" addrspace\([15]\)", "", ir).replace("addrspacecast", "bitcast")
    ir = re.sub(r'call ptr asm "mov.b64 \$0, \$1;", "=l,l"\((.*)\)', r"freeze \1", ir)
    table = "".join(
        f"%{name}.at = getelementptr ptr, ptr %calls, i64 {k}\n%{name} = load ptr, ptr %{name}.at\n"
        for k, name in enumerate(CALLS)
    )
    ir = ir.replace("@group(", "@group(ptr %calls, ").replace("\nstart:\n", f"\nstart:\n{table}")
    ir = re.sub(
        r'call i64 asm sideeffect "(mul|add)[.\w]* \$0, \$1, \$2;", "=l,l,l"\((.*), i64 (.*)\)', r"\1 \2, \3", ir
    )
    count = re.search(r"@group\((.*?)\)", ir)[1].count("i64")
    loads = "".join(
        f"%at{k} = getelementptr i64, ptr %values, i64 {k}\n%p{k} = load i64, ptr %at{k}\n" for k in range(count)
    )
    call = ", ".join(f"i64 %p{k}" for k in range(count))
    entry = f"define void @entry(ptr %values, ptr %calls) nounwind {{\n{loads}call void @group(ptr %calls, {call})\nret void\n}}"
    return f"{ir}\n{entry}", count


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

    def lag(self):
        """Until the host next waits, launches seem not to have run."""
        ctypes.c_int.in_dll(self.driver, "busy").value = 1

    @property
    def allocations(self):
        return ctypes.c_long.in_dll(self.driver, "allocations").value


class Foreign:
    """Another library's array: nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


install = functools.cache(Emulator)

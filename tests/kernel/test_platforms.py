"""Code for other systems and older processors, run on this one where the instructions are the same."""

import ctypes
import dataclasses
import mmap
import subprocess
import sys

import numpy as np
import pytest
from oracle import converged, mujoco_steps, scene, sim_at, velocity_errors, visited_states

from abreast import AbreastError, kernel as K
from abreast.kernel.compiler import llvm
from abreast.kernel.compiler.platforms import jit_triple

HOST = llvm.host()
IS_X86 = HOST.triple.startswith("x86_64")
WINDOWS = dataclasses.replace(HOST, triple=jit_triple("x86_64-pc-windows-msvc"))
LIVE_VALUES = 600
on_x86 = pytest.mark.skipif(not IS_X86, reason="needs an x86-64 processor")


def hopper_errors(target, dtype, rng):
    model = converged(scene("hopper"))
    states = visited_states(model, rng, 37)
    sim = sim_at(model, states, dtype=dtype, device=K.Cpu(target=target))
    sim.step()
    return velocity_errors(sim, mujoco_steps(model, states), states)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems differ in their calling convention, or are macOS")
def test_a_mach_o_object_loads_and_steps_as_mujoco_does(rng):
    target = llvm.Target(
        *(("x86_64-apple-darwin24", HOST.processor, HOST.features) if IS_X86 else ("arm64-apple-darwin24", "apple-m1"))
    )
    assert target.object_code("define void @f() {\nret void\n}").startswith(b"\xcf\xfa\xed\xfe")
    assert hopper_errors(target, "float64", rng).max() < 1e-8


@on_x86
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
def test_a_processor_without_fma_steps_as_mujoco_does(dtype, tolerance, rng):
    assert np.median(hopper_errors(llvm.Target(HOST.triple, "nehalem", "-fma"), dtype, rng)) < tolerance


@on_x86
def test_a_product_is_not_rounded_without_fma_either():
    @K.kernel
    def square_less_one(x):
        x[K.index()] = x[K.index()] * x[K.index()] - 1.0

    x, device = np.full(5, 1 + 2.0**-13, np.float32), K.Cpu(target=llvm.Target(HOST.triple, "nehalem", "-fma"))
    assert "fmaf" not in square_less_one.source(5, x, device=device, form="asm")
    square_less_one.launch(5, x, device=device)
    assert (x == 2.0**-12 + 2.0**-26).all()


def crowded(x):
    """All of its values are alive at once, so it needs every register and a frame of many pages."""
    values = [x[k, K.index()] for k in range(LIVE_VALUES)]
    K.fence()
    for k, value in enumerate(reversed(values)):
        x[k, K.index()] = value


@on_x86
def test_code_for_windows_probes_its_frame_and_keeps_the_callers_registers(rng):
    """The caller holds values across the call, in the registers that Windows' convention preserves."""
    device, kinds = K.Cpu(lanes=16, target=WINDOWS), ["<2 x i64>"] * 10 + ["i64"] * 7
    x, held = rng.normal(size=(LIVE_VALUES, 16)).astype(np.float32), rng.integers(2**62, size=(len(kinds), 2))
    expected_x, expected_held = x[::-1].copy(), held.copy()
    caller = "\n".join(
        [
            "define void @caller(ptr %kernel, ptr %arguments, ptr %held) nounwind {",
            *(
                f"%at{k} = getelementptr [2 x i64], ptr %held, i64 {k}\n%v{k} = load volatile {kind}, ptr %at{k}, align 8"
                for k, kind in enumerate(kinds)
            ),
            "call win64cc void %kernel(ptr %arguments, ptr null, i32 0)",
            *(f"store volatile {kind} %v{k}, ptr %at{k}, align 8" for k, kind in enumerate(kinds)),
            "ret void\n}",
        ]
    )
    code, kernel = llvm.LoadedCode(HOST.object_code(caller)), K.Kernel(crowded)
    assert "__chkstk" in kernel.source(16, x, device=device, form="asm")
    launch = kernel.bind(16, x, device=device)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(code.address("caller"))
    call(launch._compiled.program._function, launch._slots, held.ctypes.data)
    np.testing.assert_array_equal(x, expected_x)
    np.testing.assert_array_equal(held, expected_held)


PROBING = """
define win64cc i64 @probe(ptr %stack, i64 %size) nounwind {
  %after = call i64 asm sideeffect "xchg %rsp, %rdx; call __chkstk; xchg %rsp, %rdx", "={rax},{rax},{rdx}"(i64 %size, ptr %stack)
  ret i64 %after
}"""


@on_x86
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mincore")
@pytest.mark.parametrize("size", [0, 4096, 4097, 100_000])
def test_the_stack_probe_touches_every_page_of_a_frame_and_no_other(size):
    """It runs on fresh memory, and Linux tells which pages have been touched."""
    pages, code = 40, llvm.LoadedCode(WINDOWS.object_code(PROBING), WINDOWS)
    memory, touched = mmap.mmap(-1, 4096 * pages), np.zeros(pages, np.uint8)
    bottom = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    # Windows passes its first two arguments in the registers of Linux's fourth and third.
    probe = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)(code.address("probe"))
    top = 4096 * pages - 64
    assert probe(0, 0, size, bottom + top) == size
    ctypes.CDLL(None).mincore(ctypes.c_void_p(bottom), ctypes.c_size_t(len(memory)), touched.ctypes)
    assert np.flatnonzero(touched & 1).tolist() == list(range((top - size) // 4096, pages))


def test_debug_mode_runs_from_threads_with_small_stacks():
    """Its frame is megabytes. An overflow would end the process, so this has one of its own."""
    code = """
import threading, abreast as ab
sim = ab.Sim(ab.load("ant"), 100, threads=3)
sim.step()
threading.stack_size(2**18)
thread = threading.Thread(target=lambda: sim.step(2))
thread.start()
thread.join()
print(round(sim.time[99] / 0.01))
"""
    command = [sys.executable, "-c", f"import os; os.environ['ABREAST_DEBUG'] = '1'{code}"]
    assert subprocess.check_output(command, text=True).strip() == "3"


@pytest.mark.parametrize(
    "triple",
    ["i686-pc-windows-msvc", "aarch64-pc-windows-msvc", "armv7l-unknown-linux-gnueabihf", "x86_64-unknown-freebsd14"],
)
def test_an_unsupported_platform_is_named(triple, monkeypatch):
    monkeypatch.setattr(llvm.binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "host", llvm.host.__wrapped__)
    with pytest.raises(AbreastError, match=f"does not run on {triple}. It needs a 64-bit Python"):
        K.Cpu()


@pytest.mark.parametrize("triple", ["arm64-apple-darwin25.1.0", "aarch64-conda-linux-gnu", "x86_64-pc-linux-gnu"])
def test_a_supported_platform_keeps_its_triple(triple):
    assert jit_triple(triple) == triple


def test_a_ban_on_executable_memory_is_named(monkeypatch):
    def refuse():
        raise PermissionError

    monkeypatch.setattr(llvm.binding, "check_jit_execution", refuse)
    with pytest.raises(AbreastError, match="may not make memory executable"):
        llvm.host.__wrapped__()

"""Kernels with thousands of loads and stores, which the emitters treat specially so that they compile quickly."""

import re

import numpy as np

from abreast import kernel as K
from abreast.kernel.compiler import long_kernels
from abreast.kernel.compiler.emit_cuda import WARP, CudaEmitter


def scaling(length):
    def scale(x, enabled):
        i = K.index()
        with K.when(enabled[i]):
            for k in range(length):
                x[k, i] = x[k, i] * 2.0 + k

    return scale


def arguments(length):
    return np.zeros((length, 37), np.float32), np.zeros(37, bool)


def most_stores_in_a_block(length):
    blocks = re.split(r"^\w+:$", K.Kernel(scaling(length)).source(37, *arguments(length)), flags=re.MULTILINE)
    return max(block.count("call void @llvm.masked.store") for block in blocks)


def test_only_a_long_kernel_is_split_into_short_blocks():
    assert most_stores_in_a_block(100) == 100
    assert most_stores_in_a_block(1000) == 32


def test_only_a_long_kernel_hides_its_offsets_on_a_gpu():
    for length, hidden in [(100, False), (1000, True)]:
        graph = K.Kernel(scaling(length)).trace(37, *arguments(length), lanes=WARP)
        assert ('"add.s64' in CudaEmitter(graph).module()) == hidden


def test_a_long_kernel_agrees_with_numpy(run, rng, monkeypatch):
    monkeypatch.setattr(long_kernels, "_MOST_ARRAY_ACCESSES", 0)
    x = rng.integers(-99, 99, (70, 37)).astype(np.float32)
    enabled = rng.random(37) < 0.5
    result, _ = run(scaling(70), 37, x, enabled)
    np.testing.assert_array_equal(result, np.where(enabled, x * 2 + np.arange(70)[:, None], x))

"""Arrays of uint8 and int8, against NumPy. A count of 37 leaves the last group partly filled."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from abreast import AbreastError, kernel as K

COUNT = 37
BYTES = pytest.mark.parametrize("byte", [np.uint8, np.int8])


def random_bytes(rng, shape, byte):
    return rng.integers(0, 256, shape).astype(byte)


@BYTES
def test_bytes_compute_as_int32_and_wrap_when_converted_or_stored(run, rng, byte):
    def mix(a, b, floats, wide, narrow):
        i = K.index()
        wide[0, i] = a[i] * b[i] - 300
        wide[1, i] = (a[i] * b[i]).astype(byte)
        wide[2, i] = floats[i].astype(byte)
        wide[3, i] = (a[i].astype(K.uint32) + 2**31 + 77).astype(byte)
        wide[4, i] = a[5] + K.astype(200, byte)
        narrow[0, i] = a[i] + b[i]
        narrow[1, i] = a[i] < b[i]
        narrow[2, i] = 300
        floats[i] = a[i] / 255

    a, b = random_bytes(rng, (2, COUNT), byte)
    floats = rng.uniform(np.iinfo(byte).min, np.iinfo(byte).max, COUNT).astype(np.float32)
    outputs = np.zeros((5, COUNT), np.int32), np.zeros((3, COUNT), byte)
    *_, scaled, wide, narrow = run(mix, COUNT, a, b, floats, *outputs)
    uniform = int(a[5]) + int(np.int32(200).astype(byte))
    expected = [a.astype(int) * b - 300, a * b, floats.astype(byte), a + byte(77), np.full(COUNT, uniform)]
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(narrow, [a + b, a < b, np.full(COUNT, 44)])
    np.testing.assert_allclose(scaled, a / 255, rtol=1e-6)


@BYTES
def test_gathers_scatters_and_masked_stores_touch_only_their_bytes(run, rng, byte):
    def move(source, order, gathered, scattered, masked):
        i = K.index()
        gathered[i] = source[order[i]]
        scattered[order[i]] = source[i]
        masked[COUNT + 2] = source[3]
        with K.when(source[i] % 3 == 0):
            masked[i + 1] = source[i + 2]

    source = random_bytes(rng, COUNT, byte)
    order = (rng.permutation(COUNT + 6)[:COUNT] - 3).astype(np.int32)  # Some are out of range on either side.
    outputs = np.zeros(COUNT, byte), np.full(COUNT, 9, byte), np.full(COUNT + 4, 9, byte)
    *_, gathered, scattered, masked = run(move, COUNT, source, order, *outputs)
    np.testing.assert_array_equal(gathered, source.take(order, mode="clip"))
    inside = (order >= 0) & (order < COUNT)
    expected = np.full(COUNT, 9, byte)
    expected[order[inside]] = source[inside]
    np.testing.assert_array_equal(scattered, expected)
    shifted = np.where(source % 3 == 0, [*source[2:], 0, 0], 9)
    np.testing.assert_array_equal(masked, [9, *shifted, 9, source[3], 9])


@BYTES
def test_batches_scratch_space_and_tables_hold_bytes(device, rng, byte):
    palette = random_bytes(rng, 256, byte)

    def recolour(grids, cursors):
        i = K.index()
        row = K.Scratch(9000, byte)  # On a GPU, this is too large for local memory.
        sums = K.Scratch(5, byte, fill=1)
        for k in K.loop(5):
            row[k] = K.Table(palette, dtype=byte)[grids[i, k] & 255]
        sums[cursors[i]] += row[cursors[i]] + 256
        with K.when(cursors[i] != 2):
            grids[i] = [sums[k] for k in range(5)]

    before, cursors = random_bytes(rng, (COUNT, 5), byte), rng.integers(0, 5, COUNT).astype(byte)
    grids = K.Batch(COUNT, (5,), byte, device)
    grids.array[...] = before
    K.Kernel(recolour).launch(COUNT, grids, device.asarray(cursors), device=device)
    chosen = np.arange(5) == cursors[:, None]
    expected = np.where(cursors[:, None] == 2, before, chosen * palette[before.view(np.uint8)] + byte(1))
    np.testing.assert_array_equal(grids.numpy(), expected, strict=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_no_access_reaches_past_the_last_byte(lanes):
    """The array ends where an inaccessible page starts, so a wider access would crash."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    x = pages[mmap.PAGESIZE - COUNT : mmap.PAGESIZE]

    def touch(x):
        i = K.index()
        x[i] = x[i] + (x[i + 9] >> 8) + (x[i * 50] >> 8) + 1
        x[i * 2 + COUNT] = 7

    K.Kernel(touch).launch(COUNT, x, device=K.Cpu(1, lanes))
    assert (x == 1).all()


def test_a_byte_indexes_a_table_of_256_without_a_check():
    def look_up(x):
        x[K.index()] = K.Table(range(255, -1, -1), dtype=K.uint8)[x[K.index()]]

    source = K.Kernel(look_up).source(COUNT, np.zeros(COUNT, np.uint8))
    assert "[256 x i8]" in source and "select" not in source


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [(lambda x: x.__setitem__(0, 0.5), "astype"), (lambda x: x.atomic_add(0, 1), "int32 or uint32 array")],
)
def test_floats_and_atomics_are_refused(mistake, remedy):
    with pytest.raises(AbreastError, match=remedy):
        K.Kernel(mistake).trace(1, np.zeros(1, np.uint8))

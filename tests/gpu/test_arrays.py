import gc
import operator

import numpy as np
import pytest
from emulator import Foreign

import abreast as ab
from abreast import kernel as K

KEYS = [..., 2, (slice(1, 4), -1), (slice(None, None, -2), None, 1), (0, 1, 2), (..., slice(1, 1))]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_and_assignment_follow_numpy(gpu, rng, key):
    ours, theirs = K.Batch(5, (3, 4), device=gpu).array, rng.normal(size=(5, 3, 4)).astype(np.float32)
    ours[...] = theirs
    np.testing.assert_array_equal(ours[key], theirs[key], strict=True)
    row = rng.uniform(1, 2, np.shape(theirs[key])[-1:]).astype(np.float32)
    for operation, operand in [
        (operator.iadd, 1.5),
        (operator.imul, row),
        (operator.isub, 2),
        (operator.itruediv, row),
    ]:
        ours[key] = operation(ours[key], operand)
        theirs[key] = operation(theirs[key], operand)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def test_overlapping_assignment_and_other_types(gpu):
    array = gpu.asarray(np.arange(200, dtype=np.uint32))
    array[1:] = array[:-1]
    array[0] = 2**32 - 1
    assert array.numpy().tolist() == [2**32 - 1, *range(199)]
    with pytest.raises(ab.AbreastError, match="fractions"):
        array *= 0.5
    array[2:4] = np.array([[1, 2]])
    flags = gpu.zeros((200,), K.bool_)
    flags[...] = array
    assert np.flatnonzero(~flags.numpy()).tolist() == [1] and int(array[5]) == 4


def test_byte_arrays_follow_numpy(gpu, rng):
    theirs = rng.integers(0, 256, (37, 3), np.uint8)
    ours = gpu.asarray(theirs)
    for array in (ours, theirs):
        array[::2, 1] += 200
        array[1:, 2] = array[:-1, 0]
        array[5] = 255
    np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
    floats = gpu.zeros((37, 3), K.float32)
    floats[...] = ours
    floats *= 0.5
    ours[...] = floats
    np.testing.assert_array_equal(ours.numpy(), theirs // 2, strict=True)


def test_what_an_array_cannot_do_is_explained(gpu):
    array = gpu.zeros((4, 3), K.float32)
    for mistake, message in [
        (lambda: array[[0, 2]], "torch.from_dlpack"),
        (lambda: array * 2, "no arithmetic"),
        (lambda: array == 0, "no arithmetic"),
        (lambda: K.Kernel(lambda x: None).launch(1, np.zeros(3), device=gpu), "device.asarray"),
        (lambda: K.Kernel(lambda x: None).launch(1, array), "A CPU kernel takes"),
        (lambda: gpu.zeros((2**40,), K.float32), r"too little memory to allocate .* MB"),
        (lambda: ab.Sim(ab.load("hopper"), device="cuda", threads=2), "threads= is for the CPU"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            mistake()
    with pytest.raises(IndexError):
        array[4]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int8", "uint8", "bool"])
def test_dlpack_shares_memory_and_keeps_it_alive(gpu, dtype):
    values = np.arange(24).reshape(6, 4).astype(dtype)
    view = gpu.asarray(values).transpose(1, 0)[1:, 2:5]
    memory, expected = gpu.memory(Foreign(view)), view.memory[:4]
    assert memory[:4] == expected
    assert view.__dlpack__(dl_device=view.__dlpack_device__(), copy=True)
    imported = memory.owner[0]
    del view, memory
    gc.collect()
    gpu.zeros((6, 4), K.float64)
    np.testing.assert_array_equal(gpu.to_numpy(imported), values.T[1:, 2:5])

"""An interpreted kernel gives the bits of the compiled one, and its values act as numbers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import abreast as ab
from abreast import kernel as K


def mathematics(x, out):
    i = K.index()
    a, b = x[i, 0], x[i, 1]
    draws = K.Random(3, i)
    whole = (100 * a).astype(K.int32)
    results = [*K.sincos(9 * a), K.exp(b), K.log(a), K.tanh(a * b - 1), K.atan2(a, b), K.sqrt(b), a % b, a / (0.0 * b)]
    results += [draws.normal(), draws.integer(7), whole // 7, whole % -5, whole >> 2, (whole * 2**27).astype(K.uint8)]
    for k, result in enumerate(results):
        out[i, k] = result


def flow_and_memory(x, out):
    i = K.index()
    a = x[i, 0]
    count = (3 * abs(a)).astype(K.int32)
    rows, records, total = K.Rows(4, [0.0, 0]), K.Records(2, grows=True), K.Var(a)
    rows.clear()
    for k in K.loop(count):
        records.append(a * k)
        for j in K.loop(k, -1, -1):
            with K.when((j & 1) == 0):
                rows.add(j, [a, -k])
    for _ in K.while_any(lambda: abs(total.value) < 20, limit=5):
        total.value *= 3
    with K.when(x.shape[0] < 0):  # Python runs this block, which must change nothing.
        out[0, 14] = total.value = 99.0
        for _ in K.while_any(lambda: x.shape[0] > 0):
            out[i, 13] = 1.0
    out[i, 0] = total.value
    out[i, 1], out[i, 2] = rows[count - 2]
    out[i, 3], out[i, 4] = K.Table([(1.5, 2), (2.5, -3)], gathered=True)[count]
    out[i, 5] = x[i, count] + K.Table([a, 2.0, 3.0])[count]
    out[i, 6 + 3 * count] += 1.0
    for k in K.loop(count):
        out.atomic_add((i, 7), records[k])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [mathematics, flow_and_memory])
def test_the_bits_are_those_of_compiled_code(function, dtype, rng):
    x = rng.normal(size=(21, 2)).astype(dtype)[::-1]
    compiled, interpreted = np.zeros((2, 21, 15), dtype)
    kernel = K.Kernel(function, dtype)
    kernel.launch(21, x, compiled)
    kernel.interpret(21, x, interpreted)
    assert_array_equal(interpreted, compiled)
    assert len(np.unique(compiled)) > 40


def test_values_print_and_convert_as_numbers(capsys):
    def show(x):
        value = x[K.index()]
        for k in K.loop(2):
            if value > 1:
                print(value, f"{value / 3:.2f}", K.Vector([value, k]), round(value), int(value), "ab"[k], float(value))

    K.Kernel(show).interpret(2, np.array([0.5, 2.75], np.float32))
    assert capsys.readouterr().out == "2.75 0.92 [2.75 0] 3 2 a 2.75\n2.75 0.92 [2.75 1] 3 2 b 2.75\n"


def test_a_lane_is_a_group_by_itself():
    def across(x, out):
        value = x[K.index()]
        out[K.index()] = K.lane_sum(value) + K.lane_max(value) + K.count_lanes(value > 1) + K.from_lane(value, 0)

    out = np.zeros(2, np.float32)
    K.Kernel(across).interpret(2, np.array([0.5, 2.0], np.float32), out)
    assert out.tolist() == [1.5, 7.0]


def test_a_launchs_checks_still_hold():
    def fill(x):
        x[K.index()] = 1.0

    memory = np.zeros(8, np.float32)
    with pytest.raises(ab.AbreastError, match="has shape"):
        K.Kernel(fill).interpret(5, memory[:2])
    assert not memory[2:].any()
    with pytest.raises(ab.AbreastError, match="read-only"):
        K.Kernel(fill).interpret(1, np.broadcast_to(memory[7:], 1))
    assert memory[7] == 0

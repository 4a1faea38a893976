"""No index reads or writes outside its array. Each array here is a view into a larger one, filled with a guard."""

import numpy as np
import pytest

from abreast import kernel as K
from abreast.kernel.compiler.schedule import schedule
from abreast.kernel.lang.index_ranges import interval

GUARD = -777
WILD = np.array([0, 4, 5, -1, 9, -6, 2**31 - 1, -(2**31), 2**20, 3, 6], np.int32)


def guarded(device, values):
    whole = np.full(np.add(values.shape, 64), GUARD, values.dtype)
    inner = tuple(slice(32, 32 + length) for length in values.shape)
    whole[inner] = values
    whole = device.asarray(whole)
    return whole, whole[inner]


def test_reads_give_the_nearest_element(device):
    def read(places, values, out):
        i, rows = K.index(), [10, 11, 12, 13, 14]
        scratch, records = K.Scratch(5, K.int32), K.Records(5)
        for k, row in enumerate(rows):
            scratch[k] = values[k, 0]
            records.append(values[k, 0] + 0 * row + K.lane() * (i < 0))
        for column, memory in enumerate([K.Table(rows), scratch, records, K.Vector(rows)]):
            out[i, column] = memory[places[i]]
        out[i, 4] = values[places[i], places[i]]
        for k in K.loop(len(WILD)):
            with K.when(i == k):
                out[i, 5], out[i, 6], out[i, 7] = K.Table(rows)[places[k]], values[places[k], 0], scratch[places[k]]

    _, values = guarded(device, np.arange(10, 15, dtype=np.int32)[:, None])
    out = device.zeros((len(WILD), 8), K.int32)
    K.Kernel(read).launch(len(WILD), device.asarray(WILD), values, out, device=device)
    expected = np.tile(WILD[:, None], 8)
    expected[WILD < 0, 3] += 5  # A vector counts a negative index from its end.
    assert (device.to_numpy(out) == 10 + expected.clip(0, 4)).all()


def test_runs_and_empty_arrays_read_zeros_outside(device):
    def read(values, empty, out):
        i = K.index()
        out[i, 0], out[i, 1], out[i, 2] = values[i + 2], empty[i * 3], empty[values[0]]
        last = K.Var(0, uniform=True)
        with K.every_lane():
            last.value = K.lane_min(values[i])
        out[i, 3] = last.value

    (_, values), (_, empty) = (guarded(device, np.arange(1, n + 1, dtype=np.int32)) for n in (3, 0))
    out = device.zeros((3, 4), K.int32)
    K.Kernel(read).launch(3, values, empty, out, device=device)
    assert device.to_numpy(out).tolist() == [[3, 0, 0, 0], [0] * 4, [0] * 4]


def test_writes_outside_an_array_are_dropped(device):
    def write(places, out, batch):
        i = K.index()
        out[0, places[i]], out[1, i + -2] = 1, 1
        out.atomic_add((2, places[i]), 1)
        for k in K.loop(len(WILD)):
            out[3, places[k]] = batch[i, places[k]] = 1
            out.atomic_max((4, places[k]), 1)

    (whole, out), batch = guarded(device, np.zeros((5, 5), np.int32)), K.Batch(len(WILD), (5,), K.int32, device)
    K.Kernel(write).launch(len(WILD), device.asarray(WILD), out, batch, device=device)
    named = [1, 0, 0, 1, 1]
    assert device.to_numpy(out).tolist() == [named, [1] * 5, named, named, named]
    assert (device.to_numpy(batch.array) == named).all()
    assert (device.to_numpy(whole) != GUARD).sum() == 25


def test_private_arrays_do_not_overflow_into_their_neighbours(run):
    def overflow(places, out):
        i, (before, scratch, after) = K.index(), (K.Scratch(5, K.int32, fill=7) for _ in range(3))
        records = K.Records(3)
        for k in K.loop(-200, 200):
            scratch[k] = scratch[places[i]] = 1
            records.append(i + k)
        out[i, 0] = sum(own[k] for own in (before, after) for k in range(5)) + scratch[0]
        out[i, 1], out[i, 2] = records.length, records[1]

    _, out = run(overflow, len(WILD), WILD, np.zeros((len(WILD), 3), np.int32))
    assert out.tolist() == [[71, 3, i - 199] for i in range(len(WILD))]


def test_indices_that_are_provably_inside_cost_nothing():
    def proven(values, out):
        scratch, total = K.Scratch(12, fill=1.0), K.Var(0.0)
        for row in K.Table([3, 0, 2]):
            for column in K.loop(2, -1, -1):
                total.value += scratch[3 * row + column] + scratch[(row * 77) & 7]
        for k in K.loop(values.shape[0]):
            total.value += values[k]
        out[K.index()] = total.value

    graph = K.Kernel(proven).trace(1, np.zeros(4, np.float32), np.zeros(1, np.float32))
    assert not [node for nodes in schedule(graph).values() for node in nodes if node.op == "select"]


@pytest.mark.parametrize("device", [8], indirect=True)
def test_the_proved_bounds_hold_for_random_expressions(run, rng):
    operations = [
        *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a & b, lambda a, b: a // b),
        *(lambda a, b: a % b, lambda a, b: a >> b, lambda a, b: a << b, K.minimum, K.maximum),
        lambda a, b: K.where(a < 3, b, a),
        lambda a, b: (a.astype(K.uint32) + 5).astype(K.int32),
    ]
    bounds = []

    def expressions(wild, out):
        i = K.index()
        nodes = [wild[i], wild[i] & 15, K.lane(), K.clip(wild[i], -4, 9), K.Table([3, -2, 8])[wild[i]]]
        while len(bounds) < out_columns:
            a, b = (nodes[rng.integers(min(len(nodes), 40))] for _ in range(2))
            b = int(rng.choice([-3, 1, 2, 7, 2**30])) if rng.random() < 0.5 else b
            if isinstance(node := operations[rng.integers(len(operations))](a, b), K.Value):
                out[i, len(bounds)] = node
                nodes.append(node)
                bounds.append(interval(node))

    out_columns, wild = 200, np.r_[WILD, rng.integers(-20, 20, 90)].astype(np.int32)
    _, out = run(expressions, len(wild), wild, np.zeros((len(wild), out_columns), np.int32))
    low, high = np.array(bounds).T
    assert ((low <= out) & (out <= high)).all()
    assert (high - low < 2**31).mean() > 0.3

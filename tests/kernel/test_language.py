"""Control flow, memory, cross-lane operations and atomics."""

from typing import NamedTuple

import numpy as np
import pytest

from abreast import AbreastError, kernel as K

COUNT = 75


def groups_of(values, device):
    lanes = device.lanes(K.float32)
    return [values[start : start + lanes] for start in range(0, len(values), lanes)]


def test_a_lane_freezes_when_its_condition_fails(run):
    def collatz(out):
        n, steps = K.Var(K.index() + 1), K.Var(0)
        for _ in K.while_any(lambda: n.value != 1, limit=100):
            n.value = K.where(n.value % 2 == 0, n.value // 2, 3 * n.value + 1)
            steps.value += 1
        out[K.index()] = steps.value

    def expected(n):
        return 0 if n == 1 else 1 + expected(3 * n + 1 if n % 2 else n // 2)

    (out,) = run(collatz, COUNT, np.full(COUNT + 3, -1, np.int32))
    assert out.tolist() == [min(expected(n + 1), 100) for n in range(COUNT)] + [-1] * 3


def test_loops_count_like_range(run):
    def total(bounds, out):
        i = K.index()
        for column, step in enumerate([1, 3, -2]):
            digits = K.Var(0)
            for k in K.loop(bounds[i, 0], bounds[i, 1], step):
                digits.value = (digits.value * 7 + k) % 1009
            out[i, column] = digits.value

    bounds = np.random.default_rng(0).integers(-6, 7, (COUNT, 2), dtype=np.int32)
    _, out = run(total, COUNT, bounds, np.zeros((COUNT, 3), np.int32))
    for (start, stop), row in zip(bounds.tolist(), out, strict=True):
        for step, got in zip([1, 3, -2], row, strict=True):
            counted = range(start, stop, step)
            assert got == sum(k * 7**power for power, k in enumerate(reversed(counted))) % 1009


def test_a_tree_walk_with_a_stack_for_each_lane(run, rng):
    keys = np.sort(rng.uniform(0, 1, 63)).astype(np.float32)
    ranges = np.sort(rng.uniform(0, 1, (COUNT, 2)), axis=1).astype(np.float32)

    def count_between(keys, ranges, out):
        i = K.index()
        low, high = ranges[i, 0], ranges[i, 1]
        stack, depth, found = K.Scratch(8, K.int32, fill=32), K.Var(1), K.Var(0)
        for _ in K.while_any(lambda: depth.value > 0):
            depth.value -= 1
            node = stack[depth.value]  # numbered in order, from 1
            key, reach = keys[node - 1], (node & -node) >> 1
            found.value += (low <= key) & (key <= high)
            for child, wanted in ((node - reach, low < key), (node + reach, key < high)):
                with K.when(wanted & (reach > 0)):
                    stack[depth.value] = child
                    depth.value += 1
        out[i] = found.value

    for debug in (False, True):
        *_, out = run(count_between, COUNT, keys, ranges, np.zeros(COUNT, np.int32), debug=debug)
        np.testing.assert_array_equal(out, ((ranges[:, :1] <= keys) & (keys <= ranges[:, 1:])).sum(1))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_cross_lane_operations_ignore_lanes_that_are_off(run, device, rng, dtype):
    x = rng.integers(-50, 50, COUNT).astype(dtype)

    def across(x, out):
        i = K.index()
        value = x[i]
        with K.when(K.lane() != 1):
            big = value > 30
            results = [
                *(K.any_lane(big), K.all_lanes(value > -45), K.count_lanes(big), K.first_lane(big)),
                *(K.lane_sum(value), K.lane_min(value), K.lane_max(value), K.lane_argmin(value)),
                *(K.from_lane(value, 2), K.from_lane(value, K.lane() & 2), K.lanes_before(big), K.group()),
            ]
            for k, result in enumerate(results):
                out[i, k] = result

    _, out = run(across, COUNT, x, np.full((COUNT, 12), 99, dtype))
    for number, (values, rows) in enumerate(zip(groups_of(x, device), groups_of(out, device), strict=True)):
        on = np.flatnonzero(np.arange(len(values)) != 1)
        seen, big = values[on], on[values[on] > 30]
        assert (rows[1] == 99).all()
        for lane in on:
            votes = [len(big) > 0, (seen > -45).all(), len(big), big[0] if len(big) else -1]
            reductions = [seen.sum(), seen.min(), seen.max(), on[seen.argmin()]]
            assert rows[lane].tolist() == [*votes, *reductions, values[2], values[lane & 2], (big < lane).sum(), number]


def test_lanes_scan_a_shared_array_together(run, device, rng):
    points = rng.normal(size=101).astype(np.float32)

    def nearest(points, targets, out):
        best, where = K.Var(np.inf), K.Var(0)
        for start in K.loop(0, points.shape[0], K.lanes()):
            k = start + K.lane()
            with K.when(k < points.shape[0]):
                distance = abs(points[k] - targets[K.group()])
                with K.when(distance < best.value):
                    best.value, where.value = distance, k
        out[K.group()] = K.from_lane(where.value, K.lane_argmin(best.value))

    targets = rng.normal(size=5).astype(np.float32)
    *_, out = run(nearest, 5 * device.lanes(K.float32), points, targets, np.zeros(5, np.int32))
    np.testing.assert_array_equal(out, abs(points - targets[:, None]).argmin(1))


def test_atomics(run, device, rng):
    count = 1003
    bins = rng.integers(0, 7, count, dtype=np.int32)

    def tally(bins, counts, weights, tickets):
        i = K.index()
        tickets[i] = counts.atomic_add(bins[i], 1)
        weights.atomic_add(bins[i], 0.5)
        counts.atomic_add(7, 1)  # uniform: once a group
        counts.atomic_max(8, i)
        counts.atomic_min(9, -i)
        with K.when(counts.atomic_compare_exchange(10, 0, i + 1) == 0):
            counts.atomic_add(11, 1 + 0 * i + (i < 0))
        counts.atomic_exchange(12, counts.atomic_load(13) + 4)

    zeros = np.zeros(14, np.int32), np.zeros(7, np.float32), np.zeros(count, np.int32)
    _, counts, weights, tickets = run(tally, count, bins, *zeros)
    sizes = np.bincount(bins)
    assert counts[:10].tolist() == [*sizes, len(groups_of(bins, device)), count - 1, 1 - count]
    assert 1 <= counts[10] <= count
    assert counts[11:13].tolist() == [1, 4]
    np.testing.assert_array_equal(weights, sizes / 2)
    for k, size in enumerate(sizes):
        assert sorted(tickets[bins == k]) == list(range(size))


def test_groups_share_a_list_and_the_last_one_reads_it_whole(run, device):
    count = 997

    def gather(items, counters):
        i = K.index()
        kept = i % 3 == 0
        start = counters.atomic_add(0, K.count_lanes(kept))
        with K.when(kept):
            items[start + K.lanes_before(kept)] = i
        K.fence()
        with K.when(counters.atomic_add(1, 1) == (count - 1) // K.lanes()):
            K.fence()
            total = K.Var(0, uniform=True)
            for k in K.loop(counters.atomic_load(0)):
                total.value += items[k]
            counters[2] = total.value

    items, counters = run(gather, count, np.zeros(333, np.int32), np.zeros(3, np.int32))
    assert sorted(items) == list(range(0, count, 3))
    assert counters[2] == sum(range(0, count, 3))


class Hit(NamedTuple):
    row: int
    touching: bool
    depth: float
    scale: float


def test_tables_and_records(run, rng):
    x = rng.uniform(0, 12, COUNT).astype(np.float32)

    def collect(x, out):
        i = K.index()
        table = K.Table([(k, x[i] - k, 2.0) for k in range(10)])
        hits = K.Records(10)
        for row, depth, scale in table:
            assert scale == 2.0  # the same in every row, so still a constant
            with K.when(K.any_lane(abs(depth) < 1)):
                hits.append(Hit(row, abs(depth) < 1, depth, scale))
        total = K.Var(0.0)
        for part in hits.map(lambda hit: K.where(hit.touching, hit.scale * hit.depth + table[hit.row][0], 0.0)):
            total.value += part
        out[i, 0], out[i, 1] = total.value, K.Table([0.5, 1.5, 4.0])[i % 3]

    _, out = run(collect, COUNT, x, np.zeros((COUNT, 2), np.float32))
    depth = x[:, None] - np.arange(10)
    np.testing.assert_allclose(out[:, 0], np.where(abs(depth) < 1, 2 * depth + np.arange(10), 0).sum(1), atol=1e-5)
    np.testing.assert_array_equal(out[:, 1], np.resize([0.5, 1.5, 4.0], COUNT))


@pytest.mark.parametrize("count", [COUNT, 21])
def test_batches_load_and_store_whole_rows(device, rng, count):
    matrices, flags = K.Batch(COUNT, (2, 3), device=device), K.Batch(COUNT, dtype=bool, device=device)
    matrices.array[...] = before = rng.normal(size=(COUNT, 2, 3)).astype(np.float32)

    @K.kernel
    def swap(arrays, threshold):
        i = K.index()
        top, bottom = arrays["matrices"][i]
        arrays["flags"][i] = top[0] > threshold
        with K.when(arrays["flags"][i]):
            arrays["matrices"][i] = [bottom, top]

    swap.launch(count, {"matrices": matrices, "flags": flags}, 0.25, device=device)
    swapped = (before[:, 0, 0] > 0.25) & (np.arange(COUNT) < count)
    np.testing.assert_array_equal(flags.numpy(), swapped)
    np.testing.assert_array_equal(matrices.numpy(), np.where(swapped[:, None, None], before[:, ::-1], before))


def test_conversions(run):
    x = np.array([-2.7, -0.2, 0.0, 0.9, 3.5], np.float32)

    def convert(x, wide, seed, flag):
        i = K.index()
        whole = x[i].astype(K.int32)
        results = [whole, x[i].astype(bool), whole / 2, x[i] // 1.5, x[i] % 1.5, whole.astype(K.uint32), seed, flag]
        for k, result in enumerate(results):
            wide[k, i] = result

    _, wide = run(convert, 5, x, np.zeros((8, 5)), np.uint32(2**32 - 1), True)
    whole = x.astype(np.int32)
    expected = [whole, x != 0, whole / 2, x // 1.5, x % 1.5, whole.astype(np.uint32), [2**32 - 1] * 5, [1] * 5]
    np.testing.assert_allclose(wide, expected, atol=1e-6)


def test_an_unrelated_output_changes_no_bits(run, rng):
    x = rng.normal(size=(3, COUNT)).astype(np.float32)

    def with_extra(extra):
        def compute(x, out):
            a, b, c = (x[k, K.index()] for k in range(3))
            out[0, K.index()] = a * b + c
            if extra:
                out[1, K.index()] = a * b

        return run(compute, COUNT, x, np.zeros((2, COUNT), np.float32))[1][0]

    np.testing.assert_array_equal(with_extra(False), with_extra(True))


def test_debug_mode_names_the_line_and_writes_nothing_outside(device):
    @K.kernel(debug=True)
    def overrun(out):
        out[K.index() + 2] = 1.0

    whole = device.asarray(np.zeros(12, np.float32))
    with pytest.raises(AbreastError, match=r"test_language.py:\d+: `out\[K.index\(\) \+ 2\] = 1.0`.*range.*= 7"):
        overrun.launch(9, whole[:9], device=device)
    assert not device.to_numpy(whole)[9:].any()


def test_checks_run_only_in_debug_mode(run):
    def positive(x):
        K.check(x[K.index()] > 0, "x must be positive")

    x = np.array([1, 2, -1, -1], np.float32)
    run(positive, 4, x)
    with pytest.raises(AbreastError, match=r"x must be positive \(first at K.index\(\) = 2"):
        run(positive, 4, x, debug=True)


def test_every_lane_shares_the_work_of_the_few_that_are_on(device):
    def sum_rows(rows, wanted, sums):
        with K.when(wanted[K.index()]):
            total = K.Var(0.0, uniform=True)
            for lane in K.each_lane(True):
                row = K.from_lane(K.index(), lane)
                with K.every_lane():
                    total.value = 0.0
                    for first in K.loop(0, 32, K.lanes()):
                        total.value += K.lane_sum(rows[row, first + K.lane()])
                with K.when(K.lane() == lane):
                    sums[K.index()] = total.value

    target, rows, wanted = K.get_device(device), np.arange(11 * 32, dtype="f4").reshape(11, 32), np.arange(11) % 3 > 0
    sums = target.zeros((11,), K.float32)
    K.Kernel(sum_rows).launch(11, target.asarray(rows), target.asarray(wanted), sums, device=target)
    np.testing.assert_array_equal(target.to_numpy(sums), rows.sum(1) * wanted)


def test_an_index_may_be_any_sum():
    def look_up(values, steps, found):
        i, (long, a, b) = K.index(), (0, steps[0], steps[1])
        for k in range(600):
            long, a, b = long + steps[k % 2] + 1, b, a + b
        for column, index in enumerate([long - 600 + i, (a & 7) + i, (i + 3) * 4 + 2, 3 * (steps[2] - 2**30 + 5) + i]):
            found[i, column] = values[index]

    steps, found, (a, b) = np.array([1, 0, 2**30], np.int32), np.zeros((11, 4), np.int32), (1, 0)
    K.Kernel(look_up).launch(11, np.arange(400, dtype=np.int32), steps, found)
    for _ in range(600):
        a, b = b, a + b
    assert found.tolist() == [[300 + i, a % 8 + i, 4 * i + 14, 15 + i] for i in range(11)]

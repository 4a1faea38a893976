"""A traced block's Python code runs once, so what it does to Python's variables is refused if it could be seen."""

import collections
import contextlib
import functools
import itertools
import types

import numpy as np
import pytest

from abreast import AbreastError, kernel as K

bonus = 0.0


def constant(x):
    paid = 0.0
    with K.when(x > 0):
        paid = 5.0
    return paid


def earlier_traced_value(x):
    paid, twice = x, 2 * x
    with K.when(x > 0):
        paid = twice
    return paid


def first_assigned_inside(x):
    with K.when(x > 0):
        paid = 5.0
    return paid


def never_true(x):
    paid = 0.0
    with K.when(False):
        paid = 5.0
    return paid


def list_element(x):
    paid = [0.0]
    with K.when(x > 0):
        paid[0] = 5.0
    return paid[0]


def appended(x):
    parts = {"paid": []}
    with K.when(x > 0):
        parts["paid"].append(5.0)
    return sum(parts["paid"])


def array_element(x):
    paid = np.zeros(2)
    with K.when(x > 0):
        paid[1] = 5.0
    return paid.sum()


def vector_element(x):
    paid = K.Vector([x, x])
    with K.when(x > 0):
        paid[1] = 5.0
    return paid.sum()


class Account:
    paid = 0.0

    def pay(self, x):
        with K.when(x > 0):
            self.paid = 5.0

    @functools.cached_property
    def rate(self):
        return 5.0


def attribute(x):
    account = Account()
    account.pay(x)
    return account.paid


def through_a_closure(x):
    paid = 0.0

    def pay():
        nonlocal paid
        paid = 5.0

    with K.when(x > 0):
        pay()
    return paid


def read_by_a_closure(x):
    def read():
        return paid

    paid = 0.0
    with K.when(x > 0):
        paid = 5.0
    return read()


def global_variable(x):
    global bonus
    with K.when(x > 0):
        bonus += 5.0
    return 0.0


def counted_in_a_loop(x):
    count = 0
    for _ in K.loop(3):
        count += 1
    return count


def lifted_out_of_a_loop(x):
    for _ in K.Table([1.0, 2.0]):
        x = x * 2
    return x


def carried_to_the_next_pass(x):
    total, weight = K.Var(0.0), 1.0
    for _ in K.loop(3):
        total.value += weight
        weight *= 0.5
    return total.value


def in_a_loops_condition(x):
    count = 0
    for _ in K.while_any(lambda: x > count, limit=9):
        count = 1
    return x


def returned_early(x):
    with K.when(x > 0):
        return 5.0
    return 0.0


def continued(x):
    total = K.Var(0.0)
    for k in range(3):
        with K.when(x > k):
            continue
        total.value += 1.0
    return total.value


def broken_off(x):
    total = K.Var(0.0)
    for k in range(3):
        with K.when(x > k):
            total.value += 1.0
            break
    return total.value


@contextlib.contextmanager
def positive(x):
    with K.when(x > 0):
        yield


def in_a_block_of_ones_own(x):
    paid = 0.0
    with positive(x):
        paid = 5.0
    return paid


def enumerated(x):
    total = K.Var(0.0)
    for k, row in enumerate(K.Table([1.0, 2.0])):
        total.value += k * row
    return total.value


def summed(x):
    return sum(x for _ in K.loop(3))


def gathered(x):
    return len([x for _ in K.loop(3)])


def traced(function):
    def kernel(values):
        values[K.index()] = function(values[K.index()])

    return kernel


@pytest.mark.parametrize(
    "function",
    [
        *(constant, earlier_traced_value, first_assigned_inside, never_true, list_element, appended, array_element),
        *(vector_element, attribute, through_a_closure, read_by_a_closure, global_variable, counted_in_a_loop),
        *(lifted_out_of_a_loop, carried_to_the_next_pass, in_a_loops_condition, returned_early, continued, broken_off),
        *(in_a_block_of_ones_own, enumerated, summed, gathered),
    ],
)
def test_a_change_that_would_hold_everywhere_is_refused(function):
    with pytest.raises(AbreastError, match=r"test_side_effects.py:\d+: .*K.Var"):
        K.Kernel(traced(function)).trace(1, np.zeros(1, np.float32))


def test_a_function_without_a_source_file_is_checked_too():
    scope = {"K": K}
    exec("def f(x):\n paid = 0.0\n with K.when(x > 0):\n  paid = 5.0\n return paid", scope)
    with pytest.raises(AbreastError, match="`paid`"):
        K.Kernel(traced(scope["f"])).trace(1, np.zeros(1, np.float32))


LEDGER = """
class Plain:
    paid = 0.0
class Slotted:
    __slots__ = ("paid",)
def pay():
    global paid
    paid += 1
paid = 0.0
"""


@pytest.mark.parametrize(
    ("before", "inside", "after"),
    [
        ("own = ledger.Plain()", "own.paid = 5.0", "own.paid"),
        ("own = ledger.Slotted()", "own.paid = 5.0", "own.paid"),
        ("own = ledger.Plain()", "type(own).paid = 5.0", "own.paid"),
        ("pass", "ledger.Plain.paid = 5.0", "ledger.Plain.paid"),
        ("pass", "ledger.paid = 5.0", "ledger.paid"),
        ("pass", "ledger.pay()", "ledger.paid"),
        ("pass", "f.paid = 5.0", "f.paid"),
        ("own = collections.deque([0.0])", "own.appendleft(5.0)", "own[0]"),
        ("own = iter([0.0, 5.0])", "next(own)", "next(own)"),
        ("own = itertools.count()", "next(own)", "next(own)"),
        ("own = lambda: 0.0", "own = lambda: 5.0", "own()"),
        ("pass", "own = np.ones(2)", "own[0]"),
        ("own = K.Var([0.0, 0.0])", "own.value[0] = 5.0", "own.value[0]"),
        ("own = K.Var(K.Vector([x, x]))", "own.value[:1] += 5.0", "own.value[0]"),
    ],
)
def test_other_places_that_hold_a_variable_are_watched(before, inside, after):
    ledger = types.ModuleType("ledger")
    exec(LEDGER, vars(ledger))
    scope = globals() | {"ledger": ledger, "collections": collections, "itertools": itertools}
    exec(f"def f(x):\n {before}\n with K.when(x > 0):\n  {inside}\n return {after}", scope)
    with pytest.raises(AbreastError, match=r"K\.Var"):
        K.Kernel(traced(scope["f"])).trace(1, np.zeros(1, np.float32))


def test_assigning_into_a_copy_of_a_batchs_row_is_refused():
    def kernel(batch):
        batch[K.index()][1] = 5.0

    with pytest.raises(AbreastError, match=r"batch\[i, k\]"):
        K.Kernel(kernel).trace(1, K.Batch(1, (2,), K.float32, K.Cpu()))


def test_variables_that_nothing_sees_afterwards_may_change():
    def temporaries(x):
        total, scale, account, rows = K.Var(0.0), 1.0, Account(), [1.0, 2.0]
        for k in range(2):
            with K.when(x > k):
                scale = account.rate
                parts = [scale * row for row in rows]
                for k, part in enumerate(parts):
                    total.value += k * part
        for k in K.loop(3):
            scale = 2.0
            with K.when(x > 1), K.when(k > 0):
                for row in K.Table(rows):
                    total.value += scale * row
        with K.when(True):
            scale = 3.0
        with K.when(x < 0):
            total.value = -1.0
        return scale * total.value + account.rate

    values = np.array([-1.0, 0.5, 2.0], np.float32)
    K.Kernel(traced(temporaries)).launch(3, values)
    assert values.tolist() == [2.0, 35.0, 101.0]

"""Random programs, run by the compiler and by NumPy."""

import contextlib
import operator
import random

import numpy as np
import pytest
from sampling import a_few

from abreast import kernel as K
from abreast.kernel.compiler import live_ranges

COUNT = 53  # leaves the last group partly filled at every width


class Traced:
    """The vocabulary of a random program, in the kernel language."""

    where, minimum, maximum, sqrt, sin, tanh, atan2 = map(
        staticmethod, (K.where, K.minimum, K.maximum, K.sqrt, K.sin, K.tanh, K.atan2)
    )
    var, when = K.Var, staticmethod(K.when)

    @staticmethod
    def repeat(times, body):
        for k in K.loop(times):
            body(k)

    @staticmethod
    def memory(values):
        scratch = K.Scratch(len(values), values[0].dtype)
        for k, value in enumerate(values):
            scratch[k] = value
        return scratch.__getitem__, scratch.__setitem__


class Eager:
    """The same on NumPy arrays, with an explicit mask."""

    where, minimum, maximum, sqrt, sin, tanh, atan2 = (
        np.where,
        np.minimum,
        np.maximum,
        np.sqrt,
        np.sin,
        np.tanh,
        np.atan2,
    )
    where = staticmethod(where)

    def __init__(self):
        self.mask = np.ones(COUNT, bool)

    def var(self, initial):
        eager = self

        class Var:
            def __setattr__(self, name, new):
                self.__dict__[name] = np.where(eager.mask, new, self.__dict__.get(name, new))

        variable = Var()
        variable.value = initial
        return variable

    @contextlib.contextmanager
    def when(self, condition):
        outer, self.mask = self.mask, self.mask & condition
        yield
        self.mask = outer

    def repeat(self, times, body):
        for k in range(int(np.max(times))):
            with self.when(k < times):
                body(np.int32(k))

    def memory(self, values):
        cells, worlds = np.array(values), np.arange(COUNT)

        def store(index, value):
            cells[index, worlds] = np.where(self.mask, value, cells[index, worlds])

        return lambda index: cells[index, worlds], store


def real_expression(x, pick, pool):
    a, b, c = (pick.choice(pool) for _ in range(3))
    constant = pick.choice([0.0, 1.0, -1.0, 0.5, -2.25])
    return (
        a
        + pick.choice(
            [
                lambda: x.sin(a * b + c),
                lambda: x.tanh(-a * constant - (-b)),
                lambda: x.tanh(constant - a * -b) - a,
                lambda: x.sin(-(a * b) - c * constant),
                lambda: b / (1.0 + c**2) - a,
                lambda: x.sqrt(abs(b) + 0.5) - a,
                lambda: x.minimum(b, constant) - x.maximum(a, c),
                lambda: x.atan2(b, 1.0 + c * c),
                lambda: (b - b) * c + (0.0 - a),
            ]
        )()
    )


def integer_expression(x, pick, pool):
    a, b, c = (pick.choice(pool) for _ in range(3))
    binary = pick.choice(
        [
            operator.add,
            operator.sub,
            operator.mul,
            operator.and_,
            operator.or_,
            operator.xor,
            operator.floordiv,
            operator.mod,
        ]
    )
    return pick.choice(
        [
            lambda: binary(a, b) ^ c,
            lambda: binary(a, pick.choice([0, 1, 2, 7, 16, 1000])) + b,
            lambda: binary(a, b % 5) - c,
            lambda: (a << (b & 31)) | (c >> pick.randrange(32)),
            lambda: x.where((a < b) ^ ~(b >= c), -a, ~c),
            lambda: x.minimum(a, b) + abs(c),
        ]
    )()


def program(x, seed, expression, inputs, keys):
    """Branches and indices come from the integer `keys`, so that rounding cannot flip one."""
    variables = [x.var(value) for value in inputs]
    load, store = x.memory(inputs)

    def block(seed, depth, values, keys):
        pick, values = random.Random(seed), list(values)
        for _ in range(7):
            choice, key, inner = pick.random(), pick.choice(keys), pick.random()
            if choice < 0.45:
                values.append(expression(x, pick, [*values, pick.choice(variables).value]) + inputs[0])
            elif choice < 0.62:
                pick.choice(variables).value = values[-1]
            elif choice < 0.69:
                store(pick.choice([key % 4, 2]), values[-1])
            elif choice < 0.76:
                values.append(load(pick.choice([key % 4, 1])))
            elif depth < 3 and choice < 0.88:
                with x.when(key % pick.choice([2, 3, 19]) == 0):
                    block(inner, depth + 1, values, keys)
            elif depth < 2:
                times = pick.choice([2, key % 3])
                x.repeat(times, lambda k, inner=inner, key=key: block(inner, depth + 1, values, [*keys, key + k]))
        pick.choice(variables).value = values[-1]

    for part in range(3):
        block(3 * seed + part, 0, inputs, keys)
    return [variable.value for variable in variables] + [load(k) for k in range(4)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32"])
@pytest.mark.parametrize("seed", a_few(range(6), 3))
def test_matches_numpy(run, seed, dtype):
    assert_matches_numpy(run, seed, dtype)


@pytest.mark.parametrize("device", ["emulated_gpu", "cuda"], indirect=True)
@pytest.mark.parametrize(("dtype", "register_bytes"), [("float32", 8), ("float32", 40), ("float64", 48)])
@pytest.mark.parametrize("seed", a_few(range(6, 14), 2))
def test_a_gpu_with_few_registers_keeps_values_in_memory(run, seed, dtype, register_bytes, monkeypatch):
    made, make = [], live_ranges.LiveRanges.__init__
    monkeypatch.setattr(live_ranges, "_REGISTER_BYTES", register_bytes)
    monkeypatch.setattr(live_ranges.LiveRanges, "__init__", lambda *args: make(*args) or made.append(args[0].vectors))
    assert_matches_numpy(run, seed, dtype)
    assert max(made) > 0


def assert_matches_numpy(run, seed, dtype):
    rng = np.random.default_rng(seed)
    if dtype.startswith("float"):
        expression, inputs = real_expression, rng.uniform(-1, 1, (4, COUNT)).astype(dtype)
    else:
        expression, inputs = integer_expression, rng.integers(0, 2**32, (4, COUNT)).astype(dtype)
        inputs[:, :6] = np.array([0, 1, -1, -(2**31), 2**31 - 1, 5]).astype(dtype)[rng.integers(0, 6, (4, 6))]
    keys = rng.integers(0, 1000, (2, COUNT), dtype=np.int32)

    def compiled(inputs, keys, out):
        i = K.index()
        results = program(Traced, seed, expression, [inputs[k, i] for k in range(4)], [keys[0, i], keys[1, i]])
        for k, result in enumerate(results):
            out[i, k] = result

    real = "float64" if dtype == "float64" else "float32"
    *_, out = run(compiled, COUNT, inputs, keys, np.full((COUNT, 8), 77, dtype), dtype=real)
    with np.errstate(all="ignore"):
        expected = np.array(program(Eager(), seed, expression, list(inputs), list(keys))).T
    tolerance = {"float32": 2e-4, "float64": 1e-11}.get(dtype, 0)
    np.testing.assert_allclose(out, expected, rtol=tolerance, atol=tolerance)

"""Traced vectors do what NumPy's arrays do."""

import numpy as np
import pytest

from abreast import AbreastError, kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.vector import read_only

WEIGHTS = np.array([0.5, -1.0, 2.0, 0.0])
MATRIX = np.arange(12.0).reshape(3, 4)


def changed_copy(a, b):
    own = a.copy()
    own[1], own[2:] = b[0], 0.0
    own[:2] += b[2:]
    total = np.zeros(4)
    total += own
    return total


# Each is run on NumPy's arrays, and traced. `a` and `b` have four elements.
OF_VECTORS = """
    a * 2; 2 * a; a + b; a - 1; 1 - a; a / b; 2 / a; -a; abs(a); a ** 2; abs(a) ** 1.5; abs(a) ** 0.5; 2 ** a; a % 0.3
    a * WEIGHTS; WEIGHTS - a; a + [1, 2, 3, 4]; (1, 2, 3, 4) + a; a * b[0]; b[0] / a; b[0] * WEIGHTS; a[0] / WEIGHTS[:3]
    a > 0; b[0] < a; (a > 0) & ~(b > 0); (b[0] > 0) | (a > 0); (a > 0) * b; a[1:] - b[:-1]; a[::-1]; a[-1]; a[[2, 0]]
    a[WEIGHTS > 0]; a[:, None] * b; a @ b; MATRIX @ a; a[:3] @ MATRIX; a.dot(b); np.dot(a, WEIGHTS); np.outer(a, b).T
    a.sum(); a.mean(); a.min(); a.max(); a.prod(); a.std(); a.var(); a.clip(-0.2, 0.3); a.argmax(); a.reshape(2, 2).sum(0)
    np.sum(a); np.mean(a); np.max(a); np.min(a); np.std(a); np.ptp(a); np.argmin(a); np.cumsum(a); np.diff(a); sum(a)
    np.any(a > 0.5); np.all(a > -0.5); (a > 0).sum(); (a > 0).mean(); (a > 0).any(); np.count_nonzero(a > 0)
    np.linalg.norm(a); np.linalg.norm(a, 1); np.linalg.norm(a, np.inf); np.linalg.norm(a.reshape(2, 2), axis=1)
    np.square(a); np.abs(a); np.sqrt(abs(a)); np.exp(a); np.log(abs(a)); np.log1p(abs(a)); np.tanh(a); np.sign(a)
    np.sin(a); np.cos(a[0]); np.arctan2(a, b); np.arctan(a); np.arccos(a); np.hypot(a, b); np.degrees(a); np.ceil(a)
    np.sinh(a); np.cosh(a); np.log10(abs(a)); np.round(a, 1); np.isnan(a); np.isfinite(a); np.logical_and(a > 0, b > 0)
    np.clip(a, -0.2, 0.3); np.clip(a, None, b); np.clip(a[0], -0.2, 0.3); np.maximum(a, 0); np.minimum(a[0], b)
    np.where(a > 0, a, 0.0); np.where(a[0] > 0, a, b); np.where(WEIGHTS > 0, a, b); np.where(a[0] > 0, 1.0, 2.0)
    np.concatenate([a, b, [1.0]]) * 2; np.stack([a, b]).mean(axis=0); np.hstack([a[0], b]); np.roll(a, 1); np.flip(a)
    np.cross(a[:3], b[1:]); np.zeros_like(a) + b; np.array(a) * 2; np.array([a[0], b[1]]).sum(); (a > 0).astype(float)
    np.sum([a[0], b[0]]); np.tile(a, 2); np.take(a, [1, 3]); a[(a[0] > 0).astype(np.int32)]; changed_copy(a, b)
    np.append(a, b[0]); len(a) + a.size + a.shape[0]; [*a[:2], *b[2:]]; np.average(a); np.power(a, 3)
    a[np.argmax(a) - 4]; np.take(np.outer(a, b), 5); np.take(np.outer(a, b), np.argmax(a), 1); np.take(a, np.argmin(b))
    np.argmax(np.outer(a, b), axis=0); np.outer(a, b).argmin(1); np.mean([a[0], b[1]]); np.std([a[0], b[1], b[2]])
    np.exp(np.array([a[0], b[1]])); np.array(a).mean(); np.trunc(3 * a); np.fmod(a, 0.3); np.fmax(a, b); np.fmin(a, 0)
    np.heaviside(a, 0.5); np.logaddexp(a, b); np.arctanh(a); np.vdot(a, b); np.allclose(a, b, atol=1.0)
    np.interp(a, [-0.5, 0, 0.4], [1, -2, 3]); np.interp(a[0], [0, 1], b[:2]); np.select([a > 0, b > 0], [a, b], 2.0)
"""
# Here they have three, and are traced as a position is.
OF_POSITIONS = """
    a * b; a + 1; 1 - a; a - [1, 2, 3]; a / b; a * WEIGHTS[:3]; WEIGHTS[:3] - a; a ** 2; abs(a); a[:2] * 2; a[:2] - b[:2]
    a @ b; a - b[::-1]; b[::-1] * a; np.linalg.norm(a - b); np.exp(a); np.clip(a, 0, 0.5); np.sum(np.square(a)); np.max(a)
    np.concatenate([a, b]) * 2; np.cross(a, b); np.dot(a, b); np.where(a[0] > 0, a, b); np.mean(a)
"""


def traced_results(run, function, rows, width):
    def kernel(rows, out):
        i = K.index()
        results = function(*(read_only([rows[i, side, k] for k in range(rows_width)]) for side in range(2)))
        results = leaves([own.tolist() if isinstance(own, np.ndarray) else own for own in results])
        assert len(results) == width
        for k, own in enumerate(results):
            out[i, k] = own

    rows_width = rows.shape[2]
    return run(kernel, len(rows), rows, np.full((len(rows), width), np.inf, np.float32))[1]


@pytest.mark.parametrize(("text", "length"), [(OF_VECTORS, 4), (OF_POSITIONS, 3)], ids=["vectors", "positions"])
@pytest.mark.parametrize("device", [8, "cuda"], indirect=True)
def test_expressions_agree_with_numpy(run, rng, text, length):
    expressions = [own.strip() for own in text.strip().replace("\n", ";").split(";")]

    def evaluate(a, b):
        return [eval(own, globals(), {"a": a, "b": b}) for own in expressions]

    rows = rng.uniform(-1, 1, (11, 2, length)).astype(np.float32)
    expected = [[np.ravel(own) for own in evaluate(*row.astype(float))] for row in rows]
    names = np.repeat(expressions, [len(own) for own in expected[0]])
    function = evaluate if length == 4 else lambda a, b: evaluate(Vec3(*a), Vec3(*b))
    got = traced_results(run, function, rows, len(names))
    right = np.isclose(got, [np.concatenate(own) for own in expected], rtol=1e-4, atol=1e-5)
    assert right.all(), set(names[~right.all(0)])


@pytest.mark.parametrize("device", [8], indirect=True)
def test_the_languages_own_functions_variables_and_rotations_take_vectors(run, rng):
    turn = Mat3(Vec3(0.0, 1.0, 0.0), Vec3(-1.0, 0.0, 0.0))

    def function(a, b):
        total = K.Var(a)
        for _ in K.loop(2):
            total.value += b
        slope = K.gradient(lambda x: (x**2).sum(), a)[1]
        plain = K.exp(a), K.clip(a, high=0.1), K.where(a > 0, a, b), K.maximum(0.0, a), *K.sincos(a)
        return *plain, total.value, slope * 2, turn @ a[:3], a[:3] @ turn, turn.apply(a[1:]), Quat(*a) * 2

    def expected(a, b):
        plain = np.exp(a), np.minimum(a, 0.1), np.where(a > 0, a, b), np.maximum(a, 0), np.sin(a), np.cos(a)
        return np.r_[*plain, a + 2 * b, 4 * a, -a[1], a[0], a[2], a[1], -a[0], a[2], -a[2], a[1], a[3], 2 * a]

    rows = rng.uniform(-1, 1, (5, 2, 4)).astype(np.float32)
    np.testing.assert_allclose(traced_results(run, function, rows, 45), [expected(*row) for row in rows], atol=1e-5)


def test_a_list_is_extended_by_a_vector():
    def gather(x):
        values = [x[0], x[1]]
        values += read_only([x[1], x[2]])
        values += Vec3(x[0])
        assert type(values) is list and len(values) == 7

    K.Kernel(gather).trace(1, np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda a: a + a[:2], r"\[\*a, \*b\]"),
        (lambda a: a + (0.0,), r"\[\*a, \*b\]"),  # noqa: RUF005
        (lambda a: a.__setitem__(0, 1.0), "copy"),
        (lambda a: 1 if a > 0 else 0, "K.where"),
        (lambda a: a[a > 0], "K.where"),
        (lambda a: np.sort(a), "K.where"),
        (lambda a: np.cbrt(a), "cbrt"),
    ],
)
def test_what_cannot_be_traced_is_refused(mistake, remedy):
    with pytest.raises(AbreastError, match=remedy):
        K.Kernel(lambda x: mistake(read_only([x[0], x[1], x[2]]))).trace(1, np.zeros(3, np.float32))

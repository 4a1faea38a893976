import math

import numpy as np
import pytest

from abreast import kernel as K
from abreast.kernel.lang.random import threefry

SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40, 1e-30, 88.0, -100.0]

UNARY = {
    "sin": lambda rng: np.r_[rng.uniform(-7, 7, 500), rng.uniform(-1e6, 1e6, 200)],
    "cos": lambda rng: np.r_[rng.uniform(-7, 7, 500), rng.uniform(-1e6, 1e6, 200)],
    "tan": lambda rng: rng.uniform(-7, 7, 700),
    "exp": lambda rng: np.r_[rng.uniform(-80, 80, 500), rng.uniform(-800, 800, 200)],
    "expm1": lambda rng: rng.normal(size=700) * 10.0 ** rng.uniform(-8, 1, 700),
    "tanh": lambda rng: rng.normal(size=700) * 10.0 ** rng.uniform(-8, 2, 700),
    "log": lambda rng: np.r_[10.0 ** rng.uniform(-44, 38, 500), rng.uniform(0.5, 2, 200)],
    "sqrt": lambda rng: rng.uniform(0, 100, 700),
    "asin": lambda rng: rng.uniform(-1, 1, 700),
    "acos": lambda rng: rng.uniform(-1, 1, 700),
    "floor": lambda rng: rng.uniform(-9, 9, 700),
    "rint": lambda rng: rng.integers(-20, 20, 700) / 4,
    "sign": lambda rng: rng.normal(size=700),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_within_a_few_ulps_of_numpy(run, rng, dtype):
    x = np.array([np.r_[sample(rng), SPECIAL] for sample in UNARY.values()], dtype)

    def evaluate(x, out):
        for k, name in enumerate(UNARY):
            out[k, K.index()] = getattr(K, name)(x[k, K.index()])

    _, out = run(evaluate, x.shape[1], x, np.full_like(x, 77), dtype=dtype)
    info = np.finfo(dtype)
    for k, name in enumerate(UNARY):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x[k].astype(float)).astype(dtype)
        np.testing.assert_allclose(out[k], expected, rtol=4 * info.eps, atol=2 * info.smallest_subnormal, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_arguments(run, rng, dtype):
    a = np.r_[rng.normal(size=500), np.repeat(SPECIAL[:7], 7)].astype(dtype)
    b = np.r_[rng.normal(size=500), np.tile(SPECIAL[:7], 7)].astype(dtype)

    def evaluate(a, b, out):
        i = K.index()
        for k, function in enumerate([K.atan2, K.minimum, K.maximum, K.copysign]):
            out[k, i] = function(a[i], b[i])
        out[4, i] = K.power(abs(a[i]), b[i])
        out[5, i] = K.clip(a[i], -0.5, 0.25)

    *_, out = run(evaluate, len(a), a, b, np.full((6, len(a)), 77, dtype), dtype=dtype)
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(out[0], np.atan2(a, b), rtol=4 * eps)
    np.testing.assert_array_equal(
        out[[1, 2, 3, 5]], [np.minimum(a, b), np.maximum(a, b), np.copysign(a, b), a.clip(-0.5, 0.25)]
    )
    np.testing.assert_allclose(out[4, :500], abs(a[:500]) ** b[:500], rtol=30 * eps)


def test_functions_take_plain_numbers():
    assert K.sincos(0.3) == pytest.approx([math.sin(0.3), math.cos(0.3)])
    assert (K.minimum(2.0, 1.0), K.clip(5.0, 0.0, 2.0), K.power(2, 3), K.atan2(0.0, -1.0)) == (1.0, 2.0, 8.0, math.pi)
    assert math.isnan(K.sqrt(-1.0))


def test_threefry_gives_the_published_answers(run):
    # The known-answer vectors of Random123: counter, key, result.
    vectors = np.array(
        [
            [0, 0, 0, 0, 0x6B200159, 0x99BA4EFE],
            [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
        ],
        np.uint32,
    )

    def encrypt(given, out):
        i = K.index()
        out[i, 0], out[i, 1] = threefry((given[i, 2], given[i, 3]), (given[i, 0], given[i, 1]))

    _, out = run(encrypt, 3, vectors, np.zeros((3, 2), np.uint32))
    np.testing.assert_array_equal(out, vectors[:, 4:])


def test_draws_follow_their_laws_and_depend_only_on_their_keys(run):
    def draw(seed, step, out):
        i = K.index()
        random = K.Random(seed, i, step)
        for k in K.loop(2):
            out[i, k] = random.uniform(-1.0, 3.0)
        out[i, 2], out[i, 3] = random.uniforms(2)
        out[i, 4], out[i, 5] = random.normal(1.0, 2.0), random.integer(5)

    def sample(count, seed, step):
        return run(draw, count, seed, step, np.zeros((count, 6), np.float32))[0]

    draws = sample(4001, 1, 0)
    np.testing.assert_allclose(draws.mean(0), [1, 1, 0.5, 0.5, 1, 2], atol=0.1)
    np.testing.assert_allclose(draws.var(0), [4 / 3, 4 / 3, 1 / 12, 1 / 12, 4, 2], rtol=0.08)
    assert set(draws[:, 5]) == {0, 1, 2, 3, 4}
    together = np.c_[draws, sample(4001, 2, 0), sample(4001, 1, 1), np.roll(draws, 1, axis=0)]
    assert abs(np.corrcoef(together.T) - np.eye(24)).max() < 0.07
    np.testing.assert_array_equal(sample(5, 1, 0), draws[:5])

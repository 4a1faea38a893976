import numpy as np
import pytest

import abreast as ab
from abreast import kernel as K

FUNCTIONS = [
    lambda a, b, c: K.sin(a * b) - K.exp(c) / (2.0 + a * a) + K.tan(0.3 * K.cos(c)),
    lambda a, b, c: K.atan2(a, b) * abs(c) + K.acos(K.tanh(a)) - K.asin(0.5 * K.sin(b)),
    lambda a, b, c: K.where(a > b, K.sqrt(c * c + 1.0), K.log(2.0 + K.tanh(b))) * K.expm1(-a),
    lambda a, b, c: K.power(1.0 + a * a, b) + K.minimum(a, c) ** 3 - K.copysign(b, c) + K.clip(a, -0.5, 0.5) + b % 0.7,
    lambda a, b, c: 3.0,
]


def function(x):
    return [own(*x) for own in FUNCTIONS]


def differences(function, point):
    return np.transpose(
        [np.subtract(function(point + step), function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    )


def traced(function, points):
    return K.Rowwise(function, {"x": points.shape[1]}, dtype="float64")(points)


def test_both_modes_agree_with_finite_differences(rng):
    def both(x):
        linearised = K.Linearised(function, x)
        columns, rows = (
            [linearised.forward(unit) for unit in np.eye(3).tolist()],
            map(linearised.reverse, np.eye(5).tolist()),
        )
        return list(zip(*columns, strict=True)), list(rows), K.jacobian(function, x)[1]

    points = np.r_[rng.normal(size=(36, 3)), [[0.8, -0.8, 1.0]]]  # atan2 has a seam at the last.
    for point, found in zip(points, traced(both, points).reshape(37, 3, 5, 3), strict=True):
        np.testing.assert_allclose(found, [differences(function, point)] * 3, atol=2e-6)


def test_derivatives_nest_and_stop(rng):
    def hessian(x):
        return K.jacobian(
            lambda y: K.gradient(lambda z: K.sin(z[0] * z[1]) + K.exp(z[1]) * K.stop_gradient(z[0]), y)[1], x
        )[1]

    points = rng.normal(size=(5, 2))
    (a, b), found = points.T, traced(hessian, points)
    mixed = np.cos(a * b) - a * b * np.sin(a * b)
    np.testing.assert_allclose(
        found.T, [-b * b * np.sin(a * b), mixed, mixed, -a * a * np.sin(a * b) + a * np.exp(b)], atol=1e-12
    )


def test_a_power_has_a_slope_at_zero():
    assert traced(lambda x: K.gradient(lambda y: K.power(y[0], 2.5), x)[1], np.array([[0.0], [4.0]])) == pytest.approx(
        np.c_[[0, 20]]
    )


def through_a_loop(x):
    total = K.Var(0.0)
    for _ in K.loop(3):
        total.value += x[0]
    return total.value


@pytest.mark.parametrize(
    ("refused", "cause"),
    [
        (through_a_loop, "K.Var"),
        (lambda x: K.Table(x)[K.lane() % 2], "array"),
        (lambda x: K.lane_sum(x[0]), "across lanes"),
        (list, "one number"),
    ],
)
def test_what_has_no_derivative_is_refused(refused, cause):
    with pytest.raises(ab.AbreastError, match=cause):
        traced(lambda x: K.gradient(refused, x), np.ones((2, 2)))


def test_a_loop_that_the_inputs_do_not_reach_is_no_obstacle():
    found = traced(
        lambda x: K.gradient(lambda y: y[1] * through_a_loop(K.stop_gradient(y)), x)[1], np.array([[2.0, 5.0]])
    )
    assert found.tolist() == [[0.0, 6.0]]

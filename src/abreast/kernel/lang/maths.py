"""Elementary functions, written in the language so that they run on every lane and target.

Each also takes plain numbers, and then returns one; or vectors, element by element.
The series are Taylor's, on ranges narrow enough that the
first term left out is below rounding.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from abreast.kernel.lang import dtypes
from abreast.kernel.lang.value import Scalar, Value, apply, unify, where
from abreast.kernel.lang.vector import elementwise

_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722962")
_LOG_TWO = Fraction("0.6931471805599453094172321214581765680755001343602552541206800095")


def _traced_or(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give the function floats of one type if any argument is traced. Otherwise ask `plain`."""

    def decorate(traced: Callable[..., Any]) -> Callable[..., Any]:
        @elementwise
        @functools.wraps(traced)
        def function(*args: Scalar) -> Any:
            if not any(isinstance(arg, Value) for arg in args):
                with np.errstate(all="ignore"):
                    return np.asarray(plain(*args), float).tolist()
            nodes = unify(*args) if len(args) == 2 else args
            return traced(*[node if node.dtype.kind == "f" else node.astype(node.region.graph.real) for node in nodes])

        return function

    return decorate


def _sloped(slopes: Callable[..., Sequence[Scalar]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The derivatives, from the result and the arguments. Those of the series would be dearer, and wrong at seams."""

    def decorate(traced: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(traced)
        def function(*args: Value) -> Scalar:
            result, graph = traced(*args), args[0].region.graph
            if not graph.differentiating:
                return result
            given: list[tuple[Value, Scalar]] = []
            result = graph.with_slopes(result, given)
            given += zip(args, slopes(result, *args), strict=True)
            return result

        return function

    return decorate


def _by_precision(x: Value, single: Any, double: Any) -> Any:
    return single if x.dtype is dtypes.float32 else double


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Horner's rule; the constant term comes first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _less_multiple(x: Value, count: Scalar, constant: Fraction, pieces: int) -> Scalar:
    """x − count·constant, with the constant in several pieces so that the difference keeps its digits."""
    for _ in range(pieces):
        piece = float(_by_precision(x, np.float32, np.float64)(float(constant)))
        x = x - count * piece
        constant -= Fraction(piece)
    return x


@elementwise
def minimum(a: Scalar, b: Scalar) -> Scalar:
    """The lesser, or NaN if either is."""
    if not isinstance(a, Value):
        a, b = b, a
    lesser = where(b < a, b, a)
    return where(b != b, b, lesser)


@elementwise
def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The greater, or NaN if either is."""
    if not isinstance(a, Value):
        a, b = b, a
    greater = where(b > a, b, a)
    return where(b != b, b, greater)


@elementwise
def clip(x: Scalar, low: Scalar | None = None, high: Scalar | None = None) -> Scalar:
    """`x` within its bounds, either of which may be `None`. A NaN in `x` stays."""
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


@elementwise
def sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, where(x < 0, -1, x))


@elementwise
def isfinite(x: Scalar) -> Scalar:
    return abs(x) < math.inf if isinstance(x, Value) else np.isfinite(x)


@_traced_or(np.sqrt)
def sqrt(x: Scalar) -> Scalar:
    return apply("sqrt", x)


@_traced_or(np.floor)
def floor(x: Scalar) -> Scalar:
    return apply("floor", x)


@_traced_or(np.rint)
def rint(x: Scalar) -> Scalar:
    """The nearest whole number; halves go to the even one."""
    return apply("rint", x)


@_traced_or(np.copysign)
def copysign(magnitude: Scalar, signed: Scalar) -> Scalar:
    return apply("copysign", magnitude, signed)


def sincos(x: Scalar) -> tuple[Scalar, Scalar]:
    """Both at the price of one. Accurate for |x| up to 1e6."""
    return (sin(x), cos(x)) if isinstance(x, (tuple, list, np.ndarray)) else _sincos(x)


@_traced_or(lambda x: (np.sin(x), np.cos(x)))
def _sincos(x: Scalar) -> tuple[Scalar, Scalar]:
    quarters = rint(x * (2 / math.pi))
    rest = _less_multiple(x, quarters, _HALF_PI, 3)
    square, terms = rest * rest, _by_precision(x, 4, 8)
    odd = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms + 1)]
    sine = rest + rest * square * _polynomial(square, odd)
    cosine = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)])
    quadrant = quarters.astype(dtypes.int32)
    swapped = (quadrant & 1) != 0
    sine, cosine = where(swapped, cosine, sine), where(swapped, -sine, cosine)
    opposite = (quadrant & 2) != 0
    sine, cosine = where(opposite, -sine, sine), where(opposite, -cosine, cosine)
    if (graph := x.region.graph).differentiating:
        sine, cosine = graph.with_slopes(sine, []), graph.with_slopes(cosine, [])
        graph.slopes |= {sine.number: [(x, cosine)], cosine.number: [(x, -sine)]}
    return sine, cosine


@elementwise
def sin(x: Scalar) -> Scalar:
    return sincos(x)[0]


@elementwise
def cos(x: Scalar) -> Scalar:
    return sincos(x)[1]


@elementwise
def tan(x: Scalar) -> Scalar:
    sine, cosine = sincos(x)
    return sine / cosine


def _times_power_of_two(x: Value, exponent: Value) -> Scalar:
    """In two halves, so that the result may overflow or be subnormal though neither factor is."""
    half = exponent >> 1
    for part in (half, exponent - half):
        x = x * x.region.graph.pure("power_of_two", x.dtype, (part,))
    return x


def _exponential_parts(x: Value) -> tuple[Value, Scalar]:
    """n and r with exp(x) = 2ⁿ (1 + r)."""
    x = clip(x, *_by_precision(x, (-105.0, 89.0), (-746.0, 710.0)))
    twos = rint(x * (1 / math.log(2)))
    rest = _less_multiple(x, twos, _LOG_TWO, 2)
    series = [1 / math.factorial(k) for k in range(2, _by_precision(x, 8, 14))]
    return twos.astype(dtypes.int32), rest + rest * rest * _polynomial(rest, series)


@_traced_or(np.exp)
@_sloped(lambda y, x: [y])
def exp(x: Scalar) -> Scalar:
    twos, rest = _exponential_parts(x)
    return _times_power_of_two(1.0 + rest, twos)


@_traced_or(np.expm1)
@_sloped(lambda y, x: [y + 1.0])
def expm1(x: Scalar) -> Scalar:
    """exp(x) − 1, with all its digits near zero."""
    twos, rest = _exponential_parts(x)
    return where(twos == 0, rest, _times_power_of_two(1.0 + rest, twos) - 1.0)


@_traced_or(np.tanh)
def tanh(x: Scalar) -> Scalar:
    grown = expm1(2.0 * clip(x, -20.0, 20.0))
    return grown / (grown + 2.0)


@_traced_or(np.log)
@_sloped(lambda y, x: [1.0 / x])
def log(x: Scalar) -> Scalar:
    # Scaling first gives a subnormal a true exponent.
    tiny = x < 2.0**-60
    scaled = where(tiny, x * 2.0**60, x)
    twos = x.region.graph.pure("exponent", dtypes.int32, (scaled,))
    mantissa = _times_power_of_two(scaled, -twos)
    high = mantissa > math.sqrt(2)
    mantissa = where(high, 0.5 * mantissa, mantissa)
    twos = (twos + high - where(tiny, 60, 0)).astype(x.dtype)
    # log m = 2 artanh((m − 1) / (m + 1))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(_by_precision(x, 5, 11))])
    finite = ratio * series + twos * math.log(2)
    return where(x > 0, where(x < math.inf, finite, x), where(x == 0, -math.inf, math.nan))


@_traced_or(np.float_power)
def power(base: Scalar, exponent: Scalar) -> Scalar:
    """For a base that is not negative. A constant whole exponent takes any base."""
    if exponent.op == "constant" and exponent.data.is_integer():
        return base**exponent.data
    return _sloped(lambda y, x, n: [n * _power(x, n - 1.0), y * log(where(x > 0, x, 1.0))])(_power)(base, exponent)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    return where(exponent == 0, 1.0, exp(exponent * log(base)))


@_traced_or(np.arctan2)
@_sloped(lambda angle, y, x: [own / clip(x * x + y * y, 1e-36) for own in (x, -y)])
def atan2(y: Scalar, x: Scalar) -> Scalar:
    steep = abs(y) > abs(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    ratio = where(small == large, (small != 0).astype(x.dtype), small / large)
    upper = ratio > math.tan(math.pi / 8)
    rest = where(upper, (ratio - 1.0) / (ratio + 1.0), ratio)
    angle = rest * _polynomial(rest * rest, [(-1) ** k / (2 * k + 1) for k in range(_by_precision(x, 9, 20))])
    angle = where(upper, angle + math.pi / 4, angle)
    angle = where(steep, math.pi / 2 - angle, angle)
    return copysign(where(copysign(1.0, x) < 0, math.pi - angle, angle), y)


@elementwise
def asin(x: Scalar) -> Scalar:
    return atan2(x, sqrt((1.0 - x) * (1.0 + x)))


@elementwise
def acos(x: Scalar) -> Scalar:
    return atan2(sqrt((1.0 - x) * (1.0 + x)), x)

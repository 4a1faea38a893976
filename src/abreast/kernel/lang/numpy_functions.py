"""What NumPy's functions do with traced values. Importing this module registers them in `vector.py`'s tables."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes, maths
from abreast.kernel.lang.index_ranges import interval
from abreast.kernel.lang.records import Table
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Condition, Scalar, Value, where
from abreast.kernel.lang.vector import FUNCTIONS, UFUNCS, Vector, added_to, apply_ufunc, is_traced

T = TypeVar("T", bound=type)


def _truth(x: Scalar) -> Condition:
    return x.astype(dtypes.bool_) if isinstance(x, Value) else np.bool_(x)


def _converted(x: Scalar, dtype: Any) -> Scalar:
    """Implement `astype` for one element. Python's `float` means the kernel's float type, and `int` means int32."""
    dtype = {float: current().real, int: dtypes.int32}.get(dtype) or dtypes.as_dtype(dtype)
    return x.astype(dtype) if isinstance(x, Value) else dtype.cast(x)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if isinstance(exponent, Value):
        return maths.power(base, exponent)
    if float(exponent).is_integer():
        return base**exponent
    return maths.sqrt(base) if exponent == 0.5 else maths.power(base, exponent)


def _log1p(x: Scalar) -> Scalar:
    """Return log(1 + x). The quotient makes up for the rounding of 1 + x (Goldberg 1991)."""
    rounded = 1.0 + x
    return where((rounded == 1.0) | (x == math.inf), x, maths.log(rounded) * (x / (rounded - 1.0)))


def _trunc(x: Value) -> Scalar:
    return maths.copysign(maths.floor(abs(x)), x)


def _logaddexp(x: Value, y: Scalar) -> Scalar:
    return maths.maximum(x, y) + _log1p(maths.exp(where(x == y, 0.0, -abs(x - y))))


_SAME_NAME = "sqrt", "sin", "cos", "tan", "exp", "expm1", "log", "tanh", "floor", "rint", "sign", "copysign", "isfinite"
UFUNCS.update(
    {name: getattr(maths, name) for name in (*_SAME_NAME, "minimum", "maximum", "clip")},
    add=operator.add,
    subtract=operator.sub,
    multiply=operator.mul,
    divide=operator.truediv,
    floor_divide=operator.floordiv,
    remainder=operator.mod,
    power=_power,
    float_power=_power,
    negative=operator.neg,
    positive=operator.pos,
    conjugate=operator.pos,
    absolute=abs,
    fabs=abs,
    square=lambda x: x * x,
    reciprocal=lambda x: 1.0 / x,
    ceil=lambda x: -maths.floor(-x),
    trunc=_trunc,
    fmod=lambda x, y: maths.copysign(abs(x) % abs(y), x),
    fmin=lambda x, y: where((x < y) | (y != y), x, y),
    fmax=lambda x, y: where((x > y) | (y != y), x, y),
    heaviside=lambda x, at_zero: where(x == 0, at_zero, maths.maximum(maths.sign(x), 0.0)),
    logaddexp=_logaddexp,
    arctanh=lambda x: 0.5 * (_log1p(x) - _log1p(-x)),
    hypot=lambda x, y: maths.sqrt(x * x + y * y),
    arcsin=maths.asin,
    arccos=maths.acos,
    arctan=lambda x: maths.atan2(x, 1.0),
    arctan2=maths.atan2,
    sinh=lambda x: 0.5 * (maths.expm1(x) - maths.expm1(-x)),
    cosh=lambda x: 0.5 * (maths.exp(x) + maths.exp(-x)),
    exp2=lambda x: maths.exp(x * math.log(2)),
    log1p=_log1p,
    log2=lambda x: maths.log(x) * (1 / math.log(2)),
    log10=lambda x: maths.log(x) * (1 / math.log(10)),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == math.inf,
    less=operator.lt,
    less_equal=operator.le,
    greater=operator.gt,
    greater_equal=operator.ge,
    equal=operator.eq,
    not_equal=operator.ne,
    left_shift=operator.lshift,
    right_shift=operator.rshift,
    bitwise_and=operator.and_,
    bitwise_or=operator.or_,
    bitwise_xor=operator.xor,
    invert=lambda x: not x if isinstance(x, bool) else ~x,
    logical_and=lambda a, b: _truth(a) & _truth(b),
    logical_or=lambda a, b: _truth(a) | _truth(b),
    logical_xor=lambda a, b: _truth(a) ^ _truth(b),
    logical_not=lambda x: ~_truth(x),
    astype=_converted,
)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Implement `np.linalg.norm`: every vector norm, and the Frobenius norm of a matrix."""
    x = Vector(x)
    if ord is not None and x.ndim > 1 and not isinstance(axis, int):
        raise AbreastError("Of a traced matrix's norms, only the Frobenius norm is known. Leave ord out, or give axis.")
    if ord in (math.inf, -math.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, keepdims=keepdims)
    return np.power(np.sum(x * x if ord in (None, 2) else abs(x) ** ord, axis, keepdims=keepdims), 1 / (ord or 2))


def _argmin(x: Any, axis: int | None = None) -> Any:
    """Implement `np.argmin` as a chain of selects. The first of several equal elements wins."""
    if axis is not None and np.ndim(x) > 1:
        return Vector([_argmin(row, -1) for row in np.moveaxis(Vector(x), axis, -1)])
    least, *others = Vector(x).flat
    position: Scalar = 0
    for k, element in enumerate(others, 1):
        position = where(element < least, k, position)
        least = maths.minimum(least, element)
    return position


def _take(x: Any, index: Any, axis: int | None = None) -> Any:
    """Implement `np.take`, through a `Table` if the index is traced. A negative index counts from the end."""
    if not isinstance(index, Value):
        taken = np.asarray(x, object).take(index, axis)
        return Vector(taken) if isinstance(taken, np.ndarray) else taken
    rows = (Vector(x).ravel() if axis is None else np.moveaxis(Vector(x), axis, 0)).tolist()
    if index.dtype.kind == "i" and interval(index).low < 0:
        index = where(index < 0, index + len(rows), index)
    row = Table(rows)[index]
    return Vector(row) if isinstance(row, list) else row


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    """Implement `np.interp`: linear interpolation through the points (xp, fp), constant beyond their ends."""
    knots, values = Vector(xp).tolist(), Vector(fp).tolist()
    result = np.where(np.isnan(x), x, values[0])
    for (x0, f0), (x1, f1) in itertools.pairwise(zip(knots, values, strict=True)):
        slope = (f1 - f0) / where(x1 > x0, x1 - x0, 1.0)
        result = np.where(x >= x1, f1, np.where(x > x0, f0 + (x - x0) * slope, result))
    return result


def _is_close(a: Vector, b: Vector, rtol: float, atol: float) -> Any:
    """Implement `np.isclose`, whose own code cannot take a single traced value."""
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return default


FUNCTIONS.update(
    {
        np.where: lambda condition, a, b: where(np.not_equal(condition, False), a, b),
        np.clip: lambda x, a_min=None, a_max=None, *, min=None, max=None: maths.clip(
            x, min if a_min is None else a_min, max if a_max is None else a_max
        ),
        np.linalg.norm: _norm,
        np.mean: lambda x, *args, **options: Vector(x).mean(*args, **options),
        np.var: lambda x, *args, **options: Vector(x).var(*args, **options),
        np.std: lambda x, *args, **options: Vector(x).std(*args, **options),
        np.round: lambda x, decimals=0: maths.rint(Vector(x) * 10.0**decimals) / 10.0**decimals,
        np.count_nonzero: lambda x, axis=None: np.sum(Vector(x) != 0, axis),
        np.argmin: _argmin,
        np.argmax: lambda x, axis=None: _argmin(-Vector(x), axis),
        np.interp: _interp,
        np.select: _select,
        np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: _is_close(Vector(a), Vector(b), rtol, atol),
        np.allclose: lambda *args, **options: np.all(np.isclose(*args, **options)),
        np.take: _take,
    }
)


def with_numpy_functions(cls: T) -> T:
    """Let NumPy's functions take a named tuple of traced values, and add the arithmetic that the class lacks.

    Without this, a tuple would be repeated by `*` and joined by `+`. A tuple of plain numbers stays plain for NumPy.
    """

    def converted(args: Any, convert: Callable[[Any], Any]) -> list[Any]:
        return [convert(arg) if isinstance(arg, tuple) and hasattr(arg, "__array_ufunc__") else arg for arg in args]

    def array_ufunc(_: Any, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if is_traced(inputs):
            return apply_ufunc(function, method, *inputs, **options)
        return getattr(function, method)(*converted(inputs, np.asarray), **options)

    def array_function(_: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not is_traced(args):
            return np.empty(0).__array_function__(function, (np.ndarray,), args, options)
        return Vector(()).__array_function__(function, types, converted(args, Vector), options)

    def get_item(self: Any, key: Any) -> Any:
        part = tuple.__getitem__(self, key)
        return Vector(part) if type(key) is slice and is_traced(part) else part

    def delegated(name: str) -> Callable[..., Any]:
        return lambda self, *other: getattr(Vector(self), name)(*other)

    binary = [f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "pow", "matmul") for side in ("", "r")]
    for name in (*binary, "__neg__", "__abs__"):
        if name not in vars(cls):
            setattr(cls, name, delegated(name))
    overrides = {
        "__array_ufunc__": array_ufunc,
        "__array_function__": array_function,
        "__getitem__": get_item,
        "__radd__": lambda self, other: added_to(other, self),
    }
    for name, method in overrides.items():
        setattr(cls, name, method)
    return cls

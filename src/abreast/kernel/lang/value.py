"""Traced values, and the algebra that folds them as they are made.

Constants stay Python numbers, so a robot's zeros and ones vanish before they reach the graph. As in exact
arithmetic, `0 * x` and `x - x` are zero whatever `x` holds.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, overload

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.vector import Traced, Vector, apply_ufunc, each, elementwise

if TYPE_CHECKING:
    from abreast.kernel.compiler.graph import Region

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_ARRAYS = (np.ndarray, tuple, list)


class Value(Traced):
    """One number per lane, or one per group if `uniform`. It is also a node of the graph."""

    __slots__ = ("args", "data", "dtype", "number", "op", "region", "uniform")

    def __init__(
        self, op: str, dtype: DType, args: tuple[Value, ...], data: Any, uniform: bool, region: Region, number: int
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.args = args
        self.data = data
        self.uniform = uniform
        self.region = region
        self.number = number

    def __repr__(self) -> str:
        return f"<traced {'uniform' if self.uniform else 'varying'} {self.dtype}>"

    def astype(self, dtype: Any) -> Value:
        """Convert as NumPy does. A float outside an integer's range gives an unspecified integer."""
        dtype = dtypes.as_dtype(dtype)
        if dtype is self.dtype:
            return self
        return self != 0 if dtype is dtypes.bool_ else self.region.graph.pure("convert", dtype, (self,))

    def __add__(self, other: Scalar) -> Value:
        return _add(self, other) if _is_scalar(other) else NotImplemented

    def __sub__(self, other: Scalar) -> Value:
        return _subtract(self, other) if _is_scalar(other) else NotImplemented

    def __rsub__(self, other: Scalar) -> Value:
        return _subtract(other, self) if _is_scalar(other) else NotImplemented

    def __mul__(self, other: Scalar) -> Value:
        return _multiply(self, other) if _is_scalar(other) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, _ARRAYS) else _divide(self, other)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, _ARRAYS) else _divide(other, self)

    def __floordiv__(self, other: Scalar) -> Value:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Scalar) -> Value:
        return _divmod(other, self)[0]

    def __mod__(self, other: Scalar) -> Value:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Scalar) -> Value:
        return _divmod(other, self)[1]

    def __pow__(self, exponent: Scalar) -> Scalar:
        if isinstance(exponent, (Value, *_ARRAYS)) or not float(exponent).is_integer():
            return apply_ufunc(np.power, "__call__", self, exponent)
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent < 2:
            return self if exponent else 1
        return (self * self) ** (exponent // 2) * self ** (exponent % 2)

    def __rpow__(self, base: Scalar) -> Scalar:
        return apply_ufunc(np.power, "__call__", base, self)

    def __neg__(self) -> Value:
        value = _numeric(self)
        return value.args[0] if value.op == "negate" else apply("negate", value)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return apply("abs", self)
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __and__(self, other: Integer | Condition) -> Value:
        return _bitwise("and", self, other)

    def __or__(self, other: Integer | Condition) -> Value:
        return _bitwise("or", self, other)

    def __xor__(self, other: Integer | Condition) -> Value:
        return _bitwise("xor", self, other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype is dtypes.bool_ else -1)

    def __lshift__(self, count: Scalar) -> Value:
        return _shift("shift_left", self, count)

    def __rlshift__(self, other: Scalar) -> Value:
        return _shift("shift_left", other, self)

    def __rshift__(self, count: Scalar) -> Value:
        return _shift("shift_right", self, count)

    def __rrshift__(self, other: Scalar) -> Value:
        return _shift("shift_right", other, self)

    def __lt__(self, other: Scalar) -> Value:
        return _compare("lt", self, other)

    def __le__(self, other: Scalar) -> Value:
        return _compare("le", self, other)

    def __gt__(self, other: Scalar) -> Value:
        return _compare("lt", other, self)

    def __ge__(self, other: Scalar) -> Value:
        return _compare("le", other, self)

    def __eq__(self, other: Scalar) -> Value:
        return _compare("eq", self, other)

    def __ne__(self, other: Scalar) -> Value:
        return _compare("ne", self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise AbreastError(
            "Python cannot branch on a traced value, which has no number until the kernel runs. "
            "For `if`, write K.where(condition, a, b) or `with K.when(condition):`; for `while`, K.while_any; "
            "for and, or, not: & | ~; for min and max: K.minimum and K.maximum."
        )

    def __index__(self) -> NoReturn:
        raise AbreastError(
            "Python cannot count or index with a traced value. For range(n), write K.loop(n); "
            "for a list, K.Table(rows)[i]; for int(x), x.astype(K.int32)."
        )

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Scalar:
        """NumPy's functions arrive here, and so does a NumPy number or array on the left of an operator."""
        return apply_ufunc(function, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return Vector(()).__array_function__(
            function, types, [Vector(own) if own is self else own for own in args], options
        )

    def __float__(self) -> NoReturn:
        raise AbreastError(
            "A traced value has no number until the kernel runs. In place of math's functions, use NumPy's, or K.sin, "
            "K.sqrt and the others of abreast.kernel. In place of an array of floats, use a K.Vector."
        )


# Constant folding may turn any traced value into a Python number, so each of these types allows for both.
Scalar: TypeAlias = Value | float
Integer: TypeAlias = Value | int
Condition: TypeAlias = Value | bool | np.bool_


def check_number(number: Any) -> str:
    """The kind (f, i or b) of a Python or NumPy number."""
    if isinstance(number, (float, np.floating)):
        return "f"
    if isinstance(number, (bool, np.bool_)):
        return "b"
    if isinstance(number, (int, np.integer)):
        return "i"
    raise AbreastError(f"Expected a number or a traced value, not {type(number).__name__}.")


def same(a: Scalar, b: Scalar) -> bool:
    """Whether tracing can tell that two scalars are equal."""
    return a is b or (not isinstance(a, Value) and not isinstance(b, Value) and bool(a == b))


def apply(op: str, *args: Value) -> Value:
    """The node for `op`, whose result has the type of its last argument."""
    last = args[-1]
    return last.region.graph.pure(op, last.dtype, args)


def unify(a: Scalar, b: Scalar) -> tuple[Value, Value]:
    """Both as nodes of one type. At least one is traced; a Python number takes the other's type if it fits."""
    if not isinstance(a, Value):
        b, a = unify(b, a)
        return a, b
    graph, dtype = a.region.graph, a.dtype
    if not isinstance(b, Value):
        kind = check_number(b)
        if (kind == "f" and dtype.kind != "f") or (kind == "i" and dtype.kind == "b"):
            dtype = graph.dtype_of(b)
        elif kind == "i" and dtype.size == 4 and dtype.kind != "f" and not -(2**31) <= b < 2**32:
            raise AbreastError(f"{b} does not fit in {dtype}. Convert the traced value with astype(K.float64).")
        return a.astype(dtype), graph.constant(b, dtype)
    if dtype is b.dtype:
        return a, b
    if {dtype, b.dtype} == {dtypes.int32, dtypes.uint32}:
        raise AbreastError("int32 and uint32 do not mix. Convert one of them with astype().")
    dtype = max(dtype, b.dtype, key=lambda candidate: (candidate.kind == "f", candidate.size))
    return a.astype(dtype), b.astype(dtype)


def as_condition(condition: object) -> Value | np.bool_:
    if isinstance(condition, (bool, np.bool_)):
        return np.bool_(condition)  # Unlike Python's bool, it negates properly under ~.
    if isinstance(condition, Value) and condition.dtype is dtypes.bool_:
        return condition
    raise AbreastError(
        f"A condition must be a bool, not {condition!r}. Compare it, as in x != 0; "
        "to negate what may be a plain Python bool, write K.logical_not(x) for ~x."
    )


def astype(x: Scalar | Condition, dtype: Any) -> Any:
    """`x.astype(dtype)`, for an `x` that may have folded to a Python number."""
    if isinstance(x, Value):
        return x.astype(dtype)
    kind = dtypes.as_dtype(dtype).kind
    return np.bool_(x) if kind == "b" else float(x) if kind == "f" else int(x)


@elementwise
def logical_not(condition: Condition) -> Condition:
    return ~as_condition(condition)


@overload
def where(condition: Condition, a: Value, b: Value) -> Value: ...
@overload
def where(condition: Condition, a: Condition, b: Condition) -> Condition: ...
@overload
def where(condition: Condition, a: Integer, b: Integer) -> Integer: ...
@overload
def where(condition: Condition, a: Scalar, b: Scalar) -> Scalar: ...
@overload
def where(condition: Any, a: Any, b: Any) -> Any: ...
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `condition` holds and `b` in the others. Both are computed."""
    if isinstance(condition, _ARRAYS):
        return each(where, condition, a, b)
    condition = as_condition(condition)
    if not isinstance(condition, Value):
        return a if condition else b
    if isinstance(a, _ARRAYS) or isinstance(b, _ARRAYS):
        return each(where, condition, a, b)
    if same(a, b):
        return a
    if not isinstance(a, Value) and not isinstance(b, Value):
        graph = condition.region.graph
        a = graph.as_value(a, graph.real if check_number(b) == "f" else None)
    return apply("select", condition, *unify(a, b))


def _is_scalar(other: Any) -> bool:
    return type(other) is Value or isinstance(other, _NUMBERS)


def _numeric(value: Value) -> Value:
    return value.astype(dtypes.int32) if value.dtype is dtypes.bool_ else value


def _operands(a: Scalar, b: Scalar) -> tuple[Value, Value]:
    a, b = unify(a, b)
    return (_numeric(a), _numeric(b)) if a.dtype is dtypes.bool_ else (a, b)


def _is(value: Value, number: int) -> bool:
    return value.op == "constant" and value.data == number


# A product is always fused into the sum that takes it, whatever else uses it. That rule, unlike LLVM's
# contraction, gives a value the same bits in every kernel that computes it.
def _add(a: Value, b: Scalar) -> Scalar:
    a, b = _operands(a, b)
    if _is(b, 0):
        return a
    if b.op == "negate":
        return _subtract(a, b.args[0])
    if a.op == "negate":
        return _subtract(b, a.args[0])
    if a.dtype.kind == "f":
        if b.op == "multiply":
            return apply("multiply_add", *b.args, a)
        if a.op == "multiply":
            return apply("multiply_add", *a.args, b)
    return apply("add", a, b) if a.number < b.number else apply("add", b, a)


def _subtract(a: Scalar, b: Scalar) -> Scalar:
    a, b = _operands(a, b)
    if a is b:
        return a.dtype.cast(0)
    if _is(b, 0):
        return a
    if _is(a, 0):
        return -b
    if b.op == "negate":
        return _add(a, b.args[0])
    if a.op == "negate":
        return -_add(a.args[0], b)
    if a.dtype.kind == "f":
        if b.op == "multiply":
            return apply("subtract_product", *b.args, a)
        if a.op == "multiply":
            return apply("multiply_subtract", *a.args, b)
    return apply("subtract", a, b)


def _multiply(a: Value, b: Scalar) -> Scalar:
    if type(b) is float and b == 0.0:
        return 0.0
    a, b = _operands(a, b)
    if b.op == "constant":
        if b.data == 0:
            return b.data
        if b.data == 1:
            return a
        if b.data == -1:
            return -a
    # Signs move outward, where a sum absorbs them.
    if a.op == "negate":
        return -_multiply(a.args[0], b)
    if b.op == "negate":
        return -_multiply(a, b.args[0])
    return apply("multiply", a, b) if a.number < b.number else apply("multiply", b, a)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    a, b = unify(a, b)
    if a.dtype.kind != "f":
        real = a.region.graph.real
        a, b = a.astype(real), b.astype(real)
    if _is(a, 0):
        return 0.0
    return a if _is(b, 1) else apply("divide", a, b)


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Python's rounding down. An integer divided by zero gives zero, as in NumPy, where hardware would trap."""
    a, b = _operands(a, b)
    if a.dtype.kind == "f":
        quotient = apply("floor", a.region.graph.as_value(a / b, a.dtype))
        return quotient, a - quotient * b
    signed = a.dtype.kind == "i"
    if b.op == "constant" and b.data > 0:
        if b.data & (b.data - 1) == 0:
            return a >> (b.data.bit_length() - 1), a & (b.data - 1)
        quotient = apply("divide", a, b)
    else:
        trivial = (b == 0) | (b == -1) if signed else b == 0
        quotient = where(trivial, a * b, apply("divide", a, where(trivial, 1, b)))
    remainder = where(b == 0, 0, a - quotient * b)
    if not signed:
        return quotient, remainder
    rounded_up = (remainder != 0) & ((remainder ^ b) < 0)
    return where(rounded_up, quotient - 1, quotient), where(rounded_up, remainder + b, remainder)


def _bitwise(op: str, a: Value, b: Scalar) -> Scalar:
    if isinstance(b, np.ndarray):
        return NotImplemented
    if a.dtype is dtypes.bool_:
        b = as_condition(b)
        if not isinstance(b, Value) and op != "xor":
            return b if b == (op == "or") else a
    a, b = unify(a, b)
    if a.dtype.kind == "f":
        raise AbreastError("& | ^ ~ take bools or integers, not floats. Bracket comparisons: (a < b) & (c < d).")
    if (a is b and op != "xor") or (_is(b, 0) and op != "and"):
        return a
    return apply(op, a, b) if a.number < b.number else apply(op, b, a)


def _shift(op: str, a: Scalar, count: Scalar) -> Scalar:
    if isinstance(a, Value) and isinstance(count, Value) and count.dtype.kind != "f":
        count = count.astype(a.dtype)
    a, count = _operands(a, count & 31)
    if a.dtype.kind == "f":
        raise AbreastError("<< and >> take integers, not floats.")
    return a if _is(count, 0) else apply(op, a, count)


def _compare(relation: str, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return NotImplemented
    a, b = unify(a, b)
    return a.region.graph.pure("compare", dtypes.bool_, (a, b), relation)

"""Traced values, and the algebra that simplifies them as they are made.

Constants stay Python numbers, so a robot's zeros and ones vanish before they reach the graph. As in exact arithmetic,
`0 * x` and `x - x` are zero whatever `x` holds.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.graph import Node
from abreast.kernel.lang.vector import SEQUENCES, UFUNCS, Elements, Vector, apply_ufunc, each

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)

# The result of a simplification: a `Value`, or a Python number where it folded, as `0 * x` does. The operators still
# declare `Value`, because a number supports the same arithmetic and a union would need narrowing at every use.
_Folded: TypeAlias = Any

_NOT_AN_INT = (
    "A traced value cannot become a Python int. For int(x), write x.astype(K.int32); "
    "for np.take(array, i), K.Vector(array)[i]."
)


class Value(Node):
    """A traced number: one for each lane, or one for the whole group if `uniform`. It is a node of the graph."""

    __slots__ = ()

    def __repr__(self) -> str:
        if (numbers := self.region.graph.numbers) is not None:
            return str(numbers[self.number])
        return f"<traced {'uniform' if self.uniform else 'varying'} {self.dtype}>"

    def __format__(self, spec: str) -> str:
        numbers = self.region.graph.numbers
        return repr(self) if numbers is None or not spec else format(numbers[self.number], spec)

    def _plain(self, otherwise: str) -> Any:
        """Return this value as a Python number if the kernel is being interpreted, and raise that error if not."""
        numbers = self.region.graph.numbers
        if numbers is None:
            raise AbreastError(otherwise)
        return numbers[self.number].item()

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
        return NotImplemented if isinstance(other, SEQUENCES) else _divide(self, other)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, SEQUENCES) else _divide(other, self)

    def __floordiv__(self, other: Scalar) -> Value:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Scalar) -> Value:
        return _divmod(other, self)[0]

    def __mod__(self, other: Scalar) -> Value:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Scalar) -> Value:
        return _divmod(other, self)[1]

    def __pow__(self, exponent: Scalar) -> Scalar:
        if isinstance(exponent, (Value, *SEQUENCES)) or not float(exponent).is_integer():
            return apply_ufunc(np.power, "__call__", self, exponent)
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent < 2:
            return self if exponent else 1
        return (self * self) ** (exponent // 2) * self ** (exponent % 2)

    def __rpow__(self, base: Scalar) -> Scalar:
        return apply_ufunc(np.power, "__call__", base, self)

    def __neg__(self) -> Value:
        value = _bool_as_integer(self)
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

    def __lshift__(self, count: Integer) -> Value:
        return _shift("shift_left", self, count)

    def __rlshift__(self, other: Integer) -> Value:
        return _shift("shift_left", other, self)

    def __rshift__(self, count: Integer) -> Value:
        return _shift("shift_right", self, count)

    def __rrshift__(self, other: Integer) -> Value:
        return _shift("shift_right", other, self)

    def __lt__(self, other: Scalar) -> Value:
        return _compare("lt", self, other)

    def __le__(self, other: Scalar) -> Value:
        return _compare("le", self, other)

    def __gt__(self, other: Scalar) -> Value:
        return _compare("lt", other, self)

    def __ge__(self, other: Scalar) -> Value:
        return _compare("le", other, self)

    def __eq__(self, other: Scalar | Condition) -> Value:  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: Scalar | Condition) -> Value:  # type: ignore[override]
        return _compare("ne", self, other)

    __hash__ = Node.__hash__

    def __bool__(self) -> bool:
        number = self._plain(
            "Python cannot branch on a traced value, which has no number until the kernel runs. "
            "For `if`, write K.where(condition, a, b) or `with K.when(condition):`; for `while`, K.while_any; "
            "for and, or, not: & | ~; for min and max: K.minimum and K.maximum."
        )
        return bool(number)

    def __index__(self) -> int:
        number = self._plain(
            "Python cannot count or index with a traced value. For range(n), write K.loop(n); "
            "for a list, K.Table(rows)[i]; for int(x), x.astype(K.int32)."
        )
        return operator.index(number)

    def __int__(self) -> int:
        return int(self._plain(_NOT_AN_INT))

    def __round__(self, digits: int | None = None) -> Any:
        return round(
            self._plain("Python's round() cannot take a traced value. Write np.round(x) or K.rint(x)."), digits
        )

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Scalar:
        """NumPy's functions arrive here, and so does a NumPy number or array on the left of an operator."""
        return apply_ufunc(function, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        as_vectors = [Vector(arg) if arg is self else arg for arg in args]
        return Vector(()).__array_function__(function, types, as_vectors, options)

    if not TYPE_CHECKING:  # A type checker would accept every attribute.

        def __getattr__(self, name: str) -> Callable[..., Scalar]:
            """On an array of objects, such as np.array([x, y]), a ufunc calls each element's method of its name."""
            if name not in UFUNCS:
                raise AttributeError(f"A traced value has no attribute {name!r}.")
            return functools.partial(UFUNCS[name], self)

    def __float__(self) -> float:
        number = self._plain(
            "A traced value has no number until the kernel runs. In place of math's functions, use NumPy's, or K.sin, "
            "K.sqrt and the others of abreast.kernel. In place of an array of floats, use a K.Vector."
        )
        return float(number)


# Constant folding may turn any traced value into a Python number, so each of these types allows for both.
Scalar: TypeAlias = Value | float
Integer: TypeAlias = Value | int
Condition: TypeAlias = Value | bool | np.bool_

_SCALARS = (Value, *_NUMBERS)


def same(a: Scalar | Condition, b: Scalar | Condition) -> bool:
    """Return whether tracing can tell that two scalars are equal."""
    return a is b or (not isinstance(a, Value) and not isinstance(b, Value) and bool(a == b))


def apply(op: str, *args: Value) -> Value:
    """Return the node for `op`, whose result has the type of its last argument."""
    last = args[-1]
    return last.region.graph.pure(op, last.dtype, args)


def unify(a: Scalar | Condition, b: Scalar | Condition) -> tuple[Value, Value]:
    """Return two scalars, of which at least one is traced, as nodes of one type.

    A Python number takes the traced value's type unless that would lose its fraction. Of two traced values, a float
    wins over an integer, and then the wider type wins.
    """
    if not isinstance(a, Value):
        second, first = unify(b, a)
        return first, second
    graph = a.region.graph
    dtype = a.dtype
    if not isinstance(b, Value):
        kind = dtypes.number_kind(b)
        if (kind == "f" and dtype.kind != "f") or (kind == "i" and dtype.kind == "b"):
            dtype = graph.dtype_of(b)
        elif kind == "i" and dtype.size == 4 and dtype.kind != "f" and not -(2**31) <= int(b) < 2**32:
            raise AbreastError(f"{b} does not fit in {dtype}. Convert the traced value with astype(K.float64).")
        return a.astype(dtype), graph.constant(b, dtype)
    if dtype is b.dtype:
        return a, b
    if {dtype, b.dtype} == {dtypes.int32, dtypes.uint32}:
        raise AbreastError("int32 and uint32 do not mix. Convert one of them with astype().")
    dtype = max(dtype, b.dtype, key=lambda candidate: (candidate.kind == "f", candidate.size))
    return a.astype(dtype), b.astype(dtype)


def as_condition(condition: object) -> Value | np.bool_:
    """Return a traced or constant bool, and refuse anything else."""
    if isinstance(condition, (bool, np.bool_)):
        return np.bool_(condition)  # Unlike Python's bool, it negates properly under ~.
    if isinstance(condition, Value) and condition.dtype is dtypes.bool_:
        return condition
    raise AbreastError(
        f"A condition must be a bool, not {condition!r}. Compare it, as in x != 0; "
        "to negate what may be a plain Python bool, write K.logical_not(x) for ~x."
    )


def astype(x: Scalar | Condition, dtype: dtypes.DTypeLike) -> Any:
    """Return `x.astype(dtype)`, for an `x` that may have folded to a Python number."""
    if isinstance(x, Value):
        return x.astype(dtype)
    target = dtypes.as_dtype(dtype)
    if target in dtypes.BYTES:
        return target.cast(x)
    return {"b": np.bool_, "f": float}.get(target.kind, int)(x)


@overload
def logical_not(condition: Condition) -> Condition: ...
@overload
def logical_not(condition: Elements) -> Vector: ...
def logical_not(condition: Any) -> Any:
    """Negate a condition. Unlike `~`, this is also right for a Python bool."""
    return each(logical_not, condition) if isinstance(condition, SEQUENCES) else ~as_condition(condition)


@overload
def where(condition: Condition, a: Value, b: Value) -> Value: ...
@overload
def where(condition: Condition, a: Condition, b: Condition) -> Condition: ...  # type: ignore[overload-overlap]
@overload
def where(condition: Condition, a: Integer, b: Integer) -> Integer: ...  # type: ignore[overload-overlap]
@overload
def where(condition: Condition, a: Scalar, b: Scalar) -> Scalar: ...
@overload
def where(condition: Any, a: Any, b: Any) -> Any: ...
def where(condition: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes where `condition` holds, and `b` in the others. Both are computed."""
    if isinstance(condition, SEQUENCES):
        return each(where, condition, a, b)
    condition = as_condition(condition)
    if not isinstance(condition, Value):
        return a if condition else b
    if isinstance(a, SEQUENCES) or isinstance(b, SEQUENCES):
        return each(where, condition, a, b)
    if same(a, b):
        return a
    if not isinstance(a, Value) and not isinstance(b, Value):
        graph = condition.region.graph
        a = graph.as_value(a, graph.real if dtypes.number_kind(b) == "f" else None)
    return apply("select", condition, *unify(a, b))


def _is_scalar(other: object) -> bool:
    return isinstance(other, _SCALARS)


def _bool_as_integer(value: Value) -> Value:
    return value.astype(dtypes.int32) if value.dtype is dtypes.bool_ else value


def _arithmetic_operands(a: Scalar, b: Scalar) -> tuple[Value, Value]:
    """Return both as nodes of one numeric type. Two bools become int32."""
    if type(a) is Value and a.dtype.kind == "f":  # Most of a kernel's operations take one of these two shortcuts.
        if type(b) is Value and b.dtype is a.dtype:
            return a, b
        if type(b) is float:
            return a, a.region.graph.constant(b, a.dtype)
    a, b = unify(a, b)
    return (_bool_as_integer(a), _bool_as_integer(b)) if a.dtype is dtypes.bool_ else (a, b)


def _is_constant(value: Value, number: int) -> bool:
    return value.op == "constant" and value.data == number


def _add(a: Value, b: Scalar) -> _Folded:
    """Return a + b.

    A product is always fused into the sum that takes it, whatever else uses the product. That rule, unlike LLVM's
    contraction, gives a value the same bits in every kernel that computes it.
    """
    if type(b) is float and b == 0.0 and a.dtype.kind == "f":
        return a
    a, b = _arithmetic_operands(a, b)
    if _is_constant(b, 0):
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
    # The operands of a commutative operation are sorted, so that a + b and b + a share a node.
    return apply("add", a, b) if a.number < b.number else apply("add", b, a)


def _subtract(a: Scalar, b: Scalar) -> _Folded:
    a, b = _arithmetic_operands(a, b)
    if a is b:
        return a.dtype.cast(0)
    if _is_constant(b, 0):
        return a
    if _is_constant(a, 0):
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


def _multiply(a: Value, b: Scalar) -> _Folded:
    if type(b) is float:
        if b == 0.0:
            return 0.0
        if b == 1.0 and a.dtype.kind == "f":
            return a
    a, b = _arithmetic_operands(a, b)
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


def _divide(a: Scalar, b: Scalar) -> _Folded:
    a, b = unify(a, b)
    if a.dtype.kind != "f":
        real = a.region.graph.real
        a, b = a.astype(real), b.astype(real)
    if _is_constant(a, 0):
        return 0.0
    return a if _is_constant(b, 1) else apply("divide", a, b)


def _divmod(a: Scalar, b: Scalar) -> tuple[_Folded, _Folded]:
    """Return the quotient, rounded down as in Python, and the remainder.

    An integer divided by zero gives zero, as in NumPy. The hardware would trap on that and on −2³¹ / −1, so neither
    divisor reaches it.
    """
    a, b = _arithmetic_operands(a, b)
    if a.dtype.kind == "f":
        quotient = apply("floor", a.region.graph.as_value(a / b, a.dtype))
        return quotient, a - quotient * b
    signed = a.dtype.kind == "i"
    if b.op == "constant" and b.data > 0:
        if b.data & (b.data - 1) == 0:
            return a >> (b.data.bit_length() - 1), a & (b.data - 1)
        quotient = apply("divide", a, b)
    else:
        would_trap = (b == 0) | (b == -1) if signed else b == 0
        trivial_quotient = a * b  # Dividing by 0 or by −1 gives the same as multiplying by it.
        divisor = a.region.graph.as_value(where(would_trap, 1, b))
        quotient = where(would_trap, trivial_quotient, apply("divide", a, divisor))
    remainder = where(b == 0, 0, a - quotient * b)
    if not signed:
        return quotient, remainder
    rounded_up = (remainder != 0) & ((remainder ^ b) < 0)
    return where(rounded_up, quotient - 1, quotient), where(rounded_up, remainder + b, remainder)


def _bitwise(op: str, a: Value, b: Scalar | Condition) -> _Folded:
    if isinstance(b, np.ndarray):
        return NotImplemented
    if a.dtype is dtypes.bool_:
        b = as_condition(b)
        if not isinstance(b, Value) and op != "xor":
            # True decides an `or` and False decides an `and`. The other constant changes nothing.
            return b if b == (op == "or") else a
    a, b = unify(a, b)
    if a.dtype.kind == "f":
        raise AbreastError("& | ^ ~ take bools or integers, not floats. Bracket comparisons: (a < b) & (c < d).")
    if (a is b and op != "xor") or (_is_constant(b, 0) and op != "and"):
        return a
    return apply(op, a, b) if a.number < b.number else apply(op, b, a)


def _shift(op: str, a: Integer, count: Integer) -> _Folded:
    if isinstance(a, Value) and isinstance(count, Value) and count.dtype.kind != "f":
        count = count.astype(a.dtype)
    a, count = _arithmetic_operands(a, count & 31)
    if a.dtype.kind == "f":
        raise AbreastError("<< and >> take integers, not floats.")
    return a if _is_constant(count, 0) else apply(op, a, count)


def _compare(relation: str, a: Scalar, b: Scalar | Condition) -> _Folded:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return NotImplemented
    a, b = unify(a, b)
    return a.region.graph.pure("compare", dtypes.bool_, (a, b), relation)

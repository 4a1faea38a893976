"""Node values in a NumPy array.

NumPy does the indexing, the broadcasting and the reductions, as it does for any array of objects. Only what happens to
each element is traced. `numpy_functions.py` defines that, and registers it in the two tables here.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang.bytecode import control_flow
from abreast.kernel.lang.graph import Node

UFUNCS: dict[str, Callable[..., Any]] = {}  # what each ufunc does to single numbers, by its name
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}  # replace NumPy code that branches on an element

SEQUENCES = (tuple, list, np.ndarray)
Elements: TypeAlias = Sequence[Any] | np.ndarray  # what a function takes element by element
F = TypeVar("F", bound=Callable[..., Any])


class Vector(np.ndarray):
    """An array of traced values, with NumPy's arithmetic, indexing and common functions: `K.Vector([x, y, 0.0])`."""

    def __new__(cls, values: Any) -> "Vector":
        return np.array(values, dtype=object).view(cls)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in FUNCTIONS:
            return FUNCTIONS[function](*args, **options)
        return _as_vector(super().__array_function__(function, (Vector,), tuple(args), options))

    def __add__(self, other: Any) -> "Vector":
        _refuse_joining(self, other)
        return _as_vector(np.add(self, other))

    def __radd__(self, other: Any) -> "Vector":
        return added_to(other, self)

    def __iadd__(self, other: Any) -> Any:
        _refuse_joining(self, other)
        return np.add(self, other, out=self)

    def __matmul__(self, other: Any) -> Any:
        # A rotation is a tuple of its columns, which NumPy would take for rows.
        return NotImplemented if isinstance(other, tuple) and hasattr(other, "T") else np.matmul(self, other)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Vector) and is_traced(key):
            raise AbreastError("A traced vector cannot pick elements. For a mask, write K.where(mask, values, 0.0).")
        return FUNCTIONS[np.take](self, key, 0) if isinstance(key, Node) else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise AbreastError(
                "A part of the state cannot be assigned in place. Change a copy, and assign the whole of it: "
                "qpos = world.qpos.copy(); qpos[0] = 1.0; world.qpos = qpos."
            )
        super().__setitem__(key, value)

    def __bool__(self) -> bool:
        """Return whether the vector has any elements. A vector of traced bools is refused, as a single one is."""
        conditions = (element for element in self.flat if isinstance(element, Node) and element.dtype.kind == "b")
        return self.size > 0 and all(conditions)

    def _coordinate(self, axis: int) -> Any:
        if self.shape != (3,):
            raise AbreastError(
                f"Only a vector of three has x, y and z, or mixes with one. This has shape {self.shape}."
            )
        return self[axis]

    x = property(lambda self: self._coordinate(0))
    y = property(lambda self: self._coordinate(1))
    z = property(lambda self: self._coordinate(2))

    def norm(self) -> Any:
        """Return the Euclidean length."""
        return np.linalg.norm(self)

    def cross(self, other: Any) -> Any:
        """Return the cross product with another vector of three."""
        return np.cross(self, other)

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        """Return the dot product, or the plain product if `other` is a single number."""
        return self @ other if np.ndim(other) else self * other

    def mean(self, axis: Any = None, keepdims: bool = False) -> Any:  # type: ignore[override]
        total = self.sum(axis, keepdims=keepdims)
        return total * (getattr(total, "size", 1) / self.size)

    def var(self, axis: Any = None, ddof: int = 0) -> Any:  # type: ignore[override]
        total = np.square(self - self.mean(axis, keepdims=True)).sum(axis)
        return total / (self.size / getattr(total, "size", 1) - ddof)

    def std(self, axis: Any = None, ddof: int = 0) -> Any:  # type: ignore[override]
        return np.sqrt(self.var(axis, ddof))

    def argmin(self, axis: Any = None) -> Any:  # type: ignore[override]
        return np.argmin(self, axis)

    def argmax(self, axis: Any = None) -> Any:  # type: ignore[override]
        return np.argmax(self, axis)

    def astype(self, dtype: Any, *_: Any, **__: Any) -> "Vector":
        """Return a vector whose elements are converted to `dtype`."""
        return self.copy() if dtype in (object, self.dtype) else each(UFUNCS["astype"], self, dtype)


def read_only(values: Any) -> Vector:
    """Return a vector that refuses assignment. It is for a copy of state, where an assignment would be lost."""
    vector = Vector(values)
    vector.flags.writeable = False
    return vector


def added_to(left: Any, right: Any) -> Any:
    """Implement a vector's `__radd__`. Python also calls that for `some_list += vector`, which must extend the list."""
    caller = sys._getframe(2)
    if isinstance(left, list) and control_flow(caller.f_code).instruction(caller.f_lasti).argrepr == "+=":
        return NotImplemented
    vector = Vector(right)
    _refuse_joining(vector, left)
    return np.add(left, vector)


def _refuse_joining(vector: Vector, other: Any) -> None:
    """Refuse to add a list of another length. NumPy would broadcast `[x]`, where the writer meant to append it."""
    if isinstance(other, (tuple, list)) and len(other) != vector.shape[-1]:
        raise AbreastError(
            f"+ adds vectors element by element, and these have {vector.shape[-1]} and {len(other)} elements. "
            "To join them, write [*a, *b]."
        )


def _object_array(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


def _as_vector(result: Any) -> Any:
    """Return an array of objects as a `Vector`, or as its element if it has no axes. Leave anything else alone."""
    if isinstance(result, np.ndarray) and result.dtype == object:
        return result.view(Vector) if result.ndim else result.item()
    return result


def is_traced(value: Any) -> bool:
    """Return whether `value` is a traced value, or a sequence that holds one."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    return any(map(is_traced, value)) if isinstance(value, SEQUENCES) else isinstance(value, Node)


def each(function: Callable[..., Any], *args: Any) -> Any:
    """Apply `function` to each element of its arguments, with NumPy's broadcasting."""
    if not any(isinstance(arg, SEQUENCES) for arg in args):
        return function(*(arg.item() if isinstance(arg, np.generic) else arg for arg in args))
    arrays = [_object_array(arg) for arg in args]
    try:
        np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays if array.ndim)
        raise AbreastError(
            f"Vectors are combined element by element, but these have shapes {shapes}. To join two, write [*a, *b]."
        ) from None
    with np.errstate(all="ignore"):
        return _as_vector(np.frompyfunc(function, len(args), 1)(*arrays))


def elementwise(function: F) -> F:
    """Let a function of single numbers also take vectors and other sequences, element by element.

    The function keeps its declared type, so it should declare the case of sequences in an overload.
    """

    @functools.wraps(function)
    def broadcasting(*args: Any, **keywords: Any) -> Any:
        for arg in (*args, *keywords.values()) if keywords else args:
            if isinstance(arg, SEQUENCES):
                return _each_with_keywords(function, args, keywords)
        return function(*args, **keywords)

    return broadcasting  # type: ignore[return-value]


def _each_with_keywords(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    def call(*elements: Any) -> Any:
        return function(*elements[: len(args)], **dict(zip(keywords, elements[len(args) :], strict=True)))

    return each(call, *args, *keywords.values())


def apply_ufunc(function: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """Implement NumPy's `__array_ufunc__` for traced values and for sequences of them."""
    name = function.__name__
    options.pop("dtype", None)
    options.pop("axes", None)  # NumPy passes these for `@=`.
    if options.get("where") is True:
        del options["where"]
    if name == "matmul":
        result = _as_vector(np.matmul(*map(_object_array, inputs)))
    elif name in UFUNCS and method == "__call__" and not options:
        result = each(UFUNCS[name], *inputs)
    elif name in UFUNCS and method in ("reduce", "accumulate", "outer"):
        on_objects = np.frompyfunc(UFUNCS[name], 2, 1, identity=function.identity)
        with np.errstate(all="ignore"):
            result = _as_vector(getattr(on_objects, method)(*map(_object_array, inputs), **options))
    else:
        call = f"{name} with these options" if name in UFUNCS else name
        raise AbreastError(
            f"NumPy's {call} cannot take a traced value. "
            "Write it with the functions of abreast.kernel, such as K.where and K.exp."
        )
    # Under +=, a read-only vector or an array of floats is replaced by the result, as a tuple would be.
    if out is not None and isinstance(out[0], Vector) and out[0].flags.writeable:
        out[0][...] = result
        return out[0]
    return result

"""The static types of the elementary functions, whose result is traced, plain or a vector as their arguments are."""

from typing import Protocol, overload

from abreast.kernel.lang.value import Scalar, Value
from abreast.kernel.lang.vector import Elements, Vector


class UnaryMathsFunction(Protocol):
    """A function such as `K.sqrt`."""

    @overload
    def __call__(self, x: Value, /) -> Value: ...
    @overload
    def __call__(self, x: Scalar, /) -> Scalar: ...
    @overload
    def __call__(self, x: Elements, /) -> Vector: ...


class BinaryMathsFunction(Protocol):
    """A function such as `K.atan2`."""

    @overload
    def __call__(self, a: Scalar, b: Scalar, /) -> Scalar: ...
    @overload
    def __call__(self, a: Elements, b: Scalar | Elements, /) -> Vector: ...
    @overload
    def __call__(self, a: Scalar, b: Elements, /) -> Vector: ...

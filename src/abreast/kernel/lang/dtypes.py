"""The types of traced values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.errors import AbreastError


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    kind: str  # as in NumPy: f, i, u or b
    size: int  # bytes in memory
    llvm: str

    def __repr__(self) -> str:
        return self.name

    def cast(self, number: Any) -> Any:
        """A Python number as this type holds it."""
        if self.kind == "f":
            return float(number)
        if self.kind == "b":
            return bool(number)
        span = 1 << 8 * self.size
        low = -span // 2 if self.kind == "i" else 0
        return (int(number) - low) % span + low


float32 = DType("float32", "f", 4, "float")
float64 = DType("float64", "f", 8, "double")
int32 = DType("int32", "i", 4, "i32")
uint32 = DType("uint32", "u", 4, "i32")
bool_ = DType("bool", "b", 1, "i1")
offset = DType("int64", "i", 8, "i64")  # Only for addresses.

_BY_NUMPY = {np.dtype(dtype.name): dtype for dtype in (float32, float64, int32, uint32, bool_)}


def as_dtype(spec: Any) -> DType:
    """A `DType` from one, a name or a NumPy type."""
    if isinstance(spec, DType):
        return spec
    try:
        return _BY_NUMPY[np.dtype(spec)]
    except (KeyError, TypeError):
        raise AbreastError(
            f"Kernels hold float32, float64, int32, uint32 or bool, not {spec}. Convert with astype()."
        ) from None


def as_real(spec: Any) -> DType:
    """The float type that `spec` names."""
    for dtype in (float32, float64):
        if spec is dtype or spec in (dtype.name, getattr(np, dtype.name), np.dtype(dtype.name)):
            return dtype
    raise AbreastError(f'dtype must be "float32" or "float64", not {spec!r}.')

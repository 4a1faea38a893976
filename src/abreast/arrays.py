"""Numbers from the user, checked."""

import math
import numbers
from typing import Any

import numpy as np

from abreast.errors import AbreastError


def finite_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise AbreastError(f"{name} must be numbers, in rows of equal length, not {str(values)[:80]}.") from None
    if not math.isfinite(array.sum()):
        raise AbreastError(f"{name} holds a number that is not finite.")
    return array


def finite_number(name: str, value: Any, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) < math.inf:
        bound = f" of {least:g} or more" if least > -math.inf else ""
        raise AbreastError(f"{name} must be a finite number{bound}, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise AbreastError(f"{name} must be a number above zero, not {value!r}.")
    return float(value)


def finite_vector(name: str, values: Any, length: int, least: float = -math.inf) -> tuple[float, ...]:
    if (array := finite_array(name, values)).shape != (length,):
        raise AbreastError(f"{name} must be {length} numbers, not {str(values)[:80]}.")
    return tuple(finite_number(f"Each of {name}", value, least) for value in array.tolist())

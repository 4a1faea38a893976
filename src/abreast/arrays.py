"""These functions check the numbers and arrays that users pass in.

Each takes the argument's name, which begins the error message, and returns the value in a plain form.
"""

import math
import numbers
from typing import Any

import numpy as np

from abreast.errors import AbreastError


def finite_array(name: str, values: Any) -> np.ndarray:
    """Return `values` as a float64 array of any shape that holds no NaN and no infinity."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise AbreastError(f"{name} must be numbers, in rows of equal length, not {str(values)[:80]}.") from None
    # A NaN or an infinity carries through to the sum, which is quicker to test than every element.
    if not math.isfinite(array.sum()):
        raise AbreastError(f"{name} holds a number that is not finite.")
    return array


def finite_number(name: str, value: Any, least: float = -math.inf) -> float:
    """Return `value` as a finite float that is at least `least`. A bool does not count as a number."""
    if not (_is_number(value) and math.isfinite(value) and value >= least):
        bound = f" of {least:g} or more" if least > -math.inf else ""
        raise AbreastError(f"{name} must be a finite number{bound}, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any) -> float:
    """Return `value` as a finite float above zero."""
    if not (_is_number(value) and 0 < float(value) < math.inf):
        raise AbreastError(f"{name} must be a number above zero, not {value!r}.")
    return float(value)


def at_most_pi(name: str, angle: float) -> float:
    """Return a bound on an angle. One beyond π would bound nothing, and is most likely in degrees."""
    if angle > math.pi:
        raise AbreastError(
            f"{name} is in radians, and at most π, not {angle:g}. For degrees, pass np.radians({angle:g})."
        )
    return angle


def finite_vector(name: str, values: Any, length: int, least: float = -math.inf) -> tuple[float, ...]:
    """Return `values` as a tuple of `length` finite floats, each of which is at least `least`."""
    array = finite_array(name, values)
    if array.shape != (length,):
        raise AbreastError(f"{name} must be {length} numbers, not {str(values)[:80]}.")
    return tuple(finite_number(f"Each of {name}", value, least) for value in array.tolist())


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_exact(name: str, values: Any, dtype: str) -> None:
    """Raise an error if storing `values` as integers or bools of that type would round or wrap them."""
    with np.errstate(invalid="ignore"):
        stored = np.asarray(values).astype(dtype)
    if not np.array_equal(stored, values):
        raise AbreastError(f"{name} is kept as {dtype}, which cannot hold {values!r:.80} exactly.")

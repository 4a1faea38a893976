"""Numbers from the user, checked."""

import math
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

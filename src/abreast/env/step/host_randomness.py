"""Noticing a term that draws from a generator of NumPy's or Python's, whose number would be compiled in."""

import contextlib
import random
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from abreast.errors import AbreastWarning
from abreast.kernel.lang.pytree import leaves


@contextlib.contextmanager
def warning_of_draws(term: Callable[..., Any], label: str) -> Iterator[None]:
    """Warn if the block draws from a global generator, or from one that the term names.

    It is not an error, because another thread may have drawn.
    """
    generators = [value for value in _named_values(term) if isinstance(value, np.random.Generator)]
    before = _states(generators)
    yield
    if _states(generators) != before:
        warnings.warn(
            f"{label} draws from np.random or random. That number is drawn as the term is compiled, and is then the "
            "same in every world and step. Draw from world.random instead.",
            AbreastWarning,
            stacklevel=1,
        )


def _named_values(term: Callable[..., Any]) -> Iterator[object]:
    """Yield the values of the global and enclosed variables that a function uses."""
    if isinstance(term, types.FunctionType):
        yield from map(term.__globals__.get, term.__code__.co_names)
        for cell in term.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                yield cell.cell_contents


def _states(generators: list[np.random.Generator]) -> list[object]:
    states = leaves([np.random.get_state(legacy=False), *(each.bit_generator.state for each in generators)])
    return [random.getstate(), *(part.tobytes() if isinstance(part, np.ndarray) else part for part in states)]

"""This module defines abreast's exception and warning, and the helpers that word common error messages."""

import difflib
import importlib
import numbers
from collections.abc import Iterable
from types import ModuleType

_MAX_NAMES_LISTED = 24


class AbreastError(Exception):
    """The caller's input has a mistake. The message names the cause and the remedy."""


class AbreastWarning(UserWarning):
    """The caller's input is doubtful, but the call went ahead."""


class UnknownName(AbreastError, KeyError):
    """A name is not among the valid ones. This is also a `KeyError`, so that `Mapping.get` returns its default."""

    __str__ = AbreastError.__str__  # KeyError would put the whole message in quotes.


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> AbreastError:
    """Return the error for a mistyped name of a `kind` of thing. The message suggests the nearest valid names."""
    names = list(valid)
    by_casefolded = {candidate.casefold(): candidate for candidate in names}
    matches = difflib.get_close_matches(str(name).casefold(), by_casefolded, cutoff=0.5)
    message = f"There is no {kind} named {name!r}."
    if matches:
        message += f" Did you mean {' or '.join(repr(by_casefolded[match]) for match in matches)}?"

    listing = ", ".join(map(repr, names[:_MAX_NAMES_LISTED]))
    if not names:
        message += " There are none to choose from."
    elif len(names) <= _MAX_NAMES_LISTED:
        message += f" Choose from {listing}."
    elif not matches:
        message += f" Choose from {listing} and {len(names) - _MAX_NAMES_LISTED} more."
    return UnknownName(message)


def is_misspelt(name: str, valid: Iterable[str], likeness: float = 0.6) -> bool:
    """Return whether an unknown name resembles a valid one. `likeness` is difflib's similarity ratio, from 0 to 1."""
    candidates = [candidate.casefold() for candidate in valid]
    return bool(difflib.get_close_matches(name.casefold(), candidates, cutoff=likeness))


def whole_number(name: str, value: object, least: int, most: int = 2**31 - 1) -> int:
    """Return the argument called `name` as an int, after checking that it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise AbreastError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module of an optional dependency. If that fails, the error names the extra of abreast to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise AbreastError(
            f"This needs the {error.name!r} package, which comes with abreast's {extra!r} extra. "
            f'In a clone of abreast, run: pip install ".[{extra}]"'
        ) from error
    except ImportError as error:
        raise AbreastError(
            f"{module} is installed, but does not import: {error} "
            f'For versions that fit together, run in a clone of abreast: pip install --upgrade ".[{extra}]"'
        ) from error

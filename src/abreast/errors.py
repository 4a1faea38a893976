"""The one exception that users see, and helpers that word its messages."""

import difflib
import importlib
import numbers
from collections.abc import Iterable
from types import ModuleType


class AbreastError(Exception):
    """A mistake in the caller's input. The message names the cause and the remedy."""


class AbreastWarning(UserWarning):
    """Something doubtful that did not stop the call."""


class UnknownName(AbreastError, KeyError):
    """Also a `KeyError`, so that a mapping's `get` works."""

    __str__ = AbreastError.__str__


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> AbreastError:
    """The error for a mistyped name, with the nearest valid ones."""
    names = list(valid)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    near = [by_folded[match] for match in difflib.get_close_matches(str(name).casefold(), by_folded, cutoff=0.5)]
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    if not names:
        listing = " There are none to choose from."
    elif len(names) <= 24:
        listing = f" Choose from {', '.join(map(repr, names))}."
    else:
        listing = "" if near else f" Choose from {', '.join(map(repr, names[:24]))} and {len(names) - 24} more."
    return UnknownName(f"There is no {kind} named {name!r}.{hint}{listing}")


def is_misspelt(name: str, valid: Iterable[str], likeness: float = 0.6) -> bool:
    """Whether an unknown name is so like a valid one that it was probably meant to be that."""
    return bool(difflib.get_close_matches(name.casefold(), [own.casefold() for own in valid], cutoff=likeness))


def whole_number(name: str, value: object, least: int, most: int = 2**31 - 1) -> int:
    """`value` as an int, if it is one within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise AbreastError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module of an optional dependency, or name the extra that brings it."""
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

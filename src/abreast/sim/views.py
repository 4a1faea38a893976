"""How Python reads and writes the worlds' arrays, with errors that name what was wrong."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, AbreastWarning
from abreast.sim.rigid.state import State

_CALLER_OF_STEP = 6  # frames above a warning, on a CPU


def shape_of(values: Any) -> tuple[int, ...] | str:
    try:
        return tuple(values.shape) if hasattr(values, "shape") else np.shape(values)
    except ValueError:
        return "rows of unequal lengths"


def assign(name: str, array: Any, values: Any) -> None:
    """Copy `values` into an array on any device, broadcasting as NumPy does."""
    try:
        if values is None:  # NumPy would store NaN.
            raise TypeError("got None")
        array[...] = values
    except (TypeError, ValueError, RuntimeError) as error:
        raise AbreastError(f"{name} takes numbers of shape {array.shape}, or that broadcast to it: {error}") from None


def assign_mask(name: str, batch: K.Batch, mask: Any) -> None:
    """`None` picks every world. Indices are refused, for they would pass as bools."""
    if mask is not None:
        try:
            mask = mask if hasattr(mask, "dtype") else np.asarray(mask)
        except ValueError:
            raise AbreastError(f"{name} needs a flat list of bools, not {str(mask)[:80]}.") from None
        if tuple(mask.shape) != (batch.worlds,) or "bool" not in str(mask.dtype):
            raise AbreastError(
                f"{name} needs a bool for each of {batch.worlds} worlds, not {mask.dtype} of shape {tuple(mask.shape)}."
            )
    assign(name, batch.array, True if mask is None else mask)


class StateView:
    """A state array as an attribute of what holds `_state`. Assigning to it copies into it."""

    def __init__(self, meaning: str) -> None:
        self.__doc__ = meaning

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: Any, owner: type | None = None) -> Any:
        return self if holder is None else getattr(holder._state, self._name).array

    def __set__(self, holder: Any, values: Any) -> None:
        assign(self._name, getattr(holder._state, self._name).array, values)


class Views(Mapping[str, Any]):
    """Writable arrays by name. Assigning to a name copies into its array."""

    def __init__(self, batches: Mapping[str, Any], unknown: Callable[[str], AbreastError]) -> None:
        self._batches, self._unknown = batches, unknown

    def __getitem__(self, name: str) -> Any:
        if name not in self._batches:
            raise self._unknown(name)
        return getattr(self._batches[name], "array", self._batches[name])

    def __setitem__(self, name: str, values: Any) -> None:
        assign(name, self[name], values)

    def __contains__(self, name: object) -> bool:
        return name in self._batches

    def __iter__(self) -> Iterator[str]:
        return iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches)


class ThreadGuard:
    """Held for each call that uses the worlds. A second thread is refused, since its steps would mix with the first's.

    Attributes:
        viewers: how many are open. They read the worlds from their own threads, so calls then wait for their turn.
    """

    def __init__(self, kind: str = "Sim") -> None:
        self._kind, self._lock, self.viewers = kind, threading.RLock(), 0

    def __enter__(self) -> None:
        if not self._lock.acquire(self.viewers > 0):
            raise AbreastError(
                f"Another thread is using this {self._kind}. Give each thread its own, or hold a lock around each use."
            )

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class FailureWatch:
    """Warns when worlds have newly become non-finite, or lost a contact.

    A GPU's step is not waited for. Its warning comes from a later step, or when the host next waits for the GPU.
    """

    def __init__(self, state: State, device: K.Device, advice: str) -> None:
        self._state, self._device, self._reported = state, device, [0, 0]
        self._messages = (
            f"are not finite{{}}. The others are unharmed. {advice}",
            "had contacts that found no room and were left out{}. Raise max_contacts.",
        )

    def report(self, failed: Any, cause: Callable[[int], str] | None = None) -> None:
        self._device.when_done(lambda: self._look(failed, cause))

    def _look(self, failed: Any, cause: Callable[[int], str] | None) -> None:
        if (counts := self._device.peek(self._state.alarms).tolist()) == self._reported:
            return
        flags, before, self._reported = (failed, self._state.lost_contacts.array), self._reported, counts
        for own, old, new, message in zip(flags, before, counts, self._messages, strict=True):
            if new != old:
                # On a GPU, a later launch may have reset these worlds already. Then only their number is known.
                worlds = np.flatnonzero(self._device.to_numpy(own)).tolist()
                among = f", among them {worlds[:5]}" if worlds else ""
                text = f"{len(worlds) or min(new - old, len(own))} of {len(own)} worlds {message.format(among)}"
                if cause and own is failed and worlds:
                    text += f" In world {worlds[0]}, it arose in {cause(worlds[0])}."
                warnings.warn(text, AbreastWarning, stacklevel=_CALLER_OF_STEP)

"""How Python reads and writes the worlds' arrays, with errors and warnings that name what was wrong."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import require_exact
from abreast.errors import AbreastError, AbreastWarning
from abreast.sim.state import State

_CALLER_OF_STEP = 6  # how many frames above a warning the user's call is, on a CPU


def shape_of(values: Any) -> tuple[int, ...] | str:
    """Return the shape of an array or of nested lists, or words for a message if they have none."""
    try:
        return tuple(values.shape) if hasattr(values, "shape") else np.shape(values)
    except ValueError:
        return "rows of unequal lengths"


def assign(name: str, array: Any, values: Any) -> None:
    """Copy `values` into an array on any device, broadcasting as NumPy does. An error calls the array `name`."""
    try:
        if values is None:  # NumPy would store NaN.
            raise TypeError("got None")
        if array.dtype.kind in "iu" and isinstance(values, (np.ndarray, np.generic, list, tuple, int, float)):
            require_exact(name, values, array.dtype.name)
        array[...] = values
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise AbreastError(f"{name} takes numbers of shape {array.shape}, or that broadcast to it: {error}") from None


def assign_mask(name: str, batch: K.Batch, mask: Any) -> None:
    """Copy a bool for each world into `batch`. None picks all. Indices, which pass as bools, are refused."""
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


class NamedArrays(Mapping[str, Any]):
    """Writable arrays by name. Assigning to a name copies into its array. `unknown` makes the error for other names."""

    def __init__(self, batches: Mapping[str, Any], unknown: Callable[[str], AbreastError]) -> None:
        self._batches = batches
        self._unknown = unknown

    def __getitem__(self, name: str) -> Any:
        if name not in self._batches:
            raise self._unknown(name)
        return view_of(self._batches[name])

    def __setitem__(self, name: str, values: Any) -> None:
        assign(name, self[name], values)

    def __contains__(self, name: object) -> bool:
        return name in self._batches

    def __iter__(self) -> Iterator[str]:
        return iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches)


def view_of(array: Any) -> Any:
    """Return a `K.Batch`'s view, and any other array as it is."""
    return array.array if isinstance(array, K.Batch) else array


class ThreadGuard:
    """A lock for each call that uses the worlds. It refuses a second thread, whose steps would mix with the first's.

    Attributes:
        viewers: how many viewers are open. They read the worlds from other threads, so calls then wait their turn.
    """

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._lock = threading.RLock()
        self.viewers = 0

    def __enter__(self) -> None:
        if not self._lock.acquire(self.viewers > 0):
            raise AbreastError(
                f"Another thread is using this {self._owner}. Give each thread its own, or hold a lock around each use."
            )

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class AlarmWatch:
    """Warns when an alarm, such as `failed`, has newly been raised in some worlds.

    `messages` has the end of a sentence for each alarm's field. Braces in it are replaced by some of the worlds.
    A GPU's step is not waited for. Its warning comes from a later step, or when the host next waits for the GPU.
    """

    def __init__(self, state: State, device: K.Device, messages: Mapping[str, str]) -> None:
        self._state = state
        self._device = device
        self._messages = messages
        self._reported = [0] * len(messages)

    def report(self, failed: Any, cause: Callable[[int], str] | None = None) -> None:
        """Warn once the launches so far have run. `failed` flags the failed worlds, and `cause` explains one."""
        self._device.when_done(lambda: self._warn(failed, cause))

    def _warn(self, failed: Any, cause: Callable[[int], str] | None) -> None:
        counts = self._device.peek(self._state.alarms).tolist()
        if counts == self._reported:
            return
        old_counts = self._reported
        self._reported = counts
        for (name, message), old, new in zip(self._messages.items(), old_counts, counts, strict=True):
            if new == old:
                continue
            flags = failed if name == "failed" else self._state.arrays[name].array
            # On a GPU, a later launch may have reset these worlds already. Then only their number is known.
            worlds = np.flatnonzero(self._device.to_numpy(flags)).tolist()
            among = f", among them {worlds[:5]}" if worlds else ""
            text = f"{len(worlds) or min(new - old, len(flags))} of {len(flags)} worlds {message.format(among)}"
            if cause and name == "failed" and worlds:
                text += f" In world {worlds[0]}, it arose in {cause(worlds[0])}."
            warnings.warn(text, AbreastWarning, stacklevel=_CALLER_OF_STEP)

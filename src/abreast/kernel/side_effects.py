"""Refusing the Python side effects of a traced block.

The Python code of a `when` or a loop runs exactly once, whatever the condition or the count. So a change that it
makes to a Python variable would hold in every lane and on every pass. The variables of the code that opens the
block are compared before and after it, and a change is an error if the code can go on to see it.
"""

import functools
import inspect
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.bytecode import control_flow
from abreast.kernel.structure import leaves
from abreast.kernel.value import Value

_MOST_OBJECTS = 10_000  # that are looked at behind one variable
_MOST_BYTES = 2**20  # of an array that is compared
_NUMBERS = (int, float, np.number, np.bool_)
_REMEDY = "Make a K.Var before the block and assign its .value inside, or use K.where."


class SideEffects:
    """Make it as a block opens, and call `refuse` as the block closes. Only a loop gives `condition`."""

    def __init__(self, condition: Any = None) -> None:
        frames, block = list(_opening_frames()), "a K.when block" if condition is None else "a traced loop"
        self._watched = [_WatchedFrame(frame, block, condition) for frame in frames]
        for frame in frames if condition is not None else ():
            if (flow := control_flow(frame.f_code)).collects(frame.f_lasti):
                raise AbreastError(
                    f"{frame.f_code.co_filename}:{frame.f_lineno}: a traced loop gives Python one item for all its "
                    "passes, so it cannot go with enumerate, zip, sum or a comprehension. Write a plain `for` over "
                    "K.loop with a K.Var, or use K.looped."
                )
            if not flow.passes_items_on(frame.f_lasti):
                break

    def refuse(self) -> None:
        for frame in self._watched:
            frame.refuse_changes()


def _opening_frames() -> Iterator[FrameType]:
    """The user's code in which a block's body is written, and any generators through which it opens the block."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in (__name__, "contextlib"):
            if not module.startswith("abreast."):  # Its own code counts on a block's running once.
                yield frame
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return
        frame = frame.f_back


class _WatchedFrame:
    def __init__(self, frame: FrameType, block: str, condition: Any) -> None:
        self._frame, self._block, self._condition = frame, block, condition
        self._flow = control_flow(frame.f_code)
        self._entered, self._line = frame.f_lasti, frame.f_lineno
        self._before = self._variables()
        self._contents_before = {name: self._contents(value) for name, value in self._before.items()}

    def _variables(self) -> dict[str, Any]:
        frame = self._frame
        variables = {name: frame.f_globals[name] for name in self._flow.globals if name in frame.f_globals}
        return variables | dict(frame.f_locals) | {"the loop's condition": self._condition}

    def refuse_changes(self) -> None:
        code, offset = self._frame.f_code, self._frame.f_lasti
        place = f"{code.co_filename}:{self._line}"
        if self._flow.leaves_with_early(self._entered, offset):
            raise AbreastError(
                f"{place}: {self._block} is left with return, break or continue, which Python does whether or not "
                f"the condition holds. {_REMEDY}"
            )
        own = {*code.co_varnames, *code.co_cellvars} - set(code.co_freevars)
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name, value in self._variables().items():
            mutated = name in self._before and not _same(
                self._contents_before[name], self._contents(self._before[name])
            )
            seen_by_caller = name not in own or (mutated and name in arguments)
            if (mutated or self._rebound(name, value)) and (seen_by_caller or self._flow.is_read_after(offset, name)):
                raise AbreastError(
                    f"{place}: the Python variable `{name}`, or something that it holds, is changed in {self._block}. "
                    f"Python runs the block once, while it is traced, so the change would be neither conditional nor "
                    f"repeated. {_REMEDY}"
                )

    def _rebound(self, name: str, value: Any) -> bool:
        if name in self._before:
            old = self._before[name]
            return value is not old and not _same(self._contents_before[name], self._contents(value))
        # The graph itself refuses a value that was made in the block, if and when it is used.
        return any(
            leaf.region.open if isinstance(leaf, Value) else isinstance(leaf, _NUMBERS) for leaf in leaves(value)
        )

    def _contents(self, value: Any) -> list[Any]:
        """All that can be reached from `value`, with each container's type and length in place of the container."""
        module, found, seen = self._frame.f_globals.get("__name__"), [value], set()
        for k, own in enumerate(found):
            if k < _MOST_OBJECTS and id(own) not in seen and (parts := _parts(own, module)) is not None:
                seen.add(id(own))
                length = len(found)
                found.extend(parts)
                found[k] = f"{type(own).__name__} of {len(found) - length}"
        return found


def _parts(value: Any, module: str | None) -> Iterable[Any] | None:
    """Objects and functions are looked into only if they are the user's: a library may fill its caches."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple, set)):
        return value
    if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES:
        return np.asarray(value).flat if value.dtype == object else [value.tobytes()]
    if inspect.ismethod(value):
        return value.__self__, value.__func__
    if isinstance(value, FunctionType) and value.__module__ == module:
        named = [value.__globals__.get(name) for name in control_flow(value.__code__).globals]
        return [*named, *map(_cell_contents, value.__closure__ or ())]
    kind = type(value)
    if kind is SimpleNamespace or (kind.__module__ == module and hasattr(value, "__dict__")):
        attributes = vars(value).items()
        return [own for name, own in attributes if not isinstance(getattr(kind, name, 0), functools.cached_property)]
    return None


def _cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned yet.
        return None


def _same(before: list[Any], after: list[Any]) -> bool:
    plain = (*_NUMBERS, str, bytes)
    return len(before) == len(after) and all(
        a is b or (isinstance(a, plain) and type(a) is type(b) and a == b) for a, b in zip(before, after, strict=True)
    )

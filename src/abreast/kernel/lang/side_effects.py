"""Refusing the Python side effects of a traced block.

The Python code of a `when` or a loop runs exactly once, whatever the condition or the count. So a change that it
makes to a Python variable would hold in every lane and on every pass. The variables of the code that opens the
block are compared before and after it, and a change is an error if the code can go on to see it.
"""

import array
import functools
import inspect
import itertools
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang.bytecode import control_flow
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.value import Value

_MOST_OBJECTS = 10_000  # how many objects are followed from one variable
_MOST_BYTES = 2**20  # Larger arrays are not compared.
_NUMBERS = (int, float, np.number, np.bool_)
# Python itself fills these attributes of a class on first use.
_CLASS_CACHES = ("__annotations__", "__annotations_cache__", "__slotnames__", "_value2member_map_")
_REMEDY = "Make a K.Var before the block and assign its .value inside, or use K.where."


class SideEffects:
    """Watches the user's Python variables during one traced block.

    Make this as the block opens, and call `refuse` as it closes. A loop passes its `condition`, and a `when` passes
    none.
    """

    def __init__(self, condition: Any = None) -> None:
        frames = list(_opening_frames())
        block = "a K.when block" if condition is None else "a traced loop"
        self._watched = [_WatchedFrame(frame, block, condition) for frame in frames]
        if condition is not None:
            _refuse_collecting(frames)

    def refuse(self) -> None:
        """Raise an error if the block changed a Python variable that later code can see."""
        for frame in self._watched:
            frame.refuse_changes()


def _refuse_collecting(frames: list[FrameType]) -> None:
    """Raise an error if Python counts or gathers the items of a traced loop, which yields only one."""
    for frame in frames:
        flow = control_flow(frame.f_code)
        if flow.collects(frame.f_lasti):
            raise AbreastError(
                f"{frame.f_code.co_filename}:{frame.f_lineno}: a traced loop gives Python one item for all its "
                "passes, so it cannot go with enumerate, zip, sum or a comprehension. Write a plain `for` over "
                "K.loop with a K.Var, or use K.looped."
            )
        if not flow.passes_items_on(frame.f_lasti):
            return


def _opening_frames() -> Iterator[FrameType]:
    """Yield the user's frames that open a block: any generators, and then the function that holds the block's body."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in (__name__, "contextlib"):
            if not module.startswith("abreast."):  # The package itself relies on a block's running once.
                yield frame
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return
        frame = frame.f_back


class _WatchedFrame:
    """A snapshot of one frame's variables, and of everything that they reach, as a block opens."""

    def __init__(self, frame: FrameType, block: str, condition: Any) -> None:
        self._frame = frame
        self._block = block
        self._condition = condition
        self._flow = control_flow(frame.f_code)
        self._package = frame.f_globals.get("__name__", "").partition(".")[0]
        self._entered = frame.f_lasti
        self._line = frame.f_lineno
        self._before = self._variables()
        self._contents_before = {name: self._contents(value) for name, value in self._before.items()}

    def _variables(self) -> dict[str, Any]:
        frame = self._frame
        variables = {name: frame.f_globals[name] for name in self._flow.globals if name in frame.f_globals}
        return variables | dict(frame.f_locals) | {"the loop's condition": self._condition}

    def refuse_changes(self) -> None:
        """Raise an error if the block was left early, or changed a variable that is read later or by a caller."""
        code = self._frame.f_code
        offset = self._frame.f_lasti
        place = f"{code.co_filename}:{self._line}"
        if self._flow.leaves_with_early(self._entered, offset):
            raise AbreastError(
                f"{place}: {self._block} is left with return, break or continue, which Python does whether or not "
                f"the condition holds. {_REMEDY}"
            )
        local_names = {*code.co_varnames, *code.co_cellvars} - set(code.co_freevars)
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name, value in self._variables().items():
            mutated = name in self._before and not _same(
                self._contents_before[name], self._contents(self._before[name])
            )
            seen_by_caller = name not in local_names or (mutated and name in arguments)
            if (mutated or self._rebound(name, value)) and (seen_by_caller or self._flow.is_read_after(offset, name)):
                raise AbreastError(
                    f"{place}: the Python variable `{name}`, or something that it holds, is changed in {self._block}. "
                    f"Python runs the block once, while it is traced, so the change would be neither conditional nor "
                    f"repeated. {_REMEDY}"
                )

    def _rebound(self, name: str, value: Any) -> bool:
        """Return whether the block gave the variable a different value."""
        if name in self._before:
            old = self._before[name]
            return value is not old and not _same(self._contents_before[name], self._contents(value))
        # The graph itself refuses a value that was made in the block, if and when it is used.
        plain = (*_NUMBERS, str, np.ndarray)
        return any(leaf.region.open if isinstance(leaf, Value) else isinstance(leaf, plain) for leaf in leaves(value))

    def _contents(self, value: Any) -> list[Any]:
        """Return all that `value` reaches, breadth first, with each container replaced by its type and length."""
        reached = [value]
        visited = set()
        named = set(self._frame.f_code.co_names)
        for k, item in enumerate(reached):
            if k < _MOST_OBJECTS and id(item) not in visited and (parts := self._parts(item, named)) is not None:
                visited.add(id(item))
                length = len(reached)
                reached.extend(parts)
                reached[k] = f"{type(item).__name__} of {len(reached) - length}"
        return reached

    def _parts(self, value: Any, named: set[str]) -> Iterable[Any] | None:
        """Return the objects that `value` holds, or None if it is not looked into.

        `named` gathers the names in all the code met so far. Of a module's variables, only those are followed.
        """
        if isinstance(value, (Value, str, *_NUMBERS)):
            return None
        if isinstance(value, dict):
            return [*value, *value.values(), *self._attributes(value)]
        if isinstance(value, (list, tuple, set, deque)):
            return value
        if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES:
            return np.asarray(value).flat if value.dtype == object else [value.tobytes()]
        if isinstance(value, (bytearray, array.array)):
            return [bytes(value)]
        if inspect.ismethod(value):
            return value.__self__, value.__func__
        if isinstance(value, (staticmethod, classmethod)):
            return [value.__func__]
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, FunctionType) and self._is_users(value.__module__):
            code, cells = value.__code__, map(_cell_contents, value.__closure__ or ())
            named.update(code.co_names)
            used = [value.__globals__.get(name) for name in control_flow(code).globals]
            return [code, value.__defaults__, *vars(value).values(), *used, *cells]
        if isinstance(value, ModuleType) and self._is_users(value.__name__):
            return [member for name, member in vars(value).items() if name in named]
        if isinstance(value, type) and self._is_users(value.__module__):
            return [*value.__bases__, *(member for name, member in vars(value).items() if name not in _CLASS_CACHES)]
        if attributes := self._attributes(value):
            return attributes
        if isinstance(value, Iterator) and hasattr(value, "__length_hint__"):
            return [id(value), operator.length_hint(value)]
        return [repr(value)] if isinstance(value, itertools.count) else None

    def _attributes(self, value: Any) -> list[Any]:
        """Return the class and the attributes of a user's object. Cached properties may fill, so they are left out."""
        cls = type(value)
        if cls is not SimpleNamespace and not self._is_users(cls.__module__):
            return []
        attributes = vars(value) if cls.__dictoffset__ else {}
        uncached = [item for name, item in attributes.items() if not isinstance(getattr(cls, name, 0), cached_property)]
        members = [member for base in cls.__mro__ for member in vars(base).values()]
        slots = [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]
        return [cls, *uncached, *(getattr(value, slot, None) for slot in slots if slot != "__dict__")]

    def _is_users(self, module: str | None) -> bool:
        """Return whether a module is the user's. A library may fill its caches, so its objects are not looked into."""
        package = str(module).partition(".")[0]
        return package == self._package or not is_library(package)


@functools.cache
def is_library(package: str) -> bool:
    """Return whether a package is abreast, a part of Python, or installed with pip."""
    if package == "abreast" or package in sys.stdlib_module_names:
        return True
    module = sys.modules.get(package)
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return bool({"site-packages", "dist-packages"} & set(PurePath(place).parts))


def refuse_lost_assignment(caller: FrameType, what: str, remedy: str) -> None:
    """Raise an error if `caller` is about to assign an element of what it has just read, which is only a copy."""
    if caller.f_globals.get("__name__", "").startswith("abreast."):
        return
    if control_flow(caller.f_code).assigns_into(caller.f_lasti):
        raise AbreastError(
            f"{caller.f_code.co_filename}:{caller.f_lineno}: {what} is a copy, so assigning a part of it would "
            f"change nothing. {remedy}"
        )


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

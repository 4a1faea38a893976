"""One world, as traced functions see it: a physics's step, a task's terms, and a controller's cost."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.kernel.lang.vector import read_only
from abreast.sim.state import Parameters, State, parameter_not_varied


class UnknownAttribute(AbreastError, AttributeError):
    """A mistyped array's name. It is also an `AttributeError`, so that `hasattr` works."""


def as_traced(value: Any) -> Any:
    """Return nested lists as a read-only `K.Vector`, and a single number as it is."""
    return read_only(value) if isinstance(value, list) else value


class WorldArray:
    """One world's part of an array. Its indices may be traced, and only the indexed elements are loaded or stored."""

    def __init__(self, array: K.Array, before_write: Callable[[], object]) -> None:
        self._array = array
        self._before_write = before_write

    def __getitem__(self, index: Any) -> Any:
        return as_traced(self._array[K.index(), *_as_tuple(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._before_write()
        self._array[K.index(), *_as_tuple(index)] = value


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


class TracedFields:
    """One world's fields, as attributes. Reading one gives a number or a read-only `K.Vector`; assign it whole."""

    def __init__(self, arrays: Mapping[str, K.Array]) -> None:
        self._arrays = arrays

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return as_traced(self._array(name)[K.index()])

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            self._writable(name)[K.index()] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self._arrays)]

    def array(self, name: str) -> WorldArray:
        """Return a field for reading and writing by element, as in `world.array("cells")[row, column] = 1`."""
        return WorldArray(self._array(name), lambda: self._writable(name))

    def _array(self, name: str) -> K.Array:
        if name not in self._arrays:
            members = [member for member in dir(type(self)) if not member.startswith("_")]
            raise UnknownAttribute(str(unknown_name("field or member", name, [*self._arrays, *members])))
        return self._arrays[name]

    def _writable(self, name: str) -> K.Array:
        """Return an array that is about to be written. A subclass drops here what it has computed from the array."""
        return self._array(name)


class DeclaresParameters(Protocol):
    """What a traced world needs to know of its physics."""

    parameters: Mapping[str, Any]

    def nominal(self, name: str) -> np.ndarray: ...


class TracedWorld(TracedFields):
    """One world of any physics. Each of the physics's fields is an attribute.

    Attributes:
        random: inside `Physics.reset` and `Physics.step`, this world's random numbers.
        observed: inside `Physics.step`, whether anything will see this step's outputs, such as its sensor values.
    """

    observed: K.Condition = True
    probe: "Callable[[TracedWorld], None] | None" = None  # A physics that supports probes calls it inside `step`.
    reads_last_step = False  # whether anything has read an output of the last step through this object
    _random: K.Random | None = None

    def __init__(self, physics: DeclaresParameters, state: State) -> None:
        super().__init__(state.arrays)
        self._physics = physics
        self._state = state

    @property
    def state(self) -> State:
        """The arrays of all worlds, as the kernel received them."""
        return self._state

    @property
    def random(self) -> K.Random:
        if self._random is None:
            raise AbreastError("world.random exists only in the reset and step of a physics that is `stochastic`.")
        return self._random

    @random.setter
    def random(self, stream: K.Random) -> None:
        self._random = stream

    @property
    def time(self) -> K.Scalar:
        """The seconds since the last reset, counted from the keyframe's time outside a task."""
        return self._state.time[K.index()].astype(K.real())

    def nominal(self, name: str) -> K.Vector:
        """Return a parameter's declared value."""
        return K.Vector(self._physics.nominal(name))

    def param(self, name: str, *index: int) -> Any:
        """Return this world's value of a parameter, or of a part of it. It is a constant unless it is in `vary`."""
        if name not in self._physics.parameters:
            raise parameter_not_varied(name, self._physics.parameters)
        return as_traced(Parameters(self._physics, self._state)(name, *index))

    def set_param(self, name: str, index: int | tuple[int, ...], value: Any) -> None:
        """Set a part of a parameter that varies; the index `()` is the whole. The value lasts across resets."""
        if name not in self._state.params:
            raise parameter_not_varied(name, self._physics.parameters)
        self._state.params[name][K.index(), *_as_tuple(index)] = value


class WorldWrapper:
    """Adds members to a physics's traced world. Every other attribute is read from, and assigned to, that world."""

    __slots__ = ("_world",)

    def __init__(self, world: TracedWorld) -> None:
        self._world = world

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._world, name)

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *dir(self._world)})

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._world, name, value)

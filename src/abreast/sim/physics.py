"""`ab.Physics`: what `Sim`, tasks and MPC need to know of the system that they simulate."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.sim.sensors.sampler import Sampler, TracedSampler
from abreast.sim.sensors.sensor import Sensor, checked_sensors
from abreast.sim.state import Field, State, checked_ctrl_names, checked_fields
from abreast.sim.views import ThreadGuard
from abreast.sim.world import TracedWorld

RANDOM_KEY = "random/key"  # The field that holds a world's seed, its stream, and how often it has drawn.


class Physics(ABC):
    """A kind of system to simulate. A subclass declares `fields` and writes `step`; the rest is optional.

    Every physics also has the fields `time`, `ctrl` and `failed`. docs/extending/physics.md is the guide.

    Attributes:
        fields: the arrays of one world's state, by name.
        parameters: each parameter's value, by name. Those that are named in `vary=` can differ between worlds.
        ctrl_names: the names of the controls, which are the columns of `ctrl`.
        timestep: the seconds that one step takes.
        sensors: the sensors to mount, by name.
        stochastic: whether `reset` and `step` get `world.random`.
        alarms: bool fields to warn of, each with the end of the sentence "3 of 64 worlds ...".
        supports_probes: whether `step` calls `world.probe`.
    """

    fields: Mapping[str, Field] = MappingProxyType({})
    parameters: Mapping[str, Any] = MappingProxyType({})
    ctrl_names: Sequence[str] = ()
    timestep: float = 1.0
    sensors: Mapping[str, Sensor] = MappingProxyType({})
    stochastic = True
    alarms: Mapping[str, str] = MappingProxyType({})
    supports_probes = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # These are traced.

    @abstractmethod
    def step(self, world: Any) -> None:
        """Advance one world by `timestep`, by assigning to its fields. The caller advances `world.time`."""

    def reset(self, world: Any) -> None:  # noqa: B027
        """Start one world, whose fields have just been given their initial values."""

    def prepare(self, world: Any) -> None:  # noqa: B027
        """Update what is derived from the parameters. It runs once before each run of steps."""

    def has_failed(self, world: Any) -> K.Condition:
        """Return whether the world is beyond use. By default, that is when any of `coordinates` is not finite."""
        total = K.Var(0.0)
        for name in self.coordinates:
            array = world.state.arrays[name]
            if array.dtype.kind == "f":
                _add_magnitudes(array, (K.index(),), total)
        return K.logical_not(K.isfinite(total.value))

    def traced_world(self, state: State) -> TracedWorld:
        """Return the `world` that traced functions get. Return a subclass to give them more methods."""
        return TracedWorld(self, state)

    # These run on the host.

    @property
    def coordinates(self) -> Sequence[str]:
        """The fields that describe a world's configuration. MPC must be told them when it is given no `Sim`."""
        return [name for name in self.fields if name not in ("time", "ctrl")]

    @property
    def initial_conditions(self) -> Sequence[str]:
        """The fields that a prediction copies from the world that it starts from."""
        return ["time", *self.coordinates]

    @property
    def recorded(self) -> Sequence[str]:
        """The fields that `Sim.rollout` returns."""
        return self.coordinates

    def ctrl_range(self) -> np.ndarray:
        """Return the least controls and the greatest, with shape (2, controls). By default they are infinite."""
        return np.repeat([[-np.inf], [np.inf]], len(self.ctrl_names), axis=1)

    def keyframe(self, key: int | str | None) -> dict[str, np.ndarray]:
        """Return the fields that a named start sets. The others take their initial values. None is the default."""
        if key is not None:
            raise AbreastError(f"{self!r} has no keyframes, so there is no keyframe {key!r}. Leave it out.")
        return {}

    def nominal(self, name: str) -> np.ndarray:
        """Return a parameter's declared value."""
        if name not in self.parameters:
            raise unknown_name("parameter", name, self.parameters)
        return finite_array(f"The parameter {name!r}", self.parameters[name])

    def initial_parameter(self, name: str, worlds: int) -> np.ndarray:
        """Return the first values of a parameter that varies, with the worlds first."""
        nominal = self.nominal(name)
        return np.broadcast_to(nominal, (worlds, *nominal.shape))

    def derived_parameters(self, vary: Collection[str]) -> dict[str, np.ndarray]:
        """Return the first values of the arrays in `state.derived`, which `prepare` keeps up to date."""
        return {}

    def shared_data(self, device: K.Device, real: K.DType) -> Any:
        """Return the nest of arrays on `device` that kernels get as `state.shared`, such as a mesh or a map."""
        return None

    def check_parameters(self, params: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Raise an error if the varying parameters cannot be simulated. `Sim` calls it before stepping on a CPU."""

    def samplers(self, state: State, real: K.DType) -> dict[str, Sampler]:
        """Return what takes the readings of each of `sensors`."""
        sensors = checked_sensors(self.sensors).items()
        return {name: TracedSampler(name, sensor, state, real, self.traced_world) for name, sensor in sensors}

    def queries(self, state: State, guard: ThreadGuard) -> object:
        """Return an object whose public members also appear on `Sim` and on an environment, such as `pose`."""
        return None

    def fingerprint(self) -> dict[str, float]:
        """Return numbers that tell this physics from others, so that it can refuse their snapshots."""
        names = {"physics": type(self).__name__, "controls": tuple(self.ctrl_names)}
        values = {name: float(self.nominal(name).sum()) for name in self.parameters}
        return {kind: checksum(value) for kind, value in names.items()} | values | {"timestep": float(self.timestep)}

    def all_fields(self) -> dict[str, Field]:
        """Return `fields`, followed by those that every physics has and this one has not declared itself."""
        fields = checked_fields(type(self).__name__, self.fields)
        ctrl_names = checked_ctrl_names(type(self).__name__, self.ctrl_names)
        for name, field in common_fields(len(ctrl_names), len(self.sensors)).items():
            fields.setdefault(name, field)
        if self.stochastic:
            fields[RANDOM_KEY] = Field((3,), K.uint32)
        return fields


def common_fields(controls: int, sensors: int) -> dict[str, Field]:
    """Return the fields that every physics has."""
    return {
        "time": Field(dtype=K.float64),  # In float32, it would stop counting after an hour or so.
        "ctrl": Field((controls,)),
        "sensor_due": Field((sensors,), K.float64),  # the time of each mounted sensor's next reading
        "failed": Field(dtype=K.bool_),
    }


def checksum(value: object) -> float:
    """Return a number for a fingerprint that stands for a name, or a tuple of names."""
    return float(zlib.crc32(repr(value).encode()) % 2**24)


def _add_magnitudes(array: K.Array, index: tuple[K.Integer, ...], total: K.Var) -> None:
    if len(index) == len(array.shape):
        total.value += abs(array[index]).astype(K.real())
        return
    for k in K.loop(array.shape[len(index)]):
        _add_magnitudes(array, (*index, k), total)

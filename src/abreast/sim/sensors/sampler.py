"""What takes one mounted sensor's readings: its arrays, and the traced code that fills them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.sim.sensors.sensor import Sensor, SensorSample
from abreast.sim.state import State, checked_fields
from abreast.sim.views import view_of
from abreast.sim.world import TracedWorld, as_traced

_KNUTH_MULTIPLIER = 2654435761  # It spreads consecutive seeds over all 32 bits.


class WorldSeeds(NamedTuple):
    """The seed of each world's random numbers."""

    seed: Any
    is_own: Any  # whether the world has a seed to itself. Worlds that share one are told apart by their indices.

    def key(self, world: K.Integer, salt: int = 0) -> tuple[K.Integer, K.Integer]:
        """Return the first two arguments of that world's `K.Random`."""
        return self.seed[world] ^ salt, K.where(self.is_own[world], 0, world)


class Sampler(ABC):
    """Takes the readings of one sensor.

    Attributes:
        arrays: the parts of a reading, with the worlds first. `time` and `count` say when, and how often, it was taken.
        workspace: any other arrays that `sample` needs.
        salt: sets this sensor's noise apart from other sensors'.
    """

    workspace: Any = ()

    def __init__(self, name: str, sensor: Sensor, state: State) -> None:
        self.name = name
        self.sensor = sensor
        self.salt = (zlib.crc32(name.encode()) + _KNUTH_MULTIPLIER * sensor.seed) % 2**32
        self.worlds: int = state.ctrl.worlds
        self.device: K.Device = state.ctrl.device
        self.arrays: dict[str, Any] = {
            "time": K.Batch(self.worlds, (), K.float64, self.device),
            "count": K.Batch(self.worlds, (), K.int32, self.device),
        }

    @abstractmethod
    def sample(
        self, state: State, arrays: dict[str, K.Array], workspace: Any, seeds: WorldSeeds, first: K.Condition
    ) -> None:
        """Trace one world's reading. `first` is whether it has had none since its reset."""

    def further_launches(self, seeds: WorldSeeds, due: K.Batch) -> list[K.Launch]:
        """Return the launches that complete a reading after `sample`, in the worlds where it is `due`."""
        return []

    def views(self) -> dict[str, Any]:
        """Return the parts of the latest reading, as users see them."""
        return {part: view_of(array) for part, array in self.arrays.items()}


class TracedSampler(Sampler):
    """Takes readings with the sensor's own `sample` method, with a world in each lane."""

    def __init__(
        self, name: str, sensor: Sensor, state: State, real: K.DType, traced_world: Callable[[State], TracedWorld]
    ) -> None:
        super().__init__(name, sensor, state)
        self._traced_world = traced_world
        self._fields = checked_fields(type(sensor).__name__, sensor.fields)
        if reserved := sorted(part for part in self._fields if part in self.arrays or hasattr(SensorSample, part)):
            raise AbreastError(f"The sensor {name!r} has fields whose names a reading uses: {reserved}. Rename them.")
        self.arrays |= {part: field.allocate(self.worlds, real, self.device) for part, field in self._fields.items()}

    def sample(
        self, state: State, arrays: dict[str, K.Array], workspace: Any, seeds: WorldSeeds, first: K.Condition
    ) -> None:
        i = K.index()
        with K.when(first):
            for part, field in self._fields.items():
                field.clear(arrays[part])
        reading = SensorSample({part: arrays[part] for part in self._fields})
        reading.random = K.Random(*seeds.key(i, self.salt), arrays["count"][i])
        reading.first = first
        reading.elapsed = (state.time[i] - arrays["time"][i]).astype(K.real())
        if f"measured/{self.name}" in state.arrays:
            reading.measured = as_traced(state.arrays[f"measured/{self.name}"][i])
        returned: object = self.sensor.sample(self._traced_world(state), reading)  # type: ignore[func-returns-value]
        if returned is not None:
            owner = type(self.sensor).__name__
            raise AbreastError(f"{owner}.sample returns a value, which would be lost. Assign it: reading.x = ...")

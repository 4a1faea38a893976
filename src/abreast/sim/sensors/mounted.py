"""The sensors of a `Sim` or an environment: when each is due, and the readings that they hold."""

import itertools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.sim.physics import Physics
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.sampler import WorldSeeds
from abreast.sim.sensors.sensor import Sensor
from abreast.sim.state import State
from abreast.sim.views import view_of

_NEVER_READ = 0.0  # what `state.sensor_due` holds after a reset
_MOST_TRACED_NUMBERS = 1024  # Each number that a term reads is a line of the kernel.


class Reading(SimpleNamespace):
    """One sensor's arrays, with the worlds first. They are views, which the sensor's next reading overwrites."""


class TracedReading:
    """One world's latest reading of a sensor, inside a kernel. Each part is an attribute, as a flat vector."""

    def __init__(self, sensor: Sensor, arrays: Mapping[str, K.Array]) -> None:
        self._sensor = sensor
        self._arrays = arrays

    def __getattr__(self, part: str) -> K.Vector:
        if part not in self._arrays:
            raise unknown_name("part of this reading", part, self._arrays)
        array = self._arrays[part]
        shape: Any = array.shape[1:]
        if isinstance(self._sensor, RaySensor) and not all(isinstance(length, int) for length in shape):
            shape = (*self._sensor.grid, 3)[: len(shape)]
        if (size := math.prod(shape)) > _MOST_TRACED_NUMBERS:
            raise AbreastError(
                f"A term reads up to {_MOST_TRACED_NUMBERS} numbers, not {size}. For more, use env.read(name)."
            )
        return K.Vector([array[K.index(), *index] for index in itertools.product(*map(range, shape))])


class MountedSensors:
    """Takes each sensor's readings when they are due. `arrays` holds the readings, by sensor and then by part."""

    def __init__(self, physics: Physics, state: State, real: K.DType, seeds: WorldSeeds) -> None:
        self._timestep = physics.timestep
        self._state = state
        self._real = real
        self._seeds = seeds
        self._samplers = physics.samplers(state, real)
        self._launches: dict[str, list[K.Launch]] = {}
        self.arrays = {name: sampler.arrays for name, sampler in self._samplers.items()}

    def saved_arrays(self) -> dict[str, Any]:
        """Return the views that a snapshot stores, named SENSOR:PART."""
        return {
            f"{name}:{part}": view_of(array) for name, arrays in self.arrays.items() for part, array in arrays.items()
        }

    def read(self, name: str) -> Reading:
        """Return a reading of the present state, or the last one where the sensor's rate allows no new one."""
        self.refresh(name, always=True)
        return self.latest(name)

    def latest(self, name: str) -> Reading:
        """Return the last reading that was taken."""
        return Reading(**self._samplers[self._checked(name)].views())

    def refresh(self, name: str, always: bool = False) -> None:
        """Take a reading where one is due. With `always`, a sensor that has no rate is due even if no time passed."""
        if self._checked(name) not in self._launches:
            self._launches[name] = self._bind(name)
        first, *rest = self._launches[name]
        first(always and self._samplers[name].sensor.rate is None)
        for launch in rest:
            launch()

    def _checked(self, name: str) -> str:
        if not isinstance(name, str) or name not in self._samplers:
            error = unknown_name("mounted sensor", name, self._samplers)
            raise AbreastError(f"{error} Mount one with sensors={{...}}.")
        return name

    def _bind(self, name: str) -> list[K.Launch]:
        sampler = self._samplers[name]
        column = list(self._samplers).index(name)
        rate = sampler.sensor.rate
        half_step = (
            0.5 * self._timestep
        )  # Times are compared half a step late, so that rounding cannot delay a reading.

        def sample(
            state: State,
            arrays: dict[str, K.Array],
            seeds: WorldSeeds,
            due: K.Array,
            workspace: Any,
            always: K.Condition,
        ) -> None:
            i = K.index()
            time = state.time[i] + half_step
            due_time = state.sensor_due[i, column]
            due[i] = always | (due_time == _NEVER_READ) | (time >= due_time) | (time < arrays["time"][i])
            with K.when(due[i]):
                arrays["count"][i] += 1
                sampler.sample(state, arrays, workspace, seeds, due_time == _NEVER_READ)
                arrays["time"][i] = state.time[i]
                state.sensor_due[i, column] = (K.floor(time * rate) + 1) / rate if rate else time + half_step

        due = K.Batch(sampler.worlds, (), K.bool_, sampler.device)
        arguments = self._state, sampler.arrays, self._seeds, due, sampler.workspace, False
        launch = K.Kernel(sample, self._real).bind(sampler.worlds, *arguments, device=sampler.device)
        return [launch, *sampler.further_launches(self._seeds, due)]

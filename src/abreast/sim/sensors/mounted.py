"""The sensors of a `Sim` or an environment: when each is due, and what it holds."""

import itertools
import math
import zlib
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.state import State
from abreast.sim.sensors.rays.casting import Caster
from abreast.sim.sensors.settings import Imu, RaySensor, Sensor

_NEVER = 0.0  # in `state.sensor_due`, after a reset
_MOST_TRACED = 1024  # numbers. Each is a line of the kernel.


class Seeds(NamedTuple):
    """For each world."""

    seed: Any
    is_own: Any  # Worlds that share a seed are told apart by their indices.

    def key(self, world: Scalar, salt: int = 0) -> tuple[Scalar, Scalar]:
        """The first two arguments of that world's `K.Random`."""
        return self.seed[world] ^ salt, K.where(self.is_own[world], 0, world)


class Reading(SimpleNamespace):
    """One sensor's arrays, with the worlds first. They are views, which its next reading overwrites."""


class TracedReading:
    """One world's, in a kernel."""

    def __init__(self, sensor: Sensor, arrays: Mapping[str, K.Array]) -> None:
        self._sensor, self._arrays = sensor, arrays

    def __getattr__(self, part: str) -> K.Vector:
        if part not in self._arrays:
            raise unknown_name("part of this reading", part, self._arrays)
        array, shape = self._arrays[part], self._arrays[part].shape[1:]
        if isinstance(self._sensor, RaySensor) and not all(isinstance(length, int) for length in shape):
            shape = (*self._sensor.grid, 3)[: len(shape)]
        if (size := math.prod(shape)) > _MOST_TRACED:
            raise AbreastError(f"A term reads up to {_MOST_TRACED} numbers, not {size}. For more, use env.read(name).")
        return K.Vector([array[K.index(), *place] for place in itertools.product(*map(range, shape))])


class MountedSensors:
    """`arrays` holds all that lasts, by sensor and then by name."""

    def __init__(self, mechanism: Mechanism, state: State, seeds: Seeds | None = None) -> None:
        self._mechanism, self._state, self.settings = mechanism, state, mechanism.sensors
        self._worlds, self._device, self._real = state.qpos.worlds, state.qpos.device, state.qpos.dtype
        self._seeds = seeds or Seeds(self._new((), K.uint32), self._new((), K.bool_))
        self._casters, assets = dict[str, Caster](), dict[Any, Any]()
        self.arrays: dict[str, dict[str, Any]] = {}
        self._launches: dict[str, list[Callable[..., None]]] = {}
        for name, sensor in self.settings.items():
            own = self.arrays[name] = {"time": self._new((), K.float64), "count": self._new((), K.int32)}
            if isinstance(sensor, RaySensor):
                caster = self._casters[name] = Caster(mechanism, state, sensor, mechanism.sensor_marker(name), assets)
                own |= {"frame": self._new((3, 4), self._real), **caster.outputs}
            else:
                own |= {
                    part + end: self._new((3,), self._real)
                    for part in ("gyro", "accelerometer")
                    for end in ("", "_bias")
                }

    def _new(self, shape: tuple[int, ...], dtype: K.DType) -> K.Batch:
        return K.Batch(self._worlds, shape, dtype, self._device)

    def lasting(self) -> dict[str, Any]:
        own = ((f"{name}:{part}", array) for name, arrays in self.arrays.items() for part, array in arrays.items())
        return {name: getattr(array, "array", array) for name, array in own}

    def read(self, name: str) -> Reading:
        self.refresh(name, always=True)
        return self.held(name)

    def held(self, name: str) -> Reading:
        arrays, caster = self.arrays[self._known(name)], self._casters.get(name)
        spare = (slice(None), *[0] * (2 - len(caster.shape))) if caster else ()
        return Reading(**{part: own.array if isinstance(own, K.Batch) else own[spare] for part, own in arrays.items()})

    def refresh(self, name: str, always: bool = False) -> None:
        """Where it is due. `always` renews a sensor without a rate, even if no time has passed."""
        if self._known(name) not in self._launches:
            self._launches[name] = self._bind(name)
        first, *rest = self._launches[name]
        first(always and self.settings[name].rate is None)
        for launch in rest:
            launch()

    def _known(self, name: str) -> str:
        if not isinstance(name, str) or name not in self.settings:
            raise AbreastError(f"{unknown_name('mounted sensor', name, self.settings)} Mount one with sensors={{...}}.")
        return name

    def _bind(self, name: str) -> list[Callable[..., None]]:
        sensor, caster, number = self.settings[name], self._casters.get(name), list(self.settings).index(name)
        salt, h = (zlib.crc32(name.encode()) + 2654435761 * sensor.seed) % 2**32, self._mechanism.timestep

        def begin(
            state: State, own: dict[str, K.Array], seeds: Seeds, due: K.Array, arrays: Any, always: Scalar
        ) -> None:
            i = K.index()
            time, awaited = state.time[i] + 0.5 * h, state.sensor_due[i, number]
            due[i] = always | (awaited == _NEVER) | (time >= awaited) | (time < own["time"][i])
            with K.when(due[i]):
                own["count"][i] += 1
                if caster:
                    caster.place(state, arrays, own["frame"])
                elif isinstance(sensor, Imu):
                    random, elapsed = K.Random(*seeds.key(i, salt), own["count"][i]), state.time[i] - own["time"][i]
                    _read_imu(sensor, state.imus[name][i], own, random, awaited == _NEVER, elapsed.astype(K.real()))
                own["time"][i] = state.time[i]
                state.sensor_due[i, number] = (
                    (K.floor(time * sensor.rate) + 1) / sensor.rate if sensor.rate else time + 0.5 * h
                )

        def cast(own: dict[str, K.Array], seeds: Seeds, due: K.Array, arrays: Any) -> None:
            assert caster
            world, block = K.group() // caster.blocks, K.group() % caster.blocks
            with K.when(due[world]):
                outputs = {part: own[part] for part in caster.outputs}
                caster.cast(world, block, arrays, own["frame"], outputs, (*seeds.key(world, salt), own["count"][world]))

        shared = self.arrays[name], self._seeds, self._new((), K.bool_), caster.arrays if caster else ()
        launches = [K.Kernel(begin, self._real).bind(self._worlds, self._state, *shared, False, device=self._device)]
        if caster:
            plain = (
                {part: getattr(own, "array", own) for part, own in shared[0].items()},
                Seeds(*(own.array for own in self._seeds)),
                shared[2].array,
            )
            kernel = K.Kernel(cast, self._real, groups=True)
            launches.append(kernel.bind(self._worlds * caster.blocks, *plain, shared[3], device=self._device))
        return list(launches)


def _read_imu(
    imu: Imu, truths: list[Any], own: Mapping[str, K.Array], random: K.Random, fresh: Scalar, elapsed: Scalar
) -> None:
    i = K.index()
    for part, truth in zip(("gyro", "accelerometer"), truths, strict=True):
        noise, first, drift = (float(getattr(imu, f"{part}_{name}")) for name in ("noise", "bias", "drift"))
        change = K.where(fresh, first, drift * K.sqrt(K.clip(elapsed, 0.0)))
        biases = own[f"{part}_bias"][i] = [
            random.normal(K.where(fresh, 0.0, old), change) for old in own[f"{part}_bias"][i]
        ]
        own[part][i] = [random.normal(value + bias, noise) for value, bias in zip(truth, biases, strict=True)]

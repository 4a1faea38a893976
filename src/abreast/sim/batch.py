"""The one owner of a batch of worlds. `Sim`, a task's environment and MPC each hold one."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.model.fingerprint import differing_fields
from abreast.sim.messages import listed
from abreast.sim.physics import RANDOM_KEY, Physics
from abreast.sim.sensors.mounted import MountedSensors
from abreast.sim.sensors.sampler import WorldSeeds
from abreast.sim.snapshot import Snapshot
from abreast.sim.state import State, parameter_not_varied
from abreast.sim.views import AlarmWatch, NamedArrays, ThreadGuard, assign, assign_mask
from abreast.sim.world import TracedWorld

_PARAMETER_PREFIXES = ("params/", "derived/")  # of names in a snapshot
_SEED_SALT = 0x9E3779B9  # It keeps a physics's draws apart from those of a task's terms, which have the same seed.


class WorldBatch:
    """Allocates the arrays that a physics declares, and saves and restores them.

    Args:
        owner: what error messages call the object that holds this batch.
        advice: what the warning about failed worlds tells the user to do.

    Attributes:
        state: the arrays, as kernels take them.
        arrays, params: writable views of the fields and of the varying parameters, by name.
        seeds: the keys of the mounted sensors' noise and of a task's random numbers.
        sensors: the mounted sensors.
        guard: to be held during each call that uses the worlds.
        alarms: warns of worlds that have failed.
    """

    def __init__(
        self,
        physics: Physics,
        worlds: int,
        device: K.Device,
        real: K.DType = K.float32,
        vary: Iterable[str] = (),
        owner: str = "Sim",
        advice: str = "",
    ) -> None:
        positive_number(f"{type(physics).__name__}.timestep", physics.timestep)
        self.physics = physics
        self.worlds = worlds
        self.device = device
        self.real = real
        self.state = self._allocate(_checked_vary(vary, physics))
        self.arrays = NamedArrays(self.state.arrays, lambda name: unknown_name("field", name, self.state.arrays))
        self.params = NamedArrays(self.state.params, lambda name: parameter_not_varied(name, physics.parameters))
        self.seeds = WorldSeeds(self.new_array((), K.uint32), self.new_array((), K.bool_))
        self.sensors = MountedSensors(physics, self.state, real, self.seeds)
        self.guard = ThreadGuard(owner)
        messages = {"failed": f"are not finite{{}}. The others are unharmed. {advice}", **physics.alarms}
        self.alarms = AlarmWatch(self.state, device, messages)
        self._owner = owner
        self._attached: dict[str, Any] = {}

    def _allocate(self, vary: list[str]) -> State:
        physics = self.physics
        fields = physics.all_fields()
        if reserved := sorted(name for name in physics.fields if hasattr(TracedWorld, name) and name != "time"):
            raise AbreastError(f"{physics!r} has fields whose names a world already uses: {reserved}. Rename them.")
        arrays = {name: field.allocate(self.worlds, self.real, self.device) for name, field in fields.items()}
        for name, values in physics.keyframe(None).items():
            arrays[name].array[...] = values
        params = {name: self._filled(physics.initial_parameter(name, self.worlds)) for name in vary}
        derived = {name: self._filled(values[None]) for name, values in physics.derived_parameters(vary).items()}
        alarms = self.device.zeros((1 + len(physics.alarms),), K.int32)
        return State(arrays, alarms, physics.shared_data(self.device, self.real), params, derived)

    def _filled(self, values: np.ndarray) -> K.Batch:
        batch = self.new_array(values.shape[1:])
        batch.array[...] = values
        return batch

    def new_array(self, shape: tuple[int, ...] = (), dtype: K.DType | None = None) -> K.Batch:
        """Return zeros of that shape for each world."""
        return K.Batch(self.worlds, shape, dtype or self.real, self.device)

    def members(self, taken: Iterable[str]) -> dict[str, Any]:
        """Return what the owner shows as attributes: the fields' views and the physics's queries.

        `taken` are the names that the owner uses itself.
        """
        queries = self.physics.queries(self.state, self.guard)
        members = {name: getattr(queries, name) for name in dir(queries) if not name.startswith("_")}
        members |= {name: view for name, view in self.arrays.items() if name.isidentifier()}
        if clashes := sorted(members.keys() & set(taken)):
            raise AbreastError(f"{self.physics!r} has names that a {self._owner} already uses: {clashes}. Rename them.")
        return members

    def seed_physics(self, seeds: Any, streams: Any, chosen: Any = True) -> None:
        """Restart `world.random` in the `chosen` worlds. Each argument has a value for each world, or one for all."""
        if not self.physics.stochastic:
            return
        view = self.arrays[RANDOM_KEY]
        keys = np.zeros((self.worlds, 3), np.uint32)
        keys[:, 0] = np.asarray(seeds, np.uint32) ^ np.uint32(_SEED_SALT)
        keys[:, 1] = streams
        view[...] = np.where(np.reshape(chosen, (-1, 1)), keys, self.device.to_numpy(view))

    def attach(self, batches: Mapping[str, K.Batch]) -> None:
        """Include more arrays in snapshots, such as those that a task keeps for each episode."""
        self._attached |= {name: batch.array for name, batch in batches.items()}

    def _saved_arrays(self) -> dict[str, Any]:
        """Return every array that decides the worlds' future, under its name in a snapshot."""
        state = self.state
        params = {f"params/{name}": batch.array for name, batch in state.params.items()}
        derived = {f"derived/{name}": batch.array for name, batch in state.derived.items()}
        return dict(self.arrays) | params | derived | self.sensors.saved_arrays() | self._attached

    @functools.cached_property
    def _fingerprint(self) -> dict[str, float]:
        return self.physics.fingerprint()

    def snapshot(self) -> Snapshot:
        """Return a copy of every world, on the host."""
        with self.guard:
            views = self._saved_arrays()
            arrays = {name: np.array(self.device.to_numpy(view), order="C") for name, view in views.items()}
        return Snapshot(arrays, self._fingerprint)

    def restore(self, snapshot: Snapshot, mask: Any = None, params: bool = True) -> None:
        """Copy a snapshot into the worlds that `mask` picks. Nothing changes unless all of it fits."""
        if not isinstance(snapshot, Snapshot):
            raise AbreastError(f"restore() takes what snapshot() returns, not {type(snapshot).__name__}.")
        if differing := differing_fields(self._fingerprint, snapshot.fingerprint):
            raise AbreastError(
                f"The snapshot is of another model: it differs in {listed(differing)}. It needs the same model and "
                'options. To carry a state over all the same, assign it, as in sim.qpos = snapshot.arrays["qpos"].'
            )
        chosen = self.new_array((), K.bool_)
        assign_mask("mask", chosen, mask)
        worlds = np.flatnonzero(chosen.numpy())
        if len(snapshot) not in (1, len(worlds), self.worlds):
            raise AbreastError(
                f"A snapshot of {len(snapshot)} worlds cannot fill {len(worlds)}. Pick from it by index."
            )
        views = self._saved_arrays()
        saved = snapshot.completed(views)
        if not params:
            views, saved = _without_parameters(views), _without_parameters(saved)
        self._check_shapes(views, saved, len(snapshot))
        with self.guard:
            for name, view in views.items():
                values = saved[name]
                if mask is not None:
                    values = np.array(self.device.to_numpy(view))
                    values[worlds] = saved[name][worlds] if len(snapshot) == self.worlds else saved[name]
                assign(name, view, values)

    def _check_shapes(self, views: Mapping[str, Any], saved: Mapping[str, np.ndarray], worlds: int) -> None:
        for name in sorted({*views, *saved}):
            if name in views and name in saved and np.shape(saved[name]) == (worlds, *views[name].shape[1:]):
                continue
            if name.startswith(_PARAMETER_PREFIXES):
                raise AbreastError(f"The snapshot and this {self._owner} differ in what they vary. Pass params=False.")
            raise AbreastError(
                f"The snapshot and this {self._owner} differ in {name}. "
                "It needs the same model and options, and cannot come from another task."
            )


def _without_parameters(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in arrays.items() if not name.startswith(_PARAMETER_PREFIXES)}


def _checked_vary(vary: Iterable[str], physics: Physics) -> list[str]:
    """Return the names in the physics's order, so that their order does not change the compiled code."""
    if isinstance(vary, str) or not isinstance(vary, Iterable):
        raise AbreastError(f'vary= takes a list of names, as in vary=["body_mass"], not {vary!r}.')
    names = list(vary)
    for name in names:
        if not isinstance(name, str) or name not in physics.parameters:
            raise unknown_name("parameter that can vary", name, physics.parameters)
    return [name for name in physics.parameters if name in names]

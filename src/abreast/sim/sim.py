"""`ab.Sim`: many worlds of one model."""

import functools
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.pose import Pose
from abreast.kernel.lang.dtypes import as_real
from abreast.model.fingerprint import differing_fields, fingerprint
from abreast.model.model import Model, require_model
from abreast.sim.rigid.constraints.contact_forces import ContactLister, Contacts
from abreast.sim.rigid.constraints.invweight import refresh_inverse_inertias
from abreast.sim.rigid.mechanism import MAX_CONTACTS, Mechanism
from abreast.sim.rigid.motion import Motion, Velocity
from abreast.sim.rigid.state import VARIABLE, State, allocate, lasting_arrays, motion_of, parameter_not_varied
from abreast.sim.rigid.step import advance, contact_force, flag_failures, restart, step
from abreast.sim.rigid.unsupported import listed
from abreast.sim.sensors.mounted import MountedSensors, Reading
from abreast.sim.sensors.settings import Sensor
from abreast.sim.snapshot import Snapshot
from abreast.sim.views import FailureWatch, StateView, ThreadGuard, Views, assign, assign_mask, shape_of

_WORLD_STEPS_PER_LAUNCH = 2**22  # about a second
_PARAMETERS = ("params/", "derived/", "derived_from/")  # how their names start, in a snapshot


class Rollout(NamedTuple):
    """Arrays of shape (worlds, steps, n): what `Sim` would hold after each step."""

    qpos: Any
    qvel: Any
    sensordata: Any


class Sim:
    """`worlds` independent copies of a model, stepped together. They start in the zero pose.

    Args:
        device: where to run.
        threads: on a CPU, how many to use; by default, every core that the process is allowed.
        dtype: "float32" or "float64".
        vary: the parameters, by MuJoCo's names, that each world has its own copy of in `params`.
        contact: "soft" is MuJoCo's model. "closed_form" needs no iteration, and is softer.
        max_contacts: the room for contacts of one kind, which a group of neighbouring worlds shares.
        control: a vehicle's controller, which `ctrl` then commands: a level's name, `ab.Flight` or `ab.Driving`.
        sensors: cameras, lidars and others by name, for `read`.

    Attributes:
        params: for each name in `vary`, a writable view (worlds, ...).
        ctrl_names, geom_names, mocap_names: in the order of the arrays' columns.
    """

    time = StateView("(worlds,), in seconds; always float64.")
    qpos = StateView("(worlds, nq)")
    qvel = StateView("(worlds, nv)")
    act = StateView("(worlds, na): the actuators' activations.")
    mocap_pos = StateView("(worlds, nmocap, 3)")
    mocap_quat = StateView("(worlds, nmocap, 4)")
    ctrl = StateView("(worlds, n), with a column for each of `ctrl_names`.")
    qacc_warmstart = StateView("(worlds, nv): the last step's acceleration, from which the solver starts the next.")
    sensordata = StateView("(worlds, nsensordata), from the last step's solve.")
    actuator_force = StateView("(worlds, nu), from the last step's solve.")
    failed = StateView("(worlds,): whether the last step left a world's qpos or qvel non-finite.")
    lost_contacts = StateView("(worlds,): whether a contact has found no room since the world's last reset.")

    def __init__(
        self,
        model: Model,
        worlds: int = 1,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        dtype: Any = "float32",
        vary: Iterable[str] = (),
        *,
        contact: str = "soft",
        max_contacts: int = MAX_CONTACTS,
        control: Any = None,
        sensors: Mapping[str, Sensor] | None = None,
    ) -> None:
        self.model, self.worlds = require_model("Sim", model), whole_number("worlds", worlds, 1, 2**30)
        self.device, self._real = K.get_device(device, threads), as_real(dtype)
        self._mechanism = Mechanism(model, contact, max_contacts, control, sensors)
        self.ctrl_names, self.sensors = self._mechanism.control.names, MappingProxyType(self._mechanism.sensors)
        self.geom_names, self.mocap_names = self._mechanism.geom_names, self._mechanism.mocap_names
        self._state = allocate(self._mechanism, self.worlds, self._real, self.device, vary)
        self._contacts = ContactLister(self._mechanism, self._state)
        self._mounted = MountedSensors(self._mechanism, self._state)
        self.params = Views(self._state.params, parameter_not_varied)
        self._kernels: dict[Hashable, K.Kernel] = {}
        self._launches: dict[Hashable, Any] = {}
        self._failures = FailureWatch(
            self._state,
            self.device,
            "Check their ctrl and params, or shorten the time step; then sim.reset(mask=sim.failed).",
        )
        self._guard = ThreadGuard()  # It is set last: from here on, __setattr__ refuses other names.

    def __setattr__(self, name: str, value: Any) -> None:
        """A mistyped name would otherwise become an attribute that nothing reads. A subclass may add its own."""
        if isinstance(getattr(type(self), name, None), StateView):
            with self._guard:
                return super().__setattr__(name, value)
        if type(self) is Sim and "_guard" in vars(self) and not name.startswith("_"):
            if name == "params":
                raise AbreastError("sim.params cannot be replaced. Assign to one of them: sim.params[name] = values.")
            if name in vars(self):
                raise AbreastError(f"sim.{name} is fixed when a Sim is made. Make another Sim.")
            if not hasattr(Sim, name):
                views = [own for own, view in vars(Sim).items() if isinstance(view, StateView)]
                raise parameter_not_varied(name) if name in VARIABLE else unknown_name("state array", name, views)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Sim({self.model!r}, worlds={self.worlds}, device={self.device.name!r}, dtype={self._real.name!r})"

    def __reduce__(self) -> Any:
        raise AbreastError("A Sim cannot be copied or pickled. Make another, and restore() a snapshot() in it.")

    def reset(self, keyframe: int | str | None = None, mask: Any = None) -> None:
        """Put worlds in a keyframe, or in the zero pose. `mask` has a bool for each world. `params` stay."""
        with self._guard:
            start = self._mechanism.keyframe(keyframe)
            if "reset" not in self._launches:
                chosen = K.Batch(self.worlds, (), bool, self.device)
                values = {name: self.device.zeros(np.shape(value), K.float64) for name, value in start.items()}
                self._launches["reset"] = (
                    chosen,
                    values,
                    self._kernel("reset", _reset).bind(self.worlds, self._state, chosen, values, device=self.device),
                )
            chosen, values, launch = self._launches["reset"]
            assign_mask("mask", chosen, mask)
            for name, value in start.items():
                values[name][...] = value
            launch()

    def step(self, steps: int = 1) -> None:
        """Advance every world by `steps` time steps, holding `ctrl`."""
        with self._guard:
            steps = whole_number("steps", steps, 0)
            self._check_sizes()
            if "step" not in self._launches:
                self._launches["step"] = self._step_kernel().bind(self.worlds, self._state, steps, device=self.device)
            # Python sees Ctrl-C only between launches.
            most = 2**31 if self.device.asynchronous else max(16, _WORLD_STEPS_PER_LAUNCH // (self.worlds + 32))
            for done in range(0, steps, most):
                self._launches["step"](min(most, steps - done))
            self._failures.report(self.failed)

    def rollout(self, ctrl: Any) -> Rollout:
        """Take one step for each row of `ctrl`, of shape (worlds, steps, nu), in one launch."""
        mechanism, nu = self._mechanism, len(self.ctrl_names)
        shape = shape_of(ctrl)
        if isinstance(shape, str) or len(shape) != 3 or shape[0] not in (1, self.worlds) or shape[2] != nu:
            raise AbreastError(f"rollout takes controls of shape ({self.worlds}, steps, {nu}), not {shape}.")
        controls = self._batch(shape[1], nu)
        assign("rollout", controls.array, ctrl)
        result = Rollout(*(self._batch(shape[1], *getattr(self._state, name).shape).array for name in Rollout._fields))

        def roll_out(state: State, controls: K.Array, result: Rollout) -> None:
            i = K.index()
            refresh_inverse_inertias(mechanism, state)
            for t in K.loop(controls.shape[1]):
                state.ctrl[i] = [controls[i, t, k] for k in range(nu)]
                step(mechanism, state, observed=True)
                for name, record in result._asdict().items():
                    for k in K.loop(record.shape[2]):
                        record[i, t, k] = getattr(state, name)[i, k]
            flag_failures(state)

        with self._guard:
            self._check_sizes()
            kernel = self._kernel("rollout", roll_out)
            kernel.launch(self.worlds, self._state, controls.array, result, device=self.device)
            self._failures.report(self.failed)
        return result

    def _check_sizes(self) -> None:
        """A GPU is not waited for, so there a NaN size fails its world instead."""
        if "geom_size" not in self.params or self.device.asynchronous:
            return
        sizes = self.params["geom_size"]
        if not (sizes.min(initial=0.0) >= 0 and sizes.max(initial=0.0) < np.inf):
            world, geom, _ = np.argwhere(~((sizes >= 0) & (sizes < np.inf)))[0]
            raise AbreastError(
                f'params["geom_size"] of {self.geom_names[geom]!r} in world {world} is {sizes[world, geom].tolist()}. '
                "Give it sizes that are finite and not negative."
            )

    def pose(self, name: str) -> Pose:
        """Where a link, site or geom is at the present `qpos`."""

        def compute(state: State) -> list[Sequence[K.Scalar]]:
            motion, marker = self._motion(state), self._mechanism.named_marker(name)
            return [motion.pose(marker).position, motion.orientation(marker)]

        return Pose.computed(*self._read(("pose", str(name)), (3, 4), compute))

    def velocity(self, name: str, frame: str = "world") -> Velocity:
        """The `linear` and `angular` velocity of a link, site or geom, in "world" or "local" axes."""

        def compute(state: State) -> list[Sequence[K.Scalar]]:
            return list(self._motion(state).velocity(self._mechanism.named_marker(name), frame))

        return Velocity(*self._read(("velocity", str(name), str(frame)), (3, 3), compute))

    def contact_force(self, name: str) -> Any:
        """(worlds, 3): the net contact force on a link or geom in the last step, in the world's axes."""
        return self._read(("force", str(name)), (3,), lambda state: [contact_force(self._mechanism, state, name)])[0]

    def sensor(self, name: str) -> Any:
        """One sensor's columns of `sensordata`, as a view."""
        columns = self._mechanism.sensor_columns(name)
        return self.sensordata[:, columns.start : columns.stop]

    def read(self, name: str) -> Reading:
        """A mounted sensor's reading. Where its next is not yet due, that is its last."""
        with self._guard:
            return self._mounted.read(name)

    def contacts(self) -> Contacts:
        """Every world's contacts and their forces at the present state: those that the next step will apply."""
        with self._guard:
            return self._contacts.list()

    def snapshot(self) -> Snapshot:
        """A copy of every world's whole state and `params`."""
        with self._guard:
            arrays = {name: np.array(self.device.to_numpy(array)) for name, array in self._lasting().items()}
        return Snapshot(arrays, self._fingerprint)

    def restore(self, snapshot: Snapshot, mask: Any = None, params: bool = True) -> None:
        """The worlds then go on exactly as those of the snapshot would have.

        Args:
            snapshot: of one world, of as many as there are, or of as many as `mask` picks.
            params: False leaves each world its own.
        """
        if not isinstance(snapshot, Snapshot):
            raise AbreastError(f"restore() takes what snapshot() returns, not {type(snapshot).__name__}.")
        if differing := differing_fields(self._fingerprint, snapshot.fingerprint):
            raise AbreastError(
                f"The snapshot is of another model: it differs in {listed(differing)}. It needs the same model and "
                'options. To carry a state over all the same, assign it, as in sim.qpos = snapshot.arrays["qpos"].'
            )
        chosen = K.Batch(self.worlds, (), bool, self.device)
        assign_mask("mask", chosen, mask)
        worlds = np.flatnonzero(chosen.numpy())
        arrays, given = (
            {name: array for name, array in own.items() if params or not name.startswith(_PARAMETERS)}
            for own in (self._lasting(), snapshot.arrays)
        )
        # Format 1 has no carry. Without it, only rounding differs.
        given.setdefault("carry", np.zeros((len(snapshot), *self._state.carry.shape)))
        if len(snapshot) not in (1, len(worlds), self.worlds):
            raise AbreastError(
                f"A snapshot of {len(snapshot)} worlds cannot fill {len(worlds)}. Pick from it by index."
            )
        for name in sorted({*arrays, *given}):
            if name not in given or name not in arrays or given[name].shape[1:] != arrays[name].shape[1:]:
                if name.startswith(_PARAMETERS):
                    raise AbreastError("The snapshot and this Sim differ in what they vary. Pass params=False.")
                raise AbreastError(f"The snapshot and this Sim differ in {name}. It needs the same model and options.")
        with self._guard:
            for name, array in arrays.items():
                if mask is None:
                    array[...] = given[name]
                else:
                    values = np.array(self.device.to_numpy(array))
                    values[worlds] = given[name][worlds] if len(snapshot) == self.worlds else given[name]
                    array[...] = values

    @functools.cached_property
    def _fingerprint(self) -> dict[str, float]:
        names = {"joint names": self.model.joint_names, "controls": self.ctrl_names, "contact": self._mechanism.contact}
        sums = {kind: float(zlib.crc32(repr(own).encode()) % 2**24) for kind, own in names.items()}
        return fingerprint(self._mechanism.mujoco) | sums

    def _lasting(self) -> dict[str, Any]:
        return lasting_arrays(self._state, "/") | self._mounted.lasting()

    def source(self, form: str = "llvm") -> str:
        """The step kernel's code: "llvm", "asm" or "ptx"."""
        return self._step_kernel().source(self.worlds, self._state, 1, device=self.device, form=form)

    def _step_kernel(self) -> K.Kernel:
        mechanism = self._mechanism
        return self._kernel("step", lambda state, steps: advance(mechanism, state, steps))

    def _kernel(self, key: Hashable, function: Callable[..., None]) -> K.Kernel:
        if key not in self._kernels:
            self._kernels[key] = K.Kernel(function, self._real)
        return self._kernels[key]

    def _batch(self, *shape: int) -> K.Batch:
        return K.Batch(self.worlds, shape, self._real, self.device)

    def _motion(self, state: State) -> Motion:
        return motion_of(self._mechanism, state, state.qpos[K.index()], state.qvel[K.index()])

    def _read(self, key: Hashable, widths: tuple[int, ...], compute: Callable[[State], list[Any]]) -> list[Any]:
        """New arrays, filled by a small kernel that is compiled on first use."""

        def fill(state: State, outputs: list[K.Array]) -> None:
            for output, values in zip(outputs, compute(state), strict=True):
                output[K.index()] = values

        outputs = [self._batch(width) for width in widths]
        with self._guard:
            self._kernel(key, fill).launch(self.worlds, self._state, outputs, device=self.device)
        return [output.array for output in outputs]


def _reset(state: State, chosen: K.Array, values: dict[str, K.Array]) -> None:
    def read(array: K.Array, shape: tuple[int, ...], *index: int) -> Any:
        return [read(array, shape[1:], *index, k) for k in range(shape[0])] if shape else array[index]

    with K.when(chosen[K.index()]):
        restart(state, {name: read(array, getattr(state, name).shape[1:]) for name, array in values.items()})

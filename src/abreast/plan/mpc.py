"""`ab.MPC`: model-predictive control by sampling. Each lane simulates one plan, and sums its cost as it goes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array, positive_number
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.model import Model, require_model
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.scene import Scene, checked_scene
from abreast.sim.rigid.mechanism import MAX_CONTACTS, Mechanism
from abreast.sim.rigid.state import State, allocate
from abreast.sim.rigid.step import restart, step
from abreast.sim.rigid.traced_world import TracedWorld
from abreast.sim.sim import Sim
from abreast.sim.views import FailureWatch, Views, assign

METHODS = ("mppi", "predictive")
_STARTING = ("time", "qpos", "qvel", "act", "mocap_pos", "mocap_quat")
_FINEST = 0.15  # Samples differ in their share of the noise, down to this: some search, and others polish.


class Foreseen(TracedWorld):
    """A world during a rollout, as a cost sees it.

    Attributes:
        inputs: the lists in `MPC.inputs`, by name.
        ahead: seconds since the rollout began.
        last: whether this is its last evaluation.
    """

    __slots__ = ("_field", "ahead", "inputs", "last")

    def __init__(
        self, mechanism: Mechanism, state: State, field: SignedDistanceField, inputs: Any, ahead: Scalar, last: Scalar
    ) -> None:
        super().__init__(mechanism, state)
        self._field, self.inputs, self.ahead, self.last = field, inputs, ahead, last

    def clearance(self, point: Sequence[Scalar], limit: Scalar = 1.0) -> Scalar:
        """From a point to `MPC.scene`, less its margin, up to `limit`. Inside an obstacle, it is negative."""
        return self._field.distance(Vec3(*point), limit + self._field.margin) - self._field.margin


class MPC:
    """A plan is `knots` controls, evenly spread over `horizon` seconds and joined by lines.

    Args:
        cost: a traced function of a world. Its mean over the horizon is minimised.
        substeps: physics steps for each change of the control, and each evaluation of the cost.
        method: "mppi" takes a weighted mean of the samples, and "predictive" the best.
        noise: the standard deviation of each control. By default, a fifth of its range.
        temperature: MPPI's, as a share of how much worse the median sample is than the best.
        limits: the least and the greatest controls. By default, the actuators'.
        inputs: first values, by name, of numbers that the cost reads and that can change without compiling.
        scene: obstacles for `world.clearance`. The physics does not feel them.
        contact, max_contacts, control: as in `Sim`.

    Attributes:
        costs: of the last samples. The first is that of the plan before them.
    """

    def __init__(
        self,
        model: Model,
        cost: Callable[[Foreseen], Any],
        horizon: float = 1.0,
        knots: int = 4,
        samples: int = 256,
        *,
        substeps: int = 1,
        method: str = "mppi",
        noise: Any = None,
        temperature: float = 0.1,
        limits: Any = None,
        inputs: Mapping[str, Any] | None = None,
        scene: Scene | None = None,
        contact: str = "soft",
        max_contacts: int = MAX_CONTACTS,
        control: Any = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.device = require_model("MPC", model), K.get_device(device, threads)
        if not callable(cost) or not isinstance({} if inputs is None else inputs, Mapping):
            raise AbreastError("MPC takes a function of a world as its cost, and a dict as its inputs.")
        if method not in METHODS:
            raise unknown_name("method", method, METHODS)
        self._mechanism = mechanism = Mechanism(model, contact, max_contacts, control)
        self.ctrl_names, self._cost, self._method = mechanism.control.names, cost, method
        if not self.ctrl_names:
            raise AbreastError(f'{model.name!r} has nothing to control. Load it with actuators="servo" or "torque".')
        self._substeps, self._samples = (
            whole_number("substeps", substeps, 1),
            whole_number("samples", samples, 2, 2**24),
        )
        self._interval = self._substeps * mechanism.timestep
        self._steps = whole_number(
            "The horizon's number of steps", math.ceil(positive_number("horizon", horizon) / self._interval - 1e-9), 1
        )
        self._times = np.linspace(0, self._steps * self._interval, whole_number("knots", knots, 2, 1024))
        self.temperature, self.scene, self._seed = (
            positive_number("temperature", temperature),
            scene,
            whole_number("seed", seed, 0),
        )
        self._limits = self._checked_limits(limits)
        if noise is None and not np.isfinite(self._limits).all():
            name = self.ctrl_names[np.isfinite(self._limits).all(0).argmin()]
            raise AbreastError(f"The control {name!r} has no range to take its noise from. Pass noise= or limits=.")
        self.noise = self._per_control(
            "noise", 0.2 * np.ptp(self._limits, axis=0) if noise is None else finite_array("noise", noise)
        )
        self._state = allocate(mechanism, self._samples, K.float32, self.device, ())
        self._failures = FailureWatch(self._state, self.device, "")
        values = {str(name): finite_array(f"inputs[{name!r}]", own).ravel() for name, own in (inputs or {}).items()}
        self._inputs = {name: own.copy() for name, own in values.items()}
        self._tried = K.Batch(self._samples, (len(self._times), len(self.ctrl_names)), K.float32, self.device)
        self._totals = K.Batch(self._samples, (), K.float32, self.device)
        self._numbers = self.device.zeros((len(self._packed_numbers(self._begin())),), K.float64)
        self._kernel = K.Kernel(self._rolling_out)
        self._bound: tuple[Any, Any] = None, None
        self._launch(checked_scene(scene))

    def _begin(self, keyframe: int | str | None = None) -> dict[str, np.ndarray]:
        start = self._mechanism.keyframe(keyframe)
        self._plan = np.tile(start["ctrl"].clip(*self._limits), (len(self._times), 1))
        self.costs, self._calls = np.zeros(0), 0
        self._time: float | None = None
        self._start = {name: np.array(start[name], float) for name in _STARTING}
        return self._start

    def reset(self, ctrl: Any = None) -> None:
        """Forget the plan. The next starts as `ctrl` held still, or else as the controls of the next Sim given."""
        self._begin()
        if ctrl is not None:
            self.plan[:], self._time = self._per_control("ctrl", finite_array("ctrl", ctrl)), math.inf

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        """Writable arrays. Assigning to a name copies into its array."""
        return Views(self._inputs, lambda name: unknown_name("input", name, self._inputs))

    @inputs.setter
    def inputs(self, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping):
            raise AbreastError(f"inputs takes a dict of those to change, not {values!r}.")
        for name, own in values.items():
            self.inputs[name] = own  # type: ignore[index]

    @property
    def plan(self) -> np.ndarray:
        """(knots, controls), from the time of the last call on. Assigning to it copies into it."""
        return self._plan

    @plan.setter
    def plan(self, values: Any) -> None:
        assign("plan", self._plan, values)

    def _per_control(self, name: str, values: Any) -> np.ndarray:
        assign(name, result := np.zeros(len(self.ctrl_names)), values)
        return result

    def _checked_limits(self, limits: Any) -> np.ndarray:
        mj, names = self._mechanism.mujoco, self.model.actuator_names
        if limits is None:
            own = {name: mj.actuator_ctrlrange[k] for k, name in enumerate(names) if mj.actuator_ctrllimited[k]}
            return np.array([own.get(name, (-np.inf, np.inf)) for name in self.ctrl_names]).T
        if not hasattr(limits, "__len__") or len(limits) != 2:
            raise AbreastError(f"limits is the least controls and the greatest, not {limits!r}.")
        low, high = (self._per_control("limits", own) for own in limits)
        if not (low <= high).all():
            raise AbreastError("limits takes the least controls first.")
        return np.array([low, high])

    def act(self, sim: Sim | None = None, world: int = 0, iterations: int = 1, **state: Any) -> np.ndarray:
        """Improve the plan from the present state, and return the control to apply now.

        Args:
            sim, world: where to read the state.
            state: `time`, `qpos`, `qvel`, `act`, `mocap_pos` or `mocap_quat`, to go with a real robot.
        """
        self._read(sim, world, state)
        now = float(self._start["time"])
        if self._time is None and sim is not None and sim.ctrl_names == self.ctrl_names:
            self.plan[:] = sim.device.to_numpy(sim.ctrl[world])
        self.plan, self._time = self.at(now + self._times), now
        launch = self._launch(checked_scene(self.scene))
        for _ in range(whole_number("iterations", iterations, 1)):
            self._numbers[...], self._calls = self._packed_numbers(self._start), (self._calls + 1) % 2**31
            launch(self._seed, self._calls)
            self._update(self._tried.numpy(), self._totals.numpy().astype(float))
        self._failures.report(self._state.failed.array)
        return self.plan[0].copy()

    def at(self, time: Any) -> np.ndarray:
        """The plan's control at that time, or a row for each of several."""
        places = np.interp(finite_array("time", time) - (self._time or 0.0), self._times, np.arange(len(self._times)))
        before = np.minimum(places.astype(int), len(self._times) - 2)
        return self.plan[before] + (places - before)[..., None] * (self.plan[before + 1] - self.plan[before])

    def _read(self, sim: Sim | None, world: int, given: dict[str, Any]) -> None:
        for name in (name for name in given if name not in _STARTING):
            raise unknown_name("part of the state", name, _STARTING)
        if sim is None and not {"time", "qpos", "qvel"} <= set(given):
            raise AbreastError("act() needs a Sim, or else time=, qpos= and qvel=.")
        if sim is not None:
            if not isinstance(sim, Sim):
                raise AbreastError(f"act() takes an ab.Sim, not {type(sim).__name__}. Or give time=, qpos= and qvel=.")
            world = whole_number("world", world, 0, sim.worlds - 1)
            given = {name: sim.device.to_numpy(getattr(sim, name)[world : world + 1])[0] for name in _STARTING} | given
        for name, values in given.items():
            if (values := finite_array(name, values)).shape != self._start[name].shape:
                raise AbreastError(
                    f"{name} has shape {values.shape}, but the MPC's model needs {self._start[name].shape}."
                )
            self._start[name][...] = values

    def _update(self, tried: np.ndarray, costs: np.ndarray) -> None:
        self.costs = costs = np.where(np.isfinite(costs), costs, np.inf)
        if not math.isfinite(least := costs.min()):
            raise AbreastError("No sample had a finite cost. Check the cost, or shorten the model's timestep.")
        if self._method == "predictive":
            self.plan = tried[costs.argmin()].astype(float)
        else:
            spread = np.median(costs[costs < np.inf]) - least + 1e-30
            weights = np.exp((least - costs) / (positive_number("temperature", self.temperature) * spread))
            self.plan = np.tensordot(weights / weights.sum(), tried, 1)

    def _host_arrays(self, start: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [*start.values(), *self._inputs.values(), self.plan, self._per_control("noise", self.noise)]

    def _packed_numbers(self, start: dict[str, np.ndarray]) -> np.ndarray:
        return finite_array(
            "The inputs, the plan or the noise", np.concatenate([own.ravel() for own in self._host_arrays(start)])
        )

    def _launch(self, scene: Scene) -> Any:
        if self._bound[0] is not scene.packed():
            arguments = (
                self._state,
                SignedDistanceField.of_scene(scene, self.device),
                self._numbers,
                self._tried,
                self._totals,
                0,
                0,
            )
            self._bound = scene.packed(), self._kernel.bind(self._samples, *arguments, device=self.device)
        return self._bound[1]

    def _rolling_out(
        self,
        state: State,
        field: SignedDistanceField,
        numbers: K.Array,
        tried: K.Array,
        totals: K.Array,
        seed: Scalar,
        call: Scalar,
    ) -> None:
        mechanism, i, arrays, knots = self._mechanism, K.index(), self._host_arrays(self._start), len(self._times)
        firsts = np.cumsum([0, *(own.size for own in arrays)]).tolist()

        def unpacked(number: int) -> Any:
            return (
                np.array([numbers[k] for k in range(*firsts[number : number + 2])], object)
                .reshape(arrays[number].shape)
                .tolist()
            )

        restart(state, {name: unpacked(k) for k, name in enumerate(_STARTING)})
        inputs = _Inputs(
            {name: K.Vector(unpacked(k)).astype(K.float32) for k, name in enumerate(self._inputs, len(_STARTING))}
        )
        random, limits = K.Random(seed, i, call), K.Table(self._limits.T.tolist())
        share = K.where(i == 0, 0.0, K.power(_FINEST, random.uniform()))
        for knot in K.loop(knots):
            for k in K.loop(len(limits)):
                mean, noise = (
                    numbers[place].astype(K.float32) for place in (firsts[-3] + knot * len(limits) + k, firsts[-2] + k)
                )
                tried[i, knot, k] = K.clip(random.normal(mean, share * noise), *limits[k])
        total = K.Var(0.0)
        for number in K.loop(self._steps):
            place = number * ((knots - 1) / self._steps)
            before = place.astype(K.int32) if isinstance(place, K.Value) else 0
            state.ctrl[i] = [
                a + (place - before) * (b - a) for a, b in zip(tried[i, before], tried[i, before + 1], strict=True)
            ]
            for substep in K.loop(self._substeps):
                step(mechanism, state, observed=substep == self._substeps - 1)
            cost = self._cost(
                Foreseen(mechanism, state, field, inputs, (number + 1) * self._interval, number == self._steps - 1)
            )
            if len(leaves(cost)) != 1:
                raise AbreastError(f"The cost must return one number, not {cost!r}. Add its parts up.")
            total.value += leaves(cost)[0]
        sound = K.isfinite(sum(abs(x) for x in (*state.qpos[i], *state.qvel[i])))
        totals[i] = K.where(sound, total.value / self._steps, math.inf)


class _Inputs(dict[str, K.Vector]):
    def __missing__(self, name: str) -> Any:
        raise AbreastError(f"{unknown_name('input', name, self)} Declare it with MPC(inputs={{{name!r}: [...]}}).")

"""`ab.RigidPhysics`: articulated rigid bodies with contacts, as MuJoCo models them."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.fingerprint import fingerprint
from abreast.model.model import Model, require_model
from abreast.sim.actuators.actuation import ModelActuators
from abreast.sim.actuators.commands import VehicleCommands
from abreast.sim.actuators.selection import actuator_laws
from abreast.sim.physics import Physics, checksum, common_fields
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.compensated_sum import compensate, compensated_coordinates
from abreast.sim.rigid.components.base import Component, ComponentView
from abreast.sim.rigid.components.builtin import builtin_components
from abreast.sim.rigid.components.component_list import ComponentList, replaced_actuators
from abreast.sim.rigid.components.fleet import Fleet
from abreast.sim.rigid.constraints.invweight import (
    INERTIAL_PARAMETERS,
    inverse_inertia_arrays,
    refresh_inverse_inertias,
)
from abreast.sim.rigid.discrete_spin import with_implicit_spin
from abreast.sim.rigid.forward import ForwardDynamics, ForwardResult, StageInput
from abreast.sim.rigid.integrators import euler, runge_kutta
from abreast.sim.rigid.joint_vectors import load_vector, store_vector, total
from abreast.sim.rigid.kinematics.motion import motion_of
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.queries import RigidQueries
from abreast.sim.rigid.sleep import InitialSleep
from abreast.sim.rigid.solver.pair_memory import pair_memory_fields
from abreast.sim.rigid.traced_world import RigidWorld, SolvedRigidWorld
from abreast.sim.rigid.unsupported import refusal, unsupported_features
from abreast.sim.sensors.mjcf_sensors import MjcfSensors
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.rays.sampler import RaySampler
from abreast.sim.sensors.rays.targets import RayAssets
from abreast.sim.sensors.sampler import Sampler, TracedSampler
from abreast.sim.sensors.sensor import LinkSensor, Sensor, checked_sensors
from abreast.sim.sensors.sensordata import SensorData
from abreast.sim.state import Field, Parameters, State
from abreast.sim.views import ThreadGuard

MAX_CONTACTS = 1024

# MuJoCo's parameters that can vary by world. The components declare more.
MODEL_PARAMETERS = (
    *INERTIAL_PARAMETERS,
    *("geom_friction", "pair_friction", "dof_damping", "dof_frictionloss", "jnt_stiffness"),
    *("geom_size", "tendon_stiffness", "tendon_damping", "eq_active", "eq_data"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", "gravity", "qfrc_applied", "xfrc_applied"),
)
# These act through comparisons, so a NaN in one would turn a contact or a bound off and never reach qpos.
_COMPARED_PARAMETERS = ("geom_size", "dof_frictionloss", "actuator_forcerange", "eq_active")


class RigidPhysics(Physics):
    """The physics of a `Model`. `Sim`, `Task` and `MPC` make one when they are given a model.

    Args:
        contact: "soft" is MuJoCo's contact model. "closed_form" makes a fixed number of corrections.
        max_contacts: the first size of each list of contacts. A list grows when it is full.
        control: a vehicle's controller, which `ctrl` then commands: a level's name, `ab.Flight` or `ab.Driving`.
        sensors: cameras, lidars and other sensors by name, for `read`.
        components: forces, actuators and constraints to add, by name.
    """

    stochastic = False
    supports_probes = True

    def __init__(
        self,
        model: Model,
        contact: str = "soft",
        max_contacts: int = MAX_CONTACTS,
        control: Any = None,
        sensors: Mapping[str, Sensor] | None = None,
        components: Mapping[str, Component] | None = None,
    ) -> None:
        self.model = require_model("RigidPhysics", model)
        self.rigid_model = rigid = RigidModel(model, contact)
        self.collision = CollisionModel(rigid, max_contacts)
        if problems := [*unsupported_features(rigid.mujoco), *self.collision.unsupported()]:
            raise refusal(model.name, problems)
        self.fleet = Fleet(rigid)
        self.sensors = checked_sensors(sensors)
        self._commands = VehicleCommands(rigid, self.fleet, control, model.source.ctrl_names)
        laws = actuator_laws(rigid, self.fleet, replaced_actuators(components, model.actuator_names))
        self._actuators = ModelActuators(rigid, laws, self._commands)
        builtin = builtin_components(rigid, self.fleet, self._actuators)
        self._components = ComponentList(builtin, components, self._actuators.replaced_controls)
        self.components = dict(components or {})
        self._dynamics = ForwardDynamics(rigid, self.collision, self._components)
        self._sleep = InitialSleep(rigid)
        self._sensordata = SensorData(rigid, self.collision)
        self._measuring_sensors = {
            f"measured/{name}": sensor
            for name, sensor in self.sensors.items()
            if isinstance(sensor, LinkSensor) and sensor.measured_shape is not None
        }
        self.timestep = rigid.timestep
        self.ctrl_names = self._components.ctrl_names
        self.fields = self._declared_fields()
        self.parameters = {name: rigid.nominal(name) for name in MODEL_PARAMETERS} | self._components.parameters
        for name, sensor in self.sensors.items():
            self.parameters |= {f"{name}/{key}": value for key, value in sensor.parameters.items()}

    def __repr__(self) -> str:
        return repr(self.model)

    def _declared_fields(self) -> dict[str, Field]:
        model, mj = self.rigid_model, self.rigid_model.mujoco
        common = common_fields(len(self.ctrl_names), len(self.sensors))
        compensated = sum(map(len, compensated_coordinates(model).values()))
        return {
            "time": common["time"],
            "qpos": Field((mj.nq,)),
            "qvel": Field((mj.nv,)),
            "act": Field((mj.na,)),
            "ctrl": common["ctrl"],
            **self._components.fields,
            "carry": Field((compensated, 2)),  # each compensated coordinate's last sum, and what rounding took from it
            "mocap_pos": Field((mj.nmocap, 3)),
            "mocap_quat": Field((mj.nmocap, 4)),
            **pair_memory_fields(len(self.collision.geoms) if model.contact == "closed_form" else 0),
            "qacc_warmstart": Field((mj.nv,)),
            "sensordata": Field((mj.nsensordata,)),
            **self._sensordata.fields,
            **self._sleep.fields,
            "actuator_force": Field((mj.nout,)),
            "geom_force": Field((self.collision.force_count, 3)),  # the net contact force, in the world's axes
            **{name: Field(sensor.measured_shape or ()) for name, sensor in self._measuring_sensors.items()},
            **model.object_sets.fields,
            "sensor_due": common["sensor_due"],
            "failed": common["failed"],
            "lost_contacts": Field(dtype=K.bool_),  # It is always false, since the lists of contacts grow.
        }

    def prepare(self, world: RigidWorld) -> None:
        refresh_inverse_inertias(self.rigid_model, self.collision, world.state)

    def step(self, world: RigidWorld) -> None:
        """Trace one step: an integrator around the forward dynamics, and then the components' updates."""
        model, state, i = self.rigid_model, world.state, K.index()
        integrate = runge_kutta if model.integrator == "rk4" else euler
        next_activations = functools.partial(self._actuators.next_activations, state)
        start, end, rates = integrate(
            model,
            Parameters(model, state),
            functools.partial(StageInput.load, model, state),
            functools.partial(self._evaluate, world),
            next_activations,
        )
        end.store(state)
        compensate(model, state, start._asdict(), end._asdict(), rates)
        self._sleep.hold(state)
        motion = motion_of(model, state, end.qpos, end.qvel)
        step_motion = functools.partial(motion_of, model, state, start.qpos, rates["qpos"])
        self._components.update(ComponentView(model, state, motion, end.act, 1.0, step_motion), state.ctrl[i])

    def _evaluate(self, world: RigidWorld, stage: StageInput, step_fraction: Scalar) -> ForwardResult:
        """Trace the forward dynamics, and write the outputs if the step is observed.

        As in MuJoCo, RK4 leaves the sensors of its first stage and the forces of its last.
        """
        model, state, i = self.rigid_model, world.state, K.index()
        result = self._dynamics.evaluate(state, stage, step_fraction)
        if model.integrator == "discrete":
            result = with_implicit_spin(model, Parameters(model, state), result)
        with K.when(world.observed & (step_fraction == 0.0)):
            sensors = MjcfSensors(model, self.collision, state, result)
            self._sensordata.write_instant(state, result, sensors)
            for name, sensor in self._measuring_sensors.items():
                state.arrays[name][i] = sensor.measure(sensors.frame(model.sensor_marker(sensor)))
        self._sleep.wake(state, result, step_fraction == 0.0)
        self._sensordata.write_timed(state, result, step_fraction == 0.0)
        with K.when(world.observed & (step_fraction == 1.0 if model.integrator == "rk4" else True)):
            store_vector(state.actuator_force, result.smooth.actuation.forces)
            self._write_geom_forces(state.geom_force, result)
            if world.probe:
                world.probe(SolvedRigidWorld(self, model, self.collision, state, result))
        return result

    def _write_geom_forces(self, totals: K.Array, result: ForwardResult) -> None:
        i = K.index()
        for row in K.loop(self.collision.force_count):
            totals[i, row] = 0.0
        for rows, forces in result.contacts:
            for k, block in rows.indexed_blocks():
                force = rows.world_force(block, forces(k))
                sides = map(self.collision.traced_force_row, rows.contacts.found[k].geoms)
                for side, signed in zip(sides, (-force, force), strict=True):
                    totals[i, side] = [old + part for old, part in zip(totals[i, side], signed, strict=True)]

    def has_failed(self, world: RigidWorld) -> K.Condition:
        state, i = world.state, K.index()
        magnitudes = (
            total(K.absolute, load_vector(array, self.rigid_model.looped)) for array in (state.qpos, state.qvel)
        )
        failed = K.Var(K.logical_not(K.isfinite(sum(magnitudes))))
        compared = [state.params[name] for name in _COMPARED_PARAMETERS if name in state.params]
        for array in (state.mocap_pos, state.mocap_quat, *compared):
            for row in K.loop(array.shape[1]):
                magnitude = sum(abs(x) for x in leaves(array[i, row]))
                failed.value = failed.value | (magnitude != magnitude)
        return failed.value | self.rigid_model.object_sets.has_wrong_choice(state)

    def traced_world(self, state: State) -> RigidWorld:
        return RigidWorld(self, self.rigid_model, self.collision, state)

    @property
    def coordinates(self) -> Sequence[str]:
        return "qpos", "qvel"

    @property
    def initial_conditions(self) -> Sequence[str]:
        added = [name for name in self._components.fields if "/" in name or name == "plastic"]
        return "time", "qpos", "qvel", "act", "mocap_pos", "mocap_quat", *self.rigid_model.object_sets.fields, *added

    @property
    def recorded(self) -> Sequence[str]:
        return "qpos", "qvel", "sensordata"

    def ctrl_range(self) -> np.ndarray:
        mj = self.rigid_model.mujoco
        names = enumerate(self.model.source.ctrl_names)
        ranges = {name: mj.actuator_ctrlrange[k] for k, name in names if mj.actuator_ctrllimited[k]}
        ranges |= self._components.ctrl_ranges()
        return np.reshape([ranges.get(name, (-np.inf, np.inf)) for name in self.ctrl_names], (-1, 2)).T

    def keyframe(self, key: int | str | None) -> dict[str, np.ndarray]:
        start = self.rigid_model.keyframe(key)
        commands = self._commands.holding(start["qpos"].tolist(), start["ctrl"].tolist())
        return start | {"ctrl": np.pad(np.array(commands, float), (0, len(self.ctrl_names) - len(commands)))}

    def nominal(self, name: str) -> np.ndarray:
        """Return a parameter's value. Any other array of `mujoco.MjModel` can be asked for too."""
        if name in self.parameters:
            return np.asarray(self.parameters[name], float)
        return self.rigid_model.nominal(name) if hasattr(self.rigid_model.mujoco, name) else super().nominal(name)

    def initial_parameter(self, name: str, worlds: int) -> np.ndarray:
        if name in self._components.parameters:
            return self._components.initial_parameter(name, worlds)
        return super().initial_parameter(name, worlds)

    def derived_parameters(self, vary: Collection[str]) -> dict[str, np.ndarray]:
        return inverse_inertia_arrays(self.rigid_model, vary)

    def shared_data(self, device: K.Device, real: K.DType) -> Any:
        self._sensordata.add_assets(device.lanes(real))
        return self.collision.assets.builder.on(device, real)

    def check_parameters(self, params: Mapping[str, np.ndarray]) -> None:
        if "geom_size" not in params:
            return
        sizes = params["geom_size"]
        if not (sizes.min(initial=0.0) >= 0 and sizes.max(initial=0.0) < np.inf):
            world, geom, _ = np.argwhere(~((sizes >= 0) & (sizes < np.inf)))[0]
            raise AbreastError(
                f'params["geom_size"] of {self.rigid_model.geom_names[geom]!r} in world {world} is '
                f"{sizes[world, geom].tolist()}. Give it sizes that are finite and not negative."
            )
        for geom in {role.whole for piece, role in enumerate(self.rigid_model.geom_roles) if role.whole != piece}:
            if not np.allclose(sizes[:, geom], self.rigid_model.mujoco.geom_size[geom]):
                raise AbreastError(
                    f'params["geom_size"] cannot stretch {self.rigid_model.geom_names[geom]!r}, which collides as '
                    "convex pieces. Give its sizes to with_object_set(), or use its hull, with decompose=False."
                )

    def samplers(self, state: State, real: K.DType) -> dict[str, Sampler]:
        ray_assets = RayAssets()
        return {
            name: RaySampler(name, sensor, state, self.rigid_model, ray_assets)
            if isinstance(sensor, RaySensor)
            else TracedSampler(name, sensor, state, real, self.traced_world)
            for name, sensor in self.sensors.items()
        }

    def queries(self, state: State, guard: ThreadGuard) -> RigidQueries:
        return RigidQueries(self.model, self._dynamics, state, guard)

    def fingerprint(self) -> dict[str, float]:
        names = {
            "joint names": self.model.joint_names,
            "controls": self.ctrl_names,
            "contact": self.rigid_model.contact,
        }
        added = {name: float(self.nominal(name).sum()) for name in self.parameters if "/" in name}
        return fingerprint(self.rigid_model.mujoco) | {kind: checksum(value) for kind, value in names.items()} | added


def as_physics(
    user: str,
    model: Model | Physics,
    contact: str = "soft",
    max_contacts: int = MAX_CONTACTS,
    control: Any = None,
    sensors: Mapping[str, Sensor] | None = None,
    components: Mapping[str, Component] | None = None,
) -> Physics:
    """Return the physics for the arguments of `Sim`, `Task` or `MPC`, whose name is `user`."""
    if isinstance(model, Model):
        return RigidPhysics(model, contact, max_contacts, control, sensors, components)
    if not isinstance(model, Physics):
        raise AbreastError(
            f"{user} takes a Model or a Physics, not {type(model).__name__}. Pass it what ab.load(...) returns."
        )
    if contact != "soft" or max_contacts != MAX_CONTACTS or control is not None or sensors or components:
        raise AbreastError(
            f"contact, max_contacts, control, sensors and components go with a Model. {user} was given a Physics, "
            "so set them on that."
        )
    return model

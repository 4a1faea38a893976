"""The arrays that hold every world, and a kernel's view of one world's parameters."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, UnknownName, unknown_name
from abreast.geometry.hull import Store
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3
from abreast.sim import fleet
from abreast.sim.actuators.delays import history_columns
from abreast.sim.rigid.compensated_sum import compensated_coordinates
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.sensors.settings import Imu

INERTIAL = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "dof_armature")
VARIABLE = (
    *INERTIAL,
    *("geom_friction", "pair_friction", "dof_damping", "dof_frictionloss", "jnt_stiffness"),
    *("geom_size", "tendon_stiffness", "tendon_damping", "eq_active", "eq_data", "wind"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", "gravity", "qfrc_applied", "xfrc_applied"),
    *("gust", *fleet.PARAMETERS),
)


class State(NamedTuple):
    """`K.Batch` arrays outside a kernel, and `K.Array` inside one."""

    time: Any
    qpos: Any
    qvel: Any
    act: Any
    ctrl: Any
    ctrl_history: Any
    carry: Any  # for each compensated coordinate: its last sum, and what rounding took from that
    mocap_pos: Any
    mocap_quat: Any
    slip: Any  # of each candidate pair, for contacts in closed form
    qacc_warmstart: Any
    sensordata: Any
    actuator_force: Any
    contact_force: Any  # on each geom that can touch another, in the world's axes
    imus: dict[str, Any]  # the true readings of those that are mounted
    sensor_due: Any  # when each mounted sensor's next reading is
    failed: Any
    lost_contacts: Any
    alarms: Any  # how often each of those two was raised in any world, so that Python can see it without a search
    store: Store
    params: dict[str, Any]  # what varies by world, under MuJoCo's names
    derived: dict[str, Any]  # the constraints' inverse inertias, if inertial parameters vary,
    derived_from: dict[str, Any]  # and the values that they were last computed from


def lasting_arrays(holder: Any, separator: str) -> dict[str, Any]:
    """What a `State` or the like holds for each world, by name. The separator goes between a dict's name and a key."""
    found: dict[str, Any] = {}
    for name, value in holder._asdict().items():
        if isinstance(value, dict):
            found |= {f"{name}{separator}{key}": batch.array for key, batch in value.items()}
        elif isinstance(value, K.Batch):
            found[name] = value.array
    return found


def parameter_not_varied(name: str) -> AbreastError:
    if name in VARIABLE:
        return UnknownName(f"{name!r} is compiled in as a constant. To change it, add it to vary=[...].")
    return unknown_name("parameter that can vary", name, VARIABLE)


def nominal(mechanism: Mechanism, name: str) -> np.ndarray:
    """A parameter as the model has it."""
    mj = mechanism.mujoco
    match name:
        case "gravity" | "wind":
            return getattr(mj.opt, name)
        case "gust":
            return np.array([0.0, 0.0, 0.0, 1.0, 0.0])
        case _ if name in fleet.PARAMETERS:
            return mechanism.fleet.nominal(name)
        case "eq_active":
            return mj.eq_active0.astype(float)
        case "qfrc_applied":
            return np.zeros(mj.nv)
        case "xfrc_applied":
            return np.zeros((mj.nbody, 6))
    return getattr(mj, name)


def allocate(mechanism: Mechanism, worlds: int, real: K.DType, device: K.Device, vary: Iterable[str]) -> State:
    """Every world in the zero pose, with the model's parameters."""
    if isinstance(vary, str) or not isinstance(vary, Iterable):
        raise AbreastError(f'vary= takes a list of names, as in vary=["body_mass"], not {vary!r}.')
    names = list(vary)
    for name in names:
        if name not in VARIABLE:
            raise parameter_not_varied(name)
    mj, start = mechanism.mujoco, mechanism.keyframe(None)

    def zeros(*shape: int, dtype: K.DType = real) -> K.Batch:
        return K.Batch(worlds, shape, dtype, device)

    def filled(name: str) -> K.Batch:
        values = start[name] if name in start else nominal(mechanism, name)
        batch = zeros(*values.shape)
        batch.array[...] = values
        if name == "gust":
            batch.array[:, 4] = np.arange(worlds)
        return batch

    inertial = [name for name in INERTIAL if name in names]
    mechanism.range_targets(device.lanes(real))  # The store must hold their meshes.
    return State(
        time=zeros(dtype=K.float64),  # float32 would stop counting after an hour or so
        **{name: filled(name) for name in start if name != "time"},
        ctrl_history=zeros(sum(map(len, history_columns(mj).values()))),
        carry=zeros(sum(map(len, compensated_coordinates(mechanism).values())), 2),
        slip=zeros(len(mechanism.pairs) if mechanism.contact == "closed_form" else 0, 3),
        qacc_warmstart=zeros(mj.nv),
        sensordata=zeros(mj.nsensordata),
        actuator_force=zeros(mj.nu),
        contact_force=zeros(len(mechanism.touching_geoms), 3),
        imus={name: zeros(2, 3) for name, sensor in mechanism.sensors.items() if isinstance(sensor, Imu)},
        sensor_due=zeros(len(mechanism.sensors), dtype=K.float64),
        failed=zeros(dtype=K.bool_),
        lost_contacts=zeros(dtype=K.bool_),
        alarms=device.zeros((2,), K.int32),
        store=mechanism.assets.builder.on(device, real),
        params={name: filled(name) for name in VARIABLE if name in names},
        derived={name: filled(name) for name in ("body_invweight0", "dof_invweight0", "tendon_invweight0") if inertial},
        derived_from={name: filled(name) for name in inertial},
    )


def mocap_pose(state: State, body: K.Scalar) -> tuple[Vec3, Quat]:
    return Vec3(*state.mocap_pos[K.index(), body]), Quat(*state.mocap_quat[K.index(), body]).normalised()


def motion_of(mechanism: Mechanism, state: State, qpos: Sequence[K.Scalar], qvel: Sequence[K.Scalar]) -> Motion:
    """With the mocap bodies where this world has them."""
    held = {link: mocap_pose(state, k) for k, link in enumerate(mechanism.mocap_links)}
    return Motion(mechanism.tree, qpos, qvel, held)


class Parameters:
    """`parameters(name, *index)` is a constant, or nested lists of them, unless that parameter varies by world."""

    def __init__(self, mechanism: Mechanism, state: State | None) -> None:
        self._mechanism = mechanism
        self._arrays = state.params | state.derived if state else {}

    def __call__(self, name: str, *index: int) -> Any:
        if name in self._arrays:
            return self._arrays[name][K.index(), *index]
        return nominal(self._mechanism, name)[index].tolist()

    def varies(self, name: str) -> bool:
        return name in self._arrays

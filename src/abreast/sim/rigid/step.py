"""One world's steps, traced. Every kernel that simulates calls these."""

from collections.abc import Callable, Mapping
from typing import Any

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.sim.actuators.delays import record_controls
from abreast.sim.rigid.compensated_sum import compensate
from abreast.sim.rigid.constraints.invweight import refresh_inverse_inertias
from abreast.sim.rigid.forward import Forward, Phase, forward
from abreast.sim.rigid.integrators import euler, runge_kutta
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.state import Parameters, State
from abreast.sim.sensors.mjcf_sensors import Sensors

Probe = Callable[[Forward], None]  # It sees a step's last evaluation of the dynamics.

# These act through comparisons, so a NaN in one would turn a contact or a bound off and never reach qpos.
_COMPARED = ("geom_size", "dof_frictionloss", "actuator_forcerange", "eq_active")


def advance(
    mechanism: Mechanism,
    state: State,
    steps: Scalar,
    before: Callable[[Scalar], bool] | None = None,
    probe: Probe | None = None,
) -> None:
    """Take `steps` steps. Sensors and forces are written only in the last, unless `before` says that it reads them."""
    refresh_inverse_inertias(mechanism, state)
    for number in K.loop(steps):
        watched = before is not None and before(number)
        step(mechanism, state, observed=watched or number == steps - 1, probe=probe)
    flag_failures(state)


def step(mechanism: Mechanism, state: State, observed: Scalar, probe: Probe | None = None) -> None:
    i, parameters = K.index(), Parameters(mechanism, state)

    # As in MuJoCo, RK4 leaves the sensors of its first stage and the forces of its last.
    def evaluate(phase: Phase, ahead: Scalar) -> Forward:
        found = forward(mechanism, state, phase, ahead)
        with K.when(observed & (ahead == 0.0)):
            sensors = Sensors(mechanism, state, found)
            if mechanism.enabled("sensor"):
                state.sensordata[i] = sensors.read()
            for name, truths in state.imus.items():
                truths[i] = [
                    sensors.inertial(kind, mechanism.sensor_marker(name)) for kind in ("gyro", "accelerometer")
                ]
        with K.when(observed & (ahead == 1.0 if mechanism.integrator == "rk4" else True)):
            state.actuator_force[i] = found.smooth.actuation.forces
            _write_contact_forces(mechanism, state, found)
            if probe:
                probe(found)
        if mechanism.may_lose_contacts:
            with K.when(found.lost_contact):
                _flag(state, state.lost_contacts, 1, True)
        return found

    integrate = runge_kutta if mechanism.integrator == "rk4" else euler
    start, end, rates = integrate(mechanism, parameters, lambda: Phase.of(state), evaluate)
    state.qpos[i], state.qvel[i], state.act[i], state.qacc_warmstart[i] = end
    compensate(mechanism, state, start._asdict(), end._asdict(), rates)
    record_controls(mechanism.mujoco, state.ctrl, state.ctrl_history)
    state.time[i] += mechanism.timestep


def _write_contact_forces(mechanism: Mechanism, state: State, found: Forward) -> None:
    i, totals, geoms = K.index(), state.contact_force, mechanism.touching_geoms
    for row in K.loop(len(geoms)):
        totals[i, row] = 0.0
    row_of = {geom: row for row, geom in enumerate(geoms)}
    for rows, forces in found.contacts:
        sides = K.Table([[row_of[geom] for geom in pair.geoms] for pair in rows.contacts.pairs])
        for k, block in rows.each():
            force = rows.force(block, forces(k))
            for row, own in zip(sides[block.jacobian.pair], (-force, force), strict=True):
                totals[i, row] = [total + part for total, part in zip(totals[i, row], own, strict=True)]


def flag_failures(state: State) -> None:
    i = K.index()
    failed = K.Var(K.logical_not(K.isfinite(sum(abs(x) for x in (*state.qpos[i], *state.qvel[i])))))
    for array in (state.mocap_pos, state.mocap_quat, *(state.params[own] for own in _COMPARED if own in state.params)):
        for row in K.loop(array.shape[1]):
            total = sum(abs(x) for x in leaves(array[i, row]))
            failed.value = failed.value | (total != total)
    _flag(state, state.failed, 0, failed.value)


def _flag(state: State, flags: K.Array, counter: int, now: Scalar) -> None:
    fresh = now & ~flags[K.index()]
    with K.when(K.any_lane(fresh)):
        state.alarms.atomic_add(counter, K.count_lanes(fresh))
    flags[K.index()] = now


def restart(state: State, keyframe: Mapping[str, Any]) -> None:
    """Put the world in a new state, with nothing left of its past."""
    i = K.index()
    for name, values in keyframe.items():
        getattr(state, name)[i] = values
    state.failed[i] = state.lost_contacts[i] = False
    for truths in state.imus.values():
        truths[i] = 0.0
    for name in (
        "qacc_warmstart",
        "carry",
        "ctrl_history",
        "slip",
        "sensordata",
        "actuator_force",
        "contact_force",
        "sensor_due",
    ):
        array = getattr(state, name)
        for row in K.loop(array.shape[1]):
            array[i, row] = 0.0


def contact_force(mechanism: Mechanism, state: State, name: str) -> Vec3:
    """The last step's net force on a link or geom."""
    return sum((Vec3(*state.contact_force[K.index(), row]) for row in mechanism.contact_rows(name)), Vec3())

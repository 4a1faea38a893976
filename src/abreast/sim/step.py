"""One world's steps, traced. Every kernel that simulates calls these."""

from collections.abc import Callable

from abreast import kernel as K
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.sim.contact_rows import ContactRows
from abreast.sim.forward import Forward, forward
from abreast.sim.integrators import Phase, euler, runge_kutta
from abreast.sim.inverse_inertias import refresh_inverse_inertias
from abreast.sim.mechanism import Mechanism
from abreast.sim.sensors import Sensors
from abreast.sim.state import Parameters, State


def advance(mechanism: Mechanism, state: State, steps: Scalar, before: Callable[[Scalar], None] | None = None) -> None:
    """Take `steps` steps. Sensors and forces are written only in the last, since the others' cannot be seen."""
    refresh_inverse_inertias(mechanism, state)
    for number in K.loop(steps):
        if before:
            before(number)
        step(mechanism, state, observed=number == steps - 1)
    flag_failures(state)


def step(mechanism: Mechanism, state: State, observed: Scalar) -> None:
    i, parameters = K.index(), Parameters(mechanism, state)

    def load() -> Phase:
        return Phase(state.qpos[i], state.qvel[i], state.qacc_warmstart[i])

    # As in MuJoCo, RK4 leaves the sensors of its first stage and the forces of its last.
    def evaluate(phase: Phase, first: Scalar, last: Scalar) -> Forward:
        found = forward(mechanism, parameters, phase.qpos, phase.qvel, state.ctrl[i], phase.qacc)
        if mechanism.enabled("sensor"):
            with K.when(observed & first):
                state.sensordata[i] = Sensors(mechanism, parameters, found, state.time[i].astype(K.real())).read()
        with K.when(observed & last):
            state.actuator_force[i] = found.actuation.forces
            _write_contact_forces(mechanism, state, found)
        return found

    integrate = runge_kutta if mechanism.integrator == "rk4" else euler
    state.qpos[i], state.qvel[i], state.qacc_warmstart[i] = integrate(mechanism, parameters, load, evaluate)
    state.time[i] += mechanism.timestep


def _write_contact_forces(mechanism: Mechanism, state: State, found: Forward) -> None:
    i, forces, geoms = K.index(), state.contact_force, mechanism.touching_geoms
    for row in K.loop(len(geoms)):
        forces[i, row] = 0.0
    row_of = {geom: row for row, geom in enumerate(geoms)}
    for rows, residuals in zip(found.problem.sets, found.solution.residuals, strict=True):
        if isinstance(rows, ContactRows):
            sides = K.Table([[row_of[geom] for geom in pair.geoms] for pair in rows.contacts.pairs])
            for k in residuals.indices():
                block = rows.blocks[k]
                force = rows.force(block, residuals[k])
                for row, own in zip(sides[block.jacobian.pair], (-force, force), strict=True):
                    forces[i, row] = [total + part for total, part in zip(forces[i, row], own, strict=True)]


def flag_failures(state: State) -> None:
    i = K.index()
    failed = K.logical_not(K.isfinite(sum(abs(x) for x in (*state.qpos[i], *state.qvel[i]))))
    fresh = failed & ~state.failed[i]
    with K.when(K.any_lane(fresh)):
        state.failure_count.atomic_add(0, K.count_lanes(fresh))
    state.failed[i] = failed


def restart(state: State, time: Scalar, qpos: list[Scalar], qvel: list[Scalar], ctrl: list[Scalar]) -> None:
    """Put the world in a new state, with nothing left of its past."""
    i = K.index()
    state.time[i], state.qpos[i], state.qvel[i], state.ctrl[i], state.failed[i] = time, qpos, qvel, ctrl, False
    for array in (state.qacc_warmstart, state.sensordata, state.actuator_force, state.contact_force):
        for row in K.loop(array.shape[1]):
            array[i, row] = 0.0


def contact_force(mechanism: Mechanism, state: State, name: str) -> Vec3:
    """The last step's net force on a link or geom."""
    return sum((Vec3(*state.contact_force[K.index(), row]) for row in mechanism.contact_rows(name)), Vec3())

"""From accelerations to the next state: semi-implicit Euler, implicitfast and RK4, as MuJoCo has them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel import Scalar
from abreast.model.tree import PlacedJoint, Tree
from abreast.sim.actuators.actuation import next_activations
from abreast.sim.rigid import dynamics
from abreast.sim.rigid.forward import Forward, Phase
from abreast.sim.rigid.free_bodies import lone_bodies
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.tree_matrix import TreeMatrix

# Forward dynamics at a phase, which is that share of the way through the step.
Evaluate = Callable[[Phase, Scalar], Forward]


class Integrated(NamedTuple):
    start: Phase
    end: Phase
    rates: dict[str, list[Scalar]]  # at which qpos, qvel and act changed over the step


def moved(tree: Tree, qpos: Sequence[Scalar], rates: Sequence[Scalar], time: Scalar) -> list[Scalar]:
    """The positions after `time` at constant `rates`."""
    result = []
    for placed in tree.joints:
        q, v = qpos[placed.positions], [rates[dof] for dof in placed.dofs]
        straight = len(q) % 4  # Any coordinates but a quaternion's.
        result += [q[k] + time * v[k] for k in range(straight)]
        if len(q) >= 4:
            result += Quat(*q[straight:]).normalised() @ Quat.exp(Vec3(*v[straight:]) * time)
    return result


def _plus(start: Sequence[Scalar], scale: Scalar, change: Sequence[Scalar]) -> list[Scalar]:
    return [a + scale * b for a, b in zip(start, change, strict=True)]


def euler(mechanism: Mechanism, parameters: Parameters, load: Callable[[], Phase], evaluate: Evaluate) -> Integrated:
    """Velocity first, then position. Damping is implicit: the joints', and for implicitfast all other too."""
    tree, h, fast = mechanism.tree, mechanism.timestep, mechanism.integrator == "implicitfast"
    found = evaluate(load(), 0.0)
    qacc, _, imbalance = found.solution
    qpos, qvel, act, _ = start = load()
    joint_damping = dynamics.damping(mechanism, parameters)
    damped = [isinstance(b, K.Value) or b > 0 for b in joint_damping]
    change = qacc
    if fast or (mechanism.enabled("eulerdamp") and any(damped)):
        # (M + hB)·change = all forces = M·qacc − imbalance. Solving for change − qacc keeps float32's digits.
        damping = found.smooth.damping if fast else TreeMatrix.zeros(tree)
        damping = damping.plus({(dof, dof): b for dof, b in enumerate(joint_damping)})
        scaled = {(i, j): h * entry for i, row in enumerate(damping.rows) for j, entry in row.items()}
        implicit, excess = found.smooth.mass.plus(scaled), _plus(imbalance, h, damping.times(qacc))
        correction = implicit.factor().solve(excess)
        local, lone = dynamics.local_inertias(mechanism, parameters), lone_bodies(tree)
        for placed in (placed for placed in tree.joints if fast and placed.link in lone):
            dofs = placed.dofs
            block = [[implicit.rows[max(i, j)][min(i, j)] for j in dofs] for i in dofs]
            own_excess = [excess[dof] for dof in dofs]
            axes = found.motion.frames.axes[dofs.start : dofs.stop]
            for j, column in enumerate([[0.0] * 6] * 3 + _gyroscopic(found, placed, local[placed.link])):
                column = _plus(column, 1.0, [found.smooth.drag.skew(placed.link, axis, axes[j]) for axis in axes])
                own_excess = _plus(own_excess, h * qacc[dofs[j]], column)
                for i, entry in enumerate(column):
                    block[i][j] = block[i][j] + h * entry
            correction[dofs.start : dofs.stop] = _solve_unsymmetric(block, own_excess)
        change = _plus(qacc, -1.0, correction)
    qvel = _plus(qvel, h, change)
    actuation = found.smooth.actuation
    act, act_rates = next_activations(mechanism, parameters, act, actuation.act_rates, actuation.lengths)
    end = Phase(moved(tree, qpos, qvel, h), qvel, act, qacc)
    return Integrated(start, end, {"qpos": qvel, "qvel": change, "act": act_rates})


def _gyroscopic(found: Forward, placed: PlacedJoint, body: MassProperties) -> list[list[Scalar]]:
    """The columns of ∂ bias / ∂ ω for a lone free body. Left explicit, a fast spin would gain energy."""
    spin = Vec3(*(found.motion.qvel[dof] for dof in placed.dofs[3:]))
    _, moment, rotational = body.about_origin()
    to_world = found.motion.frames.poses[placed.link].rotation
    columns = []
    for axis in (X, Y, Z):
        force = axis.cross(spin.cross(moment)).plus_cross(spin, axis.cross(moment))
        torque = axis.cross(rotational.apply(spin)).plus_cross(spin, rotational.apply(axis))
        columns.append([*to_world.apply(force), *torque])
    return columns


def _solve_unsymmetric(matrix: list[list[Scalar]], b: list[Scalar]) -> list[Scalar]:
    """Gauss-Jordan elimination. The matrix is close to an inertia, so it needs no pivoting."""
    rows = [[*row, entry] for row, entry in zip(matrix, b, strict=True)]
    for k in range(len(rows)):
        scale = 1.0 / rows[k][k]
        pivot_row = [entry * scale for entry in rows[k]]
        rows = [pivot_row if i == k else _plus(row, -row[k], pivot_row) for i, row in enumerate(rows)]
    return [row[-1] for row in rows]


def runge_kutta(
    mechanism: Mechanism, parameters: Parameters, load: Callable[[], Phase], evaluate: Evaluate
) -> Integrated:
    """The classical fourth-order method, with Munthe-Kaas's correction for rotations."""
    tree, h, zeros = mechanism.tree, mechanism.timestep, [0.0] * mechanism.tree.nv
    rates, slopes, warm_start = K.Var(zeros), K.Var(zeros), K.Var(load().qacc)
    mean_rates, mean_slopes, no_act = K.Var(zeros), K.Var(zeros), [0.0] * mechanism.mujoco.na
    act_rates, mean_act_rates, lengths = K.Var(no_act), K.Var(no_act), K.Var([0.0] * mechanism.mujoco.nu)
    for ahead, share in K.Table([(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]):
        start, time = load(), h * ahead
        qpos, qvel = moved(tree, start.qpos, rates.value, time), _plus(start.qvel, time, slopes.value)
        rates.value = _in_tangent_space(tree, qvel, [time * rate for rate in rates.value])
        mean_rates.value = _plus(mean_rates.value, share, rates.value)
        # MuJoCo starts every stage from the last step's answer. The previous stage's is nearer, if that is free.
        guess = warm_start.value if mechanism.converges else start.qacc
        found = evaluate(Phase(qpos, qvel, _plus(start.act, time, act_rates.value), guess), ahead)
        slopes.value = warm_start.value = found.solution.qacc
        act_rates.value, lengths.value = found.smooth.actuation.act_rates, found.smooth.actuation.lengths
        mean_slopes.value = _plus(mean_slopes.value, share, slopes.value)
        mean_act_rates.value = _plus(mean_act_rates.value, share, act_rates.value)
    start = load()
    act, applied = next_activations(mechanism, parameters, start.act, mean_act_rates.value, lengths.value)
    qpos, qvel = moved(tree, start.qpos, mean_rates.value, h), _plus(start.qvel, h, mean_slopes.value)
    means = {"qpos": mean_rates.value, "qvel": mean_slopes.value, "act": applied}
    return Integrated(start, Phase(qpos, qvel, act, slopes.value), means)


def _in_tangent_space(tree: Tree, qvel: list[Scalar], travelled: list[Scalar]) -> list[Scalar]:
    """How fast `travelled` changes: for a rotation, the inverse derivative of the exponential, to second order."""
    rates = list(qvel)
    for placed in tree.joints:
        if placed.joint.nv >= 3:
            turning = slice(placed.dofs.stop - 3, placed.dofs.stop)
            turn, spin = Vec3(*travelled[turning]), Vec3(*qvel[turning])
            rates[turning] = spin + turn.cross(spin) * 0.5 + turn.cross(turn.cross(spin)) * (1 / 12)
    return rates

"""Actuators: force = gain × input + bias. The input is the control, or an activation that follows it."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import TINY, dot
from abreast.kernel import Scalar
from abreast.model.robots.rotors import ThrustCurve
from abreast.sim.actuators.muscles import Muscle, activation_rate
from abreast.sim.actuators.transmissions import period, transmission
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Coordinate, Motion, Pull, joint_loads, rate_of
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.tree_matrix import Entries
from abreast.sim.rigid.unsupported import member


class Actuation(NamedTuple):
    pulls: list[Pull]
    velocities: list[Scalar]
    act_rates: list[Scalar]
    joint_forces: list[Scalar]
    damping: Entries  # −∂ joint_forces / ∂ qvel, for an implicit integrator

    @property
    def lengths(self) -> list[Scalar]:
        return [pull.along.value for pull in self.pulls]

    @property
    def forces(self) -> list[Scalar]:
        return [pull.force for pull in self.pulls]


def actuate(
    mechanism: Mechanism,
    parameters: Parameters,
    motion: Motion,
    tendons: list[Coordinate],
    ctrl: Sequence[Scalar],
    act: Sequence[Scalar],
    lift: list[Scalar],
) -> Actuation:
    """`lift` is the gravity compensation that counts toward the joints' force ranges."""
    mj, tree, on = mechanism.mujoco, mechanism.tree, mechanism.enabled("actuation")
    velocities, pulls, rates, fleet = [], [], [0.0] * len(act), mechanism.fleet
    for k, control in enumerate(ctrl):
        # A rotor's wrench is summed with the rest of the air's.
        along = Coordinate(0.0, {}) if k in fleet.rotors else transmission(mechanism, k, motion, tendons)
        length, gradient, _ = along
        velocity = rate_of(gradient, motion.qvel) if on else 0.0
        if mj.actuator_ctrllimited[k] and mechanism.enabled("clampctrl"):
            control = K.clip(control, *mj.actuator_ctrlrange[k].tolist())
        if k in fleet.switches:
            control = K.where(
                control > fleet.switches[k].threshold, 1.0, K.where(control == control, 0.0, control)
            )  # NaN stays.
        if k in fleet.flywheels:
            control = _below_top_speed(mechanism, k, control, velocity)
        if (place := int(mj.actuator_actadr[k])) >= 0 and on:
            rates[place] = _activation_rate(mechanism, parameters, k, control, act[place])
            early = mj.actuator_actearly[k]
            control = _next_activation(mechanism, parameters, k, act[place], rates[place]) if early else act[place]
        acting = on and not _is_disabled(mechanism, k)
        pulls.append(
            Pull(along, *(_force(mechanism, parameters, k, control, length, velocity) if acting else (0.0, 0.0)))
        )
        velocities.append(velocity)
    for tendon in np.flatnonzero(mj.tendon_actfrclimited).tolist() if on else ():
        members = acting_on(mechanism, "tendon", tendon)
        total = sum(pulls[k].force for k in members)
        allowed, free = _saturated(total, 1.0, *mj.tendon_actfrcrange[tendon].tolist())
        for k in members:
            along, force, slope = pulls[k]
            pulls[k] = Pull(along, force * K.where(allowed == total, 1.0, allowed / total), slope * free)
    for k in np.flatnonzero(mj.actuator_forcelimited).tolist() if on else ():
        pulls[k] = Pull(pulls[k].along, *_saturated(*pulls[k][1:], *parameters("actuator_forcerange", k)))
    forces, _ = joint_loads(tree, pulls, lift)
    for index in np.flatnonzero(mj.jnt_actfrclimited).tolist() if on else ():
        dof = tree.joints[index].dofs.start
        forces[dof], free = _saturated(forces[dof], 1.0, *mj.jnt_actfrcrange[index].tolist())
        for k in acting_on(mechanism, "joint", index):
            pulls[k] = pulls[k]._replace(slope=pulls[k].slope * free)
    _, damping = joint_loads(tree, pulls, lift)
    return Actuation(pulls, velocities, rates, forces, damping)


def acting_on(mechanism: Mechanism, kind: str, target: int) -> list[int]:
    """The actuators of a "joint" or a "tendon"."""
    ends = zip(mechanism.mujoco.actuator_trntype, mechanism.mujoco.actuator_trnid[:, 0], strict=True)
    return [k for k, (own, index) in enumerate(ends) if index == target and member(mujoco.mjtTrn, own).startswith(kind)]


def _is_disabled(mechanism: Mechanism, k: int) -> bool:
    group = int(mechanism.mujoco.actuator_group[k])
    return 0 <= group <= 30 and bool(mechanism.mujoco.opt.disableactuator >> group & 1)


def _force(
    mechanism: Mechanism, parameters: Parameters, k: int, signal: Scalar, length: Scalar, velocity: Scalar
) -> tuple[Scalar, Scalar]:
    """An actuator's force, and its derivative by the velocity."""
    mj = mechanism.mujoco
    if rotor := mechanism.fleet.rotors.get(k):
        return ThrustCurve(*parameters("rotor_thrust", rotor.number))(signal), 0.0

    def part(kind: str, numbers: list[Scalar], is_gain: bool) -> tuple[Scalar, Scalar]:
        if kind == "muscle":
            muscle = Muscle.of(numbers, mj.actuator_lengthrange[k].tolist(), float(mj.actuator_acc0[k]))
            return muscle.gain(length, velocity) if is_gain else (muscle.bias(length), 0.0)
        if kind == "affine":
            return dot(numbers[:3], (1.0, length, velocity)), numbers[2]
        return numbers[0] if is_gain else 0.0, 0.0

    gain, gain_slope = part(member(mujoco.mjtGain, mj.actuator_gaintype[k]), parameters("actuator_gainprm", k), True)
    bias, bias_slope = part(member(mujoco.mjtBias, mj.actuator_biastype[k]), parameters("actuator_biasprm", k), False)
    signal = _nearest_turn(signal, length, period(mechanism, k))
    return gain * signal + bias, gain_slope * signal + bias_slope


def _nearest_turn(target: Scalar, length: Scalar, turn: float) -> Scalar:
    return target - turn * K.rint((target - length) / turn) if turn else target


def _saturated(force: Scalar, slope: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    return K.clip(force, low, high), K.where((force > low) & (force < high), slope, 0.0)


def _below_top_speed(mechanism: Mechanism, k: int, torque: Scalar, speed: Scalar) -> Scalar:
    """A reaction wheel's torque fades over the last few steps before its top speed."""
    mj, most = mechanism.mujoco, mechanism.fleet.flywheels[k].max_speed
    gain = 0.5 / (float(mj.dof_invweight0[mj.jnt_dofadr[mj.actuator_trnid[k, 0]]]) * mechanism.timestep)
    return K.clip(torque, K.clip(gain * (-most - speed), high=0.0), K.clip(gain * (most - speed), 0.0))


def _time_constant(mechanism: Mechanism, parameters: Parameters, k: int) -> Scalar:
    rotor = mechanism.fleet.rotors.get(k)
    return K.clip(
        parameters("rotor_lag", rotor.number) if rotor else float(mechanism.mujoco.actuator_dynprm[k, 0]), TINY
    )


def _activation_rate(
    mechanism: Mechanism, parameters: Parameters, k: int, control: Scalar, activation: Scalar
) -> Scalar:
    kind, times = member(mujoco.mjtDyn, mechanism.mujoco.actuator_dyntype[k]), mechanism.mujoco.actuator_dynprm[k]
    if kind == "muscle":
        return activation_rate(control, activation, *times[:3].tolist())
    return (
        control if kind == "integrator" else (control - activation) * (1.0 / _time_constant(mechanism, parameters, k))
    )


def _next_activation(mechanism: Mechanism, parameters: Parameters, k: int, activation: Scalar, rate: Scalar) -> Scalar:
    mj, time = mechanism.mujoco, mechanism.timestep
    if member(mujoco.mjtDyn, mj.actuator_dyntype[k]) == "filterexact":
        constant = _time_constant(mechanism, parameters, k)
        time = -constant * K.expm1(-time / constant)
    following = activation + time * rate
    return K.clip(following, *mj.actuator_actrange[k].tolist()) if mj.actuator_actlimited[k] else following


def next_activations(
    mechanism: Mechanism,
    parameters: Parameters,
    act: Sequence[Scalar],
    rates: Sequence[Scalar],
    lengths: Sequence[Scalar],
) -> tuple[list[Scalar], list[Scalar]]:
    """And the rates that were applied: a disabled actuator's is zero."""
    following, applied = list(act), [0.0] * len(act)
    for k, place in enumerate(mechanism.mujoco.actuator_actadr.tolist()):
        if place >= 0 and mechanism.enabled("actuation"):
            applied[place] = 0.0 if _is_disabled(mechanism, k) else rates[place]
            own = _next_activation(mechanism, parameters, k, act[place], applied[place])
            following[place] = _nearest_turn(own, lengths[k], period(mechanism, k))
    return following, applied

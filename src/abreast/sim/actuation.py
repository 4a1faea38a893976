"""Actuators: force = gain × input + bias. The input is the control, or an activation that follows it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from abreast import kernel as K
from abreast.geometry.vector import TINY, dot
from abreast.kernel import Scalar
from abreast.sim.matrix import Entries
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Coordinate, Motion, Pull, joint_loads, rate_of
from abreast.sim.muscles import Muscle, activation_rate
from abreast.sim.state import Parameters
from abreast.sim.support import member
from abreast.sim.transmissions import period, transmission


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
    velocities, pulls, rates = [], [], [0.0] * len(act)
    for k, control in enumerate(ctrl):
        length, gradient, _ = along = transmission(mechanism, k, motion, tendons)
        velocity = rate_of(gradient, motion.qvel) if on else 0.0
        if mj.actuator_ctrllimited[k] and mechanism.enabled("clampctrl"):
            control = K.clip(control, *mj.actuator_ctrlrange[k].tolist())
        if (place := int(mj.actuator_actadr[k])) >= 0 and on:
            rates[place] = _activation_rate(mechanism, k, control, act[place])
            early = mj.actuator_actearly[k]
            control = _next_activation(mechanism, k, act[place], rates[place]) if early else act[place]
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


def _activation_rate(mechanism: Mechanism, k: int, control: Scalar, activation: Scalar) -> Scalar:
    kind, times = member(mujoco.mjtDyn, mechanism.mujoco.actuator_dyntype[k]), mechanism.mujoco.actuator_dynprm[k]
    if kind == "muscle":
        return activation_rate(control, activation, *times[:3].tolist())
    return control if kind == "integrator" else (control - activation) / max(float(times[0]), TINY)


def _next_activation(mechanism: Mechanism, k: int, activation: Scalar, rate: Scalar) -> Scalar:
    mj, time = mechanism.mujoco, mechanism.timestep
    if member(mujoco.mjtDyn, mj.actuator_dyntype[k]) == "filterexact":
        constant = max(float(mj.actuator_dynprm[k, 0]), TINY)
        time = -constant * math.expm1(-time / constant)
    following = activation + time * rate
    return K.clip(following, *mj.actuator_actrange[k].tolist()) if mj.actuator_actlimited[k] else following


def next_activations(
    mechanism: Mechanism, act: Sequence[Scalar], rates: Sequence[Scalar], lengths: Sequence[Scalar]
) -> list[Scalar]:
    following = list(act)
    for k, place in enumerate(mechanism.mujoco.actuator_actadr.tolist()):
        if place >= 0 and mechanism.enabled("actuation"):
            own = _next_activation(mechanism, k, act[place], 0.0 if _is_disabled(mechanism, k) else rates[place])
            following[place] = _nearest_turn(own, lengths[k], period(mechanism, k))
    return following

"""Constraints whose rows always exist, with Jacobians unrolled: equalities, and tendons' limits and dry friction."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel import Scalar
from abreast.sim.mjcf_names import member
from abreast.sim.rigid.constraints.costs import Block, Bounded, Holding, Law, Pushing
from abreast.sim.rigid.constraints.rows import Loads, Rates, RowSet
from abreast.sim.rigid.coordinates import Coordinate, Gradient, Wrenches, combined, rate_of, scaled
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.motion import Motion
from abreast.sim.state import Parameters


class SparseRows(RowSet):
    """`wrenches` are those of each row's unit force, where it acts straight on links."""

    def __init__(self, law: Law, rows: list[tuple[Block, Wrenches]]) -> None:
        blocks, self.wrenches = zip(*rows, strict=True)
        self.law, self._unrolled = law, blocks
        self.blocks = K.Records(len(blocks))
        for block in blocks:
            self.blocks.append(block._replace(jacobian=None))

    def each(self) -> Iterator[tuple[Scalar, Block]]:
        return enumerate(self._unrolled)

    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        return [sum(entry * rates.joints[dof] for dof, entry in block.jacobian.items())]

    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        for dof, entry in block.jacobian.items():
            loads.unrolled_forces[dof] += entry * forces[0]

    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Loads) -> None:
        for i, entry in block.jacobian.items():
            for j, other in block.jacobian.items():
                if j <= i:
                    loads.unrolled_curvatures[i, j] += (entry * curvatures[0]) * other


def tendon_rows(
    model: RigidModel, parameters: Parameters, tendons: list[Coordinate], qvel: Sequence[Scalar]
) -> list[RowSet]:
    mj, frictions, limits = model.mujoco, [], []
    for k, (length, gradient, wrenches) in enumerate(tendons):
        speed, inverse_inertia = rate_of(gradient, qvel), parameters("tendon_invweight0", k)
        if gradient and mj.tendon_frictionloss[k] > 0 and model.enabled("frictionloss"):
            softness = model.softness(mj.tendon_solref_fri[k], mj.tendon_solimp_fri[k])
            weight, _ = softness.response(0.0, inverse_inertia)
            bound = float(mj.tendon_frictionloss[k]) / weight
            frictions.append((Block(weight, bound, [-softness.damper * speed], gradient), wrenches))
        if gradient and mj.tendon_limited[k] and model.enabled("limit"):
            softness = model.softness(mj.tendon_solref_lim[k], mj.tendon_solimp_lim[k])
            (low, high), margin = mj.tendon_range[k].tolist(), float(mj.tendon_margin[k])
            # One row serves the nearer end, unless the range is so narrow that both can act at once.
            for sign in (1.0, -1.0) if high - low < 2 * margin else [K.where(2 * length < low + high, 1.0, -1.0)]:
                violation = K.where(sign > 0, length - low, high - length) - margin
                weight, reference = softness.response(violation, inverse_inertia)
                references = [reference - softness.damper * sign * speed]
                block = Block(K.where(violation < 0, weight, 0.0), None, references, combined((sign, gradient)))
                limits.append((block, scaled(wrenches, sign)))
    return [SparseRows(law, blocks) for law, blocks in ((Bounded(), frictions), (Pushing(), limits)) if blocks]


class _Row(NamedTuple):
    violation: Scalar
    gradient: Gradient
    inverse_inertia: Scalar
    drift: Scalar = 0.0  # the violation's second derivative when no joint accelerates
    wrenches: Wrenches = ()


def equality_rows(
    model: RigidModel, parameters: Parameters, motion: Motion, bias: list[Spatial], tendons: list[Coordinate]
) -> list[RowSet]:
    blocks = equality_blocks(model, parameters, motion, bias, tendons)
    return [SparseRows(Holding(), blocks)] if blocks else []


def equality_blocks(
    model: RigidModel, parameters: Parameters, motion: Motion, bias: list[Spatial], tendons: list[Coordinate]
) -> list[tuple[Block, Wrenches]]:
    """A row's force is weight × (reference − jacobian · qacc)."""
    mj, blocks = model.mujoco, []
    for k in range(mj.neq) if model.enabled("equality") else ():
        if not (mj.eq_active0[k] or parameters.varies("eq_active")):
            continue
        kind, softness = member(mujoco.mjtEq, mj.eq_type[k]), model.softness(mj.eq_solref[k], mj.eq_solimp[k])
        if kind in ("joint", "tendon"):
            rows = [_coupling(model, parameters, k, kind, motion, tendons)]
        else:
            rows = _joining(model, parameters, k, kind == "weld", motion, bias)
        # The tiny term keeps the root's derivative finite where the equality holds exactly.
        size = K.sqrt(sum((row.violation**2 for row in rows), 1e-30)) if len(rows) > 1 else rows[0].violation
        for row in filter(lambda row: row.gradient, rows):
            weight, reference = softness.response(row.violation, row.inverse_inertia, size=size)
            reference = reference - softness.damper * rate_of(row.gradient, motion.qvel) - row.drift
            weight = K.where(parameters("eq_active", k) != 0, weight, 0.0)
            blocks.append((Block(weight, None, [reference], row.gradient), row.wrenches))
    return blocks


def _coupling(
    model: RigidModel, parameters: Parameters, k: int, kind: str, motion: Motion, tendons: list[Coordinate]
) -> _Row:
    """The first coordinate is a quartic of the second, each from its value in the zero pose."""
    mj = model.mujoco

    def side(index: int) -> _Row:
        if index < 0:
            return _Row(0.0, {}, 0.0)
        if kind == "tendon":
            (length, gradient, wrenches), inverse_inertia = tendons[index], parameters("tendon_invweight0", index)
            return _Row(length - float(mj.tendon_length0[index]), gradient, inverse_inertia, 0.0, wrenches)
        at, dof = int(mj.jnt_qposadr[index]), int(mj.jnt_dofadr[index])
        return _Row(motion.qpos[at] - float(mj.qpos0[at]), {dof: 1.0}, parameters("dof_invweight0", dof))

    first, second, value, slope = side(int(mj.eq_obj1id[k])), side(int(mj.eq_obj2id[k])), 0.0, 0.0
    for coefficient in parameters("eq_data", k)[4::-1]:
        value, slope = value * second.violation + coefficient, slope * second.violation + value
    gradient = combined((1.0, first.gradient), (-slope, second.gradient))
    wrenches = first.wrenches + scaled(second.wrenches, -slope)
    return _Row(first.violation - value, gradient, first.inverse_inertia + second.inverse_inertia, 0.0, wrenches)


def _joining(
    model: RigidModel, parameters: Parameters, k: int, weld: bool, motion: Motion, bias: list[Spatial]
) -> list[_Row]:
    """Three rows hold two points together. A weld has three more, on the vector part of the relative quaternion."""
    mj, data = model.mujoco, parameters("eq_data", k)
    ends = int(mj.eq_obj1id[k]), int(mj.eq_obj2id[k])
    if member(mujoco.mjtObj, mj.eq_objtype[k]) == "site":
        a, b = (model.marker("site", end) for end in ends)
    else:
        points = (data[3:6], data[:3]) if weld else (data[:3], data[3:6])
        turns = Quat(*data[6:10]) if weld else Quat(), Quat()
        a, b = (Marker(*own) for own in zip(ends, (Transform(Vec3(*p)) for p in points), turns, strict=True))
    inverse = [sum(parameters("body_invweight0", marker.link, part) for marker in (a, b)) for part in (0, 1)]

    def row(violation: Scalar, on_a: Spatial, on_b: Spatial, inverse_inertia: Scalar, drift: Scalar) -> _Row:
        wrenches = (a.link, on_a), (b.link, on_b * -1.0)
        gradient = combined(*((1.0, motion.gradient(*own)) for own in wrenches))
        return _Row(violation, gradient, inverse_inertia, drift, wrenches)

    drifts = motion.acceleration(a, bias[a.link]) - motion.acceleration(b, bias[b.link])
    rows = [
        row(apart, motion.wrench_at(a, axis), motion.wrench_at(b, axis), inverse[0], drift)
        for apart, axis, drift in zip(motion.separation(a, b), (X, Y, Z), drifts, strict=True)
    ]
    if weld:
        scale, right, left = data[10], motion.orientation(a), motion.orientation(b).inverse()

        def turned(spin: Quat) -> Vec3:
            return (left @ spin @ right).vector * scale

        own, other = motion.velocity(a).angular, motion.velocity(b).angular
        relative, speeding = Quat(0.0, *(own - other)), Quat(0.0, *(bias[a.link].angular - bias[b.link].angular))
        drifts = (
            turned(speeding) * 0.5 + (turned(relative @ Quat(0.0, *own)) - turned(Quat(0.0, *other) @ relative)) * 0.25
        )
        columns = [turned(Quat(0.0, *axis)) * 0.5 for axis in (X, Y, Z)]
        for violation, torque, drift in zip(turned(Quat()), zip(*columns, strict=True), drifts, strict=True):
            rows.append(row(violation, Spatial(Vec3(*torque)), Spatial(Vec3(*torque)), inverse[1], drift))
    return rows

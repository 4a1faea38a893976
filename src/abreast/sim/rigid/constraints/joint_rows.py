"""Constraints on single joints: dry friction and limits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import X, dot
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.costs import Block, Bounded, Law, Pushing
from abreast.sim.rigid.constraints.impedance import Softness
from abreast.sim.rigid.constraints.rows import Loads, Rates, RowSet
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters


class _Direction(NamedTuple):
    """A row's Jacobian: `axis` on the degrees of freedom from `dof` on."""

    dof: Scalar
    axis: list[Scalar]


class JointRows(RowSet):
    def __init__(self, law: Law, dofs: Sequence[int], capacity: int) -> None:
        self.law, self.dofs, self.blocks = law, dofs, K.Records(capacity)

    def measure(self, block: Block, rates: Rates) -> list[Scalar]:
        dof, axis = block.jacobian
        return [dot(axis, [rates.joints[dof + k] for k in range(len(axis))])]

    def push(self, block: Block, forces: list[Scalar], loads: Loads) -> None:
        dof, axis = block.jacobian
        for k, component in enumerate(axis):
            loads.joint_forces.add(dof + k, [component * forces[0]])

    def stiffen(self, block: Block, curvatures: list[Scalar], loads: Loads) -> None:
        dof, axis = block.jacobian
        for k, component in enumerate(axis):
            loads.joint_curvatures.add(dof + k, [curvatures[0] * component * other for other in axis[k::-1]])


def friction_rows(model: RigidModel, parameters: Parameters, qvel: Sequence[Scalar]) -> list[RowSet]:
    mj = model.mujoco
    dofs = [dof for dof in range(mj.nv) if mj.dof_frictionloss[dof] > 0 or parameters.varies("dof_frictionloss")]
    if not dofs or not model.enabled("frictionloss"):
        return []
    rows = JointRows(Bounded(), dofs, len(dofs))
    for dof in dofs:
        softness = model.softness(mj.dof_solref[dof], mj.dof_solimp[dof])
        weight, _ = softness.response(0.0, parameters("dof_invweight0", dof))
        bound = K.clip(parameters("dof_frictionloss", dof), 0.0) / weight
        rows.blocks.append(Block(weight, bound, [-softness.damper * qvel[dof]], _Direction(dof, [1.0])))
    return [rows]


class _Limit(NamedTuple):
    dof: int
    position: list[Scalar]
    low: Scalar
    high: Scalar
    margin: Scalar
    softness: Softness
    inverse_inertia: Scalar


def limit_rows(model: RigidModel, parameters: Parameters, qpos: Sequence[Scalar], velocity: Rates) -> list[RowSet]:
    mj = model.mujoco
    by_width: dict[int, list[_Limit]] = {}
    for index, placed in enumerate(model.tree.joints if model.enabled("limit") else ()):
        if mj.jnt_limited[index] and placed.joint.kind != "free":
            (low, high), margin, dof = placed.joint.limits, float(mj.jnt_margin[index]), placed.dofs.start
            softness = model.softness(mj.jnt_solref[index], mj.jnt_solimp[index])
            limit = _Limit(
                dof, list(qpos[placed.positions]), low, high, margin, softness, parameters("dof_invweight0", dof)
            )
            # One row serves the nearer end, unless the range is so narrow that both can act at once.
            narrow = placed.joint.nv == 1 and high - low < 2 * margin
            ends = [limit._replace(low=-math.inf), limit._replace(high=math.inf)] if narrow else [limit]
            by_width.setdefault(placed.joint.nv, []).extend(ends)
    return [_reached(limits, width, velocity) for width, limits in by_width.items()]


def _reached(limits: list[_Limit], width: int, velocity: Rates) -> JointRows:
    rows = JointRows(Pushing(), [limit.dof + k for limit in limits for k in range(width)], len(limits))
    for limit in K.Table(limits):
        if width == 1:
            above, below = limit.position[0] - limit.low, limit.high - limit.position[0]
            distance, axis = K.where(above < below, above, below), [K.where(above < below, 1.0, -1.0)]
        else:
            turn = Quat(*limit.position).log()
            distance, axis = limit.high - turn.norm(), list(-turn.unit(X))
        reached = distance < limit.margin
        with K.when(K.any_lane(reached)):
            weight, reference = limit.softness.response(distance - limit.margin, limit.inverse_inertia)
            block = Block(K.where(reached, weight, 0.0), None, [], _Direction(limit.dof, axis))
            references = [reference - limit.softness.damper * speed for speed in rows.measure(block, velocity)]
            rows.blocks.append(block._replace(references=references))
    return rows

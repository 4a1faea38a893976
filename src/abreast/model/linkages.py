"""Closed linkages: joints that an MJCF file's equalities tie together, and where they are when the loops are closed.

MuJoCo gives the equalities' residuals and Jacobians. Closing the loops is done here, before any kernel runs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from abreast.model.tree import PlacedJoint, Tree

# Weights in the least squares: closing the loops comes before the joints' limits, and those before their springs.
_CLOSING, _LIMITING, _DAMPING = 1e7, 1e3, 0.03
_STEPS, _CLOSING_STEPS, _STRIDE = 30, 6, 0.3
_CLOSED = 2e-4  # metres or radians. Files give their anchors to a few digits.
_JUMP = 0.5  # A joint that goes this far from where it was heading has changed to another branch.
_RANK = 1e-3  # Below this share of the greatest singular value, a constraint repeats others, as in a planar loop.


@dataclass(frozen=True, eq=False)
class Linkage:
    """Loops that share passive joints. It keeps the model that it was found in, which may since have been attached."""

    compiled: Any
    tree: Tree
    equalities: tuple[int, ...]
    joints: tuple[PlacedJoint, ...]  # none of them a mimic
    actuated: frozenset[str]
    prefix: str = ""

    def prefixed(self, prefix: str) -> "Linkage":
        return dataclasses.replace(self, prefix=prefix + self.prefix)

    @property
    def names(self) -> list[str]:
        return [self.prefix + placed.joint.name for placed in self.joints]

    def pinned_links(self) -> Iterator[list[str]]:
        """The pairs of links that its connects and welds join."""
        for bodies in filter(None, (_bodies(self.compiled, equality) for equality in self.equalities)):
            yield [self.prefix + self.tree.links[body].name for body in bodies]

    def drivers(self, chosen: Container[str]) -> list[str]:
        """The joints that decide the others: those with actuators, or else those that the user has chosen."""
        simple = {name: own for name, own in zip(self.names, self.joints, strict=True) if own.joint.nq == 1}
        actuated = [name for name, own in simple.items() if own.joint.name in self.actuated]
        named = [name for name in simple if name in chosen]
        if self._mobility <= 1:
            return named if len(named) == 1 else (actuated or list(simple))[:1]
        return actuated or named or list(simple)

    @functools.cached_property
    def _rest(self) -> np.ndarray:
        """The file's pose, within the ranges. Outside them it may be at a dead centre, or on another branch."""
        qpos = self.compiled.qpos0.copy()
        for own in (own for own in self.joints if own.joint.nq == 1):
            qpos[own.positions] = qpos[own.positions].clip(*own.joint.limits)
        return qpos

    def rest(self, name: str) -> float:
        return float(self._rest[self.joints[self.names.index(name)].positions.start])

    @functools.cached_property
    def _mobility(self) -> int:
        jacobian = self._linearised(mujoco.MjData(self.compiled), self.compiled.qpos0, self.joints)[1]
        return jacobian.shape[1] - len(jacobian)

    def _spring(self, placed: PlacedJoint) -> tuple[float, float]:
        stiffness = self.compiled.jnt_stiffness[self.compiled.dof_jntid[placed.dofs.start]]
        return float(stiffness), float(self.compiled.qpos_spring[placed.positions.start])

    def walk(self, drivers: Sequence[str], values: np.ndarray) -> Iterator[np.ndarray]:
        """The other joints' positions for each row of the drivers' values, until the loops no longer close.

        The rows must start at `rest` and be near each other, so that it keeps to the branch of the file's pose.
        """
        model, by_name = self.compiled, dict(zip(self.names, self.joints, strict=True))
        passive = [own for name, own in by_name.items() if name not in drivers]
        driven = [by_name[name].positions.start for name in drivers]
        data, qpos, change = mujoco.MjData(model), self._rest.copy(), np.zeros(model.nv)
        for count, row in enumerate(values):
            guess = qpos.copy()
            mujoco.mj_integratePos(model, guess, change, float(count > 1))
            guess[driven] = row
            closed = self._closed(data, guess.copy(), passive)
            if closed is None or (count and abs(closed - guess).max() > _JUMP):
                return
            mujoco.mj_differentiatePos(model, change, 1.0, qpos, closed)
            qpos = closed
            yield np.concatenate([qpos[own.positions] for own in passive])

    def _closed(self, data: Any, qpos: np.ndarray, passive: list[PlacedJoint]) -> np.ndarray | None:
        """By Gauss-Newton. Freedom that the loops leave goes to the springs, as far as the limits let it."""
        by_dof = [own for own in passive for _ in own.dofs]
        places, dofs = [own.positions.start for own in by_dof], [dof for own in passive for dof in own.dofs]
        low, high = np.array([own.joint.limits if own.joint.nq == 1 else (-np.inf, np.inf) for own in by_dof]).T
        stiffness, relaxed = np.array([self._spring(own) if own.joint.nq == 1 else (0, 0) for own in by_dof]).T
        stiffness, change = stiffness / (stiffness.max() or 1.0), np.zeros(self.compiled.nv)
        for number in range(_STEPS + _CLOSING_STEPS):
            residual, jacobian, worst = self._linearised(data, qpos, passive)
            q = qpos[places]
            beyond, springs = q - q.clip(low, high), np.sqrt(stiffness) * (number < _STEPS)
            limits = _LIMITING * (beyond != 0)
            matrix = np.vstack([_CLOSING * jacobian, np.diag(limits), np.diag(springs), _DAMPING * np.eye(len(q))])
            step = -np.linalg.lstsq(
                matrix, np.r_[_CLOSING * residual, limits * beyond, springs * (q - relaxed), 0 * q]
            )[0]
            if abs(step).max() < 1e-8:
                break
            change[dofs] = step
            mujoco.mj_integratePos(self.compiled, qpos, change, min(1.0, _STRIDE * 0.9**number / abs(step).max()))
        return qpos if worst < _CLOSED else None

    def _linearised(
        self, data: Any, qpos: np.ndarray, moving: Sequence[PlacedJoint]
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The independent residuals, their Jacobian by those joints, and the greatest residual of all."""
        model, by_name = self.compiled, {own.joint.name: own for own in self.tree.joints}
        data.qpos, ratios = qpos, np.eye(model.nv)
        for own in self.tree.joints:
            if tie := own.joint.mimic:
                leader = by_name[tie.leader]
                data.qpos[own.positions] = tie.multiplier * qpos[leader.positions] + tie.offset
                ratios[leader.dofs.start, own.dofs.start] = tie.multiplier
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeConstraint):
            stage(model, data)
        rows = np.flatnonzero(np.isin(data.efc_id[: data.ne], self.equalities))
        columns = np.zeros((sum(own.joint.nv for own in moving), data.nefc))
        for column, dof in zip(columns, (dof for own in moving for dof in own.dofs), strict=True):
            mujoco.mj_mulJacVec(model, data, column, ratios[dof])
        residual, jacobian = data.efc_pos[rows], columns[:, rows].T
        axes, values, _ = np.linalg.svd(jacobian, full_matrices=False)
        independent = axes[:, values > _RANK * values.max(initial=0.0)].T
        return independent @ residual, independent @ jacobian, float(abs(residual).max(initial=0.0))

    def settled(self, given: Mapping[str, float]) -> dict[str, np.ndarray] | None:
        """Every joint's position when those are given, or None if the loops cannot close there."""
        values = np.linspace([self.rest(name) for name in given], list(given.values()), 33)
        if len(rows := list(self.walk(list(given), values))) < len(values):
            return None
        others = {name: own.joint.nq for name, own in zip(self.names, self.joints, strict=True) if name not in given}
        return dict(zip(others, np.split(rows[-1], np.cumsum(list(others.values()))[:-1]), strict=True))


def linkages_of(model: Any, tree: Tree) -> tuple[Linkage, ...]:
    off = int(mujoco.mjtDisableBit.mjDSBL_EQUALITY) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    if model.opt.disableflags & off:
        return ()
    numbers = {own.joint.name: k for k, own in enumerate(tree.joints)}
    leaders = [numbers[own.joint.mimic.leader] if own.joint.mimic else k for k, own in enumerate(tree.joints)]
    actuated = {leaders[joint] for joint in _actuated_joints(model)}
    groups: list[tuple[list[int], set[int]]] = []
    for equality in np.flatnonzero(model.eq_active0).tolist():
        equalities, joints = [equality], {leaders[joint] for joint in _loop(model, tree, equality)}
        if len(joints) > 1:
            for other in [own for own in groups if own[1] & joints - actuated]:
                groups.remove(other)
                equalities, joints = other[0] + equalities, other[1] | joints
            groups.append((equalities, joints))
    names = frozenset(tree.joints[k].joint.name for k in actuated)
    return tuple(
        Linkage(model, tree, tuple(equalities), tuple(tree.joints[k] for k in sorted(joints)), names)
        for equalities, joints in groups
    )


def _bodies(model: Any, equality: int) -> list[int]:
    """Of a connect or a weld."""
    if mujoco.mjtEq(model.eq_type[equality]) not in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
        return []
    ends = [int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])]
    return model.site_bodyid[ends].tolist() if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE) else ends


def _loop(model: Any, tree: Tree, equality: int) -> list[int]:
    """The joints that an equality ties. A tie to a mocap body or a free one belongs to a scene, not to a mechanism."""
    kind, ends = mujoco.mjtEq(model.eq_type[equality]), [model.eq_obj1id[equality], model.eq_obj2id[equality]]
    if bodies := _bodies(model, equality):
        joints = model.dof_jntid[list(set(tree.chains[bodies[0]]) ^ set(tree.chains[bodies[1]]))].tolist()
        loose = (model.body_mocapid[model.body_rootid[bodies]] >= 0).any()
        return [] if loose or any(tree.joints[k].joint.kind == "free" for k in joints) else joints
    if kind == mujoco.mjtEq.mjEQ_JOINT and ends[1] >= 0:
        return [int(end) for end in ends]
    if kind == mujoco.mjtEq.mjEQ_TENDON:
        tendons = [_tendon_joints(model, end) for end in ends if end >= 0]
        return list(itertools.chain(*tendons)) if all(tendons) else []
    return []


def _tendon_joints(model: Any, tendon: int) -> list[int]:
    """A spatial tendon has none."""
    wraps = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    return [int(model.wrap_objid[k]) for k in wraps if model.wrap_type[k] == int(mujoco.mjtWrap.mjWRAP_JOINT)]


def _actuated_joints(model: Any) -> Iterator[int]:
    for kind, target in zip(map(mujoco.mjtTrn, model.actuator_trntype), model.actuator_trnid[:, 0], strict=True):
        if kind in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            yield int(target)
        elif kind == mujoco.mjtTrn.mjTRN_TENDON:
            yield from _tendon_joints(model, target)

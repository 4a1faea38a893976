"""Closed linkages: joints that an MJCF file's equalities join in loops, and their positions when the loops are closed.

MuJoCo gives the equalities' residuals and Jacobians. The loops are closed here, before any kernel runs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from abreast.model.kinematics.tree import UNBOUNDED, IndexedJoint, KinematicTree

# These weights rank the terms of the least-squares problem: closing the loops, then joint limits, then springs.
_CLOSURE_WEIGHT = 1e7
_LIMIT_WEIGHT = 1e3
_DAMPING_WEIGHT = 0.03
_STEPS_WITH_SPRINGS = 30
_STEPS_WITHOUT_SPRINGS = 6
_MAX_STEP = 0.3
_CLOSURE_TOLERANCE = 2e-4  # It is in metres or radians. Files give their anchors to only a few digits.
_BRANCH_JUMP = 0.5  # A joint that ends this far from its extrapolated position has jumped to another branch.
_RANK_TOLERANCE = 1e-3  # Below this share of the greatest singular value, a constraint is redundant.


@dataclass(frozen=True, eq=False)
class Linkage:
    """One or more closed kinematic loops that share passive joints.

    Attributes:
        compiled, tree: The model that the linkage was found in, which may since have been attached to another.
        equalities: The indices of the equality constraints that close the loops.
        joints: The joints in the loops. A mimic is represented by its leader.
        actuated: The names, without the prefix, of the model's joints that have an actuator.
        prefix: What attaching has put before the names of the model's joints and links.
    """

    compiled: mujoco.MjModel
    tree: KinematicTree
    equalities: tuple[int, ...]
    joints: tuple[IndexedJoint, ...]
    actuated: frozenset[str]
    prefix: str = ""

    def prefixed(self, prefix: str) -> "Linkage":
        return dataclasses.replace(self, prefix=prefix + self.prefix)

    @property
    def names(self) -> list[str]:
        return [self.prefix + indexed.joint.name for indexed in self.joints]

    def pinned_links(self) -> Iterator[list[str]]:
        """Yield the names of each pair of links that a connect or a weld joins."""
        for equality in self.equalities:
            if bodies := _joined_bodies(self.compiled, equality):
                yield [self.prefix + self.tree.links[body].name for body in bodies]

    def drivers(self, selected: Container[str]) -> list[str]:
        """Return the joints that determine the others, given the joints that the user has selected.

        With one degree of freedom, a single selected joint comes first. Otherwise the actuated joints do.
        """
        scalar_joints = {
            name: indexed for name, indexed in zip(self.names, self.joints, strict=True) if indexed.joint.nq == 1
        }
        actuated = [name for name, indexed in scalar_joints.items() if indexed.joint.name in self.actuated]
        named = [name for name in scalar_joints if name in selected]
        if self._mobility <= 1:
            return named if len(named) == 1 else (actuated or list(scalar_joints))[:1]
        return actuated or named or list(scalar_joints)

    @functools.cached_property
    def _rest_qpos(self) -> np.ndarray:
        """The file's pose, clipped to the ranges. Outside them it may be at a dead centre, or on another branch."""
        qpos = self.compiled.qpos0.copy()
        for indexed in self.joints:
            if indexed.joint.nq == 1:
                qpos[indexed.positions] = qpos[indexed.positions].clip(*indexed.joint.limits)
        return qpos

    def rest_position(self, name: str) -> float:
        return float(self._rest_qpos[self.joints[self.names.index(name)].positions.start])

    @functools.cached_property
    def _mobility(self) -> int:
        """The number of degrees of freedom that the closed loops leave, in the file's pose."""
        jacobian = self._linearised(mujoco.MjData(self.compiled), self.compiled.qpos0, self.joints)[1]
        return jacobian.shape[1] - len(jacobian)

    def _spring(self, indexed: IndexedJoint) -> tuple[float, float]:
        """Return the stiffness and the rest position of a joint's spring."""
        stiffness = self.compiled.jnt_stiffness[self.compiled.dof_jntid[indexed.dofs.start]]
        return float(stiffness), float(self.compiled.qpos_spring[indexed.positions.start])

    def walk(self, drivers: Sequence[str], values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the other joints' positions for each row of the drivers' values, until the loops no longer close.

        The rows must start at rest and be near each other, so that the linkage stays on the branch of the file's pose.
        """
        model = self.compiled
        by_name = dict(zip(self.names, self.joints, strict=True))
        passive = [indexed for name, indexed in by_name.items() if name not in drivers]
        driven = [by_name[name].positions.start for name in drivers]
        data = mujoco.MjData(model)
        qpos = self._rest_qpos.copy()
        change = np.zeros(model.nv)
        for count, row in enumerate(values):
            guess = qpos.copy()
            if count > 1:  # The guess extrapolates from the two rows before.
                mujoco.mj_integratePos(model, guess, change, 1.0)
            guess[driven] = row
            closed = self._close_loops(data, guess.copy(), passive)
            if closed is None or (count and abs(closed - guess).max() > _BRANCH_JUMP):
                return
            mujoco.mj_differentiatePos(model, change, 1.0, qpos, closed)
            qpos = closed
            yield np.concatenate([qpos[indexed.positions] for indexed in passive])

    def _close_loops(self, data: mujoco.MjData, qpos: np.ndarray, passive: list[IndexedJoint]) -> np.ndarray | None:
        """Move the passive joints in `qpos` by damped Gauss-Newton steps. Return it if the loops close, or else None.

        Any freedom that the loops leave goes to relaxing the joints' springs, as far as the limits allow.
        """
        by_dof = [indexed for indexed in passive for _ in indexed.dofs]
        qpos_indices = [indexed.positions.start for indexed in by_dof]
        dofs = [dof for indexed in passive for dof in indexed.dofs]
        low, high = np.array([indexed.joint.limits if indexed.joint.nq == 1 else UNBOUNDED for indexed in by_dof]).T
        springs = [self._spring(indexed) if indexed.joint.nq == 1 else (0, 0) for indexed in by_dof]
        stiffness, spring_rest = np.array(springs).T
        stiffness = stiffness / (stiffness.max() or 1.0)
        change = np.zeros(self.compiled.nv)
        for iteration in range(_STEPS_WITH_SPRINGS + _STEPS_WITHOUT_SPRINGS):
            residual, jacobian, max_residual = self._linearised(data, qpos, passive)
            q = qpos[qpos_indices]
            violation = q - q.clip(low, high)
            limit_weights = np.where(violation != 0, _LIMIT_WEIGHT, 0.0)
            spring_weights = np.sqrt(stiffness) if iteration < _STEPS_WITH_SPRINGS else np.zeros(len(q))
            damping_weights = np.full(len(q), _DAMPING_WEIGHT)
            diagonals = map(np.diag, (limit_weights, spring_weights, damping_weights))
            matrix = np.vstack([_CLOSURE_WEIGHT * jacobian, *diagonals])
            spring_errors = spring_weights * (q - spring_rest)
            errors = np.r_[_CLOSURE_WEIGHT * residual, limit_weights * violation, spring_errors, np.zeros(len(q))]
            step = -np.linalg.lstsq(matrix, errors)[0]
            if abs(step).max() < 1e-8:
                break
            change[dofs] = step
            mujoco.mj_integratePos(self.compiled, qpos, change, min(1.0, _MAX_STEP * 0.9**iteration / abs(step).max()))
        return qpos if max_residual < _CLOSURE_TOLERANCE else None

    def _linearised(
        self, data: mujoco.MjData, qpos: np.ndarray, moving: Sequence[IndexedJoint]
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the independent residuals, their Jacobian by the `moving` joints, and the greatest residual of all."""
        model = self.compiled
        by_name = {indexed.joint.name: indexed for indexed in self.tree.joints}
        data.qpos = qpos
        ratios = np.eye(model.nv)  # Each row is the qvel of one degree of freedom at unit speed, with its mimics.
        for indexed in self.tree.joints:
            if mimic := indexed.joint.mimic:
                leader = by_name[mimic.leader]
                data.qpos[indexed.positions] = mimic.multiplier * qpos[leader.positions] + mimic.offset
                ratios[leader.dofs.start, indexed.dofs.start] = mimic.multiplier
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeConstraint):
            stage(model, data)
        rows = np.flatnonzero(np.isin(data.efc_id[: data.ne], self.equalities))
        columns = np.zeros((sum(indexed.joint.nv for indexed in moving), data.nefc))
        for column, dof in zip(columns, (dof for indexed in moving for dof in indexed.dofs), strict=True):
            mujoco.mj_mulJacVec(model, data, column, ratios[dof])
        residual = data.efc_pos[rows]
        jacobian = columns[:, rows].T
        axes, singular_values, _ = np.linalg.svd(jacobian, full_matrices=False)
        independent = axes[:, singular_values > _RANK_TOLERANCE * singular_values.max(initial=0.0)].T
        return independent @ residual, independent @ jacobian, float(abs(residual).max(initial=0.0))

    def solve(self, given: Mapping[str, float]) -> dict[str, np.ndarray] | None:
        """Return the other joints' positions when some are given, or None if the loops open on the way there."""
        values = np.linspace([self.rest_position(name) for name in given], list(given.values()), 33)
        rows = list(self.walk(list(given), values))
        if len(rows) < len(values):
            return None
        sizes = {
            name: indexed.joint.nq for name, indexed in zip(self.names, self.joints, strict=True) if name not in given
        }
        return dict(zip(sizes, np.split(rows[-1], np.cumsum(list(sizes.values()))[:-1]), strict=True))


def linkages_of(model: mujoco.MjModel, tree: KinematicTree) -> tuple[Linkage, ...]:
    """Return the linkages of the active equalities. Loops that share a passive joint are one linkage."""
    disabling_flags = int(mujoco.mjtDisableBit.mjDSBL_EQUALITY) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    if model.opt.disableflags & disabling_flags:
        return ()
    indices = {indexed.joint.name: k for k, indexed in enumerate(tree.joints)}
    leaders = [
        indices[indexed.joint.mimic.leader] if indexed.joint.mimic else k for k, indexed in enumerate(tree.joints)
    ]
    actuated = {leaders[joint] for joint in _actuated_joints(model)}
    groups: list[tuple[list[int], set[int]]] = []  # Each has the equalities and the joints of one linkage.
    for equality in np.flatnonzero(model.eq_active0).tolist():
        equalities = [equality]
        joints = {leaders[joint] for joint in _loop_joints(model, tree, equality)}
        if len(joints) < 2:
            continue
        passive = joints - actuated
        for other_equalities, other_joints in list(groups):
            if other_joints & passive:
                groups.remove((other_equalities, other_joints))
                equalities = other_equalities + equalities
                joints = other_joints | joints
        groups.append((equalities, joints))
    names = frozenset(tree.joints[k].joint.name for k in actuated)
    return tuple(
        Linkage(model, tree, tuple(equalities), tuple(tree.joints[k] for k in sorted(joints)), names)
        for equalities, joints in groups
    )


def _joined_bodies(model: mujoco.MjModel, equality: int) -> list[int]:
    """Return the two bodies of a connect or a weld, or no bodies for any other equality."""
    if mujoco.mjtEq(model.eq_type[equality]) not in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
        return []
    ends = [int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])]
    return model.site_bodyid[ends].tolist() if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE) else ends


def _loop_joints(model: mujoco.MjModel, tree: KinematicTree, equality: int) -> list[int]:
    """Return the joints that an equality constrains.

    An equality to a mocap or a free body gives none, since it belongs to a scene and not to a mechanism.
    """
    kind = mujoco.mjtEq(model.eq_type[equality])
    ends = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
    if bodies := _joined_bodies(model, equality):
        joints = model.dof_jntid[list(set(tree.chains[bodies[0]]) ^ set(tree.chains[bodies[1]]))].tolist()
        has_mocap_end = (model.body_mocapid[model.body_rootid[bodies]] >= 0).any()
        return [] if has_mocap_end or any(tree.joints[k].joint.kind == "free" for k in joints) else joints
    if kind == mujoco.mjtEq.mjEQ_JOINT and ends[1] >= 0:
        return [int(end) for end in ends]
    if kind == mujoco.mjtEq.mjEQ_TENDON:
        tendons = [_tendon_joints(model, end) for end in ends if end >= 0]
        return list(itertools.chain(*tendons)) if all(tendons) else []
    return []


def _tendon_joints(model: mujoco.MjModel, tendon: int) -> list[int]:
    """Return the joints of a fixed tendon. A spatial tendon has none."""
    wraps = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    return [int(model.wrap_objid[k]) for k in wraps if model.wrap_type[k] == int(mujoco.mjtWrap.mjWRAP_JOINT)]


def _actuated_joints(model: mujoco.MjModel) -> Iterator[int]:
    """Yield the joints that actuators drive, directly or through a fixed tendon."""
    for kind, target in zip(map(mujoco.mjtTrn, model.actuator_trntype), model.actuator_trnid[:, 0], strict=True):
        if kind in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            yield int(target)
        elif kind == mujoco.mjtTrn.mjTRN_TENDON:
            yield from _tendon_joints(model, target)

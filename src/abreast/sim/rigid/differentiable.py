"""`ab.Dynamics`: a model's dynamics without contacts or limits, as functions that can be differentiated."""

from collections.abc import Callable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.model import Model, require_model
from abreast.sim.rigid.constraints.costs import Block
from abreast.sim.rigid.constraints.sparse_rows import equality_blocks
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion, rate_of
from abreast.sim.rigid.smooth import Smooth, smooth
from abreast.sim.rigid.state import Parameters


class Dynamics:
    """All of a model's physics but contacts, limits and dry friction. Equalities hold as softly as in `Sim`.

    Each method takes arrays with or without a first axis of rows, PyTorch tensors, or traced lists inside a kernel.
    """

    def __init__(
        self, model: Model, device: str | K.Device = "cpu", threads: int | None = None, dtype: Any = "float32"
    ) -> None:
        self.model, self.device = require_model("Dynamics", model), K.get_device(device, threads)
        self._mechanism, self._dtype = Mechanism(model), dtype
        mj = self._mechanism.mujoco
        self._lengths = {"qpos": mj.nq, "qvel": mj.nv, "qacc": mj.nv, "force": mj.nv, "ctrl": mj.nu, "act": mj.na}
        self._functions: dict[str, K.Rowwise] = {}

    def forward(self, qpos: Any, qvel: Any, ctrl: Any = None, act: Any = None, force: Any = None) -> Any:
        """The acceleration. `force` is on the joints. What is left out is zero."""
        return self._call(self._forward, qpos=qpos, qvel=qvel, ctrl=ctrl, act=act, force=force)

    def inverse(self, qpos: Any, qvel: Any, qacc: Any) -> Any:
        """The joint forces that the actuators would have to supply for that acceleration."""
        return self._call(self._inverse, qpos=qpos, qvel=qvel, qacc=qacc)

    def mass_matrix(self, qpos: Any) -> Any:
        """(rows, nv, nv), of the tree. As in MuJoCo, equalities are forces and add no inertia."""
        found, nv = self._call(self._mass_matrix, qpos=qpos), self.model.nv
        return found if isinstance(found, list) else found.reshape((*found.shape[:-1], nv, nv))

    def _call(self, function: Callable[..., Any], **given: Any) -> Any:
        lengths = {name: self._lengths[name] for name in given}
        inputs = [[0.0] * lengths[name] if own is None else own for name, own in given.items()]
        if any(isinstance(own, K.Value) for own in leaves(inputs)):
            for (name, length), own in zip(lengths.items(), inputs, strict=True):
                if len(own) != length:
                    raise AbreastError(f"{name} needs {length} numbers, not {len(own)}.")
            return function(*map(list, inputs))
        if function.__name__ not in self._functions:
            self._functions[function.__name__] = K.Rowwise(function, lengths, self.device, self._dtype)
        return self._functions[function.__name__](*inputs)

    def _smooth(self, motion: Motion, ctrl: Any = None, act: Any = None) -> Smooth:
        mechanism, mj = self._mechanism, self._mechanism.mujoco
        return smooth(mechanism, Parameters(mechanism, None), motion, ctrl or [0.0] * mj.nu, act or [0.0] * mj.na, 0.0)

    def _equalities(self, motion: Motion, found: Smooth) -> list[Block]:
        mechanism = self._mechanism
        if not mechanism.enabled("constraint"):
            return []
        rows = equality_blocks(mechanism, Parameters(mechanism, None), motion, found.bias_accelerations, found.tendons)
        return [block for block, _ in rows]

    def _forward(self, qpos: Any, qvel: Any, ctrl: Any, act: Any, force: Any) -> list[Scalar]:
        """An equality's force is linear in the acceleration, so (M + Jᵀ D J) qacc = forces + Jᵀ D reference."""
        motion = Motion(self._mechanism.tree, qpos, qvel)
        found = self._smooth(motion, ctrl, act)
        hessian, forces = found.mass, [a + b for a, b in zip(found.forces, force, strict=True)]
        for row in self._equalities(motion, found):
            entries = row.jacobian.items()
            hessian = hessian.plus({(i, j): row.weight * a * b for i, a in entries for j, b in entries if j <= i})
            for dof, entry in entries:
                forces[dof] = forces[dof] + row.weight * entry * row.references[0]
        return hessian.factor().solve(forces)

    def _inverse(self, qpos: Any, qvel: Any, qacc: Any) -> list[Scalar]:
        motion = Motion(self._mechanism.tree, qpos, qvel)
        found = self._smooth(motion)
        others = zip(found.actuation.joint_forces, found.forces, strict=True)
        forces = found.mass.times(qacc, [actuated - total for actuated, total in others])
        for row in self._equalities(motion, found):
            held = row.weight * (row.references[0] - rate_of(row.jacobian, qacc))
            for dof, entry in row.jacobian.items():
                forces[dof] = forces[dof] - entry * held
        return forces

    def _mass_matrix(self, qpos: Any) -> list[list[Scalar]]:
        mass = self._smooth(Motion(self._mechanism.tree, qpos, [0.0] * self.model.nv)).mass
        return [mass.times(unit) for unit in np.eye(self.model.nv).tolist()]

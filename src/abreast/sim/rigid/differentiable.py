"""`ab.Dynamics`: a model's dynamics without contacts or limits, as functions that can be differentiated."""

from collections.abc import Callable
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.model import Model, require_model
from abreast.sim.actuators.actuation import ModelActuators
from abreast.sim.actuators.commands import VehicleCommands
from abreast.sim.actuators.vehicle_actuators import actuator_laws
from abreast.sim.rigid.builtin_components import builtin_components
from abreast.sim.rigid.component_list import ComponentList
from abreast.sim.rigid.components import ComponentView
from abreast.sim.rigid.constraints.costs import RowBlock
from abreast.sim.rigid.constraints.equalities import equality_blocks
from abreast.sim.rigid.fleet import Fleet
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Motion, rate_of
from abreast.sim.rigid.smooth import SmoothDynamics, smooth_dynamics
from abreast.sim.rigid.unsupported import refusal, unsupported
from abreast.sim.state import Parameters


class Dynamics:
    """All of a model's physics but contacts, limits and dry friction. Equalities hold as softly as in `Sim`.

    Each method takes arrays with or without a first axis of rows, PyTorch tensors, or traced lists inside a kernel.
    """

    def __init__(
        self, model: Model, device: str | K.Device = "cpu", threads: int | None = None, dtype: Any = "float32"
    ) -> None:
        self.model = require_model("Dynamics", model)
        self.device = K.get_device(device, threads)
        self._dtype = dtype
        self._model = rigid = RigidModel(model)
        mj = rigid.mujoco
        if problems := list(unsupported(mj)):
            raise refusal(model.name, problems)
        fleet = Fleet(rigid)
        commands = VehicleCommands(rigid, fleet, None, model.actuator_names)
        actuators = ModelActuators(rigid, actuator_laws(rigid, fleet), commands, delayed=False)
        self._components = ComponentList(builtin_components(rigid, fleet, actuators))
        self._lengths = {"qpos": mj.nq, "qvel": mj.nv, "qacc": mj.nv, "force": mj.nv, "ctrl": mj.nu, "act": mj.na}
        self._functions: dict[str, K.Rowwise] = {}

    def forward(self, qpos: Any, qvel: Any, ctrl: Any = None, act: Any = None, force: Any = None) -> Any:
        """Return the acceleration. `force` acts on the joints. An input that is left out is zero."""
        return self._call(self._forward, qpos=qpos, qvel=qvel, ctrl=ctrl, act=act, force=force)

    def inverse(self, qpos: Any, qvel: Any, qacc: Any) -> Any:
        """Return the joint forces that the actuators would have to supply for that acceleration."""
        return self._call(self._inverse, qpos=qpos, qvel=qvel, qacc=qacc)

    def mass_matrix(self, qpos: Any) -> Any:
        """Return the tree's mass matrix, of shape (rows, nv, nv). As in MuJoCo, equalities add no inertia."""
        nv = self.model.nv
        matrix = self._call(self._mass_matrix, qpos=qpos)
        return matrix if isinstance(matrix, list) else matrix.reshape((*matrix.shape[:-1], nv, nv))

    def _call(self, function: Callable[..., Any], **given: Any) -> Any:
        """Trace `function` if any input is traced. Otherwise run it as a kernel over the inputs' rows."""
        lengths = {name: self._lengths[name] for name in given}
        inputs = [[0.0] * lengths[name] if values is None else values for name, values in given.items()]
        if any(isinstance(values, K.Value) for values in leaves(inputs)):
            for (name, length), values in zip(lengths.items(), inputs, strict=True):
                if len(values) != length:
                    raise AbreastError(f"{name} needs {length} numbers, not {len(values)}.")
            return function(*map(list, inputs))
        if function.__name__ not in self._functions:
            self._functions[function.__name__] = K.Rowwise(function, lengths, self.device, self._dtype)
        return self._functions[function.__name__](*inputs)

    def _smooth(self, motion: Motion, ctrl: Any = None, act: Any = None) -> SmoothDynamics:
        mj = self._model.mujoco
        view = ComponentView(self._model, None, motion, act or [0.0] * mj.na)
        return smooth_dynamics(view, self._components, ctrl or [0.0] * mj.nu)

    def _equalities(self, motion: Motion, smooth: SmoothDynamics) -> list[RowBlock]:
        model = self._model
        if not model.enabled("constraint"):
            return []
        rows = equality_blocks(model, Parameters(model, None), motion, smooth.bias_accelerations, smooth.tendons)
        return [block for block, _ in rows]

    def _forward(self, qpos: Any, qvel: Any, ctrl: Any, act: Any, force: Any) -> list[Scalar]:
        """An equality's force is linear in the acceleration, so (M + Jᵀ D J) qacc = forces + Jᵀ D reference."""
        motion = Motion(self._model.tree, qpos, qvel)
        smooth = self._smooth(motion, ctrl, act)
        hessian = smooth.mass
        forces = [a + b for a, b in zip(smooth.forces, force, strict=True)]
        for row in self._equalities(motion, smooth):
            entries = row.jacobian.items()
            hessian = hessian.plus({(i, j): row.weight * a * b for i, a in entries for j, b in entries if j <= i})
            for dof, entry in entries:
                forces[dof] = forces[dof] + row.weight * entry * row.aref[0]
        return hessian.factor().solve(forces)

    def _inverse(self, qpos: Any, qvel: Any, qacc: Any) -> list[Scalar]:
        motion = Motion(self._model.tree, qpos, qvel)
        smooth = self._smooth(motion)
        others = zip(smooth.actuation.joint_forces, smooth.forces, strict=True)
        forces = smooth.mass.times(qacc, [actuated - total for actuated, total in others])
        for row in self._equalities(motion, smooth):
            row_force = row.weight * (row.aref[0] - rate_of(row.jacobian, qacc))
            for dof, entry in row.jacobian.items():
                forces[dof] = forces[dof] - entry * row_force
        return forces

    def _mass_matrix(self, qpos: Any) -> list[list[Scalar]]:
        mass = self._smooth(Motion(self._model.tree, qpos, [0.0] * self.model.nv)).mass
        return [mass.times(unit) for unit in np.eye(self.model.nv).tolist()]

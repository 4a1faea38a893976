"""`ab.Dynamics`: a model's dynamics without constraints, as functions that can be differentiated."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast import kernel as K
from abreast.errors import AbreastError, AbreastWarning
from abreast.kernel import Scalar
from abreast.kernel.structure import leaves
from abreast.model.model import Model, require_model
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Motion
from abreast.sim.smooth import Smooth, smooth
from abreast.sim.state import Parameters


class Dynamics:
    """All of a model's physics but its constraints: contacts, limits, dry friction and equalities.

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
        if mj.eq_active0.any():
            message = f"Dynamics leaves out the equalities of {model.name!r}, so what they tie together moves freely."
            warnings.warn(message, AbreastWarning, stacklevel=2)

    def forward(self, qpos: Any, qvel: Any, ctrl: Any = None, act: Any = None, force: Any = None) -> Any:
        """The acceleration, which is MuJoCo's `qacc_smooth`. `force` is on the joints. What is left out is zero."""
        return self._call(self._forward, qpos=qpos, qvel=qvel, ctrl=ctrl, act=act, force=force)

    def inverse(self, qpos: Any, qvel: Any, qacc: Any) -> Any:
        """The joint forces that the actuators would have to supply for that acceleration."""
        return self._call(self._inverse, qpos=qpos, qvel=qvel, qacc=qacc)

    def mass_matrix(self, qpos: Any) -> Any:
        """(rows, nv, nv)"""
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

    def _smooth(self, qpos: Sequence[Scalar], qvel: Sequence[Scalar], ctrl: Any = None, act: Any = None) -> Smooth:
        mechanism, mj = self._mechanism, self._mechanism.mujoco
        motion = Motion(mechanism.tree, qpos, qvel)
        return smooth(mechanism, Parameters(mechanism, None), motion, ctrl or [0.0] * mj.nu, act or [0.0] * mj.na, 0.0)

    def _forward(self, qpos: Any, qvel: Any, ctrl: Any, act: Any, force: Any) -> list[Scalar]:
        found = self._smooth(qpos, qvel, ctrl, act)
        return found.mass.factor().solve([a + b for a, b in zip(found.forces, force, strict=True)])

    def _inverse(self, qpos: Any, qvel: Any, qacc: Any) -> list[Scalar]:
        found = self._smooth(qpos, qvel)
        others = zip(found.actuation.joint_forces, found.forces, strict=True)
        return found.mass.times(qacc, [actuated - total for actuated, total in others])

    def _mass_matrix(self, qpos: Any) -> list[list[Scalar]]:
        mass = self._smooth(qpos, [0.0] * self.model.nv).mass
        return [mass.times(unit) for unit in np.eye(self.model.nv).tolist()]

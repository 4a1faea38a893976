"""A task's physics done by MuJoCo itself, to check that a policy carries over."""

import copy
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.robots.extensions import extended_kinds
from abreast.model.scenes.objects import is_marker
from abreast.sim.physics import Physics
from abreast.sim.rigid.constraints.invweight import INERTIAL_PARAMETERS
from abreast.sim.rigid.physics import RigidPhysics
from abreast.sim.state import State

_CARRIED = ("time", "qpos", "qvel", "act", "qacc_warmstart")
_APPLIED = ("qfrc_applied", "xfrc_applied", "eq_active")


class MujocoEngine:
    """Reads and writes the same arrays as abreast's own step, so the task's terms cannot tell the difference."""

    def __init__(self, physics: Physics, state: State) -> None:
        if not isinstance(physics, RigidPhysics):
            raise AbreastError(f'MuJoCo cannot simulate {physics!r}. Leave engine="mujoco" out.')
        mj = physics.rigid_model.mujoco
        lacking = extended_kinds(mj) | {"gust"} & set(state.params) | set(physics.components)
        if any(name.startswith("measured/") for name in state.arrays):
            lacking.add("IMU")
        if lacking:
            raise AbreastError(
                f'MuJoCo has no model of this task\'s {", ".join(sorted(lacking))}. Leave engine="mujoco" out.'
            )
        self._state, self._rows = state, {geom: row for row, geom in enumerate(physics.collision.geoms)}
        self._nominal = mj
        self._models = [copy.copy(mj) for _ in range(state.qpos.worlds)]
        markers = [geom for geom in range(mj.ngeom) if is_marker(mj, geom)]
        for model in self._models:
            model.geom_rgba[markers, 3] = 0.0  # Rangefinders pass through what has no opacity.
            model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)  # A failure must show.
        self._data = mujoco.MjData(mj)
        self._fresh_history = self._data.history.copy()
        self._histories = np.tile(self._fresh_history, (len(self._models), 1))
        self._in_models = {name: batch.array.copy() for name, batch in state.params.items() if name not in _APPLIED}

    def advance(self, steps: int) -> None:
        state, data = self._state, self._data
        self._update_models()
        inputs = {name: getattr(state, name).array for name in (*_CARRIED, "ctrl", "mocap_pos", "mocap_quat")}
        inputs |= {name: batch.array for name, batch in state.params.items() if name in _APPLIED}
        outputs = {name: getattr(state, name).array for name in (*_CARRIED, "sensordata", "actuator_force")}
        forces, wrench = state.geom_force.array, np.empty(6)
        forces[...] = 0.0
        for world, model in enumerate(self._models):
            for name, array in inputs.items():
                setattr(data, name, array[world])
            data.history = self._histories[world] if data.time else self._fresh_history
            mujoco.mj_step(model, data, steps)
            self._histories[world] = data.history
            for name, array in outputs.items():
                array[world] = getattr(data, name)
            for k, ((first, second), frame) in enumerate(
                zip(data.contact.geom.tolist(), data.contact.frame, strict=True)
            ):
                mujoco.mj_contactForce(model, data, k, wrench)
                force = wrench[:3] @ frame.reshape(3, 3)
                forces[world, self._rows[first]] -= force
                forces[world, self._rows[second]] += force

    def _update_models(self) -> None:
        changed: set[int] = set()
        for name, old in self._in_models.items():
            new = self._state.params[name].array
            for world in np.flatnonzero((new != old).reshape(len(new), -1).any(axis=1)).tolist():
                model = self._models[world]
                getattr(model.opt if name in ("gravity", "wind") else model, name)[:] = old[world] = new[world]
                changed |= {world} if name in INERTIAL_PARAMETERS else set()
                if name == "geom_size":
                    _loosen_bounds(model, self._nominal)
        for world in changed:
            try:
                mujoco.mj_setConst(self._models[world], self._data)
            except mujoco.FatalError as error:
                raise AbreastError(f'MuJoCo refuses the parameters: {error}. Give that body simple="false".') from None


def _loosen_bounds(model: Any, nominal: Any) -> None:
    """MuJoCo culls pairs by bounds that do not follow the sizes."""
    scales = (model.geom_size.clip(1e-9) / nominal.geom_size.clip(1e-9)).max(axis=1)
    if (abs(model.geom_size - nominal.geom_size)[nominal.geom_dataid >= 0] > 1e-6).any():
        raise AbreastError('MuJoCo cannot scale a mesh by geom_size. Leave engine="mujoco" out.')
    model.geom_rbound[:], model.geom_aabb[:] = nominal.geom_rbound * scales, nominal.geom_aabb * scales[:, None]
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)

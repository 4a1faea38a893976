"""Compensated summation (Kahan 1965) for the coordinates that can go far from zero.

At 100 m, float32's numbers are 8 µm apart, so a step of 2 µm would be rounded away every time. What rounding takes is
therefore carried over to the next step. It is kept beside the sum that it belongs to, and dropped if anything has
written another value there since.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import State

# Below these norms, a step rounds too little to be worth the work.
_FAR = {"qpos": 2.0, "qvel": 16.0, "act": 2.0}
_SHORT_RANGE = 4.0  # A joint that is limited to within this of zero is never far, nor fast for long.
_SHORT_STEP = 1e-3  # A shorter step moves less, so both limits shrink in proportion.


class CompensatedCoordinate(NamedTuple):
    column: int  # in its array of the state
    rate: int  # the place of its time derivative
    row: int  # in the field `carry`


def _scale(model: RigidModel) -> float:
    return min(1.0, model.timestep / _SHORT_STEP)


def compensated_coordinates(model: RigidModel) -> dict[str, list[CompensatedCoordinate]]:
    """Return the coordinates of `qpos`, `qvel` and `act` that no range keeps near zero."""
    mj = model.mujoco
    places: dict[str, list[tuple[int, int]]] = {name: [] for name in _FAR}
    for placed in model.tree.joints:
        if max(map(abs, placed.joint.limits)) > _SHORT_RANGE * _scale(model):
            straight = placed.joint.nq % 4  # how many of the coordinates are not a quaternion's
            places["qpos"] += [(placed.positions.start + k, placed.dofs[k]) for k in range(straight)]
            places["qvel"] += [(dof, dof) for dof in placed.dofs]
    integrating = np.flatnonzero(mj.actuator_dyntype == int(mujoco.mjtDyn.mjDYN_INTEGRATOR))
    places["act"] = [(place, place) for place in mj.actuator_actadr[integrating].tolist()]
    rows = iter(range(sum(map(len, places.values()))))
    return {name: [CompensatedCoordinate(*place, next(rows)) for place in group] for name, group in places.items()}


def compensate(
    model: RigidModel,
    state: State,
    before: Mapping[str, Sequence[Scalar]],
    after: Mapping[str, Sequence[Scalar]],
    rates: Mapping[str, Sequence[Scalar]],
) -> None:
    """Correct the state, in which a step has just turned `before` into `after` at those `rates`."""
    i = K.index()
    h = model.timestep
    for name, coordinates in compensated_coordinates(model).items():
        if not coordinates:
            continue
        far = sum(before[name][c.column] ** 2 for c in coordinates) > (_FAR[name] * _scale(model)) ** 2
        # The lanes are chosen by hand. Under `when(far)` these would be masked stores, which are slow with AVX2.
        with K.when(K.any_lane(far)):
            for column, rate, row in coordinates:
                old, plain = before[name][column], after[name][column]
                last_sum, carried = state.carry[i, row]
                change = h * rates[name][rate] + K.where(old == last_sum, carried, 0.0)
                new = old + change
                lost = change - (new - old)
                if name == "act":  # Its range may have stopped it.
                    free = plain == old + h * rates[name][rate]
                    new, lost = K.where(free, new, plain), K.where(free, lost, 0.0)
                state.arrays[name][i, column] = K.where(far, new, plain)
                state.carry[i, row] = K.where(far, new, last_sum), K.where(far, lost, carried)

"""From a wanted force and torque to each rotor's thrust, within its limits."""

import functools
import math

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, dot, tidy
from abreast.kernel import Scalar

_TILT, _YAW, _SIDEWAYS, _LIFT = [0, 1], [2], [3, 4], [5]  # places in a wrench
_UNBALANCED = "These rotors cannot balance each other within their limits. Check their places and spins."
_USED = 0.7  # the share of a rotor's range that a steady push may take


class Allocator:
    """`matrix` has a wrench for a newton of each rotor. By default, it is fully actuated if it can be."""

    def __init__(self, matrix: np.ndarray, low: np.ndarray, high: np.ndarray, fully_actuated: bool | None) -> None:
        scaled = matrix / np.repeat([np.linalg.norm(matrix[:3]) + 1e-300, np.linalg.norm(matrix[3:])], 3)[:, None]
        able = bool(np.linalg.matrix_rank(scaled, 1e-3) == 6)
        if fully_actuated and not able:
            raise AbreastError("These rotors cannot push sideways without turning. Leave fully_actuated out.")
        self.fully_actuated = able if fully_actuated is None else fully_actuated
        self._parts = [_TILT, _LIFT, _SIDEWAYS, _YAW] if self.fully_actuated else [_TILT, _LIFT, _YAW]
        rows = sorted(row for part in self._parts for row in part)
        if not self.fully_actuated:  # A rotor that hardly lifts, such as a pusher, stays idle.
            matrix, scaled = (own * (abs(matrix[5]) > 0.2) for own in (matrix, scaled))
        if np.linalg.matrix_rank(scaled[rows], 1e-3) < len(rows):
            raise AbreastError(
                "These rotors cannot set thrust and three torques independently. Check their places and spins, "
                "or command them directly."
            )
        self._inverse = np.zeros(matrix.T.shape)
        self._inverse[:, rows] = np.linalg.pinv(matrix[rows])
        self._inverse[abs(self._inverse) < 1e-9 * abs(self._inverse).max(0)] = 0.0
        self._low, self._high = low.tolist(), high.tolist()
        lifting = matrix[3:] @ self._inverse[:, 5]
        self.axis = Vec3(*map(tidy, lifting / np.linalg.norm(lifting)))  # of its force, when only lift is asked for
        if self.fully_actuated:
            self._anchor = _most_room(matrix[[row for row in rows if row != 5]], low, high)
        else:
            self._anchor = _middle_lift(self._inverse[:, 5], low, high)
        self._anchor_lift = float(matrix[5] @ self._anchor)

    def widest_push(self, weight: float) -> float:
        """The greatest angle from z at which it can push with `weight`, every way round and with room to steer."""
        angles, around = np.meshgrid(np.radians(range(181)), np.radians(range(0, 360, 10)))
        forces = weight * np.stack(
            [np.sin(angles) * np.cos(around), np.sin(angles) * np.sin(around), np.cos(angles)], -1
        )
        thrusts = self._anchor + (forces - [0, 0, self._anchor_lift]) @ self._inverse[:, 3:].T / _USED
        fits = ((thrusts >= self._low) & (thrusts <= self._high)).all(axis=(0, 2))
        return math.pi if fits.all() else math.radians(max(int(fits.argmin()) - 1, 0))

    def thrusts(self, wrench: Spatial) -> list[Scalar]:
        """From the thrusts with the most room, each part adds as much of itself as still fits, in order of urgency."""
        wanted, thrusts = [*wrench.flat[:5], wrench.linear.z - self._anchor_lift], self._anchor.tolist()
        for part in self._parts:
            changes = [dot(row, [wanted[k] for k in part]) for row in self._inverse[:, part].tolist()]
            rooms = [
                K.clip(K.where(change > 0, high - thrust, thrust - low), 0.0) / (abs(change) + 1e-20)
                for change, thrust, low, high in zip(changes, thrusts, self._low, self._high, strict=True)
                if isinstance(change, K.Value) or change
            ]
            share = functools.reduce(lambda least, room: K.clip(least, high=room), rooms, 1.0)
            thrusts = [thrust + share * change for thrust, change in zip(thrusts, changes, strict=True)]
        return thrusts


def _most_room(balanced: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The thrusts nearest to the middle of their ranges that give nothing but lift."""
    middle = (low + high) / 2
    anchor = middle - np.linalg.pinv(balanced) @ balanced @ middle
    if ((anchor <= low) | (anchor >= high)).any():
        raise AbreastError(_UNBALANCED)
    return anchor


def _middle_lift(shares: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Those shares of a lift that is halfway between the least and the greatest."""
    lifts = np.sort(np.array([low, high])[:, shares != 0] / shares[shares != 0], axis=0)
    if (least := lifts[0].max()) >= (most := lifts[1].min()) or most <= 0:
        raise AbreastError(_UNBALANCED)
    return shares * (least + most) / 2

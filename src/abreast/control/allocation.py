"""Control allocation: from a wanted force and torque to each rotor's thrust, within its limits."""

import math

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, dot, tidy
from abreast.kernel import Scalar

# The rows of a wrench, which has the torque first.
_TILT = [0, 1]
_YAW = [2]
_SIDEWAYS = [3, 4]
_LIFT = [5]
_UNBALANCED = "These rotors cannot balance each other within their limits. Check their places and spins."
_STEADY_SHARE = 0.7  # the share of a rotor's range that a steady force may take


class Allocator:
    """Allocates a wrench to rotors by the pseudo-inverse, and gives up its less urgent parts when they saturate.

    Args:
        matrix: (6, rotors): the wrench of one newton of each rotor's thrust.
        low, high: each rotor's least and greatest thrust.
        fully_actuated: whether to use sideways forces. By default they are used if the rotors can make them.

    Attributes:
        thrust_axis: the direction of the force when only lift is asked for, in the body's axes.
    """

    def __init__(self, matrix: np.ndarray, low: np.ndarray, high: np.ndarray, fully_actuated: bool | None) -> None:
        scaled = matrix / np.repeat([np.linalg.norm(matrix[:3]) + 1e-300, np.linalg.norm(matrix[3:])], 3)[:, None]
        has_full_rank = bool(np.linalg.matrix_rank(scaled, 1e-3) == 6)
        if fully_actuated and not has_full_rank:
            raise AbreastError("These rotors cannot push sideways without turning. Leave fully_actuated out.")
        self.fully_actuated = has_full_rank if fully_actuated is None else fully_actuated
        self._priorities = [_TILT, _LIFT, _SIDEWAYS, _YAW] if self.fully_actuated else [_TILT, _LIFT, _YAW]
        rows = sorted(row for part in self._priorities for row in part)
        if not self.fully_actuated:
            lifts = abs(matrix[5]) > 0.2  # A rotor that hardly lifts, such as a pusher, stays idle.
            matrix = matrix * lifts
            scaled = scaled * lifts
        if np.linalg.matrix_rank(scaled[rows], 1e-3) < len(rows):
            raise AbreastError(
                "These rotors cannot set thrust and three torques independently. Check their places and spins, "
                "or command them directly."
            )
        self._inverse = np.zeros(matrix.T.shape)
        self._inverse[:, rows] = np.linalg.pinv(matrix[rows])
        self._inverse[abs(self._inverse) < 1e-9 * abs(self._inverse).max(0)] = 0.0
        self._low = low.tolist()
        self._high = high.tolist()
        lift_force = matrix[3:] @ self._inverse[:, 5]
        self.thrust_axis = Vec3(*map(tidy, lift_force / np.linalg.norm(lift_force)))
        # Allocation starts from the trim: thrusts that give only lift, and are as far from their limits as they can be.
        if self.fully_actuated:
            self._trim = _central_trim(matrix[[row for row in rows if row != 5]], low, high)
        else:
            self._trim = _middle_lift_trim(self._inverse[:, 5], low, high)
        self._trim_lift = float(matrix[5] @ self._trim)

    def max_force_angle(self, magnitude: float) -> float:
        """Return the greatest angle from z at which a force that large can point, all round and with room to steer."""
        polar, azimuth = np.meshgrid(np.radians(range(181)), np.radians(range(0, 360, 10)))
        directions = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], -1)
        changes = magnitude * directions - [0, 0, self._trim_lift]
        thrusts = self._trim + changes @ self._inverse[:, 3:].T / _STEADY_SHARE
        fits = ((thrusts >= self._low) & (thrusts <= self._high)).all(axis=(0, 2))
        return math.pi if fits.all() else math.radians(max(int(fits.argmin()) - 1, 0))

    def thrusts(self, wrench: Spatial) -> list[Scalar]:
        """Return each rotor's thrust. In order of priority, each part of the wrench adds as much as still fits."""
        wanted = [*wrench.flat[:5], wrench.linear.z - self._trim_lift]
        thrusts = self._trim.tolist()
        for part in self._priorities:
            changes = [dot(row, [wanted[k] for k in part]) for row in self._inverse[:, part].tolist()]
            fitting_shares = [
                K.clip(K.where(change > 0, high - thrust, thrust - low), 0.0) / (K.absolute(change) + 1e-20)
                for change, thrust, low, high in zip(changes, thrusts, self._low, self._high, strict=True)
                if isinstance(change, K.Value) or change
            ]
            share: Scalar = 1.0
            for fitting_share in fitting_shares:
                share = K.clip(share, high=fitting_share)
            thrusts = [thrust + share * change for thrust, change in zip(thrusts, changes, strict=True)]
        return thrusts


def _central_trim(balanced: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the thrusts nearest to the middle of their ranges for which `balanced` @ thrusts is zero."""
    middle = (low + high) / 2
    trim = middle - np.linalg.pinv(balanced) @ balanced @ middle
    if ((trim <= low) | (trim >= high)).any():
        raise AbreastError(_UNBALANCED)
    return trim


def _middle_lift_trim(shares: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the thrusts for a lift halfway between the least and the greatest. `shares` are those for one newton."""
    lifts = np.sort(np.array([low, high])[:, shares != 0] / shares[shares != 0], axis=0)
    least, greatest = lifts[0].max(), lifts[1].min()
    if least >= greatest or greatest <= 0:
        raise AbreastError(_UNBALANCED)
    return shares * (least + greatest) / 2

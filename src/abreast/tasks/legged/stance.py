"""A legged robot's feet and standing pose, found from its shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.from_mujoco import mesh_of, solid_geoms
from abreast.model.tree import Tree

# The share of a leg's reach at which a robot stands: bent legs leave room to step.
_CROUCH_ON_TWO, _CROUCH_ON_MORE = 0.94, 0.74
_LINKAGE_WEIGHT = 100.0  # In a fitted pose, closed linkages count for far more than the feet's places.
_LEVEL = 0.15  # Feet are within this share of the robot's height from its lowest point.


class Sole(NamedTuple):
    """A foot's lowest point: a ball in its link's frame."""

    link: int
    centre: np.ndarray
    radius: float


class Stance:
    """Of a compiled model whose first joint is free, with the base upright at the origin.

    `driven` has the places of the joints with motors, among those after the first.
    """

    def __init__(self, model: Any, tree: Tree, driven: Sequence[int]) -> None:
        self._model, self._data, self._tree = model, mujoco.MjData(model), tree
        self._driven = list(driven)
        self.limits = np.array([placed.joint.limits for placed in tree.joints[1:]])
        solid = solid_geoms(model) & (model.body_weldid[model.geom_bodyid] > 0)
        self._geoms = np.flatnonzero(solid).tolist()

    def place(self, pose: Sequence[float] | np.ndarray) -> Any:
        self._data.qpos = [0, 0, 0, 1, 0, 0, 0, *pose]
        mujoco.mj_kinematics(self._model, self._data)
        return self._data

    def points(self, geom: int) -> tuple[np.ndarray, float]:
        """Points in the geom's frame, and a radius around them, whose hull is close to the geom's."""
        model, (x, y, z) = self._model, self._model.geom_size[geom]
        turns = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        match mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_"):
            case "SPHERE":
                return np.zeros((1, 3)), x
            case "CAPSULE":
                return np.array([[0, 0, -y], [0, 0, y]]), x
            case "CYLINDER":
                return np.array([[x * np.cos(t), x * np.sin(t), end] for t in turns for end in (-y, y)]), 0.0
            case "MESH":
                return mesh_of(model, model.geom_dataid[geom]).vertices, 0.0
        return np.array([[a, b, c] for a in (-x, x) for b in (-y, y) for c in (-z, z)]), 0.0

    def in_world(self, geom: int) -> tuple[np.ndarray, float]:
        points, radius = self.points(geom)
        return points @ self._data.geom_xmat[geom].reshape(3, 3).T + self._data.geom_xpos[geom], radius

    def bottom(self, geom: int) -> float:
        points, radius = self.in_world(geom)
        return float(points[:, 2].min() - radius)

    def geoms_of(self, link: int) -> list[int]:
        """The link's own, or else those of the links that are fixed to it."""
        owners, carriers = self._model.geom_bodyid, self._tree.carriers
        own = [geom for geom in self._geoms if owners[geom] == link]
        return own or [geom for geom in self._geoms if carriers[owners[geom]] == carriers[link]]

    def hip_height(self, foot: int) -> float:
        """Of the first joint of that foot's leg."""
        return float(self._data.xanchor[self._tree.chains[foot][6] - 5, 2])

    def feet(self, pose: Sequence[float] | np.ndarray) -> list[int]:
        """The lowest link of each limb that ends near the floor."""
        self.place(pose)
        tree = self._tree
        lowest: dict[tuple[int, ...], int] = {}
        for geom in sorted(self._geoms, key=self.bottom):
            chain = tree.chains[self._model.geom_bodyid[geom]]
            if len(chain) >= 8:  # A leg has two joints or more.
                lowest.setdefault(chain, geom)
        ends = [chain for chain in lowest if not any(other[: len(chain)] == chain != other for other in lowest)]
        top = min((self._data.xanchor[chain[6] - 5, 2] for chain in ends), default=0.0)
        depth = max((top - self.bottom(lowest[chain]) for chain in ends), default=0.0)
        geoms = [lowest[chain] for chain in ends if top - self.bottom(lowest[chain]) > (1 - _LEVEL) * depth]
        if len(geoms) < 2:
            raise AbreastError(
                "No two limbs with collision shapes end below the robot's base, so its feet are not known. "
                "Name them with --config.feet, and give a standing pose with --config.pose."
            )
        return sorted(int(self._model.geom_bodyid[geom]) for geom in geoms)

    def sole(self, link: int, pose: Sequence[float] | np.ndarray) -> Sole:
        data, geoms = self.place(pose), self.geoms_of(link)
        if not geoms:
            raise AbreastError(f"The foot {self._tree.links[link].name!r} has no collision shape. Give it one.")
        floor = min(map(self.bottom, geoms))
        shapes = [self.in_world(geom) for geom in geoms]
        low = np.concatenate([np.c_[p, np.full(len(p), r)][p[:, 2] - r < floor + 0.003] for p, r in shapes])
        radius = float(low[:, 3].max())
        centre = np.r_[(low[:, :2].min(0) + low[:, :2].max(0)) / 2, floor + radius]
        return Sole(link, (centre - data.xpos[link]) @ data.xmat[link].reshape(3, 3), radius)

    def positions(self, soles: list[Sole], pose: Sequence[float] | np.ndarray) -> np.ndarray:
        """Where the feet touch."""
        data = self.place(pose)
        return np.array([data.xpos[link] + data.xmat[link].reshape(3, 3) @ p - [0, 0, r] for link, p, r in soles])

    def crouch(self, feet: list[int]) -> np.ndarray:
        """From legs as straight as they go, lift the feet straight up. Flat feet stay flat."""
        from scipy.optimize import least_squares

        low, high = self.limits.T
        rest = np.clip(0.0, low, high)
        soles, legs = (
            [self.sole(foot, rest) for foot in feet],
            [np.array(self._tree.chains[foot][6:]) - 6 for foot in feet],
        )
        # A passive joint stays at rest, unless a linkage ties it to others.
        slack = self._linkage_errors(rest)
        tied = [
            k for k, step in enumerate(np.eye(len(rest))) if (self._linkage_errors(rest + 0.1 * step) != slack).any()
        ]
        moving = np.union1d(np.intersect1d(np.concatenate(legs), self._driven), tied).astype(int)
        flat = [foot for foot, leg in zip(feet, legs, strict=True) if len(leg) > 3]
        data = self.place(rest)
        hips = np.array(
            [data.xanchor[1 + leg[:3]].mean(0) if len(leg) > 3 else data.xanchor[1 + leg[0]] for leg in legs]
        )
        upward = data.xmat[flat, 6:].copy()

        def fitted(targets: np.ndarray, start: np.ndarray) -> np.ndarray:
            pose = rest.copy()

            def errors(angles: np.ndarray) -> np.ndarray:
                pose[moving] = angles
                missed = (self.positions(soles, pose) - targets) / reach
                return np.r_[
                    missed.ravel(),
                    (self._data.xmat[flat, 6:] - upward).ravel(),
                    0.01 * (angles - rest[moving]),
                    _LINKAGE_WEIGHT * self._linkage_errors(pose),
                ]

            bounds = low[moving], np.maximum(high, low + 1e-9)[moving]
            pose[moving] = least_squares(errors, np.clip(start[moving], *bounds), bounds=bounds).x
            return pose

        touching = self.positions(soles, rest)
        reach = np.linalg.norm(touching - hips, axis=1).mean()
        # Each foot goes below its hip, fore and aft, and stays as far out as the file has it.
        targets = np.c_[self._under_hips(legs, touching), touching[:, 1], hips[:, 2] - 1.2 * reach]
        straight = self.positions(soles, fitted(targets, rest))
        share = _CROUCH_ON_TWO if len(feet) == 2 else _CROUCH_ON_MORE
        targets[:, 2] = (hips[:, 2] - share * np.maximum(hips[:, 2] - straight[:, 2], reach)).mean()
        return fitted(targets, self._knees_bent(legs, rest, backward=len(feet) > 2))

    def _linkage_errors(self, pose: np.ndarray) -> np.ndarray:
        """How far each equality constraint is from holding."""
        if not self._model.neq:
            return np.zeros(0)
        model, data = self._model, self.place(pose)
        for stage in (mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeConstraint):
            stage(model, data)
        return data.efc_pos[: data.ne].copy()

    def _under_hips(self, legs: list[np.ndarray], touching: np.ndarray) -> np.ndarray:
        """The x of each leg's first joint that swings it forward."""
        data = self.place(np.clip(0.0, *self.limits.T))
        pitching = [[joint for joint in leg + 1 if abs(data.xaxis[joint, 1]) > 0.9] for leg in legs]
        return np.array(
            [data.xanchor[own[0], 0] if own else x for own, x in zip(pitching, touching[:, 0], strict=True)]
        )

    def _knees_bent(self, legs: list[np.ndarray], rest: np.ndarray, backward: bool) -> np.ndarray:
        """A straight leg could bend either way. Where the limits do not decide, this does."""
        data, start = self.place(rest), rest.copy()
        for leg in legs:
            pitching = [joint for joint in leg if abs(data.xaxis[joint + 1, 1]) > 0.9]
            if len(pitching) >= 2:
                (hip, knee), signs = pitching[:2], np.sign(data.xaxis[1:, 1])
                low, high = np.clip(self.limits[knee], -3.0, 3.0)
                bend = np.sign(low + high) * signs[knee] if abs(low + high) > 0.5 else -1.0 if backward else 1.0
                start[[hip, knee]] = np.array([-0.4, 0.8]) * bend * signs[[hip, knee]]
        return start

"""Finds a legged robot's feet and their soles from its collision shapes."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.from_mujoco import collidable_geoms, mesh_of
from abreast.model.kinematics.tree import KinematicTree

_CLOSING_STEPS = 12  # of Gauss-Newton, which turn the ball joints
_FOOT_TOLERANCE = 0.15  # A limb ends in a foot if it reaches to within this fraction of the longest limb's depth.


class Sole(NamedTuple):
    """The sphere that a foot stands on, with its centre in the link's frame. A flat foot's radius is zero."""

    link: int
    centre: np.ndarray
    radius: float


class LegGeometry:
    """The geometry of a floating robot whose base is upright at the origin, so that positions are in the base's frame.

    A pose has a position for each hinge and slide. Ball joints turn to close the linkages that they are in.
    A query that takes no pose uses the one that was last set.

    Attributes:
        joints: the hinges and slides. `joint_ids` has their indices in the model.
        limits: each joint's lower and upper limit.
        rest_pose: the pose that is nearest to zero within the limits.
    """

    def __init__(self, model: mujoco.MjModel, tree: KinematicTree) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self._tree = tree
        self.joint_ids = np.array([k for k, placed in enumerate(tree.joints) if placed.joint.nq == 1], int)
        self.joints = [tree.joints[k] for k in self.joint_ids]
        self._ball_dofs = [dof for placed in tree.joints if placed.joint.kind == "ball" for dof in placed.dofs]
        self.limits = np.array([placed.joint.limits for placed in self.joints]).reshape(-1, 2)
        self.rest_pose = np.clip(0.0, self.limits[:, 0], self.limits[:, 1])
        on_robot = model.body_weldid[model.geom_bodyid] > 0
        self._geoms = np.flatnonzero(collidable_geoms(model) & on_robot).tolist()

    def set_pose(self, pose: Sequence[float] | np.ndarray) -> mujoco.MjData:
        """Run forward kinematics, and return MuJoCo's data, which the next call overwrites."""
        model, data = self._model, self._data
        data.qpos = np.r_[0, 0, 0, 1, 0, 0, 0, model.qpos0[7:]]
        data.qpos[model.jnt_qposadr[self.joint_ids]] = pose
        for _ in range(_CLOSING_STEPS if self._ball_dofs and model.neq else 0):
            errors = self._equality_errors()
            jacobian = np.zeros((len(errors), model.nv))
            for dof in self._ball_dofs:
                column = np.zeros(data.nefc)
                mujoco.mj_mulJacVec(model, data, column, np.eye(model.nv)[dof])
                jacobian[:, dof] = column[: len(errors)]
            mujoco.mj_integratePos(model, data.qpos, np.linalg.lstsq(jacobian, -errors, rcond=1e-3)[0], 1.0)
        mujoco.mj_kinematics(model, data)
        return data

    def apparent_inertias(self, pose: Sequence[float], armatures: np.ndarray, driven: list[int]) -> np.ndarray:
        """Return the inertia that a torque on each driven joint meets while the robot floats, with those rotors added.

        The other joints are locked, as the linkages and the springs that hold them nearly do.
        """
        model, data = self._model, self.set_pose(pose)
        mujoco.mj_fwdPosition(model, data)
        mass = np.empty((model.nv, model.nv))
        for dof, unit in enumerate(np.eye(model.nv)):
            mujoco.mj_mulM(model, data, mass[dof], unit)
        dofs = model.jnt_dofadr[self.joint_ids]
        mass[dofs, dofs] += armatures
        free = np.r_[:6, dofs[driven]]
        return 1 / np.linalg.inv(mass[np.ix_(free, free)]).diagonal()[6:]

    def standing_torques(self, soles: list[Sole], pose: Sequence[float], weight: float) -> np.ndarray:
        """Return the size of the torque in each joint when the soles share a weight equally."""
        torques = np.zeros(len(self.joints))
        for sole, point in zip(soles, self.contact_points(soles, pose), strict=True):
            leg = self.leg_joints(sole.link)
            axes, anchors = self._data.xaxis[self.joint_ids[leg]], self._data.xanchor[self.joint_ids[leg]]
            torques[leg] += np.cross(axes, point - anchors)[:, 2] * weight / len(soles)
        return abs(torques)

    def leg_joints(self, link: int) -> np.ndarray:
        """Return the indices in a pose of the joints between the base and a link, from the base outward."""
        chain = self._tree.chains[link]
        return np.array([k for k, placed in enumerate(self.joints) if placed.dofs.start in chain], int)

    def hip_height(self, foot: int) -> float:
        """Return the height of the first joint of a foot's leg."""
        return float(self._data.xanchor[self.joint_ids[self.leg_joints(foot)[0]], 2])

    def geoms_of(self, link: int) -> list[int]:
        """Return a link's collision geoms. If it has none, return those of the links that are fixed to it."""
        geom_links = self._model.geom_bodyid
        rigid_groups = self._tree.weld_roots
        geoms = [geom for geom in self._geoms if geom_links[geom] == link]
        return geoms or [geom for geom in self._geoms if rigid_groups[geom_links[geom]] == rigid_groups[link]]

    def hull(self, geom: int) -> tuple[np.ndarray, float]:
        """Return points and a radius. The points' convex hull, grown by the radius, is close to the geom."""
        points, radius = self._local_hull(geom)
        return points @ self._data.geom_xmat[geom].reshape(3, 3).T + self._data.geom_xpos[geom], radius

    def bottom(self, geom: int) -> float:
        """Return the height of a geom's lowest point."""
        points, radius = self.hull(geom)
        return float(points[:, 2].min() - radius)

    def find_feet(self, pose: Sequence[float] | np.ndarray) -> list[int]:
        """Return the lowest link of each limb that ends near the floor."""
        self.set_pose(pose)
        geom_links = self._model.geom_bodyid
        lowest_geoms: dict[tuple[int, ...], int] = {}  # by the joints that move them
        for geom in sorted(self._geoms, key=self.bottom):
            limb = tuple(self.leg_joints(geom_links[geom]))
            if len(limb) >= 2:  # A leg has two joints or more.
                lowest_geoms.setdefault(limb, geom)
        tips = [
            geom
            for limb, geom in lowest_geoms.items()
            if not any(len(other) > len(limb) and other[: len(limb)] == limb for other in lowest_geoms)
        ]
        hip_height = min((self.hip_height(geom_links[geom]) for geom in tips), default=0.0)
        depths = {geom: hip_height - self.bottom(geom) for geom in tips}
        min_depth = (1 - _FOOT_TOLERANCE) * max(depths.values(), default=0.0)
        feet = sorted(int(geom_links[geom]) for geom, depth in depths.items() if depth > min_depth)
        if len(feet) < 2:
            raise AbreastError(
                "No two limbs with collision shapes end below the robot's base, so its feet are not known. "
                "Name them with --config.feet, and give a standing pose with --config.pose."
            )
        return feet

    def sole(self, link: int, pose: Sequence[float] | np.ndarray) -> Sole:
        """Return a foot's sole, which is centred on the part of the foot that is within 3 mm of the floor."""
        data = self.set_pose(pose)
        geoms = self.geoms_of(link)
        if not geoms:
            raise AbreastError(f"The foot {self._tree.links[link].name!r} has no collision shape. Give it one.")
        floor = min(map(self.bottom, geoms))
        spheres = np.concatenate([np.c_[points, np.full(len(points), r)] for points, r in map(self.hull, geoms)])
        lowest = spheres[spheres[:, 2] - spheres[:, 3] < floor + 0.003]
        radius = float(lowest[:, 3].max())
        centre = np.r_[(lowest[:, :2].min(0) + lowest[:, :2].max(0)) / 2, floor + radius]
        return Sole(link, (centre - data.xpos[link]) @ data.xmat[link].reshape(3, 3), radius)

    def contact_points(self, soles: list[Sole], pose: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the lowest point of each sole."""
        data = self.set_pose(pose)
        return np.array([data.xpos[link] + data.xmat[link].reshape(3, 3) @ p - [0, 0, r] for link, p, r in soles])

    def equality_errors(self, pose: np.ndarray, with_mimics: bool = True) -> np.ndarray:
        """Return the residuals of the model's equality constraints, such as closed linkages and mimic joints."""
        if not self._model.neq:
            return np.zeros(0)
        self.set_pose(pose)
        errors = self._equality_errors()
        is_mimic = self._model.eq_type[self._data.efc_id[: len(errors)]] == int(mujoco.mjtEq.mjEQ_JOINT)
        return errors if with_mimics else errors[~is_mimic]

    def _equality_errors(self) -> np.ndarray:
        data = self._data
        data.ncon = 0
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeConstraint):
            stage(self._model, data)
        return data.efc_pos[: data.ne].copy()

    def _local_hull(self, geom: int) -> tuple[np.ndarray, float]:
        """Like `hull`, but in the geom's frame. An ellipsoid is taken as its bounding box."""
        size = self._model.geom_size[geom]
        radius, half_length, _ = size
        ends = (-half_length, half_length)
        match mujoco.mjtGeom(self._model.geom_type[geom]).name.removeprefix("mjGEOM_"):
            case "SPHERE":
                return np.zeros((1, 3)), radius
            case "CAPSULE":
                return np.array([[0, 0, z] for z in ends]), radius
            case "CYLINDER":
                angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
                return np.array([[radius * np.cos(a), radius * np.sin(a), z] for a in angles for z in ends]), 0.0
            case "MESH":
                return mesh_of(self._model, self._model.geom_dataid[geom]).vertices, 0.0
        return size * np.array(list(itertools.product((-1, 1), repeat=3))), 0.0

"""Builds the model that the walking task simulates: the robot on the ground, with position servos."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.model.io.from_mujoco import collidable_geoms
from abreast.model.io.mjcf import add_floor, compile_spec, exclude_overlaps, exclude_self_collisions
from abreast.model.model import Model
from abreast.model.scenes.objects import add_terrain
from abreast.model.source import MujocoSource
from abreast.tasks.legged.robot import LeggedRobot
from abreast.tasks.legged.terrain import TiledTerrain
from abreast.tasks.robot_file import use_training_options

_NOT_PRIMITIVE = (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_ELLIPSOID))
_GROUND_BIT = 1 << 30  # The ground has every bit, and robots use only the low ones.
_PAIR_PRIORITY = 100


class FittedPrimitive(NamedTuple):
    """A sphere or a box that replaces a mesh. `size` is MuJoCo's, and `centre` and `axes` are in the base's frame."""

    kind: mujoco.mjtGeom
    size: np.ndarray
    centre: np.ndarray
    axes: np.ndarray


class WalkingModel:
    """The simulated form of a legged robot, on a flat floor or on terrain.

    Attributes:
        model: it has a keyframe "standing".
        body_site: the name of a site on the base at the standing height, where the body's motion is measured.
        sole_sites: the name of a site at the centre of each foot's sole.
        riser_geoms: the ids of the boxes that are the faces of steps.
        notes: sentences for the user about how the model differs from the robot's file.
    """

    def __init__(self, robot: LeggedRobot, terrain: TiledTerrain | None) -> None:
        self.notes: list[str] = []
        self.body_site = f"{robot.base_link}/centre"
        self.sole_sites = [f"{foot}/sole" for foot in robot.feet]
        self._robot = robot
        self._file_model = robot.original.source.compiled
        self._spec = spec = robot.original.source.spec()
        self._compile()  # Compiling gives the spec's elements their ids.
        self._freeze_inertias()
        self._keep_collision_shapes()
        used = {geom.meshname for geom in spec.geoms}
        unused_meshes = [mesh for mesh in spec.meshes if mesh.name not in used]
        for element in (*spec.sensors, *spec.actuators, *spec.keys, *spec.cameras, *spec.lights, *spec.hfields):
            spec.delete(element)
        for mesh in unused_meshes:
            spec.delete(mesh)
        if terrain:
            add_terrain(spec, terrain.heights, terrain.size, "floor")
        else:
            add_floor(spec)
        if not robot.config.simple_shapes:
            self._copy_floor()
            if not robot.config.self_collision:
                exclude_self_collisions(spec)
        self.riser_geoms = self._add_risers(terrain.risers if terrain else np.zeros((0, 2, 3)))
        self._add_servos()
        self._add_sites()
        if not robot.config.simple_shapes:
            self._steady_stiff_springs()
        self.notes += use_training_options(spec, robot.timestep, pyramidal=robot.config.simple_shapes)
        spec.add_key(name="standing", qpos=robot.qpos, ctrl=[robot.pose[k] for k in robot.driven])
        if count := exclude_overlaps(spec, self._compile(), robot.qpos, robot.original.link_names):
            self.notes.append(f"{count} pairs of links overlap in the standing pose, so they never touch.")
        self.model = Model(MujocoSource(self._compile(), spec, looks=robot.original.source))

    def _compile(self) -> mujoco.MjModel:
        return compile_spec(self._spec, self._robot.original.name)

    def _freeze_inertias(self) -> None:
        """Make every link's inertia explicit, so that changing its shapes leaves the inertia as it is."""
        for body in self._spec.bodies[1:]:
            compiled = self._file_model.body(body.id)
            body.mass = compiled.mass[0]
            body.ipos = compiled.ipos
            body.iquat = compiled.iquat
            body.inertia = compiled.inertia
            body.fullinertia = np.full(6, np.nan)  # NaN marks it as not given.
            body.explicitinertial = True
            body.simple = False
        self._spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE

    def _keep_collision_shapes(self) -> None:
        """Remove the scenery and the robot's visual shapes."""
        model = self._file_model
        is_simple = self._robot.config.simple_shapes
        on_robot = model.body_weldid[model.geom_bodyid] > 0
        is_kept = on_robot & collidable_geoms(model)
        # The ids are read first, because deleting one geom invalidates the others'.
        geoms = {geom.id: geom for geom in self._spec.geoms}
        for pair in list(self._spec.pairs):
            own = [geom.id for geom in map(model.geom, (pair.geomname1, pair.geomname2)) if on_robot[geom.id]]
            if len(own) == 1 and not is_simple:
                _let_touch_ground(geoms[own[0]], pair)
            if len(own) < 2 or is_simple:
                self._spec.delete(pair)
        for geom_id, geom in geoms.items():
            geom.material = ""
            if not is_kept[geom_id]:
                self._spec.delete(geom)
        if is_simple:
            self._simplify_shapes({k: geom for k, geom in geoms.items() if is_kept[k]})

    def _copy_floor(self) -> None:
        """Give the ground the softness of the file's own floor, if it has one."""
        model = self._file_model
        for plane in np.flatnonzero((model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)) & collidable_geoms(model))[
            :1
        ]:
            for name in ("condim", "priority", "solref", "solimp", "margin", "gap"):
                setattr(self._spec.geom("floor"), name, getattr(model, f"geom_{name}")[plane])

    def _add_risers(self, corners: np.ndarray) -> range:
        """Add boxes to the ground, and return their ids. Their friction is so low that the robot's counts."""
        floor = self._spec.geom("floor")
        first = len(self._spec.worldbody.geoms)
        for low, high in corners:
            box = self._spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX, pos=(low + high) / 2, size=(high - low) / 2
            )
            box.friction[0] = 0.01
            for name in ("contype", "conaffinity", "condim", "solref", "solimp", "margin", "gap", "rgba", "group"):
                setattr(box, name, getattr(floor, name))
        return range(first, first + len(corners))

    def _simplify_shapes(self, geoms: dict[int, mujoco.MjsGeom]) -> None:
        """Replace meshes and ellipsoids by primitives."""
        simplified_links = set()
        for geom_id, geom in geoms.items():
            if int(geom.type) in _NOT_PRIMITIVE:
                self._add_primitive_for(geom_id, geom.parent)
                self._spec.delete(geom)
                simplified_links.add(self._file_model.geom_bodyid[geom_id])
            else:
                geom.contype = 1
                geom.conaffinity = int(self._robot.config.self_collision and geom.conaffinity != 0)
        if simplified_links:
            self.notes.append(
                f"Collision meshes and ellipsoids on {len(simplified_links)} links are simulated as boxes, or on a "
                "rounded foot as a sphere. These touch only the floor."
            )

    def _add_primitive_for(self, geom_id: int, body: mujoco.MjsBody) -> None:
        """Add a primitive that fits a geom of the file in the standing pose, and that touches only the floor."""
        robot = self._robot
        data = robot.geometry.set_pose(robot.pose)
        points, _ = robot.geometry.hull(geom_id)
        if any(geom_id in robot.geometry.geoms_of(sole.link) for sole in robot.soles):
            primitive = _fit_foot(points)
        else:
            min_z = 0.07 * robot.standing_height - robot.root_height
            primitive = _fit_box_above(points, data.geom_xmat[geom_id].reshape(3, 3), min_z)
        link = self._file_model.geom_bodyid[geom_id]
        R_link_base = data.xmat[link].reshape(3, 3).T
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, (R_link_base @ primitive.axes).ravel())
        pos = R_link_base @ (primitive.centre - data.xpos[link])
        body.add_geom(
            type=primitive.kind, size=primitive.size, pos=pos, quat=quat, contype=2, conaffinity=0, condim=3, group=3
        )

    def _add_servos(self) -> None:
        """Give each driven joint a PD position servo with the joint's effort limit."""
        robot = self._robot
        for joint_id, joint in zip(robot.geometry.joint_ids, robot.joints, strict=True):
            self._spec.joints[joint_id].name = joint.name  # An actuator needs the name, which the file may lack.
        for joint, (kp, kd, target_limits) in zip(robot.servo_joints, robot.servos, strict=True):
            if robot.config.armature is not None:
                self._spec.joint(joint.name).armature = robot.config.armature
            servo = self._spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.gaintype = mujoco.mjtGain.mjGAIN_FIXED
            servo.gainprm[0] = kp
            servo.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            servo.biasprm[:3] = (0.0, -kp, -kd)
            servo.gear[0] = 1.0
            servo.ctrllimited = math.isfinite(target_limits[0])
            if servo.ctrllimited:
                servo.ctrlrange = target_limits
            servo.inheritrange = 0
            servo.forcelimited = math.isfinite(joint.max_effort)
            servo.forcerange = (-joint.max_effort, joint.max_effort) if servo.forcelimited else (0, 0)
        if passive := [joint.name for k, joint in enumerate(robot.joints) if k not in robot.driven]:
            self.notes.append(f"These joints are passive, and get no servo: {', '.join(passive)}.")

    def _steady_stiff_springs(self) -> None:
        """Add inertia to joints whose springs need a shorter step. A spring is stable only if k h² / 4 < inertia."""
        model, robot = self._file_model, self._robot
        needed = model.jnt_stiffness * robot.timestep**2 / 2
        missing = needed - 1 / model.dof_invweight0[model.jnt_dofadr]
        springs = [k for k in robot.geometry.joint_ids if missing[k] > 0]
        for k in springs:
            self._spec.joints[k].armature += missing[k]
        if springs:
            names = ", ".join(self._spec.joints[k].name for k in springs)
            self.notes.append(f"These joints get more armature, or their springs would be unstable: {names}.")

    def _add_sites(self) -> None:
        robot = self._robot
        for name, sole in zip(self.sole_sites, robot.soles, strict=True):
            self._spec.bodies[sole.link].add_site(name=name, pos=sole.centre)
        base = self._spec.bodies[robot.original.tree.joints[0].link]
        base.add_site(name=self.body_site, pos=[0, 0, robot.standing_height - robot.root_height])


def _let_touch_ground(geom: mujoco.MjsGeom, pair: mujoco.MjsPair) -> None:
    """Let a geom touch any ground as it touches the file's floor in an explicit pair."""
    geom.contype |= _GROUND_BIT
    geom.priority = max(geom.priority, _PAIR_PRIORITY)
    geom.condim, geom.solref, geom.solimp = pair.condim, pair.solref, pair.solimp
    geom.friction = pair.friction[[0, 2, 3]]


def _fit_foot(points: np.ndarray) -> FittedPrimitive:
    """Return a sphere for a rounded foot, or a level box for a flat one, with the same lowest point as the foot."""
    bottom = points[:, 2].min()
    footprint = points[points[:, 2] < bottom + 0.003, :2]
    low_points = points[points[:, 2] < bottom + 0.02]
    if np.ptp(footprint, axis=0).max() >= 0.05:
        return _box(low_points.min(0), low_points.max(0), np.eye(3))
    radius = float(np.clip(np.ptp(low_points[:, :2], axis=0).min() / 2, 0.005, 0.04))
    centre = np.r_[footprint.mean(0), bottom + radius]
    return FittedPrimitive(mujoco.mjtGeom.mjGEOM_SPHERE, np.array([radius, 0, 0]), centre, np.eye(3))


def _fit_box_above(points: np.ndarray, axes: np.ndarray, min_z: float) -> FittedPrimitive:
    """Return the points' bounding box along `axes`, leaving out the lowest points until it stays above `min_z`.

    Otherwise the corners of a shin's box could touch the floor before the foot does.
    """
    for fraction in np.linspace(0.0, 1.0, 21):
        kept = points[points[:, 2] >= np.quantile(points[:, 2], fraction)] @ axes
        low, high = kept.min(0), kept.max(0)
        lowest_corner_z = np.minimum(axes[2] * low, axes[2] * high).sum()
        if lowest_corner_z > min_z:
            break
    return _box(low, high, axes)


def _box(low: np.ndarray, high: np.ndarray, axes: np.ndarray) -> FittedPrimitive:
    """Return the box between two corners, which are given along `axes`."""
    half_edges = np.maximum((high - low) / 2, 1e-3)
    return FittedPrimitive(mujoco.mjtGeom.mjGEOM_BOX, half_edges, axes @ (low + high) / 2, axes)

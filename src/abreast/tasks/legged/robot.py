"""Any legged robot, made ready to walk: on a floor, with servos, and with the settings that its file implies."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.model.io import xml
from abreast.model.io.from_mujoco import solid_geoms
from abreast.model.io.load import is_robot_name, load, name_or_absolute_path
from abreast.model.io.mjcf import add_floor, compile_spec
from abreast.model.model import Model
from abreast.model.options import first_match
from abreast.model.robots.catalogue import find_robot
from abreast.model.scenes.objects import add_terrain
from abreast.model.source import MujocoSource
from abreast.model.tree import Joint
from abreast.settings import assignments, require
from abreast.tasks.legged.ground import Ground
from abreast.tasks.legged.motors import driven_joints
from abreast.tasks.legged.stance import Sole, Stance
from abreast.tasks.legged.walk_config import WalkConfig

_STANDING_NAMES = ("standing", "home", "stand", "half_sitting")
# Derived settings scale those that suit a Go1, so that every robot's motion is dynamically similar to its.
_HEIGHT, _FREQUENCY, _SWING_SHARE = 0.29, 2.0, 0.24
_DAMPING_TIME, _ROTOR_TIME = 0.0143, 0.012  # kd / kp, and √(armature / kp)


class LeggedRobot:
    """Attributes:
    config: the settings, with every derived one filled in.
    joints: those below the base. `driven` has the places of those with a servo, and `moved` of those with an action.
    notes: what was derived, and how the simulated robot differs from its file.
    """

    def __init__(self, config: WalkConfig) -> None:
        self.notes: list[str] = []
        original = self._without_scenery(_loaded(config))
        self._compiled, self._tree = original.source.compiled, original.tree
        self.joints = [placed.joint for placed in self._tree.joints[1:]]
        self.base = original.link_names[self._tree.joints[0].link]
        if odd := [joint.name for joint in self.joints if joint.nq != 1]:
            raise AbreastError(
                f"A walking robot has one free joint, then only hinges and slides. {odd[0]!r} is neither."
            )
        self.driven = driven_joints(self._compiled, self.joints)
        self.servos = [self.joints[k] for k in self.driven]
        self._stance = stance = Stance(self._compiled, self._tree, self.driven)
        feet, pose = self._feet_and_pose(config, original)
        soles = [stance.sole(foot, pose) for foot in feet]
        touching = stance.positions(soles, pose)
        # Some files put their root on the floor. The body is then taken to be level with the hips.
        hips = min(stance.hip_height(foot) for foot in feet)
        self.root_height = -float(touching[:, 2].min())
        self.standing_height = self.root_height + (hips if hips > 0.2 * (hips + self.root_height) else 0.0)
        self.body = f"{self.base}/centre"
        if self.standing_height < 0.01:
            raise AbreastError(
                "In the standing pose, the feet are not below the base. Check --config.pose and --config.feet."
            )
        self.weight = 9.81 * float(self._compiled.body_subtreemass[self._tree.joints[0].link])
        self.phase_shifts, self.foot_radii = _phase_shifts(touching), [sole.radius for sole in soles]
        self.feet = tuple(original.link_names[foot] for foot in feet)
        lowest = [min(stance.geoms_of(foot), key=stance.bottom) for foot in feet]
        self.touching_links = [original.link_names[self._compiled.geom_bodyid[geom]] for geom in lowest]
        self.config = self._completed(config, pose)
        shares = _shares(config, self.joints)
        self.shares, self.moved = [shares[k] for k in self.driven], _moved(config, self.joints, self.driven)
        self.scan_spacing = 0.45 * self.standing_height
        self.ground = Ground(config, 5.5 * self.scan_spacing) if config.terrain else None
        self.model = self._prepared(original, soles)

    def _without_scenery(self, model: Model) -> Model:
        """The robot is the tree with the most joints."""
        tree = model.tree
        roots = [k for k, link in enumerate(tree.links) if k and link.parent == 0]
        sizes = {root: sum(tree.is_within(placed.link, root) for placed in tree.joints) for root in roots}
        if scenery := sorted((root for root in roots if sizes[root]), key=sizes.__getitem__)[:-1]:
            spec = model.source.spec()
            for body in [spec.bodies[root] for root in scenery]:
                spec.delete(body)
            self.notes.append(f"Left out as scenery: {', '.join(tree.links[root].name for root in scenery)}.")
            model = load(spec)
        if len(model.tree.joints) < 2 or model.tree.joints[0].joint.kind != "free":
            raise AbreastError(
                f"{model.name!r} cannot walk: its first joint must be a <freejoint>, with legs below it."
            )
        return model

    def _feet_and_pose(self, config: WalkConfig, original: Model) -> tuple[list[int], tuple[float, ...]]:
        pose, poses = config.pose, original.semantics.poses
        if pose is not None and len(pose) != len(self.joints):
            raise AbreastError(f"The setting pose needs an angle for each of {', '.join(original.joint_names[1:])}.")
        rest = np.clip(0.0, *self._stance.limits.T).tolist()
        for joint, q in zip(self.joints, pose or (), strict=False):
            if not joint.limits[0] - 1e-3 <= q <= joint.limits[1] + 1e-3:
                raise AbreastError(
                    f"The setting pose puts {joint.name!r} at {q:g}, outside its range of "
                    f"{joint.limits[0]:g} to {joint.limits[1]:g}. Angles are in radians."
                )
        fitting = [name for wanted in _STANDING_NAMES for name in poses if f"_{wanted}_" in f"_{name.lower()}_"]
        named = min(fitting, key=lambda name: name.lower() not in _STANDING_NAMES, default=None)
        if pose is None and named is not None:
            pose = tuple(poses[named].get(joint.name, [q])[0] for joint, q in zip(self.joints, rest, strict=True))
            self.notes.append(f"The standing pose is the file's {named!r}.")
        if config.feet is None:
            feet = self._stance.feet(pose or rest)
        else:
            feet = [self._tree.frame(foot).link for foot in config.feet]
        if legless := [self._tree.links[foot].name for foot in feet if len(self._tree.chains[foot]) <= 6]:
            raise AbreastError(f"{legless[0]!r} cannot be a foot: no joint moves it. Name the links at the legs' ends.")
        if len(feet) % 2 and config.feet is None:
            message = f"An odd number of feet was found: {len(feet)}. Check that each has a collision shape."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        if pose is None:
            pose = tuple((self._stance.crouch(feet).round(3) + 0.0).tolist())
            self.notes.append("The file has no standing pose, so one with bent legs was fitted.")
        return feet, tuple(self.with_followers(pose))

    def with_followers(self, angles: Sequence[Any]) -> list[Any]:
        """`angles`, with each passive joint that follows another put where that one holds it."""
        by_name = dict(zip((joint.name for joint in self.joints), angles, strict=True))
        ties = [None if k in self.driven else joint.mimic for k, joint in enumerate(self.joints)]
        pairs = zip(ties, angles, strict=True)
        return [tie.multiplier * by_name[tie.leader] + tie.offset if tie else angle for tie, angle in pairs]

    def _completed(self, config: WalkConfig, pose: tuple[float, ...]) -> WalkConfig:
        size = self.standing_height / _HEIGHT
        effort = float(np.median([joint.max_effort for joint in self.servos]))
        # Stiff enough to carry the weight, but not to reach the effort limit within an action's usual swing.
        kp = config.kp or _rounded(min(4 * self.weight * self.standing_height / len(self.feet), effort / 0.3))
        derived = {
            "feet": self.feet,
            "pose": pose,
            "kp": kp,
            "kd": _rounded(kp * _DAMPING_TIME * math.sqrt(size)),
            "armature": _rounded(kp * _ROTOR_TIME**2 * size),
            "gait_frequency": _rounded(_FREQUENCY / math.sqrt(size)),
            "swing_height": _rounded(_SWING_SHARE * min(self.standing_height, 0.45)),
        }
        if self._compiled.dof_armature[6:].any():
            del derived["armature"]
        derived = {name: value for name, value in derived.items() if getattr(config, name) is None}
        for name, value in derived.items():
            shown = " ".join(map(str, value if isinstance(value, tuple) else [value]))
            self.notes.append(f"Derived: --config.{name.replace('_', '-')} {shown}")
        robot = name_or_absolute_path(config.robot)
        folders = assignments("packages", config.packages)
        packages = tuple(f"{name}={os.path.abspath(os.path.expanduser(folder))}" for name, folder in folders.items())
        return dataclasses.replace(config, robot=robot, packages=packages, **derived)  # type: ignore[arg-type]

    def _prepared(self, original: Model, soles: list[Sole]) -> Model:
        spec, config, compiled = original.source.spec(), self.config, self._compiled
        compile_spec(spec, original.name)  # It numbers the elements.
        for body in spec.bodies[1:]:  # Shapes are about to change, and must not change these.
            own = compiled.body(body.id)
            body.mass, body.ipos, body.iquat, body.inertia = own.mass[0], own.ipos, own.iquat, own.inertia
            body.explicitinertial, body.simple, body.fullinertia = True, False, np.full(6, np.nan)
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        self._simplify_shapes(spec, soles)
        for kind in ("sensors", "actuators", "keys", "pairs", "cameras", "lights", "meshes", "hfields"):
            for element in list(getattr(spec, kind)):
                spec.delete(element)
        if self.ground:
            add_terrain(spec, self.ground.heights, self.ground.size, "floor")
        else:
            add_floor(spec)
        self._add_servos(spec)
        for foot, sole in zip(self.feet, soles, strict=True):
            spec.bodies[sole.link].add_site(name=f"{foot}/sole", pos=sole.centre)
        centre = [0, 0, self.standing_height - self.root_height]
        spec.bodies[self._tree.joints[0].link].add_site(name=self.body, pos=centre)
        self._set_options(spec.option)
        pose = config.pose or ()
        spec.add_key(
            name="standing", qpos=[0, 0, self.root_height, 1, 0, 0, 0, *pose], ctrl=[pose[k] for k in self.driven]
        )
        self._exclude_overlaps(spec, original)
        return Model(MujocoSource(compile_spec(spec, original.name), spec, looks=original.source))

    def _exclude_overlaps(self, spec: Any, original: Model) -> None:
        """Links that touch in the standing pose would push each other for ever."""
        model = compile_spec(spec, original.name)
        mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        pairs = sorted({tuple(sorted(links)) for links in model.geom_bodyid[data.contact.geom].tolist() if all(links)})
        for pair in pairs:
            for link in pair:
                spec.bodies[link].name = original.link_names[link]
            spec.add_exclude(bodyname1=original.link_names[pair[0]], bodyname2=original.link_names[pair[1]])
        if pairs:
            self.notes.append(f"{len(pairs)} pairs of links overlap in the standing pose, so they never touch.")

    def _simplify_shapes(self, spec: Any, soles: list[Sole]) -> None:
        """Keep the robot's solid shapes, and nothing else."""
        compiled, replaced, own = self._compiled, [], self.config.self_collision
        data = self._stance.place(self.config.pose or ())
        on_feet = {geom for sole in soles for geom in self._stance.geoms_of(sole.link)}
        solids = solid_geoms(compiled)
        for k, geom in [(geom.id, geom) for geom in spec.geoms]:  # Deleting one loses the others' numbers.
            link, solid = compiled.geom_bodyid[k], solids[k]
            if self._tree.carriers[link] and solid and int(geom.type) in _NOT_PRIMITIVE:
                points, axes = self._stance.in_world(k)[0], data.geom_xmat[k].reshape(3, 3)
                kind, size, centre, axes = _stand_in(
                    points, axes, k in on_feet, 0.07 * self.standing_height - self.root_height
                )
                to_link, quat = data.xmat[link].reshape(3, 3).T, np.empty(4)
                mujoco.mju_mat2Quat(quat, (to_link @ axes).ravel())
                place = {"pos": to_link @ (centre - data.xpos[link]), "quat": quat}
                geom.parent.add_geom(type=kind, size=size, contype=2, conaffinity=0, condim=3, group=3, **place)
                replaced.append(self._tree.links[link].name)
                solid = False
            if self._tree.carriers[link] and solid:
                geom.contype, geom.conaffinity, geom.material = 1, int(own and geom.conaffinity != 0), ""
            else:
                spec.delete(geom)
        if replaced:
            self.notes.append(
                f"Collision meshes and ellipsoids on {len(set(replaced))} links are simulated as boxes, or on a "
                "rounded foot as a sphere. These touch only the floor."
            )

    def _add_servos(self, spec: Any) -> None:
        for element, joint in zip(spec.joints[1:], self.joints, strict=True):
            element.name = joint.name
        for joint, share in zip(self.servos, self.shares, strict=True):
            kp, kd = share * (self.config.kp or 0.0), share * (self.config.kd or 0.0)
            if self.config.armature is not None:
                spec.joint(joint.name).armature = self.config.armature
            servo = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.gaintype, servo.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
            servo.gainprm[0], servo.biasprm[:3], servo.gear[0] = kp, (0.0, -kp, -kd), 1.0
            servo.ctrllimited, servo.inheritrange, servo.forcelimited = False, 0, math.isfinite(joint.max_effort)
            servo.forcerange = (-joint.max_effort, joint.max_effort) if servo.forcelimited else (0, 0)
        if self._compiled.nu:
            self.notes.append("The file's actuators are replaced by a servo on each joint that they drive.")
        if passive := [joint.name for k, joint in enumerate(self.joints) if k not in self.driven]:
            self.notes.append(f"These joints are passive, and get no servo: {', '.join(passive)}.")

    def _set_options(self, options: Any) -> None:
        if int(options.cone) != int(mujoco.mjtCone.mjCONE_PYRAMIDAL) or options.noslip_iterations:
            self.notes.append("Friction uses pyramidal cones, in place of the file's elliptic cones or noslip.")
            options.cone, options.impratio, options.noslip_iterations = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1.0, 0
        usual = mujoco.MjOption()
        options.solver, options.iterations, options.ls_iterations = usual.solver, usual.iterations, usual.ls_iterations
        options.timestep, options.integrator = self.config.timestep, mujoco.mjtIntegrator.mjINT_IMPLICITFAST


_NOT_PRIMITIVE = (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_ELLIPSOID))


def _stand_in(
    points: np.ndarray, axes: np.ndarray, foot: bool, lowest: float
) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """The kind, size, centre and axes of a primitive for these points. A foot's has the same lowest point.

    Another link's box is cut short until it stays above `lowest`, or its corners would stand in for the foot.
    """
    bottom = points[:, 2].min()
    sole = points[points[:, 2] < bottom + 0.003]
    if foot and np.ptp(sole[:, :2], axis=0).max() < 0.05:
        radius = float(np.clip(np.ptp(points[points[:, 2] < bottom + 0.02, :2], axis=0).min() / 2, 0.005, 0.04))
        return mujoco.mjtGeom.mjGEOM_SPHERE, [radius, 0, 0], np.r_[sole[:, :2].mean(0), bottom + radius], np.eye(3)
    if foot:
        points, axes = points[points[:, 2] < bottom + 0.02], np.eye(3)
    for share in np.linspace(0.0, 1.0, 21):
        kept = points[points[:, 2] >= np.quantile(points[:, 2], share)] @ axes
        low, high = kept.min(0), kept.max(0)
        if foot or np.minimum(axes[2] * low, axes[2] * high).sum() > lowest:
            break
    return mujoco.mjtGeom.mjGEOM_BOX, np.maximum((high - low) / 2, 1e-3), axes @ (low + high) / 2, axes


def _loaded(config: WalkConfig) -> Model:
    if not config.robot:
        raise AbreastError('The walk task needs a robot: --robot FILE, or config={"robot": FILE}.')
    path = find_robot(config.robot).path if is_robot_name(config.robot) else config.robot
    options: dict[str, Any] = {"repair_inertia": config.repair_inertia or None}
    if xml.parse(Path(os.path.expanduser(path))).tag != "mujoco":
        options |= {name: assignments(name, getattr(config, name)) for name in ("packages", "xacro_args")}
        options["floating"] = True
    return load(path, **options)


def _require_matches(setting: str, patterns: Iterable[str], joints: list[Joint]) -> None:
    names = [joint.name for joint in joints]
    for pattern in (own for own in patterns if not any(fnmatchcase(name, own) for name in names)):
        raise AbreastError(f"In the setting {setting}: {unknown_name('joint', pattern, names)}")


def _shares(config: WalkConfig, joints: list[Joint]) -> list[float]:
    _require_matches("stiffness", given := assignments("stiffness", config.stiffness), joints)
    try:
        shares = [float(first_match(given, joint.name, 1.0)) for joint in joints]
    except ValueError:
        shares = [0.0]
    require(
        all(0 < own < math.inf for own in shares), "stiffness", config.stiffness, "JOINT=SHARE, with shares above 0"
    )
    return shares


def _moved(config: WalkConfig, joints: list[Joint], driven: list[int]) -> list[int]:
    _require_matches("still", config.still, joints)
    moved = [k for k in driven if not any(fnmatchcase(joints[k].name, own) for own in config.still)]
    require(bool(moved), "still", config.still, "fewer than all the joints")
    return moved


def _phase_shifts(feet: np.ndarray) -> list[float]:
    """Each foot steps against its neighbours: a biped's walk, a quadruped's trot, a hexapod's tripod."""
    left = feet[:, 1] > feet[:, 1].mean()
    ahead = [int((feet[left == side, 0] > x).sum()) for x, side in zip(feet[:, 0], left, strict=True)]
    return [0.5 * ((rank + int(side)) % 2) for rank, side in zip(ahead, left, strict=True)]


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")

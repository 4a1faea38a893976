"""Analyses any legged robot's file, and derives the walking settings that the user has left open."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.kernel import Scalar
from abreast.model.io import xml
from abreast.model.io.load import is_robot_name, load, name_or_absolute_path
from abreast.model.kinematics.tree import Joint
from abreast.model.model import Model
from abreast.model.options import first_match
from abreast.model.robots.catalogue import find_robot
from abreast.settings import assignments, require
from abreast.tasks.legged.crouch import fit_crouch
from abreast.tasks.legged.leg_geometry import LegGeometry
from abreast.tasks.legged.motors import driven_joints
from abreast.tasks.legged.walk_config import WalkConfig

T = TypeVar("T")
Angle = TypeVar("Angle", float, Scalar)

_STANDING_NAMES = ("standing", "home", "stand", "half_sitting")
# The derived settings scale these, which suit a Go1, so that every robot's motion is dynamically similar to a Go1's.
_GO1_HEIGHT = 0.29  # metres
_GO1_GAIT_FREQUENCY = 2.0  # strides a second
_GO1_SWING_FRACTION = 0.24  # of the standing height
_GO1_DAMPING_TIME = 0.0143  # kd / kp, in seconds
_GO1_ROTOR_TIME = 0.012  # √(armature / kp), in seconds


class LeggedRobot:
    """What the walking task knows of a robot.

    Attributes:
        original: the robot as its file has it, without any moving scenery.
        config: the settings, with every derived one filled in. `pose`, `kp`, `kd`, `gait_frequency` and `swing_height`
            are attributes too.
        joints: the joints below the floating base.
        driven: the indices in `joints` of those that have a servo. `servo_joints` are those joints, and `gain_scales`
            has each one's factor on `kp` and `kd`.
        moved: the indices in `joints` of those that have an action.
        feet: the names of the feet's links. `soles` has each one's lowest point, `contact_links` the link whose geom
            touches the floor there, and `phase_shifts` its place in the gait cycle, as a fraction of a stride.
        root_height: the height of the base link's origin in the standing pose, in metres.
        standing_height: the height of the body in that pose. It is greater if the file puts the origin near the floor.
        weight: in newtons.
        notes: sentences for the user about what was left out or derived.
    """

    def __init__(self, config: WalkConfig) -> None:
        self.notes: list[str] = []
        self.original = self._without_scenery(_load_robot(config))
        mj_model = self.original.source.compiled
        link_names = self.original.link_names
        free_joint, *other_joints = self.original.tree.joints
        self.base_link = link_names[free_joint.link]
        self.weight = 9.81 * float(mj_model.body_subtreemass[free_joint.link])
        self.joints = [placed.joint for placed in other_joints]
        if unsupported := [joint.name for joint in self.joints if joint.nq != 1]:
            raise AbreastError(
                f"A walking robot has one free joint, then only hinges and slides. {unsupported[0]!r} is neither."
            )
        self.driven = driven_joints(mj_model, self.joints)
        self.servo_joints = [self.joints[k] for k in self.driven]

        self.geometry = geometry = LegGeometry(mj_model, self.original.tree)
        feet, self.pose = self._feet_and_pose(config)
        self.feet = tuple(link_names[foot] for foot in feet)
        self.soles = [geometry.sole(foot, self.pose) for foot in feet]
        contact_points = geometry.contact_points(self.soles, self.pose)
        self.phase_shifts = _phase_shifts(contact_points)
        lowest_geoms = [min(geometry.geoms_of(foot), key=geometry.bottom) for foot in feet]
        self.contact_links = [link_names[mj_model.geom_bodyid[geom]] for geom in lowest_geoms]
        self.root_height = -float(contact_points[:, 2].min())
        self.standing_height = _standing_height(self.root_height, min(geometry.hip_height(foot) for foot in feet))

        self.config = self._derive_settings(config)
        gain_scales = _gain_scales(config, self.joints)
        self.gain_scales = [gain_scales[k] for k in self.driven]
        self.moved = _moved_joints(config, self.joints, self.driven)

    def with_mimic_joints(self, angles: Sequence[Angle]) -> list[Angle]:
        """Return the joint angles, with each passive joint that mimics another put where its leader holds it."""
        by_name = {joint.name: angle for joint, angle in zip(self.joints, angles, strict=True)}
        result = list(angles)
        for k, joint in enumerate(self.joints):
            if joint.mimic and k not in self.driven:
                result[k] = joint.mimic.multiplier * by_name[joint.mimic.leader] + joint.mimic.offset
        return result

    def _without_scenery(self, model: Model) -> Model:
        """Return the model without moving scenery. The robot is the kinematic tree with the most joints."""
        tree = model.tree
        roots = [k for k, link in enumerate(tree.links) if k and link.parent == 0]
        joint_counts = {root: sum(tree.is_within(placed.link, root) for placed in tree.joints) for root in roots}
        moving_roots = sorted((root for root in roots if joint_counts[root]), key=joint_counts.__getitem__)
        if scenery := moving_roots[:-1]:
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

    def _feet_and_pose(self, config: WalkConfig) -> tuple[list[int], tuple[float, ...]]:
        """Return the feet's links and the standing pose: from the settings, the file, or the robot's shapes."""
        tree = self.original.tree
        if config.pose is None:
            pose = self._pose_in_file()
        else:
            pose = config.pose
            _check_pose(pose, self.joints)
        if config.feet is None:
            feet = self.geometry.find_feet(self.geometry.rest_pose if pose is None else pose)
        else:
            feet = [tree.frame(foot).link for foot in config.feet]
        if legless := [tree.links[foot].name for foot in feet if not len(self.geometry.leg_joints(foot))]:
            raise AbreastError(f"{legless[0]!r} cannot be a foot: no joint moves it. Name the links at the legs' ends.")
        if len(feet) % 2 and config.feet is None:
            message = f"An odd number of feet was found: {len(feet)}. Check that each has a collision shape."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        if pose is None:
            crouch = fit_crouch(self.geometry, feet, self.driven).round(3) + 0.0  # Adding zero turns −0.0 into 0.0.
            pose = tuple(crouch.tolist())
            self.notes.append("The file has no standing pose, so one with bent legs was fitted.")
        return feet, tuple(self.with_mimic_joints(pose))

    def _pose_in_file(self) -> tuple[float, ...] | None:
        """Return the keyframe or SRDF state whose name says that it stands. An exact name beats a longer one."""
        poses = self.original.semantics.poses
        matches = [name for word in _STANDING_NAMES for name in poses if f"_{word}_" in f"_{name.lower()}_"]
        if not matches:
            return None
        name = min(matches, key=lambda match: match.lower() not in _STANDING_NAMES)
        self.notes.append(f"The standing pose is the file's {name!r}.")
        joints = zip(self.joints, self.geometry.rest_pose.tolist(), strict=True)
        return tuple(poses[name].get(joint.name, [rest])[0] for joint, rest in joints)

    def _derive_settings(self, config: WalkConfig) -> WalkConfig:
        """Set the gains and the gait, and return the settings with those filled in and with absolute paths.

        With s as the robot's height over a Go1's, times scale by √s, which keeps the Froude number.
        """

        def given_or(name: str, given: T | None, derived: T) -> T:
            if given is not None:
                return given
            words = derived if isinstance(derived, tuple) else [derived]
            self.notes.append(f"Derived: --config.{name} {' '.join(map(str, words))}")
            return derived

        scale = self.standing_height / _GO1_HEIGHT
        feet = given_or("feet", config.feet, self.feet)
        pose = given_or("pose", config.pose, self.pose)
        # The servos must carry the weight, but not reach their effort limit within an action's usual 0.3 rad.
        kp_for_weight = 4 * self.weight * self.standing_height / len(self.feet)
        kp_for_effort = float(np.median([joint.max_effort for joint in self.servo_joints])) / 0.3
        self.kp = given_or("kp", config.kp, _two_digits(min(kp_for_weight, kp_for_effort)))
        self.kd = given_or("kd", config.kd, _two_digits(self.kp * _GO1_DAMPING_TIME * math.sqrt(scale)))
        armature = config.armature
        if not self.original.source.compiled.dof_armature[6:].any():
            armature = given_or("armature", armature, _two_digits(self.kp * _GO1_ROTOR_TIME**2 * scale))
        gait_frequency = _two_digits(_GO1_GAIT_FREQUENCY / math.sqrt(scale))
        self.gait_frequency = given_or("gait-frequency", config.gait_frequency, gait_frequency)
        swing_height = _two_digits(_GO1_SWING_FRACTION * min(self.standing_height, 0.45))
        self.swing_height = given_or("swing-height", config.swing_height, swing_height)
        self.pose = pose  # The servos hold a given pose exactly as it was given.
        folders = assignments("packages", config.packages)
        return dataclasses.replace(
            config,
            robot=name_or_absolute_path(config.robot),
            packages=tuple(f"{name}={os.path.abspath(os.path.expanduser(path))}" for name, path in folders.items()),
            feet=feet,
            pose=pose,
            kp=self.kp,
            kd=self.kd,
            armature=armature,
            gait_frequency=self.gait_frequency,
            swing_height=self.swing_height,
        )


def _load_robot(config: WalkConfig) -> Model:
    """Load the robot's file. A URDF or xacro file gets a floating base, which an MJCF file must have already."""
    if not config.robot:
        raise AbreastError('The walk task needs a robot: --robot FILE, or config={"robot": FILE}.')
    path = find_robot(config.robot).path if is_robot_name(config.robot) else config.robot
    options: dict[str, Any] = {"repair_inertia": config.repair_inertia or None}
    if xml.parse(Path(os.path.expanduser(path))).tag != "mujoco":
        options["packages"] = assignments("packages", config.packages)
        options["xacro_args"] = assignments("xacro_args", config.xacro_args)
        options["floating"] = True
    return load(path, **options)


def _check_pose(pose: Sequence[float], joints: list[Joint]) -> None:
    if len(pose) != len(joints):
        names = ", ".join(joint.name for joint in joints)
        raise AbreastError(f"The setting pose needs an angle for each of {names}.")
    for joint, angle in zip(joints, pose, strict=True):
        low, high = joint.limits
        if not low - 1e-3 <= angle <= high + 1e-3:
            raise AbreastError(
                f"The setting pose puts {joint.name!r} at {angle:g}, outside its range of {low:g} to {high:g}. "
                "Angles are in radians."
            )


def _standing_height(root_height: float, hips_above_root: float) -> float:
    """Return the body's height. If the file puts the base's origin far below the hips, it is the hips' height."""
    hip_height = root_height + hips_above_root
    height = hip_height if hips_above_root > 0.2 * hip_height else root_height
    if height < 0.01:
        raise AbreastError(
            "In the standing pose, the feet are not below the base. Check --config.pose and --config.feet."
        )
    return height


def _check_patterns(setting: str, patterns: Iterable[str], joints: list[Joint]) -> None:
    """Raise an error for any wildcard pattern that matches no joint."""
    names = [joint.name for joint in joints]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise AbreastError(f"In the setting {setting}: {unknown_name('joint', pattern, names)}")


def _gain_scales(config: WalkConfig, joints: list[Joint]) -> list[float]:
    """Return each joint's factor on `kp` and `kd`, from the setting `stiffness`."""
    by_pattern = assignments("stiffness", config.stiffness)
    _check_patterns("stiffness", by_pattern, joints)
    try:
        scales = [float(first_match(by_pattern, joint.name, 1.0)) for joint in joints]
    except ValueError:
        scales = [math.nan]
    valid = all(0 < scale < math.inf for scale in scales)
    require(valid, "stiffness", config.stiffness, "JOINT=SHARE, with shares above 0")
    return scales


def _moved_joints(config: WalkConfig, joints: list[Joint], driven: list[int]) -> list[int]:
    """Return the indices of the driven joints that the setting `still` does not name."""
    _check_patterns("still", config.still, joints)
    moved = [k for k in driven if not any(fnmatchcase(joints[k].name, pattern) for pattern in config.still)]
    require(bool(moved), "still", config.still, "fewer than all the joints")
    return moved


def _phase_shifts(contact_points: np.ndarray) -> list[float]:
    """Return 0 or 0.5 for each foot, so that neighbours alternate: a biped's walk, a trot, or a hexapod's tripod."""
    xs = contact_points[:, 0]
    on_left = contact_points[:, 1] > contact_points[:, 1].mean()
    shifts = []
    for x, left in zip(xs, on_left, strict=True):
        feet_ahead = int((xs[on_left == left] > x).sum())
        shifts.append(0.5 * ((feet_ahead + int(left)) % 2))
    return shifts


def _two_digits(value: float) -> float:
    """Round to two significant digits, so that the printed flag gives exactly the derived setting."""
    return float(f"{value:.2g}")

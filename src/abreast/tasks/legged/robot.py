"""Analyses any legged robot's file, and derives the walking settings that the user has left open."""

import dataclasses
import functools
import glob
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.kernel import Scalar
from abreast.model.io.load import is_robot_name, load
from abreast.model.kinematics.tree import UNBOUNDED, Joint
from abreast.model.model import Model
from abreast.model.options import first_match
from abreast.model.robots.catalogue import find_robot
from abreast.settings import assignments, require
from abreast.tasks.legged.crouch import fit_crouch, has_straight_legs, joints_in_linkages
from abreast.tasks.legged.leg_geometry import LegGeometry
from abreast.tasks.legged.motors import driven_joints
from abreast.tasks.legged.servos import LegServo, derived_kd, derived_kp, servo_in_file
from abreast.tasks.legged.walk_config import WalkConfig

T = TypeVar("T")
Angle = TypeVar("Angle", float, Scalar)

_STANDING_NAMES = ("standing", "home", "stand", "half_sitting", "walk_pose")
# The derived settings scale these, which suit a Go1, so that every robot's motion is dynamically similar to a Go1's.
_GO1_HEIGHT = 0.29  # metres
_GO1_GAIT_FREQUENCY = 2.0  # strides a second
_GO1_SWING_FRACTION = 0.24  # of the standing height
_GO1_ROTOR_TIME = 0.012  # √(armature / kp), in seconds
_GO1_NO_LOAD_SPEED = 30.0  # rad/s
_BIPED_CADENCE = 1.3  # A biped must step sooner than that, to catch itself.
_BIPED_STANCE_SHARE = 0.6
_MOST_SAG = 1.0  # radians. No action could make up for a servo that gives way by more under the robot's weight.
_CONTROL_PERIOD = 0.02
_LEAST_SUBSTEPS = 4


class LeggedRobot:
    """What the walking task knows of a robot.

    Attributes:
        original: the robot as its file has it, without any moving scenery.
        config: the settings, with every derived one filled in. `pose`, `gait_frequency`, `stance_share`,
            `swing_height`, `timestep` and `substeps` are attributes too.
        joints: the hinges and slides. `positions` and `dofs` have their indices in `qpos` and `qvel`.
        driven: the indices in `joints` of those that have a servo. `servo_joints` are those joints, and `servos` has
            their gains.
        linked: the indices in `joints` of those in closed linkages, mimic joints aside.
        qpos: of the robot as it stands.
        moved: the indices in `joints` of those that have an action. `efforts_per_radian` has the share of its effort
            limit that each one's servo uses for an error of one radian.
        feet: the names of the feet's links. `soles` has each one's lowest point, `contact_links` the link whose geom
            touches the floor there, and `phase_shifts` its place in the gait cycle, as a fraction of a stride.
        root_height: the height of the base link's origin in the standing pose, in metres.
        standing_height: the height of the body in that pose. It is greater if the file puts the origin near the floor.
        weight: in newtons.
        notes: sentences for the user about what was left out or derived.
    """

    def __init__(self, config: WalkConfig) -> None:
        self.notes: list[str] = []
        self.original = self._without_scenery(load_robot(config, config.robot))
        mj_model = self.original.source.compiled
        link_names = self.original.link_names
        base = self.original.tree.joints[0].link
        self.base_link = link_names[base]
        self.weight = 9.81 * float(mj_model.body_subtreemass[base])
        self.geometry = geometry = LegGeometry(mj_model, self.original.tree)
        self.joints = [placed.joint for placed in geometry.joints]
        self.positions = mj_model.jnt_qposadr[geometry.joint_ids].tolist()
        self.dofs = mj_model.jnt_dofadr[geometry.joint_ids].tolist()
        self.driven = driven_joints(mj_model, self.joints, geometry.joint_ids)
        self.servo_joints = [self.joints[k] for k in self.driven]
        self.linked = joints_in_linkages(geometry, with_mimics=False)

        feet, self.pose = self._feet_and_pose(config)
        self.feet = tuple(link_names[foot] for foot in feet)
        self.soles = [geometry.sole(foot, self.pose) for foot in feet]
        contact_points = geometry.contact_points(self.soles, self.pose)
        self.phase_shifts = _phase_shifts(contact_points)
        lowest_geoms = [min(geometry.geoms_of(foot), key=geometry.bottom) for foot in feet]
        self.contact_links = [link_names[mj_model.geom_bodyid[geom]] for geom in lowest_geoms]
        self.root_height = -float(contact_points[:, 2].min())
        self.standing_height = _standing_height(self.root_height, min(geometry.hip_height(foot) for foot in feet))

        self.qpos = [0.0, 0.0, self.root_height, *geometry.set_pose(self.pose).qpos[3:].tolist()]
        self.leg_joints = sorted({k for foot in feet for k in geometry.leg_joints(foot).tolist()})
        self.scale = self.standing_height / _GO1_HEIGHT

        self._in_file = self._servos_in_file()
        self.config = config = self._with_gains(self._with_timing(self._with_posture(config)))
        self.servos = self._servos()
        self.moved = _moved_joints(config.still or (), self.joints, self.driven)
        kps = {k: servo.kp for k, servo in zip(self.driven, self.servos, strict=True)}
        self.efforts_per_radian = [kps[k] / self.joints[k].max_effort for k in self.moved]

    def no_load_speed(self, joint: Joint) -> float:
        """Return the speed at which a joint's motor has no torque left: as given, as in the file, or by its size."""
        in_file = joint.max_velocity if math.isfinite(joint.max_velocity) else None
        return self.config.no_load_speed or in_file or _GO1_NO_LOAD_SPEED / math.sqrt(self.scale)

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
        if pose is None or (config.pose is None and has_straight_legs(self.geometry, feet, pose)):
            self.notes.append("The file has no standing pose with bent legs, so one was fitted.")
            rest = self.geometry.rest_pose if pose is None else np.array(pose)
            # Adding zero turns −0.0 into 0.0.
            pose = tuple((fit_crouch(self.geometry, feet, self.driven, rest).round(3) + 0.0).tolist())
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

    def _given_or(self, name: str, given: T | None, derived: T) -> T:
        if given is not None:
            return given
        words = derived if isinstance(derived, tuple) else [derived]
        if words:
            self.notes.append(f"Derived: --config.{name} {' '.join(map(str, words))}")
        return derived

    def _with_posture(self, config: WalkConfig) -> WalkConfig:
        """Return the settings with absolute paths, and with the feet, the pose and the still joints filled in."""
        feet = self._given_or("feet", config.feet, self.feet)
        self.pose = self._given_or("pose", config.pose, self.pose)  # The servos hold a given pose exactly.
        # A motor in a linkage may move a leg without being one of its joints.
        in_legs = {*self.leg_joints, *joints_in_linkages(self.geometry)}
        others = tuple(glob.escape(self.joints[k].name) for k in self.driven if k not in in_legs)
        return dataclasses.replace(
            config.with_absolute_paths(),
            actuator_network=config.actuator_network and os.path.abspath(os.path.expanduser(config.actuator_network)),
            feet=feet,
            pose=self.pose,
            still=self._given_or("still", config.still, others),
        )

    def _with_timing(self, config: WalkConfig) -> WalkConfig:
        """Fill in the gait and the time step. Times scale by the root of the height, which keeps the Froude number."""
        is_biped = len(self.feet) == 2
        frequency = _GO1_GAIT_FREQUENCY / math.sqrt(self.scale) * (_BIPED_CADENCE if is_biped else 1.0)
        self.gait_frequency = self._given_or("gait-frequency", config.gait_frequency, _two_digits(frequency))
        self.stance_share = self._given_or(
            "stance-share", config.stance_share, _BIPED_STANCE_SHARE if is_biped else 0.5
        )
        swing_height = min((0.5 if is_biped else 1.0) * _GO1_SWING_FRACTION * self.standing_height, 0.11)
        self.swing_height = self._given_or("swing-height", config.swing_height, _two_digits(swing_height))
        # MuJoCo softens a constraint whose time constant is less than two steps, and the legs' linkages would give.
        model = self.original.source.compiled
        time_constants = model.eq_solref[(model.eq_solref[:, 0] > 0) & bool(set(self.linked) & set(self.leg_joints)), 0]
        longest = max(time_constants.min(initial=math.inf) / 2, model.opt.timestep if time_constants.size else 0.0)
        steps = max(_LEAST_SUBSTEPS, math.ceil(_CONTROL_PERIOD / longest - 1e-6))
        self.timestep = config.timestep or _CONTROL_PERIOD / steps
        self.substeps = config.substeps or (steps if config.timestep is None else _LEAST_SUBSTEPS)
        return dataclasses.replace(
            config,
            gait_frequency=self.gait_frequency,
            stance_share=self.stance_share,
            swing_height=self.swing_height,
            timestep=self.timestep,
            substeps=self.substeps,
        )

    def _servos_in_file(self) -> list[LegServo | None]:
        """Return each driven joint's servo in the file, or none at all if they cannot hold the robot up."""
        servos = [servo_in_file(self.original.source.compiled, self.geometry.joint_ids[k]) for k in self.driven]
        torques = self.geometry.standing_torques(self.soles, self.pose, self.weight)[self.driven]
        for joint, servo, torque in zip(self.servo_joints, servos, torques, strict=True):
            if servo and torque > _MOST_SAG * servo.kp:
                self.notes.append(
                    f"The file's servos are not used: standing takes {torque:.2g} N m of {joint.name!r}, "
                    f"whose kp is only {servo.kp:g}."
                )
                return [None] * len(servos)
        return servos

    def _with_gains(self, config: WalkConfig) -> WalkConfig:
        """Fill in the armature, and each servo's gains unless `kp` and `kd` give them all."""
        model = self.original.source.compiled
        kp_for_weight = 4 * self.weight * self.standing_height / len(self.feet)
        kp_of = functools.partial(derived_kp, kp_for_weight=kp_for_weight, feet=len(self.feet))
        armature = config.armature
        if not model.dof_armature[6:].any() and not model.nu:
            kp = config.kp or np.median([kp_of(joint, math.inf) for joint in self.servo_joints])
            armature = self._given_or("armature", armature, _two_digits(kp * _GO1_ROTOR_TIME**2 * self.scale))
        added = np.zeros(len(self.joints))
        if armature is not None:
            added[self.driven] = [armature - joint.armature for joint in self.servo_joints]
        inertias = self.geometry.apparent_inertias(self.pose, added, self.driven).tolist()
        rows = list(zip(self.servo_joints, inertias, self._in_file, strict=True))
        joint_kp, joint_kd = config.joint_kp, config.joint_kd
        if config.kp is None:
            derived = [servo.kp if servo else _two_digits(kp_of(j, i)) for j, i, servo in rows]
            joint_kp = self._given_or("joint-kp", joint_kp, tuple(round(kp, 3) for kp in derived))
        if config.kd is None:
            derived = [
                servo.kd if servo and math.isclose(kp, servo.kp, abs_tol=1e-3) else _two_digits(derived_kd(j, i, kp))
                for (j, i, servo), kp in zip(rows, self._for_each_servo("joint_kp", config.kp, joint_kp), strict=True)
            ]
            joint_kd = self._given_or("joint-kd", joint_kd, tuple(round(kd, 3) for kd in derived))
        return dataclasses.replace(config, armature=armature, joint_kp=joint_kp, joint_kd=joint_kd)

    def _for_each_servo(self, name: str, for_all: float | None, for_each: Sequence[float] | None) -> Sequence[float]:
        if for_all is not None:
            return [for_all] * len(self.driven)
        if for_each is None or len(for_each) != len(self.driven):
            names = ", ".join(joint.name for joint in self.servo_joints)
            raise AbreastError(f"The setting {name} needs a number for each of {names}.")
        return for_each

    def _servos(self) -> list[LegServo]:
        config = self.config
        scales = _gain_scales(config, self.joints)
        kps = self._for_each_servo("joint_kp", config.kp, config.joint_kp)
        kds = self._for_each_servo("joint_kd", config.kd, config.joint_kd)
        servos = []
        for k, kp, kd, in_file in zip(self.driven, kps, kds, self._in_file, strict=True):
            limits = in_file.target_limits if in_file and config.target_limits else UNBOUNDED
            servos.append(LegServo(kp * scales[k], kd * scales[k], limits))
        return servos


def load_robot(config: WalkConfig, robot: str, floor: bool | None = None) -> Model:
    """Load a robot with a floating base. A named one is read from its file, so that its gains are derived too."""
    is_named = robot and is_robot_name(robot)
    return config.load(str(find_robot(robot).path) if is_named else robot, floating=True, floor=floor)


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


def _moved_joints(still: Sequence[str], joints: list[Joint], driven: list[int]) -> list[int]:
    """Return the indices of the driven joints that the setting `still` does not name."""
    _check_patterns("still", still, joints)
    moved = [k for k in driven if not any(fnmatchcase(joints[k].name, pattern) for pattern in still)]
    require(bool(moved), "still", still, "fewer than all the joints")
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

"""Any hand, mounted with its palm up, and the parts of a task that do not depend on what it holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

import abreast.kernel as K
from abreast.env.task import Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.vector import Vec3
from abreast.kernel import Condition, Scalar
from abreast.model.io.from_mujoco import collidable_geoms
from abreast.model.io.mjcf import compile_spec, exclude_overlaps, exclude_self_collisions
from abreast.model.model import Model
from abreast.model.source import MujocoSource
from abreast.settings import require
from abreast.tasks.hands.anatomy import Anatomy, find_anatomy
from abreast.tasks.robot_file import RobotFileConfig, use_training_options

HAND_PPO = {
    "worlds": 512,
    "minibatches": 4,
    "epochs": 3,
    "hidden": (128, 64),
    "initial_noise": 0.45,
    "entropy": 0.004,
    "reward_scale": 0.2,
}
_HEIGHT = 0.3  # metres
KNUCKLES = Vec3(0.0, 0.0, _HEIGHT)  # where the middle of the row of knuckles is mounted
_TOUCH_FORCE = 0.01  # newtons, above which a link feels a touch
_ACTION_LIMIT = 2.5  # With the default `action_scale`, this reaches the whole of each control range.
_START_FLEXION = 0.1  # The hand starts nearly open, so that the objects can be laid on it.
_START_NOISE = 0.05  # radians
_PLACING_STEP = 0.001  # metres


@dataclass(frozen=True)
class HandConfig(RobotFileConfig):
    """The settings that all the hand tasks have."""

    robot: str = "allegro"
    """A hand's name, or a URDF, xacro, MJCF or USD file. --robot is short for this."""
    tilt: float = 0.0
    """The angle by which the fingers point below the horizontal, in radians."""
    grip: float = 0.3
    """How far a zero action closes the fingers, as a share of their range."""
    action_scale: float = 0.4
    """How far an action of 1 moves a control, as a share of its range."""
    smoothing: float = 0.03
    """The time constant of the low-pass filter on the controls, in seconds."""
    friction: float = 1.0
    """The coefficient of sliding friction between the objects and the hand."""
    self_collision: bool = True
    """Whether the hand's links touch each other, where its file lets them."""
    timestep: float = 1 / 120
    """The length of a physics step, in seconds."""
    substeps: int = 4
    """The number of physics steps for each action."""
    episode_seconds: float = 10.0
    """The length of an episode in which nothing is dropped."""
    history: int = 2
    """How many control steps' observations the policy sees."""

    def __post_init__(self) -> None:
        for name in ("action_scale", "friction", "timestep", "substeps"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above zero")
        require(self.smoothing >= 0, "smoothing", self.smoothing, "zero or more")
        require(0 <= self.grip <= 1, "grip", self.grip, "from 0 to 1")
        require(abs(self.tilt) < math.pi / 2, "tilt", self.tilt, "in radians, within ±1.57")


class Hand:
    """A hand whose fingers point along x from `KNUCKLES`, with its own shapes, tendons and actuators.

    Attributes:
        model: the hand alone. A task adds its objects, whose positions then follow the hand's in `qpos`.
        span: the distance across the fingers, in metres, by which objects are sized.
        touch_links: the names of the palm's and the fingers' links that have collision shapes.
    """

    def __init__(self, config: HandConfig) -> None:
        self.config = config
        self.notes: list[str] = []
        file = self._alone(config.load(config.robot, floating=False))
        anatomy = find_anatomy(file)
        self.span = anatomy.span
        self.model = self._mounted(file, anatomy)
        model = self.model.source.compiled
        with_shapes = np.unique(model.geom_bodyid[collidable_geoms(model)]).tolist()
        self.touch_links = [file.link_names[link] for link in with_shapes if file.tree.is_within(link, anatomy.palm)]
        self._control_ranges = _control_ranges(self.model)
        self._start_qpos = anatomy.open_qpos + _START_FLEXION * anatomy.flexion
        self._start_noise = _START_NOISE * (anatomy.flexion != 0)
        self._start_controls = self._controls_for(self._start_qpos)
        self._grip_controls = self._controls_for(anatomy.open_qpos + config.grip * anatomy.flexion)
        palm = file.link_names[anatomy.palm]
        self.notes.append(f"The palm is {palm!r}, and the fingers span {1000 * self.span:.0f} mm.")

    def laid_on(self, shape: Any, x: float, y: float) -> Vec3:
        """Return where a shape is when it has been lowered onto the hand at (x, y), in the pose that starts."""
        model = self.model.with_object(shape).source.compiled
        data = mujoco.MjData(model)
        data.qpos[: self.model.nq] = self._start_qpos + self._start_noise * np.sign(self._start_qpos)
        for z in np.arange(_HEIGHT + 2 * self.span, _HEIGHT - self.span, -_PLACING_STEP).tolist():
            data.qpos[self.model.nq : self.model.nq + 3] = x, y, z - _PLACING_STEP
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if (data.contact.geom == model.ngeom - 1).any():
                return Vec3(x, y, z)
        raise AbreastError(f"The {shape.name} falls through {self.model.name!r}. Give the palm a collision shape.")

    def has_dropped(self, world: World, name: str) -> Condition:
        """Return whether an object has fallen below the hand, or flown well away from it."""
        offset = world.pose(name).position - KNUCKLES
        return (offset.z < -0.7 * self.span) | (offset.norm() > 3 * self.span)

    def start(self, world: World, objects: Sequence[Scalar]) -> None:
        """Open the hand, and set the objects' part of `qpos`."""
        noise = world.random.uniforms(self.model.nq, -1.0, 1.0)
        joints = zip(self._start_qpos.tolist(), self._start_noise.tolist(), noise, strict=True)
        world.qpos = [*(angle + amplitude * draw for angle, amplitude, draw in joints), *objects]
        world.ctrl = self._start_controls

    def task(self, name: str, model: Model, observations: Mapping[str, Any] | None = None, **arguments: Any) -> Task:
        """Return a task in which the policy feels its joints and what touches it, and sees any other `observations`."""
        nq, nv = self.model.nq, self.model.nv
        return Task(
            name=name,
            model=model,
            config=self.config.with_absolute_paths(),
            notes=tuple(self.notes),
            action=self._targets,
            action_limit=_ACTION_LIMIT,
            substeps=self.config.substeps,
            episode_seconds=self.config.episode_seconds,
            history=self.config.history,
            observations={
                "joint_positions": lambda world: world.qpos[:nq],
                "joint_velocities": lambda world: world.qvel[:nv],
                "targets": lambda world: world.ctrl,
                "touch": lambda world: [world.contact_force(link).norm() > _TOUCH_FORCE for link in self.touch_links],
                **(observations or {}),
            },
            **arguments,
        )

    def _targets(self, world: World) -> list[Scalar]:
        config = self.config
        kept = math.exp(-world.dt / config.smoothing) if config.smoothing else 0.0
        controls = zip(world.ctrl, self._grip_controls, world.action, self._control_ranges.tolist(), strict=True)
        return [
            kept * old + (1 - kept) * K.clip(grip + config.action_scale * (high - low) * action, low, high)
            for old, grip, action, (low, high) in controls
        ]

    def _controls_for(self, qpos: np.ndarray) -> list[float]:
        """Return the controls with which each servo, on a joint or a tendon, rests in a pose. Motors get zero."""
        model = self.model.source.compiled
        data = mujoco.MjData(model)
        data.qpos = qpos
        mujoco.mj_fwdPosition(model, data)
        controls = np.zeros(model.nu)
        servos = _servos(model)
        controls[model.actuator_ctrladr[servos]] = data.actuator_length[model.actuator_outadr[servos]]
        return controls.clip(*self._control_ranges.T).tolist()

    def _alone(self, file: Model) -> Model:
        """Return the tree with the most joints, fixed to the world, without the scene that the file puts around it."""
        tree, spec = file.tree, file.source.spec()
        compile_spec(spec, file.name)  # Compiling gives the bodies their ids.
        roots = list(spec.worldbody.bodies)
        root = max(roots, key=lambda body: sum(tree.is_within(placed.link, body.id) for placed in tree.joints))
        free_joints = [joint for joint in root.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
        scenery = [body for body in roots if body.id != root.id]
        for element in (*spec.keys, *spec.sensors, *spec.worldbody.geoms, *free_joints, *scenery):
            spec.delete(element)
        return Model(MujocoSource(compile_spec(spec, file.name), spec))

    def _mounted(self, file: Model, anatomy: Anatomy) -> Model:
        config, spec, model = self.config, file.source.spec(), file.source.compiled
        R_world_file = Rotation.from_euler("y", config.tilt) * Rotation.from_matrix(anatomy.axes.T)
        root = spec.worldbody.first_body()
        root.pos = np.add([0, 0, _HEIGHT], R_world_file.apply(model.body_pos[1] - anatomy.knuckles))
        root.quat = (R_world_file * Rotation.from_quat(model.body_quat[1][[1, 2, 3, 0]])).as_quat()[[3, 0, 1, 2]]
        root.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        self.notes += use_training_options(spec, config.timestep, pyramidal=True)
        if not config.self_collision:
            exclude_self_collisions(spec)
        if count := exclude_overlaps(spec, compile_spec(spec, file.name), anatomy.open_qpos.tolist(), file.link_names):
            self.notes.append(f"{count} pairs of links overlap in the open hand, so they never touch.")
        return Model(MujocoSource(compile_spec(spec, file.name), spec))


def _servos(model: mujoco.MjModel) -> np.ndarray:
    """Return whether each actuator is a position servo."""
    is_affine = model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
    return is_affine & np.isclose(model.actuator_gainprm[:, 0], -model.actuator_biasprm[:, 1])


def _control_ranges(hand: Model) -> np.ndarray:
    """Return each control's range. A servo on a joint may take it from the joint."""
    model = hand.source.compiled
    if not model.nu:
        raise AbreastError(f"{hand.name!r} has no actuators. Give its joints or its tendons position servos.")
    ranges = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, 0.0)
    on_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    for servo in np.flatnonzero(_servos(model) & on_joint):
        control = model.actuator_ctrladr[servo]
        if not model.actuator_ctrllimited[control]:
            ranges[control] = sorted(model.jnt_range[model.actuator_trnid[servo, 0]] * model.actuator_gear[servo, 0])
    if unbounded := [name for name, (low, high) in zip(hand.source.ctrl_names, ranges, strict=True) if low == high]:
        raise AbreastError(f"The actuator {unbounded[0]!r} needs a ctrlrange, which this task's actions are scaled to.")
    return ranges

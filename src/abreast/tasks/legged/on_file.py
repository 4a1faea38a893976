"""Scores a walking policy in plain MuJoCo, on a robot's file as it is. Only what an export holds is used to run it."""

import collections
import math
import os
from collections.abc import Callable
from typing import Any

import mujoco
import mujoco.batch
import numpy as np
from scipy.spatial.transform import Rotation

from abreast.errors import AbreastError
from abreast.model.model import Model
from abreast.tasks.legged.robot import load_robot
from abreast.tasks.legged.walk_config import WalkConfig

OBSERVATIONS = [
    "gyro",
    "gravity",
    "command",
    "joint_positions",
    "joint_velocities",
    "last_action",
    "clock",
    "height_scan",
]
_DROP = 0.01  # metres above the floor at the start
_PROPORTIONAL = int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtDyn.mjDYN_NONE), int(mujoco.mjtTrn.mjTRN_JOINT)


class FileActuators:
    """Makes a file's own actuators act as the policy's servos, within their own limits.

    A position servo with the same gains just gets the target. A joint with no simple actuator gets a torque.
    """

    def __init__(self, model: mujoco.MjModel, joints: list[int], export: dict[str, Any]) -> None:
        self._kp, self._kd = np.array([export["kp"], export["kd"]])
        self._efforts = np.array([limit or math.inf for limit in export["effort_limits"]])
        self._dofs = model.jnt_dofadr[joints]
        kinds = np.c_[model.actuator_gaintype, model.actuator_dyntype, model.actuator_trntype]
        usable = np.flatnonzero((kinds == _PROPORTIONAL).all(1) & (model.actuator_gainprm[:, 0] != 0))
        by_joint = {model.actuator_trnid[actuator, 0]: actuator for actuator in usable[::-1]}
        self._has_actuator = np.array([joint in by_joint for joint in joints])
        actuators = [by_joint[joint] for joint in joints if joint in by_joint]
        self._controls = model.actuator_ctrladr[actuators]
        self._gears = model.actuator_gear[actuators, 0]
        self._gains = model.actuator_gainprm[actuators, 0]
        self._biases = model.actuator_biasprm[actuators, :3].T * (model.actuator_biastype[actuators] != 0)

    def apply(self, batch: mujoco.batch.Batch, targets: np.ndarray, q: np.ndarray, qd: np.ndarray) -> None:
        torques = self._kp * (targets - q) - self._kd * qd
        own = self._has_actuator
        bias = self._biases[0] + self._gears * (self._biases[1] * q[:, own] + self._biases[2] * qd[:, own])
        batch.bind("ctrl")[:, self._controls] = (torques[:, own] / self._gears - bias) / self._gains
        batch.bind("qfrc_applied")[:, self._dofs[~own]] = torques.clip(-self._efforts, self._efforts)[:, ~own]


class RobotsOnFile:
    """Copies of the file's scene, each with the robot standing in the policy's default pose."""

    def __init__(
        self, file: Model, export: dict[str, Any], standing: dict[str, np.ndarray], count: int, threads: int | None
    ) -> None:
        """`standing` has the position of each joint of the model that was trained on."""
        self.model = model = file.to_mujoco()
        ids = {placed.joint.name: k for k, placed in enumerate(file.tree.joints)}
        bases = [k for k, placed in enumerate(file.tree.joints) if placed.joint.kind == "free"]
        if missing := [name for name in export["joint_names"] if name not in ids]:
            raise AbreastError(f"{file.name!r} has no joint {missing[0]!r}. Give a file of the robot that was trained.")
        joints = [ids[name] for name in export["joint_names"]]
        root = model.body_rootid[model.jnt_bodyid[joints[0]]]
        base = next((k for k in bases if model.jnt_bodyid[k] == root), None)
        if base is None:
            raise AbreastError(f"The robot in {file.name!r} is fixed to the world. Give it a <freejoint>.")
        self._base = model.jnt_qposadr[base] + np.arange(7)
        self._base_dofs = model.jnt_dofadr[base] + np.arange(6)
        self._positions, self._dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self._actuators = FileActuators(model, joints, export)
        self._batch = mujoco.batch.Batch(model, count, threads or 0, persistent=True)
        self._qpos, self._qvel = self._batch.bind("qpos"), self._batch.bind("qvel")
        for name, position in standing.items():
            if name in ids and len(position) < 7:
                self._qpos[:, file.tree.joints[ids[name]].positions] = position
        self._floor = model.geom_pos[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE), 2].max()
        self.root_height = next(position[2] for position in standing.values() if len(position) == 7)
        self._qpos[:, self._base] = [0, 0, self._floor + self.root_height + _DROP, 1, 0, 0, 0]

    def step(self, targets: np.ndarray, running: np.ndarray) -> None:
        self._actuators.apply(self._batch, targets, *self.joints())
        self._batch.step(np.flatnonzero(running))

    def push(self, velocities: np.ndarray) -> None:
        self._qvel[:, self._base_dofs[:2]] += velocities

    def joints(self) -> tuple[np.ndarray, np.ndarray]:
        return self._qpos[:, self._positions], self._qvel[:, self._dofs]

    def base(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the base's height, and in its own axes gravity's direction, its velocity and its angular velocity."""
        position, velocity = self._qpos[:, self._base], self._qvel[:, self._base_dofs]
        to_base = Rotation.from_quat(position[:, [4, 5, 6, 3]]).inv()
        return position[:, 2] - self._floor, to_base.apply([0, 0, -1]), to_base.apply(velocity[:, :3]), velocity[:, 3:]


class _Delay:
    """Gives back what it was given, a number of steps later that differs between the rows."""

    def __init__(self, seconds: np.ndarray, timestep: float, first: np.ndarray) -> None:
        self._steps = np.rint(seconds / timestep).astype(int)
        self._ring = np.repeat(first[None], self._steps.max() + 1, 0)
        self._count = 0

    def add(self, values: np.ndarray) -> np.ndarray:
        self._count += 1
        self._ring[self._count % len(self._ring)] = values
        return self._ring[(self._count - self._steps) % len(self._ring), np.arange(len(values))]


def score_on_file(
    file: str | os.PathLike[str],
    trained: Model,
    config: WalkConfig,
    export: dict[str, Any],
    policy: Callable[[np.ndarray], np.ndarray],
    episodes: int,
    seed: int,
    threads: int | None,
) -> dict[str, float]:
    """Return the scores, with the settings' commands, pushes, latencies and noise. Nothing else is randomised."""
    rng = np.random.default_rng(seed)
    qpos = trained.to_mujoco().key("standing").qpos
    standing = {placed.joint.name: qpos[placed.positions] for placed in trained.tree.joints}
    robots = RobotsOnFile(load_robot(config, os.fspath(file), floor=True), export, standing, episodes, threads)
    timestep, dt = robots.model.opt.timestep, 1 / export["rate_hz"]
    moved = export["moved_joints"]
    pose = np.array(export["default_pose"])
    limits = np.array([limit or (-math.inf, math.inf) for limit in export.get("target_limits", [None])]).T

    def sensed() -> np.ndarray:
        _, gravity, _, gyro = robots.base()
        q, qd = robots.joints()
        return np.c_[gyro, gravity, (q - pose)[:, moved], qd[:, moved]]

    def new_commands() -> np.ndarray:
        lows, highs = np.transpose([config.forward, config.sideways, config.yaw])
        return rng.uniform(lows, highs, (episodes, 3))

    noises = {name: config.observation_noise * amplitude for name, amplitude in vars(config.noise).items()}
    readings = sensed()
    late_targets = _Delay(rng.uniform(*config.action_latency, episodes), timestep, np.tile(pose, (episodes, 1)))
    late_readings = _Delay(rng.uniform(*config.observation_latency, episodes), timestep, readings)
    history = collections.deque[dict[str, np.ndarray]](maxlen=export["history"])
    commands, action = new_commands(), np.zeros((episodes, len(moved)))
    running = np.ones(episodes, bool)
    errors, steps, physics_steps = np.zeros(2), 0, 0
    lever = [0, 0, export["standing_height"] - robots.root_height]  # The task measures the motion at that height.
    for step in range(round(config.episode_seconds / dt)):
        phase = 2 * np.pi * export["gait_frequency"] * step * dt
        parts = dict(zip(noises, np.split(readings, [3, 6, 6 + len(moved)], axis=1), strict=True))
        terms = {name: x + rng.uniform(-noises[name], noises[name], x.shape) for name, x in parts.items()}
        terms |= {
            "command": commands,
            "last_action": action,
            "clock": np.tile([np.sin(phase), np.cos(phase)], (episodes, 1)),
        }
        terms["height_scan"] = np.tile(robots.base()[0] - robots.root_height, (len(export["scan_points"]), 1)).T
        history.extendleft([terms] * (1 if history else export["history"]))
        action = policy(np.hstack([old[term["name"]] for term in export["observations"] for old in history]))
        targets = np.tile(pose, (episodes, 1))
        targets[:, moved] += export["action_scale"] * action
        targets = targets.clip(*limits)
        while physics_steps < round((step + 1) * dt / timestep):
            robots.step(late_targets.add(targets), running)
            readings = late_readings.add(sensed())
            physics_steps += 1

        height, gravity, velocity, gyro = robots.base()
        velocity += np.cross(gyro, lever)
        misses = np.c_[np.linalg.norm(velocity[:, :2] - commands[:, :2], axis=1), abs(gyro[:, 2] - commands[:, 2])]
        errors += misses[running].sum(0)
        steps += running.sum()
        running &= (gravity[:, 2] < -0.5) & (height - lever[2] * gravity[:, 2] > 0.5 * export["standing_height"])
        if not running.any():
            break
        commands = np.where(rng.random((episodes, 1)) < dt / config.command_seconds, new_commands(), commands)
        is_pushed = rng.random((episodes, 1)) < dt / config.push_seconds
        robots.push(is_pushed * rng.uniform(-config.push_speed, config.push_speed, (episodes, 2)))
    velocity_error, yaw_error = (errors / steps).tolist()
    return {
        "velocity_error": velocity_error,
        "yaw_error": yaw_error,
        "fall_rate": float(1 - running.mean()),
        "episode_seconds": float(steps * dt / episodes),
    }

"""The walking task: a legged robot tracks a commanded velocity, with observations that a real robot has."""

import functools
import math
import statistics
from typing import Any

import abreast.kernel as K
from abreast.env.parts.terms import Reward, Term
from abreast.env.recipe import Recipe
from abreast.env.task import Task
from abreast.env.world import World
from abreast.tasks.actuator_networks import with_actuator_network
from abreast.tasks.legged.robot import LeggedRobot
from abreast.tasks.legged.terrain import TiledTerrain
from abreast.tasks.legged.walk_config import WalkConfig
from abreast.tasks.legged.walk_symmetry import with_symmetry
from abreast.tasks.legged.walk_terms import SCAN_GRID, WalkTerms, scan_spacing, sum_of_squares
from abreast.tasks.legged.walking_model import WalkingModel
from abreast.tasks.transfer import (
    with_action_latency,
    with_observation_latency,
    with_observation_noise,
    with_torque_speed_limits,
)

_PPO = {
    "samples": 4_000_000,
    "worlds": 256,
    "steps": 24,
    "minibatches": 4,
    "epochs": 3,
    "entropy": 0.008,
    "final_entropy": 0.1,
    "final_horizon": 2.5,
    "reward_scale": 0.1,
}
_BIPED_PPO = _PPO | {"samples": 12_000_000}
_SYMMETRIC_PPO = {"symmetry": "augment", "epochs": 2}
_INITIAL_NOISE = 0.7
_NOISE_EFFORT = 0.5  # The first exploration noise asks a typical servo for at most this share of its effort.
_UNBOUNDED_PENALTIES = ("swing_height", "slip", "bounce", "wobble", "height", "posture", "splay")
_MOST_PENALTY = 1e3  # before its weight. Only diverged physics reaches it, and a greater one would ruin the critic.
_TURN_SMOOTHING = 0.2  # seconds
_TERRAIN_FACTOR = 2  # on the samples


def walk(name: str, config: WalkConfig) -> Task:
    """Return the walking task for the robot that the settings name."""
    robot = LeggedRobot(config)
    config = robot.config
    terrain = TiledTerrain(config, margin=5.5 * scan_spacing(robot)) if config.terrain else None
    walking_model = WalkingModel(robot, terrain)
    terms = WalkTerms(robot, walking_model, terrain)
    varied = ["geom_friction", "body_mass", "actuator_gainprm", "actuator_biasprm"]
    if config.torque_speed:
        varied.append("actuator_forcerange")
    mj_model = walking_model.model.source.compiled
    scales = {"dof_damping": config.damping_scale, "dof_frictionloss": config.joint_friction_scale}
    scales = {name: scale for name, scale in scales.items() if scale != (1, 1) and getattr(mj_model, name).any()}
    task = Task(
        name=name,
        model=walking_model.model,
        config=config,
        action=terms.targets,
        action_size=len(robot.moved),
        action_limit=6.0,
        keyframe="standing",
        history=config.history,
        notes=(*robot.notes, *walking_model.notes),
        commands={"forward": config.forward, "sideways": config.sideways, "yaw": config.yaw},
        deployment=_deployment(robot),
        substeps=robot.substeps,
        episode_seconds=config.episode_seconds,
        vary=(*varied, *scales),
        memory={"command": 3},
        resets={
            "stand": terms.stand,
            "command": terms.new_command,
            "friction": terms.randomise_friction,
            "masses": terms.randomise_masses,
            "gains": terms.randomise_gains,
            **{name: functools.partial(terms.randomise_joints, name, scale) for name, scale in scales.items()},
        },
        events={"command": terms.change_command, "push": terms.push},
        observations={
            "gyro": terms.gyro,
            "gravity": terms.gravity,
            "command": lambda world: world.memory["command"],
            "joint_positions": terms.joint_offsets,
            "joint_velocities": terms.joint_velocities,
            "last_action": lambda world: world.action,
            "clock": terms.clock,
        },
        privileged={
            "linear_velocity": terms.linear_velocity,
            "height": terms.height,
            "foot_contacts": terms.foot_contacts,
            "foot_heights": terms.foot_heights,
        },
        rewards=_rewards(terms),
        terminations={"fall": terms.fallen},
        measures={
            "velocity_error": terms.velocity_error,
            "yaw_error": terms.yaw_error,
            "gait_match": terms.gait_match,
            "foot_lift": terms.foot_lift,
        },
    )
    if config.weights.track_turn:
        task = _with_turn_tracking(task, terms)
    if terrain:
        task = _with_curriculum(task, terms, terrain)
    task = with_symmetry(_with_hardware_effects(task, robot), robot)
    recipe = Recipe({"ppo": _ppo_settings(robot)}, unless_changed={"ppo": _SYMMETRIC_PPO} if task.symmetry else {})
    return task.with_arguments(recipe=recipe)


def _ppo_settings(robot: LeggedRobot) -> dict[str, Any]:
    settings: dict[str, Any] = dict(_BIPED_PPO if len(robot.feet) == 2 else _PPO)
    if robot.config.terrain:
        settings["samples"] *= _TERRAIN_FACTOR
    # Stiff servos turn noise into shaking, in which no reward tells a good step from a bad one.
    effort_of_action = robot.config.action_scale * statistics.median(robot.efforts_per_radian)
    noise = _NOISE_EFFORT / max(effort_of_action, _NOISE_EFFORT / _INITIAL_NOISE)
    return settings | {"initial_noise": float(f"{noise:.2g}")}


def _rewards(terms: WalkTerms) -> dict[str, Reward]:
    """Return the rewards, each with the weight of the same name in the settings."""
    functions: dict[str, Term] = {
        "track_velocity": lambda world: K.exp(-((terms.velocity_error(world) / 0.35) ** 2)),
        "track_yaw": lambda world: K.exp(-((terms.yaw_error(world) / 0.45) ** 2)),
        "gait": terms.gait_match,
        "swing_height": terms.swing_error,
        "slip": terms.slip,
        "bounce": lambda world: terms.linear_velocity(world).z ** 2,
        "wobble": lambda world: sum_of_squares(terms.gyro(world)[:2]),
        "tilt": lambda world: sum_of_squares(terms.gravity(world)[:2]),
        "height": lambda world: (terms.height(world) / terms.robot.standing_height - 1.0) ** 2,
        "posture": lambda world: sum_of_squares(terms.joint_offsets(world)),
        "action_rate": terms.action_rate,
        "fall": terms.fallen,
        # This has a slope where the velocity's error is too large for track_velocity to have one.
        "drift": lambda world: K.clip(terms.velocity_error(world) - 0.35, 0.0, 1.0),
        "splay": terms.splay,
        "foot_tilt": terms.foot_tilt,
        "effort": terms.effort,
        "effort_rate": terms.effort_rate,
    }

    def bounded(term: Term) -> Term:
        return lambda world: K.minimum(term(world), _MOST_PENALTY)

    functions |= {name: bounded(functions[name]) for name in _UNBOUNDED_PENALTIES}
    return {name: Reward(function, getattr(terms.config.weights, name)) for name, function in functions.items()}


def _with_turn_tracking(task: Task, terms: WalkTerms) -> Task:
    """Return the task with a reward for the smoothed yaw rate. A biped's hips twist too much to learn from the raw."""

    def turn_rate(world: World) -> K.Scalar:
        (before,) = world.memory["turn_rate"]
        return before + (terms.gyro(world).z - before) * (1 - math.exp(-world.dt / _TURN_SMOOTHING))

    def remember(world: World) -> None:
        world.memory["turn_rate"] = [turn_rate(world)]

    def track_turn(world: World) -> K.Scalar:
        return K.exp(-(((turn_rate(world) - world.memory["command"][2]) / 0.4) ** 2))

    reward = Reward(track_turn, terms.config.weights.track_turn)
    return task.with_terms(memory={"turn_rate": 1}, rewards={"track_turn": reward}, events={"turn_rate": remember})


def _with_curriculum(task: Task, terms: WalkTerms, terrain: TiledTerrain) -> Task:
    """Return the task with the terrain's curriculum of levels, and with a height scan."""
    period = 0.45 * task.episode_seconds  # A whole episode is judged twice.

    def update_level(world: World) -> None:
        terrain.update_level(world, terms.velocity_error(world), terms.fallen(world), period)

    task = task.with_terms(
        memory={"level": 1, "tile": 2, "errors": 2},
        events={"promote": update_level, "wrap": terrain.wrap_around},
        measures={"level": terrain.tile_level},
    )
    scan = {"height_scan": terms.height_scan}
    task = task.with_terms(observations=scan) if terms.config.height_scan else task.with_terms(privileged=scan)
    return task.with_arguments(curriculum={"level": (0.0, terrain.levels - 1.0)})


def _with_hardware_effects(task: Task, robot: LeggedRobot) -> Task:
    """Return the task with the latencies, noise and motor models that the settings ask for."""
    config = robot.config
    if config.action_latency[1]:
        task = with_action_latency(task, config.action_latency)
    if config.observation_latency[1]:
        sizes = {"gyro": 3, "gravity": 3, "joint_positions": len(robot.moved), "joint_velocities": len(robot.moved)}
        task = with_observation_latency(task, config.observation_latency, sizes)
    if config.observation_noise:
        amplitudes = {name: config.observation_noise * amplitude for name, amplitude in vars(config.noise).items()}
        task = with_observation_noise(task, amplitudes)
    if config.torque_speed:
        task = with_torque_speed_limits(task, list(map(robot.no_load_speed, robot.servo_joints)), config.stall_torque)
    if config.actuator_network:
        task = with_actuator_network(task, config.actuator_network, history=config.actuator_history)
    return task


def _deployment(robot: LeggedRobot) -> dict[str, Any]:
    """Return what a real robot's controller needs to run the exported policy. docs/deployment.md describes the keys."""
    joints = robot.servo_joints
    scan_points = [[scan_spacing(robot) * x for x in point] for point in SCAN_GRID]
    limits = [list(servo.target_limits) if math.isfinite(servo.target_limits[0]) else None for servo in robot.servos]
    return ({"target_limits": limits} if any(limits) else {}) | {
        "base_link": robot.base_link,
        "joint_names": [joint.name for joint in joints],
        "default_pose": [robot.pose[k] for k in robot.driven],
        "action_scale": robot.config.action_scale,
        "moved_joints": [robot.driven.index(k) for k in robot.moved],
        "kp": [servo.kp for servo in robot.servos],
        "kd": [servo.kd for servo in robot.servos],
        "effort_limits": [joint.max_effort if math.isfinite(joint.max_effort) else None for joint in joints],
        "gait_frequency": robot.gait_frequency,
        "standing_height": robot.standing_height,
        "scan_points": scan_points if robot.config.terrain else [],
    }

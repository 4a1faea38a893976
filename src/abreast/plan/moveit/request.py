"""MoveIt's MotionPlanRequest message."""

from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.load import PathLike
from abreast.model.joint_set import JointSet
from abreast.model.model import Model, require_model
from abreast.plan.moveit.messages import REQUEST
from abreast.plan.moveit.planning_scene import PlanningScene
from abreast.plan.moveit.robot_state import AT_REST, is_identity
from abreast.plan.moveit.ros_yaml import conformed, reading
from abreast.plan.sampling.buffers import LIMIT_TOLERANCE
from abreast.plan.scene import Scene

_TOOL_PATHS = ("LIN", "CIRC", "POLYLINE")  # Pilz's planners, whose names give the shape of the tool's path


class Request(NamedTuple):
    """For `Planner(model, joint_names).move(start, goal, scene, hold, velocity=velocity, speed_scale=speed_scale)`."""

    joint_names: tuple[str, ...]
    start: np.ndarray
    goal: Any  # rows of configurations, or a pose for each tool
    hold: dict[str, float]
    timeout: float | None
    velocity: np.ndarray | None  # at the start, unless that is at rest
    speed_scale: tuple[float | None, float | None, None]  # on velocity, acceleration and jerk, where they are set
    scene: Scene  # as seen from the start state
    model: Model  # with the scene's allowed collisions between links


def read_request(file: PathLike, model: Model, scene: PathLike | bool | None = None) -> Request:
    """The start, and goals as joint positions or a pose for each link. Goals are met exactly, whatever tolerance.

    Args:
        scene: the PlanningScene file that the start state is laid over, or False if there is none.
    """
    planning = PlanningScene(require_model("read_request", model))
    if scene is not None and scene is not False:
        planning.read(str(scene))
    return request_in(planning, file, alone=scene is None)


def request_in(planning: PlanningScene, file: PathLike, alone: bool = False) -> Request:
    """`alone` means that the caller may have a scene that is not known here."""
    model = planning.robot()
    with reading(file, "MotionPlanRequest", tuple(REQUEST)) as given:
        message = conformed(given, REQUEST)
        state, goals, leading = message["start_state"], message["goal_constraints"], JointSet(model).names
        _check_supported(message)
        planning.set_joints(state)
        planning.attach(state)
        now = planning.positions
        if alone:
            _check_complete(planning, state, leading)
        group = _group(message["group_name"], model)
        by_joints = bool(goals[0]["joint_constraints"])
        rows = [_joint_goal(goal, model) for goal in goals] if by_joints else []
        names = tuple(dict.fromkeys([*(name for row in rows for name in row), *(group or ([] if rows else leading))]))
        for name in names:
            if group and name not in group:
                raise AbreastError(f"a goal names {name!r}, which is not in the group {message['group_name']!r}.")
            if name not in now:
                raise AbreastError(f"the start state lacks the joint {name!r}.")
        _check_workspace(message["workspace_parameters"], names)
        # A joint that a goal leaves free ends where it starts.
        goal = np.array([[(now | row)[name] for name in names] for row in rows]) if rows else _poses(goals, planning)
        factors = [message[f"max_{rate}_scaling_factor"] for rate in ("velocity", "acceleration")]
        if not all(0 <= factor <= 1 for factor in factors):
            raise AbreastError(f"its scaling factors must be from 0, which is unset, to 1, not {factors}.")
        return Request(
            joint_names=names,
            start=np.array([now[name] for name in names]),
            goal=goal,
            hold={name: value for name, value in now.items() if name not in names},
            timeout=message["allowed_planning_time"] or None,
            velocity=_velocity(planning.velocities, names, leading),
            speed_scale=(factors[0] or None, factors[1] or None, None),
            scene=planning.scene(),
            model=model,
        )


def _check_supported(message: dict[str, Any]) -> None:
    for key in ("path_constraints", "trajectory_constraints"):
        if any(value for name, value in message[key].items() if name != "name"):
            raise AbreastError(f"{key} are not supported. Remove them.")
    if message["max_cartesian_speed"] > 0:
        raise AbreastError("max_cartesian_speed is not supported. Set it to 0, and use max_velocity_scaling_factor.")
    if message["planner_id"] in _TOOL_PATHS:
        raise AbreastError(f"planner_id {message['planner_id']} is not supported. For a straight stroke, use approach.")
    goals = message["goal_constraints"]
    if any(goal["visibility_constraints"] for goal in goals):
        raise AbreastError("visibility_constraints are not supported. Remove them.")
    by_joints = [bool(goal["joint_constraints"]) for goal in goals]
    by_poses = [bool(goal["position_constraints"] or goal["orientation_constraints"]) for goal in goals]
    if any(by_joints) == any(by_poses) or not (all(by_joints) or len(goals) == 1):
        raise AbreastError("its goal_constraints must be goals that all have joint constraints, or one goal of poses.")


def _check_workspace(box: dict[str, Any], names: tuple[str, ...]) -> None:
    """MoveIt keeps a planar joint inside the box. Here such a joint is two slides and a hinge."""
    for joint in (name.removesuffix("_turn") for name in names if name.endswith("_turn")):
        if {f"{joint}_x", f"{joint}_y"} <= set(names) and (box["min_corner"] != box["max_corner"]).any():
            raise AbreastError(
                f"workspace_parameters cannot bound the planar joint {joint!r}. "
                f"Remove them, and load the robot with ranges= for {joint}_x and {joint}_y."
            )


def _check_complete(planning: PlanningScene, state: dict[str, Any], leading: tuple[str, ...]) -> None:
    """A scene that is read by itself would not see what the start state changes."""
    faults = {
        "moves the base": not is_identity(planning.T_planning_base),
        "holds attached objects": bool(planning.objects),
        "takes some joints from the scene": state["is_diff"] and len(planning.positions) < len(leading),
    }
    for fault in (fault for fault, found in faults.items() if found):
        raise AbreastError(
            f"its start state {fault}, so it must be read together with its scene. "
            "Pass scene=<file>, or False if there is none, and plan in the request's `scene`."
        )


def _group(name: str, model: Model) -> tuple[str, ...]:
    if not name:
        return ()
    if name not in model.semantics.groups:
        error = unknown_name("SRDF group", name, model.semantics.groups)
        raise AbreastError(f"{error} Correct or remove group_name, or load the robot with its SRDF.")
    if not (joints := JointSet(model, name).names):
        raise AbreastError(f"the group {name!r} has no hinge or slide to plan for.")
    return joints


def _joint_goal(goal: dict[str, Any], model: Model) -> dict[str, float]:
    """By leading joint. A follower's position is a demand on its leader."""
    joints = {placed.joint.name: placed.joint for placed in model.tree.joints if placed.joint.nq == 1}
    row: dict[str, float] = {}
    for own in goal["joint_constraints"]:
        name, position = own["joint_name"], own["position"]
        if name not in joints:
            raise unknown_name("moving joint", name, joints)
        if tie := joints[name].mimic:
            if not tie.multiplier:
                raise AbreastError(f"a goal names {name!r}, which cannot move.")
            name, position = tie.leader, (position - tie.offset) / tie.multiplier
        if abs(row.setdefault(name, position) - position) > LIMIT_TOLERANCE:
            raise AbreastError(f"a goal needs {name!r} both at {row[name]:g} and at {position:g}.")
    return row


def _velocity(speeds: dict[str, float], names: tuple[str, ...], leading: tuple[str, ...]) -> np.ndarray | None:
    moving = [name for name in leading if abs(speeds.get(name, 0.0)) > AT_REST]
    for name in (name for name in moving if name not in names):
        raise AbreastError(f"{name!r} has a velocity at the start, but is not planned, so it must stand still.")
    return np.array([speeds.get(name, 0.0) for name in names]) if moving else None


def _poses(goals: list[Any], planning: PlanningScene) -> dict[str, Any]:
    points, turns = (
        {own["link_name"]: own for own in goals[0][key]} for key in ("position_constraints", "orientation_constraints")
    )
    if len(points) + len(turns) < len(goals[0]["position_constraints"] + goals[0]["orientation_constraints"]):
        raise AbreastError("a goal may have only one position and one orientation constraint for each link.")
    if turns.keys() - points.keys():
        raise AbreastError("a goal needs joint constraints, or a position constraint for each of its links.")
    T_base_planning = planning.T_planning_base.inverse()
    found: dict[str, Any] = {}
    for link, own in points.items():
        if not (centres := own["constraint_region"]["primitive_poses"]):
            raise AbreastError(f"the constraint_region of {link!r} needs a primitive, whose centre is the goal.")
        found[link] = (T_base_planning @ planning.frame(own["header"]) @ centres[0]).position
        if turn := turns.get(link):
            rotation = T_base_planning @ planning.frame(turn["header"]) @ turn["orientation"]
            found[link] = Pose(found[link], rotation.wxyz) @ Pose(-own["target_point_offset"])
        elif own["target_point_offset"].any():
            raise AbreastError(f"the target_point_offset of {link!r} needs an orientation constraint too.")
    return found

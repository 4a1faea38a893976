"""Massively parallel robot simulation and learning. The manual is in README.md and docs/."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import AbreastError, AbreastWarning

if TYPE_CHECKING:
    from abreast.control.driving import Driving
    from abreast.control.flight import Flight
    from abreast.geometry.pose import Pose
    from abreast.geometry.rotation import Quat
    from abreast.geometry.vector import Mat3, Vec3
    from abreast.learn.data.demonstrations import demonstrate
    from abreast.learn.evaluate import evaluate
    from abreast.learn.runs.export import export
    from abreast.learn.runs.run import Run
    from abreast.learn.train import train
    from abreast.model.io.load import load
    from abreast.model.kinematics import Kinematics
    from abreast.model.model import Model, empty_model
    from abreast.model.options import Servo
    from abreast.model.robots.catalogue import robot_names
    from abreast.model.robots.differential_drive import DifferentialDrive
    from abreast.model.robots.multirotor import Multirotor, Rotor
    from abreast.model.robots.named_vehicles import vehicle
    from abreast.model.robots.spacecraft import ReactionWheel, Spacecraft, Thruster
    from abreast.model.scenes.obstacle_field import Obstacles
    from abreast.model.scenes.terrain import generate_terrain
    from abreast.plan.ik.solver import IK
    from abreast.plan.kinodynamic.planner import KinodynamicPlanner
    from abreast.plan.kinodynamic.system import System
    from abreast.plan.moveit.planning_scene import read_scene
    from abreast.plan.moveit.request import read_request
    from abreast.plan.mpc import MPC
    from abreast.plan.obstacles import Box, Capsule, Cylinder, Mesh, PointCloud, Sphere
    from abreast.plan.plan import Plan
    from abreast.plan.planner import Planner
    from abreast.plan.scene import Scene
    from abreast.plan.tamp.planner import TaskPlanner
    from abreast.plan.tamp.things import Grasp, Gripper, Item, Surface
    from abreast.plan.trajopt.limits import read_limits
    from abreast.plan.trajopt.move import Move
    from abreast.rendering.camera import Camera
    from abreast.sim.rigid.differentiable import Dynamics
    from abreast.sim.sensors.settings import HeightScan, Imu, Lidar, RangeFinder, RayCamera
    from abreast.sim.sim import Sim
    from abreast.sim.snapshot import Snapshot
    from abreast.tasks.catalogue import make
    from abreast.view.picture import render
    from abreast.view.planning import PlanViewer
    from abreast.view.player import play, record
    from abreast.view.replay import Replay
    from abreast.view.viewer import Viewer

__version__ = "0.1.0"
__all__ = [
    "IK",
    "MPC",
    "AbreastError",
    "AbreastWarning",
    "Box",
    "Camera",
    "Capsule",
    "Cylinder",
    "DifferentialDrive",
    "Driving",
    "Dynamics",
    "Flight",
    "Grasp",
    "Gripper",
    "HeightScan",
    "Imu",
    "Item",
    "Kinematics",
    "KinodynamicPlanner",
    "Lidar",
    "Mat3",
    "Mesh",
    "Model",
    "Move",
    "Multirotor",
    "Obstacles",
    "Plan",
    "PlanViewer",
    "Planner",
    "PointCloud",
    "Pose",
    "Quat",
    "RangeFinder",
    "RayCamera",
    "ReactionWheel",
    "Replay",
    "Rotor",
    "Run",
    "Scene",
    "Servo",
    "Sim",
    "Snapshot",
    "Spacecraft",
    "Sphere",
    "Surface",
    "System",
    "TaskPlanner",
    "Thruster",
    "Vec3",
    "Viewer",
    "demonstrate",
    "empty_model",
    "evaluate",
    "export",
    "generate_terrain",
    "load",
    "make",
    "play",
    "read_limits",
    "read_request",
    "read_scene",
    "record",
    "render",
    "robot_names",
    "train",
    "vehicle",
]

# Each name is imported on first use, so that a program pays only for the parts it needs.
_NAMES_BY_MODULE = {
    "geometry.pose": "Pose",
    "geometry.rotation": "Quat",
    "geometry.vector": "Mat3 Vec3",
    "learn.data.demonstrations": "demonstrate",
    "learn.evaluate": "evaluate",
    "learn.runs.export": "export",
    "learn.runs.run": "Run",
    "learn.train": "train",
    "model.robots.catalogue": "robot_names",
    "model.kinematics": "Kinematics",
    "model.scenes.terrain": "generate_terrain",
    "model.io.load": "load",
    "model.model": "Model empty_model",
    "model.scenes.obstacle_field": "Obstacles",
    "model.options": "Servo",
    "model.robots.named_vehicles": "vehicle",
    "model.robots.multirotor": "Multirotor Rotor",
    "model.robots.spacecraft": "ReactionWheel Spacecraft Thruster",
    "model.robots.differential_drive": "DifferentialDrive",
    "plan.ik.solver": "IK",
    "plan.kinodynamic.planner": "KinodynamicPlanner",
    "plan.kinodynamic.system": "System",
    "plan.moveit.planning_scene": "read_scene",
    "plan.moveit.request": "read_request",
    "plan.mpc": "MPC",
    "plan.plan": "Plan",
    "plan.planner": "Planner",
    "plan.scene": "Scene",
    "plan.obstacles": "Box Capsule Cylinder Mesh PointCloud Sphere",
    "plan.tamp.planner": "TaskPlanner",
    "plan.tamp.things": "Grasp Gripper Item Surface",
    "plan.trajopt.limits": "read_limits",
    "plan.trajopt.move": "Move",
    "sim.rigid.differentiable": "Dynamics",
    "sim.sensors.settings": "HeightScan Imu Lidar RangeFinder RayCamera",
    "sim.sim": "Sim",
    "sim.snapshot": "Snapshot",
    "control.driving": "Driving",
    "control.flight": "Flight",
    "tasks.catalogue": "make",
    "rendering.camera": "Camera",
    "view.picture": "render",
    "view.planning": "PlanViewer",
    "view.player": "play record",
    "view.replay": "Replay",
    "view.viewer": "Viewer",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in ("kernel", "tasks", "learn"):
        return importlib.import_module(f"abreast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'abreast' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"abreast.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "kernel", "learn", "tasks"]

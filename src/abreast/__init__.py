"""Massively parallel robot simulation and learning. The manual is in README.md and docs/."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import AbreastError, AbreastWarning

if TYPE_CHECKING:
    from abreast.geometry.pose import Pose
    from abreast.geometry.rotation import Quat
    from abreast.geometry.vector import Mat3, Vec3
    from abreast.learn.demonstrations import demonstrate
    from abreast.learn.evaluate import evaluate
    from abreast.learn.export import export
    from abreast.learn.run import Run
    from abreast.learn.train import train
    from abreast.model.catalogue import robot_names
    from abreast.model.kinematics import Kinematics
    from abreast.model.landscapes import generate_terrain
    from abreast.model.load import load
    from abreast.model.model import Model, empty_model
    from abreast.model.obstacles import Obstacles
    from abreast.model.options import Servo
    from abreast.model.vehicles.fleet import vehicle
    from abreast.model.vehicles.multirotor import Multirotor, Rotor
    from abreast.model.vehicles.spacecraft import ReactionWheel, Spacecraft, Thruster
    from abreast.model.vehicles.wheeled import DifferentialDrive
    from abreast.plan.ik import IK
    from abreast.plan.kinodynamic.planner import KinodynamicPlanner
    from abreast.plan.kinodynamic.system import System
    from abreast.plan.moveit.planning_scene import read_scene
    from abreast.plan.moveit.request import read_request
    from abreast.plan.mpc import MPC
    from abreast.plan.plan import Plan
    from abreast.plan.planner import Planner
    from abreast.plan.scene import Scene
    from abreast.plan.shapes import Box, Capsule, Cylinder, Mesh, PointCloud, Sphere
    from abreast.plan.tamp.planner import TaskPlanner
    from abreast.plan.tamp.things import Grasp, Gripper, Item, Surface
    from abreast.plan.timing.limits import read_limits
    from abreast.plan.timing.move import Move
    from abreast.sim.differentiable import Dynamics
    from abreast.sim.sensing.sensors import HeightScan, Imu, Lidar, RangeFinder, RayCamera
    from abreast.sim.sim import Sim
    from abreast.sim.snapshot import Snapshot
    from abreast.sim.vehicles.driving import Driving
    from abreast.sim.vehicles.flight import Flight
    from abreast.tasks.registry import make
    from abreast.view.camera import Camera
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
    "learn.demonstrations": "demonstrate",
    "learn.evaluate": "evaluate",
    "learn.export": "export",
    "learn.run": "Run",
    "learn.train": "train",
    "model.catalogue": "robot_names",
    "model.kinematics": "Kinematics",
    "model.landscapes": "generate_terrain",
    "model.load": "load",
    "model.model": "Model empty_model",
    "model.obstacles": "Obstacles",
    "model.options": "Servo",
    "model.vehicles.fleet": "vehicle",
    "model.vehicles.multirotor": "Multirotor Rotor",
    "model.vehicles.spacecraft": "ReactionWheel Spacecraft Thruster",
    "model.vehicles.wheeled": "DifferentialDrive",
    "plan.ik": "IK",
    "plan.kinodynamic.planner": "KinodynamicPlanner",
    "plan.kinodynamic.system": "System",
    "plan.moveit.planning_scene": "read_scene",
    "plan.moveit.request": "read_request",
    "plan.mpc": "MPC",
    "plan.plan": "Plan",
    "plan.planner": "Planner",
    "plan.scene": "Scene",
    "plan.shapes": "Box Capsule Cylinder Mesh PointCloud Sphere",
    "plan.tamp.planner": "TaskPlanner",
    "plan.tamp.things": "Grasp Gripper Item Surface",
    "plan.timing.limits": "read_limits",
    "plan.timing.move": "Move",
    "sim.differentiable": "Dynamics",
    "sim.sensing.sensors": "HeightScan Imu Lidar RangeFinder RayCamera",
    "sim.sim": "Sim",
    "sim.snapshot": "Snapshot",
    "sim.vehicles.driving": "Driving",
    "sim.vehicles.flight": "Flight",
    "tasks.registry": "make",
    "view.camera": "Camera",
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

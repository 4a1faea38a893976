"""Massively parallel robot simulation and learning. The manual is in README.md and docs/."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import AbreastError, AbreastWarning

if TYPE_CHECKING:
    from abreast.geometry.pose import Pose
    from abreast.learn.evaluate import evaluate
    from abreast.learn.export import export
    from abreast.learn.train import train
    from abreast.model.catalogue import robot_names
    from abreast.model.kinematics import Kinematics
    from abreast.model.load import load
    from abreast.model.model import Model
    from abreast.model.options import Servo
    from abreast.sim.sim import Sim
    from abreast.tasks.registry import make
    from abreast.view.camera import Camera
    from abreast.view.picture import render
    from abreast.view.player import play, record
    from abreast.view.viewer import Viewer

__version__ = "0.1.0"
__all__ = [
    "AbreastError",
    "AbreastWarning",
    "Camera",
    "Kinematics",
    "Model",
    "Pose",
    "Servo",
    "Sim",
    "Viewer",
    "evaluate",
    "export",
    "load",
    "make",
    "play",
    "record",
    "render",
    "robot_names",
    "train",
]

# Each name is imported on first use, so that a program pays only for the parts it needs.
_HOMES = {
    "Camera": "view.camera",
    "Kinematics": "model.kinematics",
    "Model": "model.model",
    "Pose": "geometry.pose",
    "Servo": "model.options",
    "Sim": "sim.sim",
    "Viewer": "view.viewer",
    "evaluate": "learn.evaluate",
    "export": "learn.export",
    "load": "model.load",
    "make": "tasks.registry",
    "play": "view.player",
    "record": "view.player",
    "render": "view.picture",
    "robot_names": "model.catalogue",
    "train": "learn.train",
}


def __getattr__(name: str) -> Any:
    if name in ("kernel", "tasks", "learn"):
        return importlib.import_module(f"abreast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'abreast' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"abreast.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "kernel", "learn", "tasks"]

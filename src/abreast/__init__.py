"""Massively parallel robot simulation and learning. The manual is in README.md and docs/."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import AbreastError, AbreastWarning

if TYPE_CHECKING:
    from abreast.geometry.pose import Pose
    from abreast.learn.evaluate import evaluate
    from abreast.learn.train import train
    from abreast.model.catalogue import robot_names
    from abreast.model.load import load
    from abreast.model.model import Model
    from abreast.model.options import Servo
    from abreast.sim.sim import Sim
    from abreast.tasks.registry import make

__version__ = "0.1.0"
__all__ = [
    "AbreastError",
    "AbreastWarning",
    "Model",
    "Pose",
    "Servo",
    "Sim",
    "evaluate",
    "load",
    "make",
    "robot_names",
    "train",
]

# Each name is imported on first use, so that a program pays only for the parts it needs.
_HOMES = {
    "Model": "model.model",
    "Pose": "geometry.pose",
    "Servo": "model.options",
    "Sim": "sim.sim",
    "evaluate": "learn.evaluate",
    "load": "model.load",
    "make": "tasks.registry",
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

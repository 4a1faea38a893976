"""`ab.load`: from a name, a file or a MuJoCo model to a `Model`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from abreast.errors import AbreastError
from abreast.model import xml
from abreast.model.catalogue import find_robot
from abreast.model.mjcf import copy_mujoco, read_mjcf
from abreast.model.model import Model
from abreast.model.options import Options, Servo
from abreast.model.srdf import find_srdf, read_srdf
from abreast.model.tree import Tree
from abreast.model.urdf import read_urdf

PathLike = str | os.PathLike[str]


def load(
    source: Any,
    *,
    srdf: PathLike | bool | None = None,
    packages: Mapping[str, PathLike] | None = None,
    floating: bool | None = None,
    floor: bool | None = None,
    actuators: Servo | str | None = None,
    armature: float | None = None,
    timestep: float | None = None,
    self_collision: bool | None = None,
    repair_inertia: bool | None = None,
) -> Model:
    """Read a robot: a name from `ab.robot_names()`, a URDF or MJCF file, or a `mujoco.MjModel`.

    An option left at `None` stays as the file, or the named robot's preset, has it.

    Args:
        srdf: a URDF's SRDF file, or False for none. By default, one of the same name is looked for nearby.
        packages: the folder of each ROS package that `package://` paths name.
        floating: give a URDF's root link a free joint, a gyro and an accelerometer.
        floor: add a plane at z = 0.
        actuators: for a URDF, "servo", "torque", "none" or an `ab.Servo` with gains.
        armature: the rotor inertia of every joint but a free one, in kg m².
        timestep: in seconds.
        self_collision: False keeps a robot's links from touching each other.
        repair_inertia: replace impossible inertias by the nearest possible ones.
    """
    options = Options(floating, floor, actuators, armature, timestep, self_collision, repair_inertia)
    if isinstance(source, mujoco.MjModel):
        _refuse_urdf_options(srdf, packages)
        return _from_mujoco(copy_mujoco(source, options))
    if not isinstance(source, (str, os.PathLike)):
        raise AbreastError(f"load() takes a robot's name, a path or a mujoco.MjModel, not {type(source).__name__}.")
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and not os.path.isfile(path) and path.name == source and not _is_robot_file(path):
        entry = find_robot(source)
        given = {name: value for name, value in vars(options).items() if value is not None}
        path, options = entry.path, dataclasses.replace(entry.options, **given)

    text = xml.read_text(path)
    root = xml.parse(path, text)
    if root.tag == "mujoco":
        _refuse_urdf_options(srdf, packages)
        return _from_mujoco(read_mjcf(path, text, options))
    if root.tag != "robot":
        raise root.error(f"the file starts with <{root.tag}>. A URDF starts with <robot>, and MJCF with <mujoco>.")
    if macro := next((child for child in root.children if child.tag.startswith("xacro:")), None):
        raise macro.error("this is a xacro file. Expand it first: xacro robot.urdf.xacro > robot.urdf")
    robot = read_urdf(root, _package_folders(packages), bool(options.floating))
    srdf_path = None if srdf is False else find_srdf(path) if srdf in (None, True) else Path(str(srdf))
    if srdf_path is not None:
        robot = dataclasses.replace(robot, semantics=read_srdf(srdf_path, robot.tree))
    return Model(robot.name, robot.tree, robot, options)


def _is_robot_file(path: Path) -> bool:
    return path.suffix.lower() in (".urdf", ".xml", ".mjcf", ".xacro")


def _from_mujoco(model: Any) -> Model:
    name = model.names[: model.names.index(0)].decode(errors="replace")
    return Model(name, Tree.from_mujoco(model), model)


def _refuse_urdf_options(srdf: object, packages: object) -> None:
    if srdf or packages:
        raise AbreastError("srdf= and packages= go with a URDF. Leave them out for MJCF.")


def _package_folders(packages: Mapping[str, PathLike] | None) -> dict[str, Path]:
    if not isinstance(packages or {}, Mapping):
        raise AbreastError('packages= maps each package\'s name to its folder, as in {"arm_description": "~/arm"}.')
    folders = {name: Path(os.path.expanduser(str(folder))).absolute() for name, folder in (packages or {}).items()}
    for name, folder in folders.items():
        if not folder.is_dir():
            raise AbreastError(f"packages[{name!r}] is {folder}, which is not a folder.")
    return folders

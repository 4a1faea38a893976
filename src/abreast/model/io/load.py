"""`ab.load`: from a name, a file or a MuJoCo model to a `Model`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from abreast.errors import AbreastError, unknown_name
from abreast.model.description import Description
from abreast.model.io import xacro, xml
from abreast.model.io.mjcf import adjust_spec, compile_spec, copy_mujoco
from abreast.model.io.mjcf_files import read_mjcf
from abreast.model.io.srdf import find_srdf, read_srdf
from abreast.model.io.urdf import read_urdf
from abreast.model.model import Model
from abreast.model.options import Options, Servo
from abreast.model.robots.catalogue import find_robot
from abreast.model.robots.named_vehicles import FLEET, vehicle
from abreast.model.robots.vehicle import Vehicle
from abreast.model.source import MujocoSource, UrdfSource
from abreast.model.tree import Tree

PathLike = str | os.PathLike[str]


def load(
    source: Any,
    *,
    srdf: PathLike | bool | None = None,
    packages: Mapping[str, PathLike] | None = None,
    xacro_args: Mapping[str, Any] | None = None,
    floating: bool | None = None,
    floor: bool | None = None,
    actuators: Servo | str | None = None,
    armature: float | None = None,
    timestep: float | None = None,
    self_collision: bool | None = None,
    repair_inertia: bool | None = None,
    damping: float | None = None,
    friction: float | None = None,
    effort: float | None = None,
    gravity_compensation: bool | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Model:
    """Read a robot: a name from `ab.robot_names()`, a URDF, xacro or MJCF file, a vehicle, an `MjSpec` or `MjModel`.

    An option left at `None` stays as the file, or the named robot's preset, has it.

    Args:
        srdf: a URDF's SRDF file, or False for none. By default, one for the same robot is looked for nearby.
        packages: the folder of each ROS package that `package://` paths name.
        xacro_args: the values of a xacro file's arguments.
        floating: give a URDF's root link a free joint, a gyro and an accelerometer.
        floor: add a plane at z = 0.
        actuators: for a URDF, "servo", "torque", "none" or an `ab.Servo` with gains.
        armature: the rotor inertia of every joint but a free one, in kg m².
        timestep: in seconds.
        self_collision: False keeps a robot's links from touching each other.
        repair_inertia: replace impossible inertias by the nearest possible ones.
        damping, friction, effort: for every joint of a URDF, in place of the file's.
        gravity_compensation: a URDF's links feel no weight, as under most arms' own controllers.
        ranges: a lower and an upper limit for hinges and slides, in place of the file's and of its soft limits.
    """
    options = Options(
        floating,
        floor,
        actuators,
        armature,
        timestep,
        self_collision,
        repair_inertia,
        damping,
        friction,
        effort,
        gravity_compensation,
        ranges,
    )
    if is_robot_name(source) and (name := source.replace("-", "_").casefold()) in FLEET:
        source = vehicle(name)
    if isinstance(source, Vehicle):
        _refuse_urdf_options(srdf, packages, xacro_args)
        options = dataclasses.replace(options, floor=source.on_floor if floor is None else floor)
        return _from_spec(source.spec(bool(options.floor)), options, source.name)
    if isinstance(source, (mujoco.MjModel, mujoco.MjSpec)):
        _refuse_urdf_options(srdf, packages, xacro_args)
        if isinstance(source, mujoco.MjSpec):
            return _from_spec(source.copy(), options, source.modelname)
        return _checked(MujocoSource(copy_mujoco(source, options)), options)
    if not isinstance(source, (str, os.PathLike)):
        raise AbreastError(
            f"load() takes a name, a path, a vehicle, an MjSpec or an MjModel, not {type(source).__name__}."
        )
    path, overlapping = Path(os.path.expanduser(source)), frozenset[frozenset[str]]()
    if is_robot_name(source):
        entry = find_robot(str(source))
        given = {name: value for name, value in vars(options).items() if value is not None}
        path, options = entry.path, dataclasses.replace(entry.options, **given)
        overlapping = frozenset(map(frozenset, entry.overlapping))
    text = xml.read_text(path)
    root = xml.parse(path, text)
    if root.tag == "mujoco":
        _refuse_urdf_options(srdf, packages, xacro_args)
        return _from_spec(read_mjcf(path.absolute(), text), options, str(path))
    if root.tag != "robot":
        raise root.error(f"the file starts with <{root.tag}>. A URDF starts with <robot>, and MJCF with <mujoco>.")
    folders = _package_folders(packages)
    if xacro_args and not xacro.is_xacro(path, root):
        raise AbreastError(f"xacro_args= goes with a xacro file, and {path} has no xacro in it.")
    root = _expanded(root, xacro_args, folders)
    robot = _with_joint_options(read_urdf(root, folders, bool(options.floating), options.ranges or {}), options)
    _check_ranges(robot.tree, options)
    if srdf in (None, True):
        # The packaged robots' SRDFs are their own, whatever robot they name.
        srdf = find_srdf(path, None if is_robot_name(source) else robot.name) or False
    if srdf is not False:
        semantic = _expanded(xml.parse(Path(str(srdf)).expanduser()), None, folders)
        robot = dataclasses.replace(robot, semantics=read_srdf(semantic, root, robot.tree))
    semantics = dataclasses.replace(robot.semantics, ignored_pairs=robot.semantics.ignored_pairs | overlapping)
    return Model(UrdfSource(dataclasses.replace(robot, semantics=semantics), options))


def _expanded(root: xml.Element, arguments: Mapping[str, Any] | None, packages: Mapping[str, Path]) -> xml.Element:
    if not xacro.is_xacro(path := root.file, root):
        return root
    return xml.parse(path.with_name(f"{path.name} (expanded)"), xacro.expand(path, arguments, packages))


def _check_ranges(tree: Tree, options: Options) -> None:
    names = [placed.joint.name for placed in tree.joints if placed.joint.nq == 1]
    for name in (name for name in options.ranges or () if name not in names):
        raise AbreastError(f"ranges= cannot be applied. {unknown_name('hinge or slide', name, names)}")


def _with_joint_options(robot: Description, options: Options) -> Description:
    given = {name: getattr(options, name) for name in ("armature", "damping", "friction")}
    given["max_effort"] = options.effort
    if not (changes := dict[str, Any]((name, float(value)) for name, value in given.items() if value is not None)):
        return robot
    links = (
        dataclasses.replace(link, joints=tuple(dataclasses.replace(joint, **changes) for joint in link.joints))
        for link in robot.tree.links
    )
    return dataclasses.replace(robot, tree=dataclasses.replace(robot.tree, links=tuple(links)))


def is_robot_name(source: object) -> bool:
    """As against a path."""
    if not isinstance(source, str) or os.path.isfile(source):
        return False
    return Path(source).name == source and not _is_robot_file(Path(source))


def name_or_absolute_path(robot: str) -> str:
    """So that a run finds its robot from any working directory."""
    return robot if is_robot_name(robot) else os.path.abspath(os.path.expanduser(robot))


def _is_robot_file(path: Path) -> bool:
    return path.suffix.lower() in (".urdf", ".xml", ".mjcf", ".xacro")


def _from_spec(spec: Any, options: Options, origin: str) -> Model:
    adjust_spec(spec, options, origin)
    return _checked(MujocoSource(compile_spec(spec, origin), spec), options)


def _checked(source: MujocoSource, options: Options) -> Model:
    _check_ranges(source.tree, options)
    source.tree.check_size(source.name)
    return Model(source)


def _refuse_urdf_options(*given: object) -> None:
    if any(given):
        raise AbreastError("srdf=, packages= and xacro_args= go with a URDF. Leave them out for MJCF.")


def _package_folders(packages: Mapping[str, PathLike] | None) -> dict[str, Path]:
    if not isinstance(packages or {}, Mapping):
        raise AbreastError('packages= maps each package\'s name to its folder, as in {"arm_description": "~/arm"}.')
    folders = {name: Path(os.path.expanduser(str(folder))).absolute() for name, folder in (packages or {}).items()}
    for name, folder in folders.items():
        if not folder.is_dir():
            raise AbreastError(f"packages[{name!r}] is {folder}, which is not a folder.")
    return folders

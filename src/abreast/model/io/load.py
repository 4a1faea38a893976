"""`ab.load`, which picks the reader for a name, a file, a vehicle or a MuJoCo model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mujoco
from lxml.etree import Element

from abreast.errors import AbreastError, import_extra, unknown_name
from abreast.model.io import xml
from abreast.model.io.mjcf import compile_spec
from abreast.model.io.mjcf_files import read_mjcf
from abreast.model.io.mjcf_options import apply_options_to_spec, copy_with_options
from abreast.model.io.ros import xacro
from abreast.model.io.ros.srdf import find_srdf, read_srdf
from abreast.model.io.ros.urdf import read_urdf
from abreast.model.kinematics.tree import KinematicTree
from abreast.model.model import Model
from abreast.model.options import LoadOptions, Servo, check_excluded_links
from abreast.model.robots.catalogue import NamedRobot, canonical_name, find_robot
from abreast.model.robots.named_vehicles import NAMED_VEHICLES, vehicle
from abreast.model.robots.vehicle import Vehicle
from abreast.model.source import MujocoSource, UrdfSource

PathLike = str | os.PathLike[str]

_USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
_ROBOT_FILE_SUFFIXES = (".urdf", ".xml", ".mjcf", ".xacro", *_USD_SUFFIXES)


def load(
    source: PathLike | Vehicle | mujoco.MjSpec | mujoco.MjModel,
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
    decompose: bool | float | Sequence[str] | Mapping[str, bool | float] | None = None,
    exclude: Sequence[tuple[str, str]] | None = None,
    variants: Mapping[str, str] | None = None,
) -> Model:
    """Read a robot: one of `ab.robot_names()`, a URDF, xacro, MJCF or USD file, a vehicle, an `MjSpec` or `MjModel`.

    An option left at `None` stays as the file, or the named robot's preset, has it.

    Args:
        srdf: A URDF's SRDF file, or False for none. By default, one for the same robot is looked for nearby.
        packages: The folder of each ROS package that `package://` paths name.
        xacro_args: The values of a xacro file's arguments.
        floating: Give the root link of a URDF or USD robot a free joint, a gyro and an accelerometer.
        floor: Add a plane at z = 0.
        actuators: For URDF and USD, "servo", "torque", "none" or an `ab.Servo` with gains.
        armature: The rotor inertia of every joint but a free one, in kg m².
        timestep: The length of a simulation step, in seconds.
        self_collision: False lets a robot's links pass through each other.
        repair_inertia: Replace impossible inertias by the nearest possible ones.
        damping, friction, effort: Values for every joint of a URDF or USD robot, in place of the file's.
        gravity_compensation: Cancel the weight of a URDF or USD robot's links, as most arms' controllers do.
        ranges: A lower and an upper limit for hinges and slides by name, in place of the file's hard and soft limits.
        decompose: Let meshes collide as themselves, and not as their hulls. It is True for all of them, a tolerance in
            metres, a list of the names of meshes, geoms or links, or a dict of tolerances by such names.
        exclude: Pairs of links that never collide with each other.
        variants: The variant to select in each of a USD file's variant sets, by the set's name.
    """
    options = LoadOptions(
        floating=floating,
        floor=floor,
        actuators=actuators,
        armature=armature,
        timestep=timestep,
        self_collision=self_collision,
        repair_inertia=repair_inertia,
        damping=damping,
        friction=friction,
        effort=effort,
        gravity_compensation=gravity_compensation,
        ranges=ranges,
        decompose=decompose,
        exclude=exclude,
    )
    has_urdf_arguments = any((srdf, packages, xacro_args))
    if is_usd_file(source):
        _refuse_urdf_arguments(has_urdf_arguments)
        return _load_usd(Path(os.path.expanduser(str(source))), variants or {}, options)
    if variants:
        raise AbreastError("variants= goes with a USD file. Leave it out.")
    if is_robot_name(source) and canonical_name(str(source)) in NAMED_VEHICLES:
        source = vehicle(canonical_name(str(source)))
    if isinstance(source, (Vehicle, mujoco.MjModel, mujoco.MjSpec)):
        _refuse_urdf_arguments(has_urdf_arguments)
        return _load_object(source, options)
    if not isinstance(source, (str, os.PathLike)):
        raise AbreastError(
            f"load() takes a name, a path, a vehicle, an MjSpec or an MjModel, not {type(source).__name__}."
        )

    named_robot = find_robot(str(source)) if is_robot_name(source) else None
    if named_robot:
        path = named_robot.path
        options = named_robot.options.overridden_by(options)
    else:
        path = Path(os.path.expanduser(source))
    text = xml.read_source(path)
    root = xml.parse(path, text)
    if root.tag == "mujoco":
        _refuse_urdf_arguments(has_urdf_arguments)
        return _load_spec(read_mjcf(path.absolute(), text), options, str(path))
    if root.tag != "robot":
        raise xml.error(root, f"the file starts with <{root.tag}>. A URDF starts with <robot>, and MJCF with <mujoco>.")
    return _load_urdf(root, options, srdf, _checked_package_folders(packages), xacro_args, named_robot)


def is_robot_name(source: object) -> bool:
    """Return whether `load` would take `source` as a robot's name, and not as a path."""
    if not isinstance(source, str) or os.path.isfile(source):
        return False
    return Path(source).name == source and Path(source).suffix.lower() not in _ROBOT_FILE_SUFFIXES


def is_usd_file(source: object) -> bool:
    """Return whether `load` would read `source` as USD."""
    return isinstance(source, (str, os.PathLike)) and Path(source).suffix.lower() in _USD_SUFFIXES


def name_or_absolute_path(robot: str) -> str:
    """Return a form of a robot's name or path that loads from any working directory."""
    return robot if is_robot_name(robot) else os.path.abspath(os.path.expanduser(robot))


def _load_urdf(
    root: Element,
    options: LoadOptions,
    srdf: PathLike | bool | None,
    packages: Mapping[str, Path],
    xacro_args: Mapping[str, Any] | None,
    named_robot: NamedRobot | None,
) -> Model:
    path = xml.file_of(root)
    if xacro_args and not xacro.is_xacro(root):
        raise AbreastError(f"xacro_args= goes with a xacro file, and {path} has no xacro in it.")
    urdf = xacro.expand_if_xacro(root, xacro_args, packages)
    robot = read_urdf(urdf, packages, bool(options.floating), options.ranges or {})
    tree = _with_joint_options(robot.tree, options)
    _check_range_names(tree, options)

    semantics = robot.semantics
    if srdf in (None, True):
        # A packaged robot's SRDF belongs to it, whatever robot the SRDF names.
        srdf = find_srdf(path, None if named_robot else robot.name) or False
    if srdf is not False:
        srdf_root = xacro.expand_if_xacro(xml.parse(Path(str(srdf)).expanduser()), None, packages)
        semantics = read_srdf(srdf_root, urdf, tree)
    check_excluded_links(options, [link.name for link in tree.links])
    excluded = [*(options.exclude or ()), *(named_robot.overlapping_links if named_robot else ())]
    ignored_pairs = semantics.ignored_pairs | frozenset(map(frozenset, excluded))
    semantics = dataclasses.replace(semantics, ignored_pairs=ignored_pairs)
    return Model(UrdfSource(dataclasses.replace(robot, tree=tree, semantics=semantics), options))


def _load_usd(path: Path, variants: Mapping[str, str], options: LoadOptions) -> Model:
    if not isinstance(variants, Mapping):
        raise AbreastError('variants= maps each variant set to a variant, as in {"Gripper": "Robotiq_2F_85"}.')
    import_extra("pxr.Usd", "usd")
    from abreast.model.io.usd.reader import read_usd

    source = read_usd(path, variants, options)
    _check_range_names(source.tree, options)
    return Model(source)


def _with_joint_options(tree: KinematicTree, options: LoadOptions) -> KinematicTree:
    """Return the tree with the armature, damping, friction and effort of the options on every joint."""
    fields = {
        "armature": options.armature,
        "damping": options.damping,
        "friction": options.friction,
        "max_effort": options.effort,
    }
    changes: dict[str, Any] = {name: float(value) for name, value in fields.items() if value is not None}
    return tree.map_joints(lambda joint: dataclasses.replace(joint, **changes)) if changes else tree


def _load_object(source: Vehicle | mujoco.MjSpec | mujoco.MjModel, options: LoadOptions) -> Model:
    if isinstance(source, Vehicle):
        floor = source.on_floor if options.floor is None else options.floor
        return _load_spec(source.spec(bool(floor)), dataclasses.replace(options, floor=floor), source.name)
    if isinstance(source, mujoco.MjSpec):
        return _load_spec(source.copy(), options, source.modelname)
    return _checked_model(MujocoSource(copy_with_options(source, options)), options)


def _load_spec(spec: mujoco.MjSpec, options: LoadOptions, label: str) -> Model:
    apply_options_to_spec(spec, options, label)
    return _checked_model(MujocoSource(compile_spec(spec, label), spec), options)


def _checked_model(source: MujocoSource, options: LoadOptions) -> Model:
    _check_range_names(source.tree, options)
    source.tree.check_size(source.name)
    return Model(source)


def _check_range_names(tree: KinematicTree, options: LoadOptions) -> None:
    names = [indexed.joint.name for indexed in tree.joints if indexed.joint.nq == 1]
    for name in options.ranges or {}:
        if name not in names:
            raise AbreastError(f"ranges= cannot be applied. {unknown_name('hinge or slide', name, names)}")


def _refuse_urdf_arguments(are_given: bool) -> None:
    if are_given:
        raise AbreastError("srdf=, packages= and xacro_args= go with a URDF. Leave them out for MJCF and USD.")


def _checked_package_folders(packages: Mapping[str, PathLike] | None) -> dict[str, Path]:
    packages = packages or {}
    if not isinstance(packages, Mapping):
        raise AbreastError('packages= maps each package\'s name to its folder, as in {"arm_description": "~/arm"}.')
    folders = {name: Path(os.path.expanduser(str(folder))).absolute() for name, folder in packages.items()}
    for name, folder in folders.items():
        if not folder.is_dir():
            raise AbreastError(f"packages[{name!r}] is {folder}, which is not a folder.")
    return folders

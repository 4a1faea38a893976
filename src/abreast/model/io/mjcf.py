"""MuJoCo's specifications and models: compiling them, and changing them as `load` was asked."""

import codecs
import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError, AbreastWarning
from abreast.files import read_for_user
from abreast.model.io.mesh_formats import MAX_MESH_BYTES, check_whole
from abreast.model.options import Options
from abreast.model.tree import MAX_DEGREES_OF_FREEDOM

EVERYTHING = 2**31 - 1  # as a contype and a conaffinity
_FOR_URDF = ("floating", "actuators", "damping", "friction", "effort", "gravity_compensation")


def adjust_spec(spec: Any, options: Options, path: str) -> None:
    _refuse(options, "MJCF", *_FOR_URDF)
    if len(spec.joints) > MAX_DEGREES_OF_FREEDOM:
        raise AbreastError(f"{path} has {len(spec.joints):,} joints. The limit is {MAX_DEGREES_OF_FREEDOM:,}.")
    spec.option.timestep = options.timestep or spec.option.timestep
    if options.repair_inertia:
        spec.compiler.balanceinertia = True
    for joint in spec.joints if options.armature is not None else ():
        if joint.type != mujoco.mjtJoint.mjJNT_FREE:  # Before compiling, since damping ratios depend on it.
            joint.armature = options.armature
    if options.ranges:
        compile_spec(spec, path)  # It numbers the joints, which names those that have no name.
    for joint in spec.joints:
        if options.ranges and (name := joint.name or f"joint{joint.id}") in options.ranges:
            in_degrees = joint.compiler.degree and joint.type == mujoco.mjtJoint.mjJNT_HINGE
            joint.range = (np.degrees if in_degrees else np.array)(_widened(*options.ranges[name]))
            joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE
    has_floor = options.floor is not None and _has_floor(compile_spec(spec, path))
    if options.floor and not has_floor:
        add_floor(spec)
    if options.floor is False and has_floor:
        raise AbreastError(f"{path} has a floor of its own, which floor=False does not remove. Edit the file.")
    if options.self_collision is False:
        exclude_self_collisions(spec)


def _widened(low: float, high: float) -> tuple[float, float]:
    """MuJoCo refuses a range of one point."""
    return low, max(high, low + 1e-12)


def _has_floor(model: Any) -> bool:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    planes = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)) & (model.geom_contype | model.geom_conaffinity != 0)
    return bool((data.geom_xmat[planes, 8] > 0.999).any())


def copy_mujoco(model: Any, options: Options) -> Any:
    _refuse(options, "a compiled MjModel", *_FOR_URDF, "floor", "self_collision", "repair_inertia")
    return _adjusted(copy.copy(model), options)


@contextlib.contextmanager
def mujoco_warnings() -> Iterator[list[str]]:
    """Collect what MuJoCo warns of, which it would otherwise print and write to a file in the working directory."""
    said: list[str] = []
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(said.append)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield said
    finally:
        mujoco.set_mju_user_warning(before)
    said += [str(warning.message) for warning in caught]


def compile_spec(spec: Any, source: str) -> Any:
    try:
        with mujoco_warnings() as said:
            model = spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        _check_asset_files(spec, str(error))
        raise AbreastError(f"{source}: {str(error).strip()}") from None
    for _, path in _mesh_files(spec):
        if path.suffix.lower() == ".obj":  # MuJoCo takes what there is of a truncated one.
            check_whole(path)
    # Gymnasium's own files use attributes that MuJoCo still honours, and attaching reports for itself.
    for text in dict.fromkeys(said):
        if "is deprecated" not in text and not text.startswith("Attach"):
            warnings.warn(f"{source}: {text}", AbreastWarning, stacklevel=2)
    return model


def _mesh_files(spec: Any) -> list[tuple[str, Path]]:
    paths = [(mesh.name, Path(spec.modelfiledir, mesh.compiler.meshdir, mesh.file)) for mesh in spec.meshes]
    return [(name, path) for name, path in paths if path.is_file()]


def _check_asset_files(spec: Any, complaint: str) -> None:
    """MuJoCo's complaint about a truncated mesh or a Git LFS pointer does not say that it is one."""
    for name, path in _mesh_files(spec):
        if path.name in complaint or repr(name) in complaint:
            check_whole(path)
            if path.suffix.lower() == ".obj" and path.read_bytes().startswith(codecs.BOM_UTF8 + b"v"):
                raise AbreastError(f"{path} starts with a byte order mark, which MuJoCo misreads. Save it without.")
    for texture in spec.textures:
        path = Path(spec.modelfiledir, texture.compiler.texturedir, texture.file)
        if path.is_file() and path.name in complaint:
            read_for_user(path, MAX_MESH_BYTES, "a texture")


def add_floor(spec: Any) -> None:
    """It touches every geom that touches anything."""
    name = "" if spec.geom("floor") else "floor"
    floor = spec.worldbody.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    floor.contype = floor.conaffinity = EVERYTHING


def add_imu(spec: Any, body: Any, group: int = 0) -> None:
    body.add_site(name="imu", group=group)
    for name in ("gyro", "accelerometer"):
        kind = getattr(mujoco.mjtSensor, f"mjSENS_{name.upper()}")
        spec.add_sensor(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")


def _refuse(options: Options, source: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise AbreastError(f"{name}= cannot change {source}. Leave it out, and make the change in the MJCF.")


def _adjusted(model: Any, options: Options) -> Any:
    model.opt.timestep = options.timestep or model.opt.timestep
    if options.armature is not None:
        model.dof_armature[model.jnt_type[model.dof_jntid] != int(mujoco.mjtJoint.mjJNT_FREE)] = options.armature
        mujoco.mj_setConst(model, mujoco.MjData(model))
    for joint in map(model.joint, range(model.njnt)):
        if options.ranges and (name := joint.name or f"joint{joint.id}") in options.ranges:
            joint.range, joint.limited = _widened(*options.ranges[name]), True
    return model


def exclude_self_collisions(spec: Any, keep_pairs: bool = False) -> None:
    """Each body on the world, with all that hangs from it, is one robot."""
    for index, body in enumerate(spec.bodies):
        body.name = body.name or f"body{index}"
    excluded = {frozenset((exclude.bodyname1, exclude.bodyname2)) for exclude in spec.excludes}
    for root in spec.worldbody.bodies:
        bodies = [body for body in (root, *root.find_all("body")) if body.geoms]
        for first, second in itertools.combinations(bodies, 2):
            if frozenset((first.name, second.name)) not in excluded:
                spec.add_exclude(bodyname1=first.name, bodyname2=second.name)
        geoms = {geom.name for body in bodies for geom in body.geoms}
        for pair in [] if keep_pairs else list(spec.pairs):
            if {pair.geomname1, pair.geomname2} <= geoms:
                spec.delete(pair)

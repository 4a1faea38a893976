"""MJCF files and MuJoCo models, read by MuJoCo and changed as `load` was asked."""

import copy
import itertools
import warnings
from pathlib import Path
from typing import Any

import mujoco

from abreast.errors import AbreastError
from abreast.model.options import Options


def read_mjcf(path: Path, text: str, options: Options) -> Any:
    _refuse(options, "an MJCF file", "floating", "actuators")
    try:
        # MuJoCo picks its reader by the extension.
        spec = mujoco.MjSpec.from_file(str(path)) if path.suffix == ".xml" else _from_text(path, text)
    except (ValueError, mujoco.FatalError) as error:
        raise AbreastError(f"{path}: {str(error).strip()}") from None
    if options.repair_inertia:
        spec.compiler.balanceinertia = True
    for joint in spec.joints if options.armature is not None else ():
        if joint.type != mujoco.mjtJoint.mjJNT_FREE:  # Before compiling, since damping ratios depend on it.
            joint.armature = options.armature
    has_floor = options.floor is not None and _has_floor(compile_spec(spec, str(path)))
    if options.floor and not has_floor:
        add_floor(spec)
    if options.floor is False and has_floor:
        raise AbreastError(f"{path} has a floor of its own, which floor=False does not remove. Edit the file.")
    if options.self_collision is False:
        _exclude_self_collisions(spec)
    return _adjusted(compile_spec(spec, str(path)), options)


def _has_floor(model: Any) -> bool:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    planes = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)) & (model.geom_contype | model.geom_conaffinity != 0)
    return bool((data.geom_xmat[planes, 8] > 0.999).any())


def _from_text(path: Path, text: str) -> Any:
    spec = mujoco.MjSpec.from_string(text)
    spec.modelfiledir = f"{path.absolute().parent}/"
    return spec


def copy_mujoco(model: Any, options: Options) -> Any:
    _refuse(options, "a compiled MjModel", "floating", "actuators", "floor", "self_collision", "repair_inertia")
    return _adjusted(copy.copy(model), options)


def compile_spec(spec: Any, source: str) -> Any:
    try:
        with warnings.catch_warnings():
            # Gymnasium's own files use attributes that MuJoCo still honours, and users cannot mend those.
            warnings.filterwarnings("ignore", ".* is deprecated", UserWarning)
            return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise AbreastError(f"{source}: {str(error).strip()}") from None


def add_floor(spec: Any) -> None:
    """It touches every geom that touches anything."""
    name = "" if spec.geom("floor") else "floor"
    floor = spec.worldbody.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    floor.contype = floor.conaffinity = 2**31 - 1


def _refuse(options: Options, source: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise AbreastError(f"{name}= cannot change {source}. Leave it out, and make the change in the MJCF.")


def _adjusted(model: Any, options: Options) -> Any:
    model.opt.timestep = options.timestep or model.opt.timestep
    if options.armature is not None:
        model.dof_armature[model.jnt_type[model.dof_jntid] != int(mujoco.mjtJoint.mjJNT_FREE)] = options.armature
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _exclude_self_collisions(spec: Any) -> None:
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
        for pair in list(spec.pairs):
            if {pair.geomname1, pair.geomname2} <= geoms:
                spec.delete(pair)

"""Compiling a `mujoco.MjSpec` with clear errors, and the edits that several kinds of model make to one."""

import codecs
import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import mujoco

from abreast.errors import AbreastError, AbreastWarning
from abreast.files import read_user_file
from abreast.model.io.mesh.mesh_integrity import MAX_MESH_BYTES, read_complete_mesh

ALL_COLLISION_BITS = 2**31 - 1  # A geom with this contype and conaffinity collides with any geom that has either.


@contextlib.contextmanager
def mujoco_warnings() -> Iterator[list[str]]:
    """Collect MuJoCo's warnings, which it would otherwise print and write to a file in the working directory."""
    messages: list[str] = []
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield messages
    finally:
        mujoco.set_mju_user_warning(previous_handler)
    messages += [str(warning.message) for warning in caught]


def compile_spec(spec: mujoco.MjSpec, label: str) -> mujoco.MjModel:
    """Compile a specification. Errors and warnings start with `label`, which is the model's file or name."""
    try:
        with mujoco_warnings() as messages:
            model = spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        _diagnose_asset_files(spec, str(error))
        raise AbreastError(f"{label}: {str(error).strip()}") from None
    for _, path in _mesh_files(spec):
        if path.suffix.lower() == ".obj":  # MuJoCo silently reads as much as there is of a truncated OBJ file.
            read_complete_mesh(path)
    for message in dict.fromkeys(messages):
        # Gymnasium's files use deprecated attributes that MuJoCo still honours, and attaching has its own warnings.
        if "is deprecated" not in message and not message.startswith("Attach"):
            warnings.warn(f"{label}: {message}", AbreastWarning, stacklevel=2)
    return model


def _mesh_files(spec: mujoco.MjSpec) -> list[tuple[str, Path]]:
    """Return the name and the path of each mesh whose file exists."""
    paths = [(mesh.name, Path(spec.modelfiledir, mesh.compiler.meshdir, mesh.file)) for mesh in spec.meshes]
    return [(name, path) for name, path in paths if path.is_file()]


def _diagnose_asset_files(spec: mujoco.MjSpec, mujoco_error: str) -> None:
    """Raise a clearer error than MuJoCo's if the asset that it names is truncated, or is a Git LFS pointer."""
    for name, path in _mesh_files(spec):
        if path.name in mujoco_error or repr(name) in mujoco_error:
            content = read_complete_mesh(path)
            if path.suffix.lower() == ".obj" and content.startswith(codecs.BOM_UTF8 + b"v"):
                raise AbreastError(f"{path} starts with a byte order mark, which MuJoCo misreads. Save it without.")
    for texture in spec.textures:
        path = Path(spec.modelfiledir, texture.compiler.texturedir, texture.file)
        if path.is_file() and path.name in mujoco_error:
            read_user_file(path, MAX_MESH_BYTES, "a texture")


def add_floor(spec: mujoco.MjSpec) -> None:
    """Add a plane at z = 0, which collides with every geom that collides with anything."""
    name = "" if spec.geom("floor") else "floor"
    floor = spec.worldbody.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    floor.contype = floor.conaffinity = ALL_COLLISION_BITS


def add_imu(spec: mujoco.MjSpec, body: mujoco.MjsBody, group: int = 0) -> None:
    """Add sensors named `gyro` and `accelerometer` on the site `imu`, which is added at the body's origin if absent."""
    if spec.site("imu") is None:
        body.add_site(name="imu", group=group)
    kinds = {"gyro": mujoco.mjtSensor.mjSENS_GYRO, "accelerometer": mujoco.mjtSensor.mjSENS_ACCELEROMETER}
    for name, kind in kinds.items():
        spec.add_sensor(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")


def exclude_self_collisions(spec: mujoco.MjSpec, keep_pairs: bool = False) -> None:
    """Exclude contacts within each robot, where a robot is a child of the world with all its descendants.

    Explicit `<pair>` elements within a robot are deleted too, unless `keep_pairs` is set.
    """
    for index, body in enumerate(spec.bodies):
        body.name = body.name or f"body{index}"  # An exclude refers to bodies by name.
    excluded = {frozenset((exclude.bodyname1, exclude.bodyname2)) for exclude in spec.excludes}
    for root in spec.worldbody.bodies:
        bodies = [body for body in (root, *root.find_all("body")) if body.geoms]
        for first, second in itertools.combinations(bodies, 2):
            if frozenset((first.name, second.name)) not in excluded:
                spec.add_exclude(bodyname1=first.name, bodyname2=second.name)
        if not keep_pairs:
            geoms = {geom.name for body in bodies for geom in body.geoms}
            for pair in list(spec.pairs):
                if {pair.geomname1, pair.geomname2} <= geoms:
                    spec.delete(pair)


def exclude_overlaps(spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: Sequence[float], names: Sequence[str]) -> int:
    """Exclude the pairs of links that overlap at `qpos`, which would push each other for ever, and return how many.

    `model` is compiled from `spec`, and `names` has a name for each of its bodies.
    """
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    colliding_links = model.geom_bodyid[data.contact.geom].tolist()
    pairs = sorted({tuple(sorted(links)) for links in colliding_links if 0 not in links})  # Link 0 is the world.
    for first, second in pairs:
        spec.bodies[first].name = names[first]  # An exclusion names its bodies, which may be unnamed.
        spec.bodies[second].name = names[second]
        spec.add_exclude(bodyname1=names[first], bodyname2=names[second])
    return len(pairs)

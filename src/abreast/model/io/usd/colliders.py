"""Colliders: the shapes that stand for them, their materials, and their geoms."""

import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import UsdGeom, UsdShade

from abreast.geometry.pose import Pose
from abreast.model.decomposition.solids import solids_of
from abreast.model.description import LinkShape
from abreast.model.io.mesh.meshes import MeshData, concatenate_meshes
from abreast.model.io.to_mujoco import add_shape_geom
from abreast.model.io.usd.mjc import copy_fields
from abreast.model.io.usd.shapes import SHAPE_TYPES, read_shape
from abreast.model.io.usd.stage import Prim, Stage

MAX_COLLIDERS = 10_000
_DEFAULT_FRICTION = 0.5  # This is PhysX's, for a collider that has no material.
_CONCAVE = ("convexDecomposition", "sdf", "sphereFill")
_TRIANGLES = ("none", "meshSimplification")
_APPROXIMATIONS = ("convexHull", "boundingCube", "boundingSphere", *_CONCAVE, *_TRIANGLES)


class UsdCollider(NamedTuple):
    """One shape that collides.

    Attributes:
        settings: The prim that has the `PhysicsCollisionAPI`. It may be a group above `prim`.
        material: Its physics material, or else the stage's root, which has no attributes.
        is_concave: Whether it is a mesh that collides as itself, and not as its convex hull.
    """

    prim: Prim
    settings: Prim
    material: Prim
    shape: LinkShape
    is_concave: bool


def read_colliders(stage: Stage, scene: Prim) -> list[UsdCollider]:
    """Return the enabled colliders that have a size."""
    colliders = []
    for prim in stage.prims:
        settings = _settings_of(prim) if prim.usd.IsA(UsdGeom.Gprim) else None
        if settings is None or not settings.get("physics:collisionEnabled", True):
            continue
        if prim.type not in SHAPE_TYPES:
            raise prim.error(f"a {prim.type} cannot collide. Use a Mesh or a primitive shape.")
        if prim.type == "Plane" and prim.body and not prim.body.get("physics:kinematicEnabled"):
            raise prim.error("a Plane is endless, so it cannot collide as a part of a moving body. Use a Cube.")
        shape = read_shape(prim)
        if shape is None:
            prim.note("a collider with no size is left out")
            continue
        is_concave = False
        if prim.type == "Mesh":
            shape, is_concave = _approximated(shape, prim, settings)
        material = _bound_material(prim) or _bound_material(scene) or stage.root
        colliders.append(UsdCollider(prim, settings, material, shape, is_concave))
        if len(colliders) > MAX_COLLIDERS:
            raise prim.error(f"the limit is {MAX_COLLIDERS:,} colliders.")
    return colliders


def _settings_of(shape: Prim) -> Prim | None:
    """Return the prim that makes a shape a collider. Isaac Sim's importers put the schema on a group above it."""
    for prim in shape.lineage():
        if prim.body is not shape.body or (prim is not shape and prim.usd.IsA(UsdGeom.Gprim)):
            break
        if "PhysicsCollisionAPI" in prim.schemas:
            return prim
    return None


def _approximated(shape: LinkShape, prim: Prim, settings: Prim) -> tuple[LinkShape, bool]:
    """Return the shape that a mesh's approximation asks for, and whether it is concave."""
    assert shape.mesh is not None
    vertices, faces = shape.mesh.read()
    approximation = settings.token("physics:approximation", _APPROXIMATIONS, "none")
    centre = (vertices.min(0) + vertices.max(0)) / 2
    if approximation == "boundingCube":
        return LinkShape("box", tuple(np.ptp(vertices, axis=0).tolist()), shape.pose @ Pose(centre)), False
    if approximation == "boundingSphere":
        radius = float(np.linalg.norm(vertices - centre, axis=1).max())
        return LinkShape("sphere", (radius,), shape.pose @ Pose(centre)), False
    spread = np.linalg.svd(vertices - vertices.mean(0), compute_uv=False)
    if len(vertices) < 4 or spread[2] < 1e-6 * spread[0]:  # A flat mesh has no hull, so it becomes a thin sheet.
        sheets = [solid.read() for solid in solids_of(vertices, faces)]
        if not sheets:
            raise prim.error("the mesh has no area, so it cannot collide.")
        shape = dataclasses.replace(shape, mesh=MeshData(*concatenate_meshes(sheets)))
    # As in PhysX, a dynamic body collides with its hull if it asks for its triangles.
    is_dynamic = prim.body is not None and not prim.body.get("physics:kinematicEnabled")
    is_sdf = "NewtonSDFCollisionAPI" in settings.schemas
    return shape, is_sdf or approximation in _CONCAVE or (approximation in _TRIANGLES and not is_dynamic)


def _bound_material(prim: Prim) -> Prim | None:
    if prim is prim.stage.root:
        return None
    bound = UsdShade.MaterialBindingAPI(prim.usd).ComputeBoundMaterial("physics")[0]
    material = prim.stage.by_path.get(str(bound.GetPath())) if bound else None
    return material if material and "PhysicsMaterialAPI" in material.schemas else None


def add_collider_geom(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, collider: UsdCollider) -> mujoco.MjsGeom:
    """Add the collider's geom, with its friction and its contact parameters."""
    settings = collider.settings
    material = collider.material
    metres = settings.stage.metres
    geom = add_shape_geom(spec, body, name, collider.shape)
    if collider.shape.kind == "plane":
        geom.size = 0, 0, 0.05
    if geom.meshname:
        spec.mesh(geom.meshname).maxhullvert = int(settings.number("mjc:maxhullvert newton:maxHullVertices", -1))
    default = _DEFAULT_FRICTION if material is settings.stage.root else 0.0
    geom.friction[0] = material.number("physics:dynamicFriction physics:staticFriction", default, 0)
    for index, kind in enumerate(("torsional", "rolling"), 1):
        names = f"mjc:{kind}friction newton:{kind}Friction"
        geom.friction[index] = metres * material.number(names, geom.friction[index] / metres, 0)
    geom.margin = metres * settings.number("mjc:margin newton:contactMargin", 0.0)
    geom.gap = metres * settings.number("mjc:gap newton:contactGap", 0.0)
    copy_fields(settings, geom, "condim priority solimp solref")
    return geom

"""The links, shapes and poses of a compiled MuJoCo model."""

import dataclasses
import math
from typing import Any

import mujoco
import numpy as np

from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.geometry.vector import Vec3, symmetric, tidy
from abreast.model.description import Body, Semantics, Shape
from abreast.model.io.meshes import MeshData
from abreast.model.tree import JOINT_KINDS, Joint, Link, Mimic, Site, Tree

_SHOWN_GROUPS = (0, 1, 2)  # as in MuJoCo's viewer
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_SAME_PLANE, _MOST_STRAY = 1e-6, 1e-5  # metres: between a terrain's neighbouring cells, and along a run of them
# From MuJoCo's radii and half lengths to a shape's size.
_SIZE_FACTORS = {"sphere": (1,), "capsule": (1, 2), "cylinder": (1, 2), "box": (2, 2, 2), "ellipsoid": (1, 1, 1)}


def tree_of(model: Any) -> Tree:
    names = [model.joint(index).name or f"joint{index}" for index in range(model.njnt)]
    mimics, efforts = _mimics(model, names), _efforts(model)

    def joint(index: int) -> Joint:
        kind, dof = JOINT_KINDS[model.jnt_type[index]], model.jnt_dofadr[index]
        return Joint(
            name=names[index],
            kind=kind,
            axis=Vec3(*map(tidy, model.jnt_axis[index])),
            anchor=Vec3(*map(tidy, model.jnt_pos[index])),
            reference=float(model.qpos0[model.jnt_qposadr[index]]) if kind in ("hinge", "slide") else 0.0,
            limits=tuple(model.jnt_range[index].tolist()) if model.jnt_limited[index] else Joint.limits,
            max_effort=efforts[index],
            damping=float(model.dof_damping[dof]),
            friction=float(model.dof_frictionloss[dof]),
            armature=float(model.dof_armature[dof]),
            mimic=mimics.get(names[index]),
        )

    def link(index: int) -> Link:
        joints = range(model.body_jntadr[index], model.body_jntadr[index] + model.body_jntnum[index])
        pose = Pose(model.body_pos[index], model.body_quat[index])
        name = model.body(index).name or f"body{index}"
        return Link(name, int(model.body_parentid[index]), pose, tuple(map(joint, joints)))

    sites = [model.site(index) for index in range(model.nsite)]
    named = (Site(site.name, int(site.bodyid[0]), Pose(site.pos, site.quat)) for site in sites if site.name)
    return Tree(tuple(map(link, range(model.nbody))), tuple(named))


def _mimics(model: Any, names: list[str]) -> dict[str, Mimic]:
    """Linear joint equalities, with each follower tied straight to a joint that follows no other."""
    mimics: dict[str, Mimic] = {}
    for k in np.flatnonzero((model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & (model.eq_active0 != 0)):
        first, second = model.eq_obj1id[k], model.eq_obj2id[k]
        offset, slope, *higher = model.eq_data[k, :5].tolist()
        if second < 0 or any(higher):
            continue
        rest, other_rest = model.qpos0[model.jnt_qposadr[[first, second]]].tolist()
        offset += rest - slope * other_rest
        if slope and names[first] not in mimics and names[second] not in mimics and first < second:
            first, second, slope, offset = second, first, 1 / slope, -offset / slope  # The earlier joint leads.
        tie = Mimic(names[second], slope, offset)
        tie = tie.through(mimics[tie.leader]) if tie.leader in mimics else tie
        if names[first] not in mimics and tie.leader != names[first]:
            mimics = {name: own.through(tie) if own.leader == names[first] else own for name, own in mimics.items()}
            mimics[names[first]] = tie
    return mimics


def _efforts(model: Any) -> list[float]:
    """The most that each joint's own actuators can give."""
    totals: dict[int, float] = {}
    for k in np.flatnonzero(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)):
        force = abs(model.actuator_forcerange[k]).max() if model.actuator_forcelimited[k] else math.inf
        if model.actuator_ctrllimited[k] and model.actuator_biastype[k] == int(mujoco.mjtBias.mjBIAS_NONE):
            force = min(force, abs(model.actuator_ctrlrange[k] * model.actuator_gainprm[k, 0]).max())
        joint, gear = int(model.actuator_trnid[k, 0]), float(abs(model.actuator_gear[k]).max())
        totals[joint] = totals.get(joint, 0.0) + (float(force) * gear if gear else 0.0)
    caps = np.where(model.jnt_actfrclimited, abs(model.jnt_actfrcrange).max(axis=1, initial=0.0), math.inf)
    return [min(totals.get(joint) or math.inf, cap) for joint, cap in enumerate(caps.tolist())]


def semantics_of(model: Any, tree: Tree) -> Semantics:
    """Excluded pairs of bodies, and keyframes."""
    pairs = (divmod(signature, 1 << 16) for signature in model.exclude_signature.tolist())
    poses = {
        model.key(k).name or f"key{k}": {placed.joint.name: tuple(qpos[placed.positions]) for placed in tree.joints}
        for k, qpos in enumerate(model.key_qpos.tolist())
    }
    return Semantics(frozenset(frozenset(tree.links[link].name for link in pair) for pair in pairs), poses=poses)


def solid_geoms(model: Any) -> np.ndarray:
    """Whether each can touch another, by its masks or in an explicit pair."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.r_[model.pair_geom1, model.pair_geom2]] = True
    return solid


def bodies_of(model: Any) -> tuple[Body, ...]:
    solid, bodies = solid_geoms(model), []
    for link in range(model.nbody):
        shapes = {geom: _shape(model, geom) for geom in np.flatnonzero(model.geom_bodyid == link).tolist()}
        principal = MassProperties(float(model.body_mass[link]), Vec3(), symmetric(*model.body_inertia[link].tolist()))
        inertia = principal.moved(Pose(model.body_ipos[link], model.body_iquat[link]).transform())
        collisions = tuple(_solid(shape) for geom, shape in shapes.items() if solid[geom])
        visuals = tuple(shape for geom, shape in shapes.items() if model.geom_group[geom] in _SHOWN_GROUPS)
        bodies.append(Body(inertia, collisions, visuals))
    return tuple(bodies)


def _solid(shape: Shape) -> Shape:
    """MuJoCo keeps the faces of an OBJ's first object only, but collides with the hull of all its vertices."""
    mesh = shape.mesh
    if isinstance(mesh, MeshData) and not np.bincount(mesh.faces.ravel(), minlength=len(mesh.vertices)).all():
        from scipy.spatial import ConvexHull

        faces = ConvexHull(mesh.vertices, qhull_options="QJ").simplices
        inward = np.linalg.det(mesh.vertices[faces] - mesh.vertices.mean(0)) < 0
        mesh = MeshData(mesh.vertices, np.where(inward[:, None], faces[:, ::-1], faces))
    return dataclasses.replace(shape, mesh=mesh, rgba=None)


def _shape(model: Any, geom: int) -> Shape:
    kind = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
    pose, rgba = Pose(model.geom_pos[geom], model.geom_quat[geom]), tuple(model.geom_rgba[geom].tolist())
    if rgba == _DEFAULT_RGBA and model.geom_matid[geom] >= 0:
        rgba = _material_colour(model, model.geom_matid[geom])
    if kind in _SIZE_FACTORS or kind == "plane":
        size = zip(model.geom_size[geom].tolist(), _SIZE_FACTORS.get(kind, ()), strict=False)
        return Shape(kind, tuple(half * factor for half, factor in size), pose, None, rgba)
    mesh = (_height_field if kind == "hfield" else mesh_of)(model, model.geom_dataid[geom])
    return Shape("mesh", (), pose, mesh, rgba)


def _material_colour(model: Any, material: int) -> tuple[float, ...]:
    """A texture counts as its mean colour."""
    rgba, texture = model.mat_rgba[material].copy(), model.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]
    if texture >= 0 and (channels := model.tex_nchannel[texture]) >= 3:
        start, texels = model.tex_adr[texture], model.tex_width[texture] * model.tex_height[texture]
        rgba[:3] *= model.tex_data[start : start + texels * channels].reshape(-1, channels)[::7, :3].mean(0) / 255
    return tuple(rgba.tolist())


def mesh_of(model: Any, mesh: int) -> MeshData:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return MeshData(vertices.astype(float), faces.copy())


def _height_field(model: Any, field: int) -> MeshData:
    rows, columns, (x, y, top, _) = model.hfield_nrow[field], model.hfield_ncol[field], model.hfield_size[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns) * top
    vertices = np.stack([*np.meshgrid(np.linspace(-x, x, columns), np.linspace(-y, y, rows)), heights], -1)
    ends = np.flatnonzero(_run_ends(heights)).astype(np.int32)
    a, b = (own[ends[:-1] % columns < columns - 1] for own in (ends[:-1], ends[1:]))
    faces = np.stack([a, b, b + columns, a, b + columns, a + columns], axis=1)
    used, faces = np.unique(faces, return_inverse=True)
    return MeshData(vertices.reshape(-1, 3)[used], faces.reshape(-1, 3).astype(np.int32))


def _run_ends(heights: np.ndarray) -> np.ndarray:
    """For each row of cells, the columns that bound its runs. A run lies in one plane, so two triangles do."""
    lower, climbs = heights[:-1], np.diff(heights, axis=0)
    plane, ends = abs(np.diff(climbs, axis=1)) < _SAME_PLANE, np.ones(lower.shape, bool)
    ends[:, 1:-1] = ~(plane[:, 1:] & plane[:, :-1] & (abs(np.diff(lower, 2, axis=1)) < _SAME_PLANE))
    # Slight bends add up along a run. One that strays from its first corners' plane keeps all of its cells.
    places, firsts, runs = np.arange(ends.size), np.flatnonzero(ends), np.cumsum(ends) - 1
    sags = lower.ravel() - np.interp(places, firsts, lower.flat[firsts])
    strays = abs(sags) + abs(climbs.ravel() - climbs.flat[firsts][runs])
    return ends | (np.maximum.reduceat(strays, firsts) > _MOST_STRAY)[runs].reshape(ends.shape)

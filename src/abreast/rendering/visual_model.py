"""A `VisualModel` holds what pictures and the viewer need of a model: each link's triangles, and the links' poses."""

import dataclasses
import functools
import warnings
import weakref
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.mesh.mesh_formats import Colour
from abreast.model.io.mesh.meshes import concatenate_meshes
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import JointSet, rest_position
from abreast.model.model import Model
from abreast.model.tessellation import tessellate

SHAPE_KINDS = ("visual", "collision")
_DEFAULT_COLOURS = {"visual": (0.72, 0.74, 0.78, 1.0), "collision": (0.95, 0.55, 0.2, 1.0)}
_INVISIBLE_ALPHA = 0.05  # A shape that is no more opaque than this is not drawn.


class LinkMesh(NamedTuple):
    """This mesh holds all of one link's triangles that have one colour."""

    link: int  # the link's index, which is 0 for the world
    vertices: np.ndarray  # (n, 3), in the link's frame
    faces: np.ndarray  # (m, 3), indices of vertices
    colour: Colour
    option: int | None = None  # If the link is a set of objects, this is the one that the triangles belong to.


class VisualModel:
    """This class tessellates a model's shapes and places its links. `VisualModel.of` shares one for each model.

    Attributes:
        floor_height: the z of the model's first horizontal plane, or None if it has none.
    """

    def __init__(self, model: Model) -> None:
        # Nothing here may refer to `model` itself, or its entry in the weak cache below would never be freed.
        self._bodies = model.bodies
        self._tree = model.tree
        self._link_names = list(model.link_names)
        self._kinematics = Kinematics(Model(model.source), model.joint_names, threads=1)
        self._first_keyframe = next(iter(model.semantics.poses.values()), {})
        independent = [placed.joint.name for placed in model.tree.joints if not placed.joint.mimic]
        self._independent_joints = JointSet(model, independent)
        self._meshes: dict[str, list[LinkMesh]] = {}
        self.floor_height = _floor_height(model)

    @staticmethod
    def of(model: Model) -> "VisualModel":
        """Return the model's `VisualModel`, which is built on first use."""
        if model not in _visual_models:
            _visual_models[model] = VisualModel(model)
        return _visual_models[model]

    def meshes(self, shapes: str) -> list[LinkMesh]:
        """Return the meshes of the "visual" or the "collision" shapes.

        If no link of a rigid group has a visual shape, the group's collision shapes stand in for visual ones.
        """
        check_shape_kind(shapes)
        if shapes not in self._meshes:
            self._meshes[shapes] = self._tessellate(shapes)
        return self._meshes[shapes]

    def _tessellate(self, shapes: str) -> list[LinkMesh]:
        rigid_groups = self._tree.weld_roots
        groups_with_visuals = {rigid_groups[link] for link, body in enumerate(self._bodies) if link and body.visuals}
        pieces = defaultdict(list)  # by link, colour and option
        for link, body in enumerate(self._bodies):
            use_visuals = shapes == "visual" and (bool(body.visuals) or rigid_groups[link] in groups_with_visuals)
            first = body.visuals if use_visuals else body.collisions
            options = [(0 if body.other_objects else None, shape) for shape in first]
            others = [shape if use_visuals else dataclasses.replace(shape, rgba=None) for shape in body.other_objects]
            for option, shape in (*options, *enumerate(others, 1)):
                try:
                    for vertices, faces, colour in tessellate(shape, coloured=use_visuals):
                        pieces[link, colour or _DEFAULT_COLOURS[shapes], option].append((vertices, faces))
                except AbreastError as error:
                    warnings.warn(f"A mesh is not drawn. {error}", AbreastWarning, stacklevel=3)
        return [
            LinkMesh(link, *concatenate_meshes(same_colour), colour, option)
            for (link, colour, option), same_colour in pieces.items()
            if colour[3] > _INVISIBLE_ALPHA
        ]

    def link_poses(self, qpos: np.ndarray, mocap_poses: Mapping[str, Pose] | None = None) -> Pose:
        """Return every link's pose in the world's frame, with shape (..., links) for `qpos` of shape (..., nq).

        `mocap_poses` moves the named mocap bodies and the links below them. Its poses have the leading axes of `qpos`.
        """
        poses = self._kinematics.pose(qpos, self._link_names)
        position = np.array(poses.position)
        wxyz = np.array(poses.wxyz)
        for name, T_world_mocap in (mocap_poses or {}).items():
            root = self._link_names.index(name)
            # Forward kinematics has left the mocap body where the model's file puts it.
            displacement = T_world_mocap @ self._tree.links[root].pose.inverse()
            for link in range(len(self._link_names)):
                if self._tree.is_within(link, root):
                    T_world_link = displacement @ Pose(position[..., link, :], wxyz[..., link, :])
                    position[..., link, :] = T_world_link.position
                    wxyz[..., link, :] = T_world_link.wxyz
        return Pose.computed(position, wxyz)

    def with_mimic_joints(self, qpos: np.ndarray) -> np.ndarray:
        """Return `qpos` with each mimic joint moved to the position that its leader gives it."""
        independent = [value for placed in self._independent_joints.joints for value in qpos[placed.positions]]
        return np.array(self._independent_joints.qpos(independent, []))

    @functools.cached_property
    def default_qpos(self) -> np.ndarray:
        """This is the first keyframe, or else the rest pose. A floating robot is lifted out of its floor."""
        joints = self._tree.joints
        positions = [
            self._first_keyframe.get(placed.joint.name, rest_position(self._tree, placed)) for placed in joints
        ]
        qpos = self.with_mimic_joints(np.concatenate([[], *positions]))
        if self.floor_height is not None and joints and joints[0].joint.kind == "free":
            lowest = self.bounding_box(qpos)[0, 2]
            qpos[2] += max(0.0, self.floor_height - lowest)
        return qpos

    @functools.cached_property
    def moving_links(self) -> list[int]:
        """These are the links that a joint moves, or all links if the model has no joints."""
        moving = [link for link, rigid_group in enumerate(self._tree.weld_roots) if rigid_group]
        return moving or list(range(len(self._link_names)))

    def bounding_box(
        self, qpos: np.ndarray, mocap_poses: Mapping[str, Pose] | None = None, moving_only: bool = False, root: int = 0
    ) -> np.ndarray:
        """Return (2, 3), the lowest and the highest corner of the links' visual shapes in the world's frame.

        The shapes of the world link, such as a terrain, are left out. A model without shapes is bounded by the origins
        of its links. Only the link `root` and its descendants count.
        """
        T_world_links = self.link_poses(qpos, mocap_poses).matrix()
        points = [
            mesh.vertices @ T_world_links[mesh.link, :3, :3].T + T_world_links[mesh.link, :3, 3]
            for mesh in self.meshes("visual")
            if mesh.link
            and (not moving_only or mesh.link in self.moving_links)
            and self._tree.is_within(mesh.link, root)
        ]
        if not points:
            points = [T_world_links[1:, :3, 3] if len(T_world_links) > 1 else np.zeros((1, 3))]
        return box_around(np.concatenate(points))

    def ground_height(self, bounds: np.ndarray) -> float:
        """Return the z at which to draw the ground: at the model's floor, or else below both `bounds` and z = 0."""
        return min(bounds[0, 2], 0.0) if self.floor_height is None else self.floor_height


_visual_models: weakref.WeakKeyDictionary[Model, VisualModel] = weakref.WeakKeyDictionary()


def check_shape_kind(shapes: str) -> None:
    """Raise an error unless `shapes` is "visual" or "collision"."""
    if shapes not in SHAPE_KINDS:
        raise unknown_name("kind of shapes", shapes, SHAPE_KINDS)


def box_around(points: np.ndarray) -> np.ndarray:
    """Return (2, 3), the lowest and the highest corner of the axis-aligned box around `points`, which is (n, 3)."""
    return np.array([points.min(axis=0), points.max(axis=0)])


def _floor_height(model: Model) -> float | None:
    for body in model.bodies:
        for shape in (*body.collisions, *body.visuals):
            if shape.kind == "plane" and shape.pose.matrix()[2, 2] > 0.999:
                return float(shape.pose.position[2])
    return None

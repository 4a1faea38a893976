"""A model as triangles on links, and the worlds that pose it."""

import functools
import warnings
import weakref
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.mesh_formats import Colour
from abreast.model.io.meshes import joined
from abreast.model.joint_set import JointSet, rest_position
from abreast.model.kinematics import Kinematics
from abreast.model.model import Model
from abreast.model.tessellation import pieces_of
from abreast.sim.sim import Sim

SHAPES = ("visual", "collision")
_COLOURS = {"visual": (0.72, 0.74, 0.78, 1.0), "collision": (0.95, 0.55, 0.2, 1.0)}


class Part(NamedTuple):
    """All of a link's triangles of one colour, in its frame."""

    link: int
    vertices: np.ndarray
    faces: np.ndarray
    colour: Colour


class Figure:
    def __init__(self, model: Model) -> None:
        self._bodies, self.tree, self._links = model.bodies, model.tree, list(model.link_names)
        self._kinematics = Kinematics(Model(model.source), model.joint_names, threads=1)
        self._parts: dict[str, list[Part]] = {}
        planes = [
            shape for body in self._bodies for shape in (*body.collisions, *body.visuals) if shape.kind == "plane"
        ]
        self.floor = next(
            (float(plane.pose.position[2]) for plane in planes if plane.pose.matrix()[2, 2] > 0.999), None
        )
        self.floating = any(placed.joint.kind == "free" for placed in self.tree.joints)
        self._first_pose = next(iter(model.semantics.poses.values()), {})
        self._joints = JointSet(model, [placed.joint.name for placed in self.tree.joints if not placed.joint.mimic])

    @staticmethod
    def of(model: Model) -> "Figure":
        if model not in _figures:
            _figures[model] = Figure(model)
        return _figures[model]

    def parts(self, shapes: str) -> list[Part]:
        """Where nothing on a rigid body has a visual shape, its collision shapes stand in."""
        if shapes not in SHAPES:
            raise unknown_name("kind of shapes", shapes, SHAPES)
        if shapes not in self._parts:
            seen = {self.tree.carriers[link] for link, body in enumerate(self._bodies) if body.visuals and link}
            by_colour = defaultdict(list)
            for link, body in enumerate(self._bodies):
                visual = shapes == "visual" and (bool(body.visuals) or self.tree.carriers[link] in seen)
                for shape in body.visuals if visual else body.collisions:
                    try:
                        for piece in pieces_of(shape, coloured=visual):
                            by_colour[link, piece[2] or _COLOURS[shapes]].append(piece)
                    except AbreastError as error:
                        warnings.warn(f"A mesh is not drawn. {error}", AbreastWarning, stacklevel=2)
            self._parts[shapes] = [
                Part(link, *joined(pieces), colour) for (link, colour), pieces in by_colour.items() if colour[3] > 0.05
            ]
        return self._parts[shapes]

    def poses(self, qpos: np.ndarray, held: dict[str, Pose] | None = None) -> Pose:
        """Of every link. `held` has the poses of mocap bodies, with the leading axes of `qpos`."""
        poses = self._kinematics.pose(qpos, self._links)
        position, wxyz = np.array(poses.position), np.array(poses.wxyz)
        for name, pose in (held or {}).items():
            root = self._links.index(name)
            for link in (link for link in range(len(self._links)) if self.tree.is_within(link, root)):
                moved = pose @ self.tree.links[root].pose.inverse() @ Pose(position[..., link, :], wxyz[..., link, :])
                position[..., link, :], wxyz[..., link, :] = moved.position, moved.wxyz
        return Pose.computed(position, wxyz)

    def with_followers(self, qpos: np.ndarray) -> np.ndarray:
        return np.array(self._joints.qpos([x for placed in self._joints.joints for x in qpos[placed.positions]], []))

    @functools.cached_property
    def first_qpos(self) -> np.ndarray:
        """The first keyframe, or else the zero pose. A floating robot stands on its floor."""
        positions = [
            self._first_pose.get(placed.joint.name, rest_position(self.tree, placed)) for placed in self.tree.joints
        ]
        qpos = self.with_followers(np.concatenate([[], *positions]))
        if self.floor is not None and self.tree.joints and self.tree.joints[0].joint.kind == "free":
            qpos[2] += max(0.0, self.floor - self.bounds(qpos)[0, 2])
        return qpos

    @functools.cached_property
    def moving(self) -> list[int]:
        """The links that joints move, or all if there are none."""
        return [link for link, carrier in enumerate(self.tree.carriers) if carrier] or list(range(len(self._links)))

    def bounds(self, qpos: np.ndarray, held: dict[str, Pose] | None = None, scenery: bool = True) -> np.ndarray:
        """The lowest and the highest corner of the links. The world's own shapes are left out."""
        matrices = self.poses(qpos, held).matrix()
        points = [matrices[1:, :3, 3] if len(matrices) > 1 else np.zeros((1, 3))]
        parts = [part for part in self.parts("visual") if part.link and (scenery or part.link in self.moving)]
        shown = [part.vertices @ matrices[part.link, :3, :3].T + matrices[part.link, :3, 3] for part in parts]
        return np.quantile(np.concatenate(shown or points), [0, 1], axis=0)


_figures: weakref.WeakKeyDictionary[Model, Figure] = weakref.WeakKeyDictionary()


def model_of(source: Any) -> Model:
    if isinstance(source, (Model, Sim, TaskEnv)):
        return source if isinstance(source, Model) else source.model if isinstance(source, Sim) else source.task.model
    raise AbreastError(f"Expected a Model, a Sim or an environment of ab.make, not {type(source).__name__}.")


def held_of(source: Any, worlds: slice | int) -> dict[str, Pose]:
    """Where the mocap bodies are."""
    if isinstance(source, Model) or not source.mocap_names:
        return {}
    position, wxyz = (
        np.nan_to_num(source.device.to_numpy(own)[worlds]) for own in (source.mocap_pos, source.mocap_quat)
    )
    wxyz = np.where(wxyz.any(-1, keepdims=True), wxyz, [1, 0, 0, 0])
    return {name: Pose(position[..., k, :], wxyz[..., k, :]) for k, name in enumerate(source.mocap_names)}


def qpos_of(source: Any, worlds: slice) -> np.ndarray:
    """(worlds, nq), on the host."""
    if isinstance(source, Model):
        return Figure.of(source).first_qpos[None][worlds]
    return np.array(source.device.to_numpy(source.qpos[worlds]), float)

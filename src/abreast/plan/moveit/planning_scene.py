"""MoveIt's PlanningScene message."""

import copy
import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.load import PathLike
from abreast.model.model import Model, require_model
from abreast.plan.moveit.messages import SCENE
from abreast.plan.moveit.robot_state import base_pose, fixed_links, is_identity, joint_values, known_positions
from abreast.plan.moveit.ros_yaml import conformed, reading
from abreast.plan.obstacles import Box, Cylinder, Mesh, Obstacle, Sphere
from abreast.plan.scene import Scene

_PLANE_SIZE = 100.0
_SHAPES = {"primitives": "primitive_poses", "meshes": "mesh_poses", "planes": "plane_poses"}


class CollisionObject(NamedTuple):
    pose: Pose  # in MoveIt's planning frame, or in the frame of the link that holds it
    shapes: list[Obstacle]  # in its own frame
    subframes: dict[str, Pose]
    link: str = ""
    touching: tuple[str, ...] = ()
    weight: float = 0.0


class PlanningScene:
    """What MoveIt would hold after the message, and after any start state that is laid over it."""

    def __init__(self, model: Model | None) -> None:
        self.model, self.T_planning_base, self.margin = model, Pose(), 0.0
        self.positions: dict[str, float] = {}
        self.velocities: dict[str, float] = {}
        self.objects: dict[str, CollisionObject] = {}
        self._frames = {"": Pose(), "world": Pose()}
        self._links = fixed_links(model)
        self._allowed: dict[frozenset[str], bool] = {}
        self._defaults: dict[str, bool] = {}

    def read(self, file: PathLike) -> None:
        with reading(file, "PlanningScene", tuple(SCENE)) as given:
            message = conformed(given, SCENE)
            self._check_supported(message)
            self.margin = max([0.0, *(own["padding"] for own in message["link_padding"])])
            self._set_frames(message["fixed_frame_transforms"])
            self._set_matrix(message["allowed_collision_matrix"])
            self.set_joints(message["robot_state"])
            for thing in message["world"]["collision_objects"]:
                self._apply(thing, self.frame(thing["header"]))
            self.attach(message["robot_state"])

    def _check_supported(self, message: dict[str, Any]) -> None:
        if message["is_diff"]:
            raise AbreastError(
                "is_diff is true, so it holds only the changes to another scene, whose obstacles would be missed. "
                "Save the whole scene or, if this is all of it, set is_diff to false."
            )
        if message["world"]["octomap"]["octomap"]["data"]:
            raise AbreastError("its octomap cannot be read. Remove it, and add the points as an ab.PointCloud.")
        if any(own["scale"] != 1 for own in message["link_scale"]):
            raise AbreastError("link_scale is not supported. Use link_padding.")
        name, joints = message["robot_model_name"], set(message["robot_state"]["joint_state"]["name"])
        if self.model and name not in ("", self.model.name) and joints.isdisjoint(self.model.joint_names):
            raise AbreastError(f"it is for the robot {name!r}, not {self.model.name!r}. Correct robot_model_name.")

    def frame(self, name: str) -> Pose:
        """Its pose in the planning frame."""
        frames = self._frames | {link: self.T_planning_base @ pose for link, pose in self._links.items()}
        if name not in frames:
            for key, thing in ((key, thing) for key, thing in self.objects.items() if not thing.link):
                frames |= {key: thing.pose} | {f"{key}/{own}": thing.pose @ at for own, at in thing.subframes.items()}
        if name not in frames:
            hint = "" if self.model else " The robot's own are known if its model is passed."
            raise AbreastError(f"{unknown_name('fixed frame', name, filter(None, frames))}{hint}")
        return frames[name]

    def _set_frames(self, transforms: list[dict[str, Any]]) -> None:
        """MoveIt names a frame in the header, and its planning frame as the child. Files that follow tf swap them."""
        pending = [(own["header"], own["child_frame_id"], own["transform"]) for own in transforms]
        self._frames |= {child: Pose() for header, child, _ in pending if header == child}
        for _ in pending:  # A frame may be given before the one that it rests on.
            count = len(self._frames)
            for header, child, pose in pending:
                known = self._frames | self._links
                if (header in known) != (child in known):
                    parent, new = (header, child) if header in known else (child, header)
                    self._frames[new] = known[parent] @ pose
            if len(self._frames) == count:
                break

    def _set_matrix(self, matrix: dict[str, Any]) -> None:
        names, rows = matrix["entry_names"], matrix["entry_values"]
        if {len(rows), *map(len, rows)} != {len(names)} or rows != [list(own) for own in zip(*rows, strict=True)]:
            raise AbreastError("its allowed_collision_matrix must be symmetric, with a row and a column for each name.")
        if len(matrix["default_entry_names"]) != len(matrix["default_entry_values"]):
            raise AbreastError("its allowed_collision_matrix needs one default value for each default name.")
        pairs = itertools.combinations(range(len(names)), 2)
        self._allowed = {frozenset((names[i], names[j])): rows[i][j] for i, j in pairs}
        self._defaults = dict(zip(matrix["default_entry_names"], matrix["default_entry_values"], strict=True))
        if any(self._defaults.values()) and not self.model:
            raise AbreastError("its allowed_collision_matrix has defaults, which apply to every link. Pass the model.")

    def set_joints(self, state: dict[str, Any]) -> None:
        given = joint_values(state, "position")
        self.positions = known_positions(self.positions, given, self.model) if self.model else self.positions | given
        self.velocities |= dict.fromkeys(given, 0.0) | joint_values(state, "velocity")
        if (pose := base_pose(state, self.model)) is not None:
            parent = state["multi_dof_joint_state"]["header"]
            self.T_planning_base = self._frames.setdefault(parent, Pose()) @ pose

    def attach(self, state: dict[str, Any]) -> None:
        for held in state["attached_collision_objects"]:
            thing, link = held["object"], held["link_name"]
            name, before = thing["id"], self.objects.get(thing["id"])
            if thing["operation"] == "remove":
                if any(own.link and name in ("", key) for key, own in self.objects.items()):
                    raise AbreastError(f"it detaches {name!r}. Move that to the scene's collision_objects instead.")
                continue
            if self.model:
                self.model.tree.frame(link)
            if thing["header"] not in ("", link):
                raise AbreastError(f"the attached {name!r} must be given in the frame of its link, {link!r}.")
            if before and before.link != link:
                del self.objects[name]
            self._apply(thing, Pose())
            touching = (*self.objects[name].touching, *held["touch_links"])
            self.objects[name] = self.objects[name]._replace(link=link, touching=touching, weight=held["weight"])

    def _apply(self, thing: dict[str, Any], frame: Pose) -> None:
        name, operation, pose = thing["id"], thing["operation"], frame @ thing["pose"]
        if operation == "remove":
            self.objects = {key: own for key, own in self.objects.items() if name not in ("", key)}
            return
        if not name:
            raise AbreastError("an object has no `id`.")
        if operation == "move":
            if name not in self.objects or any(thing[key] for key in (*_SHAPES, *_SHAPES.values())):
                raise AbreastError(f"to be moved, {name!r} must have been added, and be given only a new `pose`.")
            self.objects[name] = self.objects[name]._replace(pose=pose)
            return
        if len(thing["subframe_names"]) != len(thing["subframe_poses"]):
            raise AbreastError(f"{name!r} needs one of subframe_poses for each of subframe_names.")
        shapes, subframes = _shapes(thing), dict(zip(thing["subframe_names"], thing["subframe_poses"], strict=True))
        if operation == "append" and name in self.objects:
            whole = self.objects[name]
        else:  # As in MoveIt, a lone shape's pose serves an object that has none.
            lone = len(shapes) == 1 and is_identity(thing["pose"])
            whole = CollisionObject(pose @ shapes[0].pose if lone else pose, [], {})
        shift = whole.pose.inverse() @ pose
        self.objects[name] = whole._replace(
            shapes=whole.shapes + [shape.moved(shift @ shape.pose) for shape in shapes],
            subframes=whole.subframes | {key: shift @ own for key, own in subframes.items()},
        )

    def _may_touch(self, first: str, second: str) -> bool | None:
        """None if the matrix does not say."""
        defaults = [self._defaults[name] for name in (first, second) if name in self._defaults]
        return self._allowed.get(frozenset((first, second)), all(defaults) if defaults else None)

    def scene(self) -> Scene:
        """In the frame of the robot's root. An object of several shapes gives obstacles named `id/0`, `id/1`, ..."""
        scene, T_base_planning = Scene(margin=self.margin), self.T_planning_base.inverse()
        scene.joint_positions = dict(self.positions)
        members = {
            name: [name] if len(thing.shapes) == 1 else [f"{name}/{k}" for k in range(len(thing.shapes))]
            for name, thing in self.objects.items()
        }
        links = self.model.link_names[1:] if self.model else set().union(*self._allowed) - set(members)
        movers = {link: [link] for link in links} | {key: members[key] for key, own in self.objects.items() if own.link}
        for name, thing in self.objects.items():
            allowed = [
                own for other in movers if other != name and self._may_touch(name, other) for own in movers[other]
            ]
            for member, shape in zip(members[name], thing.shapes, strict=True):
                pose = (thing.pose if thing.link else T_base_planning @ thing.pose) @ shape.pose
                scene.add(shape.moved(pose, member))
                scene.allow(member, [*allowed, *thing.touching])
                if thing.link:
                    scene.attach(member, thing.link, pose)
        scene.packed()
        return scene

    def robot(self) -> Model:
        """The model, with the matrix's word on pairs of links in place of the SRDF's."""
        model = require_model("A PlanningScene", self.model)
        names = set().union(*self._allowed) if not self._defaults else set(model.link_names)
        links = [link for link in model.link_names[1:] if link in names]
        said = {frozenset(pair): self._may_touch(*pair) for pair in itertools.combinations(links, 2)}
        ignored = {pair for pair in model.semantics.ignored_pairs if said.get(pair) is not False}
        ignored |= {pair for pair, may_touch in said.items() if may_touch}
        if ignored == model.semantics.ignored_pairs:
            return model
        source = copy.copy(model.source)
        source.semantics = dataclasses.replace(model.semantics, ignored_pairs=frozenset(ignored))
        return Model(source)


def _shapes(thing: dict[str, Any]) -> list[Obstacle]:
    found = []
    for kind, key in _SHAPES.items():
        shapes, poses = thing[kind], thing[key]
        if len(shapes) != len(poses):
            raise AbreastError(f"{thing['id']!r} has {len(shapes)} {kind} but {len(poses)} {key}.")
        found += [_shape(kind, shape, pose, thing["id"]) for shape, pose in zip(shapes, poses, strict=True)]
    if not found:
        raise AbreastError(f"{thing['id']!r} has no primitives, meshes or planes.")
    return found


def _shape(kind: str, shape: dict[str, Any], pose: Pose, name: str) -> Obstacle:
    if kind == "meshes":
        return Mesh((shape["vertices"], shape["triangles"]), pose, name)
    if kind == "planes":
        *normal, offset = shape["coef"]
        if not (length := np.linalg.norm(normal)):
            raise AbreastError(f"the plane {name!r} has no normal.")
        x, y, z = np.divide(normal, length)
        own = Pose(-offset * np.array([x, y, z]) / length, (1 + z, -y, x, 0) if z > -0.999999 else (0, 1, 0, 0))
        return Box((_PLANE_SIZE, _PLANE_SIZE, 0.0), pose @ own, name)
    match shape["type"], shape["dimensions"]:
        case "box", [x, y, z]:
            return Box((x, y, z), pose, name)
        case "sphere", [radius]:
            return Sphere(radius, pose, name)
        case "cylinder", [length, radius]:
            return Cylinder(radius, length, pose, name)
    raise AbreastError(
        f"{name!r} is a {shape['type'] or 'primitive without a type'} of {shape['dimensions']}. "
        "A box takes 3 dimensions, a sphere 1 and a cylinder 2. Use a mesh for a cone or a prism."
    )


def read_scene(file: PathLike, model: Model | None = None) -> Scene:
    """The obstacles, the attached objects, which links may touch them, and the greatest link padding as the margin.

    Args:
        model: lets objects be placed in the frames of its fixed links.
    """
    planning = PlanningScene(None if model is None else require_model("read_scene", model))
    planning.read(file)
    return planning.scene()

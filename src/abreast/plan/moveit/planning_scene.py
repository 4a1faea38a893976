"""MoveIt's PlanningScene message: collision objects, attached objects, the octomap and the allowed collision matrix."""

import copy
import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.io.load import PathLike
from abreast.model.model import Model, require_model
from abreast.plan.maps.octomaps import octomap_of_data
from abreast.plan.masses import solid_inertia
from abreast.plan.moveit.messages import SCENE
from abreast.plan.moveit.robot_state import base_pose, fixed_link_poses, is_identity, joint_values, merge_positions
from abreast.plan.moveit.ros_yaml import convert_field, open_message
from abreast.plan.obstacles import Box, Cylinder, Mesh, Obstacle, Sphere
from abreast.plan.scene import Scene

_PLANE_SIZE = 100.0  # A plane becomes a flat box with sides of this many metres.
_OCTOMAP = "<octomap>"  # MoveIt gives it this name, also in the allowed collision matrix.
_POSE_FIELDS = {"primitives": "primitive_poses", "meshes": "mesh_poses", "planes": "plane_poses"}


class CollisionObject(NamedTuple):
    """One of MoveIt's collision objects.

    Attributes:
        pose: Its pose in MoveIt's planning frame or, if it is attached, in the frame of its link.
        shapes, subframes: Its shapes and named frames, in the object's frame.
        link: The link that it is attached to, or an empty string.
        touch_links: The links that it may touch while it is attached.
        weight: Its mass in kg while it is attached.
    """

    pose: Pose
    shapes: list[Obstacle]
    subframes: dict[str, Pose]
    link: str = ""
    touch_links: tuple[str, ...] = ()
    weight: float = 0.0


class PlanningScene:
    """The state that MoveIt would hold after a PlanningScene message, and after any start state that is laid over it.

    Attributes:
        T_planning_base: The pose of the robot's root, which is abreast's world, in MoveIt's planning frame.
        margin: The greatest link padding, in metres.
        positions, velocities: The joints' state, by name.
    """

    def __init__(self, model: Model | None) -> None:
        self.model = model
        self.T_planning_base = Pose()
        self.margin = 0.0
        self.positions: dict[str, float] = {}
        self.velocities: dict[str, float] = {}
        self.objects: dict[str, CollisionObject] = {}
        self._frames = {"": Pose(), "world": Pose()}
        self._links = fixed_link_poses(model)
        self._allowed: dict[frozenset[str], bool] = {}
        self._defaults: dict[str, bool] = {}

    def read(self, file: PathLike) -> None:
        """Apply the PlanningScene message in a YAML file."""
        with open_message(file, "PlanningScene", tuple(SCENE)) as given:
            self.apply(convert_field(given, SCENE))

    def apply(self, message: dict[str, Any]) -> None:
        """Apply a whole PlanningScene message, which has been converted by the schema `SCENE`."""
        self._check_supported(message)
        self.margin = max([0.0, *(entry["padding"] for entry in message["link_padding"])])
        self._set_frames(message["fixed_frame_transforms"])
        self._set_collision_matrix(message["allowed_collision_matrix"])
        self.set_joints(message["robot_state"])
        for item in message["world"]["collision_objects"]:
            self._apply_operation(item, self.frame(item["header"]))
        self._set_octomap(message["world"]["octomap"])
        self.attach(message["robot_state"])

    def _check_supported(self, message: dict[str, Any]) -> None:
        if message["is_diff"]:
            raise AbreastError(
                "is_diff is true, so it holds only the changes to another scene, whose obstacles would be missed. "
                "Save the whole scene or, if this is all of it, set is_diff to false."
            )
        if any(entry["scale"] != 1 for entry in message["link_scale"]):
            raise AbreastError("link_scale is not supported. Use link_padding.")
        name = message["robot_model_name"]
        joints = set(message["robot_state"]["joint_state"]["name"])
        if self.model and name not in ("", self.model.name) and joints.isdisjoint(self.model.joint_names):
            raise AbreastError(f"it is for the robot {name!r}, not {self.model.name!r}. Correct robot_model_name.")

    def frame(self, name: str) -> Pose:
        """Return the pose in the planning frame of a fixed frame, a fixed link, an object or an object's subframe."""
        frames = self._frames | {link: self.T_planning_base @ pose for link, pose in self._links.items()}
        if name not in frames:
            for key, item in self.objects.items():
                if not item.link:
                    frames[key] = item.pose
                    frames |= {f"{key}/{subframe}": item.pose @ pose for subframe, pose in item.subframes.items()}
        if name not in frames:
            hint = "" if self.model else " The frames of the robot's links are known if its model is passed."
            raise AbreastError(f"{unknown_name('fixed frame', name, filter(None, frames))}{hint}")
        return frames[name]

    def _set_frames(self, transforms: list[dict[str, Any]]) -> None:
        """Add the fixed frames.

        MoveIt names a frame in the header, and its planning frame as the child. Files that follow tf swap the two.
        """
        pending = [(entry["header"], entry["child_frame_id"], entry["transform"]) for entry in transforms]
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

    def _set_octomap(self, placed: dict[str, Any]) -> None:
        """Apply an OctomapWithPose message. As in MoveIt, the space that it does not know is free."""
        tree = placed["octomap"]
        if tree["data"]:
            try:
                grid = octomap_of_data(tree["data"], tree["binary"], tree["id"], tree["resolution"])
            except AbreastError as error:
                raise AbreastError(f"in `world.octomap`: {error}") from None
            pose = self.frame(placed["header"] or tree["header"]) @ placed["origin"]
            self.objects[_OCTOMAP] = CollisionObject(pose, [grid], {})

    def _set_collision_matrix(self, matrix: dict[str, Any]) -> None:
        names = matrix["entry_names"]
        rows = matrix["entry_values"]
        if {len(rows), *map(len, rows)} != {len(names)} or rows != [list(column) for column in zip(*rows, strict=True)]:
            raise AbreastError("its allowed_collision_matrix must be symmetric, with a row and a column for each name.")
        if len(matrix["default_entry_names"]) != len(matrix["default_entry_values"]):
            raise AbreastError("its allowed_collision_matrix needs one default value for each default name.")
        pairs = itertools.combinations(range(len(names)), 2)
        self._allowed = {frozenset((names[i], names[j])): rows[i][j] for i, j in pairs}
        self._defaults = dict(zip(matrix["default_entry_names"], matrix["default_entry_values"], strict=True))
        if any(self._defaults.values()) and not self.model:
            raise AbreastError("its allowed_collision_matrix has defaults, which apply to every link. Pass the model.")

    def set_joints(self, state: dict[str, Any]) -> None:
        """Apply the joint positions and velocities, and the base's pose, of a RobotState message."""
        given = joint_values(state, "position")
        self.positions = merge_positions(self.positions, given, self.model) if self.model else self.positions | given
        self.velocities |= dict.fromkeys(given, 0.0) | joint_values(state, "velocity")
        if (pose := base_pose(state, self.model)) is not None:
            parent = state["multi_dof_joint_state"]["header"]
            self.T_planning_base = self._frames.setdefault(parent, Pose()) @ pose

    def attach(self, state: dict[str, Any]) -> None:
        """Apply the attached collision objects of a RobotState message."""
        for attachment in state["attached_collision_objects"]:
            item = attachment["object"]
            link = attachment["link_name"]
            name = item["id"]
            if item["operation"] == "remove":
                if any(other.link and name in ("", key) for key, other in self.objects.items()):
                    raise AbreastError(f"it detaches {name!r}. Move that to the scene's collision_objects instead.")
                continue
            if self.model:
                self.model.tree.frame(link)  # This refuses a link that the robot lacks.
            if item["header"] not in ("", link):
                raise AbreastError(f"the attached {name!r} must be given in the frame of its link, {link!r}.")
            if name in self.objects and self.objects[name].link != link:
                del self.objects[name]
            self._apply_operation(item, Pose())
            touch_links = (*self.objects[name].touch_links, *attachment["touch_links"])
            self.objects[name] = self.objects[name]._replace(
                link=link, touch_links=touch_links, weight=attachment["weight"]
            )

    def _apply_operation(self, item: dict[str, Any], frame: Pose) -> None:
        """Add, remove, move or append to an object, as a CollisionObject message says. Its pose is given in `frame`."""
        name = item["id"]
        operation = item["operation"]
        pose = frame @ item["pose"]
        if operation == "remove":
            self.objects = {key: other for key, other in self.objects.items() if name not in ("", key)}
            return
        if not name:
            raise AbreastError("an object has no `id`.")
        if operation == "move":
            if name not in self.objects or any(item[key] for key in (*_POSE_FIELDS, *_POSE_FIELDS.values())):
                raise AbreastError(f"to be moved, {name!r} must have been added, and be given only a new `pose`.")
            self.objects[name] = self.objects[name]._replace(pose=pose)
            return
        if len(item["subframe_names"]) != len(item["subframe_poses"]):
            raise AbreastError(f"{name!r} needs one of subframe_poses for each of subframe_names.")
        shapes = _shapes(item)
        subframes = dict(zip(item["subframe_names"], item["subframe_poses"], strict=True))
        if operation == "append" and name in self.objects:
            target = self.objects[name]
        else:  # As in MoveIt, an object with one shape and no pose takes that shape's pose.
            takes_shape_pose = len(shapes) == 1 and is_identity(item["pose"])
            target = CollisionObject(pose @ shapes[0].pose if takes_shape_pose else pose, [], {})
        shift = target.pose.inverse() @ pose
        self.objects[name] = target._replace(
            shapes=target.shapes + [shape.moved(shift @ shape.pose) for shape in shapes],
            subframes=target.subframes | {key: shift @ subframe for key, subframe in subframes.items()},
        )

    def _may_touch(self, first: str, second: str) -> bool | None:
        """Return whether the allowed collision matrix lets two links or objects touch, or None if it does not say."""
        defaults = [self._defaults[name] for name in (first, second) if name in self._defaults]
        return self._allowed.get(frozenset((first, second)), all(defaults) if defaults else None)

    def scene(self) -> Scene:
        """Return the obstacles in the robot root's frame. An object of several shapes gives `id/0`, `id/1`, ..."""
        scene = Scene(margin=self.margin)
        T_base_planning = self.T_planning_base.inverse()
        scene.joint_positions = dict(self.positions)
        members = {
            name: [name] if len(item.shapes) == 1 else [f"{name}/{k}" for k in range(len(item.shapes))]
            for name, item in self.objects.items()
        }
        links = self.model.link_names[1:] if self.model else set().union(*self._allowed) - set(members)
        # The matrix names links and attached objects, and an attached object may stand for several obstacles.
        moving = {link: [link] for link in links}
        moving |= {name: members[name] for name, item in self.objects.items() if item.link}
        for name, item in self.objects.items():
            allowed = [
                part for other in moving if other != name and self._may_touch(name, other) for part in moving[other]
            ]
            masses = [float(part.mass) for part in solid_inertia(item.shapes, item.weight)] if item.weight else None
            for k, (member, shape) in enumerate(zip(members[name], item.shapes, strict=True)):
                pose = (item.pose if item.link else T_base_planning @ item.pose) @ shape.pose
                scene.add(shape.moved(pose, member))
                scene.allow(member, [*allowed, *item.touch_links])
                if item.link:
                    scene.attach(member, item.link, pose, mass=masses[k] if masses else None)
        scene.packed()
        return scene

    def robot(self) -> Model:
        """Return the model, with the allowed collision matrix overriding the SRDF for the pairs that it lists."""
        model = require_model("A PlanningScene", self.model)
        names = set().union(*self._allowed) if not self._defaults else set(model.link_names)
        links = [link for link in model.link_names[1:] if link in names]
        matrix = {frozenset(pair): self._may_touch(*pair) for pair in itertools.combinations(links, 2)}
        ignored = {pair for pair in model.semantics.ignored_pairs if matrix.get(pair) is not False}
        ignored |= {pair for pair, may_touch in matrix.items() if may_touch}
        if ignored == model.semantics.ignored_pairs:
            return model
        source = copy.copy(model.source)
        source.semantics = dataclasses.replace(model.semantics, ignored_pairs=frozenset(ignored))
        return Model(source)


def _shapes(item: dict[str, Any]) -> list[Obstacle]:
    """Return the shapes of a CollisionObject message, in the object's frame."""
    obstacles = []
    for kind, key in _POSE_FIELDS.items():
        shapes = item[kind]
        poses = item[key]
        if len(shapes) != len(poses):
            raise AbreastError(f"{item['id']!r} has {len(shapes)} {kind} but {len(poses)} {key}.")
        obstacles += [_shape(kind, shape, pose, item["id"]) for shape, pose in zip(shapes, poses, strict=True)]
    if not obstacles:
        raise AbreastError(f"{item['id']!r} has no primitives, meshes or planes.")
    return obstacles


def _shape(kind: str, shape: dict[str, Any], pose: Pose, name: str) -> Obstacle:
    if kind == "meshes":
        return Mesh((shape["vertices"], shape["triangles"]), pose, name)
    if kind == "planes":
        return _plane(shape["coef"], pose, name)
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


def _plane(coefficients: np.ndarray, pose: Pose, name: str) -> Obstacle:
    """Return the plane a x + b y + c z + d = 0, in the frame at `pose`, as a large flat box."""
    *normal, offset = coefficients
    length = np.linalg.norm(normal)
    if not length:
        raise AbreastError(f"the plane {name!r} has no normal.")
    x, y, z = np.divide(normal, length)
    z_to_normal = (1 + z, -y, x, 0) if z > -0.999999 else (0, 1, 0, 0)
    plane_pose = Pose(-offset * np.array([x, y, z]) / length, z_to_normal)
    return Box((_PLANE_SIZE, _PLANE_SIZE, 0.0), pose @ plane_pose, name)


def read_scene(file: PathLike, model: Model | None = None) -> Scene:
    """Read a MoveIt PlanningScene from YAML: its obstacles, its attached objects, and which links may touch them.

    The greatest link padding becomes the scene's margin.

    Args:
        model: The robot, which lets objects be placed in the frames of its fixed links.
    """
    planning_scene = PlanningScene(None if model is None else require_model("read_scene", model))
    planning_scene.read(file)
    return planning_scene.scene()

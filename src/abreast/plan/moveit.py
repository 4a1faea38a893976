"""MoveIt's PlanningScene and MotionPlanRequest messages, as YAML."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model import xml
from abreast.model.kinematics import Kinematics
from abreast.model.load import PathLike
from abreast.model.model import Model, require_model
from abreast.plan.scene import Scene
from abreast.plan.shapes import Box, Cylinder, Mesh, Obstacle, Sphere

_PRIMITIVES = {1: "box", 2: "sphere", 3: "cylinder", 4: "cone"}
_PLANE_SIZE = 100.0


class Request(NamedTuple):
    """For `Planner(model, joint_names).plan(start, goal, scene, hold)`."""

    joint_names: tuple[str, ...]
    start: np.ndarray
    goal: Any  # rows of configurations, or a pose for each tool
    hold: dict[str, float]
    timeout: float | None


class _Loader(yaml.SafeLoader):
    """With no aliases, by which a small file could stand for a huge one, and no key that hides another."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError(f"line {self.peek_event().start_mark.line + 1} has an alias. Write its contents out")
        node = super().compose_node(parent, index)
        keys = [str(key.value) for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"the mapping at line {node.start_mark.line + 1} has a key twice. Merge the two")
        return node


@contextlib.contextmanager
def reading(file: PathLike, message: str, keys: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """Whatever is wrong with the contents is reported with the file's name."""
    path = Path(file).expanduser()
    text = xml.read_text(path)
    try:
        documents = [own for own in yaml.load_all(text, _Loader) if own]  # `rostopic echo` ends with a separator.
        if len(documents) != 1 or not isinstance(documents[0], dict) or not any(key in documents[0] for key in keys):
            raise AbreastError(f"this is not one {message} of MoveIt, which has `{keys[0]}`.")
        yield documents[0]
    except (AbreastError, yaml.YAMLError, RecursionError) as error:
        raise AbreastError(f"{path}: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        fault = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error)
        raise AbreastError(f"{path} is not laid out as a {message} of MoveIt: {fault}.") from None


def _vector(value: Any, keys: str = "xyz") -> np.ndarray:
    numbers = finite_array(f"A vector of {keys}", [value[key] for key in keys] if isinstance(value, dict) else value)
    if numbers.shape != (len(keys),):
        raise AbreastError(f"{value!r} needs {len(keys)} numbers: {keys}.")
    return numbers


def _pose(value: Any) -> Pose:
    """Of a Pose or a Transform. An unset quaternion, which is all zeros, is no rotation."""
    value = value or {}
    x, y, z, w = _vector(value.get("orientation", value.get("rotation", (0, 0, 0, 1))), "xyzw")
    return Pose(
        _vector(value.get("position", value.get("translation", (0, 0, 0)))),
        (w, x, y, z) if w or x or y or z else (1, 0, 0, 0),
    )


def _frame_of(value: dict[str, Any]) -> str:
    return str((value.get("header") or {}).get("frame_id") or "").lstrip("/")


def _frames(model: Model | None, state: Any, fixed: Any = ()) -> dict[str, Pose]:
    """Where each frame that stands still is, in abreast's world, which is the frame of the robot's root."""
    placed = (state or {}).get("multi_dof_joint_state") or {}
    planning = _pose(next(iter(placed.get("transforms") or []), None)).inverse()
    frames = dict.fromkeys(("", "world", _frame_of(placed)), planning)
    frames |= {str(own["child_frame_id"]).lstrip("/"): planning @ _pose(own["transform"]) for own in fixed or ()}
    if model is not None:
        still = [name for name, carrier in zip(model.link_names, model.tree.carriers, strict=True) if not carrier][1:]
        if still:
            poses = Kinematics(model, [], dtype="float64").pose([], still)
            frames |= {name: Pose(poses[k].position, poses[k].wxyz) for k, name in enumerate(still)}
    return frames


def _placed_in(frames: dict[str, Pose], value: dict[str, Any]) -> Pose:
    if _frame_of(value) not in frames:
        error = unknown_name("fixed frame", _frame_of(value), filter(None, frames))
        raise AbreastError(f"{error} The robot's own are known if its model is passed.")
    return frames[_frame_of(value)]


def _shapes(thing: dict[str, Any], frame: Pose) -> list[Obstacle]:
    """An object of several shapes gives obstacles named `id/0`, `id/1` and so on."""
    frame, found = frame @ _pose(thing.get("pose")), []
    for kind, poses in (("primitives", "primitive_poses"), ("meshes", "mesh_poses"), ("planes", "plane_poses")):
        shapes, places = thing.get(kind) or [], thing.get(poses) or []
        if len(shapes) != len(places):
            raise AbreastError(f"{thing['id']!r} has {len(shapes)} {kind} but {len(places)} {poses}.")
        found += [(kind, shape, frame @ _pose(place)) for shape, place in zip(shapes, places, strict=True)]
    if not found:
        raise AbreastError(f"{thing['id']!r} has no primitives, meshes or planes.")
    names = [str(thing["id"]) if len(found) == 1 else f"{thing['id']}/{k}" for k in range(len(found))]
    return [_shape(*own, name) for own, name in zip(found, names, strict=True)]


def _shape(kind: str, shape: dict[str, Any], pose: Pose, name: str) -> Obstacle:
    if kind == "meshes":
        triangles = [own["vertex_indices"] if isinstance(own, dict) else own for own in shape["triangles"]]
        return Mesh((list(map(_vector, shape["vertices"])), triangles), pose, name)
    if kind == "planes":
        *normal, offset = _vector(shape["coef"], "abcd")
        if not (length := np.linalg.norm(normal)):
            raise AbreastError(f"the plane {name!r} has no normal.")
        x, y, z = np.divide(normal, length)
        own = Pose(-offset * np.array([x, y, z]) / length, (1 + z, -y, x, 0) if z > -0.999999 else (0, 1, 0, 0))
        return Box((_PLANE_SIZE, _PLANE_SIZE, 0.0), pose @ own, name)
    form, sizes = (
        str(_PRIMITIVES.get(shape["type"], shape["type"])).lower(),
        finite_array("dimensions", shape["dimensions"]),
    )
    if sizes.shape != ({"box": 3, "sphere": 1, "cylinder": 2}.get(form),):
        raise AbreastError(
            f"{name!r} is a {form} of {sizes}. A box takes 3 dimensions, a sphere 1 and a cylinder 2. "
            "Use a mesh for a cone."
        )
    return (
        Box(sizes, pose, name)
        if form == "box"
        else Sphere(sizes[0], pose, name)
        if form == "sphere"
        else Cylinder(sizes[1], sizes[0], pose, name)
    )


def read_scene(file: PathLike, model: Model | None = None) -> Scene:
    """The obstacles, the attached objects, which links may touch them, and the greatest link padding as the margin.

    Args:
        model: lets objects be placed in the frames of its fixed links.
    """
    with reading(file, "PlanningScene", ("world", "robot_state")) as message:
        world, state = message.get("world") or {}, message.get("robot_state") or {}
        if ((world.get("octomap") or {}).get("octomap") or {}).get("data"):
            raise AbreastError(
                "its octomap cannot be read. Remove it, and add the sensor's points as an ab.PointCloud."
            )
        if any(own["scale"] != 1 for own in message.get("link_scale") or ()):
            raise AbreastError("link_scale is not supported. Use link_padding.")
        frames = _frames(model and require_model("read_scene", model), state, message.get("fixed_frame_transforms"))
        scene, members = Scene(margin=max([0.0, *(own["padding"] for own in message.get("link_padding") or ())])), {}
        for thing in world.get("collision_objects") or ():
            members[thing["id"]] = [scene.add(shape) for shape in _shapes(thing, _placed_in(frames, thing))]
        for held in state.get("attached_collision_objects") or ():
            thing, link = held["object"], held["link_name"]
            if _frame_of(thing) not in ("", link):
                raise AbreastError(f"the attached {thing['id']!r} must be given in the frame of its link, {link!r}.")
            for shape in _shapes(thing, Pose()):
                scene.attach(shape, link, touching=held.get("touch_links") or ())
        matrix = message.get("allowed_collision_matrix") or {}
        for name, row in zip(matrix.get("entry_names") or (), matrix.get("entry_values") or (), strict=True):
            allowed = zip(matrix["entry_names"], row["enabled"] if isinstance(row, dict) else row, strict=True)
            links = [other for other, may in allowed if may and other not in members]
            for member in members.get(name, ()):
                scene.allow(member, [link for link in links if model is None or link in (*model.link_names, *scene)])
        scene.packed()
        return scene


def read_request(file: PathLike, model: Model) -> Request:
    """The start, and goals as joint positions or a pose for each link. Goals are met exactly, whatever tolerance."""
    joints = {placed.joint.name: placed.joint for placed in require_model("read_request", model).tree.joints}
    with reading(file, "MotionPlanRequest", ("goal_constraints",)) as message:
        for key in ("path_constraints", "trajectory_constraints"):
            if any(value for name, value in (message.get(key) or {}).items() if name.endswith("constraints")):
                raise AbreastError(f"{key} are not supported. Remove them.")
        state, goals = message["start_state"], message["goal_constraints"]
        if state.get("attached_collision_objects"):
            raise AbreastError("its start state holds attached objects. Put them in the scene's robot_state.")
        given = state["joint_state"]
        now = dict(zip(given["name"], finite_array("The start", given["position"]).tolist(), strict=True))
        free = [name for name, joint in joints.items() if joint.nq == 1 and not joint.mimic]
        if goals[0].get("joint_constraints"):
            rows = [{own["joint_name"]: own["position"] for own in goal["joint_constraints"]} for goal in goals]
            names = tuple(rows[0])
            goal: Any = finite_array("The goal", [[row[name] for name in names] for row in rows])
        else:
            group = model.semantics.groups.get(message.get("group_name"), free)  # type: ignore[arg-type]
            names, goal = tuple(name for name in group if name in free), _poses(goals, _frames(model, state))
        for name in names:
            if name not in free:
                raise unknown_name("moving joint", name, free)
            if name not in now:
                raise AbreastError(f"the start state lacks the joint {name!r}.")
        hold = {name: value for name, value in now.items() if name in free and name not in names}
        return Request(
            names,
            np.array([now[name] for name in names]),
            goal,
            hold,
            float(message.get("allowed_planning_time") or 0) or None,
        )


def _poses(goals: list[Any], frames: dict[str, Pose]) -> dict[str, Any]:
    if len(goals) != 1:
        raise AbreastError("of goals given as poses, a request may have only one.")
    turns = {own["link_name"]: own for own in goals[0].get("orientation_constraints") or ()}
    found: dict[str, Any] = {}
    for own in goals[0].get("position_constraints") or ():
        link, offset = own["link_name"], _vector(own.get("target_point_offset") or (0, 0, 0))
        found[link] = (_placed_in(frames, own) @ _pose(own["constraint_region"]["primitive_poses"][0])).position
        if turn := turns.pop(link, None):
            found[link] = Pose(found[link], (_placed_in(frames, turn) @ _pose(turn)).wxyz) @ Pose(-offset)
        elif offset.any():
            raise AbreastError(f"the target_point_offset of {link!r} needs an orientation constraint too.")
    if turns or not found:
        raise AbreastError("a goal needs joint constraints, or a position constraint for each of its links.")
    return found

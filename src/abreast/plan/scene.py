"""`ab.Scene`: what the robot must not touch. It is run-time data, so changing it compiles nothing."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.model.joint_set import Hold, JointSet
from abreast.plan.collision.bounds.primitive_bounds import NO_VERTICES, primitive_node, primitive_sizes
from abreast.plan.collision.tables import NODE, OBSTACLE
from abreast.plan.obstacles import Mesh, Obstacle, PointCloud


class Attachment(NamedTuple):
    name: str
    shape: Obstacle  # with its pose in the link's frame
    link: str
    touching: frozenset[str]


class Packed(NamedTuple):
    """A scene as the kernels read it. A change to the scene makes a new one."""

    names: list[str]  # by row of `obstacles`
    nodes: np.ndarray
    vertices: np.ndarray
    obstacles: np.ndarray
    contents: tuple[Any, ...]  # the bytes of the nodes, the vertices and the obstacles
    margin: float
    extent: float  # how far it reaches from the origin, which decides the rounding
    # All that bears on the robot's own tables: attachments, and each allowance's links.
    robots_share: tuple[tuple[Attachment, ...], tuple[frozenset[str], ...]]


class Scene(Mapping[str, Obstacle]):
    """Obstacles by name, in the world's frame, and objects that the robot holds.

    Args:
        margin: the distance to keep from every obstacle.

    Attributes:
        joint_positions: where joints stay that are neither planned nor in `hold=`. MoveIt's scenes give them.
    """

    def __init__(self, obstacles: Iterable[Obstacle] = (), margin: float = 0.0) -> None:
        if isinstance(obstacles, Obstacle) or not isinstance(obstacles, Iterable):
            raise AbreastError("A Scene takes a list of shapes, as in ab.Scene([ab.Box(size, pose)]).")
        self._shapes: dict[str, Obstacle] = {}
        self._allowed: dict[str, frozenset[str]] = {}
        self._holders: dict[str, str] = {}
        self._packed: Packed | None = None
        self.margin = margin
        self.joint_positions: dict[str, float] = {}
        for shape in obstacles:
            self.add(shape)
        self.packed()

    def __repr__(self) -> str:
        return f"Scene({list(self._shapes)}, margin={self._margin})"

    def __getstate__(self) -> dict[str, Any]:
        """For copies and pickles, which get tables of their own."""
        return {name: copy.copy(value) for name, value in vars(self).items() if name != "_packed"} | {"_packed": None}

    def __getitem__(self, name: str) -> Obstacle:
        if name not in self:
            raise unknown_name("obstacle", name, self._shapes)
        return self._shapes[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    @property
    def margin(self) -> float:
        return self._margin

    @margin.setter
    def margin(self, margin: float) -> None:
        self._margin, self._packed = finite_number("A scene's margin", margin, 0), None

    @property
    def attached(self) -> dict[str, str]:
        """The link that holds each attached object."""
        return dict(self._holders)

    def add(self, shape: Obstacle) -> str:
        """Returns its name, which is made up if it has none."""
        if not isinstance(shape, Obstacle):
            raise AbreastError(f"A scene holds ab.Box, Sphere, Cylinder, Capsule, Mesh and PointCloud, not {shape!r}.")
        numbered = (f"{shape.kind} {number}" for number in itertools.count(len(self._shapes)))
        name = shape.name or next(name for name in numbered if name not in self._shapes)
        if name in self._shapes:
            raise AbreastError(f"The scene already has {name!r}. Remove that first, or choose another name.")
        self._shapes[name], self._packed = shape, None
        return name

    def move(self, name: str, pose: Pose) -> None:
        """For an attached object, `pose` is in its link's frame."""
        self._shapes[name], self._packed = self[name].moved(pose), None

    def remove(self, name: str) -> Obstacle:
        shape, self._packed = self[name], None
        for table in (self._shapes, self._allowed, self._holders):
            table.pop(name, None)
        return shape

    def allow(self, name: str, links: Iterable[str]) -> None:
        """These links and attached objects, and no others, may touch that obstacle or attached object."""
        self[name]
        self._allowed[name], self._packed = _link_names(links), None

    def attach(
        self, shape: Obstacle | str, link: str, pose: Pose | None = None, touching: Iterable[str] | None = None
    ) -> str:
        """Fix a new shape, or an obstacle by name, to a link. Returns its name.

        Args:
            pose: in the link's frame. A new shape's own pose is the default.
            touching: other links that it may touch. It may always touch those that are fixed to `link`.
        """
        if isinstance(shape, str) and pose is None:
            raise AbreastError(
                f"attach() needs the pose of {shape!r} in the link's frame: link_pose.inverse() @ scene[{shape!r}].pose"
            )
        if isinstance(self[shape] if isinstance(shape, str) else shape, PointCloud):
            raise AbreastError("A point cloud cannot be attached. Attach a box or a mesh around it.")
        pose = None if pose is None else Pose.single("pose", pose)
        touching = None if touching is None else _link_names(touching)
        name = shape if isinstance(shape, str) else self.add(shape)
        if touching is not None:
            self.allow(name, touching)
        self.move(name, pose or self[name].pose)
        self._holders[name] = str(link)
        return name

    def detach(self, name: str, pose: Pose) -> None:
        """Make an attached object an obstacle again, at `pose` in the world. Nothing may touch it, until `allow`."""
        if name not in self._holders:
            raise unknown_name("attached object", name, self._holders)
        self.move(name, pose)
        del self._holders[name]
        self._allowed.pop(name, None)

    def packed(self) -> Packed:
        if self._packed is None:
            self._packed = self._pack()
        return self._packed

    def _pack(self) -> Packed:
        free = {name: shape for name, shape in self._shapes.items() if name not in self._holders}
        primitives = [name for name, shape in free.items() if not isinstance(shape, (Mesh, PointCloud))]
        allowances = [frozenset(), *dict.fromkeys(self._allowed[name] for name in free if self._allowed.get(name))]
        rows: list[tuple[Any, ...]] = []
        leaves: list[tuple[float, ...]] = []

        def add(name: str, pose: Pose, *fields: Any) -> None:
            """In the order of OBSTACLE's fields."""
            x, y, z = Quat(*pose.wxyz.tolist()).matrix()
            allowance = allowances.index(self._allowed.get(name, allowances[0]))
            rows.append((*pose.position.tolist(), *x, *y, *z, *fields, allowance))

        for name in primitives:
            half, disc, ball = primitive_sizes(free[name].kind, free[name].lengths)
            add(name, free[name].pose, *half, ball, disc, True, len(leaves), 0)
            leaves.append(primitive_node(half, disc, ball))
        names = list(primitives)
        nodes, vertices = [np.array(leaves, np.float32).reshape(-1, NODE.width)], [NO_VERTICES]
        for name, shape in free.items():
            if isinstance(shape, Mesh) or (isinstance(shape, PointCloud) and len(shape.points)):
                bounds, T_shape_box, own_half, ball = shape.boxed
                starts, pose = (sum(map(len, nodes)), sum(map(len, vertices))), shape.pose @ T_shape_box
                add(name, pose, *own_half, ball, 0.0, False, *starts)
                names, nodes, vertices = [*names, name], [*nodes, bounds.nodes], [*vertices, bounds.vertices]
        obstacles = np.array(rows, np.float32).reshape(-1, OBSTACLE.width)
        extent = float(
            abs(obstacles[:, OBSTACLE.position]).max(initial=0.0) + obstacles[:, OBSTACLE.half].max(initial=0.0)
        )
        attachments = tuple(
            Attachment(name, self._shapes[name], link, self._allowed.get(name, frozenset()))
            for name, link in self._holders.items()
        )
        share = attachments, tuple(allowances)
        arrays = np.concatenate(nodes), np.concatenate(vertices), OBSTACLE.blocked(obstacles)
        contents = tuple(array.ravel().view(np.uint8).data for array in arrays)
        return Packed(names, *arrays, contents, self._margin, extent, share)


EMPTY = Scene()


def checked_scene(scene: Scene | None) -> Scene:
    if scene is not None and not isinstance(scene, Scene):
        raise AbreastError(f"scene= takes an ab.Scene or None, not {type(scene).__name__}. Write ab.Scene([...]).")
    return EMPTY if scene is None else scene


def hold_in(scene: Scene | None, hold: Hold, joints: JointSet) -> Hold:
    """`hold`, with the scene's positions for the other joints that stand still."""
    if not (isinstance(scene, Scene) and scene.joint_positions and isinstance(hold, Mapping | None)):
        return hold
    names = (placed.joint.name for placed in joints.held)
    return {name: scene.joint_positions[name] for name in names if name in scene.joint_positions} | dict(hold or {})


def _link_names(links: Iterable[str]) -> frozenset[str]:
    if isinstance(links, str) or not isinstance(links, Iterable):
        raise AbreastError(f'What may touch an object is a list of link names, as in ["left_finger"], not {links!r}.')
    return frozenset(map(str, links))

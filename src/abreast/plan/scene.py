"""`ab.Scene`: the obstacles around a robot. A scene is run-time data, so changing it compiles nothing."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from abreast.arrays import finite_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.model.kinematics.joint_set import Hold, JointSet
from abreast.plan.collision.packed_scene import PackedScene, pack_scene
from abreast.plan.obstacles import Obstacle, PrimitiveObstacle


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
        self._obstacles: dict[str, Obstacle] = {}
        self._allowed: dict[str, frozenset[str]] = {}
        self._holders: dict[str, str] = {}
        self._masses: dict[str, float] = {}
        self._packed: PackedScene | None = None
        self._revisions: list[tuple[Obstacle, int]] = []  # of the obstacles that can change, when they were packed
        self.margin = margin
        self.joint_positions: dict[str, float] = {}
        for shape in obstacles:
            self.add(shape)
        self.packed()

    def __repr__(self) -> str:
        return f"Scene({list(self._obstacles)}, margin={self._margin})"

    def __getstate__(self) -> dict[str, Any]:
        """Gives a copy or a pickle separate dictionaries, and leaves out the packed tables."""
        return {name: copy.copy(value) for name, value in vars(self).items() if name != "_packed"} | {"_packed": None}

    def __getitem__(self, name: str) -> Obstacle:
        if name not in self:
            raise unknown_name("obstacle", name, self._obstacles)
        return self._obstacles[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._obstacles

    def __iter__(self) -> Iterator[str]:
        return iter(self._obstacles)

    def __len__(self) -> int:
        return len(self._obstacles)

    @property
    def margin(self) -> float:
        """The distance to keep from every obstacle, in metres."""
        return self._margin

    @margin.setter
    def margin(self, margin: float) -> None:
        self._margin = finite_number("A scene's margin", margin, 0)
        self._packed = None

    @property
    def attached(self) -> dict[str, str]:
        """The link that holds each attached object."""
        return dict(self._holders)

    @property
    def masses(self) -> dict[str, float]:
        """The mass in kg of each attached object that has one."""
        return dict(self._masses)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """A value that differs after any change that matters to a plan, for as long as the old obstacles exist."""
        obstacles = {name: (id(obstacle), obstacle.geometry_revision) for name, obstacle in self._obstacles.items()}
        return obstacles, dict(self._allowed), self.attached, self.masses, self._margin, dict(self.joint_positions)

    def add(self, shape: Obstacle) -> str:
        """Adds an obstacle and returns its name, which is made up if it has none."""
        if not isinstance(shape, Obstacle):
            raise AbreastError(
                f"A scene holds obstacles, such as ab.Box, ab.Mesh or a subclass of ab.Obstacle, not {shape!r}."
            )
        numbered = (f"{shape.kind} {number}" for number in itertools.count(len(self._obstacles)))
        name = shape.name or next(name for name in numbered if name not in self._obstacles)
        if name in self._obstacles:
            raise AbreastError(f"The scene already has {name!r}. Remove that first, or choose another name.")
        self._obstacles[name] = shape
        self._packed = None
        return name

    def move(self, name: str, pose: Pose) -> None:
        """Moves an obstacle to `pose` in the world, or an attached object to `pose` in its link's frame."""
        self._obstacles[name] = self[name].moved(pose)
        self._packed = None

    def remove(self, name: str) -> Obstacle:
        """Removes an obstacle or an attached object, and returns it."""
        shape = self[name]
        self._packed = None
        for table in (self._obstacles, self._allowed, self._holders, self._masses):
            table.pop(name, None)
        return shape

    def allow(self, name: str, links: Iterable[str]) -> None:
        """Lets these links and attached objects, and no others, touch the named obstacle or attached object."""
        if name not in self:
            raise unknown_name("obstacle", name, self._obstacles)
        self._allowed[name] = _link_names(links)
        self._packed = None

    def attach(
        self,
        shape: Obstacle | str,
        link: str,
        pose: Pose | None = None,
        touching: Iterable[str] | None = None,
        mass: float | None = None,
    ) -> str:
        """Fixes a new shape, or an obstacle by name, to a link. Returns its name.

        Args:
            pose: in the link's frame. A new shape's own pose is the default.
            touching: other links that it may touch. It may always touch those that are fixed to `link`.
            mass: in kg, spread evenly through the shape, for torques and balance. By default it keeps its mass.
        """
        if isinstance(shape, str) and pose is None:
            raise AbreastError(
                f"attach() needs the pose of {shape!r} in the link's frame: link_pose.inverse() @ scene[{shape!r}].pose"
            )
        obstacle = self[shape] if isinstance(shape, str) else shape
        if isinstance(obstacle, Obstacle) and not obstacle.attachable:
            raise AbreastError(f"A {obstacle.kind} cannot be attached. Attach a box or a mesh around it.")
        pose = None if pose is None else Pose.single("pose", pose)
        touching = None if touching is None else _link_names(touching)
        mass = None if mass is None else finite_number("mass", mass, 0)
        name = shape if isinstance(shape, str) else self.add(shape)
        if mass is not None:
            self._masses[name] = mass
        if touching is not None:
            self.allow(name, touching)
        self.move(name, pose or self[name].pose)
        self._holders[name] = str(link)
        return name

    def detach(self, name: str, pose: Pose) -> None:
        """Makes an attached object an obstacle again, at `pose` in the world. Nothing may touch it until `allow`."""
        if name not in self._holders:
            raise unknown_name("attached object", name, self._holders)
        self.move(name, pose)
        del self._holders[name]
        self._allowed.pop(name, None)
        self._masses.pop(name, None)

    def packed(self) -> PackedScene:
        """Returns the scene as kernels read it. That is the same object until the scene or an obstacle changes."""
        for obstacle, revision in self._revisions:
            if obstacle.geometry_revision != revision:
                self._packed = None
        if self._packed is None:
            self._packed = pack_scene(self._obstacles, self._allowed, self._holders, self._masses, self._margin)
            self._revisions = [
                (obstacle, obstacle.geometry_revision)
                for obstacle in self._obstacles.values()
                if not isinstance(obstacle, PrimitiveObstacle)
            ]
        return self._packed


_EMPTY = Scene()


def checked_scene(scene: Scene | None) -> Scene:
    """Returns the argument `scene=`, or an empty scene for None."""
    if scene is not None and not isinstance(scene, Scene):
        raise AbreastError(f"scene= takes an ab.Scene or None, not {type(scene).__name__}. Write ab.Scene([...]).")
    return _EMPTY if scene is None else scene


def hold_in(scene: Scene | None, hold: Hold, joints: JointSet) -> Hold:
    """Returns `hold`, completed by the scene's positions for the other joints that are not planned."""
    if not (isinstance(scene, Scene) and scene.joint_positions and isinstance(hold, Mapping | None)):
        return hold
    names = (placed.joint.name for placed in joints.held)
    return {name: scene.joint_positions[name] for name in names if name in scene.joint_positions} | dict(hold or {})


def _link_names(links: Iterable[str]) -> frozenset[str]:
    if isinstance(links, str) or not isinstance(links, Iterable):
        raise AbreastError(f'What may touch an object is a list of link names, as in ["left_finger"], not {links!r}.')
    return frozenset(map(str, links))

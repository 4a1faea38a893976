"""What a robot's files say of it."""

from dataclasses import dataclass, field

from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.model.io.meshes import MeshData, MeshFile
from abreast.model.tree import Tree


@dataclass(frozen=True)
class Shape:
    kind: str  # box, sphere, cylinder, capsule, ellipsoid, plane or mesh
    size: tuple[float, ...]  # a box's full edges; a radius; a radius and a full length; three radii; or nothing
    pose: Pose  # in its link's frame
    mesh: MeshFile | MeshData | None = None
    rgba: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Body:
    """The matter of one link."""

    inertia: MassProperties = MassProperties()  # noqa: RUF009
    collisions: tuple[Shape, ...] = ()
    visuals: tuple[Shape, ...] = ()
    place: str = ""  # where the file describes it


@dataclass(frozen=True)
class Semantics:
    """From an SRDF, or from MJCF's excludes and keyframes."""

    ignored_pairs: frozenset[frozenset[str]] = frozenset()  # links that are never tested against each other
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # joint names
    poses: dict[str, dict[str, tuple[float, ...]]] = field(default_factory=dict)  # by name, each joint's qpos
    covered: frozenset[frozenset[str]] = frozenset()  # sets of links among which an SRDF has weighed every pair


@dataclass(frozen=True)
class Description:
    name: str
    tree: Tree
    bodies: tuple[Body, ...]  # by link
    semantics: Semantics = field(default_factory=Semantics)

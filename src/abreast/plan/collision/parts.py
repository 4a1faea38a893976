"""A robot's collision shapes as parts, and the tables that say which of them to test against which."""

import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.description import Shape
from abreast.model.io.meshes import MeshData
from abreast.model.joint_set import JointSet
from abreast.model.model import Model
from abreast.model.tessellation import pieces_of
from abreast.model.tree import Tree
from abreast.plan.collision.bounds.mesh_bounds import mesh_bounds
from abreast.plan.collision.bounds.primitive_bounds import (
    NO_VERTICES,
    Bounds,
    enclosing_sphere,
    primitive_bounds,
    rounded_box,
    sphere_bounds,
)
from abreast.plan.collision.tables import CLUSTER, CLUSTER_PAIR, CORE, NODE, PART, PART_PAIR

_PLANE_SIZE = 20.0  # A plane is a slab of this many metres each way.
_MOST_IN_A_BUNCH = 9  # of a link's spheres, which are tested together
_ELLIPSOID_EXCESS = 1.02  # Its facets lie inside it by less than this share.


class Part(NamedTuple):
    name: str  # of its link, or of an attached object
    link: int
    bounds: Bounds  # in the frame of the link's carrier
    exact: bool  # It is made of spheres.
    attached: bool = False
    visual: bool = False  # Its link has no collision shape.


_parts: weakref.WeakKeyDictionary[Model, list[Part]] = weakref.WeakKeyDictionary()


def parts_of(model: Model) -> list[Part]:
    """A robot's link without collision shapes has its visual ones. A fixed body beside the robot may be a marker."""
    if model not in _parts:
        parts, tree = [], model.tree
        roots = [0]
        for link, own in enumerate(tree.links[1:], 1):
            roots.append(roots[own.parent] or link)
        robots = {root for root, carrier in zip(roots, tree.carriers, strict=True) if carrier}
        for link, (name, body) in enumerate(zip(model.link_names, model.bodies, strict=True)):
            parts += link_parts(tree, name, link, body.collisions)
            if roots[link] in robots and not body.collisions:
                parts += [part._replace(visual=True) for part in link_parts(tree, name, link, body.visuals)]
        _parts[model] = parts
    return _parts[model]


def link_parts(tree: Tree, name: str, link: int, shapes: Sequence[Shape]) -> list[Part]:
    T_carrier_link, above = Pose(), link
    while above != tree.carriers[link]:
        T_carrier_link, above = tree.links[above].pose @ T_carrier_link, tree.links[above].parent
    others = [shape for shape in shapes if shape.kind != "sphere"]
    parts = [Part(name, link, _shape_bounds(shape).moved(T_carrier_link @ shape.pose), False) for shape in others]
    spheres = [(*shape.pose.position, shape.size[0]) for shape in shapes if shape.kind == "sphere"]
    bunches = _bunches(np.array(spheres)) if spheres else []
    return parts + [Part(name, link, sphere_bounds(own).moved(T_carrier_link), True) for own in bunches]


def _bunches(spheres: np.ndarray) -> list[np.ndarray]:
    if len(spheres) <= _MOST_IN_A_BUNCH:
        return [spheres]
    along = np.argsort(spheres[:, np.ptp(spheres[:, :3], axis=0).argmax()])
    return [bunch for half in np.array_split(spheres[along], 2) for bunch in _bunches(half)]


def _shape_bounds(shape: Shape) -> Bounds:
    if shape.kind == "plane":
        return primitive_bounds("box", (2 * _PLANE_SIZE, 2 * _PLANE_SIZE, 1.0)).moved(Pose([0, 0, -0.5]))
    if shape.kind == "ellipsoid":
        vertices, faces, _ = pieces_of(Shape("ellipsoid", shape.size, Pose()))[0]
        return mesh_bounds(MeshData(vertices * _ELLIPSOID_EXCESS, faces))
    return primitive_bounds(shape.kind, shape.size) if shape.mesh is None else mesh_bounds(shape.mesh)


def frame_links(tree: Tree) -> list[int]:
    """The links whose poses a check computes: the world, and each that has a joint."""
    return sorted(set(tree.carriers))


class _Chains:
    """Bounds on the distance from a joint to a point that it moves, whatever the configuration.

    They leave out the travel of slides without limits, which a check adds for its own states.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree, self._steps, self._anchors = tree, {0: 0.0}, {0: 0.0}
        for link in frame_links(tree)[1:]:
            own = tree.links[link]
            offset = tree.fixed_poses[own.parent].apply(own.pose.transform().position).norm()
            self._anchors[link] = sum(
                max((abs(end - joint.reference) for end in joint.limits if math.isfinite(end)), default=0.0)
                if joint.kind == "slide"
                else 3 * joint.anchor.norm()
                for joint in own.joints
            )
            self._steps[link] = offset

    def above(self, link: int) -> list[int]:
        """The carriers from this one to the world."""
        chain = [link]
        while chain[-1]:
            chain.append(self._tree.carriers[self._tree.links[chain[-1]].parent])
        return chain

    def between(self, first: int, second: int) -> tuple[int, float]:
        """Where their chains meet, and the most that a joint between them can be from the origin of `first`."""
        own, other = self.above(first), self.above(second)
        fork = next(link for link in own if link in other)
        own, other = own[: own.index(fork)], other[: other.index(fork)]
        steps = own + other if other else own[:-1]
        return fork, sum(self._steps[link] for link in steps) + sum(self._anchors[link] for link in own + other)


def _around(spheres: np.ndarray, groups: list[list[Part]]) -> dict[str, np.ndarray]:
    boxes = [rounded_box([part.bounds for part in own], [part.exact for part in own]) for own in groups]
    centres, halves, rims = np.split(np.reshape(boxes, (-1, 7)), [3, 6], axis=1)
    return {
        "centre": spheres[:, :3],
        "radius": spheres[:, 3],
        "box_centre": centres,
        "box_half": halves,
        "rim": rims[:, 0],
    }


class RobotTables:
    """Attributes:
    parts: in the tables' order.
    arrays, counts: fields of `Tables` and of its header.
    """

    def __init__(self, joints: JointSet, parts: list[Part], tested: Callable[[Part, Part], bool]) -> None:
        tree, self._chains = joints.tree, _Chains(joints.tree)
        self._tree, self._frames = tree, frame_links(tree)
        self._driven = joints.moved_dofs()
        grouped = defaultdict(list)
        for number, part in enumerate(parts):
            # One sphere around all that stands on the world would be of no use.
            carrier = tree.carriers[part.link]
            grouped[carrier, 0 if carrier else -part.link if part.visual else number].append(part)
        # The far end of a chain is the likeliest to collide, so it is tested first.
        self._clusters = sorted(grouped.values(), key=lambda own: -len(self._moved_by(own[0])))
        self.parts = [part for cluster in self._clusters for part in cluster]
        self._spheres = [enclosing_sphere(np.array([part.bounds.sphere for part in own])) for own in self._clusters]
        self._starts = np.cumsum([0, *map(len, self._clusters)]).tolist()
        self.counts = {"parts": len(parts), "clusters": len(self._clusters)}
        self.counts["moving_clusters"] = sum(bool(self._moved_by(own[0])) for own in self._clusters)
        self.arrays = self._part_arrays() | self._pair_arrays(tested)
        self.extent = max((self._lever(k, 0, whole=True) for k in range(len(self._clusters))), default=0.0)

    def _moved_by(self, part: Part) -> set[int]:
        return self._driven.intersection(self._tree.chains[part.link])

    def _carrier(self, cluster: int) -> int:
        return self._tree.carriers[self._clusters[cluster][0].link]

    def _lever(self, cluster: int, other: int, whole: bool = False) -> float:
        """`whole` measures from the world's origin instead."""
        chain = self._chains.between(*((0, self._carrier(cluster)) if whole else (self._carrier(cluster), other)))[1]
        return chain + float(np.linalg.norm(self._spheres[cluster][:3]) + self._spheres[cluster][3])

    def _part_arrays(self) -> dict[str, np.ndarray]:
        bounds, count = [part.bounds for part in self.parts], len(self._clusters)
        nodes, vertices, cores = (np.cumsum([0, *(len(own[k]) for own in bounds)]) for k in range(3))
        spheres, around = np.reshape([own.sphere for own in bounds], (-1, 4)), np.reshape(self._spheres, (-1, 4))
        return {
            "nodes": np.concatenate([np.zeros((0, NODE.width), np.float32), *(own.nodes for own in bounds)]),
            "vertices": np.concatenate([NO_VERTICES, *(own.vertices for own in bounds)]),
            "cores": np.concatenate([np.zeros((0, CORE.width)), *(own.cores for own in bounds)]),
            "parts": PART.rows(
                len(bounds),
                **_around(spheres, [[part] for part in self.parts]),
                core=cores[:-1],
                cores_end=cores[1:],
                exact=[part.exact for part in self.parts],
                root=nodes[:-1],
                vertex=vertices[:-1],
                cluster=np.repeat(np.arange(count), np.diff(self._starts)),
            ),
            "clusters": CLUSTER.rows(
                count,
                **_around(around, self._clusters),
                frame=[self._frames.index(self._carrier(k)) for k in range(count)],
                part=self._starts[:-1],
                parts_end=self._starts[1:],
                lever=[self._lever(k, 0) for k in range(count)],
            ),
        }

    def _pair_arrays(self, tested: Callable[[Part, Part], bool]) -> dict[str, np.ndarray]:
        def moves(pair: tuple[int, int]) -> bool:
            return self._moved_by(self._clusters[pair[0]][0]) != self._moved_by(self._clusters[pair[1]][0])

        rows: list[tuple[Any, ...]] = []
        pairs: list[tuple[int, int, int, bool]] = []
        self.counts["moving_cluster_pairs"] = 0
        for both in sorted(itertools.combinations(range(len(self._clusters)), 2), key=moves, reverse=True):
            a, b = sorted(both, key=lambda k: self._spheres[k][3])  # The smaller one's motion is the one bounded.
            members = itertools.product(*(range(self._starts[k], self._starts[k + 1]) for k in (a, b)))
            own = [(i, j, len(rows), False) for i, j in members if tested(self.parts[i], self.parts[j])]
            if own and self._carrier(a) != self._carrier(b):
                fork = self._frames.index(self._chains.between(self._carrier(a), self._carrier(b))[0])
                rows.append((a, b, len(pairs), len(pairs) + len(own), fork, self._lever(a, self._carrier(b))))
                pairs += own
                self.counts["moving_cluster_pairs"] += moves(both)
        self.counts["cluster_pairs"] = len(rows)
        return {
            "cluster_pairs": np.reshape(rows, (-1, CLUSTER_PAIR.width)),
            "part_pairs": np.reshape(pairs, (-1, PART_PAIR.width)),
        }

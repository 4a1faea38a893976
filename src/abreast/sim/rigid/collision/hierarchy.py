"""The tree of axis-aligned boxes that the broad phase descends. Its structure is built once, on the host.

Its levels are the kinematic trees, their links, and clusters of the geoms that lie together on one link. The static
geoms are clustered in the same way. Only their boxes are constants, and the others are refitted in every step.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.bvh.builder import compact_order
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Condition, Integer, Scalar
from abreast.sim.rigid.collision.chosen_geoms import stand_ins
from abreast.sim.rigid.collision.geoms import GeomExtent, GeomPose, MountedGeom
from abreast.sim.rigid.collision.pair_filter import NO_PARENT
from abreast.sim.rigid.collision.pairs import CandidatePairs
from abreast.sim.rigid.model import RigidModel

_BRANCHING = 8
_ROUNDING = 1e-6  # A box grows by this share of its coordinates, so that rounding cannot cull a contact.
MIXED = -1  # It stands for a link or a geom, in a node that has several.


class BoxBounds(NamedTuple):
    """A box along the world's axes."""

    low: Vec3
    high: Vec3

    def overlaps(self, other: "BoxBounds") -> Condition:
        tests = (a <= b for a, b in zip((*self.low, *other.low), (*other.high, *self.high), strict=True))
        return functools.reduce(lambda a, b: a & b, tests)

    def joined(self, other: "BoxBounds") -> "BoxBounds":
        return BoxBounds(Vec3(*map(K.minimum, self.low, other.low)), Vec3(*map(K.maximum, self.high, other.high)))

    def grown(self, distance: Scalar) -> "BoxBounds":
        step = Vec3(distance, distance, distance)
        return BoxBounds(self.low - step, self.high + step)


def geom_box(pose: GeomPose, extent: GeomExtent, reach: Scalar, is_plane: Condition) -> BoxBounds:
    """Return a box that holds everything within `reach` of a geom. The arguments may be plain or traced."""
    centre = pose.axes.apply(extent.box_centre, pose.centre)
    scale = sum(map(K.absolute, (*pose.origin, *centre)), extent.radius + 1.0)
    padding = extent.ball + reach + _ROUNDING * scale
    half = Vec3(*(dot(map(K.absolute, row), extent.box_half, padding) for row in pose.axes.T))
    low = list(pose.origin + centre - half)
    high = list(pose.origin + centre + half)
    if is_plane is not False:  # A half-space has a bound only in the direction of a normal that lies along an axis.
        normal = pose.axes.z
        for k in range(3):
            is_tilted = (normal[k - 1] != 0.0) | (normal[k - 2] != 0.0)
            low[k] = K.where(is_plane & (is_tilted | (normal[k] > 0.0)), -math.inf, low[k])
            high[k] = K.where(is_plane & (is_tilted | (normal[k] < 0.0)), math.inf, high[k])
    return BoxBounds(Vec3(*low), Vec3(*high))


class NodeFilter(NamedTuple):
    """What MuJoCo's filters know of all the geoms below a node."""

    contype: Integer
    conaffinity: Integer
    weld_root: Integer  # or MIXED
    parent: Integer  # as in `PairFilter.parents`
    link: Integer  # or MIXED

    def joined(self, other: "NodeFilter") -> "NodeFilter":
        is_rigid = self.weld_root == other.weld_root
        return NodeFilter(
            self.contype | other.contype,
            self.conaffinity | other.conaffinity,
            self.weld_root if is_rigid else MIXED,
            self.parent if is_rigid else NO_PARENT,
            self.link if self.link == other.link else MIXED,
        )


@dataclass(eq=False)
class BoxNode:
    """A geom, or a group of nodes."""

    box: BoxBounds  # in the frame of the geoms' link, if they have one in common, and otherwise in the zero pose
    filter: NodeFilter
    size: float  # Of two overlapping nodes, the larger is split.
    geom: int = MIXED
    children: Sequence["BoxNode"] = field(default_factory=list)


class GeomHierarchy:
    """The nodes in an order in which a node's children are consecutive and come after it.

    Attributes:
        nodes: those that can move, and then the static ones.
        moving_count: the number of nodes that can move. Mocap bodies count as such.
        indices: each node's place in `nodes`.
        leaves: the node of each geom. One that only a <pair> names has no parent.
        stand_ins: the geoms whose leaves stand for those of each world's object from a set.
        reaches: each geom's share of the distance within which its automatic pairs make contacts.
        searches: a node and a range of nodes. Every automatic pair has one geom below each, in exactly one search.
    """

    def __init__(self, model: RigidModel, candidates: CandidatePairs, geoms: dict[int, MountedGeom]) -> None:
        self._model = model
        self._filter = candidates.filter
        self.reaches = (model.mujoco.geom_margin + model.mujoco.geom_gap).clip(0.0).tolist()
        self.stand_ins = stand_ins(model.object_sets)
        left_out = model.object_sets.options.keys() - self.stand_ins.keys()
        geoms = {geom: mounted for geom, mounted in geoms.items() if geom not in left_out}
        self.leaves = {geom: self._leaf(mounted) for geom, mounted in geoms.items()}
        by_link = defaultdict(list)
        for geom in candidates.automatic_geoms:
            if geom not in left_out:
                by_link[geoms[geom].link].append(self.leaves[geom])
        static = _clustered(by_link.pop(0, []))
        trees, mocap = self._trees({link: _group(_clustered(leaves)) for link, leaves in by_link.items()})
        roots = [*trees, _group(mocap)] if mocap else trees

        unattached = sorted(set(geoms) - set(candidates.automatic_geoms))
        self.nodes = _breadth_first([*roots, *(self.leaves[geom] for geom in unattached if geoms[geom].link)])
        self.moving_count = len(self.nodes)
        self.nodes += _breadth_first([*static, *(self.leaves[geom] for geom in unattached if not geoms[geom].link)])
        self.indices = {node: index for index, node in enumerate(self.nodes)}

        self.searches: list[tuple[int, range]] = []
        for index, tree in enumerate(trees):
            self._add_search(tree, range(self.moving_count, self.moving_count + len(static)))
            self._add_search(tree, range(index + 1, len(roots)))
            if tree.filter.weld_root == MIXED and tree.filter.contype & tree.filter.conaffinity:
                for link in tree.children:
                    self._add_search(link, range(self.indices[link] + 1, self.children(tree).stop))
        self.most_pending = max(len(roots), len(static)) + 2 * max(map(_most_pending, [*roots, *static]), default=0) + 1

    def children(self, node: BoxNode) -> range:
        """Return the places of a node's children."""
        start = self.indices[node.children[0]] if node.children else 0
        return range(start, start + len(node.children))

    def _add_search(self, node: BoxNode, others: range) -> None:
        if others:
            self.searches.append((self.indices[node], others))

    def _leaf(self, mounted: MountedGeom) -> BoxNode:
        mj = self._model.mujoco
        geom = mounted.geom
        pose = GeomPose(Vec3(), *mounted.T_link_geom)
        box = geom_box(pose, mounted.extent, self.reaches[geom], mounted.kind == "plane")
        columns = mj.geom_contype, mj.geom_conaffinity, self._filter.weld_roots, self._filter.parents, mj.geom_bodyid
        return BoxNode(box, NodeFilter(*(int(column[geom]) for column in columns)), 0.0, geom)

    def _trees(self, links: dict[int, BoxNode]) -> tuple[list[BoxNode], list[BoxNode]]:
        """Return a node for each kinematic tree, and the nodes of the mocap bodies."""
        tree = self._model.tree
        members = defaultdict(list)
        mocap = []
        for link, node in links.items():
            if tree.chains[link]:
                members[tree.chains[link][0]].append(node)
            else:
                mocap.append(node)
        # The links' boxes are in different frames, so the size of a group of links is only bounded.
        trees = [_group(nodes, sum(_diagonal(node.box) for node in nodes)) for nodes in members.values()]
        return trees, mocap


def _diagonal(box: BoxBounds) -> float:
    return math.dist(box.low, box.high)


def _group(nodes: Sequence[BoxNode], size: float | None = None) -> BoxNode:
    """Return the parent of some nodes. A single node needs none."""
    if len(nodes) == 1:
        return nodes[0]
    box = functools.reduce(BoxBounds.joined, (node.box for node in nodes))
    node_filter = functools.reduce(NodeFilter.joined, (node.filter for node in nodes))
    return BoxNode(box, node_filter, size or _diagonal(box), children=nodes)


def _clustered(leaves: list[BoxNode]) -> list[BoxNode]:
    """Return a few nodes above the geoms of one link. Large geoms stay at the top, where they enlarge no cluster."""
    if len(leaves) <= _BRANCHING:
        return leaves
    diagonals = np.array([_diagonal(leaf.box) for leaf in leaves])
    is_bounded = np.isfinite(diagonals)
    centres = np.where(is_bounded[:, None, None], np.array([leaf.box for leaf in leaves]), 0.0).mean(1)
    is_large = ~is_bounded | (diagonals > np.linalg.norm(np.ptp(centres, axis=0)) / 2)
    if is_large.sum() > _BRANCHING:
        is_large = ~is_bounded
    small = np.flatnonzero(~is_large)
    nodes = [leaves[k] for k in np.flatnonzero(is_large)]
    if len(small):
        count = min(_BRANCHING, -(-len(small) // _BRANCHING))
        bounds = np.arange(count + 1) * len(small) // count
        order = small[compact_order(centres[small], bounds)]
        nodes += [_group(_clustered([leaves[k] for k in part])) for part in np.split(order, bounds[1:-1])]
    return nodes


def _breadth_first(roots: list[BoxNode]) -> list[BoxNode]:
    nodes = list(roots)
    for node in nodes:
        nodes.extend(node.children)
    return nodes


def _most_pending(node: BoxNode) -> int:
    """Return the most nodes that can be waiting while a depth-first search descends from a node."""
    return len(node.children) + max(map(_most_pending, node.children), default=0)

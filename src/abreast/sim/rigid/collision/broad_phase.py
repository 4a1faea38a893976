"""Traces the broad phase, which finds each world's pairs of geoms whose axis-aligned boxes overlap.

The lanes descend the hierarchy together, so every index is uniform until a pair of geoms is appended to the lists of
the lanes in which it overlaps. A box holds its children's boxes exactly, and the order of the descent is fixed. So
neither a lane's pairs nor their order depend on the other lanes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.crosslane import ballot
from abreast.sim.rigid.collision.chosen_geoms import ChosenGeoms, StandIn
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.collision.geoms import GeomTable
from abreast.sim.rigid.collision.hierarchy import MIXED, BoxBounds, BoxNode, NodeFilter, geom_box
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import State

_Span = tuple[Integer, Integer]  # the start and the end of a range
_NO_BOX = BoxBounds(Vec3(math.inf, math.inf, math.inf), Vec3(-math.inf, -math.inf, -math.inf))


class Overlap(NamedTuple):
    """Two geoms that may touch, in the order that their collider takes."""

    geoms: tuple[Integer, Integer]  # rows of `CollisionModel.geoms`
    pair_class: Integer


class _NodeRow(NamedTuple):
    """What the descent reads about one node."""

    children: _Span
    size: Scalar  # zero for a geom
    filter: NodeFilter
    exclusions: _Span  # of the keys of the links and geoms that make no automatic pair with this node
    key: Integer  # a geom's own key among the exclusions, which follows those of the links
    row: Integer  # of a geom
    type: Integer  # of a geom
    rank: Integer  # Of two geoms, the one of lower rank is a pair's first.
    stand_in: StandIn = StandIn()


class _NodeBoxes:
    """The nodes' boxes in the traced world. The constructor traces their refit."""

    def __init__(self, collision: CollisionModel, geoms: GeomTable, objects: ChosenGeoms | None) -> None:
        hierarchy = collision.hierarchy
        stand_ins = {geom: each for geom, each in hierarchy.stand_ins.items() if geom in hierarchy.leaves}
        static_varies = geoms.varies or any(not collision.mounted[geom].link for geom in stand_ins)
        self._count = count = len(hierarchy.nodes) if static_varies else hierarchy.moving_count
        self._columns = [K.Scratch(count) for _ in range(6)]
        static = [node.box for node in hierarchy.nodes[count:]]
        self._static = K.Table(static) if static else None

        nodes = list(enumerate(hierarchy.nodes[:count]))
        leaves = [
            (
                index,
                collision.rows[node.geom],
                hierarchy.reaches[node.geom],
                collision.mounted[node.geom].kind == "plane",
            )
            for index, node in nodes
            if not node.children and node.geom not in stand_ins
        ]
        if leaves:
            for index, row, reach, is_plane in K.Table(leaves):
                self._store(index, geom_box(geoms.pose(row), geoms.extent(row), reach, is_plane))
        if objects and stand_ins:
            places = {geom: hierarchy.indices[hierarchy.leaves[geom]] for geom in stand_ins}
            for index, stand_in, reach in K.Table([(places[g], stand_ins[g], hierarchy.reaches[g]) for g in stand_ins]):
                self._store(index, _NO_BOX)
                own_row, exists = objects.row(stand_in)
                with K.when(exists):
                    self._store(index, geom_box(geoms.pose(own_row), geoms.extent(own_row), reach, False))
        if groups := [(index, *_span(hierarchy.children(node))) for index, node in reversed(nodes) if node.children]:
            for index, start, end in K.Table(groups):
                box = K.Var(self._refitted(start))
                for child in K.loop(start + 1, end):
                    box.value = box.value.joined(self._refitted(child))
                self._store(index, box.value)

    def _store(self, node: Integer, box: BoxBounds) -> None:
        for column, value in zip(self._columns, (*box.low, *box.high), strict=True):
            column[node] = value

    def _refitted(self, node: Integer) -> BoxBounds:
        values = [column[node] for column in self._columns]
        return BoxBounds(Vec3(*values[:3]), Vec3(*values[3:]))

    def __getitem__(self, node: Integer) -> BoxBounds:
        if self._static is None:
            return self._refitted(node)
        is_static = node >= self._count
        static = self._static[K.where(is_static, node - self._count, 0)]
        return chosen(is_static, static, self._refitted(K.where(is_static, 0, node)))

    def each(self, start: Integer, end: Integer) -> Iterator[tuple[Integer, BoxBounds]]:
        """Loop, traced, over a range of siblings. Static nodes have a loop of their own, so the body comes twice."""
        for node in K.loop(start, K.minimum(end, self._count)):
            yield node, self._refitted(node)
        if self._static is not None:
            for row in K.loop(K.maximum(start, self._count) - self._count, end - self._count):
                yield row + self._count, self._static[row]


class BroadPhase:
    """Finds the overlaps in the traced world. `geoms` has a row for each of the collision model's geoms."""

    def __init__(self, model: RigidModel, collision: CollisionModel, geoms: GeomTable, state: State) -> None:
        self._model = model
        self._collision = collision
        self._hierarchy = collision.hierarchy
        self._objects = ChosenGeoms(model.object_sets, collision.rows, state) if model.object_sets.sets else None
        self._boxes = _NodeBoxes(collision, geoms, self._objects)

    def overlaps(self) -> Iterator[tuple[Condition, Overlap]]:
        """Loop, traced, over the pairs that overlap in any lane, and yield each with the lanes in which it does."""
        if self._collision.listed_pairs:
            yield from self._explicit_overlaps()
        if self._hierarchy.searches:
            yield from self._automatic_overlaps()

    def _explicit_overlaps(self) -> Iterator[tuple[Condition, Overlap]]:
        collision = self._collision
        hierarchy = self._hierarchy
        rows = [
            (
                [hierarchy.indices[hierarchy.leaves[geom]] for geom in (a, b)],
                max(collision.classes[pair_class].parameters.reach, 0.0),
                Overlap((collision.rows[a], collision.rows[b]), pair_class),
            )
            for (a, b), pair_class in collision.listed_pairs
        ]
        for (a, b), reach, overlap in K.Table(rows):
            near = self._boxes[a].grown(reach).overlaps(self._boxes[b])
            with K.when(K.any_lane(near)):
                yield near, overlap

    def _automatic_overlaps(self) -> Iterator[tuple[Condition, Overlap]]:
        hierarchy = self._hierarchy
        nodes, exclusions = self._node_tables()
        type_count = int(self._collision.candidates.types.max()) + 1
        classes = self._collision.automatic_classes
        class_table = K.Table([classes.get((a, b), 0) for a in range(type_count) for b in range(type_count)])
        pending = _PendingPairs(hierarchy.most_pending)
        for node, start, end in K.Table([(node, *_span(others)) for node, others in hierarchy.searches]):
            self._push_overlaps(node, (start, end), pending)
            for index_a, index_b, lanes in pending.popped():
                a = nodes[index_a]
                b = nodes[index_b]
                with K.when(_may_collide(a, b, exclusions)):
                    are_geoms = (a.size == 0.0) & (b.size == 0.0)
                    with K.when(are_geoms):
                        (own_a, has_a), (own_b, has_b) = self._in_each_lane(a), self._in_each_lane(b)
                        first, second = chosen(own_a.rank < own_b.rank, (own_a, own_b), (own_b, own_a))
                        yield (
                            lanes & has_a & has_b,
                            Overlap((first.row, second.row), class_table[first.type * type_count + second.type]),
                        )
                    with K.when(K.logical_not(are_geoms)):
                        kept, children = chosen(a.size > b.size, (index_b, a.children), (index_a, b.children))
                        self._push_overlaps(kept, children, pending)

    def _in_each_lane(self, leaf: _NodeRow) -> tuple[_NodeRow, Condition]:
        """Return a leaf with the row, type and rank of the geom that it stands for, and whether there is one."""
        if self._objects is None:
            return leaf, True
        row, exists = self._objects.row(leaf.stand_in)
        is_ordinary = leaf.stand_in.set_index < 0
        row = K.where(is_ordinary, leaf.row, row)
        geom_type, rank = K.Table(map(self._type_and_rank, self._collision.geoms), gathered=True)[row]
        return leaf._replace(row=row, type=geom_type, rank=rank), is_ordinary | exists

    def _type_and_rank(self, geom: int) -> tuple[int, int]:
        collision = self._collision
        rank = int(self._model.mujoco.geom_type[geom]) * len(collision.geoms) + collision.rows[geom]
        return int(collision.candidates.types[geom]), rank

    def _push_overlaps(self, node: Integer, others: _Span, pending: "_PendingPairs") -> None:
        box = self._boxes[node]
        for other, other_box in self._boxes.each(*others):
            pending.push(node, other, box.overlaps(other_box))

    def _node_tables(self) -> tuple[K.Table[_NodeRow], K.Table[int]]:
        """Return the nodes, and the keys to which their `exclusions` point."""
        collision = self._collision
        candidates = collision.candidates
        mj = self._model.mujoco
        keys: list[int] = []

        def node_row(node: BoxNode) -> _NodeRow:
            excluded = candidates.filter.excluded.get(int(node.filter.link), [])
            excluded = excluded + [mj.nbody + geom for geom in candidates.filter.replaced.get(node.geom, [])]
            exclusions = (len(keys), len(keys) + len(excluded)) if excluded else (0, 0)
            keys.extend(excluded)
            if node.children:
                children = _span(self._hierarchy.children(node))
                return _NodeRow(children, node.size, node.filter, exclusions, MIXED, 0, 0, 0)
            row = collision.rows[node.geom]
            geom_type, rank = self._type_and_rank(node.geom)
            stand_in = self._hierarchy.stand_ins.get(node.geom, StandIn())
            return _NodeRow((0, 0), 0.0, node.filter, exclusions, mj.nbody + node.geom, row, geom_type, rank, stand_in)

        return K.Table([node_row(node) for node in self._hierarchy.nodes]), K.Table(keys or [MIXED])


class _PendingPairs:
    """The group's stack of overlapping pairs of nodes, each with the lanes in which it overlaps."""

    def __init__(self, capacity: int) -> None:
        self._firsts = K.Scratch(capacity, K.int32, uniform=True)
        self._seconds = K.Scratch(capacity, K.int32, uniform=True)
        self._lanes = K.Scratch(capacity, K.uint32, uniform=True)
        self._count = K.Var(0, uniform=True)

    def push(self, first: Integer, second: Integer, overlaps: Condition) -> None:
        """Keep a pair if it overlaps in any lane. It is always written, since a branch here is hard to predict."""
        top = self._count.value
        lanes = ballot(overlaps)
        self._firsts[top] = first
        self._seconds[top] = second
        self._lanes[top] = lanes
        self._count.value = top + K.astype(lanes != 0, K.int32)

    def popped(self) -> Iterator[tuple[Integer, Integer, Condition]]:
        """Loop, traced, until the stack is empty."""
        own_bit = 1 << K.lane().astype(K.uint32)
        for _ in K.while_any(lambda: self._count.value > 0):
            top = self._count.value - 1
            self._count.value = top
            yield self._firsts[top], self._seconds[top], (self._lanes[top] & own_bit) != 0


def _may_collide(a: _NodeRow, b: _NodeRow, exclusions: K.Table[int]) -> Condition:
    """Return False if MuJoCo's filters rule out every pair between two nodes. For two geoms, the answer is exact."""
    matches = (a.filter.contype & b.filter.conaffinity | a.filter.conaffinity & b.filter.contype) != 0
    are_apart = (a.filter.weld_root != b.filter.parent) & (a.filter.parent != b.filter.weld_root)
    allowed = K.Var(matches & are_apart, uniform=True)
    for k in K.loop(*a.exclusions):
        allowed.value = allowed.value & (exclusions[k] != b.filter.link) & (exclusions[k] != b.key)
    return allowed.value


def _span(places: range) -> tuple[int, int]:
    return places.start, places.stop

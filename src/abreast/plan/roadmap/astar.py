"""A* over the edges that are not known to be blocked. It runs from all the goals toward the start, on one CPU core."""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.kernel import Integer, Scalar
from abreast.plan.collision.edge_checker import UNCERTIFIED
from abreast.plan.roadmap.graph import RoadmapGraph

_NONE = -1


class _AStarArrays(NamedTuple):
    """The graph, as in `RoadmapGraph`, and the search's own memory."""

    states: Any
    periods: Any  # (joints,): a whole turn for a continuous joint, and otherwise zero
    pairs: Any
    weights: Any
    offsets: Any
    adjacent: Any
    statuses: Any  # (items,)
    costs: Any  # (vertices,): of the best way from a goal so far
    arrivals: Any  # (vertices,): the item by which that way arrives
    exits: Any  # (vertices,): the item that links a node to the start
    keys: Any  # a binary heap of estimated costs, from index 1
    heap: Any  # (capacity, 2): the vertex of each key, and the item by which it was reached
    route: Any  # (2, vertices): the vertices from the start to a goal, and the item that follows each
    route_length: Any  # (1,): the number of those vertices, or zero


class _AStarTrace:
    """Traces one search. All of its values are uniform."""

    def __init__(self, size: int, arrays: _AStarArrays, start: Integer) -> None:
        self._size = size
        self._arrays = arrays
        self._start = start
        self._count = K.Var(0, uniform=True)

    def run(self, first_link: Integer, first_goal_link: Integer, links_end: Integer) -> None:
        arrays, start = self._arrays, self._start
        for node in K.loop(start + 1):
            arrays.costs[node] = math.inf
            arrays.exits[node] = _NONE
        for item in K.loop(first_link + 1, first_goal_link):
            arrays.exits[arrays.pairs[item, 1]] = item
        for item in K.loop(first_goal_link, links_end):
            self._relax(arrays.pairs[item, 1], item, 0.0)

        found = K.Var(False, uniform=True)
        for _ in K.while_any(lambda: (self._count.value > 0) & ~found.value):
            vertex, arrival = self._pop()
            found.value = vertex == start
            with K.when(~found.value & (arrays.arrivals[vertex] == arrival)):  # Otherwise a better way came later.
                cost = arrays.costs[vertex]
                with K.when(arrays.exits[vertex] != _NONE):
                    self._relax(start, arrays.exits[vertex], cost)
                for k in K.loop(arrays.offsets[vertex], arrays.offsets[vertex + 1]):
                    self._relax(arrays.adjacent[k, 0], arrays.adjacent[k, 1], cost)
        arrays.route_length[0] = 0
        with K.when(found.value):
            self._write_route()

    def _relax(self, vertex: Integer, item: Integer, cost_before: Scalar) -> None:
        arrays = self._arrays
        cost = cost_before + arrays.weights[item]
        is_open = (arrays.statuses[item] < UNCERTIFIED) & (
            (vertex == self._start) | (arrays.statuses[vertex] < UNCERTIFIED)
        )
        with K.when(is_open & (cost < arrays.costs[vertex])):
            arrays.costs[vertex] = cost
            arrays.arrivals[vertex] = item
            self._push(cost + self._distance_to_start(vertex), vertex, item)

    def _distance_to_start(self, vertex: Integer) -> Scalar:
        arrays = self._arrays
        total: Scalar = 0.0
        for joint in range(self._size):
            gap = K.absolute(arrays.states[vertex, joint] - arrays.states[self._start, joint])
            gap = K.minimum(gap, K.absolute(arrays.periods[joint] - gap))
            total = total + gap * gap
        return K.sqrt(total)

    def _put(self, position: Integer, key: Scalar, vertex: Integer, item: Integer) -> None:
        self._arrays.keys[position] = key
        self._arrays.heap[position, 0] = vertex
        self._arrays.heap[position, 1] = item

    def _entry(self, position: Integer) -> tuple[Scalar, Integer, Integer]:
        return self._arrays.keys[position], self._arrays.heap[position, 0], self._arrays.heap[position, 1]

    def _push(self, key: Scalar, vertex: Integer, item: Integer) -> None:
        keys = self._arrays.keys
        self._count.value += 1
        hole = K.Var(self._count.value, uniform=True)
        for _ in K.while_any(lambda: (hole.value > 1) & (keys[hole.value >> 1] > key)):
            self._put(hole.value, *self._entry(hole.value >> 1))
            hole.value >>= 1
        self._put(hole.value, key, vertex, item)

    def _pop(self) -> tuple[Integer, Integer]:
        keys = self._arrays.keys
        _, vertex, item = self._entry(1)
        last = self._entry(self._count.value)
        self._count.value -= 1
        count = self._count.value
        hole = K.Var(1, uniform=True)
        sinking = K.Var(True, uniform=True)
        for _ in K.while_any(lambda: sinking.value & (2 * hole.value <= count)):
            left = 2 * hole.value
            child = K.where((left < count) & (keys[left + 1] < keys[left]), left + 1, left)
            sinking.value = keys[child] < last[0]
            with K.when(sinking.value):
                self._put(hole.value, *self._entry(child))
                hole.value = child
        self._put(hole.value, *last)
        return vertex, item

    def _write_route(self) -> None:
        arrays = self._arrays
        vertex = K.Var(self._start, uniform=True)
        length = K.Var(0, uniform=True)
        for _ in K.while_any(lambda: vertex.value <= self._start, limit=self._start + 1):
            item = arrays.arrivals[vertex.value]
            arrays.route[0, length.value] = vertex.value
            arrays.route[1, length.value] = item
            vertex.value = arrays.pairs[item, 0] + arrays.pairs[item, 1] - vertex.value
            length.value += 1
        arrays.route[0, length.value] = vertex.value
        arrays.route_length[0] = length.value + 1


def astar_kernel(size: int) -> K.Kernel:
    """Returns the kernel for roadmaps of that many joints."""

    def astar(arrays: _AStarArrays, start: Integer, first: Integer, first_of_goals: Integer, end: Integer) -> None:
        _AStarTrace(size, arrays, start).run(first, first_of_goals, end)

    return K.Kernel(astar, "float64", groups=True)


class RouteFinder:
    """Finds the shortest routes in one graph, under the statuses that its array holds at the time."""

    def __init__(self, kernel: K.Kernel, graph: RoadmapGraph, statuses: np.ndarray) -> None:
        self._graph = graph
        vertices = len(graph.states)
        capacity = len(graph.adjacent) + len(graph.pairs) - graph.fixed_items + 2
        self._route = np.zeros((2, vertices), np.int32)
        self._route_length = np.zeros(1, np.int32)
        arrays = _AStarArrays(
            states=graph.states,
            periods=2 * np.pi * graph.space.is_continuous,
            pairs=graph.pairs,
            weights=graph.weights,
            offsets=graph.offsets,
            adjacent=graph.adjacent,
            statuses=statuses,
            costs=np.zeros(vertices),
            arrivals=np.zeros(vertices, np.int32),
            exits=np.zeros(vertices, np.int32),
            keys=np.zeros(capacity),
            heap=np.zeros((capacity, 2), np.int32),
            route=self._route,
            route_length=self._route_length,
        )
        first_of_goals = graph.fixed_items + graph.links_per_end + 1
        self._search = kernel.bind(1, arrays, graph.start, graph.fixed_items, first_of_goals, 0, device=K.Cpu(1))

    def shortest(self, links: slice) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the vertices from the start to a goal, and the items between them. They last until the next call."""
        self._search(links.stop)
        length = self._route_length[0]
        return (self._route[0, :length], self._route[1, : length - 1]) if length else None

"""The narrow phase between a part of the robot and a cube tree, by cutting planes.

A convex bound of the part is enclosed in a polytope, which begins as its box. A search of the tree finds a cube that
reaches into the polytope. GJK then shows that the cube touches the bound, or gives a plane between the two, which cuts
off that cube and most of its neighbours. A few planes clear any number of cubes, so GJK runs only a few times.

Each plane is placed by the bound's support function. It therefore holds for any direction that GJK may return.
"""

import functools
from typing import NamedTuple

import abreast.kernel as K
from abreast.geometry.gjk import Separation, nearest_points
from abreast.geometry.sdf import excess_over_box, is_within, offset_from_box
from abreast.geometry.vector import Vec3, choose, chosen
from abreast.kernel import Condition, Integer, Scalar
from abreast.plan.collision.convex_bounds import GENERIC_DIRECTION, ConvexBound
from abreast.plan.collision.cube_tree import CubeTree, CubeTreeBox
from abreast.plan.collision.narrow_phase import _GRAZING, _WORTH_SUBDIVIDING, CandidatePair, _mesh_contains
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.tables import NODE, PART, SPHERE, CollisionTables, TracedRow

_STACK = 256  # enough for a part's depth times its branching
_MAX_PLANES = 8  # A new plane then replaces the oldest.
_DEEPER = 0.005  # metres. A search goes on for a cube that is this much deeper in the polytope than the last.
_GREEDY_SEARCHES = 16  # After these, every other search takes the first cube that it finds, so that they must end.
_WORK_OF_A_SEARCH = 8  # or of a run of GJK, in the units of `narrow_phase`
_WELL_APART = 0.03  # metres. GJK stops at a plane with this much to spare.
_SIZE = 0.5  # metres. GJK's tolerance is two millionths of this.
_NEVER = -1e30
_NO_CUBE = -1


def _magnitudes(v: Vec3) -> Vec3:
    return Vec3(*map(K.absolute, v))


class _EnclosingPolytope:
    """A polytope in each lane that contains a bound's core over the whole of the lane's segment.

    Its vectors are along the cube tree's axes, and its positions are measured from the bound's centre.
    """

    def __init__(self, bound: ConvexBound, pair: CandidatePair) -> None:
        node = bound.node
        position, self._R_part_tree = pair.T_first_second
        self.bound = bound
        self._sweep = pair.sweep
        self._centre = node.centre
        self._reach = node.reach
        self._origin = self._R_part_tree.apply_transposed(node.centre - position)
        self._axes = [self._R_part_tree.apply_transposed(axis) for axis in node.axes]
        self._half = node.half + Vec3(*map(self._swept, node.axes))
        spans = (_magnitudes(axis) * half for axis, half in zip(self._axes, self._half, strict=True))
        self._aligned_half = functools.reduce(Vec3.__add__, spans)
        self._planes = [K.Scratch(_MAX_PLANES) for _ in range(4)]  # a unit normal, and the height along it
        self._plane_count: K.Var[Integer] = K.Var(0, uniform=True)

    def _swept(self, direction_in_part: Vec3) -> Scalar:
        return self._sweep.along(direction_in_part, self._centre, self._reach) if self._sweep else 0.0

    def gap(self, box: CubeTreeBox | TracedRow, may_be_far: bool) -> Scalar:
        """Returns a lower bound on the distance to a box in the tree's frame. It is more negative for a deeper box."""
        centre = box.centre - self._origin
        half = box.half
        gaps = [
            K.absolute(axis.dot(centre)) - (_magnitudes(axis).dot(half) + own)
            for axis, own in zip(self._axes, self._half, strict=True)
        ]
        widest = functools.reduce(K.clip, gaps)
        if may_be_far:  # Rounding the polytope's corners takes a square root, which only long distances repay.
            widest = K.where(widest > 0, Vec3(*(K.clip(gap, 0.0) for gap in gaps)).norm(), widest)
        gap = K.Var(functools.reduce(K.clip, _magnitudes(centre) - (half + self._aligned_half), widest))
        for k in K.loop(K.minimum(self._plane_count.value, _MAX_PLANES)):
            x, y, z, height = (column[k] for column in self._planes)
            normal = Vec3(x, y, z)
            gap.value = K.clip(gap.value, normal.dot(centre) - (_magnitudes(normal).dot(half) + height))
        return gap.value

    def near_part_of(self, cube: CubeTreeBox, needed: Scalar) -> CubeTreeBox:
        """Returns the part of a cube that may come within `needed`, measured from the bound's centre.

        A cube of unseen space can be hundreds of metres wide, which is too much for GJK's precision.
        """
        centre = cube.centre - self._origin
        limits = [half + (needed + _WELL_APART) for half in self._aligned_half]
        low, high = (
            Vec3(*(K.clip(x, -limit, limit) for x, limit in zip(corner, limits, strict=True)))
            for corner in (centre - cube.half, centre + cube.half)
        )
        return CubeTreeBox((low + high) * 0.5, (high - low) * 0.5)

    def to_part(self, point: Vec3) -> Vec3:
        return self._R_part_tree.apply(point, self._centre)

    def from_part(self, point: Vec3) -> Vec3:
        return self._R_part_tree.apply_transposed(point - self._centre)

    def _support(self, direction: Vec3) -> Vec3:
        return self.from_part(self.bound.support(self._R_part_tree.apply(direction)))

    def nearest_points(self, box: CubeTreeBox, lanes: Condition, needed: Scalar) -> Separation:
        """Runs GJK on the core and a box, until they are well over `needed` apart or it has converged."""
        start = self.from_part(self.bound.any_point())
        nearest = K.Var(Separation(start, box.centre - start))
        with K.when(lanes):
            far = needed + _WELL_APART + (self._half - self.bound.node.half).norm()
            nearest.value = nearest_points(self._support, box.support, nearest.value, _SIZE, far)[0]
        return nearest.value

    def add_plane(self, normal: Vec3) -> tuple[Vec3, Scalar]:
        """Adds the plane with that unit normal. Returns the core's point on it, and how far the segment moves it."""
        furthest = self._support(normal)
        swept = self._swept(self._R_part_tree.apply(normal))
        for column, value in zip(self._planes, (*normal, furthest.dot(normal) + swept), strict=True):
            column[self._plane_count.value % _MAX_PLANES] = value
        self._plane_count.value += 1
        return furthest, swept


class _Cut(NamedTuple):
    """A plane between a core and a box."""

    nearest: Separation  # the nearest points that GJK found
    furthest: Vec3  # the core's point on the plane
    gap: Scalar  # from the plane to the box
    swept: Scalar  # how much of that the segment may close


class CubePhase:
    """Constructing one traces the test of a pair whose second shape is a cube tree. See `narrow_phase`."""

    def __init__(
        self,
        tables: CollisionTables,
        pair: CandidatePair,
        result: CheckResult,
        unresolved: K.Var[Condition],
        work: K.Var[Integer],
    ) -> None:
        self._tables = tables
        self._pair = pair
        self._result = result
        self._unresolved = unresolved
        self._work = work
        self._tree = CubeTree(tables.vertices, pair.vertex_rows[1])
        self._ball = NODE.at(tables.nodes, pair.roots[1]).ball
        self._normal = K.Var(GENERIC_DIRECTION)  # of each lane's last plane
        root = pair.roots[0]
        nodes = K.Scratch(_STACK, K.int32, uniform=True)
        wanted = K.Scratch(_STACK, K.float32)  # whether each lane needs that node of the part
        # The bottom of the stack is kept for a last visit to the root, which looks for cubes inside a closed mesh.
        bottom = K.where(NODE.at(tables.nodes, root).closed, 0, 1) if result.tests_containment else 1
        depth: K.Var[Integer] = K.Var(2, uniform=True)
        for place in range(2):
            nodes[place] = root
            wanted[place] = 1.0
        for visit in K.while_any(lambda: (depth.value > bottom) & result.searching.value):
            depth.value -= 1
            top = depth.value
            index = nodes[top]
            bound = ConvexBound(NODE.at(tables.nodes, index), tables.vertices, pair.vertex_rows[0])
            polytope = _EnclosingPolytope(bound, pair)
            with K.when(visit > 0):  # What separated a neighbouring node of the part often clears this one at once.
                polytope.add_plane(self._normal.value)
            looks_inside = (top == 0) if result.tests_containment else False
            descend = self._test_bound(polytope, wanted[top] > 0, index == root, looks_inside)
            with K.when(K.any_lane(descend)):
                for k in K.loop(bound.node.children):
                    nodes[top + k] = index + bound.node.child + k
                    wanted[top + k] = K.astype(descend, K.float32)
                depth.value = top + bound.node.children

    def _test_bound(
        self, polytope: _EnclosingPolytope, wanted: Condition, is_root: Condition, looks_inside: Condition
    ) -> Condition:
        """Tests one node of the part against the whole tree, and returns the lanes that need the node's children."""
        result = self._result
        node = polytope.bound.node
        pending = K.Var(wanted & result.live.value)
        descend = K.Var(False)
        cleared: K.Var[Integer] = K.Var(0)  # The cubes with lower numbers have been dealt with.
        for attempt in K.while_any(lambda: K.any_lane(pending.value) & result.searching.value):
            self._work.value += _WORK_OF_A_SEARCH
            needed = node.ball + K.where(looks_inside, 1e-5, result.threshold(self._pair.margin) + self._ball)
            # A cube that ties with the nearest so far is not worth a run of GJK.
            within = K.where(pending.value, needed - (1e-6 if result.measures_distance else 0.0), _NEVER)
            takes_first = looks_inside | ((attempt >= _GREEDY_SEARCHES) & (attempt % 2 == 1))
            first, deepest = self._find_cubes(polytope, within, cleared.value, takes_first)
            cleared.value = first + K.astype(first == deepest, K.int32)
            pending.value &= deepest != _NO_CUBE
            with K.when(K.any_lane(pending.value)):
                self._work.value += _WORK_OF_A_SEARCH
                box = polytope.near_part_of(self._tree.cube(deepest), needed)
                if not result.measures_distance:
                    self._test_inner_spheres(polytope, box, pending.value)
                lanes = pending.value & result.live.value
                with K.when(K.any_lane(lanes) & result.searching.value):
                    cut = self._cut_off(polytope, box, lanes, needed)
                    # A ray shows that a deep cube is inside a mesh sooner than its triangles show a collision.
                    casts_ray = looks_inside if result.measures_distance else is_root & node.closed
                    with K.when(casts_ray):
                        self._test_containment(polytope, box, lanes & (cut.gap <= needed))
                    close = lanes & (cut.gap - cut.swept <= needed) & K.logical_not(looks_inside)
                    if result.measures_distance:
                        self._report_distance(polytope, box, cut, close)
                    else:
                        self._report_collision(node, cut, close, needed)
                    descend.value |= close & (node.children > 0)
                pending.value &= result.live.value & ~descend.value
        return descend.value & result.live.value

    def _find_cubes(
        self, polytope: _EnclosingPolytope, within: Scalar, cleared: Integer, takes_first: Condition
    ) -> tuple[Integer, Integer]:
        """Returns the first cube from `cleared` on that may be within a distance, and nearly the deepest of those."""
        measures = self._result.measures_distance
        limit = K.Var(within)
        first: K.Var[Integer] = K.Var(_NO_CUBE)
        deepest: K.Var[Integer] = K.Var(_NO_CUBE)
        for number in self._tree.search(
            lambda node: (polytope.gap(node, measures) <= limit.value) & (node.end > cleared)
        ):
            gap = polytope.gap(self._tree.cube(number), measures)
            found = (gap <= limit.value) & (number >= cleared)
            with K.when(K.any_lane(found)):
                first.value = K.where(found & (first.value == _NO_CUBE), number, first.value)
                deepest.value = K.where(found, number, deepest.value)
                # A distance must converge, so its steps shrink as less remains to be gained.
                step = K.clip(0.3 * (within - gap), None, _DEEPER) if measures else _DEEPER
                limit.value = K.where(found, K.where(takes_first, _NEVER, gap - step), limit.value)
        return first.value, deepest.value

    def _cut_off(self, polytope: _EnclosingPolytope, box: CubeTreeBox, lanes: Condition, needed: Scalar) -> _Cut:
        """Adds the plane that best separates each lane's box from the core."""
        nearest = polytope.nearest_points(box, lanes, needed)
        normal = choose(lanes, nearest.a_to_b.unit(self._normal.value, 1e-12), self._normal.value)
        self._normal.value = normal
        furthest, swept = polytope.add_plane(normal)
        return _Cut(nearest, furthest, (box.support(-normal) - furthest).dot(normal), swept)

    def _test_inner_spheres(self, polytope: _EnclosingPolytope, box: CubeTreeBox, lanes: Condition) -> None:
        """Reports the lanes in which a sphere inside the part touches the box, which proves most collisions."""
        part = PART.at(self._tables.parts, self._pair.ids[0])
        touches = K.Var(False)
        for k in K.loop(part.inner_sphere, part.inner_spheres_end):
            sphere = SPHERE.at(self._tables.inner_spheres, k)
            excess = excess_over_box(polytope.from_part(sphere.centre) - box.centre, box.half)
            touches.value |= is_within(excess, sphere.radius + (self._ball + self._pair.margin))
        self._result.report(lanes & touches.value, *self._pair.ids)

    def _test_containment(self, polytope: _EnclosingPolytope, box: CubeTreeBox, lanes: Condition) -> None:
        """Reports the lanes in which the box's centre is inside the part, which is a closed mesh."""
        point = polytope.to_part(box.centre)
        inside = _mesh_contains(self._tables, self._pair.roots[0], polytope.bound, point, lanes)
        self._result.report(inside, *self._pair.ids)

    def _report_distance(self, polytope: _EnclosingPolytope, box: CubeTreeBox, cut: _Cut, close: Condition) -> None:
        """Reports a leaf's distance, or that of a hull's vertex, which is on the shape and so narrows the search."""
        node = polytope.bound.node
        is_leaf = node.children == 0
        from_vertex = -offset_from_box(cut.furthest - box.centre, box.half)
        on_part, to_box = chosen(is_leaf, cut.nearest, Separation(cut.furthest, from_vertex))
        distance = K.where(is_leaf, cut.gap - node.ball, from_vertex.norm()) - self._ball
        witness = polytope.to_part(on_part), -self._pair.T_first_second.rotation.apply(to_box)
        self._result.report(close & (is_leaf | (node.vertex_rows > 0)), *self._pair.ids, distance, witness)

    def _report_collision(self, node: TracedRow, cut: _Cut, close: Condition, needed: Scalar) -> None:
        result = self._result
        is_leaf = node.children == 0
        clearance = cut.gap - needed
        certain = cut.nearest.a_to_b.norm() + node.slack <= needed
        result.report(close & (certain | (is_leaf & (clearance <= 0))), *self._pair.ids)
        if self._pair.sweep:
            subdivide = close & (is_leaf | ((clearance > 0.2 * cut.swept) & (cut.swept > _WORTH_SUBDIVIDING)))
            result.grazing.value |= close & is_leaf & (clearance < _GRAZING)
            self._unresolved.value |= subdivide
            result.live.value &= ~subdivide

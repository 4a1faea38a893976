"""The fine test of two shapes: walk both trees of bounds, all lanes together, down to where they are told apart."""

from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.gjk import nearest_face
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, choose, chosen
from abreast.kernel import Scalar
from abreast.plan.collision.convex_bounds import Bound
from abreast.plan.collision.results import CheckResult
from abreast.plan.collision.tables import NODE, Tables

_STACK = 512  # pairs of nodes: two trees' depths, times their branching, and a link's spheres
_ITERATIONS = 32
_WORTH_SHORTENING = 0.002  # metres: a smaller sweep goes on to the nodes' children
_GRAZING = 0.005  # metres. GJK's lower bound is over this wherever there is a centimetre to spare.
_SOME_DIRECTION = Vec3(0.5377, 0.3188, 0.7806)  # along no face or edge that a designer would draw


class Sweep(NamedTuple):
    """How the first shape moves against the second, over half of a lane's stretch of a motion."""

    twist: Spatial  # in the first one's frame
    bend: Scalar  # the most by which a point strays from the tangent of its path

    def along(self, direction: Vec3, centre: Vec3, reach: Scalar) -> Scalar:
        """The furthest that any point within `reach` of `centre` advances along a unit direction."""
        return (
            abs(direction.dot(self.twist.at(centre))) + direction.cross(self.twist.angular).norm() * reach + self.bend
        )


class Encounter(NamedTuple):
    roots: tuple[Scalar, Scalar]
    vertex_rows: tuple[Scalar, Scalar]
    T_first_second: Transform
    margin: Scalar
    culprit: tuple[Scalar, Scalar]
    sweep: Sweep | None


def examine(tables: Tables, pair: Encounter, verdict: CheckResult, unsure: Any, work: K.Var[Any]) -> None:
    """The verdict hears of lanes that touch. Those that a shorter stretch might clear are set in `unsure`."""
    stack = [K.Scratch(_STACK, K.int32, uniform=True) for _ in range(2)]
    wanted, depth = K.Scratch(_STACK, K.float32), K.Var(1, uniform=True)
    stack[0][0], stack[1][0], wanted[0] = *pair.roots, 1.0
    for _ in K.while_any(lambda: (depth.value > 0) & verdict.going.value):
        top = depth.value = depth.value - 1
        indices = stack[0][top], stack[1][top]
        a, b = (
            Bound(NODE.at(tables.nodes, k), tables.vertices, row)
            for k, row in zip(indices, pair.vertex_rows, strict=True)
        )
        work.value += 1
        close, direction = _boxes_are_close(a, b, pair, verdict)
        close = close & (wanted[top] > 0) & verdict.live.value
        with K.when(K.any_lane(close)):
            work.value += 2
            deeper = _decide(a, b, pair, verdict, close, direction, unsure)
            with K.when(K.any_lane(deeper)):
                counts = a.node.children, b.node.children
                first = (counts[0] > 0) & ((counts[1] == 0) | (a.node.reach + a.node.ball > b.node.reach + b.node.ball))
                child = K.where(first, indices[0] + a.node.child, indices[1] + b.node.child)
                count = K.where(first, *counts)
                for k in K.loop(count):
                    stack[0][top + k], stack[1][top + k] = (
                        K.where(first, child + k, indices[0]),
                        K.where(first, indices[1], child + k),
                    )
                    wanted[top + k] = deeper.astype(K.float32)
                depth.value = top + count
    if verdict.solid:
        for side in verdict.loop(0, 2):
            _look_inside(tables, pair, side == 0, verdict)


def _boxes_are_close(a: Bound, b: Bound, pair: Encounter, verdict: CheckResult) -> tuple[Scalar, Vec3]:
    """By each one's sphere against the other's box. Also a first guess at a direction from the second to the first."""
    (position, rotation), centre = pair.T_first_second, a.node.centre
    other_centre = rotation.apply(b.node.centre, position)
    from_b, from_a = rotation.apply(b.from_box(rotation.apply_transposed(centre - position))), a.from_box(other_centre)
    gaps = from_b.norm() - a.node.reach, from_a.norm() - b.node.reach
    needed = verdict.within(pair.margin) + (a.node.ball + b.node.ball)
    if pair.sweep:
        twist, bend = pair.sweep
        needed = needed + twist.at(centre).norm() + twist.angular.norm() * a.node.reach + bend
    direction = choose(gaps[0] > gaps[1], from_b, -from_a) + (centre - other_centre) * 1e-4
    return (gaps[0] <= needed) & (gaps[1] <= needed), direction


def _decide(
    a: Bound, b: Bound, pair: Encounter, verdict: CheckResult, close: Scalar, guess: Vec3, unsure: Any
) -> Scalar:
    """Returns the lanes that need the nodes' children."""
    T_a_b, balls = pair.T_first_second, a.node.ball + b.node.ball
    needed, leaves = verdict.within(pair.margin) + balls, (a.node.children == 0) & (b.node.children == 0)
    nearest, simplex = K.Var(guess), K.Var((guess, guess, guess))
    witness, corners_on_a = K.Var((guess, guess)), K.Var((guess, guess, guess))
    # The cores' distance lies between `lower` and `upper`.
    lower, upper, swept, searching = K.Var(-1e30), K.Var(1e30), K.Var(0.0), K.Var(close)
    for iteration in K.while_any(lambda: K.any_lane(searching.value), limit=_ITERATIONS):
        direction = nearest.value.unit(_SOME_DIRECTION, 1e-12)
        on_a = a.support(-direction, searching.value)
        new = on_a - T_a_b.apply(b.support(T_a_b.rotation.apply_transposed(direction), searching.value))
        gap, sweep = new.dot(direction), pair.sweep.along(direction, a.node.centre, a.node.reach) if pair.sweep else 0.0
        apart = gap - sweep > needed
        better = searching.value & (apart | (gap > lower.value))
        lower.value, swept.value = K.where(better, gap, lower.value), K.where(better, sweep, swept.value)
        searching.value &= ~apart
        with K.when(K.any_lane(searching.value)):
            before = tuple(choose(iteration == 0, new, corner) for corner in simplex.value)
            face = nearest_face(before, new)  # type: ignore[arg-type]
            simplex.value, nearest.value = face.corners(before, new), face.nearest  # type: ignore[arg-type]
            distance = nearest.value.norm()
            if verdict.measures:
                before = tuple(choose(iteration == 0, on_a, corner) for corner in corners_on_a.value)
                corners_on_a.value = face.corners(before, on_a)  # type: ignore[arg-type]
                nearer = searching.value & (distance < upper.value)
                witness.value = chosen(nearer, (face.blend(corners_on_a.value), face.nearest), witness.value)
            upper.value = K.where(searching.value & (distance < upper.value), distance, upper.value)
            spread = upper.value - lower.value
            if verdict.measures:
                settled = K.where(leaves, (spread < 2e-6) | (upper.value <= balls), upper.value < needed)
            else:
                settled = (upper.value <= needed) | (spread < 0.25 * (upper.value - needed) + 1e-7)
            searching.value &= ~settled
    spare = lower.value - needed
    close = close & (spare <= swept.value)
    if verdict.measures:
        verdict.touch(close & leaves, *pair.culprit, lower.value - balls, witness.value)
        return close & ~leaves
    certain = upper.value + (a.node.slack + b.node.slack) <= needed
    verdict.touch(close & (certain | (leaves & (spare <= 0))), *pair.culprit)
    if pair.sweep:
        # A free motion may well enter an inner node's bound, where no stretch is short enough to be cleared.
        shorten = close & (leaves | ((spare > 0.2 * swept.value) & (swept.value > _WORTH_SHORTENING)))
        verdict.grazing.value |= close & leaves & (spare < _GRAZING)
        unsure.value |= shorten
        verdict.live.value &= ~shorten
    return close & ~leaves & verdict.live.value


def _look_inside(tables: Tables, pair: Encounter, first: Scalar, verdict: CheckResult) -> None:
    """Whether one of the shapes is a closed mesh that holds a piece of the other.

    Their surfaces are apart, so one point speaks for a whole piece. Each sphere, and each point of a cloud, is a piece.
    """
    (root, other_root), (row, other_row) = (chosen(first, own, own[::-1]) for own in (pair.roots, pair.vertex_rows))
    mesh = Bound(NODE.at(tables.nodes, root), tables.vertices, row)
    with K.when(mesh.node.closed):
        T_mesh_other = chosen(first, pair.T_first_second, pair.T_first_second.inverse())
        stack, depth = K.Scratch(_STACK, K.int32, uniform=True), K.Var(1, uniform=True)
        stack[0] = other_root
        for _ in K.while_any(lambda: (depth.value > 0) & verdict.going.value):
            top = depth.value = depth.value - 1
            index = stack[top]
            node = NODE.at(tables.nodes, index)
            near = mesh.from_box(T_mesh_other.apply(node.centre)).norm() <= node.reach + node.ball + mesh.node.ball
            with K.when(~node.joined & K.any_lane(near & verdict.live.value)):
                for k in K.loop(node.children):
                    stack[top + k] = index + node.child + k
                depth.value = top + node.children
                with K.when(node.children == 0):
                    point = T_mesh_other.apply(Bound(node, tables.vertices, other_row).any_point())
                    wanted = verdict.live.value & (mesh.from_box(point).norm() <= mesh.node.ball + 1e-5)
                    verdict.touch(_encloses(tables, root, mesh, point, wanted), *pair.culprit)


def _encloses(tables: Tables, root: Scalar, mesh: Bound, point: Vec3, wanted: Scalar) -> Scalar:
    """Whether a closed mesh holds the point: a ray from it leaves through more triangles than it enters by."""
    stack, depth, exits = K.Scratch(64, K.int32, uniform=True), K.Var(1, uniform=True), K.Var(0)
    stack[0] = root
    for _ in K.while_any(lambda: depth.value > 0):
        top = depth.value = depth.value - 1
        index = stack[top]
        node = NODE.at(tables.nodes, index)
        offset = node.centre - point
        aside = offset - _SOME_DIRECTION * K.clip(offset.dot(_SOME_DIRECTION), 0.0)
        with K.when(node.closed & K.any_lane(wanted & (aside.norm() <= node.reach + node.ball + 1e-5))):
            for k in K.loop(node.children):
                stack[top + k] = index + node.child + k
            depth.value = top + node.children
            with K.when(node.children == 0):
                a, b, c = (mesh.vertex(mesh.first_vertex_row + node.vertex, k) - point for k in range(3))
                sides = [_SOME_DIRECTION.dot(u.cross(v - u)) for u, v in ((a, b), (b, c), (c, a))]
                volume = a.dot((b - a).cross(c - a))
                exits.value += (sides[0] > 0) & (sides[1] > 0) & (sides[2] > 0) & (volume > 0)
                exits.value -= (sides[0] < 0) & (sides[1] < 0) & (sides[2] < 0) & (volume < 0)
    return wanted & (exits.value > 0)

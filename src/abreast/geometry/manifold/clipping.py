"""Clips the features of two shapes against each other, and reduces their overlap to a few points.

A feature is seen along the contact's normal, as an outline in the plane and a height that is linear over it. The
corners of two outlines' overlap are the ends of each one's edges, cut to the other.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.intervals import LineInterval, ball_interval
from abreast.geometry.manifold.convex import PlacedConvex
from abreast.geometry.manifold.features import Feature
from abreast.geometry.shapes.hull_faces import MAX_CORNERS
from abreast.geometry.shapes.primitives import CYLINDER, HULL
from abreast.geometry.vector import Mat3, Vec3, X, Z, choose, chosen
from abreast.kernel import Condition, Integer, Scalar

PATCH_CORNERS = 4
_RIM_POINTS = 8
# Each row has a corner of the unit square and a point of the unit circle, anticlockwise.
_UNIT_OUTLINES = [
    (((1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0))[k % 4], (math.cos(angle), math.sin(angle)))
    for k, angle in enumerate(2 * math.pi * k / _RIM_POINTS for k in range(_RIM_POINTS))
]
# A regular polygon offers equally good corners. Were rounding to choose among them, it would choose anew in each step,
# and a resting body would rattle. This bias decides instead.
_BIAS = 0.03
# A body's weight tends to act near the patch's long diagonal, so it needs a corner on each side. Area on the side that
# has none yet counts this many times.
_ACROSS_WEIGHT = 4.3


class ContactFrame(NamedTuple):
    """A frame near a contact, whose z axis is the normal."""

    origin: Vec3
    axes: Mat3

    def locate(self, point: Vec3) -> Vec3:
        return self.axes.apply_transposed(point - self.origin)


class Outline:
    """A shape's flat face, or else its edge, in a contact's frame. Points in the plane are vectors with z = 0.

    Args:
        side: 1 if the feature faces along the frame's z axis, and -1 if it faces against it.
        reach: if a disc's rim rises by more than this, its first corner is its deepest point. Otherwise its corners
            are fixed to the shape.

    Attributes:
        count: the number of corners. A disc has some on its rim, but is clipped against as an exact circle.
    """

    def __init__(
        self, shape: PlacedConvex, feature: Feature, frame: ContactFrame, side: float, reach: Scalar = math.inf
    ) -> None:
        edge, face = feature
        turned = frame.axes.apply_transposed
        is_face = feature.has_flat_face(frame.axes.z * side)
        self._side = side
        self.is_segment = K.logical_not(is_face)
        self._is_disc = is_face & (shape.form == CYLINDER) if CYLINDER in shape.forms else False
        self.count = K.where(is_face, K.where(self._is_disc, _RIM_POINTS, K.clip(face.corner_count, 3, MAX_CORNERS)), 2)
        self.centre = frame.locate(choose(is_face, face.centre, edge.middle))
        self.u = turned(choose(is_face, face.u, edge.half))
        self._v = turned(choose(is_face, face.v, Vec3()))
        normal = turned(face.normal)
        flat_u = _in_plane(self.u)
        self._slope = choose(
            is_face,
            _in_plane(normal) * (-side / K.clip(side * normal.z, 0.5)),
            flat_u * (self.u.z / (flat_u.dot(flat_u) + 1e-36)),
        )
        self._base = self.centre.z - self._slope.dot(self.centre)
        self._corners = [K.Scratch(MAX_CORNERS + 1) for _ in range(2)]
        self._fill(shape, feature, frame, reach)

    def _fill(self, shape: PlacedConvex, feature: Feature, frame: ContactFrame, reach: Scalar) -> None:
        """Stores the corners, and the first once more after the last."""
        u, v = self.u, self._v
        rise = Vec3(u.z, v.z, 0.0) * self._side
        cosine, sine, _ = choose(self._is_disc & (2.0 * rise.norm() > reach), rise.unit(X), X)
        u, v = u * cosine + v * sine, v * cosine - u * sine
        unit_outlines = K.Table(_UNIT_OUTLINES)
        first = K.Var(Vec3())
        for k in K.loop(K.lane_max(self.count) + 1):
            on_square, on_circle = unit_outlines[K.minimum(k, _RIM_POINTS - 1)]
            along_u, along_v = chosen(self._is_disc, on_circle, on_square)
            corner = K.Var(self.centre + u * along_u + v * along_v)
            if HULL in shape.forms:
                with K.when((shape.form == HULL) & K.logical_not(self.is_segment) & (k < self.count)):
                    unit = Vec3(*shape.store.reals.row(feature.face.first_corner + 3 * k, 3))
                    corner.value = frame.locate(shape.axes.apply(unit.times(shape.half), shape.centre))
            first.value = choose(k == 0, corner.value, first.value)
            for column, x in zip(self._corners, choose(k < self.count, corner.value, first.value), strict=False):
                column[k] = x

    def corner(self, k: Integer) -> Vec3:
        return Vec3(self._corners[0][k], self._corners[1][k], 0.0)

    def height(self, point: Vec3) -> Scalar:
        """Returns the feature's z over a point of the plane."""
        return self._base + self._slope.x * point.x + self._slope.y * point.y

    def interval(self, start: Vec3, end: Vec3, slack: Scalar) -> LineInterval:
        """Returns the part of a segment, from 0 to 1, that is within `slack` of the inside of this outline.

        If the outline is a segment too, its inside is the strip between its ends.
        """
        low, high = K.Var(0.0), K.Var(1.0)
        for k in K.loop(K.where(self._is_disc, 0, self.count)):
            corner = self.corner(k)
            along = self.corner(k + 1) - corner
            inward = choose(self.is_segment, along, Z.cross(along) * self._side)
            allowance = slack * (K.absolute(along.x) + K.absolute(along.y))
            at_start, at_end = (inward.dot(point - corner) + allowance for point in (start, end))
            crossing = at_start / K.where(at_start == at_end, 1.0, at_start - at_end)
            low.value = K.where(at_start < 0, K.clip(K.where(at_end < 0, 2.0, crossing), low.value), low.value)
            high.value = K.where(at_end < 0, K.clip(crossing, high=high.value), high.value)
        with K.when(self._is_disc):
            inverse = 1.0 / K.where(self._is_disc, self.u.cross(self._v).z, 1.0)

            def in_disc(offset: Vec3) -> Vec3:
                return Vec3(offset.cross(self._v).z, self.u.cross(offset).z, 0.0) * inverse

            radius = 1.0 + slack * K.sqrt(K.absolute(inverse))
            enters, leaves = ball_interval(in_disc(start - self.centre), in_disc(end - start), radius)
            low.value = K.clip(enters, 0.0)
            high.value = K.clip(leaves, high=1.0)
        return LineInterval(low.value, high.value)

    def edges_within(self, other: "Outline", wanted: Condition, slack: Scalar) -> Iterator[tuple[Vec3, Condition]]:
        """Is a traced loop over the ends of this outline's edges, cut to another, and whether each exists.

        No lane is switched off in it.
        """
        for k in K.loop(K.lane_max(K.where(wanted, self.count, 0))):
            start, end = self.corner(k), self.corner(k + 1)
            low, high = other.interval(start, end, slack)
            exists = wanted & (k < self.count) & (low <= high)
            # A disc's edges are only chords, and the other outline's edges find the true crossings with its rim.
            can_be_cut = K.logical_not(self._is_disc) | other._is_disc
            yield start + (end - start) * low, exists & (can_be_cut | (low == 0.0))
            # An end that is not cut is the start of the next edge.
            yield start + (end - start) * high, exists & can_be_cut & (high < 1.0)


def _in_plane(vector: Vec3) -> Vec3:
    return vector._replace(z=0.0)


class PatchPoint(NamedTuple):
    """A point of a contact's plane, and the gap between the shapes over it, which is infinite if they do not touch."""

    position: Vec3
    gap: Scalar


class Patch:
    """Collects the points at which two shapes touch, and chooses the four that span most of their area.

    Attributes:
        least_gap: the gap of the deepest point so far.
    """

    def __init__(self, max_gap: Scalar) -> None:
        self._max_gap = max_gap
        self._points: K.Records[tuple[Scalar, Scalar, Scalar]] = K.Records(4 * MAX_CORNERS + 1)
        self.least_gap = K.Var(math.inf)

    def offer(self, position: Vec3, gap: Scalar, exists: Condition) -> None:
        """Adds a point if its gap is small enough. All the lanes that made the patch must be switched on."""
        gap = K.where(exists & (gap <= self._max_gap), gap, math.inf)
        self.least_gap.value = K.clip(gap, high=self.least_gap.value)
        with K.when(K.any_lane(gap < math.inf)):
            self._points.append((position.x, position.y, gap))

    def corners(self, slack: Scalar) -> list[PatchPoint]:
        """Returns the ends of a long diagonal, the point furthest from that, and the one that adds most area.

        The choice ignores the gaps, which at rest differ only by rounding. Points within `slack` count as one.
        """
        first = self._best(lambda point: 0.8 * point.x + 0.6137 * point.y, -math.inf)
        start = first.position

        def length(point: Vec3) -> Scalar:
            x, y, _ = point - start
            return x * x + y * y + _BIAS * x * (x + y)

        second = self._best(length, slack * slack)
        diagonal = second.position - start
        square = diagonal.dot(diagonal) + 1e-36

        def biased(area: Scalar, point: Vec3) -> Scalar:
            offset = point - start
            return area * (1.0 + K.copysign(_BIAS, diagonal.cross(offset).z) * (diagonal.dot(offset) / square - 0.4))

        third = self._best(
            lambda point: biased(K.absolute(diagonal.cross(point - start).z), point), slack * K.sqrt(square)
        )
        triangle = start, second.position, third.position
        area = diagonal.cross(third.position - start).z
        turn = K.copysign(1.0, area)

        def added_area(point: Vec3) -> Scalar:
            a, b, c = (turn * (point - triangle[k - 1]).cross(triangle[k] - triangle[k - 1]).z for k in range(3))
            return biased(K.clip(K.clip(a, _ACROSS_WEIGHT * b), c), point)

        least_area = K.clip(0.01 * K.absolute(area), slack * K.sqrt(square))
        fourth = self._best(added_area, K.where(third.gap < math.inf, least_area, math.inf))
        return [first, second, third._replace(gap=K.where(second.gap < math.inf, third.gap, math.inf)), fourth]

    def _best(self, score: Callable[[Vec3], Scalar], least: Scalar) -> PatchPoint:
        """Returns the point with the highest score, if that is above `least`."""
        best: K.Var[Any] = K.Var((least, 0.0, 0.0, math.inf))
        for x, y, gap in self._points:
            value = score(Vec3(x, y, 0.0))
            best.value = chosen((value > best.value[0]) & (gap < math.inf), (value, x, y, gap), best.value)
        _, x, y, gap = best.value
        return PatchPoint(Vec3(x, y, 0.0), gap)

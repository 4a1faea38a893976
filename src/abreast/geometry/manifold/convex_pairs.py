"""The contact manifold of two convex shapes, or of a plane and a convex shape.

The deepest point gives the depth and the normal. If an edge or a face of each shape lies flat there, the two are
clipped against each other, and up to four corners of their overlap replace that point.
"""

import functools
import math

import abreast.kernel as K
from abreast.geometry.manifold.clipping import PATCH_CORNERS, ContactFrame, Outline, Patch, PatchPoint
from abreast.geometry.manifold.convex import FLAT_SINE, CoreContact, PlacedConvex, rounding
from abreast.geometry.manifold.features import Feature, supporting_feature, with_line_toward
from abreast.geometry.manifold.penetration import deepest_contact
from abreast.geometry.manifold.primitives import ContactPoint, PlacedPrimitive, any_tangent
from abreast.geometry.vector import Mat3, Vec3, Z, choose, chosen
from abreast.kernel import Condition, Integer, Scalar

_SNAP_COSINE = 0.9995  # An exact normal is tried only if it is this near to the one that the search found.
_SNAP_DISTANCE = 0.01  # The same holds for a point, with this share of the smaller shape's radius.
_MISSED_SHARE = 0.25  # The deepest point joins a patch whose corners all miss this share of its depth.
_LIFTED_SHARE = 0.5  # A corner keeps its place in a patch until it is clear by this share of the depth.


def convex_convex(a: PlacedConvex, b: PlacedConvex, margin: Scalar, patches: bool) -> list[ContactPoint]:
    """Returns the deepest contact within `margin`, or with `patches` up to four corners of the contact patch.

    The work is done in the larger shape's axes, in which its faces are exact, and from the smaller one's centre.
    """
    is_swapped = a.radius < b.radius
    large, small = _either(is_swapped, b, a), _either(is_swapped, a, b)
    frame = ContactFrame(small.centre, large.axes)
    large = large._replace(centre=frame.locate(large.centre), axes=Mat3())
    small = small._replace(centre=Vec3(), axes=frame.axes.T @ small.axes)
    far = a.ball + b.ball + margin
    deepest = deepest_contact(large, small, far)
    count = PATCH_CORNERS if patches else 1
    manifold = K.Var(_alone(deepest, count))
    with K.when(deepest.distance <= far):
        features = supporting_feature(large, deepest.normal), supporting_feature(small, -deepest.normal)
        exact = _snapped(large, small, features, deepest)
        manifold.value = _alone(exact, count)
        if patches:
            with K.when(features[0].is_flat(exact.normal) & features[1].is_flat(-exact.normal)):
                manifold.value = _clipped(large, small, features, exact, far)
    normal = manifold.value[0].normal
    turned = frame.axes.apply(choose(is_swapped, -normal, normal))
    contacts = []
    for core in manifold.value:
        distance, point, *_ = _contact(core._replace(normal=normal), large.ball, small.ball, far)
        contacts.append(ContactPoint(distance, frame.axes.apply(point, frame.origin), turned, any_tangent(turned)))
    return contacts


def plane_convex(plane: PlacedPrimitive, shape: PlacedConvex, margin: Scalar, patches: bool) -> list[ContactPoint]:
    """Returns the shape's lowest point over a plane, or with `patches` the corners of its lowest edge or face."""
    normal = plane.axes.z
    elevation = normal.dot(shape.centre - plane.centre)
    centred = shape._replace(centre=Vec3())
    lowest = centred.support(-normal)
    distance = elevation + normal.dot(lowest)
    deepest = CoreContact(distance, lowest - normal * distance, normal)
    far = margin + shape.ball
    manifold = K.Var(_alone(deepest, PATCH_CORNERS if patches else 1))
    if patches:
        with K.when(distance <= far):
            feature = supporting_feature(centred, -normal)
            with K.when(feature.is_flat(-normal)):
                frame = _frame_at(deepest.on_a, normal, shape)
                outline = Outline(centred, feature, frame, -1.0)
                patch = _patch_around(deepest, far)
                for k in K.loop(K.lane_max(outline.count)):
                    patch.offer(outline.corner(k), outline.height(outline.corner(k)), k < outline.count)
                corners = _corners(patch, deepest, far, rounding(shape.radius))
                flat = [CoreContact(gap, frame.axes.apply(position, frame.origin), normal) for position, gap in corners]
                manifold.value = chosen(_touching(corners, far) > 1, flat, manifold.value)
    contacts = [_contact(core._replace(normal=normal), 0.0, shape.ball, far) for core in manifold.value]
    return [contact._replace(point=contact.point + shape.centre) for contact in contacts]


def _either(condition: Condition, a: PlacedConvex, b: PlacedConvex) -> PlacedConvex:
    """Returns `a` in the lanes where the condition holds, and `b` in the others."""
    fields = [name for name in a._fields if name not in ("store", "forms")]
    values = {name: chosen(condition, getattr(a, name), getattr(b, name)) for name in fields}
    return a._replace(**values, forms=a.forms | b.forms)


def _alone(contact: CoreContact, count: int) -> list[CoreContact]:
    return [contact, *[contact._replace(distance=math.inf)] * (count - 1)]


def _contact(core: CoreContact, a_ball: Scalar, b_ball: Scalar, far: Scalar) -> ContactPoint:
    exists = core.distance <= far
    return core._replace(distance=K.where(exists, core.distance, 0.0)).contact(a_ball, b_ball, exists)


def _snapped(a: PlacedConvex, b: PlacedConvex, features: tuple[Feature, Feature], found: CoreContact) -> CoreContact:
    """Returns the contact along the first of these normals that is as good: a's face's, b's face's, or the edges'."""
    of_a, of_b = features
    flat_a, flat_b = of_a.is_flat(found.normal), of_b.is_flat(-found.normal)
    u, v = (
        choose(is_flat, feature.edge.half.unit(Vec3()), Vec3()) for is_flat, feature in ((flat_a, of_a), (flat_b, of_b))
    )
    across = u.cross(v)
    along = choose(flat_a, u, v)
    perpendicular = found.normal - along * along.dot(found.normal)
    of_edges = (across * K.copysign(1.0, across.dot(found.normal))).unit(perpendicular.unit(Z), 1e-3)
    # A rod would roll on a point that is beside its line, so two edges touch exactly where they cross.
    do_cross = across.dot(across) > FLAT_SINE**2
    to_crossing = v.cross(across) / K.where(do_cross, across.dot(across), 1.0)
    # Against a face, a shape that touches at one point does so at its support point, which is exact.
    candidates = [
        (of_a.face.normal, False, K.logical_not(flat_b)),
        (-of_b.face.normal, K.logical_not(flat_a), False),
        (choose(flat_a | flat_b, of_edges, Vec3()), False, False),
    ]
    contact = K.Var(found)
    is_rough = K.Var(True)
    for normal, at_point_of_a, at_point_of_b in K.Table(candidates):
        with K.when(is_rough.value & (normal.dot(found.normal) > _SNAP_COSINE)):
            on_a, on_b = a.support(normal), b.support(-normal)
            gap = (on_b - on_a).dot(normal)
            crossing = on_a + u * to_crossing.dot(on_b - on_a)
            at_crossing = do_cross & ((crossing - found.on_a).norm() < _SNAP_DISTANCE * b.radius)
            point = choose(at_crossing, crossing, found.on_a)
            # A wide, gently curved shape hides in its rounding whether its support point is over the face at all.
            is_over_face = _is_in_box(b, on_a + normal * gap, _SNAP_DISTANCE * b.radius)
            point = choose(at_point_of_a & is_over_face, on_a, choose(at_point_of_b, on_b - normal * gap, point))
            is_good = gap >= found.distance - rounding(a.radius + b.radius)
            contact.value = chosen(is_good, CoreContact(gap, point, normal), found)
            is_rough.value = K.logical_not(is_good)
    return contact.value


def _is_in_box(shape: PlacedConvex, point: Vec3, slack: Scalar) -> Condition:
    x, y, z = Vec3(*map(K.absolute, shape.axes.apply_transposed(point - shape.centre))) - shape.half
    return (x <= slack) & (y <= slack) & (z <= slack)


def _frame_at(origin: Vec3, normal: Vec3, shape: PlacedConvex) -> ContactFrame:
    """Returns a frame that turns with the shape, so that the same corners are chosen as it slides and spins."""
    tangent = shape.axes.apply(any_tangent(shape.axes.apply_transposed(normal)))
    return ContactFrame(origin, Mat3(tangent, normal.cross(tangent), normal))


def _clipped(
    a: PlacedConvex, b: PlacedConvex, features: tuple[Feature, Feature], deepest: CoreContact, far: Scalar
) -> list[CoreContact]:
    """Returns the corners of the overlap of two flat features, or the deepest point if there is only one corner."""
    of_a, of_b = features
    error = rounding(a.radius + b.radius)
    # A patch takes a face's normal. Soft contacts tilt a rod across a block, and the true normal would make it roll.
    face_a, face_b = of_a.has_flat_face(deepest.normal), of_b.has_flat_face(-deepest.normal)
    normal = choose(face_a, of_a.face.normal, choose(face_b, -of_b.face.normal, deepest.normal))
    frame = _frame_at(deepest.on_a, normal, b)
    below = Outline(a, with_line_toward(of_a, a, normal), frame, 1.0)
    above = Outline(b, with_line_toward(of_b, b, -normal), frame, -1.0)

    # Two segments make a patch only side by side, and the surfaces curve away from each other across them.
    are_segments = below.is_segment & above.is_segment
    along = below.u.unit(Z)
    are_parallel = K.absolute(along.cross(above.u.unit(Z)).z) < FLAT_SINE
    curvature = K.where(are_segments, 0.5 / (of_a.edge.radius + of_b.edge.radius + error), 0.0)

    patch = _patch_around(deepest, far)
    has_inside = K.logical_not(below.is_segment) | (are_segments & are_parallel)
    for outline, other, wanted in ((above, below, has_inside), (below, above, K.logical_not(above.is_segment))):
        for point, exists in outline.edges_within(other, wanted, 2.0 * error):
            aside = along.cross(point - below.centre).z
            patch.offer(point, above.height(point) - below.height(point) + curvature * aside * aside, exists)
    corners = _corners(patch, deepest, far, error)
    touching = _touching(corners, far)
    # Two faces that meet only along a line are not flush, so neither has a claim to the normal.
    normal = choose(face_a & face_b & (touching < 3), deepest.normal, normal)
    contacts = []
    for position, gap in corners:
        # The smaller shape places the point, since a wide face may be uneven by more than that shape's size.
        on_a = position._replace(z=above.height(position) - K.clip(gap, high=far))
        contacts.append(CoreContact(gap, frame.axes.apply(on_a, frame.origin), normal))
    return chosen(touching > 1, contacts, _alone(deepest, PATCH_CORNERS))


def _patch_around(deepest: CoreContact, far: Scalar) -> Patch:
    """Returns an empty patch. Were a corner replaced as soon as it lifts, a body with a light corner would rattle."""
    return Patch(far + _LIFTED_SHARE * (far - deepest.distance))


def _touching(corners: list[PatchPoint], far: Scalar) -> Integer:
    return sum(K.where(corner.gap <= far, 1, 0) for corner in corners)


def _corners(patch: Patch, deepest: CoreContact, far: Scalar, error: Scalar) -> list[PatchPoint]:
    """Returns the corners of a patch around the deepest point, with gaps that keep the true depth."""
    is_missed = patch.least_gap.value - deepest.distance > _MISSED_SHARE * (far - deepest.distance) + error
    patch.offer(Vec3(), deepest.distance, is_missed)
    corners = patch.corners(8.0 * error)
    # The deepest point need not be a corner, and a face may be uneven. Moving all the gaps alike makes up for both
    # without a jump in the forces.
    excess = functools.reduce(K.minimum, (corner.gap for corner in corners)) - deepest.distance
    shift = K.where(excess < math.inf, excess - K.clip(excess, -error, error), 0.0)
    return [corner._replace(gap=corner.gap - shift) for corner in corners]

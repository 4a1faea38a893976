"""The contact manifold of a convex shape with a height field, which is solid down to its base.

A convex shape can touch the ground in two ways: one of its points meets a face, or a ridge of the ground meets the
shape. Flat seams and valleys are no ridges, so they add no contacts, and a level field gives those of a plane.

The colliders take the shape in the height field's frame. They return contacts in that frame's axes, measured from the
shape's centre, so that the size of the field costs no precision.
"""

import math
from collections.abc import Iterator

import abreast.kernel as K
from abreast.geometry.manifold.clipping import ContactFrame, Outline
from abreast.geometry.manifold.contact_set import ContactSet
from abreast.geometry.manifold.convex import CoreContact, PlacedConvex, rounding
from abreast.geometry.manifold.features import FLAT_SINE, supporting_feature
from abreast.geometry.manifold.primitives import ContactPoint, any_tangent
from abreast.geometry.manifold.terrain_faces import face_contact, verified
from abreast.geometry.manifold.terrain_features import FIRST_RIDGE, Footprint, Ridge, TerrainFace
from abreast.geometry.manifold.terrain_ridges import convex_on_ridge, near_part, sphere_on_ridge
from abreast.geometry.shapes.height_field import HeightField
from abreast.geometry.shapes.hull_faces import MAX_CORNERS
from abreast.geometry.shapes.primitives import HULL
from abreast.geometry.vector import Mat3, Vec3, Z
from abreast.kernel import Condition, Scalar

MAX_SPHERE_CONTACTS = 4
MAX_CONVEX_CONTACTS = 8  # A box in a pit may touch with each of its corners.
_DOUBTFUL_DEPTH = 0.01  # Deeper than this share of the shape's radius, a contact with a ridge is checked.
_MISSED_SHARE = 0.05  # The deepest point joins a patch whose corners all miss this share of its depth.


def terrain_sphere(terrain: HeightField, sphere: PlacedConvex, margin: Scalar) -> list[ContactPoint]:
    """Returns a contact for each point of the ground that is nearer to the centre than those around it."""
    sphere = sphere._replace(axes=Mat3(), half=Vec3(), smooth=True)
    reach = sphere.ball + margin
    footprint = Footprint(terrain, sphere, margin)
    found = ContactSet(sphere, MAX_SPHERE_CONTACTS)
    with K.when(footprint.near):
        for feature in footprint.features():
            contact = K.Var(CoreContact(0.0, Vec3(), Vec3()))
            with K.when(feature.kind < FIRST_RIDGE):
                face = TerrainFace.of(terrain, sphere.store, feature, sphere.centre)
                contact.value, is_doubtful = face_contact(terrain, sphere, face, Vec3(), footprint.from_below)
                with K.when(is_doubtful):
                    contact.value = verified(terrain, sphere, Vec3(), contact.value, True, footprint.from_below)
            with K.when(feature.kind >= FIRST_RIDGE):
                ridge = Ridge.of(terrain, sphere.store, feature, sphere.centre)
                contact.value = sphere_on_ridge(terrain, sphere.store, feature, ridge, reach)
            with K.when(contact.value.distance <= reach):
                found.add(contact.value.distance, Vec3(), contact.value.normal)
    return found.contacts()


def terrain_convex(terrain: HeightField, shape: PlacedConvex, margin: Scalar) -> list[ContactPoint]:
    """Returns the corners of all the patches in which any convex shape comes within `margin` of the ground."""
    centred = shape._replace(centre=Vec3())
    reach = shape.ball + margin
    footprint = Footprint(terrain, shape, margin)
    from_below = footprint.from_below
    found = ContactSet(shape, MAX_CONVEX_CONTACTS)
    with K.when(footprint.near):
        for feature in footprint.features():
            is_face = feature.kind < FIRST_RIDGE
            face = K.Var(TerrainFace(feature.kind, Vec3(), Vec3(), Vec3(), 0.0))
            segment = K.Var((Vec3(), Vec3()))
            deepest = K.Var(CoreContact(0.0, Vec3(), Z))
            with K.when(is_face):
                face.value = TerrainFace.of(terrain, shape.store, feature, shape.centre)
                deepest.value = face.value.below(centred.support(-face.value.normal))
            with K.when(K.logical_not(is_face)):
                ridge = Ridge.of(terrain, shape.store, feature, shape.centre)
                segment.value = near_part(ridge, shape, reach)
                deepest.value = convex_on_ridge(terrain, shape, feature, ridge, reach)
            with K.when(deepest.value.distance <= reach):
                normal = deepest.value.normal
                for distance, on_core in _patch(centred, deepest.value, reach, is_face, segment.value):
                    contact = K.Var(CoreContact(distance, on_core, normal))
                    is_doubtful = K.Var(distance < -_DOUBTFUL_DEPTH * shape.radius)
                    with K.when(is_face):
                        contact.value, is_doubtful.value = face_contact(terrain, shape, face.value, on_core, from_below)
                    with K.when(is_doubtful.value):
                        contact.value = verified(terrain, shape, on_core, contact.value, is_face, from_below)
                    with K.when(contact.value.distance <= reach):
                        found.add(contact.value.distance, on_core, contact.value.normal)
    return found.contacts()


def _patch(
    shape: PlacedConvex, deepest: CoreContact, reach: Scalar, on_plane: Condition, segment: tuple[Vec3, Vec3]
) -> Iterator[tuple[Scalar, Vec3]]:
    """Is a traced loop over the corners of the core's patch on a plane or else on a segment, with their distances."""
    distance, on_ground, normal = deepest
    error = rounding(shape.radius + K.absolute(distance))
    points: K.Records[tuple[Scalar, Vec3]] = K.Records(MAX_CORNERS + 3)
    least = K.Var(math.inf)

    def offer(gap: Scalar, on_core: Vec3, exists: Condition) -> None:
        gap = K.where(exists & (gap <= reach), gap, math.inf)
        least.value = K.minimum(least.value, gap)
        with K.when(K.any_lane(gap < math.inf)):
            points.append((gap, on_core))

    feature = supporting_feature(shape, -normal)
    is_flat = feature.is_flat(-normal)
    with K.when(K.any_lane(is_flat)):
        tangent = any_tangent(normal)
        frame = ContactFrame(on_ground, Mat3(tangent, normal.cross(tangent), normal))
        outline = Outline(shape, feature, frame, -1.0, reach - distance)

        def above(point: Vec3) -> Vec3:
            return frame.axes.apply(point._replace(z=outline.height(point)), frame.origin)

        for k in K.loop(K.lane_max(K.where(is_flat & on_plane, outline.count, 0))):
            corner = outline.corner(k)
            offer(outline.height(corner), above(corner), is_flat & on_plane & (k < outline.count))
        with K.when(K.any_lane(is_flat & K.logical_not(on_plane))):
            start, end = (frame.locate(point) for point in segment)
            low, high = outline.interval(start._replace(z=0.0), end._replace(z=0.0), 4.0 * error)
            along = outline.u.unit(Z)
            first, last = (along.cross(point._replace(z=0.0) - outline.centre).z for point in (start, end))
            # An edge touches where it crosses the segment, unless they run side by side.
            crosses = outline.is_segment & (K.absolute(last - first) > FLAT_SINE * (end - start).norm())
            crossing = K.clip(first / K.where(crosses, first - last, 1.0), low, high)
            curvature = K.where(outline.is_segment, 0.5 / (feature.edge.radius + error), 0.0)
            for fraction, exists in K.Table([(K.where(crosses, crossing, low), True), (high, K.logical_not(crosses))]):
                point = start + (end - start) * fraction
                aside = first + (last - first) * fraction
                gap = outline.height(point) - point.z + curvature * aside * aside
                # The parabola stands for the surface only near the edge, however deep the contact is.
                is_beside = outline.is_segment & (K.absolute(aside) > 0.5 * feature.edge.radius + 0.01 * shape.radius)
                offer(gap, above(point), is_flat & K.logical_not(on_plane | is_beside) & (low <= high) & exists)
    is_missed = least.value - distance > _MISSED_SHARE * (reach - distance) + 8.0 * error
    offer(distance, on_ground + normal * distance, is_missed)
    # The plane of a hull's uneven face lies outside the hull, and no corner may be deeper than the hull is.
    lift = K.where(shape.form == HULL, K.clip(distance - least.value - error, 0.0), 0.0)
    for gap, on_core in points:
        with K.when(gap < math.inf):
            yield gap + lift, on_core + normal * lift

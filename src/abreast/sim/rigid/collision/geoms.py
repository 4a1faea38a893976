"""Tables of the colliding geoms' shapes and poses, which a traced loop over pairs can index.

Positions are in the world's axes, but are measured from the origin of the geom's kinematic tree. This keeps float32
precise for a robot that is far from the world's origin.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

import abreast.kernel as K
from abreast.geometry.manifold.convex import PlacedConvex
from abreast.geometry.manifold.primitives import PlacedPrimitive
from abreast.geometry.shapes.height_field import HeightField
from abreast.geometry.shapes.hull import Hull
from abreast.geometry.shapes.primitives import HULL, PRIMITIVES, BoxShape, PrimitiveShape
from abreast.geometry.store import Store
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Condition, Integer, Scalar
from abreast.sim.rigid.collision.assets import CollisionAssets, MeshHull
from abreast.sim.rigid.kinematics.link_poses import LinkPoses
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters

T = TypeVar("T")

_MAX_UNROLLED = 32  # A table with more rows is filled by a loop, so that the code does not grow with the scene.


class PlacedGeom(NamedTuple):
    """One geom at its current pose, in each of the forms that a collider may ask for."""

    primitive: PlacedPrimitive
    bounding_box: PlacedPrimitive
    convex: PlacedConvex
    height_field: HeightField | None


class BoundingSphere(NamedTuple):
    """A sphere around a geom or a rigid group, at its current pose."""

    origin: Vec3  # of the kinematic tree, in the world
    centre: Vec3  # measured from `origin`
    radius: Scalar


class _GeomShape(NamedTuple):
    """A geom's shape in its own frame. `PlacedConvex` describes the fields from `half` to `hull`."""

    size: Vec3  # MuJoCo's `geom_size`
    half: Vec3
    ball: Scalar
    radius: Scalar
    form: Integer
    smooth: Condition
    hull: Hull
    box_centre: Vec3
    box_half: Vec3


class GeomTable:
    """The shapes and poses of some geoms in the traced world.

    Attributes:
        rows: the row of each geom, by its index in the model.
    """

    def __init__(
        self,
        model: RigidModel,
        assets: CollisionAssets,
        parameters: Parameters,
        store: Store,
        links: LinkPoses,
        geoms: list[int],
    ) -> None:
        self.rows = {geom: row for row, geom in enumerate(geoms)}
        self._store = store
        self._links = links
        self._mounts = [model.mount(geom) for geom in geoms]
        self._shapes = [_geom_shape(model, assets, parameters, geom) for geom in geoms]
        self._forms = frozenset(int(shape.form) for shape in self._shapes)
        self._mount_table: K.Table[tuple[Integer, Vec3, Mat3]] = K.Table(
            [(links.rows[link], offset.position, offset.rotation.tidied()) for link, offset in self._mounts]
        )
        self._shape_table = K.Table(self._shapes)
        self._height_fields = K.Table([assets.terrain(geom) for geom in geoms])
        self._positions = _tabulate(self._position, len(geoms))

    def _position(self, row: Integer) -> tuple[Vec3, Vec3]:
        """Return the origin of a geom's tree, and the geom's centre measured from that origin."""
        link, centre_in_link, _ = self._mount_table[row]
        origin, T_origin_link = self._links[link]
        return origin, T_origin_link.apply(centre_in_link)

    def bounding_sphere(self, row: Integer) -> BoundingSphere:
        """Return the sphere around a geom, which is cheap because it needs no rotation of the geom."""
        origin, centre = self._positions[row]
        return BoundingSphere(origin, centre, self._shape_table[row].radius)

    def placed(self, row: Integer, shift: Vec3) -> PlacedGeom:
        """Return a geom at its pose. `shift` is the origin of its tree, measured from the origin that is wanted."""
        link, _, R_link_geom = self._mount_table[row]
        shape = self._shape_table[row]
        _, centre = self._positions[row]
        centre = centre + shift
        _, T_origin_link = self._links[link]
        axes = T_origin_link.rotation @ R_link_geom
        core = shape.half, shape.ball, shape.radius, shape.form, shape.smooth, shape.hull
        return PlacedGeom(
            PlacedPrimitive(centre, axes, shape.size),
            PlacedPrimitive(axes.apply(shape.box_centre, centre), axes, shape.box_half),
            PlacedConvex(centre, axes, *core, self._store, self._forms),
            self._height_fields[row],
        )

    def rigid_group(self, geom: int) -> int:
        """Return a number that the geoms on one moving link share.

        Each static geom is a group by itself, because static geoms may be spread over the whole scene.
        """
        link, _ = self._mounts[self.rows[geom]]
        return link if link else -1 - geom

    @functools.cached_property
    def group_spheres(self) -> tuple[dict[int, int], K.Table[BoundingSphere] | K.Records[BoundingSphere]]:
        """The row of each rigid group, and a table of the spheres around the groups."""
        members = defaultdict(list)
        for geom, row in self.rows.items():
            members[self.rigid_group(geom)].append(row)
        spheres_in_links = K.Table([self._sphere_in_link(rows) for rows in members.values()])

        def placed_sphere(row: Integer) -> BoundingSphere:
            link, centre, radius = spheres_in_links[row]
            origin, T_origin_link = self._links[link]
            return BoundingSphere(origin, T_origin_link.apply(centre), radius)

        return {group: row for row, group in enumerate(members)}, _tabulate(placed_sphere, len(members))

    def _sphere_in_link(self, rows: list[int]) -> tuple[Integer, Vec3, Scalar]:
        """Return the row of some geoms' common link, and the centre and radius of a sphere around them in its frame."""
        link, _ = self._mounts[rows[0]]
        centres = np.array([self._mounts[row][1].position for row in rows])
        middle = (centres.min(0) + centres.max(0)) / 2
        distances = np.linalg.norm(centres - middle, axis=1).tolist()
        radii = (distance + self._shapes[row].radius for distance, row in zip(distances, rows, strict=True))
        return self._links.rows[link], Vec3(*middle.tolist()), functools.reduce(K.maximum, radii)


def _geom_shape(model: RigidModel, assets: CollisionAssets, parameters: Parameters, geom: int) -> _GeomShape:
    """Return a geom's shape. Its sizes are traced if `geom_size` varies between worlds."""
    kind = model.shapes[geom]
    size = Vec3(*parameters("geom_size", geom))
    if kind == "mesh":
        return _mesh_shape(assets.hull(geom), size, model.mujoco.geom_size[geom].tolist())
    if kind in ("plane", "hfield"):
        return _primitive_shape(BoxShape(size))  # Their colliders use no core, so any shape can fill the row.
    return _primitive_shape(PRIMITIVES[kind](size))


def _primitive_shape(shape: PrimitiveShape) -> _GeomShape:
    half, _, ball = shape.bounds()
    radius = shape.bounding_radius()
    box_half = half + Vec3(ball, ball, ball)
    return _GeomShape(shape.size, half, ball, radius, shape.form, shape.smooth, Hull(), Vec3(), box_half)


def _mesh_shape(mesh: MeshHull, size: Vec3, nominal_size: list[float]) -> _GeomShape:
    """Return the shape of a mesh, stretched along each axis by the ratio of `size` to the size in the model."""
    scale = Vec3(*(actual / nominal for actual, nominal in zip(size, nominal_size, strict=True)))
    half = scale.times(Vec3(*mesh.half.tolist()))
    radius = mesh.radius * functools.reduce(K.maximum, scale)
    box_centre = Vec3(*mesh.box_centre.tolist()).times(half)
    box_half = Vec3(*mesh.box_half.tolist()).times(half)
    return _GeomShape(size, half, 0.0, radius, HULL, False, mesh.hull, box_centre, box_half)


def _tabulate(function: Callable[[Integer], T], count: int) -> K.Table[T] | K.Records[T]:
    """Return the values of a function for the rows from 0 to `count`, in a form that a traced index can read."""
    if count <= _MAX_UNROLLED:
        return K.Table([function(row) for row in range(count)])
    records: K.Records[T] = K.Records(count)
    for row in K.loop(count):
        records.append(function(row))
    return records

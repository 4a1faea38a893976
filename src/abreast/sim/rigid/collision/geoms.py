"""The geoms that can touch: their shapes' data, and their places as tables that a loop can index."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

import abreast.kernel as K
from abreast.geometry.manifold.convex import PlacedConvex
from abreast.geometry.manifold.primitives import PlacedPrimitive
from abreast.geometry.manifold.terrain import HeightField
from abreast.geometry.shapes.hull import Hull, Store, StoreBuilder
from abreast.geometry.shapes.primitives import BOX, CYLINDER, ELLIPSOID, HULL
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.model.io.from_mujoco import mesh_of
from abreast.sim.rigid.collision.colliders import SMOOTH
from abreast.sim.rigid.link_poses import LinkPoses
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Parameters

T = TypeVar("T")

_FORMS = {"cylinder": CYLINDER, "ellipsoid": ELLIPSOID, "mesh": HULL}
_MOST_UNROLLED = 32


class _MeshData(NamedTuple):
    hull: Hull  # within the cube from −1 to 1
    half: np.ndarray
    radius: float
    low: np.ndarray  # the corners of its box, within that cube
    high: np.ndarray


class Assets:
    """Hulls and height fields, packed for a kernel."""

    def __init__(self, model: Any, geoms: dict[int, str]) -> None:
        self.builder = StoreBuilder()
        self._terrain_ids = {geom: int(model.geom_dataid[geom]) for geom, shape in geoms.items() if shape == "hfield"}
        used = {(shape, int(model.geom_dataid[geom])) for geom, shape in geoms.items()}
        self.meshes = {k: self._mesh(model, k) for shape, k in sorted(used) if shape == "mesh"}
        self.terrains = {
            k: HeightField.in_model(model, k, self.builder) for shape, k in sorted(used) if shape == "hfield"
        }

    def terrain(self, geom: int) -> HeightField | None:
        """Return a geom's height field, if it is one."""
        return self.terrains[self._terrain_ids[geom]] if geom in self._terrain_ids else None

    def _mesh(self, model: Any, k: int) -> _MeshData:
        vertices = mesh_of(model, k).vertices
        if model.mesh_graphadr[k] >= 0:
            graph = model.mesh_graph[model.mesh_graphadr[k] :]
            vertices = vertices[graph[2 + graph[0] :][: graph[0]]]
        half, radius = abs(vertices).max(0).clip(1e-9), float(np.linalg.norm(vertices, axis=1).max())
        unit = vertices / half
        return _MeshData(Hull.of(unit, self.builder), half, radius, unit.min(0), unit.max(0))


class _Shape(NamedTuple):
    size: Vec3
    half: Vec3  # of the core
    ball: Scalar
    radius: Scalar
    form: Scalar
    smooth: Scalar
    hull: Hull
    box_centre: Vec3
    box_half: Vec3


def _shape(model: RigidModel, assets: Assets, parameters: Parameters, geom: int) -> _Shape:
    kind, size = model.shapes[geom], Vec3(*parameters("geom_size", geom))
    half, ball, hull, box = size, 0.0, Hull(), None
    if kind in ("sphere", "capsule"):
        half, ball = Vec3(z=size.y if kind == "capsule" else 0.0), size.x
    elif kind == "cylinder":
        half = Vec3(size.x, size.x, size.y)
    radius = (
        half.z + ball
        if kind in ("sphere", "capsule")
        else (half._replace(x=0.0) if kind == "cylinder" else half).norm()
    )
    if kind == "ellipsoid":
        radius = functools.reduce(K.maximum, size)
    elif kind == "mesh":
        mesh = assets.meshes[model.mujoco.geom_dataid[geom]]
        scales = [own / nominal for own, nominal in zip(size, model.mujoco.geom_size[geom].tolist(), strict=True)]
        half = Vec3(*(scale * own for scale, own in zip(scales, mesh.half.tolist(), strict=True)))
        hull, radius = mesh.hull, mesh.radius * functools.reduce(K.maximum, scales)
        parts = (mesh.high + mesh.low) / 2, (mesh.high - mesh.low) / 2
        box = [Vec3(*(x * scale for x, scale in zip(part.tolist(), half, strict=True))) for part in parts]
    box = box or [Vec3(), half + Vec3(ball, ball, ball)]
    return _Shape(size, half, ball, radius, _FORMS.get(kind, BOX), kind in SMOOTH, hull, *box)


class Placed(NamedTuple):
    """One geom, in the forms that colliders take."""

    solid: PlacedPrimitive
    box: PlacedPrimitive
    convex: PlacedConvex
    terrain: HeightField | None


class BoundingSphere(NamedTuple):
    origin: Vec3
    centre: Vec3  # from the origin
    radius: Scalar


class Geoms:
    """Planes, height fields and solids are kept apart, so that more of their values are constants."""

    def __init__(
        self,
        model: RigidModel,
        assets: Assets,
        parameters: Parameters,
        store: Store,
        links: LinkPoses,
        geoms: list[int],
    ) -> None:
        self.rows, self._store, self._links = {geom: row for row, geom in enumerate(geoms)}, store, links
        self._mounts = [model.mount(geom) for geom in geoms]
        self._own_shapes = [_shape(model, assets, parameters, geom) for geom in geoms]
        self._forms = frozenset(shape.form for shape in self._own_shapes)
        self._offsets: K.Table[tuple[Scalar, Vec3, Mat3]] = K.Table(
            [(links.rows[link], offset.position, offset.rotation.tidied()) for link, offset in self._mounts]
        )
        self._shapes = K.Table(self._own_shapes)
        terrains = [assets.terrain(geom) for geom in geoms]
        self._terrains = K.Table(terrains)
        self._places = _listed(self._place, len(geoms))

    def _place(self, row: Scalar) -> tuple[Vec3, Vec3]:
        link, position, _ = self._offsets[row]
        origin, pose = self._links[link]
        return origin, pose.apply(position)

    def sphere(self, row: Scalar) -> BoundingSphere:
        origin, centre = self._places[row]
        return BoundingSphere(origin, centre, self._shapes[row].radius)

    def placed(self, row: Scalar, shift: Vec3) -> Placed:
        (link, _, axes), shape = self._offsets[row], self._shapes[row]
        centre, axes = self._places[row][1] + shift, self._links[link][1].rotation @ axes
        core = shape.half, shape.ball, shape.radius, shape.form, shape.smooth, shape.hull
        return Placed(
            PlacedPrimitive(centre, axes, shape.size),
            PlacedPrimitive(axes.apply(shape.box_centre, centre), axes, shape.box_half),
            PlacedConvex(centre, axes, *core, self._store, self._forms),
            self._terrains[row],
        )

    def bundle(self, geom: int) -> int:
        """A number that the geoms of one moving body share. What is fixed to the world may be anywhere."""
        return self._mounts[self.rows[geom]][0] or -1 - geom

    @functools.cached_property
    def bundles(self) -> tuple[dict[int, int], K.Table[BoundingSphere] | K.Records[BoundingSphere]]:
        """Each bundle's row, and a sphere around it."""
        members: dict[int, list[int]] = {}
        for geom, row in self.rows.items():
            members.setdefault(self.bundle(geom), []).append(row)
        spheres = []
        for rows in members.values():
            link, centres = self._mounts[rows[0]][0], np.array([self._mounts[row][1].position for row in rows])
            middle = (centres.min(0) + centres.max(0)) / 2
            distances = np.linalg.norm(centres - middle, axis=1).tolist()
            reaches = (own + self._own_shapes[row].radius for own, row in zip(distances, rows, strict=True))
            spheres.append((self._links.rows[link], Vec3(*middle.tolist()), functools.reduce(K.maximum, reaches)))
        table = K.Table(spheres)

        def place(row: Scalar) -> BoundingSphere:
            link, middle, radius = table[row]
            origin, pose = self._links[link]
            return BoundingSphere(origin, pose.apply(middle), radius)

        return {bundle: row for row, bundle in enumerate(members)}, _listed(place, len(spheres))


def _listed(function: Callable[[Scalar], T], count: int) -> K.Table[T] | K.Records[T]:
    if count <= _MOST_UNROLLED:
        return K.Table([function(row) for row in range(count)])
    records: K.Records[T] = K.Records(count)
    for row in K.loop(count):
        records.append(function(row))
    return records

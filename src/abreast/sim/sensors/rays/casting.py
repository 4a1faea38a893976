"""A ray sensor's two kernels. The first places the geoms in its frame, with a world in each lane. In the second a group
takes one world's block of neighbouring rays: its lanes cull geoms by a cone around the block, then hold its rays."""

import math
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.bvh.triangles import compact_order
from abreast.geometry.rays import Ray
from abreast.geometry.shapes.hull import Store, StoreBuilder
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Mat3, Vec3, X, Z, choose
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.motion import motion_of
from abreast.sim.sensors.rays.placing import placed_geoms
from abreast.sim.sensors.rays.targets import Placed, Targets, hit_on, in_reach
from abreast.sim.sensors.settings import HeightScan, RaySensor
from abreast.sim.state import State

_BLOCK = 64  # rays
_PLACED = Placed(Vec3(), 0.0, Mat3(), Vec3())
_LIGHT, _AMBIENT, _SKY = Vec3(0.36, 0.48, 0.8), 0.45, Vec3(0.7, 0.8, 0.92)


class _Cone(NamedTuple):
    """Around a block's rays, which start within `spread` of the apex."""

    apex: Vec3
    spread: Scalar
    axis: Vec3
    sine: Scalar
    cosine: Scalar


class _Arrays(NamedTuple):
    rays: Any  # (6, rays): starts and directions, block by block
    cells: Any  # (2, rays): each one's row and column
    cones: Any  # (blocks, 9)
    placed: Any  # (worlds, 16, geoms)
    store: Store


class Caster:
    """`outputs` are the arrays that a reading has."""

    def __init__(self, model: RigidModel, state: State, sensor: RaySensor, marker: Marker, assets: dict) -> None:
        self._model, self._sensor, self._marker = model, sensor, marker
        worlds, device, real = state.qpos.worlds, state.qpos.device, state.qpos.dtype
        builder = assets.setdefault("builder", StoreBuilder())
        self._targets = Targets(model, _seen(model, sensor, marker.link), device.lanes(real), builder, assets)
        pattern = sensor.pattern()
        self.shape, self._central = pattern.directions.shape[:-1], not pattern.starts.any()
        grid, lanes = sensor.grid, device.lanes(real)
        rays = np.concatenate(pattern, axis=-1).reshape(-1, 6)
        self._packets = -(-min(len(rays), _BLOCK) // lanes)
        order = _in_packets(rays, lanes, self._packets)
        cones = [_cone_around(block) for block in rays[order].reshape(-1, lanes * self._packets, 6)]
        self.blocks, room = len(cones), -(-max(len(self._targets.geoms), 1) // lanes) * lanes
        tables = (rays[order].T, real), (np.divmod(order, grid[1]), K.int32), (cones, real)
        rays, cells, cones = (device.asarray(np.ascontiguousarray(own, kind.name)) for own, kind in tables)
        self.arrays = _Arrays(rays, cells, cones, device.zeros((worlds, 16, room), real), builder.on(device, real))
        shapes = {name: (worlds, *grid, *[3] * (channels > 1)) for name, channels in sensor.pictures.items()}
        self.outputs = {name: device.zeros(shape, real) for name, shape in shapes.items()}
        self.outputs["geom"] = device.zeros((worlds, *grid), K.int32)

    def place(self, state: State, arrays: _Arrays, frame: K.Array) -> None:
        i = K.index()
        motion = motion_of(self._model, state, state.qpos[i], state.qvel[i])
        (position, axes), origin = motion.from_origin(self._marker), motion.frames.origins[self._marker.link]
        if isinstance(self._sensor, HeightScan):
            ahead = axes.x._replace(z=0.0).unit(X, 1e-6)
            axes = Mat3(ahead, Z.cross(ahead), Z)
        frame[i] = [list(row) for row in zip(*axes, origin + position, strict=True)]
        view = Transform(position, axes)
        for k, placed in placed_geoms(self._model, self._targets.geoms, state, motion.frames, origin, view):
            for field, value in enumerate(leaves(placed)):
                arrays.placed[i, field, k] = value

    def cast(
        self,
        world: Scalar,
        block: Scalar,
        arrays: _Arrays,
        frame: K.Array,
        outputs: dict[str, K.Array],
        key: tuple[Scalar, Scalar, Scalar],
    ) -> None:
        """`key` is that of the noise's `K.Random`."""
        sensor, count = self._sensor, len(self._targets.geoms)
        # With these bounds known, the loads for each packet need no checks.
        block = K.clip(block, 0, self.blocks - 1)
        for by_ray in (arrays.rays, arrays.cells):
            by_ray.require_length(1, self.blocks * self._packets * K.lanes())
        arrays.placed.require_length(2, -(-count // K.lanes()) * K.lanes())
        distances, nearest = (
            K.Scratch(self._packets, fill=float(sensor.far)),
            K.Scratch(self._packets, K.int32, fill=-1),
        )
        normals = [K.Scratch(self._packets, fill=0.0) for _ in range(3)]

        def column(packet: Scalar) -> Scalar:
            return (block * self._packets + packet) * K.lanes() + K.lane()

        def ray_of(packet: Scalar) -> Ray:
            start, way = (Vec3(*(arrays.rays[first + axis, column(packet)] for axis in range(3))) for first in (0, 3))
            return Ray(Vec3() if self._central else start, way, float(sensor.near), distances[packet])

        def placed_at(k: Scalar) -> Placed:
            return rebuild(_PLACED, (arrays.placed[world, field, k] for field in range(16)))

        cone = rebuild(_Cone(Vec3(), 0, Vec3(), 0, 0), (arrays.cones[block, field] for field in range(9)))
        table = self._targets.table() if count else None
        for first in K.loop(0, count, K.lanes()) if count else ():
            near = _meets(cone, placed_at(first + K.lane()), sensor.far) & (first + K.lane() < count)
            for lane in K.each_lane(near):
                target, placed = table[first + lane], placed_at(first + lane)  # type: ignore[index]
                for shape in self._targets.kinds_of(target):
                    for packet in K.loop(self._packets):
                        ray = ray_of(packet)
                        with K.when(True if shape in ("plane", "sphere") else K.any_lane(in_reach(placed, ray))):
                            distance, normal = hit_on(shape, target, placed, arrays.store, ray)
                            closer = distance < ray.far
                            distances[packet], nearest[packet] = (
                                distance,
                                K.where(closer, first + lane, nearest[packet]),
                            )
                            for own, value in (
                                zip(normals, normal, strict=True) if sensor.normals or sensor.colour else ()
                            ):
                                own[packet] = K.where(closer, value, own[packet])

        axes = Mat3(*(Vec3(*(frame[world, row, axis] for row in range(3))) for axis in range(3)))
        for packet in K.loop(self._packets):
            row, place = (arrays.cells[axis, column(packet)] for axis in range(2))
            target, met = None if table is None else table[K.clip(nearest[packet], 0)], nearest[packet] >= 0
            normal = choose(met, axes.apply(Vec3(*(own[packet] for own in normals)).unit(Z, 1e-18)), Vec3())
            random = K.Random(*key, start=2 * (row * outputs["geom"].shape[2] + place))
            values = self._reading(ray_of(packet), met, target, normal, random)
            for name, array in outputs.items():
                for axis, value in enumerate(leaves(values[name])):
                    array[world, row, place, *([axis] if name in ("normal", "rgb") else [])] = value

    def _reading(self, ray: Ray, met: K.Condition, target: Any, normal: Vec3, random: K.Random) -> dict[str, Any]:
        sensor, distance = self._sensor, ray.far
        kept: K.Condition = True
        if sensor.noise or sensor.relative_noise:
            noisy = random.normal(distance, sensor.noise + sensor.relative_noise * distance)
            distance = K.where(met, K.clip(noisy, sensor.near, sensor.far), distance)
        if sensor.dropout:
            kept = random.uniform() >= sensor.dropout
        shade = _AMBIENT + (1.0 - _AMBIENT) * K.clip(normal.dot(_LIGHT), 0.0)
        return {
            "distance": K.where(kept, distance, 0.0),
            "depth": K.where(kept, K.where(met, distance * ray.way.x, distance), 0.0),
            "height": K.where(kept, distance - ray.start.z, 0.0),
            "geom": K.where(met & kept, target.geom if target else -1, -1),
            "normal": choose(kept, normal, Vec3()),
            "rgb": choose(met, target.colour * shade, _SKY) if target else _SKY,
        }


def _seen(model: RigidModel, sensor: RaySensor, link: int) -> list[int]:
    mj = model.mujoco
    owners = {"body": mj.body_weldid, "robot": mj.body_rootid, "nothing": np.zeros(mj.nbody)}[sensor.ignore]
    own = (owners == owners[link]) * (owners > 0) | (np.arange(mj.nbody) == link) * (
        link > 0 and sensor.ignore != "nothing"
    )
    return np.flatnonzero(np.isin(mj.geom_group.clip(0, 5), sensor.groups) & ~own[mj.geom_bodyid]).tolist()


def _in_packets(rays: np.ndarray, lanes: int, packets: int) -> np.ndarray:
    """An order that keeps the rays of each packet and block close together. The last ray fills the last block."""
    levels = math.ceil(math.log2(max(len(rays) / lanes, 1)))
    order = compact_order(rays, levels, (lanes * np.arange(2**levels + 1)).clip(max=len(rays)))
    return np.pad(order, (0, -len(order) % (lanes * packets)), "edge")


def _cone_around(rays: np.ndarray) -> list[float]:
    apex, axis = np.split(rays.mean(0), 2)
    axis = axis / (np.linalg.norm(axis) + 1e-300)
    angle = math.acos(min(max((rays[:, 3:] @ axis).min(), -1), 1)) + 1e-4
    opening = (math.sin(angle), math.cos(angle)) if angle < math.pi / 2 else (0.0, 0.0)
    return [*apex, np.linalg.norm(rays[:, :3] - apex, axis=1).max(), *axis, *opening]


def _meets(cone: _Cone, placed: Placed, far: float) -> K.Condition:
    offset, reach = placed.centre - cone.apex, placed.radius + cone.spread
    along = offset.dot(cone.axis)
    beside = (offset - cone.axis * along).norm() * cone.cosine - along * cone.sine <= reach
    return beside & (along * cone.cosine >= -reach) & (offset.dot(offset) <= (far + reach) ** 2)

"""MJCF's own <rangefinder>, which is read inside the step, with a world in each lane."""

import math

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.geometry.rays import Ray
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Motion
from abreast.sim.sensors.rays.placing import placed_geoms
from abreast.sim.sensors.rays.targets import Placed, Targets, hit_on, in_reach
from abreast.sim.state import State


class Rangefinders:
    """A model's rangefinders, and the geoms that they see."""

    def __init__(self, model: RigidModel, collision: CollisionModel) -> None:
        self._model = model
        self._collision = collision
        self._sensors = np.flatnonzero(model.mujoco.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)).tolist()
        self._targets: dict[int, Targets] = {}

    def targets(self, lanes: int) -> Targets:
        """Return what the rays can meet. The first call for a number of lanes adds meshes to the collision assets."""
        if lanes not in self._targets:
            geoms = list(range(self._model.mujoco.ngeom if self._sensors else 0))
            self._targets[lanes] = Targets(self._model, geoms, lanes, self._collision.assets.builder, {})
        return self._targets[lanes]

    def distances(self, state: State, motion: Motion) -> dict[int, Scalar]:
        """Return, by sensor, the distance along its site's z to anything but its own link, or −1."""
        return _distances(self._model, self.targets(K.lanes()), self._sensors, state, motion)


def _distances(
    model: RigidModel, targets: Targets, sensors: list[int], state: State, motion: Motion
) -> dict[int, Scalar]:
    if not targets.geoms:
        return dict.fromkeys(sensors, -1.0)
    markers = [model.marker("site", model.mujoco.sensor_objid[k]) for k in sensors]
    origin, table = motion.frames.origins[markers[0].link], targets.table()
    places: K.Records[Placed] = K.Records(len(table))
    for _, placed in placed_geoms(model, targets.geoms, state, motion.frames, origin, Transform()):
        places.append(placed)
    links = list(dict.fromkeys(marker.link for marker in markers))
    poses = K.Table([(motion.frames.origins[link] - origin, motion.frames.poses[link]) for link in links])

    def cast(mount: tuple[Scalar, Scalar, Vec3, Vec3]) -> Scalar:
        (link, row, start, way), best = mount, K.Var(math.inf)
        shift, pose = poses[row]
        start, way = pose.apply(start) + shift, pose.rotation.apply(way)
        for k in places.indices():
            ray = Ray(start, way, 0.0, best.value)
            with K.when((table[k].link != link) & in_reach(places[k], ray)):
                for shape in targets.kinds_of(table[k]):
                    best.value = hit_on(shape, table[k], places[k], state.shared, ray).distance
        return K.where(best.value < math.inf, best.value, -1.0)

    mounts = [(link, links.index(link), offset.position, offset.rotation.z) for link, offset, _ in markers]
    return dict(zip(sensors, K.looped(cast, mounts), strict=True))

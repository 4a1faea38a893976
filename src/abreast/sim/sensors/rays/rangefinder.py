"""MJCF's own <rangefinder>, which is read inside the step, with a world in each lane."""

import math

import abreast.kernel as K
from abreast.geometry.rays import Ray
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import State
from abreast.sim.sensors.rays.placing import placed_geoms
from abreast.sim.sensors.rays.targets import Placed, hit_on, in_reach


def ranges(mechanism: Mechanism, state: State, motion: Motion) -> dict[int, Scalar]:
    """By sensor: the distance along its site's z to anything but its own link, or −1."""
    targets, sensors = mechanism.range_targets(K.lanes()), mechanism.rangefinders
    if not targets.geoms:
        return dict.fromkeys(sensors, -1.0)
    markers = [mechanism.marker("site", mechanism.mujoco.sensor_objid[k]) for k in sensors]
    origin, table = motion.frames.origins[markers[0].link], targets.table()
    places: K.Records[Placed] = K.Records(len(table))
    for _, placed in placed_geoms(mechanism, targets.geoms, state, motion.frames, origin, Transform()):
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
                    best.value = hit_on(shape, table[k], places[k], state.store, ray).distance
        return K.where(best.value < math.inf, best.value, -1.0)

    mounts = [(link, links.index(link), offset.position, offset.rotation.z) for link, offset, _ in markers]
    return dict(zip(sensors, K.looped(cast, mounts), strict=True))

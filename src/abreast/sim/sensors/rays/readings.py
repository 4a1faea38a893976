"""Turns a ray's nearest hit into a sensor's outputs, with the sensor's noise and dropout."""

import abreast.kernel as K
from abreast.geometry.rays import Ray
from abreast.geometry.vector import Vec3, choose
from abreast.kernel import Condition, Scalar
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.rays.targets import RayTarget

_TOWARDS_LIGHT = Vec3(0.36, 0.48, 0.8)  # a unit vector in the world's axes
_AMBIENT = 0.45  # the brightness of a surface that faces away from the light
_SKY_COLOUR = Vec3(0.7, 0.8, 0.92)


def ray_reading(
    sensor: RaySensor, ray: Ray, has_hit: Condition, target: RayTarget | None, normal: Vec3, random: K.Random
) -> dict[str, Scalar | Vec3]:
    """Return every output that a ray can have, by name. The compiler drops those that the sensor does not store.

    Args:
        sensor: gives the range, the noise and the dropout.
        ray: is in the sensor's frame, and its `far` has been shortened to the nearest hit.
        has_hit: is false if the ray hit nothing within the sensor's range.
        target: is the geom that was hit, or None if the sensor can see no geom at all.
        normal: is the unit normal at the hit in the world's axes, or zero without a hit.
        random: is this ray's stream of random numbers.
    """
    distance = ray.far
    if sensor.noise or sensor.relative_noise:
        noisy = random.normal(distance, sensor.noise + sensor.relative_noise * distance)
        distance = K.where(has_hit, K.clip(noisy, sensor.near, sensor.far), distance)
    kept = random.uniform() >= sensor.dropout if sensor.dropout else True
    brightness = _AMBIENT + (1.0 - _AMBIENT) * K.clip(normal.dot(_TOWARDS_LIGHT), 0.0)  # Lambert's law
    return {
        "distance": K.where(kept, distance, 0.0),
        "depth": K.where(kept, K.where(has_hit, distance * ray.direction.x, distance), 0.0),  # A camera looks along x.
        "height": K.where(kept, distance - ray.origin.z, 0.0),
        "geom": K.where(has_hit & kept, -1 if target is None else target.geom, -1),
        "normal": choose(kept, normal, Vec3()),
        "rgb": _SKY_COLOUR if target is None else choose(has_hit, target.colour * brightness, _SKY_COLOUR),
    }

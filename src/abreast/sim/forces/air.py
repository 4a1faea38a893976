"""Wind, and what the air does to multirotors. docs/vehicles.md has the equations."""

import math
from collections.abc import Iterator, Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.robots.rotors import ThrustCurve
from abreast.sim.fleet import Airframe
from abreast.sim.rigid.mechanism import Marker, Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import Parameters

_LOWEST = 0.038 / 0.0231  # rotor radii above the floor, below which ground effect grows no more
_WAKE_SPREAD, _WAKE_WAIST, _WAKE_CORE, _WAKE_ONSET = 0.16, 0.11 / 0.0231, 2.0, 4.0  # a slope, then rotor radii


def wind_at(parameters: Parameters, time: Scalar) -> Vec3:
    """A gust blends from one normal draw to the next, with a constant variance and no state. `time` is a float64."""
    wind = Vec3(*parameters("wind"))
    if not parameters.varies("gust"):
        return wind
    *deviations, seconds, seed = parameters("gust")
    periods = time / K.clip(seconds, 1e-3).astype(K.float64)
    count = K.floor(periods)
    share = (periods - count).astype(K.real())
    later, earlier = K.sincos(0.5 * math.pi * share * share * (3.0 - 2.0 * share))
    first, second = (K.Random(seed.astype(K.int32), 0, count.astype(K.int32) + k) for k in (0, 1))
    return wind + Vec3(*(own * (earlier * first.normal() + later * second.normal()) for own in deviations))


def air_wrenches(
    mechanism: Mechanism,
    parameters: Parameters,
    motion: Motion,
    wind: Vec3,
    act: Sequence[Scalar],
    rates: Sequence[Scalar],
    thrusts: Sequence[Scalar],
) -> tuple[dict[int, Spatial], Iterator[tuple[int, Spatial]]]:
    """Those in the frame of each airframe's link, and the downwash on it in the world's axes.

    `thrusts` are by actuator, in still air; `act` and its `rates` hold the speeds.
    """
    wrenches, pushes = {}, {}
    for airframe in mechanism.fleet.airframes:
        marker = mechanism.marker("link", airframe.link)
        velocity, spin = motion.velocity(marker, "local")
        airspeed = velocity - motion.pose(marker).rotation.apply_transposed(wind)
        drag = Vec3(*parameters("airframe_drag", airframe.number)) * airspeed.norm()
        total, momentum = Spatial(), Vec3()
        for number, actuator, site, rotor in airframe.rotors:
            place, mount = int(mechanism.mujoco.actuator_actadr[actuator]), mechanism.marker("site", site)
            speed, axis = act[place], mount.offset.rotation.z
            thrust = thrusts[actuator] * _ground_gain(mechanism, airframe, motion, mount, rotor.radius)
            torque = ThrustCurve(*parameters("rotor_torque", number))(speed) + rotor.inertia * rates[place]
            total += Spatial.along(axis, mount.offset.position) * thrust + Spatial(axis * (-rotor.spin * torque))
            momentum += axis * (rotor.spin * rotor.inertia * speed)
            drag += Vec3(*parameters("rotor_drag", number)) * abs(speed)
        force = total.linear - Vec3(*(own * speed for own, speed in zip(drag, airspeed, strict=True)))
        wrenches[airframe.link] = Spatial(total.angular.plus_cross(momentum, spin), force)
        pushes[airframe.link] = total.linear
    return wrenches, _downwashes(mechanism, motion, pushes)


def _downwashes(mechanism: Mechanism, motion: Motion, thrusts: dict[int, Vec3]) -> Iterator[tuple[int, Spatial]]:
    airframes, wakes = mechanism.fleet.airframes, []
    if len(airframes) < 2 or not any(airframe.constants.downwash for airframe in airframes):
        return
    for _, link, rotors, constants in airframes:
        position, axes = motion.pose(mechanism.marker("link", link))
        radius = math.sqrt(sum(own.constants.radius**2 for own in rotors) / 4)
        wakes.append((position, K.clip(axes.apply(thrusts[link]).z, 0.0), radius, constants.downwash))
    table = K.Table(wakes)
    for airframe, press in zip(airframes, K.looped(lambda own: _downwash(own[0], own[2], table), wakes), strict=True):
        yield airframe.link, motion.push(mechanism.marker("link", airframe.link), Vec3(z=-press))


def _ground_gain(mechanism: Mechanism, airframe: Airframe, motion: Motion, mount: Marker, radius: float) -> Scalar:
    if mechanism.floor is None or not airframe.constants.ground_effect:
        return 1.0
    position, axes = motion.pose(mount)
    height = K.clip(position.z - mechanism.floor, _LOWEST * radius)
    return 1.0 + K.clip(axes.z.z, 0.0) * (airframe.constants.ground_effect * radius**2 / 16) / (height * height)


def _downwash(position: Vec3, own_radius: Scalar, wakes: K.Table[tuple[Vec3, Scalar, float, float]]) -> Scalar:
    """A radius here is that of four rotors with the same area."""
    total = K.Var(0.0)
    for source, lift, radius, reach in wakes:
        x, y, depth = source - position
        depth = K.clip(depth, 0.0)
        width = K.clip(_WAKE_SPREAD * depth - _WAKE_WAIST * radius, _WAKE_CORE * radius)
        strength = K.clip(reach / K.clip(depth, 1e-9), high=1.0) ** 2 * K.clip(depth / (_WAKE_ONSET * radius), high=1.0)
        caught = K.clip(own_radius / radius, high=1.0) ** 2
        total.value += lift * strength * caught * K.exp(-0.5 * (x * x + y * y) / (width * width))
    return total.value

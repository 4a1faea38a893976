"""Every force that MuJoCo's model lacks: the air's on rotors, an orbit's, and the tyres' sideways grip."""

from collections.abc import Iterator, Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, X, Z
from abreast.kernel import Scalar
from abreast.sim.actuators.actuation import Actuation
from abreast.sim.forces.air import air_wrenches
from abreast.sim.rigid.dynamics import local_inertias
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.state import Parameters


def vehicle_wrenches(
    mechanism: Mechanism,
    parameters: Parameters,
    motion: Motion,
    wind: Vec3,
    act: Sequence[Scalar],
    actuation: Actuation,
) -> tuple[dict[int, Spatial], list[tuple[int, Spatial]]]:
    """Those that are in their links' own frames, and those in the world's axes."""
    air, downwashes = air_wrenches(mechanism, parameters, motion, wind, act, actuation.act_rates, actuation.forces)
    return air, [*downwashes, *_in_orbit(mechanism, parameters, motion), *_grip(mechanism, motion)]


def _in_orbit(mechanism: Mechanism, parameters: Parameters, motion: Motion) -> Iterator[tuple[int, Spatial]]:
    """The Clohessy-Wiltshire accelerations, summed over each body's mass."""
    n, frames = mechanism.fleet.mean_motion, motion.frames
    for link, local in local_inertias(mechanism, parameters).items() if n else ():
        mass, centre, inertia = local.moved(frames.poses[link])
        place, velocity = frames.origins[link] + centre, motion.velocities[link].at(centre)
        force = Vec3(3 * n * n * place.x + 2 * n * velocity.y, -2 * n * velocity.x, -n * n * place.z) * mass
        turn, spin = Z * n, motion.velocities[link].angular
        torque = X.cross(inertia.x) * (3 * n * n) - inertia.apply(turn.cross(spin))
        torque = torque - turn.cross(inertia.apply(spin + turn)) - spin.cross(inertia.apply(turn))
        yield link, Spatial.along(force, centre) + Spatial(torque)


def _grip(mechanism: Mechanism, motion: Motion) -> Iterator[tuple[int, Spatial]]:
    """What would end the sideways slip within this step, as far as friction allows."""
    for link, _, drive in mechanism.fleet.drives:
        marker, most = mechanism.marker("link", link), 9.81 * drive.friction
        linear, angular = motion.velocity(marker, "local")
        needed = K.clip(angular.z * linear.x - linear.y / mechanism.timestep, -most, most)
        yield link, motion.push(marker, motion.pose(marker).rotation.y * (needed * mechanism.fleet.carried_mass(link)))

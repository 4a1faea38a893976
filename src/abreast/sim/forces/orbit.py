"""The forces on bodies in the rotating frame of a circular orbit."""

from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3, X, Z
from abreast.sim.rigid.components.base import ComponentView, Force
from abreast.sim.rigid.components.loads import AppliedLoads
from abreast.sim.rigid.inertia import local_inertias


class OrbitalForces(Force):
    """The Clohessy-Wiltshire accelerations, summed over each body's mass.

    x points away from the planet and z along the orbit's normal. `mean_motion` is the orbit's angular rate in rad/s.
    """

    def __init__(self, mean_motion: float) -> None:
        self._mean_motion = mean_motion

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        n = self._mean_motion
        if not n:
            return
        frames = view.motion.frames
        frame_spin = Z * n
        for link, body in local_inertias(view.model, view.model_parameters).items():
            mass, centre, inertia = body.moved(frames.poses[link])
            position = frames.origins[link] + centre
            velocity = view.motion.velocities[link].at(centre)
            spin = view.motion.velocities[link].angular
            force = Vec3(3 * n * n * position.x + 2 * n * velocity.y, -2 * n * velocity.x, -n * n * position.z) * mass
            # The gravity gradient's torque, and then the terms that the frame's turning adds to Euler's equation.
            torque = X.cross(inertia.x) * (3 * n * n) - inertia.apply(frame_spin.cross(spin))
            torque = torque - frame_spin.cross(inertia.apply(spin + frame_spin)) - spin.cross(inertia.apply(frame_spin))
            loads.wrenches.append((link, Spatial.along(force, centre) + Spatial(torque)))

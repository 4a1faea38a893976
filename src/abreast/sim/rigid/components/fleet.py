"""The vehicles in a model: its multirotors, wheeled robots and spacecraft, with the constants that MuJoCo lacks."""

from typing import NamedTuple

import mujoco

from abreast.errors import AbreastError
from abreast.geometry.vector import Vec3
from abreast.model.robots import extensions as ext
from abreast.model.robots.rotors import ThrustCurve
from abreast.sim.mjcf_names import element_label, enum_name
from abreast.sim.rigid.model import RigidModel


class MountedRotor(NamedTuple):
    """A rotor: an actuator on a site, whose activation is the rotor's speed in rad/s."""

    number: int  # its row in the rotors' parameters
    actuator: int
    site: int
    constants: ext.RotorConstants

    @property
    def thrust(self) -> ThrustCurve:
        return ThrustCurve(self.constants.thrust_linear, self.constants.thrust_quadratic)

    @property
    def torque(self) -> ThrustCurve:
        return ThrustCurve(self.constants.torque_linear, self.constants.torque_quadratic)

    @property
    def drag(self) -> Vec3:
        return Vec3(self.constants.drag_x, self.constants.drag_y, self.constants.drag_z)


class Airframe(NamedTuple):
    """A link that carries rotors."""

    number: int  # its row in the parameter `airframe_drag`
    link: int
    rotors: list[MountedRotor]
    constants: ext.AirframeConstants

    @property
    def drag(self) -> Vec3:
        return Vec3(self.constants.drag_x, self.constants.drag_y, self.constants.drag_z)


class WheeledBase(NamedTuple):
    """A link on two driven wheels."""

    link: int
    wheels: list[int]  # the left actuator and the right
    constants: ext.DriveConstants


class Fleet:
    """Finds and checks the vehicles of a model.

    Attributes:
        rotors, switches, flywheels: the actuators of each special kind, by their indices.
        mean_motion: the angular rate of the orbit whose frame the world is, in rad/s, or zero.
    """

    def __init__(self, model: RigidModel) -> None:
        self._model = model
        mj = model.mujoco
        self.rotors = {
            k: MountedRotor(number, k, int(mj.actuator_trnid[k, 0]), constants)
            for number, (k, constants) in enumerate(ext.extensions(mj, ext.RotorConstants).items())
        }
        self.airframes = [
            Airframe(number, link, [self.rotors[k] for k in self._site_actuators(link) if k in self.rotors], constants)
            for number, (link, constants) in enumerate(ext.extensions(mj, ext.AirframeConstants).items())
        ]
        self.drives = [
            WheeledBase(link, self._site_actuators(link)[:2], constants)
            for link, constants in ext.extensions(mj, ext.DriveConstants).items()
        ]
        self.switches = ext.extensions(mj, ext.SwitchConstants)
        self.flywheels = ext.extensions(mj, ext.FlywheelConstants)
        mean_motions = {orbit.mean_motion for orbit in ext.extensions(mj, ext.OrbitConstants).values()}
        if len(mean_motions) > 1:
            raise AbreastError(
                f"One world is one orbit's frame, so give its spacecraft one mean_motion, not {mean_motions}."
            )
        self.mean_motion = mean_motions.pop() if mean_motions else 0.0
        self._check_actuators()

    def _check_actuators(self) -> None:
        mj = self._model.mujoco
        mounted = {rotor.actuator for airframe in self.airframes for rotor in airframe.rotors}
        for k in self.rotors:
            if k not in mounted or mj.actuator_actadr[k] < 0:
                name = element_label(mj, "actuator", k)
                raise AbreastError(f"The rotor {name} needs an activation, and a site on an airframe.")
        for drive in self.drives:
            if len(drive.wheels) != 2:
                name = element_label(mj, "body", drive.link)
                raise AbreastError(f"The wheeled {name} needs an actuator on each of two sites.")

    def _site_actuators(self, link: int) -> list[int]:
        mj = self._model.mujoco
        at_sites = (k for k, kind in enumerate(mj.actuator_trntype) if enum_name(mujoco.mjtTrn, kind) == "site")
        return [k for k in at_sites if mj.site_bodyid[mj.actuator_trnid[k, 0]] == link]

    def carried_mass(self, link: int) -> float:
        """Return the mass of the whole robot that a link is part of, in kg."""
        tree = self._model.tree
        while tree.weld_roots[tree.links[link].parent]:
            link = tree.links[link].parent
        return float(self._model.mujoco.body_subtreemass[link])

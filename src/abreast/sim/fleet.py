"""The vehicles in a model, as the step and the controllers need them."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.robots import extensions as ext
from abreast.model.tree import Tree
from abreast.sim.rigid.unsupported import label, member

PARAMETERS = ("rotor_thrust", "rotor_torque", "rotor_lag", "rotor_drag", "airframe_drag")


class MountedRotor(NamedTuple):
    number: int  # its row in the parameters
    actuator: int
    site: int
    constants: ext.RotorConstants


class Airframe(NamedTuple):
    number: int
    link: int
    rotors: list[MountedRotor]
    constants: ext.AirframeConstants


class Drive(NamedTuple):
    link: int
    wheels: list[int]  # the actuators: left, right
    constants: ext.DriveConstants


class Fleet:
    def __init__(self, mj: Any, tree: Tree) -> None:
        self._mj, self._tree = mj, tree
        self.rotors = {
            k: MountedRotor(number, k, int(mj.actuator_trnid[k, 0]), constants)
            for number, (k, constants) in enumerate(ext.extensions(mj, ext.RotorConstants).items())
        }
        self.airframes = [
            Airframe(number, link, [self.rotors[k] for k in self._on(link) if k in self.rotors], constants)
            for number, (link, constants) in enumerate(ext.extensions(mj, ext.AirframeConstants).items())
        ]
        self.drives = [
            Drive(link, self._on(link)[:2], own) for link, own in ext.extensions(mj, ext.DriveConstants).items()
        ]
        self.switches, self.flywheels = (
            ext.extensions(mj, ext.SwitchConstants),
            ext.extensions(mj, ext.FlywheelConstants),
        )
        motions = {own.mean_motion for own in ext.extensions(mj, ext.OrbitConstants).values()}
        if len(motions) > 1:
            raise AbreastError(
                f"One world is one orbit's frame, so give its spacecraft one mean_motion, not {motions}."
            )
        self.mean_motion = motions.pop() if motions else 0.0
        mounted = {rotor.actuator for airframe in self.airframes for rotor in airframe.rotors}
        for k in (k for k in self.rotors if k not in mounted or mj.actuator_actadr[k] < 0):
            raise AbreastError(f"The rotor {label(mj, 'actuator', k)} needs an activation, and a site on an airframe.")
        for drive in (drive for drive in self.drives if len(drive.wheels) != 2):
            raise AbreastError(f"The wheeled {label(mj, 'body', drive.link)} needs an actuator on each of two sites.")

    def _on(self, link: int) -> list[int]:
        mj = self._mj
        at_sites = (k for k, kind in enumerate(mj.actuator_trntype) if member(mujoco.mjtTrn, kind) == "site")
        return [k for k in at_sites if mj.site_bodyid[mj.actuator_trnid[k, 0]] == link]

    def nominal(self, name: str) -> np.ndarray:
        rotors = np.reshape([rotor.constants for rotor in self.rotors.values()], (-1, 10))
        return {
            "rotor_thrust": rotors[:, 3:5],
            "rotor_torque": rotors[:, 5:7],
            "rotor_drag": rotors[:, 7:],
            "rotor_lag": self._mj.actuator_dynprm[list(self.rotors), 0],
            "airframe_drag": np.reshape([airframe.constants[:3] for airframe in self.airframes], (-1, 3)),
        }[name]

    def carried_mass(self, link: int) -> float:
        """Of the whole robot that a link is part of."""
        while self._tree.carriers[self._tree.links[link].parent]:
            link = self._tree.links[link].parent
        return float(self._mj.body_subtreemass[link])

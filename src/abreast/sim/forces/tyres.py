"""The sideways grip of a wheeled robot's tyres."""

import abreast.kernel as K
from abreast.sim.rigid.components.base import ComponentView, Force
from abreast.sim.rigid.components.fleet import Fleet
from abreast.sim.rigid.components.loads import AppliedLoads

_GRAVITY = 9.81


class TyreGrip(Force):
    """Applies the force that would end each robot's sideways slip within this step, as far as friction allows."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        motion = view.motion
        for link, _, constants in self._fleet.drives:
            marker = view.model.marker("link", link)
            limit = _GRAVITY * constants.friction
            linear, angular = motion.velocity(marker, "local")
            acceleration = K.clip(angular.z * linear.x - linear.y / view.timestep, -limit, limit)
            force = motion.pose(marker).rotation.y * (acceleration * self._fleet.carried_mass(link))
            loads.wrenches.append((link, motion.wrench_at(marker, force)))

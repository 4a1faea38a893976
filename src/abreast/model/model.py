"""The one immutable description of a robot, or of a scene with several."""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any

from abreast.model.description import Description
from abreast.model.options import Options
from abreast.model.to_mujoco import actuated_joints, build_mujoco
from abreast.model.tree import Tree


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `ab.load`. Links, joints and actuators are in MuJoCo's order; link 0 is the world."""

    name: str
    tree: Tree
    _source: Any  # a URDF's description, or a MuJoCo model that nothing else holds
    _options: Options = field(default_factory=Options)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, nq={self.nq}, nv={self.nv}, nu={self.nu})"

    @property
    def nq(self) -> int:
        return self.tree.nq

    @property
    def nv(self) -> int:
        return self.tree.nv

    @property
    def nu(self) -> int:
        return len(self.actuator_names) if isinstance(self._source, Description) else self._source.nu

    @property
    def link_names(self) -> tuple[str, ...]:
        return tuple(link.name for link in self.tree.links)

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(placed.joint.name for placed in self.tree.joints)

    @property
    def actuator_names(self) -> tuple[str, ...]:
        if isinstance(self._source, Description):
            return tuple(joint.name for joint in actuated_joints(self.tree, self._options))
        return tuple(self._source.actuator(k).name or f"actuator{k}" for k in range(self._source.nactuator))

    @property
    def timestep(self) -> float:
        return float(self._mujoco.opt.timestep)

    def to_mujoco(self) -> Any:
        """A new `mujoco.MjModel` with the same physics."""
        return copy.copy(self._mujoco)

    @functools.cached_property
    def _mujoco(self) -> Any:
        # Built late: a URDF with faulty inertias or missing meshes still has its kinematics.
        return build_mujoco(self._source, self._options) if isinstance(self._source, Description) else self._source

"""What a `Model` is made from. Each part is worked out when it is first needed, so that a URDF with faulty inertias
or missing meshes still has its kinematics."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import mujoco

from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.model.description import Body, Description, Semantics, Shape
from abreast.model.io.from_mujoco import bodies_of, semantics_of, tree_of
from abreast.model.io.mjcf import compile_spec
from abreast.model.io.pickling import PickledSpec
from abreast.model.io.to_mujoco import actuated_joints, build_spec
from abreast.model.linkages import Linkage, linkages_of
from abreast.model.options import Options
from abreast.model.tree import Tree


class Source(ABC):
    name: str
    tree: Tree
    semantics: Semantics
    actuator_names: tuple[str, ...]
    nu: int
    linkages: tuple[Linkage, ...] = ()
    gravity = Vec3(0.0, 0.0, -9.81)  # known without compiling, which a URDF may not survive

    @abstractmethod
    def bodies(self) -> tuple[Body, ...]:
        """By link."""

    @abstractmethod
    def spec(self, carried: bool = False) -> Any:
        """A new `mujoco.MjSpec`. If it is to be `carried` by another robot, what is fixed to its world has mass too."""

    @functools.cached_property
    def compiled(self) -> Any:
        """A `mujoco.MjModel` that must not be changed."""
        return compile_spec(self.spec(), self.name)


class UrdfSource(Source):
    def __init__(self, robot: Description, options: Options) -> None:
        self._robot, self._options = robot, options
        self.name, self.tree, self.semantics = robot.name, robot.tree, robot.semantics
        self.actuator_names = tuple(joint.name for joint in actuated_joints(robot.tree, options))
        self.nu = len(self.actuator_names)

    def bodies(self) -> tuple[Body, ...]:
        world, *links = self._robot.bodies
        floor = (Shape("plane", (), Pose()),) if self._options.floor else ()
        return Body(world.inertia, world.collisions + floor, world.visuals + floor, world.place), *links

    def spec(self, carried: bool = False) -> Any:
        return build_spec(self._robot, self._options, carried)


class MujocoSource(Source):
    """`looks` lends its visual shapes to a model with the same links."""

    def __init__(self, compiled: Any, spec: Any = None, looks: Source | None = None) -> None:
        self.compiled, self._spec, self._looks = compiled, spec, looks
        self.name = compiled.names[: compiled.names.index(0)].decode(errors="replace")
        self.tree, self.nu = tree_of(compiled), compiled.nu
        self.semantics, self.linkages = semantics_of(compiled, self.tree), linkages_of(compiled, self.tree)
        self.actuator_names = tuple(compiled.actuator(k).name or f"actuator{k}" for k in range(compiled.nactuator))
        weightless = compiled.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
        self.gravity = Vec3() if weightless else Vec3(*compiled.opt.gravity.tolist())

    def bodies(self) -> tuple[Body, ...]:
        own = bodies_of(self.compiled)
        if self._looks is None:
            return own
        lent = self._looks.bodies()[1:]
        return own[0], *(
            Body(body.inertia, body.collisions, other.visuals, other.place)
            for body, other in zip(own[1:], lent, strict=True)
        )

    def spec(self, carried: bool = False) -> Any:
        if self._spec is None:
            raise AbreastError("A compiled MjModel cannot be changed. Load its file, or its mujoco.MjSpec, instead.")
        if isinstance(self._spec, PickledSpec):  # Only now does it need its mesh files.
            self._spec = self._spec.restored(self.compiled, self.name)
        return self._spec.copy()

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self._spec, mujoco.MjSpec):
            return vars(self)
        return vars(self) | {"_spec": PickledSpec.of(self._spec, self.compiled)}

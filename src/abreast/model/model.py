"""The one immutable description of a robot, or of a scene with several."""

import copy
import functools
import itertools
import warnings
from dataclasses import dataclass
from typing import Any

from abreast.errors import AbreastError, AbreastWarning
from abreast.geometry.pose import Pose
from abreast.model.description import Body, Description, Semantics
from abreast.model.options import Options
from abreast.model.robots.extensions import extended_kinds
from abreast.model.scenes import objects
from abreast.model.scenes.attach import Attached
from abreast.model.source import Source, UrdfSource
from abreast.model.tree import Link, Tree


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `ab.load`. Links, joints and actuators are in MuJoCo's order; link 0 is the world."""

    source: Source

    def __repr__(self) -> str:
        return f"Model({self.name!r}, nq={self.nq}, nv={self.nv}, nu={self.nu})"

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def tree(self) -> Tree:
        return self.source.tree

    @property
    def semantics(self) -> Semantics:
        return self.source.semantics

    @functools.cached_property
    def bodies(self) -> tuple[Body, ...]:
        """Each link's inertia and shapes."""
        return self.source.bodies()

    @property
    def nq(self) -> int:
        return self.tree.nq

    @property
    def nv(self) -> int:
        return self.tree.nv

    @property
    def nu(self) -> int:
        return self.source.nu

    @property
    def link_names(self) -> tuple[str, ...]:
        return tuple(link.name for link in self.tree.links)

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(placed.joint.name for placed in self.tree.joints)

    @property
    def actuator_names(self) -> tuple[str, ...]:
        return self.source.actuator_names

    @property
    def timestep(self) -> float:
        return float(self.source.compiled.opt.timestep)

    def to_mujoco(self) -> Any:
        """A new `mujoco.MjModel` with the same physics. It warns of a vehicle's forces that MuJoCo does not model."""
        if kinds := extended_kinds(self.source.compiled):
            message = f"MuJoCo ignores the {', '.join(sorted(kinds))} constants of {self.name!r}. See docs/vehicles.md."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        return copy.copy(self.source.compiled)

    def attach(self, other: "Model", link: str, pose: Pose | None = None, prefix: str = "") -> "Model":
        """A new model, with the world frame of `other` fixed at `pose` in the frame of a link or site.

        Args:
            prefix: goes before each of the other's names.
        """
        if not isinstance(other, Model) or not isinstance(prefix, str):
            raise AbreastError("attach() takes a Model from ab.load(), and a string as its prefix.")
        site = self.tree.frame(link)
        return Model(Attached(self.source, other.source, site.link, site.pose @ Pose.single("pose", pose), prefix))

    def with_robot(self, other: "Model", pose: Pose | None = None, prefix: str = "") -> "Model":
        """A new model, with another robot beside this one. Its world frame is at `pose`, and it may float."""
        if not isinstance(other, Model) or not isinstance(prefix, str):
            raise AbreastError("with_robot() takes a Model from ab.load(), and a string as its prefix.")
        return Model(Attached(self.source, other.source, 0, Pose.single("pose", pose), prefix, beside=True))

    def with_object(
        self,
        shape: Any,
        motion: str = "free",
        mass: float | None = None,
        friction: Any = None,
        rgba: Any = (0.9, 0.55, 0.2),
        solref: Any = None,
    ) -> "Model":
        """A new model, with an `ab.Box`, `Sphere`, `Cylinder`, `Capsule` or `Mesh` at that shape's pose.

        Args:
            motion: "free", "fixed", or "mocap" for one that you move.
            mass: by default, that of as much water.
            friction: for sliding; or for sliding, spinning and perhaps rolling. It overrides the other geom's.
            solref: MuJoCo's time constant and damping ratio of its contacts. With `friction`, it overrides too.
        """
        if getattr(shape, "kind", None) not in ("box", "sphere", "cylinder", "capsule", "mesh"):
            raise AbreastError(f"with_object() takes an ab.Box, Sphere, Cylinder, Capsule or Mesh, not {shape!r}.")
        numbered = (f"{shape.kind}{number}" for number in itertools.count())
        name = shape.name or next(name for name in numbered if name not in self.link_names)
        return self.with_robot(Model(objects.one_object(shape, name, motion, mass, friction, rgba, solref)), shape.pose)

    def with_terrain(
        self,
        heights: Any,
        size: Any,
        pose: Pose | None = None,
        name: str = "terrain",
        friction: Any = None,
        rgba: Any = objects.EARTH,
    ) -> "Model":
        """A new model, with a height field. Rows of `heights` go along y, and `size` is its lengths along x and y."""
        return self.with_robot(Model(objects.terrain(heights, size, str(name), friction, rgba)), pose)

    def with_frame(self, name: str, link: str, pose: Pose | None = None) -> "Model":
        """A new model with one more link, which has no mass or shape: a tool's tip, or a camera's frame."""
        if (
            not isinstance(name, str)
            or not name
            or name in (*self.link_names, *(site.name for site in self.tree.sites))
        ):
            raise AbreastError(f"A frame needs a name that no link or site has, not {name!r}.")
        frame = Description(name, Tree((Link("world", 0), Link(name, 0))), (Body(), Body()))
        return self.attach(Model(UrdfSource(frame, Options())), link, pose)


def empty_model(floor: bool = True, timestep: float = 0.002) -> Model:
    """A scene to add robots and objects to."""
    return Model(objects.nothing(floor, timestep))


def require_model(user: str, model: object) -> Model:
    if not isinstance(model, Model):
        raise AbreastError(f"{user} takes a Model, not {type(model).__name__}. Pass it what ab.load(...) returns.")
    return model

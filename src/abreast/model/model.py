"""`ab.Model`, the immutable description of a robot, or of a scene with several."""

import copy
import functools
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
from numpy.typing import ArrayLike

from abreast.arrays import positive_number
from abreast.errors import AbreastError, AbreastWarning
from abreast.geometry.pose import Pose
from abreast.model.description import Body, Description, Semantics
from abreast.model.kinematics.tree import KinematicTree, Link
from abreast.model.options import LoadOptions
from abreast.model.robots.extensions import extended_kinds
from abreast.model.scenes import objects
from abreast.model.scenes.attach import AttachedSource
from abreast.model.scenes.object_sets import object_set_source
from abreast.model.scenes.with_base import BaseSource
from abreast.model.source import Source, UrdfSource


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A robot or a scene, as `ab.load` returns it. It is immutable, so its methods return new models.

    Links, joints and actuators are in MuJoCo's order, and link 0 is the world.
    """

    source: Source

    def __repr__(self) -> str:
        return f"Model({self.name!r}, nq={self.nq}, nv={self.nv}, nu={self.nu})"

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def tree(self) -> KinematicTree:
        return self.source.tree

    @property
    def semantics(self) -> Semantics:
        return self.source.semantics

    @functools.cached_property
    def bodies(self) -> tuple[Body, ...]:
        """Each link's inertia and shapes, by link index."""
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
        return tuple(indexed.joint.name for indexed in self.tree.joints)

    @property
    def actuator_names(self) -> tuple[str, ...]:
        return self.source.actuator_names

    @property
    def timestep(self) -> float:
        return float(self.source.compiled.opt.timestep)

    def to_mujoco(self) -> mujoco.MjModel:
        """Return a new `mujoco.MjModel` with the same physics. It warns of vehicle forces that MuJoCo lacks."""
        if kinds := extended_kinds(self.source.compiled):
            message = f"MuJoCo ignores the {', '.join(sorted(kinds))} constants of {self.name!r}. See docs/vehicles.md."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        return copy.copy(self.source.compiled)

    def attach(self, other: "Model", link: str, pose: Pose | None = None, prefix: str = "") -> "Model":
        """Return a new model, with the world frame of `other` fixed at `pose` in the frame of a link or site.

        Args:
            prefix: The text to put before each name in `other`.
        """
        if not isinstance(other, Model) or not isinstance(prefix, str):
            raise AbreastError("attach() takes a Model from ab.load(), and a string as its prefix.")
        site = self.tree.frame(link)
        return Model(
            AttachedSource(self.source, other.source, site.link, site.pose @ Pose.single("pose", pose), prefix)
        )

    def with_robot(self, other: "Model", pose: Pose | None = None, prefix: str = "") -> "Model":
        """Return a new model, with another robot whose world frame is at `pose`. That robot may have a free joint."""
        if not isinstance(other, Model) or not isinstance(prefix, str):
            raise AbreastError("with_robot() takes a Model from ab.load(), and a string as its prefix.")
        return Model(AttachedSource(self.source, other.source, 0, Pose.single("pose", pose), prefix, beside=True))

    def with_object(
        self,
        shape: Any,
        motion: str = "free",
        mass: float | None = None,
        friction: ArrayLike | None = None,
        rgba: ArrayLike = (0.9, 0.55, 0.2),
        solref: ArrayLike | None = None,
        decompose: bool | float = True,
    ) -> "Model":
        """Return a new model, with an `ab.Box`, `Sphere`, `Cylinder`, `Capsule` or `Mesh` at that shape's pose.

        Args:
            motion: "free", "fixed", or "mocap" for an object that you move yourself.
            mass: The mass in kg. By default, the object has the density of water.
            friction: The sliding coefficient, and optionally the torsional and rolling ones. They override those of
                the geom that the object touches.
            solref: MuJoCo's time constant and damping ratio for its contacts. If `friction` is given, these override
                the other geom's too.
            decompose: A mesh collides as itself, through convex pieces. Give False for its convex hull, or the
                distance in metres by which the pieces may stand off its surface.
        """
        _require_shape("with_object", shape)
        numbered_names = (f"{shape.kind}{number}" for number in itertools.count())
        name = shape.name or next(name for name in numbered_names if name not in self.link_names)
        properties = objects.ObjectProperties(friction, rgba, solref, decompose)
        return self.with_robot(Model(objects.object_source(shape, name, motion, mass, properties)), shape.pose)

    def with_object_set(
        self,
        shapes: Sequence[Any],
        name: str,
        pose: Pose | None = None,
        motion: str = "free",
        mass: ArrayLike | None = None,
        friction: ArrayLike | None = None,
        rgba: ArrayLike = (0.9, 0.55, 0.2),
        solref: ArrayLike | None = None,
        decompose: bool | float = True,
    ) -> "Model":
        """Return a new model, with a link at `pose` that is one of `shapes` in each world, as `choose_object` says.

        A shape's own pose is in the link's frame. `mass` is one number, or one for each shape. The other arguments are
        those of `with_object`.
        """
        if not isinstance(shapes, Sequence) or not shapes or not isinstance(name, str) or not name:
            raise AbreastError("with_object_set() takes a list of one or more shapes, and a name for the set.")
        for shape in shapes:
            _require_shape("with_object_set", shape)
        properties = objects.ObjectProperties(friction, rgba, solref, decompose)
        return self.with_robot(Model(object_set_source(shapes, name, motion, mass, properties)), pose)

    def with_terrain(
        self,
        heights: ArrayLike,
        size: ArrayLike,
        pose: Pose | None = None,
        name: str = "terrain",
        friction: ArrayLike | None = None,
        rgba: ArrayLike = objects.TERRAIN_RGB,
    ) -> "Model":
        """Return a new model, with a height field in metres. Its rows go along y, and `size` is its x and y lengths."""
        return self.with_robot(Model(objects.terrain_source(heights, size, str(name), friction, rgba)), pose)

    def with_base(
        self,
        kind: str,
        link: str | None = None,
        feet: Sequence[str] = (),
        max_speed: float = 0.5,
        max_turn_rate: float = 1.0,
    ) -> "Model":
        """Return a new model whose base moves on the joints base_x, base_y, base_yaw and so on, which can be planned.

        Args:
            kind: "planar", "differential" for a planar base that cannot move sideways, or "floating".
            link: The robot's root link, if the model has several robots. It loses its free joint, if it has one.
            feet: The links that stand on the ground, for `Stance`.
            max_speed, max_turn_rate: In m/s along each axis, and in rad/s.
        """
        rates = positive_number("max_speed", max_speed), positive_number("max_turn_rate", max_turn_rate)
        return Model(BaseSource(self.source, kind, link, feet, *rates))

    def with_frame(self, name: str, link: str, pose: Pose | None = None) -> "Model":
        """Return a new model with one more link, which has no mass or shape, such as a tool's tip or a camera frame."""
        taken = (*self.link_names, *(site.name for site in self.tree.sites))
        if not isinstance(name, str) or not name or name in taken:
            raise AbreastError(f"A frame needs a name that no link or site has, not {name!r}.")
        frame = Description(name, KinematicTree((Link("world", 0), Link(name, 0))), (Body(), Body()))
        return self.attach(Model(UrdfSource(frame, LoadOptions())), link, pose)


def _require_shape(caller: str, shape: object) -> None:
    if getattr(shape, "kind", None) not in ("box", "sphere", "cylinder", "capsule", "mesh"):
        raise AbreastError(f"{caller}() takes an ab.Box, Sphere, Cylinder, Capsule or Mesh, not {shape!r}.")


def empty_model(floor: bool = True, timestep: float = 0.002, cone: str = "pyramidal", impratio: float = 1.0) -> Model:
    """Return an empty scene to add robots and objects to.

    Args:
        cone: The shape of the friction cones, "pyramidal" or "elliptic".
        impratio: How many times stiffer friction is than the normal force. With elliptic cones, 10 steadies a grasp.
    """
    return Model(objects.empty_source(floor, timestep, cone, impratio))


def require_model(caller: str, model: object) -> Model:
    """Return `model` if it is a `Model`. Otherwise raise an error that names the function `caller`."""
    if not isinstance(model, Model):
        raise AbreastError(f"{caller} takes a Model, not {type(model).__name__}. Pass it what ab.load(...) returns.")
    return model

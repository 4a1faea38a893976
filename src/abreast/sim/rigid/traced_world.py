"""One world of rigid bodies, as a task's terms and a controller's cost see it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import MassProperties, Spatial, Transform
from abreast.geometry.vector import Vec3, symmetric
from abreast.kernel import Scalar
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.vector import read_only
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.constraints.contact_forces import read_contacts
from abreast.sim.rigid.forward import ForwardResult
from abreast.sim.rigid.inertia import principal_frame
from abreast.sim.rigid.kinematics.motion import Motion, Velocity, present_motion
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.object_sets import CHOICES
from abreast.sim.state import Parameters, State, parameter_not_varied
from abreast.sim.world import DeclaresParameters, TracedWorld

_STEP_OUTPUTS = ("actuator_force", "sensordata", "geom_force")  # the fields that only an observed step writes
# What a parameter has a row for, by the first word of its name.
_ROW_KINDS = {"body": "link", "xfrc": "link", "jnt": "joint", "dof": "dof", "qfrc": "dof"} | {
    kind: kind for kind in ("geom", "actuator", "tendon", "pair", "eq")
}


def net_contact_force(state: State, rows: Sequence[int]) -> Vec3:
    """Return the sum of the last step's contact forces on some geoms, in the world's axes."""
    total = K.Var(Vec3())
    if rows:
        for row in K.Table(rows):
            total.value += Vec3(*state.geom_force[K.index(), row])
    return total.value


class RigidWorld(TracedWorld):
    """The members that `world` has when the physics is a `Model`'s.

    Attributes:
        qpos, qvel, ctrl, act, actuator_force: read-only `K.Vector`s. To change one, assign the whole of it.
    """

    def __init__(self, physics: DeclaresParameters, model: RigidModel, collision: CollisionModel, state: State) -> None:
        super().__init__(physics, state)
        self._model = model
        self._collision = collision
        self._cached_motion: tuple[object, Motion] | None = None  # with the traced block in which it is valid

    def _array(self, name: str) -> K.Array:
        self.reads_last_step |= name in _STEP_OUTPUTS
        return super()._array(name)

    def _writable(self, name: str) -> K.Array:
        if name != "ctrl":
            self._cached_motion = None
        return self._array(name)

    def param(self, name: str, *index: int | str) -> Any:
        """Return this world's value of a parameter, or of a part of it. The first index may be an element's name."""
        return super().param(name, *self._numbered(name, index))

    def set_param(self, name: str, index: int | str | tuple[int | str, ...], value: Any) -> None:
        """Set a part of a parameter that varies, for this and later episodes. The index is as in `param`."""
        super().set_param(name, self._numbered(name, index if isinstance(index, tuple) else (index,)), value)
        self._cached_motion = None

    def _numbered(self, parameter: str, index: tuple[Any, ...]) -> tuple[int, ...]:
        """Return an index into a parameter, with a number in place of the name of a link, geom, joint or the like."""
        if not index or not isinstance(index[0], str):
            return index
        if parameter not in self._physics.parameters:
            raise parameter_not_varied(parameter, self._physics.parameters)
        kind = _ROW_KINDS.get(parameter.partition("_")[0])
        if kind is None:
            raise AbreastError(f"The rows of {parameter} have no names. Give a number in place of {index[0]!r}.")
        return self._model.dof(index[0]) if kind == "dof" else self._model.find(index[0], kind)[1], *index[1:]

    def move(self, name: str, position: Sequence[Scalar], wxyz: Sequence[Scalar] = (1.0, 0.0, 0.0, 0.0)) -> None:
        """Put a mocap body or a free body at that pose. A free body keeps its velocity."""
        model = self._model
        if name in model.mocap_names:
            body = model.mocap_names.index(name)
            self.array("mocap_pos")[body] = position
            self.array("mocap_quat")[body] = wxyz
            return
        free = {model.tree.links[placed.link].name: placed for placed in model.tree.joints if placed.joint.nq == 7}
        if name not in free:
            raise unknown_name("mocap body or free body", name, [*model.mocap_names, *free])
        if (len(position), len(wxyz)) != (3, 4):
            raise AbreastError(
                f"move() takes a position of 3 numbers and a wxyz of 4, not {len(position)} and {len(wxyz)}."
            )
        for k, value in enumerate([*position, *wxyz], free[name].positions.start):
            self.array("qpos")[k] = value

    def choose_object(self, name: str, index: K.Integer) -> None:
        """Give this world the object with that index from a set. The choice lasts across resets."""
        column = self._model.object_sets.index(name)
        self.array(CHOICES)[column] = index

    def chosen_object(self, name: str) -> K.Integer:
        """Return the index of this world's object from a set."""
        column = self._model.object_sets.index(name)
        return self.array(CHOICES)[column]

    def pose(self, name: str) -> Transform:
        """Return the `position` and `rotation` of a link, site or geom, in the world."""
        return self._motion().pose(self._model.named_marker(name))

    def orientation(self, name: str) -> Quat:
        """Return the orientation of a link, site or geom, in the world."""
        return self._motion().orientation(self._model.named_marker(name))

    def velocity(self, name: str, frame: str = "world") -> Velocity:
        """Return the `linear` and `angular` velocity of a link, site or geom, in "world" or "local" axes."""
        return self._motion().velocity(self._model.named_marker(name), frame)

    def jacobian(self, name: str) -> K.Vector:
        """Return six rows with a column for each of `qvel`: a frame's linear velocity, and then its angular."""
        link, offset, _ = self._model.named_marker(name)
        columns = [{dof: 1.0} for dof in range(self._model.tree.nv)]
        return K.Vector(self._motion().frames.jacobian(link, Pose(offset.position), columns))

    def ground_height(self, x: Scalar, y: Scalar) -> Scalar:
        """Return the height of the highest level floor or terrain at (x, y). Where there is none, it is −∞."""
        model = self._model
        heights: list[Scalar] = [] if model.floor is None else [model.floor]
        for mounted in self._collision.mounted.values():
            pose = mounted.T_link_geom
            if (terrain := mounted.height_field) and not mounted.link and pose.rotation.z.z > 0.999:
                local = pose.inverse().apply(Vec3(x, y))
                heights.append(terrain.height(self._state.shared, local.x, local.y) + pose.position.z)
        return functools.reduce(K.maximum, heights) if heights else -math.inf

    def inertia(self, link: str) -> MassProperties:
        """Return one link's `mass`, `centre` of mass, and `rotational` inertia about that centre, in the world."""
        index = self._model.find(link, "link")[1]
        parameters = Parameters(self._model, self._state)
        mass = parameters("body_mass", index)
        principal = MassProperties(mass, Vec3(), symmetric(*parameters("body_inertia", index)))
        return principal.moved(self._motion().pose(principal_frame(parameters, index)))

    def contact_force(self, name: str) -> Vec3:
        """Return the net force on a link or geom in the last step, in the world's axes. After a reset it is zero."""
        self.reads_last_step = True
        return net_contact_force(self._state, self._collision.force_rows(name))

    def sensor(self, name: str) -> K.Vector:
        """Return the values of one of the file's sensors in the last step. After a reset they are zeros."""
        sensordata = self._array("sensordata")
        return read_only([sensordata[K.index(), column] for column in self._model.sensor_columns(name)])

    def _motion(self) -> Motion:
        """Return the forward kinematics, which the terms in one traced block share."""
        region = current().region
        if self._cached_motion is None or self._cached_motion[0] is not region:
            self._cached_motion = region, present_motion(self._model, self._state)
        return self._cached_motion[1]


class SolvedRigidWorld(RigidWorld):
    """The world that probes get: as the step last evaluated it, with the poses that MuJoCo leaves in `MjData`."""

    def __init__(
        self,
        physics: DeclaresParameters,
        model: RigidModel,
        collision: CollisionModel,
        state: State,
        result: ForwardResult,
    ) -> None:
        super().__init__(physics, model, collision, state)
        self._result = result

    def _motion(self) -> Motion:
        return self._result.motion

    @property
    def actuated_joint_forces(self) -> K.Vector:
        """The actuators' forces on the joints: MuJoCo's `qfrc_actuator`."""
        return read_only(list(self._result.smooth.actuation.joint_forces))

    def contact_wrenches(self, about: Vec3) -> list[Spatial]:
        """Return the contacts' wrench on each link: the torque about that point, and the force."""
        count = len(self._model.tree.links)
        if not self._collision.kinds:
            return [Spatial()] * count
        totals = [K.Scratch(count, fill=0.0) for _ in range(6)]
        geom_links = K.Table(self._model.mujoco.geom_bodyid[self._collision.geoms].tolist())
        for contact in read_contacts(self._result):
            force = contact.frame.apply(contact.force)
            links = [geom_links[row] for row in contact.geoms]
            torque = contact.frame.apply(contact.torque).plus_cross(contact.origin - about + contact.point, force)
            for link, sign in zip(links, (-1.0, 1.0), strict=True):
                for total, value in zip(totals, Spatial(torque, force).flat, strict=True):
                    total[link] += K.where(contact.exists, sign * value, 0.0)
        return [Spatial.of([total[link] for total in totals]) for link in range(count)]

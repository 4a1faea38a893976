"""One world, as a user's traced function sees it."""

import math
from collections.abc import Sequence
from typing import Any

import abreast.kernel as K
from abreast.errors import unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import MassProperties, Transform
from abreast.geometry.vector import Vec3, symmetric
from abreast.kernel import Scalar
from abreast.kernel.compiler.graph import current
from abreast.kernel.lang.vector import read_only
from abreast.sim.rigid.dynamics import principal_frame
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion, Velocity
from abreast.sim.rigid.state import Parameters, State, motion_of, nominal, parameter_not_varied
from abreast.sim.rigid.step import contact_force

_NOTHING = -math.inf


class TracedWorld:
    """The state comes as read-only `K.Vector`s. To change `qpos` or `qvel`, assign the whole of it."""

    __slots__ = ("_mechanism", "_motion_in", "_state", "reads_last_step")

    def __init__(self, mechanism: Mechanism, state: State) -> None:
        self._mechanism, self._state = mechanism, state
        self._motion_in: tuple[object, Motion] | None = None
        self.reads_last_step = False  # whether anything has asked for what a physics step found

    @property
    def qpos(self) -> K.Vector:
        return read_only(self._state.qpos[K.index()])

    @qpos.setter
    def qpos(self, values: Sequence[Scalar] | K.Vector) -> None:
        self._state.qpos[K.index()], self._motion_in = values, None

    @property
    def qvel(self) -> K.Vector:
        return read_only(self._state.qvel[K.index()])

    @qvel.setter
    def qvel(self, values: Sequence[Scalar] | K.Vector) -> None:
        self._state.qvel[K.index()], self._motion_in = values, None

    @property
    def ctrl(self) -> K.Vector:
        return read_only(self._state.ctrl[K.index()])

    @ctrl.setter
    def ctrl(self, values: Sequence[Scalar] | K.Vector) -> None:
        self._state.ctrl[K.index()] = values

    @property
    def act(self) -> K.Vector:
        return read_only(self._state.act[K.index()])

    def move(self, name: str, position: Sequence[Scalar], wxyz: Sequence[Scalar] = (1.0, 0.0, 0.0, 0.0)) -> None:
        """Put a mocap body there."""
        held = {own: k for k, own in enumerate(self._mechanism.mocap_names)}
        if name not in held:
            raise unknown_name("mocap body", name, held)
        self._state.mocap_pos[K.index(), held[name]], self._motion_in = position, None
        self._state.mocap_quat[K.index(), held[name]] = wxyz

    @property
    def actuator_force(self) -> K.Vector:
        self.reads_last_step = True
        return read_only(self._state.actuator_force[K.index()])

    @property
    def time(self) -> Scalar:
        """In a task, the seconds since the episode began."""
        return self._state.time[K.index()].astype(K.real())

    def pose(self, name: str) -> Transform:
        """The `position` and `rotation` of a link, site or geom."""
        return self._motion().pose(self._mechanism.named_marker(name))

    def orientation(self, name: str) -> Quat:
        return self._motion().orientation(self._mechanism.named_marker(name))

    def velocity(self, name: str, frame: str = "world") -> Velocity:
        return self._motion().velocity(self._mechanism.named_marker(name), frame)

    def jacobian(self, name: str) -> K.Vector:
        """Six rows, with a column for each of `qvel`: a frame's linear velocity, then its angular."""
        link, offset, _ = self._mechanism.named_marker(name)
        columns = [{dof: 1.0} for dof in range(self._mechanism.tree.nv)]
        return K.Vector(self._motion().frames.jacobian(link, Pose(offset.position), columns))

    def ground_height(self, x: Scalar, y: Scalar) -> Scalar:
        """Of the highest level floor or terrain there. Where there is none, it is −∞."""
        mechanism = self._mechanism
        height = _NOTHING if mechanism.floor is None else mechanism.floor
        for geom in mechanism.touching_geoms:
            link, pose = mechanism.mount(geom)
            if (terrain := mechanism.terrain(geom)) and not link and pose.rotation.z.z > 0.999:
                local = pose.inverse().apply(Vec3(x, y))
                own = terrain.height(self._state.store, local.x, local.y) + pose.position.z
                height = own if height is _NOTHING else K.maximum(height, own)
        return height

    def inertia(self, link: str) -> MassProperties:
        """A link's own `mass`, `centre` and `rotational` inertia about that, in the world."""
        index, parameters = self._mechanism.find(link, "link")[1], Parameters(self._mechanism, self._state)
        own = MassProperties(parameters("body_mass", index), Vec3(), symmetric(*parameters("body_inertia", index)))
        return own.moved(self._motion().pose(principal_frame(parameters, index)))

    def contact_force(self, name: str) -> Vec3:
        """On a link or geom in the last physics step, in the world's axes; zero at the start of an episode."""
        self.reads_last_step = True
        return contact_force(self._mechanism, self._state, name)

    def sensor(self, name: str) -> K.Vector:
        """From the last physics step; zeros at the start of an episode."""
        self.reads_last_step = True
        return read_only([self._state.sensordata[K.index(), column] for column in self._mechanism.sensor_columns(name)])

    def nominal(self, name: str) -> Any:
        """A parameter as the model has it, as a vector."""
        return K.Vector(nominal(self._mechanism, name))

    def param(self, name: str, *index: int) -> Any:
        """This world's value of a parameter that varies, or of a part of it."""
        value = self._varying(name)[K.index(), *index]
        return read_only(value) if isinstance(value, list) else value

    def set_param(self, name: str, index: int | tuple[int, ...], value: Any) -> None:
        """Set a part of a parameter that varies; `()` is the whole. It lasts across episodes."""
        self._varying(name)[K.index(), *(index if isinstance(index, tuple) else (index,))] = value
        self._motion_in = None  # It may have moved a link.

    def _varying(self, name: str) -> K.Array:
        if name not in self._state.params:
            raise parameter_not_varied(name)
        return self._state.params[name]

    def _motion(self) -> Motion:
        # Terms in the same block share the kinematics.
        if self._motion_in is None or self._motion_in[0] is not current().region:
            self._motion_in = (
                current().region,
                motion_of(self._mechanism, self._state, self.qpos.tolist(), self.qvel.tolist()),
            )
        return self._motion_in[1]

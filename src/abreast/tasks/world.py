"""One world, as a task's terms see it while they are traced."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast import kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import MassProperties, Spatial, Transform
from abreast.geometry.vector import Vec3, symmetric
from abreast.kernel import Scalar
from abreast.kernel.graph import current
from abreast.kernel.structure import leaves
from abreast.sim.dynamics import principal_frame
from abreast.sim.forward import Forward
from abreast.sim.mechanism import Mechanism
from abreast.sim.motion import Motion, Velocity
from abreast.sim.readings import read_contacts
from abreast.sim.sensing.mounted import TracedReading
from abreast.sim.state import Parameters, State, motion_of, nominal, parameter_not_varied
from abreast.sim.step import contact_force


class Episode(NamedTuple):
    """What a task keeps for each world, beside the physics."""

    seed: Any
    tick: Any  # counts every step and reset: with the seed, it keys the random numbers
    step: Any  # within the episode
    ended: Any  # and not yet reset
    restarted: Any  # in the latest step or reset
    blame: Any  # where it was last not finite: a place in `ControlStep.suspects`
    action: Any
    previous_action: Any
    memory: dict[str, Any]
    readings: dict[str, dict[str, Any]]  # the mounted sensors'
    observation: Any = None  # for each agent: the images, the policy's terms, then the privileged


class Memory:
    """`memory[name]` is a list of floats that lasts until the episode ends. Assign the whole list to change it."""

    def __init__(self, arrays: dict[str, K.Array]) -> None:
        self._arrays = arrays

    def _array(self, name: str) -> K.Array:
        if name not in self._arrays:
            error = unknown_name("memory", name, self._arrays)
            raise AbreastError(f"{error} Declare it with its length: memory={{{name!r}: 1}}.")
        return self._arrays[name]

    def __getitem__(self, name: str) -> tuple[Scalar, ...]:
        return tuple(self._array(name)[K.index()])

    def __setitem__(self, name: str, values: Sequence[Scalar] | Scalar) -> None:
        self._array(name)[K.index()] = values


class World:
    """Vectors are tuples of traced values. To change `qpos` or `qvel`, assign the whole of it."""

    __slots__ = (
        "_agent",
        "_episode",
        "_mechanism",
        "_motion_in",
        "_state",
        "dt",
        "memory",
        "random",
        "reads_last_step",
        "substep",
    )

    random: K.Random  # Each term has a stream of its own.

    def __init__(self, mechanism: Mechanism, state: State, episode: Episode, dt: float) -> None:
        self._mechanism, self._state, self._episode = mechanism, state, episode
        self._motion_in: tuple[object, Motion] | None = None
        self.dt = dt
        self._agent: int | None = None
        self.reads_last_step = False  # whether any term has asked for what a physics step found
        self.substep: Scalar = 0  # in a drive term, which of the control step's physics steps comes next
        self.memory = Memory(episode.memory)

    @property
    def agent(self) -> int:
        """The number of the one that this term is run for. Without a team, 0."""
        if self._agent is None and self._episode.action.shape[1] > 1:
            raise AbreastError("it runs once for the whole team, so it has no world.agent. Loop over the agents.")
        return self._agent or 0

    @agent.setter
    def agent(self, number: int | None) -> None:
        self._agent = number

    @property
    def qpos(self) -> tuple[Scalar, ...]:
        return tuple(self._state.qpos[K.index()])

    @qpos.setter
    def qpos(self, values: Sequence[Scalar]) -> None:
        self._state.qpos[K.index()], self._motion_in = values, None

    @property
    def qvel(self) -> tuple[Scalar, ...]:
        return tuple(self._state.qvel[K.index()])

    @qvel.setter
    def qvel(self, values: Sequence[Scalar]) -> None:
        self._state.qvel[K.index()], self._motion_in = values, None

    @property
    def ctrl(self) -> tuple[Scalar, ...]:
        return tuple(self._state.ctrl[K.index()])

    @ctrl.setter
    def ctrl(self, values: Sequence[Scalar]) -> None:
        self._state.ctrl[K.index()] = values

    @property
    def act(self) -> tuple[Scalar, ...]:
        return tuple(self._state.act[K.index()])

    def move(self, name: str, position: Sequence[Scalar], wxyz: Sequence[Scalar] = (1.0, 0.0, 0.0, 0.0)) -> None:
        """Put a mocap body there."""
        held = {own: k for k, own in enumerate(self._mechanism.mocap_names)}
        if name not in held:
            raise unknown_name("mocap body", name, held)
        self._state.mocap_pos[K.index(), held[name]], self._motion_in = position, None
        self._state.mocap_quat[K.index(), held[name]] = wxyz

    @property
    def actuator_force(self) -> tuple[Scalar, ...]:
        self.reads_last_step = True
        return tuple(self._state.actuator_force[K.index()])

    @property
    def action(self) -> tuple[Scalar, ...]:
        """The latest, after clipping; zeros at the start of an episode. It is `agent`'s, or else all in turn."""
        return self._own(self._episode.action)

    @property
    def previous_action(self) -> tuple[Scalar, ...]:
        return self._own(self._episode.previous_action)

    def _own(self, actions: K.Array) -> tuple[Scalar, ...]:
        rows = actions[K.index()]
        return tuple(leaves(rows if self._agent is None else rows[self._agent]))

    @property
    def time(self) -> Scalar:
        """Seconds since the episode began."""
        return self._state.time[K.index()].astype(K.real())

    def pose(self, name: str) -> Transform:
        """The `position` and `rotation` of a link, site or geom."""
        return self._motion().pose(self._mechanism.named_marker(name))

    def orientation(self, name: str) -> Quat:
        return self._motion().orientation(self._mechanism.named_marker(name))

    def velocity(self, name: str, frame: str = "world") -> Velocity:
        return self._motion().velocity(self._mechanism.named_marker(name), frame)

    def inertia(self, link: str) -> MassProperties:
        """A link's own `mass`, `centre` and `rotational` inertia about that, in the world."""
        index, parameters = self._mechanism.find(link, "link")[1], Parameters(self._mechanism, self._state)
        own = MassProperties(parameters("body_mass", index), Vec3(), symmetric(*parameters("body_inertia", index)))
        return own.moved(self._motion().pose(principal_frame(parameters, index)))

    def contact_force(self, name: str) -> Vec3:
        """On a link or geom in the last physics step, in the world's axes; zero at the start of an episode."""
        self.reads_last_step = True
        return contact_force(self._mechanism, self._state, name)

    def sensor(self, name: str) -> tuple[Scalar, ...]:
        """From the last physics step; zeros at the start of an episode."""
        self.reads_last_step = True
        return tuple(self._state.sensordata[K.index(), column] for column in self._mechanism.sensor_columns(name))

    def read(self, name: str) -> TracedReading:
        """A mounted sensor's latest reading, as in `Sim.read`. Each array is a flat list."""
        if name not in self._episode.readings:
            raise unknown_name("mounted sensor", name, self._episode.readings)
        return TracedReading(self._mechanism.sensors[name], self._episode.readings[name])

    def nominal(self, name: str) -> Any:
        """A parameter as the model has it, as nested lists."""
        return nominal(self._mechanism, name).tolist()

    def param(self, name: str, *index: int) -> Any:
        """This world's value of a parameter that varies, or of a part of it."""
        return self._varying(name)[K.index(), *index]

    def set_param(self, name: str, index: int | tuple[int, ...], value: Any) -> None:
        """Set a part of a parameter that varies; `()` is the whole. It lasts across episodes."""
        self._varying(name)[K.index(), *(index if isinstance(index, tuple) else (index,))] = value

    def _varying(self, name: str) -> K.Array:
        if name not in self._state.params:
            raise parameter_not_varied(name)
        return self._state.params[name]

    def _motion(self) -> Motion:
        # Terms in the same block share the kinematics.
        if self._motion_in is None or self._motion_in[0] is not current().region:
            self._motion_in = current().region, motion_of(self._mechanism, self._state, self.qpos, self.qvel)
        return self._motion_in[1]


class ProbedWorld(World):
    """As the last physics step last evaluated it. Poses and velocities are those that MuJoCo leaves in `MjData`."""

    __slots__ = ("_found",)

    def __init__(self, mechanism: Mechanism, state: State, episode: Episode, dt: float, found: Forward) -> None:
        super().__init__(mechanism, state, episode, dt)
        self._found = found

    def _motion(self) -> Motion:
        return self._found.motion

    @property
    def actuated_joint_forces(self) -> list[Scalar]:
        """MuJoCo's `qfrc_actuator`."""
        return self._found.actuation.joint_forces

    def contact_wrenches(self, about: Vec3) -> list[Spatial]:
        """On each link: the torque about that point, and the force."""
        count, pairs = len(self._mechanism.tree.links), self._mechanism.pairs
        columns = [K.Scratch(count, fill=0.0) for _ in range(6)]
        for own in read_contacts(self._found) if pairs else ():
            force, links = own.frame.apply(own.force), K.Table([pair.links for pair in pairs])[own.pair]
            wrench = Spatial(own.frame.apply(own.torque).plus_cross(own.origin - about + own.point, force), force)
            for link, sign in zip(links, (-1.0, 1.0), strict=True):
                for column, value in zip(columns, wrench.flat, strict=True):
                    column[link] += K.where(own.exists, sign * value, 0.0)
        return [Spatial.of([column[link] for column in columns]) for link in range(count)]

"""One world, as a task's terms see it while they are traced."""

from collections.abc import Mapping
from typing import Any

import abreast.kernel as K
from abreast.env.episode import EpisodeState
from abreast.env.traced_arrays import TracedArray, per_world
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Condition, Integer
from abreast.kernel.lang.vector import read_only
from abreast.sim.sensors.mounted import TracedReading
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.sensor import Sensor
from abreast.sim.world import TracedWorld, UnknownAttribute, WorldWrapper


class TracedMemory:
    """One world's memory. `memory[name]` is a read-only `K.Vector`, or a number if it has no axes; assign it whole."""

    def __init__(self, arrays: Mapping[str, K.Array]) -> None:
        self._arrays = arrays

    def array(self, name: str) -> TracedArray:
        """Return a memory for reading and writing by element, as in `memory.array("visits")[row, column] += 1`."""
        if name not in self._arrays:
            error = unknown_name("memory", name, self._arrays)
            raise AbreastError(f"{error} Declare it with its length: memory={{{name!r}: 1}}.")
        return per_world(self._arrays[name])

    def __getitem__(self, name: str) -> Any:
        return self.array(name).load()

    def __setitem__(self, name: str, values: Any) -> None:
        self.array(name).store(values)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays


class TracedData:
    """The task's data. `data[name]` is a read-only `TracedArray`."""

    def __init__(self, arrays: Mapping[str, TracedArray]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> TracedArray:
        if name not in self._arrays:
            error = unknown_name("data", name, self._arrays)
            raise AbreastError(f"{error} Give it to the task: data={{{name!r}: array}}.")
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays


class TaskReading(TracedReading):
    """A sensor's latest reading. Each part is an attribute, as a flat vector, and `array` gives it unloaded."""

    def array(self, part: str) -> TracedArray:
        """Return a part, of any size and with its own axes, to index or to return whole."""
        if part not in self._arrays:
            raise unknown_name("part of this reading", part, self._arrays)
        shape = self._arrays[part].shape[1:]
        if isinstance(self._sensor, RaySensor) and not all(isinstance(length, int) for length in shape):
            shape = (*self._sensor.grid, 3)[: len(shape)]
        return per_world(self._arrays[part], shape, writable=False)


class World(WorldWrapper):
    """The argument of every term. It also has every field and method of its physics's world, such as `qpos` and `pose`.

    Attributes:
        dt: the seconds that a control step lasts.
        substep: in a drive, the number of the physics step that comes next within the control step.
        memory: this world's arrays that last until the episode ends.
        data: the arrays that all worlds share.
        random: this term's stream of random numbers.
    """

    __slots__ = ("_agent", "_episode", "_sensors", "data", "dt", "memory", "random", "substep")

    random: K.Random

    def __init__(
        self,
        world: TracedWorld,
        sensors: Mapping[str, Sensor],
        episode: EpisodeState,
        data: Mapping[str, TracedArray],
        dt: float,
    ) -> None:
        super().__init__(world)
        self._sensors = sensors
        self._episode = episode
        self._agent: Integer | None = None
        self.dt = dt
        self.substep: Integer = 0
        self.memory = TracedMemory(episode.memory)
        self.data = TracedData(data)

    @property
    def agent(self) -> Integer:
        """The number of the agent that this term runs for, or 0 without a team. With `agents=64`, it is traced."""
        if self._agent is not None:
            return self._agent
        if self._episode.action.shape[1] > 1:
            raise AbreastError("it runs once for the whole team, so it has no world.agent. Loop over the agents.")
        return 0

    @agent.setter
    def agent(self, number: Integer | None) -> None:
        self._agent = number

    @property
    def action(self) -> K.Vector:
        """The latest action after clipping, or zeros at the start of an episode. Discrete actions are integers.

        It is flat. In a term that runs for the whole team, it holds every agent's action in turn.
        """
        return self._action_in(self._episode.action)

    @property
    def previous_action(self) -> K.Vector:
        """The action before the latest one, in the same form."""
        return self._action_in(self._episode.previous_action)

    @property
    def team_actions(self) -> TracedArray:
        """Every agent's latest action, with shape (agents, entries), for a traced index to pick from."""
        return per_world(self._episode.action, writable=False)

    def _action_in(self, actions: K.Array) -> K.Vector:
        index = () if self._agent is None else (self._agent,)
        return read_only(per_world(actions)[index].ravel())

    def array(self, name: str) -> TracedArray:
        """Return a field of the physics, to read and write by element or to return whole."""
        elements = self._world.array(name)
        return TracedArray(elements, self._world.state.arrays[name].shape[1:])

    def __getattr__(self, name: str) -> Any:
        if name in EndedWorld.__slots__:
            raise UnknownAttribute(f"world.{name} exists only in a task's endings.")
        return super().__getattr__(name)

    def read(self, name: str) -> TaskReading:
        """Return a mounted sensor's latest reading, as in `Sim.read`. Each part is a flat vector."""
        if name not in self._episode.readings:
            raise unknown_name("mounted sensor", name, self._episode.readings)
        return TaskReading(self._sensors[name], self._episode.readings[name])


class ProbedWorld(World):
    """The argument of a probe: the world as the last physics step evaluated it. For a model, see `SolvedRigidWorld`."""

    __slots__ = ()


class EndedWorld(World):
    """The argument of an ending: the world after its episode's last step.

    Attributes:
        truncated: whether the episode ran out of time. If not, a termination ended it.
        terminations: whether each termination holds, by name.
    """

    __slots__ = ("terminations", "truncated")

    terminations: Mapping[str, Condition]
    truncated: Condition

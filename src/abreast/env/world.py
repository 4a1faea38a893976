"""One world, as a task's terms see it while they are traced."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.vector import read_only
from abreast.sim.sensors.mounted import TracedReading
from abreast.sim.sensors.sensor import Sensor
from abreast.sim.world import TracedWorld, WorldWrapper


class Episode(NamedTuple):
    """What a task keeps for each world, beside the physics."""

    seed: Any
    own_seed: Any  # whether it has a seed of its own. Worlds that share one are told apart by their indices.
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
    """`memory[name]` is a vector of floats that lasts until the episode ends. Assign the whole of it to change it."""

    def __init__(self, arrays: dict[str, K.Array]) -> None:
        self._arrays = arrays

    def _array(self, name: str) -> K.Array:
        if name not in self._arrays:
            error = unknown_name("memory", name, self._arrays)
            raise AbreastError(f"{error} Declare it with its length: memory={{{name!r}: 1}}.")
        return self._arrays[name]

    def __getitem__(self, name: str) -> K.Vector:
        return read_only(self._array(name)[K.index()])

    def __setitem__(self, name: str, values: Sequence[Scalar] | K.Vector | Scalar) -> None:
        self._array(name)[K.index()] = values


class World(WorldWrapper):
    """What a term gets. It also has every field and method of its physics's world, such as `qpos` and `pose`."""

    __slots__ = ("_agent", "_episode", "_sensors", "dt", "memory", "random", "substep")

    random: K.Random  # Each term has a stream of its own.

    def __init__(self, world: TracedWorld, sensors: Mapping[str, Sensor], episode: Episode, dt: float) -> None:
        super().__init__(world)
        self._sensors = sensors
        self._episode, self.dt = episode, dt
        self._agent: int | None = None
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
    def action(self) -> K.Vector:
        """The latest, after clipping; zeros at the start of an episode. It is `agent`'s, or else all in turn."""
        return self._own(self._episode.action)

    @property
    def previous_action(self) -> K.Vector:
        return self._own(self._episode.previous_action)

    def _own(self, actions: K.Array) -> K.Vector:
        rows = actions[K.index()]
        return read_only(leaves(rows if self._agent is None else rows[self._agent]))

    def read(self, name: str) -> TracedReading:
        """A mounted sensor's latest reading, as in `Sim.read`. Each array is a flat vector."""
        if name not in self._episode.readings:
            raise unknown_name("mounted sensor", name, self._episode.readings)
        return TracedReading(self._sensors[name], self._episode.readings[name])


class ProbedWorld(World):
    """What a probe gets: the world as the last physics step last evaluated it. For a model, see `SolvedRigidWorld`."""

    __slots__ = ()

"""Who acts in a task, what an action is, and how observations are stacked."""

import functools
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces

import abreast.kernel as K
from abreast.arrays import positive_number
from abreast.env.parts.storage import Range
from abreast.env.spec import ActionSpace
from abreast.errors import AbreastError, whole_number
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.sensor import Sensor

DiscreteSpace = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


@dataclass(frozen=True, kw_only=True)
class AgentTeam:
    """The agents of one world. Observations, rewards, measures and outcomes run once for each.

    Attributes:
        agents: their names, or their number. With names, the terms are traced for each agent, and `world.agent` is a
            Python int. With a number, they are traced once, in a loop, and `world.agent` is a traced integer.
    """

    agents: tuple[str, ...] | int = ()

    def __post_init__(self) -> None:
        agents = self.agents
        if isinstance(agents, numbers.Integral):
            object.__setattr__(self, "agents", whole_number("agents", agents, 1))
            return
        are_names = isinstance(agents, (list, tuple)) and all(isinstance(name, str) for name in agents)
        if not are_names or len(set(self.names)) < len(self.names):
            raise AbreastError(f"A task's agents are a number, or a list of different names, not {agents!r}.")

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The agents' names, which are "agent_0" and so on if only their number was given. Without a team, ()."""
        if isinstance(self.agents, int):
            return tuple(f"agent_{number}" for number in range(self.agents))
        return tuple(self.agents)

    @property
    def size(self) -> int:
        """The number of agents, which is 1 without a team."""
        return len(self.names) or 1

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that the team adds to observations, actions and rewards. Without a team there are none."""
        return (self.size,) if self.names else ()

    @property
    def is_looped(self) -> bool:
        """Whether the agents share one trace of each term."""
        return isinstance(self.agents, int)

    def each(self) -> Iterable[K.Integer]:
        """Return the agents' numbers, to loop over inside a kernel."""
        return K.loop(self.size) if self.is_looped else range(self.size)


@dataclass(frozen=True, kw_only=True)
class ActionSettings:
    """Describes one agent's action.

    Attributes:
        action_size: the number of continuous actions. By default, it is the agent's share of `ctrl`.
        action_limit: continuous actions are clipped to ± this.
        action_space: Gymnasium's `Discrete`, `MultiDiscrete` or `MultiBinary`, for actions that are integers.
    """

    action_size: int | None = None
    action_limit: float = 1.0
    action_space: DiscreteSpace | None = None

    def __post_init__(self) -> None:
        positive_number("A task's action_limit", self.action_limit)
        if self.action_space is None:
            return
        if not isinstance(self.action_space, DiscreteSpace):
            raise AbreastError(
                f"A task's action_space is Gymnasium's Discrete, MultiDiscrete or MultiBinary, not "
                f"{self.action_space!r}. Describe continuous actions with action_size and action_limit."
            )
        if self.action_size is not None or self.action_limit != 1.0:
            raise AbreastError("action_size and action_limit are for continuous actions. Drop them, or action_space.")

    def layout(self, controls_per_agent: int) -> "ActionLayout":
        """Return the layout of the action, given an agent's share of the physics's controls."""
        space = self.action_space
        if space is None:
            size = controls_per_agent if self.action_size is None else self.action_size
            size = whole_number("action_size, or the number of the model's actuators,", size, 1)
            limit = self.action_limit
            return ActionLayout(spaces.Box(-limit, limit, (size,)), K.float32, ((-limit, limit),) * size)
        if isinstance(space, spaces.MultiBinary):
            return ActionLayout(space, K.int32, ((0, 1),) * math.prod(space.shape))
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        bounds = tuple((start, start + count - 1) for start, count in zip(starts, counts, strict=True))
        return ActionLayout(space, K.int32, bounds)


@dataclass(frozen=True)
class ActionLayout:
    """One agent's action as kernels hold it: a flat row of `dtype`, with the least and greatest value of each entry."""

    space: ActionSpace
    dtype: K.DType
    bounds: tuple[Range, ...]

    @property
    def size(self) -> int:
        return len(self.bounds)

    @property
    def is_discrete(self) -> bool:
        return self.dtype is K.int32

    def team_space(self, team: AgentTeam) -> spaces.Space:
        """Return the space of the actions of all the agents in one world."""
        if not team.names:
            return self.space
        shape = (team.size, *(self.space.shape or ()))
        if isinstance(self.space, spaces.MultiBinary):
            return spaces.MultiBinary(shape)
        low, high = (np.tile(ends, team.size).reshape(shape) for ends in zip(*self.bounds, strict=True))
        if self.is_discrete:
            return spaces.MultiDiscrete(high - low + 1, start=low)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class ObservationSettings:
    """Describes what the policy sees besides the present values of the observation terms.

    Attributes:
        images: the part of each mounted sensor's reading that the policy sees as a picture, such as {"eye": "depth"}.
        history: the policy sees each observation's last so many values, the newest first.
    """

    images: Mapping[str, str] = field(default_factory=dict)
    history: int = 1

    def __post_init__(self) -> None:
        whole_number("history", self.history, 1, 100)
        if not isinstance(self.images, Mapping):
            raise AbreastError(f'images= is a dict such as {{"eye": "depth"}}, not {self.images!r}.')

    def image_shape(self, sensors: Mapping[str, Sensor]) -> tuple[int, ...]:
        """Return the channels, height and width of all `images` with their history, or () if there are none."""
        grids = set()
        channels = 0
        for name, part in self.images.items():
            sensor = sensors.get(name)
            if not isinstance(sensor, RaySensor) or part not in sensor.pictures:
                wanted = sensor.pictures if isinstance(sensor, RaySensor) else "a ray sensor in sensors="
                raise AbreastError(f"images[{name!r}] is {part!r}, but needs one of: {wanted}.")
            grids.add(sensor.grid)
            channels += sensor.pictures[part]
        if len(grids) > 1:
            raise AbreastError(f"A task's images need one height and width, not {sorted(grids)}.")
        return (self.history * channels, *grids.pop()) if grids else ()

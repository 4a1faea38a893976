"""A task: a model, and the named terms that make it a learning problem."""

import dataclasses
import functools
import json
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from abreast.arrays import finite_vector
from abreast.env.recipe import Recipe
from abreast.env.world import ProbedWorld, World
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.model.model import Model
from abreast.sim.physics import Physics
from abreast.sim.rigid.components.base import Component
from abreast.sim.rigid.physics import MAX_CONTACTS, as_physics
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.sensor import Sensor, checked_sensors

Term = Callable[[World], Any]
Range = tuple[float, float]  # the lower end first

_SECTIONS = (
    "resets",
    "drives",
    "probes",
    "events",
    "observations",
    "privileged",
    "rewards",
    "terminations",
    "measures",
    "outcomes",
    "memory",
)


class Reward(NamedTuple):
    term: Term
    weight: float = 1.0  # the first value of `env.weights[name]`


@dataclass(frozen=True, kw_only=True)
class Task:
    """Each term is a traced function of one `World`. A step runs them in the order of the fields below.

    Attributes:
        action: returns `ctrl`, which is held for `substeps` physics steps. By default, the action is `ctrl`.
        drives: run before each physics step, and may set `ctrl` and parameters: delays, motor curves.
        probes: run inside the last physics step, and may keep in memory what only it knows.
        rewards: each returns a number. The reward is their weighted sum.
        terminations: each returns whether the episode has failed.
        measures: numbers that `eval` averages over the episode. They do not affect learning.
        outcomes: the same, but `eval` takes them at each episode's last step.
        events: may change the world or its memory: pushes, new commands.
        observations: each returns numbers that the policy sees.
        images: the part of each mounted sensor's reading that the policy sees as a picture, such as {"eye": "depth"}.
        privileged: more of them, for the critic alone.
        resets: start an episode, from the keyframe and zeroed memory. Observations then run again.
        memory: how many floats each world keeps under each name.
        curriculum: memories of one number that outlast episodes. Each has its value for a learner's first episode,
            and for everyone else's, so that scores are of the whole task.
        vary: the parameters that terms may set.
        contact, max_contacts, control, sensors, components: as in `Sim`.
        agents: the names of a team. Observations, rewards, measures and outcomes then run once for each.
        history: the policy sees each observation's last so many values, the newest first.
        commands: the name and range of each entry of `memory["command"]`, for the viewer's sliders.
        deployment: what `export` adds to its JSON file.
        network: makes the learner's networks, as `torch.nn.Module`s, from their numbers of inputs and outputs.
        gymnasium: the id of the Gymnasium environment that this task reproduces.
        ppo, sac: the learners' settings that suit this task, where they differ from the usual.
        scripted: a policy to compare with, from a dict of the observations by name to the actions.
        expert: for `ab.demonstrate`. From an environment that has just been reset, it makes a policy for one episode.
        notes: what the user should be told of how the task was set up.
    """

    name: str
    model: Model | Physics
    action: Term | None = None
    drives: Mapping[str, Term] = field(default_factory=dict)
    probes: Mapping[str, Callable[[ProbedWorld], None]] = field(default_factory=dict)
    rewards: Mapping[str, Reward]
    terminations: Mapping[str, Term] = field(default_factory=dict)
    measures: Mapping[str, Term] = field(default_factory=dict)
    outcomes: Mapping[str, Term] = field(default_factory=dict)
    events: Mapping[str, Term] = field(default_factory=dict)
    observations: Mapping[str, Term] = field(default_factory=dict)
    images: Mapping[str, str] = field(default_factory=dict)
    privileged: Mapping[str, Term] = field(default_factory=dict)
    resets: Mapping[str, Term] = field(default_factory=dict)
    memory: Mapping[str, int] = field(default_factory=dict)
    curriculum: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    vary: tuple[str, ...] = ()
    contact: str = "soft"
    max_contacts: int = MAX_CONTACTS
    control: Any = None
    sensors: Mapping[str, Sensor] = field(default_factory=dict)
    components: Mapping[str, Component] = field(default_factory=dict)
    agents: tuple[str, ...] = ()
    keyframe: int | str | None = None
    action_size: int | None = None  # of one agent; by default, its share of `ctrl`
    action_limit: float = 1.0  # Actions are clipped to ± this.
    substeps: int = 1
    episode_seconds: float = 20.0
    history: int = 1
    commands: Mapping[str, Range] = field(default_factory=dict)
    deployment: Mapping[str, Any] = field(default_factory=dict)
    network: Callable[[int, int], Any] | None = None
    gymnasium: str | None = None
    sac: Mapping[str, Any] = field(default_factory=dict)
    ppo: Mapping[str, Any] = field(default_factory=dict)
    scripted: Callable[[Mapping[str, Any]], Any] | None = None
    expert: Callable[[Any], Callable[[Any], Any]] | None = None
    notes: tuple[str, ...] = ()
    config: Any = None  # the settings that the task was built from

    def __post_init__(self) -> None:
        if not isinstance(self.model, (Model, Physics)):
            raise AbreastError(
                f"A task's model comes from ab.load(), or is an ab.Physics, not {type(self.model).__name__}."
            )
        names = self.agents if isinstance(self.agents, (list, tuple)) else [None]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise AbreastError(f"A task's agents are a list of different names, not {self.agents!r}.")
        object.__setattr__(self, "sensors", MappingProxyType(checked_sensors(self.sensors)))
        whole_number("substeps", self.substeps, 1)
        whole_number("history", self.history, 1, 100)
        whole_number("action_size, or the number of the model's actuators,", self.actions, 1)
        for name in ("episode_seconds", "action_limit"):
            if not isinstance(value := getattr(self, name), numbers.Real) or not 0 < float(value) < math.inf:
                raise AbreastError(f"A task's {name} must be finite and above zero, not {value!r}.")
        for section in _SECTIONS:
            terms = getattr(self, section)
            if not isinstance(terms, Mapping):
                raise AbreastError(f"A task's {section} are a dict by name, not {type(terms).__name__}.")
            checked = {name: _checked(section, name, term) for name, term in terms.items()}
            object.__setattr__(self, section, MappingProxyType(checked))
        if shared := set(self.measures) & set(self.outcomes):
            raise AbreastError(f"{sorted(shared)} are both measures and outcomes. Rename one.")
        self.image_shape  # noqa: B018  A mistake in it is reported here.
        for name, ends in self.curriculum.items():
            finite_vector(f"curriculum[{name!r}]", ends, 2)
            if self.memory.get(name) != 1:
                raise AbreastError(f"A task with this curriculum needs memory={{{name!r}: 1}}.")
        if self.commands and self.memory.get("command") != len(self.commands):
            raise AbreastError(f'A task with these commands needs memory={{"command": {len(self.commands)}}}.')
        try:
            plain = json.dumps(dict(self.deployment), default=lambda array: array.tolist(), allow_nan=False)
        except (AttributeError, TypeError, ValueError) as error:
            raise AbreastError(f"A task's deployment must be a dict that JSON can hold: {error}") from None
        object.__setattr__(self, "deployment", json.loads(plain))
        if not self.observations and not self.image_shape:
            raise AbreastError("A task needs at least one observation.")

    @functools.cached_property
    def physics(self) -> Physics:
        """What is simulated: `model` itself if it is a `Physics`, and otherwise its `RigidPhysics`."""
        options = self.contact, self.max_contacts, self.control, self.sensors, self.components
        return as_physics("Task", self.model, *options)

    @functools.cached_property
    def ctrl_names(self) -> tuple[str, ...]:
        if isinstance(self.model, Model) and self.control is None and not self.components:
            return tuple(self.model.actuator_names)  # This spares the search for the pairs that can collide.
        return tuple(self.physics.ctrl_names)

    @functools.cached_property
    def image_shape(self) -> tuple[int, ...]:
        """Channels, height and width of all `images` with their history, or () if there are none."""
        if not isinstance(self.images, Mapping) or (self.images and self.agents):
            raise AbreastError('images= is a dict such as {"eye": "depth"}, and cannot go with a team.')
        sensors = self.model.sensors if isinstance(self.model, Physics) else self.sensors
        grids = set()
        for name, part in self.images.items():
            if not isinstance(sensor := sensors.get(name), RaySensor) or part not in sensor.pictures:
                wanted = sensor.pictures if isinstance(sensor, RaySensor) else "a ray sensor in sensors="
                raise AbreastError(f"images[{name!r}] is {part!r}, but needs one of: {wanted}.")
            grids.add(sensor.grid)
        if len(grids) > 1:
            raise AbreastError(f"A task's images need one height and width, not {sorted(grids)}.")
        channels = sum(sensors[name].pictures[part] for name, part in self.images.items())  # type: ignore[attr-defined]
        return (self.history * channels, *grids.pop()) if grids else ()

    @property
    def recipe(self) -> Recipe:
        """The learner's settings that suit this task."""
        return Recipe({"ppo": self.ppo, "sac": self.sac}, self.network)

    @property
    def team_size(self) -> int:
        return len(self.agents) or 1

    @property
    def actions(self) -> int:
        """Of one agent."""
        return len(self.ctrl_names) // self.team_size if self.action_size is None else self.action_size

    @property
    def dt(self) -> float:
        """Seconds per control step."""
        return self.model.timestep * self.substeps

    @property
    def episode_steps(self) -> int:
        return max(1, round(min(self.episode_seconds / self.dt, 2**31 - 1)))

    def with_terms(self, **sections: Mapping[str, Any]) -> "Task":
        """A copy with terms added, replaced, or removed by `None`: `with_terms(rewards={"energy": Reward(f, -1)})`."""
        changes = {}
        for section, terms in sections.items():
            if section not in _SECTIONS:
                raise unknown_name("kind of term", section, _SECTIONS)
            old = getattr(self, section)
            for name, term in terms.items():
                if term is None and name not in old:
                    raise unknown_name(f"term in {section}", name, old)
            changes[section] = {name: term for name, term in {**old, **terms}.items() if term is not None}
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]


def _checked(section: str, name: str, term: Any) -> Any:
    if section == "memory":
        return whole_number(f"memory[{name!r}]", term, 1)
    is_reward = isinstance(term, Reward) and isinstance(term.weight, numbers.Real) and math.isfinite(term.weight)
    if section == "rewards" and not is_reward:
        raise AbreastError(f"rewards[{name!r}] must be Reward(function, weight), with a finite weight.")
    if not callable(term.term if section == "rewards" else term):
        raise AbreastError(f"{section}[{name!r}] must be a function of a World.")
    return term

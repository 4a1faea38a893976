"""A task: a physics, and the named terms that make it a learning problem."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from abreast.env.parts.agents import ActionLayout, ActionSettings, AgentTeam, ObservationSettings
from abreast.env.parts.metadata import TaskMetadata
from abreast.env.parts.storage import TaskStorage
from abreast.env.parts.system import EpisodeTiming, SimulatedSystem
from abreast.env.parts.terms import TERM_SECTIONS, TaskTerms
from abreast.env.recipe import NetworkFactory, Recipe
from abreast.errors import AbreastError, unknown_name
from abreast.sim.physics import Physics

# The attributes of a task that hold its parts. Every field of a part is also an argument and an attribute of the task.
_PARTS: dict[str, Any] = {
    "system": SimulatedSystem,
    "timing": EpisodeTiming,
    "terms": TaskTerms,
    "storage": TaskStorage,
    "team": AgentTeam,
    "action_settings": ActionSettings,
    "observation_settings": ObservationSettings,
    "metadata": TaskMetadata,
}
_PART_OF_ARGUMENT = {field.name: part for part, cls in _PARTS.items() for field in dataclasses.fields(cls)}
_DEFINING_PARTS = {"system", "terms", "action_settings", "observation_settings"}
_RECIPE_ARGUMENTS = ("ppo", "sac", "network")
_NAMED_SECTIONS = (*TERM_SECTIONS, "memory", "data")  # the arguments that `with_terms` changes by name


@dataclass(frozen=True, init=False)
class Task:
    """A physics, and the terms that make it a learning problem. Each term is a traced function of one `World`.

    A task needs a `name`, a `model`, `rewards` and `observations`. docs/task-reference.md describes all the arguments.
    Each argument is kept in one of the parts below, and can be read as an attribute: `task.substeps` is
    `task.timing.substeps`. `dataclasses.replace(task, substeps=2)` returns a copy with other arguments.

    Attributes:
        system: model, vary, contact, max_contacts, control, sensors, components and keyframe.
        timing: substeps and episode_seconds.
        terms: action, drives, probes, rewards, terminations, measures, outcomes, events, observations, privileged,
            endings and resets.
        storage: memory, curriculum, commands and data.
        team: agents.
        action_settings: action_size, action_limit and action_space.
        observation_settings: images and history.
        metadata: deployment, gymnasium, scripted, expert, symmetry, notes and config.
        recipe: the learner's settings that suit the task. The arguments ppo, sac and network set parts of it.
    """

    name: str
    system: SimulatedSystem
    timing: EpisodeTiming
    terms: TaskTerms
    storage: TaskStorage
    team: AgentTeam
    action_settings: ActionSettings
    observation_settings: ObservationSettings
    metadata: TaskMetadata
    recipe: Recipe

    def __init__(self, *, name: str, recipe: Recipe | None = None, **arguments: Any) -> None:
        for argument in arguments:
            if argument not in (*_PART_OF_ARGUMENT, *_RECIPE_ARGUMENTS, *_PARTS):
                raise unknown_name("argument of Task", argument, [*_PART_OF_ARGUMENT, *_RECIPE_ARGUMENTS, "recipe"])
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "recipe", _recipe(recipe, arguments))
        for part in _PARTS:
            object.__setattr__(self, part, _part(part, arguments))
        self._check_parts_agree()

    def _check_parts_agree(self) -> None:
        self.action_layout  # noqa: B018  An action of no entries is reported here.
        if self.observation_settings.images and self.team.names:
            raise AbreastError("images= cannot go with a team. Observe each agent's reading in a term instead.")
        if not self.image_shape and not self.terms.observations:
            raise AbreastError("A task needs at least one observation.")

    def __getattr__(self, name: str) -> Any:
        if name not in _PART_OF_ARGUMENT:
            raise AttributeError(f"A Task has no attribute {name!r}.")
        return getattr(getattr(self, _PART_OF_ARGUMENT[name]), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_PART_OF_ARGUMENT})

    @property
    def physics(self) -> Physics:
        """What is simulated: `model` itself if it is a `Physics`, and otherwise its `RigidPhysics`."""
        return self.system.physics

    @property
    def ctrl_names(self) -> tuple[str, ...]:
        """The names of the physics's controls."""
        return self.system.ctrl_names

    @property
    def agents(self) -> tuple[str, ...]:
        """The names of the team, or () without one."""
        return self.team.names

    @property
    def team_size(self) -> int:
        """The number of agents, which is 1 without a team."""
        return self.team.size

    @functools.cached_property
    def action_layout(self) -> ActionLayout:
        """One agent's action space, and the bounds of its entries."""
        return self.action_settings.layout(len(self.ctrl_names) // self.team.size)

    @property
    def actions(self) -> int:
        """The number of entries in one agent's action."""
        return self.action_layout.size

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The channels, height and width of all `images` with their history, or () if there are none."""
        return self.observation_settings.image_shape(self.system.mounted_sensors)

    @property
    def dt(self) -> float:
        """The seconds that a control step lasts."""
        return self.timing.dt(self.system.model.timestep)

    @property
    def episode_steps(self) -> int:
        """The number of control steps after which an episode is truncated."""
        return self.timing.episode_steps(self.system.model.timestep)

    @property
    def ppo(self) -> Mapping[str, Any]:
        """The settings of PPO that suit this task, where they differ from its defaults."""
        return self.recipe.settings.get("ppo", {})

    @property
    def sac(self) -> Mapping[str, Any]:
        """The settings of SAC that suit this task, where they differ from its defaults."""
        return self.recipe.settings.get("sac", {})

    @property
    def network(self) -> NetworkFactory | None:
        """What makes the learner's networks from their numbers of inputs and outputs, if the task has its own."""
        return self.recipe.network

    def with_arguments(self, **arguments: Any) -> "Task":
        """Return a copy with other arguments. It is `dataclasses.replace`, in a form that type checkers accept."""
        return dataclasses.replace(self, **arguments)

    def with_terms(self, **sections: Mapping[str, Any]) -> "Task":
        """Return a copy with terms, memory or data added, replaced by name, or removed by `None`.

        An example is `with_terms(rewards={"energy": Reward(energy, -1), "slip": None})`.
        """
        arguments = {}
        for section, changes in sections.items():
            if section not in _NAMED_SECTIONS:
                raise unknown_name("kind of term", section, _NAMED_SECTIONS)
            present = getattr(self, section)
            for name, term in changes.items():
                if term is None and name not in present:
                    raise unknown_name(f"term in {section}", name, present)
            arguments[section] = {name: term for name, term in {**present, **changes}.items() if term is not None}
        return self.with_arguments(**arguments)


def _part(part: str, arguments: Mapping[str, Any]) -> Any:
    """Return one part of a task. `dataclasses.replace` passes the old part along with the arguments that change."""
    changes = {name: value for name, value in arguments.items() if _PART_OF_ARGUMENT.get(name) == part}
    if part in arguments:
        return dataclasses.replace(arguments[part], **changes) if changes else arguments[part]
    for name, parameter in inspect.signature(_PARTS[part]).parameters.items():
        if parameter.default is parameter.empty and name not in changes:
            raise AbreastError(f"A Task needs the argument {name}=.")
    return _PARTS[part](**changes)


def _recipe(recipe: Recipe | None, arguments: Mapping[str, Any]) -> Recipe:
    """Return the recipe, with those of its parts replaced that the arguments ppo, sac and network give."""
    recipe = Recipe() if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise AbreastError(f'A task\'s recipe is an ab.Recipe({{"ppo": {{...}}}}), not {type(recipe).__name__}.')
    settings = {algorithm: arguments[algorithm] for algorithm in ("ppo", "sac") if algorithm in arguments}
    is_changed_copy = any(_PART_OF_ARGUMENT.get(name) in _DEFINING_PARTS & arguments.keys() for name in arguments)
    unless_changed = {} if is_changed_copy else recipe.unless_changed
    return Recipe({**recipe.settings, **settings}, arguments.get("network", recipe.network), unless_changed)


def _public_signature() -> inspect.Signature:
    """Return the signature that `help(Task)` and the reference show, with each argument of each part."""
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    of_parts = [parameter for cls in _PARTS.values() for parameter in inspect.signature(cls).parameters.values()]
    of_recipe = [keyword("ppo", default={}), keyword("sac", default={}), keyword("network", default=None)]
    return inspect.Signature([keyword("name"), *of_parts, keyword("recipe", default=None), *of_recipe])


if not TYPE_CHECKING:
    Task.__signature__ = _public_signature()

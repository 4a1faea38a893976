"""The algorithms that `ab.train` knows by name. Looking one up does not import PyTorch."""

import dataclasses
import importlib
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from abreast.env.recipe import Recipe
from abreast.env.spec import EnvSpec
from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.learn.config import BCConfig, DistilConfig, LearnerConfig, PPOConfig, SACConfig
from abreast.settings import updated

if TYPE_CHECKING:
    from abreast.learn.algorithms.learner import Learner


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """An entry of the registry. A subclass fits the settings to what its algorithm needs."""

    name: str
    settings_group: str
    """The name of its settings in a `Recipe`, and among the keywords of `ab.train`."""
    settings_class: type[LearnerConfig]
    load_learner: Callable[[], type["Learner"]]
    can_start_from_run: bool = False

    def default_settings(self, recipe: Recipe) -> Any:
        """Return the settings that apply to a task with that recipe, unless the caller changes them."""
        group = self.settings_group
        settings = updated(self.settings_class(), recipe.settings.get(group), f"{group}.")
        return updated(settings, recipe.unless_changed.get(group), f"{group}.")

    def teacher(self, changes: Any) -> Any:
        """Return the run that the caller's settings name as a teacher, if the algorithm has one."""
        return None

    def resolve_settings(self, defaults: Any, changes: Any, spec: EnvSpec) -> Any:
        """Return `defaults` with the caller's changes, which are whole settings, a dict or None."""
        return updated(defaults, changes, f"{self.settings_group}.")

    def ignored_settings(self, starts_from_run: bool) -> set[str]:
        """Return the names of the settings that have no effect."""
        return set()

    def indivisible_worlds(self, settings: Any) -> int:
        """Return the size of the sets of worlds that must stay together on one rank."""
        return 1

    def warn_of_ignored(self, changes: Any, starts_from_run: bool) -> None:
        """Warn if the caller has changed settings that have no effect."""
        if isinstance(changes, Mapping) and (ignored := self.ignored_settings(starts_from_run) & set(changes)):
            names = ", ".join(sorted(ignored))
            message = f"These {self.settings_group} settings have no effect on this run of {self.name}: {names}."
            warnings.warn(message, AbreastWarning, stacklevel=4)


class _PPOAlgorithm(Algorithm):
    def ignored_settings(self, starts_from_run: bool) -> set[str]:
        return {"group"}


class _GRPOAlgorithm(Algorithm):
    def resolve_settings(self, defaults: Any, changes: Any, spec: EnvSpec) -> Any:
        """An iteration is one whole episode in every world, from a state that a group of worlds shares."""
        refusal = "GRPO takes one of abreast's own tasks, with no team and no recurrent policy. Use ppo."
        if not spec.restorable or spec.episode_steps is None or spec.agents:
            raise AbreastError(refusal)
        # `steps` is set first, so that the other settings are checked against its real value.
        settings = super().resolve_settings(dataclasses.replace(defaults, steps=spec.episode_steps), changes, spec)
        if settings.memory:
            raise AbreastError(refusal)
        if settings.group < 2 or settings.worlds % settings.group:
            raise AbreastError(
                f"GRPO needs groups of 2 or more that divide the worlds, not {settings.group} and {settings.worlds}."
            )
        return dataclasses.replace(settings, steps=spec.episode_steps, symmetry="none")

    def ignored_settings(self, starts_from_run: bool) -> set[str]:
        unused = {"steps", "discount", "final_horizon", "gae_lambda", "reward_scale", "symmetry", "symmetry_weight"}
        return unused | {"learning_rate"} if starts_from_run else unused

    def indivisible_worlds(self, settings: Any) -> int:
        return settings.group


class _CloningAlgorithm(Algorithm):
    def resolve_settings(self, defaults: Any, changes: Any, spec: EnvSpec) -> Any:
        """The path of the demonstrations becomes absolute, so that the run can be resumed from any folder."""
        if isinstance(changes, BCConfig):
            changes = dataclasses.asdict(changes)
        file = changes.get("demonstrations") if isinstance(changes, Mapping) else None
        if file and isinstance(file, (str, os.PathLike)):
            changes = {**changes, "demonstrations": os.path.abspath(os.path.expanduser(file))}
        settings = super().resolve_settings(defaults, changes, spec)
        if not settings.demonstrations:
            raise AbreastError("Cloning needs --bc.demonstrations: a file from abreast demonstrate.")
        return settings


class _DistillingAlgorithm(Algorithm):
    def default_settings(self, recipe: Recipe) -> Any:
        """The network that suits PPO on a task suits a student too."""
        of_ppo = {name: value for name, value in recipe.settings.get("ppo", {}).items() if name in ("hidden", "memory")}
        return updated(updated(DistilConfig(), of_ppo, "ppo."), recipe.settings.get("distil"), "distil.")

    def teacher(self, changes: Any) -> Any:
        teacher = changes.get("teacher") if isinstance(changes, Mapping) else getattr(changes, "teacher", None)
        folder = getattr(teacher, "folder", teacher)
        is_path = folder and isinstance(folder, (str, os.PathLike))
        return os.path.abspath(os.path.expanduser(str(folder))) if is_path else None

    def resolve_settings(self, defaults: Any, changes: Any, spec: EnvSpec) -> Any:
        """The teacher, which may be given as a `Run`, becomes an absolute path."""
        if teacher := self.teacher(changes):
            changes = {**(changes if isinstance(changes, Mapping) else vars(changes)), "teacher": teacher}
        settings = super().resolve_settings(defaults, changes, spec)
        if not settings.teacher:
            raise AbreastError("Distillation needs --distil.teacher: a run, such as one trained with --privileged.")
        return settings


def _importer(module: str, name: str) -> Callable[[], type["Learner"]]:
    return lambda: getattr(importlib.import_module(f"abreast.learn.algorithms.{module}"), name)


_BUILT_IN = {
    "ppo": _PPOAlgorithm("ppo", "ppo", PPOConfig, _importer("ppo", "PPO"), can_start_from_run=True),
    "appo": _PPOAlgorithm("appo", "ppo", PPOConfig, _importer("appo", "AsynchronousPPO"), can_start_from_run=True),
    "grpo": _GRPOAlgorithm("grpo", "ppo", PPOConfig, _importer("grpo", "GRPO"), can_start_from_run=True),
    "sac": Algorithm("sac", "sac", SACConfig, _importer("sac", "SAC")),
    "bc": _CloningAlgorithm("bc", "bc", BCConfig, _importer("bc", "BehaviourCloning")),
    "distil": _DistillingAlgorithm("distil", "distil", DistilConfig, _importer("distil", "Distillation")),
}
_algorithms = dict(_BUILT_IN)


def register_algorithm(name: str, learner: type["Learner"], settings: type[LearnerConfig]) -> None:
    """Make a subclass of `Learner` available as `ab.train(..., algo=name)`, with the class of its settings.

    `settings` is a dataclass that derives from `LearnerConfig`, with a default in every field. Registering a name again
    replaces your earlier algorithm of that name.
    """
    from abreast.learn.algorithms.learner import Learner

    if not isinstance(name, str) or not name or name in _BUILT_IN:
        raise AbreastError(f"An algorithm needs a name that is none of {', '.join(_BUILT_IN)}, not {name!r}.")
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        raise AbreastError(f"An algorithm is a subclass of ab.learn.Learner, not {learner!r}.")
    try:
        defaults = settings()
    except TypeError:
        defaults = None
    has_budget = all(hasattr(defaults, field) for field in ("samples", "worlds", "steps"))
    if not (has_budget and isinstance(defaults, LearnerConfig) and dataclasses.is_dataclass(defaults)):
        raise AbreastError(
            f"The settings of {name} must be a dataclass that derives from ab.learn.LearnerConfig, with a default in "
            "every field, including samples, worlds and steps."
        )
    _algorithms[name] = Algorithm(name, name, settings, lambda: learner)


def algorithm_names() -> list[str]:
    """Return the names that `ab.train` takes as `algo`."""
    return list(_algorithms)


def find_algorithm(name: str) -> Algorithm:
    """Return the entry of that name. A name never causes an import, since it may come from a run's folder."""
    if name not in algorithm_names():
        unknown = unknown_name("algorithm", name, _algorithms)
        raise AbreastError(f"{unknown} For one of your own, call ab.learn.register_algorithm() first.")
    return _algorithms[name]

"""A task's terms: the named, traced functions that make a physics a learning problem."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from abreast.env.world import EndedWorld, ProbedWorld, World
from abreast.errors import AbreastError

Term = Callable[[World], Any]


class Reward(NamedTuple):
    """One term of the reward, and the first value of its weight in `env.weights`."""

    term: Term
    weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class TaskTerms:
    """Each term is a traced function of one `World`. A control step runs them in the order of these attributes.

    Attributes:
        action: returns `ctrl`, which is held for all of the step's physics steps. By default, the action is `ctrl`.
        drives: run before each physics step. They may set `ctrl` and parameters, to model delays and motor curves.
        probes: run inside the last physics step, and may keep in memory what is known only there.
        rewards: each returns a number. The reward is their weighted sum.
        terminations: each returns whether the episode has failed.
        measures: each returns a number, which `eval` averages over the episode. They do not affect learning.
        outcomes: are like measures, but `eval` takes them at each episode's last step.
        events: may change the world or its memory, for example with a push or a new command.
        observations: each returns numbers that the policy and the critic see.
        privileged: each returns numbers that only the critic sees.
        endings: run once where an episode has ended, and see its last state and memory. They suit a curriculum.
        resets: start an episode, from the keyframe and cleared memory. The observations then run again.
    """

    action: Term | None = None
    drives: Mapping[str, Term] = field(default_factory=dict)
    probes: Mapping[str, Callable[[ProbedWorld], None]] = field(default_factory=dict)
    rewards: Mapping[str, Reward]
    terminations: Mapping[str, Term] = field(default_factory=dict)
    measures: Mapping[str, Term] = field(default_factory=dict)
    outcomes: Mapping[str, Term] = field(default_factory=dict)
    events: Mapping[str, Term] = field(default_factory=dict)
    observations: Mapping[str, Term] = field(default_factory=dict)
    privileged: Mapping[str, Term] = field(default_factory=dict)
    endings: Mapping[str, Callable[[EndedWorld], None]] = field(default_factory=dict)
    resets: Mapping[str, Term] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.action is not None and not callable(self.action):
            raise AbreastError(
                f"A task's action is a function of a World that returns ctrl, not {self.action!r}. "
                "Describe the actions themselves with action_size or action_space."
            )
        for section in TERM_SECTIONS:
            terms = frozen_mapping(section, getattr(self, section))
            for name, term in terms.items():
                _check_term(section, name, term)
            object.__setattr__(self, section, terms)
        if shared := set(self.measures) & set(self.outcomes):
            raise AbreastError(f"{sorted(shared)} are both measures and outcomes. Rename one.")

    def functions(self, section: str) -> Mapping[str, Term]:
        """Return the functions of a section, such as "rewards", by name."""
        if section == "rewards":
            return {name: reward.term for name, reward in self.rewards.items()}
        return getattr(self, section)


TERM_SECTIONS = tuple(section.name for section in dataclasses.fields(TaskTerms) if section.name != "action")


def frozen_mapping(argument: str, items: object) -> Mapping[str, Any]:
    """Return a read-only copy of an argument of `Task` that must be a dict."""
    if not isinstance(items, Mapping):
        raise AbreastError(f"A task's {argument} are a dict by name, not {type(items).__name__}.")
    return MappingProxyType(dict(items))


def _check_term(section: str, name: str, term: object) -> None:
    if section == "rewards":
        if not (isinstance(term, Reward) and isinstance(term.weight, numbers.Real) and math.isfinite(term.weight)):
            raise AbreastError(f"rewards[{name!r}] must be Reward(function, weight), with a finite weight.")
        term = term.term
    if not callable(term):
        raise AbreastError(f"{section}[{name!r}] must be a function of a World.")
    try:
        inspect.signature(term, follow_wrapped=False).bind(None)
    except TypeError:
        raise AbreastError(
            f"{section}[{name!r}] must take one argument, the world. Fix any others: lambda world: term(world, 0.5)."
        ) from None
    except ValueError:  # A function that is written in C may have no signature.
        pass

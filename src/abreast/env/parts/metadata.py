"""What a task tells the tools around it. None of this changes what its environment does."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from abreast.env.symmetry import Symmetry
from abreast.errors import AbreastError


@dataclass(frozen=True, kw_only=True)
class TaskMetadata:
    """The facts about a task that training, evaluation and export use.

    Attributes:
        deployment: the keys that `export` adds to its JSON file.
        gymnasium: the id of the Gymnasium environment that this task reproduces.
        scripted: a policy to compare with. It maps a dict of the observations by name to the actions.
        expert: for `ab.demonstrate`. From an environment that has just been reset, it makes a policy for one episode.
        symmetry: how observations and actions look in a mirror, if the task is the same there.
        notes: what the user should be told of how the task was set up.
        config: the settings that the task was built from.
    """

    deployment: Mapping[str, Any] = field(default_factory=dict)
    gymnasium: str | None = None
    scripted: Callable[[Mapping[str, Any]], Any] | None = None
    expert: Callable[[Any], Callable[[Any], Any]] | None = None
    symmetry: Symmetry | None = None
    notes: tuple[str, ...] = ()
    config: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.symmetry, Symmetry | None):
            raise AbreastError(f"A task's symmetry is an ab.Symmetry, not {type(self.symmetry).__name__}.")
        try:
            text = json.dumps(dict(self.deployment), default=lambda array: array.tolist(), allow_nan=False)
        except (AttributeError, TypeError, ValueError) as error:
            raise AbreastError(f"A task's deployment must be a dict that JSON can hold: {error}") from None
        object.__setattr__(self, "deployment", json.loads(text))

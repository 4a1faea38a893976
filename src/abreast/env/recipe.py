"""The learner's settings that suit a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from abreast.errors import AbreastError

# From the numbers of inputs and outputs to a new `torch.nn.Module`. PyTorch is optional, so the type is not named.
NetworkFactory = Callable[[int, int], Any]


@dataclass(frozen=True)
class Recipe:
    """How to train on a task. What the caller of `ab.train` gives overrides it.

    Attributes:
        settings: the settings that differ from an algorithm's defaults, as in {"ppo": {"discount": 0.99}}.
            Asynchronous PPO and GRPO read those of "ppo". An algorithm of your own reads those under its name.
        network: makes each of the learner's networks, in place of the image encoder and the hidden layers.
        unless_changed: more settings like `settings`, which a copy of the task with other terms, actions or physics
            loses. Using a symmetry is one, since a new term may break it.
    """

    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    network: NetworkFactory | None = None
    unless_changed: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Mapping):
            raise AbreastError(f'A recipe\'s settings are a dict such as {{"ppo": {{...}}}}, not {self.settings!r}.')

"""Where each term is in an observation: first the images, then the policy's terms, and then the privileged terms."""

import functools
import math
from dataclasses import dataclass

import abreast.kernel as K
from abreast.env.episode import EnvArrays
from abreast.env.parts.agents import ObservationSettings
from abreast.env.step.term_runner import TermRunner
from abreast.errors import AbreastError


@dataclass(frozen=True)
class ObservationLayout:
    """The columns of one agent's observation. A policy's term is followed by its past values, the newest first.

    Attributes:
        policy_sizes, privileged_sizes: how many numbers each term returns.
        image_shape: the channels, height and width of the images with their history, or () if there are none.
        has_large_array: whether a term returns an array that is to be copied in a loop.
    """

    settings: ObservationSettings
    image_shape: tuple[int, ...]
    policy_sizes: dict[str, int]
    privileged_sizes: dict[str, int]
    has_large_array: bool

    @property
    def pixels(self) -> int:
        """The number of columns that the images fill."""
        return math.prod(self.image_shape) if self.image_shape else 0

    @functools.cached_property
    def term_sizes(self) -> dict[str, int]:
        """How many numbers each term returns, in the order of the columns."""
        return self.policy_sizes | self.privileged_sizes

    @functools.cached_property
    def critic_columns(self) -> dict[str, slice]:
        """The columns of the images and of every term, with their history."""
        widths = {"images": self.pixels} if self.pixels else {}
        widths |= {name: size * self.settings.history for name, size in self.policy_sizes.items()}
        widths |= self.privileged_sizes
        columns = {}
        start = 0
        for name, width in widths.items():
            columns[name] = slice(start, start + width)
            start += width
        return columns

    @property
    def policy_columns(self) -> dict[str, slice]:
        """Those of `critic_columns` that the policy sees."""
        return {name: columns for name, columns in self.critic_columns.items() if name not in self.privileged_sizes}

    @functools.cached_property
    def policy_width(self) -> int:
        return max(columns.stop for columns in self.policy_columns.values())

    @functools.cached_property
    def critic_width(self) -> int:
        return max(columns.stop for columns in self.critic_columns.values())


def trace_observation_layout(
    runner: TermRunner, arrays: EnvArrays, settings: ObservationSettings, image_shape: tuple[int, ...], debug: bool
) -> ObservationLayout:
    """Return the layout. To see how many numbers each term returns, it is traced, or with `debug` run once."""
    terms = runner.terms
    if shared := set(terms.observations) & set(terms.privileged):
        raise AbreastError(f"{sorted(shared)} are both observations and privileged. The critic sees both: keep one.")
    if image_shape and "images" in (*terms.observations, *terms.privileged):
        raise AbreastError('In a task with images=, their columns are named "images". Rename the term of that name.')
    sizes_by_agent: list[dict[str, int]] = []
    large_arrays: list[bool] = []

    def measure(arrays: EnvArrays) -> None:
        for agent in runner.team.each():
            observed = dict(runner.observe(runner.world(arrays), arrays.episode, agent))
            sizes_by_agent.append({name: len(values) for name, values in observed.items()})
            large_arrays.extend(values.has_large_array for values in observed.values())

    ticks = arrays.episode.tick
    if debug:
        K.Kernel(measure).interpret(1, arrays)
    else:
        K.Kernel(measure).trace(ticks.worlds, arrays, device=ticks.device)
    sizes = sizes_by_agent[0]
    for other in sizes_by_agent:
        if other != sizes:
            raise AbreastError(
                f"Each agent's observations need the same sizes, not {sizes} and {other}. Pad with zeros."
            )
    policy_sizes = {name: sizes[name] for name in terms.observations}
    privileged_sizes = {name: sizes[name] for name in terms.privileged}
    return ObservationLayout(settings, image_shape, policy_sizes, privileged_sizes, any(large_arrays))

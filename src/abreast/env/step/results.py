"""Collecting what the terms return in one step: the agents' observations, rewards and metrics.

The values are stacked with their history, checked, zeroed in a world that has failed, and stored. `UnrolledResults`
does that in registers, which is fastest. `LoopedResults` does it in loops over memory, so its code does not grow with
the number of agents or observations.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import abreast.kernel as K
from abreast.env.episode import EpisodeState
from abreast.env.parts.agents import AgentTeam
from abreast.env.step.observation_layout import ObservationLayout
from abreast.env.traced_arrays import TermValues, per_world
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.pytree import leaves

_MOST_UNROLLED_COLUMNS = 400  # in all the agents' observations together, without images


class StepResults(ABC):
    """The values of one step while it is traced. The values are added, checked, zeroed and then stored.

    `numbers` is `StepOutputs.numbers`. It is None for an episode's first observation, which has no past and no reward.
    """

    def __init__(
        self, layout: ObservationLayout, team: AgentTeam, episode: EpisodeState, numbers: K.Array | None
    ) -> None:
        self._layout = layout
        self._team = team
        self._observation: K.Array = episode.observation
        self._numbers = numbers

    @abstractmethod
    def add_rewards(self, agent: Integer, rewards: list[Scalar]) -> None:
        """Take an agent's weighted reward terms."""

    @abstractmethod
    def add_metrics(self, agent: Integer, metrics: list[Scalar]) -> None:
        """Take an agent's measures, followed by its outcomes."""

    @abstractmethod
    def add_observation(self, agent: Integer, terms: Iterable[tuple[str, TermValues]]) -> None:
        """Take the name and the values of each of an agent's observation terms, as `TermRunner.observe` yields them."""

    def load_history(self) -> None:  # noqa: B027
        """Fetch the past observations, if they are not shifted in place."""

    @abstractmethod
    def magnitudes(self) -> list[Scalar]:
        """Return the sum of the absolute values of each observation term, and then of each reward, over all agents."""

    @abstractmethod
    def zero_if(self, condition: Condition) -> None:
        """Replace all the values by zeros in the worlds that meet the condition."""

    @abstractmethod
    def store_observation(self) -> None:
        """Finish `episode.observation`, except for its images. After this, a reset may overwrite it."""

    def store_outputs(self) -> None:  # noqa: B027
        """Finish the outputs: the observation before any reset, the rewards and the metrics."""

    @abstractmethod
    def copy_observation(self, start: int) -> None:
        """Copy `episode.observation`, except for its images, into the outputs from the column `start` on."""

    @property
    def _outputs(self) -> K.Array:
        assert self._numbers is not None
        return self._numbers


class UnrolledResults(StepResults):
    """Keeps each value in a Python list, by agent, until it is stored."""

    def __init__(
        self, layout: ObservationLayout, team: AgentTeam, episode: EpisodeState, numbers: K.Array | None
    ) -> None:
        super().__init__(layout, team, episode, numbers)
        self._rewards: dict[Integer, list[Scalar]] = {agent: [] for agent in range(team.size)}
        self._metrics: dict[Integer, list[Scalar]] = {agent: [] for agent in range(team.size)}
        self._terms: dict[Integer, dict[str, list[Scalar]]] = {agent: {} for agent in range(team.size)}
        self._rows: dict[Integer, list[Scalar]] = {}  # the observations with their history

    def add_rewards(self, agent: Integer, rewards: list[Scalar]) -> None:
        self._rewards[agent] = rewards

    def add_metrics(self, agent: Integer, metrics: list[Scalar]) -> None:
        self._metrics[agent] = metrics

    def add_observation(self, agent: Integer, terms: Iterable[tuple[str, TermValues]]) -> None:
        self._terms[agent] = {name: values.unrolled() for name, values in terms}

    def load_history(self) -> None:
        for agent, terms in self._terms.items():
            previous = None if self._numbers is None else self._load_row(agent)
            row: list[Scalar] = []
            for name, values in terms.items():
                past_frames = self._layout.settings.history - 1 if name in self._layout.policy_sizes else 0
                # At the start of an episode there is no past, so the present stands in for it.
                past = values * past_frames if previous is None else previous[len(row) :][: len(values) * past_frames]
                row += values + past
            self._rows[agent] = row

    def magnitudes(self) -> list[Scalar]:
        by_agent = [[*terms.values(), *self._rewards[agent]] for agent, terms in self._terms.items()]
        return [sum(map(abs, leaves(term))) for term in zip(*by_agent, strict=True)]

    def zero_if(self, condition: Condition) -> None:
        for rows in (self._rewards, self._metrics, self._rows):
            for agent, row in rows.items():
                rows[agent] = [K.where(condition, 0.0, value) for value in row]

    def store_observation(self) -> None:
        for agent, row in self._rows.items():
            _store_row(self._observation, agent, self._layout.pixels, row)

    def store_outputs(self) -> None:
        start = self._layout.critic_width + self._layout.pixels
        for agent, rewards in self._rewards.items():
            _store_row(self._outputs, agent, start, [*self._rows[agent], sum(rewards), *rewards, *self._metrics[agent]])

    def copy_observation(self, start: int) -> None:
        for agent in range(self._team.size):
            _store_row(self._outputs, agent, start + self._layout.pixels, self._load_row(agent))

    def _load_row(self, agent: Integer) -> list[Scalar]:
        columns = range(self._layout.pixels, self._layout.critic_width)
        return [self._observation[K.index(), agent, column] for column in columns]


class LoopedResults(StepResults):
    """Stores an agent's values as soon as its terms have run, and works on the stored arrays in traced loops."""

    def __init__(
        self,
        layout: ObservationLayout,
        team: AgentTeam,
        episode: EpisodeState,
        numbers: K.Array | None,
        reward_count: int,
    ) -> None:
        super().__init__(layout, team, episode, numbers)
        self._reward_column = 2 * layout.critic_width  # The total comes first, and its terms follow.
        self._reward_count = 0 if numbers is None else reward_count

    def add_rewards(self, agent: Integer, rewards: list[Scalar]) -> None:
        _store_row(self._outputs, agent, self._reward_column, [sum(rewards), *rewards])

    def add_metrics(self, agent: Integer, metrics: list[Scalar]) -> None:
        _store_row(self._outputs, agent, self._reward_column + 1 + self._reward_count, metrics)

    def add_observation(self, agent: Integer, terms: Iterable[tuple[str, TermValues]]) -> None:
        row = per_world(self._observation).row(agent)
        has_history = self._layout.settings.history > 1
        if has_history and self._numbers is not None:
            for start, size, stop in self._term_columns():
                for column in K.loop(stop - 1, start + size - 1, -1):  # The oldest frame is overwritten first.
                    row[column] = row[column - size]
        numbers = []
        for name, values in terms:
            numbers += values.store_arrays(row, self._layout.critic_columns[name].start)
        # LLVM's time grows with the square of the accesses to arguments, whose strides it does not know. A table is
        # scratch space with constant offsets, so the numbers pass through one, and a single store in a loop follows.
        if numbers:
            for position, number in K.Table(numbers):
                row[position] = number
        if has_history and self._numbers is None:
            for start, size, stop in self._term_columns():
                for column in K.loop(start + size, stop):  # The present stands in for the past.
                    row[column] = row[column - size]

    def _term_columns(self) -> K.Table[tuple[Integer, Integer, Integer]]:
        """Return each term's first column, the number of its present values, and the column after its history."""
        columns = self._layout.critic_columns
        sizes = self._layout.term_sizes
        return K.Table((columns[name].start, size, columns[name].stop) for name, size in sizes.items())

    def magnitudes(self) -> list[Scalar]:
        i = K.index()
        term_count = len(self._layout.term_sizes)
        totals = K.Scratch(term_count + self._reward_count, fill=0.0)
        columns = self._term_columns()
        for agent in K.loop(self._team.size):
            for term in K.loop(term_count):
                start, size, _ = columns[term]
                total = K.Var(totals[term])
                for column in K.loop(start, start + size):
                    total.value += abs(self._observation[i, agent, column])
                totals[term] = total.value
            for k in K.loop(self._reward_count):
                totals[term_count + k] += abs(self._outputs[i, agent, self._reward_column + 1 + k])
        return [totals[k] for k in range(term_count + self._reward_count)]

    def zero_if(self, condition: Condition) -> None:
        with K.when(condition):
            for agent in K.loop(self._team.size):
                for column in K.loop(self._layout.pixels, self._layout.critic_width):
                    self._observation[K.index(), agent, column] = 0.0
                if self._numbers is not None:
                    for column in K.loop(self._reward_column, self._numbers.shape[2]):
                        self._numbers[K.index(), agent, column] = 0.0

    def store_observation(self) -> None:
        if self._numbers is not None:
            self.copy_observation(self._layout.critic_width)

    def copy_observation(self, start: int) -> None:
        for agent in K.loop(self._team.size):
            for column in K.loop(self._layout.pixels, self._layout.critic_width):
                self._outputs[K.index(), agent, start + column] = self._observation[K.index(), agent, column]


def new_results(
    layout: ObservationLayout, team: AgentTeam, episode: EpisodeState, numbers: K.Array | None, reward_count: int
) -> StepResults:
    """Return the collector that suits the number of values."""
    columns = team.size * (layout.critic_width - layout.pixels)
    if team.is_looped or layout.has_large_array or columns > _MOST_UNROLLED_COLUMNS:
        return LoopedResults(layout, team, episode, numbers, reward_count)
    return UnrolledResults(layout, team, episode, numbers)


def _store_row(array: K.Array, agent: Integer, start: int, values: list[Scalar]) -> None:
    for column, value in enumerate(values, start):
        array[K.index(), agent, column] = value

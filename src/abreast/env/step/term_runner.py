"""Calling a task's terms inside a kernel, each with its own random numbers, and checking what they return."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import abreast.kernel as K
from abreast.env.data import EnvData
from abreast.env.episode import EnvArrays, EpisodeState
from abreast.env.parts.agents import AgentTeam
from abreast.env.parts.terms import TaskTerms, Term
from abreast.env.step.host_randomness import warning_of_draws
from abreast.env.traced_arrays import TermValues
from abreast.env.world import EndedWorld, ProbedWorld, World
from abreast.errors import AbreastError
from abreast.kernel import Condition, Integer, Scalar
from abreast.kernel.lang.mistakes import explanation, users_line
from abreast.sim.physics import Physics
from abreast.sim.sensors.sampler import WorldSeeds
from abreast.sim.world import TracedWorld

_SECTIONS_WITHOUT_VALUES = ("drives", "probes", "events", "endings", "resets")
_DRAWS_PER_SUBSTEP = 4096  # the distance between a drive's streams in consecutive physics steps
_TRACED_AGENT_HINT = " (With a number for agents=, world.agent is traced. For a Python int, give the agents names.)"


class TermRunner:
    """Traces the terms of one task. `dt` is the seconds of a control step."""

    def __init__(self, physics: Physics, terms: TaskTerms, team: AgentTeam, data: EnvData, dt: float) -> None:
        self.terms = terms
        self.team = team
        self._physics = physics
        self._data = data
        self._dt = dt

    def world(self, arrays: EnvArrays, probed: TracedWorld | None = None) -> World:
        """Return the argument for terms, or for probes if the physics has passed the world that is `probed`."""
        if probed is not None:
            return ProbedWorld(probed, *self._context(arrays))
        return World(self._physics.traced_world(arrays.state), *self._context(arrays))

    def ended_world(self, arrays: EnvArrays, truncated: Condition, terminations: Sequence[Condition]) -> EndedWorld:
        """Return the argument for endings."""
        world = EndedWorld(self._physics.traced_world(arrays.state), *self._context(arrays))
        world.truncated = truncated
        world.terminations = dict(zip(self.terms.terminations, terminations, strict=True))
        return world

    def _context(self, arrays: EnvArrays) -> tuple[Any, ...]:
        return self._physics.sensors, arrays.episode, self._data.traced(arrays.data), self._dt

    def run(self, world: World, episode: EpisodeState, section: str) -> None:
        """Trace the terms of a section that only changes the world, such as "events"."""
        for name, term in self.terms.functions(section).items():
            self._call(world, episode, section, name, term)

    def controls(self, world: World, episode: EpisodeState) -> TermValues:
        """Trace the action term, and return the controls."""
        return self._call(world, episode, "action", "action", self.terms.action or _actions_as_controls)

    def scalars(self, world: World, episode: EpisodeState, section: str, agent: Integer | None = None) -> list[Scalar]:
        """Trace the terms of a section in which each returns one number, such as "rewards", and return those."""
        scalars = []
        for name, term in self.terms.functions(section).items():
            values = self._call(world, episode, section, name, term, agent)
            if len(values) != 1:
                raise AbreastError(
                    f"{section}[{name!r}] returns {len(values)} values. It must return one. Python's sum() of "
                    "vectors is a vector: add up all the numbers with np.sum(vectors), or take a length with .norm()."
                )
            scalars += values.unrolled()
        return scalars

    def observe(
        self, world: World, episode: EpisodeState, agent: Integer, at_reset: bool = False
    ) -> Iterator[tuple[str, TermValues]]:
        """Trace an agent's observation terms and then its privileged ones, and yield each one's name and values.

        A term is traced only when it is asked for, so an array that one returns can be copied before the next runs.
        """
        occasion = "at reset" if at_reset else ""  # One tick can observe twice, and the noise must differ.
        for section in ("observations", "privileged"):
            for name, term in self.terms.functions(section).items():
                yield name, self._call(world, episode, section, name, term, agent, occasion)

    def _call(
        self,
        world: World,
        episode: EpisodeState,
        section: str,
        name: str,
        term: Term,
        agent: Integer | None = None,
        occasion: str = "",
    ) -> TermValues:
        world.agent = agent
        world.random = self.stream(episode, f"{section} {name} {occasion}", agent, world.substep)
        label = f"{section}[{name!r}]"
        try:
            with warning_of_draws(term, label):
                result = term(world)
            values = TermValues(result)
            if section in _SECTIONS_WITHOUT_VALUES:
                if values.pieces:
                    raise AbreastError("it returns a value, which would be lost. Assign it: world.qpos = ...")
            elif not values.pieces or not values.are_numbers:
                raise AbreastError(f"it must return numbers, not {result!r}.")
        except Exception as error:
            if not (meaning := explanation(error)):
                error.add_note(f"It was raised in the task's {label}.")
                raise
            hint = _TRACED_AGENT_HINT if isinstance(agent, K.Value) else ""
            raise AbreastError(f"{label}: {meaning}{hint}{users_line(error)}") from error
        return values

    def stream(self, episode: EpisodeState, label: str, agent: Integer | None = None, substep: Integer = 0) -> K.Random:
        """Return this tick's random numbers for a label. Since labels key them, a new term changes no other's draws."""
        i = K.index()
        key = WorldSeeds(episode.seed, episode.own_seed).key(i)
        tick = episode.tick[i]
        first_draw: Integer
        if isinstance(agent, K.Value):
            first_draw = K.Table([_first_draw(label, number) for number in range(self.team.size)])[agent]
        else:
            first_draw = _first_draw(label, agent or 0)
        return K.Random(*key, tick, start=first_draw + _DRAWS_PER_SUBSTEP * substep)


def _first_draw(label: str, agent: int) -> int:
    """Return the number of a stream's first draw. Agent 0 draws what a task without a team would."""
    return zlib.crc32(f"{label}{agent or ''}".encode()) >> 2


def _actions_as_controls(world: World) -> object:
    return world.team_actions

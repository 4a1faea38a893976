"""How an observation is laid out and kept: the images, the policy's terms with their history, the privileged terms."""

import math

import abreast.kernel as K
from abreast.env.task import Task
from abreast.env.world import Episode
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves

Observed = list[list[list[Scalar]]]  # the policy's terms and the privileged ones, each as a list of numbers


class Observer:
    """Images may be large, so they are copied in loops. The terms are unrolled."""

    def __init__(self, task: Task) -> None:
        self._task, self.pixels = task, math.prod(task.image_shape or [0])

    def terms(self, episode: Episode, agent: int) -> list[Scalar]:
        return [episode.observation[K.index(), agent, k] for k in range(self.pixels, episode.observation.shape[2])]

    def with_history(self, observed: Observed, last: list[Scalar] | None) -> list[Scalar]:
        """Each of the policy's terms followed by its past, which at the start of an episode is the present again."""
        (terms, privileged), history = observed, self._task.history
        result: list[Scalar] = []
        for term in terms:
            result += term * history if last is None else term + last[len(result) :][: len(term) * (history - 1)]
        return result + leaves(privileged)

    def keep(self, episode: Episode, seen: list[list[Scalar]], failed: K.Condition, fresh: bool) -> None:
        i, kept, history = K.index(), episode.observation, self._task.history
        for agent, values in enumerate(seen):
            write(kept, agent, self.pixels, values)
        first, frame = 0, self.pixels // history
        for name, part in self._task.images.items():
            (_, rows, columns), array = self._task.image_shape, episode.readings[name][part]
            array.require_length(1, rows)
            array.require_length(2, columns)
            for channel in [()] if len(array.shape) == 3 else [(0,), (1,), (2,)]:
                for row in K.loop(rows):
                    for column in K.loop(columns):
                        pixel, at = (
                            K.where(failed, 0.0, array[i, row, column, *channel]),
                            first + row * columns + column,
                        )
                        for age in reversed(range(history)):
                            kept[i, 0, at + age * frame] = (
                                pixel if fresh or not age else kept[i, 0, at + (age - 1) * frame]
                            )
                first += rows * columns

    def copy_images(self, episode: Episode, numbers: K.Array, start: int) -> None:
        for k in K.loop(self.pixels):
            numbers[K.index(), 0, start + k] = episode.observation[K.index(), 0, k]


def write(array: K.Array, agent: int, start: int, values: list[Scalar]) -> None:
    for column, value in enumerate(values, start):
        array[K.index(), agent, column] = value

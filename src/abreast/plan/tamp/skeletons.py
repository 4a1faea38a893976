"""Which sequence of picks and places to try next: short ones first, and new ones that clear what was in the way."""

import heapq
import itertools

import numpy as np

from abreast.plan.tamp.candidates import MAX_ACTIONS

Actions = tuple[tuple[int, int], ...]  # each an item, and the surface to put it on

_RETRY = 0.5  # Each try counts as this much of one more action.


class Skeletons:
    def __init__(self, goal: dict[int, int], left: list[int], surfaces: int, movable: set[int]) -> None:
        """`left` are the items that are not yet where the goal has them."""
        self._goal, self._surfaces, self._movable = goal, surfaces, movable
        self._queue: list[tuple[float, int, Actions]] = []
        self._known: set[Actions] = set()
        self._order = itertools.count()
        self._offer(tuple((item, goal[item]) for item in left), 0.0)

    def _offer(self, actions: Actions, least: float) -> None:
        last = dict(actions)
        actions += tuple((item, surface) for item, surface in self._goal.items() if last.get(item, surface) != surface)
        if actions not in self._known and len(actions) <= MAX_ACTIONS:
            self._known.add(actions)
            heapq.heappush(self._queue, (max(least, len(actions)), next(self._order), actions))

    def take(self) -> Actions:
        self._rank, _, actions = heapq.heappop(self._queue)
        heapq.heappush(self._queue, (self._rank + _RETRY, next(self._order), actions))
        return actions

    def blame(self, actions: Actions, action: int, item: int, of_the_arm: bool) -> None:
        """That item was in the way of that action. An order matters to the arm, but not to where things fit."""
        before, after, rank = actions[:action], actions[action:], self._rank + _RETRY
        if moved := [k for k, (own, _) in enumerate(before) if own == item]:
            if of_the_arm:
                self._offer((*before[: moved[-1]], after[0], *before[moved[-1] :], *after[1:]), rank)
        elif item in self._movable:
            for k in [k for k, (own, _) in enumerate(after) if own == item][:1]:
                self._offer((*before, after[k], *after[:k], *after[k + 1 :]), rank)
            for surface in sorted(range(self._surfaces), key=lambda own: own in self._goal.values()):
                self._offer((*before, (item, surface), *after), rank)


def stands_of(actions: Actions, items: int) -> np.ndarray:
    stands = np.tile(np.arange(items, dtype=np.int32), (len(actions), 1))
    for k, (item, _) in enumerate(actions):
        stands[k + 1 :, item] = items + k
    return stands

"""Choosing the skeleton to try next. A skeleton is a sequence of picks and places, without grasps or poses.

Short ones come first, and each failure suggests new ones that clear what was in the way.
"""

import heapq
import itertools

import numpy as np

MAX_ACTIONS = 32
_RETRY_COST = 0.5  # Each try of a skeleton counts as this much of one more action.

Skeleton = tuple[tuple[int, int], ...]  # Each action is an item, and the surface to put it on.


class SkeletonQueue:
    """A priority queue of skeletons. One that is taken stays in the queue, at a higher cost.

    Args:
        goal: the surface for each item that has one.
        misplaced: the items that are not yet on their goal's surface.
        movable: the items that have a grasp.
    """

    def __init__(self, goal: dict[int, int], misplaced: list[int], surface_count: int, movable: set[int]) -> None:
        self._goal = goal
        self._surface_count = surface_count
        self._movable = movable
        self._heap: list[tuple[float, int, Skeleton]] = []
        self._seen: set[Skeleton] = set()
        self._tie_breaker = itertools.count()
        self._last_cost = 0.0
        self._offer(tuple((item, goal[item]) for item in misplaced), 0.0)

    def _offer(self, skeleton: Skeleton, least_cost: float) -> None:
        """Adds a new skeleton, followed by actions that return any item that it leaves off its goal's surface."""
        final = dict(skeleton)
        skeleton += tuple(
            (item, surface) for item, surface in self._goal.items() if final.get(item, surface) != surface
        )
        if skeleton not in self._seen and len(skeleton) <= MAX_ACTIONS:
            self._seen.add(skeleton)
            heapq.heappush(self._heap, (max(least_cost, len(skeleton)), next(self._tie_breaker), skeleton))

    def take(self) -> Skeleton:
        self._last_cost, _, skeleton = heapq.heappop(self._heap)
        heapq.heappush(self._heap, (self._last_cost + _RETRY_COST, next(self._tie_breaker), skeleton))
        return skeleton

    def blame(self, skeleton: Skeleton, action: int, item: int, blocks_arm: bool) -> None:
        """Offers skeletons that might succeed, given that an item was in the way of an action of the last one taken."""
        before, after = skeleton[:action], skeleton[action:]
        cost = self._last_cost + _RETRY_COST
        earlier_moves = [k for k, (moved, _) in enumerate(before) if moved == item]
        if earlier_moves:
            if blocks_arm:  # The order matters to the arm, but not to where things fit.
                k = earlier_moves[-1]
                self._offer((*before[:k], after[0], *before[k:], *after[1:]), cost)
        elif item in self._movable:
            later_moves = [k for k, (moved, _) in enumerate(after) if moved == item]
            if later_moves:
                k = later_moves[0]
                self._offer((*before, after[k], *after[:k], *after[k + 1 :]), cost)
            # Surfaces that no goal needs are tried first.
            for surface in sorted(range(self._surface_count), key=lambda number: number in self._goal.values()):
                self._offer((*before, (item, surface), *after), cost)


def placements_before(skeleton: Skeleton, item_count: int) -> np.ndarray:
    """Returns each item's placement before each action. Item k starts at k, and action k makes `item_count + k`."""
    placements = np.tile(np.arange(item_count, dtype=np.int32), (len(skeleton), 1))
    for k, (item, _) in enumerate(skeleton):
        placements[k + 1 :, item] = item_count + k
    return placements

"""A held object that rests on an obstacle, or on a link that stands still, at the start or the goal.

Such an end is replaced by a valid state just above it, and a short straight motion joins the two. Only in that motion
may the object touch what it rests on, and only until it has come free.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.kinematics.batched import Kinematics
from abreast.plan.collision.results import NO_COLLISION
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.sampling.launch import Searches

DEEPEST = 0.002  # metres. An object that is further into an obstacle does not rest on it.
_CLEAR = 0.001  # how far it goes on after it has come free
_SAMPLES = 50
_METRES_PER_RADIAN = 0.05  # An arm with few joints lifts the object, even if that turns it.
_DIRECTIONS = np.array([own for own in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(own)])
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)

# The direction in which to leave a start (0) or a goal (1), if the user gave one.
Direction = Callable[[np.ndarray, int], np.ndarray | None]


class Ends(NamedTuple):
    """The start and the goals, as rows."""

    asked: np.ndarray
    lifted: np.ndarray  # the same, unless something rests there

    def outer(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The motions before and after one between lifted ends. Each has one row if there is none."""
        # A search may have gone whole turns round a joint with no limits.
        k = 1 + int(np.lexsort((abs(self.lifted[1:] - last).sum(1), -np.cos(self.lifted[1:] - last).sum(1)))[0])
        before = [self.asked[0]] * bool((self.asked[0] != self.lifted[0]).any())
        after = [self.asked[k] + (last - self.lifted[k])] * bool((self.asked[k] != self.lifted[k]).any())
        return np.array([*before, first]), np.array([last, *after])


class Lifter:
    """For one query. `kinematics` is called only if something may rest."""

    def __init__(
        self,
        collisions: CollisionWorld,
        searches: Searches,
        kinematics: Callable[[], Kinematics],
        direction: Direction | None,
    ) -> None:
        self._collisions, self._searches = collisions, searches
        self._kinematics, self._direction = kinematics, direction

    def ends(self, asked: np.ndarray, start_may_rest: bool = True) -> Ends:
        """An end that is not valid, and cannot be lifted, stays as it is."""
        lifted = asked.copy()
        for k in np.flatnonzero(self._searches.faults_of(asked)[:, 0] != NO_COLLISION):
            if (k or start_may_rest) and (above := self._lifted(asked[k], 1 if k else 0)) is not None:
                lifted[k] = above
        return Ends(asked, lifted)

    def _supports(self, q: np.ndarray) -> tuple[set[int], int] | None:
        """The supports that held objects touch, and a link that holds one. None if anything else is wrong."""
        supports, link = set[int](), 0
        while True:
            with self._collisions.relaxed(supports):
                part, other = self._searches.faults_of(q[None])[0].tolist()
            if part == NO_COLLISION:
                return supports, link
            if (found := self._collisions.resting(part, other)) is None:
                return None
            supports.add(found[1])
            link = found[0].link

    def _lifted(self, q: np.ndarray, end: int) -> np.ndarray | None:
        if (found := self._supports(q)) is None:
            return None
        supports, link = found
        kinematics, given = self._kinematics(), self._direction and self._direction(q, end)
        up = -np.array(kinematics.model.source.gravity) if any(kinematics.model.source.gravity) else np.eye(3)[2]
        directions = _DIRECTIONS[np.argsort(-_DIRECTIONS @ up, kind="stable")] if given is None else [given]
        # Twice the margin leaves room for a stroke at a slant.
        reach = DEEPEST + _CLEAR + 2 * self._collisions.margin
        for direction in directions:
            rate = (_shifted(kinematics, link, q, reach * direction) - q) / reach
            if (above := self._left_along(q, rate, reach, supports)) is not None:
                return above
        return None

    def _left_along(self, q: np.ndarray, rate: np.ndarray, reach: float, supports: set[int]) -> np.ndarray | None:
        """The first state with room to spare, if the object comes free that way. `rate` is for each metre."""
        searches, relaxed = self._searches, self._collisions.relaxed

        def first_valid(distances: np.ndarray) -> float:
            valid = searches.faults_of(q + distances[:, None] * rate)[:, 0] == NO_COLLISION
            return float(abs(distances[valid]).min(initial=np.inf))

        near = np.linspace(0, DEEPEST, _SAMPLES + 1)
        with relaxed((), margin=False):
            free, behind = first_valid(near), first_valid(-near)
        clear = first_valid(np.linspace(0, reach - _CLEAR, _SAMPLES + 1))
        if behind < free or np.isinf(free + clear):  # If it comes free sooner the other way, this way leads through.
            return None
        for distance in (clear + _CLEAR, clear + near[1]):
            above = q + distance * rate
            with relaxed(supports):
                leaves = searches.is_free(q, above)
            with relaxed((), margin=False):
                stays_free = searches.is_free(q + (free + near[1]) * rate, above)
            if leaves and stays_free and searches.faults_of(above[None])[0, 0] == NO_COLLISION:
                return above
        return None


def _shifted(kinematics: Kinematics, link: int, q: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """A configuration near `q` that moves a link by `shift` without turning it, as nearly as the joints can."""
    name, weights = kinematics.model.link_names[link], np.repeat([1.0, _METRES_PER_RADIAN], 3)
    target = Pose(shift) @ kinematics.pose(q, name)
    for _ in range(3):
        pose = kinematics.pose(q, name)
        w, *turn = (target @ pose.inverse()).wxyz
        error = np.r_[target.position - pose.position, np.copysign(2.0, w) * np.array(turn)]
        q = q + np.linalg.lstsq(weights[:, None] * kinematics.jacobian(q, name), weights * error, rcond=1e-3)[0]
    return q

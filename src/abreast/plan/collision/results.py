"""What a collision check has found so far. Each kind of query records different things, and stops at a different time.

A colliding pair is two numbers: a part of the robot, and then either an obstacle's row or −2 − k for part k.
"""

from collections.abc import Iterator

import abreast.kernel as K
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Condition, Integer, Scalar

NO_COLLISION = -1  # stands for both numbers of a colliding pair when there is none

Witness = tuple[Vec3, Vec3]  # in a part's frame: its nearest point, and the vector to that from the other shape's


class CheckResult:
    """Finds whether the state in any lane collides. The first collision ends the search.

    Attributes:
        searching: is true until the answer is known, and so stays true if all the states are free.
        live: is true in the lanes in which no collision has been found, and which are still being tested.
        grazing: is true in the lanes in which a motion has come within millimetres of something.
    """

    # A motion from a free state cannot get a shape wholly inside a closed mesh without crossing its surface.
    tests_containment = False
    measures_distance = False

    def __init__(self, live: Condition = True) -> None:
        self.searching = K.Var(True, uniform=True)
        self.live = K.Var(live)
        self.grazing = K.Var(False)

    def threshold(self, margin: Scalar) -> Scalar:
        """Returns the distance below which a pair of shapes can change the result."""
        return margin

    def report(
        self, lanes: Condition, part: Integer, other: Integer, distance: Scalar = 0.0, witness: Witness | None = None
    ) -> None:
        """Records that a pair is within the threshold in these lanes."""
        self.searching.value &= ~K.any_lane(lanes & self.live.value)

    def loop(self, start: Integer, stop: Integer) -> Iterator[Integer]:
        """Is like `K.loop`, but ends as soon as the answer is known."""
        counter = K.Var(start, uniform=True)
        for _ in K.while_any(lambda: (counter.value < stop) & self.searching.value):
            index = counter.value
            yield index
            counter.value = index + 1


class PerStateResult(CheckResult):
    """Finds for each lane whether its state collides, and one pair that does."""

    tests_containment = True

    def __init__(self, live: Condition = True) -> None:
        super().__init__(live)
        self.colliding_pair: K.Var[tuple[Integer, Integer]] = K.Var((NO_COLLISION, NO_COLLISION))

    def report(
        self, lanes: Condition, part: Integer, other: Integer, distance: Scalar = 0.0, witness: Witness | None = None
    ) -> None:
        lanes = lanes & self.live.value
        with K.when(K.any_lane(lanes)):
            self._set_pair(lanes, part, other)
            self.live.value &= K.logical_not(lanes)
            self.searching.value = K.any_lane(self.live.value)

    def _set_pair(self, lanes: Condition, part: Integer, other: Integer) -> None:
        pair = self.colliding_pair
        pair.value = K.where(lanes, part, pair.value[0]), K.where(lanes, other, pair.value[1])


class ClearanceResult(PerStateResult):
    """Finds each lane's least distance up to a limit, with the nearest pair and its witness points."""

    measures_distance = True

    def __init__(self, limit: Scalar) -> None:
        super().__init__()
        self.distance = K.Var(limit)
        self.witness: K.Var[Witness] = K.Var((Vec3(), Vec3()))

    def threshold(self, margin: Scalar) -> Scalar:
        return self.distance.value

    def report(
        self, lanes: Condition, part: Integer, other: Integer, distance: Scalar = 0.0, witness: Witness | None = None
    ) -> None:
        lanes = lanes & (distance < self.distance.value)
        self._set_pair(lanes, part, other)
        self.witness.value = chosen(lanes, witness or self.witness.value, self.witness.value)
        self.distance.value = K.where(lanes, K.clip(distance, 0.0), self.distance.value)
        self.live.value = self.distance.value > 0

"""What a check has found so far. Each kind of question ends its search in its own way."""

from collections.abc import Iterator
from typing import Any

import abreast.kernel as K
from abreast.geometry.vector import Vec3, chosen
from abreast.kernel import Scalar

NOTHING = -1  # as a culprit


class CheckResult:
    """Whether any of the lanes' states collides: the first collision ends the search.

    A culprit is a part, and either an obstacle or, as −2 − its index, another part.
    """

    solid = False  # whether to look for shapes that are wholly inside a closed mesh. No motion can get one there.
    measures = False

    def __init__(self, live: Scalar = True) -> None:
        self.going: K.Var[Scalar] = K.Var(True, uniform=True)
        self.live = K.Var(live)  # the lanes whose answer is still open
        self.grazing = K.Var(False)  # those where a motion has come within millimetres of something

    def within(self, margin: Scalar) -> Scalar:
        """The distance below which two shapes matter."""
        return margin

    def touch(self, lanes: Scalar, part: Scalar, other: Scalar, distance: Scalar = 0.0, witness: Any = None) -> None:
        self.going.value &= ~K.any_lane(lanes & self.live.value)

    def loop(self, start: Scalar, stop: Scalar) -> Iterator[Scalar]:
        """`K.loop`, until the answer is known."""
        position = K.Var(start, uniform=True)
        for _ in K.while_any(lambda: (position.value < stop) & self.going.value):
            now = position.value
            yield now
            position.value = now + 1


class EachState(CheckResult):
    """Whether each lane's state collides, and on what."""

    solid = True

    def __init__(self, live: Scalar = True) -> None:
        super().__init__(live)
        self.culprit = K.Var((NOTHING, NOTHING))

    def touch(self, lanes: Scalar, part: Scalar, other: Scalar, distance: Scalar = 0.0, witness: Any = None) -> None:
        lanes = lanes & self.live.value
        with K.when(K.any_lane(lanes)):
            self._blame(lanes, part, other)
            self.live.value &= ~lanes
            self.going.value = K.any_lane(self.live.value)

    def _blame(self, lanes: Scalar, part: Scalar, other: Scalar) -> None:
        self.culprit.value = K.where(lanes, part, self.culprit.value[0]), K.where(lanes, other, self.culprit.value[1])


class Clearance(EachState):
    """Each lane's least distance, up to a limit."""

    measures = True

    def __init__(self, limit: Scalar) -> None:
        super().__init__()
        self.distance = K.Var(limit)
        # In the part's frame: its nearest point, and the way to that from the other shape's.
        self.witness = K.Var((Vec3(), Vec3()))

    def within(self, margin: Scalar) -> Scalar:
        return self.distance.value

    def touch(self, lanes: Scalar, part: Scalar, other: Scalar, distance: Scalar = 0.0, witness: Any = None) -> None:
        lanes = lanes & (distance < self.distance.value)
        self._blame(lanes, part, other)
        self.witness.value = chosen(lanes, witness or self.witness.value, self.witness.value)
        self.distance.value = K.where(lanes, K.clip(distance, 0.0), self.distance.value)
        self.live.value = self.distance.value > 0

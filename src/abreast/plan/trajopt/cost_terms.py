"""What a trajectory should do besides be quick, as rows: keep clear, guide the tool, please the user."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, X, Y, Z, choose
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.collision.parts import frame_links
from abreast.plan.collision.placed_frames import PlacedFrames
from abreast.plan.collision.proximity import Proximity, SphereApproximation
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.trajopt.bspline import MAX_SPANS, SAMPLES_PER_SPAN
from abreast.plan.trajopt.penalties import Row, Rows, Vectors
from abreast.plan.trajopt.torques import Torques

_SAMPLES = MAX_SPANS * SAMPLES_PER_SPAN
_NEAR_ROWS = 2048
_LINE_WEIGHT, _TURN_WEIGHT, _TILT_WEIGHT = 3e5, 5e3, 1.0  # The last is for a whole tolerance.
LINE_WIDTH = 11  # the tool's position and wxyz at the motion's end; the line from there; the time that it takes

Cost = Callable[["Moment"], Any]


class Moment:
    """One instant of a trajectory, as a cost sees it.

    Attributes:
        q, qd: the planned joints' positions and velocities.
        progress: from 0 at the start to 1 at the goal.
    """

    def __init__(self, joints: JointSet, held: Sequence[Scalar], q: Any, qd: Any, progress: Scalar) -> None:
        self.q, self.qd, self.progress = K.Vector(q), K.Vector(qd), progress
        self._frames = Frames(joints.tree, joints.qpos(q, held))
        self._rates = joints.spread(qd, self._frames.qpos)

    def pose(self, name: str) -> Transform:
        """The `position` and `rotation` of a link or site."""
        site, frames = self._frames.tree.frame(name), self._frames
        return Transform(
            frames.position(site.link, site.pose), (frames.poses[site.link] @ site.pose.transform()).rotation
        )

    def velocity(self, name: str) -> Spatial:
        """Its `linear` and `angular` velocity, in the world's axes."""
        site = self._frames.tree.frame(name)
        motion = self._frames.motions(self._rates)[site.link]
        return Spatial(motion.angular, motion.at(self._frames.poses[site.link].apply(site.pose.transform().position)))


class Wishes(NamedTuple):
    """What an optimiser is compiled for."""

    tool: Site | None
    torques: Torques | None
    costs: tuple[Cost, ...]


def checked_costs(costs: Any) -> tuple[Cost, ...]:
    if not isinstance(costs, (list, tuple)) or not all(map(callable, costs)):
        raise AbreastError(f"costs= takes a list of functions, each of one moment of the trajectory, not {costs!r}.")
    return tuple(costs)


class Guides(NamedTuple):
    """A kernel's arguments."""

    lines: Any  # (seeds, 2, LINE_WIDTH): to retreat, and to approach
    up: Any  # the tool's axis that must stay near the vertical
    tilt: Any  # by how much it may stray, or zero


class Aims:
    """The rows of one iteration."""

    def __init__(self, joints: JointSet, wishes: Wishes, tables: CollisionTables, vectors: Vectors) -> None:
        self._joints, self._wishes, self._tables, self._vectors = joints, wishes, tables, vectors
        self._held, self._places = tables.held_values(joints), Rows(vectors, _NEAR_ROWS)
        self._costs = Rows(vectors, _NEAR_ROWS)
        self.penalties = [self._places, *[self._costs] * bool(wishes.costs)]
        self.ratios = [Rows(vectors, _SAMPLES * joints.size, ratios=True)] if wishes.torques else []
        self.cost = K.Var(0.0)  # the user's

    def keep_clear(
        self,
        sample: Scalar,
        state: Any,
        covers: SphereApproximation,
        guides: Guides,
        reach: Scalar,
        gap: Scalar,
        weight: Scalar,
    ) -> None:
        """Of what is nearer than `gap`. The tool is guided here too, since both need the frames."""
        share, placed = self._vectors.basis.samples[sample, 1], PlacedFrames(self._joints, state[0], self._held)
        # A line is known to be free, and the spheres may not fit along it.
        weight = K.where(self._guide(sample, placed, guides), 0.0, weight) if self._wishes.tool else weight
        proximity = Proximity(self._tables, covers, placed, reach, [0.5 * share * rate for rate in state[1]])
        for near in proximity.to_obstacles():
            self._places.append(Row(sample, near.distance, [near.gradient], weight, gap, math.inf))
        for near in proximity.to_itself():
            self._places.append(Row(sample, near.distance, [near.gradient], weight, 0.5 * gap, math.inf))

    def _guide(self, sample: Scalar, placed: PlacedFrames, guides: Guides) -> Scalar:
        """Returns whether the sample is on a line."""
        tool, samples, frames = self._wishes.tool, self._vectors.basis.samples, placed.frames
        assert tool is not None
        frame = frame_links(frames.tree).index(frames.tree.weld_roots[tool.link])
        position, turn = frames.position(tool.link, tool.pose), frames.orientation(tool.link) @ tool.pose.quat()

        def add(rows: list[tuple[Scalar, Spatial, Scalar, Scalar, Scalar]]) -> None:
            for value, wrench, *law in K.Table(rows):
                self._places.append(Row(sample, value, [placed.joint_forces(wrench, frame)], *law))

        with K.when(guides.tilt > 0):
            up, free = turn.matrix().apply(Vec3(*guides.up)), 0.4 * guides.tilt
            # Beyond a quarter turn these would shrink again.
            gain = K.acos(K.clip(up.z, -1.0, 0.9999)) / K.sqrt(K.clip(1.0 - up.z * up.z, 2e-4))
            add(
                [
                    (up.dot(own) * gain, Spatial(up.cross(own)), _TILT_WEIGHT / guides.tilt**2, -free, free)
                    for own in (X, Y)
                ]
            )
        on_line = K.Var(False)
        for end in K.loop(2):
            row = [guides.lines[K.index(), end, k] for k in range(LINE_WIDTH)]
            further = K.clip(sample + 1 - 2 * end, 0, samples.shape[0] - 1)
            on, next_on = (abs(samples[own, 0] - end) <= row[10] for own in (sample, further))
            with K.when(K.any_lane(on)):
                on_line.value |= on
                offset, line = position - Vec3(*row[:3]), Vec3(*row[7:10])
                way, twist = line.unit(Z), (turn @ Quat(*row[3:7]).inverse()).log()
                first = way.cross(choose(abs(way.x) < 0.7, X, Y)).unit(X)
                pull, hold = (K.where(on, own, 0.0) for own in (_LINE_WEIGHT, _TURN_WEIGHT))
                least = K.where(next_on, 0.0, line.norm())
                add(
                    [
                        *(
                            (offset.dot(own), Spatial.along(own, position), pull, 0.0, 0.0)
                            for own in (first, way.cross(first))
                        ),
                        (offset.dot(way), Spatial.along(way, position), 0.1 * pull, least, math.inf),
                        *((twist.dot(own), Spatial(own), hold, 0.0, 0.0) for own in (X, Y, Z)),
                    ]
                )
        return on_line.value

    def please(self, sample: Scalar, state: Any, duration: Scalar) -> None:
        progress, share = (self._vectors.basis.samples[sample, k] for k in range(2))
        for cost in self._wishes.costs:

            def evaluate(own: Any) -> Any:
                return cost(Moment(self._joints, self._held, own[0], [x / duration for x in own[1]], progress))

            linearised = K.Linearised(evaluate, state[:2])
            values, squared = leaves(linearised.value), isinstance(linearised.value, (list, tuple, K.Vector))
            if not values or not all(isinstance(x, (K.Value, float, int)) for x in values):
                raise AbreastError(
                    f"A cost must return a number, or a list of them to square, not {linearised.value!r}."
                )
            for k, value in enumerate(values):
                gradient = linearised.reverse([float(k == own) for own in range(len(values))])
                self.cost.value += share * (value * value if squared else value)
                if not squared:  # It is taken as the square of something, which gives it a curvature.
                    value = K.sqrt(abs(value) + 1e-4)
                    gradient = [[0.5 * x / value for x in own] for own in gradient]
                self._costs.append(Row(sample, value, gradient, 2.0 * share))

    def spare_motors(self, sample: Scalar, state: Any, duration: Scalar, most: Sequence[Scalar]) -> None:
        if (torques := self._wishes.torques) is not None:
            linearised = K.Linearised(lambda own: torques.shares(in_seconds(own, duration), self._held, most), state)
            ratios, share = K.Table(linearised.value), self._vectors.basis.samples[sample, 1]
            for joint in K.loop(len(ratios)):
                with K.when(K.any_lane(ratios[joint] > 0.4)):
                    gradient = linearised.reverse([K.where(joint == k, 1.0, 0.0) for k in range(len(ratios))])
                    self.ratios[0].append(Row(sample, ratios[joint], gradient, share))


def in_seconds(state: Any, duration: Scalar) -> list[list[Scalar]]:
    return [[x * (1.0 / duration**order) for x in own] for order, own in enumerate(state)]

"""Inverse kinematics for one target, traced: damped least squares from a different seed in every lane."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.collision.checker import CollisionCheck
from abreast.plan.collision.results import PerStateResult
from abreast.plan.collision.tables import CollisionTables

METRES_PER_RADIAN = 0.3  # weighs the two kinds of error
_DAMPING = 0.2  # times the squared error. With much less, a target out of reach is missed by more than need be.
_PATIENCE = 16  # steps, before a lane takes a new seed
_PULLS = 40  # steps of a lane toward a posture, before it settles


class Settings(NamedTuple):
    seed: Any
    first: Any  # the number of the launch's first target
    steps: Any  # at most
    least_steps: Any  # before the best answer so far is taken
    metres: Any
    radians: Any
    pulls: Any  # whether the answer should be near the posture


class Solver:
    """A target is a position and a quaternion for each tool. A quaternion of zeros asks for the position alone."""

    def __init__(self, joints: JointSet, tools: list[Site], checks: bool) -> None:
        self._joints, self._tools, self._checks = joints, tools, checks
        self._limits = [placed.joint.limits for placed in joints.joints]

    def __call__(
        self,
        tables: CollisionTables,
        held: K.Array,
        settings: Settings,
        targets: K.Array,
        postures: K.Array,
        found: K.Array,
    ) -> None:
        """A row of `found` is a configuration, the metres and radians left, and whether that solves it."""
        target, size = K.group(), self._joints.size
        random = K.Random(settings.seed, K.lane(), settings.first + target)
        posture, rest = (
            [postures[target, k] for k in range(size)],
            [held[k] for k in range(len(self._joints.held_values()))],
        )
        middles = self._middles(Vec3(*(targets[target, k] for k in range(3))))
        first = [
            K.where(settings.pulls & (K.lane() == 0), a, b)
            for a, b in zip(posture, self._draw(random, middles), strict=True)
        ]
        q, age, solved = K.Var(first), K.Var(0), K.Var(False, uniform=True)
        best = K.Var([math.inf, *first, math.inf, math.inf])  # each lane's: a score, a configuration and its errors
        for step in K.while_any(lambda: ~solved.value, limit=settings.steps):
            rows, errors, metres, radians = self._linearised(q.value, rest, targets, target)
            pulling = settings.pulls & (age.value < _PULLS)
            arrived = (metres < 0.1 * settings.metres) & (radians < 0.1 * settings.radians) & ~pulling
            ends = (
                arrived | (age.value >= K.where(settings.pulls, _PULLS + 6, _PATIENCE)) | (step == settings.steps - 1)
            )
            with K.when(K.any_lane(ends)):
                sound = self._free(tables, q.value, ends & (metres <= settings.metres) & (radians <= settings.radians))
                away = [a - b for a, b in zip(q.value, posture, strict=True)]
                # Any solution scores below zero, and any failure above.
                score = K.where(sound, -1.0 / (1.0 + dot(away, away)), metres + METRES_PER_RADIAN * radians)
                with K.when(ends & (score < best.value[0])):
                    best.value = [score, *q.value, metres, radians]
                solved.value = K.any_lane(best.value[0] < 0) & (step >= settings.least_steps)
            pull = [K.where(pulling, 0.3 * (b - a), 0.0) for a, b in zip(q.value, posture, strict=True)]
            q.value, age.value = stepped(self._joints, q.value, rows, errors, pull), age.value + 1
            with K.when(ends & ~solved.value):
                q.value, age.value = self._draw(random, middles), 0
        score, *answer = best.value
        winner = K.lane_argmin(score)
        for k, value in enumerate([*answer, score < 0]):
            found[target, k] = K.from_lane(value, winner)

    def _middles(self, position: Vec3) -> list[Scalar]:
        """Of the seeds, for joints without limits. A slide's is as far along its axis as the first tool must go."""
        joints, tool = self._joints, self._tools[0]
        rest = Frames(joints.tree, joints.qpos([0.0] * joints.size, joints.held_values()))
        offset = position - rest.position(tool.link, tool.pose)
        return [
            rest.axes[own.dofs.start].linear.dot(offset) if own.joint.kind == "slide" else 0.0 for own in joints.joints
        ]

    def _draw(self, random: K.Random, middles: list[Scalar]) -> list[Scalar]:
        ranges = [
            (low, high) if math.isfinite(low) else (middle - math.pi, middle + math.pi)
            for (low, high), middle in zip(self._limits, middles, strict=True)
        ]
        return [
            low + (high - low) * share for (low, high), share in zip(ranges, random.uniforms(len(ranges)), strict=True)
        ]

    def _free(self, tables: CollisionTables, q: Sequence[Scalar], wanted: Scalar) -> Scalar:
        if not self._checks:
            return wanted
        verdict = PerStateResult(wanted)
        with K.when(K.any_lane(wanted)):
            CollisionCheck(self._joints, tables, q, verdict)
        return verdict.live.value

    def _linearised(self, q: Sequence[Scalar], held: list[Scalar], targets: K.Array, target: Scalar) -> tuple[Any, ...]:
        """The Jacobian's rows, the errors that go with them, and the greatest distance and angle over the tools."""
        frames = Frames(self._joints.tree, self._joints.qpos(q, held))
        rows, errors, metres, radians = list[Any](), list[Any](), 0.0, 0.0
        for k, tool in enumerate(self._tools):
            wanted = [targets[target, 7 * k + column] for column in range(7)]
            own_rows, own = tool_errors(self._joints, frames, tool, Vec3(*wanted[:3]), Quat(*wanted[3:]))
            rows, errors = rows + own_rows, errors + own
            metres = K.maximum(metres, Vec3(*own[:3]).norm())
            radians = K.maximum(radians, Vec3(*own[3:]).norm() / METRES_PER_RADIAN)
        return rows, errors, metres, radians


def tool_errors(
    joints: JointSet, frames: Frames, tool: Site, position: Vec3, turned: Quat
) -> tuple[list[list[Scalar]], list[Scalar]]:
    """The Jacobian's six rows, and the errors that go with them, all in metres."""
    turn = (turned @ (frames.orientation(tool.link) @ tool.pose.quat()).inverse()).log()
    weight = K.where(dot(turned, turned) > 0, METRES_PER_RADIAN, 0.0)
    jacobian = frames.jacobian(tool.link, tool.pose, joints.driven_dofs(frames.qpos))
    rows = jacobian[:3] + [[weight * entry for entry in row] for row in jacobian[3:]]
    return rows, [*(position - frames.position(tool.link, tool.pose)), *(turn * weight)]


def stepped(
    joints: JointSet, q: Sequence[Scalar], rows: list[list[Scalar]], errors: list[Scalar], pull: list[Scalar]
) -> list[Scalar]:
    """The damping grows with the error (Sugihara 2011). `pull` is followed as far as it does not move the tools."""
    columns, freedoms, limits = list(zip(*rows, strict=True)), [], [placed.joint.limits for placed in joints.joints]
    for x, column, own, (low, high) in zip(q, columns, pull, limits, strict=True):
        urge = dot(column, errors) + 0.01 * own
        freedoms.append(K.where(((x <= low) & (urge < 0)) | ((x >= high) & (urge > 0)), 0.0, 1.0))
    pull = [own * free for own, free in zip(pull, freedoms, strict=True)]
    free_rows = [[entry * free for entry, free in zip(row, freedoms, strict=True)] for row in rows]
    damping = _DAMPING * dot(errors, errors) + 2e-6
    moves = damped_step(free_rows, errors, damping, pull)
    return [K.clip(x + move, *own) for x, move, own in zip(q, moves, limits, strict=True)]

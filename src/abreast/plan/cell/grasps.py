"""`ab.GraspSampler`: grasps that a cell's robot can reach, on whatever a depth camera shows."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from abreast.arrays import finite_number
from abreast.errors import AbreastError, whole_number
from abreast.geometry.pose import Pose
from abreast.model.io.load import load
from abreast.model.kinematics.joint_set import Hold
from abreast.plan.cell.cell import Cell
from abreast.plan.cell.pinches import FingerSize, Pinches, axes_across, find_pinches
from abreast.plan.goals import JointGoal
from abreast.plan.ik.solver import IK
from abreast.plan.obstacles import PointCloud
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene

_FINGER_GAP = 0.005  # the least distance in metres from an open finger to the object
_OPENING_STEP = 0.005  # Openings are multiples of this, so that many grasps are checked in one launch.
_SEEDS_FROM_ABOVE = 48
_SEEDS_AT_A_SLANT = 16  # for each direction
_SLANTS = 8  # directions on each cone about the vertical
_SLANT_STEP = 0.35  # the greatest angle between one cone and the next, in radians
_SLANT_COST = 0.5  # for a radian
_DEPTH_COST = 4.0  # for a metre below the highest point, since what is on top of a heap comes out most easily
_GOOD_COST = 0.9
_COST_RANGE = 0.15  # Grasps that cost this much more than the best are not offered beside it.
_MAX_CHECKED = 4096
_FIRST_BATCH = 32
_PROBE = """<mujoco><worldbody><body><geom size="1e-6" mass="1"/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint type="slide" axis="0 0 1"/>
</body></worldbody></mujoco>"""


class GraspCandidates(NamedTuple):
    """The result of `GraspSampler.sample`: grasps that all use one opening of the fingers, the best first."""

    poses: Pose  # of the tool in the world, with a leading axis
    widths: np.ndarray  # the metres between the closed fingers
    q: np.ndarray  # a configuration that reaches each, and touches nothing
    opening: float  # the metres between the fingers on the way in
    hold: dict[str, Any]  # the `hold=` for that opening
    scene: Scene  # the cell's scene with the cloud
    reason: str  # why there are none

    def __bool__(self) -> bool:
        return len(self.widths) > 0

    @property
    def goal(self) -> JointGoal:
        """The goal of reaching any one of them."""
        return JointGoal(self.q)


class GraspSampler:
    """Finds grasps for a cell's two-fingered gripper in point clouds. It needs no model of the objects.

    Args:
        max_slant: the greatest angle between the tool's z axis and gravity, in radians.
    """

    def __init__(self, cell: Cell, max_slant: float = 0.7) -> None:
        if not isinstance(cell, Cell) or cell.fingers is None:
            raise AbreastError("GraspSampler takes an ab.Cell that has a gripper.")
        if finite_number("max_slant", max_slant, 0) > math.pi / 2:
            raise AbreastError(f"max_slant is in radians, and at most π/2, not {max_slant}.")
        self.cell = cell
        self._gripper = gripper = cell.fingers.gripper
        self._ik = IK(cell.robot, gripper.tool, cell.joint_names, cell.planner.device)
        # Fingers on a linkage move forward as they close, so the tips are measured at several widths.
        self._widths = np.linspace(0, gripper.opening, 9)
        tips = np.array([cell.fingers.fingertip(width) for width in self._widths[1:].tolist()])
        self._tip_reach = np.r_[tips[0, 1, 2], tips[:, 1, 2]]
        breadth, thickness, _ = np.ptp(tips[len(tips) // 2], axis=0).tolist()
        self._size = FingerSize(breadth, thickness, gripper.depth, gripper.opening - 2 * _FINGER_GAP)
        gravity = np.array(cell.robot.source.gravity)
        self._down = gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, -1.0])
        self._slants = np.linspace(0, max_slant, math.ceil(max_slant / _SLANT_STEP) + 1)[1:]

    @functools.cached_property
    def _probe(self) -> Planner:
        """A robot that is one point, whose configuration is its position."""
        return Planner(load(mujoco.MjSpec.from_string(_PROBE)), device=self.cell.planner.device)

    def foreground(
        self, cloud: PointCloud, q: ArrayLike, hold: Hold = None, padding: float = 0.004, robot_padding: float = 0.01
    ) -> PointCloud:
        """Returns the cloud without the points that lie on the cell's fixed obstacles, or on the robot at `q`.

        Args:
            hold: where the other joints are, as from `Cell.hold_at`. By default the fingers are as at the start.
            padding, robot_padding: how many metres from those a point may be, and still count as on them.
        """
        if not isinstance(cloud, PointCloud):
            raise AbreastError(f"foreground() takes an ab.PointCloud, not {type(cloud).__name__}.")
        scene = self.cell.scene
        fixed = [shape.moved(shape.pose, name) for name, shape in scene.items() if name not in scene.attached]
        loose = cloud.keeping(self._probe.valid(cloud.in_world(), Scene(fixed, finite_number("padding", padding, 0))))
        return self.cell.planner.without_robot(loose, q, scene, hold, robot_padding)

    def sample(
        self, cloud: PointCloud, near: ArrayLike | None = None, count: int = 8, seed: int = 0
    ) -> GraspCandidates:
        """Returns up to `count` of the best grasps at which the open hand and the arm touch nothing.

        Args:
            cloud: the objects, without what they rest on, as from `foreground`.
            near: the posture from which inverse kinematics starts. By default it is the cell's `start`.
        """
        if not isinstance(cloud, PointCloud):
            raise AbreastError(f"sample() takes an ab.PointCloud, not {type(cloud).__name__}.")
        count = whole_number("count", count, 1, 255)
        rng = np.random.default_rng(whole_number("seed", seed, 0))
        scene = self.cell.scene_with([cloud])
        if not len(cloud.points):
            return self._none(scene, "The cloud has no points.")
        near = self.cell.start if near is None else near
        # A good grasp from straight above is mostly there, and the search at a slant takes several times as long.
        from_above = self._pinches(cloud, self._down, _SEEDS_FROM_ABOVE, rng)
        good = from_above.rows(from_above.costs < _GOOD_COST)
        if grasps := self._first_reachable(good, scene, near, count, seed):
            return grasps
        slanted = [self._pinches(cloud, approach, _SEEDS_AT_A_SLANT, rng) for approach in self._slanted_approaches(rng)]
        pinches = Pinches.joined([from_above.rows(from_above.costs >= _GOOD_COST), *slanted])
        if grasps := self._first_reachable(pinches, scene, near, count, seed):
            return grasps
        if len(good.costs) or len(pinches.costs):
            return self._none(scene, "Each grasp that was tried is out of reach, or the robot would touch something.")
        return self._none(scene, f"Nothing in the cloud fits the gripper's opening of {self._gripper.opening:g} m.")

    def _none(self, scene: Scene, reason: str) -> GraspCandidates:
        poses = Pose(np.zeros((0, 3)), np.zeros((0, 4)))
        q = np.zeros((0, len(self.cell.joint_names)))
        return GraspCandidates(poses, np.zeros(0), q, self._gripper.opening, dict(self.cell.hold), scene, reason)

    def _slanted_approaches(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        first, second, _ = axes_across(self._down)
        for slant in self._slants:
            for heading in (np.arange(_SLANTS) + rng.uniform()) * (2 * math.pi / _SLANTS):
                sideways = math.cos(heading) * first + math.sin(heading) * second
                yield math.cos(slant) * self._down + math.sin(slant) * sideways

    def _pinches(self, cloud: PointCloud, approach: np.ndarray, seeds: int, rng: np.random.Generator) -> Pinches:
        """Returns the pinches along one direction, whose costs include their slant and their depth in the heap."""
        points = cloud.in_world()
        pinches = find_pinches(points, cloud.radius, approach, self._size, seeds, rng)
        slant = math.acos(min(approach @ self._down, 1.0))
        depths = pinches.tips @ self._down - (points @ self._down).min()
        return pinches._replace(costs=pinches.costs + _SLANT_COST * slant + _DEPTH_COST * depths)

    def _first_reachable(
        self, pinches: Pinches, scene: Scene, near: ArrayLike, count: int, seed: int
    ) -> GraspCandidates | None:
        """Checks the pinches from the best down. Most queries end with the first few, so the batches start small."""
        order = np.argsort(pinches.costs, kind="stable")[:_MAX_CHECKED]
        first = 0
        while first < len(order):
            batch = order[first : 2 * first + _FIRST_BATCH]
            if grasps := self._best_reachable(pinches.rows(batch), scene, near, count, seed):
                return grasps
            first += len(batch)
        return None

    def _best_reachable(
        self, pinches: Pinches, scene: Scene, near: ArrayLike, count: int, seed: int
    ) -> GraspCandidates | None:
        from scipy.spatial.transform import Rotation

        cell = self.cell
        # The hand can make each pinch either way round.
        tips, closing, approach, widths, costs = (np.repeat(column, 2, axis=0) for column in pinches)
        closing[1::2] *= -1
        rotations = Rotation.from_matrix(np.stack([np.cross(closing, approach), closing, approach], axis=-1))
        positions = tips - approach * np.interp(widths, self._widths, self._tip_reach)[:, None]
        poses = Pose(positions, rotations.as_quat()[:, [3, 0, 1, 2]])
        solutions = self._ik.solve(poses, seed=seed, near=near, hold=cell.hold, thorough=False)
        openings = np.minimum(
            _OPENING_STEP * np.ceil((widths + 2 * _FINGER_GAP) / _OPENING_STEP), self._gripper.opening
        )

        def free_at(opening: float, rows: np.ndarray) -> np.ndarray:
            return rows[cell.planner.valid(solutions.q[rows], scene, cell.hold_at(opening))]

        reached = np.flatnonzero(solutions.solved)
        free = [free_at(opening, reached[openings[reached] == opening]) for opening in np.unique(openings[reached])]
        fixed = cell.scene
        for best in np.sort(np.concatenate([reached[:0], *free])):
            opening = float(openings[best])
            rivals = (openings[reached] <= opening) & (costs[reached] <= costs[best] + _COST_RANGE) & (reached >= best)
            offered = free_at(opening, reached[rivals])[:count]
            # The fingers must not meet the floor or a wall as they close.
            rows = [k for k in offered if cell.planner.valid(solutions.q[k], fixed, cell.hold_at(widths[k]))]
            if rows:
                return GraspCandidates(
                    poses[rows], widths[rows], solutions.q[rows], opening, cell.hold_at(opening), scene, ""
                )
        return None

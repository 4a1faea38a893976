"""Items and surfaces as the optimiser sees them: upright boxes, in frames that only move and turn about z."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.plan.collision.tables import RowFormat
from abreast.plan.obstacles import Obstacle
from abreast.plan.tamp.problem import Grasp, Gripper, Item, Surface

MAX_ITEMS = 64
FINGER_GAP = 0.006  # the metres between an open finger and the item
_RESTING_HEIGHT = 0.005  # how far above or below a surface an item on it may be
_GRASP_INSET = 0.012  # how far a default grasp keeps from the ends of a box

BOX = RowFormat(centre=Vec3, half=Vec3, cosine=float, sine=float)
GRASP = RowFormat(
    position=Vec3, w=float, vector=Vec3, slide=Vec3, fingers=float
)  # `fingers` is their joint, when open.
ITEM = RowFormat(position=Vec3, yaw=float, radius=float, box=int, boxes_end=int, grasp=int, grasps=int)
SURFACE = RowFormat(position=Vec3, yaw=float, half_x=float, half_y=float)


class ProblemTables(NamedTuple):
    """The arrays of a problem, with rows in the formats above. Boxes and grasps are in their items' base frames."""

    items: K.Array
    boxes: K.Array
    grasps: K.Array
    surfaces: K.Array


class _BoundingBox(NamedTuple):
    """An upright box around a shape."""

    centre: np.ndarray
    half: np.ndarray
    yaw: float


def level_pose(position: ArrayLike, yaw: float) -> Pose:
    """Returns the pose that is turned only about z."""
    return Pose(position, (math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)))


def _yaw(pose: Pose) -> float:
    """Returns the heading of the first of a pose's axes that is nearer to level than to vertical."""
    axes = pose.matrix()[:3, :3]
    level = int((abs(axes[2]) > 0.6).argmin())
    return math.atan2(axes[1, level], axes[0, level])


def _bounding_box(shape: Obstacle, pose: Pose) -> _BoundingBox:
    bounds = shape.collision_bounds
    if bounds is None:
        raise AbreastError(f"An item's shape cannot be empty, as {shape!r} is.")
    pose = pose @ bounds.T_obstacle_box
    half, _, rounding = (np.array(sizes, float) for sizes in bounds.box)
    yaw = _yaw(pose)
    tilt = (level_pose((0, 0, 0), -yaw) @ pose).matrix()[:3, :3]
    return _BoundingBox(pose.position, abs(tilt) @ half + rounding, yaw)


class BoxedItem:
    """An item, with its boxes and grasps in its base frame, which is under its middle and level with its lowest point.

    Attributes:
        base, yaw: the base frame's initial pose in the world, and its heading.
        radius: of the item, seen from above.
        grasps: those that fit between the fingers.
    """

    def __init__(self, item: Item, gripper: Gripper) -> None:
        self.item = item
        in_world = [_bounding_box(shape, item.pose @ shape.pose) for shape in item.shapes]
        middle = np.average([box.centre for box in in_world], 0, [box.half.prod() + 1e-30 for box in in_world])
        bottom = min(box.centre[2] - box.half[2] for box in in_world)
        self.yaw = in_world[0].yaw
        self.base = level_pose((*middle[:2], bottom), self.yaw)
        self.T_base_item = self.base.inverse() @ item.pose
        self.boxes = [_bounding_box(shape, self.T_base_item @ shape.pose) for shape in item.shapes]
        corners = [
            (level_pose(centre, yaw) @ Pose(half * [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])).position
            for centre, half, yaw in self.boxes
        ]
        self._footprint = np.concatenate(corners) * [1, 1, 0]
        self.radius = float(np.linalg.norm(self._footprint, axis=1).max())
        R_base_item = self.T_base_item.matrix()[:3, :3]
        given = [Grasp(self.T_base_item @ grasp.pose, grasp.width, R_base_item @ grasp.slide) for grasp in item.grasps]
        grasps = given or self._grasps_from_above(gripper)
        self.grasps = [grasp for grasp in grasps if grasp.width + 0.002 <= gripper.opening]

    def _grasps_from_above(self, gripper: Gripper) -> list[Grasp]:
        """Returns four grasps, a quarter turn apart, for each of the highest shapes. Those on a box may slide."""
        top = max(box.centre[2] + box.half[2] for box in self.boxes)
        grasps = []
        for shape, (centre, half, yaw) in zip(self.item.shapes, self.boxes, strict=True):
            if centre[2] + half[2] <= top - 0.002:
                continue
            height = top - min(gripper.depth, half[2])
            for quarter in range(4):
                pose = level_pose((*centre[:2], height), yaw + quarter * math.pi / 2) @ Pose(wxyz=(0, 1, 0, 0))
                slide = max(half[quarter % 2] - _GRASP_INSET, 0.0) if shape.kind == "box" else 0.0
                grasps.append(Grasp(pose, 2 * half[1 - quarter % 2], slide * pose.matrix()[:3, 0]))
        return grasps

    def rests_on(self, surface: Surface) -> bool:
        """Returns whether the item starts wholly within a surface."""
        points = (surface.pose.inverse() @ self.base @ Pose(self._footprint)).position
        return bool((abs(points) <= [surface.size[0] / 2 + 1e-6, surface.size[1] / 2 + 1e-6, _RESTING_HEIGHT]).all())


def problem_tables(
    items: Sequence[BoxedItem], surfaces: Sequence[Surface], finger_position: Callable[[float], float], device: K.Device
) -> ProblemTables:
    """Packs a problem for the kernel. `finger_position` gives the gripper's joint position for a width."""
    if len(items) > MAX_ITEMS:
        raise AbreastError(
            f"There can be {MAX_ITEMS} items at most, not {len(items)}. Put those that stay in the scene."
        )
    item_rows = []
    box_rows: list[tuple[float, ...]] = []
    grasp_rows: list[tuple[float, ...]] = []
    for item in items:
        boxes = len(box_rows), len(box_rows) + len(item.boxes)
        item_rows.append((*item.base.position, item.yaw, item.radius, *boxes, len(grasp_rows), len(item.grasps)))
        for centre, half, yaw in item.boxes:
            box_rows.append((*centre, *half, math.cos(yaw), math.sin(yaw)))
        for grasp in item.grasps:
            fingers = finger_position(grasp.width + 2 * FINGER_GAP)
            grasp_rows.append((*grasp.pose.position, *grasp.pose.wxyz, *grasp.slide, fingers))
    surface_rows = [(*surface.pose.position, _yaw(surface.pose), *np.divide(surface.size, 2)) for surface in surfaces]
    tables = item_rows, box_rows, grasp_rows, surface_rows
    return ProblemTables(*(device.asarray(np.array(rows, np.float32)) for rows in tables))

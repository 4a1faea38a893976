"""Items and surfaces as the optimiser sees them: upright boxes, in frames that only move and turn about z."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.plan.collision.tables import RowFormat
from abreast.plan.obstacles import Obstacle
from abreast.plan.tamp.things import Grasp, Gripper, Item, Surface

MAX_ITEMS = 64
FINGER_GAP = 0.006  # between an open finger and the item
_RESTING = 0.005  # how far above or below a surface an item on it may be

BOX = RowFormat(centre=Vec3, half=Vec3, cosine=float, sine=float)
GRASP = RowFormat(
    position=Vec3, w=float, vector=Vec3, slide=Vec3, fingers=float
)  # The last is their joint's, when open.
ITEM = RowFormat(position=Vec3, yaw=float, radius=float, box=int, boxes_end=int, grasp=int, grasps=int)
SURFACE = RowFormat(position=Vec3, yaw=float, half_x=float, half_y=float)


class Things(NamedTuple):
    items: Any
    boxes: Any
    grasps: Any
    surfaces: Any


def turned(position: Any, yaw: float) -> Pose:
    return Pose(position, (math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)))


def _yaw(pose: Pose) -> float:
    """Of whichever axis is most level."""
    axes = pose.matrix()[:3, :3]
    level = int((abs(axes[2]) > 0.6).argmin())
    return math.atan2(axes[1, level], axes[0, level])


def _upright_box(shape: Obstacle, pose: Pose) -> tuple[np.ndarray, np.ndarray, float]:
    """The centre, half edges and yaw of one around the shape."""
    bounds = shape.collision_bounds
    if bounds is None:
        raise AbreastError(f"An item's shape cannot be empty, as {shape!r} is.")
    pose = pose @ bounds.T_obstacle_box
    half, _, ball = bounds.box
    yaw = _yaw(pose)
    return pose.position, abs((turned((0, 0, 0), -yaw) @ pose).matrix()[:3, :3]) @ half + ball, yaw


class Piece:
    """One item. Its base frame is under its middle, level with its lowest point."""

    def __init__(self, item: Item, gripper: Gripper) -> None:
        self.item, found = item, [_upright_box(shape, item.pose @ shape.pose) for shape in item.shapes]
        middle = np.average([centre for centre, _, _ in found], 0, [half.prod() + 1e-30 for _, half, _ in found])
        self.yaw = found[0][2]
        self.base = turned((*middle[:2], min(centre[2] - half[2] for centre, half, _ in found)), self.yaw)
        self.T_base_item = self.base.inverse() @ item.pose
        self.boxes = [_upright_box(shape, self.T_base_item @ shape.pose) for shape in item.shapes]
        corners = [
            (turned(centre, yaw) @ Pose(half * [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]])).position
            for centre, half, yaw in self.boxes
        ]
        self._outline = np.concatenate(corners) * [1, 1, 0]
        self.radius = float(np.linalg.norm(self._outline, axis=1).max())
        turn = self.T_base_item.matrix()[:3, :3]
        given = [Grasp(self.T_base_item @ own.pose, own.width, turn @ own.slide) for own in item.grasps]
        self.grasps = [own for own in given or self._from_above(gripper) if own.width + 0.002 <= gripper.opening]

    def _from_above(self, gripper: Gripper) -> list[Grasp]:
        top, grasps = max(centre[2] + half[2] for centre, half, _ in self.boxes), []
        for shape, (centre, half, yaw) in zip(self.item.shapes, self.boxes, strict=True):
            height = top - min(gripper.depth, half[2])
            for quarter in range(4 if centre[2] + half[2] > top - 0.002 else 0):
                pose = turned((*centre[:2], height), yaw + quarter * math.pi / 2) @ Pose(wxyz=(0, 1, 0, 0))
                along = max(half[quarter % 2] - 0.012, 0) * (shape.kind == "box")
                grasps.append(Grasp(pose, 2 * half[1 - quarter % 2], along * pose.matrix()[:3, 0]))
        return grasps

    def rests_on(self, surface: Surface) -> bool:
        points = (surface.pose.inverse() @ self.base @ Pose(self._outline)).position
        return bool((abs(points) <= [surface.size[0] / 2 + 1e-6, surface.size[1] / 2 + 1e-6, _RESTING]).all())


def things_of(
    pieces: Sequence[Piece], surfaces: Sequence[Surface], fingers: Callable[[float], float], device: K.Device
) -> Things:
    if len(pieces) > MAX_ITEMS:
        raise AbreastError(
            f"There can be {MAX_ITEMS} items at most, not {len(pieces)}. Put those that stay in the scene."
        )
    boxes, grasps = ([own for piece in pieces for own in getattr(piece, name)] for name in ("boxes", "grasps"))
    box_ends, grasp_ends = (
        np.cumsum([0, *(len(getattr(own, name)) for own in pieces)]) for name in ("boxes", "grasps")
    )
    rows = (
        [
            (*own.base.position, own.yaw, own.radius, *box_ends[k : k + 2], grasp_ends[k], len(own.grasps))
            for k, own in enumerate(pieces)
        ],
        [(*centre, *half, math.cos(yaw), math.sin(yaw)) for centre, half, yaw in boxes],
        [(*own.pose.position, *own.pose.wxyz, *own.slide, fingers(own.width + 2 * FINGER_GAP)) for own in grasps],
        [(*own.pose.position, _yaw(own.pose), *np.divide(own.size, 2)) for own in surfaces],
    )
    return Things(*(device.asarray(np.array(own, np.float32)) for own in rows))

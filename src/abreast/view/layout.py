"""A `WorldLayout` decides where on the page each world is drawn."""

import math

import numpy as np

from abreast.model.model import Model
from abreast.rendering.visual_model import VisualModel, box_around
from abreast.view.layers.floor import Floor
from abreast.view.tracking import RobotTracker

NO_ROBOT = "Nothing"
ALL_ROBOTS = "All robots"
_SPACING = 1.6  # in diagonals of a world's bounding box
# The view of one robot holds its world, but is no narrower and no wider than this many times the robot.
_MIN_SURROUNDINGS = 2.0
_MAX_SURROUNDINGS = 6.0


class WorldLayout:
    """This class puts the worlds on a square grid, and slides them so that the robots being followed stay in place.

    The worlds move instead of the camera, because a camera that the server moved would fight with the user's mouse.

    Args:
        bounds: (2, 3), a box that holds any one of the worlds.
        world_size: the diagonal of the largest world, in metres.
        in_one_place: whether the worlds are drawn on top of each other, instead of on a grid.

    Attributes:
        offsets: (worlds, 3), where each world's origin is on the page.
        choices: what can be followed, by its label on the page.
        followed: one of `choices`.
    """

    def __init__(self, worlds: int, bounds: np.ndarray, world_size: float, in_one_place: bool) -> None:
        self._bounds = bounds
        self._world_size = world_size
        self._spacing = 0.0 if in_one_place else _SPACING * world_size
        rows, columns = np.divmod(np.arange(worlds), math.ceil(math.sqrt(worlds)))
        self._grid = self._spacing * np.c_[rows - rows.mean(), columns - columns.mean(), np.zeros(worlds)]
        self._tracker: RobotTracker | None = None
        self._robot_size = np.zeros(3)
        self.offsets = self._grid
        self.choices = [NO_ROBOT]
        self.followed = NO_ROBOT

    def allow_following(self, model: Model, qpos: np.ndarray) -> None:
        """Start to track the robots, which are at `qpos` (worlds, nq), and add the ways to follow them to `choices`."""
        self._tracker = RobotTracker(model, qpos)
        visual_model = VisualModel.of(model)
        # Scenery would slide into the neighbouring worlds.
        has_scenery = any(mesh.link not in visual_model.moving_links for mesh in visual_model.meshes("visual"))
        all_robots = [ALL_ROBOTS] if len(qpos) > 1 and self._tracker.axes == [0, 1] and not has_scenery else []
        first_robot = model.tree.joints[0].link
        self._robot_size = np.ptp(visual_model.bounding_box(qpos[0], root=first_robot), axis=0)
        is_alone = all(model.tree.is_within(link, first_robot) for link in visual_model.moving_links)
        labels = [f"{'Robot' if is_alone else 'World'} {world}" for world in range(len(qpos))]
        self.choices = [*all_robots, *labels, NO_ROBOT]

    @property
    def main_world(self) -> int:
        """The world that is followed alone, or else the first."""
        return 0 if self.followed in (NO_ROBOT, ALL_ROBOTS) else int(self.followed.split()[-1])

    def view_bounds(self) -> np.ndarray:
        """Return (2, 3), the box on the page that the camera should frame."""
        if self._tracker is None or self.followed == NO_ROBOT:
            return self._bounds + box_around(self._grid)
        if self.followed == ALL_ROBOTS:
            return self._tracker.bounds - self._tracker.bounds.mean(axis=0) * [1, 1, 0] + box_around(self._grid)
        # The margin suits one robot. A margin that grew with a team's spread would shrink its members to dots.
        world_in_robots = self._world_size / max(float(np.linalg.norm(self._robot_size)), 1e-3)
        margin = (np.clip(world_in_robots, _MIN_SURROUNDINGS, _MAX_SURROUNDINGS) - 1) * self._robot_size / 2
        return self._tracker.bounds + np.array([-margin, margin])

    def advance(self, link_positions: np.ndarray, floor: Floor | None) -> None:
        """Move the worlds and the floor for one frame, given the links' origins (worlds, links, 3) in their worlds."""
        shift = np.zeros(3)
        if self._tracker is not None:
            self._tracker.advance(link_positions)
            targets = self._tracker.targets
            if self.followed == ALL_ROBOTS:
                shift = -targets * [1, 1, 0]
            elif self.followed != NO_ROBOT:
                shift = self._tracker.bounds.mean(axis=0) - targets[self.main_world] - self._grid[self.main_world]
        self.offsets = self._grid + shift
        if floor is not None and self.followed == ALL_ROBOTS:
            floor.draw_patches(self.offsets, self._grid, self._spacing)
        elif floor is not None:
            floor.draw(shift)

"""A `RobotTracker` keeps a robot in view, for the viewer and for videos."""

import math

import numpy as np

from abreast.model.model import Model
from abreast.model.robots.extensions import extended_kinds
from abreast.rendering.visual_model import VisualModel

_GAIN = 0.3  # the share of the way to the robot that a target moves in each frame
_MAX_LAG = 0.2  # in diagonals of the view. It keeps up with a fast drone, and with a reset far away.


def _flies(model: Model) -> bool:
    """Return whether the model is an aircraft, or floats without gravity."""
    mj_model = model.source.compiled
    return "airframe" in extended_kinds(mj_model) or not mj_model.opt.gravity.any()


def roams(model: Model) -> bool:
    """Return whether the model's first joint lets it travel without limit."""
    return any(
        placed.joint.kind == "free" or (placed.joint.kind == "slide" and math.isinf(placed.joint.limits[1]))
        for placed in model.tree.joints[:1]
    )


class RobotTracker:
    """This class moves a camera's target smoothly after the robot of each world.

    Args:
        qpos: (worlds, nq), where the robots start.
        min_view_of_flier: the least width in metres that is kept in view around a robot that flies.

    Attributes:
        bounds: (2, 3), a box around the first world's robot at its start, which a camera should frame.
        targets: (worlds, 3), the points to look at, in each world's frame.
        axes: the axes along which the targets move.
    """

    def __init__(self, model: Model, qpos: np.ndarray, min_view_of_flier: float = 0.0) -> None:
        self._visual_model = VisualModel.of(model)
        self.bounds = self._visual_model.bounding_box(qpos[0], moving_only=True)
        if _flies(model):
            padding = max(0.0, (min_view_of_flier - np.ptp(self.bounds, axis=0).max()) / 2)
            self.bounds = self.bounds + np.array([[-padding], [padding]])
        # On flat ground, following z would make the picture bob with the gait.
        self.axes = [0, 1, 2] if _flies(model) or model.source.compiled.nhfield else [0, 1]
        self._max_lag = _MAX_LAG * float(np.linalg.norm(self.bounds[1] - self.bounds[0]))
        self.targets = np.tile(self.bounds.mean(axis=0), (len(qpos), 1))
        self.targets[:, self.axes] = self._centres(self._visual_model.link_poses(qpos).position)

    def advance(self, link_positions: np.ndarray) -> None:
        """Move the targets for one frame, given the links' origins, which are (worlds, links, 3)."""
        centres = self._centres(link_positions)
        lag = (1 - _GAIN) * (self.targets[:, self.axes] - centres)
        lag *= self._max_lag / np.linalg.norm(lag, axis=1, keepdims=True).clip(min=self._max_lag)
        self.targets[:, self.axes] = centres + lag

    def _centres(self, link_positions: np.ndarray) -> np.ndarray:
        centres = link_positions[:, self._visual_model.moving_links].mean(axis=1, dtype=float)
        return np.nan_to_num(centres[:, self.axes], posinf=0.0, neginf=0.0)

"""Contacts in the viewer: a dot at each, and a line along its force."""

from typing import Any

import numpy as np

from abreast.model.model import Model

_DOT, _FORCE = (255, 200, 0), (230, 30, 30)


class ContactMarks:
    """A force of the model's whole weight is drawn as long as half of `size`."""

    def __init__(self, stage: Any, model: Model, size: float) -> None:
        moving = (body for body, carrier in zip(model.bodies, model.tree.carriers, strict=True) if carrier)
        self._metres_per_newton = 0.5 * size / (9.81 * sum(body.inertia.mass for body in moving) or 1.0)
        self._stage, self._size, self._handles = stage, size, list[Any]()
        self.segments = np.zeros((0, 2, 3))

    def draw(self, source: Any, offsets: np.ndarray) -> None:
        """Of as many worlds as there are offsets. With no source, nothing."""
        self.segments = np.zeros((0, 2, 3))
        if source is not None:
            found = source.contacts()
            geoms, points, forces = (
                source.device.to_numpy(array)[: len(offsets)] for array in (found.geoms, found.position, found.force)
            )
            starts = points + offsets[:, None]
            ends = starts + forces * self._metres_per_newton
            self.segments = np.stack([starts, ends], axis=2)[(geoms[..., 0] >= 0) & np.isfinite(ends).all(-1)]
        if len(self.segments):
            self._handles = [
                self._stage.add_point_cloud(
                    "/contacts/points",
                    self.segments[:, 0],
                    _DOT,
                    point_size=self._size / 40,
                    point_shape="circle",
                    precision="float32",
                ),
                self._stage.add_line_segments("/contacts/forces", self.segments, _FORCE, thickness=self._size / 100),
            ]
        for handle in self._handles:
            handle.visible = bool(len(self.segments))

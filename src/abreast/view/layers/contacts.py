"""The viewer draws a dot at each contact, and a line along the contact's force."""

from typing import TYPE_CHECKING

import numpy as np

from abreast.model.model import Model
from abreast.view.sources import Simulation

if TYPE_CHECKING:
    import viser

_DOT_COLOUR = (255, 200, 0)
_FORCE_COLOUR = (230, 30, 30)


class ContactOverlay:
    """This overlay shows contacts. A force equal to the model's weight is drawn half as long as `model_size`.

    Attributes:
        segments: (contacts, 2, 3), the ends of the lines that are shown. Each line starts at its contact.
    """

    def __init__(self, scene: "viser.SceneApi", simulation: Simulation, model: Model, model_size: float) -> None:
        self._scene = scene
        self._simulation = simulation
        self._model_size = model_size
        bodies = zip(model.bodies, model.tree.weld_roots, strict=True)
        moving_mass = sum(body.inertia.mass for body, rigid_group in bodies if rigid_group)
        self._metres_per_newton = 0.5 * model_size / (9.81 * moving_mass or 1.0)
        self._handles: list[viser.SceneNodeHandle] = []
        self.segments = np.zeros((0, 2, 3))

    def draw(self, visible: bool, offsets: np.ndarray) -> None:
        """Show or hide the contacts of the first worlds. `offsets` is (worlds, 3), where each world is drawn."""
        self.segments = self._read_segments(offsets) if visible else np.zeros((0, 2, 3))
        if not len(self.segments):
            for handle in self._handles:
                handle.visible = False
            return
        # A node that is added under an existing path replaces the old one.
        dots = self._scene.add_point_cloud(
            "/contacts/points",
            self.segments[:, 0],
            _DOT_COLOUR,
            point_size=self._model_size / 40,
            point_shape="circle",
            precision="float32",
        )
        lines = self._scene.add_line_segments(
            "/contacts/forces", self.segments, _FORCE_COLOUR, thickness=self._model_size / 100
        )
        dots.visible = lines.visible = True
        self._handles = [dots, lines]

    def _read_segments(self, offsets: np.ndarray) -> np.ndarray:
        contacts = self._simulation.contacts()
        geoms, positions, forces = (
            self._simulation.device.to_numpy(array)[: len(offsets)]
            for array in (contacts.geoms, contacts.position, contacts.force)
        )
        starts = positions + offsets[:, None]
        ends = starts + forces * self._metres_per_newton
        is_contact = (geoms[..., 0] >= 0) & np.isfinite(ends).all(-1)  # Unused slots have a negative geom.
        return np.stack([starts, ends], axis=2)[is_contact]

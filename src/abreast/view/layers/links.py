"""The viewer draws a model's links in layers: visual shapes, collision shapes, planning bounds and frames."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from abreast.model.model import Model
from abreast.rendering.visual_model import SHAPE_KINDS, LinkMesh, VisualModel
from abreast.view.layers.lighting import batched_mesh_colour
from abreast.view.layers.planning_bounds import planning_bound_meshes

if TYPE_CHECKING:
    import viser

_COLLISION_OPACITY = 0.6


class LinkLayers:
    """This class keeps the page's nodes for the links of all worlds. A layer is sent when it is first switched on.

    A node's path is a number, never a link's name, so that no name from a file is read as anything but text.

    Args:
        model_size: the diagonal of the model's bounding box in metres, which scales the frames' axes.
        shared_terrain: whether the worlds are drawn on top of each other, so that one copy of the terrain serves all.

    Attributes:
        meshes: for each layer that has been sent, its meshes and their handles. A handle draws all worlds' copies.
    """

    def __init__(self, scene: "viser.SceneApi", model: Model, model_size: float, shared_terrain: bool) -> None:
        self._scene = scene
        self._model = model
        self._shared_terrain = shared_terrain
        self._frames = scene.add_batched_axes(
            "/frames", np.eye(4)[:1], np.zeros((1, 3)), axes_length=model_size / 10, axes_radius=model_size / 300
        )
        self.meshes: dict[str, list[tuple[LinkMesh, viser.BatchedMeshHandle]]] = {}

    def draw(
        self, visible: Mapping[str, bool], positions: np.ndarray, wxyzs: np.ndarray, choices: Mapping[int, np.ndarray]
    ) -> None:
        """Move the visible layers to the links' poses, which are (worlds, links, 3) and (worlds, links, 4).

        `choices` has each world's object for the links that are sets of objects.
        """
        for layer in (*SHAPE_KINDS, "bounds"):
            self._draw_meshes(layer, visible[layer], positions, wxyzs, choices)
        self._frames.visible = visible["frames"]
        if visible["frames"]:
            self._frames.batched_positions = positions.reshape(-1, 3)
            self._frames.batched_wxyzs = wxyzs.reshape(-1, 4)

    def _draw_meshes(
        self, layer: str, visible: bool, positions: np.ndarray, wxyzs: np.ndarray, choices: Mapping[int, np.ndarray]
    ) -> None:
        if visible and layer not in self.meshes:
            model = self._model
            meshes = planning_bound_meshes(model) if layer == "bounds" else VisualModel.of(model).meshes(layer)
            self.meshes[layer] = [
                (mesh, self._add_mesh(layer, index, mesh, positions, wxyzs)) for index, mesh in enumerate(meshes)
            ]
        for mesh, handle in self.meshes.get(layer, ()):
            worlds: slice | np.ndarray = slice(None)
            if mesh.option is not None:
                worlds = choices.get(mesh.link, np.zeros(len(positions))) == mesh.option
            instances = self._instances(positions[worlds], mesh.link)
            handle.visible = visible and len(instances) > 0
            if handle.visible:
                handle.batched_positions = instances
                handle.batched_wxyzs = self._instances(wxyzs[worlds], mesh.link)

    def _add_mesh(
        self, layer: str, index: int, mesh: LinkMesh, positions: np.ndarray, wxyzs: np.ndarray
    ) -> "viser.BatchedMeshHandle":
        opacity = _COLLISION_OPACITY if layer == "collision" else mesh.colour[3]
        instance_positions = self._instances(positions, mesh.link)
        return self._scene.add_batched_meshes_simple(
            f"/{layer}/{index}",
            mesh.vertices,
            mesh.faces,
            self._instances(wxyzs, mesh.link),
            instance_positions,
            batched_colors=batched_mesh_colour(mesh.colour[:3]),
            opacity=opacity if opacity < 1 else None,
            flat_shading=True,
            side="double",
            # A two-sided mesh that did both would shadow its own lit faces, and so lose its colour.
            cast_shadow=mesh.link != 0,
            receive_shadow=mesh.link == 0,
            lod="auto" if len(instance_positions) > 1 else "off",
        )

    def _instances(self, values: np.ndarray, link: int) -> np.ndarray:
        """Return a link's rows of a (worlds, links, ...) array, with one row for each copy that is drawn."""
        return values[:1, link] if self._shared_terrain and link == 0 else values[:, link]

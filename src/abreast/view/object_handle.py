"""An `ObjectHandle` lets the user drag one object of a planning scene, with all of its shapes."""

import queue
import threading
from typing import TYPE_CHECKING

import numpy as np

from abreast.errors import unknown_name
from abreast.geometry.pose import Pose
from abreast.plan.obstacles import Obstacle
from abreast.plan.scene import Scene
from abreast.rendering.visual_model import box_around
from abreast.view.layers.planning_scene import ObstacleLayer, object_name, set_pose
from abreast.view.page import set_value

if TYPE_CHECKING:
    import viser

HANDLE_PIXELS = 80  # A handle has one size on the screen, however far away the camera is.
_NO_OBJECT = "(nothing)"


class ObjectHandle:
    """This is a gizmo on the chosen object, and a list on the panel from which to choose it.

    A click on an object chooses it, and a click on anything else puts the gizmo away.

    Args:
        scene: the scene that dragging changes.
        lock: the viewer's lock, under which the methods must be called.
    """

    def __init__(self, server: "viser.ViserServer", scene: Scene, layer: ObstacleLayer, lock: threading.RLock) -> None:
        self._scene = scene
        self._layer = layer
        self._lock = lock
        self._objects: dict[str, dict[str, Obstacle]] = {}  # the shapes of each object that can be dragged
        self._chosen = _NO_OBJECT
        self._shapes: dict[str, Obstacle] = {}  # of the chosen object, as the handle last left them
        self._T_handle_shapes: dict[str, Pose] = {}
        self._list = server.gui.add_dropdown("Drag", [_NO_OBJECT])
        self._list.on_update(self._on_list)
        self._gizmo = server.scene.add_transform_controls(
            "/selected", HANDLE_PIXELS, fixed=True, depth_test=False, visible=False
        )
        self._gizmo.on_update(self._on_drag)
        self._requests: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # the objects that the user has chosen
        server.scene.on_click()(self._on_click)  # type: ignore[arg-type]  # viser awaits coroutines here too.

    def choose(self, name: str | None) -> None:
        """Put the handle on an object, or on the object that an obstacle is part of. None puts the handle away."""
        if name is not None and name not in self._objects and object_name(name) not in self._objects:
            raise unknown_name("obstacle that can be dragged", name, self._objects)
        self._chosen = _NO_OBJECT if name is None else name if name in self._objects else object_name(name)
        self._shapes = self._objects.get(self._chosen, {})
        self._T_handle_shapes = {}
        set_value(self._list, self._chosen)
        self._gizmo.visible = bool(self._shapes)
        if self._shapes:
            # The origin of a map or a mesh may be far from its shape, so the handle goes to the middle of the shape.
            corners = np.concatenate([self._layer.corners(name, shape.pose) for name, shape in self._shapes.items()])
            T_world_handle = Pose(box_around(corners).mean(axis=0), next(iter(self._shapes.values())).pose.wxyz)
            set_pose(self._gizmo, T_world_handle)
            self._T_handle_shapes = {name: T_world_handle.inverse() @ each.pose for name, each in self._shapes.items()}

    def update(self, drawn_scene: Scene) -> None:
        """Follow the user's choices and the changes to the scene, whose copy `drawn_scene` has just been drawn."""
        attached = drawn_scene.attached
        self._objects = {}
        for name, obstacle in drawn_scene.items():
            if name not in attached:
                self._objects.setdefault(object_name(name), {})[name] = obstacle
        while not self._requests.empty():
            requested = self._requests.get()
            self.choose(requested if requested in self._objects else None)
        shapes = self._objects.get(self._chosen, {})
        if not shapes:
            self.choose(None)
        elif list(map(id, shapes.values())) != list(map(id, self._shapes.values())):  # Python has moved it.
            self.choose(self._chosen)
        options = tuple(dict.fromkeys([_NO_OBJECT, *self._objects]))
        if options != self._list.options:
            self._list.options = options

    async def _on_list(self, event: "viser.GuiEvent") -> None:
        if event.client is not None:
            self._requests.put(self._list.value)

    async def _on_click(self, _: object) -> None:
        # The browser reports a click on an obstacle first, and then the same click on the view.
        self._requests.put(self._layer.clicked and object_name(self._layer.clicked))
        self._layer.clicked = None

    def _on_drag(self, event: "viser.TransformControlsEvent") -> None:
        with self._lock:
            T_world_handle = Pose(self._gizmo.position, self._gizmo.wxyz)
            for name, T_handle_shape in self._T_handle_shapes.items():
                if event.phase == "update" and name in self._scene and name not in self._scene.attached:
                    self._scene.move(name, T_world_handle @ T_handle_shape)
                    self._shapes[name] = self._scene[name]

"""A `Timeline` is the Play checkbox and the slider of a viewer that plays a motion in a loop."""

import queue
from typing import TYPE_CHECKING

from abreast.view.page import set_value

if TYPE_CHECKING:
    import viser


class Timeline:
    """These controls run a position from 0 to `end` in a loop. Dragging the slider pauses them.

    Args:
        decimals: how finely the slider moves.
    """

    def __init__(self, gui: "viser.GuiApi", label: str, end: float, decimals: int) -> None:
        step = 10.0**-decimals
        self._end = end
        self._decimals = decimals
        self._position = 0.0  # It runs past the end during the pause there.
        self._playing = gui.add_checkbox("Play", True)
        self._slider = gui.add_slider(label, 0.0, round(end + 0.499 * step, decimals) or step, step, 0.0, marks=())
        self._slider.on_update(self._on_slider)
        self._drags: queue.SimpleQueue[float] = queue.SimpleQueue()
        self._is_slider_stale = False

    @property
    def position(self) -> float:
        """The position to show, from 0 to `end`."""
        return min(self._position, self._end)

    def seek(self, position: float) -> None:
        """Pause at a position."""
        self._position = max(position, 0.0)
        set_value(self._playing, False)
        self._show_position()

    def advance(self, distance: float, pause: float) -> None:
        """Follow the slider if it was dragged. Otherwise, play on by `distance`, and wait for `pause` at the end."""
        if not self._drags.empty():
            while not self._drags.empty():
                self._position = self._drags.get()
            self._is_slider_stale |= self._playing.value
            set_value(self._playing, False)
        elif self._playing.value:
            self._position = (self._position + distance) % (self._end + pause)
            self._show_position()
        elif self._is_slider_stale:
            # Frames that were on their way have moved the slider since the drag. viser only sends a changed value.
            self._is_slider_stale = False
            set_value(self._slider, 0.0 if self._slider.value else self._slider.max)
            self._show_position()

    def _show_position(self) -> None:
        set_value(self._slider, round(self.position, self._decimals))

    async def _on_slider(self, event: "viser.GuiEvent") -> None:
        # viser runs a coroutine at once, whereas a thread could start after the next frame has moved the slider.
        if event.client is not None:
            self._drags.put(self._slider.value)

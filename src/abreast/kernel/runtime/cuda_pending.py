"""Callbacks that wait for a GPU's queued work, to release the arrays that it reads or to check what it wrote."""

import collections
from collections.abc import Callable
from typing import Any

# The host may run this many events ahead of the GPU. Without a bound, it could hold on to any number of arrays.
_MOST_PENDING = 128


class PendingCallbacks:
    """A queue of callbacks, each of which waits for a CUDA event. Its caller must hold the GPU's lock."""

    def __init__(self, driver: Any, checked: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> None:
        self._driver = driver
        self._checked = checked
        self._queue: collections.deque[tuple[Any, Callable[[], object]]] = collections.deque()
        self._spare_events: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, stream: Any, callback: Callable[[], object]) -> None:
        """Queue `callback` behind the work that is on `stream` so far."""
        driver = self._driver
        if not self._spare_events:
            self._spare_events += self._checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        event = self._spare_events.pop()
        self._checked(driver.cuEventRecord(event, stream.handle))
        self._queue.append((event, callback))

    def take_finished(self) -> list[Callable[[], object]]:
        """Remove and return the callbacks whose work has run."""
        driver = self._driver
        finished = []
        while self._queue:
            event, callback = self._queue[0]
            status = (driver.cuEventSynchronize if len(self._queue) > _MOST_PENDING else driver.cuEventQuery)(event)
            if status[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                break
            self._checked(status)
            self._queue.popleft()
            self._spare_events.append(event)
            finished.append(callback)
        return finished

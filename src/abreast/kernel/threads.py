"""Helper threads for CPU launches. They start on demand, sleep when idle, and start afresh after a fork."""

import os
import queue
import threading
from collections.abc import Callable


def available_threads() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pool:
    def __init__(self) -> None:
        self.forget_threads()

    def forget_threads(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._size = 0
        self._growing = threading.Lock()

    def offer(self, work: Callable[[], object], helpers: int) -> None:
        """Have `helpers` threads call `work` when they can. Nothing waits for them to start."""
        if self._size < helpers:
            with self._growing:
                while self._size < helpers:
                    threading.Thread(target=self._serve, name=f"abreast-{self._size}", daemon=True).start()
                    self._size += 1
        for _ in range(helpers):
            self._work.put(work)

    def _serve(self) -> None:
        while True:
            self._work.get()()


pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.forget_threads)

"""Run-time checks, which exist only in debug mode."""

import inspect
import linecache
from pathlib import Path

from abreast.kernel.lang.flow import when
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Condition, logical_not

_KERNEL_FOLDER = str(Path(__file__).parents[1])


def check(condition: Condition, message: str) -> None:
    """In debug mode, make a launch in which `condition` fails raise an error with `message`, the line and the world."""
    graph = current()
    if not graph.debug:
        return
    graph.checks.append(f"{_calling_line()}{message}")
    with when(logical_not(condition) & graph.live):
        graph.failures.atomic_min(len(graph.checks) - 1, graph.index)


def _calling_line() -> str:
    """Return the place and the text of the innermost calling line outside this package, as a message's prefix."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_KERNEL_FOLDER):
        frame = frame.f_back
    if frame is None:
        return ""
    file = frame.f_code.co_filename
    line = frame.f_lineno
    return f"{file}:{line}: `{linecache.getline(file, line).strip()}`: "

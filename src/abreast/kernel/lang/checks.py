"""Run-time checks, which exist only in debug mode."""

import inspect
import linecache
from pathlib import Path

from abreast.kernel.compiler.graph import current
from abreast.kernel.lang.flow import when
from abreast.kernel.lang.value import Condition, logical_not

_OWN_FOLDER = str(Path(__file__).parents[1])


def check(condition: Condition, message: str) -> None:
    """In debug mode, a launch in which `condition` fails raises an error with `message`, the line and the world."""
    graph = current()
    if not graph.debug:
        return
    graph.checks.append(f"{_calling_line()}{message}")
    with when(logical_not(condition) & graph.live):
        graph.failures.atomic_min(len(graph.checks) - 1, graph.index)


def _calling_line() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frame = frame.f_back
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{file}:{line}: `{linecache.getline(file, line).strip()}`: "

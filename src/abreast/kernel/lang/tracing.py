"""The graph of the kernel that is being traced, which is where the language's functions record their work."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from abreast.errors import AbreastError
from abreast.kernel.lang.graph import Graph
from abreast.kernel.lang.value import Value

_current: ContextVar[Graph[Value] | None] = ContextVar("graph", default=None)


@contextlib.contextmanager
def recording(graph: Graph[Value]) -> Iterator[None]:
    """Make `graph` the current graph within the block, and close it to further nodes afterwards."""
    token = _current.set(graph)
    try:
        yield
        graph.expect(graph.root)
    finally:
        graph.close()
        _current.reset(token)


def is_tracing() -> bool:
    """Return whether this thread is recording a graph."""
    return _current.get() is not None


def current() -> Graph[Value]:
    """Return the graph that this thread is recording."""
    graph = _current.get()
    if graph is None:
        raise AbreastError(
            "This works only while a kernel is traced. Call it from a task's term, or from a function under @K.kernel."
        )
    return graph

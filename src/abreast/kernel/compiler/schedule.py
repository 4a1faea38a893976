"""From a traced graph to the code that must run: dead code goes, and rare work moves under its `if`."""

from collections import defaultdict
from collections.abc import Iterator

from abreast.kernel.compiler.graph import Graph, Region, Storage
from abreast.kernel.lang.value import Value

Schedule = dict[Region, list[Value]]

BLOCKS = ("if", "loop")
PINNED = frozenset(("read", "assign", "load", "store", "atomic", "fence", "stay", *BLOCKS))


def schedule(graph: Graph) -> Schedule:
    """The nodes of each region that still runs, in order."""
    nodes = list(walk(graph.root))
    needed = _needed(nodes)
    nodes = [node for node in nodes if node.number in needed]
    home = _homes(nodes)
    result: Schedule = defaultdict(list)
    for node in nodes:
        result[home[node.number]].append(node)
    return result


def storage_of(node: Value) -> Storage | None:
    if node.op in ("read", "assign"):
        return node.data
    return node.data.storage if node.op in ("load", "store", "atomic") else None


def walk(region: Region) -> Iterator[Value]:
    for node in region.body:
        yield node
        if node.op in BLOCKS:
            yield from walk(node.data)


def _needed(nodes: list[Value]) -> set[int]:
    """What the launch's arrays depend on. A private store counts only if its storage is read."""
    waiting: dict[Storage | Region | None, list[Value]] = defaultdict(list)
    stack = []
    for node in nodes:
        op = node.op
        if op not in PINNED:
            continue
        if op in BLOCKS:
            waiting[node.data].append(node)
        elif op == "stay":
            waiting[node.region].append(node)
        elif op in ("atomic", "fence") or (op == "store" and node.data.storage.kind == "array"):
            stack.append(node)
        elif op in ("store", "assign"):
            waiting[storage_of(node)].append(node)
    needed: set[int] = set()
    while stack:
        node = stack.pop()
        if node.number not in needed:
            needed.add(node.number)
            stack += node.args
            stack += waiting.pop(node.region, ())
            if node.op in ("read", "load"):
                stack += waiting.pop(storage_of(node), ())
    return needed


def _homes(nodes: list[Value]) -> dict[int, Region]:
    """Each node's region: the innermost that holds all its uses, short of entering a loop."""
    home: dict[int, Region] = {}
    for node in reversed(nodes):
        region = node.region
        if node.op not in PINNED:
            inner: Region | None = home[node.number]
            region = home[node.number]
            while inner is not node.region and inner is not None:
                if inner.kind == "loop" and inner.parent is not None:
                    region = inner.parent
                inner = inner.parent
        home[node.number] = region
        for arg in node.args:
            other = home.get(arg.number, region)
            home[arg.number] = region if other is region else _common_ancestor(other, region)
    return home


def _common_ancestor(a: Region, b: Region) -> Region:
    while a is not b:
        if a.depth < b.depth:
            a, b = b, a
        assert a.parent is not None
        a = a.parent
    return a

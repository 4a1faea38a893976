"""An order of a region's nodes that keeps fewer values alive at once, so that fewer spill from registers."""

from collections import defaultdict

from abreast.kernel.schedule import BLOCKS, PINNED, Schedule, storage_of
from abreast.kernel.value import Value


def reorder_for_registers(schedule: Schedule) -> None:
    """Tracing's order follows the algorithm, and is hard to beat as a whole. These two local changes improve on it."""
    for region, nodes in list(schedule.items()):
        inputs = {node.number: _inputs(node, schedule) for node in nodes}
        schedule[region] = _last_uses_early(_loads_late(nodes, inputs), inputs)


def _inputs(node: Value, schedule: Schedule) -> dict[int, None]:
    """The numbers of the values that a node, or anything in its block, uses."""
    inputs = dict.fromkeys(arg.number for arg in node.args)
    for inner in schedule.get(node.data, ()) if node.op in BLOCKS else ():
        inputs |= _inputs(inner, schedule)
    return inputs


def _may_change(writer: Value, load: Value) -> bool:
    written, read = storage_of(writer), storage_of(load)
    assert read is not None
    # Two arguments may be the same array.
    return written is None or written is read or written.kind == read.kind == "array"


def _loads_late(nodes: list[Value], inputs: dict[int, dict[int, None]]) -> list[Value]:
    """Hold each load back until its value is needed, or may be overwritten."""
    result: list[Value] = []
    held: dict[int, Value] = {}

    def place(node: Value) -> None:
        held.pop(node.number, None)
        for number in inputs[node.number]:
            if number in held:
                place(held[number])
        result.append(node)

    for node in nodes:
        if node.op in ("load", "read"):
            held[node.number] = node
            continue
        for load in list(held.values()) if node.op in PINNED else ():
            if load.number in held and _may_change(node, load):
                place(load)
        place(node)
    return result + list(held.values())


def _last_uses_early(nodes: list[Value], inputs: dict[int, dict[int, None]]) -> list[Value]:
    """Do arithmetic as soon as it can be done, if that frees the register of one of its operands."""
    operands = {node.number: [number for number in inputs[node.number] if number in inputs] for node in nodes}
    users: dict[int, list[Value]] = defaultdict(list)
    for node in nodes:
        for number in operands[node.number]:
            users[number].append(node)
    uses_left = {number: len(own) for number, own in users.items()}
    placed: dict[int, Value] = {}

    def frees_a_register(node: Value) -> bool:
        own = operands[node.number]
        return node.op not in PINNED and all(k in placed for k in own) and any(uses_left[k] == 1 for k in own)

    stack = nodes[::-1]
    while stack:
        node = stack.pop()
        if node.number not in placed:
            placed[node.number] = node
            affected = list(users[node.number])
            for number in operands[node.number]:
                uses_left[number] -= 1
                affected += users[number] if uses_left[number] == 1 else ()
            stack += [user for user in affected if user.number not in placed and frees_a_register(user)]
    return list(placed.values())

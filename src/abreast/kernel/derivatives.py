"""Derivatives of traced functions, by the chain rule on their graph."""

from collections.abc import Callable, Sequence

from abreast.errors import AbreastError
from abreast.kernel.graph import current
from abreast.kernel.maths import copysign
from abreast.kernel.schedule import PINNED
from abreast.kernel.value import Scalar, Value, where

# The change in a node, from the node, its arguments and their changes.
_RULES: dict[str, Callable[..., Scalar]] = {
    "copy": lambda y, a, da: da,
    "add": lambda y, a, b, da, db: da + db,
    "subtract": lambda y, a, b, da, db: da - db,
    "negate": lambda y, a, da: -da,
    "multiply": lambda y, a, b, da, db: da * b + a * db,
    "divide": lambda y, a, b, da, db: (da - y * db) * (1.0 / b),
    "multiply_add": lambda y, a, b, c, da, db, dc: dc + da * b + a * db,
    "subtract_product": lambda y, a, b, c, da, db, dc: dc - da * b - a * db,
    "multiply_subtract": lambda y, a, b, c, da, db, dc: da * b - dc + a * db,
    "select": lambda y, c, a, b, dc, da, db: where(c, da, db),
    "abs": lambda y, a, da: da * copysign(1.0, a),
    "copysign": lambda y, a, b, da, db: da * (copysign(1.0, a) * copysign(1.0, b)),
    "sqrt": lambda y, a, da: da * where(y > 0, 0.5 / y, 0.0),
    "convert": lambda y, a, da: da,
    **dict.fromkeys(("floor", "rint"), lambda y, a, da: 0.0),
}


def jacobian(
    function: Callable[[list[Scalar]], Sequence[Scalar]], at: Sequence[Scalar]
) -> tuple[list[Scalar], list[list[Scalar]]]:
    """`function(at)`, and a row of derivatives for each of its values. It must be arithmetic alone."""
    graph = current()
    # Copies, because the graph may hold an input elsewhere, or fuse it away.
    inputs = [graph.ordered("copy", graph.real, (graph.as_value(x, graph.real),), uniform=False) for x in at]
    start = len(graph.region.body)
    values = list(function(list(inputs)))
    nodes = graph.region.body[start:]
    if any(node.op in PINNED and node.op != "load" for node in nodes):
        raise AbreastError("K.jacobian takes arithmetic alone: no K.Var, K.when, loop or store. Use K.where.")
    columns = []
    for wanted in inputs:
        changes: dict[Scalar, Scalar] = {wanted.number: 1.0}
        for node in nodes:
            if node.dtype.kind == "f" and any(arg.number in changes for arg in node.args):
                if node.op not in _RULES:
                    raise AbreastError(f"K.jacobian cannot pass through {node.op!r}.")
                own = [changes.get(arg.number, 0.0) for arg in node.args]
                changes[node.number] = _RULES[node.op](node, *node.args, *own)
        columns.append([changes.get(value.number, 0.0) if isinstance(value, Value) else 0.0 for value in values])
    return values, [[column[k] for column in columns] for k in range(len(values))]

"""Derivatives of traced functions, by the chain rule on their graph: forward mode and reverse mode."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from abreast.errors import AbreastError
from abreast.kernel.compiler.graph import current
from abreast.kernel.compiler.schedule import BLOCKS, storage_of, walk
from abreast.kernel.lang.maths import copysign
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.value import Scalar, Value, where
from abreast.kernel.lang.vector import Vector

Function = Callable[[Any], Any]

# A node's derivative by each of its arguments, from the node and the arguments.
_SLOPES: dict[str, Callable[..., Sequence[Scalar]]] = {
    "copy": lambda y, a: [1.0],
    "convert": lambda y, a: [1.0],
    "add": lambda y, a, b: [1.0, 1.0],
    "subtract": lambda y, a, b: [1.0, -1.0],
    "negate": lambda y, a: [-1.0],
    "multiply": lambda y, a, b: [b, a],
    "divide": lambda y, a, b: [1.0 / b, -y * (1.0 / b)],
    "multiply_add": lambda y, a, b, c: [b, a, 1.0],
    "subtract_product": lambda y, a, b, c: [-b, -a, 1.0],
    "multiply_subtract": lambda y, a, b, c: [b, a, -1.0],
    "select": lambda y, c, a, b: [0.0, c, ~c],
    "abs": lambda y, a: [copysign(1.0, a)],
    "copysign": lambda y, a, b: [copysign(1.0, a) * copysign(1.0, b), 0.0],
    "sqrt": lambda y, a: [where(y > 0, 0.5 / y, 0.0)],
    **dict.fromkeys(("floor", "rint"), lambda y, a: [0.0]),
}


def _scaled(slope: Scalar, change: Scalar) -> Scalar:
    """A choice passes a change or stops it. A product would let a NaN through from the side that was not taken."""
    return where(slope, change, 0.0) if isinstance(slope, Value) and slope.dtype.kind == "b" else change * slope


class Linearised:
    """`function(at)`, traced once. Inputs and results are numbers or nests of them.

    Attributes:
        value: what the function returned.
    """

    def __init__(self, function: Function, at: Any) -> None:
        self._graph = graph = current()
        self._at = at
        # Copies, because the graph may hold an input elsewhere, or fuse it away.
        self._inputs = [graph.ordered("copy", graph.real, (graph.as_value(x, graph.real),)) for x in leaves(at)]
        start = len(graph.region.body)
        graph.differentiating += 1
        self.value = function(rebuild(at, self._inputs))
        graph.differentiating -= 1
        self._outputs = leaves(self.value)
        self._steps = self._dependent(graph.region.body[start:])

    def _dependent(self, nodes: list[Value]) -> list[tuple[Value, list[tuple[Value, Scalar]]]]:
        """The nodes that the inputs change, each with its slopes. A value that went through memory has none."""
        changed, lost, stored = {own.number for own in self._inputs}, {}, set()
        inner = [own for node in nodes for own in (walk(node.data) if node.op in BLOCKS else [node])]
        kept, known = set(nodes), -1
        while known < (known := len(changed)):  # A loop carries values backward too.
            for node in (own for own in inner if own.dtype.kind == "f"):
                sources = [arg for arg in self._arguments(node) if arg.number in changed]
                if (storage := storage_of(node)) is not None:
                    stored |= {storage} if sources else set()
                    if storage in stored:
                        changed.add(node.number)
                        lost[node.number] = "a K.Var, K.when, loop or array. Use K.where and Python's own loops"
                elif sources:
                    changed.add(node.number)
                    if node.op not in _SLOPES:
                        lost[node.number] = "an operation across lanes. Do that outside the function"
                    for arg in (arg for arg in sources if arg.number in lost):
                        lost[node.number] = lost[arg.number]
        for own in self._outputs:
            if isinstance(own, Value) and own.number in lost:
                raise AbreastError(
                    f"A derivative cannot pass through {lost[own.number]}, or cut it off with K.stop_gradient."
                )
        steps = [node for node in inner if node in kept and node.number in changed and node.number not in lost]
        return [(node, [own for own in self._slopes(node) if own[0].number in changed]) for node in steps]

    def _arguments(self, node: Value) -> Iterable[Value]:
        given = self._graph.slopes.get(node.number)
        return node.args if given is None else [arg for arg, _ in given]

    def _slopes(self, node: Value) -> Iterable[tuple[Value, Scalar]]:
        if node.number in self._graph.slopes:
            return self._graph.slopes[node.number]
        args = [arg.data if arg.op == "constant" else arg for arg in node.args]
        return zip(node.args, _SLOPES[node.op](node, *args), strict=True)

    def forward(self, change: Any) -> Any:
        """The change in the value, for a change in the inputs: a Jacobian-vector product."""
        changes = {own.number: x for own, x in _matched("inputs", self._inputs, change)}
        for node, slopes in self._steps:
            changes[node.number] = sum((_scaled(slope, changes[arg.number]) for arg, slope in slopes), 0.0)
        return rebuild(self.value, (changes.get(getattr(own, "number", 0), 0.0) for own in self._outputs))

    def reverse(self, weights: Any) -> Any:
        """The gradient of the value's weighted sum: a vector-Jacobian product."""
        pulls: dict[int, Scalar] = {}
        for own, weight in _matched("results", self._outputs, weights):
            if isinstance(own, Value):
                pulls[own.number] = pulls.get(own.number, 0.0) + weight
        for node, slopes in reversed(self._steps):
            for arg, slope in slopes if node.number in pulls else ():
                pulls[arg.number] = pulls.get(arg.number, 0.0) + _scaled(slope, pulls[node.number])
        return rebuild(self._at, (pulls.get(own.number, 0.0) for own in self._inputs))


def _matched(what: str, own: list[Scalar], given: Any) -> Iterable[tuple[Scalar, Scalar]]:
    if len(numbers := leaves(given)) != len(own):
        raise AbreastError(f"The function has {len(own)} {what}, so this needs as many numbers, not {len(numbers)}.")
    return zip(own, numbers, strict=True)


def gradient(function: Function, at: Any) -> tuple[Scalar, Any]:
    """`function(at)`, which is one number, and its derivatives in the shape of `at`."""
    linearised = Linearised(function, at)
    if isinstance(linearised.value, (list, tuple, dict, Vector)) or linearised.value is None:
        raise AbreastError("K.gradient needs a function that returns one number. For several, use K.jacobian.")
    return linearised.value, linearised.reverse(1.0)


def jacobian(function: Function, at: Any) -> tuple[list[Scalar], list[list[Scalar]]]:
    """The numbers of `function(at)`, and a row of derivatives for each. It uses the mode that takes fewer passes."""
    linearised = Linearised(function, at)
    values, count = leaves(linearised.value), len(leaves(at))

    def units(size: int) -> list[list[float]]:
        return [[float(i == j) for j in range(size)] for i in range(size)]

    if len(values) < count:
        return values, [leaves(linearised.reverse(unit)) for unit in units(len(values))]
    columns = [leaves(linearised.forward(unit)) for unit in units(count)]
    return values, [[column[k] for column in columns] for k in range(len(values))]


def stop_gradient(x: Any) -> Any:
    """The same numbers, which derivatives take as constants."""
    return rebuild(x, (own.region.graph.with_slopes(own, []) if isinstance(own, Value) else own for own in leaves(x)))

"""Derivatives of traced functions, by the chain rule on their graph: forward mode and reverse mode."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from abreast.errors import AbreastError
from abreast.kernel.lang.graph import BLOCKS, Storage, storage_of
from abreast.kernel.lang.maths import copysign
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.tracing import current
from abreast.kernel.lang.value import Scalar, Value, where
from abreast.kernel.lang.vector import Vector

NestFunction = Callable[[Any], Any]  # It takes and returns a number or a nest of numbers.
Partials = list[tuple[Value, Scalar]]  # a node's arguments, each with the node's partial derivative by it

_THROUGH_MEMORY = "a K.Var, K.when, loop or array. Use K.where and Python's leaf loops"
_ACROSS_LANES = "an operation across lanes. Do that outside the function"

# The partial derivatives of each operation, as a function of its result y and its arguments.
_PARTIALS: dict[str, Callable[..., Sequence[Scalar]]] = {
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


def _scaled(partial: Scalar, change: Scalar) -> Scalar:
    """Multiply a tangent or a cotangent by a partial derivative.

    The partial of a select is its condition. A product with that would let through a NaN from the side not taken.
    """
    if isinstance(partial, Value) and partial.dtype.kind == "b":
        return where(partial, change, 0.0)
    return change * partial


class Linearised:
    """A function that is traced once at the point `at`, and can then be differentiated in either mode.

    Its input and its result are numbers or nests of numbers.

    Attributes:
        value: what the function returned.
    """

    def __init__(self, function: NestFunction, at: Any) -> None:
        self._graph = graph = current()
        self._at = at
        # The inputs are copied, because the graph may use one elsewhere, or fuse it into another operation.
        self._inputs = [graph.ordered("copy", graph.real, (graph.as_value(x, graph.real),)) for x in leaves(at)]
        start = len(graph.region.body)
        graph.differentiating += 1
        self.value = function(rebuild(at, self._inputs))
        graph.differentiating -= 1
        self._outputs = leaves(self.value)
        self._tape = self._record_tape(graph.region.body[start:])

    def _record_tape(self, nodes: list[Value]) -> list[tuple[Value, Partials]]:
        """Return the nodes that depend on the inputs, in order, each with its partials by such nodes."""
        active, obstacles = self._activity(nodes)
        for output in self._outputs:
            if isinstance(output, Value) and output.number in obstacles:
                raise AbreastError(
                    f"A derivative cannot pass through {obstacles[output.number]}, or cut it off with K.stop_gradient."
                )
        return [
            (node, [(arg, partial) for arg, partial in self._partials(node) if arg.number in active])
            for node in nodes
            if node.number in active and node.number not in obstacles
        ]

    def _activity(self, nodes: list[Value]) -> tuple[set[int], dict[int, str]]:
        """Return the numbers of the floats that depend on the inputs, and why some of them have no derivative."""
        nested = (node.data.walk() if node.op in BLOCKS else [node] for node in nodes)
        floats = [node for block in nested for node in block if node.dtype.kind == "f"]
        active = {node.number for node in self._inputs}
        active_storages: set[Storage] = set()
        obstacles: dict[int, str] = {}
        previous_count = -1
        while len(active) > previous_count:  # A loop carries values back to earlier nodes, so one pass is not enough.
            previous_count = len(active)
            for node in floats:
                sources = [arg for arg in self._arguments(node) if arg.number in active]
                storage = storage_of(node)
                if storage is not None:
                    if sources:
                        active_storages.add(storage)
                    if storage in active_storages:
                        active.add(node.number)
                        obstacles[node.number] = _THROUGH_MEMORY
                elif sources:
                    active.add(node.number)
                    if node.op not in _PARTIALS:
                        obstacles[node.number] = _ACROSS_LANES
                    for source in sources:
                        if source.number in obstacles:
                            obstacles[node.number] = obstacles[source.number]
        return active, obstacles

    def _arguments(self, node: Value) -> Iterable[Value]:
        custom = self._graph.custom_partials.get(node.number)
        return node.args if custom is None else [arg for arg, _ in custom]

    def _partials(self, node: Value) -> Iterable[tuple[Value, Scalar]]:
        if node.number in self._graph.custom_partials:
            return self._graph.custom_partials[node.number]
        args = [arg.data if arg.op == "constant" else arg for arg in node.args]
        return zip(node.args, _PARTIALS[node.op](node, *args), strict=True)

    def forward(self, change: Any) -> Any:
        """Return the Jacobian-vector product: the tangent of the value, for the tangent `change` of the inputs."""
        tangents = {node.number: tangent for node, tangent in _paired("inputs", self._inputs, change)}
        for node, partials in self._tape:
            tangents[node.number] = sum((_scaled(partial, tangents[arg.number]) for arg, partial in partials), 0.0)
        results = [tangents.get(output.number, 0.0) if isinstance(output, Value) else 0.0 for output in self._outputs]
        return rebuild(self.value, results)

    def reverse(self, weights: Any) -> Any:
        """Return the vector-Jacobian product: the cotangent of the inputs, for the cotangent `weights` of the value."""
        cotangents: dict[int, Scalar] = {}
        for output, weight in _paired("results", self._outputs, weights):
            if isinstance(output, Value):
                cotangents[output.number] = cotangents.get(output.number, 0.0) + weight
        for node, partials in reversed(self._tape):
            if node.number not in cotangents:
                continue
            for arg, partial in partials:
                cotangents[arg.number] = cotangents.get(arg.number, 0.0) + _scaled(partial, cotangents[node.number])
        return rebuild(self._at, (cotangents.get(node.number, 0.0) for node in self._inputs))


def _paired(what: str, nodes: list[Value], nest: Any) -> Iterable[tuple[Value, Scalar]]:
    """Pair a function's inputs or results with the leaves of `nest`, which must be as many."""
    numbers = leaves(nest)
    if len(numbers) != len(nodes):
        raise AbreastError(f"The function has {len(nodes)} {what}, so this needs as many numbers, not {len(numbers)}.")
    return zip(nodes, numbers, strict=True)


def gradient(function: NestFunction, at: Any) -> tuple[Scalar, Any]:
    """Return `function(at)`, which must be one number, and its gradient in the shape of `at`."""
    linearised = Linearised(function, at)
    if isinstance(linearised.value, (list, tuple, dict, Vector)) or linearised.value is None:
        raise AbreastError("K.gradient needs a function that returns one number. For several, use K.jacobian.")
    return linearised.value, linearised.reverse(1.0)


def jacobian(function: NestFunction, at: Any) -> tuple[list[Scalar], list[list[Scalar]]]:
    """Return the numbers of `function(at)`, and a row of derivatives for each, by the mode that takes fewer passes."""
    linearised = Linearised(function, at)
    values = leaves(linearised.value)
    count = len(leaves(at))

    def unit_vectors(size: int) -> list[list[float]]:
        return [[float(i == j) for j in range(size)] for i in range(size)]

    if len(values) < count:
        return values, [leaves(linearised.reverse(unit)) for unit in unit_vectors(len(values))]
    columns = [leaves(linearised.forward(unit)) for unit in unit_vectors(count)]
    return values, [[column[k] for column in columns] for k in range(len(values))]


def stop_gradient(x: Any) -> Any:
    """Return the same numbers, which derivatives then treat as constants."""
    return rebuild(
        x, (leaf.region.graph.with_partials(leaf, []) if isinstance(leaf, Value) else leaf for leaf in leaves(x))
    )

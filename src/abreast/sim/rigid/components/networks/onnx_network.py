"""A network that is read from ONNX, and evaluated on traced or plain numbers. The file is only ever data."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, import_extra
from abreast.kernel import Scalar
from abreast.sim.rigid.components.networks.layers import is_symbolic
from abreast.sim.rigid.components.networks.operators import MOST_CONSTANTS, OPERATORS

_MOST_BYTES = 2**25
_MOST_OPERATORS = 1000
_MOST_STATE = 1024
_MOST_TRACED = 2**16  # numbers, in all the operators' results together
_MOST_PLAIN = 2**23
_OLDEST_OPSET = 9  # Older versions broadcast by other rules.


class _Operation(NamedTuple):
    """One node of an ONNX graph. An optional input that is left out has an empty name."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class OnnxNetwork:
    """Maps one row of features, and a state if it is recurrent, to its outputs and its next state.

    The graph's first input is the features. Any others are the state, which its later outputs replace in order.

    Args:
        model: an `onnx.ModelProto`.
        name: what errors call it.

    Attributes:
        features, outputs, state_size: the numbers of values. A length that the graph leaves open counts as 1.
    """

    def __init__(self, model: Any, name: str) -> None:
        self._name = name
        graph = model.graph
        if not any(not used.domain and used.version >= _OLDEST_OPSET for used in model.opset_import):
            raise self._error(f"it is not an ONNX model of opset {_OLDEST_OPSET} or later. Export it again.")
        if len(graph.node) > _MOST_OPERATORS:
            raise self._error(f"it has {len(graph.node):,} operators, and the limit is {_MOST_OPERATORS:,}.")
        self._constants = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        self._operations = [self._operation(node) for node in graph.node]
        self._shapes = {
            value.name: [max(length.dim_value, 1) for length in value.type.tensor_type.shape.dim]
            for value in graph.input
            if value.name not in self._constants
        }
        self._output_names = [value.name for value in graph.output]
        sizes = [math.prod(shape) for shape in self._shapes.values()]
        if not sizes or len(sizes) != len(self._output_names):
            raise self._error(
                f"it has {len(sizes)} inputs and {len(self._output_names)} outputs. It must take the features and then "
                "each state, and return the result and then each next state."
            )
        first_shape = next(iter(self._shapes.values()))
        if math.prod(first_shape[:-1]) != 1:
            raise self._error(
                f"its input has shape {first_shape}. Export it for a batch of 1, with one axis of features."
            )
        if sum(sizes) > _MOST_STATE:
            raise self._error(f"its inputs have {sum(sizes):,} numbers, and the limit is {_MOST_STATE:,}.")
        self.features = sizes[0]
        self.state_size = sum(sizes[1:])
        self.outputs = 0
        K.Kernel(self._trace_once).trace(1, np.zeros(sum(sizes), np.float32))

    @staticmethod
    def read(file: str | os.PathLike[str]) -> "OnnxNetwork":
        """Return the network in a file. Its weights may be in other files of the same folder."""
        onnx = import_extra("onnx", "learn")
        path = Path(file)
        if path.suffix in (".pt", ".pth", ".jit"):
            raise AbreastError(
                f"{path}: opening a PyTorch file can run code, so abreast does not. If you trust it, load it yourself "
                "with torch.jit.load, and pass the module. Otherwise ask for an ONNX file."
            )
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise AbreastError(f"{path}: there is no such file of at most {_MOST_BYTES >> 20} MB. Give an ONNX file.")
        try:
            model = onnx.load_model_from_string(path.read_bytes())
            elsewhere = [tensor for tensor in model.graph.initializer if tensor.external_data]
            sources = [
                path.parent / entry.value for t in elsewhere for entry in t.external_data if entry.key == "location"
            ]
            if len(sources) > _MOST_OPERATORS or any(source.stat().st_size > _MOST_BYTES for source in sources):
                raise ValueError(f"its weights take over {_MOST_BYTES >> 20} MB")
            for tensor in elsewhere:
                onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
                tensor.data_location = onnx.TensorProto.DEFAULT
                if len(tensor.raw_data) > 8 * MOST_CONSTANTS:
                    raise ValueError(f"the tensor {tensor.name!r} has over {MOST_CONSTANTS:,} numbers")
        except Exception as error:  # Protobuf and ONNX have errors of their own, with no common base.
            raise AbreastError(f"{path}: it cannot be read as ONNX ({error}). Export it again.") from None
        return OnnxNetwork(model, str(path))

    def __call__(self, features: Sequence[Scalar], state: Sequence[Scalar]) -> tuple[list[Scalar], list[Scalar]]:
        """Return the outputs and the next state, each as a flat list."""
        given = [*features, *state]
        flat = np.array(given, object if any(isinstance(x, K.Value) for x in given) else float)
        values = dict(self._constants)
        for name, shape in self._shapes.items():
            values[name], flat = flat[: math.prod(shape)].reshape(shape), flat[math.prod(shape) :]
        traced_count = plain_count = 0
        for operation in self._operations:
            for name, result in zip(operation.outputs, self._evaluate(operation, values), strict=False):
                values[name] = result
                traced_count += result.size if is_symbolic(result) else 0
                plain_count += result.size
            if traced_count > _MOST_TRACED or plain_count > _MOST_PLAIN:
                raise self._error(f"its layers have over {_MOST_TRACED:,} values in all. Use a smaller network.")
        if missing := [name for name in self._output_names if name not in values]:
            raise self._error(f"nothing computes its outputs {missing}. Export it again.")
        outputs, *next_states = (values[name] for name in self._output_names)
        for (name, shape), following in zip(list(self._shapes.items())[1:], next_states, strict=True):
            if following.size != math.prod(shape):
                raise self._error(f"the state {name!r} has shape {shape}, but its next value has {following.shape}.")
        return outputs.ravel().tolist(), [x for following in next_states for x in following.ravel().tolist()]

    def _trace_once(self, inputs: K.Array) -> None:
        """Find the number of outputs, and raise any error now and not when a step is compiled."""
        given = [inputs[k] for k in range(self.features + self.state_size)]
        self.outputs = len(self(given[: self.features], given[self.features :])[0])

    def _evaluate(self, operation: _Operation, values: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            inputs = [values[name] if name else None for name in operation.inputs]
            with np.errstate(all="ignore"):
                result = OPERATORS[operation.kind](*inputs, **operation.attributes)
        except (AbreastError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._error(
                f"the {operation.kind} that computes {operation.outputs} cannot be traced: {error}. Use simpler layers."
            ) from None
        return [np.asarray(array) for array in (result if isinstance(result, list) else [result])]

    def _operation(self, node: Any) -> _Operation:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise self._error(f"it uses the operator {node.op_type}. Build it from {', '.join(OPERATORS)}.")
        attributes: dict[str, Any] = {"num_outputs": len(node.output)} if node.op_type == "Split" else {}
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                attributes[attribute.name] = self._array(attribute.t)
            elif attribute.type == attribute.STRING:
                attributes[attribute.name] = attribute.s.decode(errors="replace")
            elif attribute.type in (attribute.INT, attribute.FLOAT):
                attributes[attribute.name] = attribute.i if attribute.type == attribute.INT else attribute.f
            elif attribute.type in (attribute.INTS, attribute.FLOATS):
                attributes[attribute.name] = [*attribute.ints, *attribute.floats]
            else:
                raise self._error(f"its {node.op_type} has the attribute {attribute.name}. Use the default instead.")
        return _Operation(node.op_type, list(node.input), list(node.output), attributes)

    def _array(self, tensor: Any) -> np.ndarray:
        onnx = import_extra("onnx", "learn")
        if tensor.data_location != onnx.TensorProto.DEFAULT or not 0 <= math.prod(tensor.dims) <= MOST_CONSTANTS:
            raise self._error(f"the tensor {tensor.name!r} must be in the file, with up to {MOST_CONSTANTS:,} numbers.")
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (LookupError, TypeError, ValueError) as error:
            raise self._error(f"the tensor {tensor.name!r} is damaged ({error}). Export it again.") from None
        if array.dtype.kind not in "fi" or np.isnan(array).any():
            raise self._error(f"the tensor {tensor.name!r} must hold floats or signed integers, and no NaN.")
        return array.astype(float if array.dtype.kind == "f" else int)

    def _error(self, problem: str) -> AbreastError:
        return AbreastError(f"{self._name}: {problem}")

"""ONNX's operators, on NumPy arrays of traced or plain numbers.

Each function takes an operator's inputs in order, and its attributes by name. So an attribute that is not known
here is an error, and is never ignored. Some attributes became inputs in later versions, and may come as either.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.components.networks.layers import (
    activate,
    dense,
    erf,
    gelu,
    gru_cell,
    is_symbolic,
    lstm_cell,
    sigmoid,
)

MOST_CONSTANTS = 2**20  # in one tensor
_MOST_VARIABLES = 2**12
_MOST_EXPONENT = 64
_FLOAT_TYPES = (1, 11)  # ONNX's codes for float32 and float64
_INTEGER_TYPES = (6, 7)


def _require_small(shape: Sequence[int], *sources: np.ndarray) -> None:
    """Refuse a result before it is allocated."""
    limit = _MOST_VARIABLES if any(map(is_symbolic, sources)) else MOST_CONSTANTS
    if math.prod(map(int, shape)) > limit:
        raise ValueError(f"it makes a tensor of shape {tuple(map(int, shape))}, and the limit is {limit:,} numbers")


def _broadcasting(function: Callable[[Any, Any], Any]) -> Callable[..., np.ndarray]:
    """Return an operator that folds its inputs element by element."""

    def fold(*arrays: np.ndarray) -> np.ndarray:
        _require_small(np.broadcast_shapes(*(array.shape for array in arrays)), *arrays)
        result = functools.reduce(np.frompyfunc(function, 2, 1), arrays)
        return np.asarray(result, object if any(map(is_symbolic, arrays)) else np.result_type(*arrays))

    return fold


def _activation(function: Callable[..., Scalar]) -> Callable[..., np.ndarray]:
    return lambda x, **attributes: activate(functools.partial(function, **attributes), x)


_add = _broadcasting(operator.add)
_multiply = _broadcasting(operator.mul)
_maximum = _broadcasting(K.maximum)
_minimum = _broadcasting(K.minimum)


def _clip(x: np.ndarray, min: Any = None, max: Any = None) -> np.ndarray:
    x = x if min is None else _maximum(x, np.asarray(min))
    return x if max is None else _minimum(x, np.asarray(max))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., np.ndarray]:
    """Return an operator that gives 1 or 0, so that every tensor holds numbers."""
    return _broadcasting(lambda a, b: K.where(compare(a, b), 1.0, 0.0))


def _where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require_small(np.broadcast_shapes(condition.shape, a.shape, b.shape), condition, a, b)
    result = np.frompyfunc(lambda holds, x, y: K.where(holds > 0, x, y), 3, 1)(condition, a, b)
    return np.asarray(result, object if is_symbolic(condition) else np.result_type(a, b))


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require_small((*a.shape[:-1], *b.shape[1:]), a)
    return dense(a, b)


def _gemm(
    a: np.ndarray, b: np.ndarray, c: Any = None, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> np.ndarray:
    product = _matmul(a.T if transA else a, alpha * (b.T if transB else b))
    return product if c is None else _add(product, np.asarray(beta * c))


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if is_symbolic(exponent) or exponent.size != 1 or not abs(exponent.item()) <= _MOST_EXPONENT:
        raise ValueError(f"the exponent must be one constant, of up to {_MOST_EXPONENT}")
    power: Callable[..., Scalar] = np.power
    return activate(lambda x: power(x, exponent.item()), base)


def _mean(x: np.ndarray, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> np.ndarray:
    if axes is None or not len(axes):
        axes = () if noop_with_empty_axes else range(x.ndim)
    total = np.asarray(x.sum(tuple(axes), keepdims=bool(keepdims)), x.dtype)
    return np.asarray(total * (total.size / x.size), x.dtype)


def _layer_norm(
    x: np.ndarray, scale: np.ndarray, bias: Any = 0.0, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> np.ndarray:
    axes = range(axis % x.ndim, x.ndim)
    centred = x - _mean(x, axes)
    gain = activate(lambda variance: 1.0 / K.sqrt(variance + epsilon), _mean(centred * centred, axes))
    return _add(_multiply(centred * gain, scale), np.asarray(bias))


def _batch_norm(
    x: np.ndarray, *constants: np.ndarray, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> np.ndarray:
    if training_mode:
        raise ValueError("it must be exported in eval mode")
    scale, bias, mean, variance = (each.reshape(x.shape[1], *[1] * (x.ndim - 2)) for each in constants)
    return (x - mean) * (scale / np.sqrt(variance + epsilon)) + bias


def _cast(x: np.ndarray, to: int, saturate: int = 1) -> np.ndarray:
    if to in _FLOAT_TYPES:
        return x if is_symbolic(x) else x.astype(float)
    if to not in _INTEGER_TYPES or is_symbolic(x):
        raise ValueError("the network must compute in float32 or float64")
    return x.astype(int)


def _expand(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    full = np.broadcast_shapes(x.shape, tuple(shape))
    _require_small(full, x)
    return np.broadcast_to(x, full)


def _concat(*arrays: np.ndarray, axis: int) -> np.ndarray:
    _require_small([sum(array.size for array in arrays)], *arrays)
    return np.concatenate(arrays, axis)


def _gather(x: np.ndarray, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    _require_small([indices.size, x.size // max(x.shape[axis], 1)], x)
    return np.asarray(np.take(x, indices, axis), x.dtype)


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> np.ndarray:
    key = [slice(None)] * x.ndim
    for k, axis in enumerate(range(len(starts)) if axes is None else axes):
        key[axis] = slice(starts[k], ends[k], None if steps is None else steps[k])
    return x[tuple(key)]


def _split(x: np.ndarray, split: Any = None, axis: int = 0, *, num_outputs: int) -> list[np.ndarray]:
    sizes = [-(-x.shape[axis] // num_outputs)] * min(num_outputs, x.shape[axis]) if split is None else split
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return x.reshape([length if length or allowzero else x.shape[axis] for axis, length in enumerate(shape)])


def _recurrent(
    kind: str,
    x: np.ndarray,
    input_weights: np.ndarray,
    hidden_weights: np.ndarray,
    biases: np.ndarray | None = None,
    lengths: np.ndarray | None = None,
    hidden: np.ndarray | None = None,
    cell: np.ndarray | None = None,
    *,
    hidden_size: int,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[np.ndarray]:
    """Run an LSTM or a GRU over `x`, of shape (time, batch, inputs). Return all hidden states, and the last state."""
    if direction != "forward" or layout or input_forget or (lengths is not None and (lengths != len(x)).any()):
        raise ValueError("it must run forward over a whole sequence, with layout=0 and input_forget=0")
    _require_small((*x.shape[:2], 4, hidden_size), x)
    zeros = np.zeros((1, x.shape[1], hidden_size))
    hidden = zeros if hidden is None else hidden
    cell = zeros if cell is None else cell
    input_bias, hidden_bias = np.zeros((2, input_weights.shape[1])) if biases is None else np.split(biases[0], 2)
    sequence = []
    for from_input in _matmul(x, input_weights[0].T) + input_bias:
        if kind == "GRU":
            hidden = gru_cell(from_input, hidden, hidden_weights[0].T, hidden_bias, bool(linear_before_reset))
        else:
            hidden, cell = lstm_cell(from_input + _matmul(hidden, hidden_weights[0].T) + hidden_bias, cell)
        sequence.append(hidden)
    return [np.stack(sequence), hidden, cell]


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    "LSTM": functools.partial(_recurrent, "LSTM"),
    "GRU": functools.partial(_recurrent, "GRU"),
    "Add": _add,
    "Sub": _broadcasting(operator.sub),
    "Mul": _multiply,
    "Div": _broadcasting(operator.truediv),
    "Pow": _power,
    "ReduceMean": _mean,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "Max": _maximum,
    "Min": _minimum,
    "Greater": _comparison(operator.gt),
    "GreaterOrEqual": _comparison(operator.ge),
    "Less": _comparison(operator.lt),
    "LessOrEqual": _comparison(operator.le),
    "Where": _where,
    "Clip": _clip,
    "Neg": lambda x: np.asarray(-x, x.dtype),
    "Abs": lambda x: np.asarray(abs(x), x.dtype),
    "Relu": lambda x: _maximum(x, np.zeros(())),
    "LeakyRelu": _activation(lambda x, alpha=0.01: K.where(x < 0, alpha * x, x)),
    "PRelu": _broadcasting(lambda x, slope: K.where(x < 0, slope * x, x)),
    "Gelu": _activation(gelu),
    "Erf": _activation(erf),
    "Sign": _activation(K.sign),
    "Elu": _activation(lambda x, alpha=1.0: K.where(x < 0, alpha * K.expm1(x), x)),
    "Softsign": _activation(lambda x: x / (1.0 + abs(x))),
    "Softplus": _activation(lambda x: K.maximum(x, 0.0) + K.log(1.0 + K.exp(-abs(x)))),
    "Sigmoid": _activation(sigmoid),
    "Tanh": _activation(K.tanh),
    "Exp": _activation(K.exp),
    "Sqrt": _activation(K.sqrt),
    "Identity": lambda x: x,
    "Cast": _cast,
    "Constant": lambda **value: np.asarray(*value.values()),
    "ConstantOfShape": lambda shape, value=(0.0,): _expand(np.asarray(value[0]), shape),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], int),
    "Expand": _expand,
    "Concat": _concat,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
}

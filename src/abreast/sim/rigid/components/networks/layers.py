"""The arithmetic of a network's layers, on arrays of traced or plain numbers.

Traced products and costly activations run in loops, so the code grows with a layer's width and not with its weights.
"""

import math
from collections.abc import Callable

import numpy as np

import abreast.kernel as K
from abreast.kernel import Scalar

_SUMS_AT_ONCE = 8  # enough to hide the latency of a multiply-add, and few enough to stay in registers
_MOST_UNROLLED_WEIGHTS = 64


def is_symbolic(array: np.ndarray) -> bool:
    """Return whether an array's elements may be traced."""
    return array.dtype == object


def dense(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `x @ weights`, for constant weights of shape (inputs, outputs)."""
    if weights.ndim != 2 or is_symbolic(weights) or x.shape[-1:] != weights.shape[:1]:
        raise ValueError(
            f"it must multiply by a constant matrix that fits, but has shapes {x.shape} and {weights.shape}"
        )
    if not is_symbolic(x) or weights.size <= _MOST_UNROLLED_WEIGHTS:
        return x @ weights.astype(x.dtype)
    rows = [_row_times(row.tolist(), weights) for row in x.reshape(-1, len(weights))]
    return np.array(rows, object).reshape(*x.shape[:-1], -1)


def _row_times(row: list[Scalar], weights: np.ndarray) -> list[Scalar]:
    """Multiply in blocks of outputs, whose sums stay in registers while the inputs pass."""
    inputs, outputs = weights.shape
    width = min(outputs, _SUMS_AT_ONCE)
    blocks = -(-outputs // width)
    padded = np.pad(weights, ((0, 0), (0, blocks * width - outputs)))
    table = K.Table(padded.reshape(inputs, blocks, width).transpose(1, 0, 2).reshape(-1, width), gathered=True)
    values = K.Table(row)
    results = K.Scratch(blocks * width)
    for block in K.loop(blocks):
        sums: K.Var[list[Scalar]] = K.Var([0.0] * width)
        for k in K.loop(inputs):
            value = values[k]
            pairs = zip(sums.value, table[block * inputs + k], strict=True)
            sums.value = [total + weight * value for total, weight in pairs]
        for column, total in enumerate(sums.value):
            results[block * width + column] = total
    return [results[k] for k in range(outputs)]


def activate(function: Callable[[Scalar], Scalar], x: np.ndarray) -> np.ndarray:
    """Apply a function to each element, with one copy of its code."""
    elements = x.ravel().tolist()
    results = K.looped(function, elements) if is_symbolic(x) else [function(element) for element in elements]
    return np.array(results, x.dtype).reshape(x.shape)


def sigmoid(x: Scalar) -> Scalar:
    return 1.0 / (1.0 + K.exp(-x))


def erf(x: Scalar) -> Scalar:
    """Return the error function, to within 1.5e-7 (Abramowitz and Stegun, formula 7.1.26)."""
    t = 1.0 / (1.0 + 0.3275911 * K.absolute(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return K.copysign(1.0 - series * K.exp(-x * x), x)


def gelu(x: Scalar, approximate: str = "none") -> Scalar:
    if approximate == "tanh":
        return 0.5 * x * (1.0 + K.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1.0 + erf(x * math.sqrt(0.5)))


def lstm_cell(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next hidden and cell states, from the gates' sums in ONNX's order: input, output, forget, cell."""
    size = cell.shape[-1]
    admit, emit, keep = np.split(activate(sigmoid, gates[..., : 3 * size]), 3, axis=-1)
    cell = keep * cell + admit * activate(K.tanh, gates[..., 3 * size :])
    return emit * activate(K.tanh, cell), cell


def gru_cell(
    from_input: np.ndarray, hidden: np.ndarray, weights: np.ndarray, bias: np.ndarray, resets_product: bool
) -> np.ndarray:
    """Return the next hidden state. The gates are in ONNX's order: update, reset, candidate.

    With `resets_product`, as in PyTorch, the reset gate scales the hidden state's product with its weights, and not
    the state itself.
    """
    split = 2 * hidden.shape[-1]
    sums = from_input[..., :split] + dense(hidden, weights[:, :split]) + bias[:split]
    update, reset = np.split(activate(sigmoid, sums), 2, axis=-1)
    recurrent = dense(hidden if resets_product else reset * hidden, weights[:, split:]) + bias[split:]
    candidate = activate(K.tanh, from_input[..., split:] + (reset * recurrent if resets_product else recurrent))
    return candidate + update * (hidden - candidate)

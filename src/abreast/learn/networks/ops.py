"""The functions that losses and distributions are written with, once for tensors and once for traced values.

PyTorch runs a loss on a whole batch. A kernel traces the same code for one sample, whose vectors are NumPy arrays of
traced values. Both kinds have Python's operators, slicing and `sum(-1)`, and `LossOps` supplies the rest.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

import abreast.kernel as K

Operand = Any  # a tensor, a traced value or an array of traced values, which have no common type


class LossOps(NamedTuple):
    """Functions with PyTorch's meanings. `log_softmax` acts along the last axis."""

    exp: Callable[[Operand], Operand]
    clip: Callable[[Operand, Operand, Operand], Operand]
    minimum: Callable[[Operand, Operand], Operand]
    softplus: Callable[[Operand], Operand]
    log_softmax: Callable[[Operand], Operand]


def traced_vector(values: Iterable[K.Scalar]) -> np.ndarray:
    """Return traced values as an array, on which NumPy's arithmetic acts element by element."""
    return np.fromiter(values, object)


def _log_sum_exp(values: Iterable[K.Scalar]) -> K.Scalar:
    terms = list(values)
    greatest = functools.reduce(K.maximum, terms)  # Subtracting it keeps the exponentials from overflowing.
    return greatest + K.log(sum(K.exp(term - greatest) for term in terms))


def _clip(x: Operand, low: Operand, high: Operand) -> Operand:
    if isinstance(x, np.ndarray):
        return traced_vector(K.clip(element, low, high) for element in x.flat).reshape(x.shape)
    return K.clip(x, low, high)


TENSOR_OPS = LossOps(
    exp=torch.exp,
    clip=torch.clip,
    minimum=torch.minimum,
    softplus=torch.nn.functional.softplus,
    log_softmax=lambda x: x.log_softmax(-1),
)
TRACED_OPS = LossOps(
    exp=lambda x: traced_vector(map(K.exp, x)) if isinstance(x, np.ndarray) else K.exp(x),
    clip=_clip,
    minimum=K.minimum,
    softplus=lambda x: traced_vector(_log_sum_exp([0.0, element]) for element in x),
    log_softmax=lambda x: _shifted(x, _log_sum_exp(x)),
)


def _shifted(vector: np.ndarray, offset: K.Scalar) -> np.ndarray:
    return traced_vector(element - offset for element in vector)

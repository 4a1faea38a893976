"""Kernels as PyTorch autograd functions. PyTorch is imported only once a tensor asks for a gradient."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.errors import AbreastError, whole_number
from abreast.kernel.autodiff.derivatives import Linearised
from abreast.kernel.lang.crosslane import index
from abreast.kernel.lang.dtypes import as_real
from abreast.kernel.lang.memory import Array
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.value import Scalar
from abreast.kernel.runtime.device import Batch, Device, get_device
from abreast.kernel.runtime.launch import Kernel

Backward = Callable[[Any], Sequence[Any]]  # from the result's gradient to each input's


def is_tensor(array: Any) -> bool:
    return hasattr(array, "requires_grad")


def with_backward(forward: Callable[..., tuple[Any, Backward]], *tensors: Any) -> Any:
    """The result of `forward`, as a tensor that autograd can differentiate once. It is given detached tensors."""
    return _function().apply(forward, *tensors)


@functools.cache
def _function() -> Any:
    import torch

    def tensor(array: Any, like: Any) -> Any:
        return (array if is_tensor(array) else torch.from_dlpack(array)).to(like.device, like.dtype)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, forward: Any, *inputs: Any) -> Any:
            context.save_for_backward(*inputs)  # so that autograd notices if one is changed in place
            result, context.pull = forward(*(own.detach() for own in inputs))
            return tensor(result, inputs[0])

        @staticmethod
        def backward(context: Any, weights: Any) -> Any:
            if torch.is_grad_enabled():
                raise AbreastError("A kernel has first derivatives only. Leave out create_graph=True.")
            return None, *map(tensor, context.pull(weights.detach()), context.saved_tensors)

    return Function


class Rowwise:
    """A traced function of some lists of numbers, applied to every row of as many arrays.

    It gives an array of shape (rows, results). If any input is a PyTorch tensor, it gives a differentiable tensor.

    Args:
        inputs: each one's name and length.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: dict[str, int],
        device: str | Device = "cpu",
        dtype: Any = "float32",
    ) -> None:
        if not callable(function) or not isinstance(inputs, dict):
            raise AbreastError('Rowwise takes a function, and each input\'s name and length, as in {"x": 3}.')
        self._function, self._inputs = function, {name: whole_number(name, own, 0) for name, own in inputs.items()}
        self._device, self._real = get_device(device), as_real(dtype)
        self._kernels, self._results = (Kernel(self._forward, dtype), Kernel(self._backward, dtype)), 0

    def __call__(self, *arrays: Any) -> Any:
        """Each has shape (rows, length), or (length,) to serve all rows. With no rows at all, the result has none."""
        if len(arrays) != len(self._inputs):
            raise AbreastError(f"This takes {len(self._inputs)} arrays ({', '.join(self._inputs)}), not {len(arrays)}.")
        if not (tensors := [own for own in arrays if is_tensor(own)]):
            return self._run(*arrays)[0]
        import torch

        like = tensors[0] if tensors[0].is_floating_point() else tensors[0].float()
        named = zip(self._inputs.items(), arrays, strict=True)
        given = (own if is_tensor(own) else self._checked(*name, own) for name, own in named)
        return with_backward(self._run, *(torch.as_tensor(own, dtype=like.dtype, device=like.device) for own in given))

    def _run(self, *arrays: Any) -> tuple[Any, Backward]:
        given = [self._checked(*own, array) for own, array in zip(self._inputs.items(), arrays, strict=True)]
        if len(leading := {tuple(own.shape[:-1]) for own in given} - {()}) > 1:
            raise AbreastError(f"{', '.join(self._inputs)} differ in their numbers of rows: {sorted(leading)}.")
        count, wanted = (math.prod(*leading), slice(*min(leading))) if leading else (1, 0)
        rows = [self._batch(count, own.shape[-1], own) for own in given]
        if not self._results:
            self._kernels[0].trace(count or 1, rows, None, device=self._device)
        result = self._batch(count, self._results)
        self._kernels[0].launch(count or 1, rows, result, device=self._device)

        def backward(weights: Any) -> list[Any]:
            import torch

            pulls = [self._batch(count, *own.shape) for own in rows]
            weights = self._batch(count, self._results, self._checked("gradient", self._results, weights))
            self._kernels[1].launch(count or 1, rows, weights, pulls, device=self._device)
            found = [torch.from_dlpack(own.array[:count]) for own in pulls]
            return [own if len(first.shape) == 2 else own.sum(0) for own, first in zip(found, given, strict=True)]

        return result.array[wanted], backward

    def _checked(self, name: str, length: int, array: Any) -> Any:
        if not (self._device.asynchronous and self._device.holds(array)):
            try:
                array = np.asarray(array.cpu() if is_tensor(array) else array, float)
            except (TypeError, ValueError, RuntimeError) as error:
                raise AbreastError(f"{name} must be one array or tensor of numbers: {error}") from None
        if len(array.shape) not in (1, 2) or array.shape[-1] != length:
            raise AbreastError(f"{name} needs rows of {length} numbers, but has shape {tuple(array.shape)}.")
        return array

    def _batch(self, count: int, length: int, values: Any = None) -> Batch:
        batch = Batch(count or 1, (length,), self._real, self._device)
        if values is not None and count and length:
            batch.array[...] = values
        return batch

    def _forward(self, rows: list[Array], result: Array | None) -> None:
        values = leaves(self._function(*(own[index()] for own in rows)))
        self._results = len(values)
        if result is not None:
            result[index()] = values

    def _backward(self, rows: list[Array], weights: Array, pulls: list[Array]) -> None:
        def function(inputs: list[list[Scalar]]) -> Any:
            return self._function(*inputs)

        found = Linearised(function, [own[index()] for own in rows]).reverse(weights[index()])
        for array, values in zip(pulls, found, strict=True):
            array[index()] = values

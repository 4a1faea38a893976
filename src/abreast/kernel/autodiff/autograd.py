"""Kernels as PyTorch autograd functions. PyTorch is imported only once a tensor asks for a gradient."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.errors import AbreastError, whole_number
from abreast.kernel.autodiff.derivatives import Linearised
from abreast.kernel.lang.crosslane import index
from abreast.kernel.lang.dtypes import DTypeLike, as_real
from abreast.kernel.lang.memory import Array
from abreast.kernel.lang.pytree import leaves
from abreast.kernel.lang.value import Scalar
from abreast.kernel.runtime.batch import Batch
from abreast.kernel.runtime.device import Device
from abreast.kernel.runtime.device_names import get_device
from abreast.kernel.runtime.kernel import Kernel

Backward = Callable[[Any], Sequence[Any]]  # maps the cotangent of the result to the cotangent of each input


def is_tensor(array: Any) -> bool:
    return hasattr(array, "requires_grad")


def with_backward(forward: Callable[..., tuple[Any, Backward]], *tensors: Any) -> Any:
    """Return the result of `forward` as a tensor that autograd can differentiate once.

    `forward` is given detached tensors, and returns its result and its backward pass.
    """
    return _autograd_function().apply(forward, *tensors)


@functools.cache
def _autograd_function() -> Any:
    """Return the `torch.autograd.Function` behind `with_backward`. Defining it needs PyTorch."""
    import torch

    def as_tensor(array: Any, like: Any) -> Any:
        return (array if is_tensor(array) else torch.from_dlpack(array)).to(like.device, like.dtype)

    class KernelAutogradFunction(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, forward: Any, *inputs: Any) -> Any:
            context.save_for_backward(*inputs)  # Autograd then notices if an input is changed in place.
            result, context.backward_pass = forward(*(tensor.detach() for tensor in inputs))
            return as_tensor(result, inputs[0])

        @staticmethod
        def backward(context: Any, cotangent: Any) -> Any:
            if torch.is_grad_enabled():
                raise AbreastError("A kernel has first derivatives only. Leave out create_graph=True.")
            return None, *map(as_tensor, context.backward_pass(cotangent.detach()), context.saved_tensors)

    return KernelAutogradFunction


class Rowwise:
    """Applies a traced function of some lists of numbers to every row of as many arrays.

    A call returns an array of shape (rows, results), or a differentiable tensor if any input is a PyTorch tensor.

    Args:
        inputs: the name and the length of each of the function's arguments.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: dict[str, int],
        device: str | Device = "cpu",
        dtype: DTypeLike = "float32",
    ) -> None:
        if not callable(function) or not isinstance(inputs, dict):
            raise AbreastError('Rowwise takes a function, and each input\'s name and length, as in {"x": 3}.')
        self._function = function
        self._inputs = {name: whole_number(name, length, 0) for name, length in inputs.items()}
        self._device = get_device(device)
        self._real = as_real(dtype)
        self._forward_kernel = Kernel(self._forward, dtype)
        self._backward_kernel = Kernel(self._backward, dtype)
        self._result_length = 0  # The first trace sets this.

    def __call__(self, *arrays: Any) -> Any:
        """Each array has shape (rows, length), or (length,) to serve all rows. If none has rows, nor has the result."""
        if len(arrays) != len(self._inputs):
            raise AbreastError(f"This takes {len(self._inputs)} arrays ({', '.join(self._inputs)}), not {len(arrays)}.")
        tensors = [array for array in arrays if is_tensor(array)]
        if not tensors:
            return self._run(*arrays)[0]
        import torch

        like = tensors[0] if tensors[0].is_floating_point() else tensors[0].float()
        inputs = []
        for (name, length), array in zip(self._inputs.items(), arrays, strict=True):
            numbers = array if is_tensor(array) else self._checked(name, length, array)
            inputs.append(torch.as_tensor(numbers, dtype=like.dtype, device=like.device))
        return with_backward(self._run, *inputs)

    def _run(self, *arrays: Any) -> tuple[Any, Backward]:
        """Launch the forward kernel. Return its result, and a function that launches the backward kernel."""
        named = zip(self._inputs.items(), arrays, strict=True)
        inputs = [self._checked(name, length, array) for (name, length), array in named]
        row_shapes = {tuple(array.shape[:-1]) for array in inputs} - {()}
        if len(row_shapes) > 1:
            raise AbreastError(f"{', '.join(self._inputs)} differ in their numbers of rows: {sorted(row_shapes)}.")
        count = min(row_shapes)[0] if row_shapes else 1
        lanes = max(count, 1)  # A batch cannot be empty.
        batches = [self._batch(count, array.shape[-1], array) for array in inputs]
        if not self._result_length:
            self._forward_kernel.trace(lanes, batches, None, device=self._device)
        result = self._batch(count, self._result_length)
        self._forward_kernel.launch(lanes, batches, result, device=self._device)

        def backward(cotangent: Any) -> list[Any]:
            import torch

            weights = self._batch(count, self._result_length, self._checked("gradient", self._result_length, cotangent))
            cotangents = [self._batch(count, *batch.shape) for batch in batches]
            self._backward_kernel.launch(lanes, batches, weights, cotangents, device=self._device)
            tensors = [torch.from_dlpack(batch.array[:count]) for batch in cotangents]
            # An input that served all rows gets the sum of their cotangents.
            pairs = zip(tensors, inputs, strict=True)
            return [tensor if len(array.shape) == 2 else tensor.sum(0) for tensor, array in pairs]

        return (result.array[:count] if row_shapes else result.array[0]), backward

    def _checked(self, name: str, length: int, array: Any) -> Any:
        """Return the input as a NumPy array unless it is on this GPU, and refuse a wrong shape."""
        if not (self._device.asynchronous and self._device.holds(array)):
            try:
                array = np.asarray(array.cpu() if is_tensor(array) else array, float)
            except (TypeError, ValueError, RuntimeError) as error:
                raise AbreastError(f"{name} must be one array or tensor of numbers: {error}") from None
        if len(array.shape) not in (1, 2) or array.shape[-1] != length:
            raise AbreastError(f"{name} needs rows of {length} numbers, but has shape {tuple(array.shape)}.")
        return array

    def _batch(self, count: int, length: int, values: Any = None) -> Batch:
        batch = Batch(max(count, 1), (length,), self._real, self._device)
        if values is not None and count and length:
            batch.array[...] = values
        return batch

    def _forward(self, inputs: list[Array], result: Array | None) -> None:
        values = leaves(self._function(*(array[index()] for array in inputs)))
        self._result_length = len(values)
        if result is not None:
            result[index()] = values

    def _backward(self, inputs: list[Array], weights: Array, cotangents: list[Array]) -> None:
        def function(rows: list[list[Scalar]]) -> Any:
            return self._function(*rows)

        linearised = Linearised(function, [array[index()] for array in inputs])
        for array, row in zip(cotangents, linearised.reverse(weights[index()]), strict=True):
            array[index()] = row

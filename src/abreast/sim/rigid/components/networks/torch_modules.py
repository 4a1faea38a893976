"""Turning a PyTorch module into a network that can be traced, by way of ONNX."""

import copy
import io
import re
import warnings
from typing import Any

import numpy as np

from abreast.errors import AbreastError, import_extra
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.sim.rigid.components.networks.onnx_network import OnnxNetwork

_OPSET = 13
_TRIAL_SPREADS = (0.1, 0.1, 1.0, 1.0, 1.0, 1.0, 10.0, 10.0)
_TOLERANCE = 1e-3  # relative to the largest output, or to 1 if that is larger


def from_module(module: Any, features: int) -> OnnxNetwork:
    """Return the network that `module` computes in eval mode. The module is left as it is."""
    torch = import_extra("torch", "learn")
    onnx = import_extra("onnx", "learn")
    if not isinstance(module, torch.nn.Module):
        raise AbreastError(f"A network is a torch.nn.Module or the path of an ONNX file, not {type(module).__name__}.")
    name = getattr(module, "original_name", type(module).__name__)
    file: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # The result is checked, so warnings add nothing.
        module = copy.deepcopy(module).cpu().float().eval()
        arguments = _example_arguments(module, features, name)
        try:
            torch.onnx.export(module, arguments, file, opset_version=_OPSET, dynamo=False)
        except RuntimeError as error:
            raise AbreastError(f"{name}: PyTorch cannot export it: {error} Use simpler layers.") from None
        network = OnnxNetwork(onnx.load_model_from_string(file.getvalue()), name)
        _require_same_outputs(network, module, arguments, name)
    return network


def _example_arguments(module: Any, features: int, name: str) -> tuple[Any, ...]:
    """Return zeros that the module accepts: the features, and then the state of its LSTM or GRU if it takes one."""
    torch = import_extra("torch", "learn")
    rows = [torch.zeros(1, features), torch.zeros(1, 1, features)]
    candidates: list[tuple[Any, ...]] = [(row,) for row in rows]
    # The weights show the state's shape even in a TorchScript module, which has lost its classes.
    recurrent = {key: weights for key, weights in module.state_dict().items() if re.search(r"weight_hh(_l\d+)?$", key)}
    if recurrent:
        key, weights = next(iter(recurrent.items()))
        gates, size = weights.shape
        shape = (1, size) if key.endswith("hh") else (len(recurrent), 1, size)
        state = (torch.zeros(shape), torch.zeros(shape)) if gates == 4 * size else torch.zeros(shape)
        candidates = [*((row, state) for row in reversed(rows)), *candidates]
    errors = []
    for arguments in candidates:
        try:
            module(*arguments)
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            errors.append(error)
        else:
            return arguments
    raise AbreastError(
        f"{name}: it does not take {features} features, one for each of `inputs` at each age in `history` "
        f"({errors[0]}). A recurrent module is called as module(x, state), and returns (torque, state)."
    )


def _require_same_outputs(network: OnnxNetwork, module: Any, examples: tuple[Any, ...], name: str) -> None:
    """The exporter records one call, so it misses an `if` on a value, and state that the module keeps for itself."""
    rng = np.random.default_rng(0)
    for spread in _TRIAL_SPREADS:
        tensors = [zeros.new_tensor(spread * rng.normal(size=zeros.shape)) for zeros in leaves(examples)]
        features, *state = (tensor.ravel().tolist() for tensor in tensors)
        expected = np.concatenate([output.ravel() for output in leaves(module(*rebuild(examples, tensors)))])
        is_whole = network.state_size == len(leaves(state))
        actual = leaves(network(features, leaves(state))) if is_whole else np.nan
        if not abs(actual - expected).max() <= _TOLERANCE * max(abs(expected).max(), 1.0):
            raise AbreastError(
                f"{name}: its exported form gives other results. It must use tensor operations only, such as "
                "torch.clamp in place of `if`, draw no random numbers, and take any state as an argument."
            )

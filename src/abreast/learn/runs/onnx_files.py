"""A policy as an ONNX file, which is run and compared with the policy before it is given out."""

import copy
import io
import warnings
from typing import Any

import numpy as np

from abreast.version import __version__
from abreast.errors import AbreastError, AbreastWarning, import_extra

_OPSET, _IR_VERSION = 13, 7  # old enough for the runtimes on robots
_TOLERANCE = 1e-3  # of the largest output in a batch, or of 1
_TRIALS = ((1, 1.0), (5, 0.1), (3, 10.0), (8, 1.0))  # rows, and their spread in standard deviations of training


def checked_onnx(policy: Any, limit: float) -> bytes:
    """`limit` bounds the actions."""
    import torch

    class Clipped(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.policy = policy

        def forward(self, observations: torch.Tensor, memory: Any = None) -> Any:
            actions, memory = self.policy(observations, memory)
            return (actions.clamp(-limit, limit), memory)[: len(_inputs(policy))]

    import_extra("onnx", "learn")
    module, layers = Clipped().eval(), policy.folded_layers()
    content = _plain_layers(policy.normaliser.mean.numpy(), layers, limit) if layers else _traced(module)
    _compare(content, module)
    return content


def _inputs(policy: Any) -> dict[str, int]:
    """Their names and widths."""
    design = policy.design
    return {"observations": design.inputs} | ({"memory": design.memory} if design.memory else {})


def _traced(module: Any) -> bytes:
    """For any network, by PyTorch's exporter. It records the operations of one call."""
    import torch

    inputs, file = _inputs(module.policy), io.BytesIO()
    outputs, examples = ["actions", "next_memory"][: len(inputs)], tuple(torch.zeros(2, n) for n in inputs.values())
    names: Any = {
        "input_names": list(inputs),
        "output_names": outputs,
        "dynamic_axes": {own: {0: "batch"} for own in (*inputs, *outputs)},
    }
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            # Its newer exporter cannot write an opset this old.
            torch.onnx.export(module, examples, file, opset_version=_OPSET, dynamo=False, **names)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise AbreastError(f"PyTorch cannot export this network: {error} Use simpler layers.") from None
    doubts = [own for own in caught if not issubclass(own.category, (DeprecationWarning, FutureWarning))]
    said = list(dict.fromkeys(f"{own.filename}:{own.lineno}: {own.message}" for own in doubts))
    if any(own.category is torch.jit.TracerWarning for own in doubts) and _reads_values(module, examples):
        raise AbreastError(
            "The network reads a tensor's value in Python, and an ONNX file would hold what it read for one input. "
            f"Use tensor operations, such as torch.where in place of `if`. PyTorch says: {' '.join(said)}"
        )
    for text in said:
        warnings.warn(f"While exporting the network, PyTorch said: {text}", AbreastWarning, stacklevel=4)
    return file.getvalue()


def _reads_values(module: Any, examples: tuple[Any, ...]) -> bool:
    """The tracer also warns of harmless checks of a shape. Those pass on tensors that have a shape and no values."""
    try:
        copy.deepcopy(module).to("meta")(*(own.to("meta") for own in examples))
    except (RuntimeError, TypeError):
        return True
    return False


def _plain_layers(mean: np.ndarray, layers: list[tuple[np.ndarray, np.ndarray]], limit: float) -> bytes:
    import onnx

    node, flowing = onnx.helper.make_node, "centred"
    constants: dict[str, Any] = {"mean": mean, "low": -limit, "high": limit}
    nodes = [node("Sub", ["observations", "mean"], [flowing])]
    for depth, (weights, bias) in enumerate(layers):
        constants |= {f"weights{depth}": weights, f"bias{depth}": bias}
        if depth:
            nodes.append(node("Elu", [flowing], [flowing := f"hidden{depth}"]))
        nodes.append(node("Gemm", [flowing, f"weights{depth}", f"bias{depth}"], [flowing := f"layer{depth}"]))
    nodes.append(node("Clip", [flowing, "low", "high"], ["actions"]))
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])]
        for name, size in (("observations", len(layers[0][0])), ("actions", len(layers[-1][1])))
    )
    tensors = [onnx.numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "policy", inputs, outputs, tensors),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="abreast",
        producer_version=__version__,
    )
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _compare(content: bytes, module: Any) -> None:
    """On batches of several sizes, drawn around the observations that the policy was trained on."""
    import torch
    from onnx.reference import ReferenceEvaluator

    normaliser, rng = module.policy.normaliser, np.random.default_rng(0)
    for rows, spread in _TRIALS:
        inputs = {name: rng.normal(size=(rows, n)).astype(np.float32) for name, n in _inputs(module.policy).items()}
        inputs["observations"] = normaliser.mean.numpy() + spread * inputs["observations"] / normaliser.scale().numpy()
        with torch.no_grad():
            expected = [own.numpy() for own in module(*map(torch.tensor, inputs.values()))]
        if not all(np.isfinite(own).all() for own in expected):
            raise AbreastError("The policy gives actions that are not finite, so it is not exported. Train it again.")
        try:
            with np.errstate(all="ignore"):  # Its ELU also takes the exponential of the inputs that it passes on.
                found: Any = ReferenceEvaluator(content).run(None, inputs)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise AbreastError(f"The ONNX file fails on a batch of {rows}: {error} Use simpler layers.") from None
        for own, wanted in zip(found, expected, strict=True):
            if own.shape != wanted.shape or not abs(own - wanted).max() <= _TOLERANCE * max(abs(wanted).max(), 1.0):
                raise AbreastError(
                    f"The ONNX file acts differently from the policy on a batch of {rows}, so nothing was written. "
                    "The network must use tensor operations only, draw no random numbers, and take any batch size."
                )

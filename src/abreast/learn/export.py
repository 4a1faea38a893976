"""`ab.export`: a trained policy in files that need no abreast. docs/deployment.md describes them."""

import io
import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from abreast import __version__
from abreast.errors import AbreastError, import_extra
from abreast.files import write_atomically
from abreast.learn.interface import interface_of
from abreast.learn.run import Run
from abreast.tasks.task import Task

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 13, 7  # old enough for the runtimes on robots


def export(run: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, task: Any = None) -> Path:
    """Write policy.onnx, policy.json and scene.mjb into `out`, by default the run's `export` folder, and return that.

    Args:
        task: the `Task`, or its Python file, if the run was trained on one of your own.
    """
    run = Run.given(run, task)
    built, policy = run.task(), run.network()
    folder = run.folder / "export" if out is None else Path(out)
    interface = interface_of(built)
    if differing := [key for key in interface | run.interface if interface.get(key) != run.interface.get(key)]:
        raise AbreastError(
            f"The task has changed since {run.folder} was trained: in its {', '.join(differing)}. "
            "Put the task and the robot back as they were, or train again."
        )
    versions = {"format_version": FORMAT_VERSION, "abreast_version": __version__, "mujoco_version": mujoco.__version__}
    limit = built.action_limit if isinstance(built, Task) else math.inf
    layers, memory = policy.folded_layers(), {"memory_size": policy.design.memory}
    files = {
        "policy.onnx": _onnx(layers, limit) if layers else _traced_onnx(policy, limit),
        "policy.json": json.dumps(versions | interface | memory, indent=2, allow_nan=False).encode() + b"\n",
    }
    if isinstance(built, Task):
        scene = np.empty(mujoco.mj_sizeModel(model := built.model.to_mujoco()), np.uint8)
        mujoco.mj_saveModel(model, None, scene)
        files["scene.mjb"] = scene.tobytes()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise AbreastError(f"{folder} cannot be written: {error.strerror}. Choose another with --out.") from None
    return folder


def _traced_onnx(policy: Any, limit: float) -> bytes:
    """For any network, by PyTorch's exporter."""
    import torch

    class Clipped(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.policy = policy

        def forward(self, observations: torch.Tensor, memory: Any = None) -> Any:
            actions, memory = self.policy(observations, memory)
            return (actions.clamp(-limit, limit), memory)[:count]

    import_extra("onnx", "learn")
    count, file = 2 if policy.design.memory else 1, io.BytesIO()
    inputs, outputs = ["observations", "memory"][:count], ["actions", "next_memory"][:count]
    examples = tuple(torch.zeros(2, size) for size in (policy.design.inputs, policy.design.memory)[:count])
    names: Any = {
        "input_names": inputs,
        "output_names": outputs,
        "dynamic_axes": {own: {0: "batch"} for own in inputs + outputs},
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # Its newer exporter cannot write an opset this old.
            torch.onnx.export(Clipped(), examples, file, opset_version=_OPSET, dynamo=False, **names)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise AbreastError(f"PyTorch cannot export this network: {error} Use simpler layers.") from None
    return file.getvalue()


def _onnx(layers: list[tuple[np.ndarray, np.ndarray]], limit: float) -> bytes:
    onnx = import_extra("onnx", "learn")
    node, constants, nodes, flowing = onnx.helper.make_node, {"low": -limit, "high": limit}, [], "observations"
    for depth, (weights, bias) in enumerate(layers):
        constants |= {f"weights{depth}": weights, f"bias{depth}": bias}  # type: ignore[dict-item]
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

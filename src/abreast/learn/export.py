"""`ab.export`: a trained policy in files that need no abreast. docs/deployment.md describes them."""

import json
import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from abreast import __version__
from abreast.errors import AbreastError, import_extra
from abreast.files import write_atomically
from abreast.learn.run import Run, interface_of

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 13, 7  # old enough for the runtimes on robots


def export(run: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, task: Any = None) -> Path:
    """Write policy.onnx, policy.json and scene.mjb into `out`, by default the run's `export` folder, and return that.

    Args:
        task: the `Task`, or its Python file, if the run was trained on one of your own.
    """
    run = Run.given(run, task)
    built, layers = run.task(), run.network().folded_layers()
    folder = run.folder / "export" if out is None else Path(out)
    interface = interface_of(built)
    if differing := [key for key in interface | run.interface if interface.get(key) != run.interface.get(key)]:
        raise AbreastError(
            f"The task has changed since {run.folder} was trained: in its {', '.join(differing)}. "
            "Put the task and the robot back as they were, or train again."
        )
    versions = {"format_version": FORMAT_VERSION, "abreast_version": __version__, "mujoco_version": mujoco.__version__}
    scene = np.empty(mujoco.mj_sizeModel(model := built.model.to_mujoco()), np.uint8)
    mujoco.mj_saveModel(model, None, scene)
    files = {
        "policy.onnx": _onnx(layers, built.action_limit),
        "policy.json": json.dumps(versions | interface, indent=2, allow_nan=False).encode() + b"\n",
        "scene.mjb": scene.tobytes(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise AbreastError(f"{folder} cannot be written: {error.strerror}. Choose another with --out.") from None
    return folder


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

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
from abreast.learn.run import Run
from abreast.tasks.env import observation_layouts
from abreast.tasks.task import Task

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
    description = _description(built)
    if description["observation_size"] != len(layers[0][0]):
        raise AbreastError(
            f"The policy in {run.folder} does not fit this task's observations. Give the task it learnt."
        )
    scene = np.empty(mujoco.mj_sizeModel(model := built.model.to_mujoco()), np.uint8)
    mujoco.mj_saveModel(model, None, scene)
    files = {
        "policy.onnx": _onnx(layers, built.action_limit),
        "policy.json": json.dumps(description, indent=2, allow_nan=False).encode() + b"\n",
        "scene.mjb": scene.tobytes(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise AbreastError(f"{folder} cannot be written: {error.strerror}. Choose another with --out.") from None
    return folder


def _description(task: Task) -> dict[str, Any]:
    layout = observation_layouts(task)[0]
    terms = [
        {"name": name, "start": columns.start, "size": (columns.stop - columns.start) // task.history}
        for name, columns in layout.items()
    ]
    return {
        "format_version": FORMAT_VERSION,
        "abreast_version": __version__,
        "mujoco_version": mujoco.__version__,
        "task": task.name,
        "rate_hz": 1 / task.dt,
        "physics_timestep": task.model.timestep,
        "observation_size": max(columns.stop for columns in layout.values()),
        "history": task.history,
        "observations": terms,
        "action_size": task.actions,
        "action_limit": task.action_limit,
        "actuator_names": task.model.actuator_names,
        "commands": dict(task.commands),
        **task.deployment,
    }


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

"""`ab.export`: a trained policy in files that need no abreast. docs/deployment.md describes them."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import mujoco

from abreast.env.adapters.factories import factory_of
from abreast.errors import AbreastError
from abreast.files import write_atomically
from abreast.learn.runs.interface import recorded_spec
from abreast.learn.runs.run import Run
from abreast.version import __version__

FORMAT_VERSION = 1
FILES = ("policy.onnx", "scene.mjb", "policy.json")  # in the order that they are put in place


def export(run: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, task: Any = None) -> Path:
    """Write policy.onnx, policy.json and scene.mjb into `out`, by default the run's `export` folder, and return that.

    It replaces an earlier export of the same run, and never another's.

    Args:
        task: the `Task`, or its Python file, if the run was trained on one of your own.
    """
    run = Run.given(run, task)
    factory = factory_of(run.task())
    policy = run.network()
    from abreast.learn.runs.onnx_files import checked_onnx  # `network` has checked that PyTorch is installed.

    folder = run.folder / "export" if out is None else Path(out)
    interface = factory.interface()
    if differing := [key for key in interface | run.interface if interface.get(key) != run.interface.get(key)]:
        raise AbreastError(
            f"The task has changed since {run.folder} was trained: in its {', '.join(differing)}. "
            "Put the task and the robot back as they were, or train again."
        )
    run_id = _run_id(run)
    description = {
        "format_version": FORMAT_VERSION,
        "abreast_version": __version__,
        "mujoco_version": mujoco.__version__,
        "run_id": run_id,
        **interface,
        "memory_size": policy.config.memory,
    }
    files = {
        "policy.onnx": checked_onnx(policy, recorded_spec(interface)),
        "policy.json": json.dumps(description, indent=2, allow_nan=False).encode() + b"\n",
        **factory.export_files(),
    }
    try:
        present = {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}
        is_default_folder = folder.resolve() == run.folder.resolve() / "export"
        if not _may_replace(present, files, run_id, is_default_folder):
            raise AbreastError(
                f"{folder} holds an export that is not marked as this run's. Choose another folder with --out, "
                f"or remove its {', '.join(present)}."
            )
        _write_whole(folder.resolve(), present, files)
    except OSError as error:
        raise AbreastError(f"{folder} cannot be written: {error.strerror}. Choose another with --out.") from None
    return folder


def _run_id(run: Run) -> str:
    """Return a hash that tells runs apart, and stays the same when a run is moved or trained further.

    Two runs with the same seed still differ in the duration of their first iteration, which its record holds.
    """
    checkpoint = run.latest()
    first = checkpoint.history[:1] if checkpoint else []
    return hashlib.sha256(json.dumps([run.task_name, run.algo, run.seed, first]).encode()).hexdigest()[:16]


def _may_replace(present: dict[str, bytes], files: dict[str, bytes], run_id: str, is_default_folder: bool) -> bool:
    """Return whether the `present` files are this run's. Without a `run_id` there, their place or content must tell."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return bool(json.loads(present["policy.json"])["run_id"] == run_id)
    return is_default_folder or all(content == files.get(name) for name, content in present.items())


def _write_whole(folder: Path, present: dict[str, bytes], files: dict[str, bytes]) -> None:
    """Replace the `present` files by `files`, so that a reader never finds parts of two exports.

    A new folder appears in one step, and so does a later policy of the same run, since only one file differs.

    Otherwise the old files all leave before a new one comes, and policy.json is the first out and the last in. So even
    a kill never leaves a mixture, and a folder with a policy.json is complete.
    """
    changed = [name for name in FILES if present.get(name) != files.get(name)]
    if present and all(name in files for name in changed) and len(changed) <= 1:
        for name in changed:
            write_atomically(folder / name, files[name])
        return
    fresh = not folder.exists()
    staging = (folder.parent if fresh else folder) / f".export.{uuid.uuid4().hex[:8]}.partial"
    moves = [(folder / name, staging / f"old.{name}") for name in reversed(FILES) if name in present]
    moves += [(staging / name, folder / name) for name in FILES if name in files]
    staging.mkdir(parents=True)
    completed = []
    try:
        for name, content in files.items():
            write_atomically(staging / name, content)
        for source, target in [(staging, folder)] if fresh else moves:
            os.replace(source, target)
            completed.append((source, target))
    except BaseException:
        for source, target in reversed(completed):
            os.replace(target, source)
        shutil.rmtree(staging, ignore_errors=True)  # Only now: if undoing fails, the old files are still in there.
        raise
    shutil.rmtree(staging, ignore_errors=True)

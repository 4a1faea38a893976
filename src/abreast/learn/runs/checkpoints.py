"""A checkpoint as a safetensors file, and the versions of a run's format.

Version 2 records the policy's sizes and distribution in run.json. In a checkpoint, it renames "eyes" to "encoder".
"""

import hashlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from abreast.errors import AbreastError, import_extra

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 2

History = list[dict[str, float]]  # the statistics of each iteration so far


class Checkpoint(NamedTuple):
    """A learner's state, with the history of the iterations that led to it."""

    tensors: dict[str, "Tensor"]
    history: History

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in self.tensors.items()}
        history = json.dumps(self.history)
        metadata = {"format_version": str(FORMAT_VERSION), "history": history, "sha256": _checksum(tensors, history)}
        return import_extra("safetensors.torch", "learn").save(tensors, metadata)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Read a file of any version so far. A damaged one raises `OSError`, `KeyError` or `ValueError`."""
        safetensors = import_extra("safetensors", "learn")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                version = int(metadata["format_version"])
                require_known_version(path, version)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(error) from error
        if metadata["sha256"] != _checksum(tensors, metadata["history"]):
            raise ValueError("its checksum is wrong")
        return Checkpoint(_from_version_1(tensors) if version == 1 else tensors, json.loads(metadata["history"]))


def require_known_version(path: Path, version: object) -> None:
    """Refuse a file that a later abreast wrote."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise AbreastError(
            f"{path} has format version {version}, but this abreast reads up to {FORMAT_VERSION}. Upgrade abreast."
        )


def _from_version_1(tensors: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    old_encoder = re.compile(r"^(policy|critic|critics\.\d|targets\.\d)\.eyes\.")
    renamed = {old_encoder.sub(r"\1.encoder.", name): tensor for name, tensor in tensors.items()}
    if "log_temperature" in renamed:  # SAC's policy had a `log_std` that nothing read.
        del renamed["policy.log_std"]
    return renamed


def _checksum(tensors: dict[str, "Tensor"], history: str) -> str:
    digest = hashlib.sha256(history.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()

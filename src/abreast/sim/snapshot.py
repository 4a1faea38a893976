"""`ab.Snapshot`: all that decides the future of some worlds, on the host."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.files import DAMAGED_ARCHIVE_ERRORS, write_for_user

FORMAT_VERSION = 2
_VERSION_KEY, _MODEL_KEY = "format_version", "model"


class Snapshot:
    """Made by `sim.snapshot()`. `snapshot[k]`, a slice, a list of worlds or a mask gives one of those worlds.

    Attributes:
        arrays: by name, each with a first axis of worlds. Parameters that vary are under "params/".
        fingerprint: of the model and the controller. `restore` compares it with its own.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], fingerprint: Mapping[str, float] | None = None) -> None:
        self.arrays, self.fingerprint = dict(arrays), dict(fingerprint or {})

    def __len__(self) -> int:
        return len(self.arrays["time"])

    def __repr__(self) -> str:
        return f"Snapshot(worlds={len(self)})"

    def __getitem__(self, worlds: Any) -> "Snapshot":
        try:
            picked = np.arange(len(self))[worlds].reshape(-1)
        except (IndexError, TypeError, ValueError) as error:
            raise AbreastError(f"This snapshot has worlds 0 to {len(self) - 1}: {error}.") from None
        return Snapshot({name: array[picked] for name, array in self.arrays.items()}, self.fingerprint)

    __iter__ = None  # Otherwise Python would iterate until the error above.

    def save(self, file: str | os.PathLike[str]) -> None:
        """As NumPy's .npz."""
        content = io.BytesIO()
        header = {_VERSION_KEY: np.array(FORMAT_VERSION), _MODEL_KEY: np.array(json.dumps(self.fingerprint).encode())}
        np.savez(content, allow_pickle=False, **header, **self.arrays)
        write_for_user(Path(file), content.getvalue())

    @staticmethod
    def load(file: str | os.PathLike[str]) -> "Snapshot":
        try:
            with open(file, "rb") as stream:
                arrays = dict(np.load(stream, allow_pickle=False))
            version, worlds = int(arrays.pop(_VERSION_KEY)), arrays["time"].shape[:1]
            recorded = json.loads(arrays.pop(_MODEL_KEY).item()) if version == 2 else {}  # Format 1 names no model.
            fingerprint = {name: float(value) for name, value in dict(recorded).items()}
        except OSError as error:
            raise AbreastError(f"{file} cannot be read: {error.strerror or error}.") from None
        except DAMAGED_ARCHIVE_ERRORS:
            raise AbreastError(f"{file} is damaged, or was not written by Snapshot.save().") from None
        if not 1 <= version <= FORMAT_VERSION:
            raise AbreastError(
                f"{file} has format {version}, and this abreast reads 1 to {FORMAT_VERSION}. Upgrade it."
            )
        if not worlds or any(array.shape[:1] != worlds or array.dtype.kind not in "fib" for array in arrays.values()):
            raise AbreastError(f"{file} is damaged: its arrays are not numbers for the same worlds.")
        return Snapshot(arrays, fingerprint)

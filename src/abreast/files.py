"""Writing files so that a reader never sees half of one, and knowing a damaged one."""

import contextlib
import os
import sys
import time
import uuid
import zipfile
import zlib
from pathlib import Path

from abreast.errors import AbreastError

# What reading the expected arrays from a damaged .npz file raises.
DAMAGED_ARCHIVE_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_PAUSES = [0.002 * 2**k for k in range(10)]  # two seconds in all


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Replace `path` in one step. With `durable`, the content also survives a power cut."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _replace(source: Path, target: Path) -> None:
    """Windows replaces no file that is open. A reader or a virus scanner soon closes it, so that is waited for."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


def write_for_user(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise AbreastError(f"{path} cannot be written: {error.strerror}.") from None

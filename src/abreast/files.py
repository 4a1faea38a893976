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


def read_for_user(path: Path, most_bytes: int, kind: str) -> bytes:
    """The content of a file that the user named, or an error that says why there is none."""
    try:
        if not path.is_file():
            raise AbreastError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
        if path.stat().st_size > most_bytes:
            raise AbreastError(f"{path} is larger than {most_bytes >> 20} MB, the limit for {kind}.")
        content = path.read_bytes()
    except OSError as error:
        raise AbreastError(f"{path} cannot be read: {error.strerror}.") from None
    if content.startswith(b"version https://git-lfs."):
        raise AbreastError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")
    if content[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise AbreastError(f"{path} is a web page, not the file itself. Download the raw file.")
    if not content:
        raise AbreastError(f"{path} is empty. Copy it again.")
    return content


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

"""These functions read users' files with clear errors, and write files so that no reader ever sees half of one."""

import contextlib
import os
import sys
import time
import uuid
import zipfile
import zlib
from pathlib import Path

from abreast.errors import AbreastError

# NumPy and zipfile may raise any of these while arrays are read from a damaged .npz file.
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
_RETRY_SECONDS = [0.002 * 2**k for k in range(10)]  # The pauses add up to two seconds.


def read_user_file(path: Path, most_bytes: int, kind: str) -> bytes:
    """Return the content of a file that the user named, and refuse the usual results of a failed download.

    `kind` says what the file holds, for the error about a file that is larger than `most_bytes`.
    """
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
    """Write a temporary file beside `path`, and rename it to `path` in one step.

    The file gets the permissions `mode`, less the umask. With `durable`, it reaches the disk before it is renamed.
    """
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
    """Rename `source` to `target`, which may exist."""
    if sys.platform == "win32":
        # Windows refuses to replace a file that is open, but a reader or a virus scanner soon closes it.
        for seconds in _RETRY_SECONDS:
            with contextlib.suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(seconds)
    os.replace(source, target)


def write_user_file(path: Path, content: bytes) -> None:
    """Write a file that the user named, atomically. A failure raises an `AbreastError` with the system's reason."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise AbreastError(f"{path} cannot be written: {error.strerror}.") from None

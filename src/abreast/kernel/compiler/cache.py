"""The cache of compiled code on disk. Any trouble with the cache costs only a compilation."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from abreast.files import write_atomically

_HEADER = b"abreast kernel 1\n"
_LIMIT_BYTES = 512 * 2**20


def cache_folder() -> Path:
    """Return the folder that `ABREAST_CACHE` names, or else the user's usual place for caches."""
    if chosen := os.environ.get("ABREAST_CACHE"):
        return Path(chosen)
    return platformdirs.user_cache_path("abreast", appauthor=False)


def cached(key_parts: list[str], build: Callable[[], bytes]) -> bytes:
    """Return the bytes that `build` makes for this key, from the disk if a sound entry is there."""
    key = hashlib.sha256("\0".join(key_parts).encode()).hexdigest()
    folder = _private_folder()
    if folder is None:
        return build()
    path = folder / f"{key}.bin"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        code = entry[len(_HEADER) + 32 :]
        if _is_private(path) and entry == _entry(key, code):
            with contextlib.suppress(OSError):
                path.touch()  # Eviction goes by last use.
            return code
    code = build()
    with contextlib.suppress(OSError):
        write_atomically(path, _entry(key, code), mode=0o600, durable=False)
        _evict(folder)
    return code


def _entry(key: str, code: bytes) -> bytes:
    """Return a file's contents: the header, a checksum of the key and the code, and the code."""
    return _HEADER + hashlib.sha256(key.encode() + code).digest() + code


def _private_folder() -> Path | None:
    folder = cache_folder() / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder) else None
    except OSError:
        return None


def _is_private(path: Path) -> bool:
    """Return whether only this user can write there. Entries are machine code, so no one else may supply them."""
    if sys.platform == "win32":  # Windows has no such modes, and its default folder is in the user's profile.
        return True
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _evict(folder: Path) -> None:
    """Delete the least recently used entries beyond the size limit."""
    statuses = {path: path.stat() for path in folder.iterdir()}
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        total_bytes += statuses[path].st_size
        if total_bytes > _LIMIT_BYTES:
            path.unlink()

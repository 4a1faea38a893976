"""Compiled code on disk. Any trouble with the cache only costs a compilation."""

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
    """`ABREAST_CACHE`, or the user's usual place for caches."""
    if chosen := os.environ.get("ABREAST_CACHE"):
        return Path(chosen)
    return platformdirs.user_cache_path("abreast", appauthor=False)


def cached(key_parts: list[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key, from disk if a sound entry is there."""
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
    return _HEADER + hashlib.sha256(key.encode() + code).digest() + code


def _private_folder() -> Path | None:
    folder = cache_folder() / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder) else None
    except OSError:
        return None


def _is_private(path: Path) -> bool:
    """Entries are machine code, so nobody else may have been able to write them."""
    if sys.platform == "win32":  # It has no such modes. The default folder is within the user's private profile.
        return True
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _evict(folder: Path) -> None:
    total = 0
    for status, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > _LIMIT_BYTES:
            path.unlink()

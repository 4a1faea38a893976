"""Reading text files that are not XML: YAML, OBJ and their like."""

import json
from pathlib import Path

from abreast.files import read_user_file

MAX_FILE_BYTES = 32 * 2**20


def decode(content: bytes) -> str:
    """Return the text of UTF-8, UTF-16 or UTF-32 bytes. A byte that does not fit becomes an escape, such as \\xfc."""
    return content.decode(json.detect_encoding(content), "backslashreplace")


def read_bytes(path: Path) -> bytes:
    """Return the content of a robot file, or raise an error that says why it cannot be read."""
    return read_user_file(path, MAX_FILE_BYTES, "a robot file")


def read_text(path: Path) -> str:
    return decode(read_bytes(path))

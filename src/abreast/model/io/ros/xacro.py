"""Expanding xacro files with the `xacro` package, without ROS.

That package keeps global state and has no limits, so it runs in a separate process, which is `xacro_process.py`.
"""

import json
import subprocess
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

from lxml.etree import Element

from abreast.errors import AbreastError, AbreastWarning
from abreast.model.io import xml

MAX_SECONDS = 20
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from abreast.model.io.ros.xacro_process import main; main()"


def is_xacro(root: Element) -> bool:
    """Return whether a document's file name or any of its elements marks it as xacro."""
    if xml.file_of(root).suffix.lower() == ".xacro":
        return True
    # lxml leaves a prefix in the tag if the file does not declare it.
    return any(element.prefix == "xacro" or element.tag.startswith("xacro:") for element in root.iter("*"))


def expand_if_xacro(root: Element, arguments: Mapping[str, object] | None, packages: Mapping[str, Path]) -> Element:
    """Return the root of the expanded document, or `root` itself if it has no xacro in it."""
    if not is_xacro(root):
        return root
    path = xml.file_of(root)
    return xml.parse(path.with_name(f"{path.name} (expanded)"), _expand(path, arguments or {}, packages))


def _expand(path: Path, arguments: Mapping[str, object], packages: Mapping[str, Path]) -> str:
    if not isinstance(arguments, Mapping):
        raise AbreastError(f'xacro_args= maps names to values, as in {{"prefix": "left_"}}, not {arguments!r}.')
    request = {
        "path": str(path.absolute()),
        "arguments": {str(name): _argument_text(value) for name, value in arguments.items()},
        "packages": {name: str(folder) for name, folder in packages.items()},
    }
    # The process imports the same modules as this one, but none from the working directory. It runs in UTF-8 mode,
    # because xacro reads YAML files in the default encoding.
    command = [sys.executable, "-P", "-X", "utf8", "-c", _PROGRAM, *filter(None, sys.path)]
    try:
        process = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=MAX_SECONDS)
        response = json.loads(process.stdout)
    except subprocess.TimeoutExpired:
        raise AbreastError(f"{path} takes over {MAX_SECONDS} s to expand. Look for a macro that never ends.") from None
    except ValueError:
        stderr_tail = process.stderr.decode(errors="replace")[-300:]
        raise AbreastError(f"{path} cannot be expanded: xacro stopped with {stderr_tail!r}.") from None
    if "error" in response:
        raise AbreastError(response["error"])
    for message in dict.fromkeys(response["warnings"]):
        warnings.warn(f"{path}: {message}", AbreastWarning, stacklevel=3)
    return response["text"]


def _argument_text(value: object) -> str:
    """Return a value as it would be typed on xacro's command line, where Booleans are in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)

"""xacro files, expanded by the `xacro` package without ROS.

That package keeps global state and has no limits, so it runs in a process of its own: `xacro_process.py`.
"""

import json
import subprocess
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from abreast.errors import AbreastError, AbreastWarning
from abreast.model.io import xml

MAX_SECONDS = 20
_START = "import sys; sys.path[:] = sys.argv[1:]; from abreast.model.io.xacro_process import main; main()"


def is_xacro(path: Path, root: xml.Element) -> bool:
    elements = [root]
    for element in elements:
        elements += element.children
    return path.suffix.lower() == ".xacro" or any(element.tag.startswith("xacro:") for element in elements)


def expand(path: Path, arguments: Mapping[str, Any] | None, packages: Mapping[str, Path]) -> str:
    if not isinstance(arguments or {}, Mapping):
        raise AbreastError(f'xacro_args= maps names to values, as in {{"prefix": "left_"}}, not {arguments!r}.')
    request = {
        "path": str(path.absolute()),
        "arguments": {str(name): _spelt(value) for name, value in (arguments or {}).items()},
        "packages": {name: str(folder) for name, folder in packages.items()},
    }
    # The same modules as here, but none from the working directory. xacro reads YAML files in the default encoding.
    command = [sys.executable, "-P", "-X", "utf8", "-c", _START, *filter(None, sys.path)]
    try:
        done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=MAX_SECONDS)
        answer = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        raise AbreastError(f"{path} takes over {MAX_SECONDS} s to expand. Look for a macro that never ends.") from None
    except ValueError:
        last_words = done.stderr.decode(errors="replace")[-300:]
        raise AbreastError(f"{path} cannot be expanded: xacro stopped with {last_words!r}.") from None
    if "error" in answer:
        raise AbreastError(answer["error"])
    for line in dict.fromkeys(answer["warnings"]):
        warnings.warn(f"{path}: {line}", AbreastWarning, stacklevel=3)
    return answer["text"]


def _spelt(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

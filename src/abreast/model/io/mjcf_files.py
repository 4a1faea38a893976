"""An MJCF file and those that it names, checked and then read by MuJoCo."""

import math
import os
from pathlib import Path
from typing import Any

import mujoco

from abreast.errors import AbreastError
from abreast.model.io import xml
from abreast.model.io.mjcf import mujoco_warnings

_MAX_COPIES = 10_000
_MAX_FILES, _MAX_FILE_NESTING = 1000, 50


def read_mjcf(path: Path, text: str) -> Any:
    """A `mujoco.MjSpec` of `text`, which is the content of `path`."""
    _check(xml.parse(path, text))
    # MuJoCo picks its reader by the extension and reads only UTF-8, so it gets the text under a name in that folder.
    name = str(path.with_name(f"{path.name} (decoded).xml"))
    try:
        with mujoco_warnings():
            return mujoco.MjSpec.from_file(name, include={name: text.encode()})
    except (ValueError, mujoco.FatalError) as error:
        raise AbreastError(f"{path}: {str(error).strip()}") from None


def _check(root: xml.Element) -> None:
    """A few bytes can ask MuJoCo for any number of bodies, or make it recurse until Python crashes."""
    files = 0
    # Each element comes with its number of copies, its model's folder, and the files that are being read.
    stack = [(root, 1.0, root.file.parent, [root.file.resolve()])]
    while stack:
        element, copies, folder, reading = stack.pop()
        if element.tag in ("replicate", "composite", "flexcomp") and "count" in element.attributes:
            copies *= math.prod(max(count, 1.0) for count in element.numbers("count", None))
            if copies > _MAX_COPIES:
                raise element.error(f"<{element.tag}> makes {copies:.0f} copies. The limit is {_MAX_COPIES:,}.")
        stack += [(child, copies, folder, reading) for child in element.children]
        if (path := _named_file(element, folder)) is None:
            continue
        if path.resolve() in reading:
            raise element.error(f"this <{element.tag}> names {path.name}, which contains it. Remove that cycle.")
        files += 1
        if files > _MAX_FILES or len(reading) > _MAX_FILE_NESTING:
            raise element.error(f"a model may name {_MAX_FILES:,} files, nested {_MAX_FILE_NESTING} deep, no more.")
        own_folder = path.parent if element.tag == "model" else folder
        stack.append((xml.parse(path), copies, own_folder, [*reading, path.resolve()]))


def _named_file(element: xml.Element, folder: Path) -> Path | None:
    """The XML file that MuJoCo will read for this element. MuJoCo reports one that is missing."""
    name = element.attributes.get("file", "").replace("\\", "/")
    is_xml = name.lower().endswith((".xml", ".urdf")) or element.attributes.get("content_type") == "text/xml"
    if element.tag == "include":
        places = [folder / name, element.file.parent / name]
    else:
        places = [element.file.parent / name, folder / name] if element.tag == "model" and is_xml else []
    # MuJoCo cancels `folder/..` without looking whether that folder exists.
    return next(filter(Path.is_file, (*(Path(os.path.normpath(place)) for place in places), *places)), None)

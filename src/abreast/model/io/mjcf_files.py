"""Reading an MJCF file with MuJoCo, after checking it and the files that it includes against the size limits."""

import math
import os
from pathlib import Path

import mujoco
from lxml.etree import Element

from abreast.errors import AbreastError
from abreast.model.io import xml
from abreast.model.io.mjcf import mujoco_warnings

_MAX_COPIES = 10_000
_MAX_FILES = 1000
_MAX_FILE_NESTING = 50


def read_mjcf(path: Path, text: str) -> mujoco.MjSpec:
    """Return the specification in `text`, which is the decoded content of `path`."""
    _check_limits(xml.parse(path, text), path)
    # MuJoCo picks its reader by the extension and reads only UTF-8, so it gets the text under a name in that folder.
    name = str(path.with_name(f"{path.name} (decoded).xml"))
    try:
        with mujoco_warnings():
            return mujoco.MjSpec.from_file(name, include={name: text.encode()})
    except (ValueError, mujoco.FatalError) as error:
        raise AbreastError(f"{path}: {str(error).strip()}") from None


def _check_limits(root: Element, root_path: Path) -> None:
    """Refuse a file that would ask MuJoCo for too many bodies, or make it recurse until the process crashes."""
    file_count = 0
    # Each item is an element, how many copies of it are made, its model's folder, and the files that enclose it.
    stack = [(root, 1.0, root_path.parent, [root_path.resolve()])]
    while stack:
        element, copies, model_folder, open_files = stack.pop()
        if element.tag in ("replicate", "composite", "flexcomp") and "count" in element.attrib:
            copies *= math.prod(max(count, 1.0) for count in xml.numbers(element, "count", None))
            if copies > _MAX_COPIES:
                raise xml.error(element, f"<{element.tag}> makes {copies:.0f} copies. The limit is {_MAX_COPIES:,}.")
        stack += [(child, copies, model_folder, open_files) for child in element]
        path = _referenced_file(element, model_folder)
        if path is None:
            continue
        if path.resolve() in open_files:
            raise xml.error(element, f"this <{element.tag}> names {path.name}, which contains it. Remove that cycle.")
        file_count += 1
        if file_count > _MAX_FILES or len(open_files) > _MAX_FILE_NESTING:
            message = f"a model may name {_MAX_FILES:,} files, nested {_MAX_FILE_NESTING} deep, no more."
            raise xml.error(element, message)
        inner_folder = path.parent if element.tag == "model" else model_folder
        stack.append((xml.parse(path), copies, inner_folder, [*open_files, path.resolve()]))


def _referenced_file(element: Element, model_folder: Path) -> Path | None:
    """Return the XML file that MuJoCo will read for an `<include>` or a `<model>`. MuJoCo reports a missing one."""
    name = element.get("file", "").replace("\\", "/")
    is_xml = name.lower().endswith((".xml", ".urdf")) or element.get("content_type") == "text/xml"
    if element.tag == "include":
        candidates = [model_folder / name, xml.file_of(element).parent / name]
    elif element.tag == "model" and is_xml:
        candidates = [xml.file_of(element).parent / name, model_folder / name]
    else:
        return None
    # MuJoCo cancels `folder/..` without looking whether that folder exists.
    normalised = [Path(os.path.normpath(candidate)) for candidate in candidates]
    return next(filter(Path.is_file, normalised + candidates), None)

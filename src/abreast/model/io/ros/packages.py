"""Finding ROS packages without ROS."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_MANIFEST_CHARACTERS = 2**16  # A package's name comes near the start of its package.xml.


def package_folders(package: str, folder: Path, packages: Mapping[str, Path]) -> Iterator[Path]:
    """Yield the folders where a ROS package may be, likeliest first, for a robot file that lies in `folder`.

    `packages` holds the folders that the user gave, by package name.
    """
    if package in packages:
        yield packages[package]
    for ancestor in (folder, *folder.parents):
        is_the_package = package in (ancestor.name, _declared_name(ancestor))
        yield ancestor if is_the_package else ancestor / package
    for root in _search_path("ROS_PACKAGE_PATH"):
        yield root if root.name == package else root / package
    for root in _search_path("AMENT_PREFIX_PATH"):
        yield root / "share" / package


def _declared_name(folder: Path) -> str | None:
    """Return the name in the folder's package.xml, if any. A downloaded package's folder often has another name."""
    manifest = folder / "package.xml"
    try:
        if not manifest.is_file():
            return None
        with manifest.open(encoding="utf-8", errors="replace") as file:
            match = re.search(r"<name>\s*([^<\s]+)", file.read(_MANIFEST_CHARACTERS))
    except OSError:
        return None
    return match[1] if match else None


def _search_path(variable: str) -> list[Path]:
    # A relative entry would mean the working directory, which must not decide what robot is loaded.
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(entry)]

"""Finding ROS packages without ROS."""

import os
import re
from collections.abc import Mapping
from pathlib import Path


def package_folders(package: str, folder: Path, packages: Mapping[str, Path]) -> list[Path]:
    """Where a ROS package may be, for a file in `folder`, likeliest first."""
    above = [folder, *folder.parents]
    places = [packages[package]] if package in packages else []
    places += [parent if package in (parent.name, _declared_name(parent)) else parent / package for parent in above]
    for root in _search_path("ROS_PACKAGE_PATH"):
        places.append(root if root.name == package else root / package)
    return places + [root / "share" / package for root in _search_path("AMENT_PREFIX_PATH")]


def _declared_name(folder: Path) -> str | None:
    """A downloaded package's folder often has another name."""
    manifest = folder / "package.xml"
    try:
        if not manifest.is_file():
            return None
        with manifest.open(encoding="utf-8", errors="replace") as file:
            found = re.search(r"<name>\s*([^<\s]+)", file.read(2**16))
    except OSError:
        return None
    return found[1] if found else None


def _search_path(variable: str) -> list[Path]:
    # A relative entry would mean the working directory, which must not decide what robot is loaded.
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(entry)]

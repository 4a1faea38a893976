"""Finding and reading the mesh files that a URDF names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from abreast.errors import AbreastError

MAX_MESH_BYTES = 512 * 2**20
MAX_TRIANGLES = 5_000_000
_FORMATS = ("stl", "obj", "dae", "ply", "glb")


@dataclass(frozen=True)
class MeshFile:
    """A mesh as a robot file names it. It is read only when it is needed."""

    path: Path | None
    scale: tuple[float, ...]
    place: str  # where the robot file names it
    missing: str = ""  # why there is no path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Scaled vertices (n, 3) and triangles (m, 3), wound outward as in the file."""
        if self.path is None:
            raise AbreastError(f"{self.place}: {self.missing}")
        try:
            vertices, faces = read_mesh(self.path)
        except AbreastError as error:
            raise AbreastError(f"{self.place}: {error}") from None
        return vertices * self.scale, faces[:, ::-1] if np.prod(self.scale) < 0 else faces


def find_mesh(name: str, scale: tuple[float, ...], place: str, file: Path, packages: Mapping[str, Path]) -> MeshFile:
    candidates = list(dict.fromkeys(_candidates(name.strip().replace("\\", "/"), file.absolute().parent, packages)))
    for candidate in candidates:
        if os.path.isfile(candidate):
            return MeshFile(candidate, scale, place)
    package = name.partition("://")[2].partition("/")[0] if name.startswith(("package://", "model://")) else ""
    remedy = f"Pass packages={{{package!r}: <folder>}} to load()." if package else "Correct the path in the file."
    tried = "".join(f"\n  {candidate}" for candidate in candidates)
    return MeshFile(None, scale, place, f"cannot find {name}. {remedy} Tried:{tried}")


def package_folders(package: str, folder: Path, packages: Mapping[str, Path]) -> list[Path]:
    """Where a ROS package may be, for a file in `folder`, likeliest first."""
    above = [folder, *folder.parents]
    places = [packages[package]] if package in packages else []
    places += [parent if parent.name == package else parent / package for parent in above]
    for root in _search_path("ROS_PACKAGE_PATH"):
        places.append(root if root.name == package else root / package)
    return places + [root / "share" / package for root in _search_path("AMENT_PREFIX_PATH")]


def _search_path(variable: str) -> list[Path]:
    # A relative entry would mean the working directory, which must not decide what robot is loaded.
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(entry)]


def _candidates(name: str, folder: Path, packages: Mapping[str, Path]) -> list[Path]:
    scheme, _, rest = name.partition("://")
    if scheme in ("package", "model"):
        package, _, inside = rest.partition("/")
        # A downloaded package's folder often has another name, so the folders just above are tried last.
        roots = [*package_folders(package, folder, packages), folder, *folder.parents[:2]]
        return [root / inside for root in roots]
    if scheme == "file":
        return [folder / rest, folder / unquote(rest)]
    return [parent / name for parent in (folder, *folder.parents[:2])]


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import trimesh  # It takes most of a second to import.

    kind = path.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise AbreastError(f"{path} is not in a known mesh format. Convert it to one of {', '.join(_FORMATS)}.")
    try:
        if path.stat().st_size > MAX_MESH_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_MESH_BYTES >> 20} MB")
        with path.open("rb") as file:
            scene = trimesh.load_scene(file, file_type=kind, process=False, skip_materials=True)
        mesh = scene.to_mesh()
        vertices, faces = np.array(mesh.vertices, float), np.array(mesh.faces, np.int32)
        if kind == "dae":
            units = next(iter(scene.geometry.values())).units or "meters"
            vertices *= trimesh.units.unit_conversion(units, "meters")
        if not 0 < len(faces) <= MAX_TRIANGLES:
            raise ValueError(f"it has {len(faces):,} triangles, and needs from 1 to {MAX_TRIANGLES:,}")
        if not np.isfinite(vertices[faces]).all():
            raise ValueError("a vertex is not finite")
    except Exception as error:  # The mesh libraries raise every kind for a damaged file.
        raise AbreastError(f"{path} cannot be read as a mesh: {error}. Export it again.") from None
    return vertices, faces

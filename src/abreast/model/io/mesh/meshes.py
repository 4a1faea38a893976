"""Meshes in memory and in files, and finding the files that a URDF names."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.mesh.mesh_formats import READERS_VERSION, MeshPiece, read_pieces
from abreast.model.io.mesh.mesh_integrity import MAX_MESH_BYTES
from abreast.model.io.ros.packages import package_folders


@dataclass(frozen=True, eq=False)
class MeshData:
    """A mesh in memory, as vertices (n, 3) and triangles (m, 3). It has the same methods as `MeshFile`."""

    vertices: np.ndarray
    faces: np.ndarray

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vertices, self.faces

    def pieces(self, coloured: bool = True) -> list[MeshPiece]:
        return [(self.vertices, self.faces, None)]

    def fingerprint(self) -> bytes:
        """Return bytes that are equal only for equal meshes."""
        return f"{len(self.vertices)} ".encode() + self.vertices.tobytes() + self.faces.tobytes()


@dataclass(frozen=True)
class MeshFile:
    """A mesh file that a robot file names. It is read only when it is needed.

    Attributes:
        path: The file, or None if it was not found.
        scale: The factors along x, y and z.
        place: Where the mesh is named, for error messages.
        missing: If there is no path, the message that says why.
    """

    path: Path | None
    scale: tuple[float, ...]
    place: str
    missing: str = ""

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled vertices (n, 3) and the triangles (m, 3), which face the same side as in the file."""
        return concatenate_meshes(self.pieces(coloured=False))

    def fingerprint(self) -> bytes:
        """Return bytes that are equal only for equal meshes. This is much quicker than parsing the file."""
        with contextlib.suppress(OSError):
            if self.path is not None and self.path.is_file() and self.path.stat().st_size <= MAX_MESH_BYTES:
                return f"{READERS_VERSION} {self.path.suffix} {self.scale} ".encode() + self.path.read_bytes()
        return MeshData(*self.read()).fingerprint()

    def pieces(self, coloured: bool = True) -> list[MeshPiece]:
        """Return the scaled triangles, grouped by colour. Unless `coloured`, no materials are read."""
        if self.path is None:
            raise AbreastError(f"{self.place}: {self.missing}")
        try:
            pieces = read_pieces(self.path, coloured)
        except AbreastError as error:
            raise AbreastError(f"{self.place}: {error}") from None
        winding = slice(None, None, -1 if np.prod(self.scale) < 0 else 1)  # A reflection reverses the winding.
        return [(vertices * self.scale, faces[:, winding], colour) for vertices, faces, colour in pieces]


def concatenate_meshes(pieces: Sequence[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of several meshes as one. Each mesh is a tuple that starts with those two."""
    starts = np.cumsum([0, *(len(piece[0]) for piece in pieces)])
    faces = [piece[1] + start for piece, start in zip(pieces, starts, strict=False)]
    return np.concatenate([piece[0] for piece in pieces]), np.concatenate(faces).astype(np.int32)


def sample_surface(triangles: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return random points (count, 3), uniform over the area of triangles (m, 3, 3), and each point's triangle."""
    edge_products = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(edge_products, axis=1) + 1e-30
    faces = rng.choice(len(areas), count, p=areas / areas.sum())
    barycentric = rng.dirichlet(np.ones(3), count)
    return (barycentric[:, None] @ triangles[faces])[:, 0], faces


def find_mesh(name: str, scale: tuple[float, ...], place: str, file: Path, packages: Mapping[str, Path]) -> MeshFile:
    """Resolve a mesh's path or URI in the robot file `file`. A missing mesh is an error only once it is read."""
    candidates = []
    for candidate in _candidate_paths(name.strip().replace("\\", "/"), file.absolute().parent, packages):
        if os.path.isfile(candidate):
            return MeshFile(candidate, scale, place)
        candidates.append(candidate)
    package = name.partition("://")[2].partition("/")[0] if name.startswith(("package://", "model://")) else ""
    remedy = f"Pass packages={{{package!r}: <folder>}} to load()." if package else "Correct the path in the file."
    tried = "".join(f"\n  {candidate}" for candidate in dict.fromkeys(candidates))
    return MeshFile(None, scale, place, f"cannot find {name}. {remedy} Tried:{tried}")


def _candidate_paths(name: str, folder: Path, packages: Mapping[str, Path]) -> Iterable[Path]:
    """Return the paths that a mesh's name may stand for, likeliest first, for a robot file in `folder`."""
    scheme, _, rest = name.partition("://")
    if scheme in ("package", "model"):
        package, _, inside = rest.partition("/")
        # A downloaded package's folder often has another name, so the folders just above are tried last.
        roots = itertools.chain(package_folders(package, folder, packages), [folder], folder.parents[:2])
        return (root / inside for root in roots)
    if scheme == "file":
        from urllib.request import url2pathname  # It is slow to import.

        # Files hold both plain paths and proper URIs, such as file:///C:/my%20robot/base.stl.
        path = rest.removeprefix("localhost") if rest.startswith("localhost/") else rest
        with contextlib.suppress(OSError):  # On Windows, it refuses a colon that follows no drive.
            return [folder / path, folder / url2pathname(path)]
        return [folder / path]
    return [parent / name for parent in (folder, *folder.parents[:2])]

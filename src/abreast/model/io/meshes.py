"""Meshes in memory and in files, and finding the files that a URDF names."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abreast.errors import AbreastError
from abreast.model.io.mesh_formats import MAX_MESH_BYTES, READERS_VERSION, Piece, read_pieces
from abreast.model.io.packages import package_folders


@dataclass(frozen=True, eq=False)
class MeshData:
    """A mesh that is already in memory."""

    vertices: np.ndarray
    faces: np.ndarray

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vertices, self.faces

    def pieces(self, coloured: bool = True) -> list[Piece]:
        return [(self.vertices, self.faces, None)]

    def fingerprint(self) -> bytes:
        """Equal only for equal meshes."""
        return f"{len(self.vertices)} ".encode() + self.vertices.tobytes() + self.faces.tobytes()


@dataclass(frozen=True)
class MeshFile:
    """A mesh as a robot file names it. It is read only when it is needed."""

    path: Path | None
    scale: tuple[float, ...]
    place: str  # where the robot file names it
    missing: str = ""  # why there is no path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Scaled vertices (n, 3) and triangles (m, 3), wound outward as in the file."""
        return joined(self.pieces(coloured=False))

    def fingerprint(self) -> bytes:
        """Equal only for equal meshes, and much quicker than reading one."""
        with contextlib.suppress(OSError):
            if self.path is not None and self.path.is_file() and self.path.stat().st_size <= MAX_MESH_BYTES:
                return f"{READERS_VERSION} {self.path.suffix} {self.scale} ".encode() + self.path.read_bytes()
        return MeshData(*self.read()).fingerprint()

    def pieces(self, coloured: bool = True) -> list[Piece]:
        if self.path is None:
            raise AbreastError(f"{self.place}: {self.missing}")
        try:
            pieces = read_pieces(self.path, coloured)
        except AbreastError as error:
            raise AbreastError(f"{self.place}: {error}") from None
        winding = slice(None, None, -1 if np.prod(self.scale) < 0 else 1)
        return [(vertices * self.scale, faces[:, winding], colour) for vertices, faces, colour in pieces]


def joined(pieces: Sequence[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Several meshes as one."""
    starts = np.cumsum([0, *(len(piece[0]) for piece in pieces)])
    faces = [piece[1] + start for piece, start in zip(pieces, starts, strict=False)]
    return np.concatenate([piece[0] for piece in pieces]), np.concatenate(faces).astype(np.int32)


def scattered(triangles: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random points, evenly spread by area, and the triangle that each is on."""
    areas = np.linalg.norm(np.cross(*(triangles[:, k] - triangles[:, 0] for k in (1, 2))), axis=1) + 1e-30
    faces = rng.choice(len(areas), count, p=areas / areas.sum())
    return (rng.dirichlet(np.ones(3), count)[:, None] @ triangles[faces])[:, 0], faces


def find_mesh(name: str, scale: tuple[float, ...], place: str, file: Path, packages: Mapping[str, Path]) -> MeshFile:
    candidates = list(dict.fromkeys(_candidates(name.strip().replace("\\", "/"), file.absolute().parent, packages)))
    for candidate in candidates:
        if os.path.isfile(candidate):
            return MeshFile(candidate, scale, place)
    package = name.partition("://")[2].partition("/")[0] if name.startswith(("package://", "model://")) else ""
    remedy = f"Pass packages={{{package!r}: <folder>}} to load()." if package else "Correct the path in the file."
    tried = "".join(f"\n  {candidate}" for candidate in candidates)
    return MeshFile(None, scale, place, f"cannot find {name}. {remedy} Tried:{tried}")


def _candidates(name: str, folder: Path, packages: Mapping[str, Path]) -> list[Path]:
    scheme, _, rest = name.partition("://")
    if scheme in ("package", "model"):
        package, _, inside = rest.partition("/")
        # A downloaded package's folder often has another name, so the folders just above are tried last.
        roots = [*package_folders(package, folder, packages), folder, *folder.parents[:2]]
        return [root / inside for root in roots]
    if scheme == "file":
        from urllib.request import url2pathname  # It is slow to import.

        # Files hold both plain paths and proper URIs, such as file:///C:/my%20robot/base.stl.
        path = rest.removeprefix("localhost") if rest.startswith("localhost/") else rest
        with contextlib.suppress(OSError):  # On Windows, it refuses a colon that follows no drive.
            return [folder / path, folder / url2pathname(path)]
        return [folder / path]
    return [parent / name for parent in (folder, *folder.parents[:2])]

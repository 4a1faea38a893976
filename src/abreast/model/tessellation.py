"""Any shape as triangles, for drawing."""

import numpy as np

from abreast.model.description import Shape
from abreast.model.io.mesh_formats import Piece

_AROUND = 24


def pieces_of(shape: Shape, coloured: bool = True) -> list[Piece]:
    """In the frame of the shape's link. A colour inside a mesh counts before the robot file's, as in RViz."""
    if shape.kind == "plane":
        return []
    pieces = [(*_primitive(shape.kind, shape.size), None)] if shape.mesh is None else shape.mesh.pieces(coloured)
    matrix = shape.pose.matrix()
    return [
        (points @ matrix[:3, :3].T + matrix[:3, 3], faces, colour or shape.rgba) for points, faces, colour in pieces
    ]


def _primitive(kind: str, size: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    from trimesh import creation

    if kind == "box":
        mesh = creation.box(size)
    elif kind == "cylinder":
        mesh = creation.cylinder(1.0, 1.0, sections=_AROUND)
        return mesh.vertices * [size[0], size[0], size[1]], mesh.faces
    elif kind == "capsule":
        mesh = creation.capsule(2.0, 1.0, count=[_AROUND // 2, _AROUND])
        ends = np.sign(mesh.vertices[:, 2:]) * [0, 0, 1]
        return (mesh.vertices - ends) * size[0] + ends * size[1] / 2, mesh.faces
    else:
        mesh = creation.icosphere(2)
        return mesh.vertices * size, mesh.faces
    return np.array(mesh.vertices), mesh.faces

"""Turns a link's shapes into triangles, for drawing and measuring."""

from abreast.model.description import LinkShape
from abreast.model.io.mesh.mesh_formats import MeshPiece


def tessellate(shape: LinkShape, coloured: bool = True) -> list[MeshPiece]:
    """Returns vertices in the link's frame, faces and a colour for each piece of a shape. A plane has no pieces.

    As in RViz, a colour in a mesh file takes precedence over the robot file's.
    """
    if shape.kind == "plane":
        return []
    pieces = [(*shape.primitive().triangles(), None)] if shape.mesh is None else shape.mesh.pieces(coloured)
    T_link_shape = shape.pose.matrix()
    rotation = T_link_shape[:3, :3]
    position = T_link_shape[:3, 3]
    return [(vertices @ rotation.T + position, faces, colour or shape.rgba) for vertices, faces, colour in pieces]

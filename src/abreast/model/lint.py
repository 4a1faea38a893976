"""What a robot file allows, but is seldom meant."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from abreast.errors import AbreastError
from abreast.model.inertias import inertia_fault
from abreast.model.model import Model
from abreast.model.tessellation import pieces_of

_LARGEST_LINK, _SMALLEST_MESH = 20.0, 1e-3  # metres across


def lint(model: Model) -> Iterator[str]:
    """A line for each kind of doubt, with the links or joints that raise it and what to do."""
    found: dict[str, list[str]] = defaultdict(list)
    tree = model.tree
    solid = {tree.carriers[k] for k, body in enumerate(model.bodies) if body.collisions}
    for index, (link, body) in enumerate(zip(tree.links, model.bodies, strict=True)):
        reach = 0.0
        for shape in body.collisions:
            try:
                points = np.concatenate([np.zeros((0, 3)), *(piece[0] for piece in pieces_of(shape, coloured=False))])
            except AbreastError as error:
                yield str(error)
                continue
            across = float(np.ptp(points, axis=0).max()) if len(points) else 0.0
            reach = max(reach, float(np.linalg.norm(points - body.inertia.centre, axis=1).max(initial=0.0)))
            if index and shape.mesh and not _SMALLEST_MESH < across < _LARGEST_LINK:
                found[
                    "Collision meshes under 1 mm or over 20 m across. Check their units: millimetres need scale 0.001"
                ].append(link.name)
        mass, greatest = body.inertia.mass, np.linalg.eigvalsh(np.array(body.inertia.rotational))[-1]
        if mass and tree.carriers[index] and inertia_fault([body.inertia]):
            found["Inertias that no rigid body has. Correct them, or see repair_inertia"].append(link.name)
        elif mass > 1e-3 and reach and greatest > 10 * mass * reach**2:
            found["Inertias far too large for the link's mass and shapes. They may be placeholders"].append(link.name)
        if link.joints and index not in solid and body.visuals:
            found["Moving links that are seen but have no collision shape, so they touch nothing"].append(link.name)
        for joint in link.joints:
            if joint.nq == 1 and not joint.limits[0] <= joint.reference <= joint.limits[1]:
                found[
                    "Joints whose zero is outside their range. Start a simulation from a keyframe or your own qpos"
                ].append(joint.name)
            if joint.kind == "hinge" and 30 < max(map(abs, joint.limits)) <= 720:
                found["Hinges whose range looks like degrees. A URDF takes radians"].append(joint.name)
    for doubt, names in found.items():
        more = f" and {len(set(names)) - 8} more" if len(set(names)) > 8 else ""
        yield f"{doubt}: {', '.join(map(repr, list(dict.fromkeys(names))[:8]))}{more}."

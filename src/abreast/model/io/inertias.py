"""Making a file's inertias acceptable to MuJoCo, which refuses any link whose inertia is impossible by itself."""

from collections import defaultdict

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.spatial import MassProperties, Transform
from abreast.geometry.vector import Mat3, Vec3, symmetric
from abreast.model.description import Description

# A repair raises a moving link's mass (kg) and principal moments (kg m²) to at least these.
_MIN_MASS = 1e-3
_MIN_MOMENT = 1e-7


def link_inertias(robot: Description, repair: bool, base_moves: bool) -> dict[int, MassProperties]:
    """Return the inertia of each moving link that has one, by link index and in that link's frame.

    Links that are fixed together form a rigid group, whose inertia need only be possible as a whole. The inertias that
    are impossible by themselves, such as point masses and placeholders, are added to the heaviest of the others. If
    that sum is still impossible, the whole group's inertia goes to its first link. If `base_moves`, the links that
    are fixed to the world count as moving.
    """
    tree = robot.tree
    groups: dict[int, dict[int, MassProperties]] = defaultdict(dict)  # Each inertia is in its group's frame.
    for link, (root, T_root_link) in enumerate(zip(tree.weld_roots, tree.fixed_poses, strict=True)):
        inertia = robot.bodies[link].inertia
        if root != 0 or (base_moves and link != 0 and inertia.mass):
            groups[root][link] = inertia.moved(T_root_link)

    inertias: dict[int, MassProperties] = {}
    for group in groups.values():
        first = min(group)
        valid = {link: robot.bodies[link].inertia for link, inertia in group.items() if not inertia_fault([inertia])}
        heaviest = max(valid, key=lambda link: valid[link].mass, default=first)
        merged = [inertia for link, inertia in group.items() if link == heaviest or link not in valid]
        if not inertia_fault(merged):
            inertias |= valid
            inertias[heaviest] = MassProperties.joined(merged).moved(tree.fixed_poses[heaviest].inverse())
            continue
        parts = list(group.values())
        fault = inertia_fault(parts)
        if fault and not repair:
            raise AbreastError(
                f"{robot.bodies[first].place}: with the links fixed to it, it {fault}. "
                "Correct its mass and inertia, or pass repair_inertia=True to load() for the nearest possible values."
            )
        total = _nearest_possible(parts) if fault else MassProperties.joined(parts)
        inertias[first] = total.moved(tree.fixed_poses[first].inverse())
    return inertias


def inertia_fault(parts: list[MassProperties]) -> str:
    """Return why no rigid body has the summed inertia of these parts, or an empty string if one does."""
    total = MassProperties.joined(parts)
    least, middle, greatest = np.linalg.eigvalsh(np.array(total.rotational))
    if any(part.mass < 0 for part in parts):
        return "has a negative mass"
    if total.mass < 1e-14:
        return "moves but has no mass"
    if least < 1e-14 or least + middle < greatest * (1 - 1e-9):
        return (
            f"has an impossible inertia: its principal moments {least:.3g}, {middle:.3g} and {greatest:.3g} "
            "must be positive, and none above the sum of the others"
        )
    return ""


def principal_inertia(inertia: MassProperties, min_moment: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal moments, raised to satisfy the triangle inequality, and their axes as a rotation matrix."""
    moments, axes = np.linalg.eigh(np.array(inertia.rotational))
    moments = np.maximum(moments, min_moment)
    # This also absorbs the rounding of a flat body, whose greatest moment equals the sum of the others.
    moments[:2] += max(0.0, moments[2] * (1 + 1e-12) - moments[0] - moments[1]) / 2
    return moments, axes * [1, 1, np.linalg.det(axes)]


def _nearest_possible(parts: list[MassProperties]) -> MassProperties:
    total = MassProperties.joined([part._replace(mass=max(part.mass, 0.0)) for part in parts])
    moments, axes = principal_inertia(total, _MIN_MOMENT)
    T_group_principal = Transform(total.centre, Mat3(*(Vec3(*axis) for axis in axes.T.tolist())))
    return MassProperties(max(total.mass, _MIN_MASS), Vec3(), symmetric(*moments.tolist())).moved(T_group_principal)

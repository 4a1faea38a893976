"""A URDF's inertias, made possible for MuJoCo, which refuses any link whose own is not."""

from collections import defaultdict

import numpy as np

from abreast.errors import AbreastError
from abreast.geometry.spatial import MassProperties, Transform
from abreast.geometry.vector import Mat3, Vec3, symmetric
from abreast.model.description import Description

_LEAST_MASS, _LEAST_INERTIA = 1e-3, 1e-7  # what a repair gives a moving link that has none


def link_inertias(robot: Description, repair: bool, carried: bool) -> dict[int, MassProperties]:
    """The inertia of each moving link that has one, in its own frame. In a `carried` robot, every link moves.

    Links that are fixed together need only be possible as a whole. Those that are not by themselves, such as point
    masses and placeholders, join the heaviest of the others. If that does not do, all go to the first link.
    """
    tree = robot.tree
    rigid_bodies: dict[int, dict[int, MassProperties]] = defaultdict(dict)
    result: dict[int, MassProperties] = {}
    for link, (carrier, T_carrier_link) in enumerate(zip(tree.carriers, tree.fixed_poses, strict=True)):
        if carrier or (carried and link and robot.bodies[link].inertia.mass):
            rigid_bodies[carrier][link] = robot.bodies[link].inertia.moved(T_carrier_link)
    for parts in rigid_bodies.values():
        first = min(parts)
        sound = {link: robot.bodies[link].inertia for link, part in parts.items() if not inertia_fault([part])}
        heaviest = max(sound, key=lambda link: sound[link].mass, default=first)
        gathered = [part for link, part in parts.items() if link == heaviest or link not in sound]
        if not inertia_fault(gathered):
            result |= sound | {heaviest: MassProperties.joined(gathered).moved(tree.fixed_poses[heaviest].inverse())}
        elif (fault := inertia_fault(list(parts.values()))) and not repair:
            raise AbreastError(
                f"{robot.bodies[first].place}: with the links fixed to it, it {fault}. "
                "Correct its <inertial>, or pass repair_inertia=True to load() for the nearest possible values."
            )
        else:
            whole = (_repaired if fault else MassProperties.joined)(list(parts.values()))
            result[first] = whole.moved(tree.fixed_poses[first].inverse())
    return result


def inertia_fault(parts: list[MassProperties]) -> str:
    """Why no rigid body has the inertia of these parts together, or nothing."""
    whole = MassProperties.joined(parts)
    least, middle, greatest = np.linalg.eigvalsh(np.array(whole.rotational))
    if any(part.mass < 0 for part in parts):
        return "has a negative mass"
    if whole.mass < 1e-14:
        return "moves but has no mass"
    if least < 1e-14 or least + middle < greatest * (1 - 1e-9):
        return (
            f"has an impossible inertia: its principal moments {least:.3g}, {middle:.3g} and {greatest:.3g} "
            "must be positive, and none above the sum of the others"
        )
    return ""


def principal(inertia: MassProperties, least: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The nearest possible principal moments, and their axes as the columns of a rotation."""
    moments, axes = np.linalg.eigh(np.array(inertia.rotational))
    moments = np.maximum(moments, least)
    # This also absorbs the rounding of a flat body, whose greatest moment equals the sum of the others.
    moments[:2] += max(0.0, moments[2] * (1 + 1e-12) - moments[0] - moments[1]) / 2
    return moments, axes * [1, 1, np.linalg.det(axes)]


def _repaired(parts: list[MassProperties]) -> MassProperties:
    whole = MassProperties.joined([part._replace(mass=max(part.mass, 0.0)) for part in parts])
    moments, axes = principal(whole, _LEAST_INERTIA)
    T_link_principal = Transform(whole.centre, Mat3(*(Vec3(*axis) for axis in axes.T.tolist())))
    return MassProperties(max(whole.mass, _LEAST_MASS), Vec3(), symmetric(*moments.tolist())).moved(T_link_principal)

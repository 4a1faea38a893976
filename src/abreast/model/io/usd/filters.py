"""Which colliders touch: joints, filtered pairs, collision groups and an articulation's switch for self-collision.

Two links that never touch become an exclude, which plans respect too. Anything finer becomes `contype` and
`conaffinity`, and so does the switch: files turn it off for speed, and plans must still keep links apart.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import mujoco
import numpy as np
from pxr import Usd

from abreast.model.io.usd.articulation import Articulation
from abreast.model.io.usd.colliders import UsdCollider
from abreast.model.io.usd.stage import Prim, Stage

_MAX_CLASSES = 30  # contype has 31 bits, and the first is for the geoms that have no filter.


def add_filters(
    spec: mujoco.MjSpec,
    stage: Stage,
    articulation: Articulation,
    colliders: Sequence[UsdCollider],
    geoms: Sequence[mujoco.MjsGeom],
    self_collision: bool | None,
) -> None:
    """Filter the contacts of the colliders' geoms. `self_collision` replaces the file's switch."""
    below: dict[Prim, list[int]] = defaultdict(list)
    of_body: dict[Prim | None, list[int]] = defaultdict(list)
    for index, collider in enumerate(colliders):
        of_body[collider.prim.body].append(index)
        for prim in collider.prim.lineage():
            below[prim].append(index)

    def covered(prim: Prim) -> list[int]:
        """Return the colliders that a filter on a prim applies to. A body's leaves out the bodies nested in it."""
        return of_body.get(prim, []) if prim.body is prim else below[prim]

    filtered = _filtered_by_groups(stage, colliders)
    for prim in stage.prims:
        if "PhysicsFilteredPairsAPI" in prim.schemas:
            for other in prim.targets("physics:filteredPairs", may_be_missing=True):
                filtered[np.ix_(covered(prim), covered(other))] = True
    filtered |= filtered.T

    names = {link.body: link.name for link in articulation.links if not link.is_copy}
    excluded, colliding = _jointed_bodies(articulation)
    excluded = {pair for pair in excluded if all(of_body[body] for body in pair)}
    with_filters = [body for body in names if filtered[of_body[body]].any()]
    for first, second in itertools.combinations(with_filters, 2):
        if filtered[np.ix_(of_body[first], of_body[second])].all():
            excluded.add(frozenset((first, second)))
    for pair in sorted(sorted(names[body] for body in pair) for pair in excluded):
        spec.add_exclude(bodyname1=pair[0], bodyname2=pair[1])
    for bodies in (*excluded, *({body} for body in of_body)):  # These need no bits.
        members = [index for body in bodies for index in of_body[body]]
        filtered[np.ix_(members, members)] = False

    for robot in _robots(articulation):
        switches = "physxArticulation:enabledSelfCollisions newton:selfCollisionEnabled"
        prims = {prim for member in robot for prim in member.lineage()}
        settings = {bool(prim.get(switches, True)) for prim in prims}
        if not (all(settings) if self_collision is None else self_collision):
            members = [index for body in robot for index in of_body.get(body, [])]
            filtered[np.ix_(members, members)] = True
    _set_bits(stage, filtered, geoms)

    for first, second in colliding:
        for a, b in itertools.product(of_body[first], of_body[second]):
            if not filtered[a, b] and frozenset((first, second)) not in excluded:
                pair = spec.add_pair(geomname1=geoms[a].name, geomname2=geoms[b].name)
                pair.friction[:2] = max(geoms[a].friction[0], geoms[b].friction[0])


def _filtered_by_groups(stage: Stage, colliders: Sequence[UsdCollider]) -> np.ndarray:
    """Return whether each pair of colliders is filtered by a `PhysicsCollisionGroup`."""
    groups = stage.of_type("PhysicsCollisionGroup")
    keys = {group: group.get("physics:mergeGroup") or group for group in groups}
    members: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(colliders), bool))
    for group in groups:
        query = Usd.CollectionAPI(group.usd, "colliders").ComputeMembershipQuery()
        members[keys[group]] |= np.array([query.IsPathIncluded(each.prim.usd.GetPath()) for each in colliders], bool)
    filtered = np.zeros((len(colliders), len(colliders)), bool)
    for group in groups:
        others = np.zeros(len(colliders), bool)
        for other in group.targets("physics:filteredGroups", may_be_missing=True):
            others |= members[keys.get(other)]
        filtered[np.ix_(members[keys[group]], ~others if group.get("physics:invertFilteredGroups") else others)] = True
    return filtered


def _jointed_bodies(articulation: Articulation) -> tuple[set[frozenset[Prim]], list[tuple[Prim, Prim]]]:
    """Return the jointed bodies that MuJoCo's parent filter misses, and those that it filters against their joint."""
    moves = [False]
    joints = [(joint, False) for joint in articulation.constraints if not joint.is_equality]
    for link in articulation.links:
        moves.append(moves[link.parent] or link.is_free or bool(link.dofs))
        is_filtered = not link.is_copy and (moves[link.parent] or not link.dofs)
        joints += [(joint, is_filtered) for joint in link.joints]
    missed = set()
    colliding = []
    for joint, is_filtered in joints:
        first, second = joint.bodies
        collide = joint.prim.get("physics:collisionEnabled")
        if first is None or second is None:
            continue
        if not collide and not is_filtered:
            missed.add(frozenset((first, second)))
        elif collide and is_filtered and joint.dofs:
            colliding.append((first, second))
    return missed, colliding


def _robots(articulation: Articulation) -> list[list[Prim]]:
    """Return the bodies and joints of each tree that stands on the world."""
    robots: list[list[Prim]] = []
    for link in articulation.links:
        if link.parent == 0:
            robots.append([])
        robots[-1] += [link.body, *(joint.prim for joint in link.joints)]
    return robots


def _set_bits(stage: Stage, filtered: np.ndarray, geoms: Sequence[mujoco.MjsGeom]) -> None:
    """Give a bit to each class of geoms that have the same filter. Any geom without a filter touches them all."""
    special = np.flatnonzero(filtered.any(1))
    if not len(special):
        return
    _, firsts, classes = np.unique(
        np.packbits(filtered[special], axis=1), axis=0, return_index=True, return_inverse=True
    )
    if len(firsts) > _MAX_CLASSES:
        raise stage.root.error(
            f"its filters divide the colliders into {len(firsts)} classes, and the limit is {_MAX_CLASSES}. "
            "Filter whole rigid bodies, and not single colliders."
        )
    bits = 2 << np.arange(len(firsts))
    for index, own in zip(special.tolist(), classes, strict=True):
        geoms[index].contype = 1 | int(bits[own])
        geoms[index].conaffinity = int(bits[~filtered[index, special[firsts]]].sum())

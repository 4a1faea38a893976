"""Which of a URDF's links touch in simulation, where MuJoCo's own rule would be wrong.

MuJoCo keeps a body from touching its parent, unless that is fixed to the world. A fixed base would then jam the first
joint, whose shapes usually reach into it. But a table or a wall is fixed too, so the shapes decide which is which.
"""

import itertools
from typing import Any

import mujoco
import numpy as np

from abreast.model.description import Description
from abreast.model.io.mjcf import compile_spec
from abreast.model.tree import Tree

_GRAZE, _OVERLAP, _NEAR = -5e-3, -1e-3, 0.01  # distances in metres
_SAMPLES = 15  # along a joint's range


def add_contact_filters(spec: Any, robot: Description, self_collision: bool) -> None:
    tree = robot.tree
    solid = [index for index, link in enumerate(tree.links) if index and spec.body(link.name).geoms]
    ignored = set(robot.semantics.ignored_pairs)
    if self_collision:
        ignored |= _joined_to_the_base(spec, robot, solid)
        _let_floating_links_touch(spec, tree, solid, ignored)
    names = {tree.links[index].name for index in solid}
    for first, second in sorted(sorted(pair) for pair in ignored if pair <= names):
        spec.add_exclude(bodyname1=first, bodyname2=second)


def _dofs(tree: Tree, carrier: int) -> int:
    return sum(joint.nv for joint in tree.links[carrier].joints)


def _above(tree: Tree, link: int) -> int:
    """The carrier of the link that this one's nearest joint stands on."""
    return tree.carriers[tree.links[tree.carriers[link]].parent]


def _joined_to_the_base(spec: Any, robot: Description, solid: list[int]) -> set[frozenset[str]]:
    """The pairs of a fixed link and a first moving link that are built into each other."""
    tree = robot.tree
    fixed = [link for link in solid if not tree.carriers[link]]
    first = [link for link in solid if 0 < _dofs(tree, tree.carriers[link]) < 6 and not _above(tree, link)]
    if not fixed or not first:
        return set()
    model, joined = compile_spec(spec, robot.name), set()
    data = mujoco.MjData(model)
    for link in first:
        carrier = tree.carriers[link]
        parent = tree.links[carrier].parent
        while parent and parent not in fixed:
            parent = tree.links[parent].parent
        distances = []
        for qpos in _sweep(tree, carrier, model.qpos0):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            distances.append([_distance(model, data, link, other) for other in fixed])
        kinds = [joint.kind for joint in tree.links[carrier].joints]
        for other, own in zip(fixed, np.transpose(distances), strict=True):
            if _is_built_in(kinds, other == parent, own):
                joined.add(frozenset((tree.links[link].name, tree.links[other].name)))
    return joined


def _is_built_in(joints: list[str], is_parent: bool, distances: np.ndarray) -> bool:
    """From the distances at rest and then along the joint's range."""
    at_rest, typical = distances[0], np.median(distances[1:])
    if is_parent and len(joints) == 1:  # A planar joint's parent is only the ground that it roams.
        return bool(at_rest < _OVERLAP or typical < _NEAR)
    enclosed = at_rest < _OVERLAP and typical < _OVERLAP  # as a wheel is, by its fender's hull
    covered = joints == ["hinge"] and typical < _NEAR and distances.min() > _GRAZE  # as a hip is, by a close shell
    return bool(enclosed or covered)


def _sweep(tree: Tree, carrier: int, rest: np.ndarray) -> np.ndarray:
    """Rows of `qpos`: at rest, and then along the range of that link's joint."""
    rows = np.tile(rest, (1 + _SAMPLES, 1))
    for placed in tree.joints_of[carrier]:
        reach = np.pi if placed.joint.kind == "hinge" else 1.0
        low, high = placed.joint.limits if np.isfinite(placed.joint.limits).all() else (-reach, reach)
        rows[1:, placed.positions.start] = low + (high - low) * (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    return rows


def _distance(model: Any, data: Any, a: int, b: int) -> float:
    """Between two bodies' geoms, up to `_NEAR`."""
    own, other = (np.arange(model.body_geomnum[body]) + model.body_geomadr[body] for body in (a, b))
    centres = np.linalg.norm(data.geom_xpos[own, None] - data.geom_xpos[other], axis=2)
    close = np.argwhere(centres < model.geom_rbound[own, None] + model.geom_rbound[other] + _NEAR)
    return min((mujoco.mj_geomDistance(model, data, own[i], other[j], _NEAR, None) for i, j in close), default=_NEAR)


def _let_floating_links_touch(spec: Any, tree: Tree, solid: list[int], ignored: set[frozenset[str]]) -> None:
    """A link that floats on a moving one, as a box on a tray, is its child only in name."""
    for link in solid:
        if _dofs(tree, tree.carriers[link]) == 6 and (above := _above(tree, link)):
            for other in (other for other in solid if tree.carriers[other] == above):
                names = tree.links[link].name, tree.links[other].name
                if frozenset(names) not in ignored:
                    for a, b in itertools.product(*(spec.body(name).geoms for name in names)):
                        spec.add_pair(geomname1=a.name, geomname2=b.name)

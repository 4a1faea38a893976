"""Decides which pairs of a robot's links are not tested against each other, when, and why."""

import itertools
import warnings
import weakref

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastWarning
from abreast.model.kinematics.joint_set import JointSet, rest_position
from abreast.model.model import Model
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.world import CollisionWorld, Exemptions, LinkPair

_SAMPLES = 512

_exemptions: weakref.WeakKeyDictionary[Model, Exemptions] = weakref.WeakKeyDictionary()


def ignored_pairs(model: Model) -> dict[LinkPair, str]:
    """Returns the reason for each pair of links that is not always tested, whichever joints are planned."""
    return explained(_model_exemptions(model))


def explained(exemptions: Exemptions) -> dict[LinkPair, str]:
    """Returns a reason in words for each exempt pair."""
    unless = {pair: f"{why}; tested if they start apart" for pair, why in exemptions.if_touching.items()}
    return unless | exemptions.always


def exemptions_of(model: Model, joints: JointSet) -> Exemptions:
    """Returns the pairs that planning with these joints leaves out, in dictionaries that the caller may change."""
    always, if_touching, apart = _model_exemptions(model)
    fingers = _fingers(model, joints) - always.keys()
    if_touching = dict.fromkeys(fingers, "fingers of one gripper") | if_touching
    return Exemptions(dict(always), if_touching, apart - fingers)


def _model_exemptions(model: Model) -> Exemptions:
    if model not in _exemptions:
        _exemptions[model] = _derive_exemptions(model)
    return _exemptions[model]


def _moving_pairs(model: Model) -> dict[LinkPair, tuple[int, int]]:
    """Returns the indices of each pair of links that have shapes and are in different rigid groups."""
    links = {part.name: part.link for part in parts_of(model)}
    weld_roots = model.tree.weld_roots
    both = itertools.combinations(links.items(), 2)
    return {frozenset((a, b)): (i, j) for (a, i), (b, j) in both if weld_roots[i] != weld_roots[j]}


def _derive_exemptions(model: Model) -> Exemptions:
    """Derives the exemptions. An SRDF decides among the links that it covers.

    No pair is left out only because it was never seen to collide.
    """
    pairs = _moving_pairs(model)
    semantics = model.semantics
    weld_roots = model.tree.weld_roots
    visual = {part.name for part in parts_of(model) if part.visual}  # An SRDF's author has not considered these.
    groups_with_shapes = {weld_roots[part.link] for part in parts_of(model) if not part.visual} | {0}
    links_with_shapes = {part.link for part in parts_of(model)}
    always = {pair: "disabled in the file" for pair in pairs if pair in semantics.ignored_pairs}
    if_touching = {}
    pinned = {frozenset(group) for linkage in model.source.linkages for group in linkage.pinned_links()}
    decided_by_srdf = {
        pair for pair in pairs if not pair & visual and any(pair <= group for group in semantics.covered)
    }
    only_visual = set()
    for pair, links in pairs.items():
        if pair in always or pair in decided_by_srdf:
            continue
        if pair in pinned or _are_neighbours(model, links_with_shapes, *links):
            always[pair] = "neighbours"
        elif _are_one_joint_apart(model, groups_with_shapes, *links):
            if_touching[pair] = "fixed to neighbours"
        elif pair & visual and all(weld_roots[link] or model.link_names[link] in visual for link in links):
            only_visual.add(pair)
    for pair, fraction in _collision_fractions(model, pairs.keys() - always.keys() - if_touching.keys()).items():
        if fraction == 1 or (fraction > 0.5 and pair not in decided_by_srdf) or pair & visual:
            if_touching[pair] = f"touch at rest, and in {fraction:.0%} of states"
        if fraction == 1 and pair in decided_by_srdf:
            message = "{!r} and {!r} always touch, so they are not tested. Disable that pair in the SRDF."
            warnings.warn(message.format(*sorted(pair)), AbreastWarning, stacklevel=5)
    apart = frozenset(only_visual - if_touching.keys())
    return Exemptions(always, dict.fromkeys(apart, "only visual shapes") | if_touching, apart)


def _are_neighbours(model: Model, links_with_shapes: set[int], a: int, b: int) -> bool:
    """Returns whether one link is an ancestor of the other, and no link between them has a shape."""
    upper = min(a, b)
    link = model.tree.links[max(a, b)].parent
    while link > upper and link not in links_with_shapes:
        link = model.tree.links[link].parent
    return link == upper != 0


def _are_one_joint_apart(model: Model, groups_with_shapes: set[int], a: int, b: int) -> bool:
    """Returns whether two links' rigid groups are joined by one joint, or by several with no shape between them."""
    tree = model.tree
    upper, lower = sorted((tree.weld_roots[a], tree.weld_roots[b]))
    link = tree.links[lower].parent
    while tree.weld_roots[link] not in groups_with_shapes and tree.weld_roots[link] != upper:
        link = tree.links[tree.weld_roots[link]].parent
    if upper or tree.weld_roots[link]:
        return tree.weld_roots[link] == upper
    # Of all that is fixed to the world, only the base that the joint stands on counts.
    while link and not model.bodies[link].collisions:
        link = tree.links[link].parent
    return link != 0 and link in (a, b)


def _fingers(model: Model, joints: JointSet) -> set[LinkPair]:
    """Returns the pairs of links that one held joint and its followers move toward each other, as a gripper's are."""
    tree = model.tree
    leaders = dict[int, str]()
    for placed in tree.joints:
        name = placed.joint.name
        while name in joints.leaders:
            name = joints.leaders[name]
        leaders |= dict.fromkeys(placed.dofs, name)
    fingers = set()
    for pair, links in _moving_pairs(model).items():
        first, second = (set(tree.chains[link]) for link in links)
        between = {leaders[dof] for dof in first ^ second}
        if first - second and second - first and len(between) == 1 and between.isdisjoint(joints.names):
            fingers.add(pair)
    return fingers


def _collision_fractions(model: Model, pairs: set[LinkPair]) -> dict[LinkPair, float]:
    """Returns, for each of the pairs that collide at rest, the fraction of random states in which it collides."""
    joints = JointSet(model)
    if loose := {name for linkage in joints.loose for name in linkage.names}:
        joints = JointSet(model, [name for name in joints.names if name not in loose])
    fractions: dict[LinkPair, float] = {}
    if not pairs or not joints.size:
        return {}
    others = dict.fromkeys(_moving_pairs(model).keys() - pairs, "")
    collisions = CollisionWorld(model, joints, K.Cpu(), Exemptions(others, dict.fromkeys(pairs, "")))
    rest = np.array([[rest_position(model.tree, placed)[0] for placed in joints.joints]])
    low, high = np.clip([placed.joint.limits for placed in joints.joints], -np.pi, np.pi).T
    samples = np.random.default_rng(0).uniform(low, high, (_SAMPLES, joints.size))

    def colliding_pairs(states: np.ndarray, among: set[LinkPair]) -> np.ndarray:
        collisions.excuse(frozenset(pairs - among))
        return collisions.ask("colliding_pairs", states)[:, :2].astype(int)

    remaining = set(pairs)
    while (colliding := colliding_pairs(rest, remaining)[0])[0] >= 0:
        names = collisions.names(*colliding) or ()
        pair = frozenset(names)
        remaining.remove(pair)
        fractions[pair] = float((colliding_pairs(samples, {pair})[:, 0] >= 0).mean())
    return fractions

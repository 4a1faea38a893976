"""Which of a robot's links are not tested against each other, when, and why."""

import itertools
import warnings
import weakref

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastWarning
from abreast.model.joint_set import JointSet, rest_position
from abreast.model.model import Model
from abreast.plan.collision.collisions import Collisions, Exemptions, Pair
from abreast.plan.collision.parts import parts_of

_SAMPLES = 512

_exemptions: weakref.WeakKeyDictionary[Model, Exemptions] = weakref.WeakKeyDictionary()


def ignored_pairs(model: Model) -> dict[Pair, str]:
    return explained(exemptions_of(model))


def explained(exemptions: Exemptions) -> dict[Pair, str]:
    unless = {pair: f"{why}; tested if they start apart" for pair, why in exemptions.if_touching.items()}
    return unless | exemptions.always


def exemptions_of(model: Model, joints: JointSet | None = None) -> Exemptions:
    """An SRDF decides among the links that it covers. No pair is left out for never having been seen to touch."""
    if model not in _exemptions:
        _exemptions[model] = _derived(model)
    always, if_touching, apart = _exemptions[model]
    fingers = _fingers(model, joints) - always.keys() if joints else ()
    return Exemptions(
        dict(always), dict.fromkeys(fingers, "fingers of one gripper") | if_touching, apart.difference(fingers)
    )


def _moving_pairs(model: Model) -> dict[Pair, tuple[int, int]]:
    links, carriers = {part.name: part.link for part in parts_of(model)}, model.tree.carriers
    both = itertools.combinations(links.items(), 2)
    return {frozenset((a, b)): (i, j) for (a, i), (b, j) in both if carriers[i] != carriers[j]}


def _derived(model: Model) -> Exemptions:
    pairs, semantics, carriers = _moving_pairs(model), model.semantics, model.tree.carriers
    visual = {part.name for part in parts_of(model) if part.visual}  # An SRDF's author has not weighed these.
    solid = {carriers[part.link] for part in parts_of(model) if not part.visual} | {0}
    shaped = {part.link for part in parts_of(model)}
    always, if_touching = {pair: "disabled in the file" for pair in pairs if pair in semantics.ignored_pairs}, {}
    pinned = {frozenset(own) for linkage in model.source.linkages for own in linkage.pinned_links()}
    covered = {pair for pair in pairs if not pair & visual and any(pair <= own for own in semantics.covered)}
    only_visual = set()
    for pair, links in pairs.items():
        if pair in always or pair in covered:
            continue
        if pair in pinned or _are_neighbours(model, shaped, *links):
            always[pair] = "neighbours"
        elif _are_one_joint_apart(model, solid, *links):
            if_touching[pair] = "fixed to neighbours"
        elif pair & visual and all(carriers[link] or model.link_names[link] in visual for link in links):
            only_visual.add(pair)
    for pair, share in _overlapping(model, pairs.keys() - always.keys() - if_touching.keys()).items():
        if share == 1 or (share > 0.5 and pair not in covered) or pair & visual:
            if_touching[pair] = f"touch at rest, and in {share:.0%} of states"
        if share == 1 and pair in covered:
            message = "{!r} and {!r} always touch, so they are not tested. Disable that pair in the SRDF."
            warnings.warn(message.format(*sorted(pair)), AbreastWarning, stacklevel=4)
    apart = frozenset(only_visual - if_touching.keys())
    return Exemptions(always, dict.fromkeys(apart, "only visual shapes") | if_touching, apart)


def _are_neighbours(model: Model, shaped: set[int], a: int, b: int) -> bool:
    """One is below the other, and no link between them has a shape."""
    upper, link = min(a, b), model.tree.links[max(a, b)].parent
    while link > upper and link not in shaped:
        link = model.tree.links[link].parent
    return link == upper != 0


def _are_one_joint_apart(model: Model, solid: set[int], a: int, b: int) -> bool:
    """Their rigid groups are joined by one joint, or by several with no shape between them."""
    tree = model.tree
    upper, lower = sorted((tree.carriers[a], tree.carriers[b]))
    link = tree.links[lower].parent
    while tree.carriers[link] not in solid and tree.carriers[link] != upper:
        link = tree.links[tree.carriers[link]].parent
    if upper or tree.carriers[link]:
        return tree.carriers[link] == upper
    # Of all that is fixed to the world, only the base that the joint stands on counts.
    while link and not model.bodies[link].collisions:
        link = tree.links[link].parent
    return link != 0 and link in (a, b)


def _fingers(model: Model, joints: JointSet) -> set[Pair]:
    """Links that one held joint moves together, by way of its followers. They meet when a gripper is closed."""
    tree, leaders = model.tree, dict[int, str]()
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


def _overlapping(model: Model, pairs: set[Pair]) -> dict[Pair, float]:
    """For those that touch at rest: the share of all states in which they do."""
    joints = JointSet(model)
    if loose := {name for linkage in joints.loose for name in linkage.names}:
        joints = JointSet(model, [name for name in joints.names if name not in loose])
    found: dict[Pair, float] = {}
    if not pairs or not joints.size:
        return {}
    others = dict.fromkeys(_moving_pairs(model).keys() - pairs, "")
    collisions = Collisions(model, joints, K.Cpu(), Exemptions(others, dict.fromkeys(pairs, "")))
    rest = np.array([[rest_position(model.tree, placed)[0] for placed in joints.joints]])
    low, high = np.clip([placed.joint.limits for placed in joints.joints], -np.pi, np.pi).T
    samples = np.random.default_rng(0).uniform(low, high, (_SAMPLES, joints.size))

    def culprits(states: np.ndarray, among: set[Pair]) -> np.ndarray:
        collisions.excuse(frozenset(pairs - among))
        return collisions.ask("culprits", states)[:, :2].astype(int)

    left = set(pairs)
    while (culprit := culprits(rest, left)[0])[0] >= 0:
        names = collisions.names(*culprit) or ()
        left.remove(pair := frozenset(names))
        found[pair] = float((culprits(samples, {pair})[:, 0] >= 0).mean())
    return found

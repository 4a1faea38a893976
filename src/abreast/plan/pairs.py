"""Which of a robot's links are never tested against each other, and why."""

import itertools
import warnings
import weakref

import numpy as np

from abreast import kernel as K
from abreast.errors import AbreastWarning
from abreast.model.joint_set import JointSet, rest_position
from abreast.model.model import Model
from abreast.plan.collisions import Collisions, Pair
from abreast.plan.parts import parts_of

IN_THE_FILE = "disabled in the file"
_SAMPLES = 512

_ignored: weakref.WeakKeyDictionary[Model, dict[Pair, str]] = weakref.WeakKeyDictionary()


def ignored_pairs(model: Model) -> dict[Pair, str]:
    """An SRDF decides among the links that it covers. No pair is left out for never having been seen to touch."""
    if model not in _ignored:
        links = {part.name: part.link for part in parts_of(model)}
        carriers, semantics = model.tree.carriers, model.semantics
        pairs = [
            frozenset((a, b)) for a, b in itertools.combinations(links, 2) if carriers[links[a]] != carriers[links[b]]
        ]
        ignored = {pair: IN_THE_FILE for pair in pairs if pair in semantics.ignored_pairs}
        left = {pair for pair in pairs if pair not in ignored and not any(pair <= own for own in semantics.covered)}
        solid = {carriers[link] for link in links.values()} | {0}
        ignored |= {
            pair: "neighbours" for pair in left if _are_neighbours(model, solid, *(links[name] for name in pair))
        }
        for pair, share in _overlapping(model, set(pairs) - set(ignored)).items():
            if share == 1 or (share > 0.5 and pair in left):
                ignored[pair] = f"touch at rest, and in {share:.0%} of states"
            if share == 1 and pair not in left:
                message = "{!r} and {!r} always touch, so they are not tested. Disable that pair in the SRDF."
                warnings.warn(message.format(*sorted(pair)), AbreastWarning, stacklevel=3)
        _ignored[model] = ignored
    return _ignored[model]


def _are_neighbours(model: Model, solid: set[int], a: int, b: int) -> bool:
    """Joined by one joint, or by several with no shape between them."""
    tree = model.tree
    upper, lower = sorted((tree.carriers[a], tree.carriers[b]))
    link = tree.links[lower].parent
    while tree.carriers[link] not in solid:
        link = tree.links[tree.carriers[link]].parent
    if upper or tree.carriers[link]:
        return tree.carriers[link] == upper
    # Of all that is fixed to the world, only the base that the joint stands on is its neighbour.
    while link and not model.bodies[link].collisions:
        link = tree.links[link].parent
    return link != 0 and link in (a, b)


def _overlapping(model: Model, pairs: set[Pair]) -> dict[Pair, float]:
    """For those that touch at rest: the share of all states in which they do."""
    joints = JointSet(model)
    found: dict[Pair, float] = {}
    if not pairs or not joints.size:
        return {}
    everything = set(map(frozenset, itertools.combinations(model.link_names, 2)))
    collisions = Collisions(model, joints, K.Cpu(), everything)
    rest = np.array([[rest_position(model.tree, placed)[0] for placed in joints.joints]])
    low, high = np.clip([placed.joint.limits for placed in joints.joints], -np.pi, np.pi).T
    samples = np.random.default_rng(0).uniform(low, high, (_SAMPLES, joints.size))

    def culprits(states: np.ndarray, among: set[Pair]) -> np.ndarray:
        collisions.ignore(everything - among)
        return collisions.ask("culprits", states)[:, :2].astype(int)

    left = set(pairs)
    while (culprit := culprits(rest, left)[0])[0] >= 0:
        names = collisions.names(*culprit) or ()
        left.remove(pair := frozenset(names))
        found[pair] = float((culprits(samples, {pair})[:, 0] >= 0).mean())
    return found

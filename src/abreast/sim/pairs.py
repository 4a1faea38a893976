"""Which geoms may touch, and with what contact parameters. Decided once, by MuJoCo's rules."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from abreast.geometry.touch import COLLIDERS
from abreast.sim.softness import Softness
from abreast.sim.support import label, listed, member


@dataclass(frozen=True)
class Pair:
    geoms: tuple[int, int]  # in the order that their collider takes
    shapes: tuple[str, str]
    moving: tuple[bool, bool]
    dimension: int  # condim
    margin: float  # There is force within this distance,
    reach: float  # and sensors find the contact within this one.
    softness: Softness
    # The rows of parameters whose friction is mixed: both geoms', the same one twice, or an explicit pair's.
    frictions: tuple[tuple[str, int], tuple[str, int]]


def find_pairs(model: Any, shortest_time: float, filter_parents: bool) -> list[Pair]:
    shapes = [member(mujoco.mjtGeom, kind) for kind in model.geom_type]
    moving = (model.body_dofnum[model.body_weldid] > 0)[model.geom_bodyid].tolist()
    explicit = [frozenset(geoms) for geoms in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)]
    overridden = set(explicit)
    automatic = [(None, geoms) for geoms in _filtered(model, filter_parents) if geoms not in overridden]
    pairs = []
    for k, geoms in [*enumerate(explicit), *automatic]:
        a, b = sorted(geoms, key=lambda geom: (model.geom_type[geom], geom))
        if not (moving[a] or moving[b]):
            continue
        if k is None:
            dimension, solref, solimp, frictions = _mixed(model, a, b)
            margin, gap = model.geom_margin[[a, b]].sum(), model.geom_gap[[a, b]].sum()
        else:
            dimension, solref, solimp = model.pair_dim[k], model.pair_solref[k], model.pair_solimp[k]
            margin, gap, frictions = model.pair_margin[k], model.pair_gap[k], (("pair_friction", k),) * 2
        softness = Softness.of(solref, solimp, shortest_time)
        sides = (a, b), (shapes[a], shapes[b]), (moving[a], moving[b])
        pairs.append(Pair(*sides, int(dimension), float(margin), float(margin + gap), softness, frictions))
    return pairs


def _filtered(model: Any, filter_parents: bool) -> Iterator[frozenset[int]]:
    body, carrier = model.geom_bodyid.tolist(), model.body_weldid[model.geom_bodyid].tolist()
    above = model.body_weldid[model.body_parentid[carrier]].tolist()
    types, affinities = model.geom_contype.tolist(), model.geom_conaffinity.tolist()
    excluded = {frozenset(divmod(signature, 1 << 16)) for signature in model.exclude_signature.tolist()}
    for a, b in itertools.combinations(np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist(), 2):
        attracted = types[a] & affinities[b] or types[b] & affinities[a]
        neighbours = carrier[a] and carrier[b] and (carrier[a] == above[b] or carrier[b] == above[a])
        apart = carrier[a] != carrier[b] and not (neighbours and filter_parents)
        if attracted and apart and frozenset((body[a], body[b])) not in excluded:
            yield frozenset((a, b))


def _mixed(model: Any, a: int, b: int) -> tuple[int, Any, Any, Any]:
    """A geom of higher priority decides alone."""
    if model.geom_priority[a] != model.geom_priority[b]:
        a = b = a if model.geom_priority[a] > model.geom_priority[b] else b
    solrefs = model.geom_solref[[a, b]]
    solref = solrefs.mean(0) if (solrefs[:, 0] > 0).all() else solrefs.min(0)
    frictions = ("geom_friction", a), ("geom_friction", b)
    return model.geom_condim[[a, b]].max(), solref, model.geom_solimp[[a, b]].mean(0), frictions


def unsupported_pairs(model: Any, pairs: list[Pair]) -> Iterator[str]:
    missing = defaultdict(list)
    for pair in pairs:
        if pair.shapes not in COLLIDERS:
            missing[pair.shapes].append(pair)
    for shapes, found in missing.items():
        examples = listed([" with ".join(label(model, "geom", geom) for geom in pair.geoms) for pair in found])
        own = all(len(set(model.body_rootid[model.geom_bodyid[list(pair.geoms)]])) == 1 for pair in found)
        remedy = ". These are within one robot: self_collision=False in load() leaves them out" if own else ""
        yield f"contacts of a {shapes[0]} with a {shapes[1]}: {examples}{remedy}"

"""Which geoms may touch, and with what contact parameters. Decided once, by MuJoCo's rules."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from abreast.kernel import Scalar
from abreast.sim.messages import listed
from abreast.sim.mjcf_names import label, member
from abreast.sim.rigid.collision.colliders import Collider, collider_for, needs_search
from abreast.sim.rigid.constraints.impedance import SolverParameters
from abreast.sim.rigid.unsupported import rough_search_options


@dataclass(frozen=True)
class Pair:
    geoms: tuple[int, int]  # in the order that their collider takes
    links: tuple[int, int]
    shapes: tuple[str, str]
    moving: tuple[bool, bool]
    dimension: int  # condim
    margin: float  # There is force within this distance,
    reach: float  # and sensors find the contact within this one.
    solver_parameters: SolverParameters
    friction_damper: float
    # The rows of parameters whose friction is mixed: both geoms', the same one twice, or an explicit pair's.
    frictions: tuple[tuple[str, int], tuple[str, int]]
    collider: Collider
    number: int = 0  # its place in the order of MuJoCo's contacts


def find_pairs(model: Any, shortest_time: float, filter_parents: bool, patches: bool) -> list[Pair]:
    """By their numbers."""
    shapes, links, types = (
        [member(mujoco.mjtGeom, kind) for kind in model.geom_type],
        model.geom_bodyid.tolist(),
        model.geom_type.tolist(),
    )
    moving = (model.body_dofnum[model.body_weldid] > 0)[model.geom_bodyid].tolist()
    explicit = [frozenset(geoms) for geoms in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)]
    overridden = set(explicit)
    automatic = [(None, geoms) for geoms in _filtered(model, filter_parents) if geoms not in overridden]
    # Geoms with the same numbers mix alike, so the first of them stands for all.
    fields = ("priority", "condim", "solref", "solimp", "margin", "gap")
    table = np.column_stack([getattr(model, f"geom_{field}") for field in fields])
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    stand_ins, priorities, pairs = firsts[kinds.ravel()].tolist(), model.geom_priority.tolist(), []
    mixed = functools.cache(functools.partial(_mixed, model, shortest_time))
    for k, geoms in [*enumerate(explicit), *automatic]:
        a, b = sorted(geoms, key=lambda geom: (types[geom], geom))
        if moving[a] or moving[b]:
            numbers = mixed(stand_ins[a], stand_ins[b]) if k is None else _explicit(model, shortest_time, k)
            leaders = [geom for geom in (a, b) if priorities[geom] == max(priorities[a], priorities[b])]
            frictions = [("geom_friction", geom) for geom in leaders] if k is None else [("pair_friction", k)]
            sides = (a, b), (links[a], links[b]), (shapes[a], shapes[b]), (moving[a], moving[b])
            pairs.append(Pair(*sides, *numbers, (frictions[0], frictions[-1]), collider_for(sides[2], patches)))  # type: ignore[arg-type]
    pairs.sort(key=lambda pair: sorted(pair.links))
    return [replace(pair, number=number) for number, pair in enumerate(pairs)]


def _filtered(model: Any, filter_parents: bool) -> Iterator[frozenset[int]]:
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    body, types, affinities = model.geom_bodyid[geoms], model.geom_contype[geoms], model.geom_conaffinity[geoms]
    carrier = model.body_weldid[body]
    above = model.body_weldid[model.body_parentid[carrier]]
    attracted, child = (types[:, None] & affinities) != 0, (carrier[:, None] == above) & (above != 0) & filter_parents
    first, second = np.nonzero(np.triu((attracted | attracted.T) & (carrier[:, None] != carrier) & ~(child | child.T)))
    excluded = {frozenset(divmod(signature, 1 << 16)) for signature in model.exclude_signature.tolist()}
    for a, b, *bodies in np.c_[geoms[first], geoms[second], body[first], body[second]].tolist():
        if frozenset(bodies) not in excluded:
            yield frozenset((a, b))


Numbers = tuple[int, float, float, SolverParameters, Scalar]


def _explicit(model: Any, shortest_time: float, k: int) -> Numbers:
    solref, solimp, margin = model.pair_solref[k], model.pair_solimp[k], float(model.pair_margin[k])
    own = model.pair_solreffriction[k].any() and member(mujoco.mjtCone, model.opt.cone) == "elliptic"
    friction = SolverParameters.of(model.pair_solreffriction[k] if own else solref, solimp, shortest_time)
    solver_parameters = SolverParameters.of(solref, solimp, shortest_time)
    return int(model.pair_dim[k]), margin, margin + float(model.pair_gap[k]), solver_parameters, friction.damping


def _mixed(model: Any, shortest_time: float, a: int, b: int) -> Numbers:
    """Margins and gaps add up. Of the rest, a geom of higher priority decides alone."""
    margin, gap = float(model.geom_margin[[a, b]].sum()), float(model.geom_gap[[a, b]].sum())
    if model.geom_priority[a] != model.geom_priority[b]:
        a = b = a if model.geom_priority[a] > model.geom_priority[b] else b
    series = member(mujoco.mjtSolMix, model.opt.solmix) == "series"
    solref, solimp = (_in_series if series else _averaged)(model.geom_solref[[a, b]], model.geom_solimp[[a, b]])
    solver_parameters = SolverParameters.of(solref, solimp, shortest_time)
    return int(model.geom_condim[[a, b]].max()), margin, margin + gap, solver_parameters, solver_parameters.damping


def _averaged(solrefs: np.ndarray, solimps: np.ndarray) -> tuple[Any, Any]:
    return solrefs.mean(0) if (solrefs[:, 0] > 0).all() else solrefs.min(0), solimps.mean(0)


def _in_series(solrefs: np.ndarray, solimps: np.ndarray) -> tuple[Any, Any]:
    def harmonic(values: np.ndarray) -> float:
        return float(2 * values.prod() / values.sum()) if values.all() else 0.0

    springs, dampers = np.array([((t * z) ** -2, 2 / t) if t > 0 else (-t, -z) for t, z in solrefs]).T
    if spring := harmonic(springs):
        damper = np.sqrt(spring) * (springs[::-1] * dampers / np.sqrt(springs)).sum() / springs.sum()
    else:
        damper = dampers[springs.argmin()] if springs.any() else harmonic(dampers)
    standard = (solrefs[:, 0] > 0).all() and spring and damper
    solref = (2 / damper, damper / (2 * np.sqrt(spring))) if standard else (-spring, -damper)
    return solref, [harmonic(solimps[:, 0]), harmonic(solimps[:, 1]), *solimps[:, 2:].mean(0)]


def unsupported_pairs(model: Any, pairs: list[Pair]) -> Iterator[str]:
    missing: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for pair in pairs:
        if pair.collider is None:
            missing[pair.shapes].append(pair)
    for shapes, found in missing.items():
        examples = listed([" with ".join(label(model, "geom", geom) for geom in pair.geoms) for pair in found])
        yield f"contacts of a {shapes[0]} with a {shapes[1]}: {examples}"
    if searched := next((pair for pair in pairs if needs_search(pair.shapes)), None):
        example = " with ".join(label(model, "geom", geom) for geom in searched.geoms)
        for option in rough_search_options(model):
            yield f"{option}, which changes contacts such as those of {example}"

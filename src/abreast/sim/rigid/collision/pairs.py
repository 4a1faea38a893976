"""Lists the candidate pairs, the pairs of geoms that MuJoCo's filters let collide. This is done once for a model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from abreast.kernel import Scalar
from abreast.sim.messages import listed
from abreast.sim.mjcf_names import element_label, enum_name
from abreast.sim.rigid.collision.colliders import UNSUPPORTED_COLLIDER, Collider, collider_for, uses_ccd
from abreast.sim.rigid.collision.contact_parameters import ParameterMixer, explicit_parameters
from abreast.sim.rigid.constraints.impedance import SolverParameters
from abreast.sim.rigid.unsupported import loose_ccd_options


@dataclass(frozen=True)
class GeomPair:
    """Two geoms that may collide. `ContactParameters` describes the fields from `dimension` to `friction_damping`."""

    number: int  # the pair's position in the order in which MuJoCo lists contacts
    geoms: tuple[int, int]  # in MuJoCo's order of geom types, which is the order that the collider takes
    links: tuple[int, int]
    kinds: tuple[str, str]  # such as "plane" and "sphere"
    moving: tuple[bool, bool]  # whether each geom has a degree of freedom
    collider: Collider
    # Friction is the mixture of two rows of the model's parameters, each given by the array's name and an index.
    frictions: tuple[tuple[str, int], tuple[str, int]]
    dimension: int
    margin: float
    reach: float
    solver_parameters: SolverParameters
    friction_damping: Scalar


def find_pairs(model: mujoco.MjModel, min_time_constant: float, filter_parent: bool, multiccd: bool) -> list[GeomPair]:
    """Return the candidate pairs in order of their numbers. `filter_parent` and `multiccd` are MJCF's flags."""
    types = model.geom_type.tolist()
    kinds = [enum_name(mujoco.mjtGeom, geom_type) for geom_type in types]
    links = model.geom_bodyid.tolist()
    moving = (model.body_dofnum[model.body_weldid] > 0)[model.geom_bodyid].tolist()

    candidates = [
        (geoms, explicit)
        for geoms, explicit in _explicit_and_filtered_pairs(model, filter_parent)
        if any(moving[geom] for geom in geoms)
    ]
    candidates.sort(key=lambda candidate: sorted(links[geom] for geom in candidate[0]))

    mixer = ParameterMixer(model, min_time_constant)
    pairs = []
    for number, (geoms, explicit) in enumerate(candidates):
        a, b = sorted(geoms, key=lambda geom: (types[geom], geom))
        if explicit is None:
            parameters = mixer.parameters(a, b)
            first, second = mixer.deciding_geoms(a, b)
            frictions = ("geom_friction", first), ("geom_friction", second)
        else:
            parameters = explicit_parameters(model, min_time_constant, explicit)
            frictions = ("pair_friction", explicit), ("pair_friction", explicit)
        pair = GeomPair(
            number=number,
            geoms=(a, b),
            links=(links[a], links[b]),
            kinds=(kinds[a], kinds[b]),
            moving=(moving[a], moving[b]),
            collider=collider_for((kinds[a], kinds[b]), multiccd),
            frictions=frictions,
            **parameters._asdict(),
        )
        pairs.append(pair)
    return pairs


def _explicit_and_filtered_pairs(
    model: mujoco.MjModel, filter_parent: bool
) -> Iterator[tuple[frozenset[int], int | None]]:
    """Yield each pair's geoms with the index of its <pair>, or with None. A <pair> replaces the automatic pair."""
    explicit = [frozenset(geoms) for geoms in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)]
    for index, geoms in enumerate(explicit):
        yield geoms, index
    replaced = set(explicit)
    for geoms in _filtered_pairs(model, filter_parent):
        if geoms not in replaced:
            yield geoms, None


def _filtered_pairs(model: mujoco.MjModel, filter_parent: bool) -> Iterator[frozenset[int]]:
    """Yield the pairs whose contype and conaffinity match, unless their bodies are welded, adjacent or excluded."""
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    bodies = model.geom_bodyid[geoms]
    weld_roots = model.body_weldid[bodies]
    parents = model.body_weldid[model.body_parentid[weld_roots]]

    matches = (model.geom_contype[geoms, None] & model.geom_conaffinity[geoms]) != 0
    allowed = (matches | matches.T) & (weld_roots[:, None] != weld_roots)
    if filter_parent:
        is_parent = (weld_roots[:, None] == parents) & (parents != 0)  # The world collides with its children.
        allowed &= ~(is_parent | is_parent.T)
    first, second = np.nonzero(np.triu(allowed))

    # The signature of an <exclude> holds one body's index in each half of its 32 bits.
    excluded = {frozenset(divmod(signature, 1 << 16)) for signature in model.exclude_signature.tolist()}
    for a, b, body_a, body_b in np.c_[geoms[first], geoms[second], bodies[first], bodies[second]].tolist():
        if frozenset((body_a, body_b)) not in excluded:
            yield frozenset((a, b))


def unsupported_pairs(model: mujoco.MjModel, pairs: list[GeomPair]) -> Iterator[str]:
    """Yield a description of each kind of contact that cannot be simulated as MuJoCo would simulate it."""

    def describe(pair: GeomPair) -> str:
        return " with ".join(element_label(model, "geom", geom) for geom in pair.geoms)

    without_collider = defaultdict(list)
    for pair in pairs:
        if pair.collider is UNSUPPORTED_COLLIDER:
            without_collider[pair.kinds].append(describe(pair))
    for (first_kind, second_kind), descriptions in without_collider.items():
        yield f"contacts of a {first_kind} with a {second_kind}: {listed(descriptions)}"

    if example := next((pair for pair in pairs if uses_ccd(pair.kinds)), None):
        for option in loose_ccd_options(model):
            yield f"{option}, which changes contacts such as those of {describe(example)}"

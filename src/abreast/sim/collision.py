"""Finding contacts: a loop over the candidate pairs of each kind, which lists those that touch in any lane."""

from collections import defaultdict
from typing import NamedTuple

from abreast import kernel as K
from abreast.geometry.touch import COLLIDERS, Solid
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.model.frames import Frames
from abreast.sim.mechanism import Mechanism
from abreast.sim.pairs import Pair


class Contact(NamedTuple):
    pair: Scalar  # in its list's `pairs`
    distance: Scalar  # beyond the pair's reach in the lanes where it does not exist
    point: Vec3  # from the origin of the moving geom's link; of the second, if both move
    other_point: Vec3 | None  # from the first one's origin, if both move
    normal: Vec3
    tangent: Vec3


class Contacts(NamedTuple):
    """Those that the solver treats alike: of one dimension, and all with the world or all between moving links."""

    pairs: list[Pair]
    found: K.Records[Contact]

    @property
    def dimension(self) -> int:
        return self.pairs[0].dimension

    @property
    def coupled(self) -> bool:
        return all(self.pairs[0].moving)


class _Geom(NamedTuple):
    origin: Vec3
    centre: Vec3
    carrier: Scalar  # a row of the rotations
    axes: Mat3  # in the carrier's frame
    size: Vec3


class _Geoms:
    """The geoms of one shape that move, or those that do not. Apart, more of their values are constants."""

    def __init__(self, mechanism: Mechanism, frames: Frames, geoms: list[int]) -> None:
        self.rows = {geom: row for row, geom in enumerate(geoms)}
        tree, fixed = mechanism.tree, mechanism.tree.fixed_poses
        carriers: dict[int, int] = {}
        rows = []
        for geom in geoms:
            link, T_link_geom, _ = mechanism.marker("geom", geom)
            carrier, T_carrier_geom = tree.carriers[link], fixed[link] @ T_link_geom
            centre = frames.poses[carrier].apply(T_carrier_geom.position)
            size = Vec3(*mechanism.mujoco.geom_size[geom].tolist())
            rotation_row = carriers.setdefault(carrier, len(carriers))
            rows.append(_Geom(frames.origins[carrier], centre, rotation_row, T_carrier_geom.rotation.tidied(), size))
        self._geoms = K.Table(rows)
        self._rotations = K.Table([frames.poses[carrier].rotation for carrier in carriers])

    def origin(self, row: Scalar) -> Vec3:
        return self._geoms[row].origin

    def solid(self, row: Scalar, shift: Vec3) -> Solid:
        geom = self._geoms[row]
        return Solid(geom.centre + shift, self._rotations[geom.carrier] @ geom.axes, geom.size)


def find_contacts(mechanism: Mechanism, frames: Frames) -> list[Contacts]:
    members: dict[tuple[str, bool], set[int]] = defaultdict(set)
    alike = defaultdict(list)
    for pair in mechanism.pairs:
        alike[all(pair.moving), pair.dimension].append(pair)
        for geom, shape, moving in zip(pair.geoms, pair.shapes, pair.moving, strict=True):
            members[shape, moving].add(geom)
    geoms = {kind: _Geoms(mechanism, frames, sorted(own)) for kind, own in members.items()}

    lists = []
    for _, pairs in sorted(alike.items()):
        # Every candidate has room, so no contact can be lost.
        contacts = Contacts(pairs, K.Records(sum(COLLIDERS[pair.shapes].most for pair in pairs)))
        by_kind = defaultdict(list)
        for index, pair in enumerate(pairs):
            by_kind[tuple(zip(pair.shapes, pair.moving, strict=True))].append(index)
        for (first, second), indices in by_kind.items():
            _collide(mechanism, contacts, indices, geoms[first], geoms[second])
        lists.append(contacts)
    return lists


def _collide(mechanism: Mechanism, contacts: Contacts, indices: list[int], first: _Geoms, second: _Geoms) -> None:
    def candidate(index: int) -> tuple[int, int, int, float, float]:
        pair = contacts.pairs[index]
        bound = float(mechanism.mujoco.geom_rbound[list(pair.geoms)].sum() + pair.reach)
        # The slack keeps rounding in this test from hiding a contact that the exact one would find.
        return index, first.rows[pair.geoms[0]], second.rows[pair.geoms[1]], pair.reach, bound * 1.001 + 1e-6

    example = contacts.pairs[indices[0]]
    for index, row_a, row_b, reach, bound in K.Table([candidate(index) for index in indices]):
        a_from_b = first.origin(row_a) - second.origin(row_b)
        shift_a, shift_b = (a_from_b, Vec3()) if example.moving[1] else (Vec3(), -a_from_b)
        a, b = first.solid(row_a, shift_a), second.solid(row_b, shift_b)
        apart = b.centre - a.centre
        near = a.axes.z.dot(apart) <= bound if example.shapes[0] == "plane" else apart.dot(apart) <= bound * bound
        with K.when(K.any_lane(near)):
            # Reading the shapes again keeps the loads of their axes out of the common case.
            a, b = first.solid(row_a, shift_a), second.solid(row_b, shift_b)
            for touch in COLLIDERS[example.shapes].touches(a, b):
                with K.when(K.any_lane(touch.distance <= reach)):
                    other_point = touch.point - a_from_b if contacts.coupled else None
                    contacts.found.append(
                        Contact(index, touch.distance, touch.point, other_point, touch.normal, touch.tangent)
                    )

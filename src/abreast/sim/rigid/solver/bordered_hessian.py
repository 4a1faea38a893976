"""The Hessian of a small robot whose links touch a loose object or two, as a hand touches a cube.

With the objects' degrees of freedom eliminated last, their contacts add only a dense border to the pattern of the
robot's tree, and the factorisation fills in nothing else. So the pattern is known while tracing, and it is unrolled.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import choose, dot
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactJacobian, ContactRows
from abreast.sim.rigid.constraints.rows import (
    LOWER_TRIANGLE,
    ContactLinks,
    RowValues,
    SumTable,
    SymmetricSpatialMatrix,
)
from abreast.sim.rigid.solver.link_terms import NO_KEY, ContactSets, KeyedContact, by_primary_link, link_terms
from abreast.sim.rigid.solver.tiled_cholesky import ScratchRows
from abreast.sim.rigid.tree_matrix import Entries, TreeMatrix


class BorderedHessian:
    """The terms of the contacts with static geoms, and of those between an object and another moving link.

    Let T be a term, and sᵢ the axis of a degree of freedom i that moves its link. The Hessian gains sⱼᵀ T sᵢ for each j
    from i upward. If the link touches an object, it also gains −sⱼᵀ T sᵢ for each j of the object, and T on the object
    itself. So only the sums of the wrenches T sᵢ, and of the terms on each object, are kept.

    Args:
        objects: the degrees of freedom of each object, by its link.
        sets: the contacts, with their residuals. Those between two links that are not objects are left out.
    """

    def __init__(self, links: ContactLinks, objects: Mapping[int, range], sets: ContactSets) -> None:
        self._links = links
        self._objects = objects
        tree = links.frames.tree

        def moving_dofs(coupled: bool) -> set[int]:
            slots = {slot for rows, _ in sets if rows.coupled == coupled for slot in rows.constants.slots}
            return {dof for link, slot in links.slots.items() if slot in slots for dof in tree.chains[link]}

        self._near_dofs = []  # for each object, those that move the links which it can touch, but for earlier objects
        moved = moving_dofs(coupled=True)
        for dofs in objects.values():
            moved = moved - set(dofs)
            self._near_dofs.append(sorted(moved))
        self._static_dofs = moving_dofs(coupled=False).difference(*objects.values())
        self._terms = SumTable(len(objects), len(LOWER_TRIANGLE), range(len(objects)))
        self._wrenches = SumTable(tree.nv, 6, sorted(self._static_dofs.union(*self._near_dofs)))  # about their trees
        self._object_wrenches = ScratchRows(len(objects) * tree.nv, 6)  # for each object, about its origin

        chains = [tree.chains[link] for link in links.slots]
        self._longest = max(map(len, chains))
        self._chain_dofs = K.Table(chain[min(k, len(chain) - 1)] for chain in chains for k in range(self._longest))
        self._chain_lengths = K.Table(map(len, chains))
        for rows, residuals in sets:
            if not rows.coupled:
                self._add_static_contacts(rows, residuals)
        coupled = [(rows, residuals) for rows, residuals in sets if rows.coupled]
        self._has_border = sum(rows.blocks.length for rows, _ in coupled) > 0
        with K.when(self._has_border):
            self._add_object_contacts(coupled)

    def _add_static_contacts(self, rows: ContactRows, residuals: RowValues) -> None:
        count = len(self._objects)
        for slot, _, term in link_terms(rows, residuals, by_primary_link):
            number = object_number(self._links, self._objects, slot)
            with K.when(number < count):
                self._terms.add(number, term.entries)
            if self._static_dofs:
                with K.when(number == count):
                    for dof in self._chain(slot):
                        self._wrenches.add(dof, term.apply(self._links.axes[dof]).flat)

    def _add_object_contacts(self, sets: ContactSets) -> None:
        frames = self._links.frames
        for _, _, row in self._border_rows():
            self._object_wrenches[row] = [0.0] * 6
        for rows, residuals in sets:
            for key, lever, term in link_terms(rows, residuals, self._keyed):
                number = key % len(self._objects)
                self._terms.add(number, term.entries)
                for dof in self._chain(key // len(self._objects)):
                    axis = self._links.axes[dof]
                    place = number * frames.tree.nv + dof
                    wrench = term.apply(Spatial(axis.angular, axis.at(lever)))
                    self._object_wrenches[place] = (Spatial.of(self._object_wrenches[place]) + wrench).flat
        for link, dof, row in self._border_rows():
            torque, force = Spatial.of(self._object_wrenches[row])
            lever = frames.origins[link] - frames.origins[frames.tree.dof_links[dof]]
            self._wrenches.add(dof, Spatial(torque.plus_cross(lever, force), force).flat)

    def _chain(self, slot: Integer) -> Iterator[Integer]:
        """Loop, traced, over the degrees of freedom that move a link."""
        for k in K.loop(self._chain_lengths[slot]):
            yield self._chain_dofs[slot * self._longest + k]

    def _border_rows(self) -> Iterator[tuple[int, int, int]]:
        """Yield each object's link with each degree of freedom near it, and their row of `_object_wrenches`."""
        for number, link in enumerate(self._objects):
            for dof in self._near_dofs[number]:
                yield link, dof, number * self._links.frames.tree.nv + dof

    def _keyed(self, jacobian: ContactJacobian) -> KeyedContact:
        """Key a contact by its object and its other link, with the object as the primary link."""
        count = len(self._objects)
        primary, other = (object_number(self._links, self._objects, slot) for slot in jacobian.slots)
        is_primary = primary < other
        number = K.minimum(primary, other)
        key = K.where(number < count, K.where(is_primary, *jacobian.slots[::-1]) * count + number, NO_KEY)
        lever = jacobian.lever
        return key, choose(is_primary, jacobian.point, jacobian.point + lever), choose(is_primary, lever, -lever)

    def solve(self, joint_hessian: TreeMatrix, b: Sequence[Scalar]) -> list[Scalar]:
        """Return H⁻¹ b, where H is `joint_hessian` plus the contacts' terms.

        With H = [[Lᵀ D L, B], [Bᵀ, C]] and Z = L⁻ᵀ B, the objects' unknowns solve a system with C − Zᵀ D⁻¹ Z. The work
        on B is skipped if no lane needs it, which changes no lane's result, since it would only have added zeros.
        """
        hessian = self._without_border(joint_hessian)
        outer = [dof for dofs in self._objects.values() for dof in dofs]
        inner = [dof for dof in range(len(b)) if dof not in outer]
        is_tied = any((i in outer) != (j in outer) for i, row in enumerate(hessian.rows) for j in row)  # by an equality
        has_border = is_tied or self._has_border

        factors = _part(hessian, inner).factor()
        y = K.Var(factors.solve_upper([b[dof] for dof in inner]))
        corner = _part(hessian, outer).plus({(i, j): 0.0 for i in range(len(outer)) for j in range(i)})
        reduced = K.Var((corner.rows, [b[dof] for dof in outer]))
        z_rows = ScratchRows(max(len(inner), 1), len(outer))
        with K.when(has_border):
            whole = hessian.plus(self._border())
            z = [factors.solve_upper([whole.rows[max(i, j)].get(min(i, j), 0.0) for i in inner]) for j in outer]
            for k, z_row in enumerate(zip(*z, strict=True)):
                z_rows[k] = z_row
            scaled = [
                [-(x * inverse) for x, inverse in zip(column, factors.inverse_pivots, strict=True)] for column in z
            ]
            coupled = _part(whole, outer).rows
            reduced.value = (
                [{j: dot(scaled[i], z[j], coupled[i].get(j, 0.0)) for j in row} for i, row in enumerate(corner.rows)],
                [dot(column, y.value, b[dof]) for column, dof in zip(scaled, outer, strict=True)],
            )
        schur_rows, schur_b = reduced.value
        x_outer = TreeMatrix(schur_rows).factor(corner.main_diagonal()).solve(schur_b)
        with K.when(has_border):
            y.value = [dot(z_rows[k], [-x for x in x_outer], entry) for k, entry in enumerate(y.value)]
        x = dict(zip([*outer, *inner], [*x_outer, *factors.solve_lower(y.value)], strict=True))
        return [x[dof] for dof in range(len(b))]

    def _without_border(self, joint_hessian: TreeMatrix) -> TreeMatrix:
        frames = self._links.frames
        tree = frames.tree
        terms = zip(self._objects, self._terms.totals().values(), strict=True)
        hessian = joint_hessian.plus_links(frames, {link: SymmetricSpatialMatrix(term) for link, term in terms})
        for i, wrench in self._wrenches.totals().items():
            row = hessian.rows[i]
            row |= {j: frames.axes[j].dot(Spatial.of(wrench), row[j]) for j in tree.chains[tree.dof_links[i]] if j <= i}
        return hessian

    def _border(self) -> Entries:
        axes = self._links.frames.axes
        return {
            (max(i, j), min(i, j)): -axes[j].dot(Spatial.of(self._object_wrenches[row]))
            for link, i, row in self._border_rows()
            for j in self._objects[link]
        }


def _part(matrix: TreeMatrix, dofs: list[int]) -> TreeMatrix:
    """Return the rows and columns of some degrees of freedom, which are in rising order."""
    places = {dof: place for place, dof in enumerate(dofs)}
    return TreeMatrix([{places[j]: entry for j, entry in matrix.rows[i].items() if j in places} for i in dofs])


def object_number(links: ContactLinks, objects: Collection[int], slot: Scalar) -> Integer:
    """Return the place of a slot's link among the objects, or their number if it is not one of them."""
    number: Integer = len(objects)
    for place, link in enumerate(objects):
        number = K.where(slot == links.slots[link], place, number)
    return number

"""The Newton direction when contacts between two moving links may break the sparsity of the tree."""

from collections.abc import Mapping, Sequence

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows
from abreast.sim.rigid.constraints.rows import ContactLinks, RowValues, TreeSums
from abreast.sim.rigid.looped.nodes import lone_bodies
from abreast.sim.rigid.solver.bordered_hessian import BorderedHessian, object_number
from abreast.sim.rigid.solver.link_terms import ContactSets
from abreast.sim.rigid.solver.problem import ConstraintProblem
from abreast.sim.rigid.solver.tiled_cholesky import TiledMatrix
from abreast.sim.rigid.solver.tiled_terms import TiledTerms
from abreast.sim.rigid.tree_matrix import TreeMatrix

_MAX_UNROLLED_DOFS = 20  # With more than this besides the objects', loops over tiles beat an unrolled factorisation.
_MAX_BORDER_OBJECTS = 2


def solve_with_coupled_contacts(
    problem: ConstraintProblem, residuals: Sequence[RowValues], sums: TreeSums, b: list[Scalar]
) -> list[Scalar]:
    """Return H⁻¹ b, where H is the mass matrix plus the terms in `sums` and those of the contacts between moving links.

    A small model has an unrolled factorisation, which covers contacts with its loose objects too. Only the lanes in
    which another contact between moving links has a force need the tiles.
    """
    mass = problem.mass
    assert isinstance(mass, TreeMatrix)
    links = problem.links
    sets = zip(problem.row_sets, residuals, strict=True)
    contacts = [(rows, set_residuals) for rows, set_residuals in sets if isinstance(rows, ContactRows)]
    coupled = [(rows, set_residuals) for rows, set_residuals in contacts if rows.coupled]
    if not coupled:
        return sums.hessian(mass).factor().solve(b)
    slots = {slot for rows, _ in coupled for slot in rows.constants.slots}
    objects = {link: dofs for link, dofs in lone_bodies(links.frames.tree).items() if links.slots.get(link) in slots}
    if len(objects) > _MAX_BORDER_OBJECTS:
        objects = {}

    def solve_unrolled() -> list[Scalar]:
        if objects:
            return BorderedHessian(links, objects, contacts).solve(sums.joint_hessian(mass), b)
        return sums.hessian(mass).factor().solve(b)

    def solve_in_tiles() -> list[Scalar]:
        tiles = TiledMatrix(sums.joint_hessian(mass))
        TiledTerms(tiles, links).add(contacts)
        return tiles.solve(b)

    if len(b) - 6 * len(objects) > _MAX_UNROLLED_DOFS:
        return solve_in_tiles()
    if len(slots) - len(objects) < 2:
        return solve_unrolled()
    solution = K.Var(b)
    needs_tiles = _has_force_without_object(links, coupled, objects)
    with K.when(K.any_lane(K.logical_not(needs_tiles))):
        solution.value = solve_unrolled()
    with K.when(needs_tiles):
        solution.value = solve_in_tiles()
    return solution.value


def _has_force_without_object(links: ContactLinks, coupled: ContactSets, objects: Mapping[int, range]) -> K.Condition:
    """Return whether a contact between two links that are not objects has a force in this lane."""
    found: K.Var[K.Condition] = K.Var(False)
    for rows, residuals in coupled:
        for k, block in rows.indexed_blocks():
            number = K.minimum(*(object_number(links, objects, slot) for slot in block.jacobian.slots))
            with K.when(K.any_lane(number == len(objects))):
                found.value = found.value | ((number == len(objects)) & rows.has_normal_force(block, residuals[k]))
    return found.value

"""The Newton direction when contacts between two moving links may break the sparsity of the tree."""

import itertools
from collections.abc import Sequence

import abreast.kernel as K
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.contact_rows import ContactRows
from abreast.sim.rigid.constraints.rows import LOWER_TRIANGLE, RowValues, SymmetricSpatialMatrix
from abreast.sim.rigid.solver.problem import ConstraintProblem
from abreast.sim.rigid.solver.tiled_cholesky import SignedTile, TiledMatrix, tiles_between
from abreast.sim.rigid.tree_matrix import TreeMatrix

_MAX_UNROLLED_DOFS = 20  # Beyond this, the loops over tiles are about as fast as an unrolled factorisation.

_Span = tuple[int, int]  # the start and the end of a range in a list of tiles


def solve_with_coupled_contacts(
    problem: ConstraintProblem, residuals: Sequence[RowValues], tree_hessian: TreeMatrix, b: list[Scalar]
) -> list[Scalar]:
    """Return H⁻¹ b, where H is `tree_hessian` plus the terms of the contacts between moving links.

    In a small model, the lanes in which no such contact has a force use the faster factorisation of the tree.
    """
    coupled = [
        (rows, set_residuals)
        for rows, set_residuals in zip(problem.row_sets, residuals, strict=True)
        if isinstance(rows, ContactRows) and rows.coupled
    ]
    if not coupled:
        return tree_hessian.factor().solve(b)
    is_large = len(b) > _MAX_UNROLLED_DOFS
    solution = K.Var(b)
    needs_tiles: K.Var[K.Condition] = K.Var(is_large)
    if not is_large:
        for rows, set_residuals in coupled:
            for k, block in rows.indexed_blocks():
                needs_tiles.value = needs_tiles.value | rows.has_normal_force(block, set_residuals[k])
        with K.when(K.any_lane(K.logical_not(needs_tiles.value))):
            solution.value = tree_hessian.factor().solve(b)
    with K.when(needs_tiles.value):
        hessian = TiledMatrix(problem.links.frames, tree_hessian)
        for rows, set_residuals in coupled:
            _add_contacts(hessian, rows, set_residuals)
        solution.value = hessian.solve(b)
    return solution.value


def _add_contacts(hessian: TiledMatrix, rows: ContactRows, residuals: RowValues) -> None:
    """Add the contacts' Jᵀ D s″ J.

    Consecutive contacts between the same two links form a run. Their 6×6 terms are summed first, so that the costly
    product with the joints' axes is taken once for each run.
    """
    tiles, runs = _tiles_and_runs(rows)
    tile_table = K.Table(tiles or [(0, [0.0] * 3)])  # A table cannot be empty.
    run_of_pair = K.Table(runs)
    run_total = K.Scratch(len(LOWER_TRIANGLE), fill=0.0)
    run_has_force = K.Var(False, uniform=True)
    for k in residuals.indices():
        block = rows.blocks[k]
        is_last = k == residuals.length - 1
        with K.when(K.any_lane(rows.has_normal_force(block, residuals[k]))):
            terms = rows.hessian_terms(block, rows.cost.hessian(block, residuals[k]))
            for entry, addends in enumerate(zip(*terms, strict=True)):
                run_total[entry] = sum(addends, run_total[entry])
            run_has_force.value = True
        run, span = run_of_pair[block.jacobian.pair]
        next_run, _ = run_of_pair[rows.blocks[K.where(is_last, k, k + 1)].jacobian.pair]
        with K.when(run_has_force.value & (is_last | (next_run != run))):
            term = SymmetricSpatialMatrix([run_total[entry] for entry in range(len(run_total))])
            hessian.add_between_links(tile_table, span, block.jacobian.lever, term)
            for entry in range(len(run_total)):
                run_total[entry] = 0.0
            run_has_force.value = False


def _tiles_and_runs(rows: ContactRows) -> tuple[list[SignedTile], list[tuple[int, _Span]]]:
    """Return a list of tiles, and for each candidate pair the number of its run and its links' span in that list."""
    chains = rows.links.frames.tree.chains
    tiles: list[SignedTile] = []
    spans: dict[tuple[Sequence[int], Sequence[int]], _Span] = {}
    runs = []
    keys = [(pair.collider, (chains[pair.links[0]], chains[pair.links[1]])) for pair in rows.contacts.pairs]
    for run, ((_, two_chains), members) in enumerate(itertools.groupby(keys)):
        if two_chains not in spans:
            start = len(tiles)
            tiles += tiles_between(*two_chains)
            spans[two_chains] = start, len(tiles)
        runs += [(run, spans[two_chains]) for _ in members]
    return tiles, runs

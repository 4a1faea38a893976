"""Adds the contacts' terms to a Hessian in tiles. These are loops over only the links that have contacts."""

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar
from abreast.kernel.lang.flow import each_bit
from abreast.sim.rigid.constraints.contact_rows import ContactJacobian
from abreast.sim.rigid.constraints.rows import ContactLinks, SymmetricSpatialMatrix
from abreast.sim.rigid.solver.link_terms import ContactSets, KeyedContact, by_primary_link, link_terms
from abreast.sim.rigid.solver.tiled_cholesky import ScratchRows, TiledMatrix


class TiledTerms:
    """Adds Jᵀ T J to `hessian` for the sum T of the terms on each link, or between each two links."""

    def __init__(self, hessian: TiledMatrix, links: ContactLinks) -> None:
        self._hessian = hessian
        self._links = links
        chains = [*(set(links.frames.tree.chains[link]) for link in links.slots), set()]
        self._world = len(links.slots)  # the slot after the links', whose chain is empty
        self._moves = K.Table(float(dof in chain) for chain in chains for dof in range(3 * hessian.size))
        # For each two slots, there is a bit for each tile in which their chains differ.
        self._tiles = K.Table(sum(1 << tile for tile in {dof // 3 for dof in a ^ b}) for a in chains for b in chains)

    def add(self, sets: ContactSets) -> None:
        bits = len(self._links.slots).bit_length()

        def by_both_links(jacobian: ContactJacobian) -> KeyedContact:
            primary, other = jacobian.slots
            return primary * (1 << bits) + other, jacobian.point, jacobian.lever

        for rows, residuals in sets:
            if rows.coupled:
                for key, lever, term in link_terms(rows, residuals, by_both_links):
                    self._add_term(key & (1 << bits) - 1, key >> bits, lever, term)
            else:
                for slot, _, term in link_terms(rows, residuals, by_primary_link):
                    self._add_term(self._world, slot, Vec3(), term)

    def _add_term(self, first: Integer, second: Integer, lever: Vec3, term: SymmetricSpatialMatrix) -> None:
        """Add Jᵀ × term × J, where J gives a second link's motion relative to a first, about the second's origin.

        Args:
            first, second: the links' slots, which are uniform.
            lever: the vector from the first link's origin to the second's.
        """
        hessian = self._hessian
        axes = self._links.axes
        width = 3 * hessian.size
        tiles = self._tiles[first * (self._world + 1) + second]
        columns_by_tile = ScratchRows(hessian.size, 18)
        for tile in each_bit(tiles):
            columns: list[Spatial] = []
            for dof in (3 * tile + k for k in range(3)):
                moves_first: Scalar = 0.0 if first is self._world else self._moves[first * width + dof]
                axis = axes[K.minimum(dof, len(axes) - 1)]
                # The first link's axes are about its own origin, so only they are shifted by the lever.
                shifted = Spatial(axis.angular, axis.at(lever * moves_first))
                columns.append(shifted * (self._moves[second * width + dof] - moves_first))
            columns_by_tile[tile] = [entry for column in columns for entry in column.flat]
            wrenches = [term.apply(column).flat for column in columns]
            for other, address in hessian.row_tiles(tile, tiles):
                entries = columns_by_tile[other]
                hessian.add_products(address, wrenches, [entries[:6], entries[6:12], entries[12:]])

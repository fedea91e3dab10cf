"""The points at which a master problem bounds one worst case, and how they are chosen."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.compiler.epigraphs import Epigraph, EpigraphCompiler
from measurecvx.formulations.robust.settings import CUTS
from measurecvx.kernels.losses.kernel import INFINITE_LOSS, LossKernel
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.column_pool import ColumnPool, select_tightest
from measurecvx.solver.geometry import embed_points, interpolate_points
from measurecvx.solver.pricing.oracle import PricingResult
from measurecvx.solver.program import Iterate
from measurecvx.solver.scale.columns import pull_toward_core
from measurecvx.solver.support_reduction.merging import merge_duplicate_atoms


class Cuts:
    """A `pool` of a block's points, with the loss compiled at each. The initial ones bound the master, and stay."""

    def __init__(self, block: Block, kernel: LossKernel, decisions: Sequence[cp.Variable], initial: Atoms) -> None:
        self.block = block
        self.kernel = kernel
        self._compile_losses = EpigraphCompiler(kernel.loss, decisions)
        self.pool = ColumnPool.from_atoms(initial[:0])
        self.losses: list[Epigraph] = []
        self._round_number = 0
        self.capacity = CUTS.capacity
        self._permanent_count = self.add_atoms(initial)

    def reduce_capacity(self) -> None:
        """Keep fewer cuts from now on, after the master has missed its accuracy."""
        self.capacity = CUTS.reduced_capacity

    def build_epigraphs(self, atoms: Atoms) -> list[Epigraph]:
        points, indices = np.unique(atoms.points, axis=0, return_inverse=True)
        epigraphs = self._compile_losses(points)
        return [epigraphs[index] for index in indices.ravel()]

    def add_atoms(self, atoms: Atoms) -> int:
        """Add `atoms` to the pool, and return how many were new."""
        pool = self.pool.add_atoms(atoms)
        new_atoms = pool.atoms[len(self.pool) :]
        self.losses = self.losses + self.build_epigraphs(new_atoms)
        self.pool = pool
        return len(new_atoms)

    def recompute_columns(self) -> None:
        """Evaluate the kernels on the pool again, after they have been corrected."""
        atoms = self.pool.atoms
        self.pool = ColumnPool(self.block.make_atoms(atoms.points, atoms.members), self.pool.last_active)

    def add_cuts(self, measure: Iterate, w: Array, result: PricingResult, precision: float) -> int:
        """Add the maxima of `result`, and a bracket around the atom nearest to each. Return how many points are new."""
        from scipy.spatial import cKDTree

        block = self.block
        domain = block.domain
        support = measure.atoms[0]
        if result.upper_bounds.max() > INFINITE_LOSS / 2:
            return self.add_atoms(self._find_domain_cuts(result.points))
        self._prune_pool(measure)
        max_count = max(2 * measure.atom_count, 32)
        cuts = self._select_violating(
            result.points, result.members, result.violations - precision, CUTS.cell_count, max_count
        )
        cuts = self._pull_toward_core(cuts, support, w, precision)
        if not domain.freedom or not len(cuts):
            return self.add_atoms(cuts)
        centres = merge_duplicate_atoms(measure, 10 * precision, np.inf).atoms[0]
        tree = cKDTree(embed_points(domain, centres.points, centres.members))
        distances, nearest = tree.query(embed_points(domain, cuts.points, cuts.members))
        is_same_member = distances < 2 * domain.dim
        nearest_centres = centres[nearest[is_same_member]]
        maxima = cuts.points[is_same_member]
        for fraction in (CUTS.bracket_fraction, -CUTS.bracket_fraction) if len(maxima) else ():
            points = interpolate_points(domain, nearest_centres.points, maxima, fraction)
            cuts += block.make_atoms(points, nearest_centres.members)
        if len(block.family) == 1:
            # Far from the optimum there are few maxima, but much of the grid exceeds the threshold.
            grid = block.scan.points
            violations = block.evaluate_grid_certificate(w)[0] - block.compute_thresholds(support, w)[0] - precision
            members = np.zeros(len(grid), dtype=np.intp)
            grid_cuts = self._select_violating(grid, members, violations, CUTS.grid_cell_count, 4 * block.size)
            cuts += self._pull_toward_core(grid_cuts, support, w, precision)
        return self.add_atoms(cuts + centres)

    def _pull_toward_core(self, atoms: Atoms, support: Atoms, w: Array, precision: float) -> Atoms:
        """`atoms`, with those far out on a wide domain replaced by nearer ones that cut almost as deep."""
        points = pull_toward_core(self.block, atoms.points, atoms.members, support, w, precision)
        return atoms if points is atoms.points else self.block.make_atoms(points, atoms.members)

    def _select_violating(
        self, points: Array, members: Indices, violations: Array, cell_count: int, max_count: int
    ) -> Atoms:
        """Up to `max_count` of the `points` with positive `violations`: the greatest in each cell of a lattice."""
        indices = np.flatnonzero(violations > 0)
        indices = indices[np.argsort(-violations[indices], kind="stable")]
        if self.block.domain.freedom:
            cells = np.round(embed_points(self.block.domain, points[indices], members[indices]) * cell_count)
            indices = indices[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        return self.block.make_atoms(points[indices[:max_count]], members[indices[:max_count]])

    def _find_domain_cuts(self, points: Array) -> Atoms:
        """Those of `points` and the grid's at which the present decisions lie outside the loss's domain."""
        points = np.vstack([self.block.scan.points, points])
        points = points[self.kernel.evaluate(points)[:, 0] == INFINITE_LOSS]
        if not len(points):
            return self.pool.atoms[:0]
        indices = np.linspace(0, len(points) - 1, CUTS.max_domain_cuts).astype(int)
        return self.block.make_atoms(points[np.unique(np.r_[indices, points.argmin(axis=0), points.argmax(axis=0)])])

    def _prune_pool(self, measure: Iterate) -> None:
        """Keep the initial points, those that were recently active, and those of least slack."""
        from scipy.spatial import cKDTree

        block = self.block
        atoms = self.pool.atoms
        support = measure.atoms[0]
        tree = cKDTree(embed_points(block.domain, atoms.points, atoms.members))
        self._round_number += 1
        active = tree.query(embed_points(block.domain, support.points, support.members))[1]
        self.pool = self.pool.mark_active(active, self._round_number)
        capacity = int(np.dot(self.capacity, (1, block.size, measure.atom_count)))
        if len(atoms) <= self._permanent_count + capacity:
            return
        w = measure.w[: block.size]
        slacks = block.compute_thresholds(support, w)[atoms.members]
        slacks -= block.evaluate_certificate(atoms.points, atoms.members, w)
        recent_count = min(np.count_nonzero(self.pool.last_active), capacity // 2)
        slacks[np.argsort(-self.pool.last_active, kind="stable")[:recent_count]] = -np.inf
        slacks[: self._permanent_count] = -np.inf
        indices = np.sort(select_tightest(slacks, self._permanent_count + capacity))
        self.pool = self.pool.select_columns(indices)
        self.losses = [self.losses[index] for index in indices]

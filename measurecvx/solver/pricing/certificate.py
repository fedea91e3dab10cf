"""The objective of one pricing problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.pricing.separable_stencils import compute_separable_changes, may_be_separable
from measurecvx.solver.pricing.settings import ORACLE
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.sparse_stencils import may_be_sparse, select_rows

type Starts = tuple[Array, Indices]
"""Points (n, dim) from which to maximize, and the member (n,) of each."""


@dataclass
class Certificate:
    """⟨w, F(β)⟩ for each member of `block`, at a measure with these `atoms`. It counts the work of its evaluations."""

    block: Block
    atoms: Atoms
    w: Array
    tolerance: float = 0.0
    """The absolute error to which maxima are sought."""
    operation_count: float = 0.0

    @cached_property
    def thresholds(self) -> Array:
        """(members,) the value that the certificate nowhere exceeds if the atoms are optimal."""
        return self.block.compute_thresholds(self.atoms, self.w)

    @cached_property
    def atom_values(self) -> Array:
        return self.atoms.columns @ self.w

    @cached_property
    def grid_values(self) -> Array:
        """(members, n) on the scan, to about six digits."""
        return self.block.evaluate_grid_certificate(self.w)

    def evaluate(self, points: Array, members: Indices | int = 0) -> Array:
        """The values (n,) at `points` (n, dim), for one member or for the member of each point."""
        if not len(points):
            return np.empty(0)
        self._count(len(points))
        return self.block.evaluate_certificate(points, np.broadcast_to(members, len(points)), self.w)

    def is_violated_at(self, points: Array) -> bool:
        """Whether the first member exceeds its threshold at one of `points` (n, dim), by too much for a closed gap."""
        return bool((self.evaluate(points) > self.thresholds[0] + self.tolerance / TOLERANCES.pricing_fraction).any())

    def evaluate_stencils(
        self, points: Array, members: Indices, min_fraction: float, is_adaptive: bool = False
    ) -> Array:
        """The values (n, s) on stencils (n, s, dim), exact at their first points, which are the centres.

        At the others, a row with less than `min_fraction` of the centre's value may be taken as constant. If
        `is_adaptive`, that fraction grows with the centre's distance from the threshold.
        """
        block = self.block
        count, stencil_size, dim = points.shape
        if not (may_be_sparse(block, count * stencil_size) or may_be_separable(block, count * stencil_size)):
            return self.evaluate(points.reshape(-1, dim), members.repeat(stencil_size)).reshape(count, -1)
        values = np.empty((count, stencil_size))
        for batch in iterate_slices(count, BATCH_ENTRY_COUNT // block.size):
            columns = self.compute_columns(points[batch, 0])
            values[batch] = (columns @ self.w)[:, None]
            fractions = self._compute_row_fractions(columns, values[batch, 0]) if is_adaptive else 0.0
            values[batch, 1:] += self.compute_changes(columns, points[batch], np.maximum(fractions, min_fraction))
        return values

    def _compute_row_fractions(self, columns: Array, values: Array) -> Array:
        """The fractions (n, 1) below which a row is small beside the distance of `values` from the threshold.

        The more rows contribute, the more are omitted, so a fraction is divided by their effective number.
        """
        terms = np.abs(columns * self.w)
        totals = terms.sum(axis=1) + 1e-300
        terms /= totals[:, None]
        distances = np.abs(self.thresholds[0] - values) / totals
        fractions = np.minimum(ORACLE.adaptive_fraction_factor * distances, ORACLE.max_row_fraction)
        return (fractions * np.vecdot(terms, terms))[:, None]

    def compute_changes(self, columns: Array, stencils: Array, min_fraction: Any) -> Array:
        """The first member's changes (n, s − 1) on `stencils` (n, s, dim), whose first points have these `columns`."""
        block = self.block
        points = stencils[:, 1:]
        count, stencil_size, dim = points.shape
        changes = None
        if may_be_separable(block, count * stencil_size):
            changes = compute_separable_changes(block, stencils, columns, self.w, self.tolerance)
        if changes is None and may_be_sparse(block, count * stencil_size):
            sparse = select_rows(block, points, columns, np.abs(self.w), min_fraction)
            changes = sparse.compute_changes(self.w) if sparse else None
        if changes is None:
            return self.evaluate(points.reshape(-1, dim)).reshape(count, -1) - (columns @ self.w)[:, None]
        # A proof's budget is a multiple of this count. Proofs need whole columns, so the saving does not reduce it.
        self._count(count * stencil_size)
        return changes

    def compute_nearby_columns(self, columns: Array, points: Array, min_fraction: float) -> Array:
        """The kernels (n, s, size) at `points` (n, s, dim), which lie around centres with these `columns`.

        A row with less than `min_fraction` of a centre's value may keep the value that it has there.
        """
        count, point_count, _ = points.shape
        is_long = self.block.size >= ORACLE.min_screened_rows and may_be_sparse(self.block, count * point_count)
        if not (is_long and (sparse := select_rows(self.block, points, columns, np.abs(self.w), min_fraction))):
            return self.compute_columns(points)
        self._count(count * point_count)
        centres, rows, values = sparse.compute_entries()
        nearby_columns = columns[:, None].repeat(point_count, axis=1)
        nearby_columns[centres, :, rows] = values
        return nearby_columns

    def evaluate_members(self, points: Array) -> Array:
        """The values (members, n) at `points` (n, dim)."""
        self._count(len(points))
        return self.block.evaluate_member_certificates(points, self.w)

    def compute_columns(self, points: Array, member: int = 0) -> Array:
        """The kernels (..., size) at `points` (..., dim)."""
        flat = points.reshape(-1, points.shape[-1])
        self._count(len(flat))
        return self.block.compute_columns(flat, np.full(len(flat), member)).reshape(*points.shape[:-1], self.block.size)

    def _count(self, point_count: int) -> None:
        self.operation_count += ORACLE.call_operations + point_count * self.block.operation_count


def assign_member(points: Array, member: int = 0) -> Starts:
    return points, np.full(len(points), member)

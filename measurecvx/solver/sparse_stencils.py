"""Evaluating a stencil only in the rows that matter at its centre.

Near one point, few subjects of a likelihood contribute to the certificate. The centre's column is always exact, so
omitting the other rows perturbs only the derivatives. A relative error ε in those costs about ε² in a maximum.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.solver.block import MAX_LOG_EXCESS, Block


@dataclass(frozen=True)
class SparseStencilSettings:
    min_operation_count: float = 2**19
    """For the full columns of all the stencils. Less takes no longer than selecting the rows."""
    min_row_count: int = 8
    pair_overhead: float = 25.0
    """The operations to gather the point of one (point, row) pair and to scatter its value."""
    max_cost_ratio: float = 0.8
    """The pairs are used if they cost at most this fraction of the full columns."""
    batch_pair_count: int = 2**16
    """Their points stay in the processor's cache."""


SETTINGS = SparseStencilSettings()


@dataclass(frozen=True)
class SparseStencils:
    """The stencils `points` (n, s, dim) around centres with the exact `columns` (n, size)."""

    block: Block
    points: Array
    columns: Array
    is_used: Array
    """(n, size) whether a row is evaluated on a stencil. Otherwise it keeps the centre's value."""

    def compute_entries(self) -> tuple[Indices, Indices, Array]:
        """The centres and rows (k,) of the entries that are evaluated, and their values (k, s) on the stencils."""
        centres, rows, values = map(np.concatenate, zip(*self._evaluate_pairs()))
        return centres, rows, values

    def compute_changes(self, w: Array) -> Array:
        """Compute the change (n, s) of ⟨w, F⟩ from each centre."""
        count, stencil_size, _ = self.points.shape
        changes = np.zeros(count * stencil_size)
        for centres, rows, values in self._evaluate_pairs():
            terms = (values - self.columns[centres, rows, None]) * w[rows, None]
            targets = centres[:, None] * stencil_size + np.arange(stencil_size)
            changes += np.bincount(targets.ravel(), terms.ravel(), len(changes))
        return changes.reshape(count, stencil_size)

    def _evaluate_pairs(self) -> Iterator[tuple[Indices, Indices, Array]]:
        """Yield batches of centres and rows (k,), with the values (k, s) of each row on its centre's stencil."""
        block = self.block
        count, stencil_size, dim = self.points.shape
        for index, (part, span) in enumerate(zip(block.parts, block.part_slices)):
            if not _has_cheap_rows(block, index):
                values = block.evaluate_part(index, self.points.reshape(-1, dim)).reshape(count, stencil_size, -1)
                centres, rows = np.indices((count, part.kernel.size)).reshape(2, -1)
                yield centres, span.start + rows, values.mT.reshape(-1, stencil_size)
                continue
            all_rows, all_centres = np.nonzero(self.is_used[:, span].T)
            for batch in iterate_slices(len(all_rows), SETTINGS.batch_pair_count // stencil_size):
                centres = all_centres[batch]
                rows = all_rows[batch]
                logs = part.kernel.evaluate_rows(self.points[centres].reshape(-1, dim), rows.repeat(stencil_size))
                logs = logs.reshape(-1, stencil_size) - block.scan.shifts[index][rows, None]
                yield centres, span.start + rows, np.exp(np.minimum(logs, MAX_LOG_EXCESS, out=logs), out=logs)


def may_be_sparse(block: Block, point_count: int) -> bool:
    """Whether stencils of `point_count` points in all could be cheaper by pairs."""
    family = block.family
    if len(family) > 1 or family.signs is not None or family.cost is not None:
        return False
    is_costly = point_count * block.operation_count >= SETTINGS.min_operation_count
    return is_costly and any(_has_cheap_rows(block, index) for index in range(len(block.parts)))


def select_rows(
    block: Block, points: Array, columns: Array, row_weights: Array, min_fraction: float
) -> SparseStencils | None:
    """Keep the rows with more than `min_fraction` of their weighted column, or return None if that saves too little."""
    terms = np.abs(columns) * row_weights
    is_used = terms > min_fraction * terms.sum(axis=1, keepdims=True)
    cost = 0.0
    for index, (part, span) in enumerate(zip(block.parts, block.part_slices)):
        if _has_cheap_rows(block, index):
            cost += np.count_nonzero(is_used[:, span]) * (part.kernel.row_operation_count + SETTINGS.pair_overhead)
        else:
            cost += len(columns) * (part.kernel.operation_count + part.kernel.size * SETTINGS.pair_overhead)
    is_cheaper = 0 < cost <= SETTINGS.max_cost_ratio * len(columns) * block.operation_count
    return SparseStencils(block, points, columns, is_used) if is_cheaper else None


def _has_cheap_rows(block: Block, index: int) -> bool:
    kernel = block.parts[index].kernel
    is_long = block.parts[index].log and kernel.size >= SETTINGS.min_row_count
    return is_long and 2 * kernel.row_operation_count < kernel.operation_count

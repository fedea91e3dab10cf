"""The maximum of each likelihood row in each cell between its own breakpoints.

A row with a lag time has a local maximum between each two of its sampling times, and a censored row is positive in one
cell only. The rows do not depend on the multipliers, so these maxima are found once.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Box, unit_cube
from measurecvx.solver.geometry import find_distinct_rows
from measurecvx.solver.pricing.grid.settings import REFINEMENT
from measurecvx.solver.pricing.grid.table import ValueTable, subsample
from measurecvx.solver.pricing.local.length_scale import LengthScale
from measurecvx.solver.pricing.local.newton import StoppingCriteria, run_newton
from measurecvx.solver.pricing.partition.box import build_cell_chart, list_cell_ends
from measurecvx.solver.pricing.partition.partition import Partition
from measurecvx.solver.pricing.settings import get_heuristics


@dataclass(frozen=True)
class CellMaxima:
    """Local maxima `points` (n, dim) of single rows, within cells with corners `lower` and `upper`."""

    points: Array
    lower: Array
    upper: Array


def maximize_rows_in_cells(table: ValueTable, index: int, partition: Partition, cell_width: float) -> CellMaxima | None:
    """The maxima for likelihood part `index`. None unless it has breakpoints in a box of several dimensions."""
    box = table.domain
    if not isinstance(box, Box) or box.freedom < 2:
        return None
    stencil_size = (box.freedom + 1) * (box.freedom + 2) // 2
    evaluations_per_cell = 2 * REFINEMENT.cell_sample_count + 10 * stencil_size
    max_cells = int(REFINEMENT.max_cell_operations / (evaluations_per_cell * table.parts[index].kernel.operation_count))
    rows, lower, upper = _list_row_cells(table, index, partition, max(max_cells, 256))
    if not len(rows):
        return None
    starts, cells = _select_starts(table, index, rows, lower, upper)
    if not len(cells):
        return None

    def maximize(starts: Array, cells: Indices) -> tuple[Array, Array, Indices]:
        maxima = run_newton(
            lambda points, indices: table.evaluate_log_rows(index, points, rows[cells[indices]]),
            starts,
            LengthScale(box, cell_width),
            lambda points, indices: build_cell_chart(box, points, lower[cells[indices]], upper[cells[indices]]),
            StoppingCriteria(REFINEMENT.log_tolerance, 1e-12),
        )
        return maxima.points, maxima.values, cells

    def rank_maxima(values: Array, cells: Indices, max_deficit: float) -> Indices:
        """The indices of the maxima within `max_deficit` of their row's best, by decreasing value."""
        row_maxima = np.full(rows.max() + 1, -np.inf)
        np.maximum.at(row_maxima, rows[cells], values)
        order = np.argsort(-values, kind="stable")
        return order[values[order] >= row_maxima[rows[cells[order]]] - max_deficit]

    points, values, cells = maxima = maximize(starts, cells)
    if get_heuristics().cell_restarts:
        high = rank_maxima(values, cells, REFINEMENT.max_restart_deficit)
        best = high[np.unique(cells[high], return_index=True)[1]]
        restarts, sources = _move_across_cells(box, points[best], lower[cells[best]], upper[cells[best]])
        sources = best[sources]
        if len(sources):
            nearby = points[sources] + REFINEMENT.level_test_step * (restarts - points[sources])
            decreases = values[sources] - table.evaluate_log_rows(index, nearby, rows[cells[sources]])
            if (is_level := decreases < REFINEMENT.max_level_decrease).any():
                restarted = maximize(restarts[is_level], cells[sources[is_level]])
                points, values, cells = map(np.concatenate, zip(maxima, restarted))
    order = rank_maxima(values, cells, REFINEMENT.max_cell_deficit)
    order = order[find_distinct_rows(np.c_[box.to_unit(points), cells][order], cell_width / 4)]
    return CellMaxima(points[order], lower[cells[order]], upper[cells[order]])


def _move_across_cells(box: Box, points: Array, lower: Array, upper: Array) -> tuple[Array, Indices]:
    """Each of `points` (n, dim) with one coordinate moved near the far end of its cell, and the index of its source.

    A row is level wherever a rate is too fast for its samples to show, so Newton's method stops anywhere on that
    plateau. A higher maximum may lie at its other end.
    """
    sources, axes = np.nonzero(lower < upper)
    first, last, fractions = (box.to_unit(array)[sources] for array in (lower, upper, points))
    offsets = REFINEMENT.restart_offset * (last - first)
    far_points = box.from_unit(np.where(2 * fractions > first + last, first + offsets, last - offsets))
    moved = np.where(np.eye(box.dim, dtype=bool)[axes], far_points, points[sources])
    return moved.clip(lower[sources], upper[sources]), sources


def _list_row_cells(
    table: ValueTable, index: int, partition: Partition, max_count: int
) -> tuple[Indices, Array, Array]:
    """The row and the two corners (n, dim) of about `max_count` cells, first those of the rows that are zero so far."""
    box = table.domain
    breakpoints = [partition.list_breakpoints(index, axis) for axis in range(box.dim)]
    rows = [np.arange(0)]
    corners = [np.empty((0, 2, box.dim))]
    if any(len(pairs) for pairs, _, _ in breakpoints):
        dependence = partition.get_switching_functions(index).rows
        by_row = [dependence[functions].T.tocsr() for _, _, functions in breakpoints]
        breakpoint_counts: Any = sum(np.diff(matrix.indptr) for matrix in by_row)
        affected = np.flatnonzero(breakpoint_counts)
        # A row with one cell comes last. If all its samples follow the lag time, it is level along a ridge.
        unaffected = subsample(np.flatnonzero(breakpoint_counts == 0), len(affected))
        is_zero = table.get_row_maxima(index)[affected] <= 0
        # The cells of a row that is zero on the grid cost little, since no start in most of them is finite.
        for row in np.r_[affected[is_zero], subsample(affected[~is_zero], max_count // 2), unaffected]:
            ends = [
                list_cell_ends(pairs[matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]], low, high)
                for (pairs, _, _), matrix, low, high in zip(breakpoints, by_row, box.lower, box.upper)
            ]
            counts = np.array(list(map(len, ends)))
            if math.prod(counts.tolist()) <= REFINEMENT.max_cells_per_row:
                cells = np.indices(counts.tolist()).reshape(box.dim, -1)
            else:
                cells = (unit_cube.generate_points(REFINEMENT.max_cells_per_row, box.dim) * counts).astype(np.intp).T
            corners.append(np.array([axis_ends[indices] for axis_ends, indices in zip(ends, cells)]).transpose(1, 2, 0))
            rows.append(np.full(cells.shape[1], row))
            if sum(map(len, rows)) > max_count and table.get_row_maxima(index)[row] > 0:
                break
    return np.concatenate(rows), np.vstack(corners)[:, 0], np.vstack(corners)[:, 1]


def _select_starts(table: ValueTable, index: int, rows: Indices, lower: Array, upper: Array) -> tuple[Array, Indices]:
    """Up to two starts (n, dim) in each cell at which its row is positive, and the cell of each.

    One is the best of some quasi-random points. The other is the best of the row's best grid points, with the
    coordinates that lie outside the cell taken from those quasi-random points.
    """
    box = table.domain
    count = min(REFINEMENT.cell_sample_count, len(table.points))
    first = box.to_unit(lower)[:, None]
    last = box.to_unit(upper)[:, None]
    samples = box.from_unit((first + unit_cube.generate_points(count, box.dim) * (last - first)).reshape(-1, box.dim))
    samples = samples.reshape(len(rows), count, box.dim).clip(lower[:, None], upper[:, None])
    # Most cells of a censored row are zero throughout, which three points show.
    test_values = table.evaluate_log_rows(index, samples[:, :3].reshape(-1, box.dim), rows.repeat(min(count, 3)))
    cells = np.flatnonzero(test_values.reshape(len(rows), -1).max(axis=1) > -np.inf)
    if not cells.size:
        return lower[:0], cells
    distinct_rows, inverse = np.unique(rows[cells], return_inverse=True)
    best_points = table.points[np.argpartition(-table.get_rows(index, distinct_rows), count - 1)[inverse, :count]]
    is_inside = (best_points >= lower[cells, None]) & (best_points <= upper[cells, None])
    candidates = np.vstack([samples[cells], np.where(is_inside, best_points, samples[cells])])
    cells = np.tile(cells, 2)
    values = table.evaluate_log_rows(index, candidates.reshape(-1, box.dim), rows[cells].repeat(count))
    values = values.reshape(len(cells), count)
    is_positive = values.max(axis=1) > -np.inf
    return candidates[np.arange(len(cells)), values.argmax(axis=1)][is_positive], cells[is_positive]

"""Compression of many rows to a few weighted ones, by moment matching within cells.

The log-likelihood of a row under any mixture, and its term in the certificate, are smooth functions of the row's data.
So within a small cell of the data they are polynomials, nearly to rounding. By Carathéodory's theorem, as many rows as
there are monomials can be given positive weights that reproduce the sum of every such polynomial over the cell.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.kernels import check_deadline
from measurecvx.kernels.likelihoods.settings import COMPRESSION


def find_distinct_columns(table: Array) -> tuple[Indices, Indices]:
    """Return the index of one of each set of equal columns of `table` (c, m), and each column's index among those."""
    order = np.argsort(table[0]) if len(table) == 1 else np.lexsort(table)
    ordered = table[:, order]
    is_first = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    inverse = np.empty(len(order), dtype=np.intp)
    inverse[order] = np.cumsum(is_first) - 1
    return order[is_first], inverse


def compress_rows(assign_cells: Callable[[], tuple[list[Array], list[Array]]], weights: Array) -> tuple[Indices, Array]:
    """Return the rows to keep, and the weights with which they replace all rows with `weights` (m,).

    `assign_cells()` gives the integer keys of the rows' cells, and the rows' coordinates.
    """
    used = np.flatnonzero(weights)
    if len(used) < COMPRESSION.min_row_count:
        return used, weights[used]
    selection = slice(None) if len(used) == len(weights) else used
    keys, coordinates = ([array[selection] for array in arrays if len(array) > 1] for arrays in assign_cells())
    cell_indices = _combine_keys(keys, len(used))
    order = np.argsort(cell_indices, kind="stable")
    rows = used[order]
    table = np.array([coordinate[order] for coordinate in coordinates])
    new_weights = weights[rows]
    ends = np.cumsum(np.bincount(cell_indices))
    starts = np.append(0, ends[:-1])
    for start, end in np.column_stack([starts, ends])[ends - starts > 2 * COMPRESSION.degrees[1]]:
        check_deadline()
        new_weights[start:end] = _compress_cell(table[:, start:end], new_weights[start:end])
    kept = np.flatnonzero(new_weights)
    return rows[kept], new_weights[kept]


def _combine_keys(keys: list[Array], row_count: int) -> Array:
    """Give each combination of `keys` a small integer. NumPy sorts 16-bit integers in linear time."""
    indices = np.zeros(row_count)
    for key in keys:
        min_key = key.min()
        indices *= key.max() - min_key + 1
        indices += key - min_key
    return indices.astype(np.uint16) if indices.max() < 2**16 else find_distinct_columns(np.array(keys))[1]


def _compress_cell(table: Array, weights: Array) -> Array:
    """Compute sparse weights (n,) with the same moments as `weights`, for rows whose coordinates are `table` (c, n)."""
    lower = table.min(axis=1, keepdims=True)
    upper = table.max(axis=1, keepdims=True)
    is_varying = (lower < upper)[:, 0]
    dim = is_varying.sum()
    if dim >= len(COMPRESSION.degrees) or len(weights) < 1.5 * len(_list_exponents(dim)):
        return weights
    scaled = (table[is_varying] - lower[is_varying]) * (2 / (upper - lower)[is_varying]) - 1
    rows = np.arange(len(weights))
    while True:
        blocks = [rows[block] for block in iterate_slices(len(rows), COMPRESSION.block_row_count)]
        reduced = [_recombine_columns(_evaluate_chebyshev_basis(scaled[:, block]), weights[block]) for block in blocks]
        rows = np.concatenate([block[kept] for block, (kept, _) in zip(blocks, reduced)])
        weights = np.zeros(len(weights))
        weights[rows] = np.concatenate([block_weights for _, block_weights in reduced])
        if len(blocks) == 1:
            return weights


def _recombine_columns(basis: Array, weights: Array) -> tuple[Indices, Array]:
    """Select at most p columns of `basis` (p, n), with positive weights that give the same sum as `weights` (n,).

    Each step sums the columns in groups, and keeps the groups to which nonnegative least squares gives a weight. This
    is the recombination of Litterer and Lyons.
    """
    from scipy.optimize import nnls

    rows = np.arange(len(weights))
    basis *= weights
    while len(rows) > len(basis):
        group_count = min(max(COMPRESSION.groups_per_monomial * len(basis), COMPRESSION.min_group_count), len(rows))
        edges = np.arange(group_count + 1) * len(rows) // group_count
        sums = np.add.reduceat(basis, edges[:-1], axis=1)
        group_weights = nnls(sums / sums[0], sums.sum(axis=1), maxiter=50 * group_count)[0]
        factors = (group_weights / sums[0]).repeat(edges[1:] - edges[:-1])
        kept = factors.nonzero()[0]
        rows = rows[kept]
        basis = basis[:, kept] * factors[kept]
    return rows, basis[0]


@functools.cache
def _list_exponents(dim: int) -> Array:
    """List the exponents (p, dim) of the monomials in `dim` coordinates."""
    degree = COMPRESSION.degrees[dim]
    return np.array([powers for powers in itertools.product(range(degree + 1), repeat=dim) if sum(powers) <= degree])


def _evaluate_chebyshev_basis(points: Array) -> Array:
    """Evaluate products of Chebyshev polynomials (p, n), the constant first, at `points` (c, n) of [−1, 1]ᶜ."""
    dim, point_count = points.shape
    if not dim:
        return np.ones((1, point_count))
    factors = np.polynomial.chebyshev.chebvander(points, COMPRESSION.degrees[dim]).transpose(0, 2, 1)
    if dim == 1:
        return factors[0]
    return functools.reduce(np.multiply, (factor[powers] for factor, powers in zip(factors, _list_exponents(dim).T)))

"""Remove the variables that sparse equations define, and recover the multipliers of those equations afterwards."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.compiler.settings import REDUCTION


@dataclass(frozen=True)
class Elimination:
    """The solutions of `equations` (q, 1) = 0 are (q, 1) = `expand` (r, 1), for the r with `remaining` (r, 1) = 0.

    r holds the entries `columns` of q, and `remaining` stands for the `rows` of the equations.
    """

    equations: sp.csr_array
    expand: sp.csr_array
    remaining: sp.csr_array
    rows: Indices
    columns: Indices
    pivots: tuple[Indices, Indices]

    def recover_multipliers(self, remaining_multipliers: Array, gradient: Array) -> Array:
        """ξ with equationsᵀ ξ = `gradient` in the removed entries of q, given the multipliers of the remaining rows."""
        from scipy.sparse.linalg import spsolve

        multipliers = np.zeros(self.equations.shape[0])
        (rows, columns) = self.pivots
        multipliers[self.rows] = remaining_multipliers
        if len(rows):
            multipliers[rows] = spsolve(
                self.equations[rows][:, columns].T, (gradient - (multipliers @ self.equations)[:-1])[columns]
            )
        return multipliers


def multiply_sparse(left: sp.csr_array, right: sp.csr_array) -> sp.csr_array:
    """left @ right, without the entries that cancel."""
    result = sp.csr_array(left @ right)
    result = sp.csr_array(result.multiply(abs(result) > REDUCTION.cancellation_tolerance * (abs(left) @ abs(right))))
    result.eliminate_zeros()
    return result


def eliminate(equations: sp.csr_array, ranks: Indices) -> Elimination:
    """Eliminate entries of q, those of the lowest rank first and none of rank zero. The last column is the constant.

    A pivot is a row or column singleton, so that elimination causes no fill-in.
    """
    left = sp.csr_array(equations)
    expand = sp.eye_array(equations.shape[1], format="csr")
    left.eliminate_zeros()
    rows = np.arange(left.shape[0])
    columns = np.arange(left.shape[1])
    pivots = [(rows[:0], columns[:0])]
    ranks = np.r_[ranks, 0]
    for _ in range(REDUCTION.max_elimination_passes):
        i, j, values = _select_pivots(left, ranks[columns])
        if not len(i):
            break
        others = np.delete(np.arange(len(rows)), i)
        kept = np.delete(np.arange(len(columns)), j)
        identity = sp.eye_array(len(columns), format="csc")
        step = sp.csr_array(identity[:, kept] - identity[:, j] @ sp.diags_array(1 / values) @ left[i][:, kept])
        pivots.append((rows[i], columns[j]))
        left = multiply_sparse(left[others], step)
        expand = multiply_sparse(expand, step)
        rows = rows[others]
        columns = columns[kept]
    nonzero_rows = np.flatnonzero(np.diff(left.indptr))
    pivot_rows, pivot_columns = (np.concatenate(part) for part in zip(*pivots))
    return Elimination(
        equations, expand, left[nonzero_rows], rows[nonzero_rows], columns[:-1], (pivot_rows, pivot_columns)
    )


def _select_pivots(matrix: sp.csr_array, ranks: Indices) -> tuple[Indices, Indices, Array]:
    """Rows, columns and values of pivots of which no row holds another's column."""
    entries = matrix.tocoo()
    is_eligible = ranks[entries.col] > 0
    i = entries.row[is_eligible]
    j = entries.col[is_eligible]
    values = entries.data[is_eligible]
    is_singleton = np.bincount(i)[i] == 1
    if not is_singleton.any():
        is_singleton = np.bincount(j)[j] == 1
        is_singleton &= ranks[j] == ranks[j[is_singleton]].min(initial=ranks.max())
    i = i[is_singleton]
    j = j[is_singleton]
    values = values[is_singleton]
    order = np.lexsort((-np.abs(values), np.diff(matrix.indptr)[i], ranks[j]))
    for index in (j, i):
        order = order[np.sort(np.unique(index[order], return_index=True)[1])]
    return i[order], j[order], values[order]

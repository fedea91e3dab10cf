"""The Newton system of the dense interior-point method."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dsyrk, dtrsm
from scipy.linalg.lapack import dpotrs, dtpqrt

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.linear_algebra import factor_cholesky, rank_within_groups
from measurecvx.solver.conic.backends.nesterov_todd import NesterovToddScaling


@dataclass(frozen=True)
class NormalEquationSettings:
    ridges: tuple[float, ...] = (1e-15, 1e-13, 1e-11, 1e-9)
    """Relative to the diagonal. The first that gives a Cholesky factor is used."""
    max_block_size: int = 12
    """If the bounds couple no more variables than this, as an atom's weight and moves, each block is factored alone."""
    qr_block_size: int = 32
    """Of LAPACK's blocked QR factorization."""


SETTINGS = NormalEquationSettings()


class NormalEquations:
    """Solves H x + Aᵀ y = r and A x = e, where H = P + Gᵀ TᵀT G for a scaling T.

    G is `sparse_rows`, which are nonnegative, followed by `dense_rows`.
    """

    def __init__(self, P: sp.csr_array, A: Array, sparse_rows: sp.csr_array, dense_rows: Array) -> None:
        self._A = A
        self._dense_rows = dense_rows
        self._sparse_count = sparse_rows.shape[0]
        # Each pair of entries of a sparse row adds to one entry of H, in proportion to the row's weight.
        owners = np.arange(self._sparse_count).repeat(np.diff(sparse_rows.indptr))
        pairs = sp.csr_array((np.ones(len(owners)), np.arange(len(owners)), sparse_rows.indptr))
        first, second = (pairs.T @ pairs).tocoo().coords
        self._owners = owners[first]
        self._products = sparse_rows.data[first] * sparse_rows.data[second]
        self._entries: tuple[Indices, ...] = sparse_rows.indices[first], sparse_rows.indices[second]
        self._slots = None if len(dense_rows) else _find_blocks(P, self._entries)
        if self._slots is None:
            # Adding AᵀA changes no solution, and makes the matrix definite in the variables that only equalities have.
            self._fixed_matrix = np.asfortranarray(P.toarray() + A.T @ A)
            return
        blocks, slots = self._slots
        width = slots.max() + 1
        self._fixed_matrix = np.tile(np.eye(width), (int(blocks.max()) + 1, 1, 1))
        self._fixed_matrix[blocks, slots, slots] = 0
        entries = P.tocoo()
        self._fixed_matrix[blocks[entries.row], slots[entries.row], slots[entries.col]] = entries.data
        self._entries = blocks[self._entries[0]], slots[self._entries[0]], slots[self._entries[1]]
        self._padded_columns = np.zeros((len(self._fixed_matrix), width, len(A)))
        self._padded_columns[self._slots] = A.T

    def factor(self, scaling: NesterovToddScaling, is_accurate: bool) -> bool:
        """Factor the system at `scaling`, and return whether that succeeded.

        If `is_accurate`, no product of dense rows is formed, which would square their condition number.
        """
        matrix = self._fixed_matrix.copy(order="K")
        np.add.at(matrix, self._entries, self._products * scaling.factors[self._owners] ** 2)
        if self._slots is not None:
            self._root = np.linalg.inv(np.linalg.cholesky(matrix * (1 + SETTINGS.ridges[0] * np.eye(matrix.shape[1]))))
            half = (self._root @ self._padded_columns)[self._slots]
        elif (root := _factor_sum(matrix, scaling.scale_last_rows(self._dense_rows), is_accurate)) is None:
            return False
        else:
            self._root = root
            half = dtrsm(1.0, root, self._A.T, trans_a=True)
        if not len(self._A):
            return True
        ridges = SETTINGS.ridges[0] ** 2 * np.vecdot(half.T, half.T)
        self._schur_root = _factor_sum(np.diag(ridges).T, half, is_accurate)
        return self._schur_root is not None

    def solve(self, r: Array, e: Array) -> tuple[Array, Array]:
        """x and y."""
        if not len(e):
            return self._apply_inverse(r), e
        x = self._apply_inverse(r + e @ self._A if self._slots is None else r)
        y = dpotrs(self._schur_root, self._A @ x - e)[0]
        return x - self._apply_inverse(y @ self._A), y

    def _apply_inverse(self, r: Array) -> Array:
        if self._slots is None:
            return dpotrs(self._root, r)[0]
        padded = np.zeros(self._root.shape[:2])
        padded[self._slots] = r
        return np.vecmat(np.matvec(self._root, padded), self._root)[self._slots]


def _find_blocks(P: sp.csr_array, entries: tuple[Indices, ...]) -> tuple[Indices, Indices] | None:
    """The diagonal block of each variable and its index there, if all are small and every variable has a bound."""
    from scipy.sparse.csgraph import connected_components

    pattern = abs(P) + sp.csr_array((np.ones(len(entries[0])), entries), P.shape)
    blocks = connected_components(pattern, directed=False)[1]
    if np.bincount(blocks).max() > SETTINGS.max_block_size or len(np.unique(entries[0])) < len(blocks):
        return None
    return blocks, rank_within_groups(blocks)


def _factor_sum(matrix: Array, rows: Array, is_accurate: bool) -> Array | None:
    """The upper Cholesky factor of `matrix` + `rows`ᵀ `rows`, by QR if `is_accurate`. It overwrites `matrix`."""
    if len(rows) and not is_accurate:
        matrix = dsyrk(1.0, rows.T, beta=1.0, c=matrix, overwrite_c=True)
    root = factor_cholesky(matrix, SETTINGS.ridges, np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    if root is None or not (len(rows) and is_accurate):
        return root
    return dtpqrt(0, min(SETTINGS.qr_block_size, len(root)), root, rows, overwrite_a=True)[0]

"""Linear equations that may be linearly dependent, solved by a pivoted QR factorization or, if regular, by LU."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from measurecvx.arrays import Array
from measurecvx.solver.entropy.settings import STEP


class Equalities:
    """Rows A u = b, of which some may be dependent. The columns of `fixed` and `free` are orthonormal bases of u."""

    def __init__(self, A: Array, rank_tolerance: float) -> None:
        lengths = np.linalg.norm(A, axis=1)
        self._lengths = np.where(lengths > 0, lengths, 1.0)
        A = A / self._lengths[:, None]
        self._lu = _factor_regular_matrix(A)
        if self._lu is not None:
            self.fixed = np.eye(len(A))
            self.free = np.empty((len(A), 0))
            self._independent = np.arange(len(A))
            return
        Q, R, order = scipy.linalg.qr(A.T, pivoting=True, check_finite=False)
        rank = int((np.abs(R.diagonal()) > rank_tolerance).sum())
        self.fixed = Q[:, :rank]
        self.free = Q[:, rank:]
        self._R = R[:rank, :rank]
        self._independent = order[:rank]

    def find_independent_rows(self, rows: Array) -> Array:
        """Which of all the rows are independent equalities, given which are equalities."""
        is_independent = np.zeros(len(rows), dtype=bool)
        is_independent[np.flatnonzero(rows)[self._independent]] = True
        return is_independent

    def solve(self, b: Array) -> Array:
        """The shortest u that meets the independent rows."""
        scaled = (b / self._lengths)[self._independent]
        if self._lu is not None:
            return lapack.dgetrs(*self._lu, scaled, trans=1)[0]
        return self.fixed @ scipy.linalg.solve_triangular(self._R, scaled, trans="T", check_finite=False)

    def compute_multipliers(self, gradient: Array) -> Array:
        """The y for which Aᵀy is nearest to `gradient`."""
        if self._lu is not None:
            return lapack.dgetrs(*self._lu, gradient)[0] / self._lengths
        y = np.zeros(len(self._lengths))
        y[self._independent] = scipy.linalg.solve_triangular(self._R, gradient @ self.fixed, check_finite=False)
        return y / self._lengths


def _factor_regular_matrix(A: Array) -> tuple[Array, Array] | None:
    """The LU factors of Aᵀ, if `A`, whose rows have unit length, is square and well conditioned."""
    if not 0 < len(A) == A.shape[1]:
        return None
    factors, pivots, failure = lapack.dgetrf(A.T)
    is_regular = not failure and lapack.dgecon(factors, 1.0)[0] * STEP.max_lu_condition > 1
    return (factors, pivots) if is_regular else None

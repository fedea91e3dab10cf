"""A large quadratic program with lower bounds, by block principal pivoting."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrs

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.linear_algebra import factor_cholesky


@dataclass(frozen=True)
class PivotingSettings:
    max_failed_exchanges: int = 3
    """In a row that do not reduce the number of infeasible indices, before that counts as cycling."""
    ridge: float = 1e-12
    """On a unit diagonal."""
    max_sparse_density: float = 0.03
    """Below this a sparse factorization is quicker, as when each subject has its own atom."""
    negligible: float = 1e-18
    """A smaller entry counts as zero."""


SETTINGS = PivotingSettings()


def solve_by_block_pivoting(hessian: Array, gradient: Array, equalities: Array, lower: Array) -> Array | None:
    """Minimize the quadratic over steps >= `lower` with `equalities` · step = 0, or return None if pivoting cycles.

    Each iteration solves on a guessed active set, and exchanges all infeasible indices at once. That takes a few
    factorizations where Lawson and Hanson's method takes one update for each atom. `hessian` is at most about one.
    """
    is_nonzero = np.abs(hessian) > SETTINGS.negligible
    matrix = sp.csr_array(hessian * is_nonzero) if is_nonzero.mean() < SETTINGS.max_sparse_density else hessian
    is_free = (lower < 0) | (gradient < 0)
    min_infeasible_count = len(lower) + 1
    failure_count = 0
    while failure_count < SETTINGS.max_failed_exchanges:
        indices = is_free.nonzero()[0]
        step = np.where(is_free, 0.0, lower)
        right_sides = np.column_stack([(gradient + matrix @ step)[indices], equalities[:, indices].T])
        if (solutions := _solve_submatrix(matrix, indices, right_sides)) is None:
            return None
        schur = equalities[:, indices] @ solutions
        residuals = equalities @ step - schur[:, 0]
        is_scalar = len(schur) == 1 and schur[0, 1] > 0
        multipliers = residuals / schur[0, 1] if is_scalar else np.linalg.lstsq(schur[:, 1:], residuals)[0]
        step[indices] = -solutions[:, 0] - solutions[:, 1:] @ multipliers
        reduced_costs = gradient + matrix @ step + multipliers @ equalities
        is_infeasible = np.where(is_free, step < lower, reduced_costs < -SETTINGS.ridge * np.abs(gradient).max())
        if not (infeasible_count := is_infeasible.sum()):
            return step
        failure_count = 0 if infeasible_count < min_infeasible_count else failure_count + 1
        min_infeasible_count = min(min_infeasible_count, infeasible_count)
        is_free ^= is_infeasible
    return None


def _solve_submatrix(matrix: Array | sp.csr_array, indices: Indices, right_sides: Array) -> Array | None:
    """Solve with the rows and columns `indices` of a semidefinite `matrix`, after a small ridge."""
    if not len(indices):
        return None
    if isinstance(matrix, np.ndarray):
        submatrix = (
            matrix.take(indices, 0).take(indices, 1) + SETTINGS.negligible**2
        )  # so that the factor has no denormals
        cholesky = factor_cholesky(submatrix.T, [SETTINGS.ridge])
        return None if cholesky is None else dpotrs(cholesky, right_sides)[0]
    from scipy.sparse.linalg import splu

    return splu(sp.csc_array(matrix[indices][:, indices] + SETTINGS.ridge * sp.eye_array(len(indices)))).solve(
        right_sides
    )

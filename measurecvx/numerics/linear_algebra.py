"""Factorizations of symmetric matrices."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from measurecvx.arrays import Array, Indices

# Fractions of the diagonal. The matrix I + B Bᵀ is definite, so a ridge only compensates for rounding.
_GRAM_RIDGES = (0.0, 1e-15, 1e-13, 1e-10, 1e-6)


def factor_cholesky(matrix: Array, ridges: Sequence[float], ridge_scale: Array | float = 1.0) -> Array | None:
    """The upper Cholesky factor of `matrix` + ridge · diag(`ridge_scale`), for the first of `ridges` that has one.

    `matrix` (n, n) is overwritten. The result is None if every factorization fails.
    """
    diagonal = matrix.diagonal().copy()
    for ridge in ridges:
        matrix.flat[:: len(matrix) + 1] = diagonal + ridge * ridge_scale
        factor, error_code = dpotrf(matrix, overwrite_a=len(ridges) == 1)
        if not error_code:
            return factor
    return None


def make_gram_solver(factor: Array) -> Callable[[Array], Array]:
    """A function that solves (I + B Bᵀ) x = b for B = `factor` (k, r), with a Cholesky factor of order min(k, r).

    Its result is NaN if B is not finite.
    """
    is_tall = len(factor) > factor.shape[1]
    gram = factor.T @ factor if is_tall else factor @ factor.T
    if not gram.size:
        return lambda b: b
    diagonal = gram.diagonal() + 1
    np.fill_diagonal(gram, diagonal)
    cholesky = factor_cholesky(gram, _GRAM_RIDGES, diagonal)
    if cholesky is None:
        return lambda b: np.full(b.shape, np.nan)
    if not is_tall:
        return lambda b: dpotrs(cholesky, b)[0]

    def apply_woodbury(b: Array) -> Array:
        return b - factor @ dpotrs(cholesky, factor.T @ b)[0]

    def solve_system(b: Array) -> Array:
        # Woodbury's formula cancels when B is large, which one step of iterative refinement corrects.
        x = apply_woodbury(b)
        return x + apply_woodbury(b - x - factor @ (factor.T @ x))

    return solve_system


def rank_within_groups(groups: Indices) -> Indices:
    """The index of each entry among those of its group: its row in a diagonal block, for `groups` of unknowns."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(groups)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks

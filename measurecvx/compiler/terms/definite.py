"""The base class and linear algebra of functions of a positive definite matrix."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dpotrf, dsyev, dtrtri

from measurecvx.arrays import Array, make_read_only
from measurecvx.solver.settings import LINE_SEARCH
from measurecvx.solver.term import Smooth

SINGULARITY_TOLERANCE = 1e-14  # an eigenvalue of the correlation matrix below this is rounding


def symmetrize(u: Array) -> Array:
    """The symmetric parts of the square matrices that are flattened along the last axis."""
    order = math.isqrt(u.shape[-1])
    matrices = u.reshape(*u.shape[:-1], order, order)
    return (matrices + matrices.swapaxes(-1, -2)) / 2


def compute_whitening_matrix(u: Array) -> Array | None:
    """The lower triangular W with W M Wᵀ = I, or None if M is not safely positive definite. It is read-only."""
    return _whiten_matrix(np.asarray(u, dtype=float).tobytes())


@lru_cache(maxsize=2)  # the value, the gradient, the Hessian and the line search all ask at the same iterate
def _whiten_matrix(entries: bytes) -> Array | None:
    matrix = symmetrize(np.frombuffer(entries))
    root, error_code = dpotrf(matrix, lower=True)
    if error_code or not (root.diagonal() ** 2 > SINGULARITY_TOLERANCE * matrix.diagonal()).all():
        return None
    return make_read_only(dtrtri(root, lower=True)[0])


@dataclass(frozen=True)
class PositiveDefiniteFunction(Smooth):
    """`weight` times a function of a positive definite matrix M, flattened to u."""

    weight: float

    def compute_max_step(self, u: Array, step: Array) -> float:
        W = compute_whitening_matrix(u)
        assert W is not None
        return LINE_SEARCH.fraction_to_boundary / max(
            -float(dsyev(W @ symmetrize(step) @ W.T, compute_v=0)[0][0]), 1e-300
        )

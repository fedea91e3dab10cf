"""The logarithm of a determinant."""

import math

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.terms.base import Match
from measurecvx.compiler.terms.definite import PositiveDefiniteFunction, compute_whitening_matrix
from measurecvx.solver.conic.cones import get_triangle_indices


class LogDet(PositiveDefiniteFunction):
    """−weight · log det M."""

    is_logarithmic = True

    def value(self, u: Array) -> float:
        W = compute_whitening_matrix(u)
        return np.inf if W is None else 2 * self.weight * float(np.log(W.diagonal()).sum())

    def gradient(self, u: Array) -> Array:
        W = compute_whitening_matrix(u)
        assert W is not None
        return -self.weight * (W.T @ W).ravel()

    def factor(self, u: Array, directions: Array) -> Array:
        W = compute_whitening_matrix(u)
        assert W is not None
        row, column, factor = get_triangle_indices(len(W))
        # Two large products are quicker than two for each direction. Symmetrizing undoes the transposition.
        half = (directions.reshape(-1, len(W)) @ W.T).reshape(-1, *W.shape)
        whitened = (half.mT.reshape(-1, len(W)) @ W.T).reshape(half.shape)
        return (whitened[:, row, column] + whitened[:, column, row]) * (factor * (self.weight**0.5 / 2))

    def compute_size(self, u: Array) -> float:
        return self.weight * math.isqrt(len(u))


def match(node: cp.Expression, coefficients: Array) -> Match | None:
    if isinstance(node, cp.log_det) and node.args[0].ndim == 2 and coefficients[0] < 0:
        return Match(LogDet(-coefficients[0]), node.args[0])
    return None

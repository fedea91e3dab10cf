"""Constraints that confine all the mass to a hyperplane, which no density can meet."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.trees import substitute_nodes
from measurecvx.expressions.leaves import Integral
from measurecvx.kernels.builtin import Outer, Power
from measurecvx.numerics.fixed_draws import make_fixed_generator

_SINGULAR_EIGENVALUE = 4 * np.finfo(float).eps  # for each dimension, in a matrix that is scaled to a unit diagonal


def has_singular_covariance(constraints: Sequence[cp.Constraint]) -> bool:
    """Whether a `second_moment` is held to a singular covariance. A quadrature cannot tell that from a thin one."""
    limits = [limit for constraint in constraints if (limit := _match_moment_limit(constraint))]
    means = [value for kernel, value in limits if isinstance(kernel, Power) and kernel.k == 1]
    for kernel, max_moment in limits:
        if isinstance(kernel, Outer) and (max_moment.diagonal() > 0).all():
            offset = means[0] - kernel.about if means else np.zeros(len(max_moment))
            deviations = np.sqrt(max_moment.diagonal())
            scaled = ((max_moment + max_moment.T) / 2 - np.outer(offset, offset)) / np.outer(deviations, deviations)
            if np.linalg.eigvalsh(scaled)[0] <= _SINGULAR_EIGENVALUE * len(scaled):
                return True
    return False


def _match_moment_limit(constraint: cp.Constraint) -> tuple[Outer | Power, Array] | None:
    """The kernel and C of `moment == C` or `second_moment << C`, in several dimensions."""
    kind = type(constraint).__name__
    leaves = constraint.variables()
    if kind not in ("Equality", "PSD") or len(leaves) != 1 or not isinstance(leaf := leaves[0], Integral):
        return None
    kernel = leaf.kernel
    expression = constraint.expr
    if not isinstance(kernel, Outer | Power) or leaf.size < 2 or expression.shape != leaf.shape:
        return None
    if isinstance(kernel, Power) and np.any(kernel.about):
        return None

    def evaluate_at(value: Array) -> Array:
        return np.asarray(substitute_nodes(expression, {id(leaf): cp.Constant(value)}).value)

    base = evaluate_at(np.zeros(leaf.shape))
    generic = np.reshape(make_fixed_generator().uniform(1, 2, leaf.size), leaf.shape)
    test_matrix = (generic + generic.T) * (np.abs(base).max() or 1.0)
    for sign in (-1, 1) if kind == "Equality" else (-1,):
        if np.allclose(evaluate_at(test_matrix) - base, sign * test_matrix, rtol=1e-13, atol=0):
            return kernel, -sign * base
    return None

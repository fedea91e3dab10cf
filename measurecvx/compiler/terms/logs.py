"""Weighted sums of logarithms."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from measurecvx.arrays import Array
from measurecvx.compiler.affine import get_constant_value
from measurecvx.compiler.terms.base import Match
from measurecvx.expressions.leaves import LogIntegral
from measurecvx.solver.settings import LINE_SEARCH
from measurecvx.solver.term import Smooth


@dataclass(frozen=True)
class Logs(Smooth):
    """−Σ weights · log u, with positive weights."""

    weights: Array
    is_logarithmic = is_separable = True

    @cached_property
    def _roots(self) -> Array:
        return np.sqrt(self.weights)

    @cached_property
    def _total(self) -> float:
        return float(self.weights.sum())

    def value(self, u: Array) -> float:
        return -float(self.weights @ np.log(u)) if u.min(initial=1.0) > 1e-300 else np.inf

    def gradient(self, u: Array) -> Array:
        return -self.weights / u

    def factor(self, u: Array, directions: Array) -> Array:
        return directions * (self._roots / u)

    def compute_size(self, u: Array) -> float:
        return self._total

    def compute_max_step(self, u: Array, step: Array) -> float:
        return LINE_SEARCH.fraction_to_boundary / max(-float((step / u).min(initial=0.0)), 1e-300)


def match(node: cp.Expression, coefficients: Array) -> Match | None:
    """Logarithms by any name. The argument of a `log_expect` is the leaf itself, which stands for its integral."""
    offset = 0.0
    if isinstance(node, LogIntegral):
        argument = node
        weights = -coefficients
    elif isinstance(node, cp.log):
        argument = node.args[0] + 1 if isinstance(node, cp.log1p) else node.args[0]
        weights = -coefficients
    elif isinstance(node, cp.rel_entr) and node.args[0].is_constant() and node.args[1].shape == node.shape:
        reference = np.broadcast_to(get_constant_value(node.args[0]), node.shape).ravel()
        argument = node.args[1]
        weights = coefficients * reference
        offset = float(coefficients @ xlogy(reference, reference))
    else:
        return None
    if (weights < 0).any():
        return None
    entries = None if weights.all() else np.flatnonzero(weights)
    return Match(Logs(weights if entries is None else weights[entries]), argument, entries, offset)

"""A convex function written in NumPy."""

from functools import partial

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.affine import extract_affine_map
from measurecvx.compiler.terms.base import Match
from measurecvx.compiler.terms.convex.black_box import BlackBox
from measurecvx.compiler.terms.convex.recorded import RecordedDerivatives
from measurecvx.compiler.terms.convex.settings import SETTINGS
from measurecvx.expressions.convex import Convex, Formula
from measurecvx.expressions.leaves import Integral
from measurecvx.numerics.finite_differences.frames import DifferenceFrame, SymmetricFrame
from measurecvx.numerics.fixed_draws import make_fixed_generator


class FormulaTerm(BlackBox):
    """The user's ψ, whose argument can take the values `samples` if `are_attainable`, or else has their form.

    Its derivatives are exact where its graph gives them, and are otherwise estimated.
    """

    def __init__(self, weight: float, formula: Formula, samples: Array, are_attainable: bool) -> None:
        is_symmetric = _is_symmetric(samples.reshape(-1, *formula.shape))
        frame = partial(SymmetricFrame, order=formula.shape[-1]) if is_symmetric else DifferenceFrame
        # A single atom often lies on the edge of ψ's domain, where rounding decides its value.
        centroid = samples.mean(axis=0)
        test_points = np.vstack([centroid + fraction * (samples - centroid) for fraction in (0.5, 0.95)])
        self.formula = formula
        self._tested_points = test_points
        super().__init__(weight, formula, formula.gradient, frame, test_points if are_attainable else test_points[:0])
        formula(centroid)
        formula.gradient(centroid)
        formula.exclude_side_effects()
        self._recorded = RecordedDerivatives(formula, test_points, are_attainable, self.preserve_sum)

    def gradient(self, u: Array) -> Array:
        tangent = self._recorded.compute_tangent(u)
        return super().gradient(u) if tangent is None else self.weight * tangent.gradient

    def estimate_error(self, u: Array) -> float:
        tangent = self._recorded.compute_tangent(u)
        return super().estimate_error(u) if tangent is None else self.weight * tangent.error

    def factor(self, u: Array, directions: Array) -> Array:
        factor = self._recorded.compute_factor(u, directions)
        return super().factor(u, directions) if factor is None else np.sqrt(self.weight) * factor

    def explain_infinite(self, u: Array) -> str | None:
        if all(self.formula(point) == np.inf and self.formula.domain_error for point in (*self._tested_points, u)):
            return f"The function in mc.convex raised an error at every test point: {self.formula.domain_error!r}."
        return None


def match(node: cp.Expression, coefficients: Array) -> Match | None:
    if not isinstance(node, Convex):
        return None
    node.formula.check_unchanged()
    if (mapped := extract_affine_map(node.args[0])) is None:
        raise ValueError("The argument of mc.convex must be built from real variables and integrals.")
    parts, offset = mapped
    samples = np.tile(offset, (SETTINGS.sample_count, 1))
    leaves = {leaf.id: leaf for leaf, _ in parts}
    values = {key: _sample_leaf(leaf) for key, leaf in leaves.items()}
    for leaf, (i, j, c) in parts:
        np.add.at(samples.T, i, (values[leaf.id][:, j] * c).T)
    are_attainable = all(isinstance(z, Integral) and getattr(z.measure, "fixed_mass", 1) for z in leaves.values())
    term = FormulaTerm(coefficients[0], node.formula, samples, are_attainable)
    return Match(term, node.args[0], None if coefficients[0] else np.empty(0, dtype=np.intp))


def _sample_leaf(leaf: cp.Variable) -> Array:
    """Values (sample_count, size) that a leaf can take. The integrals of one measure get the same atoms."""
    if isinstance(leaf, Integral):
        points = leaf.measure.domain.scan(SETTINGS.sample_count)
        points = points[np.linspace(0, len(points) - 1, SETTINGS.sample_count).round().astype(np.intp)]
        return leaf.kernel.evaluate(points) * (getattr(leaf.measure, "fixed_mass", 1) or 1)
    draws = make_fixed_generator().uniform(0.5, 1, (SETTINGS.sample_count, *leaf.shape))
    return (draws + draws.swapaxes(1, 2) if leaf.ndim == 2 and leaf.is_symmetric() else draws).reshape(
        SETTINGS.sample_count, -1
    )


def _is_symmetric(samples: Array) -> bool:
    """Whether the last two axes hold matrices that are symmetric in every sample, but for rounding."""
    if samples.ndim < 3 or not 1 < samples.shape[-1] == samples.shape[-2]:
        return False
    return bool((np.abs(samples - samples.swapaxes(-1, -2)) <= 1e-10 * np.abs(samples).max(axis=0)).all())

"""Upper bounds on many polynomials over the cube [−1, 1]ᵈ, or over the part of it that meets inequalities.

A polynomial is a row of coefficients, one for each monomial of a `Basis`.
"""

import functools
import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.graph.enclosure.monomials import get_support, locate_monomials
from measurecvx.graph.enclosure.taylor_model import TaylorModel
from measurecvx.kernels import check_deadline
from measurecvx.solver.branch_and_bound.settings import BOUNDS


class Basis:
    """The monomials in d variables up to an order of at least two, by increasing degree."""

    def __init__(self, d: int, order: int) -> None:
        self.d = d
        self.order = order
        self.monomials = [m for k in range(order + 1) for m in itertools.combinations_with_replacement(range(d), k)]
        self.indices = {monomial: index for index, monomial in enumerate(self.monomials)}
        self.exponents = np.array([[monomial.count(i) for i in range(d)] for monomial in self.monomials])
        self.degrees = self.exponents.sum(axis=1)
        self.support = get_support(self.monomials)
        self.divisors = np.array([1.0, *(monomial.count(monomial[0]) for monomial in self.support.monomials)])
        """The exponent of each monomial's first variable."""
        self.is_even = (self.exponents % 2 == 0).all(axis=1)
        self.pairs = np.array([[self.indices[min(i, j), max(i, j)] for j in range(d)] for i in range(d)])
        self._binomials = np.array([[math.comb(n, k) for k in range(order + 1)] for n in range(order + 1)])
        self.rounding = 4 * (len(self.monomials) + d * d) * EPSILON

    def stack_coefficients(self, model: TaylorModel, shape: tuple[int, ...]) -> Array:
        """The coefficients of a model whose raw arrays broadcast to this shape, along a new last axis."""
        stack = np.zeros((len(self.monomials), *shape))
        stack[0] = model.constant
        if model.support.count:
            stack[1:][locate_monomials(model.support, self.support)] = model.coefficients
        return stack.transpose(*range(1, stack.ndim), 0)

    def evaluate(self, rows: Array, t: Array) -> Array:
        """The values (n,) of `rows` (n, terms) at `t` (n, d)."""
        powers = np.ones((self.order + 1, *t.T.shape))
        powers[1:] = t.T
        for exponent in range(2, self.order + 1):
            powers[exponent] *= powers[exponent - 1]
        products = math.prod(powers[exponents, axis] for axis, exponents in enumerate(self.exponents.T))
        return np.einsum("nk,kn->n", rows, products)

    def bound_terms(self, rows: Array, degree: int = 1) -> Array:
        """A bound on the sum of the terms of this degree and above."""
        magnitudes = rows * np.where(self.is_even, 0.0, -1.0)
        np.maximum(rows, magnitudes, out=magnitudes)
        return (magnitudes.reshape(-1, rows.shape[-1]) @ (self.degrees >= degree).astype(float)).reshape(
            rows.shape[:-1]
        )

    def build_substitutions(self, offsets: Array, scales: Array) -> Array:
        """(n, terms, terms): the maps from the row of p(t) to that of p(offset + scale·t), for (n, d) of each."""
        powers = np.arange(self.order + 1)
        single = self._binomials * (offsets[..., None] ** powers)[..., np.abs(powers[:, None] - powers)]
        single *= scales[..., None, None] ** powers
        return math.prod(single[:, i, power[:, None], power] for i, power in enumerate(self.exponents.T))  # type: ignore[return-value]

    @cached_property
    def subdivision(self) -> tuple[int, Array, Array]:
        """The halvings of each axis in one subdivision, the pieces' centres (p, d), and the map (terms, p × terms)."""
        halving_count = BOUNDS.line_halvings if self.d == 1 else 1
        radius = 0.5**halving_count
        centres = np.array(list(itertools.product(np.arange(radius - 1, 1, 2 * radius), repeat=self.d)))
        return halving_count, centres, np.hstack([*self.build_substitutions(centres, 0 * centres + radius)])

    @cached_property
    def majorant_matrices(self) -> tuple[Array, Array]:
        """From the absolute and from the signed coefficients to: the absolute sum of the terms other than the constant,
        an upper bound on their sum, and for each axis a multiple of tᵢ², whose sum bounds the terms above degree two.

        That follows from |t^α| ≤ Σ αᵢ/|α|·|tᵢ|^|α|. An even term counts only if it is positive, as (|c| + c) / 2.
        """
        is_varying = self.degrees > 0
        fractions = self.exponents.T / np.maximum(self.degrees, 1) * (self.degrees > 2)
        weights = np.vstack([is_varying, fractions])
        signed = weights * self.is_even / 2
        return np.vstack([is_varying, weights - signed]), np.vstack([0 * is_varying, signed])

    @cached_property
    def shifts(self) -> Array:
        """(multipliers, quadratics): the index of each product of a monomial up to order − 2 and one up to degree 2."""
        quadratics = [monomial for monomial in self.monomials if len(monomial) <= 2]
        multipliers = [monomial for monomial in self.monomials if len(monomial) <= self.order - 2]
        return np.array([[self.indices[tuple(sorted(a + b))] for b in quadratics] for a in multipliers])


get_basis = functools.cache(Basis)


def bound_polynomials(basis: Basis, rows: Array, constraints: Array | None, targets: Array) -> tuple[Array, Array]:
    """Upper bounds (n,) and approximate maximizers t (n, d), on the cube where the constraints (n, j, terms) are ≤ 0.

    A polynomial whose bound is above its target is split, unless the target is below one of its values.
    """
    count = len(rows)
    max_halvings = BOUNDS.max_line_halvings if basis.d == 1 else BOUNDS.max_halvings
    rounding = (max_halvings * basis.d + 1) * basis.rounding
    slack = rounding * np.abs(rows).sum(axis=1)
    if constraints is not None:
        constraints = constraints.copy()
        constraints[..., 0] -= rounding * np.abs(constraints).sum(axis=2)
    upper = np.full(count, -np.inf)
    best = np.zeros((count, basis.d))
    best_value = np.full(count, -np.inf)
    sources: Array = np.arange(count)
    centres: Array = np.zeros((count, basis.d))
    halving_count = 0
    while True:
        check_deadline()
        piece_slack = slack[sources]
        piece_targets = targets[sources]
        if constraints is None:
            bounds, t = _bound_on_cube(basis, rows, piece_targets - 2 * piece_slack)
        else:
            bounds, t = _bound_with_constraints(basis, rows, constraints, piece_targets - 2 * piece_slack)
        bounds += piece_slack
        is_above = bounds > piece_targets
        np.maximum.at(upper, sources, np.where(is_above, -np.inf, bounds))
        if not (above := np.flatnonzero(is_above)).size:
            return upper, best
        rows, sources, centres, bounds, t = (array[above] for array in (rows, sources, centres, bounds, t))
        values = basis.evaluate(rows, t)
        if constraints is not None:
            constraints = constraints[above]
            excess = basis.evaluate(constraints.reshape(-1, rows.shape[1]), t.repeat(constraints.shape[1], axis=0))
            values[excess.reshape(len(rows), -1).max(axis=1) > 0] = -np.inf
        np.fmax.at(best_value, sources, values)
        improved = values >= best_value[sources]
        radius = 0.5**halving_count
        best[sources[improved]] = (centres + radius * t)[improved]

        is_split = (best_value < targets) & (np.bincount(sources, minlength=count) <= BOUNDS.max_pieces >> basis.d)
        is_split = is_split[sources] & (halving_count < max_halvings)
        np.maximum.at(upper, sources, np.where(is_split, -np.inf, bounds))
        if not is_split.any():
            return upper, best
        step_count, offsets, matrix = basis.subdivision
        halving_count += step_count
        rows = (rows[is_split] @ matrix).reshape(-1, len(matrix))
        sources = sources[is_split].repeat(len(offsets))
        centres = (centres[is_split, None] + radius * offsets).reshape(-1, basis.d)
        if constraints is not None:
            pieces = (constraints[is_split] @ matrix).reshape(-1, constraints.shape[1], len(offsets), len(matrix))
            constraints = pieces.swapaxes(1, 2).reshape(len(rows), -1, len(matrix))


def _bound_on_cube(basis: Basis, rows: Array, targets: Array) -> tuple[Array, Array]:
    """Upper bounds (n,) and approximate maximizers (n, d). The terms' own bounds serve where they meet `targets`."""
    absolute_matrix, signed_matrix = basis.majorant_matrices
    totals = absolute_matrix @ np.abs(rows).T + signed_matrix @ rows.T
    bounds = rows[:, 0] + totals[1]
    t = np.zeros((len(rows), basis.d))
    if (above := np.flatnonzero(bounds > targets)).size:
        constant, *quadratic = rows[above, : (basis.d + 1) * (basis.d + 2) // 2].T
        size, _, *excess = totals[:, above]
        hessian = np.array(quadratic)[basis.pairs - 1]
        for axis in range(basis.d):
            hessian[axis, axis] = 2 * (hessian[axis, axis] + excess[axis])
        maxima, maximizers = _bound_quadratics(np.array(quadratic[: basis.d]), hessian, size)
        bounds[above] = np.fmin(bounds[above], constant + maxima)
        t[above] = maximizers.T
    return bounds, t


def _bound_quadratics(gradient: Array, hessian: Array, size: Array) -> tuple[Array, Array]:
    """Upper bounds (n,) and approximate maximizers (d, n) of quadratics with `gradient` (d, n) and `hessian` (d, d, n).

    A quadratic that is made concave by adding Σ λᵢ·(1 − tᵢ²) lies below its tangent plane at any point.
    """
    d = len(gradient)
    # Along an axis on which it is monotone, this much costs nothing, since the maximum stays on a face.
    free_parts = np.maximum(np.abs(gradient) - np.abs(hessian).sum(axis=1), 0.0) if d > 1 else np.zeros((1, 1))
    diagonal = np.einsum("iin->in", hessian)
    diagonal -= free_parts
    if d == 1:
        max_eigenvalue = hessian[0, 0]
    elif d == 2:
        max_eigenvalue = (hessian[0, 0] + hessian[1, 1]) / 2 + np.hypot(
            (hessian[0, 0] - hessian[1, 1]) / 2, hessian[0, 1]
        )
    else:
        max_eigenvalue = np.linalg.eigvalsh(hessian.T)[:, -1]
    convexification = np.maximum(max_eigenvalue + BOUNDS.ridge * size, 0) + np.finfo(float).tiny
    diagonal -= convexification
    t = np.zeros(gradient.shape)
    if d == 2:
        ratio = hessian[0, 1] / hessian[0, 0]
        t[1] = _clip_to_cube((ratio * gradient[0] - gradient[1]) / (hessian[1, 1] - ratio * hessian[0, 1]))
    elif d > 2:
        t = _clip_to_cube(np.linalg.solve(hessian.T, -gradient.T[..., None])[..., 0].T.copy())
    for axis in list(range(d)) * min(d, BOUNDS.coordinate_sweeps):
        local_gradient = gradient[axis] + np.einsum("in,in->n", hessian[axis], t)
        t[axis] = _clip_to_cube(t[axis] - local_gradient / hessian[axis, axis])
    local_gradient = gradient + np.einsum("ijn,jn->in", hessian, t)
    plane = ((gradient - local_gradient) * t + free_parts + convexification) / 2 + np.abs(local_gradient)
    return plane.sum(axis=0), t


def _clip_to_cube(t: Array) -> Array:
    """`t` within [−1, 1], even where it is NaN."""
    return np.fmin(np.fmax(t, -1.0), 1.0)


def _bound_with_constraints(basis: Basis, rows: Array, constraints: Array, targets: Array) -> tuple[Array, Array]:
    """Where all gⱼ ≤ 0, p is at most p − Σ λⱼ·gⱼ for any λⱼ ≥ 0. Constant and polynomial λⱼ are tried."""
    bounds, t = _bound_on_cube(basis, rows, targets)
    outside: Any = (constraints[..., 0] - basis.bound_terms(-constraints) > 0).any(axis=1)
    is_active = (constraints[..., 0] + basis.bound_terms(constraints) >= 0) & (~outside & (bounds > targets))[:, None]
    if (crossing := np.flatnonzero(is_active.any(axis=1))).size:
        rows = rows[crossing]
        constraints = constraints[crossing] * is_active[crossing, :, None]
        constraints = constraints[:, is_active.any(axis=0)]
        multipliers = _fit_constant_multipliers(rows[:, 1 : basis.d + 1], constraints[..., 1 : basis.d + 1])
        active = np.argsort(-multipliers, axis=1)[:, : basis.d, None]
        multipliers = np.take_along_axis(multipliers[..., None], active, axis=1)
        constraints = np.take_along_axis(constraints, active, axis=1) * (multipliers > 0)
        for weights, products in (
            (multipliers[..., 0], constraints),
            _fit_polynomial_multipliers(basis, rows, constraints),
        ):
            terms = weights[..., None] * products
            reduced = rows - terms.sum(axis=1)
            reduced[:, 0] += basis.d * basis.rounding * np.abs(terms).sum(axis=(1, 2))
            is_usable = np.isfinite(reduced).all(axis=1)
            usable = crossing[is_usable]
            bounds[usable] = np.fmin(bounds[usable], _bound_on_cube(basis, reduced[is_usable], targets[usable])[0])
    return np.where(outside, -np.inf, bounds), t


def _fit_constant_multipliers(gradient: Array, normals: Array) -> Array:
    """The nonnegative combination of normals (n, j, d) that is nearest to the gradient (n, d), roughly."""
    multipliers = np.zeros(normals.shape[:2])
    residual = gradient.copy()
    squares = (normals**2).sum(axis=2) + np.finfo(float).tiny
    for j in list(range(normals.shape[1])) * (BOUNDS.multiplier_sweeps if normals.shape[1] > 1 else 1):
        step = np.maximum((residual * normals[:, j]).sum(axis=1) / squares[:, j], -multipliers[:, j])
        multipliers[:, j] += step
        residual -= step[:, None] * normals[:, j]
    return np.maximum(multipliers, 0)


def _fit_polynomial_multipliers(basis: Basis, rows: Array, constraints: Array) -> tuple[Array, Array]:
    """Nonnegative polynomials λⱼ that leave p − Σ λⱼ·gⱼ as flat as they can, as weights on products monomial·gⱼ.

    A maximum that is attained all along a boundary, as in a design on a ball, needs these.
    """
    weights, products = _fit_multipliers(basis, rows, constraints)
    weights[..., 0] = np.maximum(weights[..., 0], np.abs(weights[..., 1:]).sum(axis=2) * (1 + basis.rounding))
    return weights.reshape(len(rows), -1), products


def subtract_multiples(basis: Basis, rows: Array, quadratics: Array, errors: Array) -> tuple[Array, Array]:
    """Flatten `rows` (n, terms) by subtracting polynomial multiples of `quadratics` (n, terms).

    Also return a bound (n,) on the change, where the quadratics are within `errors` (n,) of zero.
    """
    weights, products = _fit_multipliers(basis, np.nan_to_num(rows), quadratics[:, None])
    terms = weights[:, 0, :, None] * products
    changes = np.abs(weights[:, 0]).sum(axis=1) * errors * (1 + basis.rounding)
    reduced = rows - terms.sum(axis=1)
    return reduced, changes + basis.rounding * (np.abs(terms).sum(axis=(1, 2)) + np.abs(reduced).sum(axis=1))


def _fit_multipliers(basis: Basis, rows: Array, constraints: Array) -> tuple[Array, Array]:
    """The least-squares weights (n, j, monomials) of the products monomial·gⱼ (n, j × monomials, terms) in `rows`."""
    count = len(rows)
    shifts, quadratics = basis.shifts.shape
    products: Array = np.zeros((count, constraints.shape[1], shifts, rows.shape[1]))
    # A product must stay within the order, so each constraint is relaxed to a quadratic that is nowhere above it.
    relaxed = constraints[..., :quadratics].copy()
    relaxed[..., 0] -= (1 + basis.rounding) * basis.bound_terms(-constraints, 3)
    products[:, :, np.arange(shifts)[:, None], basis.shifts] = relaxed[:, :, None]
    products = products.reshape(count, -1, rows.shape[1])
    varying = products[..., 1:]
    scales = np.linalg.norm(varying, axis=2, keepdims=True).clip(np.finfo(float).tiny ** 0.5)
    varying = varying / scales
    gram = varying @ varying.transpose(0, 2, 1) + BOUNDS.ridge * np.eye(varying.shape[1])
    weights = (np.linalg.solve(gram, varying @ rows[:, 1:, None]) / scales).reshape(count, -1, shifts)
    return weights, products

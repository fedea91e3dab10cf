"""Taylor models: a polynomial in t ∈ [−1, 1]ᵈ, and a bound on a function's distance from it.

The method is Berz and Makino's. Here each coefficient is an array, so that one model serves many boxes and rows.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.graph.enclosure.intervals import ELEMENTARY
from measurecvx.graph.enclosure.monomials import (
    EMPTY_SUPPORT,
    Monomial,
    MonomialSet,
    ProductPlan,
    allocate_stack,
    close_support,
    combine_stack,
    get_support,
    join_supports,
    locate_monomials,
    plan_exponential,
    plan_product,
    select_monomials,
)

# Covers every underflow in one operation, and is small enough to be harmless when it is scaled up.
_UNDERFLOW = 1e-300
# An unbounded error, such as a logarithm's at zero, is attributed as if it were this large, so that its cause is kept.
_MAX_ATTRIBUTED_ERROR = 1e100
# `bound_exponential_tail` applies up to this fraction of order + 1. `count_exponential_roundings` relies on the value.
MAX_SLOPE_FRACTION = 0.75
_NO_COEFFICIENTS = np.empty(0)


@dataclass(eq=False)
class TaylorModel:
    """At every t, the function is within `error` of the polynomial. An entry that is NaN or infinite says nothing.

    The arrays broadcast together, and are never changed. Each keeps its own shape, so y − f(t) costs no more than f(t).
    """

    constant: Array
    error: Array
    size: Array
    """At least the sum of the error and the absolute coefficients. Rounding errors are multiples of it."""
    support: MonomialSet = EMPTY_SUPPORT
    coefficients: Array = field(default_factory=lambda: _NO_COEFFICIENTS)
    """One array for each monomial of `support`, stacked along a further first axis."""
    branching_scores: dict[int, Array] = field(default_factory=dict)
    """Roughly how much of the error is due to each variable. It chooses where to split, and proves nothing."""

    @classmethod
    def from_constant(cls, value: Array, error: Array | None = None) -> TaylorModel:
        if error is None:
            return cls(value, np.zeros((1,) * value.ndim), np.abs(value))
        return cls(value, error, np.abs(value) + error)

    @classmethod
    def from_interval(cls, lower: Array, upper: Array) -> TaylorModel:
        middle = lower / 2 + upper / 2
        return cls.from_constant(middle, np.maximum(upper - middle, middle - lower) * (1 + 2 * EPSILON))

    @classmethod
    def from_terms(cls, terms: Mapping[Monomial, Array], error: Array, size: Array) -> TaylorModel:
        """The model whose `terms` give the coefficient of each monomial, including the constant one."""
        support = get_support(terms)
        if not support.count:
            return cls(terms[()], error, size)
        coefficients = np.array(np.broadcast_arrays(*(terms[monomial] for monomial in support.monomials)))
        return cls(terms[()], error, size, support, coefficients)

    @cached_property
    def terms(self) -> dict[Monomial, Array]:
        """The coefficient of each monomial."""
        return {(): self.constant, **dict(zip(self.support.monomials, self.coefficients))}

    @cached_property
    def _norms(self) -> Array:
        """The sums of the absolute coefficients that `MonomialSet.norm_matrix` lists."""
        if not self.support.count:
            return np.zeros(1)
        return combine_stack(self.support.norm_matrix, np.abs(self.coefficients))

    @property
    def _degree_norms(self) -> Array:
        return self._norms[1 : 1 + self.support.degree]

    @cached_property
    def deviation(self) -> Array:
        """A bound on the function's distance from the constant term."""
        return (self.error + self._norms[0]) * (1 + (self.support.count + 3) * EPSILON)

    def embed_coefficients(self, support: MonomialSet) -> Any:
        """The coefficients on a `support` that contains this model's, or 0.0 if there are none."""
        if self.support.count in (0, support.count):
            return self.coefficients if self.support.count else 0.0
        embedded = allocate_stack(support.count, self.coefficients.shape[1:], self.coefficients)
        embedded[...] = 0.0
        embedded[locate_monomials(self.support, support)] = self.coefficients
        return embedded

    def drop_zero_terms(self) -> TaylorModel:
        if not self.support.count:
            return self
        is_used = self.coefficients.any(axis=tuple(range(1, self.coefficients.ndim)))
        if is_used.all():
            return self
        support = select_monomials(self.support, is_used.tobytes())
        coefficients = self.coefficients[is_used]
        return TaylorModel(self.constant, self.error, self.size, support, coefficients, self.branching_scores)

    def map_linearly(self, function: Callable, absolute: Callable | None = None) -> TaylorModel:
        """The model with a linear `function` applied exactly to its coefficients, and `absolute` to its bounds.

        Both must treat the entries of their argument's first axis alike, and independently.
        """
        absolute = absolute or function
        coefficients = self.coefficients
        if self.support.count:
            mapped = function(coefficients.reshape(-1, *coefficients.shape[2:]))
            coefficients = mapped.reshape(*coefficients.shape[:2], *mapped.shape[1:])
        scores = {variable: absolute(score) for variable, score in self.branching_scores.items()}
        error = absolute(self.error)
        return TaylorModel(function(self.constant), error, absolute(self.size), self.support, coefficients, scores)

    def add_rounding_error(self, operations: int, extra_error: Any = _UNDERFLOW) -> TaylorModel:
        """The model with an allowance for this many roundings of each coefficient, and for a further loss."""
        error = (operations + 1) * EPSILON * self.size + self.error + extra_error
        size = self.size if extra_error is _UNDERFLOW else self.size + extra_error
        return TaylorModel(self.constant, error, size, self.support, self.coefficients, self.branching_scores)

    def scale(self, factor: Any) -> TaylorModel:
        """The product with a factor that may itself have been rounded once."""
        magnitude = np.abs(factor)
        coefficients = self.coefficients * factor if self.support.count else self.coefficients
        scores = {variable: score * magnitude for variable, score in self.branching_scores.items()}
        error = self.error * magnitude
        product = TaylorModel(self.constant * factor, error, self.size * magnitude, self.support, coefficients, scores)
        return product.add_rounding_error(1)

    def __neg__(self) -> TaylorModel:
        coefficients = -self.coefficients
        return TaylorModel(-self.constant, self.error, self.size, self.support, coefficients, self.branching_scores)

    def __add__(self, other: TaylorModel) -> TaylorModel:
        support = join_supports(self.support, other.support)
        if self.support.count and other.support.count:
            coefficients = self.embed_coefficients(support) + other.embed_coefficients(support)
        else:
            coefficients = self.coefficients if self.support.count else other.coefficients
        scores = _add_dictionaries(self.branching_scores, other.branching_scores)
        constant = self.constant + other.constant
        total = TaylorModel(constant, self.error + other.error, self.size + other.size, support, coefficients, scores)
        return total.add_rounding_error(1)

    def multiply(self, other: TaylorModel, order: int) -> TaylorModel:
        """The product, with the terms above this order moved into the error."""
        is_square = other is self
        plan = plan_product(self.support, other.support, order, has_constants=True, is_square=is_square)
        constant = self.constant * other.constant
        if not (self.support.count and other.support.count):
            varying, fixed = (self, other) if self.support.count else (other, self)
            coefficients = varying.coefficients * fixed.constant if plan.support.count else _NO_COEFFICIENTS
        else:
            left = np.concatenate([self.coefficients, 2 * self.coefficients]) if is_square else self.coefficients
            coefficients = plan.sums.compute(left, other.coefficients)
            factors = [(self, 2 * self.constant)] if is_square else [(self, other.constant), (other, self.constant)]
            for model, factor in factors:
                coefficients = _add_terms(coefficients, plan.support, model.coefficients * factor, model.support)
        self_norm = np.abs(self.constant) + self._norms[0]
        other_norm = (self_norm if is_square else np.abs(other.constant) + other._norms[0]) + other.error
        error = self._add_truncation(self.error * other_norm + self_norm * other.error, other, plan)
        product = TaylorModel(constant, error, (self_norm + self.error) * other_norm, plan.support, coefficients)
        return product.add_rounding_error(self.support.count + other.support.count + 2)

    def _add_truncation(self, error: Array, other: TaylorModel, plan: ProductPlan) -> Array:
        """`error` plus a bound on the terms of the product with `other` that `plan` drops."""
        if plan.truncation is None:
            return error
        return error + (self._degree_norms * combine_stack(plan.truncation, other._degree_norms)).sum(axis=0)

    def substitute_into_series(self, series: Sequence[Array], order: int) -> TaylorModel:
        """Σⱼ series[j]·uʲ, where u is this model less its constant term."""
        support = close_support(self.support, order)
        power = TaylorModel(self.constant, self.error, self.deviation, self.support, self.coefficients)
        coefficients = self.embed_coefficients(support) * series[1] if support.count else _NO_COEFFICIENTS
        error: Any = 0.0
        size = np.abs(series[0])
        for exponent, factor in enumerate(series[1:], 1):
            if exponent > 1:
                power = power._multiply_deviations(self, order)
                if power.support.count:
                    coefficients = _add_terms(coefficients, support, power.coefficients * factor, power.support)
            magnitude = np.abs(factor)
            error = error + magnitude * power.error
            size = size + magnitude * power.size
        return TaylorModel(series[0], error, size, support, coefficients).add_rounding_error(order + 1)

    def _multiply_deviations(self, other: TaylorModel, order: int) -> TaylorModel:
        """The product of the two models less their constant terms. The result's constant term is meaningless."""
        plan = plan_product(self.support, other.support, order)
        coefficients = plan.sums.compute(self.coefficients, other.coefficients) if plan.support.count else np.empty(0)
        size = self.deviation * other.deviation
        rounding_error = (self.support.count + other.support.count + 3) * EPSILON * size + _UNDERFLOW
        error = self.error * other.deviation + self._norms[0] * other.error + rounding_error
        return TaylorModel(self.constant, self._add_truncation(error, other, plan), size, plan.support, coefficients)

    def exponentiate(self, order: int) -> TaylorModel:
        """exp, at the cost of one product: by degree, E = exp(U) obeys n·Eₙ = Σⱼ j·Uⱼ·Eₙ₋ⱼ."""
        centre = np.exp(self.constant)
        support = close_support(self.support, order)
        coefficients = _NO_COEFFICIENTS
        tail: Any = 0.0
        norm: Any = 1.0
        if support.count:
            unit_axes = (1,) * (self.coefficients.ndim - 1)
            weighted = self.coefficients * self.support.degrees.reshape(-1, *unit_axes)
            series = allocate_stack(1 + support.count, weighted.shape[1:], weighted)
            series[0] = 1.0
            for degree, level, sums in plan_exponential(self.support, order):
                np.multiply(sums.compute(weighted, series), 1 / degree, out=series[level])
            tail_norms = combine_stack(_build_tail_matrix(support, order, self.support.degree), np.abs(series))
            slopes = self._degree_norms * np.arange(1.0, self.support.degree + 1).reshape(-1, *unit_axes)
            slope = slopes.sum(axis=0)
            tail = bound_exponential_tail(slopes, slope, tail_norms[1:], order)
            tail += count_exponential_roundings(support.count, order) * EPSILON * np.expm1(self._norms[0])
            tail = np.where(slope <= MAX_SLOPE_FRACTION * (order + 1), tail, np.inf)
            norm = tail_norms[0] + tail
            coefficients = series[1:] * centre
        excess = norm * np.expm1(self.error)
        norm = norm + excess
        model = TaylorModel(centre, centre * (tail + excess), centre * norm, support, coefficients)
        return model.add_rounding_error(int(4 * ELEMENTARY / EPSILON) + support.count, _UNDERFLOW * norm)

    def select(self, mask: Array, other: TaylorModel) -> TaylorModel:
        """This model where the mask holds, and the other elsewhere."""
        support = join_supports(self.support, other.support)
        coefficients = _NO_COEFFICIENTS
        if support.count:
            coefficients = np.where(mask, self.embed_coefficients(support), other.embed_coefficients(support))
        first = self.branching_scores
        second = other.branching_scores
        return TaylorModel(
            np.where(mask, self.constant, other.constant),
            np.where(mask, self.error, other.error),
            np.where(mask, self.size, other.size),
            support,
            coefficients,
            {key: np.where(mask, first.get(key, 0.0), second.get(key, 0.0)) for key in first | second},
        )

    @cached_property
    def _sensitivities(self) -> dict[int, Array]:
        """Roughly what fraction of the function's variation is due to each variable."""
        norms = np.fmax(self._norms[1 + self.support.degree :], 0.0)  # NaN counts as 0
        parts = _add_dictionaries(self.branching_scores, dict(zip(self.support.variables, norms)))
        scale = 1 / (functools.reduce(np.add, parts.values()) + _UNDERFLOW) if parts else 0.0
        return {variable: part * scale for variable, part in parts.items()}

    def attribute_error(self, sources: Iterable[TaylorModel]) -> TaylorModel:
        """The model with its error attributed to the variables that `sources` depend on."""
        fractions: dict[int, Array] = functools.reduce(_add_dictionaries, (s._sensitivities for s in sources), {})
        error = np.fmin(self.error, _MAX_ATTRIBUTED_ERROR)
        scores = {variable: fraction * error for variable, fraction in fractions.items()}
        return TaylorModel(self.constant, self.error, self.size, self.support, self.coefficients, scores)


def bound_exponential_tail(slopes: Array, slope: Array, tail_norms: Array, order: int) -> Array:
    """A bound on the terms of E = exp(U) above `order`, where `slope`, the sum of `slopes`, is below `order` + 1.

    `slopes[j − 1]` is j·‖Uⱼ‖, and `tail_norms[j − 1]` is the sum of ‖Eₙ‖ over the last j degrees up to `order`. Summing
    n·‖Eₙ‖ ≤ Σⱼ j·‖Uⱼ‖·‖Eₙ₋ⱼ‖ over the higher degrees gives (order + 1)·tail ≤ Σⱼ j·‖Uⱼ‖·(`tail_norms[j − 1]` + tail).
    Unlike the series of exp(‖U‖), this keeps the cancellation within the computed terms.
    """
    return np.einsum("j...,j...->...", slopes, tail_norms) / (order + 1 - slope)


def count_exponential_roundings(monomial_count: int, order: int) -> int:
    """The rounding error of the series of exp(U − U₀) and of its tail, in epsilons of exp(‖U − U₀‖) − 1.

    Each degree adds half of `monomial_count` + 3. The tail is at most three times the norms that it is computed from,
    so it triples their errors, and the rest covers its own arithmetic.
    """
    return (2 * order + 12) * (monomial_count + 6)


@functools.lru_cache(256)
def _build_tail_matrix(support: MonomialSet, order: int, count: int) -> Array:
    """From the absolute coefficients of one and `support` to their sum, and those of the last 1 to `count` degrees."""
    lowest_degrees = np.r_[0, order - np.arange(count)]
    return (np.r_[0, support.degrees] >= lowest_degrees[:, None]).astype(float)


def _add_terms(totals: Array, support: MonomialSet, terms: Array, term_support: MonomialSet) -> Array:
    """Add the stack `terms` into `totals`, a stack on `support` that nothing else refers to, and return the sum."""
    if terms.shape[1:] != totals.shape[1:] and (shape := np.broadcast(totals[0], terms[0]).shape) != totals.shape[1:]:
        grown = allocate_stack(len(totals), shape, totals, terms)
        grown[...] = totals
        totals = grown
    totals[locate_monomials(term_support, support)] += terms
    return totals


def _add_dictionaries(first: dict, second: dict) -> dict:
    return first | {key: first[key] + array if key in first else array for key, array in second.items()}

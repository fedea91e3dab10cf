"""The Taylor coefficients of exp(U), for a great many polynomials U in up to three variables."""

import functools
import math
import string

import numpy as np

from measurecvx.arrays import Array
from measurecvx.graph.enclosure.monomials import MonomialSet
from measurecvx.solver.branch_and_bound.polynomials import Basis


class BufferPool:
    """Work arrays that the blocks share. Allocating them for each block spends a third of the time in page faults."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def get_buffer(self, name: str, shape: tuple[int, ...]) -> Array:
        """An uninitialized array, which is valid until the next call with `name`."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(2 * size)  # the next block may be larger, and untouched pages cost nothing
        return self._buffers[name][:size].reshape(shape)


class ExponentialPlan:
    """How to expand exp(U) on `basis`, for a polynomial U on `support`.

    With k the first variable of the monomial α, E = exp(U) obeys αₖ·E_α = Σ βₖ·U_β·E_(α−β). The coefficients are
    stored in arrays that are indexed by the exponents, so that each of those sums is a contraction of two slices.
    Both U and E are passed with each coefficient multiplied by its αₖ, which is in `basis.divisors`.
    """

    def __init__(self, basis: Basis, support: MonomialSet) -> None:
        self.basis = basis
        self.indices = np.union1d(np.arange(1 + basis.d), [0, *(basis.indices[m] for m in support.monomials)])
        """The monomials of U in `basis`, from the constant one and all the linear ones."""
        self.factors = basis.divisors[self.indices]
        exponents = basis.exponents[self.indices[1:]]
        degrees = exponents.sum(axis=1)
        self.degree = max(support.degree, 1)
        by_degree = [degree * (degrees == degree) for degree in range(1, self.degree + 1)]
        by_variable = exponents.T[: basis.d * (basis.d > 1)]
        self.slope_matrix = np.vstack([np.ones(len(degrees)), degrees, *by_degree, by_variable]) / self.factors[1:]
        """From U's absolute coefficients to Σ‖Uⱼ‖, Σ j·‖Uⱼ‖, each j·‖Uⱼ‖, and each variable's part of the second."""
        is_in_tail = basis.degrees >= basis.order - np.arange(self.degree)[:, None]
        self.tail_start = int(is_in_tail[-1].argmax())
        self.tail_matrix = (is_in_tail / basis.divisors)[:, self.tail_start :]
        """From E's absolute coefficients, starting at `tail_start`, to the sums over its last 1, 2, ... degrees."""
        self._slope_shape = tuple(exponents.max(axis=0) + 1)
        self._slope_positions = tuple(exponents.T)
        self._steps = [_plan_contraction(powers, exponents) for powers in basis.exponents[1:].tolist()]
        is_zero = np.zeros(self._slope_shape, dtype=bool)
        for _, _, slope_slices, _, _ in self._steps:
            is_zero[slope_slices] = True
        is_zero[self._slope_positions] = False
        self._zero_positions = is_zero.nonzero()

    def expand_exponential(self, logs: Array, stack: Array, buffers: BufferPool) -> None:
        """Fill `stack` (monomials, n, m) with stack[0]·exp(U − U₀), for the coefficients `logs` (terms, n, m) of U."""
        order = self.basis.order
        slopes = logs
        if self.basis.d > 1 or len(self._zero_positions[0]):
            slopes = buffers.get_buffer("scratch", (*self._slope_shape, *logs.shape[1:]))
            slopes[self._slope_positions] = logs[1:]
            slopes[self._zero_positions] = 0.0
        series = buffers.get_buffer("series", (*(order,) * self.basis.d, *logs.shape[1:]))
        series[(0,) * self.basis.d] = stack[0]
        for output, (position, subscripts, slope_slices, series_slices, factor) in zip(stack[1:], self._steps):
            np.einsum(subscripts, slopes[slope_slices], series[series_slices], out=output)
            if sum(position) < order:
                np.multiply(output, factor, out=series[position])


def _plan_contraction(exponents: list[int], slope_exponents: Array) -> tuple:
    """The position of a monomial, the subscripts and the two slices of its contraction, and 1 / its divisor."""
    first_axis = next(axis for axis, exponent in enumerate(exponents) if exponent)
    max_exponents = slope_exponents[(slope_exponents > 0).argmax(axis=1) == first_axis].max(axis=0).tolist()
    slope_slices = []
    series_slices = []
    for axis, (exponent, max_exponent) in enumerate(zip(exponents, max_exponents)):
        start = int(axis == first_axis)
        stop = min(exponent, max_exponent) + 1
        slope_slices.append(slice(start, stop))
        series_slices.append(slice(exponent - start, exponent - stop if exponent >= stop else None, -1))
    letters = string.ascii_uppercase[: len(exponents)]
    subscripts = f"{letters}nm,{letters}nm->nm"
    return tuple(exponents), subscripts, tuple(slope_slices), tuple(series_slices), 1 / exponents[first_axis]


get_exponential_plan = functools.lru_cache(256)(ExponentialPlan)

"""Uniformization, for a linear system dx/dt = A(t) x + b(t) whose coefficients vary slowly.

On a step, scaled to [0, 1], the coefficients are replaced by their interpolating polynomials. With Λ the fastest rate,
y = exp(Λt) x solves dy/dt = (A + Λ) y + exp(Λt) b, and its Taylor coefficients follow by a recurrence. In a compartment
model A + Λ is nonnegative, so they do not cancel, and about Λ + 7√Λ of them suffice.
"""

import math

import numpy as np

from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.elementary import Vector
from measurecvx.pk.engine.layout import STEP, TIME, Context, Pointer
from measurecvx.pk.engine.matrices import compute_max_norm
from measurecvx.pk.engine.settings import SERIES
from measurecvx.pk.engine.simd import (
    any_lane,
    broadcast,
    broadcast_mask,
    call,
    ceil,
    maximum,
    minimum,
    multiply_add,
    offset,
    sqrt,
    where,
)
from measurecvx.pk.engine.stepping import EPSILON, compute_error_scale, compute_time_resolution

# A power of two, since it is also the length of each compartment's ring buffer of terms.
_NODE_COUNT = 8
_NODES = np.sin(np.linspace(0, np.pi / 2, _NODE_COUNT)) ** 2
_INVERSE_GAPS = 1 / (np.subtract.outer(_NODES, _NODES) + np.eye(_NODE_COUNT))
# The leading coefficient of the last Chebyshev polynomial on [0, 1].
_LEADING_COEFFICIENT = 2.0 ** (2 * _NODE_COUNT - 3)


def count_workspace_vectors(state_count: int, entry_count: int) -> int:
    return _NODE_COUNT * entry_count + (_NODE_COUNT + 3) * (state_count + 1)


def sum_series(context: Context, state: Pointer, stop: Pointer) -> None:
    """Advance `state` and `clock` to `stop[0]`, or as far as each lane's system suits this method."""
    size = context.state_count
    entries = context.series_workspace
    sums = offset(entries, _NODE_COUNT * context.entry_count)
    end = stop[0]
    step_count = where(context.clock[0] < end, 1.0, 0.0)
    while any_lane(step_count > 0.0):
        time = context.clock[0]
        next_time = where(step_count > 1.0, time + (end - time) / step_count, end)
        rate = _sample_coefficients(context, time, next_time, entries)
        error = _fit_polynomials(context, entries)
        for row in range(size):
            error += 0.0 * state[row]
        is_active = step_count > 0.0
        # A state that has overflowed is left to the adaptive integrator, which reports the divergence.
        is_undefined = is_active & (error != error) & (compute_max_norm(state, size) < math.inf)
        is_active &= rate * step_count <= SERIES.max_exponent
        is_summed = is_active & (error <= 1.0)
        if any_lane(is_summed):
            is_summed = _sum_terms(context, state, entries, rate, is_summed, sums)
        for row in range(size):
            peak = maximum(context.peaks[row], abs(state[row]))
            context.peaks[row] = where(is_summed, peak, context.peaks[row])
            state[row] = where(is_undefined, math.nan, where(is_summed, sums[row] / sums[size], state[row]))
        context.clock[0] = where(is_undefined, end, where(is_summed, next_time, time))
        refined_count = ceil(step_count * SERIES.min_refinement * sqrt(sqrt(sqrt(error))))
        is_refined = is_active & (error > 1.0) & (refined_count <= SERIES.max_step_count)
        step_count = where(is_summed, step_count - 1.0, where(is_refined, refined_count, 0.0))


@jit
def _sample_coefficients(context: Context, start: Vector, end: Vector, entries: Pointer) -> Vector:
    """Write `entries` (node, entry) of −h [A b], just inside any jump at the ends, and return Λ."""
    resolution = compute_time_resolution(start, end)
    context.environment[STEP] = end - start
    rate = broadcast(1.0)
    for node in range(_NODE_COUNT):
        time = start + _NODES[node] * (end - start)
        context.environment[TIME] = minimum(maximum(time, start + resolution), end - resolution)
        values = offset(entries, node * context.entry_count)
        call(context.sloped_coefficients, context.environment, context.state, values)
        for row in range(context.state_count):
            rate = maximum(rate, values[row])
    context.evaluation_count += _NODE_COUNT
    return rate


@jit
def _fit_polynomials(context: Context, entries: Pointer) -> Vector:
    """Replace the sloped entries by their monomial coefficients, by Björck and Pereyra's algorithm.

    Return the interpolation's error, as a multiple of the allowed one. It is NaN if an entry is not finite.
    """
    stride = context.entry_count
    error = broadcast(0.0)
    for entry in range(stride):
        values = offset(entries, entry)
        if context.is_entry_sloped[entry]:
            for order in range(1, _NODE_COUNT):
                for node in range(_NODE_COUNT - 1, order - 1, -1):
                    difference = values[node * stride] - values[(node - 1) * stride]
                    values[node * stride] = difference * _INVERSE_GAPS[node, node - order]
            # The last two Chebyshev coefficients, since one vanishes for a function that is even about the midpoint.
            tail = abs(values[(_NODE_COUNT - 1) * stride])
            tail += 4 * SERIES.decay_ratio * abs(values[(_NODE_COUNT - 2) * stride])
            magnitude = minimum(abs(values[0]) + abs(values[stride]), 1.0) + 1e-300
            error += tail / (magnitude * (context.tolerance * _LEADING_COEFFICIENT / SERIES.error_fraction))
            for order in range(_NODE_COUNT - 2, 0, -1):
                for node in range(order, _NODE_COUNT - 1):
                    values[node * stride] -= _NODES[order] * values[(node + 1) * stride]
        error += 0.0 * values[0]
    return error


@jit
def _sum_terms(
    context: Context, state: Pointer, entries: Pointer, rate: Vector, is_active: Vector, sums: Pointer
) -> Vector:
    """Write y(1) and then exp(Λ) to `sums`. Return the mask of the lanes of `is_active` in which they are accurate."""
    size = context.state_count
    magnitudes = offset(sums, size + 1)
    totals = offset(magnitudes, size + 1)
    terms = offset(totals, size + 1)
    for row in range(size + 1):
        for index in range(_NODE_COUNT):
            terms[row * _NODE_COUNT + index] = 0.0
        totals[row] = state[row] if row < size else broadcast(1.0)
        sums[row] = 0.0
        magnitudes[row] = 0.0
    factor = where(is_active, 1.0, 0.0)
    is_accurate = broadcast_mask(False)
    for order in range(SERIES.max_term_count):
        position = order & (_NODE_COUNT - 1)
        for row in range(size + 1):
            term = factor * totals[row]
            terms[row * _NODE_COUNT + position] = term
            sums[row] += term
            magnitudes[row] += abs(term)
            totals[row] = rate * term
        for entry in range(context.entry_count):
            column = offset(terms, context.entry_columns[entry] * _NODE_COUNT)
            total = multiply_add(-entries[entry], column[position], totals[context.entry_rows[entry]])
            if context.is_entry_sloped[entry]:
                for degree in range(1, _NODE_COUNT):
                    earlier = column[(position - degree) & (_NODE_COUNT - 1)]
                    total = multiply_add(-entries[degree * context.entry_count + entry], earlier, total)
            totals[context.entry_rows[entry]] = total
        factor = where(is_active, 1.0 / (order + 1), 0.0)
        is_due = is_active & (factor * totals[size] <= SERIES.truncation_fraction * context.tolerance * sums[size])
        if order & 1 and any_lane(is_due):
            largest = maximum(compute_max_norm(context.peaks, size), compute_max_norm(state, size)) * sums[size]
            largest = maximum(largest, compute_max_norm(sums, size))
            is_stable = largest < math.inf
            for row in range(size):
                peak = maximum(context.peaks[row], abs(state[row])) * sums[size]
                scale = compute_error_scale(context, peak, abs(sums[row]), largest)
                tail = abs(factor * totals[row]) + abs(terms[row * _NODE_COUNT + position])
                is_due &= ~(tail > SERIES.truncation_fraction * scale)
                is_stable &= SERIES.rounding_multiple * EPSILON * magnitudes[row] <= scale
            is_accurate |= is_due & is_stable
            is_active &= ~is_due
            factor = where(is_active, factor, 0.0)
            if not any_lane(is_active):
                break
    context.evaluation_count += order // SERIES.terms_per_evaluation
    return is_accurate

"""Newton's method for local maxima, from many starts in one batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.domains import Chart
from measurecvx.kernels import check_deadline
from measurecvx.numerics.finite_differences import STENCILS, Stencil, decompose_symmetric
from measurecvx.solver.pricing.local.length_scale import LengthScale
from measurecvx.solver.pricing.local.settings import NEWTON

type Objective = Callable[[Array, Indices], Array]
"""The function to maximize, at points (n, dim), given the index of the start that each point belongs to."""
type ChartFactory = Callable[[Array, Indices], Chart]
"""The charts at points (n, dim), given the index of the start that each point belongs to."""


@dataclass(frozen=True)
class StencilObjective:
    """An objective that is cheaper on stencils (n, s, dim), whose first points are their centres, than pointwise."""

    evaluate_points: Objective
    evaluate_stencils: Objective

    def __call__(self, points: Array, indices: Indices) -> Array:
        return self.evaluate_points(points, indices)


def select_starts(objective: Objective, indices: Indices) -> Objective:
    """The objective for restarting the starts `indices`."""
    if isinstance(objective, StencilObjective):
        return StencilObjective(*(select_starts(function, indices) for function in vars(objective).values()))
    return lambda points, subset: objective(points, indices[subset])


@dataclass(frozen=True)
class LocalMaxima:
    """Where each of n starts ended."""

    points: Array
    values: Array
    errors: Array
    """(n,) an estimate of how much higher each maximum may be."""
    is_nonsmooth: Array
    """(n,) whether Newton's method failed, as it does at a kink or a jump."""

    def update(self, indices: Indices, other: LocalMaxima, selection: Array | slice = slice(None)) -> None:
        """Overwrite the entries `indices` with the entries `selection` of `other`."""
        for array, new in zip(vars(self).values(), vars(other).values()):
            array[indices] = new[selection]


@dataclass(frozen=True)
class StoppingCriteria:
    """A start stops within `tolerance` of its maximum, where `rounding_error` is that of one value."""

    tolerance: float
    rounding_error: float
    thresholds: Array | None = None
    """(n,) a start also stops when it cannot reach its threshold,"""
    relative_tolerance: float = 0.0
    """when it is within this fraction of the greatest violation of a threshold,"""
    is_covered: Callable[[Array, Indices], Array] | None = None
    """or when this says that another start covers its next point."""
    groups: Indices | None = None
    """(n,) starts of one group have the same objective."""
    min_value: float = -np.inf
    """A nonsmooth point with a lower value is abandoned."""
    plateau_deficit: float = 0.0
    """A start that can come this near its threshold continues."""

    def compute_tolerance(self, values: Array) -> float:
        if self.thresholds is None or not self.relative_tolerance:
            return self.tolerance
        return max(self.tolerance, self.relative_tolerance * min(float((values - self.thresholds).max()), 1e300))

    def is_unattainable(self, values: Array, gains: Array, indices: Indices) -> Array | bool:
        """Whether the starts `indices`, with these predicted `gains`, will stay below their thresholds."""
        if self.thresholds is None:
            return False
        return values[indices] + NEWTON.gain_multiple * gains < self.thresholds[indices] - self.plateau_deficit

    def select(self, indices: Indices) -> StoppingCriteria:
        """The criteria for restarting the starts `indices`."""
        return replace(self, thresholds=None if self.thresholds is None else self.thresholds[indices], is_covered=None)


def estimate_derivatives(
    chart: Chart, objective: Objective, indices: Indices, spacing: Array, is_diagonal: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The value, gradient and Hessian at the centre of each chart, and the spacing that is their unit of length."""
    if spacing.shape[1] > NEWTON.max_full_dimension:
        return _estimate_free_derivatives(chart, objective, indices, spacing, is_diagonal)
    stencil = Stencil.fit_in_chart(chart, spacing)
    steps = stencil.make_offsets(centred=True)
    batches = []
    for batch in iterate_slices(steps.shape[1], NEWTON.max_stencil_points // len(indices)):
        check_deadline()
        batches.append(chart.move(steps[:, batch]))
    values = _evaluate_stencils(objective, batches[0] if len(batches) == 1 else np.hstack(batches), indices)
    return values[:, 0], *stencil.fit_quadratic(values[:, 0], values[:, 1:]), np.abs(stencil.near)


def _evaluate_stencils(objective: Objective, points: Array, indices: Indices) -> Array:
    """The finite values (n, s) on stencils (n, s, dim), whose first points are their centres."""
    if isinstance(objective, StencilObjective):
        values = objective.evaluate_stencils(points, indices)
    else:
        values = objective(points.reshape(-1, points.shape[2]), indices.repeat(points.shape[1]))
    return np.maximum(values.reshape(len(indices), -1), -1e150)


def _return_to_ridges(
    chart: Chart, objective: Objective, indices: Indices, hessian: Array, unit: Array, step: Array, noise: float
) -> Array:
    """Correct the centres of `chart`, which are the ends of a `step` from where `hessian` was taken, in its `unit`.

    A straight step along a curved ridge leaves it, and the loss limits the step to a crawl. One gradient at its end
    shows the way back. The correction is damped, so that it follows only the directions of large curvature.
    """
    count, freedom = unit.shape
    signs = np.where(chart.upper >= unit, 1.0, -1.0)
    offsets = np.concatenate([np.zeros((count, 1, freedom)), (signs * unit)[:, None] * np.eye(freedom)], axis=1)
    values = _evaluate_stencils(objective, chart.move(offsets), indices)
    gradient = signs * (values[:, 1:] - values[:, :1] - 0.5 * hessian.diagonal(axis1=1, axis2=2))
    is_free = (chart.lower < 0) & (chart.upper > 0) & (chart.upper - chart.lower >= 2 * unit)
    gradient = np.where(is_free, gradient, 0.0)
    curvature, axes = decompose_symmetric(hessian * (is_free[:, :, None] & is_free[:, None]))
    max_length = NEWTON.max_correction * np.linalg.norm(step / unit, axis=1, keepdims=True)
    damping = np.linalg.norm(gradient, axis=1, keepdims=True) / (max_length + 1e-300) + noise + 1e-300
    components = np.vecmat(gradient, axes) / np.maximum(-curvature, damping)
    return chart.move((np.matvec(axes, components) * unit * is_free)[:, None])[:, 0]


def _estimate_free_derivatives(
    chart: Chart, objective: Objective, indices: Indices, spacing: Array, is_diagonal: bool
) -> tuple[Array, Array, Array, Array]:
    """`estimate_derivatives`, with mixed differences only between free axes, or with none if `is_diagonal`."""
    stencil = Stencil.fit_in_chart(chart, spacing)
    count, freedom = stencil.near.shape
    axes = np.eye(freedom)
    batch_length = NEWTON.max_stencil_points // count

    def evaluate(offsets: Array, is_needed: Array) -> Array:
        """The objective (n, s) at `offsets` (n, s, p), where `is_needed`."""
        values = np.zeros(is_needed.shape)
        values[is_needed] = objective(chart.move(offsets)[is_needed], indices[is_needed.nonzero()[0]])
        return np.maximum(values, -1e150)

    far = -stencil.near if stencil.is_one_sided is None else np.where(stencil.is_one_sided, 2.0, -1.0) * stencil.near
    centre = evaluate(np.zeros((count, 1, freedom)), np.ones((count, 1), dtype=bool))
    axial = np.hstack(
        [
            evaluate(lengths[:, None] * axes[batch], np.ones((count, len(axes[batch])), dtype=bool))
            for lengths in (stencil.near, far)
            for batch in iterate_slices(freedom, batch_length)
        ]
    )
    first, second = stencil.compute_differences(centre, axial[:, :, None])
    signs = np.sign(stencil.near)
    gradient = first[:, :, 0] * signs
    hessian = second * axes
    if not is_diagonal:
        # Each point's free axes come first in `order`, so pairs of ranks cover its pairs of free axes.
        is_free = _find_free_axes(chart, gradient)
        order = np.argsort(~is_free, axis=1, kind="stable")
        ranks = np.triu_indices(is_free.sum(axis=1).max(), 1)
        rows = np.arange(count)[:, None]
        for batch in iterate_slices(len(ranks[0]), batch_length):
            i, j = (order[:, rank[batch]] for rank in ranks)
            is_needed = is_free[rows, j]
            mixed = evaluate(stencil.near[:, None] * (axes[i] + axes[j]), is_needed)
            mixed += centre - axial[rows, i] - axial[rows, j]
            hessian[rows, i, j] = hessian[rows, j, i] = is_needed * mixed * signs[rows, i] * signs[rows, j]
    return centre[:, 0], gradient, hessian, np.abs(stencil.near)


def _find_free_axes(chart: Chart, gradient: Array) -> Array:
    """(n, p) whether a point can move along an axis, because the gradient does not push it against a face."""
    return ~(((chart.lower == 0) & (gradient <= 0)) | ((chart.upper == 0) & (gradient >= 0)))


def run_newton(
    objective: Objective,
    starts: Array,
    length_scale: LengthScale,
    build_chart: ChartFactory,
    criteria: StoppingCriteria,
    is_diagonal: bool = False,
) -> LocalMaxima:
    """Maximize `objective` from each of `starts` (n, dim), with `length_scale` as the initial trust radius.

    If `is_diagonal`, the model has no mixed derivatives, and the result serves only as further starts.
    """
    if length_scale.domain.freedom > NEWTON.max_full_dimension and not is_diagonal:
        starts = run_newton(objective, starts, length_scale, build_chart, criteria, is_diagonal=True).points
    compute_step = _compute_diagonal_step if is_diagonal else _compute_step
    count = len(starts)
    noise = criteria.rounding_error
    lengths = length_scale.compute_lengths(starts)
    points = starts.copy()
    active = np.arange(count)
    # The second difference to aim for: too small to hide a kink, yet far above the rounding error.
    target = max(criteria.tolerance, 1e3 * noise)
    chart = build_chart(points, active)
    spacing = lengths * (NEWTON.initial_spacing / max(length_scale.cell, 64 * NEWTON.initial_spacing))
    spacing = np.clip(spacing, STENCILS.min_spacing, NEWTON.initial_spacing)
    values, gradient, hessian, spacing = estimate_derivatives(chart, objective, active, spacing, is_diagonal)
    radii = np.ones(count)
    failures = np.zeros(count)
    has_failed = np.zeros(count, dtype=bool)
    has_ridges = length_scale.domain.freedom >= NEWTON.min_ridge_dimension and not is_diagonal
    errors = np.zeros(count)
    is_nonsmooth = np.zeros(count, dtype=bool)
    for _ in range(NEWTON.max_diagonal_steps if is_diagonal else NEWTON.max_steps):
        unit = spacing[active]
        tolerance = criteria.compute_tolerance(values)
        max_steps = radii[active, None] * lengths[active]
        step, gain, is_truncated = compute_step(chart, gradient[active], hessian[active], unit, max_steps, noise)
        curvature = np.abs(hessian[active].diagonal(axis1=1, axis2=2))
        is_reliable = (curvature.max(axis=1) <= 8 * max(tolerance, target)) & ~(is_truncated & (failures[active] > 0))
        is_done = is_reliable & ((gain <= tolerance) | (~is_truncated & criteria.is_unattainable(values, gain, active)))
        trial = chart.move(step[:, None])[:, 0]
        errors[active] = 2 * gain
        if criteria.is_covered is not None:
            is_covered = ~is_truncated & criteria.is_covered(trial, active)
            errors[active[is_covered]] = 0
            is_done |= is_covered
        is_nonsmooth[active] = ~is_done
        is_running = ~is_done & (failures[active] < NEWTON.max_failures)
        if not is_running.any():
            break
        new_spacing = np.clip(unit * np.sqrt(target / (curvature + 1e-300)), unit / 256, 16 * unit)
        new_spacing = new_spacing[is_running].clip(STENCILS.min_spacing, STENCILS.max_spacing)
        length = np.abs(step / lengths[active]).max(axis=1)
        length, gain, active, trial = (array[is_running] for array in (length, gain, active, trial))
        curved = np.flatnonzero(has_failed[active])
        for _ in range(NEWTON.correction_count if has_ridges and curved.size else 0):
            starts_on_ridges = active[curved]
            if (trial_chart := build_chart(trial[curved], starts_on_ridges)).basis is not None:
                model = hessian[starts_on_ridges], spacing[starts_on_ridges], step[is_running][curved]
                trial[curved] = _return_to_ridges(trial_chart, objective, starts_on_ridges, *model, noise)
        chart = build_chart(trial, active)
        estimates = estimate_derivatives(chart, objective, active, new_spacing, is_diagonal)
        increase = estimates[0] - values[active]
        slack = noise + 1e-3 * criteria.tolerance
        is_accepted = increase >= -slack
        is_successful = increase >= 0.1 * gain - slack
        has_failed[active] |= ~is_successful
        moved = active[is_accepted]
        points[moved] = trial[is_accepted]
        for array, new in zip((values, gradient, hessian, spacing), estimates):
            array[moved] = new[is_accepted]
        expanded = np.maximum(2 * length, np.minimum(32 * length, NEWTON.fast_growth_radius / length_scale.cell))
        # The radius bounds each eigenvector's component, so their sum may be several radii long.
        contracted = np.minimum(length, radii[active]) / 4
        radii[active] = np.where(is_successful, np.maximum(radii[active], expanded), contracted)
        # A long step may fail on any function. A short one that fails, or predicts no gain, indicates a kink.
        penalties = np.where(is_successful, np.where(gain > tolerance, -0.5, 0.7), np.where(length < 1 / 64, 1, 0.25))
        failures[active] = np.maximum(failures[active] + penalties, 0)
        if len(moved) < len(active):
            chart = build_chart(points[active], active)
    return LocalMaxima(points, values, errors, is_nonsmooth)


def _compute_diagonal_step(
    chart: Chart, gradient: Array, hessian: Array, unit: Array, max_steps: Array, noise: float
) -> tuple[Array, Array, Array]:
    """`_compute_step` for a diagonal model, in which every axis can go as far as its face in one step."""
    curvature = hessian.diagonal(axis1=1, axis2=2)
    size = np.abs(gradient)
    length = unit * size * (size > noise) / np.maximum(-curvature, noise + 1e-300)
    step = np.copysign(np.minimum(length, max_steps), gradient).clip(chart.lower, chart.upper)
    components = step / unit
    gain = (components * (gradient + 0.5 * curvature * components)).sum(axis=1)
    return step, gain, (np.abs(step) >= max_steps).any(axis=1)


def _compute_step(
    chart: Chart, gradient: Array, hessian: Array, unit: Array, max_steps: Array, noise: float
) -> tuple[Array, Array, Array]:
    """A step (n, p) in the chart, its predicted gain, and whether the trust radius `max_steps` truncated it."""
    at_lower = chart.lower == 0
    at_upper = chart.upper == 0
    is_free = _find_free_axes(chart, gradient)
    for _ in range(unit.shape[1]):
        curvature, axes = decompose_symmetric(hessian * (is_free[:, :, None] & is_free[:, None]))
        derivative = ((gradient * is_free)[:, None] @ axes)[:, 0]
        limit = 1 / np.abs(axes * (unit / (max_steps + 1e-300))[:, :, None]).max(axis=1)
        # Where the curvature is positive, a stationary point is no maximum, so the step leaves it.
        size = np.abs(derivative)
        length = np.where(curvature > 8 * noise, limit, size * (size > noise) / np.maximum(-curvature, noise + 1e-300))
        components = np.copysign(np.minimum(length, limit), derivative)
        step = (axes @ components[:, :, None])[:, :, 0] * unit * is_free
        is_blocked = (at_lower & (step < 0)) | (at_upper & (step > 0))
        if not is_blocked.any():
            break
        is_free &= ~is_blocked
        step[is_blocked] = 0
    gain = (components * (derivative + 0.5 * curvature * components)).sum(axis=1)
    bound = np.where(step > 0, chart.upper, chart.lower)
    if (is_beyond := np.abs(step) > np.abs(bound)).any():
        # Stop at the first face, unless that is so near that the step would vanish. The chart clips the rest.
        fraction = np.where(is_beyond, bound / step, 1.0).min(axis=1)
        fraction = np.where(fraction > 1e-3, np.minimum(fraction * (1 + 1e-9), 1), 1.0)
        step = step * fraction[:, None]
        gain = gain * fraction
    return step, gain, (length >= limit).any(axis=1)

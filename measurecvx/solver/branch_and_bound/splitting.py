"""Splitting the boxes that remain open."""

import itertools

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.solver.branch_and_bound.bounds import BoxBounds
from measurecvx.solver.branch_and_bound.cover import Cover
from measurecvx.solver.branch_and_bound.settings import BRANCHING

type Children = tuple[Array, Array, Indices]
"""The lower and upper corners (n, dim) of boxes, and the index of the box that each came from."""


def build_initial_boxes(
    domain: Domain, cover: Cover, width: int, known_points: Array, max_count: int
) -> tuple[Array, Array]:
    """The boxes of `cover` split into a grid, for kernels of `width` entries with maxima at `known_points` (k, dim).

    The grid is refined for the known points only up to about `max_count` boxes.
    """
    axes = cover.axes
    box_count = BRANCHING.initial_box_count
    if len(axes) == 1:
        box_count = min(max(2 * BRANCHING.overhead_entries // width, box_count), BRANCHING.max_initial_box_count)
    if len(axes) <= len(BRANCHING.boxes_per_maximum):
        box_count = max(box_count, min(BRANCHING.boxes_per_maximum[len(axes) - 1] * len(known_points), max_count))
    count = max(int((box_count / len(cover.lower)) ** (1 / len(axes))), 1)
    if len(axes) > 1 and count > 2:
        count -= count % 2  # kinks often lie on the centre lines, and are simplest on the faces of boxes
    fractions = np.arange(1, count) / count
    if len(axes) == 1 and len(known_points) > 1:
        graded = _grade_fractions(np.unique(domain.to_unit(known_points)[:, axes[0]]), count)
        if len(graded) * len(cover.lower) <= min(BRANCHING.overhead_entries // width, 2 * box_count):
            fractions = np.union1d(fractions, graded)
    levels = domain.from_unit(fractions[:, None].repeat(domain.dim, axis=1))
    lower = cover.lower
    upper = cover.upper
    for axis in axes:
        inner = np.maximum.accumulate(levels[:, axis, None].clip(lower[:, axis], upper[:, axis]))
        ends = np.vstack([lower[:, axis], inner, upper[:, axis]])
        lower = np.tile(lower, (len(ends) - 1, 1))
        upper = np.tile(upper, (len(ends) - 1, 1))
        lower[:, axis] = ends[:-1].ravel()
        upper[:, axis] = ends[1:].ravel()
    return lower, upper


def _grade_fractions(positions: Array, count: int) -> Array:
    """Further ends of boxes in (0, 1), around those of the sorted `positions` that are close for `count` boxes."""
    gaps = np.diff(positions, prepend=-np.inf, append=np.inf)
    widths = BRANCHING.first_graded_width * np.minimum(gaps[:-1], gaps[1:])[:, None]
    widths = widths * BRANCHING.graded_growth ** np.arange(BRANCHING.max_graded_count)
    distances = np.cumsum(widths, axis=1)
    is_narrow = widths < 1 / count
    left = (positions[:, None] - distances)[is_narrow & (2 * distances < gaps[:-1, None])]
    right = (positions[:, None] + distances)[is_narrow & (2 * distances < gaps[1:, None])]
    fractions = np.concatenate([left, right, positions[is_narrow[:, 0]]])
    return fractions[(fractions > 0) & (fractions < 1)]


def split_boxes(
    lower: Array,
    upper: Array,
    bounds: BoxBounds,
    threshold: float,
    axes: list[int],
    domain: Domain,
    error_ratios: Array,
    entry_count: int,
) -> Children:
    """Smaller boxes that contain every float of the boxes with corners (n, dim).

    A box with a known breakpoint is split on both sides of it. Any other is halved, several times if its error is a
    large multiple `error_ratios` (n,) of its slack, or if the `entry_count` of all the open boxes is small.
    """
    widths = compute_relative_widths(domain, lower, upper)[:, axes]
    width_scores = widths / widths.sum(axis=1, keepdims=True)
    # The error counts twice, since the polynomial may lie that far above the function.
    # The rest of the excess is the looseness of the polynomial's bound, which follows the widths.
    error_fraction = np.minimum(2 * bounds.error / (bounds.upper - threshold), 1 - BRANCHING.min_width_score)
    error_fraction = np.nan_to_num(error_fraction)[:, None]
    scores = error_fraction * bounds.branching_scores + (1 - error_fraction) * width_scores
    scores = np.where(widths > 0, scores, -1.0)

    is_usable = ~np.isnan(bounds.breakpoints[..., 0]) & (2 * scores >= scores.max(axis=1, keepdims=True)) & (widths > 0)
    broken = np.flatnonzero(is_usable.any(axis=1))
    variables = np.where(is_usable, scores, -1.0)[broken].argmax(axis=1)
    slabs = bounds.breakpoints[broken, variables]
    *corners, broken_sources = _split_at_breakpoints(lower[broken], upper[broken], np.take(axes, variables), slabs)

    halvings = _count_halvings(error_ratios, entry_count)
    may_be_singular = (widths[:, 0] < BRANCHING.endpoint_width) | (error_ratios > BRANCHING.singular_error_ratio)
    sources = np.flatnonzero(~is_usable.any(axis=1))
    lower = lower[sources]
    upper = upper[sources]
    scores = scores[sources]
    for step in range(halvings[sources].max(initial=0)):
        rows = np.arange(len(sources))
        variables = scores.argmax(axis=1)
        scores[rows, variables] /= 2
        axis = np.take(axes, variables)
        low = lower[rows, axis]
        high = upper[rows, axis]
        middle = _compute_midpoints(domain, lower, upper)[rows, axis]
        is_interior = (low < middle) & (middle < high)
        is_halved = step < halvings[sources]
        first_half = (low, np.where(is_halved, np.where(is_interior, middle, low), high))
        second_half = (np.where(is_interior, middle, high), high)
        masks = [low <= high, is_halved & (low < high)]
        lower, upper, kept = _replace_ranges(lower, upper, axis, [first_half, second_half], masks)
        scores = scores[kept]
        sources = sources[kept]
    if len(axes) == 1:
        lower, upper, kept = _split_at_ends(lower, upper, may_be_singular[sources], axes[0], domain)
        sources = sources[kept]
    return np.vstack([corners[0], lower]), np.vstack([corners[1], upper]), np.r_[broken[broken_sources], sources]


def compute_relative_widths(domain: Domain, lower: Array, upper: Array) -> Array:
    """The widths (n, dim) of boxes, as fractions of the domain's length scales at their centres."""
    return np.nan_to_num((upper - lower) / domain.get_length_scales(lower / 2 + upper / 2))


def _compute_midpoints(domain: Domain, lower: Array, upper: Array) -> Array:
    """Arithmetic midpoints, except along an axis on which a box of a graded domain spans several length scales."""
    midpoints = lower / 2 + upper / 2
    is_wide = upper - lower > np.minimum(domain.get_length_scales(lower), domain.get_length_scales(upper))
    if not is_wide.any():
        return midpoints
    graded = domain.from_unit((domain.to_unit(lower) + domain.to_unit(upper)) / 2)
    return np.where(is_wide & (lower < graded) & (graded < upper), graded, midpoints)


def _count_halvings(error_ratios: Array, entry_count: int) -> Array:
    free_halvings = int(np.clip(np.log2(BRANCHING.overhead_entries / max(entry_count, 1)), 1, BRANCHING.max_halvings))
    return np.maximum(1 + (error_ratios > BRANCHING.double_halving_ratio), free_halvings)


def _split_at_ends(lower: Array, upper: Array, is_eligible: Array, axis: int, domain: Domain) -> Children:
    """Split each eligible, narrow box at an end of an interval into pieces that shrink geometrically towards it."""
    low = lower[:, axis]
    high = upper[:, axis]
    is_first = low == domain.lower[axis]
    is_split = is_eligible & (is_first | (high == domain.upper[axis]))
    if is_split.any():
        is_split &= compute_relative_widths(domain, lower, upper)[:, axis] < BRANCHING.endpoint_width
    if not is_split.any():
        return lower, upper, np.arange(len(lower))
    distances = (high - low) * BRANCHING.endpoint_ratio ** np.arange(1, BRANCHING.max_graded_count)[:, None]
    inner = np.where(is_first, low + distances[::-1], high - distances).clip(low, high)
    ranges = list(itertools.pairwise([low, *np.where(is_split, inner, high), high]))
    masks = [start < stop for start, stop in ranges]
    masks[0] |= low == high
    return _replace_ranges(lower, upper, np.full(len(lower), axis), ranges, masks)


def _split_at_breakpoints(lower: Array, upper: Array, axis: Array, slabs: Array) -> Children:
    """Each of `slabs` (n, 2) and the boxes on its two sides. A slab that fills half its box shrinks to one float."""
    rows = np.arange(len(lower))
    low = lower[rows, axis]
    high = upper[rows, axis]
    padding = BRANCHING.breakpoint_ulps * np.spacing(np.maximum(np.abs(low), np.abs(high)))
    first = np.clip(slabs[:, 0] - padding, low, high)
    last = np.clip(slabs[:, 1] + padding, low, high)
    # Floats are dense at zero, so a breakpoint near it is tried there.
    point = np.where((first <= 0) & (last >= 0), 0.0, np.clip(slabs.mean(axis=1), low, high))
    is_point = (last - first > (high - low) / 2) | ((point == 0) & (low < 0) & (high > 0))
    first = np.where(is_point, point, first)
    last = np.where(is_point, point, last)
    ranges = [(low, np.nextafter(first, -np.inf)), (first, last), (np.nextafter(last, np.inf), high)]
    return _replace_ranges(lower, upper, axis, ranges, [start <= stop for start, stop in ranges])


def _replace_ranges(lower: Array, upper: Array, axis: Array, ranges: list, masks: list) -> Children:
    """A copy of each box for each of `ranges` along its `axis` (n,), where the matching one of `masks` is true."""
    sources = np.tile(np.arange(len(lower)), len(ranges))
    lower = lower[sources]
    upper = upper[sources]
    entries = np.arange(len(sources)), axis[sources]
    lower[entries], upper[entries] = (np.concatenate(ends) for ends in zip(*ranges))
    is_kept = np.concatenate(masks)
    return lower[is_kept], upper[is_kept], sources[is_kept]

"""The second check of a graph against its definition, and the checks that a black box can be optimized at all."""

from dataclasses import replace

import numpy as np
from scipy.special import comb

from measurecvx.arrays import Array
from measurecvx.domains.base import Domain
from measurecvx.graph.breakpoints import Breakpoints
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.roots import locate_sign_changes
from measurecvx.graph.switching import SwitchingFunctions
from measurecvx.kernels.checks import describe_point
from measurecvx.kernels.definition import Definition
from measurecvx.kernels.evaluator import Evaluator
from measurecvx.kernels.settings import VERIFICATION

# Fractional parts of multiples of these numbers place the test points away from centres, diagonals and round numbers.
_TEST_POINT_STRIDES = (0.6180339887, 0.7548776662)


def make_test_points(domain: Domain) -> Array:
    core = domain.core
    along, across = _TEST_POINT_STRIDES
    fractions = (0.17 + along * np.arange(VERIFICATION.test_point_count)[:, None] + across * np.arange(core.dim)) % 1
    return core.project(core.lower + fractions * (core.upper - core.lower))


def make_check_grid(domain: Domain) -> Array:
    core = domain.core
    is_small = core.freedom or core.piece_count <= VERIFICATION.grid_size
    grid = (
        core.scan(VERIFICATION.grid_size)
        if is_small and core.piece_count <= VERIFICATION.max_scanned_piece_count
        else core.make_mesh(VERIFICATION.grid_size)
    )
    return _thin(grid, 3 * VERIFICATION.grid_size)


def _thin(items: Array, max_count: int) -> Array:
    return items if len(items) <= max_count else items[np.linspace(0, len(items) - 1, max_count).astype(np.intp)]


def select_check_points(graph: Graph, switching: SwitchingFunctions | None, domain: Domain, grid: Array) -> Array:
    """Select both sides of each switching function, and the extremes of each row on `grid`, within the budget."""
    cost = sum(graph.sizes) + VERIFICATION.step_cost * len(graph.sizes)
    count = min(max(VERIFICATION.operation_budget // cost, VERIFICATION.min_point_count), VERIFICATION.max_point_count)
    grid = _thin(grid, 2 * count)
    tables = [graph.evaluate(grid)[0]]
    sides = [grid[:0]]
    if switching is not None and switching.count:
        tables.append(switching.evaluate(grid))
        for axis, breakpoints in enumerate(switching.breakpoints):
            coordinates = _thin(np.column_stack(breakpoints[:2]), max(count // (4 * domain.dim), 1)).ravel()
            points = np.resize(make_test_points(domain), (len(coordinates), domain.dim))
            points[:, axis] = coordinates
            sides.append(domain.project(points))
    columns = np.hstack([table[:, :: 1 + table.shape[1] // VERIFICATION.max_compared_row_count] for table in tables])
    extremes = np.bincount(np.concatenate([columns.argmin(axis=0), columns.argmax(axis=0)])).nonzero()[0]
    return np.concatenate([grid[_thin(extremes, count)], *sides])


def are_close(values: Array, expected: Array, absolute_tolerance: Array | float = 0.0) -> Array:
    with np.errstate(all="ignore"):
        is_near = np.abs(values - expected) <= VERIFICATION.relative_tolerance * np.abs(expected) + absolute_tolerance
    return (values == expected) | (is_near & np.isfinite(expected)) | (np.isnan(values) & np.isnan(expected))


def find_mismatches(evaluator: Evaluator, points: Array, absolute_tolerance: Array) -> Array:
    """Find the `points` (n, dim) where the graph has a value that the definition, if it has one, contradicts."""
    assert evaluator.graph is not None
    with np.errstate(all="ignore"):
        values = evaluator.graph.evaluate(points)[0]
        expected = evaluator.definition.evaluate_or_default(points, default=values)
        if np.array_equal(values, expected):
            return points[:0]
        is_different = ~(are_close(values, expected, absolute_tolerance) | np.isnan(values))
        if is_different.any():
            tolerances = VERIFICATION.error_multiple * evaluator.estimate_rounding_errors(points) + np.finfo(float).tiny
            is_different &= ~(np.abs(values - expected) <= tolerances)
    return points[is_different.any(axis=1) & ~evaluator.is_near_singularity(points)]


def relocate_breakpoints(switching: SwitchingFunctions, definition: Definition) -> SwitchingFunctions:
    """On an interval, move each jump that rounding may have displaced to where `definition` has it."""
    if definition.domain.dim > 1 or not definition.domain.freedom:
        return switching
    breakpoints = switching.breakpoints[0]
    brackets = np.column_stack(breakpoints[:2])
    radii = np.zeros(len(brackets))
    for index in np.flatnonzero(breakpoints.is_jump):
        point = brackets[index : index + 1, :1]
        function = breakpoints.functions[index]
        slope = switching.differentiate(point)[1][0, 0, function]
        radii[index] = (
            VERIFICATION.error_multiple
            * switching.estimate_rounding_errors(point)[0, function]
            / (abs(slope) or np.inf)
        )
    inexact = np.flatnonzero(radii >= np.diff(brackets)[:, 0])
    wide = definition.domain.project((brackets[inexact] + radii[inexact, None] * [-1, 1]).reshape(-1, 1))
    end_values = np.arcsinh(np.nan_to_num(definition.evaluate_or_default(wide))).reshape(
        len(inexact), 2, definition.size
    )

    def compare_with_ends(x: Array, indices: Array) -> Array:
        """Return a number that is positive where the definition is nearer to its value at the upper end."""
        values = np.arcsinh(np.nan_to_num(definition.evaluate_or_default(x[:, None])))
        distances = np.abs(values[:, None] - end_values[indices]).sum(axis=2)
        return distances[:, 0] - distances[:, 1]

    signs = np.tile([-1.0, 1.0], (len(inexact), 1))
    brackets[inexact] = locate_sign_changes(
        compare_with_ends, wide.reshape(-1, 2), signs, np.ones(len(inexact), dtype=bool)
    )
    order = np.argsort(brackets[:, 0], kind="stable")
    moved = Breakpoints(
        brackets[order, 0], brackets[order, 1], breakpoints.is_jump[order], breakpoints.functions[order]
    )
    return replace(switching, breakpoints=[moved])


def require_double_precision(definition: Definition, test_points: Array) -> None:
    """Raise if a black box is noisy at the scale of float32 rounding beside all the `test points` (n, dim)."""
    domain = definition.domain.core
    if not domain.freedom:
        return
    order = VERIFICATION.noise_difference_order
    weights = (-1.0) ** np.arange(order + 1) * comb(order, np.arange(order + 1))
    chart = domain.chart(test_points)
    direction = np.where(chart.upper >= -chart.lower, 1.0, -1.0) * (0.6 + 0.4 * (np.arange(domain.freedom) * 0.618 % 1))
    lines = chart.move(np.finfo(np.float32).eps * np.arange(order + 1)[:, None] * direction[:, None])
    for line in lines:
        values = definition.evaluate_or_default(line)
        noise = np.abs(weights @ values) / np.linalg.norm(weights)
        is_noisy = noise > VERIFICATION.noise_tolerance * np.nanmax(
            np.abs(values), initial=0.0, where=np.isfinite(values)
        )
        if not is_noisy.any():
            return
    raise ValueError(
        f"The kernel has no more than single precision: near {describe_point(domain, test_points[-1])} its values have "
        f"noise of {noise[is_noisy].max():.1e}, so no bound could be trusted. Compute it in float64, and tighten the "
        'tolerance of any solver inside it. For JAX, call jax.config.update("jax_enable_x64", True) first.'
    )

"""Building `domain.restrict(g)`: the user's function as inequalities, and the search for the set that they define."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, apply_in_batches
from measurecvx.domains import Box, Domain, Finite, unit_cube
from measurecvx.domains.base import make_restriction
from measurecvx.domains.inequalities import Inequalities, project_by_newton
from measurecvx.domains.level_sets import compute_chart_basis
from measurecvx.domains.restricted import RestrictedDomain
from measurecvx.domains.settings import CORE, RESTRICTION
from measurecvx.graph.differentiate import build_derivative_graph
from measurecvx.graph.enclosure.enclosure import Boxes, Enclosure
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.kernels.executors import evaluation_context
from measurecvx.kernels.function import as_kernel
from measurecvx.kernels.verification import make_check_grid, make_test_points
from measurecvx.numerics.finite_differences.one_sided import estimate_jacobians
from measurecvx.numerics.fixed_draws import make_fixed_generator


class KernelInequalities(Inequalities):
    """The entries of the user's `function` of a point of `domain`, as inequalities."""

    def __init__(self, function: Callable, domain: Domain) -> None:
        self.kernel = as_kernel(function, domain)
        with np.errstate(all="ignore"):
            value = self.kernel.formula(domain.to_user_points(make_test_points(domain))[0])
        if np.asarray(value).dtype == bool:
            raise TypeError(
                "restrict(g) keeps the points where g(point) <= 0, so g must return numbers, not booleans. "
                "For the condition a <= b, return a - b."
            )
        self.is_jump = self.is_strict = np.ones(self.kernel.size, dtype=bool)
        self.row_ranges = np.abs(self.evaluate(make_check_grid(domain))).max(axis=0)

    def evaluate(self, points: Array) -> Array:
        # A domain's methods make many small calls, and must work after the solve's deadline.
        with evaluation_context():
            return self.kernel.evaluate(points)

    def differentiate(self, points: Array) -> tuple[Array, Array]:
        domain = self.kernel.domain
        values = self.evaluate(points)
        gradients = np.full((len(points), domain.dim, self.kernel.size), np.nan)
        if self._gradient_graph is not None and len(points):
            gradients = self._gradient_graph.evaluate(points)[1].reshape(gradients.shape).copy()
        if (is_unknown := ~np.isfinite(gradients).all(axis=(1, 2))).any():
            gradients[is_unknown] = self._estimate_gradients(points[is_unknown], values[is_unknown])
        return values, gradients.mT

    def enclose(self, point: Enclosure) -> Enclosure:
        return self.kernel.enclose(point)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_gradient_graph"}

    @cached_property
    def _gradient_graph(self) -> Graph | None:
        try:
            return None if self.kernel.graph is None else build_derivative_graph(self.kernel.graph, order=1)
        except UnsupportedOperationError:
            return None

    def _estimate_gradients(self, points: Array, values: Array) -> Array:
        """The gradients (n, dim, count) along the domain, by one-sided differences from `values` (n, count)."""
        chart = self.kernel.domain.chart(points)

        def respond(steps: Array) -> Array:
            return self.evaluate(chart.move(steps).reshape(-1, points.shape[1])).reshape(*steps.shape[:2], -1)

        lengths = self.kernel.domain.get_length_scales(points)
        units = np.where(lengths > 0, lengths, 1.0)[:, None]
        return (
            np.linalg.pinv(compute_chart_basis(chart, points) / units)
            @ estimate_jacobians(respond, values, chart)
            / units.mT
        )


@make_restriction.register
@np.errstate(all="ignore")
def _restrict_domain(function: Callable, domain: Domain) -> Domain:
    """The points of `domain` where every entry of `function` is at most zero. Raise ValueError if there are none."""
    inequalities = KernelInequalities(function, domain)
    name = getattr(function, "__name__", "<lambda>")
    description = f"{f'({domain})' if len(domain.factors) > 1 else domain}.restrict({name.replace('<lambda>', 'g')})"
    empty_error = ValueError(f"{description} is empty: g(point) <= 0 holds at no point. Check the sign of g.")
    if not domain.freedom:
        points = domain.scan(domain.piece_count)
        if not len(points := points[apply_in_batches(inequalities.is_satisfied, points, inequalities.kernel.size)]):
            raise empty_error
        return Finite(domain.to_user_points(points), domain.names)
    starts = np.empty((0, domain.dim))
    if inequalities.kernel.is_enclosable:
        lower, upper = _exclude_infeasible_boxes(inequalities, domain)
        if not len(lower):
            raise empty_error
        domain = _shrink_box(domain, np.c_[lower.min(axis=0), upper.max(axis=0)])
        if domain.is_bounded:
            starts = domain.project(lower / 2 + upper / 2)
    starts = np.vstack([domain.scan(RESTRICTION.seed_count), starts])
    is_safe = inequalities.classify_points(domain, starts)[0]
    projected, is_feasible = project_by_newton(domain, inequalities, starts[~is_safe])
    seed_points = np.vstack([starts[is_safe], projected[is_feasible]])
    if not _has_interior(domain, inequalities, seed_points):
        raise ValueError(
            f"{description} is empty, or has no interior: no region was found in which g(point) <= 0. Check the sign "
            "of g. For an equality, use mc.Sphere or mc.Polytope, or write the kernels in a parameter of the curve."
        )
    seed_points = RestrictedDomain(domain, inequalities, seed_points, description).project(seed_points)
    keys = unit_cube.make_sort_keys(np.round(domain.to_unit(seed_points), 10))
    return RestrictedDomain(domain, inequalities, seed_points[np.unique(keys, return_index=True)[1]], description)


def _exclude_infeasible_boxes(inequalities: KernelInequalities, domain: Domain) -> tuple[Array, Array]:
    """The corners (n, dim) of boxes that contain the feasible set, by bisection and interval arithmetic."""
    lower = domain.lower[None]
    upper = domain.upper[None]
    for axis in np.tile(np.flatnonzero(domain.lower < domain.upper), RESTRICTION.max_halvings_per_axis):
        if not 0 < 2 * len(lower) <= RESTRICTION.max_box_count:
            break
        ends = np.array([lower[:, axis], upper[:, axis]])
        logarithmic = np.sinh(
            np.arcsinh(ends.clip(-RESTRICTION.max_split_coordinate, RESTRICTION.max_split_coordinate)).mean(axis=0)
        )
        middle = np.where(ends[1] - ends[0] < CORE.min_wide_range, ends.mean(axis=0), logarithmic).clip(*ends)
        lower = lower.repeat(2, axis=0)
        upper = upper.repeat(2, axis=0)
        lower[1::2, axis] = upper[::2, axis] = middle
        minima = inequalities.enclose(Boxes(lower, upper, order=2).enclose_point()).range[0]
        is_possible = np.broadcast_to(~(minima > 0).any(axis=1), len(lower))
        lower = lower[is_possible]
        upper = upper[is_possible]
    return lower, upper


def _shrink_box(domain: Domain, ends: Array) -> Domain:
    """A `Box` cut to `ends` (dim, 2), if they are much narrower. Any other domain is returned as it is."""
    is_narrower = RESTRICTION.min_shrinkage * (ends[:, 1] - ends[:, 0]) < domain.upper - domain.lower
    is_narrower |= (np.isfinite(ends) > np.isfinite(np.c_[domain.lower, domain.upper])).any(axis=1)
    return domain.with_ends(ends) if isinstance(domain, Box) and is_narrower.any() else domain


def _has_interior(domain: Domain, inequalities: Inequalities, points: Array) -> bool:
    """Whether one of the feasible `points` (n, dim) stays feasible under a small random step."""
    steps = RESTRICTION.interior_step * make_fixed_generator().standard_normal((len(points), 2, domain.freedom))
    moved = domain.chart(points).move(steps)
    is_moved = (moved != points[:, None]).any(axis=2)
    return bool(inequalities.is_satisfied(moved[is_moved]).any())

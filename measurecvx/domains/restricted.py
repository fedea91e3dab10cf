"""The part of a domain that satisfies nonlinear inequalities."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains import unit_cube
from measurecvx.domains.base import Chart, Domain, keep_unmoved
from measurecvx.domains.derived import DerivedDomain
from measurecvx.domains.inequalities import Inequalities, bisect_segments, project_by_newton
from measurecvx.domains.level_sets import build_frame
from measurecvx.domains.settings import CORE, LEVEL_SETS, RESTRICTION
from measurecvx.numerics.fixed_draws import make_fixed_generator


class RestrictedDomain(DerivedDomain):
    """The points of `base` that satisfy `inequalities`. Write it as `base.restrict(g)`.

    `seed_points` (k, dim) are feasible, and include a point of each known component. `description` is the repr.
    """

    is_convex = False

    def __init__(self, base: Domain, inequalities: Inequalities, seed_points: Array, description: str) -> None:
        super().__init__(base)
        self.inequalities = inequalities
        self.seed_points = seed_points
        self.is_truncated = base.is_truncated
        self.move_operation_count = base.move_operation_count + RESTRICTION.move_operation_count
        self._description = description

    def __repr__(self) -> str:
        return self._description

    @property
    def graded_axes(self) -> Array:
        return self.base.graded_axes

    @cached_property
    def core(self) -> Domain:
        """The feasible part of the base's core, which is first moved to the nearest feasible point if it has none."""
        if not self.base.is_wide:
            return self
        base = self.base.core
        if not base.contains(self.seed_points).any():
            nearest = self.seed_points[np.abs(base.to_unit(self.seed_points) - 0.5).max(axis=1).argmin()]
            radii = np.maximum(base.upper - base.lower, CORE.min_relative_radius * np.abs(nearest))
            ends = np.c_[np.maximum(nearest - radii, self.lower), np.minimum(nearest + radii, self.upper)]
            base = self.base.make_graded(ends, ends)
        core = self._with_base(base)
        core.core = core
        return core

    def make_graded(self, ends: Array, core_ends: Array) -> Domain:
        graded = self._with_base(self.base.make_graded(ends, core_ends))
        graded.core = graded.base.core
        return graded

    def faces(self) -> tuple[Array, Array]:
        return self.base.faces()

    def scan(self, n: int) -> Array:
        return self._generate_points(n, self.base.scan)

    def make_mesh(self, n: int) -> Array:
        points = self._generate_points(n, self.base.make_mesh)
        return points if len(points) <= 1.3 * n else _subsample_rows(points, n)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        self._check_point_count(n)
        points = self._select_safe(self.base.sample(min(self._count_candidates(n), 4 * n), rng))[:n]
        return np.vstack([points, self._sample_chords(n - len(points), rng)])

    @np.errstate(all="ignore")
    def contains(self, points: Array) -> Array:
        is_inside = self.base.contains(points)
        candidates = self.base.project(points[is_inside])
        is_feasible = self.inequalities.is_satisfied(candidates)
        if not is_feasible.all():
            values, gradients = self.inequalities.differentiate(candidates[~is_feasible])
            margins = self.inequalities.compute_margins(self.base, candidates[~is_feasible], gradients)
            is_feasible[~is_feasible] = (values <= margins).all(axis=1)
        is_inside[is_inside] = is_feasible
        return is_inside

    @np.errstate(all="ignore")
    def project(self, points: Array) -> Array:
        points = self.base.project(points).copy()
        is_safe, is_near = self.inequalities.classify_points(self.base, points)
        if not is_safe.all():
            projected, is_feasible = project_by_newton(self.base, self.inequalities, points[~is_safe])
            if len(failed := projected[~is_feasible]):
                nearest = self.seed_points[self._seed_tree.query(self.to_unit(failed).clip(-1e100, 1e100))[1]]
                projected[~is_feasible] = bisect_segments(self.base, self.inequalities, nearest, failed)
            points[~is_safe] = projected
        if (is_on_boundary := is_near | ~is_safe).any():
            points[is_on_boundary] = self._snap_to_decimals(points[is_on_boundary])
        return points

    @np.errstate(all="ignore")
    def chart(self, points: Array) -> Chart:
        chart = self.base.chart(points)
        frame = build_frame(
            self.inequalities, points, chart, RESTRICTION.activation_distance, RESTRICTION.contact_distance
        )
        chart = chart if frame is None else frame.make_chart(points)

        @np.errstate(all="ignore")
        def move(steps: Array) -> Array:
            moved = chart.move(steps)
            return keep_unmoved(points, steps, self.project(moved.reshape(-1, self.dim)).reshape(moved.shape))

        return Chart(chart.lower, chart.upper, move, chart.basis)

    def _with_base(self, base: Domain) -> RestrictedDomain:
        """The same restriction of another version of the base domain."""
        is_inside = base.contains(self.seed_points)
        seed_points = self.seed_points[is_inside] if is_inside.any() else self.seed_points
        return RestrictedDomain(base, self.inequalities, seed_points, self._description)

    @cached_property
    def _seed_tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.to_unit(self.seed_points))

    @cached_property
    def _feasible_fraction(self) -> float:
        points = self.base.make_generic_points(RESTRICTION.seed_count // 4)
        return float(self.inequalities.is_satisfied(points).mean())

    def _count_candidates(self, n: int) -> int:
        """The number of points of the base domain among which about n are feasible."""
        return round(n / max(self._feasible_fraction, 1 / RESTRICTION.max_oversampling))

    @np.errstate(all="ignore")
    def _select_safe(self, points: Array) -> Array:
        return points[self.inequalities.classify_points(self.base, points)[0]]

    @np.errstate(all="ignore")
    def _generate_points(self, n: int, generate: Callable[[int], Array]) -> Array:
        """About n points: the feasible ones of the grid from `generate`, and one in each cell on the boundary."""
        grid = generate(self._count_candidates(n))
        cell_width = (len(grid) / self.piece_count) ** (-1 / self.freedom)
        is_safe = self.inequalities.classify_points(self.base, grid)[0]
        outside = _subsample_rows(grid[~is_safe], 4 * n)
        values, gradients = self.inequalities.differentiate(outside)
        gradient_norms = np.linalg.norm(gradients * self.get_length_scales(outside)[:, None], axis=2)
        adjacent = _subsample_rows(outside[(values <= 1.5 * cell_width * gradient_norms).all(axis=1)], n // 2 + 2)
        boundary, is_feasible = project_by_newton(self.base, self.inequalities, adjacent)
        boundary = np.vstack([self._snap_to_decimals(boundary[is_feasible]), self.seed_points])
        cells = unit_cube.make_sort_keys(np.floor(self.to_unit(boundary) / cell_width))
        boundary = _subsample_rows(boundary[np.unique(cells, return_index=True)[1]], n // 2 + 2)
        missing_count = n // 2 - int(is_safe.sum())
        points = np.vstack([grid[is_safe], boundary, self._sample_chords(missing_count, make_fixed_generator())])
        return unit_cube.get_unique_rows(points)

    def _sample_chords(self, n: int, rng: np.random.Generator) -> Array:
        """n random feasible points between pairs of seed points. Where such a point is infeasible, its seed is used."""
        if n <= 0:
            return self.seed_points[:0]
        points, others = rng.choice(self.seed_points, (2, n))
        for _ in range(2):
            trials = self.base.project(points + rng.random((n, 1)) * (rng.permutation(others) - points))
            with np.errstate(all="ignore"):
                points = np.where(self.inequalities.classify_points(self.base, trials)[0][:, None], trials, points)
        return points

    def _snap_to_decimals(self, points: Array) -> Array:
        """`points` (n, dim), with coordinates within rounding of a short decimal set to it, if that is feasible."""
        lengths = self.get_length_scales(points)
        factors = 10.0 ** (RESTRICTION.snap_digits - np.ceil(np.log10(np.where(lengths > 0, lengths, 1.0))))
        decimals = np.rint(points * factors) / factors + 0.0
        is_close = np.abs(decimals - points) <= 8 * LEVEL_SETS.jump_margin * (lengths + np.abs(points))
        if not len(changed := np.flatnonzero((is_close & (decimals != points)).any(axis=1))):
            return points
        snapped = self.base.project(np.where(is_close, decimals, points)[changed])
        is_safe = self.inequalities.classify_points(self.base, snapped)[0]
        points = points.copy()
        points[changed[is_safe]] = snapped[is_safe]
        return points


def _subsample_rows(points: Array, max_count: int) -> Array:
    """At most `max_count` of the rows of `points`, drawn with a fixed seed."""
    if len(points) <= max_count:
        return points
    return points[np.sort(make_fixed_generator().choice(len(points), max_count, replace=False))]

"""Inequalities g(x) <= 0 on a domain, and the projection onto the points that satisfy them."""

from typing import Any

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.domains.base import Domain
from measurecvx.domains.level_sets import LevelSetFunctions
from measurecvx.domains.settings import LEVEL_SETS, RESTRICTION


class Inequalities(LevelSetFunctions):
    """Functions that are at most zero at the feasible points of a domain."""

    row_ranges: Array
    """(count,) the largest magnitude of each function on a coarse grid."""

    def enclose(self, point: Any) -> Any:
        """The `Enclosure` (count,) of the functions, given that of a point. If there is none, raise ValueError."""
        raise ValueError("The inequalities have no enclosure.")

    def is_satisfied(self, points: Array) -> Array:
        """Whether each of `points` (n, dim) is feasible as computed, with no allowance for rounding."""
        return (self.evaluate(points) <= 0).all(axis=1)

    def compute_margins(self, domain: Domain, points: Array, gradients: Array) -> Array:
        """A multiple (n, count) of the rounding error at `points` (n, dim), given `gradients` (n, count, dim)."""
        magnitudes = np.abs(points) + domain.get_length_scales(points) / np.sqrt(domain.dim)
        finite_gradients = np.nan_to_num(np.abs(gradients), posinf=0.0)
        return LEVEL_SETS.jump_margin * (finite_gradients @ magnitudes[:, :, None])[..., 0]

    def classify_points(self, domain: Domain, points: Array) -> tuple[Array, Array]:
        """Whether each of `points` (n, dim) is feasible in any order of evaluation, and whether it is nearly active.

        A point on the boundary is safe only if its arithmetic is exact, or involves a single coordinate.
        """
        values = self.evaluate(points)
        is_safe = (values <= 0).all(axis=1)
        is_near = is_safe & (values > -RESTRICTION.near_fraction * self.row_ranges).any(axis=1)
        if is_near.any():
            near_points = points[is_near]
            gradients = self.differentiate(near_points)[1]
            is_term = (gradients != 0) & (near_points != 0)[:, None]
            is_long = np.frexp(near_points)[0] * 2**16 % 1 != 0
            is_inexact = (is_term.sum(axis=2) > 1) & (is_term & is_long[:, None]).any(axis=2)
            margins = self.compute_margins(domain, near_points, gradients)
            is_safe[is_near] = (values[is_near] <= -margins / 8 * is_inexact).all(axis=1)
        return is_safe, is_near


class LinearInequalities(Inequalities):
    """`A @ x <= b`, for `A` (count, dim). The values at `points` (n, dim) give each row's range."""

    def __init__(self, A: Array, b: Array, points: Array) -> None:
        self.A = A
        self.b = b
        self.is_jump = self.is_strict = np.ones(len(b), dtype=bool)
        self.row_ranges = np.abs(self.evaluate(points)).max(axis=0)

    def evaluate(self, points: Array) -> Array:
        return points @ self.A.T - self.b

    def differentiate(self, points: Array) -> tuple[Array, Array]:
        return self.evaluate(points), np.broadcast_to(self.A, (len(points), *self.A.shape))


def project_by_newton(domain: Domain, inequalities: Inequalities, starts: Array) -> tuple[Array, Array]:
    """Move `starts` (n, dim) within `domain` to the boundary of the feasible set, by the Gauss–Newton method.

    Return the points, and whether each is feasible.
    """
    points = starts.copy()
    results = starts.copy()
    is_feasible = np.zeros(len(points), dtype=bool)
    pending = np.arange(len(points))
    is_active = np.zeros((len(points), len(inequalities.row_ranges)), dtype=bool)
    for iteration in range(RESTRICTION.max_newton_steps):
        if not len(pending):
            break
        chart = domain.chart(points)
        linearization = inequalities.linearize(points, chart)
        values = linearization.values
        margins = LEVEL_SETS.jump_margin * np.nan_to_num(linearization.norms + linearization.magnitudes, posinf=0.0)
        is_violated = values > -margins / 2
        # Late iterations aim further inside, in case the function's own rounding error exceeds the margin.
        margins *= 4.0 ** max(iteration - RESTRICTION.max_newton_steps // 2, 0)
        is_active |= is_violated
        is_inside = ~is_violated.any(axis=1)
        results[pending[is_inside]] = points[is_inside]
        is_feasible[pending[is_inside]] = True
        is_done = is_inside & ((values >= -3 * margins).any(axis=1) | ~is_active.any(axis=1))
        if is_done.all():
            break
        distances = np.nan_to_num((values + margins) / linearization.norms, posinf=0.0, neginf=0.0)
        normals = np.nan_to_num(linearization.gradients / linearization.norms[..., None])
        # The most violated of the functions that have been violated are treated as equalities.
        selected = np.argsort(np.where(is_active, -distances, np.inf), axis=1)[:, : domain.freedom]
        entries = np.arange(len(points))[:, None], selected
        normals = normals[entries] * is_active[entries][..., None]
        steps = _solve_least_norm(normals, -distances[entries])
        is_blocked = np.where(steps > 0, chart.upper, chart.lower) == 0
        if is_blocked.any():
            steps = _solve_least_norm(normals * ~is_blocked[:, None], -distances[entries])
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / (RESTRICTION.max_step * 8.0**iteration), 1)
        moved = chart.move(steps[:, None])[:, 0]
        is_running = ~is_done & (moved != points).any(axis=1)
        points = moved[is_running]
        pending = pending[is_running]
        is_active = is_active[is_running]
    return results, is_feasible


def bisect_segments(domain: Domain, inequalities: Inequalities, inner: Array, outer: Array) -> Array:
    """The last feasible points (n, dim) on the segments from `inner` to `outer`, projected onto `domain`."""
    fractions = np.linspace(0, 1, RESTRICTION.section_count + 1)[1:-1, None]
    rows = np.arange(len(inner))
    for _ in range(RESTRICTION.section_steps):
        trials = domain.project((inner[:, None] + fractions * (outer - inner)[:, None]).reshape(-1, domain.dim))
        is_safe = inequalities.classify_points(domain, trials)[0].reshape(len(rows), -1)
        last = np.where(is_safe.any(axis=1), len(fractions) - is_safe[:, ::-1].argmax(axis=1), 0)
        trials = np.concatenate([inner[:, None], trials.reshape(len(rows), -1, domain.dim), outer[:, None]], axis=1)
        inner = trials[rows, last]
        outer = trials[rows, last + 1]
    return inner


def _solve_least_norm(normals: Array, residuals: Array) -> Array:
    """The shortest steps (n, p) whose products with `normals` (n, k, p) are `residuals` (n, k), by least squares."""
    gram = normals @ normals.mT + 64 * EPSILON * np.eye(normals.shape[1])
    return (np.linalg.solve(gram, residuals[..., None]).mT @ normals)[:, 0]

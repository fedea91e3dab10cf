"""A bounded set of linear inequalities."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import EPSILON, Array, apply_in_batches, make_read_only, read_real_array
from measurecvx.discrete import read_coordinate_names
from measurecvx.domains import interior, unit_cube
from measurecvx.domains.base import MAX_FREEDOM, Chart, Domain, check_dimension, clamp, keep_unmoved, make_fixed_chart
from measurecvx.domains.graded_regions import GradedPolytope
from measurecvx.domains.hull import Hull, find_facet_rows
from measurecvx.domains.settings import CORE, GRID, POLYTOPE


class Polytope(Domain):
    """The vectors x with `A @ x <= b`, which must form a bounded set. `names` label the coordinates.

    Rows may be redundant and in any units. Write an equality as two opposite rows.
    """

    scalar = False

    def __init__(self, A: ArrayLike, b: ArrayLike, names: Iterable[str] | None = None) -> None:
        self.A = make_read_only(read_real_array(A, "A"))
        self.b = make_read_only(read_real_array(b, "b"))
        self._rows, self._offsets = _select_nontrivial_rows(self.A, self.b)
        self.dim = self.A.shape[1]
        self.names = read_coordinate_names(names, self.dim, self.scalar)
        self._centre, self._axes, is_varying = interior.find_relative_interior(self._rows, self._offsets)
        self.freedom = len(self._axes)
        self._faces = self._rows[is_varying]
        self._limits = self._offsets[is_varying]
        self._face_tolerance = POLYTOPE.min_face_tolerance
        if self.freedom:
            self._hull = self._build_rounded_hull()
        self._prepare_rounding(*self._compute_bounding_box())

    def _compute_bounding_box(self) -> tuple[Array, Array]:
        """The lower and upper ends (dim,). They are attained, unless the polytope has too many dimensions to search."""
        if not self.freedom:
            return self._centre, self._centre
        if self.freedom > MAX_FREEDOM:
            # The Dikin ellipsoid, enlarged by the number of faces, contains the polytope. It needs no linear program.
            radii = len(self._faces) * np.linalg.norm(self._axes, axis=0)
            return self._centre - radii, self._centre + radii
        vertices = [self._hull.find_extreme_vertex(sign * axis) for axis in self._axes.T for sign in (-1, 1)]
        extremes = self._centre + np.array(vertices) @ self._axes
        return extremes.min(axis=0), extremes.max(axis=0)

    def find_extreme_vertex(self, direction: Array) -> Array:
        """A vertex (dim,) that maximizes the inner product with `direction` (dim,)."""
        if not self.freedom or not (self._axes @ direction).any():
            return self._centre
        return self._centre + self._hull.find_extreme_vertex(self._axes @ direction) @ self._axes

    @cached_property
    def core(self) -> Polytope:
        """The part of a wide polytope in a small box, as near to the origin as it can be. A flat one has no other."""
        is_wide = self.upper - self.lower >= CORE.min_wide_range
        if not is_wide.any() or not self.dim == self.freedom <= MAX_FREEDOM:
            return self
        nearest = self.project(np.clip(0.0, self.lower, self.upper)[None])[0, is_wide]
        radii = np.maximum(CORE.default_radius, CORE.min_relative_radius * np.abs(nearest).max())
        axes = np.eye(self.dim)[is_wide]
        return Polytope(
            np.r_[self._faces, axes, -axes], np.r_[self._limits, radii + nearest, radii - nearest], self.names
        )

    @property
    def graded_axes(self) -> Array:
        return np.full(self.dim, self.is_wide)

    def make_graded(self, ends: Array, core_ends: Array) -> Domain:
        return GradedPolytope(self, core_ends) if self.is_wide else self

    @cached_property
    def _face_centres(self) -> Array:
        return self._to_domain_points(self._hull.compute_face_centres()) if self.freedom else self.lower[None]

    def __repr__(self) -> str:
        return f"Polytope({len(self.b)} inequalities in {self.dim} dimension{'s' * (self.dim > 1)})"

    def scan(self, n: int) -> Array:
        if self.freedom <= 1:
            return self.make_mesh(max(n | 1, 3))
        if self.freedom > MAX_FREEDOM:  # the points only check a kernel, which is not worth a search for vertices
            self._check_point_count(n)
            return self._to_domain_points(self._hull.sample_interior(n))
        return self._generate_points(n, self._face_centres[: max(n, POLYTOPE.min_face_centre_count)])

    def make_mesh(self, n: int) -> Array:
        self._check_point_count(n)
        if not self.freedom:
            return self._face_centres.copy()
        if self.freedom == 1:
            first = self._hull.vertices.min()
            last = self._hull.vertices.max()
            return unit_cube.get_unique_rows(
                self._to_domain_points(first + unit_cube.make_levels(n)[:, None] * (last - first))
            )
        return self._generate_points(n, self._face_centres[1 : 1 + min(len(self._hull.vertices), n // 2)])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        self._check_point_count(n)
        return (
            self._to_domain_points(self._hull.sample_interior(n, rng))
            if self.freedom
            else self._face_centres.repeat(n, axis=0)
        )

    def contains(self, points: Array) -> Array:
        with np.errstate(invalid="ignore"):
            is_feasible = lambda block: np.all(block @ self._rows.T <= self._offsets + self._row_tolerances, axis=1)
            return apply_in_batches(is_feasible, points, len(self._rows))

    def faces(self) -> tuple[Array, Array]:
        return self._faces, self._limits

    def project(self, points: Array) -> Array:
        if not self.freedom:
            return self._face_centres.repeat(len(points), axis=0)
        is_safe = apply_in_batches(self._compute_contraction, points, len(self._faces)) <= 0
        is_unsafe = ~(is_safe & self.contains(points) & np.all((points >= self.lower) & (points <= self.upper), axis=1))
        nearest = points.copy()
        if is_unsafe.any():
            nearest[is_unsafe] = self._to_domain_points(self._hull.project(self._to_hull_points(points[is_unsafe])))
        return nearest

    def is_on_boundary(self, points: Array) -> Array:
        return (
            self._hull.compute_gauge(self._to_hull_points(points)) >= 1 - self._face_tolerance
            if self.freedom
            else super().is_on_boundary(points)
        )

    def chart(self, points: Array) -> Chart:
        if not self.freedom:
            return make_fixed_chart(points)
        lower, basis, move_locally, is_straight = self._hull.chart(self._to_hull_points(points))

        def move(steps: Array) -> Array:
            moved = self._to_domain_points(move_locally(steps).reshape(-1, self.freedom))
            return keep_unmoved(points, steps, moved.reshape(*steps.shape[:2], self.dim))

        return Chart(lower, np.ones(lower.shape), move, basis @ self._axes if is_straight else None)

    def _generate_points(self, n: int, face_centres: Array) -> Array:
        """`face_centres`, points on faces of each dimension in the proportions of a grid, and interior points."""
        self._check_point_count(n)
        depths = range(1, min(self.freedom, GRID.max_dim))
        fraction = min(1 / 4, 2 * self.freedom / n ** (1 / self.freedom))
        parts = [self._hull.sample_boundary(int(n * fraction / depth**2), depth) for depth in depths]
        parts.append(self._hull.sample_interior(max(n - len(face_centres) - sum(map(len, parts)), n // 4)))
        return unit_cube.get_unique_rows(np.vstack([face_centres, self._to_domain_points(np.vstack(parts))]))

    def _build_rounded_hull(self) -> Hull:
        """Move the centre and the axes so that the polytope is well rounded, by all rows and then by its facets."""
        is_facet = np.ones(len(self._faces), dtype=bool)
        for is_final in (False, True):
            self._centre, self._axes = interior.find_analytic_centre(
                self._faces[is_facet], self._limits[is_facet], self._centre, self._axes
            )
            self._centre_slack = self._limits - self._faces @ self._centre
            normals = self._faces @ self._axes.T / self._centre_slack[:, None]
            magnitudes = np.abs(self._centre) + np.abs(self._axes).sum(axis=0)
            self._rounding_error = np.max(interior.bound_rounding_error(self._faces, magnitudes) / self._centre_slack)
            if not is_final:
                is_facet = find_facet_rows(
                    normals, min(max(POLYTOPE.min_face_tolerance / 8, self._rounding_error), 1e-4)
                )
        self._face_tolerance = min(max(POLYTOPE.min_face_tolerance, 32 * self._rounding_error), 0.25)
        widths = np.linalg.norm(self._axes, axis=0)
        units = np.where(widths > 0, widths, np.inf)
        self._inverse_axes = np.linalg.pinv(self._axes / units, rcond=0) / units[:, None]
        return Hull(normals[is_facet], self._face_tolerance)

    def _prepare_rounding(self, low: Array, high: Array) -> None:
        """Set the bounding box, and what `_to_domain_points` needs to give exact vertices and to stay inside."""
        # A coordinate is snapped only so far that no face moves by more than a fraction of the face tolerance.
        sensitivity = (
            np.max(np.abs(self._faces) / self._centre_slack[:, None], axis=0) if self.freedom else np.zeros(self.dim)
        )
        self._snap_tolerance = np.minimum(
            self._face_tolerance / (8 * self.dim * np.maximum(sensitivity, EPSILON**8)),
            self._face_tolerance * (high - low),
        )
        self._quantum = 2.0 ** (np.frexp(np.where(high > low, high - low, np.abs(high)))[1] - 10)
        low, high = (self._snap_to_binary_fractions(ends) for ends in (low, high))
        magnitudes = np.maximum(np.abs(low), np.abs(high))
        for row, offset in zip(self._rows, self._offsets):
            if np.count_nonzero(row) == 1:
                i = np.flatnonzero(row)[0]
                end = offset / row[i] + 0.0
                end = np.nextafter(end, -np.inf * row[i]) if end * row[i] > offset else end
                ends = high if row[i] > 0 else low
                if (
                    np.sign(row[i]) * (end - ends[i])
                    <= self._face_tolerance * (high[i] - low[i]) + 64 * EPSILON * magnitudes[i]
                ):
                    ends[i] = end
        self.lower = make_read_only(np.minimum(low, high))
        self.upper = make_read_only(high)
        drift = self._face_tolerance * np.abs(self._rows) @ (self.upper - self.lower)
        self._row_tolerances = 4 * POLYTOPE.min_width_in_rounding_errors * interior.bound_rounding_error(
            self._rows, magnitudes
        ) + drift * self._is_constant(self._rows)
        self._sparsity = (self._faces != 0).T.astype(float)
        self._errors = interior.bound_rounding_error(self._faces, np.eye(self.dim))
        self._has_long_mantissa = np.any(np.frexp(self._faces)[0] * 2**16 % 1 != 0, axis=1)

    def _is_constant(self, rows: Array) -> Array:
        """Whether each row is constant over the polytope, as those of an equality are."""
        return np.all(
            np.abs(rows @ self._axes.T) <= POLYTOPE.rank_tolerance * np.abs(rows) @ np.abs(self._axes.T), axis=1
        )

    def _to_hull_points(self, points: Array) -> Array:
        return (points - self._centre) @ self._inverse_axes

    def _snap_to_binary_fractions(self, points: Array) -> Array:
        """The points, with each coordinate that is nearly a short binary fraction set to it."""
        multiples = np.rint(points / self._quantum) * self._quantum + 0.0
        return np.where(np.abs(points - multiples) <= self._snap_tolerance, multiples, points)

    def _compute_contraction(self, points: Array) -> Array:
        """The fraction toward the centre by which each point must move to be inside in any summation order."""
        multiples = points / self._quantum
        # A sum with one term has no order, and a sum of products of short binary numbers is exact.
        is_inexact = ((points != 0) @ self._sparsity > 1) & (
            self._has_long_mantissa | ((np.rint(multiples) != multiples) @ self._sparsity > 0)
        )
        excess = points @ self._faces.T - self._limits + is_inexact * (np.abs(points) @ self._errors)
        return np.max(excess / self._centre_slack, axis=1)

    def _to_domain_points(self, hull_points: Array) -> Array:
        """The user's points for points of the hull."""
        # Clipping one coordinate could cross a thin polytope, so any overshoot goes back along its ray.
        inside = hull_points / np.maximum(self._hull.compute_gauge(hull_points), 1)[:, None]
        return apply_in_batches(self._round_inward, self._centre + inside @ self._axes, len(self._faces))

    def _round_inward(self, points: Array) -> Array:
        """`points`, snapped to binary fractions and ends, then contracted until they are inside despite rounding."""
        points = self._snap_to_binary_fractions(points)
        points = np.where(points <= self.lower + self._snap_tolerance, self.lower, points)
        points = np.where(points >= self.upper - self._snap_tolerance, self.upper, points)
        contraction = self._compute_contraction(points)
        pending = np.flatnonzero(contraction > 0)
        if not len(pending):
            return points
        start = points[pending]
        sensitivity = contraction[pending, None] + self._rounding_error
        factor = 2.0
        # Try first to leave alone the coordinates that are at their ends, unless that would lift the point off its
        # face, as it can in a thin polytope. The centre itself ends the search.
        is_movable = (start != self.lower) & (start != self.upper)
        slack_changes = (
            (factor * sensitivity * ~is_movable * (self._centre - start)) @ self._faces.T / self._centre_slack
        )
        is_movable |= np.abs(slack_changes).max(axis=1, keepdims=True) > self._face_tolerance / 2
        while len(pending):
            fraction = np.minimum(factor * sensitivity, 1)
            points[pending] = clamp(start + fraction * is_movable * (self._centre - start), self.lower, self.upper)
            is_open = (self._compute_contraction(points[pending]) > 0) & (
                (fraction[:, 0] < 1) | ~is_movable.all(axis=1)
            )
            pending = pending[is_open]
            start = start[is_open]
            sensitivity = sensitivity[is_open]
            is_movable = np.ones(start.shape, dtype=bool)
            factor = 2 * factor
        return points


def _select_nontrivial_rows(A: Array, b: Array) -> tuple[Array, Array]:
    """The rows of `A` and `b` that can be violated, scaled by powers of two, which is exact."""
    if A.ndim != 2 or not A.shape[1] or b.shape != A.shape[:1]:
        raise ValueError(f"A Polytope needs A of shape (m, d) and b of shape (m,), not {A.shape} and {b.shape}.")
    check_dimension(A.shape[1])
    if len(b) > POLYTOPE.max_row_count:
        raise ValueError(f"The Polytope has {len(b):,} inequalities, and the limit is {POLYTOPE.max_row_count:,}.")
    if not np.isfinite(A).all():
        raise ValueError("The entries of A must be finite.")
    is_zero = ~A.any(axis=1)
    if np.any(b[is_zero] < 0) or np.any(b == -np.inf):
        raise ValueError(interior.EMPTY_MESSAGE)
    is_nontrivial = ~is_zero & (b < np.inf)
    if not is_nontrivial.any():
        raise ValueError(interior.UNBOUNDED_MESSAGE)
    scales = 2.0 ** -np.frexp(np.abs(A[is_nontrivial]).max(axis=1))[1]
    return A[is_nontrivial] * scales[:, None], b[is_nontrivial] * scales

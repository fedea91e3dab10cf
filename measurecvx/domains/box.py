"""Boxes and intervals."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, make_read_only, read_real_array
from measurecvx.discrete import read_coordinate_names
from measurecvx.domains import unit_cube
from measurecvx.domains.base import Chart, Domain, check_dimension, clamp, format_numbers, interpolate
from measurecvx.domains.grading import GradedMetric
from measurecvx.domains.settings import CORE, GRID


class Box(Domain):
    """The vectors whose coordinates each lie in a closed range: `Box([(0, 1), (2, 5)])` or `Box(K=(0, 1), V=(2, 5))`.

    Names label tables and plots. A range of zero width fixes its coordinate. Ends may be infinite.
    """

    scalar = False

    def __init__(self, ranges: ArrayLike | Mapping[str, ArrayLike] | None = None, /, **named: ArrayLike) -> None:
        if ranges is not None and named:
            raise TypeError("Give a Box its ranges either as a list or by name, not both.")
        range_values = named if ranges is None else ranges
        names = list(range_values) if isinstance(range_values, Mapping) else None
        ends = read_real_array(
            list(range_values.values()) if isinstance(range_values, Mapping) else range_values,
            f"The ends of the {type(self).__name__}",
        )
        if ends.ndim != 2 or ends.shape[1] != 2 or not len(ends):
            raise ValueError(
                "A Box needs a (lo, hi) pair for each coordinate, as in Box([(0, 1), (2, 5)]), "
                f"not an array of shape {ends.shape}."
            )
        self.dim = len(ends)
        self.lower = make_read_only(ends[:, 0].copy())
        self.upper = make_read_only(ends[:, 1].copy())
        self.names = read_coordinate_names(names, self.dim, self.scalar)
        self._free_axes = np.flatnonzero(self.lower < self.upper)
        self.freedom = len(self._free_axes)
        check_dimension(self.freedom)
        if (is_reversed := self.lower > self.upper).any():
            name = self.names[is_reversed.argmax()]
            raise ValueError(f"{self} is empty: the lower end of {name} is above its upper end. Swap them.")
        self._free_lower = self.lower[self._free_axes]
        self._free_upper = self.upper[self._free_axes]

    @cached_property
    def _directions(self) -> Array:
        return (self._free_axes[:, None] == np.arange(self.dim)).astype(float)

    @property
    def graded_axes(self) -> Array:
        return self.lower < self.upper

    @cached_property
    def core(self) -> Box:  # type: ignore[override]
        is_wide = self.upper >= self.lower + CORE.min_wide_range
        is_wide &= self.graded_axes
        if not is_wide.any():
            return self
        centre = np.clip(0.0, self.lower, self.upper)
        radius = np.where(is_wide, np.maximum(CORE.default_radius, CORE.min_relative_radius * np.abs(centre)), np.inf)
        return self.with_ends(np.c_[np.maximum(centre - radius, self.lower), np.minimum(centre + radius, self.upper)])

    @cached_property
    def _metric_box(self) -> Box:
        """The box whose grid and metric this one uses. An unbounded box has none of its own before `make_graded`."""
        return self if self.is_bounded else self.core

    def with_ends(self, ends: Array) -> Box:
        """A box with the same names and kind of point, and these ends (dim, 2)."""
        return Interval(*ends[0]) if self.scalar else Box(dict(zip(self.names, ends)))

    def make_graded(self, ends: Array, core_ends: Array) -> Box:
        return GradedBox(self, ends, core_ends)

    def to_unit(self, points: Array) -> Array:
        return Domain.to_unit(self._metric_box, points)

    def from_unit(self, fractions: Array) -> Array:
        return Domain.from_unit(self._metric_box, fractions)

    def get_length_scales(self, points: Array) -> Array:
        return Domain.get_length_scales(self._metric_box, points)

    def __repr__(self) -> str:
        ranges = [f"({format_numbers(ends)})" for ends in zip(self.lower, self.upper)]
        if self.names == read_coordinate_names(None, self.dim, scalar=False):
            return f"Box([{', '.join(ranges)}])"
        return f"Box({', '.join(f'{name}={ends}' for name, ends in zip(self.names, ranges))})"

    def scan(self, n: int) -> Array:
        self._check_point_count(n)
        if self.freedom > GRID.max_dim:
            return unit_cube.get_unique_rows(self._to_domain_points(unit_cube.generate_scan(n, self.freedom)))
        return self._make_grid(unit_cube.choose_level_counts(n, self.freedom, min_count=3, stride=2))

    def make_mesh(self, n: int) -> Array:
        self._check_point_count(n)
        if n < 2**self.freedom:
            return self._to_domain_points(unit_cube.generate_points(n, self.freedom))
        return self._make_grid(unit_cube.choose_level_counts(n, self.freedom, min_count=2, stride=1))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        self._check_point_count(n)
        return self._to_domain_points(unit_cube.generate_points(n, self.freedom, rng))

    def contains(self, points: Array) -> Array:
        return np.all((points >= self.lower) & (points <= self.upper), axis=-1)

    def project(self, points: Array) -> Array:
        return clamp(points, self.lower, self.upper)

    def chart(self, points: Array) -> Chart:
        low = self._free_lower
        high = self._free_upper
        width = self.get_length_scales(points)[:, None, self._free_axes]
        start = points[:, None, self._free_axes]
        lower = (low - start) / width
        upper = (high - start) / width

        def move(steps: Array) -> Array:
            moved = clamp(start + clamp(steps, lower, upper) * width, low, high)
            np.copyto(moved, low, where=steps <= lower)
            np.copyto(moved, high, where=steps >= upper)
            return self._insert_fixed_coordinates(moved)

        return Chart(lower[:, 0], upper[:, 0], move, width[:, 0, :, None] * self._directions)

    def faces(self) -> tuple[Array, Array]:
        return np.vstack([np.eye(self.dim), -np.eye(self.dim)]), np.concatenate([self.upper, -self.lower])

    def _make_grid(self, counts: Sequence[int]) -> Array:
        # Far from the origin, neighbouring levels can round to one float.
        axes = [np.unique(self._compute_levels(index, count)) for index, count in enumerate(counts)]
        return self._insert_fixed_coordinates(unit_cube.make_grid(axes))

    def _compute_levels(self, index: int, count: int) -> Array:
        """`count` grid levels along the free coordinate with this index."""
        return interpolate(
            self._metric_box._free_lower[index], self._metric_box._free_upper[index], unit_cube.make_levels(count)
        )

    def _to_domain_points(self, fractions: Array) -> Array:
        return self._insert_fixed_coordinates(
            interpolate(self._metric_box._free_lower, self._metric_box._free_upper, fractions)
        )

    def _insert_fixed_coordinates(self, free_coordinates: Array) -> Array:
        """Points (..., dim), from `free_coordinates` (..., freedom)."""
        if self.freedom == self.dim:
            return free_coordinates
        points = np.empty((*free_coordinates.shape[:-1], self.dim))
        points[...] = self.lower
        points[..., self._free_axes] = free_coordinates
        return points


class Interval(Box):
    """The numbers from lo to hi, both included. A point is a float. Either end may be infinite."""

    scalar = True

    def __init__(self, lo: float, hi: float) -> None:
        if np.ndim(lo) or np.ndim(hi):
            raise ValueError("Each end of an Interval is one number. For several coordinates, use mc.Box.")
        super().__init__([(lo, hi)])

    def __repr__(self) -> str:
        return f"Interval({format_numbers([self.lower, self.upper])})"


class GradedBox(Box):
    """The box `original` cut to finite `ends` (dim, 2), with its resolution concentrated in `core_ends` (dim, 2)."""

    def __init__(self, original: Box, ends: Array, core_ends: Array) -> None:
        self.scalar = original.scalar
        super().__init__(dict(zip(original.names, ends)))
        self.original = original
        self.is_truncated = bool((self.lower > original.lower).any() or (self.upper < original.upper).any())
        self.core = original.with_ends(core_ends.clip(ends[:, :1], ends[:, 1:]))
        is_whole = (self.lower == original.lower) & (self.upper == original.upper)
        self._metric = GradedMetric(np.c_[self.lower, self.upper], np.c_[self.core.lower, self.core.upper], is_whole)

    def __repr__(self) -> str:
        return repr(self.original)

    def to_unit(self, points: Array) -> Array:
        return self._metric.to_unit(points)

    def from_unit(self, fractions: Array) -> Array:
        return np.stack([self._metric.interpolate(axis, fractions[..., axis]) for axis in range(self.dim)], axis=-1)

    def get_length_scales(self, points: Array) -> Array:
        return self._metric.get_length_scales(points)

    def _compute_levels(self, index: int, count: int) -> Array:
        return self._metric.interpolate(self._free_axes[index], unit_cube.make_levels(count))

    def _to_domain_points(self, fractions: Array) -> Array:
        columns = [self._metric.interpolate(int(axis), column) for axis, column in zip(self._free_axes, fractions.T)]
        return self._insert_fixed_coordinates(np.stack(columns, axis=-1) if columns else fractions)

"""The length scale in each part of a domain, which may be far smaller than a cell of the grid."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.numerics.finite_differences import STENCILS
from measurecvx.solver.geometry import embed_points, find_nearest_neighbors
from measurecvx.solver.pricing.local.settings import LENGTH_SCALE


@dataclass(frozen=True)
class LengthScale:
    """A length for each coordinate at each point: `cell`, or less near narrow maxima.

    Those are at `centres` (k, dim), with `widths` (k, dim) in unit coordinates. Each coordinate is treated separately.
    """

    domain: Domain
    cell: float
    centres: Array = field(default_factory=lambda: np.empty(0))
    widths: Array = field(default_factory=lambda: np.empty(0))

    def add_maxima(self, points: Array, widths: Array) -> LengthScale:
        """The length scale with more maxima at `points` (n, dim), whose `widths` (n, freedom) are in their charts."""
        if not (is_narrow := widths.min(axis=1) < LENGTH_SCALE.narrow_width * self.cell).any():
            return self
        centres = points[is_narrow]
        widths = widths[is_narrow]
        jacobian = self._compute_jacobian(centres)
        widths = widths.min(axis=1)[:, None] if jacobian is None else (jacobian * widths[:, :, None]).max(axis=1)
        widths = np.where(widths > 0, widths, self.cell) + np.zeros(centres.shape)
        if len(self.centres):
            centres = np.vstack([self.centres, centres])
            widths = np.vstack([self.widths, widths])
        return replace(self, centres=centres, widths=widths)

    def compute_lengths(self, points: Array) -> Array:
        """The length (n, freedom) along each axis of the chart at each of `points` (n, dim)."""
        lengths = np.full((len(points), self.domain.freedom), self.cell)
        if not len(self.centres):
            return lengths
        columns = [np.interp(x, *table[:2]) for x, table in zip(self.domain.to_unit(points).T, self._tables)]
        local_lengths = np.column_stack(columns)
        if (jacobian := self._compute_jacobian(points)) is None:
            return np.minimum(lengths, local_lengths.min(axis=1)[:, None])
        return np.minimum(lengths, 1 / (jacobian / local_lengths[:, None] + 1e-300).max(axis=2))

    def compute_spacing(self, points: Array) -> Array:
        """An initial finite-difference step (n, freedom) for atoms at `points` (n, dim)."""
        lengths = self.compute_lengths(points)
        is_narrow = lengths < LENGTH_SCALE.narrow_width * self.cell
        return np.where(
            is_narrow,
            np.clip(lengths / STENCILS.spacings_per_radius, STENCILS.min_spacing, STENCILS.max_spacing),
            STENCILS.max_spacing,
        )

    def compute_positions(self, points: Array, groups: Indices | None = None, domain: Domain | None = None) -> Array:
        """Like `geometry.positions`, but stretched so that the length scale is `step` everywhere.

        Given `domain`, a partition of this one, points in different pieces of it lie far apart.
        """
        result = embed_points(domain or self.domain, points, groups)
        for axis, (knots, _, cumulative) in enumerate(self._tables):
            result[:, axis] = self.step * np.interp(result[:, axis], knots, cumulative)
        return result

    def locate_points(self, fractions: Array) -> Array:
        """The points of the bounding box that lie `fractions` (n, dim) of the way along each stretched coordinate."""
        if len(self.centres):
            columns = [np.interp(x * table[2][-1], table[2], table[0]) for x, table in zip(fractions.T, self._tables)]
            fractions = np.column_stack(columns)
        return self.domain.from_unit(fractions)

    def find_neighbours(self, points: Array, subset: Indices | None = None) -> Indices:
        """The indices of the points around each point, or each of `subset`. A missing neighbour is the point itself."""
        indices = np.arange(len(points)) if subset is None else subset
        if len(points) < 2:
            return indices[:, None]
        if self.domain.dim == 1:
            order = np.argsort(points[:, 0], kind="stable")
            neighbours = np.empty((2, len(points)), dtype=np.intp)
            neighbours[0, order] = np.r_[order[0], order[:-1]]
            neighbours[1, order] = np.r_[order[1:], order[-1]]
            return neighbours.T if subset is None else neighbours.T[subset]
        # Scattered points need more neighbours than a lattice does before they are surrounded.
        count = min((2 if subset is None else 4) * self.domain.freedom, len(points) - 1)
        distances, neighbours = find_nearest_neighbors(self.compute_positions(points), count, subset)
        return np.asfortranarray(np.where(distances < 2 * self.domain.dim, neighbours, indices[:, None]))

    @cached_property
    def step(self) -> float:
        return 1 / max((float(cumulative[-1]) for _, _, cumulative in self._tables), default=1 / self.cell)

    @cached_property
    def _tables(self) -> list[tuple[Array, Array, Array]]:
        """For each coordinate: knots, the length at each, and the number of lengths before it."""
        if not len(self.centres):
            return []
        tables = []
        multiples = 2.0 ** np.arange(-2, 44)
        for centres, widths in zip(self.domain.to_unit(self.centres).T, self.widths.T):
            offset_knots = centres[:, None] + widths[:, None] * np.r_[-multiples, multiples]
            knots = np.unique(np.r_[0.0, 1.0, centres, offset_knots.ravel()].clip(0, 1))
            limits = np.full(len(knots), self.cell)
            np.minimum.at(limits, np.searchsorted(knots, centres.clip(0, 1)), widths)
            ramp = LENGTH_SCALE.growth_rate * knots
            from_left = np.minimum.accumulate(limits - ramp) + ramp
            from_right = np.minimum.accumulate((limits + ramp)[::-1])[::-1] - ramp
            lengths = np.maximum(np.minimum(from_left, from_right), STENCILS.min_spacing)
            tables.append((knots, lengths, np.r_[0.0, np.cumsum(2 * np.diff(knots) / (lengths[1:] + lengths[:-1]))]))
        return tables

    def _compute_jacobian(self, points: Array) -> Array | None:
        """How far (n, freedom, dim) each axis of a flat chart moves each unit coordinate."""
        if (basis := self.domain.chart(points).basis) is None:
            return None
        extents = self.domain.get_length_scales(points)[:, None]
        return np.abs(basis) / np.where(extents > 0, extents, 1.0)


def estimate_widths(
    domain: Domain, points: Array, compute_decrease: Callable[[Array, Indices], Array], max_width: float
) -> Array:
    """The step (n, freedom) from each of `points` along each axis over which a function decreases by about one.

    `compute_decrease(moved, indices)` compares moved points with `points[indices]`. The side with the smaller decrease
    counts, so that a jump is not taken for a narrow maximum.
    """
    widths = np.full((len(points), domain.freedom), max_width)
    directions = np.eye(domain.freedom)
    indices, axes = np.indices(widths.shape).reshape(2, -1)
    for _ in range(LENGTH_SCALE.max_width_steps):
        steps = (widths[indices, axes, None] * directions[axes])[:, None] * np.array([[1.0], [-1.0]])
        moved = domain.chart(points[indices]).move(steps)
        decreases = compute_decrease(moved.reshape(-1, domain.dim), indices.repeat(2)).reshape(-1, 2)
        is_blocked = (moved == points[indices, None]).all(axis=2)
        decrease = np.where(is_blocked, decreases[:, ::-1], decreases).min(axis=1)
        is_steep = (decrease > 2) & (widths[indices, axes] > 1e2 * STENCILS.min_spacing)
        if not is_steep.any():
            break
        indices = indices[is_steep]
        axes = axes[is_steep]
        decrease = decrease[is_steep]
        widths[indices, axes] *= np.where(decrease < np.inf, np.maximum(np.sqrt(0.5 / decrease), 1e-3), 0.25)
    return widths

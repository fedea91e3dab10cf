"""The metric of a wide box: uniform in a core, and logarithmic in the distance from it.

Points keep the user's coordinates, so a breakpoint and its neighbouring floats stay distinct. Only the grid, the
samples, the unit coordinates and the charts' step lengths change.
"""

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains.settings import GRADING


class GradedMetric:
    """The metric within `ends` (dim, 2) whose resolution is concentrated in `core_ends` (dim, 2).

    `is_whole` (dim,) marks the axes whose ends are the user's, and not a truncation.
    """

    def __init__(self, ends: Array, core_ends: Array, is_whole: Array) -> None:
        self._ends = ends
        self._radius = (core_ends[:, 1] - core_ends[:, 0]) / 2
        self._centre = core_ends[:, 0] + self._radius
        self._is_graded = (core_ends != ends).any(axis=1)
        self._maps = [self._compute_map(axis, is_whole[axis]) for axis in range(len(ends))]

    def to_unit(self, points: Array) -> Array:
        columns = [np.interp(points[..., axis], *knots) for axis, knots in enumerate(self._maps)]
        return np.stack(columns, axis=-1)

    def interpolate(self, axis: int, fractions: Array) -> Array:
        """The values of one coordinate whose unit coordinates are `fractions`."""
        knots, levels = self._maps[axis]
        return np.interp(fractions, levels, knots).clip(knots[0], knots[-1])

    def get_length_scales(self, points: Array) -> Array:
        widths = self._ends[:, 1] - self._ends[:, 0]
        lengths = GRADING.chart_length * np.hypot(self._radius, points - self._centre)
        return np.where(self._is_graded, np.minimum(lengths, widths), widths)

    def _compute_map(self, axis: int, is_whole: bool) -> tuple[Array, Array]:
        """Increasing knots along an axis, and the unit coordinate of each."""
        ends = self._ends[axis]
        if not self._is_graded[axis]:
            return ends, np.array([0.0, float(ends[1] > ends[0])])
        centre = self._centre[axis]
        radius = self._radius[axis]
        first, last = np.arcsinh((ends - centre) / radius) / GRADING.knot_spacing
        inner = centre + radius * np.sinh(GRADING.knot_spacing * np.arange(np.ceil(first + 0.5), last - 0.5))
        knots = np.unique(np.r_[ends, inner.clip(*ends)])
        distances = np.arcsinh((knots - centre) / radius)
        fractions = distances / (GRADING.compression + np.abs(distances))
        fractions = (fractions - fractions[0]) / (fractions[-1] - fractions[0])
        if is_whole:
            fractions += GRADING.uniform_fraction * ((knots - ends[0]) / (ends[1] - ends[0]) - fractions)
        return knots, fractions

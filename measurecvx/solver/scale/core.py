"""The core of a wide domain: the box in which the problem's constants and the kernels' variation put the mass.

Each coordinate is scanned along a line through the present core, on a grid that is logarithmic far from it. The scan
gives a range for that coordinate, and is repeated until the ranges stop changing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.domains import Domain
from measurecvx.domains.base import require_searchable
from measurecvx.domains.settings import CORE
from measurecvx.kernels.couplings import CouplingKernel
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.scale.truncation import find_finite_ends, move_inside


@dataclass(frozen=True)
class CoreSearchSettings:
    max_sweeps: int = 10
    """A sweep narrows a range by up to a factor of 100, so these locate a feature to the precision of a float."""
    max_levels: int = 513
    min_levels: int = 65
    line_entries: int = 2**19
    """Kernel values on one line, between those numbers of levels."""
    markov_factor: float = 4.0
    """By Markov's inequality, a nonnegative row exceeds this multiple of its mean on at most a quarter of the mass."""
    likelihood_drop: float = 2.0
    """A log-likelihood falls by this much at two standard errors."""
    variation_fraction: float = 0.05
    """A row counts as constant where it is within this fraction of its range from its value at the end."""
    max_local_fraction: float = 1 / 16
    """A range that covers more of the coordinate than this, towards a far end, would grow with the domain."""
    min_growth: float = 1e6
    """With no other evidence, a row that grows by this factor from the default core to an end makes that the core."""
    min_narrowing: float = 100.0
    """A bounded coordinate keeps its uniform metric unless its core is narrower by this factor,"""
    min_narrowing_if_badly_scaled: float = 4.0
    """or by this one, if some row's mean over the domain is far above its constant."""


SETTINGS = CoreSearchSettings()


@dataclass(frozen=True)
class RowConstants:
    """What a program says about the size of one block's integrals z: `matrix` z is comparable with `constants`."""

    matrix: sp.csr_array
    constants: Array
    is_upper_limit: Array
    is_lower_limit: Array
    cost: Array | None
    """The objective's coefficients on z, if it is linear."""
    mass: float
    """The block's total mass, or NaN if it is free."""
    allows_default_core: bool
    """Whether a start in any small box is harmless. It is not for a criterion of an information matrix."""
    is_badly_scaled: bool = False


def select_domain(
    domain: Domain, parts: Sequence[Part], samples: Array | None, constants: RowConstants | None = None
) -> Domain:
    """The domain for the solver: `domain` itself, or a finite one with a graded metric.

    `samples` (n, dim) are those of a transport cost. Without `constants`, only the kernels are considered.
    """
    require_searchable(domain.freedom)
    for part in parts:
        if isinstance(part.kernel, CouplingKernel):
            samples = part.kernel.get_seed_points()
    is_badly_scaled = constants is not None and constants.is_badly_scaled
    whole = np.c_[domain.lower, domain.upper]
    default = np.c_[domain.core.lower, domain.core.upper]
    is_far = whole != default
    axes = np.flatnonzero(domain.graded_axes & (is_far.any(axis=1) | is_badly_scaled))
    if not len(axes):
        return domain
    ends = find_finite_ends(domain, parts, default)
    core = default.copy()
    is_found = np.zeros(domain.dim, dtype=bool)
    is_shrinking = np.zeros(domain.dim, dtype=bool)
    for _ in range(SETTINGS.max_sweeps):
        previous = core.copy()
        for axis in axes:
            line = _Line(domain.make_graded(ends, core), parts, int(axis), is_far[axis], ends[axis] != whole[axis])
            interval = line.find_range(constants) if samples is None else _compute_hull(samples[:, axis])
            if interval is not None:
                is_found[axis] = True
                is_shrinking[axis] = np.ptp(interval) <= 1e-12 * np.abs(interval).max()
                core[axis] = core[axis] if is_shrinking[axis] and samples is None else interval
        is_moving = np.abs(core - previous).max(axis=1) > 0.25 * np.ptp(core, axis=1)
        if samples is not None or not is_moving.any():
            break
    else:
        is_shrinking |= is_moving
    # A jump, or a minimum of zero, has a position but no width.
    radii = np.minimum(np.ptp(default, axis=1), np.ptp(ends, axis=1)) / 2
    centres = core.mean(axis=1)
    radii = np.maximum(radii, CORE.min_relative_radius * np.abs(centres))
    core[is_shrinking] = np.c_[centres - radii, centres + radii][is_shrinking].clip(*np.hsplit(ends[is_shrinking], 2))
    narrowing = SETTINGS.min_narrowing_if_badly_scaled if is_badly_scaled else SETTINGS.min_narrowing
    is_graded = (is_found & (narrowing * np.ptp(core, axis=1) < np.ptp(ends, axis=1))) | (ends != whole).any(axis=1)
    return grade_domain(domain, parts, np.where(is_graded[:, None], core, ends)) if is_graded.any() else domain


def grade_domain(domain: Domain, parts: Sequence[Part], core_ends: Array) -> Domain:
    """The domain with this core (dim, 2), cut to the ends within which the kernels can be evaluated."""
    return domain.make_graded(find_finite_ends(domain, parts, core_ends), core_ends)


class _Line:
    """The kernels along one coordinate, through the centre of a graded domain's core.

    `is_far` and `is_truncated` (2,) say which ends lie outside the default core, and which are not the user's.
    """

    def __init__(self, domain: Domain, parts: Sequence[Part], axis: int, is_far: Array, is_truncated: Array) -> None:
        self.parts = parts
        self.core_ends = np.array([domain.core.lower[axis], domain.core.upper[axis]])
        self.is_far = is_far
        self.is_truncated = is_truncated
        count = SETTINGS.line_entries // max(sum(part.kernel.size for part in parts), 1)
        count *= all(part.kernel.is_batched for part in parts)
        count = min(max(count, SETTINGS.min_levels), SETTINGS.max_levels)
        fractions = np.linspace(np.zeros(domain.dim), np.ones(domain.dim), count)
        self.levels = np.unique(domain.from_unit(fractions)[:, axis])
        # Off the centre, since kernels often vanish where another coordinate does.
        points = np.tile(0.45 * domain.core.lower + 0.55 * domain.core.upper, (len(self.levels), 1))
        points[:, axis] = self.levels
        self.values = [part.kernel.evaluate(move_inside(domain, points)) for part in parts]

    def find_range(self, constants: RowConstants | None) -> Array | None:
        """The range (2,) of this coordinate from the best evidence there is, or None if there is none."""
        if (interval := self._find_likelihood_range()) is not None:
            return interval
        pieces = [np.zeros_like(values) if part.log else values for part, values in zip(self.parts, self.values)]
        values = np.hstack([np.empty((len(self.levels), 0)), *pieces])
        changes = self._find_variation(values)
        if constants is None:
            return self._join_variation(changes)
        rows = (constants.matrix @ values.T).T
        means = constants.constants / _estimate_mass(rows, constants)
        signed = np.hstack([rows[:, constants.is_upper_limit], -rows[:, constants.is_lower_limit]])
        limited = self._find_markov_ranges(
            signed, np.r_[means[constants.is_upper_limit], -means[constants.is_lower_limit]]
        )
        common = np.array([limited[:, 0].max(initial=self.levels[0]), limited[:, 1].min(initial=self.levels[-1])])
        if common[0] < common[1] and (common != self.levels[[0, -1]]).any() and self._is_local(common[None]).all():
            return common
        # A row that limits one side only still says where that side is.
        is_one_sided = (self.is_far & (limited == self.levels[[0, -1]])).sum(axis=1) == 1
        sides = limited[is_one_sided[:, None] & (limited != self.levels[[0, -1]])]
        ranges = [
            limited,
            np.c_[sides, sides],
            self._find_hulls(np.abs(rows) <= SETTINGS.markov_factor * np.abs(means))[means != 0],
        ]
        if constants.cost is not None:
            cost = values @ constants.cost
            ranges.append(self._find_hulls(cost[:, None] <= cost.min() + 0.5 * abs(cost.min())))
        local = np.vstack(ranges)
        if not len(local := local[self._is_local(local)]):
            if constants.allows_default_core and self._grows_from_unit_size(values):
                return self.core_ends
            return self._join_variation(changes)
        return _compute_hull(np.r_[local.ravel(), self._drop_truncated(changes[self._is_local(changes)])])

    def _join_variation(self, changes: Array) -> Array | None:
        """The hull of the rows' variation, unless it says no more than that a truncated coordinate is wide."""
        hull = _compute_hull(self._drop_truncated(changes))
        return None if hull is None or (self.is_truncated.any() and not self._is_local(hull[None])[0]) else hull

    def _grows_from_unit_size(self, values: Array) -> bool:
        """Whether some row of (levels, k) is of ordinary size in the core, and far larger at an end."""
        is_inside = (self.levels >= self.core_ends[0]) & (self.levels <= self.core_ends[1])
        sizes = np.abs(values[is_inside]).max(axis=0, initial=0.0)
        is_growing = np.abs(values[[0, -1]]).max(axis=0) > SETTINGS.min_growth * sizes
        return bool(self.is_far.any() and (is_growing & (sizes > 1 / SETTINGS.min_growth)).any())

    def _find_likelihood_range(self) -> Array | None:
        """The hull of the points at which a likelihood's rows fall from their maxima."""
        points = [np.empty(0)]
        for part, values in zip(self.parts, self.values):
            if part.likelihood:
                logs = values if part.log else np.log(np.maximum(values, 0))
                hulls = self._find_hulls(logs >= logs.max(axis=0) - SETTINGS.likelihood_drop)
                # A row that is flat as far as an end, as a censored observation's is, says nothing of that end.
                points.append(self._drop_truncated(hulls[~(self.is_far & (hulls == self.levels[[0, -1]]))]))
                if (hulls == self.levels[[0, -1]]).all():
                    points.pop()
        return _compute_hull(np.concatenate(points))

    def _find_markov_ranges(self, rows: Array, means: Array) -> Array:
        """For rows (levels, k) whose means are at most `means`: the ranges (j, 2) that must hold most of the mass."""
        minima = rows.min(axis=0)
        is_bounded_below = ~(self.is_far[:, None] & (rows[[0, -1]] == minima) & (minima < 0)).any(axis=0)
        hulls = self._find_hulls(rows <= minima + SETTINGS.markov_factor * np.abs(means - minima))
        return hulls[is_bounded_below & (means != minima)]

    def _find_variation(self, values: Array) -> Array:
        """The range (j, 2) outside which each row that is not constant has reached its values at the ends."""
        threshold = SETTINGS.variation_fraction * np.ptp(values, axis=0)
        first = self._find_hulls(np.abs(values - values[0]) > threshold)[:, 0]
        last = self._find_hulls(np.abs(values - values[-1]) > threshold)[:, 1]
        return np.c_[first, last][threshold > 0]

    def _find_hulls(self, is_inside: Array) -> Array:
        """The range (k, 2) of the true entries in each column of (levels, k), widened to the next level."""
        count = len(self.levels)
        first = np.maximum(is_inside.argmax(axis=0) - 1, 0)
        last = np.minimum(count - is_inside[::-1].argmax(axis=0), count - 1)
        return np.c_[self.levels[first], self.levels[last]]

    def _is_near_end(self, points: Array, sides: Array) -> Array:
        """Whether each point is of the magnitude of one of the ends that `sides` (2,) selects."""
        ends = self.levels[[0, -1]][sides]
        return (points[..., None] / ends > 1 / SETTINGS.min_narrowing).any(axis=-1)

    def _is_local(self, ranges: Array) -> Array:
        """Whether each of the ranges (k, 2) is set by the kernels, rather than by a far end."""
        reaches_truncation = (self.is_truncated & (ranges == self.levels[[0, -1]])).any(axis=1)
        is_wide = np.ptp(ranges, axis=1) > SETTINGS.max_local_fraction * np.ptp(self.levels)
        return ~reaches_truncation & ~(is_wide & self._is_near_end(ranges, self.is_far).any(axis=1))

    def _drop_truncated(self, points: Array) -> Array:
        """The points, flattened, without those that only reflect where the domain was truncated."""
        ends = self.levels[[0, -1]][self.is_truncated]
        centre = self.core_ends.mean()
        # An exponential, which is truncated early, varies only beside the end. A power varies over two decades.
        thresholds = np.where(np.abs(ends - centre) > SETTINGS.min_growth, 1 / SETTINGS.min_narrowing, 0.4)
        return points[~((points[..., None] - centre) / (ends - centre) > thresholds).any(axis=-1)]


def _estimate_mass(rows: Array, constants: RowConstants) -> float:
    """The mass, or for a free mass, half the largest that the rows (levels, k) with positive minima allow."""
    if not np.isnan(constants.mass):
        return constants.mass
    ratios = (rows / constants.constants).min(axis=0, initial=np.inf)
    is_limit = np.where(constants.constants > 0, constants.is_upper_limit, constants.is_lower_limit)
    ratios = ratios[is_limit & (ratios > 0) & (ratios < np.inf)]
    return 0.5 / ratios.max() if len(ratios) else 1.0


def _compute_hull(points: Array) -> Array | None:
    return np.array([points.min(), points.max()]) if points.size else None

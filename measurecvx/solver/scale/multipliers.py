"""Multipliers whose rounding errors do not decide the certificate's sign in the tails of a wide domain.

An error of 1e-12 in the multiplier of x⁴ is worth 1e36 at x = 1e12. Weak duality holds for any multipliers, so they
are moved by a small fraction of the tolerance, in the direction that lowers the certificate where the kernels grow.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.program import Iterate, Program


@dataclass(frozen=True)
class RegularizationSettings:
    gap_fraction: float = 0.1
    """The fraction of the tolerance that the change may add to the gap."""
    min_growth: float = 1e3
    """A row grows if its maximum on the grid exceeds its size in the core by this factor, and its minimum does not."""
    max_rows: int = 400
    """Each row's growth costs a pass over the grid, so only the first rows are considered."""


SETTINGS = RegularizationSettings()


class Regularizer:
    """Adjusts the multipliers of a program that has a graded block."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def regularize(self, iterate: Iterate, allowance: float) -> tuple[Iterate, Array]:
        """The iterate with adjusted constraint multipliers, and a further change of its w for the other rows.

        Together they loosen the bound by a fraction of `allowance`, the absolute tolerance. The grid decides among the
        unchanged multipliers, the shifted ones, and those that are shifted after the negligible ones are set to zero.
        """
        budget = SETTINGS.gap_fraction * allowance
        change = self._compute_change(iterate, budget / 2)
        candidates = [(iterate, 0 * change), (iterate, change)]
        if iterate.duals is not None and self.program.rows is not None:
            magnitudes = self.program.magnitudes
            absolute_v = iterate.absolute_v[magnitudes.used_integrals]
            sizes = magnitudes.compute_row_scales(
                np.maximum(absolute_v, 1e-3 * self._compute_typical(iterate)[magnitudes.used_integrals]), absolute_v
            )
            signs = self._constraint_signs
            shift = np.where(signs != 0, signs * budget / 2 / max(int(np.count_nonzero(signs)), 1) / sizes, 0.0)
            y = iterate.duals.y
            starts = self.program.rows.cones.starts
            sizes = np.maximum(sizes, np.abs(iterate.constraint_slack))
            worth = np.add.reduceat(np.abs(y) * sizes, starts).repeat(np.diff(starts, append=len(y)))
            for shifted in (y + shift, np.where(worth <= budget, 0.0, y) + shift):
                adjusted = replace(iterate, duals=replace(iterate.duals, y=shifted))
                candidates += [(adjusted, 0 * change), (adjusted, change)]
        bounds = np.array([self._estimate_bound(*candidate) for candidate in candidates])
        return candidates[int(np.argmax(bounds >= np.fmax.reduce(bounds) - 1e-3 * budget))]

    def _compute_typical(self, iterate: Iterate) -> Array:
        pairs = zip(self.program.blocks, iterate.atoms)
        return np.concatenate([atoms.weights.sum() * block.grid_means[1] for block, atoms in pairs])

    def _compute_change(self, iterate: Iterate, budget: float) -> Array:
        """A change of w that is a relative `budget` of its own terms, so a backward error in the coefficients.

        An integral that a sum of squares or a norm limits on both sides may change by `budget` over its size.
        """
        program = self.program
        count = program.integral_count
        absolute_v = np.maximum(iterate.absolute_v[:count], 1e-3 * self._compute_typical(iterate))
        terms = (np.abs(iterate.gradient) + np.abs(iterate.w + iterate.gradient))[:count] * np.abs(self._integral_signs)
        relative = terms * np.fmin(budget / (terms @ absolute_v), 1e-6)
        is_limited = self._is_two_sided & (absolute_v > 0) & (self._integral_signs != 0)
        absolute = np.where(is_limited, budget / max(is_limited.sum(), 1) / absolute_v, 0.0)
        return np.r_[-self._integral_signs * (relative + absolute) / 2, np.zeros(program.variable_count)]

    def _estimate_bound(self, iterate: Iterate, change: Array) -> float:
        """The bound that the grid and the atoms give."""
        program = self.program
        w = iterate.w + change
        bound = iterate.compute_dual_offset(w)
        for block, span, atoms in zip(program.blocks, program.block_slices, iterate.atoms):
            maxima = block.find_grid_extrema(w[span]).maxima.copy()
            np.maximum.at(maxima, atoms.members, atoms.columns @ w[span])
            bound -= (
                max(maxima.max(), 0.0) * min(block.get_mass_bound(atoms), 1e300)
                if block.family.has_free_mass
                else block.family.masses @ maxima
            )
        return float(bound)

    @cached_property
    def _is_two_sided(self) -> Array:
        """Which integrals lie in a term that is not a logarithm, or in the tail of a second-order cone."""
        program = self.program
        is_used = np.zeros(len(program.cost), dtype=bool)
        for term in program.terms:
            if term.function.is_coercive:
                is_used[term.matrix if isinstance(term.matrix, slice) else term.matrix.indices] = True
        if program.rows is not None:
            for start, size in zip(program.rows.cones.soc_starts, program.rows.cones.soc):
                is_used[program.rows.A[start + min(size - 1, 2) : start + size].indices] = True
        return is_used[: program.integral_count]

    @cached_property
    def _integral_signs(self) -> Array:
        count = self.program.integral_count
        signs = np.zeros(count)
        for index in range(min(count, SETTINGS.max_rows)):
            signs[index] = self._find_growth_sign(np.eye(1, count, index)[0])
        return signs

    @cached_property
    def _constraint_signs(self) -> Array:
        """The direction in which each row's multiplier may move to lower the certificate in the tails, or zero."""
        rows = self.program.rows
        assert rows is not None
        count = self.program.integral_count
        signs = np.zeros(len(rows.b))
        has_variables = np.diff(rows.A[:, count:].indptr) > 0
        eligible = np.r_[np.arange(rows.cones.zero), rows.cones.nonnegative_rows]
        for row in eligible[~has_variables[eligible]][: SETTINGS.max_rows]:
            sign = self._find_growth_sign(rows.A[[row]].toarray()[0, :count])
            signs[row] = sign if row < rows.cones.zero else max(sign, 0.0)
        return signs

    def _find_growth_sign(self, coefficients: Array) -> float:
        """+1 if this combination of the kernels grows only upward, −1 if only downward, and otherwise zero."""
        grows_up = grows_down = False
        for block, span in zip(self.program.blocks, self.program.block_slices):
            if coefficients[span].any():
                extrema = block.find_grid_extrema(coefficients[span])
                threshold = SETTINGS.min_growth * (np.abs(coefficients[span]) @ block.grid_means[1])
                grows_up |= extrema.maxima.max() > threshold
                grows_down |= extrema.minima.min() < -threshold
        return float(grows_up) - float(grows_down)

"""Stall detection: when to stop on a gap that does not close."""

from dataclasses import dataclass, replace

import numpy as np

from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.settings import TERMINATION, TOLERANCES

CONIC_FAILURE = "The conic solver failed on a restricted problem. Check solver_options, or try another solver."


@dataclass(frozen=True)
class StallDetector:
    """Counts the consecutive rounds in which an error measure has not fallen enough below `reference_error`.

    The reference is the least error so far. If `is_cumulative`, it is the error of the last round that made progress,
    so that small reductions add up.
    """

    reference_error: float = np.inf
    stall_count: int = 0
    is_cumulative: bool = False

    def update(self, error: float, progress_ratio: float, has_other_progress: bool = False) -> StallDetector:
        """The detector after a round, which made progress if `error` < `progress_ratio` · `reference_error`."""
        has_progress = error < progress_ratio * self.reference_error or has_other_progress
        if self.is_cumulative:
            reference_error = error if has_progress else self.reference_error
        else:
            reference_error = min(self.reference_error, error)
        return StallDetector(reference_error, 0 if has_progress else self.stall_count + 1, self.is_cumulative)

    def add_stalls(self, count: int) -> StallDetector:
        return replace(self, stall_count=self.stall_count + count)


@dataclass(frozen=True)
class Convergence:
    """The progress of column generation: its least merit value, and its least gap after each round."""

    detector: StallDetector = StallDetector()
    min_merit: float = np.inf
    gaps: tuple[float, ...] = (np.inf,)
    is_stalled: bool = False

    @property
    def is_slow(self) -> bool:
        return len(self.gaps) > TERMINATION.easy_round_count or self.detector.stall_count > 0

    def update(self, run: Run, iterate: Iterate, bound: DualBound) -> Convergence:
        """The progress after a round that ended at `iterate` and `bound`."""
        merit = iterate.value + iterate.compute_penalty()
        trivial_gap = merit - run.program.trivial_bound
        gap = min(run.compute_gap(iterate, bound), max(trivial_gap, 0.0))
        negligible_gap = run.options.tol * run.compute_floor(iterate)
        if gap <= negligible_gap and run.is_feasible(iterate):
            detector = self.detector.update(gap, TERMINATION.negligible_progress_ratio)
            is_at_trivial_bound = iterate.is_converged and trivial_gap <= TOLERANCES.scale_floor**3 * negligible_gap
            is_stalled = is_at_trivial_bound or detector.stall_count >= TERMINATION.negligible_max_stalls
        else:
            min_reduction = max(
                TERMINATION.min_reduction_fraction * run.options.tol * run.get_unit(iterate), iterate.rounding_error
            )
            detector = self.detector.update(gap, TERMINATION.progress_ratio, merit < self.min_merit - min_reduction)
            is_stalled = detector.stall_count >= TERMINATION.max_stalls
        gaps = (*self.gaps, detector.reference_error)
        is_stalled |= len(gaps) > TERMINATION.slow_round_count and gaps[-1] > gaps[-TERMINATION.slow_round_count] / 3
        return Convergence(detector, min(self.min_merit, merit), gaps, is_stalled)


def explain_stall(run: Run, iterate: Iterate) -> str | None:
    """The cause of a stall at `iterate`, if it can be identified."""
    if run.incumbent is not None:
        if run.is_gap_at_rounding():
            error = run.incumbent.rounding_error
            return f"The gap is down to the objective's rounding error, about {error:.1g}. Raise tol."
        if iterate.duals is not None and iterate.program.rows is not None:
            row_sizes = np.abs(iterate.program.rows.b) + np.abs(iterate.constraint_slack)
            if np.abs(iterate.duals.y) @ row_sizes > TERMINATION.large_multiplier_factor * run.get_unit(iterate):
                return (
                    "The multipliers grow without bound, as they do when the constraints can barely be met "
                    "(Slater's condition fails). Loosen a constraint, or raise tol."
                )
    if run.has_conic_failed:
        return CONIC_FAILURE
    freedom = max((block.domain.freedom for block in iterate.program.blocks if block.is_likelihood), default=0)
    if freedom >= TERMINATION.min_flat_dimension:
        return (
            "The gap has stopped falling, as it does when the likelihood is nearly flat along some combination of the "
            f"{freedom} parameters. Fix or share a parameter that the data do not determine, or raise tol."
        )
    return None

"""The end of a run on measures: global pricing, the tails of unbounded domains, and the proof."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from measurecvx.kernels import DeadlineExceededError
from measurecvx.solver.driver import Algorithm
from measurecvx.solver.initialization import make_initial_iterate
from measurecvx.solver.proving import complete_deferred_pricing, is_deferred, prove_infeasibility, prove_optimality
from measurecvx.solver.run import Run
from measurecvx.solver.scale.tails import compute_tail_slope
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.status import Status


@dataclass(frozen=True)
class Solution:
    """A finished `run`, which holds the incumbent and the best bound.

    Attributes:
        status: `OPTIMAL` if those close the gap, or else why the run ended.
        is_proved: Whether the bound, or infeasibility, is proved.
        tail_gap: How much the value may still improve beyond the truncation of an unbounded domain.
        reason: Why the run could make no more progress, where that is known.
    """

    run: Run
    status: Status
    is_proved: bool = False
    tail_gap: float = 0.0
    reason: str | None = None

    @property
    def is_at_limit(self) -> bool:
        """Whether one of the user's limits, or an interrupt, ended the run."""
        return self.status.is_aborted or self.run.driver.is_at_max_rounds

    @property
    def gap(self) -> float:
        return 0.0 if self.status.has_no_optimum else self.run.get_remaining_gap()


class MeasureAlgorithm[State](Algorithm[State, Solution]):
    """An algorithm that leaves its incumbent and its best bound in `run`."""

    run: Run

    def finalize(self, state: State, status: Status) -> Solution:
        run = self.run
        solution = make_solution(run, status)
        if run.incumbent is not None and not status.has_no_optimum:
            incumbent = run.incumbent.drop_inactive_atoms()
            run.set_result(incumbent, run.best_bound)
            if run.best_bound is None:
                run.price_iterate(incumbent, is_global=True)
            else:
                run.set_result(incumbent, run.price_globally(incumbent, run.best_bound))
            solution = _check_tails(solution)
        searched_bound = run.best_bound
        if run.options.prove:
            solution = _prove_solution(solution)
        elif run.options.attempts_proof:
            with suppress(DeadlineExceededError):  # the result of the search stands
                solution = _prove_solution(solution)
        if solution.status.has_no_optimum:
            return solution
        if run.incumbent and searched_bound and is_deferred(searched_bound) and not solution.is_proved:
            complete_deferred_pricing(run, searched_bound)
        return replace(solution, status=_classify_gap(run))

    def abort(self, status: Status) -> Solution:
        run = self.run
        solution = make_solution(run, status)
        bound = run.best_bound
        if bound is not None and is_deferred(bound):
            bound = replace(bound, is_global=False)
        if bound is not None and run.options.prove and not solution.is_proved:
            bound = bound.discard_estimates()
        run.set_result(run.incumbent and run.incumbent.drop_inactive_atoms(), bound)
        return solution


def make_solution(run: Run, status: Status) -> Solution:
    """The solution of `run` as it stands. On finite domains pricing is exhaustive, so its bound is proved."""
    return Solution(run, status, is_proved=not run.program.is_continuous, reason=run.stall_reason)


def _classify_gap(run: Run) -> Status:
    if run.is_gap_closed():
        return Status.OPTIMAL
    return Status.STALLED if run.has_scale_floor else Status.USER_LIMIT


def _check_tails(solution: Solution) -> Solution:
    """Extend a `solution` on a truncated domain to the whole domain, by the objective's slope at the truncation."""
    run = solution.run
    incumbent = run.incumbent
    assert incumbent is not None and run.best_bound is not None
    tol = TOLERANCES.feasibility_fraction * run.options.tol
    slope = compute_tail_slope(incumbent, run.best_bound.w)
    if slope.rate <= tol * run.get_scale(incumbent) + run.get_remaining_gap():
        return solution
    floor = run.compute_floor(incumbent)
    if slope.extrapolated <= tol * floor:  # the limit is zero
        run.raise_min_scale(floor)
        return replace(solution, tail_gap=slope.extrapolated)
    improvement = abs(incumbent.value - make_initial_iterate(run.program).value)
    is_unbounded = slope.is_unbounded(max(improvement if improvement < np.inf else incumbent.size, run.reference_size))
    status = Status.UNBOUNDED if is_unbounded else solution.status
    return replace(solution, status=status, tail_gap=np.inf, reason=slope.describe())


def _prove_solution(solution: Solution) -> Solution:
    run = solution.run
    if run.infeasibility_certificate is not None:
        is_proved, is_upheld = prove_infeasibility(*run.infeasibility_certificate, bool(run.options.prove))
        return replace(solution, is_proved=is_proved, status=solution.status if is_upheld else Status.STALLED)
    if solution.status.has_no_optimum or (was_proved := prove_optimality(run)) is None:
        return solution
    return replace(solution, is_proved=was_proved)

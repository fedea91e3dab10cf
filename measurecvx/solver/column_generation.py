"""The default method: column generation with sliding."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from measurecvx.solver.column_pool import ColumnPool, add_priced_columns, make_empty_pools, retain_columns
from measurecvx.solver.conic.assembly import compute_reference_size
from measurecvx.solver.driver import StepResult
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.linearization import linearize_columns
from measurecvx.solver.newton_model import NewtonModel
from measurecvx.solver.pricing.grid_columns import add_grid_columns, is_grid_dual_feasible
from measurecvx.solver.program import Iterate, Program
from measurecvx.solver.restricted_master import (
    FeasibilityRestorer,
    compute_stabilized_duals,
    solve_feasible_master,
    solve_restricted_master,
)
from measurecvx.solver.run import Run
from measurecvx.solver.settings import COLUMN_GENERATION
from measurecvx.solver.sliding import merge_and_slide
from measurecvx.solver.solution import MeasureAlgorithm, Solution
from measurecvx.solver.status import Status, SubproblemError
from measurecvx.solver.support_reduction.simplification import simplify_incumbent, simplify_support
from measurecvx.solver.termination import CONIC_FAILURE, Convergence, explain_stall


@dataclass(frozen=True)
class ColumnGenerationState:
    """The iterate and the column pools after a round, with the `bound` whose maxima the next round adds."""

    iterate: Iterate
    pools: tuple[ColumnPool, ...]
    bound: DualBound | None = None
    convergence: Convergence = field(default_factory=Convergence)


@dataclass
class ColumnGeneration(MeasureAlgorithm[ColumnGenerationState]):
    """Column generation on the program of `run`, from the iterate `first`.

    Attributes:
        restore_feasibility: Phase one, for when the present columns admit no feasible weights.
        conic_program: The same program with every term in its cone form, to take each round's weights from.
        is_done: A further stopping test, which is applied before pricing, with None, and after it.
    """

    run: Run
    first: Iterate
    restore_feasibility: FeasibilityRestorer
    conic_program: Program | None = None
    is_done: Callable[[Iterate, DualBound | None], bool] = lambda *_: False

    default_max_rounds = COLUMN_GENERATION.max_rounds

    def initialize(self) -> ColumnGenerationState:
        self.run.set_reference_size(self.run.reference_size or compute_reference_size(self.first))
        self.run.update_incumbent(self.first)
        return ColumnGenerationState(self.first, make_empty_pools(self.first))

    def step(self, state: ColumnGenerationState) -> StepResult[ColumnGenerationState]:
        run = self.run
        pools = add_priced_columns(state.pools, state.iterate, state.bound) if state.bound else state.pools
        candidates = state.iterate.add_columns([pool.atoms for pool in pools])
        try:
            master = self._solve_master(candidates)
        except SubproblemError as error:
            return StepResult(state, self._diagnose_failure(error))

        iterate = merge_and_slide(run, master.drop_inactive_atoms(), state.convergence.detector.stall_count > 0)
        if self.is_done(iterate, None):
            return StepResult(replace(state, iterate=iterate), Status.OPTIMAL)

        pools = retain_columns(master, candidates, state.convergence.is_slow)
        stabilized = self._stabilize_duals(iterate, master, pools, state.convergence)
        bound = self._solve_pricing(iterate, stabilized, state.convergence)
        if run.closes_gap(iterate, bound, COLUMN_GENERATION.gap_fraction):
            iterate, bound = simplify_support(run, iterate, bound, COLUMN_GENERATION.gap_fraction)

        status, convergence = self._check_termination(iterate, bound, state.convergence)
        state = ColumnGenerationState(iterate, pools, bound, convergence)
        return StepResult(state, status, run.summarize_round(iterate))

    def finalize(self, state: ColumnGenerationState, status: Status) -> Solution:
        if status is Status.STALLED:
            simplify_incumbent(self.run)
        return super().finalize(state, status)

    def _solve_master(self, candidates: Iterate) -> Iterate:
        """The optimal weights on the columns of `candidates` and on the violating maxima of the grid."""
        run = self.run
        program = run.program
        if self.conic_program is not None:
            with suppress(SubproblemError):
                conic = solve_restricted_master(run, self.conic_program.make_iterate(candidates.atoms), 1)
                if (trial := candidates.with_atoms(conic.atoms)).value < float("inf"):
                    if program.rows is None and not program.variable_count:
                        return trial
                    candidates = trial
        master = solve_feasible_master(run, candidates, self._count_newton_steps(candidates), self.restore_feasibility)
        if self.conic_program is None:
            master = add_grid_columns(run, master)
        run.update_incumbent(master)
        return master

    def _count_newton_steps(self, candidates: Iterate) -> int:
        """One step on the weights suffices if sliding follows, from a feasible point that is not the initial mesh."""
        program = self.run.program
        is_mesh = candidates is self.first and all(b.is_likelihood and b.domain.freedom == 1 for b in program.blocks)
        is_feasible = program.rows is None or (not program.smooth_rows and self.run.is_feasible(candidates))
        return 1 if program.is_continuous and is_feasible and not is_mesh else COLUMN_GENERATION.newton_steps

    def _diagnose_failure(self, error: SubproblemError) -> Status:
        """The status of a run whose restricted master problem has no solution."""
        run = self.run
        run.mark_stalled(CONIC_FAILURE if run.has_conic_failed or run.incumbent is not None else None)
        return error.status if error.status.has_no_optimum else Status.STALLED

    def _stabilize_duals(
        self, iterate: Iterate, master: Iterate, pools: tuple[ColumnPool, ...], convergence: Convergence
    ) -> Iterate:
        """`iterate` with multipliers that are dual feasible on the pools and stationary at its own atoms.

        With fewer atoms than constraints, neither the `master` nor sliding determines the multipliers alone.
        """
        run = self.run
        if run.program.rows is None or (run.program.all_terms and not convergence.is_slow):
            return iterate
        duals = None
        if (convergence.detector.stall_count + 1) % COLUMN_GENERATION.raw_dual_period:
            model = NewtonModel(*linearize_columns(run, iterate))
            duals = compute_stabilized_duals(run, model, [pool.atoms for pool in pools])
        return replace(iterate, duals=duals or master.duals)

    def _solve_pricing(self, iterate: Iterate, stabilized: Iterate, convergence: Convergence) -> DualBound:
        """Price the multipliers of `stabilized`: globally at once if this round is likely to be the last."""
        run = self.run
        is_stalling = convergence.detector.stall_count > COLUMN_GENERATION.max_local_stalls
        is_global = is_stalling or (iterate.is_converged and is_grid_dual_feasible(run, stabilized))
        bound = run.price_iterate(stabilized, is_global)
        if run.program.all_terms or run.closes_gap(iterate, bound, COLUMN_GENERATION.gap_fraction):
            return bound
        # With no smooth term, the multipliers are not tied to the iterate, so the bound of any round will do.
        if run.best_bound and run.closes_gap(iterate, run.best_bound, COLUMN_GENERATION.gap_fraction):
            return run.price_globally(iterate, run.best_bound)
        return bound

    def _check_termination(
        self, iterate: Iterate, bound: DualBound, convergence: Convergence
    ) -> tuple[Status, Convergence]:
        run = self.run
        is_done = self.is_done(iterate, bound) or run.closes_gap(iterate, bound, COLUMN_GENERATION.gap_fraction)
        if is_done and run.is_feasible(iterate):
            run.set_result(iterate, bound)
        if (status := run.check_divergence(self.first, iterate)) is not Status.RUNNING:
            return status, convergence
        if is_done:
            return Status.OPTIMAL, convergence
        convergence = convergence.update(run, iterate, bound)
        if convergence.is_stalled:
            run.mark_stalled(explain_stall(run, iterate))
        return Status.STALLED if convergence.is_stalled else Status.RUNNING, convergence

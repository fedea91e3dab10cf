"""Problems with `mc.sup`, which are solved through the measures that are their multipliers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.compiler.settings import REDUCTION
from measurecvx.compiler.suprema import SupremumTransposition, build_finite_maximum, get_supremum_points
from measurecvx.compiler.trees import find_nodes, find_variables, substitute_nodes
from measurecvx.discrete import Discrete
from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.supremum import Supremum, SupremumLeaf
from measurecvx.formulations.base import Formulation, Outcome
from measurecvx.formulations.candidates import Candidate, CandidateRun
from measurecvx.formulations.settings import FORMULATION
from measurecvx.formulations.verification import verify_kernels
from measurecvx.kernels import DeadlineExceededError
from measurecvx.methods import METHODS
from measurecvx.solver.conic.assembly import compute_reference_size
from measurecvx.solver.driver import Driver, Round
from measurecvx.solver.initialization import make_initial_iterate
from measurecvx.solver.program import Iterate
from measurecvx.solver.proving import may_be_zero, rescale_zero_optimum
from measurecvx.solver.solution import Solution
from measurecvx.solver.solve import solve_by_column_generation
from measurecvx.solver.status import RestartRequiredError, Status
from measurecvx.solver.warm_start import Support, find_initial_iterate, get_support


class SupremumFormulation(Formulation):
    """Semi-infinite programs in cvxpy's own variables."""

    def __init__(self, objective: Any, constraints: Sequence[cp.Constraint], leaves: Sequence[Functional]) -> None:
        super().__init__(objective, constraints, leaves)
        self.suprema = find_nodes([objective, *constraints], Supremum)
        self._last_support: list[Support] | None = None

    @staticmethod
    def is_applicable(leaves: Sequence[Functional]) -> bool:
        return any(isinstance(leaf, SupremumLeaf) for leaf in leaves)

    def clear(self) -> None:
        for node in self.suprema:
            node.leaf.clear()

    def check_kernels(self) -> None:
        for node in self.suprema:
            for kernel in node.leaf.kernels:
                kernel.check_unchanged()

    def discretize(self, points: Any) -> cp.Problem:
        """Each supremum becomes a maximum over the points, or over those that a mapping gives for it or its domain."""
        swaps = {id(node): build_finite_maximum(node, get_supremum_points(node, points)) for node in self.suprema}
        return cp.Problem(
            substitute_nodes(self.objective, swaps), [substitute_nodes(c, swaps) for c in self.constraints]
        )

    def solve(self, driver: Driver) -> Outcome:
        options = driver.options
        if options.method in METHODS:
            raise ValueError(f'method="{options.method}" is for measures. With mc.sup, use "auto" or "conic".')
        for node in self.suprema:
            node.leaf.seed = options.seed
        outcome = Outcome(Status.TIME_LIMIT)
        with suppress(DeadlineExceededError):
            if self.minimized.is_constant():
                return self._solve_feasibility(float(np.sum(self.minimized.value)), driver)[0]
            outcome, solution = driver.run_with_restarts(lambda count: self._attempt_solve(driver, count))
            if outcome.value == np.inf and not (outcome.termination.has_no_optimum or outcome.termination.is_aborted):
                return self._classify_failure(outcome, solution, driver)
        return outcome

    def _attempt_solve(self, driver: Driver, restart_count: int) -> tuple[Outcome, Solution]:
        driver = driver.with_options(warm_start=True) if restart_count else driver
        solution = self._solve_transposed(self.minimized, self.constraints, driver)
        outcome = self._write_back(solution)
        is_reopened = solution.status is Status.OPTIMAL and outcome.get_status(driver.options.tol) is not Status.OPTIMAL
        if is_reopened and not solution.is_at_limit and restart_count < FORMULATION.max_supremum_restarts:
            # The last pricing, or the proof, found a maximum that the iteration had missed.
            for node in _get_run(solution).transposition.suprema:
                node.leaf.add_maximizers_to_scan()
            raise RestartRequiredError
        return outcome, solution

    def _classify_failure(self, outcome: Outcome, solution: Solution, driver: Driver) -> Outcome:
        """The `outcome` of a `solution` that has no feasible point, revised by solving the constraints alone."""
        run = _get_run(solution)
        feasibility, margin = self._solve_feasibility(0.0, driver.make_subproblem_driver())
        if feasibility.termination.has_no_optimum:
            return feasibility
        if feasibility.termination is Status.INTERRUPTED:
            return replace(outcome, termination=Status.INTERRUPTED)
        if feasibility.value == 0 and solution.status.has_no_optimum:  # feasible, with no multipliers at all
            return Outcome.without_optimum(Status.UNBOUNDED, solution.is_proved)
        candidates = [candidate for candidate in run.candidates.values() if candidate.residual <= run.options.tol]
        if margin <= 0 or not candidates or run.incumbent is None:
            return outcome
        # By convexity, this fraction of a point that has a margin compensates for a candidate's violation.
        candidate = min(candidates, key=lambda candidate: candidate.violation)
        interior_values = [(x, x.value) for x in find_variables(self.constraints)]
        excess = float((candidate.suprema - candidate.thresholds).max())
        run.transposition.write_back(candidate.v, run.incumbent.v)
        for x, value in interior_values:
            x.save_value((margin * x.value + excess * value) / (margin + excess))
        value = run.transposition.compute_value(np.array([node.value for node in run.transposition.suprema]), np.inf)
        return replace(outcome, value=value, scale=run.get_scale(run.incumbent), is_proved=False)

    def _solve_feasibility(self, constant: float, driver: Driver) -> tuple[Outcome, float]:
        """Find a feasible point, where the objective is `constant`, and the margin that every supremum has there.

        The margin is maximized, since with no objective the measures would be zero, and would have no atoms to slide.
        """
        tol = driver.options.tol
        violation = cp.Variable()
        replacements = {id(node): node - violation for node in self.suprema}
        constraints = [substitute_nodes(constraint, replacements) for constraint in self.constraints]

        def report_round(record: Round) -> None:
            value = constant if record.value <= 0 else np.inf
            driver.report(replace(record, value=value, bound=constant, gap=value - constant))

        inner_driver = replace(driver.with_options(warm_start=False), report=report_round)
        solution = None
        if find_nodes(constraints, Supremum):
            solution = self._solve_transposed(violation, constraints, inner_driver)
        if solution is None or solution.status is Status.INFEASIBLE:  # the margin is unbounded
            max_margin = (solution and solution.run.reference_size) or 1.0
            solution = self._solve_transposed(violation, [*constraints, violation >= -max_margin], inner_driver)
        outcome = self._write_back(solution)
        self._last_support = None
        sizes = [size for candidate in _get_run(solution).candidates.values() for size in candidate.sizes] or [0.0]
        if outcome.value <= tol * min(sizes) and outcome.violation <= tol * outcome.scale:
            self.clear()
            for dual in (dual for constraint in self.constraints for dual in constraint.dual_variables):
                dual.save_value(np.zeros(dual.shape))
            return replace(outcome, value=constant, bound=constant, scale=1.0, violation=0.0), -outcome.value
        if outcome.bound > tol * max(sizes):
            return Outcome.without_optimum(Status.INFEASIBLE, is_proved=True), 0.0
        return replace(outcome, value=np.inf, bound=constant, is_proved=False), 0.0

    def _solve_transposed(
        self, objective: cp.Expression, constraints: Sequence[cp.Constraint], driver: Driver
    ) -> Solution:
        """Solve with the conjugates of the smooth terms, and by the plain cone program if that fails or stalls."""
        solutions = []
        for is_smooth in (True, False) if driver.options.method == "auto" else (False,):
            attempt = partial(
                self._solve_transposition, partial(SupremumTransposition, objective, constraints, is_smooth), driver
            )
            if (solution := driver.run_with_restarts(attempt)) is not None:
                solutions.append(solution)
                if not solution.run.program.terms or solution.status is not Status.STALLED:
                    break
        best = min(reversed(solutions), key=_get_candidate_gap)
        return replace(best, status=solutions[-1].status) if solutions[-1].status.is_aborted else best

    def _solve_transposition(
        self, build_transposition: Callable[[], SupremumTransposition], driver: Driver, _: int
    ) -> Solution | None:
        """Solve the program of a new transposition, or return None if its smooth terms have no usable Newton model."""
        transposition = build_transposition()
        run = CandidateRun(transposition, driver)
        if len(run.program.curved_variables) > REDUCTION.max_curved_variables:
            return None
        if not (default := make_initial_iterate(run.program)).value < np.inf:
            return None
        run.set_reference_size(compute_reference_size(default))
        support = self._last_support if driver.options.warm_start else None
        first = (find_initial_iterate(run, support) if support else None) or default
        solution, corrected_blocks = verify_kernels(solve_by_column_generation(run, first))
        if corrected_blocks:
            for index in corrected_blocks:
                transposition.suprema[index].leaf.clear_cache()
            raise RestartRequiredError
        return solution

    def _write_back(self, solution: Solution) -> Outcome:
        if solution.status is Status.UNBOUNDED:
            return Outcome.without_optimum(Status.INFEASIBLE, is_proved=True)  # by finitely many points
        run = _get_run(solution)
        termination = Status.USER_LIMIT if solution.status is Status.INFEASIBLE else solution.status
        outcome = Outcome(
            termination, bound=run.get_lower_bound(), is_proved=solution.is_proved, reason=solution.reason
        )
        transposition = run.transposition
        incumbent = run.incumbent
        if solution.status is Status.INFEASIBLE or (candidate := run.get_final_candidate()) is None:
            return outcome
        transposition.write_back(candidate.v, None if incumbent is None else incumbent.v)
        if incumbent is None:
            return replace(outcome, value=candidate.value)

        self._last_support = get_support(incumbent)
        for node, atoms in zip(transposition.suprema, incumbent.atoms):
            points, indices = np.unique(atoms.points, axis=0, return_inverse=True)
            weights = np.bincount(indices.ravel(), atoms.weights, len(points))
            domain = node.leaf.search_domain
            node.leaf.maximizer_measure = Discrete(domain.to_user_points(points), weights, domain.names)
        if not termination.is_aborted:
            with suppress(DeadlineExceededError):
                candidate = replace(candidate, suprema=np.array([node.value for node in transposition.suprema]))
        value = transposition.compute_value(candidate.suprema, candidate.value)
        scale = run.get_scale(incumbent)
        violation = max(
            incumbent.compute_penalty(candidate.bound.duals), candidate.violation * scale, solution.tail_gap
        )
        outcome = replace(outcome, value=value, scale=scale, violation=violation)
        return outcome if termination.is_aborted else _prove_candidate(run, candidate, incumbent, outcome)


def _prove_candidate(run: CandidateRun, candidate: Candidate, incumbent: Iterate, outcome: Outcome) -> Outcome:
    """`outcome` after branch and bound on the suprema of `candidate`, if the options ask for that."""
    tol = run.options.tol
    is_optimal = outcome.get_status(tol) is Status.OPTIMAL
    if (budget := run.proof_budget) is None or not (budget.is_required or is_optimal):
        return outcome
    bounds, is_proved = run.prove_suprema(candidate, incumbent, budget)
    if not is_proved and np.array_equal(bounds, candidate.suprema):
        return outcome
    scale = outcome.scale
    gap = run.transposition.compute_value(bounds, np.inf) - outcome.bound
    error = max(gap, replace(candidate, suprema=bounds).violation * scale)
    if is_proved and is_optimal and error > tol * scale:
        if not (may_be_zero(run, incumbent) and rescale_zero_optimum(run, incumbent, error)) and not budget.is_required:
            return outcome
        scale = run.get_scale(incumbent)
    is_proved &= error <= tol * scale
    return replace(outcome, scale=scale, is_proved=is_proved, violation=max(outcome.violation, error))


def _get_run(solution: Solution) -> CandidateRun:
    assert isinstance(solution.run, CandidateRun)
    return solution.run


def _get_candidate_gap(solution: Solution) -> float:
    run = _get_run(solution)
    if solution.status.has_no_optimum or run.is_gap_closed():
        return 0.0
    return candidate.value - run.get_lower_bound() if (candidate := run.get_best_candidate()) else np.inf

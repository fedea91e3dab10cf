"""The sequence of cone programs that the driver runs: a reduced one, the full one, and refinements of either."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measurecvx.compiler.exact.problem import ExactProblem
from measurecvx.compiler.exact.program import ExactSolution
from measurecvx.compiler.exact.settings import EXACT
from measurecvx.formulations.exact.evaluation import ExactEvaluation, evaluate_solution
from measurecvx.formulations.exact.results import check_definitions
from measurecvx.kernels import check_deadline
from measurecvx.solver.driver import Algorithm, Driver, RoundSummary, StepResult
from measurecvx.solver.status import Status


@dataclass(frozen=True)
class ExactAttempt:
    """A program to solve, and the solution of it that is to be refined, if any."""

    problem: ExactProblem
    previous: ExactSolution | None = None


@dataclass(frozen=True)
class ExactResult:
    """Why the attempts ended, the last `problem` that was compiled, and the most accurate evaluation."""

    status: Status
    problem: ExactProblem | None
    best: ExactEvaluation | None


class ExactAlgorithm(Algorithm[ExactAttempt, ExactResult]):
    """`compile_problem(allows_reduction)` gives a program. Only a solution that closes the gap counts as a round."""

    default_max_rounds = 2 * len(EXACT.clarabel_settings)

    def __init__(self, driver: Driver, compile_problem: Callable[[bool], ExactProblem]) -> None:
        self._driver = driver
        self._compile_problem = compile_problem
        self._best: ExactEvaluation | None = None

    def initialize(self) -> ExactAttempt:
        return ExactAttempt(self._compile_problem(True))

    def step(self, state: ExactAttempt) -> StepResult[ExactAttempt]:
        problem = state.problem
        options = self._driver.options
        solution = problem.program.solve(options, self._driver.deadline, state.previous)
        check_deadline()
        if isinstance(solution, Status):
            status = solution if state.previous is None else Status.STALLED
        else:
            status = Status.STALLED
            evaluation = self._evaluate_solution(problem, solution)
            if self._best is None or evaluation.relative_error <= self._best.relative_error:
                self._best = evaluation
            if evaluation.relative_error <= options.tol:
                for leaf, case in zip(problem.leaves, evaluation.worst_cases):
                    check_definitions(leaf, case)
                atom_count = sum(len(case.atoms.weights) for case in evaluation.worst_cases)
                return StepResult(state, Status.OPTIMAL, RoundSummary(evaluation.value, evaluation.bound, atom_count))
            is_tight = all(model.is_tight for model in problem.models)
            if solution.is_refinable and (is_tight or evaluation.relative_error <= EXACT.max_refinable_error):
                return StepResult(ExactAttempt(problem, solution))
        if any(model.is_reduced for model in problem.models):
            return StepResult(ExactAttempt(self._compile_problem(False)))
        return StepResult(state, status)

    def _evaluate_solution(self, problem: ExactProblem, solution: ExactSolution) -> ExactEvaluation:
        """Evaluate `solution`, or the origin if that is optimal: no relative error can be small there."""
        options = self._driver.options
        evaluation = evaluate_solution(problem, solution, options, self._driver.deadline)
        is_near_zero = evaluation.scale <= EXACT.max_refinable_error * problem.program.objective_unit
        if evaluation.relative_error > options.tol and is_near_zero and not _has_wide_range(problem):
            origin = evaluate_solution(
                problem, problem.program.move_to_origin(solution), options, self._driver.deadline
            )
            return origin if origin.relative_error <= options.tol else evaluation
        return evaluation

    def finalize(self, state: ExactAttempt, status: Status) -> ExactResult:
        return ExactResult(status, state.problem, self._best)

    def abort(self, status: Status) -> ExactResult:
        return ExactResult(status, None, None)


def _has_wide_range(problem: ExactProblem) -> bool:
    """Whether a domain has finite ends so far apart that the program's units may say nothing of the solution."""
    domains = [model.domain for model in problem.models]
    return any(domain.is_wide and np.isfinite(domain.upper - domain.lower).any() for domain in domains)

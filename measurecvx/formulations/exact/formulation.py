"""Solving a problem by its exact cone program, and by a search where it has none or that is not tight."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.compiler.exact.model import build_worst_case_model
from measurecvx.compiler.exact.polynomials import Polynomials
from measurecvx.compiler.exact.problem import ExactProblem, compile_exact_problem
from measurecvx.compiler.exact.settings import NoExactFormError
from measurecvx.compiler.trees import find_nodes
from measurecvx.domains import Domain
from measurecvx.domains.base import MAX_FREEDOM
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.expressions.supremum import SupremumLeaf
from measurecvx.expressions.worst_case import Ambiguity
from measurecvx.formulations.base import Formulation, Outcome
from measurecvx.formulations.exact.algorithm import ExactAlgorithm, ExactResult
from measurecvx.formulations.exact.evaluation import solve_fixed_model
from measurecvx.formulations.exact.results import check_definitions, write_results
from measurecvx.solver.driver import Driver
from measurecvx.solver.options import Options
from measurecvx.solver.status import Status


class ExactFormulation(Formulation):
    """Worst cases and suprema beside cvxpy's own variables. `build_fallback()` gives the formulation that searches."""

    def __init__(
        self,
        objective: Any,
        constraints: Sequence[cp.Constraint],
        leaves: Sequence[Functional],
        build_fallback: Callable[[], Formulation],
    ) -> None:
        super().__init__(objective, constraints, leaves)
        self._build_fallback = build_fallback
        self._has_fallback = False
        self._worst_cases = [leaf for leaf in leaves if isinstance(leaf, Ambiguity)]
        self._suprema = [leaf for leaf in leaves if isinstance(leaf, SupremumLeaf)]
        domains = [
            *(leaf.measure.domain for leaf in self._worst_cases),
            *(leaf.search_domain for leaf in self._suprema),
        ]
        self._widest_domain = max(domains, key=lambda domain: domain.freedom)

    @cached_property
    def _fallback(self) -> Formulation:
        fallback = self._build_fallback()
        self._has_fallback = True
        return fallback

    def clear(self) -> None:
        for leaf in self._worst_cases:
            leaf.measure.clear()
        for supremum in self._suprema:
            supremum.clear()
        if self._has_fallback:
            self._fallback.clear()

    def check_kernels(self) -> None:
        if self._has_fallback:
            self._fallback.check_kernels()
            return
        for leaf in self._worst_cases:
            _check_kernels(leaf)
        for kernel in (kernel for supremum in self._suprema for kernel in supremum.kernels):
            kernel.check_unchanged()

    def discretize(self, points: Any) -> cp.Problem:
        return self._fallback.discretize(points)

    def solve(self, driver: Driver) -> Outcome:
        if driver.options.method not in ("auto", "conic"):
            return self._fallback.solve(driver)
        is_last_resort = self._widest_domain.freedom > MAX_FREEDOM
        compile_problem = partial(compile_exact_problem, self.minimized, self.constraints)
        try:
            result = driver.run(ExactAlgorithm(driver, compile_problem))
        except NoExactFormError as error:
            if is_last_resort:
                raise _make_dimension_error(self._widest_domain, str(error)) from None
        else:
            if result.status.is_aborted:
                return Outcome(result.status)
            if result.status is Status.OPTIMAL or is_last_resort:
                return self._build_outcome(result, driver)
        return self._fallback.solve(driver)

    def _build_outcome(self, result: ExactResult, driver: Driver) -> Outcome:
        problem = result.problem
        assert problem is not None
        if result.status is Status.UNBOUNDED:
            _check_nonempty(problem, driver)
            return Outcome.without_optimum(Status.UNBOUNDED)
        is_tight = all(model.is_tight for model in problem.models)
        if result.status is Status.INFEASIBLE and is_tight:
            return Outcome.without_optimum(Status.INFEASIBLE, is_proved=True)
        best = result.best
        if best is not None and best.bound > -np.inf:
            tol = driver.options.tol
            violation = best.relative_error * best.scale if best.relative_error > tol else best.penalty
            outcome = Outcome(
                Status.OPTIMAL if best.relative_error <= tol else Status.STALLED,
                best.value,
                best.bound,
                best.scale,
                violation,
                is_proved=True,
            )
            if outcome.get_status(tol) is not Status.USER_LIMIT:
                write_results(best)
                return outcome
        if not is_tight:
            raise _make_dimension_error(self._widest_domain, "a moment relaxation that is not tight")
        return Outcome(
            Status.STALLED, reason="The conic solver failed on the exact program. Rescale the problem's data."
        )


def compute_exact_worst_case(leaf: Ambiguity) -> float | None:
    """The worst case at the decisions' present values, or None if an exact cone program does not certify it."""
    _check_kernels(leaf)
    options = Options()
    cause = "a moment relaxation that is not tight"
    try:
        for allows_reduction in (True, False):
            model = build_worst_case_model(leaf, allows_reduction)
            if not np.isfinite(decisions := model.get_decisions()).all():
                break
            with np.errstate(all="ignore"):
                case = solve_fixed_model(model.fix_decisions(decisions), options, np.inf)
            if not isinstance(case, Status) and case.compute_error(options.tol) <= options.tol:
                check_definitions(leaf, case)
                return case.upper_bound
            if case is Status.INFEASIBLE and model.is_tight:
                return np.inf
            if not model.is_reduced:
                if case is Status.UNBOUNDED and leaf.measure.domain.freedom > MAX_FREEDOM:
                    raise leaf.make_empty_set_error()
                break
    except NoExactFormError as error:
        cause = str(error)
    if leaf.measure.domain.freedom > MAX_FREEDOM:
        raise _make_dimension_error(leaf.measure.domain, cause)
    return None


def _check_kernels(leaf: Ambiguity) -> None:
    leaf.loss.check_unchanged()
    for integral in find_nodes(leaf.constraints, Integral):
        integral.kernel.check_unchanged()


def _check_nonempty(problem: ExactProblem, driver: Driver) -> None:
    """Raise ValueError if the program is unbounded because an ambiguity set is empty."""
    for leaf, model in zip(problem.leaves, problem.models):
        without_loss = replace(model, pieces=Polynomials.from_constants(0.0))
        status = solve_fixed_model(without_loss, driver.options, driver.deadline)
        if isinstance(leaf, Ambiguity) and status is Status.UNBOUNDED:
            raise leaf.make_empty_set_error()


def _make_dimension_error(domain: Domain, cause: str) -> ValueError:
    return ValueError(
        f"The domain has {domain.freedom:,} continuous dimensions, and the limit is {MAX_FREEDOM} for a problem that "
        f"needs a search. This one has no exact cone program, because it has {cause}."
    )

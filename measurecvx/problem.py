"""The problem: check it, solve it, and hold the results."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from measurecvx.compiler.checks import check_convex, check_leaves
from measurecvx.compiler.dual import build_dual
from measurecvx.compiler.trees import find_variables, iterate_nodes
from measurecvx.discrete import Discrete
from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.measure import Measure
from measurecvx.expressions.reading import read_constraints
from measurecvx.formulations import Formulation, build_formulation
from measurecvx.formulations.base import Outcome
from measurecvx.formulations.energies import expand_low_rank_energies
from measurecvx.formulations.warm_start import read_warm_start
from measurecvx.kernels import evaluation_context
from measurecvx.methods import METHODS
from measurecvx.pickling import IdReservation
from measurecvx.progress import Progress
from measurecvx.solver.conic.backends import check_solver
from measurecvx.solver.driver import Driver, Round
from measurecvx.solver.options import Options
from measurecvx.solver.status import Status

if TYPE_CHECKING:
    from measurecvx.analysis.certification import Certification
    from measurecvx.explain.document import Explanation


class Problem:
    """A convex problem whose unknowns are measures, beside cvxpy's own variables.

    Attributes:
        status: `optimal`, `optimal_inaccurate`, `user_limit`, `infeasible` or `unbounded`; None before a solve.
        value: The objective, recomputed at the returned measure.
        bound: No measure on the domain does better than this.
        gap: `abs(bound - value)`.
        scale: The size of the objective. The status is `optimal` when `gap <= tol * scale`.
        proved: Whether the bound, or infeasibility, is proved, or rests on a search.
        stop_reason: Why the status is `optimal_inaccurate` or `user_limit`, with the remedy. Otherwise None.
        history: One record a round, with `value`, `bound`, `gap`, `atoms` and `seconds`.
    """

    def __init__(self, objective: cp.Minimize | cp.Maximize, constraints: Iterable[cp.Constraint] | None = ()) -> None:
        if not isinstance(objective, cp.Minimize | cp.Maximize):
            raise TypeError(f"The objective must be cp.Minimize(...) or cp.Maximize(...), not {objective!r:.80}.")
        self._objective = objective
        self._constraints = read_constraints(constraints)
        leaves = [node for node in iterate_nodes([objective, *self._constraints]) if not node.args]
        self._functionals = [leaf for leaf in leaves if isinstance(leaf, Functional)]
        self._variables = find_variables(leaves)
        self._parameters = [leaf for leaf in leaves if isinstance(leaf, cp.Parameter)]
        self._sign = 1.0 if isinstance(objective, cp.Minimize) else -1.0
        self._formulation: Formulation | None = None
        self._clear_results()

    @property
    def objective(self) -> cp.Minimize | cp.Maximize:
        return self._objective

    @property
    def constraints(self) -> list[cp.Constraint]:
        return list(self._constraints)

    def variables(self) -> list[cp.Variable]:
        """cvxpy's own variables in the problem."""
        return list(self._variables)

    def parameters(self) -> list[cp.Parameter]:
        return list(self._parameters)

    @property
    def var_dict(self) -> dict[str, cp.Variable]:
        return {variable.name(): variable for variable in self._variables}

    @property
    def param_dict(self) -> dict[str, cp.Parameter]:
        return {parameter.name(): parameter for parameter in self._parameters}

    def __getstate__(self) -> dict[str, Any]:
        # The formulation holds only what can be computed again.
        return vars(self) | {"_formulation": None, "_id_reservation": IdReservation()}

    def measures(self) -> list[Any]:
        """The measures and densities in the problem."""
        return list(dict.fromkeys(leaf.measure for leaf in self._functionals if hasattr(leaf, "measure")))

    def is_dcp(self) -> bool:
        return all(part.is_dcp() for part in (self._objective, *self._constraints))

    def __repr__(self) -> str:
        lines = [str(self._objective)[:400]]
        lines += [
            f"{'' if index else 'subject to':10} {str(c)[:200]}" for index, c in enumerate(self._constraints[:20])
        ]
        return "\n".join([*lines, *self._format_result()])

    def _format_result(self) -> list[str]:
        lines = []
        if self.status is not None:
            lines.append(f"{self.status}: value {self.value:.10g}, bound {self.bound:.10g}, gap {self.gap:.2g}")
            lines[-1] += " (proved)" if self.proved else " (not proved)"
        if self.stop_reason:
            lines.append(f"The solve is unfinished. {self.stop_reason}")
        return lines

    def solve(
        self,
        solver: str | None = None,
        *,
        tol: float = 1e-7,
        method: str = "auto",
        solver_options: dict[str, Any] | None = None,
        max_rounds: int | None = None,
        time_limit: float | None = None,
        scan: int | None = None,
        seed: int | None = 0,
        warm_start: bool | Discrete | Mapping[Measure, Discrete] = True,
        verbose: bool | None = None,
        executor: Any = None,
        prove: bool | None = None,
        grid: int | ArrayLike | None = None,
    ) -> float:
        """Solve the problem, and return its optimal value.

        Args:
            solver: The conic solver: Clarabel, or `cp.SCS` or another that cvxpy has.
            tol: Stop at `gap <= tol * scale`.
            method: `"auto"`, `"conic"` for the plain cone program each round, or a classical method.
            solver_options: Settings for the conic solver.
            max_rounds: Stop after this many rounds, with the best feasible measure and its bound.
            time_limit: Stop likewise after about this many seconds.
            scan: How many points the search starts from.
            seed: The same call on a fresh problem gives the same answer.
            warm_start: Start from the atoms of this problem's last solve, or from a measure's value that you set.
                An `mc.Discrete`, or `{measure: discrete}`, starts from that.
            verbose: True prints a table of rounds. None shows progress on a long solve, in a terminal or a notebook.
            executor: A `concurrent.futures.Executor` or a Dask client, to evaluate the kernels.
            prove: None tries to prove the bound within a work budget, and sets `proved`. True proves it, or raises if a
                kernel cannot be enclosed. False only searches.
            grid: The mesh of a classical method: a number of points, or the points.
        """
        start_time = time.monotonic()
        initial_values = read_warm_start(warm_start, self.measures(), method)
        self._clear_results()
        self._clear_values()
        warm_start = bool(initial_values) or bool(warm_start)
        options = Options(
            tol, method, solver, solver_options or {}, max_rounds, time_limit, scan, seed, warm_start, prove, grid
        )
        if method not in ("auto", "conic", *METHODS):
            raise ValueError(f"Unknown method {method!r}. Choose from {', '.join(('auto', 'conic', *METHODS))}.")
        if grid is not None and method not in METHODS:
            raise ValueError(
                f'grid sets the mesh of a classical method. For method="{method}", use scan= or mc.Finite.'
            )
        check_solver(options)
        formulation = self._get_checked_formulation()
        formulation.clear()
        for measure, value in initial_values.items():
            measure.initial_value = value

        def report_round(record: Round) -> None:
            self.history.append(replace(record, value=self._sign * record.value, bound=self._sign * record.bound))
            progress.show_round(self.history[-1])

        driver = Driver(options, report_round, start_time)
        try:
            with (
                closing(Progress(verbose)) as progress,
                evaluation_context(executor, driver.deadline),
                np.errstate(all="ignore"),
            ):
                outcome = formulation.solve(driver)
        except BaseException:
            self._clear_results()
            self._clear_values()
            raise
        if not np.isfinite(outcome.value):
            self._clear_values()
        self._record_outcome(outcome, tol)
        self.stop_reason: str | None = outcome.explain_stop(driver)
        if outcome.termination is Status.INTERRUPTED:
            raise KeyboardInterrupt
        return self.value

    def discretize(self, points: Any) -> cp.Problem:
        """The plain cvxpy problem in the weights on the points, which are its `var_dict[mu.name()]`.

        With several measures, pass `{mu: points}`.
        """
        return self._get_checked_formulation().discretize(points)

    def dual(self) -> Dual:
        """The dual problem, written with `mc.sup`, at the parameters' present values.

        It has the opposite sense, and the variables that `explain()` shows. Where strong duality holds, it has the
        same optimal value.
        """
        from measurecvx.explain import state_dual

        roots = [self.objective, *self._constraints]
        expanded = expand_low_rank_energies(roots)
        if any(new is not old for new, old in zip(expanded, roots)):
            return Problem(expanded[0], expanded[1:]).dual()
        value, constraints, multipliers = build_dual(
            self._get_checked_formulation().minimized, self._constraints, -self._sign
        )
        objective = cp.Maximize(value) if self._sign > 0 else cp.Minimize(value)
        return Dual(objective, constraints, multipliers, state_dual(self, Problem(objective, constraints)))

    def explain(self) -> Explanation:
        """The primal, the dual, Slater's condition and the optimality conditions, with their figures once solved.

        `str()` gives text, and a notebook shows LaTeX. `slater_holds` says whether Slater's condition holds.
        """
        from measurecvx.explain import explain

        self._get_checked_formulation()
        return explain(self, Problem)

    def certify(self, candidates: Discrete | Mapping[Measure, Discrete], **solve_options: Any) -> Certification:
        """Evaluate measures that you supply: their value, gap, violation and certificate. The problem is unchanged.

        Args:
            candidates: `{measure: discrete}` for every measure, or the `mc.Discrete` of the only one.
            **solve_options: Options of `solve`, for the search that gives the bound.
        """
        from measurecvx.analysis.certification import certify

        self._get_checked_formulation()
        return certify(self, candidates, Problem, solve_options)

    def _get_checked_formulation(self) -> Formulation:
        """This kind of problem's formulation, once the problem is known to be one that can be solved."""
        check_leaves(self._variables, self._parameters)
        if self._formulation is None:
            check_convex(self._objective, self._constraints)
            self._formulation = build_formulation(self._objective, self._constraints, self._functionals)
        self._formulation.check_kernels()
        return self._formulation

    def _clear_results(self) -> None:
        self.status: str | None = None
        self.value: Any = None
        self.bound: Any = None
        self.gap: Any = None
        self.scale: Any = None
        self.proved = False
        self.stop_reason = None
        self.history: list[Round] = []

    def _clear_values(self) -> None:
        """Remove the values of the user's measures, variables and constraints."""
        for unknown in self.measures():
            unknown.clear()
        if self._formulation is not None:
            self._formulation.clear()
        for variable in (*self._variables, *(y for c in self._constraints for y in c.dual_variables)):
            variable.save_value(None)

    def _record_outcome(self, outcome: Outcome, tol: float) -> None:
        has_optimum = not outcome.termination.has_no_optimum
        self.status = outcome.get_status(tol).value
        self.scale = float(outcome.scale)
        self.proved = bool(outcome.is_proved)
        self.value = float(self._sign * outcome.value + 0.0)
        self.bound = float(self._sign * outcome.bound + 0.0)
        self.gap = float(abs(outcome.value - outcome.bound)) if has_optimum else 0.0
        # A round's pricing is less thorough than the last, so a bound that the final value contradicts is replaced.
        for index, record in enumerate(self.history):
            if has_optimum and self._sign * record.bound > outcome.value:
                self.history[index] = replace(record, bound=self.bound, gap=abs(record.value - self.bound))
        if self.history:
            self.history[-1] = replace(self.history[-1], value=self.value, bound=self.bound, gap=self.gap)


class Dual(Problem):
    """The dual of a problem, which knows the expression for each of the primal's multipliers."""

    def __init__(
        self,
        objective: cp.Minimize | cp.Maximize,
        constraints: Iterable[cp.Constraint],
        multipliers: Callable,
        statement: Explanation,
    ) -> None:
        super().__init__(objective, constraints)
        self._multipliers = multipliers
        self._statement = statement

    def __repr__(self) -> str:
        return "\n".join([str(self._statement), *self._format_result()])

    def _repr_latex_(self) -> str:
        return self._statement._repr_latex_()

    def _repr_markdown_(self) -> str:
        return "\n\n".join([self._statement._repr_markdown_(), *self._format_result()])

    def multiplier(self, of: cp.Expression | cp.Constraint) -> cp.Expression:
        """The expression for the w of one of the primal's integrals, or the multiplier of one of its constraints."""
        return self._multipliers(of)

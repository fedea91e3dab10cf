"""Problems in measures and cvxpy's own variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.compiler.assemble import Compiled, Compiler
from measurecvx.compiler.discretize import discretize
from measurecvx.compiler.zero_likelihood import ZeroLikelihoodError
from measurecvx.discrete import Discrete
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.expressions.measure import Measure
from measurecvx.formulations.base import Formulation, Outcome
from measurecvx.formulations.results import write_back
from measurecvx.formulations.verification import verify_kernels
from measurecvx.kernels import DeadlineExceededError, evaluation_context
from measurecvx.methods import METHODS
from measurecvx.solver.block import Block
from measurecvx.solver.conic.backends import select_solver
from measurecvx.solver.driver import Driver, Round
from measurecvx.solver.initialization import make_initial_atoms
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.scale.regrading import regrade_from_answer
from measurecvx.solver.solution import Solution
from measurecvx.solver.solve import solve_by_column_generation
from measurecvx.solver.status import RestartRequiredError, Status
from measurecvx.solver.warm_start import Support, find_initial_iterate, get_support


@dataclass(frozen=True)
class MeasureSettings:
    max_regradings: int = 2
    """The first answer on a wide domain may only locate the support roughly."""
    max_conic_rows: int = 3000
    """With more integrals, the plain cone program is too slow to be a fallback."""


SETTINGS = MeasureSettings()


@dataclass
class _RestartState:
    """What one attempt passes on to the next."""

    allows_compression: bool
    regrading_count: int = 0


class MeasureFormulation(Formulation):
    """The general case, of which every other kind of problem is a variation.

    The `linked` variables get known columns in the compiled program. Unless `allows_smooth_rows`, its constraints are
    all conic, for a caller that extends or dualizes them.
    """

    def __init__(
        self,
        objective: Any,
        constraints: Sequence[cp.Constraint],
        leaves: Sequence[Functional],
        linked: Sequence[cp.Variable] = (),
        allows_smooth_rows: bool = True,
    ) -> None:
        super().__init__(objective, constraints, leaves)
        self.compiler = Compiler(self.minimized, constraints, linked, allows_smooth_rows)
        self.measures: list[Measure] = list(dict.fromkeys(leaf.measure for leaf in leaves))
        self.integrals = [leaf for leaf in leaves if isinstance(leaf, Integral)]
        self.last_support: list[Support] | None = None
        """The support of the last solution, from which a warm start begins."""

    def clear(self) -> None:
        for measure in self.measures:
            measure.clear()

    def check_kernels(self) -> None:
        for leaf in self.integrals:
            leaf.kernel.check_unchanged()

    def discretize(self, points: Any) -> cp.Problem:
        self.compiler.require_cone_form()
        return discretize(self.objective, self.constraints, self.leaves, points)

    def solve(self, driver: Driver) -> Outcome:
        options = driver.options
        if not options.warm_start:
            self.last_support = None
        try:
            compiled, solution, outcome = self._solve_with_restarts(driver)
        except DeadlineExceededError:
            return Outcome(Status.TIME_LIMIT)
        uses_conic_solver = compiled.program.rows is not None and options.method not in METHODS
        is_inaccurate = outcome.get_status(options.tol) is Status.OPTIMAL_INACCURATE
        if not (uses_conic_solver and is_inaccurate) or solution.is_at_limit:
            return outcome
        # What remains is often the conic solver's own error. Asking it for more from the start is less reliable.
        try:
            *_, second = self._solve_with_restarts(driver.with_options(is_high_accuracy=True, warm_start=True))
        except DeadlineExceededError:
            second = Outcome(Status.TIME_LIMIT)
        if second.get_status(options.tol) is Status.OPTIMAL:
            return second
        with evaluation_context():
            outcome = self.write_back(compiled, solution)
        return replace(outcome, termination=Status.INTERRUPTED) if second.termination is Status.INTERRUPTED else outcome

    def solve_program(self, driver: Driver, allows_compression: bool = False) -> tuple[Compiled, Solution]:
        """Solve once by the chosen method, without giving the user's objects their values."""
        compiled = self.compiler.compile(driver.options.scan, allows_compression=allows_compression)
        if compiled.program.is_continuous and not all(likelihood.is_provable for likelihood in compiled.compressed):
            driver = driver.with_options(prove=False)
        options = driver.options
        run = _make_run(compiled, driver)
        if options.method in METHODS:
            return compiled, run.driver.run(METHODS[options.method](run))

        terms = run.program.all_terms
        has_cone_form = all(term.function.has_cone_form for term in terms)
        conic_program = None
        if options.method == "conic" and terms:
            conic_program = self.compiler.compile(options.scan, is_conic=True).program
        support = self.get_warm_start(compiled) if options.warm_start else self.last_support
        if (first := find_initial_iterate(run, support)) is None:
            if not has_cone_form:
                raise ValueError(
                    "mc.convex is infinite at every measure that was tried. Check its domain and constraints."
                )
            return self._solve_cone_form(driver, None)
        try:
            solution = solve_by_column_generation(run, first, conic_program)
        finally:
            self.last_support = get_support(run.incumbent) if run.incumbent else None

        has_fallback = terms and has_cone_form and run.program.integral_count <= SETTINGS.max_conic_rows
        if solution.status is not Status.STALLED or not has_fallback or run.is_gap_at_rounding():
            return compiled, solution
        try:
            fallback_compiled, fallback = self._solve_cone_form(driver, self.last_support)
        except DeadlineExceededError:
            return compiled, solution
        if fallback.gap < solution.gap or run.incumbent is None:
            return fallback_compiled, fallback
        return compiled, replace(solution, status=fallback.status) if fallback.status.is_aborted else solution

    def set_warm_start(self, iterate: Iterate) -> None:
        """Make the support of `iterate` the start of the next warm solve."""
        self.last_support = get_support(iterate)

    def get_warm_start(self, compiled: Compiled) -> list[Support] | None:
        """The support to start from: the values that the user set, which are used once, or else the last solution."""
        values = [measure.initial_value for measure in self.measures]
        for measure in self.measures:
            measure.initial_value = None
        if all(value is None for value in values):
            return self.last_support
        return [
            self.last_support[index] if value is None and self.last_support else _convert_measure(block, value)
            for index, (block, value) in enumerate(zip(compiled.layout.blocks, values))
        ]

    def write_back(self, compiled: Compiled, solution: Solution) -> Outcome:
        """Give the user's objects the values of `solution`, and keep its support for a warm start."""
        if solution.run.incumbent is not None and not solution.status.has_no_optimum:
            self.set_warm_start(solution.run.incumbent)
        return write_back(compiled, solution)

    def _solve_with_restarts(self, driver: Driver) -> tuple[Compiled, Solution, Outcome]:
        options = driver.options
        # The error of compression is proved only on an interval.
        needs_all_rows = options.prove and any(measure.domain.dim > 1 for measure in self.measures)
        state = _RestartState(allows_compression=options.method == "auto" and not needs_all_rows)
        return driver.run_with_restarts(lambda _: self._attempt_solve(driver, state))

    def _attempt_solve(self, driver: Driver, state: _RestartState) -> tuple[Compiled, Solution, Outcome]:
        """Solve and write back. Require a restart if a kernel, a domain's metric or a compression proves inadequate."""
        options = driver.options
        try:
            compiled, solution = self.solve_program(driver, state.allows_compression)
        except ZeroLikelihoodError:
            if not (state.allows_compression and self.compiler.compressed):
                raise
            state.allows_compression = False  # only the full data can name the observation
            raise RestartRequiredError from None
        solution, corrected_blocks = verify_kernels(solution)
        if corrected_blocks:
            self.compiler.clear_cache()
            raise RestartRequiredError
        if state.regrading_count < SETTINGS.max_regradings and _regrade_domains(solution):
            state.regrading_count += 1
            self.last_support = None
            raise RestartRequiredError
        outcome = self.write_back(compiled, solution)
        # A kernel that the user wrote keeps the proof that its full rows would have had.
        needs_proof = options.prove or (solution.is_proved and any(part.row_error for part in compiled.compressed))
        is_finished = outcome.get_status(options.tol) is Status.OPTIMAL and (outcome.is_proved or not needs_proof)
        if compiled.compressed and not (is_finished or solution.status.has_no_optimum or solution.is_at_limit):
            state.allows_compression = False
            raise RestartRequiredError
        return compiled, solution, outcome

    def _solve_cone_form(self, driver: Driver, support: list[Support] | None) -> tuple[Compiled, Solution]:
        """Solve with every term in its cone form, for when the Newton model has no start or has stalled."""
        compiled = self.compiler.compile(driver.options.scan, is_conic=True)
        if compiled.program.rows:
            driver = replace(driver, options=select_solver(driver.options, compiled.program.rows.cones))
        run = _make_run(compiled, driver)
        first = find_initial_iterate(run, support, adds_default_columns=True)
        assert first is not None
        return compiled, solve_by_column_generation(run, first)


def _regrade_domains(solution: Solution) -> bool:
    """Move the cores of wide domains to `solution`, if their metric did not suit it. Return whether any moved."""
    run = solution.run
    iterate = run.incumbent or run.latest_iterate
    if iterate is None or solution.status.has_no_optimum or solution.is_at_limit or solution.tail_gap:
        return False
    is_converged = solution.status is Status.OPTIMAL and not run.has_scale_floor
    return regrade_from_answer(iterate, is_converged, is_feasible=run.incumbent is not None)


def _convert_measure(block: Block, value: Discrete | None) -> Support:
    """The user's `value` as a support, in which negative weights belong to a second member, or the default start."""
    if value is None:
        atoms = make_initial_atoms(block)
        return atoms.points, atoms.members, atoms.weights
    points = block.domain.project(block.domain.read_points(value.atoms))
    if (sources := block.family.source_points) is None:
        return points, (value.weights < 0).astype(np.intp), abs(value.weights)
    # A measure does not determine its transport plan, so each atom is a candidate for its cheapest sample.
    assert block.family.cost is not None
    members = np.arange(len(sources))
    nearest = block.family.cost(points[None], members[:, None]).argmin(axis=0)
    return np.vstack([sources, points]), np.r_[members, nearest], np.r_[block.family.masses, np.zeros(len(points))]


def _make_run(compiled: Compiled, driver: Driver) -> Run:
    """A run that omits the objective's constant, and restores it in the rounds that it reports."""
    constant = compiled.program.constant

    def report_round(record: Round) -> None:
        driver.report(replace(record, value=record.value + constant, bound=record.bound + constant))

    return Run(compiled.program.without_constant(), replace(driver, report=report_round))

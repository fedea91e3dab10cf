"""The user's problem with an epigraph variable for each worst case, solved with the rows that bound those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.compiler.affine import pull_back
from measurecvx.compiler.cone_builder import CONSTANT
from measurecvx.compiler.cone_form import recompute_value
from measurecvx.compiler.epigraphs import ProxyVariable
from measurecvx.compiler.extend import Extended, Extension
from measurecvx.compiler.trees import find_nodes, find_variables, substitute_nodes
from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.worst_case import Ambiguity, WorstCase
from measurecvx.formulations.measures import MeasureFormulation
from measurecvx.formulations.robust.settings import MASTER
from measurecvx.solver.conic.assembly import compute_reference_size, scale_model
from measurecvx.solver.conic.backends import solve_cone_program, uses_clarabel
from measurecvx.solver.conic.backends.data import ConeProgram
from measurecvx.solver.conic.cones import Cones
from measurecvx.solver.conic.scaling import RowScaling
from measurecvx.solver.driver import Driver
from measurecvx.solver.initialization import make_initial_iterate
from measurecvx.solver.newton_model import NewtonModel
from measurecvx.solver.newton_step import apply_step
from measurecvx.solver.options import Options
from measurecvx.solver.program import Duals, Iterate, Program
from measurecvx.solver.restricted_master import minimize_model
from measurecvx.solver.run import Run
from measurecvx.solver.solution import Solution, make_solution
from measurecvx.solver.solve import solve_by_column_generation
from measurecvx.solver.status import Status, SubproblemError
from measurecvx.solver.warm_start import find_initial_iterate


@dataclass(frozen=True)
class MasterSolution:
    """A master problem with its solution, or with the status that says why it has none."""

    compiled: Extended
    solution: Solution

    @property
    def status(self) -> Status:
        return self.solution.status

    @property
    def is_found(self) -> bool:
        run = self.solution.run
        return not self.status.has_no_optimum and bool(run.incumbent and run.best_bound and run.best_bound.duals)

    @property
    def iterate(self) -> Iterate:
        assert self.solution.run.incumbent is not None
        return self.solution.run.incumbent

    @property
    def multipliers(self) -> Array:
        """The multipliers of the rows, in the order in which they were added."""
        bound = self.solution.run.best_bound
        assert bound is not None and bound.duals is not None
        return bound.duals.y[self.compiled.order]

    @property
    def cone_point(self) -> Array:
        """The rows' point in the cones, in the same order."""
        return (self.iterate.constraint_slack + self.iterate.residual)[self.compiled.order]

    @property
    def error(self) -> float:
        return self.solution.gap if self.is_found else np.inf

    @property
    def bound(self) -> float:
        bound = self.solution.run.best_bound
        if not (self.is_found and bound):
            return -np.inf
        return self.iterate.value - abs(self.iterate.value - bound.compute_bound(self.iterate))


class MasterProblem:
    """`decisions[k]` are the variables of the loss of `cases[k]`, and `epigraph_variables[k]` bounds its worst case."""

    def __init__(self, minimized: cp.Expression, constraints: Sequence[cp.Constraint], cases: list[Ambiguity]) -> None:
        nodes = {node.args[0].id: node for node in find_nodes([minimized, *constraints], WorstCase)}
        self.epigraph_variables = [ProxyVariable(nodes[case.id]) for case in cases]
        replacements = {id(nodes[case.id]): variable for case, variable in zip(cases, self.epigraph_variables)}
        variables = find_variables([minimized, *constraints])
        self.decisions = [
            [x for x in variables if _is_among(x, [*case.decisions, *case.referenced_leaves])] for case in cases
        ]
        objective = cp.Minimize(substitute_nodes(minimized, replacements))
        copies = [substitute_nodes(constraint, replacements) for constraint in constraints]
        linked = {x.id: x for group in (self.epigraph_variables, *self.decisions) for x in group}
        leaves = find_nodes([objective, *copies], Functional)
        self.formulation = MeasureFormulation(
            objective, copies, leaves, list(linked.values()), allows_smooth_rows=False
        )
        self._constraint_pairs = list(zip(constraints, copies))

    def prepare_solve(self, options: Options) -> None:
        """Compile at the parameters' present values."""
        compiler = self.formulation.compiler
        if options.method == "conic":
            compiler.require_cone_form()
        self.compiled = compiler.compile(options.scan)
        assert self.compiled.data is not None
        linked = self.compiled.data.linked
        empty = sp.csr_array((0, len(self.compiled.program.cost)))
        self.epigraph_columns = [int(linked[variable.id].indices[0]) for variable in self.epigraph_variables]
        self.decision_maps = [
            sp.vstack([empty, *(linked[x.id] for x in group)], format="csr") for group in self.decisions
        ]
        self.unit = 0.0
        self.reference_size = 0.0
        self._configurations = list(MASTER.configurations)
        self._nominal_sizes: Array | None = None
        self._last_v: Array | None = None

    def add_box(self, extension: Extension, radius: float) -> Extension:
        """A copy of `extension` in which each of the user's variables is within `radius` times its nominal size."""
        program = self.compiled.program
        extension = extension.copy()
        if self._nominal_sizes is None:
            extended = extension.build_program().program
            scales = scale_model(NewtonModel(make_initial_iterate(extended)), 1.0, is_conservative=True).scales
            self._nominal_sizes = scales[-extended.variable_count :][: program.variable_count]
        columns = np.arange(program.integral_count, len(program.cost))
        for sign in (1, -1):
            rows = extension.add_rows(Cones(nonneg=len(columns)))
            extension.add_entries(rows, columns, sign)
            extension.add_entries(rows, CONSTANT, radius * self._nominal_sizes)
        return extension

    def set_unit(self, unit: float) -> None:
        """Measure the error of later solves relative to `unit`, in place of `reference_size`."""
        self.unit = unit

    def solve_extension(self, extension: Extension, driver: Driver, accuracy: float) -> MasterSolution:
        """Solve the master with the rows of `extension`, aiming at a relative error of `accuracy`."""
        compiled = extension.build_program()
        program = compiled.program
        driver = driver.make_subproblem_driver(tol=max(MASTER.tolerance_fraction * driver.options.tol, 1e-15))
        self.reference_size = self.reference_size or compute_reference_size(make_initial_iterate(program))
        unit = self.unit or self.reference_size
        if not (program.blocks or program.terms):
            return self._solve_cone_program(compiled, driver, unit, accuracy)
        run = Run(program, driver, unit)
        if (first := find_initial_iterate(run, self.formulation.last_support if program.blocks else None)) is None:
            raise ValueError("The objective is infinite at every measure that was tried. Check its domain.")
        solution = solve_by_column_generation(run, first)
        solution.status.raise_if_aborted()
        return MasterSolution(compiled, solution)

    def _solve_cone_program(self, compiled: Extended, driver: Driver, unit: float, accuracy: float) -> MasterSolution:
        """Try the configurations in move-to-front order, until one reaches `accuracy`."""
        program = compiled.program
        attempts: list[MasterSolution] = []
        for configuration in tuple(self._configurations):
            best = min(attempts, key=lambda attempt: attempt.error, default=None)
            if best and best.is_found:
                self._last_v = best.iterate.v
                if len(attempts) >= MASTER.max_attempts and best.error <= MASTER.max_scaled_error * unit:
                    break
            is_centred, regularization = configuration
            origin = self._find_origin(program) if is_centred else np.zeros(program.variable_count)
            if origin is None or (regularization and not uses_clarabel(driver.options)):
                continue
            defaults = {"static_regularization_constant": regularization} if regularization else {}
            run = Run(program, driver.with_options(solver_options=defaults | driver.options.solver_options), unit)
            attempts.append(attempt := _solve_once(compiled, run, partial(_minimize_from_origin, origin)))
            if attempt.error <= accuracy * unit:
                self._configurations.sort(key=lambda other: other != configuration)
                self._last_v = attempt.iterate.v
                return attempt
            if not attempt.status.has_no_optimum:  # an unbounded master is no fault of the configuration
                self._configurations.sort(key=lambda other: other == configuration)
        if min(attempt.error for attempt in attempts) > MASTER.max_scaled_error * unit:
            # The sizes of the variables were only estimated, so a failure is checked on the unscaled rows.
            attempts.append(_solve_once(compiled, Run(program, run.driver), _minimize_unscaled))
        return min(attempts, key=lambda attempt: (attempt.error, not attempt.status.has_no_optimum))

    def _find_origin(self, program: Program) -> Array | None:
        """The last decisions, if they cancel most of the constants in their rows."""
        if self._last_v is None or (rows := program.rows) is None:
            return None
        columns = np.concatenate([decision_map.indices for decision_map in self.decision_maps])
        origin = np.zeros(program.variable_count)
        origin[columns] = self._last_v[columns]
        shifts = rows.A @ origin
        return origin if np.abs(rows.b - shifts)[shifts != 0].sum() < np.abs(rows.b[shifts != 0]).sum() / 2 else None

    def write_back(self, master_solution: MasterSolution) -> None:
        """Give the user's variables, measures and constraints the values of `master_solution`."""
        self.formulation.write_back(master_solution.compiled, master_solution.solution)
        for original, copy in self._constraint_pairs:
            for original_dual, copy_dual in zip(original.dual_variables, copy.dual_variables):
                original_dual.save_value(copy_dual.value)

    def evaluate_objective(self, worst_cases: Array, estimate: float) -> tuple[float, float, list[bool]]:
        """The objective at `worst_cases`, its size, and whether each worst case is in a violated constraint."""
        for variable, value in zip(self.epigraph_variables, worst_cases):
            variable.save_value(np.array(value))
        minimized = self.formulation.minimized
        terms = pull_back(minimized)[0]
        size = sum(
            float(np.nansum(abs(coefficients @ np.ravel(node.value, order="C")))) for node, coefficients in terms
        )
        robust_constraints = [copy for original, copy in self._constraint_pairs if copy is not original]
        violated = [x for copy in robust_constraints if not np.all(copy.violation() <= 0) for x in copy.variables()]
        return recompute_value(minimized, estimate), size, [_is_among(x, violated) for x in self.epigraph_variables]


def _solve_once(compiled: Extended, run: Run, minimize: Callable[[Run], Iterate]) -> MasterSolution:
    try:
        iterate = minimize(run)
    except SubproblemError as error:
        return MasterSolution(compiled, make_solution(run, error.status))
    run.set_result(iterate, run.price_iterate(iterate))
    return MasterSolution(compiled, make_solution(run, Status.OPTIMAL))


def _minimize_from_origin(origin: Array, run: Run) -> Iterate:
    """The solution of the cone program of `run`, found as a change from `origin`."""
    program = run.program
    if origin.any() and program.rows is not None:
        program = replace(program, rows=replace(program.rows, b=program.rows.b - program.rows.A @ origin))
    model = NewtonModel(program.make_iterate([]))
    # With many nonlinear cones the aggressive scaling usually fails its accuracy test, and the solve is repeated.
    cones = Cones() if program.rows is None else program.rows.cones
    iterate = apply_step(model, minimize_model(run, model, is_conservative=bool(cones.soc or cones.exp or cones.power)))
    return replace(iterate, program=run.program, x=iterate.x + origin)


def _minimize_unscaled(run: Run) -> Iterate:
    program = run.program
    rows = program.rows
    assert rows is not None
    cone_program = ConeProgram(
        sp.csc_array((len(program.cost),) * 2), program.cost, rows.A.tocsc(), rows.b, [rows.cones]
    )
    solution = solve_cone_program(cone_program, run.options, run.driver.deadline)
    if solution.status is not Status.OPTIMAL:
        raise SubproblemError(solution.status)
    identity = sp.eye_array(len(rows.b), format="csr")
    duals = Duals(solution.y, np.abs(solution.y), RowScaling(identity, identity))
    return Iterate(program, (), solution.x, solution.slack, duals)


def _is_among(x: cp.Variable, leaves: Sequence[cp.Expression]) -> bool:
    return any(x is leaf for leaf in leaves)

"""One worst case: the measure problem at the present decisions, and the rows that it adds to the master.

With the constraints b − A z ∈ K on its integrals, and any y in the dual cone,

    worst case <= b·y + Σ over members of mass · sup over β of (loss(β) − ⟨Aᵀy, F(β)⟩).

The master problem takes that supremum over a pool of points, with one convex row each. The rows' multipliers are the
weights of a measure, and pricing over the whole domain gives the true bound and the next points.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.compiler.checks import check_convex
from measurecvx.compiler.extend import Extension
from measurecvx.compiler.transpose import build_dual_cone_map
from measurecvx.compiler.trees import find_nodes
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.expressions.worst_case import Ambiguity
from measurecvx.formulations.base import Outcome
from measurecvx.formulations.measures import MeasureFormulation
from measurecvx.formulations.robust.cuts import Cuts
from measurecvx.formulations.robust.master import MasterSolution
from measurecvx.formulations.robust.settings import PESSIMIZATION
from measurecvx.kernels.losses.kernel import INFINITE_LOSS, LossKernel
from measurecvx.solver.block import Atoms
from measurecvx.solver.conic.assembly import scale_model
from measurecvx.solver.conic.cones import Cones
from measurecvx.solver.driver import Driver
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.initialization import make_initial_iterate
from measurecvx.solver.newton_model import NewtonModel
from measurecvx.solver.options import Options
from measurecvx.solver.phase_one import find_feasible_start
from measurecvx.solver.pricing.oracle import Scope, solve_pricing_problem
from measurecvx.solver.pricing.state import PricingState
from measurecvx.solver.program import Duals, Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.scale.columns import compute_relative_capacities
from measurecvx.solver.scale.multipliers import Regularizer
from measurecvx.solver.solution import make_solution
from measurecvx.solver.status import Status, SubproblemError
from measurecvx.solver.support_reduction.caratheodory import reduce_to_basis


@dataclass(frozen=True)
class MasterIndices:
    """Where one worst case lies in a master problem.

    Attributes:
        pool: The points, each with one of the `cut_rows`.
        bound_row: The row that bounds the epigraph variable.
        y_columns: The multipliers of the ambiguity set's constraints, which `cone_rows` keep in the dual cone.
        loss_entries: The cut, row, decision and coefficient of each entry by which a loss depends on the decisions.
    """

    pool: Atoms
    cut_rows: Indices
    bound_row: Indices
    y_columns: Indices
    cone_rows: Indices
    loss_entries: tuple[Indices, Indices, Indices, Array]
    decision_count: int


@dataclass(frozen=True)
class WorstCaseMeasure:
    """The measure that a master's multipliers give, and the `multiplier` of the worst case in the master."""

    iterate: Iterate
    multiplier: float
    build_unpruned_atoms: Callable[[], Atoms]
    """Gives the atoms without discarding the negligible weights, which far from the support may carry a moment."""

    @property
    def size(self) -> float:
        """∫|loss|, or zero if that is infinite."""
        is_finite = self.iterate.atoms[0].columns[:, 0].max() < INFINITE_LOSS
        return float(self.iterate.absolute_v[0]) if is_finite else 0.0


class Pessimization:
    """The subproblem of maximizing the expected loss. Its first integral is the loss at the present decisions."""

    def __init__(self, leaf: Ambiguity) -> None:
        self.leaf = leaf
        self.kernel = LossKernel(leaf.loss)
        objective = cp.Maximize(Integral(leaf.measure, self.kernel, "loss"))
        check_convex(objective, leaf.constraints)
        leaves = find_nodes([objective, *leaf.constraints], Functional)
        self.formulation = MeasureFormulation(objective, leaf.constraints, leaves, allows_smooth_rows=False)

    def prepare_solve(self, decisions: list[cp.Variable], driver: Driver) -> None:
        """Fill the pool with points that support a feasible measure, and scale the constraints by that measure."""
        self.kernel.reset()
        self.compiled = self.formulation.compiler.compile(driver.options.scan)
        self.program = self.compiled.program
        self.block = self.program.blocks[0]
        self.block.clear_part_cache(0)
        run = Run(self.program.without_objective(), driver.make_subproblem_driver())
        self._pricing_state = PricingState(run.rng)
        try:
            feasible = find_feasible_start(run, make_initial_iterate(run.program))
        except SubproblemError:
            raise self.leaf.make_empty_set_error() from None
        support = feasible.atoms[0].select_active()
        if self.program.rows is not None:
            if self.program.rows.cones.size > 1:
                feasible = feasible.add_columns([self.make_neighbors(support, PESSIMIZATION.initial_radius)])
            scaled = scale_model(NewtonModel(feasible), 1.0, is_conservative=True)
            self._scaling = scaled.scaling
            self._variable_scales = scaled.scales[len(feasible.atoms[0]) :]
            mean_column = support.weights @ support.columns / support.weights.sum()
            self._centre = mean_column * (not self.block.family.has_free_mass)
        self.cuts = Cuts(self.block, self.kernel, decisions, feasible.atoms[0])
        if driver.options.warm_start and (warm_start := self.formulation.get_warm_start(self.compiled)):
            atoms = self.block.make_atoms(*warm_start[0])
            self.cuts.add_atoms(atoms + self.make_neighbors(atoms, PESSIMIZATION.warm_start_radius))

    def make_neighbors(self, atoms: Atoms, radii: Array | float) -> Atoms:
        """Atoms at `radii` on both sides of each of `atoms`, along every axis."""
        domain = self.block.domain
        if not domain.freedom:
            return atoms[:0]
        steps = (radii + 0 * atoms.spacing)[:, None] * np.vstack([np.eye(domain.freedom), -np.eye(domain.freedom)])
        points = domain.chart(atoms.points).move(steps).reshape(-1, domain.dim)
        return self.block.make_atoms(points, np.repeat(atoms.members, steps.shape[1]))

    def add_master_rows(
        self, master: Extension, decision_map: sp.csr_array, epigraph_column: int, pool: Atoms | None = None
    ) -> MasterIndices:
        """Add the rows that keep the variable at `epigraph_column` above the worst case on `pool`, or on the cuts."""
        losses = self.cuts.losses if pool is None else self.cuts.build_epigraphs(pool)
        pool = self.cuts.pool.atoms if pool is None else pool
        family = self.block.family
        constraints = self.program.rows
        cut_rows = master.add_rows(Cones(nonneg=len(pool)))
        bound_row = master.add_rows(Cones(nonneg=1))
        loss_entries = master.subtract_epigraphs(losses, decision_map, cut_rows, np.ones(len(pool)))
        master.add_entries(bound_row, epigraph_column, 1.0)
        if not family.has_free_mass:
            thresholds = master.add_variables(len(family))
            master.add_entries(cut_rows, thresholds[pool.members], 1.0)
            master.add_entries(bound_row, thresholds, -family.masses)
        y_columns = master.add_variables(0 if constraints is None else len(constraints.b))
        cone_rows = y_columns[:0]
        if constraints is not None:
            A_z, A_x = np.hsplit(constraints.A.toarray(), [self.block.size])
            mass = 0.0 if family.has_free_mass else family.masses.sum()
            entries = np.c_[A_z @ (pool.columns - self._centre).T, A_x * self._variable_scales]
            entries = self._scaling(np.c_[entries, mass * A_z @ self._centre - constraints.b])
            # The master's own scaling would mistake the rounding error of this one for data.
            entries[np.abs(entries) < PESSIMIZATION.rounding_error] = 0
            stationarity_rows = master.add_rows(Cones(zero=len(self._variable_scales)))
            master.add_entries(np.r_[cut_rows, stationarity_rows, bound_row], y_columns[:, None], entries)
            cone_map = build_dual_cone_map(constraints.cones)[constraints.cones.zero :].tocoo()
            cone_rows = master.add_rows(replace(constraints.cones, zero=0))
            master.add_entries(cone_rows[cone_map.row], y_columns[cone_map.col], cone_map.data)
        return MasterIndices(pool, cut_rows, bound_row, y_columns, cone_rows, loss_entries, decision_map.shape[0])

    def update_decisions(self) -> None:
        """Evaluate the loss at the decisions' present values from now on."""
        self.kernel.update()
        self.block.clear_part_cache(0)

    def read_measure(self, indices: MasterIndices, master_solution: MasterSolution) -> WorstCaseMeasure:
        """The measure that `master_solution` gives, with the loss at the present decisions."""
        from scipy.sparse.linalg import spsolve

        block = self.block
        pool = indices.pool
        multipliers = master_solution.multipliers
        multiplier = float(multipliers[indices.bound_row[0]])
        weights = np.maximum(multipliers[indices.cut_rows], 1e-300)
        cuts, rows, decisions, entries = indices.loss_entries
        subgradients = np.zeros((len(pool), indices.decision_count))
        np.add.at(subgradients, (cuts, decisions), -multipliers[rows] * entries / weights[cuts])
        masses = weights.sum() if block.family.has_free_mass else np.bincount(pool.members, weights)[pool.members]
        is_active = weights > PESSIMIZATION.min_weight * masses * compute_relative_capacities(block, pool)
        pool = pool.with_weights(weights / max(multiplier, 1e-300))
        iterate = self.program.make_iterate([self._reduce_atoms(pool[is_active], subgradients[is_active])])
        if self.program.rows is not None:
            # The bound needs y in its cone, which the solver's slack is and its variables are only nearly.
            y = master_solution.iterate.v[indices.y_columns]
            cones = self.program.rows.cones
            if len(indices.cone_rows):
                cone_map = build_dual_cone_map(cones)[cones.zero :, cones.zero :]
                y[cones.zero :] = spsolve(cone_map, master_solution.cone_point[indices.cone_rows])
            iterate = replace(iterate, duals=Duals(self._scaling.apply_adjoint(y), np.abs(y), self._scaling))
        return WorstCaseMeasure(iterate, multiplier, partial(self._reduce_atoms, pool, subgradients))

    def _reduce_atoms(self, atoms: Atoms, subgradients: Array) -> Atoms:
        """Few of `atoms`, with the same integrals and the same mean of `subgradients` (n, decisions).

        An interior-point solver spreads weight over all the points that tie. The decisions stay optimal as long as
        the mean subgradient is kept, so it counts as further integrals in Carathéodory's reduction.
        """
        atoms = self.recompute_columns(atoms)
        atoms = self.block.normalize_weights(replace(atoms, columns=np.hstack([atoms.columns, subgradients])))
        atoms = reduce_to_basis(self.program.make_iterate([atoms])).atoms[0]
        return replace(atoms, columns=atoms.columns[:, : self.block.size])

    def solve_pricing(self, iterate: Iterate, precision: float, rng: np.random.Generator, is_final: bool) -> DualBound:
        """Price the multipliers of `iterate`. The result bounds minus the worst case."""
        change = np.zeros(len(iterate.w))
        if self.block.is_graded:
            iterate, change = Regularizer(self.program).regularize(
                iterate, precision / PESSIMIZATION.precision_fraction
            )
        atoms = iterate.atoms[0]
        w = iterate.w + change
        # The certificate of a worst case often has flat ridges, on which only global pricing finds the maximum.
        scope = Scope.FINAL if is_final else Scope.GLOBAL if self.block.is_batched else Scope.LOCAL
        state = replace(self._pricing_state, rng=rng, row_modes={})  # the loss has changed with the decisions
        tolerance = precision / atoms.weights.sum()
        result = solve_pricing_problem(self.block, atoms, w[: self.block.size], tolerance, state, scope)
        self._pricing_state = result.state
        offset = float(change @ iterate.v)
        if iterate.duals is not None and self.program.rows is not None:
            # The dual residual of the constraints' own variables should be zero. What remains of it is charged.
            offset -= float(
                iterate.duals.y @ self.program.rows.b + np.abs(w[self.block.size :]) @ self._variable_scales
            )
        return DualBound(w, iterate.duals, offset, (result,), scope is not Scope.LOCAL)

    def add_cuts(self, iterate: Iterate, bound: DualBound, precision: float) -> int:
        return self.cuts.add_cuts(iterate, bound.w[: self.block.size], bound.pricing_results[0], precision)

    def verify_kernels(self, iterate: Iterate, bound: DualBound) -> bool:
        """Whether the batched kernels agree with their definitions at some atoms and at the greatest maxima."""
        stride = iterate.atom_count // PESSIMIZATION.verified_atom_count + 1
        points = np.vstack([iterate.atoms[0].points[::stride], bound.pricing_results[0].points[:3]])
        corrected = [index for index, part in enumerate(self.block.parts) if not part.kernel.verify_values(points)]
        for index in corrected:
            self.block.clear_part_cache(index)
        if corrected:
            self.cuts.recompute_columns()
        return not corrected

    def recompute_columns(self, atoms: Atoms) -> Atoms:
        """`atoms` with the loss at the present decisions."""
        return self.block.make_atoms(atoms.points, atoms.members, atoms.weights)

    def write_back(self, iterate: Iterate, bound: DualBound, options: Options) -> None:
        """Give the measure, its integrals and its constraints their values."""
        run = Run(self.program, Driver(options))
        run.set_result(iterate, bound)
        self.formulation.write_back(self.compiled, make_solution(run, Status.OPTIMAL))

    def solve_alone(self, start: Iterate, options: Options) -> Outcome:
        """Maximize the expected loss at the present decisions from `start`, and give the measure that value."""
        self.formulation.set_warm_start(start)
        return self.formulation.solve(Driver(replace(options, warm_start=True)))


def compute_upper_bound(iterate: Iterate, bound: DualBound) -> float:
    """The upper bound on a worst case that the dual `bound` of its pessimization gives."""
    return np.inf if bound.pricing_results[0].upper_bounds.max() > INFINITE_LOSS / 2 else -bound.compute_bound(iterate)


def evaluate_worst_case(leaf: Ambiguity) -> float:
    """The worst case of `leaf` at the decisions' present values. The measure keeps the value that it has."""
    pessimization = Pessimization(leaf)
    formulation = pessimization.formulation
    formulation.check_kernels()
    driver = Driver(Options())
    with np.errstate(all="ignore"):
        pessimization.kernel.update()
        if formulation.compiler.compile().program.blocks[0].scan.get_row_maxima(0).max() == INFINITE_LOSS:
            return np.inf
        _, solution = driver.run_with_restarts(lambda _: formulation.solve_program(driver))
    solution.status.raise_if_aborted()
    if solution.status is Status.UNBOUNDED:
        return np.inf
    if solution.run.incumbent is None:
        raise leaf.make_empty_set_error()
    return -solution.run.incumbent.value

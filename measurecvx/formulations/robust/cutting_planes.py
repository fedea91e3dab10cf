"""The cutting-plane method: solve the master on the pools, price at its decisions, and add the maxima as cuts."""

from dataclasses import dataclass, replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.extend import Extension
from measurecvx.formulations.robust.master import MasterProblem, MasterSolution
from measurecvx.formulations.robust.pessimization import (
    MasterIndices,
    Pessimization,
    WorstCaseMeasure,
    compute_upper_bound,
)
from measurecvx.formulations.robust.saddle import SaddleMeasures, SaddlePointSearch
from measurecvx.formulations.robust.settings import CUTTING_PLANES, MASTER, PESSIMIZATION
from measurecvx.solver.driver import Algorithm, Driver, RoundSummary, StepResult
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.status import Status
from measurecvx.solver.termination import StallDetector


@dataclass(frozen=True)
class DecisionTrial:
    """A master's decisions, with the pricing of each worst case there. `value` counts each at its upper bound."""

    master_solution: MasterSolution
    indices: list[MasterIndices]
    measures: list[WorstCaseMeasure]
    bounds: list[DualBound]
    worst_cases: Array
    value: float = np.inf
    size: float = 0.0
    violation: float = np.inf
    relative_violation: float = np.inf
    """The most by which a worst case in a constraint exceeds its limit, as a fraction of its size."""
    is_verified: bool = False


@dataclass(frozen=True)
class CuttingPlaneState:
    """`trusted` is the last trial whose master was not boxed, and whose bound was consistent with the others."""

    detector: StallDetector
    trusted: DecisionTrial | None = None


class CuttingPlanes(Algorithm[CuttingPlaneState, Status]):
    """One solve. Its results are its attributes.

    Attributes:
        incumbent: The best feasible decisions.
        bound: The greatest lower bound.
        saddle_measures: The measures that form a saddle point with the incumbent.
        saddle_gap: How much better than the incumbent other decisions do against those.
        loss_sizes: The greatest ∫|loss| of each worst case so far.
    """

    default_max_rounds = CUTTING_PLANES.max_rounds

    def __init__(self, master: MasterProblem, pessimizations: list[Pessimization], driver: Driver) -> None:
        self.master = master
        self.pessimizations = pessimizations
        self.driver = driver
        self.incumbent: DecisionTrial | None = None
        self.bound = -np.inf
        self.saddle_measures: SaddleMeasures = [None] * len(pessimizations)
        self.saddle_gap = 0.0
        self.loss_sizes = np.zeros(len(pessimizations))
        self._tol = driver.options.tol
        self._feasibility_tol = self._tol
        self._rng = np.random.default_rng(driver.options.seed)
        self._relative_gap = np.inf
        self._box_radius = 1.0
        self._loss_scale = 0.0
        self._min_scale = 0.0
        self._saddle_search_count = 0
        self._new_cut_count = 0

    def initialize(self) -> CuttingPlaneState:
        self.master.prepare_solve(self.driver.options)
        for pessimization, decisions in zip(self.pessimizations, self.master.decisions):
            pessimization.prepare_solve(decisions, self.driver)
        return CuttingPlaneState(StallDetector(is_cumulative=True))

    def step(self, state: CuttingPlaneState) -> StepResult[CuttingPlaneState]:
        master_solution, indices, is_boxed = self._solve_master()
        if not master_solution.is_found:
            return StepResult(
                state, master_solution.status if master_solution.status.has_no_optimum else Status.STALLED
            )

        self._new_cut_count = 0
        trial = self._evaluate_decisions(master_solution, indices)
        if not is_boxed and master_solution.bound >= self.bound - self._get_tolerance(trial):
            self.bound = max(self.bound, master_solution.bound)
            state = replace(state, trusted=trial)
        # The master's value is only as exact as the conic solver, so it says when to verify, but is no bound.
        estimated_bound = -np.inf if is_boxed else max(self.bound, master_solution.iterate.value)
        self._update_incumbent(trial, estimated_bound)
        is_done = self._closes_gap(self.incumbent, estimated_bound) and self._find_saddle_point(trial)

        value = self.incumbent.value if self.incumbent else np.inf
        summary = RoundSummary(value, self.bound, sum(measure.iterate.atom_count for measure in trial.measures))
        if is_boxed and self._grow_box(trial):
            return StepResult(state, Status.UNBOUNDED, summary)
        if is_done:
            return StepResult(state, Status.OPTIMAL, summary)
        self._add_cuts(trial)
        detector, is_stalled = self._detect_stall(state.detector, trial, is_boxed)
        return StepResult(replace(state, detector=detector), Status.STALLED if is_stalled else Status.RUNNING, summary)

    def finalize(self, state: CuttingPlaneState, status: Status) -> Status:
        if status is Status.STALLED:
            # When nothing better can be had, decisions that violate a constraint a little are an inaccurate answer.
            self._feasibility_tol = TOLERANCES.inaccurate_factor * self._tol
            self.incumbent = self.incumbent or state.trusted
            self._verify_incumbent()
            if not self._closes_gap(self.incumbent, self.bound, 1.0):
                self._min_scale = TOLERANCES.scale_floor * self.master.reference_size
            if state.trusted and self._closes_gap(self.incumbent, self.bound, TOLERANCES.inaccurate_factor):
                self._find_saddle_point(state.trusted)
        return status

    def abort(self, status: Status) -> Status:
        return status

    def get_scale(self, size: float) -> float:
        """The size that `tol` is relative to, when the objective has this `size`."""
        if not self.master.compiled.program.has_objective:
            return 1.0
        return max(size, TOLERANCES.scale_floor * self._loss_scale, self._min_scale)

    def set_decisions(self, master_solution: MasterSolution) -> None:
        """Make the decisions of `master_solution` the present ones."""
        self.master.write_back(master_solution)
        for pessimization in self.pessimizations:
            pessimization.update_decisions()

    def _get_tolerance(self, trial: DecisionTrial) -> float:
        return self._tol * self.get_scale(trial.size)

    def _is_feasible(self, trial: DecisionTrial | None) -> bool:
        return trial is not None and trial.relative_violation <= self._feasibility_tol

    def _closes_gap(
        self, trial: DecisionTrial | None, bound: float, fraction: float = CUTTING_PLANES.gap_fraction
    ) -> bool:
        if trial is None or not self._is_feasible(trial):
            return False
        return max(trial.value - bound, trial.violation) <= fraction * self._get_tolerance(trial)

    def _solve_master(self) -> tuple[MasterSolution, list[MasterIndices], bool]:
        """The master's solution, its indices, and whether it needed a box, as it may on few cuts."""
        master = self.master
        rough_tol = min(self._relative_gap, CUTTING_PLANES.max_rough_tolerance)
        accuracy = max(MASTER.final_error_fraction * self._tol, MASTER.rough_error_fraction * rough_tol)
        extension = Extension(master.compiled)
        triples = zip(self.pessimizations, master.decision_maps, master.epigraph_columns)
        indices = [
            problem.add_master_rows(extension, decision_map, column) for problem, decision_map, column in triples
        ]
        solution = master.solve_extension(extension, self.driver, accuracy)
        if solution.is_found and solution.error > accuracy * (master.unit or master.reference_size):
            for pessimization in self.pessimizations:
                pessimization.cuts.reduce_capacity()
        if solution.is_found or solution.status is Status.INFEASIBLE:
            return solution, indices, False
        while True:
            solution = master.solve_extension(master.add_box(extension, self._box_radius), self.driver, accuracy)
            if solution.status is not Status.INFEASIBLE or self._box_radius > CUTTING_PLANES.max_box_radius:
                return solution, indices, True
            self._box_radius *= CUTTING_PLANES.box_growth

    def _grow_box(self, trial: DecisionTrial) -> bool:
        """Enlarge the box if the cuts are accurate at `trial`. Return whether the problem counts as unbounded."""
        # The box may hold an epigraph variable above its worst case, which then does better than the master.
        error = max(trial.value - trial.master_solution.iterate.value, 0) + trial.violation
        if not (self._is_feasible(trial) and error <= 0.01 * trial.size):
            return False
        self._box_radius *= CUTTING_PLANES.box_growth
        return self._box_radius > CUTTING_PLANES.max_box_radius

    def _detect_stall(
        self, detector: StallDetector, trial: DecisionTrial, is_boxed: bool
    ) -> tuple[StallDetector, bool]:
        gap = abs(trial.value - trial.master_solution.iterate.value) + trial.violation
        self._relative_gap = min(self._relative_gap, gap / (self.get_scale(trial.size) or np.inf))
        detector = detector.update(gap, CUTTING_PLANES.progress_ratio, has_other_progress=is_boxed)
        if not self._new_cut_count and not is_boxed:
            # Only more precise pricing, from other starts, can help now.
            self._relative_gap = 0.0
            detector = detector.add_stalls(CUTTING_PLANES.max_stalls // 4)
        # An optimum of zero is lost in rounding, and only the floor of the scale can close its gap.
        is_negligible = max(gap, trial.size) <= self._tol * TOLERANCES.scale_floor * self.master.reference_size
        return detector, detector.stall_count >= CUTTING_PLANES.max_stalls or (
            is_negligible and self._is_feasible(trial)
        )

    def _evaluate_decisions(
        self, master_solution: MasterSolution, all_indices: list[MasterIndices], is_final: bool = False
    ) -> DecisionTrial:
        """Price each worst case at the decisions of `master_solution`."""
        master = self.master
        self.set_decisions(master_solution)
        measures = []
        bounds = []
        for pessimization, indices in zip(self.pessimizations, all_indices):
            measures.append(measure := pessimization.read_measure(indices, master_solution))
            precision = self._get_precision(measure, is_rough=not is_final)
            bounds.append(pessimization.solve_pricing(measure.iterate, precision, self._rng, is_final))
        worst_cases = np.array(
            [compute_upper_bound(measure.iterate, bound) for measure, bound in zip(measures, bounds)]
        )
        trial = DecisionTrial(master_solution, all_indices, measures, bounds, worst_cases)
        if worst_cases.max() == np.inf:
            return trial

        master_value = master_solution.iterate.value
        multipliers = np.array([measure.multiplier for measure in measures])
        excesses = worst_cases - master_solution.iterate.v[master.epigraph_columns]
        sizes = np.array([measure.size for measure in measures])
        self.loss_sizes = np.maximum(self.loss_sizes, sizes)
        sizes = np.maximum(sizes, TOLERANCES.scale_floor * self.loss_sizes)
        value, size, is_violated = master.evaluate_objective(worst_cases, master_value + multipliers @ excesses)
        self._loss_scale = float(multipliers @ sizes)
        # On a wide domain an early bound on a worst case can be huge, and says nothing of the optimum's size.
        max_size = CUTTING_PLANES.max_overestimate * (abs(master_value) + self._loss_scale + master.reference_size)
        master.set_unit(self.get_scale(min(size, max_size)))
        excesses = np.where(is_violated, np.maximum(excesses, 0), 0.0)
        relative_violation = float((excesses / np.maximum(sizes, 1e-300)).max())
        scaled_violation = CUTTING_PLANES.gap_fraction * relative_violation * self.get_scale(size)
        violation = max(float(multipliers @ excesses), scaled_violation)
        return replace(trial, value=value, size=size, violation=violation, relative_violation=relative_violation)

    def _get_precision(self, measure: WorstCaseMeasure, is_rough: bool = False) -> float:
        """The precision of pricing: well within the tolerance, or if `is_rough` the gap, of both loss and objective."""
        sizes = [size for size in (measure.size, self.master.unit / max(measure.multiplier, 1e-100)) if size]
        tol = max(self._tol, is_rough * min(self._relative_gap, CUTTING_PLANES.max_rough_tolerance))
        return PESSIMIZATION.precision_fraction * tol * min(sizes, default=1.0)

    def _update_incumbent(self, trial: DecisionTrial, estimated_bound: float) -> None:
        """Keep the better decisions. Those that seem to close the gap are verified first."""
        if self._closes_gap(trial, estimated_bound):
            trial = self._verify_trial(trial)
        is_better = self._is_feasible(trial) and (not self.incumbent or trial.value <= self.incumbent.value)
        if is_better or self._closes_gap(trial, estimated_bound):
            self.incumbent = trial
        if self._closes_gap(self.incumbent, estimated_bound):
            self._verify_incumbent()

    def _verify_incumbent(self) -> None:
        trial = self.incumbent and self._verify_trial(self.incumbent)
        self.incumbent = trial if self._is_feasible(trial) else None

    def _verify_trial(self, trial: DecisionTrial) -> DecisionTrial:
        """`trial` after global pricing from new starts, with the batched kernels verified at its atoms."""
        if trial.is_verified:
            return trial
        repeated = self._evaluate_decisions(trial.master_solution, trial.indices, is_final=True)
        triples = zip(self.pessimizations, repeated.measures, repeated.bounds)
        if not all([pessimization.verify_kernels(measure.iterate, bound) for pessimization, measure, bound in triples]):
            repeated = self._evaluate_decisions(trial.master_solution, trial.indices, is_final=True)
        elif self._relative_gap <= 10 * self._tol and (repeated.worst_cases <= trial.worst_cases).all():
            return replace(trial, is_verified=True)
        self._add_cuts(repeated)
        return replace(repeated, is_verified=True)

    def _find_saddle_point(self, trial: DecisionTrial) -> bool:
        """From the measures of `trial`, find those that form a saddle point. Return whether the solve can end."""
        incumbent = self.incumbent
        assert incumbent is not None
        self.set_decisions(incumbent.master_solution)
        tolerance = self._get_tolerance(incumbent)
        starts = []
        for index, (pessimization, measure) in enumerate(zip(self.pessimizations, trial.measures)):
            atoms = pessimization.recompute_columns(measure.iterate.atoms[0])
            start = replace(measure, iterate=incumbent.measures[index].iterate.with_atoms([atoms]))
            starts.append(start if measure.multiplier * self.loss_sizes[index] > tolerance else None)
        search = SaddlePointSearch(self.master, self.pessimizations, self.driver, incumbent.value, tolerance)
        self.saddle_measures, bound = search.find_measures(starts)
        self.saddle_gap = min(incumbent.value - bound, CUTTING_PLANES.max_saddle_gap * tolerance)
        self.bound = max(self.bound, bound)
        self._saddle_search_count += 1
        is_last_search = self._saddle_search_count >= CUTTING_PLANES.max_saddle_searches
        return self._closes_gap(incumbent, self.bound if is_last_search else bound, 1.0)

    def _add_cuts(self, trial: DecisionTrial) -> None:
        for pessimization, measure, bound in zip(self.pessimizations, trial.measures, trial.bounds):
            self._new_cut_count += pessimization.add_cuts(measure.iterate, bound, self._get_precision(measure))

"""From the master's multipliers to a saddle point: few atoms, against which no decisions do better.

Carathéodory's reduction and merging keep a measure optimal against one decision only, so each simpler measure is
evaluated by solving for the best response to it. That optimum is a lower bound as well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from measurecvx.compiler.extend import Extension
from measurecvx.formulations.robust.master import MasterProblem
from measurecvx.formulations.robust.pessimization import Pessimization, WorstCaseMeasure
from measurecvx.formulations.robust.settings import MASTER, SADDLE_POINT
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.conic.cones import Cones
from measurecvx.solver.driver import Driver
from measurecvx.solver.geometry import embed_points
from measurecvx.solver.linearization import linearize_columns
from measurecvx.solver.newton_model import NewtonModel
from measurecvx.solver.newton_step import apply_step
from measurecvx.solver.program import Iterate
from measurecvx.solver.restricted_master import minimize_model
from measurecvx.solver.run import Run
from measurecvx.solver.scale.columns import compute_relative_capacities
from measurecvx.solver.status import SubproblemError
from measurecvx.solver.support_reduction.merging import merge_duplicate_atoms

type SaddleMeasures = list[Iterate | None]
"""A measure for each worst case, or None for one whose multiplier is zero, so that any measure will do."""


@dataclass(frozen=True)
class SaddlePointSearch:
    """The search for measures against which no decisions do better than `value` − `tolerance`."""

    master: MasterProblem
    pessimizations: Sequence[Pessimization]
    driver: Driver
    value: float
    tolerance: float

    @property
    def _master_accuracy(self) -> float:
        return MASTER.final_error_fraction * self.driver.options.tol

    def find_measures(self, starts: Sequence[WorstCaseMeasure | None]) -> tuple[SaddleMeasures, float]:
        """The simplest measures that pass, or else those that come nearest, and the best response's value."""
        nearest: tuple[SaddleMeasures, float] = ([start.iterate if start else None for start in starts], -np.inf)
        for measures, bound in self._generate_trials(starts):
            if self.value - bound <= self.tolerance:
                return measures, bound
            if bound > nearest[1] + self.tolerance:
                nearest = measures, bound
        return nearest

    def _generate_trials(self, starts: Sequence[WorstCaseMeasure | None]) -> Iterator[tuple[SaddleMeasures, float]]:
        tried_counts = set()
        for min_weight, max_distance in SADDLE_POINT.reductions:
            reduced = [self._reduce_support(start, min_weight, max_distance) if start else None for start in starts]
            counts = tuple(measure and len(np.unique(measure.atoms[0].points, axis=0)) for measure in reduced)
            if counts in tried_counts:
                continue
            tried_counts.add(counts)
            if (measures := self._restore_feasibility(reduced)) is None:
                continue
            bound = self._solve_best_response(measures)
            yield measures, bound
            is_near = self.value - bound < SADDLE_POINT.max_rebalanced_gap * self.tolerance
            if is_near and (measures := self._rebalance_measures(measures, min_weight)):
                yield measures, self._solve_best_response(measures)
        # The master's own multipliers are a saddle point by duality. Discarding light atoms loses part of a moment,
        # and the projection may fail or move an atom off a kink of the transport cost, so the last trial does neither.
        measures = [start.iterate.with_atoms([start.build_unpruned_atoms()]) if start else None for start in starts]
        if all(measure is None or Run(measure.program, self.driver).is_feasible(measure) for measure in measures):
            yield measures, self._solve_best_response(measures)

    def _reduce_support(self, measure: WorstCaseMeasure, min_weight: float, max_distance: float) -> Iterate:
        iterate = merge_duplicate_atoms(measure.iterate, self.tolerance / max(measure.multiplier, 1e-100), max_distance)
        block = iterate.program.blocks[0]
        atoms = iterate.atoms[0]
        masses = atoms.weights.sum() if block.family.has_free_mass else block.family.masses[atoms.members]
        is_kept = atoms.weights > min_weight * masses * compute_relative_capacities(block, atoms)
        atoms = block.normalize_weights(atoms[is_kept])
        return iterate.with_atoms(
            [_align_members(block, atoms, min(max_distance, SADDLE_POINT.max_coincidence_distance))]
        )

    def _restore_feasibility(self, measures: SaddleMeasures) -> SaddleMeasures | None:
        restored = [measure and _project_measure(measure, self.driver) for measure in measures]
        return restored if restored.count(None) == measures.count(None) else None

    def _solve_best_response(self, measures: SaddleMeasures) -> float:
        master = self.master
        extension = Extension(master.compiled)
        for pessimization, measure, decision_map, column in zip(
            self.pessimizations, measures, master.decision_maps, master.epigraph_columns
        ):
            if measure is None:
                pessimization.add_master_rows(extension, decision_map, column)
                continue
            atoms = measure.atoms[0]
            row = extension.add_rows(Cones(nonneg=1))
            extension.add_entries(row, column, 1.0)
            losses = pessimization.cuts.build_epigraphs(atoms)
            extension.subtract_epigraphs(losses, decision_map, row.repeat(len(atoms)), atoms.weights)
        return master.solve_extension(extension, self.driver, self._master_accuracy).bound

    def _rebalance_measures(self, measures: SaddleMeasures, min_weight: float) -> SaddleMeasures | None:
        """The master's own measures on a tiny cluster around each atom, merged.

        Only the master accounts for the effect of a move on the decisions.
        """
        master = self.master
        extension = Extension(master.compiled)
        all_indices = []
        for pessimization, measure, decision_map, column in zip(
            self.pessimizations, measures, master.decision_maps, master.epigraph_columns
        ):
            pool = None
            if measure is not None:
                atoms = measure.atoms[0]
                pool = atoms + pessimization.make_neighbors(atoms, SADDLE_POINT.cluster_radius * atoms.spacing)
            all_indices.append(pessimization.add_master_rows(extension, decision_map, column, pool))
        if not (master_solution := master.solve_extension(extension, self.driver, self._master_accuracy)).is_found:
            return None
        reduced: SaddleMeasures = []
        for pessimization, measure, indices in zip(self.pessimizations, measures, all_indices):
            if measure is not None:
                # A cluster is too small to determine the multipliers, so the old ones stay.
                new = pessimization.read_measure(indices, master_solution)
                measure = self._reduce_support(
                    replace(new, iterate=measure.with_atoms(new.iterate.atoms)), min_weight, 1e-3
                )
            reduced.append(measure)
        return self._restore_feasibility(reduced)


def _align_members(block: Block, atoms: Atoms, max_distance: float) -> Atoms:
    """Put at one point the `atoms` of different samples that were moved to within `max_distance` of each other."""
    from scipy.cluster.hierarchy import fclusterdata

    if block.family.source_points is None or not block.domain.freedom:
        return atoms
    moved = np.flatnonzero((atoms.points != block.family.source_points[atoms.members]).any(axis=1))
    if len(moved) < 2:
        return atoms
    weights = atoms.weights[moved]
    points = atoms.points.copy()
    clusters = fclusterdata(embed_points(block.domain, points[moved]), max_distance, "distance", method="complete") - 1
    averaging = sp.csr_array((weights / np.bincount(clusters, weights)[clusters], (clusters, np.arange(len(moved)))))
    points[moved] = block.domain.project(averaging @ points[moved])[clusters]
    return block.make_atoms(points, atoms.members, atoms.weights)


def _project_measure(measure: Iterate, driver: Driver) -> Iterate | None:
    """A measure near `measure` that meets the constraints. Maximizing the loss freely would leave the saddle point."""
    if measure.program.rows is None:
        return measure
    run = Run(measure.program, driver, reference_size=measure.absolute_v[0])
    for penalty in SADDLE_POINT.restoration_penalties:
        measure, moves = linearize_columns(run, measure)
        model = NewtonModel(measure, moves, proximal_weight=penalty * run.get_unit(measure) / measure.mass)
        try:
            step = minimize_model(run, model)
        except SubproblemError:
            return None
        moved = apply_step(model, step.remove_spurious_weights()).drop_inactive_atoms()
        measure = replace(moved, duals=measure.duals)
        if run.is_feasible(moved):
            return measure
    return None

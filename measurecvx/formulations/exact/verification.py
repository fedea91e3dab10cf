"""Checking a recovered measure against the ambiguity set, by the kernels themselves, and against the upper bound."""

from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.exact.model import MomentModel
from measurecvx.compiler.exact.program import ExactProgram, ExactSolution
from measurecvx.compiler.exact.settings import EXACT
from measurecvx.formulations.exact.recovery import LabelledAtoms, generate_measures
from measurecvx.solver.conic.cones import Cones, pack_symmetric, unpack_symmetric
from measurecvx.solver.settings import TOLERANCES


@dataclass(frozen=True)
class WorstCaseSolution:
    """A measure for one worst case at fixed `decisions`, with the evidence that it is the worst.

    Attributes:
        upper_bound: No measure in the ambiguity set has a greater expected loss.
        coefficients: The expected piece of the loss, as an affine function of the decisions. It is below the loss.
        size: The expected absolute loss.
        magnitude: The expected size of the terms of the pieces, which is positive even where the loss is zero.
        transport_cost: That of the plan from the samples to the atoms, or zero.
        violation: The largest violation of the ambiguity set, relative to the size of its row.
        penalty: The violations, weighted by their multipliers.
        gradient_error: The first-order change in the expected loss, at decisions of this size, from the relaxation's.
        variables: The values of the columns of the ambiguity set's form.
        multipliers: Those of its rows.
        covariance_multiplier: That of its covariance bound, if it has one.
    """

    model: MomentModel
    decisions: Array
    atoms: LabelledAtoms
    upper_bound: float
    coefficients: Array
    size: float
    magnitude: float
    transport_cost: float
    violation: float
    penalty: float
    gradient_error: float
    variables: Array
    multipliers: Array
    covariance_multiplier: Array | None

    @property
    def gap(self) -> float:
        return abs(self.upper_bound - float(self.coefficients @ self.decisions)) + self.penalty

    def is_feasible(self, tol: float) -> bool:
        return self.violation <= tol

    def compute_error(self, tol: float) -> float:
        """The larger of the violation and the relative gap."""
        scale = apply_scale_floor(max(abs(self.upper_bound), TOLERANCES.scale_floor * self.size), self.magnitude, tol)
        return float(np.nan_to_num(np.max([self.violation, self.gap / scale]), nan=np.inf))


def apply_scale_floor(scale: float, nearby_size: float, tol: float) -> float:
    """`scale`, or a fraction of `nearby_size` if `scale` is zero to within the tolerance of that fraction."""
    floor = TOLERANCES.scale_floor * nearby_size
    return max(floor if scale <= EXACT.worst_case_factor * tol * floor else scale, 1e-300)


def recover_worst_case(
    program: ExactProgram, index: int, solution: ExactSolution, decisions: Array, tol: float
) -> WorstCaseSolution:
    """The simplest measure for term `index` of `program` that is optimal to within `tol`, or else the best found."""
    upper_bound = program.compute_upper_bound(index, solution, decisions)
    candidates = []
    for atoms in generate_measures(program.relaxations[index], solution):
        candidate = _evaluate_measure(program, index, solution, decisions, atoms, upper_bound)
        error = candidate.gap + candidate.gradient_error
        target = EXACT.recovery_fraction * tol
        if candidate.is_feasible(target) and (error <= target * abs(upper_bound) or upper_bound == np.inf):
            return candidate
        candidates.append((0.0 if candidate.is_feasible(tol) else candidate.violation, error, candidate))
    least_violation, least_error, _ = min(candidates, key=lambda entry: np.nan_to_num(entry[:2], nan=np.inf).tolist())
    is_as_good = (entry for entry in candidates if entry[0] <= least_violation and entry[1] <= 1.5 * least_error)
    return next(is_as_good, candidates[0])[2]


def _evaluate_measure(
    program: ExactProgram,
    index: int,
    solution: ExactSolution,
    decisions: Array,
    atoms: LabelledAtoms,
    upper_bound: float,
) -> WorstCaseSolution:
    relaxation = program.relaxations[index]
    model = relaxation.model
    ambiguity = model.ambiguity
    multiplier = solution.get_divisor(relaxation)
    normalized = solution.variables / multiplier

    coefficients = np.zeros(len(decisions))
    lifted = model.lifting.lift_points(atoms.points)
    for piece in np.unique(atoms.pieces):
        polynomial = model.pieces.select_terms(model.pieces.entries == piece)
        terms = atoms.weights[atoms.pieces == piece, None] * polynomial.evaluate_terms(lifted[atoms.pieces == piece])
        coefficients += np.bincount(polynomial.monomials[:, 0], terms.sum(axis=0), len(decisions))
    losses, magnitudes = model.evaluate_pieces(atoms.points, decisions)
    indices, columns, values = relaxation.objective
    relaxed = np.bincount(indices, values * normalized[columns], len(decisions))
    gradient_error = float(np.abs((coefficients - relaxed) * decisions)[1:].sum())

    variables = np.zeros(len(ambiguity.form.cost))
    variables[ambiguity.auxiliary_columns] = normalized[relaxation.auxiliaries]
    for leaf, columns in ambiguity.integrals:
        variables[columns] = atoms.weights @ leaf.kernel.evaluate(atoms.points)
    cost = 0.0
    if ambiguity.transport is not None:
        cost = float(atoms.weights @ ambiguity.transport.compute_costs(atoms.points, atoms.members))
        variables[ambiguity.transport_column] = max(cost, variables[ambiguity.transport_column])
    rows = relaxation.ambiguity_rows
    form_rows = ambiguity.form.rows
    violations = compute_violations(form_rows.cones, form_rows.evaluate(variables), solution.slack[rows] / multiplier)
    sizes = program.row_sizes[rows] / program.column_scales[relaxation.multiplier]
    violation = float((violations / np.maximum(sizes, EXACT.min_row_size * np.abs(form_rows.offsets))).max(initial=0.0))
    penalty = float(violations @ np.abs(solution.multipliers[rows]))

    covariance_multiplier = None
    if (bound := ambiguity.covariance_bound) is not None:
        covariance_multiplier = bound.compute_multiplier(
            *(solution.multipliers[part] for part in relaxation.covariance_rows)
        )
        violation = max(violation, bound.compute_violation(atoms.points, atoms.weights))
        penalty += max(-float(np.vdot(covariance_multiplier, bound.compute_slack(atoms.points, atoms.weights))), 0.0)
    return WorstCaseSolution(
        model,
        decisions,
        atoms,
        upper_bound,
        coefficients,
        float(atoms.weights @ np.abs(losses.max(axis=1))),
        float(atoms.weights @ magnitudes),
        cost,
        violation,
        penalty,
        gradient_error,
        variables,
        solution.multipliers[rows],
        covariance_multiplier,
    )


def compute_violations(cones: Cones, point: Array, reference: Array) -> Array:
    """The absolute entries of a change that puts `point` in `cones`. `reference` is a nearby point of the cones."""
    violations = np.abs(point - reference)
    violations[: cones.zero] = np.abs(point[: cones.zero])
    violations[cones.zero : cones.linear] = np.maximum(-point[cones.zero : cones.linear], 0)
    if cones.linear == len(point):
        return violations
    for start, size in zip(cones.soc_starts, cones.soc):
        entries = point[start : start + size]
        if size > 2:  # the increase in both p and q after which 2pq >= |tail|²
            shortfall = (
                np.sqrt((entries[0] - entries[1]) ** 2 + 2 * entries[2:] @ entries[2:]) - entries[:2].sum()
            ) / 2
        else:
            shortfall = np.abs(entries[1:]).sum() - entries[0]
        violations[start : start + size] = max(shortfall, 0) * (np.arange(size) < (2 if size > 2 else 1))
    for start, order in zip(cones.psd_starts, cones.psd):
        rows = slice(start, start + order * (order + 1) // 2)
        eigenvalues, axes = np.linalg.eigh(unpack_symmetric(np.nan_to_num(point[rows]), order))
        violations[rows] = pack_symmetric(np.abs(axes * np.minimum(eigenvalues, 0) @ axes.T))
    return violations

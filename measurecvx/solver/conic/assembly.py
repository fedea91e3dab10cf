"""The Newton model as a cone program in the step from the present iterate."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.solver.conic.backends.data import ConeProgram, ConicSolution
from measurecvx.solver.conic.cones import Cones
from measurecvx.solver.conic.scaling import Matrix, RowScaling
from measurecvx.solver.conic.settings import ASSEMBLY, ROW_SCALING
from measurecvx.solver.newton_model import NewtonModel, NewtonStep
from measurecvx.solver.program import Duals, Iterate
from measurecvx.solver.scale.columns import (
    compute_capacities,
    get_nominal_mass,
    limit_outer_columns,
    propagate_weight_bounds,
)

type Triplets = tuple[Indices, Indices, Array]
"""The rows, columns and values of a sparse matrix's entries."""


@dataclass(frozen=True)
class ScaledModel:
    """A model's cone rows after `scaling`, in unknowns whose units are `scales`, and the `unit` of its objective.

    `dense` has the columns of the weights and moves, and `sparse` those of x.
    """

    scaling: RowScaling
    dense: Array
    sparse: Triplets
    scales: Array
    unit: float
    is_conservative: bool


def scale_model(
    model: NewtonModel, unit: float, is_conservative: bool = False, is_long_step: bool = False
) -> ScaledModel:
    """Bring the rows, the unknowns and the objective of `model` to about unit size.

    Unless `is_conservative`, an unknown is also scaled down to the change that an objective of size `unit` allows.
    A weight's unit is its column's capacity at the present integrals, or if `is_long_step`, its upper bound.
    """
    iterate = model.iterate
    program = iterate.program
    magnitudes = iterate.magnitudes
    used = magnitudes.used_integrals
    count = len(model.weights)
    directions = model.directions[:, used]
    masses, capacities, nominal_z, nominal_absolute_z = _estimate_block_sizes(iterate)

    max_changes = np.abs(directions[:count] * capacities[:, None]).max(axis=0, initial=0)
    floor = np.maximum(1e-3 * max_changes, 1e-9 * nominal_absolute_z[used])
    row_scales = magnitudes.compute_row_scales(iterate.absolute_v[used], floor)
    max_steps = magnitudes.compute_max_steps(directions, row_scales)
    if is_long_step:
        bounds = propagate_weight_bounds(iterate, directions[:count])
        masses = np.where(max_steps[:count] < ASSEMBLY.max_weight, max_steps[:count], masses)
        masses = np.where(bounds < ASSEMBLY.max_weight, bounds, masses)
    masses = np.where(np.minimum(masses, max_steps[:count]) < ASSEMBLY.max_weight, masses, capacities)
    if is_long_step:
        max_changes = np.abs(directions[:count] * masses[:, None]).max(axis=0, initial=0)
        row_scales = magnitudes.compute_row_scales(np.maximum(iterate.absolute_v[used], max_changes), floor)
        max_steps = magnitudes.compute_max_steps(directions, row_scales)
    variable_scales = magnitudes.compute_variable_scales(row_scales, iterate.x)
    scaling = magnitudes.equilibrate_rows(row_scales, variable_scales, iterate.cone_point, nominal_z[used])

    x_rows, x_columns, x_entries = _find_triplets(scaling.matrix @ magnitudes.A_x)
    x_norms = np.zeros(program.variable_count)
    np.maximum.at(x_norms, x_columns, np.abs(x_entries))
    scales = np.minimum(np.concatenate([masses, masses[model.moving_atoms]]), max_steps)
    # A move that changes no row has no limit of its own, and neither has a free mass. It takes its weight's.
    scales[count:] = np.where(scales[count:] < ASSEMBLY.max_weight, scales[count:], scales[model.moving_atoms])
    scales = np.concatenate([scales, np.where(x_norms > 0, 1 / x_norms, variable_scales)])
    scales, unit = _scale_objective(model, scales, unit, is_conservative)

    dense = scaling.matrix @ (magnitudes.A_z @ directions.T)
    uncentred_size = (np.abs(dense[: magnitudes.cones.linear]) * scales[: len(directions)]).max(
        initial=ASSEMBLY.min_row_size
    )
    model.subtract_group_means(dense.T)
    if not is_long_step and any(block.is_graded for block in program.blocks):
        limits = limit_outer_columns(iterate, dense[magnitudes.equalities, :count] * scales[:count]) * scales[:count]
        limits = np.maximum(limits, np.minimum(model.weights, scales[:count]))
        scales[: len(directions)] *= (limits / scales[:count])[np.r_[np.arange(count), model.moving_atoms]]
    dense *= scales[: len(directions)]
    scaling = replace(scaling, row_scales=row_scales, floor=floor)
    scaling = magnitudes.separate_rows(scaling, dense, scaling(iterate.constraint_slack), uncentred_size)
    dense = scaling.apply_separation(dense)
    if scaling.separation:
        dense[scaling.separation.dependent_equalities] = 0
        dense[scaling.separation.dependent_inequalities] = 0
    x_columns = len(directions) + x_columns
    sparse = (x_rows, x_columns, x_entries * scales[x_columns])
    return ScaledModel(scaling, dense, sparse, scales, unit, is_conservative)


def _scale_objective(model: NewtonModel, scales: Array, unit: float, is_conservative: bool) -> tuple[Array, float]:
    """The `scales` of the unknowns and the `unit` of the objective, adjusted so that no cost or curvature is huge."""
    curvatures = np.zeros(len(scales))
    curvatures[model.curved_indices] = np.einsum("ij,ij->i", model.factor, model.factor)
    rows, columns, entries = model.penalty
    curvatures[rows[rows == columns]] += entries[rows == columns]
    cost_range = ASSEMBLY.cost_range
    if is_conservative:
        max_cost = np.abs(model.gradient * scales).max(initial=0)
        return scales, max(unit, max_cost, (curvatures * scales**2).max(initial=0) / cost_range**2)
    inactive = np.flatnonzero((model.weights == 0) & (model.gradient[: len(model.weights)] > 0))
    scales[inactive] = np.minimum(scales[inactive], cost_range * unit / model.gradient[inactive])
    scales = np.minimum(scales, np.sqrt(cost_range * unit / curvatures))
    return scales, max(unit, np.abs(model.gradient * scales).max(initial=0) / cost_range)


def _estimate_block_sizes(iterate: Iterate) -> tuple[Array, ...]:
    """The most mass that each atom may need, its capacity, and the nominal integrals of F and of |F|."""
    sizes = [[np.empty(0)] * 4]
    for block, block_slice, atoms in zip(iterate.program.blocks, iterate.program.block_slices, iterate.atoms):
        nominal_mass = get_nominal_mass(block, atoms)
        if block.family.has_free_mass:
            cost_capacities = compute_capacities(block, atoms, iterate.gradient[block_slice])
            masses = np.maximum(float(atoms.weights.sum()), cost_capacities)
        else:
            masses = block.family.masses[atoms.members]
        sizes.append([masses, compute_capacities(block, atoms), *(nominal_mass * mean for mean in block.grid_means)])
    return tuple(map(np.concatenate, zip(*sizes)))


def compute_reference_size(iterate: Iterate) -> float:
    """The size of the objective at the initial `iterate`, where x has no value yet and the integrals may cancel.

    A kernel's heavy tail says nothing of the optimum, so each integral counts at its first decile if that is less.
    """
    program = iterate.program
    if all(term.function.is_logarithmic for term in program.terms) and not program.has_linear_cost:
        return iterate.size
    deciles = [np.empty(0)]
    for atoms in iterate.atoms:
        magnitudes = np.sort(np.abs(atoms.columns), axis=0)
        zero_counts = (magnitudes == 0).sum(axis=0)
        ranks = np.minimum(zero_counts + (len(atoms) - zero_counts) // 10, len(atoms) - 1)
        deciles.append(atoms.weights.sum() * magnitudes[ranks, np.arange(len(ranks))] if len(atoms) else zero_counts)
    factors = np.fmin(
        np.concatenate([*deciles, iterate.absolute_v[program.integral_count :]]) / iterate.absolute_v, 1.0
    )
    sizes = []
    for factor in (1.0, factors):
        absolute_v = iterate.absolute_v * factor
        if program.variable_count:
            absolute_z = absolute_v[iterate.magnitudes.used_integrals]
            row_scales = iterate.magnitudes.compute_row_scales(absolute_z, absolute_z)
            absolute_v[program.integral_count :] = iterate.magnitudes.compute_variable_scales(row_scales, iterate.x)
        sizes.append(program.compute_size(iterate.v * factor) + float(np.abs(program.cost) @ absolute_v))
    return min((size for size in sizes if size > 0), default=0.0)


def build_cone_program(
    model: NewtonModel,
    scaled: ScaledModel,
    is_relaxed: bool = False,
    factor: Array | None = None,
    has_bounds: bool = True,
) -> ConeProgram:
    """The program's own rows, then the masses, then the bounds if it `has_bounds`.

    If `is_relaxed`, the present residuals may remain. `factor` replaces that of the model's Hessian.
    """
    iterate = model.iterate
    scales = scaled.scales
    cones = iterate.program.magnitudes.cones
    curved = model.curved_indices
    factor = (model.factor if factor is None else factor) * (scales[curved] / np.sqrt(scaled.unit))[:, None]

    # A factor with few columns is cheaper as equations t = factorᵀ d than as a dense Hessian.
    auxiliary_count = factor.shape[1] if 4 * factor.shape[1] < len(factor) else 0
    auxiliary = len(scales) + np.arange(auxiliary_count)
    if auxiliary_count or not factor.size:
        quadratic = [(auxiliary, auxiliary, np.ones(auxiliary_count))]
    else:
        i, j, entries = _find_triplets(np.triu(_sparsify_gram(factor @ factor.T)))
        quadratic = [(curved[i], curved[j], entries)]
    i, j, entries = model.penalty
    is_upper = i <= j
    quadratic.append((i[is_upper], j[is_upper], (entries * scales[i] * scales[j])[is_upper] / scaled.unit))

    linear = [_find_triplets(scaled.dense), scaled.sparse]
    weight_scales = scales[model.fixed_mass_indices]
    group_scales = np.zeros(model.group_count)
    np.maximum.at(group_scales, model.groups, weight_scales)
    linear.append((cones.size + model.groups, model.fixed_mass_indices, weight_scales / group_scales[model.groups]))
    row = cones.size + model.group_count
    if auxiliary_count:
        i, j, entries = _find_triplets(factor.T)
        linear.append((row + i, curved[j], entries))
        linear.append((row + np.arange(auxiliary_count), auxiliary, -np.ones(auxiliary_count)))
    bound_triplets, bounds = _build_bounds(model, scales, row + auxiliary_count) if has_bounds else ([], np.empty(0))

    slack = scaled.scaling(iterate.constraint_slack + iterate.residual if is_relaxed else iterate.constraint_slack)
    if separation := scaled.scaling.separation:
        dependent = separation.dependent_equalities
        slack[dependent] *= np.abs(slack[dependent]) > ASSEMBLY.max_dependent_residual
        slack[separation.dependent_inequalities] = 1
    b = np.concatenate([slack, np.zeros(model.group_count + auxiliary_count), bounds])
    q = np.concatenate([model.gradient * scales / scaled.unit, np.zeros(auxiliary_count)])
    return ConeProgram(
        _build_matrix(quadratic, len(q), len(q)),
        q,
        _build_matrix(linear + bound_triplets, len(b), len(q)),
        b,
        [cones, Cones(zero=model.group_count + auxiliary_count, nonneg=len(bounds))],
        is_scaled=not scaled.is_conservative,
        is_optional=bool(len(model.moving_atoms)) and not iterate.program.all_terms,
        tolerance_factor=ASSEMBLY.conservative_tolerance_factor if scaled.is_conservative else 1.0,
    )


def _build_bounds(model: NewtonModel, scales: Array, first_row: int) -> tuple[list[Triplets], Array]:
    """Rows that keep each weight nonnegative, and each move between its bounds times the new weight."""
    count = len(model.weights)
    weight_norms = np.maximum(scales[:count], model.weights)
    triplets = [(first_row + np.arange(count), np.arange(count), -scales[:count] / weight_norms)]
    right_sides = [model.weights / weight_norms]
    owners = model.moving_atoms
    move_indices = count + np.arange(len(owners))
    rows = first_row + move_indices
    for sign, bound in zip((-1, 1), model.move_bounds):
        norms = np.maximum(scales[move_indices], np.abs(bound) * weight_norms[owners])
        triplets.append((rows, move_indices, sign * scales[move_indices] / norms))
        triplets.append((rows, owners, -np.abs(bound) * scales[owners] / norms))
        right_sides.append(np.abs(bound) * model.weights[owners] / norms)
        rows = rows + len(owners)
    return triplets, np.concatenate(right_sides)


def read_step(model: NewtonModel, scaled: ScaledModel, solution: ConicSolution, has_bounds: bool = True) -> NewtonStep:
    """The step of `model` from the `solution` of its cone program."""
    count = len(model.weights)
    move_count = len(model.moving_atoms)
    change = solution.x[: len(scaled.scales)] * scaled.scales
    is_spurious = _find_spurious_weights(model, scaled, solution) if has_bounds else None
    weights = np.maximum(model.weights + change[:count], 0)
    slack = None
    duals = None
    if row_count := len(model.iterate.constraint_slack):
        y = scaled.unit * solution.y[:row_count] * model.iterate.program.has_objective
        duals = Duals(scaled.scaling.apply_adjoint(y), y, scaled.scaling)
        slack = scaled.scaling.inverse @ solution.slack[:row_count]  # only that of the nonlinear cones is used
    return NewtonStep(
        weights, change[count : count + move_count], change[count + move_count :], slack, duals, is_spurious
    )


def _find_spurious_weights(model: NewtonModel, scaled: ScaledModel, solution: ConicSolution) -> Array:
    """A mask of the small weights whose reduced cost would still be positive at zero."""
    count = len(model.weights)
    first_row = len(solution.y) - count - 2 * len(model.moving_atoms)
    slack = solution.slack[first_row : first_row + count]
    units = np.maximum(scaled.scales[:count], model.weights)
    curvatures = np.vecdot(model.factor[:count], model.factor[:count]) * units**2 / scaled.unit
    is_at_bound = slack * np.maximum(curvatures, 1) < solution.y[first_row : first_row + count]
    return is_at_bound & (slack < ASSEMBLY.max_spurious_weight)


def _sparsify_gram(gram: Array) -> Array:
    """`gram` without the entries that couple distant atoms. They are added to the diagonal, to keep it semidefinite."""
    norms = np.sqrt(gram.diagonal()) + 1e-150
    correlations = np.abs(gram) / norms / norms[:, None]
    is_negligible = correlations < ASSEMBLY.min_correlation
    return np.where(is_negligible, 0, gram) + np.diag((correlations * is_negligible).sum(axis=1) * gram.diagonal())


def _find_triplets(matrix: Matrix) -> Triplets:
    if sp.issparse(matrix):
        return sp.find(matrix)
    rows, columns = matrix.nonzero()
    return rows, columns, matrix[rows, columns]


def _build_matrix(triplets: list, row_count: int, column_count: int) -> sp.csc_array:
    rows, columns, entries = (np.concatenate(part) for part in zip(*triplets))
    if row_count * column_count > ROW_SCALING.max_dense_entries:
        return sp.csc_array((entries, (rows, columns)), shape=(row_count, column_count))
    # SciPy's conversion from triplets has several times this overhead.
    by_columns = np.bincount(columns * row_count + rows, entries, row_count * column_count)
    indices = by_columns.nonzero()[0]
    pointers = indices.searchsorted(np.arange(column_count + 1) * row_count)
    return sp.csc_array((by_columns[indices], indices % row_count, pointers), (row_count, column_count), float)

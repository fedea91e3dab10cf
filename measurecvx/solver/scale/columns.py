"""The scale of a column: the mass at one point that would change the integrals by their own size.

That mass, the column's capacity, is tiny where the kernels are huge, as in the tails of a wide domain, and huge where
they are tiny. The restricted problem measures each weight in capacities. A free mass's bound charges each point's
violation at its capacity. A mass is unbounded only where its capacity is.
"""

from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.conic.settings import ROW_SCALING
from measurecvx.solver.geometry import sample_neighbors
from measurecvx.solver.pricing.grid.table import subsample
from measurecvx.solver.program import RELATIVE_ROUNDING, Iterate
from measurecvx.solver.settings import BLOCK


@dataclass(frozen=True)
class ColumnSettings:
    typical_range: float = 100.0
    """An integral's size is at least this multiple of its mean over the core, so ordinary columns need no scaling."""
    propagation_passes: int = 8
    """Passes of bound propagation over the rows, each of which can only tighten the weights' bounds."""
    row_weight: float = 0.1
    """In a column's size, an active row counts for at least this fraction of the objective, whatever its multiplier."""
    min_capacity_ratio: float = 30.0
    """Pricing already charges each violation at twice the mass. This module covers capacities above this multiple."""
    candidate_count: int = 32
    """The grid points with the best relative violations that are improved, and offered to the restricted problem."""
    refinement_steps: int = 16
    """Steps of the random search around them, each half as long as the last."""
    max_core_distance: float = 10.0
    """In radii of the core. A new column further out than this is moved in, if that costs little of its violation,"""
    violation_loss: float = 0.02
    """namely at most this fraction."""
    heavy_fraction: float = 1e-3
    """An atom with this fraction of a diverging mass has diverged with it."""
    max_bounded_growth: float = 3e6
    """An integral that has grown by less than this, while the mass grew by 1e13, is bounded."""
    zero_distance: float = 1e-10
    """A column whose size doubles within this many chart units is taken to vanish there."""


SETTINGS = ColumnSettings()


def get_nominal_mass(block: Block, atoms: Atoms) -> float:
    """A mass that suits the block's typical columns. A free mass may be far larger, but only on small columns."""
    total = float(atoms.weights.sum())
    return (BLOCK.min_mass_fraction * block.nominal_mass if block.family.has_free_mass else total) or total or 1.0


def compute_capacities(block: Block, atoms: Atoms, gradient: Array | None = None) -> Array:
    """The capacity (k,) of each atom's column, which is at most its member's mass if that is fixed.

    Given the objective's `gradient` (size,), only the objective limits it, and it may be infinite.
    """
    magnitudes = np.abs(atoms.columns)
    typical = SETTINGS.typical_range * get_nominal_mass(block, atoms) * block.grid_means[1]
    sizes = np.maximum(atoms.weights @ magnitudes, typical)
    if gradient is not None:
        return np.nan_to_num((np.abs(gradient) @ sizes) / (magnitudes @ np.abs(gradient)), nan=np.inf, posinf=np.inf)
    capacities = 1 / (magnitudes @ np.where(sizes > 0, 1 / sizes, 0.0))
    if block.family.has_free_mass:
        return np.where(capacities < 1e300, capacities, get_nominal_mass(block, atoms))
    return np.minimum(block.size * capacities, block.family.masses[atoms.members])


def compute_relative_capacities(block: Block, atoms: Atoms) -> Array | float:
    """The fraction (k,) of a mass that is a large weight for each atom: one, except in the tails of a graded domain."""
    if not block.is_graded:
        return 1.0
    is_sized = block.grid_means[1] > 0
    growth = (np.abs(atoms.columns[:, is_sized]) / block.grid_means[1][is_sized]).max(axis=1, initial=0.0)
    return 1 / np.maximum(growth / SETTINGS.typical_range, 1.0)


def limit_outer_columns(iterate: Iterate, equalities: Array) -> Array:
    """Factors (k,) that bring the columns outside the cores to ordinary size in the whitened `equalities` (rows, k).

    Raw moments far from the origin differ only in a small remainder, which grows far faster than they do.
    """
    pairs = zip(iterate.program.blocks, iterate.atoms)
    is_outer = np.concatenate([block.is_graded & (block.compute_core_distances(a.points) > 1) for block, a in pairs])
    if not (is_outer.any() and 0 < 2 * len(equalities) < np.count_nonzero(~is_outer)):
        return np.ones(len(is_outer))
    axes, sizes, _ = np.linalg.svd(equalities[:, ~is_outer], full_matrices=False)
    is_kept = sizes > ROW_SCALING.rank_tolerance * sizes[0]
    whitened = (axes.T @ equalities)[is_kept] / np.maximum(sizes[is_kept], ROW_SCALING.min_singular_value)[:, None]
    norms = np.abs(whitened).max(axis=0, initial=0.0)
    return np.where(is_outer, np.minimum(SETTINGS.typical_range / norms, 1.0), 1.0)


def propagate_weight_bounds(iterate: Iterate, columns: Array) -> Array:
    """Upper bounds (k,) on the atoms' weights, from the masses and the linear rows. `columns` is (k, used)."""
    program = iterate.program
    pairs = zip(program.blocks, iterate.atoms)
    bounds = np.concatenate([[], *(block.family.masses[atoms.members] for block, atoms in pairs)])
    bounds[np.isnan(bounds)] = np.inf
    if iterate.rows is None:
        return bounds
    is_alone = np.diff(iterate.rows.A[:, program.integral_count :].indptr) == 0
    equalities = iterate.magnitudes.equalities
    limits = np.r_[equalities, (rows := iterate.rows.cones.nonnegative_rows)[is_alone[rows]]]
    entries = iterate.magnitudes.A_z @ columns.T
    entries = np.vstack([entries[limits], -entries[equalities]])
    constants = np.abs(iterate.rows.b[np.r_[limits, equalities]])
    for _ in range(SETTINGS.propagation_passes):
        budgets = constants + np.where(entries < 0, -entries * bounds, 0.0).max(axis=1, initial=0.0)
        allowed = np.where((entries > 0) & (budgets[:, None] > 0), budgets[:, None] / entries, np.inf)
        bounds = np.minimum(bounds, allowed.min(axis=0, initial=np.inf))
    return bounds


@dataclass(frozen=True)
class ScaledPricing:
    """The most that a free mass can `gain` on columns of large capacity, and the `candidates` that show it."""

    gain: float
    candidates: Atoms


def price_small_columns(iterate: Iterate, index: int, w: Array, rng: np.random.Generator) -> ScaledPricing:
    """Maximize ⟨w, F⟩ / ρ for the free mass of block `index`, where the column's size ρ is a weighted sum of |F|.

    A measure gains at most that maximum times its ∫ρ, which the constraints limit even where they allow a huge mass.
    """
    block = iterate.program.blocks[index]
    span = iterate.program.block_slices[index]
    atoms = iterate.atoms[index]
    sizes = atoms.weights @ np.abs(atoms.columns) + get_nominal_mass(block, atoms) * block.grid_means[1]
    is_active = _find_active_integrals(iterate)[span]
    w = np.where(is_active, w[span], 0.0)
    weights = np.abs(w) + np.abs(iterate.gradient[span])
    weights += np.where(is_active & (sizes > 0), SETTINGS.row_weight * (weights @ sizes) / block.size / sizes, 0.0)
    budget = float(weights @ sizes)
    max_size = budget / (SETTINGS.min_capacity_ratio * block.get_mass_bound(atoms))

    def compute_ratios(values: Array, column_sizes: Array) -> Array:
        return np.where((column_sizes > 1e-280) & (column_sizes < max_size), values / column_sizes, -1.0)

    def evaluate(points: Array, members: Array) -> Array:
        columns = block.compute_columns(points, members)
        return compute_ratios(columns @ w, np.abs(columns) @ weights)

    grid_sizes = np.full(len(block.scan.points), 0.0 if block.family.cost is None else weights[-1])
    for part, rows in enumerate(block.part_slices):
        for chunk, values in block.scan.values(part):
            grid_sizes[chunk] += np.abs(values) @ weights[rows]
    ratios = compute_ratios(block.evaluate_grid_certificate(w), grid_sizes).ravel()
    order = np.argsort(-ratios)[: np.count_nonzero(ratios > -0.1)]
    indices = np.union1d(order[: SETTINGS.candidate_count // 4], subsample(order, SETTINGS.candidate_count))
    if not len(indices):
        return ScaledPricing(0.0, atoms[:0])
    members, indices = np.divmod(indices, len(block.scan.points))
    points = block.scan.points[indices]
    ratios = evaluate(points, members)
    count = 4 * block.domain.freedom
    for step in range(SETTINGS.refinement_steps if count else 0):
        trials = sample_neighbors(block.domain, points, count, np.array(block.scan.cell * 0.5**step), rng)
        values = evaluate(trials, members.repeat(count)).reshape(len(points), count)
        best = np.arange(len(points)) * count + values.argmax(axis=1)
        points = np.where((values.max(axis=1) > ratios)[:, None], trials[best], points)
        ratios = np.maximum(ratios, values.max(axis=1))
    is_violated = ratios > RELATIVE_ROUNDING * block.size
    gain = 2 * budget * float(ratios[is_violated].max(initial=0.0))
    return ScaledPricing(gain, block.make_atoms(points[is_violated], members[is_violated]))


def _find_active_integrals(iterate: Iterate) -> Array:
    """Which integrals the objective or a binding row depends on. The multipliers of the others are solver noise."""
    is_active = iterate.gradient != 0
    if iterate.rows is not None:
        is_binding = np.ones(len(iterate.constraint_slack), dtype=bool)
        inequalities = slice(iterate.rows.cones.zero, iterate.rows.cones.linear)
        sizes = np.abs(iterate.rows.b) + abs(iterate.rows.A) @ iterate.absolute_v
        is_binding[inequalities] = iterate.constraint_slack[inequalities] <= 1e-3 * sizes[inequalities]
        is_active[iterate.rows.A[np.flatnonzero(is_binding)].indices] = True
    return is_active


def has_finite_capacity(first: Iterate, iterate: Iterate) -> bool:
    """Whether a mass that has grown hugely since `first` rests on columns that a bounded integral limits."""
    for block, span, atoms in zip(iterate.program.blocks, iterate.program.block_slices, iterate.atoms):
        is_bounded = iterate.absolute_v[span] < SETTINGS.max_bounded_growth * first.absolute_v[span]
        for part, rows in zip(block.parts, block.part_slices):
            is_bounded[rows] &= not part.likelihood
        if not len(heavy := atoms[atoms.weights > SETTINGS.heavy_fraction * iterate.mass]):
            continue
        magnitudes = np.abs(heavy.columns[:, is_bounded])
        if freedom := block.domain.freedom:
            steps = SETTINGS.zero_distance * np.vstack([np.eye(freedom), -np.eye(freedom)])
            points = block.scan.partitioned_domain.chart(heavy.points).move(np.tile(steps, (len(heavy), 1, 1)))
            around = block.compute_columns(points.reshape(-1, block.domain.dim), heavy.members.repeat(len(steps)))
            magnitudes *= np.abs(around[:, is_bounded]).reshape(len(heavy), len(steps), -1).max(axis=1) < 2 * magnitudes
        if magnitudes.any(axis=1).all():
            return True
    return False


def pull_toward_core(block: Block, points: Array, members: Array, support: Atoms, w: Array, precision: float) -> Array:
    """The points (n, dim), each moved toward the core as far as its violation per unit of column size allows.

    In the tails that ratio tends to a limit, so a far nearer column is nearly as good, and is far better conditioned.
    The violation is measured from the level of `support`, and one below `precision` does not count.
    """
    distances = block.compute_core_distances(points) if block.is_graded else np.zeros(len(points))
    if not len(far := np.flatnonzero(distances > SETTINGS.max_core_distance)):
        return points
    centre = (block.domain.core.lower + block.domain.core.upper) / 2
    count = int(np.log2(distances.max())) + 1
    fractions = np.minimum(2.0 ** np.arange(1, count + 1) / distances[far, None], 1)
    trials = centre + fractions[..., None] * (points[far, None] - centre)
    trials = block.domain.project(trials.reshape(-1, len(centre)))
    columns = block.compute_columns(trials, members[far].repeat(count))
    sizes = np.maximum(block.grid_means[1], support.weights @ np.abs(support.columns) / support.weights.sum())
    column_sizes = np.abs(columns) @ np.where(sizes > 0, 1 / sizes, 0.0) + 1
    violations = columns @ w - block.compute_thresholds(support, w)[members[far]].repeat(count) - precision
    ratios = (violations / column_sizes).reshape(len(far), count)
    best = ratios.max(axis=1, keepdims=True)
    nearest = (ratios >= best - np.maximum(SETTINGS.violation_loss * np.abs(best), precision)).argmax(axis=1)
    pulled = points.copy()
    pulled[far] = trials[np.arange(len(far)) * count + nearest]
    return pulled

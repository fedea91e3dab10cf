"""The default start: a measure on grid points at which the objective is finite."""

from collections.abc import Callable

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains.unit_cube import make_sort_keys
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.pricing.grid.table import generate_golden_sequence, subsample
from measurecvx.solver.program import Iterate, Program
from measurecvx.solver.settings import BLOCK, INITIALIZATION


def make_initial_iterate(program: Program) -> Iterate:
    """Atoms that cover each likelihood and span the other kernels. The value may still be infinite."""
    for mesh_multiple in INITIALIZATION.mesh_multiples:
        is_simple = mesh_multiple == 1 and program.is_least_squares
        pairs = zip(program.blocks, _get_row_counts(program))
        iterate = program.make_iterate([make_initial_atoms(b, mesh_multiple, is_simple, counts) for b, counts in pairs])
        if iterate.value < np.inf:
            break
    return _scale_free_masses(iterate)


def _get_row_counts(program: Program) -> list[Array | float]:
    """For each block, the objective's weights on the logarithms of its integrals, or one if some have none."""
    counts = np.zeros(len(program.cost))
    for term in program.terms:
        if term.function.is_logarithmic and term.function.is_separable and isinstance(term.matrix, slice):
            counts[term.matrix] -= term.function.gradient(np.ones(len(counts[term.matrix])))
    return [counts[span] if counts[span].all() else 1.0 for span in program.block_slices]


def make_initial_atoms(
    block: Block, mesh_multiple: int = 1, is_simple: bool = False, row_counts: Array | float = 1.0
) -> Atoms:
    """The default start of `block`, with `mesh_multiple` times the usual number of evenly spread points.

    If `is_simple`, no constraint has to be met, and the restricted master problem is cheap. On a line, the kernels'
    extrema are then only approximate, and a likelihood gets a fine mesh, whose weights leave little for sliding to do.
    `row_counts` (size,) are the weights of a likelihood's rows.
    """
    family = block.family
    if family.source_points is not None:
        return block.make_atoms(family.source_points, np.arange(len(family)), family.masses)
    points, weights = _select_points(block, mesh_multiple, is_simple)
    members = np.repeat(np.arange(len(family)), len(points))
    atoms = block.make_atoms(np.tile(points, (len(family), 1)), members, np.tile(weights / weights.sum(), len(family)))
    if family.signs is not None:
        atoms = atoms.with_weights(atoms.weights * np.where(family.signs > 0, 1, 0.5)[members])
    elif block.is_likelihood:
        weights = atoms.weights
        row_fractions = row_counts / (np.mean(row_counts) * block.size)
        for _ in range(INITIALIZATION.em_steps):
            gradient = atoms.columns @ (row_fractions / np.maximum(weights @ atoms.columns, 1e-300))
            weights = np.maximum(weights * gradient, 1e-12)
        atoms = atoms.with_weights(weights)
    return block.normalize_weights(atoms)


def _select_points(block: Block, mesh_multiple: int, is_simple: bool) -> tuple[Array, Array]:
    """The initial points (n, dim) of `block`, and their relative weights."""
    scan = block.scan
    is_last_try = mesh_multiple == INITIALIZATION.mesh_multiples[-1]
    cover = [_cover_likelihood(block, index) for index, part in enumerate(block.parts) if part.likelihood]
    indices = list(cover)
    row_count = 0
    for index, part in enumerate(block.parts):
        if not part.likelihood:
            row_count += part.kernel.size
            if row_count <= (INITIALIZATION.max_simple_extreme_rows if is_simple else INITIALIZATION.max_extreme_rows):
                indices += _find_extrema(block, index, is_simple)
    mesh_size = min(INITIALIZATION.fine_mesh_size, INITIALIZATION.max_fine_mesh_entries // max(block.size, 1))
    if is_simple and block.domain.freedom == 1 and block.is_likelihood and 2 * sum(map(len, cover)) < mesh_size:
        eligible = block.find_core_points()
        indices.append(eligible[np.arange(mesh_size) * (len(eligible) - 1) // (mesh_size - 1)])
    elif row_count or mesh_multiple > 1 or not indices:
        count = mesh_multiple * (min(row_count, 60) + 9 * max(block.domain.freedom, 1))
        eligible = np.arange(len(scan.points)) if is_last_try else block.find_core_points()
        indices.append(eligible[(generate_golden_sequence(count) * len(eligible)).astype(np.intp)])
    points = scan.points[np.unique(np.concatenate(indices))]
    if 0 < len(scan.hints) <= INITIALIZATION.max_seed_points and not block.is_likelihood:
        points = np.unique(np.vstack([points, scan.hints]), axis=0)
    if block.is_graded and row_count and not is_last_try:
        return _weight_core(block, points, scan.points[np.concatenate([[], *cover]).astype(np.intp)])
    return points, np.ones(len(points))


def _find_extrema(block: Block, index: int, is_approximate: bool) -> list[Indices]:
    """The grid indices of the greatest and of the least value of each row of part `index`."""
    scan = block.scan
    if is_approximate and block.domain.freedom == 1 and not block.is_graded and scan.is_cached:
        stride = max((len(scan.points) - 1) // BLOCK.coarse_grid_size, 1)
        values = next(scan.values(index))[1][::stride]
        return [stride * values.argmax(axis=0), stride * values.argmin(axis=0)]
    return [scan.find_row_argmax(index, np.arange(block.parts[index].kernel.size), sign) for sign in (1, -1)]


def _weight_core(block: Block, points: Array, cover: Array) -> tuple[Array, Array]:
    """`points` with weight only in the core and on `cover`, and a few of zero weight at increasing distances."""
    grid = block.scan.points
    grid_distances = block.compute_core_distances(grid)
    outer = np.flatnonzero((grid_distances > 1) & (grid_distances < INITIALIZATION.max_core_distance))
    points = np.vstack([points, grid[subsample(outer, INITIALIZATION.outer_points * block.domain.freedom)]])
    distances = block.compute_core_distances(points)
    is_weighted = distances <= max(1.0, grid_distances.min())
    is_weighted |= np.isin(make_sort_keys(points), make_sort_keys(cover))
    is_kept = is_weighted | (distances < INITIALIZATION.max_core_distance)
    return points[is_kept], is_weighted[is_kept].astype(float)


def _cover_likelihood(block: Block, part_index: int) -> Indices:
    """A greedy set cover: grid indices such that each row of the part comes near its maximum at one of them."""
    scan = block.scan
    row_maxima = scan.get_row_maxima(part_index)
    coverage = np.where(row_maxima > 0, 0.0, np.inf)
    indices: list[int] = []
    while True:
        row = coverage.argmin()
        if coverage[row] >= (INITIALIZATION.coverage if len(indices) < INITIALIZATION.max_cover_size else 1e-8):
            return np.array(indices or [0], dtype=np.intp)
        indices.append(int(scan.find_row_argmax(part_index, np.array([row]))[0]))
        np.fmax(coverage, scan.get_column(part_index, indices[-1]) / row_maxima, out=coverage)
        coverage[row] = np.inf


def _scale_free_masses(iterate: Iterate) -> Iterate:
    """Scale the free masses to suit the constraints' constants, or else the objective, and set `nominal_mass`."""
    program = iterate.program
    is_free = [block.family.has_free_mass for block in program.blocks]
    if not any(is_free):
        return iterate

    def scale_masses(factor: float) -> Iterate:
        pairs = zip(iterate.atoms, is_free)
        return iterate.with_atoms(
            [atoms.with_weights(atoms.weights * (factor if flag else 1)) for atoms, flag in pairs]
        )

    equality_factors = inequality_factors = np.empty(0)
    if program.rows is not None:
        is_free_row = np.repeat(is_free, [block.size for block in program.blocks])
        free_integrals = (iterate.absolute_v[: program.integral_count] * is_free_row)[program.magnitudes.used_integrals]
        ratios = np.abs(program.rows.b) / (abs(program.magnitudes.A_z) @ free_integrals)
        parts = np.split(ratios, [program.rows.cones.zero])
        equality_factors, inequality_factors = (part[(part > 0) & (part < np.inf)] for part in parts)
    if equality_factors.size:
        factor = float(np.median(equality_factors))
    else:
        # Of two limits, the looser may be one that is never meant to bind.
        limit = float(np.quantile(inequality_factors, 0.5, method="lower")) if inequality_factors.size else None
        preferred = _find_objective_factor(scale_masses) if program.terms else None
        factor = min(preferred, limit) if preferred and limit else preferred or limit or 1.0
    iterate = scale_masses(factor)
    for block, atoms in zip(program.blocks, iterate.atoms):
        block.set_nominal_mass(float(atoms.weights.sum()))
    return iterate


def _find_objective_factor(scale_masses: Callable[[float], Iterate]) -> float | None:
    """The power of ten at which the objective is least, or else the first at which the mass changes it much."""
    factors = 10.0 ** np.arange(-24, 25)
    values = np.array([scale_masses(factor).value for factor in factors])
    argmin = int(values.argmin())
    if argmin == len(values) - 1:
        return None
    changes = np.abs(values - values[0])
    if not changes[argmin] <= 0.01 * abs(values[0]) < np.inf:
        return float(factors[argmin])
    is_changed = changes > 0.3 * abs(values[0])
    return float(factors[is_changed.argmax()]) if is_changed.any() and not is_changed[:3].any() else None

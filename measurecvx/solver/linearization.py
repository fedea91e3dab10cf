"""How the integrals change when atoms move: the kernels' derivatives, exact or by finite differences."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import EPSILON, Array, Indices, iterate_slices
from measurecvx.domains import Chart
from measurecvx.kernels import check_deadline
from measurecvx.numerics.finite_differences import STENCILS, Stencil, decompose_symmetric
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.derivative_cache import DerivativeCache, Derivatives
from measurecvx.solver.newton_model import Moves
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.sparse_stencils import SparseStencils, may_be_sparse, select_rows
from measurecvx.solver.working_set import select_working_set


@dataclass(frozen=True)
class LinearizationSettings:
    target_second_difference: float = 1e-6
    """Relative to the column. The spacing is then a thousandth of the kernel's width."""
    damping: float = 1e-6
    """The least curvature over a trust radius, as a fraction of the objective, so that atoms stay at a flat optimum."""
    max_refinements: int = 4
    """Times that a stencil is shrunk, each by `refinement_factor`, to tell a kink from a narrow smooth feature."""
    refinement_factor: float = 16.0
    max_block_entries: int = 2**25
    """Second derivatives that are held at once: 256 MB."""
    stencil_step_count: int = 8
    """With smooth terms, the first steps use stencils, since most runs end before a derivative graph pays off."""
    max_offset_error: float = 1e-6
    """Relative to the spacing. Far from the origin, rounding moves a stencil's points more, so it is not preferred."""
    min_row_size: float = 1e-3
    """Of its mean over the grid. A row that vanishes at the atoms would otherwise dominate their norms."""
    min_row_fraction: float = 1e-8
    """A likelihood row with a smaller fraction of a column may be left off its stencil."""
    min_cached_operations: int = 2**21
    """Stencils that cost fewer operations in all take less time to evaluate than a working set would save."""
    max_full_dimension: int = 10
    """Up to this dimension every atom slides, since a stencil has at most 65 points."""
    max_move_count: int = 2048
    """Beyond that dimension, the atoms × axes that slide together. The Newton model is dense in them."""
    convex_fraction: float = 0.05
    """Of a convex certificate's curvature, kept with its sign reversed. Smooth terms supply the rest."""
    max_difference_ratio: float = 0.05
    """A second difference above this fraction of the first suggests a kink."""


SETTINGS = LinearizationSettings()


def linearize_columns(
    run: Run, iterate: Iterate, trust_factor: float = 1.0, min_damping: float = 0.0, last_move_size: float = 0.0
) -> tuple[Iterate, list[Moves | None]]:
    """`iterate` with updated stencil spacings, and the moves of each block's atoms.

    Args:
        run: The run, which holds the derivative caches.
        iterate: Where to linearize.
        trust_factor: The trust radius, in kernel widths.
        min_damping: A lower limit on the curvature over a trust radius, as a fraction of the objective.
        last_move_size: The longest move of the last step, in trust radii. If it is positive, atoms that are far nearer
            to convergence than that may be frozen.
    """
    program = iterate.program
    damping = 1.0 if not program.has_objective else SETTINGS.damping if program.rows else SETTINGS.damping**2
    damping = max(damping, min_damping) * run.get_unit(iterate)
    new_atoms = []
    all_moves = []
    for block, cache, block_slice, atoms in zip(
        program.blocks, run.derivative_caches, program.block_slices, iterate.atoms
    ):
        moves = None
        if block.domain.freedom and len(atoms) and block.size:
            mass = atoms.weights.sum()
            w = iterate.w[block_slice]
            linearizer = _BlockLinearizer(
                block,
                cache,
                w,
                row_weights=_compute_row_weights(iterate, block, block_slice, mass),
                trust_factor=trust_factor,
                min_curvature=trust_factor**2 * damping / mass,
                convex_fraction=SETTINGS.convex_fraction if program.all_terms else 1.0,
                prefers_stencils=last_move_size > 0 and cache.count_step() <= SETTINGS.stencil_step_count,
                last_move_size=last_move_size,
                tolerance=run.options.tol * run.get_unit(iterate) / mass,
            )
            if block.domain.freedom <= SETTINGS.max_full_dimension or not program.all_terms:
                atoms, moves = linearizer.build_moves(atoms)
            else:
                atoms, moves = linearizer.build_subset_moves(atoms)
        new_atoms.append(atoms)
        all_moves.append(moves)
    return iterate.with_atoms(new_atoms, has_same_integrals=True), all_moves


def _compute_row_weights(iterate: Iterate, block: Block, block_slice: slice, mass: float) -> Array:
    """The weight (size,) of each row in smoothness tests. Every row counts, not only those with a large multiplier."""
    floor: Array | float = 1e-150
    if not all(part.likelihood for part in block.parts):
        magnitudes = block.coarse_magnitudes if iterate.program.is_least_squares else block.grid_means[1]
        floor = np.maximum(SETTINGS.min_row_size * mass * magnitudes, floor)
    absolute_integrals = iterate.absolute_v[block_slice]
    absolute_w = np.abs(iterate.w[block_slice])
    row_weights = (mass / block.size) / np.maximum(absolute_integrals, floor)
    return row_weights + absolute_w * (mass / (absolute_w @ absolute_integrals + 1e-300))


def _has_accurate_offsets(atoms: Atoms, basis: Array) -> bool:
    """Whether the stencils of `atoms`, in charts with this `basis` (k, p, dim), are accurate despite rounding."""
    lengths = np.vecmat(atoms.spacing, np.abs(basis))
    return bool((EPSILON * np.abs(atoms.points) * (lengths > 0) <= SETTINGS.max_offset_error * lengths).all())


@dataclass(frozen=True)
class _BlockLinearizer:
    """Builds the moves of one block's atoms for the multipliers `w`."""

    block: Block
    cache: DerivativeCache
    w: Array
    row_weights: Array
    trust_factor: float
    min_curvature: float
    convex_fraction: float
    prefers_stencils: bool
    last_move_size: float
    tolerance: float
    """Of the certificate's violation."""

    def build_subset_moves(self, atoms: Atoms) -> tuple[Atoms, Moves | None]:
        """The moves of the heaviest `atoms` that are not at a vertex. Pricing still replaces the others."""
        chart = self._get_chart(atoms.points)
        indices = np.flatnonzero(((chart.lower < 0) & (chart.upper > 0)).any(axis=1))
        max_count = SETTINGS.max_move_count // self.block.domain.freedom
        indices = np.sort(indices[np.argsort(-atoms.weights[indices])[:max_count]])
        if not len(indices):
            return atoms, None
        subset, moves = self.build_moves(atoms[indices])
        spacing = atoms.spacing.copy()
        spacing[indices] = subset.spacing
        return replace(atoms, spacing=spacing), moves.scatter_atoms(indices, chart)

    def build_moves(self, atoms: Atoms) -> tuple[Atoms, Moves]:
        """`atoms` with updated spacings, and their moves."""
        block = self.block
        chart = self._get_chart(atoms.points)
        norms = np.abs(atoms.columns) @ self.row_weights + 1
        operation_count = len(atoms) * self._stencil_size * block.operation_count
        if has_working_set := self.last_move_size > 0 and operation_count >= SETTINGS.min_cached_operations:
            compute = lambda indices: self._differentiate_subset(atoms, norms, indices)
            jacobians, hessians, spacing, is_nonsmooth = self.cache.get_derivatives(atoms, chart, compute)
            gradients = np.array([jacobian @ self.w for jacobian in jacobians])
        else:
            jacobians, hessians, spacing, is_nonsmooth = self._differentiate_in_batches(atoms, chart, norms)
            gradients = jacobians @ self.w
        if block.family.source_points is not None and chart.basis is None:
            # A one-sided stencil at a kink of the kernels cannot see that the transport cost has one there too.
            sources = block.family.source_points[atoms.members]
            offsets = np.abs(block.domain.to_unit(atoms.points) - block.domain.to_unit(sources))
            is_on_manifold = (chart.lower == 0) & (block.scan.partition.cell_domain.chart(atoms.points).lower < 0)
            is_nonsmooth = is_nonsmooth | (is_on_manifold & (offsets.max(axis=1, keepdims=True) < spacing))
        radius = self.trust_factor * STENCILS.spacings_per_radius * spacing
        is_at_active_bound = ((chart.lower == 0) & (gradients < 0)) | ((chart.upper == 0) & (gradients > 0))
        is_free = ~(is_at_active_bound | is_nonsmooth | atoms.is_pinned[:, None])
        free_radius = radius * is_free
        eigenvalues, eigenvectors = decompose_symmetric(hessians * free_radius[:, :, None] * free_radius[:, None])
        eigenvalues = np.maximum(np.maximum(-eigenvalues, self.convex_fraction * eigenvalues), self.min_curvature)
        curvature = (eigenvectors * eigenvalues[:, None]) @ eigenvectors.mT
        working_set = None
        if has_working_set:
            gradient_components = np.abs(np.vecmat(gradients * free_radius, eigenvectors))
            gains = (gradient_components * np.minimum(gradient_components / eigenvalues, 1.0)).sum(axis=1)
            working_set = select_working_set(
                atoms, gains, self.w, self.row_weights, self.last_move_size, self.tolerance
            )
            is_free &= working_set.is_moving[:, None]
            columns = np.empty((np.count_nonzero(is_free), block.size))
            for column, index, axis in zip(columns, *is_free.nonzero()):
                np.multiply(jacobians[index][axis], radius[index, axis], out=column)
        else:
            columns = np.asarray(jacobians)[is_free] * radius[is_free][:, None]
        moves = Moves(chart, radius, is_free, columns, curvature, self.row_weights, norms, working_set)
        return replace(atoms, spacing=spacing), moves

    @property
    def _stencil_size(self) -> int:
        return self.block.domain.freedom * (self.block.domain.freedom + 3) // 2

    def _get_chart(self, points: Array) -> Chart:
        return self.block.scan.partitioned_domain.chart(points)

    def _differentiate_subset(self, atoms: Atoms, norms: Array, indices: Indices | slice) -> Derivatives:
        subset = atoms[indices]
        return self._differentiate_in_batches(subset, self._get_chart(subset.points), norms[indices])

    def _differentiate_in_batches(self, atoms: Atoms, chart: Chart, norms: Array) -> Derivatives:
        dim = self.block.domain.dim
        batch_size = max(SETTINGS.max_block_entries // (dim**2 * (self.block.size + dim)), 1)
        if len(atoms) <= batch_size:
            return self._differentiate(atoms, chart, norms)
        parts = []
        for batch in iterate_slices(len(atoms), batch_size):
            check_deadline()
            parts.append(self._differentiate_subset(atoms, norms, batch))
        return Derivatives(*map(np.concatenate, zip(*parts)))

    def _differentiate(self, atoms: Atoms, chart: Chart, norms: Array) -> Derivatives:
        """Exact derivatives if the kernels have them and `chart` is affine, unless stencils are cheaper."""
        is_estimated = self.prefers_stencils or may_be_sparse(self.block, len(atoms) * self._stencil_size)
        if chart.basis is None or (is_estimated and _has_accurate_offsets(atoms, chart.basis)):
            return self._estimate_derivatives(atoms, chart, norms)
        if (exact := self.block.compute_derivatives(atoms.points)) is None:
            return self._estimate_derivatives(atoms, chart, norms)
        first, second = exact
        hessians = chart.basis @ (second @ self.w) @ chart.basis.mT
        curvatures = ((chart.basis @ (np.abs(second) @ self.row_weights)) * chart.basis).sum(axis=2) / norms[:, None]
        spacing = np.sqrt(SETTINGS.target_second_difference / (np.abs(curvatures) + 1e-300))
        is_nonsmooth = np.zeros(curvatures.shape, dtype=bool)
        return Derivatives(
            chart.basis @ first, hessians, spacing.clip(STENCILS.min_spacing, STENCILS.max_spacing), is_nonsmooth
        )

    def _estimate_derivatives(self, atoms: Atoms, chart: Chart, norms: Array) -> Derivatives:
        target = SETTINGS.target_second_difference
        estimates = self._apply_stencil(atoms, chart, atoms.spacing, norms)
        jacobians, hessians, spacing, first_norms, second_norms = estimates
        is_nonsmooth = np.zeros(spacing.shape, dtype=bool)
        # A smooth function's second difference falls with the square of the spacing. A kink's and a jump's do not.
        is_suspect = ((second_norms > SETTINGS.max_difference_ratio * first_norms) & (second_norms > 1e-11)) | (
            second_norms > 1e3 * target
        )
        for refinement in range(SETTINGS.max_refinements):
            indices = np.flatnonzero(is_suspect.any(axis=1))
            if not indices.size:
                break
            finer = np.maximum(spacing[indices] / SETTINGS.refinement_factor, STENCILS.min_spacing)
            finer = np.where(is_suspect[indices], finer, spacing[indices])
            refined = self._apply_stencil(atoms[indices], self._get_chart(atoms.points[indices]), finer, norms[indices])
            coarse_norms = second_norms[indices]
            fine_norms = refined[-1]
            is_smooth = fine_norms < coarse_norms / 100
            is_large = fine_norms > 1e3 * target
            is_nonsmooth[indices] = np.where(is_suspect[indices], ~is_smooth | is_large, is_nonsmooth[indices])
            # Differences that are small and fall as they should were right the first time, with less rounding error.
            is_better = is_suspect[indices] & ((coarse_norms > 4 * target) | (fine_norms < coarse_norms / 1e3))
            is_replaced = is_better.any(axis=1)
            for old, new in zip(estimates, refined):
                old[indices[is_replaced]] = new[is_replaced]
            is_suspect[indices] &= is_large & (is_smooth | (refinement == 0))
        new_spacing = (spacing * np.sqrt(target / (second_norms + 1e-300))).clip(
            STENCILS.min_spacing, STENCILS.max_spacing
        )
        new_spacing = np.minimum(new_spacing, SETTINGS.refinement_factor * spacing)
        return Derivatives(jacobians, hessians, np.where(is_nonsmooth, atoms.spacing, new_spacing), is_nonsmooth)

    def _apply_stencil(self, atoms: Atoms, chart: Chart, spacing: Array, norms: Array) -> tuple[Array, ...]:
        """∂F, the Hessians, the spacings used, and the relative norms (k, p) of the first and second differences."""
        block = self.block
        stencil = Stencil.fit_in_chart(chart, spacing)
        points = chart.move(stencil.make_offsets())
        count, stencil_size, dim = points.shape
        if may_be_sparse(block, count * stencil_size) and (
            sparse := select_rows(block, points, atoms.columns, self.row_weights, SETTINGS.min_row_fraction)
        ):
            first, changes, first_norms, second_norms = self._compute_sparse_differences(stencil, sparse)
        else:
            columns = block.compute_columns(points.reshape(-1, dim), atoms.members.repeat(stencil_size))
            columns = columns.reshape(count, stencil_size, -1)
            changes = columns @ self.w - (atoms.columns @ self.w)[:, None]
            first, second = stencil.compute_differences(atoms.columns, columns)
            first_norms = np.abs(first) @ self.row_weights
            second_norms = np.abs(second, out=second) @ self.row_weights
            first /= stencil.near[:, :, None]
        _, hessians = stencil.fit_quadratic(np.zeros(count), changes)
        spacing = np.abs(stencil.near)
        hessians /= spacing[:, :, None] * spacing[:, None]
        return first, hessians, spacing, first_norms / norms[:, None], second_norms / norms[:, None]

    def _compute_sparse_differences(self, stencil: Stencil, sparse: SparseStencils) -> tuple[Array, ...]:
        """∂F, the certificate's changes (k, s), and the norms (k, p) of the first and second differences."""
        centres, rows, values = sparse.compute_entries()
        is_one_sided = None if stencil.is_one_sided is None else stencil.is_one_sided[centres]
        entry_stencil = Stencil(stencil.near[centres], is_one_sided)
        centre_values = sparse.columns[centres, rows, None]
        first, second = (part[:, :, 0] for part in entry_stencil.compute_differences(centre_values, values[:, :, None]))
        jacobians = np.zeros((*stencil.near.shape, self.block.size))
        jacobians[centres, :, rows] = first / entry_stencil.near
        summation = sp.csc_array((np.ones(len(rows)), centres, np.arange(len(rows) + 1)), (len(jacobians), len(rows)))
        norms = (summation @ (np.abs(part) * self.row_weights[rows, None]) for part in (first, second))
        return jacobians, summation @ ((values - centre_values) * self.w[rows, None]), *norms

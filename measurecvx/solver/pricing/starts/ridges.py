"""Starts on the ridges of a likelihood's certificate.

Near the optimum, the certificate is a sum of components that is nearly flat along the ridges between the atoms. A
maximum there may lie behind a dip of a hundredth, in a basin too thin for a grid or for random points. But around an
atom each row's logarithm is nearly quadratic. So one column of the kernel, anywhere nearby, tells where the rows that
matter there are centred. A step to that centre, as in mean shift, reaches a ridge long before it moves along it. The
components of a nonlinear model are curved, so further steps follow the certificate's own gradient.
"""

from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.domains import Chart
from measurecvx.numerics.finite_differences import Stencil
from measurecvx.solver.block import Atoms
from measurecvx.solver.pricing.starts.components import LikelihoodComponents
from measurecvx.solver.pricing.starts.settings import COMPONENTS


@dataclass(frozen=True)
class _Candidates:
    """n points, each at `steps` (n, 1, p) from the atom at its origin, in that atom's chart and `spacing`."""

    points: Array
    origins: Array
    spacing: Array
    steps: Array
    columns: Array
    hessian: Array
    """(n, 1, p, p) of the rows' logarithms, averaged by their fractions at each point."""
    metric: Array
    """(n, p, p) takes a step to standard deviations."""

    def __getitem__(self, indices: Indices) -> _Candidates:
        return _Candidates(*(array[indices] for array in vars(self).values()))


def generate_ridge_starts(components: LikelihoodComponents, rng: np.random.Generator) -> Array:
    """High points (n, dim) between and beside the atoms."""
    block = components.certificate.block
    atoms = components.certificate.atoms
    entries_per_atom = 2 * COMPONENTS.max_shell_count * block.domain.freedom * block.size
    batches = iterate_slices(len(atoms), BATCH_ENTRY_COUNT // entries_per_atom)
    results = [_ascend_and_prune(components, _generate_candidates(components, atoms[batch], rng)) for batch in batches]
    points, roots, deficits = map(np.concatenate, zip(*results))
    return points if len(results) == 1 else points[components.select_distinct(points, roots, deficits)]


def _generate_candidates(components: LikelihoodComponents, atoms: Atoms, rng: np.random.Generator) -> _Candidates:
    """Points from all around `atoms`, each after one step of mean shift."""
    certificate = components.certificate
    chart = certificate.block.scan.partition.cell_domain.chart(atoms.points)
    freedom = certificate.block.domain.freedom
    stencil = Stencil.fit_in_chart(chart, atoms.spacing)
    spacing = np.abs(stencil.near)[:, None]

    def fit_quadratics(values: Array) -> tuple[Array, Array]:
        """The gradients (k, n, p) and Hessians, in spacings, of functions with `values` (k, n, s) on the stencil."""
        count = values.shape[1]
        flat = values.reshape(-1, values.shape[2])
        gradient, hessian = stencil.repeat_points(count).fit_quadratic(flat[:, 0], flat[:, 1:])
        return gradient.reshape(-1, count, freedom), hessian.reshape(-1, count, freedom, freedom)

    def compute_columns(points: Array) -> Array:
        return certificate.compute_nearby_columns(atoms.columns, points, COMPONENTS.ridge_row_fraction)

    stencil_columns = np.hstack([atoms.columns[:, None], compute_columns(chart.move(stencil.make_offsets()))])
    other_gradient, other_hessian = fit_quadratics((stencil_columns @ (certificate.w - components.weights))[:, None])
    logs = np.log(np.maximum(stencil_columns, 1e-300)) * components.weights
    logs = (logs - logs[:, :1]).mT

    eigenvalues, axes = np.linalg.eigh(-fit_quadratics(stencil_columns[:, :1] @ logs)[1][:, 0])
    total = (atoms.columns @ components.weights)[:, None]
    metric = axes * np.sqrt(np.maximum(np.abs(eigenvalues) / total, 1e-12))[:, None]
    radii = np.geomspace(*COMPONENTS.ridge_radii, 2 * min(freedom, COMPONENTS.max_shell_count) + 1)[1::2, None, None]
    rotations = radii * np.linalg.qr(rng.standard_normal((len(atoms), len(radii), freedom, freedom)))[0]
    offsets = np.concatenate([rotations, -rotations], axis=1).reshape(len(atoms), -1, freedom)
    steps = _clip_steps(chart, spacing, offsets @ np.linalg.inv(metric))

    gradient, hessian = fit_quadratics(compute_columns(chart.move(steps * spacing)) @ logs)
    gradient += other_gradient + ((hessian + other_hessian) @ steps[..., None])[..., 0]
    steps = _clip_steps(chart, spacing, steps + _compute_newton_steps(gradient, hessian, metric))
    points = chart.move(steps * spacing)
    columns = compute_columns(points)
    hessian = fit_quadratics(columns @ logs)[1] / (columns @ components.weights + 1e-300)[..., None, None]
    i, j = np.nonzero(components.compute_deficits(columns) < COMPONENTS.ridge_deficits[0])
    return _Candidates(
        points[i, j], atoms.points[i], spacing[i], steps[i, j, None], columns[i, j], hessian[i, j, None], metric[i]
    )


def _ascend_and_prune(components: LikelihoodComponents, candidates: _Candidates) -> tuple[Array, Array, Array]:
    """The points that remain after alternating gradient steps and pruning, with their roots and deficits."""
    for max_deficit in COMPONENTS.ridge_deficits:
        deficits = components.compute_deficits(candidates.columns)
        high = np.flatnonzero(deficits < max_deficit)
        roots = components.compute_roots(candidates.columns[high])
        kept = components.select_distinct(candidates.points[high], roots, deficits[high])
        candidates = candidates[high[kept]]
        if not len(kept) or max_deficit == COMPONENTS.ridge_deficits[-1]:
            break
        _take_gradient_step(components, candidates)
    return candidates.points, roots[kept], deficits[high[kept]]


def _take_gradient_step(components: LikelihoodComponents, candidates: _Candidates) -> None:
    """Move each candidate along the certificate's preconditioned gradient, in place, if its value rises."""
    certificate = components.certificate
    chart = certificate.block.scan.partition.cell_domain.chart(candidates.origins)
    spacing = candidates.spacing
    steps = candidates.steps
    values = candidates.columns @ certificate.w
    sides = np.where((steps + 1) * spacing > chart.upper[:, None], -1, 1)
    nearby = chart.move((steps + sides * np.eye(steps.shape[2])) * spacing)
    stencils = np.hstack([candidates.points[:, None], nearby])
    changes = certificate.compute_changes(candidates.columns, stencils, COMPONENTS.gradient_row_fraction)
    gradient = sides * (changes / (candidates.columns @ components.weights)[:, None])[:, None]
    trials = _clip_steps(chart, spacing, steps + _compute_newton_steps(gradient, candidates.hessian, candidates.metric))
    points = chart.move(trials * spacing)[:, 0]
    columns = certificate.compute_columns(points)
    is_better = columns @ certificate.w > values
    candidates.points[is_better] = points[is_better]
    candidates.columns[is_better] = columns[is_better]
    steps[is_better] = trials[is_better]


def _clip_steps(chart: Chart, spacing: Array, steps: Array) -> Array:
    return np.clip(np.nan_to_num(steps), chart.lower[:, None] / spacing, chart.upper[:, None] / spacing)


def _compute_newton_steps(gradient: Array, hessian: Array, metric: Array) -> Array:
    """Ascent steps (k, n, p) of at most one standard deviation."""
    eigenvalues, axes = np.linalg.eigh(-hessian)
    steps = ((gradient[..., None, :] @ axes) / (np.abs(eigenvalues) + 1e-300)[..., None, :] @ axes.mT)[..., 0, :]
    return steps / np.maximum(np.linalg.norm(steps @ metric, axis=2, keepdims=True), 1)

"""The derivatives of the log-likelihood in the atoms, the weights and the shared values, by finite differences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from measurecvx.arrays import Array, iterate_slices
from measurecvx.discrete import Discrete
from measurecvx.domains import Chart, Domain
from measurecvx.mixtures.settings import SHARED_NEWTON
from measurecvx.mixtures.shared.likelihood import JointLikelihood
from measurecvx.numerics.finite_differences import Stencil


@dataclass(frozen=True, eq=False)
class JointObjective:
    """The log-likelihood of `joint` with the sample `weights` (m,)."""

    joint: JointLikelihood
    weights: Array

    def make_iterate(self, points: Array, masses: Array, values: Array, logs: Array | None = None) -> JointIterate:
        """Evaluate atoms at `points` (k, dim) with positive `masses` (k,), at the shared `values`.

        `logs` (k, m) are the kernel's values there, if they are known.
        """
        logs = self.joint.evaluate(points, values) if logs is None else logs
        return JointIterate(self, points, masses / masses.sum(), values, logs)

    def convert_prior(self, prior: Discrete, values: Array) -> JointIterate:
        """Evaluate `prior` at the shared `values`."""
        return self.make_iterate(self.joint.domain.read_points(prior.atoms), prior.weights, values)


@dataclass(frozen=True, eq=False)
class JointIterate:
    """Atoms at `points` (k, dim) with `masses` (k,), the shared `values`, and the kernel's `logs` (k, m) there."""

    objective: JointObjective
    points: Array
    masses: Array
    values: Array
    logs: Array

    @cached_property
    def log_marginals(self) -> Array:
        shifts = np.maximum(self.logs.max(axis=0), np.finfo(float).min)
        return shifts + np.log(self.masses @ np.exp(self.logs - shifts))

    @cached_property
    def loglik(self) -> float:
        weights = self.objective.weights
        return float(weights @ np.where(weights > 0, self.log_marginals, 0.0))

    @cached_property
    def posterior(self) -> Array:
        """The probability (k, m) of each atom for each subject, which is zero where it is negligible or undefined."""
        probabilities = self.masses[:, None] * np.exp(self.logs - self.log_marginals)
        is_kept = (probabilities > SHARED_NEWTON.min_probability) & (self.objective.weights > 0)
        return np.where(is_kept, probabilities, 0.0)

    def to_prior(self) -> Discrete:
        domain = self.objective.joint.domain
        return Discrete(domain.to_user_points(self.points), self.masses, domain.names)


@dataclass(frozen=True)
class JointChart:
    """Local coordinates: the `point_axis_count` axes of each atom, then the axes of the shared values."""

    chart: Chart
    point_axis_count: int
    shared_scales: Array
    """(shared axes,) the change of each free shared value for a unit step."""

    @classmethod
    def build(cls, iterate: JointIterate) -> Self:
        joint = iterate.objective.joint
        point_chart = _build_scaled_chart(joint.domain, iterate.points)
        shared_chart = _build_scaled_chart(joint.shared, np.tile(iterate.values, (len(iterate.points), 1)))
        count = joint.domain.freedom

        def move(steps: Array) -> Array:
            return np.concatenate([point_chart.move(steps[..., :count]), shared_chart.move(steps[..., count:])], axis=2)

        lower = np.hstack([point_chart.lower, shared_chart.lower])
        upper = np.hstack([point_chart.upper, shared_chart.upper])
        assert shared_chart.basis is not None
        return cls(Chart(lower, upper, move), count, shared_chart.basis[0].sum(axis=1))


def _build_scaled_chart(domain: Domain, points: Array) -> Chart:
    """Build a chart whose unit on a wide axis of `domain` is the magnitude of `points` there, and not its width."""
    chart = domain.chart(points)
    if domain.core is domain or chart.basis is None:
        return chart
    core_widths = domain.core.upper - domain.core.lower
    lengths = np.minimum(domain.upper - domain.lower, np.maximum(core_widths, np.abs(points)))
    factors = 1 / (np.abs(chart.basis) / np.where(lengths > 0, lengths, 1.0)[:, None]).max(axis=2)

    def move(steps: Array) -> Array:
        return chart.move(steps * factors[:, None])

    return Chart(chart.lower / factors, chart.upper / factors, move, chart.basis * factors[:, :, None])


@dataclass(frozen=True)
class KernelDerivatives:
    """Derivatives of the log kernel K at each of k atoms, along the q axes of `chart`."""

    iterate: JointIterate
    chart: JointChart
    first: Array
    """(k, q, m) the gradient of each row."""
    second: Array
    """(k, q, q) the rows' Hessians, summed with the sample weights times the posterior."""
    is_smooth: Array
    """(k, q) whether the stencil met no jump. The derivatives along other axes are zero."""
    spacing: Array
    """(k, q) the spacing that suits the kernel's width at each atom."""

    @cached_property
    def counts(self) -> Array:
        """(k, m) the expected number of each subject's copies at each atom."""
        return self.iterate.posterior * self.iterate.objective.weights

    @cached_property
    def gradients(self) -> Array:
        """(k, q) each atom's term in the gradient of the log-likelihood."""
        return np.matvec(self.first, self.counts)

    @cached_property
    def curvatures(self) -> Array:
        """(k, q) a positive estimate of the complete-data information along each axis."""
        squared_scores = SHARED_NEWTON.score_fraction * np.matvec(self.first**2, self.counts)
        diagonal = np.maximum(np.abs(self.second.diagonal(axis1=1, axis2=2)), squared_scores)
        return diagonal + SHARED_NEWTON.min_curvature * (self.counts.sum(axis=1, keepdims=True) + 1e-6)

    @property
    def shared_gradient(self) -> Array:
        """The gradient along the shared axes. At an optimal prior it is the profile's, by the envelope theorem."""
        return self.gradients[:, self.chart.point_axis_count :].sum(axis=0)

    @property
    def shared_curvatures(self) -> Array:
        return self.curvatures[:, self.chart.point_axis_count :].sum(axis=0)


def linearize_iterate(iterate: JointIterate, spacing: Array | None = None) -> KernelDerivatives:
    """Differentiate at `iterate`, starting from the stencil `spacing` (k, q) and adapting it to the kernel's width."""
    chart = JointChart.build(iterate)
    if spacing is None:
        spacing = np.full(chart.chart.lower.shape, SHARED_NEWTON.initial_spacing)
    for _ in range(SHARED_NEWTON.max_spacing_update_count):
        first, second, sizes, used_spacing = _apply_stencil(iterate, chart.chart, spacing)
        ideal = used_spacing * np.sqrt(SHARED_NEWTON.second_difference / np.maximum(sizes, 1e-300))
        previous = spacing
        spacing = np.clip(ideal, SHARED_NEWTON.min_spacing, SHARED_NEWTON.max_spacing)
        is_smooth = sizes <= SHARED_NEWTON.max_second_difference
        if (is_smooth | (previous <= SHARED_NEWTON.min_spacing)).all():
            break
    first[~is_smooth] = 0.0
    second = np.where(is_smooth[:, None] & is_smooth[:, :, None] & np.isfinite(second), second, 0.0)
    return KernelDerivatives(iterate, chart, first, second, is_smooth, spacing)


def _apply_stencil(iterate: JointIterate, chart: Chart, spacing: Array) -> tuple[Array, Array, Array, Array]:
    """Return `first` and `second` of `KernelDerivatives`, the mean second differences (k, q), and the spacing used."""
    stencil = Stencil.fit_in_chart(chart, spacing)
    points = chart.move(stencil.make_offsets())
    changes = _evaluate_changes(iterate, points)
    counts = iterate.posterior * iterate.objective.weights
    first, second_differences = stencil.compute_differences(np.zeros_like(counts), changes)
    # The squared first difference gives a log kernel that is linear in a coordinate a finite width.
    sizes = np.matvec(np.maximum(np.abs(second_differences), first**2), counts)
    sizes /= np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    hessians = stencil.fit_quadratic(np.zeros(len(counts)), np.matvec(changes, counts))[1]
    used_spacing = np.abs(stencil.near)
    hessians = hessians / used_spacing[:, None] / used_spacing[:, :, None]
    return first / stencil.near[:, :, None], hessians, np.nan_to_num(sizes, nan=np.inf, posinf=np.inf), used_spacing


def _evaluate_changes(iterate: JointIterate, points: Array) -> Array:
    """Compute the change (k, s, m) of each row from its atom to `points` (k, s, dim), or zero if it has no weight."""
    kernel = iterate.objective.joint.kernel
    atom_count, offset_count, dim = points.shape
    changes = np.zeros((atom_count, offset_count, kernel.size))
    is_used = iterate.posterior > 0
    column_cost = atom_count * kernel.operation_count
    if offset_count * column_cost >= SHARED_NEWTON.min_sparse_operation_count:
        pair_cost = np.count_nonzero(is_used) * (kernel.row_operation_count + SHARED_NEWTON.pair_overhead)
        if pair_cost < column_cost:
            all_rows, all_atoms = np.nonzero(is_used.T)
            for block in iterate_slices(len(all_rows), SHARED_NEWTON.block_pair_count // offset_count):
                atoms = all_atoms[block]
                rows = all_rows[block]
                logs = kernel.evaluate_rows(points[atoms].reshape(-1, dim), rows.repeat(offset_count))
                changes[atoms, :, rows] = logs.reshape(-1, offset_count) - iterate.logs[atoms, rows, None]
            return changes
    for block in iterate_slices(atom_count, SHARED_NEWTON.block_entry_count // changes[0].size):
        logs = kernel.evaluate(points[block].reshape(-1, dim)).reshape(-1, offset_count, kernel.size)
        np.subtract(logs, iterate.logs[block, None], out=changes[block], where=is_used[block, None])
    return changes

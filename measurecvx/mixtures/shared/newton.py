"""Local maximization over the atoms, the weights and the shared values together, by a damped Newton method.

The variables are each atom's relative change of weight and its step in a chart, and then the shared step. The
objective is Σᵢ nᵢ log fᵢ − N Σⱼ wⱼ, whose maximizer has unit mass. Damping is Levenberg–Marquardt's, in the metric of
the complete-data information, so a damping of one gives about half an EM step. An atom whose own Taylor model fails,
as at a kink, gets further damping and does not slow the others.
"""

import time
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from measurecvx.arrays import Array
from measurecvx.mixtures.settings import SHARED_NEWTON
from measurecvx.mixtures.shared.linearization import JointIterate, KernelDerivatives, linearize_iterate
from measurecvx.mixtures.shared.splitting import split_atoms


@dataclass(frozen=True)
class NewtonResult:
    iterate: JointIterate
    information: Array
    """The negative Hessian of the profile in the free shared values, for the current number of atoms."""
    linearization: KernelDerivatives
    """The last one, which is at `iterate` or one step before it."""

    def compute_loss(self, values: Array) -> float:
        """Estimate the log-likelihood that is lost by moving the shared values to `values`."""
        shared = self.iterate.objective.joint.shared
        offset = (values - self.iterate.values)[shared.lower < shared.upper]
        return float(offset @ self.information @ offset / 2)


class QuadraticModel:
    """The gain `gradient @ x − x @ hessian @ x / 2` of a step x between `lower` and `upper`, from a `linearization`."""

    def __init__(self, linearization: KernelDerivatives) -> None:
        iterate = linearization.iterate
        chart = linearization.chart.chart
        weights = iterate.objective.weights
        dim = linearization.chart.point_axis_count
        atom_count = len(iterate.masses)
        self.atom_variable_count = count = atom_count * (1 + dim)

        def stack(weight_part: Array | float, point_part: Array, shared_part: Array) -> Array:
            atom_part = np.empty((atom_count, 1 + dim))
            atom_part[:, 0] = weight_part
            atom_part[:, 1:] = point_part
            return np.concatenate([atom_part.ravel(), shared_part])

        totals = linearization.counts.sum(axis=1)
        expected_totals = weights.sum() * iterate.masses
        self.gradient = stack(totals - expected_totals, linearization.gradients[:, :dim], linearization.shared_gradient)
        self.metric = stack(expected_totals, linearization.curvatures[:, :dim], linearization.shared_curvatures)
        max_steps = SHARED_NEWTON.max_step * linearization.is_smooth
        max_steps[:, dim:] = max_steps[:, dim:].min(axis=0)
        lower = np.maximum(chart.lower, -max_steps)
        upper = np.minimum(chart.upper, max_steps)
        # The logarithm is singular where a subject loses its only atom, so such an atom keeps part of its weight.
        max_decreases = SHARED_NEWTON.max_marginal_decrease / np.maximum(iterate.posterior.max(axis=1), 1e-300)
        self.lower = stack(-np.minimum(max_decreases, 1.0), lower[:, :dim], lower[0, dim:])
        self.upper = stack(np.inf, upper[:, :dim], upper[0, dim:])

        # A subject with one atom has its complete-data Hessian, in which the products of the scores cancel.
        is_ambiguous = iterate.posterior.max(axis=0) < SHARED_NEWTON.certain_probability
        first = linearization.first[..., is_ambiguous]
        counts = linearization.counts[:, is_ambiguous]
        scaled_posterior = (iterate.posterior * np.sqrt(weights))[:, None, is_ambiguous]
        scores = first * scaled_posterior
        atom_scores = np.concatenate([scaled_posterior, scores[:, :dim]], axis=1).reshape(count, first.shape[2])
        jacobian = np.vstack([atom_scores, scores[:, dim:].sum(axis=0)])
        self.hessian = jacobian @ jacobian.T
        blocks = linearization.second + (first * counts[:, None]) @ first.mT
        weight_indices = np.arange(0, count, 1 + dim)
        self.hessian[weight_indices, weight_indices] += totals - counts.sum(axis=1)
        axes = weight_indices[:, None] + np.arange(1, 1 + dim)
        point_blocks = _clip_to_concave(blocks[:, :dim, :dim], linearization.curvatures[:, :dim])
        self.hessian[axes[:, :, None], axes[:, None]] -= point_blocks
        coupling = np.concatenate([np.matvec(first[:, dim:], counts)[:, None], blocks[:, :dim, dim:]], axis=1)
        self.hessian[:count, count:] -= coupling.reshape(count, -1)
        self.hessian[count:, :count] = self.hessian[:count, count:].T
        self.hessian[count:, count:] -= blocks[:, dim:, dim:].sum(axis=0)

    def compute_gain(self, step: Array) -> float:
        return float(step @ (self.gradient - self.hessian @ step / 2))

    def solve_step(self, damping: Array) -> tuple[Array, Array]:
        """Return the step with `damping` for each variable, and the Schur complement on the shared variables.

        A variable that crosses a bound is fixed there, and the others are solved for again.
        """
        scales = 1 / np.sqrt(self.metric)
        matrix = self.hessian * scales * scales[:, None]
        gradient = self.gradient * scales
        lower = self.lower / scales
        upper = self.upper / scales
        is_free = np.where(gradient > 0, upper > 0, lower < 0)
        is_shared = np.arange(len(gradient)) >= self.atom_variable_count
        step = np.zeros(len(gradient))
        for _ in range(SHARED_NEWTON.max_active_set_count):
            step[is_free] = 0.0
            residual = gradient - matrix @ step
            atoms = np.flatnonzero(is_free & ~is_shared)
            atom_rows = matrix[atoms]
            atom_block = atom_rows.take(atoms, axis=1)
            atom_block.flat[:: len(atoms) + 1] += damping[atoms]
            coupling = atom_rows[:, self.atom_variable_count :]
            factor = cho_factor(atom_block.T, lower=True, overwrite_a=True, check_finite=False)
            solved = cho_solve(factor, np.column_stack([residual[atoms], coupling]), check_finite=False)
            schur = matrix[self.atom_variable_count :, self.atom_variable_count :] - coupling.T @ solved[:, 1:]
            free = np.flatnonzero(is_free[is_shared])
            eigenvalues, vectors = np.linalg.eigh(schur[np.ix_(free, free)])
            reduced = (residual[is_shared] - coupling.T @ solved[:, 0])[free]
            step[self.atom_variable_count + free] = vectors @ (reduced @ vectors / (np.abs(eigenvalues) + damping[-1]))
            step[atoms] = solved[:, 0] - solved[:, 1 + free] @ step[self.atom_variable_count + free]
            is_outside = (step < lower) | (step > upper)
            step = np.clip(step, lower, upper)
            is_free &= ~is_outside
            if not is_outside.any():
                break
        step = np.where(step <= lower, self.lower, np.where(step >= upper, self.upper, step * scales))
        return step, schur / scales[is_shared] / scales[is_shared, None]


def _clip_to_concave(matrices: Array, curvatures: Array) -> Array:
    """Remove the positive eigenvalues of `matrices` (k, d, d), in the diagonal metric `curvatures` (k, d)."""
    if matrices.shape[1] <= 1:
        return np.minimum(matrices, 0.0)
    scales = np.sqrt(curvatures[:, None] * curvatures[:, :, None])
    eigenvalues, vectors = np.linalg.eigh(matrices / scales)
    return (vectors * np.minimum(eigenvalues, 0.0)[:, None]) @ vectors.mT * scales


def maximize_jointly(iterate: JointIterate, tolerance: float, deadline: float, is_rough: bool = False) -> NewtonResult:
    """Improve `iterate` until a step would gain less than `tolerance`, or `time.monotonic()` passes `deadline`.

    If `is_rough`, the start is far from a maximum, and it is enough that the shared values converge.
    """
    damping = SHARED_NEWTON.rough_damping if is_rough else SHARED_NEWTON.initial_damping
    atom_damping = np.zeros(len(iterate.masses))
    spacing = None
    small_step_count = 0
    for _ in range(SHARED_NEWTON.max_iteration_count):
        linearization = linearize_iterate(iterate, spacing)
        model = QuadraticModel(linearization)
        dim = linearization.chart.point_axis_count
        for _ in range(SHARED_NEWTON.max_rejection_count):
            extra = np.zeros(len(model.gradient))
            extra[: model.atom_variable_count].reshape(-1, 1 + dim)[:, 1:] = atom_damping[:, None]
            step, schur = model.solve_step(damping + extra)
            scales = linearization.chart.shared_scales
            result = NewtonResult(iterate, schur / scales / scales[:, None], linearization)
            predicted = model.compute_gain(step)
            if 0 <= predicted <= tolerance and damping <= SHARED_NEWTON.rough_damping:
                return result
            if predicted <= 0:
                damping *= SHARED_NEWTON.damping_factor
                continue
            trial, is_kept, errors = _take_step(linearization, step)
            ratio = (trial.loglik - iterate.loglik) / predicted
            if ratio > SHARED_NEWTON.accurate_ratio:
                damping = max(damping / SHARED_NEWTON.damping_factor, SHARED_NEWTON.min_damping)
                atom_damping /= 2
            elif not ratio > SHARED_NEWTON.inaccurate_ratio:
                is_inaccurate = ~(errors > -SHARED_NEWTON.inaccurate_ratio * predicted)
                atom_damping[is_inaccurate] += SHARED_NEWTON.damping_factor * (atom_damping[is_inaccurate] + damping)
                damping *= 2 if is_inaccurate.any() else SHARED_NEWTON.damping_factor
            if ratio > 0:
                break
        else:
            return result
        iterate, parents = split_atoms(trial, linearization, max(predicted / len(trial.masses), tolerance))
        atom_damping = np.append(atom_damping[is_kept], np.zeros(len(parents)))
        spacing = np.vstack([linearization.spacing[is_kept], linearization.spacing[parents]])
        shared_step = step[model.atom_variable_count :]
        is_small = shared_step**2 @ model.metric[model.atom_variable_count :] < tolerance
        is_small &= ratio > SHARED_NEWTON.inaccurate_ratio and not len(parents)
        small_step_count = small_step_count + 1 if is_small else 0
        if (is_rough and small_step_count == SHARED_NEWTON.small_step_count) or time.monotonic() > deadline:
            break
    return NewtonResult(iterate, result.information, linearization)


def _take_step(linearization: KernelDerivatives, step: Array) -> tuple[JointIterate, Array, Array]:
    """Return the iterate after `step`, which atoms (k,) keep a weight, and the error (k,) of each atom's model."""
    iterate = linearization.iterate
    atom_count, axis_count = linearization.gradients.shape
    dim = linearization.chart.point_axis_count
    atom_steps = step[: atom_count * (1 + dim)].reshape(atom_count, 1 + dim)
    steps = np.column_stack([atom_steps[:, 1:], np.tile(step[len(step) - axis_count + dim :], (atom_count, 1))])
    masses = iterate.masses * (1 + atom_steps[:, 0])
    is_kept = masses > SHARED_NEWTON.min_probability * masses.max()
    if not is_kept.any():
        return iterate, np.ones(atom_count, dtype=bool), np.zeros(atom_count)
    moved = linearization.chart.chart.move(steps[:, None])[is_kept, 0]
    point_dim = iterate.points.shape[1]
    trial = iterate.objective.make_iterate(moved[:, :point_dim], masses[is_kept], moved[0, point_dim:])
    counts = linearization.counts[is_kept]
    actual = np.vecdot(counts, np.where(counts > 0, trial.logs - iterate.logs[is_kept], 0.0))
    predicted = np.vecdot(steps, linearization.gradients + np.matvec(linearization.second, steps) / 2)
    errors = np.zeros(atom_count)
    errors[is_kept] = actual - predicted[is_kept]
    return trial, is_kept, errors

"""Local pricing for the joint Newton method: new atoms near the current ones.

As the shared values move, the optimal support changes. Following it here leaves little for the global solves to find.
"""

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.mixtures.settings import SHARED_NEWTON
from measurecvx.mixtures.shared.linearization import JointIterate, KernelDerivatives


def split_atoms(
    iterate: JointIterate, linearization: KernelDerivatives, min_gain: float
) -> tuple[JointIterate, Indices]:
    """Add to `iterate` at most one atom near each atom of `linearization`, if it would gain more than `min_gain`.

    Also return the index in `linearization` of each new atom's parent.
    """
    objective = iterate.objective
    weights = objective.weights
    none = np.empty(0, dtype=np.intp)
    has_enough_atoms = len(iterate.masses) > np.count_nonzero(weights)
    if has_enough_atoms or not (SHARED_NEWTON.is_splitting_enabled and linearization.chart.point_axis_count):
        return iterate, none
    candidates = _propose_points(linearization)
    atom_count, candidate_count, dim = candidates.shape
    logs = objective.joint.evaluate(candidates.reshape(-1, dim), iterate.values)
    # The ratios are capped, since one Newton step would give a far better atom almost no weight.
    ratios = np.where(weights > 0, np.exp(np.fmin(logs - iterate.log_marginals, np.log(weights.sum() + 1))), 1.0) - 1
    slopes = np.maximum(ratios @ weights, 0.0)
    masses = slopes / (ratios**2 @ weights + 1e-300)
    gains = slopes * masses / 2
    best = gains.reshape(atom_count, candidate_count).argmax(axis=1) + candidate_count * np.arange(atom_count)
    best = best[gains[best] > min_gain]
    if not len(best):
        return iterate, none
    trial = objective.make_iterate(
        np.vstack([iterate.points, candidates.reshape(-1, dim)[best]]),
        np.concatenate([iterate.masses, masses[best]]),
        iterate.values,
        np.vstack([iterate.logs, logs[best]]),
    )
    for _ in range(SHARED_NEWTON.em_iteration_count):
        masses = np.maximum(trial.posterior @ weights, SHARED_NEWTON.min_probability)
        trial = objective.make_iterate(trial.points, masses, trial.values, trial.logs)
    return (trial, best // candidate_count) if trial.loglik > iterate.loglik else (iterate, none)


def _propose_points(linearization: KernelDerivatives) -> Array:
    """Propose points (k, 3, dim) near each atom.

    Two lie one kernel width away, along the direction in which the certificate is most convex. The third is a Newton
    step towards the mode of the subject that the atom fits worst.
    """
    dim = linearization.chart.point_axis_count
    iterate = linearization.iterate
    totals = np.maximum(linearization.counts.sum(axis=1), 1e-300)[:, None]
    eigenvalues, vectors = np.linalg.eigh(linearization.second[:, :dim, :dim])
    widths = np.minimum(np.sqrt(totals / np.maximum(np.abs(eigenvalues), 1e-300)), SHARED_NEWTON.max_step)
    axes = vectors * widths[:, None]
    scores = axes.mT @ linearization.first[:, :dim]
    directions = np.linalg.eigh((scores * linearization.counts[:, None]) @ scores.mT)[1][:, :, -1]
    worst = (iterate.posterior * np.square(scores).sum(axis=1)).argmax(axis=1)
    offsets = np.stack([directions, -directions, scores[np.arange(len(worst)), :, worst]], axis=1)
    steps = np.zeros((len(worst), 3, linearization.first.shape[1]))
    steps[..., :dim] = np.clip(offsets @ axes.mT, -SHARED_NEWTON.max_step, SHARED_NEWTON.max_step)
    return linearization.chart.chart.move(steps)[..., : iterate.points.shape[1]]

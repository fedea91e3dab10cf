"""An approximate covariance from a sample of the nodes, which preconditions the quasi-Newton steps on a large table."""

import numpy as np
from scipy.linalg import lapack

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.domains import unit_cube
from measurecvx.kernels import check_deadline
from measurecvx.solver.entropy.settings import COVARIANCE

# The squares of deviations within this range, and their reciprocals, are far from the limits of single precision.
_VARIANCE_RANGE = (1e-25, 1e25)


def sample_nodes(masses: Array, count: int) -> tuple[Indices, Array]:
    """Select at most `count` nodes, with weights that estimate `masses` (n,).

    A node whose mass is at least 1 / `count` is always selected, with its own mass. The others are a stratified sample.
    """
    is_heavy = masses * count >= 1
    cumulative = np.where(is_heavy, 0.0, masses).cumsum()
    light_count = round(cumulative[-1] * count)
    levels = np.arange(light_count) + unit_cube.generate_points(count, 1)[:light_count, 0]
    light = np.searchsorted(cumulative, levels * (cumulative[-1] / max(light_count, 1))).clip(max=len(masses) - 1)
    indices = np.sort(np.concatenate([np.flatnonzero(is_heavy), light]))
    return indices, np.maximum(masses[indices], 1 / count)


def factor_in_single_precision(table: Array, mean: Array, indices: Indices, weights: Array) -> Array | None:
    """Factor the covariance about `mean` of the rows of `table` at `indices`, or give None if ill conditioned."""
    gram = np.zeros((len(mean), len(mean)))
    offsets = np.zeros(len(mean))
    roots = np.sqrt(weights).astype(np.float32)
    for batch in iterate_slices(len(indices), max(COVARIANCE.block_entry_count // len(mean), 4 * len(mean))):
        check_deadline()
        block = table.take(indices[batch], axis=0)
        block -= mean.astype(table.dtype)
        block = block.astype(np.float32, copy=False)
        block *= roots[batch, None]
        gram += block.T @ block
        offsets += roots[batch] @ block
    variances = gram.diagonal()
    # A kernel row that is constant on the sample has only its offset from `mean`.
    if not ((variances > np.maximum(2 * offsets**2, _VARIANCE_RANGE[0])) & (variances < _VARIANCE_RANGE[1])).all():
        return None
    deviations = np.sqrt(variances)
    correlations = gram / deviations / deviations[:, None]
    factor, failure = lapack.dpotrf(correlations, lower=True)
    if failure or not lapack.dpocon(factor, 1.0, uplo="L")[0] > COVARIANCE.min_single_precision_eigenvalue:
        return None
    return deviations[:, None] * factor

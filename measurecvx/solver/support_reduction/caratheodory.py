"""Carathéodory's reduction: the same integrals from linearly independent columns."""

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.numerics.linear_algebra import factor_cholesky
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.program import Iterate
from measurecvx.solver.settings import SUPPORT_REDUCTION


def reduce_to_basis(iterate: Iterate) -> Iterate:
    """A basic solution with the integrals and masses of `iterate`, or `iterate` itself if it is one."""
    return iterate.with_atoms([_reduce_block(*pair) for pair in zip(iterate.program.blocks, iterate.atoms)])


def _reduce_block(block: Block, atoms: Atoms) -> Atoms:
    """Reduce the members in batches, and repeat while that removes atoms."""
    while True:
        atom_counts = np.bincount(atoms.members, minlength=1)
        members = np.flatnonzero(atom_counts > (0 if block.family.has_free_mass else 1))
        batches = list(iterate_slices(len(members), SUPPORT_REDUCTION.member_batch_size + 2 * block.size))
        weights = atoms.weights.copy()
        for batch in batches:
            indices = np.flatnonzero(
                np.isin(atoms.members, members[batch]) if len(atom_counts) > 1 else atoms.members == 0
            )
            weights[indices] *= _compute_weight_factors(block, atoms, indices)
        if weights.all():
            return atoms
        atoms = block.normalize_weights(atoms.with_weights(weights).select_active())
        if len(batches) == 1:
            return atoms


def _compute_weight_factors(block: Block, atoms: Atoms, indices: Indices) -> Array | float:
    """Sparse nonnegative factors for the weights at `indices` that preserve their integrals, by Lawson and Hanson."""
    from scipy.optimize import nnls

    count = len(indices)
    if not count or (count <= block.size and count * block.size > SUPPORT_REDUCTION.max_basis_entries):
        return 1.0
    matrix = (atoms.columns[indices] * atoms.weights[indices, None]).T
    if not block.family.has_free_mass:
        members = atoms.members[indices]
        matrix = np.vstack([matrix, (np.unique(members)[:, None] == members) * atoms.weights[indices]])
    # Rows are scaled by their integrals, so that an atom is judged by its effect and not by its weight.
    matrix = matrix / (np.abs(matrix).sum(axis=1, keepdims=True) + 1e-300)
    norms = np.linalg.norm(matrix, axis=0) + 1e-300
    matrix /= norms
    # The Gram matrix resolves only half the digits, but that usually suffices to show that the columns are independent.
    if (
        count <= len(matrix)
        and factor_cholesky(matrix.T @ matrix, [-SUPPORT_REDUCTION.min_gram_eigenvalue]) is not None
    ):
        return 1.0
    _, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    rank = int((singular_values > 1e-13 * singular_values.max(initial=0.0)).sum())
    if rank == count or not rank:
        return 1.0
    try:
        solution, residual = nnls(right_vectors[:rank], right_vectors[:rank] @ norms, maxiter=30 * count)
    except RuntimeError:
        return 1.0
    return 1.0 if residual > 1e-12 else np.where(solution > 1e-15, solution, 0) / norms

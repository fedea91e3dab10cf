"""A large sparse quadratic program with lower bounds, by conjugate gradients on a changing active set."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.linear_algebra import rank_within_groups


@dataclass(frozen=True)
class ConjugateGradientSettings:
    exchange_period: int = 20
    """Iterations after which the active set is updated, while it is still changing."""
    max_release_count: int = 8
    """After this many updates no bound is released, so that the active set cannot cycle."""
    max_exchange_count: int = 16
    max_iterations: int = 400
    """On one active set."""
    ridge: float = 1e-10
    """Relative to the diagonal of the preconditioner's blocks."""


SETTINGS = ConjugateGradientSettings()


class SparseQuadraticProgram:
    """Minimize gradient·x + ½ |factorᵀ x|² + ½ xᵀ penalty x over x >= lower, with equalities · x = 0.

    `blocks` (n,) labels the unknowns that are strongly coupled. The preconditioner inverts the Hessian on each block,
    and the penalty must be zero across blocks. Each solve starts from the last one's solution.
    """

    def __init__(self, factor: sp.csr_array, gradient: Array, equalities: Array, lower: Array, blocks: Indices) -> None:
        self._factor = factor
        self._transposed_factor = sp.csr_array(factor.T)
        self._gradient = gradient
        self._equalities = equalities
        self._lower = lower
        self._blocks = blocks
        self._slots = rank_within_groups(blocks)
        self._block_width = int(self._slots.max()) + 1
        self._block_gram = self._compute_block_gram()
        self._x = np.zeros(len(gradient))
        self._is_at_bound = (lower == 0) & (gradient >= 0)

    def solve(self, penalty: sp.coo_array, fixed: Array, tolerance: float) -> Array | None:
        """An x that lowers the objective, or None. It equals `fixed` (n,) where that is not NaN.

        `tolerance` is the preconditioned residual to aim at, relative to its value at zero.
        """
        penalty_blocks = self._gather_blocks(penalty)
        penalty_rows = penalty.tocsr()
        multiply = lambda x: self._factor @ (self._transposed_factor @ x) + penalty_rows @ x
        is_fixed = ~np.isnan(fixed)
        x = np.where(is_fixed, fixed, self._x)
        has_changed = True
        for exchange_count in range(SETTINGS.max_exchange_count):
            x[self._is_at_bound] = self._lower[self._is_at_bound]
            try:
                if has_changed:
                    projector = self._build_projector(penalty_blocks, ~(is_fixed | self._is_at_bound))
            except np.linalg.LinAlgError:
                return None
            iteration_count = SETTINGS.exchange_period if has_changed else SETTINGS.max_iterations
            x, reduced_costs, is_converged = self._minimize_on_face(multiply, projector, x, tolerance, iteration_count)
            is_infeasible = x < self._lower
            if exchange_count < SETTINGS.max_release_count:
                is_infeasible |= self._is_at_bound & (reduced_costs < 0)
            if not is_infeasible.any() and (is_converged or not has_changed):
                break
            has_changed = bool(is_infeasible.any())
            self._is_at_bound = self._is_at_bound ^ is_infeasible
        self._x = x = np.maximum(x, self._lower)
        return x if x @ (self._gradient + multiply(x) / 2) <= 0 else None

    def _minimize_on_face(
        self, multiply: Callable[[Array], Array], projector: _Projector, x: Array, tolerance: float, max_count: int
    ) -> tuple[Array, Array, bool]:
        """Projected conjugate gradients from `x`: the result, its reduced costs, and whether it met `tolerance`."""
        x = projector.restore_equalities(x)
        target = tolerance**2 * np.dot(*projector.precondition(self._gradient))
        residual, preconditioned = projector.precondition(self._gradient + multiply(x))
        direction = preconditioned
        norm = residual @ preconditioned
        for _ in range(max_count):
            if not norm > target or not (curvature := direction @ (product := multiply(direction))) > 0:
                break
            x -= norm / curvature * direction
            residual, preconditioned = projector.precondition(residual - norm / curvature * product)
            last_norm = norm
            norm = residual @ preconditioned
            direction = preconditioned + norm / last_norm * direction
        return x, residual, norm <= target

    def _compute_block_gram(self) -> Array:
        """The diagonal blocks of factor · factorᵀ. With separate columns for each block, the others are zero."""
        factor = self._factor
        columns = factor.indices + self._blocks.repeat(np.diff(factor.indptr)) * factor.shape[1]
        shape = (factor.shape[0], (int(self._blocks.max()) + 1) * factor.shape[1])
        separated = sp.csr_array((factor.data, columns, factor.indptr), shape)
        return self._gather_blocks((separated @ separated.T).tocoo())

    def _gather_blocks(self, matrix: sp.coo_array) -> Array:
        blocks = np.zeros((self._blocks.max() + 1, self._block_width, self._block_width))
        blocks[self._blocks[matrix.row], self._slots[matrix.row], self._slots[matrix.col]] = matrix.data
        return blocks

    def _build_projector(self, penalty_blocks: Array, is_free: Array) -> _Projector:
        width = self._block_width
        indices = np.full((len(penalty_blocks), width), -1)
        indices[self._blocks[is_free], self._slots[is_free]] = np.flatnonzero(is_free)
        is_free_pair = (indices >= 0)[:, :, None] & (indices >= 0)[:, None]
        matrices = np.where(is_free_pair, self._block_gram + penalty_blocks, np.eye(width))
        inverses = np.linalg.inv(matrices * (1 + SETTINGS.ridge * np.eye(width)))
        block, i, j = is_free_pair.nonzero()
        inverse = sp.csr_array((inverses[is_free_pair], (indices[block, i], indices[block, j])), (len(is_free),) * 2)
        return _Projector(inverse, self._equalities)


class _Projector:
    """The preconditioner `inverse`, restricted to the directions that keep `equalities` · x."""

    def __init__(self, inverse: sp.csr_array, equalities: Array) -> None:
        self._inverse = inverse
        self._equalities = equalities
        images = (inverse @ equalities.T).T
        self._dual_basis = np.linalg.solve(images @ equalities.T, images)

    def restore_equalities(self, x: Array) -> Array:
        return x - (self._equalities @ x) @ self._dual_basis

    def precondition(self, gradient: Array) -> tuple[Array, Array]:
        """`gradient` less the equalities' multipliers, and the preconditioner's product with that."""
        reduced = gradient - (self._dual_basis @ gradient) @ self._equalities
        return reduced, self._inverse @ reduced

"""The certificate on stencils of a separable likelihood, from the columns at their centres and the features alone.

A row's logarithm changes by a linear function u of the features' changes. On a stencil u is tiny, so exp(u) − 1 is
u + u²/2 to within the truncation error of the finite differences.
"""

import numpy as np

from measurecvx.arrays import EPSILON, Array, iterate_slices
from measurecvx.graph.separation import Separation
from measurecvx.solver.block import Block
from measurecvx.solver.pricing.settings import SEPARABLE_STENCILS


def may_be_separable(block: Block, point_count: int) -> bool:
    """Whether stencils of `point_count` points in all would be cheaper through the features."""
    family = block.family
    if point_count * block.size < SEPARABLE_STENCILS.min_entry_count:
        return False
    is_plain = len(family) == 1 and family.signs is None and family.cost is None
    return is_plain and any(_get_separation(block, index) for index in range(len(block.parts)))


def compute_separable_changes(block: Block, points: Array, columns: Array, w: Array, tolerance: float) -> Array | None:
    """The changes (n, s − 1) of ⟨w, F⟩ on stencils `points` (n, s, dim), whose first points have these `columns`.

    Return None if the stencils are too wide, or if the features cancel so much that rounding approaches `tolerance`.
    """
    count, stencil_size, dim = points.shape
    changes = np.zeros((count, stencil_size - 1))
    for index, rows in enumerate(block.part_slices):
        if (separation := _get_separation(block, index)) is None:
            values = block.evaluate_part(index, points[:, 1:].reshape(-1, dim)) @ w[rows]
            changes += values.reshape(count, -1) - (columns[:, rows] @ w[rows])[:, None]
            continue
        features = separation.features.evaluate(points.reshape(-1, dim))[0].reshape(count, stencil_size, -1)
        steps = features[:, 1:] - features[:, :1]
        terms = columns[:, rows] * w[rows]
        gradients = terms @ separation.coefficients.T
        rounding_errors = EPSILON * np.vecdot(np.abs(features[:, 0]), np.abs(gradients))
        if not (rounding_errors <= SEPARABLE_STENCILS.max_rounding_fraction * tolerance).all():
            return None
        changes += np.matvec(steps, gradients)
        for batch in iterate_slices(count, SEPARABLE_STENCILS.batch_entry_count // (stencil_size * terms.shape[1])):
            squares = steps[batch].reshape(-1, steps.shape[2]) @ separation.coefficients
            squares = np.square(squares, out=squares).reshape(-1, stencil_size - 1, terms.shape[1])
            magnitudes = np.abs(terms[batch])
            max_sums = SEPARABLE_STENCILS.max_log_step**2 * magnitudes.sum(axis=1, keepdims=True)
            if not (np.matvec(squares, magnitudes) <= max_sums).all():
                return None
            changes[batch] += np.matvec(squares, terms[batch]) / 2
    return changes


def _get_separation(block: Block, index: int) -> Separation | None:
    """That of a long, smooth log kernel. At a jump, a row that has underflowed could become the largest."""
    part = block.parts[index]
    is_long = part.log and part.kernel.size >= SEPARABLE_STENCILS.min_row_count
    return part.kernel.separation if is_long and index not in block.scan.partition.nonsmooth_parts else None

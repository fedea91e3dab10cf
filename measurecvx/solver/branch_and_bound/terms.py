"""The terms of the function that a proof bounds, at points and over boxes."""

from collections.abc import Sequence

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.graph.enclosure import intervals
from measurecvx.graph.enclosure.enclosure import Boxes, Enclosure
from measurecvx.graph.enclosure.rules import tighten_enclosure
from measurecvx.graph.enclosure.taylor_model import TaylorModel
from measurecvx.kernels import Kernel
from measurecvx.solver.branch_and_bound.polynomials import Basis

type Term = tuple[Kernel, Array, Array | None]
"""(F, w, shift) stands for w @ F(β), or for w @ exp(F(β) − shift) if there is a shift."""


def evaluate_terms(terms: Sequence[Term], points: Array) -> Array:
    """The sum (n,) of `terms` at `points` (n, dim)."""
    total = np.zeros(len(points))
    for kernel, w, shift in terms:
        for batch in iterate_slices(len(points), BATCH_ENTRY_COUNT // kernel.size):
            rows = kernel.evaluate(points[batch])
            rows = rows if shift is None else np.exp(rows - np.where(w != 0, shift, np.inf))
            total[batch] += rows @ w
    return total


def restrict_enclosure(
    value: Enclosure, parents: Boxes, parent_indices: Indices, boxes: Boxes, basis: Basis
) -> Enclosure:
    """An enclosure over `parents`, as one over `boxes`. Box i lies within parent `parent_indices[i]`."""
    radius = np.maximum(parents.radius[parent_indices][:, boxes.axes], np.finfo(float).tiny)
    offsets = (boxes.centre - parents.centre[parent_indices])[:, boxes.axes] / radius
    scales = boxes.radius[:, boxes.axes] / radius
    rows = basis.stack_coefficients(value.model, (len(parents.lower), value.size))
    stack = np.moveaxis(rows[parent_indices] @ basis.build_substitutions(offsets, scales), 2, 0).copy()

    def select_parents(array: Array) -> Array:
        return array if len(array) == 1 else array[parent_indices]

    growth = np.maximum(np.abs(offsets) + scales, 1).max(axis=1, keepdims=True) ** basis.order
    model = TaylorModel(
        stack[0],
        select_parents(value.model.error),
        select_parents(value.model.size) * growth,
        basis.support,
        stack[1:],
        {variable: select_parents(score) for variable, score in value.model.branching_scores.items()},
    )
    model = model.add_rounding_error(len(basis.monomials) + 2 * basis.order + 2 * basis.d)
    return Enclosure(model, (select_parents(value.bounds[0]), select_parents(value.bounds[1])), boxes)


def enclose_term(value: Enclosure, w: Array, shift: Array | None, boxes: Boxes) -> tuple[Enclosure, Array]:
    """A term, given its kernel's enclosure `value`, and an estimate of the error that a log kernel's own adds to it.

    The rows are summed coefficient by coefficient, so that their cancellation is kept.
    """
    if not w.all():
        value = value[w != 0]
        shift = None if shift is None else shift[w != 0]
        w = w[w != 0]
    value = Enclosure(value.model, value.bounds, boxes)
    magnitude = np.abs(w)
    kernel_error = np.zeros(1)
    if shift is not None:
        log_error = value.model.error
        value = Enclosure.apply(np.exp, value - shift)
        kernel_error = (value.bounds[1] * np.fmin(log_error, 1)) @ magnitude
    elif not (2 * value.model.error <= value.bounds[1] - value.bounds[0]).all():
        value = tighten_enclosure(value.model, value.bounds, value)
    model = value.model.map_linearly(
        lambda array: value.broadcast_array(array) @ w, lambda array: value.broadcast_array(array) @ magnitude
    )
    row_maxima = np.where(w > 0, value.bounds[1], value.bounds[0]) * w
    _, upper = intervals.apply_linear((row_maxima[:, :1], row_maxima), lambda array: array.sum(axis=1), len(w), None)
    bounds = (np.full(1, -np.inf), upper + len(w) * intervals.UNDERFLOW)
    return Enclosure(model.add_rounding_error(len(w)), bounds, boxes), kernel_error

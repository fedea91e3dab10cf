"""Enclosing w @ exp(F − shift), for a log kernel F whose rows are linear combinations of a few features.

Only the features go through the graph's enclosure rules. One matrix product then gives the Taylor models of all the
rows, and their exponentials are expanded for a few neighbouring boxes at a time, in the rows that matter there.
"""

import numpy as np

from measurecvx.arrays import EPSILON, Array, Indices, iterate_slices
from measurecvx.graph.enclosure.enclosure import Enclosure, get_boxes
from measurecvx.graph.enclosure.interpreter import GraphEncloser
from measurecvx.graph.enclosure.intervals import ELEMENTARY
from measurecvx.graph.enclosure.taylor_model import (
    MAX_SLOPE_FRACTION,
    TaylorModel,
    bound_exponential_tail,
    count_exponential_roundings,
)
from measurecvx.graph.separation import Separation
from measurecvx.kernels import check_deadline
from measurecvx.solver.branch_and_bound.cache import RowModels, RowTable
from measurecvx.solver.branch_and_bound.exponential import BufferPool, ExponentialPlan, get_exponential_plan
from measurecvx.solver.branch_and_bound.polynomials import Basis
from measurecvx.solver.branch_and_bound.settings import SEPARABLE

# Covers every underflow in one row. A row whose value at the centre is below _MIN_EXPANDED_VALUE is not expanded.
_UNDERFLOW = 1e-300
_MIN_EXPANDED_VALUE = 1e-150


class SeparableTerm:
    """The term `w` @ exp(F − `shift`) of a log kernel F with a `separation`, on the monomials of `basis`.

    The rows' models are looked up in `table`, and added to it.
    """

    def __init__(
        self,
        separation: Separation,
        w: Array,
        shift: Array,
        basis: Basis,
        table: RowTable | None = None,
    ) -> None:
        rows = slice(None) if w.all() else np.flatnonzero(w)
        self.basis = basis
        self.table = table
        self.w = w[rows]
        shift = shift[rows]
        self.rounding_count = int(4 * ELEMENTARY / EPSILON) + len(self.w) + 2
        self.rounding_count += count_exponential_roundings(len(basis.monomials), basis.order)
        if table is not None:
            self.w, shift, rounding_count = table.start_proof(self.w, shift)
            self.rounding_count += rounding_count
        self.absolute_w = np.abs(self.w)
        self.log_weights = np.log(self.absolute_w)
        self.buffers = BufferPool()
        self.encloser = GraphEncloser(separation.features)
        self.data = np.array([separation.coefficients[:, rows], separation.magnitudes[:, rows]])
        """(2, features, rows) the coefficients of the features, and bounds on their magnitudes."""
        self.data[:, 0] += [-shift, np.abs(shift)]
        # The coefficients, the shift, the plan's factors, the product with the features, and the sum for `upper`.
        self.relative_rounding = (separation.rounding_count + len(separation.coefficients) + 7) * EPSILON

    def enclose(self, point: Enclosure, tolerances: Array) -> tuple[Enclosure, Array]:
        """Enclose the term over the boxes of `point`, leaving out rows that add up to about `tolerances` (n,).

        Also estimate the part (n,) of its error that is rounding.
        """
        basis = self.basis
        boxes = get_boxes([point])
        sums = np.zeros((len(basis.monomials) + 4 + basis.d, len(boxes.lower)))
        corners = np.hstack([boxes.lower, boxes.upper])
        missing = np.arange(len(corners)) if self.table is None else self.table.look_up_sums(corners, sums)
        if len(missing):
            missing = missing[_order_spatially(boxes.centre[missing][:, boxes.axes])]
            self._enclose_rows(point, missing, corners, sums, tolerances[missing])

        coefficients = sums[: len(basis.monomials)] / basis.divisors[:, None]
        error, skipped, size, rounding_error, *scores = sums[len(basis.monomials) :]
        error = error + skipped
        model = TaylorModel(
            coefficients[0], error, size + error, basis.support, coefficients[1:], dict(enumerate(scores))
        ).add_rounding_error(self.rounding_count, _UNDERFLOW * (self.absolute_w.sum() + len(self.w)))
        return Enclosure(model, (np.full(1, -np.inf), np.full(1, np.inf)), boxes), rounding_error

    def _enclose_rows(self, point: Enclosure, indices: Indices, corners: Array, sums: Array, tolerances: Array) -> None:
        """Fill the columns `indices` of `sums`, taking the boxes in that order, with their `tolerances`."""
        basis = self.basis
        features = self.encloser.enclose(point).model
        plan = get_exponential_plan(basis, features.support)
        shape = (len(corners), self.data.shape[1])
        polynomials = np.moveaxis(basis.stack_coefficients(features, shape), 2, 0)[np.ix_(plan.indices, indices)]
        rounding = np.broadcast_to(self.relative_rounding * features.size, shape)[indices]
        errors = (np.broadcast_to(features.error, shape)[indices] + rounding) * (1 + self.relative_rounding)
        remainders = np.abs(polynomials[1 + basis.d :]).sum(axis=0) + errors
        polynomials = polynomials * plan.factors[:, None, None]

        pair_count = SEPARABLE.block_pair_counts[basis.d - 1]
        row_count = len(self.w)
        start = 0
        while start < len(indices):
            group = slice(start, start + max(pair_count // max(row_count, len(self.w) // 8, 1), 1))
            start = group.stop
            group_polynomials = np.ascontiguousarray(polynomials[:, group])
            rows, skipped = self._select_rows(group_polynomials, remainders[group], tolerances[group])
            row_count = len(rows)
            row_entries = (len(basis.monomials) + 1) * len(skipped)
            memory = None if self.table is None else self.table.allocate_memory(row_entries * row_count)
            models = RowModels(self.w, np.zeros((len(sums) - len(basis.monomials) - 1, len(skipped))))
            models.bounds[0] = skipped
            for part in iterate_slices(row_count, 2 * pair_count // len(skipped)):
                check_deadline()
                stack_shape = (len(basis.monomials) + 1, len(skipped), len(rows[part]))
                if memory is None:
                    stack = self.buffers.get_buffer("stack", stack_shape)
                else:
                    stack = memory[row_entries * part.start : row_entries * part.stop].reshape(stack_shape)
                bounds = self._expand_rows(plan, group_polynomials, errors[group], rounding[group], rows[part], stack)
                models.bounds[1:] += bounds
                sums[: len(stack), indices[group]] += RowModels.sum_stack(stack, self.w[rows[part]])
                models.stacks.append((rows[part], stack))
            sums[-len(models.bounds) :, indices[group]] = models.bounds
            if memory is not None and self.table is not None:
                self.table.add_models(corners[indices[group]], models)

    def _select_rows(self, polynomials: Array, remainders: Array, tolerances: Array) -> tuple[Indices, Array]:
        """The rows that matter on some of n boxes, and a bound (n,) on the sum of the others.

        `remainders` (n, features) bound the features' distances from the linear parts of their `polynomials`.
        """
        coefficients, magnitudes = self.data
        linear = polynomials[: 1 + self.basis.d].reshape(-1, len(coefficients)) @ coefficients
        logs, *slopes = linear.reshape(1 + self.basis.d, len(remainders), -1)
        logs += self.log_weights
        levels = np.fmax(logs.max(axis=1) + np.log(SEPARABLE.negligible_fraction), np.log(tolerances / len(self.w)))
        deviations = remainders @ magnitudes
        for slope in slopes:
            deviations += np.abs(slope, out=slope)
        deviations *= 1 + (len(polynomials) + len(coefficients) + 4) * EPSILON
        logs += deviations
        rows = np.flatnonzero(~(logs < levels[:, None]).all(axis=0))
        # The factor covers the rounding of these logarithms.
        return rows, 2 * (len(self.w) - len(rows)) * np.exp(levels)

    def _expand_rows(
        self, plan: ExponentialPlan, polynomials: Array, errors: Array, rounding: Array, rows: Indices, stack: Array
    ) -> Array:
        """Fill `stack` with the models of `rows` on n boxes, given the features' `polynomials` (terms, n, features).

        Return the weighted sums (2 + d, n) of their sizes, rounding errors and branching scores.
        """
        order = self.basis.order
        term_count, box_count, feature_count = polynomials.shape
        shape = (box_count, len(rows))
        coefficients, magnitudes = self.data if len(rows) == len(self.w) else self.data.take(rows, axis=2)
        logs = self.buffers.get_buffer("logs", (term_count, *shape))
        np.matmul(polynomials.reshape(-1, feature_count), coefficients, out=logs.reshape(-1, len(rows)))
        variation, slope, *_ = totals = self._sum_magnitudes(plan.slope_matrix, logs[1:], "slopes")
        log_error = errors @ magnitudes
        upper = np.exp(logs[0] + (variation + log_error) * (1 + (term_count + 6) * EPSILON))
        centre = np.exp(logs[0])
        is_expanded = (slope + log_error <= MAX_SLOPE_FRACTION * (order + 1)) & (centre > _MIN_EXPANDED_VALUE)
        is_expanded &= log_error < 0.5

        np.multiply(centre, is_expanded, out=stack[0])
        plan.expand_exponential(logs, stack, self.buffers)
        tail_norms = self._sum_magnitudes(plan.tail_matrix, stack[plan.tail_start : -1], "tails")
        error = stack[-1]
        np.add(bound_exponential_tail(totals[2 : 2 + plan.degree], slope, tail_norms, order), upper * log_error, error)
        if not is_expanded.all():  # any other row is enclosed by the interval from 0 to `upper`
            np.copyto(error, upper / 2, where=~is_expanded)
            np.copyto(stack[0], error, where=~is_expanded)

        weights = self.absolute_w[rows]
        upper *= weights
        rounding_error = np.vecdot(upper @ magnitudes.T, rounding)
        if self.basis.d == 1:
            return np.array([upper.sum(axis=1), rounding_error, np.ones(box_count)])
        scores = np.vecdot(totals[2 + plan.degree :], error * weights / (slope + _UNDERFLOW))
        return np.array([upper.sum(axis=1), rounding_error, *scores])

    def _sum_magnitudes(self, matrix: Array, stack: Array, name: str) -> Array:
        """The product of `matrix` with the first axis of the absolute values of `stack`, in the buffer `name`."""
        magnitudes = np.abs(stack, out=self.buffers.get_buffer("scratch", stack.shape))
        totals = self.buffers.get_buffer(name, (len(matrix), *stack.shape[1:]))
        np.matmul(matrix, magnitudes.reshape(len(stack), -1), out=totals.reshape(len(matrix), -1))
        return totals


def count_operations(separation: Separation, row_count: int) -> float:
    """The cost of one box with `row_count` rows, in operations of a kernel."""
    return sum(separation.features.sizes) + SEPARABLE.operations_per_row * row_count


def _order_spatially(centres: Array) -> Indices:
    """The order of `centres` (n, d) along a Z-order curve through their ranks, on which neighbours stay together."""
    if centres.shape[1] == 1:
        return np.argsort(centres[:, 0])
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in centres.T])
    levels = (ranks << 8) // (ranks.max(axis=0) + 1)
    bits = (levels.T >> np.arange(8)[:, None, None]) & 1
    return np.lexsort(bits.reshape(-1, len(centres)))

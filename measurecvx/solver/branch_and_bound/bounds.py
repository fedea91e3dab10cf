"""Upper bounds over boxes on a sum of terms."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from measurecvx.arrays import EPSILON, Array, Indices, iterate_slices
from measurecvx.domains import Domain, Polytope
from measurecvx.graph.enclosure.enclosure import Boxes, Enclosure, get_boxes
from measurecvx.graph.separation import Separation
from measurecvx.kernels import check_deadline
from measurecvx.kernels.base import make_proof_error
from measurecvx.solver.branch_and_bound.budget import get_taylor_order
from measurecvx.solver.branch_and_bound.cache import ProofCache
from measurecvx.solver.branch_and_bound.cover import Cover
from measurecvx.solver.branch_and_bound.polynomials import bound_polynomials, get_basis, subtract_multiples
from measurecvx.solver.branch_and_bound.separable import SeparableTerm, count_operations
from measurecvx.solver.branch_and_bound.settings import BOUNDS, BUDGET, SEPARABLE
from measurecvx.solver.branch_and_bound.terms import Term, enclose_term, evaluate_terms, restrict_enclosure


@dataclass(frozen=True)
class BoxBounds:
    """The result of bounding n boxes in d variables."""

    upper: Array
    """(n,) proved bounds."""
    centre_values: Array
    """(n,) the constant terms of the Taylor polynomials."""
    size: Array
    """(n,) a bound on the sum of the terms' magnitudes."""
    maximizers: Array
    """(n, dim) approximate maximizers of the Taylor polynomials."""
    error: Array
    """(n,) the remainder of each Taylor model."""
    parent_error: Array
    """(n,) the part of `error` that comes from enclosing kernels over parent boxes."""
    rounding_error: Array
    """(n,) an estimate of the part of `error` that no splitting removes."""
    branching_scores: Array
    """(n, d) the fraction of `error` due to each axis."""
    breakpoints: Array
    """(n, d, 2) the ends of slabs that contain a jump or a kink, or NaN."""

    def __getitem__(self, index: Array) -> BoxBounds:
        return BoxBounds(*(getattr(self, field.name)[index] for field in fields(self)))


class BoxBounder:
    """Encloses the terms over boxes, a batch at a time, and bounds their sum on each."""

    def __init__(self, domain: Domain, cover: Cover, terms: Sequence[Term], cache: ProofCache) -> None:
        np.empty(BOUNDS.heap_entries)  # freed at once: see that setting
        self.domain = domain
        self.cover = cover
        self.terms = terms
        variable_count = len(cover.axes)
        separations = {
            index: kernel.separation
            for index, (kernel, _, shift) in enumerate(terms if variable_count <= len(SEPARABLE.orders) else ())
            if shift is not None and kernel.is_enclosable and kernel.separation is not None
        }
        separable_cost = sum(count_operations(separations[index], len(terms[index][1])) for index in separations)
        other_cost = sum(term[0].operation_count for index, term in enumerate(terms) if index not in separations)
        self.graph_basis = get_basis(variable_count, get_taylor_order(variable_count))
        self.basis = (
            get_basis(variable_count, SEPARABLE.orders[variable_count - 1]) if separations else self.graph_basis
        )
        """That of the sum. The exponentials of separable rows are expanded to a higher order than the graphs."""
        self._separable_terms = self._build_separable_terms(separations, cache)

        separable_cost *= len(self.basis.monomials) / len(self.graph_basis.monomials)
        graph_cost = sum(kernel.operation_count for kernel, _, _ in terms)
        self.box_cost = min((BUDGET.box_overhead + separable_cost + other_cost) / (BUDGET.box_overhead + graph_cost), 1)
        """The usual cost of one box, as a fraction of that of enclosing every kernel by its graph."""
        self.total_cost = 0.0
        """Of the boxes so far, in the same unit."""

        widths = [max(kernel.size, *(kernel.graph.sizes if kernel.graph else (1,))) for kernel, _, _ in terms]
        self._parent_terms = {
            index
            for index, (kernel, _, shift) in enumerate(terms)
            if shift is not None and widths[index] >= BOUNDS.parent_enclosure_ratio * max(kernel.size, domain.dim)
        }
        inequality_count = sum(len(factor.b) for factor in domain.factors if isinstance(factor, Polytope))
        self.width = max(inequality_count, *widths)
        """The largest number of entries that an intermediate result has for one box."""
        self._max_entries = min(BOUNDS.max_array_entries, BOUNDS.max_model_entries // len(self.graph_basis.monomials))
        self._child_batch_size = max(self._max_entries // max(inequality_count, *(len(w) for _, w, _ in terms)), 1)
        for index, separation in separations.items():
            widths[index] = max(separation.features.sizes)
        self._separated_batch_size = max(self._max_entries // max(inequality_count, *widths), 1)

    def _build_separable_terms(self, separations: dict[int, Separation], cache: ProofCache) -> dict[int, SeparableTerm]:
        arguments: dict[int, tuple[Separation, Array, Any]] = {
            index: (separation, *self.terms[index][1:]) for index, separation in separations.items()
        }
        # A table does not record breakpoints, as enclosing the features does.
        switching = {index: self.terms[index][0].switching for index in separations if cache.uses_tables}
        smooth = [index for index, functions in switching.items() if functions is not None and not functions.count]
        tables = dict(zip(smooth, cache.get_tables([arguments[index] for index in smooth], self.basis.order)))
        return {index: SeparableTerm(*arguments[index], self.basis, tables.get(index)) for index in separations}

    @property
    def has_separable_terms(self) -> bool:
        return bool(self._separable_terms)

    @property
    def batch_size(self) -> int:
        """The number of boxes to enclose at once."""
        return max(self._max_entries // self.width, 1)

    def verify_enclosures(self, lower: Array, upper: Array, result: BoxBounds) -> None:
        """Raise ValueError unless the terms' values lie in the models of `result`, at the centres of a few boxes."""
        step = max(len(lower) // BOUNDS.checked_box_count, 1)
        indices = np.arange(step // 2, len(lower), step)
        centres = self.cover.complete_points(lower[indices] / 2 + upper[indices] / 2)
        if self.cover.equalities or not (is_inside := self.domain.contains(centres)).any():
            return
        indices = indices[is_inside]
        differences = np.abs(evaluate_terms(self.terms, centres[is_inside]) - result.centre_values[indices])
        if (differences > result.error[indices] + BOUNDS.agreement_tolerance * result.size[indices]).any():
            raise make_proof_error("something that behaves differently on a box of points than on one point")

    def estimate_rounding_error(self, points: Array) -> float:
        """The largest rounding error of the sum's enclosure at one of `points` (n, dim)."""
        errors = self._enclose_groups(points, points, np.stack([points, points], axis=1))[1]
        return float(errors.max(where=np.isfinite(errors), initial=0.0))

    def bound_boxes(self, lower: Array, upper: Array, parents: Array, slacks: Array, threshold: float) -> BoxBounds:
        """Bounds over the boxes with corners (n, dim), only as tight as comparing them with `threshold` requires.

        A log kernel's model is accurate over a far wider box than its exponential's is. So an expensive one is enclosed
        over `parents`, the corners (n, 2, dim) of boxes that contain these, and boxes with one parent share that work.
        `slacks` (n,) estimate how far each box stays below `threshold`, which decides what rows are negligible on it.
        """
        enclosed = self._enclose_boxes(lower, upper, parents, slacks, threshold)
        rows, error, size, interval_bounds, parent_error, scores, slabs, oblique_counts, constraints = enclosed
        bounds, t = self._bound_models(rows, error, interval_bounds, constraints, threshold)
        is_split = (bounds > threshold) & (oblique_counts > 0) & (oblique_counts <= BOUNDS.max_oblique_count)
        split = np.flatnonzero(is_split)
        self.total_cost += 2 * len(split)
        for batch in iterate_slices(len(split), self.batch_size // 2):
            indices = split[batch]
            case_bounds = self._bound_cases(lower[indices], upper[indices], parents[indices], threshold)
            bounds[indices] = np.minimum(bounds[indices], case_bounds)

        axes = self.cover.axes
        centre = lower / 2 + upper / 2
        radius = (upper / 2 - lower / 2)[:, axes]
        slabs = centre[:, axes, None] + radius[..., None] * slabs
        centre[:, axes] += radius * t
        maximizers = self.cover.complete_points(np.clip(centre, lower, upper))
        scores = np.fmax(scores / scores.sum(axis=1, keepdims=True), 0.0)  # NaN counts as 0
        # While the polynomial's own terms make up its size, its rounding error also shrinks with the box.
        operations = sum(kernel.size for kernel, _, _ in self.terms) + self.basis.order * len(self.basis.monomials)
        is_size_fixed = (error < np.inf) & (size > 2 * np.abs(rows[:, 1:]).sum(axis=1) * self.basis.order)
        rounding_error = np.where(is_size_fixed, EPSILON * operations * size, 0.0)
        return BoxBounds(bounds, rows[:, 0], size, maximizers, error, parent_error, rounding_error, scores, slabs)

    def _enclose_boxes(
        self, lower: Array, upper: Array, parents: Array, slacks: Array, threshold: float
    ) -> list[Array]:
        """Enclose the boxes with the separable terms, and by the graphs wherever that is too inaccurate."""
        self.total_cost += self.box_cost * len(lower)
        if not self._separable_terms:
            return self._enclose_groups(lower, upper, parents)
        batches = iterate_slices(len(lower), self._separated_batch_size)
        results = [self._enclose_batch(lower[part], upper[part], parents[part], slacks[part]) for part in batches]
        enclosed = list(results[0]) if len(results) == 1 else [np.concatenate(arrays) for arrays in zip(*results)]
        rows, error, _, _, rounding_error = enclosed[:5]
        max_rounding_error = SEPARABLE.max_rounding_fraction * np.maximum(threshold - rows[:, 0], error)
        is_accurate = np.isfinite(error) & (rounding_error < max_rounding_error)
        enclosed[4] = np.full(len(lower), np.inf)  # no parent was used
        if len(indices := np.flatnonzero(~is_accurate)):
            self.total_cost += len(indices)
            for array, values in zip(enclosed, self._enclose_groups(lower[indices], upper[indices], parents[indices])):
                array[indices] = values
        return enclosed

    def _bound_models(
        self, rows: Array, error: Array, interval_bounds: Array, constraints: Array, threshold: float
    ) -> tuple[Array, Array]:
        """Bounds and maximizers of Taylor models. One that is not finite becomes zero with an infinite `error`."""
        is_finite = np.isfinite(rows).all(axis=1) & np.isfinite(error)
        rows[~is_finite] = 0.0
        error[~is_finite] = np.inf
        bounds, t = bound_polynomials(self.basis, rows, constraints if constraints.size else None, threshold - error)
        return np.where(bounds == -np.inf, -np.inf, np.fmin(np.nextafter(bounds + error, np.inf), interval_bounds)), t

    def _bound_cases(self, lower: Array, upper: Array, parents: Array, threshold: float) -> Array:
        """For each box, the greater of its bounds on the two sides of an oblique kink or jump."""
        lower, upper, parents = (np.concatenate([array, array]) for array in (lower, upper, parents))
        rows, error, _, interval_bounds, *_, constraints = self._enclose_batch(lower, upper, parents, is_paired=True)
        bounds, _ = self._bound_models(rows, error.copy(), interval_bounds, constraints, threshold)
        return bounds.reshape(2, -1).max(axis=0)

    def _group_boxes(self, parents: Array) -> list[Indices]:
        """Groups of boxes that fit in a batch, with the boxes of one parent together."""
        if not self._parent_terms:
            return np.array_split(np.arange(len(parents)), -(-len(parents) // self.batch_size))
        parent_indices = np.unique(parents, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(parent_indices)
        groups = np.split(order, np.flatnonzero(np.diff(parent_indices[order] // self.batch_size)) + 1)
        return [part for group in groups for part in np.array_split(group, -(-len(group) // self._child_batch_size))]

    def _enclose_groups(self, lower: Array, upper: Array, parents: Array) -> list[Array]:
        if len(lower) <= self.batch_size:
            return list(self._enclose_batch(lower, upper, parents))
        groups = self._group_boxes(parents)
        parts = zip(*(self._enclose_batch(lower[group], upper[group], parents[group]) for group in groups))
        order = np.argsort(np.concatenate(groups))
        return [np.concatenate(part)[order] for part in parts]

    def _enclose_batch(
        self, lower: Array, upper: Array, parents: Array, slacks: Array | None = None, is_paired: bool = False
    ) -> tuple[Array, ...]:
        """With `slacks`, separable terms are used, and the fifth array is their rounding error, not the parents'."""
        check_deadline()
        boxes = Boxes(lower, upper, self.graph_basis.order, self.cover.axes, is_paired)
        count = len(lower)
        point, inequalities = self.cover.enclose_points(boxes)
        separable_terms = {} if slacks is None else self._separable_terms
        enclosures = [
            separable_terms[index].enclose(point, SEPARABLE.negligible_slack_fraction * np.fmax(slacks, 0.0))
            if slacks is not None and index in separable_terms
            else self._enclose_term(index, point, parents)
            for index in range(len(self.terms))
        ]
        sums, kernel_errors = zip(*enclosures)
        total = functools.reduce(Enclosure.__add__, sums)
        model = total.model
        scores = np.zeros((count, self.basis.d))
        for variable, score in model.branching_scores.items():
            scores[:, variable] = score
        constraints = np.empty((count, 0, len(self.basis.monomials)))
        if inequalities is not None:
            constraints = self.basis.stack_coefficients(inequalities.model, (count, inequalities.size))
            constraints[..., 0] -= inequalities.model.error
            # Where a model says nothing, as beside a square root's zero, the interval may still exclude the box.
            is_excluded = inequalities.broadcast_array(inequalities.bounds[0]) > 0
            is_constant = is_excluded | ~np.isfinite(constraints).all(axis=2)
            constraints[is_constant] = 0.0
            constraints[..., 0] += is_constant * np.where(is_excluded, 1.0, -1.0)
            constraints = _select_deepest_constraints(constraints)
        if is_paired:
            assumption = boxes.case_split.get_constraints()
            case_rows = self.basis.stack_coefficients(assumption, (count,))
            case_rows[:, 0] = np.nextafter(case_rows[:, 0] - assumption.error, -np.inf)
            constraints = np.concatenate([constraints, case_rows[:, None]], axis=1)
        self.width = max(self.width, boxes.max_entry_count)
        inexact_terms = separable_terms or self._parent_terms
        kernel_error = sum(kernel_errors[index] for index in inexact_terms) if inexact_terms else np.inf
        rows = self.basis.stack_coefficients(model, (count,))
        error = model.error
        for equality in self.cover.equalities:
            zero = equality(point).model
            rows, added_error = subtract_multiples(
                self.basis, rows, self.basis.stack_coefficients(zero, (count,)), zero.error
            )
            error = error + added_error
        scalars = (np.full(count, array) for array in (error, model.size, total.bounds[1], kernel_error))
        return rows, *scalars, scores, boxes.breakpoint_slabs, boxes.case_split.oblique_counts, constraints

    def _enclose_term(self, index: int, point: Enclosure, parents: Array) -> tuple[Enclosure, Array]:
        kernel, w, shift = self.terms[index]
        boxes = get_boxes([point])
        if index not in self._parent_terms or ((parents[:, 0] == boxes.lower) & (parents[:, 1] == boxes.upper)).all():
            return enclose_term(kernel.enclose(point), w, shift, boxes)
        corners, parent_indices = np.unique(parents, axis=0, return_inverse=True)
        parent_indices = parent_indices.ravel()
        parent_boxes = Boxes(corners[:, 0], corners[:, 1], boxes.order, boxes.axes)
        value = kernel.enclose(self.cover.enclose_points(parent_boxes)[0])
        return enclose_term(
            restrict_enclosure(value, parent_boxes, parent_indices, boxes, self.graph_basis), w, shift, boxes
        )


def _select_deepest_constraints(constraints: Array) -> Array:
    """For each box, those of its polynomials (n, j, terms) that cut deepest into it. Fewer only relax the bound."""
    if constraints.shape[1] <= BOUNDS.max_constraint_count:
        return constraints
    depths = constraints[..., 0] / (np.abs(constraints[..., 1:]).sum(axis=2) + np.finfo(float).tiny)
    deepest = np.argpartition(-depths, BOUNDS.max_constraint_count)[:, : BOUNDS.max_constraint_count]
    return np.take_along_axis(constraints, deepest[..., None], axis=1)

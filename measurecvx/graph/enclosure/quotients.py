"""Enclosures of a quotient across a removable 0/0 on an interval.

If N and D vanish to order k at x₀, Taylor's theorem gives N / (x − x₀)ᵏ as a weighted mean of N's k-th derivative
between x₀ and x, and likewise for D. So Taylor models of those derivatives give one of the quotient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.domains.base import Domain
from measurecvx.graph.breakpoints import find_breakpoints
from measurecvx.graph.builder import Node, copy_to_builder, evaluate_node, extract_graph
from measurecvx.graph.differentiate import differentiate_nodes
from measurecvx.graph.enclosure import intervals
from measurecvx.graph.enclosure.enclosure import Boxes, Enclosure
from measurecvx.graph.enclosure.settings import ENCLOSURE
from measurecvx.graph.enclosure.taylor_model import TaylorModel
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.graph.switching import find_switching_functions

type Encloser = Callable[[Enclosure], Enclosure]


@dataclass(frozen=True)
class _CommonZeros:
    """A point (size,) at which each entry's numerator and denominator vanish to this `order`, or NaN."""

    order: int
    points: Array
    enclose_derivatives: Encloser
    """Encloses the numerators' derivatives of that order, followed by the denominators'."""


class RemovableQuotients:
    """Tightens the enclosures of the quotients in a `graph` on the interval `domain`."""

    def __init__(self, graph: Graph, domain: Domain, make_encloser: Callable[[Graph], Encloser]) -> None:
        self._graph = graph
        self._domain = domain
        self._make_encloser = make_encloser
        functions = [getattr(step.operation, "function", None) for step in graph.steps]
        self._indices = {
            index
            for index, (function, step) in enumerate(zip(functions, graph.steps))
            if function is np.divide or (function is np.multiply and np.divide in [functions[i] for i in step.inputs])
        }
        self._zeros: dict[int, list[_CommonZeros]] = {}

    def tighten_step(self, index: int, value: Enclosure, point: Enclosure) -> Enclosure:
        """`value`, the enclosure of step `index`, improved on the boxes of `point` that are near a common zero."""
        if index not in self._indices or point.boxes is None or value.boxes is None:
            return value
        if index not in self._zeros:
            if np.isfinite(value.model.error).all():
                return value
            self._zeros[index] = self._find_zeros(index)
        for zeros in self._zeros[index]:
            value = _tighten_quotient(value, point.boxes, zeros)
        return value

    def _find_zeros(self, index: int) -> list[_CommonZeros]:
        node = copy_to_builder(Graph(self._graph.steps[: index + 1], (index,)))[0]
        if node.function is np.divide:
            numerator, denominator = node.inputs
        else:
            quotient, factor = node.inputs if node.inputs[0].function is np.divide else node.inputs[::-1]
            numerator = quotient.inputs[0] * factor
            denominator = quotient.inputs[1]
        pair = node.builder.concatenate([part.broadcast_to(node.shape) for part in (numerator, denominator)])
        switching = find_switching_functions(extract_graph([pair]), self._domain)
        if denominator.value is not None or switching is None or switching.count:
            return []
        try:
            derivatives = [pair]
            for _ in range(ENCLOSURE.max_zero_order):
                derivatives += differentiate_nodes(derivatives[-1:], 0)
            points, orders = self._locate_zeros(derivatives)
            return [
                _CommonZeros(
                    order, np.where(orders == order, points, np.nan), self._make_encloser(extract_graph([derivative]))
                )
                for order, derivative in enumerate(derivatives)
                if order and (orders == order).any()
            ]
        except UnsupportedOperationError:
            return []

    def _locate_zeros(self, derivatives: list[Node]) -> tuple[Array, Array]:
        """For each entry, a float at which the numerator and the denominator are both zero, and its order or 0."""
        size = derivatives[0].size // 2
        entries = np.arange(size)
        ends = np.r_[self._domain.lower, self._domain.upper]
        ends = ends[np.isfinite(ends)]
        candidates = [(ends.repeat(size), np.tile(entries, len(ends)))]
        flags = np.zeros(2 * size, dtype=bool)
        for node in derivatives[:-1]:
            roots = find_breakpoints(node, size + entries, 0, self._domain, flags, flags, flags)
            candidates += [(roots.below, roots.functions - size), (roots.above, roots.functions - size)]
        x, owners = map(np.concatenate, zip(*candidates))
        distinct, rows = np.unique(x, return_inverse=True)
        is_zero = np.ones(len(x), dtype=bool)
        zero_orders = np.zeros(len(x), dtype=np.intp)
        for node in derivatives[:-1]:
            values = evaluate_node(node, distinct[:, None])
            is_zero &= (values[rows, owners] == 0) & (values[rows, size + owners] == 0)
            zero_orders += is_zero
        points = np.full(size, np.nan)
        orders = np.zeros(size, dtype=np.intp)
        # Underflow also makes a value zero next to a true zero at the origin, so the least magnitude is assigned last.
        indices = np.flatnonzero(zero_orders)
        indices = indices[np.argsort(-np.abs(x[indices]), kind="stable")]
        points[owners[indices]] = x[indices]
        orders[owners[indices]] = zero_orders[indices]
        return points, orders


def _tighten_quotient(value: Enclosure, boxes: Boxes, zeros: _CommonZeros) -> Enclosure:
    # The boxes are doubled, so that they also contain a zero that lies just outside.
    radius = 2 * boxes.radius
    positions = (zeros.points - boxes.centre) / radius
    is_near = np.abs(positions) <= 1 - 4 * EPSILON
    if not is_near.any():
        return value
    model = TaylorModel.from_terms({(): boxes.centre, (0,): radius}, np.zeros((1, 1)), np.abs(boxes.centre) + radius)
    bounds = intervals.round_outward(boxes.centre - radius, boxes.centre + radius)
    derivatives = zeros.enclose_derivatives(Enclosure(model, bounds, Boxes(*bounds, boxes.order)))
    unbounded = (np.full((1, 1), -np.inf), np.full((1, 1), np.inf))
    size = len(zeros.points)
    numerator, denominator = (
        Enclosure(_divide_by_zero_factor(part.model, np.where(is_near, positions, 0.0), zeros.order), unbounded, boxes)
        for part in (derivatives[:size], derivatives[size:])
    )
    quotient = Enclosure.apply(np.divide, numerator, denominator)
    shape = (len(is_near), *value.shape)
    quotient = quotient.map_arrays(lambda array: np.broadcast_to(array, (len(array), size)).reshape(-1, *value.shape))
    is_better = (
        is_near.reshape(shape) & np.isfinite(quotient.model.error) & ~(value.model.error <= quotient.model.error)
    )
    lower, upper = (np.where(is_better, new, old) for new, old in zip(quotient.range, value.bounds))
    return Enclosure(quotient.model.select(is_better, value.model), (lower, upper), boxes)


def _divide_by_zero_factor(derivative: TaylorModel, positions: Array, order: int) -> TaylorModel:
    """A model of f / (x − x₀)ᵏ on a box, from that of f's `derivative` of `order` k on the doubled box.

    x₀ is at `positions` in the doubled box's variable s, which is half the box's own.
    """
    degree = derivative.support.degree
    coefficients = [derivative.terms.get((0,) * j, 0.0) + 0 * positions for j in range(degree + 1)]
    # Integrate k times, and divide k times by s − s₀ with Horner's scheme. The remainders are the Taylor part at s₀.
    integral = [0 * positions] * order + [a / math.perm(j + order, order) for j, a in enumerate(coefficients)]
    for _ in range(order):
        for j in range(len(integral) - 2, 0, -1):
            integral[j] = integral[j] + positions * integral[j + 1]
        integral = integral[1:]
    terms = {(0,) * j: coefficient / 2**j for j, coefficient in enumerate(integral)}
    return TaylorModel.from_terms(terms, derivative.error, derivative.size).add_rounding_error(
        8 * (degree + order) * order
    )

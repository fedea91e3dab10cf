"""Forward-mode derivatives and first-order rounding errors, both as further nodes of the same graph."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from measurecvx.arrays import EPSILON
from measurecvx.graph.builder import Builder, Node, copy_to_builder, extract_graph, list_ancestors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.functions import require_condition
from measurecvx.graph.operations import Concatenate, Linear, Take, UnsupportedOperationError
from measurecvx.graph.partials import get_partials

type Tangent = tuple[float, Node | None] | None
"""A coefficient times a node that broadcasts to the shape of its value. The node may be None for one, and the tangent
None for zero. Keeping the coefficient apart lets a chain of constant factors cost one multiplication."""

# Coefficients within these magnitudes can be multiplied together without overflow or underflow.
_COEFFICIENT_RANGE = (1e-75, 1e75)


def differentiate_nodes(outputs: Sequence[Node], axis: int) -> list[Node]:
    """Add the derivatives of `outputs` along one `axis` of the point.

    At a kink or a jump they are those of one side. A function with no rule raises `UnsupportedOperationError`.
    """
    return _ChainRule(outputs[0].builder).differentiate(outputs, axis)


def build_derivative_graph(graph: Graph, order: int) -> Graph:
    """Build the graph of the first output, its gradient (dim, size) and for `order` 2 its Hessian (dim, dim, size)."""
    value = copy_to_builder(graph)[0]
    builder = value.builder
    rule = _ChainRule(builder)
    gradient = [rule.differentiate([value], axis)[0] for axis in range(graph.dim)]
    outputs = [value, builder.concatenate(gradient)]
    if order == 2:
        lower_triangle = [rule.differentiate(gradient[: axis + 1], axis) for axis in range(graph.dim)]
        pairs = itertools.product(range(graph.dim), repeat=2)
        outputs.append(builder.concatenate([lower_triangle[max(pair)][min(pair)] for pair in pairs]))
    return extract_graph(outputs)


def estimate_rounding_errors(outputs: Sequence[Node]) -> list[Node]:
    """Add a running error bound, to first order, for each of `outputs`. The point and the constants are exact."""
    rule = _ChainRule(outputs[0].builder, is_absolute=True)
    errors: dict[int, Tangent] = {}
    for node in list_ancestors(outputs):
        if node.is_boolean or not node.inputs:
            continue
        input_errors = [errors.get(source.index) for source in node.inputs]
        if isinstance(node.operation, Linear):
            term_count = node.operation.count_terms(node.inputs[0].shape)
            input_errors = [rule.add(input_errors[0], (EPSILON * term_count**0.5, abs(node.inputs[0])))]
        try:
            error = rule.propagate(node, input_errors)
        except UnsupportedOperationError:
            error = None
        is_exact = isinstance(node.operation, Take | Concatenate) or node.function in (np.where, require_condition)
        errors[node.index] = error if is_exact else rule.add(error, (1.0, EPSILON * abs(node)))
    return [rule.expand(node, errors.get(node.index)) for node in outputs]


class _ChainRule:
    """Propagates tangents through the nodes of `builder`, with `is_absolute` by the partials' absolute values."""

    def __init__(self, builder: Builder, is_absolute: bool = False) -> None:
        self._builder = builder
        self._is_absolute = is_absolute
        self._partials: dict[tuple[int, int], Tangent] = {}
        self._tangents_by_axis: dict[int, dict[int, Tangent]] = {}

    def differentiate(self, outputs: Sequence[Node], axis: int) -> list[Node]:
        point = self._builder.point
        if axis not in self._tangents_by_axis:
            direction = self._builder.add_constant(1.0 * (point.list_indices() == axis))
            self._tangents_by_axis[axis] = {point.index: self._split_coefficient(direction)}
        tangents = self._tangents_by_axis[axis]
        for node in list_ancestors(outputs, lambda node: () if node.index in tangents else node.inputs):
            if node.index not in tangents:
                input_tangents = [tangents[source.index] for source in node.inputs]
                tangents[node.index] = None if node.is_boolean else self.propagate(node, input_tangents)
        return [self.expand(node, tangents[node.index]) for node in outputs]

    def propagate(self, node: Node, tangents: list[Tangent]) -> Tangent:
        """Combine the `tangents` of the inputs of `node` into its own."""
        if not any(tangents):
            return None
        operation = node.operation
        if node.function is np.where:
            return 1.0, self._builder.apply(np.where, node.inputs[0], *map(self._convert_to_node, tangents[1:]))
        if node.function is require_condition:
            return tangents[1]
        if node.function is not None:
            terms = [self._multiply(self._get_partial(node, i), item) for i, item in enumerate(tangents) if item]
            return functools.reduce(self.add, terms)
        if type(operation) is Take and (tangent := tangents[0]) and (tangent[1] is None or not tangent[1].shape):
            return tangent
        if not isinstance(operation, Take | Concatenate | Linear):
            raise UnsupportedOperationError(operation.name)
        inputs = [self.expand(source, tangent) for source, tangent in zip(node.inputs, tangents)]
        if self._is_absolute and isinstance(operation, Linear):
            return self._split_coefficient(self._builder.add(operation.absolute, inputs, node.shape))
        return self._split_coefficient(self._builder.reapply(node, inputs))

    def add(self, first: Tangent, second: Tangent) -> Tangent:
        if first is None or second is None:
            return first or second
        if first[1] is None and second[1] is None:
            return self._split_coefficient(self._builder.add_constant(first[0] + second[0]))
        if abs(first[0]) == abs(second[0]):
            function = np.add if first[0] == second[0] else np.subtract
            operands = (1.0 if node is None else node for _, node in (first, second))
            return self._multiply((first[0], None), self._split_coefficient(self._builder.apply(function, *operands)))
        return self._split_coefficient(self._builder.apply(np.add, *map(self._convert_to_node, (first, second))))

    def expand(self, node: Node, tangent: Tangent) -> Node:
        """Convert the `tangent` of `node` to a node of the same shape."""
        if tangent is None or tangent[1] is None:
            return self._builder.add_constant(np.full(node.shape, tangent[0] if tangent else 0.0))
        return self._convert_to_node(tangent).broadcast_to(node.shape)

    def _get_partial(self, node: Node, input_index: int) -> Tangent:
        key = node.index, input_index
        if key not in self._partials:
            partials = get_partials(node.function)
            if partials is None or (partial := partials[input_index]) is None:
                raise UnsupportedOperationError(node.operation.name)
            try:
                factor = self._builder.add_constant(partial(node, *node.inputs))
            except TypeError as error:
                raise UnsupportedOperationError(node.operation.name) from error
            is_signed = self._is_absolute and not factor.is_boolean
            self._partials[key] = self._split_coefficient(abs(factor) if is_signed else factor)
        return self._partials[key]

    def _multiply(self, factor: Tangent, tangent: Tangent) -> Tangent:
        if factor is None or tangent is None:
            return None
        first = factor[1]
        second = tangent[1]
        if first is not None and first.is_boolean:  # the tangent of a branch that is not taken may be infinite
            return tangent[0], self._builder.apply(np.where, first, 1.0 if second is None else second, 0.0)
        coefficient = factor[0] * tangent[0]
        node = second if first is None else first
        if first is not None and second is not None:
            node = self._builder.apply(np.multiply, first, second)
            if node.is_equal_to(0):
                return None
        return (coefficient, node) if _is_in_range(coefficient) else (1.0, self._convert_to_node((coefficient, node)))

    def _split_coefficient(self, node: Node) -> Tangent:
        """Convert `node` to a tangent, with its constant scalar factor as the coefficient."""
        if node.value is not None:
            number = float(node.value.flat[0]) if node.size else 0.0
            if (number == 0 or _is_in_range(number)) and node.is_equal_to(number):
                return (number, None) if number else None
        elif node.function is np.negative:
            return -1.0, node.inputs[0]
        elif node.function is np.multiply:
            for constant, other in (node.inputs, node.inputs[::-1]):
                if constant.value is not None and not constant.shape and _is_in_range(number := float(constant.value)):
                    return number, other
        return 1.0, node

    def _convert_to_node(self, tangent: Tangent) -> Node:
        coefficient, node = tangent or (0.0, None)
        if node is None:
            return self._builder.add_constant(coefficient)
        return node if coefficient == 1 else self._builder.apply(np.multiply, coefficient, node)


def _is_in_range(coefficient: float) -> bool:
    return _COEFFICIENT_RANGE[0] < abs(coefficient) < _COEFFICIENT_RANGE[1]

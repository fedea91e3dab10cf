"""Building a graph, with constant folding and sharing of common subexpressions.

Nothing is simplified algebraically, since that would change the rounding errors.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from measurecvx.arrays import Array, Indices, make_read_only
from measurecvx.graph.evaluate import Graph, Step
from measurecvx.graph.functions import BOOLEAN_FUNCTIONS, LOGICAL_FUNCTIONS, convert_to_float, require_condition
from measurecvx.graph.operations import (
    Concatenate,
    Constant,
    Elementwise,
    Input,
    Operation,
    SegmentSum,
    Shape,
    Sum,
    Take,
)


class Node(NDArrayOperatorsMixin):
    """A value in a graph under construction. Operators, ufuncs and `np.where` add further nodes."""

    __slots__ = ("builder", "function", "index", "inputs", "is_boolean", "operation", "shape", "size", "value")

    def __init__(
        self, builder: Builder, operation: Operation, inputs: tuple[Node, ...], shape: Shape, is_boolean: bool
    ) -> None:
        self.builder = builder
        self.index = len(builder.nodes)
        self.operation = operation
        self.inputs = inputs
        self.shape = shape
        self.size = math.prod(shape)
        self.is_boolean = is_boolean
        self.value: Any = operation.value if type(operation) is Constant else None
        """The array of a constant, and otherwise None."""
        self.function: Any = operation.function if type(operation) is Elementwise else None
        """The function of an elementwise operation, and otherwise None."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Node:
        return self.builder.apply(ufunc, *inputs)

    def __array_function__(self, function: Callable, types: Any, args: Any, kwargs: Any) -> Node:
        return self.builder.apply(function, *args) if function is np.where else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value.")

    def is_equal_to(self, number: float) -> bool:
        """Whether this is a constant whose every entry is `number`."""
        if self.value is None or (self.size and self.value.item(0) != number):
            return False
        return self.size <= 1 or bool((self.value == number).all())

    def take(self, indices: Indices) -> Node:
        """Select the entries of the flattened value at `indices`."""
        operation = self.operation
        if type(operation) is Take:
            return self.inputs[0].take(operation.indices.ravel()[indices])
        if self.value is not None:
            return self.builder.add_constant(self.value.take(indices))
        indices = np.array(indices, dtype=np.intp)
        if indices.shape == self.shape and indices.tobytes() == np.arange(self.size).tobytes():
            return self
        if type(operation) is Concatenate and indices.size:
            starts = list(itertools.accumulate([part.size for part in self.inputs], initial=0))
            first = bisect.bisect_right(starts, int(indices.min())) - 1
            if indices.max() < starts[first + 1]:
                return self.inputs[first].take(indices - starts[first])
        return self.builder.add(Take(make_read_only(indices), self.shape), [self], indices.shape, self.is_boolean)

    def list_indices(self) -> Indices:
        """The index of each entry in the flattened value."""
        return np.arange(self.size).reshape(self.shape)

    def reshape(self, shape: Shape | int) -> Node:
        return self if shape == self.shape else self.take(np.arange(self.size).reshape(shape))

    def broadcast_to(self, shape: Shape) -> Node:
        return self if shape == self.shape else self.take(np.full(shape, self.list_indices()))

    def sum_segments(self, starts: Indices) -> Node:
        """Sum the segments of the last axis that begin at the increasing indices `starts`, of which the first is 0."""
        shape = (*self.shape[:-1], len(starts))
        lengths = np.diff(starts, append=self.shape[-1])
        if (lengths == lengths[0]).all():  # every interpreter is faster on a table's rows than on segments
            return self.builder.add(Sum((len(shape),)), [self.convert_to_float().reshape((*shape, -1))], shape)
        return self.builder.add(SegmentSum(make_read_only(starts.copy())), [self.convert_to_float()], shape)

    def convert_to_float(self) -> Node:
        return self.builder.add(Elementwise(convert_to_float), [self], self.shape) if self.is_boolean else self

    def convert_to_boolean(self) -> Node:
        if self.function is convert_to_float:
            return self.inputs[0]
        return self if self.is_boolean else self.builder.apply(np.not_equal, self, 0.0)


class Builder:
    """The nodes of functions of one `point` of shape (dim,), in topological order."""

    def __init__(self, dim: int) -> None:
        self.nodes: list[Node] = []
        self._known_nodes: dict[Hashable, Node] = {}
        self._known_numbers: dict[float, Node] = {}
        self.point = self._add_node(Input(), (), (dim,), False)

    def add(self, operation: Operation, inputs: Sequence[Node], shape: Shape, is_boolean: bool = False) -> Node:
        """Add an operation, or return the node that already has its value."""
        for node in inputs:
            if node.value is None:
                return self._add_node(operation, tuple(inputs), shape, is_boolean)
        if not inputs:
            return self._add_node(operation, (), shape, is_boolean)
        with np.errstate(all="ignore"):
            if type(operation) is Elementwise:
                return self.add_constant(operation.function(*[node.value for node in inputs]))
            return self.add_constant(operation.apply(*[node.value[None] for node in inputs])[0])

    def _add_node(self, operation: Operation, inputs: tuple[Node, ...], shape: Shape, is_boolean: bool) -> Node:
        key = operation.key, *[node.index for node in inputs]
        node = self._known_nodes.get(key)
        if node is None:
            node = self._known_nodes[key] = Node(self, operation, inputs, shape, is_boolean)
            self.nodes.append(node)
        return node

    def add_constant(self, value: Any) -> Node:
        """Add a copy of `value`. A node is returned as it is."""
        kind = type(value)
        if kind is Node:
            return value
        # A dictionary would confuse the two zeros.
        is_number = (kind is float or kind is int) and value != 0
        if is_number and value in self._known_numbers:
            return self._known_numbers[value]
        is_boolean = not is_number and np.asarray(value).dtype.kind == "b"
        array = make_read_only(np.array(value, dtype=bool if is_boolean else float))
        node = self._add_node(Constant(array), (), array.shape, is_boolean)
        if is_number:
            self._known_numbers[value] = node
        return node

    def apply(self, function: Any, *operands: Any) -> Node:
        """Add an elementwise function of nodes and constants, converted to the floats or booleans that it takes."""
        inputs = [operand if type(operand) is Node else self.add_constant(operand) for operand in operands]
        shape: Shape = ()
        for node in inputs:
            if node.shape and node.shape != shape:
                shape = np.broadcast_shapes(shape, node.shape) if shape else node.shape
        if function is np.where or function is require_condition:
            return self._apply_condition(function, inputs[0].convert_to_boolean(), inputs[1:], shape)
        if function is convert_to_float:
            return inputs[0].convert_to_float()
        if function in LOGICAL_FUNCTIONS:
            inputs = [node.convert_to_boolean() for node in inputs]
        else:
            inputs = [node.convert_to_float() if node.is_boolean else node for node in inputs]
        if function is np.power and not inputs[1].shape and inputs[1].is_equal_to(2):
            return self.add(Elementwise(np.square), inputs[:1], shape)
        return self.add(Elementwise(function), inputs, shape, function in BOOLEAN_FUNCTIONS)

    def _apply_condition(self, function: Callable, condition: Node, choices: list[Node], shape: Shape) -> Node:
        is_boolean = function is np.where and all(node.is_boolean for node in choices)
        if not is_boolean:
            choices = [node.convert_to_float() for node in choices]
        if condition.is_equal_to(True):
            return choices[0].broadcast_to(shape)
        if function is np.where and (condition.is_equal_to(False) or choices[0] is choices[1]):
            return choices[1].broadcast_to(shape)
        return self.add(Elementwise(function), [condition, *choices], shape, is_boolean)

    def concatenate(self, parts: Sequence[Node]) -> Node:
        """Add the vector of the flattened `parts`, end to end."""
        is_boolean = all(part.is_boolean for part in parts)
        if not is_boolean:
            parts = [part.convert_to_float() for part in parts]
        if len(parts) == 1:
            return parts[0].reshape(parts[0].size)
        return self.add(Concatenate(), parts, (sum(part.size for part in parts),), is_boolean)

    def gather(self, parts: Sequence[Node], starts: Sequence[int], indices: Indices) -> Node:
        """Add the entries at `indices` of a vector in which each of `parts` begins at its entry of `starts`."""
        if not indices.size:
            return self.add_constant(np.zeros(indices.shape, dtype=bool))
        first = bisect.bisect_right(starts, int(indices.min() if indices.size > 1 else indices.item())) - 1
        if first == len(parts) - 1 or indices.size == 1 or indices.max() < starts[first + 1]:
            return parts[first].take(indices - starts[first])
        owners = np.searchsorted(starts, indices, "right") - 1
        used = np.flatnonzero(np.bincount(owners.ravel())).tolist()
        selections = []
        shifts = np.zeros(len(parts), dtype=np.intp)
        indices = indices.copy()
        offset = 0
        for index in used:
            selection = parts[index]
            if selection.size > indices.size:  # most of it would be copied for nothing
                is_selected = owners == index
                selection = selection.take(indices[is_selected] - starts[index])
                indices[is_selected] = starts[index] + np.arange(selection.size)
            selections.append(selection)
            shifts[index] = offset - starts[index]
            offset += selection.size
        return self.concatenate(selections).take(indices + shifts[owners])

    def reapply(self, step: Step | Node, inputs: Sequence[Node]) -> Node:
        """Add the operation of `step` on other inputs of the same shapes."""
        operation = step.operation
        if isinstance(operation, Elementwise):
            return self.apply(operation.function, *inputs)
        if isinstance(operation, Take):
            return inputs[0].take(operation.indices)
        if isinstance(operation, Concatenate):
            return self.concatenate(inputs)
        return self.add(operation, inputs, step.shape, step.is_boolean)

    def inline(self, graph: Graph, point: Node) -> list[Node]:
        """Add the steps of `graph` at `point` (graph.dim,), and return its outputs."""
        nodes = [point]
        for step in graph.steps[1:]:
            nodes.append(self.reapply(step, [nodes[source] for source in step.inputs]))
        return [nodes[output] for output in graph.outputs]


def copy_to_builder(graph: Graph) -> list[Node]:
    """Return the outputs of `graph` as nodes of a new builder, from which other graphs can be derived."""
    builder = Builder(graph.dim)
    nodes = [builder.point]
    for operation, inputs, shape, is_boolean in graph.steps[1:]:
        nodes.append(builder.add(operation, [nodes[source] for source in inputs], shape, is_boolean))
    return [nodes[output] for output in graph.outputs]


def list_ancestors(outputs: Iterable[Node], get_inputs: Callable[[Node], Iterable[Node]] | None = None) -> list[Node]:
    """List `outputs` and the nodes that they depend on, in topological order."""
    visited: dict[int, Node] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node.index not in visited:
            visited[node.index] = node
            pending += get_inputs(node) if get_inputs else node.inputs
    return [visited[index] for index in sorted(visited)]


def extract_graph(outputs: Sequence[Node]) -> Graph:
    """Make the graph that computes `outputs`, without the nodes that they do not need."""
    nodes = list_ancestors([outputs[0].builder.point, *outputs])
    indices = {node.index: index for index, node in enumerate(nodes)}
    steps = [
        Step(node.operation, tuple([indices[source.index] for source in node.inputs]), node.shape, node.is_boolean)
        for node in nodes
    ]
    return Graph(tuple(steps), tuple([indices[node.index] for node in outputs]))


def evaluate_node(node: Node, points: Array) -> Array:
    """Compute one node, flattened, at `points` (n, dim)."""
    return extract_graph([node]).evaluate(points)[0]

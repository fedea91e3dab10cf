"""The switching functions of a graph: those whose zeros are its kinks and jumps."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.domains.base import Domain
from measurecvx.graph.breakpoints import NO_BREAKPOINTS, Breakpoints, find_breakpoints
from measurecvx.graph.builder import Builder, Node, copy_to_builder, evaluate_node, extract_graph, list_ancestors
from measurecvx.graph.dependence import find_coordinate_dependence, find_entry_dependence, find_polynomial_degrees
from measurecvx.graph.differentiate import build_derivative_graph, estimate_rounding_errors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.functions import (
    MAXIMA,
    MINIMA,
    ROUNDING_FUNCTIONS,
    PiecewisePolynomial,
    SearchSorted,
    convert_to_float,
    require_condition,
)
from measurecvx.graph.operations import ArrayFunction, UnsupportedOperationError
from measurecvx.graph.partials import get_partials
from measurecvx.graph.settings import BREAKPOINTS

# For each comparison of a with b: whether its function is b − a and not a − b, and which predicates are strict.
_PREDICATES: dict[Any, tuple[bool, tuple[bool, ...]]] = {
    np.greater: (False, (True,)),
    np.greater_equal: (False, (False,)),
    np.less: (True, (True,)),
    np.less_equal: (True, (False,)),
    np.equal: (False, (False, True)),
    np.not_equal: (False, (False, True)),
}


class _Source(NamedTuple):
    """Switching functions that come from one `node`, with the index of the entry of `node` that each affects."""

    node: Node
    functions: Node
    entries: Indices
    is_jump: bool
    is_strict: bool


@dataclass(frozen=True, eq=False)
class SwitchingFunctions:
    """The functions g of the point such that a kernel is smooth wherever no predicate g > 0, or g ≥ 0, changes."""

    graph: Graph
    """Its output is the vector (count,) of the functions."""
    is_jump: Array
    """(count,) whether the kernel may be discontinuous there. Otherwise it has at most a kink."""
    is_strict: Array
    """(count,) whether the predicate is g > 0. Otherwise it is g ≥ 0."""
    axes: Array
    """(count, dim) the coordinates that each function depends on."""
    breakpoints: list[Breakpoints]
    """For each axis, the sign changes of the functions that depend on that coordinate alone."""
    _kernel_graph: Graph
    _sources: list[tuple[int, Indices]]
    """For each group of functions, kept or not: the step of `_kernel_graph`, and the entries of it that they affect."""
    _kept: Indices

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def count(self) -> int:
        return len(self.is_jump)

    @property
    def is_axis_aligned(self) -> Array:
        """(count,) whether `breakpoints` describes the function."""
        return self.axes.sum(axis=1) <= 1

    def evaluate(self, points: Array) -> Array:
        """Compute the functions (n, count) at `points` (n, dim)."""
        return self.graph.evaluate(points)[0]

    def differentiate(self, points: Array) -> tuple[Array, Array]:
        """Compute the functions (n, count) and their gradients (n, dim, count) at `points` (n, dim)."""
        values, gradients = self._gradient_graph.evaluate(points)
        return values, gradients.reshape(len(points), self.graph.dim, self.count)

    def estimate_rounding_errors(self, points: Array) -> Array:
        """Estimate the functions' rounding errors (n, count) at `points` (n, dim)."""
        return self._error_graph.evaluate(points)[1]

    def is_within_rounding_of_jump(self, points: Array, error_multiple: float) -> Array:
        """Whether, at each of `points` (n, dim), rounding errors may decide the side of a jump."""
        values, errors = self._error_graph.evaluate(points)
        return ((np.abs(values) <= error_multiple * errors) & (errors > 0) & self.is_jump).any(axis=1)

    @cached_property
    def rows(self) -> sp.csr_array:
        """Booleans (count, kernel size): the rows of the kernel that each function affects."""
        builder = Builder(self.graph.dim)
        nodes = builder.inline(
            replace(self._kernel_graph, outputs=tuple(range(len(self._kernel_graph.steps)))), builder.point
        )
        total_count = sum(len(entries) for _, entries in self._sources)
        seeds: dict[int, sp.csr_array] = {}
        start = 0
        for step_index, entries in self._sources:
            node = nodes[step_index]
            labels = start + np.arange(len(entries))
            seed = sp.csr_array((np.ones(len(entries), dtype=bool), (entries, labels)), (node.size, total_count))
            seeds[node.index] = seed + seeds[node.index] if node.index in seeds else seed
            start += len(entries)
        return sp.csr_array(find_entry_dependence(nodes[self._kernel_graph.outputs[0]], seeds, total_count).T)[
            self._kept
        ]

    @cached_property
    def _gradient_graph(self) -> Graph:
        return build_derivative_graph(self.graph, order=1)

    @cached_property
    def _error_graph(self) -> Graph:
        functions = copy_to_builder(self.graph)
        return extract_graph([*functions, *estimate_rounding_errors(functions)])


def find_switching_functions(graph: Graph, domain: Domain) -> SwitchingFunctions | None:
    """Find the switching functions of the first output of `graph`, or None if an operation hides some."""
    output = copy_to_builder(graph)[0]
    builder = output.builder
    try:
        nodes = list_ancestors([output], _get_value_inputs)
        sources = [source for node in nodes if node.inputs for source in _list_sources(node, domain)]
        if not sources:
            return _make_empty_functions(graph, builder)
        functions = builder.concatenate([builder.add_constant(np.empty(0)), *(source.functions for source in sources)])
        counts = [len(source.entries) for source in sources]
        is_jump = np.repeat([source.is_jump for source in sources], counts).astype(bool)
        is_strict = np.repeat([source.is_strict for source in sources], counts).astype(bool)
        is_affine = np.repeat(find_polynomial_degrees([source.functions for source in sources]), counts) <= 1
        if not is_affine.all():
            build_derivative_graph(extract_graph([functions]), order=1)
    except UnsupportedOperationError:
        return None
    axes = find_coordinate_dependence(functions) & (domain.lower < domain.upper)
    is_aligned = axes.sum(axis=1) == 1
    breakpoints = [
        find_breakpoints(
            functions, np.flatnonzero(is_aligned & axes[:, axis]), axis, domain, is_strict, is_jump, is_affine
        )
        for axis in range(domain.dim)
    ]
    # An affine function of one coordinate that has no breakpoint keeps its sign on the whole domain.
    is_kept = axes.any(axis=1) & ~(is_aligned & is_affine)
    for axis_breakpoints in breakpoints:
        is_kept[axis_breakpoints.functions] = True
    kept = np.flatnonzero(is_kept)
    breakpoints = [
        axis_breakpoints._replace(functions=np.searchsorted(kept, axis_breakpoints.functions))
        for axis_breakpoints in breakpoints
    ]
    kept_graph = extract_graph([functions.take(kept)])
    step_indices = {node.index: index for index, node in enumerate(list_ancestors([builder.point, output]))}
    groups = [(step_indices[source.node.index], source.entries) for source in sources]
    flags = is_jump[kept], is_strict[kept], axes[kept]
    return SwitchingFunctions(kept_graph, *flags, breakpoints, extract_graph([output]), groups, kept)


def _make_empty_functions(graph: Graph, builder: Builder) -> SwitchingFunctions:
    """Make the switching functions of a smooth `graph`."""
    no_functions = extract_graph([builder.add_constant(np.empty(0))])
    no_flags = np.empty(0, dtype=bool)
    no_axes = np.empty((0, graph.dim), dtype=bool)
    breakpoints = [NO_BREAKPOINTS] * graph.dim
    return SwitchingFunctions(
        no_functions, no_flags, no_flags, no_axes, breakpoints, graph, [], NO_BREAKPOINTS.functions
    )


def _get_value_inputs(node: Node) -> tuple[Node, ...]:
    return node.inputs[1:] if node.function is require_condition else node.inputs


def _list_sources(node: Node, domain: Domain) -> Iterator[_Source]:
    function = node.function
    inputs = node.inputs

    def make_source(functions: Any, is_jump: bool, is_strict: bool = False) -> _Source:
        return _Source(node, functions.broadcast_to(node.shape), np.arange(node.size), is_jump, is_strict)

    if function in _PREDICATES:
        is_reversed, strictness = _PREDICATES[function]
        difference = inputs[1] - inputs[0] if is_reversed else inputs[0] - inputs[1]
        yield from (make_source(difference, True, is_strict) for is_strict in strictness)
    elif function in MAXIMA or function in MINIMA:
        yield make_source(inputs[0] - inputs[1], is_jump=False)
    elif function is np.absolute:
        yield make_source(inputs[0], is_jump=False)
    elif function in (np.sign, np.heaviside, np.arctan2):
        yield from (make_source(inputs[0], True, is_strict) for is_strict in (False, True))
    elif function in (np.floor_divide, np.remainder):
        # The quotient of `//` is exact, and the floor of a rounded quotient is not.
        quotient = inputs[0] // inputs[1]
        fraction = inputs[0] % inputs[1] / inputs[1]
        entries, thresholds = _list_crossed_thresholds(quotient, None, domain)
        yield _Source(node, quotient.take(entries) - thresholds + fraction.take(entries), entries, True, False)
    elif isinstance(function, PiecewisePolynomial):
        entries, thresholds = _list_crossed_thresholds(inputs[0], function.knots[1:-1], domain)
        yield _Source(node, inputs[0].take(entries) - thresholds, entries, False, False)
    elif function in ROUNDING_FUNCTIONS or isinstance(function, SearchSorted):
        yield from _list_step_sources(node, domain)
    elif (isinstance(node.operation, ArrayFunction) and not node.operation.is_smooth) or not (
        function in (None, np.where, require_condition, convert_to_float) or node.is_boolean or get_partials(function)
    ):
        raise UnsupportedOperationError(node.operation.name)


def _list_step_sources(node: Node, domain: Domain) -> Iterator[_Source]:
    function = node.function
    argument = node.inputs[0]
    entries, thresholds = _list_crossed_thresholds(argument, getattr(function, "knots", None), domain)
    thresholds = thresholds + 0.5 * (function is np.rint)
    for is_strict, direction in ((False, -np.inf), (True, np.inf)):
        is_step = function(np.nextafter(thresholds, direction)) != function(thresholds)
        if is_step.any():
            yield _Source(
                node, argument.take(entries[is_step]) - thresholds[is_step], entries[is_step], True, is_strict
            )


def _list_crossed_thresholds(argument: Node, knots: Array | None, domain: Domain) -> tuple[Indices, Array]:
    """Pair each entry of `argument` with the `knots`, or else the integers, in its range and one beyond each end."""
    values = evaluate_node(argument, domain.scan(BREAKPOINTS.range_point_count))
    lower = np.fmin.reduce(values, initial=np.inf)
    upper = np.fmax.reduce(values, initial=-np.inf)
    if knots is None:
        first = np.floor(lower)
        stop = np.floor(upper) + 2
    else:
        first = np.maximum(np.searchsorted(knots, lower) - 1, 0)
        stop = np.minimum(np.searchsorted(knots, upper, "right") + 1, len(knots))
    counts = np.maximum(stop - first, 0)
    if not counts.sum() <= BREAKPOINTS.max_threshold_count:
        raise UnsupportedOperationError("a step function with too many steps")
    counts = counts.astype(np.intp)
    entries = np.arange(argument.size).repeat(counts)
    indices = first[entries] + (np.arange(len(entries)) - (counts.cumsum() - counts)[entries])
    return entries, indices if knots is None else knots[indices]

"""Evaluating one row of a graph's output at each point, without computing the other rows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.graph.builder import Builder, Node, extract_graph, list_ancestors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import (
    ArrayKey,
    Concatenate,
    CumulativeSum,
    Elementwise,
    Linear,
    Lookup,
    Sum,
    Take,
    TakeByLookup,
)
from measurecvx.graph.settings import ROW_GRAPHS

type _Selection = tuple[Node, Indices]
"""A node, and the indices (rows, k) of the k entries of it that each row needs."""

type _Plan = tuple[list[_Selection], Callable[..., Node]]
"""The selections of a node's inputs, and the function that combines them into the selection of the node."""


@dataclass(frozen=True, eq=False)
class RowGraph:
    """The outputs of a graph restricted to one row, whose index is an extra coordinate of the point."""

    graph: Graph

    def evaluate(self, points: Array, rows: Indices) -> list[Array]:
        """Compute row `rows[i]` of each output at `points[i]`: arrays (n, k)."""
        return self.graph.evaluate(np.column_stack([points, rows]))


def build_row_graph(graph: Graph, row_count: int) -> RowGraph:
    """Restrict each output of `graph`, read as an array (k, row_count), to the k entries of one column."""
    builder = Builder(graph.dim + 1)
    outputs = builder.inline(graph, builder.point.take(np.arange(graph.dim)))
    row = builder.point.take(np.array(graph.dim))
    selections = [(output, np.arange(output.size).reshape(-1, row_count).T) for output in outputs]
    nodes = list_ancestors(outputs)
    requests: dict[int, dict[ArrayKey, None]] = {node.index: {} for node in nodes}
    for node, indices in selections:
        requests[node.index][ArrayKey(indices)] = None
    plans: list[tuple[Node, ArrayKey, _Plan]] = []
    for node in reversed(nodes):
        is_whole = len(requests[node.index]) > ROW_GRAPHS.max_selection_count
        for key in requests[node.index]:
            plan = _plan_selection(node, key.array, row, is_whole)
            plans.append((node, key, plan))
            for source, indices in plan[0]:
                requests[source.index][ArrayKey(indices)] = None
    selected: dict[tuple[int, ArrayKey], Node] = {}
    for node, key, (sources, combine) in reversed(plans):
        selected[node.index, key] = combine(*(selected[source.index, ArrayKey(indices)] for source, indices in sources))
    return RowGraph(extract_graph([selected[node.index, ArrayKey(indices)] for node, indices in selections]))


def _plan_selection(node: Node, indices: Indices, row: Node, is_whole: bool) -> _Plan:
    builder = node.builder
    operation = node.operation
    width = indices.shape[1]
    if (indices == indices[0]).all():
        return [], lambda: node.take(indices[0])
    if node.value is not None:
        return [], lambda: _look_up_row(node.value.ravel()[indices], row)
    if not is_whole and node.size > width:
        if isinstance(operation, Take):
            return [(node.inputs[0], operation.indices.ravel()[indices])], lambda selection: selection
        if isinstance(operation, Elementwise):
            sources = [(source, _map_broadcast(source, node, indices)) for source in node.inputs]
            return sources, lambda *operands: builder.apply(operation.function, *operands).broadcast_to((width,))
        if isinstance(operation, Concatenate) and len(node.inputs) <= ROW_GRAPHS.max_selection_count:
            return _plan_concatenation(node, indices, row)
        if plan := _plan_linear(node, indices, row):
            return plan
    return [], lambda: builder.add(TakeByLookup(indices), [node, row], (width,), node.is_boolean)


def _map_broadcast(source: Node, node: Node, indices: Indices) -> Indices:
    if source.size == 1:
        return np.zeros((len(indices), 1), dtype=np.intp)
    return np.broadcast_to(source.list_indices(), node.shape).ravel()[indices]


def _look_up_row(table: Array, row: Node) -> Node:
    if (table == table[0]).all():
        return row.builder.add_constant(table[0])
    return row.builder.add(Lookup(table), [row], table.shape[1:], table.dtype == bool)


def _plan_concatenation(node: Node, indices: Indices, row: Node) -> _Plan:
    sources = []
    masks = []
    start = 0
    for part in node.inputs:
        mask = (start <= indices) & (indices < start + part.size)
        if mask.any():
            sources.append((part, np.where(mask, indices - start, 0)))
            masks.append(_look_up_row(mask, row))
        start += part.size

    def merge_parts(*parts: Node) -> Node:
        pairs = zip(masks[1:], parts[1:])
        return functools.reduce(lambda merged, pair: node.builder.apply(np.where, *pair, merged), pairs, parts[0])

    return sources, merge_parts


def _plan_linear(node: Node, indices: Indices, row: Node) -> _Plan | None:
    operation = node.operation
    if not isinstance(operation, Linear) or isinstance(operation, CumulativeSum):
        return None
    source = node.inputs[0]
    matrix = operation.build_matrix(source.shape)
    starts = matrix.indptr[indices]
    lengths = matrix.indptr[indices + 1] - starts
    term_count = int(lengths.max())
    if not 0 < indices.size * term_count <= ROW_GRAPHS.max_padding_ratio * matrix.nnz:
        return None
    is_term = np.arange(term_count) < lengths[..., None]
    entries = np.where(is_term, starts[..., None] + np.arange(term_count), 0).reshape(len(indices), -1)
    coefficients = _look_up_row(matrix.data[entries], row)
    mask = _look_up_row(is_term.reshape(entries.shape), row)

    def sum_terms(terms: Node) -> Node:
        terms = terms if coefficients.is_equal_to(1) else terms * coefficients
        terms = node.builder.apply(np.where, mask, terms, 0.0).reshape((indices.shape[1], term_count))
        return node.builder.add(Sum((1,)), [terms], indices.shape[1:])

    return [(source, matrix.indices[entries].astype(np.intp))], sum_terms

"""The exact breakpoints of the switching functions that depend on one coordinate."""

import functools
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.domains.base import Domain
from measurecvx.graph.builder import Node, extract_graph
from measurecvx.graph.differentiate import differentiate_nodes
from measurecvx.graph.roots import is_above_zero, locate_sign_changes
from measurecvx.graph.rows import RowGraph, build_row_graph
from measurecvx.graph.settings import BREAKPOINTS

# An infinite end of the domain is replaced by this magnitude, whose square is still finite.
MAX_COORDINATE = 1e150


class Breakpoints(NamedTuple):
    """Adjacent floats `below` < `above` (j,), in increasing order, between which a switching function changes sign."""

    below: Array
    above: Array
    is_jump: Array
    functions: Indices
    """The index of the switching function of each."""


NO_BREAKPOINTS = Breakpoints(np.empty(0), np.empty(0), np.empty(0, dtype=bool), np.empty(0, dtype=np.intp))


def find_breakpoints(
    functions: Node, indices: Indices, axis: int, domain: Domain, is_strict: Array, is_jump: Array, is_affine: Array
) -> Breakpoints:
    """Find the sign changes along `axis` of the entries of `functions` at `indices`. The flags cover all entries.

    Those of an affine function are all found. Any other is bracketed between a grid and its own local extrema.
    """
    if not indices.size:
        return NO_BREAKPOINTS
    selected = functions.take(indices)
    grid = np.clip([domain.lower[axis], domain.upper[axis]], -MAX_COORDINATE, MAX_COORDINATE)
    lower, upper = grid
    if not is_affine[indices].all():
        size = BREAKPOINTS.max_grid_entry_count // len(indices)
        size = min(max(size, BREAKPOINTS.min_grid_size), BREAKPOINTS.max_grid_size)
        logarithmic = np.sinh(np.linspace(np.arcsinh(lower), np.arcsinh(upper), size // 2)).clip(lower, upper)
        grid = np.union1d(np.linspace(lower, upper, size // 2), logarithmic)
        derivatives = differentiate_nodes([selected], axis)[0]
        extrema = find_sign_changes(derivatives, axis, domain.lower, grid, np.zeros(len(indices), dtype=bool))[0]
        grid = np.union1d(grid, extrema[: BREAKPOINTS.max_extrema_per_point * size])
    brackets, owners = find_sign_changes(selected, axis, domain.lower, grid, is_strict[indices])
    order = np.argsort(brackets[:, 0], kind="stable")
    owners = indices[owners[order]]
    return Breakpoints(brackets[order, 0], brackets[order, 1], is_jump[owners], owners)


def find_sign_changes(
    functions: Node, axis: int, origin: Array, grid: Array, is_strict: Array
) -> tuple[Array, Indices]:
    """Find adjacent floats (j, 2) at the sign changes that `grid` brackets, with the entry of `functions` for each.

    The functions are evaluated on the line through `origin` along `axis`.
    """
    graph = extract_graph([functions])

    def embed_on_line(x: Array) -> Array:
        return np.where(np.arange(len(origin)) == axis, x[:, None], origin)

    results = []
    for block in iterate_slices(len(grid) - 1, BATCH_ENTRY_COUNT // functions.size):
        x = grid[block.start : block.stop + 1]
        values = graph.evaluate(embed_on_line(x))[0]
        sides = is_above_zero(values, is_strict)
        cells, owners = np.nonzero(sides[1:] != sides[:-1])
        ends = cells[:, None] + [0, 1]
        results.append((x[ends], values[ends, owners[:, None]], owners))
    brackets, end_values, owners = map(np.concatenate, zip(*results))

    @functools.cache
    def get_row_graph() -> RowGraph:
        return build_row_graph(graph, functions.size)

    def evaluate_line_function(x: Array, bracket_indices: Indices) -> Array:
        rows = owners[bracket_indices]
        if len(x) <= graph.block_length:
            return graph.evaluate(embed_on_line(x))[0][np.arange(len(x)), rows]
        return get_row_graph().evaluate(embed_on_line(x), rows)[0][:, 0]

    return locate_sign_changes(evaluate_line_function, brackets, end_values, is_strict[owners]), owners

"""Rerolling the loops that a recording has unrolled, by merging steps of the same structure into one on an array.

A loop over rows or subjects records the same operations many times, with other constants. Two steps have the same
*signature* if they apply one operation to inputs of the same signatures, so neither depends on the other. Every entry
keeps its own operations. Only a long sum is taken in another order.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import Indices
from measurecvx.graph.builder import Builder, Node, extract_graph
from measurecvx.graph.evaluate import Graph, Step
from measurecvx.graph.operations import Concatenate, Constant, Elementwise, Sum, Take
from measurecvx.graph.settings import LOOPS


class _Kind(Enum):
    CONSTANT = auto()
    ELEMENTWISE = auto()
    TOTAL = auto()
    """The sum of all the entries of its inputs, each input with a sign."""
    REARRANGEMENT = auto()
    OTHER = auto()


class _Item(NamedTuple):
    """The step at `position`, with the steps that it reads. An accumulation reads all its terms, with `signs`."""

    position: int
    step: Step
    inputs: Sequence[int]
    signs: Sequence[float] = (1.0,)


def reroll_loops(graph: Graph) -> Graph:
    """Rewrite `graph` with one step for each signature, if that leaves far fewer."""
    if len(graph.steps) < LOOPS.min_step_count:
        return graph
    groups = _group_by_signature(graph)
    step_count = sum(len(items) if kind is _Kind.OTHER else kind is not _Kind.CONSTANT for kind, items in groups)
    if step_count > LOOPS.max_step_fraction * len(graph.sizes):
        return graph
    merger = _GroupMerger(graph.dim)
    for kind, items in groups:
        merger.add_group(kind, items)
    return extract_graph([merger.read_step(output) for output in graph.outputs])


def _list_items(graph: Graph) -> list[_Item]:
    """List the steps, with each long accumulation of scalars as one item."""
    steps = graph.steps
    use_counts = Counter([*graph.outputs, *(source for step in steps for source in step.inputs)])
    items = {index: _Item(index, step, step.inputs) for index, step in enumerate(steps) if index}
    chains: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        if not step.shape and getattr(step.operation, "function", None) in (np.add, np.subtract):
            chains[index] = chains.pop(step.inputs[0], []) if use_counts[step.inputs[0]] == 1 else []
            chains[index].append(index)
    for index, chain in chains.items():
        if len(chain) >= LOOPS.min_chain_length:
            links = [steps[link] for link in chain]
            terms = [links[0].inputs[0], *(link.inputs[1] for link in links)]
            signs = [1.0, *(1.0 if link.operation == Elementwise(np.add) else -1.0 for link in links)]
            items[index] = _Item(index, Step(Sum(()), (), (), False), terms, signs)
            for link in chain[:-1]:
                del items[link]
    return list(items.values())


def _group_by_signature(graph: Graph) -> list[tuple[_Kind, list[_Item]]]:
    """Group the items of `graph`. The groups are in topological order."""
    signatures = {0: -1}
    numbers: dict[Hashable, int] = {}
    groups: list[tuple[_Kind, list[_Item]]] = []
    for item in _list_items(graph):
        operation = item.step.operation
        kind = _classify_item(item, graph)
        inputs = [signatures[source] for source in item.inputs]
        if kind is _Kind.TOTAL or type(operation) is Concatenate:
            key: Hashable = kind, type(operation), frozenset(inputs)
        else:  # the coordinates of the point stay apart, so that each remains a scalar
            is_specific = type(operation) is Elementwise or inputs == [-1]
            key = kind, operation.key if is_specific else type(operation), item.step.is_boolean, *inputs
        number = signatures[item.position] = numbers.setdefault(key, len(groups))
        if number == len(groups):
            groups.append((kind, []))
        groups[number][1].append(item)
    return groups


def _classify_item(item: _Item, graph: Graph) -> _Kind:
    step = item.step
    kind = type(step.operation)
    if kind is Take or kind is Concatenate:
        return _Kind.REARRANGEMENT
    if kind is Sum and not step.shape:
        is_small = all(0 < graph.steps[source].size <= LOOPS.max_size for source in item.inputs)
        return _Kind.TOTAL if is_small else _Kind.OTHER
    if not 0 < step.size <= LOOPS.max_size:
        return _Kind.OTHER
    return _Kind.CONSTANT if kind is Constant else _Kind.ELEMENTWISE if kind is Elementwise else _Kind.OTHER


class _GroupMerger:
    """Builds the new graph. The entries of its nodes are numbered in turn, and an old step is an array of numbers."""

    def __init__(self, dim: int) -> None:
        self._builder = Builder(dim)
        self._parts: list[Node] = []
        self._starts = [0]
        self._entry_numbers: dict[int, Indices] = {0: self._number_entries(self._builder.point)}

    def read_step(self, index: int) -> Node:
        return self._read_entries(self._entry_numbers[index])

    def add_group(self, kind: _Kind, items: list[_Item]) -> None:
        if kind is _Kind.REARRANGEMENT:
            for item in items:
                batches = [self._entry_numbers[source][None] for source in item.inputs]
                self._entry_numbers[item.position] = item.step.operation.apply(*batches)[0, ...]
        elif kind is _Kind.OTHER or (kind is _Kind.ELEMENTWISE and len(items) == 1):
            for item in items:
                node = self._builder.reapply(item.step, [self.read_step(source) for source in item.inputs])
                self._entry_numbers[item.position] = self._number_entries(node)
        else:
            entry_numbers = self._number_entries(self._merge_items(kind, items))
            start = 0
            for position, step, *_ in items:
                self._entry_numbers[position] = entry_numbers[start : (start := start + step.size)].reshape(step.shape)

    def _merge_items(self, kind: _Kind, items: list[_Item]) -> Node:
        """Add the vector of the flattened values of `items`, end to end."""
        if kind is _Kind.CONSTANT:
            return self._builder.add_constant(np.concatenate([item.step.operation.apply() for item in items], None))
        if kind is _Kind.TOTAL:
            sources = [[self._entry_numbers[source] for source in item.inputs] for item in items]
            sizes = [source.size for parts in sources for source in parts]
            signs = np.repeat([sign for item in items for sign in item.signs], sizes)
            terms = self._read_entries(np.concatenate([source for parts in sources for source in parts], None))
            lengths = np.array([sum(source.size for source in parts) for parts in sources])
            return (terms if signs.min() > 0 else terms * signs).sum_segments(lengths.cumsum() - lengths)
        first = items[0]
        operands = [self._read_operand(items, position) for position in range(len(first.inputs))]
        return self._builder.reapply(first.step, operands).broadcast_to((sum(item.step.size for item in items),))

    def _read_operand(self, items: list[_Item], position: int) -> Node:
        """Add the vector of the operand at `position` of each entry of `items`, or the scalar that they all share."""
        parts = [self._entry_numbers[item.inputs[position]] for item in items]
        shapes = [item.step.shape for item in items]
        entry_numbers = np.concatenate(
            [part if part.shape == shape else np.full(shape, part) for part, shape in zip(parts, shapes)], None
        )
        return self._read_entries(entry_numbers[0, ...] if (entry_numbers == entry_numbers[0]).all() else entry_numbers)

    def _number_entries(self, node: Node) -> Indices:
        self._parts.append(node)
        self._starts.append(self._starts[-1] + node.size)
        return np.asarray(self._starts[-2] + node.list_indices())

    def _read_entries(self, entry_numbers: Indices) -> Node:
        return self._builder.gather(self._parts, self._starts[:-1], entry_numbers)

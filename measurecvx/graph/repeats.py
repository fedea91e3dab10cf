"""Computing equal entries of an array once. This is common subexpression elimination between entries.

Data often repeats, as the sampling times of a study and the levels of a factor do. A costly function of such data and
of the point has few distinct entries. Each is computed by the same operations as before, so no value changes.
"""

import math
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.graph.builder import Builder, Node, extract_graph
from measurecvx.graph.evaluate import Graph, Step
from measurecvx.graph.functions import ARITHMETIC_FUNCTIONS
from measurecvx.graph.operations import Constant, Elementwise, Take
from measurecvx.graph.settings import REPEATS


class _Distinct(NamedTuple):
    """A value that equals `node.take(indices)`, where `node` is much smaller."""

    node: Node
    indices: Indices


def share_repeated_entries(graph: Graph) -> Graph:
    """Rewrite `graph` to apply its costly functions only to the distinct entries of their arguments."""
    steps = graph.steps
    costly = {index for index, step in enumerate(steps) if _is_costly(step)}
    if not costly:
        return graph
    arguments = set(costly)
    for index in range(max(costly), 0, -1):
        if index in arguments:
            arguments.update(steps[index].inputs)
    builder = Builder(graph.dim)
    nodes = [builder.point]
    distinct: dict[int, _Distinct] = {}
    for index, step in enumerate(steps[1:], 1):
        inputs = [nodes[source] for source in step.inputs]
        known = [distinct.get(source) for source in step.inputs]
        is_candidate = step.size >= REPEATS.min_size and (index in arguments or any(known))
        subset = _find_distinct(builder, step, inputs, known) if is_candidate else None
        if subset is not None:
            distinct[index] = subset
        is_rewritten = subset is not None and isinstance(step.operation, Elementwise)
        nodes.append(subset.node.take(subset.indices) if subset and is_rewritten else builder.reapply(step, inputs))
    return graph if costly.isdisjoint(distinct) else extract_graph([nodes[output] for output in graph.outputs])


def _is_costly(step: Step) -> bool:
    operation = step.operation
    if not isinstance(operation, Elementwise) or operation.function in ARITHMETIC_FUNCTIONS:
        return False
    return step.size >= REPEATS.min_size


def _find_distinct(builder: Builder, step: Step, inputs: list[Node], known: list[_Distinct | None]) -> _Distinct | None:
    """Find the distinct entries of `step`, given its `inputs` and those of them whose distinct entries are `known`."""
    operation = step.operation
    max_count = REPEATS.max_distinct_fraction * step.size
    if isinstance(operation, Constant):
        bits = operation.value.ravel().view(f"u{operation.value.itemsize}")
        if (groups := _group_equal_keys(bits)) is None:
            return None
        return _Distinct(builder.add_constant(operation.value.ravel()[groups[0]]), groups[1].reshape(step.shape))
    if not isinstance(operation, Take | Elementwise):
        return None
    if any((node if item is None else item.node).size > max_count for node, item in zip(inputs, known)):
        return None
    operands = [item or _Distinct(node, node.list_indices()) for node, item in zip(inputs, known)]
    if isinstance(operation, Take):
        return _Distinct(operands[0].node.reshape(-1), operands[0].indices.ravel()[operation.indices])
    arrays = [operand for operand in operands if operand.node.shape]
    if all(item.indices is arrays[0].indices and item.indices.shape == step.shape for item in arrays):
        return _Distinct(builder.apply(operation.function, *(item.node for item in operands)), arrays[0].indices)
    sizes = [operand.node.size for operand in operands]
    if math.prod(sizes) > np.iinfo(np.intp).max:
        return None
    indices = [np.broadcast_to(operand.indices, step.shape).ravel() for operand in operands]
    if (groups := _group_equal_keys(np.ravel_multi_index(indices, sizes))) is None:
        return None
    selected = [
        operand.node.take(operand_indices[groups[0]]) if operand.node.shape else operand.node
        for operand, operand_indices in zip(operands, indices)
    ]
    return _Distinct(builder.apply(operation.function, *selected), groups[1].reshape(step.shape))


def _group_equal_keys(keys: Array) -> tuple[Indices, Indices] | None:
    """Return an index of each distinct key, and the group of each of `keys`, or None if too many are distinct."""
    sample = keys[: REPEATS.sample_size]
    if len(set(sample.tolist())) > REPEATS.max_distinct_fraction * len(sample):
        return None
    _, representatives, groups = np.unique(keys, return_index=True, return_inverse=True)
    return (representatives, groups) if len(representatives) <= REPEATS.max_distinct_fraction * len(keys) else None

"""Writing the many rows of a graph's output as linear combinations of a few features of the point.

The log-likelihood of an exponential family has this form: the data enter only through the coefficients. The identity
holds in exact arithmetic. It may cancel more than the graph does, so its users must bound the rounding error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from measurecvx.arrays import Array, Indices
from measurecvx.graph.builder import Node, copy_to_builder, extract_graph, list_ancestors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.functions import require_condition
from measurecvx.graph.operations import MatrixProduct, Sum, Take, UnsupportedOperationError

# Functions f(a, b) = a·g(b) wherever g(b) is finite, with their g, and its rounding error if b is a constant.
_SECOND_FACTORS: dict[Any, Callable] = {np.divide: np.reciprocal, special.xlogy: np.log, special.xlog1py: np.log1p}
_SECOND_FACTOR_ROUNDINGS = 8


@dataclass(frozen=True)
class SeparationSettings:
    max_feature_count: int = 64
    max_term_count: int = 256
    """With more features, or more terms in one entry, the combinations cost about as much as the graph."""
    max_coefficient_count: int = 2**25
    """Of one node, which bounds the memory."""


SETTINGS = SeparationSettings()


@dataclass(frozen=True, eq=False)
class Separation:
    """The output of a graph is `features(point) @ coefficients`, wherever it is defined and the features are finite."""

    features: Graph
    coefficients: Array
    """(feature_count, row_count). Each is within `rounding_count` roundings of its entry of `magnitudes`."""
    magnitudes: Array
    """(feature_count, row_count) the sums of the absolute terms of the coefficients."""
    rounding_count: int


@dataclass(frozen=True, eq=False)
class _Terms:
    """The sum over the last axis of `coefficients * features[indices]`. The other axes broadcast to a node's shape.

    Both arrays have the same length on the last axis. `features` is a vector, or None for the constant one.
    """

    coefficients: Array
    indices: Indices
    features: Node | None
    rounding_count: int = 0

    def broadcast_arrays(self, shape: tuple[int, ...]) -> list[Array]:
        return [np.broadcast_to(array, (*shape, array.shape[-1])) for array in (self.coefficients, self.indices)]


def separate_rows(graph: Graph) -> Separation | None:
    """Separate the first output of `graph`, if it is a polynomial in few features, and has twice as many rows."""
    output = copy_to_builder(graph)[0]
    max_feature_count = min(SETTINGS.max_feature_count, output.size // 2)
    expansions: dict[int, list[_Terms]] = {}
    try:
        with np.errstate(all="raise"):
            for node in list_ancestors([output]):
                is_feature = node.size <= max_feature_count and not any(x.index in expansions for x in node.inputs)
                if node.value is None and not is_feature:
                    expansions[node.index] = _expand_node(node, expansions)
            return _collect_terms(output, _get_terms(output, expansions), max_feature_count)
    except UnsupportedOperationError, FloatingPointError:
        return None


def _get_terms(node: Node, expansions: dict[int, list[_Terms]]) -> list[_Terms]:
    if node.index in expansions:
        return expansions[node.index]
    if node.value is not None:
        return [_Terms(node.value.astype(float)[..., None], np.zeros(1, dtype=np.intp), None)]
    return [_Terms(np.ones(1), node.list_indices()[..., None], node.convert_to_float().reshape(node.size))]


def _expand_node(node: Node, expansions: dict[int, list[_Terms]]) -> list[_Terms]:
    """Expand `node`, given the `expansions` of its inputs that are neither features nor constants."""
    operation = node.operation
    if node.function is require_condition:
        return _get_terms(node.inputs[1], expansions)
    inputs = [_get_terms(source, expansions) for source in node.inputs]
    if isinstance(operation, Take):
        return [_take_entries(terms, operation) for terms in inputs[0]]
    if isinstance(operation, Sum):
        return [_sum_axes(terms, node.inputs[0].shape, operation.axes) for terms in inputs[0]]
    is_product = isinstance(operation, MatrixProduct) and isinstance(operation.matrix, np.ndarray)
    if is_product and len(node.inputs[0].shape) == 1 and node.inputs[0].index not in expansions:
        return [_Terms(operation.matrix.T, np.arange(node.inputs[0].size), node.inputs[0])]  # type: ignore[attr-defined]
    if node.function is np.add:
        return inputs[0] + inputs[1]
    if node.function in (np.subtract, np.negative):
        negated = [replace(terms, coefficients=-terms.coefficients) for terms in inputs[-1]]
        return negated if node.function is np.negative else inputs[0] + negated
    if node.function in _SECOND_FACTORS and node.inputs[1].index not in expansions:
        factor = _get_terms(_SECOND_FACTORS[node.function](node.inputs[1]), expansions)[0]
        inputs[1] = [replace(factor, rounding_count=_SECOND_FACTOR_ROUNDINGS)]
    elif node.function not in (np.multiply, np.square):
        raise UnsupportedOperationError(operation.name)
    term_count = _count_terms(inputs[0]) * _count_terms(inputs[-1])
    if term_count > SETTINGS.max_term_count or term_count * node.size > SETTINGS.max_coefficient_count:
        raise UnsupportedOperationError(operation.name)
    return [_multiply_terms(first, second) for first in inputs[0] for second in inputs[-1]]


def _count_terms(expansion: list[_Terms]) -> int:
    return sum(terms.indices.shape[-1] for terms in expansion)


def _take_entries(terms: _Terms, operation: Take) -> _Terms:
    coefficients, indices = (
        array.reshape(-1, array.shape[-1])[operation.indices] for array in terms.broadcast_arrays(operation.input_shape)
    )
    return replace(terms, coefficients=coefficients, indices=indices)


def _sum_axes(terms: _Terms, shape: tuple[int, ...], axes: tuple[int, ...]) -> _Terms:
    """Merge `axes` of the node's `shape` into the last axis of `terms`."""
    kept_shape = [length for axis, length in enumerate(shape) if axis not in axes]
    coefficients, indices = (
        np.moveaxis(array, axes, range(-len(axes), 0)).reshape(*kept_shape, -1)
        for array in terms.broadcast_arrays(shape)
    )
    return replace(terms, coefficients=coefficients, indices=indices)


def _multiply_terms(first: _Terms, second: _Terms) -> _Terms:
    first, second = sorted(
        (first, second), key=lambda terms: terms.features.index if terms.features is not None else -1
    )
    coefficients = first.coefficients[..., :, None] * second.coefficients[..., None, :]
    features = second.features
    feature_count = 1 if features is None else features.size
    indices = first.indices[..., :, None] * feature_count + second.indices[..., None, :]
    if first.features is not None and features is not None:
        is_used = np.bincount(indices.ravel()) > 0
        first_indices, second_indices = np.divmod(np.flatnonzero(is_used), feature_count)
        features = first.features.take(first_indices) * features.take(second_indices)
        indices = (np.cumsum(is_used) - 1)[indices]
    coefficients, indices = (array.reshape(*array.shape[:-2], -1) for array in (coefficients, indices))
    return _Terms(coefficients, indices, features, first.rounding_count + second.rounding_count + 1)


def _collect_terms(output: Node, expansion: list[_Terms], max_feature_count: int) -> Separation | None:
    """Add up the coefficients of each feature in each row of `output`. Feature 0 is the constant one."""
    parts = [output.builder.add_constant(np.ones(1))]
    offsets = {}
    for terms in expansion:
        if terms.features is not None and terms.features.index not in offsets:
            offsets[terms.features.index] = sum(part.size for part in parts)
            parts.append(terms.features)
    shape = (sum(part.size for part in parts), output.size)
    if not 1 < shape[0] <= max_feature_count or math.prod(shape) > SETTINGS.max_coefficient_count:
        return None
    coefficients = np.zeros(math.prod(shape))
    magnitudes = np.zeros(math.prod(shape))
    rows = output.list_indices()[..., None]
    for terms in expansion:
        values, indices = terms.broadcast_arrays(output.shape)
        offset = 0 if terms.features is None else offsets[terms.features.index]
        entries = ((indices + offset) * output.size + rows).ravel()
        np.add.at(coefficients, entries, values.ravel())
        np.add.at(magnitudes, entries, np.abs(values).ravel())
    if not np.isfinite(magnitudes).all():
        return None
    rounding_count = max(terms.rounding_count for terms in expansion) + _count_terms(expansion)
    features = extract_graph([output.builder.concatenate(parts)])
    return Separation(features, coefficients.reshape(shape), magnitudes.reshape(shape), rounding_count)

"""NumPy's sums and other reductions along axes, on tracers."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special

from measurecvx.arrays import Indices
from measurecvx.graph.operations import ArrayFunction, CumulativeSum, Linear, Shape, Sum
from measurecvx.graph.settings import RECORDER
from measurecvx.graph.tracing.context import UnrecordableError, begin_operation
from measurecvx.graph.tracing.element_types import FLOAT, Types, make_types, promote_types
from measurecvx.graph.tracing.rearranging import convert_to_array
from measurecvx.graph.tracing.tracer import IMPLEMENTATIONS, SERIES_IMPLEMENTATIONS, Tracer, apply_ufunc, as_tracer

_ASSOCIATIVE_UFUNCS = (
    np.multiply,
    np.maximum,
    np.minimum,
    np.fmax,
    np.fmin,
    np.logical_and,
    np.logical_or,
    np.logaddexp,
)
# One object for each, so that two recordings of a function are identical.
_EXTREME_INDEX_FUNCTIONS: dict[Any, Callable] = {f: functools.partial(f, axis=-1) for f in (np.argmax, np.argmin)}


def apply_linear(operation: Linear, array: Tracer, shape: Shape, types: Types | None = None) -> Tracer:
    """Record a linear operation. By default, booleans and integers give int64."""
    node = begin_operation().builder.add(operation, [array.node.convert_to_float()], shape)
    return Tracer(node, types or promote_types([array.types, make_types(int)]))


def apply_array_function(function: Callable, *operands: Any, is_smooth: bool) -> Any:
    """Record a function of stacked arrays, with the shapes and dtypes that it gives on identity matrices."""
    builder = begin_operation().builder
    nodes = [as_tracer(operand).node.convert_to_float() for operand in operands]
    examples = [np.eye(*node.shape[-2:]) if len(node.shape) > 1 else 1.0 for node in nodes]
    result = function(*(np.broadcast_to(example, (1, *node.shape)) for example, node in zip(examples, nodes)))

    def record_output(output: np.ndarray, index: int | None) -> Tracer:
        node = builder.add(ArrayFunction(function, is_smooth, index), nodes, output.shape[1:])
        return Tracer(node, make_types(output.dtype))

    if not isinstance(result, tuple):
        return record_output(result, None)
    return type(result)(*(record_output(output, index) for index, output in enumerate(result)))


def reduce_axes(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    array = as_tracer(a) if dtype is None else as_tracer(a).astype(dtype)
    axes = tuple(range(array.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, array.ndim)))
    shape = tuple(length for index, length in enumerate(array.shape) if index not in axes)
    if ufunc is np.add:
        result = apply_linear(Sum(axes), array, shape)
    elif ufunc in _ASSOCIATIVE_UFUNCS:
        if ufunc in (np.logical_and, np.logical_or):
            array = array.astype(bool)
        elif ufunc is np.multiply and array.node.is_boolean:
            array = array.astype(int)
        result = _reduce_pairwise(ufunc, np.moveaxis(array.copy(), axes, range(-len(axes), 0)).reshape(*shape, -1))
    else:
        raise UnrecordableError(f"a reduction by `{ufunc.__name__}`")
    result = result if dtype is None else result.astype(dtype)
    return result.reshape([1 if index in axes else n for index, n in enumerate(array.shape)]) if keepdims else result


def _reduce_pairwise(ufunc: np.ufunc, array: Any) -> Tracer:
    """Reduce the last axis by halving it, so that the graph has only elementwise operations."""
    remainders = []
    while (length := array.shape[-1]) != 1:
        if length % 2 or not length:
            remainders.append(array[..., -1])
        array = ufunc(array[..., : length // 2], array[..., length // 2 : length // 2 * 2])
    result = functools.reduce(ufunc, remainders, array[..., 0])
    return Tracer(result.node, result.types)


def _apply_along_last_axis(function: Callable[[Any], Any], a: Any, axis: int | None) -> Tracer:
    array = as_tracer(a).copy()
    if axis is None:
        return function(array.flatten())
    result = function(np.moveaxis(array, axis, -1))
    return np.moveaxis(result, -1, axis).copy() if result.ndim == array.ndim else result


def _accumulate(ufunc: np.ufunc, a: Any, axis: int | None = None) -> Tracer:
    def accumulate_last_axis(array: Any) -> Any:
        if ufunc is np.add:
            return apply_linear(CumulativeSum(), array, array.shape)
        array = array.astype(int) if ufunc is np.multiply and array.node.is_boolean else array
        return np.stack(list(itertools.accumulate(np.moveaxis(array, -1, 0), ufunc)), axis=-1)

    return _apply_along_last_axis(accumulate_last_axis, a, axis)


def _sort_last_axis(array: Any) -> Any:
    length = array.shape[-1]
    if length > RECORDER.max_network_length:
        return apply_array_function(np.sort, array, is_smooth=False).astype(array.dtype)
    items = list(np.moveaxis(array, -1, 0))
    for sweep in range(length):  # odd-even transposition, in which NaN moves to the end as it does in np.sort
        for index in range(sweep % 2, length - 1, 2):
            first, second = items[index : index + 2]
            items[index : index + 2] = np.fmin(first, second), np.maximum(first, second)
    return np.stack(items, axis=-1)


def _compute_median(array: Any) -> Any:
    ordered = _sort_last_axis(array)
    length = array.shape[-1]
    median = (ordered[..., (length - 1) // 2] * 1.0 + ordered[..., length // 2]) / 2
    return np.maximum(median, np.minimum(median, ordered[..., -1]))  # NaN if any entry is


def _find_extreme_index(function: Callable, a: Any, axis: int | None = None) -> Tracer:
    def scan_last_axis(array: Any) -> Any:
        if not 1 < array.shape[-1] <= RECORDER.max_network_length:
            return apply_array_function(_EXTREME_INDEX_FUNCTIONS[function], array, is_smooth=False)
        extreme, *others = np.moveaxis(array, -1, 0)
        result: Any = 0
        for index, item in enumerate(others, 1):  # the first NaN is the extreme, as in NumPy
            is_extreme = ~np.isnan(extreme) & ~(item <= extreme if function is np.argmax else item >= extreme)
            result = np.where(is_extreme, index, result)
            extreme = np.where(is_extreme, item, extreme)
        return result[()]

    return _apply_along_last_axis(scan_last_axis, a, axis)


def _compute_mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    total = reduce_axes(np.add, a, axis, keepdims=keepdims)
    return total / (as_tracer(a).size // total.size)


def _compute_variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tracer:
    array = as_tracer(a)
    total = reduce_axes(np.add, (array - _compute_mean(array, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / max(array.size // total.size - ddof, 0)


def _compute_average(a: Any, *, weights: Any = None) -> Tracer:
    if weights is None:
        return _compute_mean(a)
    return reduce_axes(np.add, as_tracer(a) * as_tracer(weights)) / reduce_axes(np.add, weights)


def _sum_segments(array: Tracer, starts: Indices) -> Tracer:
    if starts[0] < 0 or starts[-1] >= array.shape[-1] or (np.diff(starts) <= 0).any():
        raise UnrecordableError("`reduceat` with indices that do not increase")
    terms = array[..., starts[0] :]
    return Tracer(terms.node.sum_segments(starts - starts[0]), promote_types([terms.types, make_types(int)]))


def _count_bins(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    bins = np.asarray(x)
    counts = np.bincount(bins, minlength=minlength)
    terms = as_tracer(weights).astype(float)
    if terms.shape != bins.shape:
        raise ValueError("The weights and the bins have different lengths.")
    totals = _sum_segments(terms[np.argsort(bins, kind="stable")], (counts.cumsum() - counts)[counts > 0])
    return np.append(totals, 0.0)[np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)]


def apply_outer(ufunc: np.ufunc, a: Any, b: Any) -> Tracer:
    first = convert_to_array(a)
    second = convert_to_array(b)
    return apply_ufunc(ufunc, first[(..., *(None,) * second.ndim)], second)


def _call_ufunc_method(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "outer" and not options:
        return apply_outer(ufunc, *inputs)
    if method == "reduce":
        return reduce_axes(ufunc, *inputs, **{"axis": 0, **options})
    if method == "accumulate" and (ufunc is np.add or ufunc in _ASSOCIATIVE_UFUNCS):
        return _accumulate(ufunc, *inputs, **{"axis": 0, **options})
    if method == "at" and ufunc is np.add and isinstance(inputs[0], Tracer) and inputs[0].ndim == 1:
        total, indices, values = inputs
        total += _count_bins(indices, np.broadcast_to(as_tracer(values), np.shape(indices)), len(total))
        return None
    if method == "reduceat" and ufunc is np.add and options.keys() <= {"axis"}:
        starts = np.array(inputs[1], dtype=np.intp)
        return _apply_along_last_axis(lambda array: _sum_segments(array, starts), inputs[0], options.get("axis", 0))
    raise UnrecordableError(f"`{ufunc.__name__}` with {', '.join(options) or method}")


def _compute_differences(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array: Any = as_tracer(a)
    edge_shape = [1 if index == axis % array.ndim else length for index, length in enumerate(array.shape)]
    parts = [as_tracer(part) for part in (prepend, array, append) if part is not None]
    if len(parts) > 1:
        array = np.concatenate([part if part.ndim else np.broadcast_to(part, edge_shape) for part in parts], axis)
    leading = (slice(None),) * (axis % array.ndim)
    subtract = operator.ne if array.node.is_boolean else operator.sub
    for _ in range(n):
        array = subtract(array[(*leading, slice(1, None))], array[(*leading, slice(None, -1))])
    return array


def _compute_logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Tracer:
    terms = as_tracer(a).astype(float)
    if b is not None:
        if (weights := as_tracer(b).node.value) is not None and (weights < 0).any():
            raise UnrecordableError("`logsumexp` with negative weights")
        terms = terms + np.log(as_tracer(b).astype(float))
    return reduce_axes(np.logaddexp, terms, axis, keepdims=keepdims)


def _compute_log_softmax(x: Any, axis: Any = None) -> Tracer:
    return as_tracer(x) - _compute_logsumexp(x, axis, keepdims=True)


def _integrate_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    values: Any = np.moveaxis(as_tracer(y), axis, -1)
    steps = dx if x is None else _compute_differences(x if as_tracer(x).ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum(steps * (values[..., 1:] + values[..., :-1]) / 2.0, axis=-1)


def _replace_nan(a: Any, value: float) -> Any:
    array = as_tracer(a).to_numpy()
    return np.where(np.isnan(array), value, array) if array.types == FLOAT else array


def _reduce_series(function: Callable, a: Tracer) -> Any:
    """Reduce a Series. pandas skips NaN, and so do the extrema of polars."""
    array = a.to_numpy()
    if function in (np.max, np.min):
        return reduce_axes(np.fmax if function is np.max else np.fmin, array)
    if not hasattr(a.series, "index"):
        return function(array).item()
    if function is np.mean:
        return np.sum(_replace_nan(array, 0.0)) / np.sum(~np.isnan(array))
    return function(_replace_nan(array, float(function is np.prod)))


_REDUCTIONS: dict[Any, np.ufunc] = {
    np.sum: np.add, np.prod: np.multiply, np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum,
    np.amin: np.minimum, np.nanmax: np.fmax, np.nanmin: np.fmin, np.all: np.logical_and, np.any: np.logical_or,
}  # fmt: skip
_ACCEPTING_SERIES: dict[Any, Callable] = {
    np.bincount: _count_bins,
    np.diff: _compute_differences,
    np.average: _compute_average,
    np.count_nonzero: lambda a, axis=None: reduce_axes(np.add, as_tracer(a).astype(bool), axis),
    np.nansum: lambda a, axis=None: reduce_axes(np.add, _replace_nan(a, 0.0), axis),
    np.trapezoid: _integrate_trapezoid,
    special.logsumexp: _compute_logsumexp,
}
IMPLEMENTATIONS.update(_ACCEPTING_SERIES)
IMPLEMENTATIONS.update(
    {
        **{function: functools.partial(reduce_axes, ufunc) for function, ufunc in _REDUCTIONS.items()},
        **{function: functools.partial(_find_extreme_index, function) for function in (np.argmax, np.argmin)},
        np.ufunc: _call_ufunc_method,
        np.cumsum: functools.partial(_accumulate, np.add),
        np.cumprod: functools.partial(_accumulate, np.multiply),
        np.sort: lambda a, axis=-1: _apply_along_last_axis(_sort_last_axis, a, axis),
        np.median: lambda a, axis=None: _apply_along_last_axis(_compute_median, a, axis),
        np.mean: _compute_mean,
        np.var: _compute_variance,
        np.std: lambda *args, **kwargs: np.sqrt(_compute_variance(*args, **kwargs)),
        special.softmax: lambda x, axis=None: np.exp(_compute_log_softmax(x, axis)),
        special.log_softmax: _compute_log_softmax,
    }
)
SERIES_IMPLEMENTATIONS.update(dict.fromkeys(_ACCEPTING_SERIES))
SERIES_IMPLEMENTATIONS.update(
    {function: functools.partial(_reduce_series, function) for function in (np.sum, np.prod, np.mean, np.max, np.min)}
)

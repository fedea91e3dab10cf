"""The operations that a graph is made of. Each is plain data, and can apply itself to a batch.

A batch is an array whose first axis runs over points, and whose other axes have the shape of one point's value.
"""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.graph.settings import EVALUATION

type Shape = tuple[int, ...]

_HASHED_ENTRY_COUNT = 64


class UnsupportedOperationError(Exception):
    """An interpreter has no rule for an operation of the graph. The message is the operation's name."""


class ArrayKey:
    """A dictionary key that compares arrays bit by bit, and hashes only a sample of a large one."""

    def __init__(self, array: Array) -> None:
        self.array = array
        sample = array if array.size <= _HASHED_ENTRY_COUNT else array.flat[:: 1 + array.size // _HASHED_ENTRY_COUNT]
        self._hash = zlib.crc32(sample.tobytes())  # unlike hash(), it is the same in a process that unpickles the key

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArrayKey):
            return False
        left = self.array
        right = other.array
        if left.shape != right.shape or left.dtype != right.dtype:
            return False
        return left is right or left.tobytes() == right.tobytes()


class Operation(ABC):
    @abstractmethod
    def apply(self, *batches: Array) -> Array:
        """Compute the result from one batch for each input. A batch of length one serves every point."""

    def apply_points_last(self, *batches: Array) -> Array:
        """The same for batches whose last axis runs over points. The rounding is that of `apply`."""
        result = self.apply(*(np.ascontiguousarray(_move_points_first(batch)) for batch in batches))
        return np.ascontiguousarray(_move_points_last(result))

    @property
    def key(self) -> Hashable:
        """Equal for operations that compute the same function."""
        return self

    @property
    def name(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Input(Operation):
    """The point, as a vector."""

    def apply(self, *batches: Array) -> Array:
        return batches[0]


@dataclass(frozen=True, eq=False)
class Constant(Operation):
    value: Array

    def apply(self, *batches: Array) -> Array:
        return self.value[None]

    @cached_property
    def key(self) -> Hashable:
        return ArrayKey(self.value) if self.value.ndim else self.value.tobytes()


@dataclass(frozen=True)
class Elementwise(Operation):
    """A ufunc, `np.where` or a function of `graph.functions`, on inputs that broadcast together."""

    function: Any

    def apply(self, *batches: Array) -> Array:
        ndim = max(batch.ndim for batch in batches) - 1
        return self.function(*(pad_axes(batch, ndim) for batch in batches))

    @property
    def key(self) -> Hashable:
        return self.function

    @property
    def name(self) -> str:
        return get_function_name(self.function)


@dataclass(frozen=True, eq=False)
class Take(Operation):
    """The entries of the flattened input at `indices`, in the shape of `indices`."""

    indices: Indices
    input_shape: Shape

    def apply(self, *batches: Array) -> Array:
        (batch,) = batches
        if self._slices is not None:
            return batch[self._slices].reshape(len(batch), *self.indices.shape)
        return batch.reshape(len(batch), math.prod(self.input_shape)).take(self.indices, axis=1)

    def apply_points_last(self, *batches: Array) -> Array:
        (batch,) = batches
        if self._slices is not None:
            return batch[self._slices[1:]].reshape(*self.indices.shape, batch.shape[-1])
        return batch.reshape(math.prod(self.input_shape), batch.shape[-1]).take(self.indices, axis=0)

    @cached_property
    def key(self) -> Hashable:
        return Take, ArrayKey(self.indices)

    @cached_property
    def _slices(self) -> tuple[slice, ...] | None:
        """The basic index that selects the same entries without a copy, if there is one."""
        flat = self.indices.ravel()
        if not flat.size:
            return None
        first = int(flat[0])
        if flat.tobytes() == np.arange(first, first + flat.size).tobytes():
            if flat.size == math.prod(self.input_shape):
                return (slice(None),)
            if len(self.input_shape) == 1:
                return slice(None), slice(first, first + flat.size)
        if len(self.input_shape) < 2:
            return None
        corners = np.unravel_index(flat[[0, -1]], self.input_shape)
        slices = tuple(slice(first, last + 1) for first, last in np.array(corners).tolist())
        selected = np.arange(math.prod(self.input_shape)).reshape(self.input_shape)[slices]
        return (slice(None), *slices) if np.array_equal(selected.ravel(), flat) else None


@dataclass(frozen=True)
class Concatenate(Operation):
    """The flattened inputs, end to end."""

    def apply(self, *batches: Array) -> Array:
        sizes = [math.prod(batch.shape[1:]) for batch in batches]
        result = np.empty((max(map(len, batches)), sum(sizes)), np.result_type(*{batch.dtype for batch in batches}))
        start = 0
        for batch, size in zip(batches, sizes):
            result[:, start : start + size] = batch.reshape(len(batch), size)
            start += size
        return result

    def apply_points_last(self, *batches: Array) -> Array:
        sizes = [math.prod(batch.shape[:-1]) for batch in batches]
        result = np.empty((sum(sizes), max([batch.shape[-1] for batch in batches])), batches[0].dtype)
        start = 0
        for batch, size in zip(batches, sizes):
            result[start : start + size] = batch.reshape(size, batch.shape[-1])
            start += size
        return result


class Linear(Operation):
    """A linear function of one input, with constant coefficients."""

    @abstractmethod
    def build_matrix(self, input_shape: Shape) -> sp.csr_array:
        """Build the matrix that takes the flattened input to the flattened result."""

    @abstractmethod
    def count_terms(self, input_shape: Shape) -> int:
        """Bound the number of terms in one entry of the result."""

    @property
    def absolute(self) -> Linear:
        """The function with the absolute values of these coefficients. It is `self` if they are all zero or one."""
        return self


@dataclass(frozen=True)
class Sum(Linear):
    axes: tuple[int, ...]

    def apply(self, *batches: Array) -> Array:
        (batch,) = batches
        if not self._is_short(batch.shape[1:]):
            return np.add.reduce(batch, axis=tuple(axis + 1 for axis in self.axes))
        total = batch[..., 0] + batch[..., 1]
        for index in range(2, batch.shape[-1]):
            total += batch[..., index]
        return total

    def apply_points_last(self, *batches: Array) -> Array:
        (batch,) = batches
        if not self._is_short(batch.shape[:-1]):
            return super().apply_points_last(batch)
        return _move_points_last(self.apply(_move_points_first(batch)))

    def _is_short(self, input_shape: Shape) -> bool:
        """Whether the sum is over a last axis so short that it is taken slice by slice."""
        return self.axes == (len(input_shape) - 1,) and 2 <= input_shape[-1] < EVALUATION.min_reduced_axis_length

    def build_matrix(self, input_shape: Shape) -> sp.csr_array:
        kept_shape = [1 if axis in self.axes else length for axis, length in enumerate(input_shape)]
        rows = np.broadcast_to(np.arange(math.prod(kept_shape)).reshape(kept_shape), input_shape).ravel()
        return sp.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (math.prod(kept_shape), len(rows)))

    def count_terms(self, input_shape: Shape) -> int:
        return math.prod(input_shape[axis] for axis in self.axes)


class LastAxisLinear(Linear):
    """A linear function that acts on the last axis."""

    @abstractmethod
    def build_axis_matrix(self, length: int) -> sp.csr_array: ...

    def build_matrix(self, input_shape: Shape) -> sp.csr_array:
        matrix = self.build_axis_matrix(input_shape[-1])
        if len(input_shape) == 1:
            return matrix
        return sp.csr_array(sp.kron(sp.eye_array(math.prod(input_shape[:-1])), matrix, format="csr"))

    def count_terms(self, input_shape: Shape) -> int:
        return input_shape[-1]


@dataclass(frozen=True, eq=False)
class SegmentSum(LastAxisLinear):
    """The sums of the segments that begin at the increasing indices `starts`, of which the first is zero."""

    starts: Indices

    def apply(self, *batches: Array) -> Array:
        return np.add.reduceat(batches[0], self.starts, axis=-1)

    def build_axis_matrix(self, length: int) -> sp.csr_array:
        return sp.csr_array((np.ones(length), np.arange(length), np.append(self.starts, length)))

    def count_terms(self, input_shape: Shape) -> int:
        return int(np.diff(self.starts, append=input_shape[-1]).max())

    @property
    def key(self) -> Hashable:
        return SegmentSum, ArrayKey(self.starts)


@dataclass(frozen=True)
class CumulativeSum(LastAxisLinear):
    def apply(self, *batches: Array) -> Array:
        return np.cumsum(batches[0], axis=-1)

    def build_axis_matrix(self, length: int) -> sp.csr_array:
        return sp.csr_array(np.tri(length, dtype=bool), dtype=float)


@dataclass(frozen=True, eq=False)
class MatrixProduct(LastAxisLinear):
    """The input times a dense or sparse `matrix`, on the right."""

    matrix: Any

    def apply(self, *batches: Array) -> Array:
        (batch,) = batches
        product = batch.reshape(math.prod(batch.shape[:-1]), batch.shape[-1]) @ self.matrix
        return product.reshape(*batch.shape[:-1], self.matrix.shape[1])

    def build_axis_matrix(self, length: int) -> sp.csr_array:
        return sp.csr_array(self.matrix.T)

    @cached_property
    def absolute(self) -> Linear:
        return MatrixProduct(abs(self.matrix))

    @property
    def key(self) -> Hashable:
        matrix = self.matrix
        if not sp.issparse(matrix):
            return MatrixProduct, ArrayKey(matrix)
        matrix = matrix.tocsc()
        return MatrixProduct, matrix.shape, *map(ArrayKey, (matrix.data, matrix.indices, matrix.indptr))


@dataclass(frozen=True)
class ArrayFunction(Operation):
    """A function that treats leading axes as a stack, as those of `np.linalg` do. It can only be evaluated."""

    function: Callable
    is_smooth: bool
    output_index: int | None = None

    def apply(self, *batches: Array) -> Array:
        result = self.function(*batches)
        return np.asarray(result if self.output_index is None else result[self.output_index], dtype=float)

    @property
    def name(self) -> str:
        return get_function_name(self.function)


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """`table[input]`, for a scalar input that is a valid index."""

    table: Array

    def apply(self, *batches: Array) -> Array:
        return self.table.take(batches[0].astype(np.intp), axis=0)


@dataclass(frozen=True, eq=False)
class TakeByLookup(Operation):
    """The entries of the flattened first input at the indices `table[second input]`."""

    table: Indices

    def apply(self, *batches: Array) -> Array:
        batch, rows = batches
        return np.take_along_axis(batch.reshape(len(batch), -1), self.table[rows.astype(np.intp)], axis=1)


def _move_points_first(batch: Array) -> Array:
    return batch.transpose(-1, *range(batch.ndim - 1))


def _move_points_last(batch: Array) -> Array:
    return batch.transpose(*range(1, batch.ndim), 0)


def pad_axes(batch: Array, ndim: int) -> Array:
    """Insert unit axes after the first, so that `batch` broadcasts as a value with `ndim` axes."""
    missing_count = ndim + 1 - batch.ndim
    return batch[(slice(None), *(None,) * missing_count)] if missing_count > 0 else batch


def get_function_name(function: Any) -> str:
    function = getattr(function, "function", getattr(function, "func", function))
    return getattr(function, "__name__", type(function).__name__).lstrip("_")

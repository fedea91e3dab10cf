"""The elementwise functions of a graph that are not ufuncs, and the classes of functions that interpreters share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.graph.operations import ArrayKey

COMPARISONS = frozenset({np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal})
LOGICAL_FUNCTIONS = frozenset({np.logical_and, np.logical_or, np.logical_xor, np.logical_not})
CLASSIFIERS = frozenset({np.isnan, np.isinf, np.isfinite})
BOOLEAN_FUNCTIONS = COMPARISONS | LOGICAL_FUNCTIONS | CLASSIFIERS
ROUNDING_FUNCTIONS = frozenset({np.floor, np.ceil, np.trunc, np.rint})


def convert_to_float(mask: Array) -> Array:
    return np.asarray(mask, dtype=float)


def select_max(first: Array, second: Array) -> Array:
    """Python's `max`, which keeps `first` if either is NaN."""
    return np.where(second > first, second, first)


def select_min(first: Array, second: Array) -> Array:
    """Python's `min`, which keeps `first` if either is NaN."""
    return np.where(second < first, second, first)


def require_condition(condition: Array, value: Array) -> Array:
    """Return `value`, or NaN where `condition` is false. Unlike `np.where`, it marks an error, not a discontinuity."""
    return np.where(condition, value, np.nan)


MAXIMA = frozenset({np.maximum, np.fmax, select_max})
MINIMA = frozenset({np.minimum, np.fmin, select_min})
ARITHMETIC_FUNCTIONS = frozenset(
    {np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.reciprocal, np.sqrt, np.absolute, np.sign}
    | {np.where, convert_to_float, require_condition, *MAXIMA, *MINIMA, *BOOLEAN_FUNCTIONS, *ROUNDING_FUNCTIONS}
)
"""The functions that cost no more than copying an entry. The others cost five to a hundred times as much."""


@dataclass(frozen=True)
class OpaqueFunction:
    """A library's elementwise function, with the dtype that each argument is passed in. It can only be evaluated."""

    function: Callable
    dtypes: tuple[Any, ...]
    output_index: int | None = None

    def __call__(self, *arguments: Array) -> Array:
        result = self.function(*(np.asarray(argument, dtype) for argument, dtype in zip(arguments, self.dtypes)))
        return convert_to_float(result if self.output_index is None else result[self.output_index])


class _TableFunction:
    """A function whose fields are arrays or strings. Two are equal if their fields are."""

    @cached_property
    def _key(self) -> tuple[Hashable, ...]:
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        return tuple(ArrayKey(value) if isinstance(value, np.ndarray) else value for value in values)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True, eq=False)
class SearchSorted(_TableFunction):
    """`np.searchsorted` in increasing `knots`, as a float."""

    knots: Array
    side: Literal["left", "right"]

    def __call__(self, x: Array) -> Array:
        return convert_to_float(np.searchsorted(self.knots, x, self.side))


@dataclass(frozen=True, eq=False)
class PiecewisePolynomial(_TableFunction):
    """Σₖ coefficients[k, i]·(x − knots[i])ᵏ on piece i. The first and last pieces extend without bound.

    `coefficients` has shape (degree + 1, pieces), and `knots` has one more entry than there are pieces. The function
    that a kernel records is continuous. Its derivatives need not be.
    """

    knots: Array
    coefficients: Array

    def find_pieces(self, x: Array) -> Indices:
        return np.searchsorted(self.knots[1:-1], x, "right")

    def __call__(self, x: Array) -> Array:
        pieces = self.find_pieces(x)
        offsets = x - self.knots[pieces]
        total = self.coefficients[-1][pieces]
        for coefficients in self.coefficients[-2::-1]:
            total = total * offsets + coefficients[pieces]
        return total

    @cached_property
    def derivative(self) -> PiecewisePolynomial:
        if len(self.coefficients) == 1:
            return PiecewisePolynomial(self.knots, np.zeros_like(self.coefficients))
        return PiecewisePolynomial(self.knots, self.coefficients[1:] * np.arange(1, len(self.coefficients))[:, None])

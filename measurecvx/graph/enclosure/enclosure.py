"""Bounds on one value of a graph over many boxes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from measurecvx.arrays import EPSILON, Array, make_slices
from measurecvx.graph.enclosure import intervals
from measurecvx.graph.enclosure.cases import CaseSplit
from measurecvx.graph.enclosure.intervals import Interval
from measurecvx.graph.enclosure.monomials import get_support, join_supports, locate_monomials
from measurecvx.graph.enclosure.settings import ENCLOSURE
from measurecvx.graph.enclosure.taylor_model import TaylorModel
from measurecvx.graph.instructions import transpose_short_rows
from measurecvx.graph.operations import (
    Linear,
    Take,
    UnsupportedOperationError,
    get_function_name,
    pad_axes,
)

RULES: dict[Any, Callable] = {}
"""For each elementwise function, or class of them, the function that encloses it. `rules.py` fills it."""


class Boxes:
    """n boxes with corners of shape (n, dim). On each, coordinate `axes[i]` is centre + radius·tᵢ with |tᵢ| ≤ 1.

    The other coordinates have no width. Enclosing a function records where it has breakpoints in the boxes.
    """

    def __init__(
        self, lower: Array, upper: Array, order: int, axes: Sequence[int] | None = None, is_paired: bool = False
    ) -> None:
        self.lower = lower
        self.upper = upper
        self.order = order
        self.axes = list(range(lower.shape[1]) if axes is None else axes)
        hull = TaylorModel.from_interval(lower, upper)
        self.centre = hull.constant
        self.radius = hull.error
        self.breakpoint_slabs = np.full((len(lower), len(self.axes), 2), np.nan)
        """For each box and variable, the ends in t of a slab that contains a jump or a kink, if one is known."""
        self.case_split = CaseSplit(len(lower), is_paired)
        self.max_entry_count = 1
        """The largest number of entries that an intermediate result has had for one box."""

    def enclose_point(self) -> Enclosure:
        """Enclose the point itself, with shape (dim,)."""
        support = get_support((variable,) for variable in range(len(self.axes)))
        coefficients = self.radius * np.eye(self.lower.shape[1])[self.axes, None]
        model = TaylorModel(self.centre, np.zeros((1, 1)), np.abs(self.centre) + self.radius, support, coefficients)
        return Enclosure(model, (self.lower, self.upper), self)

    def record_breakpoints(self, switching: TaylorModel, is_undecided: Array) -> None:
        """Record slabs that contain the zeros of `switching`, by one interval Newton step along each variable."""
        rows = np.arange(len(self.lower))

        def flatten(array: Array) -> Array:
            return np.broadcast_to(array, (len(rows), *is_undecided.shape[1:])).reshape(len(rows), -1)

        for variable in range(len(self.axes)):
            if (slope := switching.terms.get((variable,))) is None:
                continue
            roots = -switching.constant / slope
            radii = (switching.deviation - np.abs(slope)) / np.abs(slope)
            distances = flatten(np.where(is_undecided & (radii < ENCLOSURE.max_slab_width), np.abs(roots), np.inf))
            nearest = rows, distances.argmin(axis=1)
            is_new = np.isfinite(distances[nearest]) & np.isnan(self.breakpoint_slabs[:, variable, 0])
            slabs = flatten(roots)[nearest][:, None] + flatten(radii)[nearest][:, None] * [-1, 1]
            self.breakpoint_slabs[is_new, variable] = slabs[is_new]


class Enclosure(NDArrayOperatorsMixin):
    """On each box the value lies within a Taylor `model`, and also within `bounds`, which serve for wide boxes.

    Each array has a first axis over the boxes, and they all broadcast together. A constant has no `boxes`. Operators,
    ufuncs and `np.where` give further enclosures.
    """

    def __init__(self, model: TaylorModel, bounds: Interval, boxes: Boxes | None, is_boolean: bool = False) -> None:
        self.model = model
        self.bounds = bounds
        self.boxes = boxes
        self.is_boolean = is_boolean
        shape = np.broadcast(*bounds, model.size, model.error)
        self.shape: tuple[int, ...] = shape.shape[1:]
        self.size: int = shape.size // shape.shape[0]
        if boxes is not None:
            boxes.max_entry_count = max(boxes.max_entry_count, self.size)

    @classmethod
    def from_constant(cls, value: Any) -> Self:
        """Enclose a number or an array exactly. An enclosure is returned as it is."""
        if isinstance(value, cls):
            return value
        array = np.asarray(value)
        batch = transpose_short_rows(array).astype(float, copy=False)[None]
        return cls(TaylorModel.from_constant(batch), (batch, batch), None, array.dtype == bool)

    @cached_property
    def range(self) -> Interval:
        """The tightest interval that the model and the bounds give."""
        if self.boxes is None:
            return self.bounds
        centre = self.model.constant
        radius = self.model.deviation * (1 + 2 * EPSILON) + EPSILON * np.abs(centre)
        return np.fmax(self.bounds[0], centre - radius), np.fmin(self.bounds[1], centre + radius)

    @classmethod
    def apply(cls, function: Any, *operands: Any) -> Self:
        """Enclose an elementwise function of enclosures and constants."""
        items = align_enclosures(operands)
        if all(item.boxes is None for item in items):
            return cls.from_constant(function(*(item.bounds[0] for item in items))[0])
        if function in RULES:
            return RULES[function](*items)
        if type(function) in RULES:
            return RULES[type(function)](function, *items)
        raise UnsupportedOperationError(get_function_name(function))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Self:
        return self.apply(ufunc, *inputs)

    def __array_function__(self, function: Callable, types: Any, args: Any, kwargs: Any) -> Self:
        return self.apply(function, *args)

    @classmethod
    def concatenate(cls, parts: Sequence[Enclosure]) -> Self:
        """Enclose the vector of the flattened `parts`, end to end."""
        spans = make_slices(part.size for part in parts)
        size = spans[-1].stop

        def join_arrays(arrays: Sequence[Array]) -> Array:
            joined = np.empty((max(map(len, arrays)), size))
            for part, array, span in zip(parts, arrays, spans):
                entries = joined[:, span].reshape(len(joined), *part.shape, copy=False)
                entries[...] = pad_axes(array, len(part.shape))
            return joined

        models = [part.model for part in parts]
        support = join_supports(*{model.support for model in models})
        box_count = max((model.coefficients.shape[1] for model in models if model.support.count), default=1)
        coefficients = np.zeros((support.count, box_count, size))
        for part, model, span in zip(parts, models, spans):
            if model.support.count:
                entries = coefficients[..., span].reshape(support.count, box_count, *part.shape, copy=False)
                entries[locate_monomials(model.support, support)] = model.coefficients
        scores = {
            variable: join_arrays([model.branching_scores.get(variable, np.zeros(1)) for model in models])
            for variable in sorted({variable for model in models for variable in model.branching_scores})
        }
        constant, error, sizes = map(join_arrays, zip(*((model.constant, model.error, model.size) for model in models)))
        model = TaylorModel(constant, error, sizes, support, coefficients, scores)
        bounds = join_arrays([part.bounds[0] for part in parts]), join_arrays([part.bounds[1] for part in parts])
        return cls(model, bounds, get_boxes(parts), all(part.is_boolean for part in parts))

    def broadcast_array(self, array: Array) -> Array:
        """Broadcast one of this enclosure's arrays to its full shape, apart from the first axis."""
        if array.shape[1:] == self.shape:
            return array
        return np.broadcast_to(pad_axes(array, len(self.shape)), (len(array), *self.shape))

    def map_arrays(self, rearrange: Callable[[Array], Array]) -> Self:
        """Apply a function that only moves or copies entries to each array."""
        lower = rearrange(self.bounds[0])
        upper = lower if self.boxes is None else rearrange(self.bounds[1])
        return type(self)(self.model.map_linearly(rearrange), (lower, upper), self.boxes, self.is_boolean)

    def take(self, operation: Take) -> Self:
        result = self.map_arrays(lambda array: operation.apply(self.broadcast_array(array)))
        if result.size < self.size:  # one coordinate of the point has no terms in the others
            result.model = result.model.drop_zero_terms()
        return result

    def __getitem__(self, key: Any) -> Self:
        return self.take(Take(np.asarray(np.arange(self.size).reshape(self.shape)[key]), self.shape))

    def apply_linear(self, operation: Linear) -> Self:
        def apply_signed(array: Array) -> Array:
            return operation.apply(self.broadcast_array(array))

        def apply_absolute(array: Array) -> Array:
            return operation.absolute.apply(self.broadcast_array(array))

        term_count = operation.count_terms(self.shape)
        model = self.model.map_linearly(apply_signed, apply_absolute).add_rounding_error(term_count)
        absolute = None if operation.absolute is operation else apply_absolute
        return type(self)(model, intervals.apply_linear(self.range, apply_signed, term_count, absolute), self.boxes)


def align_enclosures(operands: Sequence[Any]) -> list[Enclosure]:
    """Convert `operands` to enclosures with the same number of axes."""
    items = [Enclosure.from_constant(operand) for operand in operands]
    ndim = max(len(item.shape) for item in items)
    return [item if len(item.shape) == ndim else item.map_arrays(lambda array: pad_axes(array, ndim)) for item in items]


def get_boxes(items: Sequence[Enclosure]) -> Any:
    return next((item.boxes for item in items if item.boxes is not None), None)

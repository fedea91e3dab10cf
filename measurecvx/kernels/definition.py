"""The user's function, whose values define a kernel."""

import contextlib
import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains.base import Domain
from measurecvx.kernels.checks import convert_to_floats, describe_point
from measurecvx.kernels.executors import check_deadline

_IGNORE_EXCEPTIONS = contextlib.suppress(Exception)


@dataclass(frozen=True)
class Definition:
    """A `function` of one point of `domain`, or with `is_vectorized` of points along a first axis."""

    function: Callable
    domain: Domain
    is_vectorized: bool
    is_python_float: bool
    """Whether one point is passed as a Python float."""
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def evaluate(self, points: Array, out: Array | None = None) -> Array:
        """Compute the values (n, size) at `points` (n, dim), in a new array or the contiguous `out`.

        They may be NaN or infinite.
        """
        values = np.empty((len(points), *self.shape)) if out is None else out.reshape(len(points), *self.shape)
        if self.is_vectorized and len(points):
            values[...] = self._require_shape(self._call_vectorized(points), 1, points[0])
        else:
            for index, point in enumerate(points):
                check_deadline()
                values[index] = self._require_shape(self.call(point), 0, point)
        return values.reshape(len(points), self.size)

    def evaluate_or_default(self, points: Array, default: Array | float = np.nan) -> Array:
        """Compute the values (n, size), with `default` at the points where the function raises."""
        values = np.full((len(points), self.size), default)
        for index, point in enumerate(points):
            check_deadline()
            with _IGNORE_EXCEPTIONS:
                values[index] = self._require_shape(self.call(point), 0, point).ravel()
        return values

    def call(self, point: Array) -> Array:
        """Compute the value, of any shape, at one point (dim,)."""
        if self.is_vectorized:
            return self._call_vectorized(point[None])[0]
        argument = point[0] if self.domain.scalar else point.copy()
        try:
            try:
                value = self.function(float(argument) if self.is_python_float else argument)
            except ZeroDivisionError, OverflowError:
                if not self.is_python_float:
                    raise
                value = self.function(argument)  # a NumPy float gives infinities, as the graph does
        except Exception as error:
            error.add_note(f"The kernel raised this at {describe_point(self.domain, point)}.")
            raise
        return convert_to_floats(value, self.domain, point)

    def divides_by_zero(self, point: Array) -> bool:
        """Whether NumPy reports a division by zero, 0/0 included, during the call at `point` (dim,)."""
        log = io.StringIO()
        with np.errstate(divide="log", invalid="log", call=log):
            self.call(point)
        return any(line.endswith(("divide", "power", "reciprocal")) for line in log.getvalue().splitlines())

    def _call_vectorized(self, points: Array) -> Array:
        try:
            result = self.function(self.domain.to_user_points(points).copy())
        except Exception as error:
            first = describe_point(self.domain, points[0])
            error.add_note(f"The vectorized kernel raised this on {len(points)} points, from {first}.")
            raise
        values = convert_to_floats(result, self.domain, points[0])
        if values.shape[:1] != (len(points),):
            raise ValueError(
                f"A vectorized kernel returns its values along a first axis, but for {len(points)} points it returned "
                f"shape {values.shape}. Put the points' axis first, or drop mc.vectorized and write it for one point."
            )
        return values

    def _require_shape(self, values: Array, leading_axis_count: int, point: Array) -> Array:
        if (shape := values.shape[leading_axis_count:]) != self.shape:
            raise ValueError(
                f"The kernel returned shape {shape} at {describe_point(self.domain, point)}, but shape {self.shape} "
                "elsewhere. A kernel's shape must be the same at every point."
            )
        return values

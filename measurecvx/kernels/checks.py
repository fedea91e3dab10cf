"""What a kernel may return, and the errors that name the point where it does not."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains.base import Domain


def describe_point(domain: Domain, point: Array) -> str:
    """Write a point as the user would."""
    return f"the point {float(point[0])!r}" if domain.scalar else f"the point {point.tolist()}"


def convert_to_floats(value: Any, domain: Domain, point: Array) -> Array:
    """Convert what the function returned at `point` to a float array."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    if isinstance(value, float):
        return np.array(value)
    if _contains_expression(value):
        raise TypeError(
            f"The kernel returned a cvxpy expression at {describe_point(domain, point)}. A kernel returns numbers: "
            "write it with NumPy, and keep variables and parameters outside the integral, or use mc.worst_case."
        )
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"The kernel returned entries of different shapes at {describe_point(domain, point)}."
        ) from error
    if array.dtype.kind == "c":
        raise TypeError(
            f"The kernel returned a complex value at {describe_point(domain, point)}. "
            "Return its real and imaginary parts, or check for a root of a negative number."
        )
    if array.dtype.kind in "biuf" or (array.dtype == object and all(hasattr(x, "__float__") for x in array.flat)):
        return array.astype(float)
    raise TypeError(
        f"The kernel returned {value!r:.80} at {describe_point(domain, point)}, not a number or an array of them."
    )


def _contains_expression(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list | tuple):
        return any(_contains_expression(item) for item in value if not isinstance(item, float))
    return isinstance(value, cp.Expression)


def are_all_allowed(values: Array, log: bool) -> bool:
    """Whether there is no NaN, no +inf and, outside a log kernel, no -inf."""
    if not values.size:
        return True
    if log:
        return np.maximum.reduce(values, None) < math.inf
    return bool(np.vdot(values, values) < math.inf or np.isfinite(values).all())  # the first takes half the time


def is_allowed(values: Array, log: bool) -> Array:
    return values < math.inf if log else np.isfinite(values)


def require_allowed(values: Array, points: Array, domain: Domain, shape: tuple[int, ...], log: bool) -> None:
    """Raise at the first of the values (n, size) that a kernel may not return."""
    if are_all_allowed(values, log):
        return
    row, column = np.argwhere(~is_allowed(values, log))[0]
    value = values[row, column]
    index = tuple(map(int, np.unravel_index(column, shape))) if shape else ()
    entry = f" in entry {index[0] if len(index) == 1 else index}" if index else ""
    remedy = "Check its data and its formula there, or shrink the domain."
    if value == -math.inf:
        remedy = "Only the kernel of log_expect may be -inf. Check the formula there, or shrink the domain."
    name = "NaN" if math.isnan(value) else f"{value:+}"
    raise ValueError(f"The kernel returned {name}{entry} at {describe_point(domain, points[row])}. {remedy}")

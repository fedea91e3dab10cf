"""Raising a batch to constant small integer exponents by multiplication. `np.power` calls pow() for each entry."""

import functools
import math
from collections.abc import Callable

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.graph.operations import Shape
from measurecvx.graph.settings import EVALUATION


def specialize_power(base_shape: Shape, exponents: Array, is_points_last: bool) -> Callable[[Array], Array] | None:
    """Make the function that raises a batch of `base_shape` to `exponents`, or return None if pow() is needed."""
    allowed = range(EVALUATION.max_multiplied_exponent + 1)
    if not exponents.ndim:
        exponent = float(exponents)
        return functools.partial(_multiply_repeatedly, int(exponent)) if exponent in allowed[3:] else None
    if not (exponents.size and float(exponents.flat[-1]) in allowed and set(exponents.ravel().tolist()) <= {*allowed}):
        return None
    size = math.prod(base_shape)
    indices = exponents.astype(np.intp) * size + np.arange(size).reshape(base_shape)
    return functools.partial(_look_up_powers, int(exponents.max()), size, indices, is_points_last)


def _multiply_repeatedly(exponent: int, base: Array) -> Array:
    if exponent == 1:
        return base
    power = np.square(_multiply_repeatedly(exponent // 2, base))
    return np.multiply(power, base, out=power) if exponent % 2 else power


def _look_up_powers(max_exponent: int, size: int, indices: Indices, is_points_last: bool, base: Array) -> Array:
    """Tabulate the powers (max_exponent + 1, size, n) of `base`, and select those at `indices`."""
    columns = base.reshape(size, base.shape[-1]) if is_points_last else base.reshape(len(base), size).T
    table = np.empty((max_exponent + 1, *columns.shape))
    table[0] = 1
    for exponent in range(max_exponent):
        np.multiply(table[exponent], columns, table[exponent + 1])
    rows = table.reshape(len(table) * size, columns.shape[1])
    return rows.take(indices, axis=0) if is_points_last else rows.T.take(indices, axis=1)

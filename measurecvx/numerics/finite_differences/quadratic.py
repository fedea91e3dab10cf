"""Finite differences that stay inside the domain."""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.finite_differences.settings import STENCILS


class StepBounds(Protocol):
    """Bounds (n, p) on the steps from each of n points, with `lower` <= 0 <= `upper`."""

    @property
    def lower(self) -> Array: ...

    @property
    def upper(self) -> Array: ...


@cache
def _get_pattern(axis_count: int) -> tuple[Array, Array, Indices, Indices]:
    """Which axes take their near and their far offset at each point of the stencil, and the pairs of axes."""
    first, second = np.triu_indices(axis_count, 1)
    axes = np.eye(axis_count)
    pairs = axes[first] + axes[second]
    origin = np.zeros((1, axis_count))
    return np.vstack([origin, axes, 0 * axes, pairs]), np.vstack([origin, 0 * axes, axes, 0 * pairs]), first, second


@dataclass(frozen=True)
class Stencil:
    """Offsets around n points: two along each of the p axes of a chart, and one for each pair of axes.

    `near` (n, p) is the signed first offset. The second is its opposite, or its double where `is_one_sided`, at a face.
    """

    near: Array
    is_one_sided: Array | None

    @classmethod
    def fit_in_chart(cls, chart: StepBounds, spacing: Array) -> Stencil:
        if (np.minimum(chart.upper, -chart.lower) >= spacing).all():
            return cls(spacing, None)
        is_forward = chart.upper >= -chart.lower
        spacing = np.minimum(spacing, np.maximum(np.maximum(chart.upper, -chart.lower) / 2, STENCILS.min_spacing))
        return cls(np.where(is_forward, spacing, -spacing), np.minimum(chart.upper, -chart.lower) < spacing)

    def repeat_points(self, count: int) -> Stencil:
        """Each stencil so many times in a row, to differentiate several functions at each point."""
        is_one_sided = None if self.is_one_sided is None else self.is_one_sided.repeat(count, axis=0)
        return Stencil(self.near.repeat(count, axis=0), is_one_sided)

    def make_offsets(self, centred: bool = False) -> Array:
        """The offsets (n, s, p), after a zero one if `centred`."""
        near, far, _, _ = _get_pattern(self.near.shape[1])
        pattern = (
            near - far if self.is_one_sided is None else near + far * np.where(self.is_one_sided, 2.0, -1.0)[:, None]
        )
        return self.near[:, None] * pattern[..., (0 if centred else 1) :, :]

    def compute_differences(self, centre_values: Array, values: Array) -> tuple[Array, Array]:
        """First and second differences (n, p, m) per `near`, from values (n, m) and (n, s, m)."""
        axis_count = self.near.shape[1]
        near = values[:, :axis_count] - centre_values[:, None]
        second = values[:, axis_count : 2 * axis_count] - centre_values[:, None]
        second += near
        if self.is_one_sided is not None:
            second[self.is_one_sided] -= 3 * near[self.is_one_sided]
        near -= 0.5 * second
        return near, second

    def fit_quadratic(self, centre_values: Array, values: Array) -> tuple[Array, Array]:
        """Gradient (n, p) and Hessian (n, p, p) in units of the spacing, from values (n,) and (n, s)."""
        count, axis_count = self.near.shape
        first, second = self.compute_differences(centre_values[:, None], values[:, :, None])
        sign = np.sign(self.near)
        if axis_count == 1:
            return first[:, :, 0] * sign, second
        hessian = np.zeros((count, axis_count, axis_count))
        hessian.reshape(count, -1)[:, :: axis_count + 1] = second[:, :, 0]
        _, _, i, j = _get_pattern(axis_count)
        mixed = values[:, 2 * axis_count :] - values[:, i] - values[:, j] + centre_values[:, None]
        hessian[:, i, j] = hessian[:, j, i] = mixed * sign[:, i] * sign[:, j]
        return first[:, :, 0] * sign, hessian


def decompose_symmetric(matrices: Array) -> tuple[Array, Array]:
    """`np.linalg.eigh` of a stack, without its overhead where the order is one."""
    if matrices.shape[-1] == 1:
        return matrices[:, 0], np.ones_like(matrices)
    return np.linalg.eigh(matrices)

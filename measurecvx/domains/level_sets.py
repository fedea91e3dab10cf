"""Charts in which the zero sets of nearby functions are faces.

Each such function replaces one axis of a domain's chart. The step along that axis is the change in the function, and
Newton's method solves for the replaced coordinates. Local maximization and sliding then treat a slanted or curved zero
set like the boundary of a box.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains.base import Chart, clamp, keep_unmoved
from measurecvx.domains.settings import LEVEL_SETS
from measurecvx.numerics.finite_differences.one_sided import estimate_jacobians


@dataclass(frozen=True)
class LevelSetLinearization:
    """The functions at n points, in the charts there."""

    values: Array
    """(n, count)"""
    gradients: Array
    """(n, count, freedom)"""
    magnitudes: Array
    """(n, count) the size of the terms of each value, which sets its rounding error."""
    basis: Array
    """(n, freedom, dim) the Jacobian of each chart."""

    @cached_property
    def norms(self) -> Array:
        return np.sqrt(np.einsum("ncp,ncp->nc", self.gradients, self.gradients))

    @cached_property
    def distances(self) -> Array:
        """(n, count) the distance from each zero set, to first order. It is infinite where that is undefined."""
        distances = np.abs(self.values) / self.norms
        return np.where(np.isnan(distances) | (self.norms == np.inf), np.inf, distances)


class LevelSetFunctions(ABC):
    """A number of functions of the point, each of which stands for a predicate on its sign."""

    is_jump: Array
    """(count,) whether it matters on which side of the zero set a point lies."""
    is_strict: Array
    """(count,) whether the predicate is `value > 0`, and not `value >= 0`."""

    @abstractmethod
    def evaluate(self, points: Array) -> Array:
        """The values (n, count) at `points` (n, dim)."""

    @abstractmethod
    def differentiate(self, points: Array) -> tuple[Array, Array]:
        """The values (n, count) and the gradients (n, count, dim) at `points` (n, dim)."""

    def linearize(self, points: Array, chart: Chart) -> LevelSetLinearization:
        values, gradients = self.differentiate(points)
        basis = compute_chart_basis(chart, points)
        magnitudes = (np.abs(gradients) @ np.abs(points)[:, :, None])[..., 0]
        return LevelSetLinearization(values, gradients @ basis.mT, magnitudes, basis)

    def compute_sides(self, values: Array, functions: Indices | slice = slice(None)) -> Array:
        """+1 where the predicate of each of `functions` is true at these `values`, and −1 where it is false."""
        return np.where((values > 0) | ((values == 0) & ~self.is_strict[functions]), 1.0, -1.0)


@dataclass(frozen=True)
class LevelSetFrame:
    """The active functions at n points. Arrays are (n, freedom), by the chart axis that each function replaces."""

    level_sets: LevelSetFunctions
    chart: Chart
    basis: Array
    is_replaced: Array
    functions: Indices
    scales: Array
    """Times a function's value, it gives the signed distance into the point's own cell."""
    distances: Array
    margins: Array
    jacobian: Array
    """(n, freedom, freedom) from steps in the domain's chart to steps in this one."""
    min_steps: Array
    """The lower bounds of this chart."""

    def make_chart(self, points: Array) -> Chart:
        """The chart at the frame's `points` (n, dim)."""
        lower = self.min_steps
        upper = np.where(self.is_replaced, 1.0, self.chart.upper)

        def move(steps: Array) -> Array:
            steps = clamp(steps, lower[:, None], upper[:, None])
            targets = np.maximum(self.distances[:, None] + steps, self.margins[:, None])
            return keep_unmoved(points, steps, self.solve_coordinates(steps, targets))

        return Chart(lower, upper, move)

    def solve_coordinates(self, steps: Array, targets: Array) -> Array:
        """The points (n, s, dim) with `steps` along the axes that remain, at distances `targets` from the zero sets."""
        is_replaced = self.is_replaced[:, None]
        changes = np.where(is_replaced, targets - self.distances[:, None], steps)
        base_steps = np.where(is_replaced, changes @ np.linalg.inv(self.jacobian).mT, steps)
        points = self.chart.move(base_steps)
        sources, columns = np.nonzero(np.broadcast_to(is_replaced.any(axis=2), steps.shape[:2]))
        # Newton's method runs in the replaced axes alone, padded with others to a common number.
        axes = np.argsort(~self.is_replaced, axis=1, kind="stable")[:, : self.is_replaced.sum(axis=1).max()]
        selected = np.arange(len(axes))[:, None], axes
        is_unknown = self.is_replaced[selected]
        jacobians = np.take_along_axis(self.jacobian[selected], axes[:, None], axis=2)
        min_determinants = 1e-3 * np.abs(np.linalg.det(jacobians))
        functions = self.functions[selected]
        scales = self.scales[selected]
        tolerances = self.margins[selected] / 2
        basis = self.basis[selected]
        for step in range(LEVEL_SETS.max_projection_steps):
            # Most functions are affine, so the first check needs no gradients.
            if step:
                values, gradients = self.level_sets.differentiate(points[sources, columns])
            else:
                values = self.level_sets.evaluate(points[sources, columns])
            entries = np.arange(len(sources))[:, None], functions[sources]
            residuals = targets[sources[:, None], columns[:, None], axes[sources]] - scales[sources] * values[entries]
            residuals = np.nan_to_num(np.where(is_unknown[sources], residuals, 0.0), posinf=0.0, neginf=0.0)
            is_pending = (np.abs(residuals) > tolerances[sources]).any(axis=1)
            if not is_pending.any():
                break
            sources = sources[is_pending]
            columns = columns[is_pending]
            jacobian = jacobians[sources]
            if step:
                normals = scales[sources, :, None] * (gradients[entries][is_pending] @ basis[sources].mT)
                updated = np.where(is_unknown[sources, :, None], np.nan_to_num(normals), jacobian)
                is_regular = np.abs(np.linalg.det(updated)) > min_determinants[sources]
                jacobian = np.where(is_regular[:, None, None], updated, jacobian)
            corrections = np.linalg.solve(jacobian, residuals[is_pending, :, None])[..., 0]
            base_steps[sources[:, None], columns[:, None], axes[sources]] += corrections * is_unknown[sources]
            points = self.chart.move(base_steps)
        return points


def build_frame(
    level_sets: LevelSetFunctions, points: Array, chart: Chart, activation_distance: float, contact_distance: float
) -> LevelSetFrame | None:
    """The frame of the zero sets within `activation_distance` of `points` (n, dim), or None if there are none.

    A point within `contact_distance` of a zero set counts as lying on it.
    """
    if not len(points):
        return None
    linearization = level_sets.linearize(points, chart)
    functions = _select_functions(linearization, chart, activation_distance)
    if not (is_replaced := functions >= 0).any():
        return None
    entries = np.arange(len(points))[:, None], functions
    values = np.where(is_replaced, linearization.values[entries], 0.0)
    norms = np.where(is_replaced, linearization.norms[entries], 1.0)
    scales = level_sets.compute_sides(values, functions) / norms
    margins = np.where(level_sets.is_jump[functions], LEVEL_SETS.jump_margin, LEVEL_SETS.kink_margin)
    margins = margins * (1 + np.where(is_replaced, linearization.magnitudes[entries], 0.0) / norms)
    normals = scales[..., None] * linearization.gradients[entries]
    jacobian = np.where(is_replaced[..., None], normals, np.eye(functions.shape[1]))
    distances = scales * values
    is_on_face = distances <= np.maximum(4 * margins, contact_distance)
    min_steps = np.where(is_replaced, np.where(is_on_face, 0.0, margins - distances), chart.lower)
    return LevelSetFrame(
        level_sets, chart, linearization.basis, is_replaced, functions, scales, distances, margins, jacobian, min_steps
    )


def _select_functions(linearization: LevelSetLinearization, chart: Chart, activation_distance: float) -> Indices:
    """The function (n, freedom) that replaces each axis, or −1: the nearest independent ones, by elimination."""
    functions = np.full(chart.lower.shape, -1)
    distances = linearization.distances
    count = min(int((distances <= activation_distance).sum(axis=1).max()), 3 * functions.shape[1] + 2)
    if not count:
        return functions
    rows = np.arange(len(functions))
    candidates = np.argsort(distances, axis=1, kind="stable")[:, :count]
    entries = rows[:, None], candidates
    distances = distances[entries]
    normals = np.nan_to_num(linearization.gradients[entries] / linearization.norms[entries][..., None])
    clearance = np.minimum(chart.upper, -chart.lower)
    weights = np.minimum(clearance / LEVEL_SETS.pivot_clearance, 1)
    for rank in range(count):
        normal = normals[:, rank]
        distance = distances[:, rank, None]
        # A face of the domain that is at least as near keeps its axis.
        is_eligible = (functions < 0) & (clearance > 1.001 * distance) & (distance <= activation_distance)
        scores = np.abs(normal) * weights * (is_eligible & (np.abs(normal) > LEVEL_SETS.min_pivot))
        selected = np.flatnonzero(scores.max(axis=1) > 0)
        pivots = scores[selected].argmax(axis=1)
        functions[selected, pivots] = candidates[selected, rank]
        multipliers = normals[selected, :, pivots] / normal[selected, pivots, None]
        normals[selected] -= multipliers[:, :, None] * normal[selected, None]
    return functions


def compute_chart_basis(chart: Chart, points: Array) -> Array:
    """The Jacobian (n, freedom, dim) of the charts at `points` (n, dim), by differences if they are curved."""
    return estimate_jacobians(chart.move, points, chart) if chart.basis is None else chart.basis

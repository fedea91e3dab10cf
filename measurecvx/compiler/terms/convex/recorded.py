"""Exact derivatives of a function of `mc.convex` that can be recorded as a graph.

They are checked against the function as they are used. After any discrepancy they are abandoned, and finite differences
then find its cause: noise, a wrong `grad`, or a function that is not convex.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.compiler.terms.convex.settings import SETTINGS
from measurecvx.expressions.convex import Formula
from measurecvx.graph.evaluate import Graph
from measurecvx.numerics.finite_differences.settings import DIFFERENCES
from measurecvx.numerics.fixed_draws import make_fixed_generator


@dataclass(frozen=True)
class Tangent:
    """The function's `value` and `gradient` at `u`, and the `error` by which that tangent may exceed the function."""

    u: Array
    value: float
    gradient: Array
    error: float


class RecordedDerivatives:
    """The derivatives of `formula`. Each method returns None where they are infinite, or have been abandoned.

    `samples` (n, size) have the form of the argument, which can take those values if `are_attainable`.
    `project(u, directions)` removes from directions what the argument cannot do.
    """

    def __init__(
        self, formula: Formula, samples: Array, are_attainable: bool, project: Callable[[Array, Array], Array]
    ) -> None:
        self._formula = formula
        self._graph = formula.gradient_graph
        self._samples = samples
        self._are_attainable = are_attainable
        self._project = project
        is_checked = are_attainable and self._graph is not None
        self._sample_values = np.array([formula(u) if is_checked else np.inf for u in samples])
        self._tangents: deque[Tangent] = deque(maxlen=SETTINGS.history_length)
        self._rng = make_fixed_generator()

    def compute_tangent(self, u: Array) -> Tangent | None:
        if self._graph is None:
            return None
        if cached := next((tangent for tangent in self._tangents if np.array_equal(tangent.u, u)), None):
            return cached
        target = self._rng.dirichlet(np.ones(len(self._samples))) @ self._samples
        limits = SETTINGS.max_test_step * np.abs(u)
        step = self._project(u, (SETTINGS.test_step * (target - u)).clip(-limits, limits)[None])[0]
        # The point, two neighbours, and eight points so close that their fourth differences are rounding error.
        points = u + np.r_[0, 1, -1, DIFFERENCES.rounding_spacing * np.arange(1, 9)][:, None] * step
        if (results := _evaluate_graph(self._graph, points)) is None:
            return None
        values = results[0][:, 0]
        gradients = results[1]
        value = self._formula(u)
        magnitude = abs(value) + np.abs(gradients[0]) @ np.abs(u)
        error = _measure_noise(values[3:]) + self._estimate_gradient_error(u, gradients[3:], magnitude)
        tangent = Tangent(u.copy(), value, gradients[0], float(error))
        finite_values = self._sample_values[np.isfinite(self._sample_values)]
        magnitude += np.median(np.abs([value, *finite_values, *(other.value for other in self._tangents)]))
        tolerance = SETTINGS.error_factor * (error + EPSILON * magnitude)
        if not (
            error <= SETTINGS.max_recorded_error * magnitude
            and abs(values[0] - value) <= tolerance
            and self._is_minorant(tangent, points[1:3], values[1:3], tolerance)
            and self._agrees_with_given_gradient(tangent)
        ):
            self._graph = None
            return None
        self._tangents.appendleft(tangent)
        return tangent

    def _estimate_gradient_error(self, u: Array, gradients: Array, magnitude: float) -> float:
        """The noise of `gradients` (8, size), over the distance in which the tangent changes by at most `magnitude`."""
        if not self._are_attainable:
            return float(_measure_noise(gradients) @ np.abs(u))
        derivatives = gradients @ (self._samples - u).T
        return float((_measure_noise(derivatives) * np.fmin(1.0, magnitude / np.abs(derivatives[0]))).max())

    def _is_minorant(self, tangent: Tangent, points: Array, values: Array, tolerance: float) -> bool:
        """Whether `tangent` is below the function at `points`, at the samples and at the earlier iterates."""
        offsets = np.vstack([points, self._samples, *(other.u for other in self._tangents)]) - tangent.u
        changes = np.r_[values, self._sample_values, [other.value for other in self._tangents]] - tangent.value
        tolerances = tolerance + SETTINGS.gradient_tolerance * (np.abs(offsets) @ np.abs(tangent.gradient))
        return bool((changes >= offsets @ tangent.gradient - tolerances).all())

    def _agrees_with_given_gradient(self, tangent: Tangent) -> bool:
        if (given := self._formula.gradient(tangent.u)) is None:
            return True
        offsets = self._samples - tangent.u
        sizes = np.abs(offsets) @ np.abs(tangent.gradient)
        tolerances = SETTINGS.gradient_tolerance * (sizes + abs(tangent.value)) + SETTINGS.error_factor * tangent.error
        return bool((np.abs(offsets @ (given - tangent.gradient)) <= tolerances).all())

    def compute_factor(self, u: Array, directions: Array) -> Array | None:
        """B (k, r) such that B Bᵀ is the Hessian at `u`, restricted to the k rows of `directions`."""
        if self.compute_tangent(u) is None or (graph := self._formula.hessian_product_graph) is None:
            return None

        def multiply_by_hessian(vectors: Array) -> Array | None:
            results = _evaluate_graph(graph, np.hstack([np.broadcast_to(u, vectors.shape), vectors]))
            return None if results is None else results[0]

        vectors = self._rng.uniform(1, 2, (2, len(u))) * np.where(u, u, 1.0)
        if (products := multiply_by_hessian(vectors)) is None:
            return None
        first, second = products / vectors
        if (np.abs(first - second) <= SETTINGS.diagonal_tolerance * first).all():
            return directions * np.sqrt(first)
        directions = self._project(u, directions)
        if (products := multiply_by_hessian(directions)) is None:
            return None
        hessian = products @ directions.T
        norms = np.sqrt(np.einsum("ij,ij->i", np.abs(products), np.abs(directions)))
        norms[norms == 0] = 1
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / (2 * norms) / norms[:, None])
        if eigenvalues.min(initial=0.0) < -SETTINGS.curvature_tolerance:
            return None
        is_kept = eigenvalues > EPSILON * eigenvalues.max(initial=0.0)
        return norms[:, None] * eigenvectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])


def _evaluate_graph(graph: Graph, points: Array) -> list[Array] | None:
    """The outputs of `graph` at `points`, or None unless they are all finite."""
    try:
        results = graph.evaluate(points)
    except np.linalg.LinAlgError:
        return None
    return results if all(np.isfinite(result).all() for result in results) else None


def _measure_noise(values: Array) -> Array:
    """The rounding error of `values` at evenly spaced points along the first axis."""
    return np.abs(np.diff(values, 4, axis=0)).max(axis=0) / 4

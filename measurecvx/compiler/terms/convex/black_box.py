"""A smooth term known only by its values, and perhaps its gradient. It is checked for convexity as it is used."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.terms.convex.settings import SETTINGS
from measurecvx.numerics.finite_differences.adaptive import DerivativeEstimate, estimate_derivatives
from measurecvx.numerics.finite_differences.five_point import Stencils
from measurecvx.numerics.finite_differences.frames import DifferenceFrame
from measurecvx.numerics.finite_differences.noise import estimate_noise, estimate_precision
from measurecvx.numerics.fixed_draws import make_fixed_generator
from measurecvx.solver.term import Smooth

PRECISION_ADVICE = (
    "This is also the result of too little precision, as in float32 or an inner solver with a loose tolerance. Compute "
    'in float64: in JAX, call jax.config.update("jax_enable_x64", True).'
)


@dataclass(frozen=True)
class GradientEstimate:
    """The function's `gradient` at the point with the bytes `key`, and its `errors` for one step along each axis."""

    key: bytes
    gradient: Array
    estimate: DerivativeEstimate
    errors: Array


class BlackBox(Smooth):
    """`weight` · function(u). `given(u)` is the function's gradient, or None where that must be estimated.

    `frame(u)` gives the axes along which to differentiate. Every tangent must pass below the function at the
    `test_points`, which are values that u can take.
    """

    has_cone_form = False

    def __init__(
        self,
        weight: float,
        function: Callable[[Array], float],
        given: Callable[[Array], Array | None],
        frame: Callable[[Array], DifferenceFrame],
        test_points: Array,
    ) -> None:
        self.weight = weight
        self.function = function
        self.given = given
        self.frame = frame
        self._range_points = test_points
        self._test_points = [(u, value) for u in test_points if (value := function(u)) < np.inf]
        self._precision = estimate_precision(np.array([value for _, value in self._test_points]))
        # A function of probabilities often normalizes them first, and is convex only while their sum stays the same.
        totals = test_points.sum(axis=1)
        self._has_fixed_sum = (
            test_points.size > len(totals) and test_points.min() >= 0 and np.ptp(totals) < 1e-12 * totals[0]
        )
        self._history: deque[tuple[Array, float]] = deque(maxlen=SETTINGS.history_length)
        self._linearizations: deque[GradientEstimate] = deque(maxlen=4)
        self._estimate: DerivativeEstimate | None = None
        self._gradient_noise = np.zeros(())
        """The noise in the given gradient along each axis, as measured with `_estimate`."""
        self._rng = make_fixed_generator()

    def value(self, u: Array) -> float:
        return self.weight * self.function(u)

    def gradient(self, u: Array) -> Array:
        return self.weight * self._linearize(u).gradient

    def estimate_error(self, u: Array) -> float:
        """A gradient's error e raises the tangent above the function by at most e · distance, or e² / curvature."""
        linearization = self._linearize(u)
        estimate = linearization.estimate
        value = self.function(u)
        if has_range := len(self._range_points) > 0:
            offsets = estimate.to_step_counts(self._range_points - u)
        else:  # as for a variable, whose range is taken to be its size
            offsets = np.diag(estimate.frame.units / estimate.steps)
        # The optimum lies within that range. On a very wide domain, it is taken to lie within the distance over which
        # the function changes by its own size.
        changes = np.abs(estimate.stencils.values).max(axis=1) + estimate.stencils.rounding
        max_distances = np.fmax(SETTINGS.min_error_distance, abs(value) / changes)
        distances = np.minimum(np.abs(offsets).max(axis=0), max_distances)
        errors = np.where(distances > 0, linearization.errors, 0.0)
        error = errors @ distances
        if SETTINGS.negligible_error * abs(value) < error < np.inf:
            axes = _find_span(offsets) if has_range else np.eye(len(errors))
            curvatures, directions = self._bound_curvatures(u, estimate, axes)
            errors = errors @ np.abs(directions)
            distances = np.minimum(distances @ np.abs(directions), np.abs(offsets @ directions).max(axis=0))
            # The curvature is known only within the stencil, so it must cancel the error within one step.
            error = min(error, errors @ np.divide(errors, curvatures, out=distances, where=curvatures > errors))
        return self.weight * float(error + estimate.stencils.noise)

    def _bound_curvatures(self, u: Array, estimate: DerivativeEstimate, axes: Array) -> tuple[Array, Array]:
        """Lower bounds on the Hessian's eigenvalues in the span of `axes` (rank, size), and its eigenvectors.

        All are in units of the steps, and the eigenvectors are columns.
        """
        stencils = estimate.stencils
        centre = u + estimate.to_vectors(2.0 * stencils.sides)
        margins = 4 * np.sqrt(len(axes)) * (stencils.rounding + np.abs(np.diff(stencils.values, 4)[:, 0]))
        if len(axes) <= SETTINGS.max_hessian_size:
            hessian = self._estimate_hessian(centre, estimate.to_vectors(axes)) - (axes * margins) @ axes.T
            if np.isfinite(hessian).all():
                curvatures, eigenvectors = np.linalg.eigh(hessian)
                return curvatures, axes.T @ eigenvectors
        elif np.array_equal(estimate.u, u) and self._is_separable(centre, estimate, stencils.curvatures):
            return stencils.curvatures / 2 - margins, axes
        return np.zeros(len(axes)), axes.T

    def _linearize(self, u: Array) -> GradientEstimate:
        key = u.tobytes()
        for cached in self._linearizations:
            if cached.key == key:
                return cached
        if (value := self.function(u)) == np.inf:
            raise ValueError(f"mc.convex is infinite at z = {_format_point(u)}, between points where it is finite.")
        given = self.given(u)
        estimate = self._estimate
        is_far = (
            estimate is not None and np.abs(estimate.to_step_counts(u - estimate.u)).max() > SETTINGS.reuse_distance
        )
        if (
            given is None
            or estimate is None
            or estimate.stencils.sides.any()
            or (is_far and len(u) <= SETTINGS.max_reestimated_size)
        ):
            magnitude = max(abs(other) for _, other in (*self._test_points, *self._history, (u, value)))
            estimate = self._estimate = estimate_derivatives(
                self.function, u, self.frame(u), estimate, magnitude, self._precision
            )
            stencils = estimate.stencils
            counts = None
            if given is not None:
                self._gradient_noise = self._estimate_gradient_noise(estimate)
        else:
            estimate = estimate.transfer_to(self.frame(u)) if is_far else estimate
            counts = self._rng.choice([-1.0, 1.0], (2, len(estimate.steps))) / np.sqrt(len(estimate.steps))
            stencils = self._evaluate_stencils(u, estimate, counts)
        if (concave_indices := np.flatnonzero(stencils.is_concave)).size:
            steps = estimate.to_vectors((np.eye(len(estimate.steps)) if counts is None else counts)[concave_indices])
            if self._evaluate_stencils(
                u, estimate, estimate.to_step_counts(self.preserve_sum(u, steps))
            ).is_concave.any():
                _raise_not_convex(u)
        derivatives = stencils.derivatives if given is None else estimate.frame.to_derivatives(given) * estimate.steps
        errors = stencils.errors if given is None else self._gradient_noise * estimate.steps
        claimed_derivatives = derivatives if counts is None else counts @ derivatives
        # Terms that cancel can round a change to zero, so the function's size elsewhere bounds its rounding too.
        cancellation_error = 1e-13 * np.median(
            [abs(other) for _, other in (*self._test_points, *self._history, (u, value))]
        )
        discrepancies = np.abs(claimed_derivatives - stencils.derivatives)
        expected_errors = stencils.errors + (errors if counts is None else np.abs(counts) @ errors)
        if (
            discrepancies
            > SETTINGS.error_factor * expected_errors + 1e-9 * np.abs(claimed_derivatives) + cancellation_error
        ).any():
            raise ValueError(
                f"The gradient given to mc.convex disagrees with the function at z = {_format_point(u)}. Correct "
                f"grad, or leave it out to have the function differentiated numerically. {PRECISION_ADVICE}"
            )
        if counts is None:
            errors = np.fmax(errors, discrepancies - stencils.errors)
        gradient = estimate.frame.to_gradient(derivatives / estimate.steps)
        self._check_tangent(u, value, gradient, estimate, estimate.stencils.errors + errors, cancellation_error)
        self._linearizations.appendleft(GradientEstimate(key, gradient, estimate, errors))
        return self._linearizations[0]

    def _estimate_gradient_noise(self, estimate: DerivativeEstimate) -> Array:
        def compute_derivatives(u: Array) -> Array:
            given = self.given(u)
            return np.full(len(estimate.steps), np.nan) if given is None else estimate.frame.to_derivatives(given)

        return estimate_noise(compute_derivatives, estimate.u, estimate.frame.make_noise_direction(estimate.steps))

    def preserve_sum(self, u: Array, directions: Array) -> Array:
        """The directions, projected so that a fixed sum of the entries stays fixed."""
        return directions - directions.sum(axis=1, keepdims=True) / u.sum() * u if self._has_fixed_sum else directions

    def _evaluate_stencils(self, u: Array, estimate: DerivativeEstimate, counts: Array) -> Stencils:
        return Stencils(
            *Stencils.evaluate(self.function, u, self.function(u), estimate.to_vectors(counts)), estimate.stencils.noise
        )

    def _check_tangent(
        self,
        u: Array,
        value: float,
        gradient: Array,
        estimate: DerivativeEstimate,
        errors: Array,
        cancellation_error: float,
    ) -> None:
        """Curvature is local. A function with a second local minimum lies below its tangent at a distant point."""
        self._history.append((u, value))
        points, values = (np.array(part) for part in zip(*self._test_points, *self._history))
        error = (
            SETTINGS.error_factor * (np.abs(estimate.to_step_counts(points - u)) @ errors + estimate.stencils.noise)
            + cancellation_error
        )
        error += 1e-6 * (np.abs(points - u) @ np.abs(gradient) + np.abs(values - value))
        if (below := values < value + (points - u) @ gradient - error).any():
            _raise_not_convex(u, f"at {_format_point(points[below.argmax()])} it lies below its tangent from")

    def factor(self, u: Array, directions: Array) -> Array:
        estimate = self._linearize(u).estimate
        counts = estimate.to_step_counts(self.preserve_sum(u, directions)) * np.sqrt(self.weight)
        # Beside the edge of the function's domain, the curvature is taken a little way inside.
        centre = u + estimate.to_vectors(2.0 * estimate.stencils.sides)
        curvatures = np.where(
            estimate.stencils.curvatures > 4 * estimate.stencils.rounding, estimate.stencils.curvatures, 0.0
        )
        if np.array_equal(estimate.u, u) and self._is_separable(centre, estimate, curvatures):
            return counts * np.sqrt(curvatures)
        # The columns of smooth kernels span few directions. What lies outside those gets the axes' own curvature.
        _, singular_values, axes = np.linalg.svd(counts / (np.abs(counts).max(axis=1, keepdims=True) + 1e-300), False)
        axes = axes[: max(np.count_nonzero(singular_values > SETTINGS.rank_tolerance * singular_values[0]), 1)]
        outside = (counts - counts @ axes.T @ axes) * np.sqrt(curvatures)
        for shrink in 8.0 ** np.arange(6):
            if np.isfinite(
                hessian := self._estimate_hessian(centre, estimate.to_vectors(axes / shrink)) * shrink**2
            ).all():
                break
        else:
            return counts * np.sqrt(curvatures)
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        if (
            eigenvalues[0] < 0
            and self._evaluate_stencils(centre, estimate, eigenvectors[:, :1].T @ axes).is_concave.any()
        ):
            _raise_not_convex(u)
        inside = counts @ axes.T @ (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))
        return inside if len(axes) == len(singular_values) else np.hstack([inside, outside])

    def _is_separable(self, centre: Array, estimate: DerivativeEstimate, curvatures: Array) -> bool:
        """Whether the curvature along a few mixed directions is what the axes' own curvatures add up to."""
        size = len(curvatures)
        counts = np.vstack([np.ones(size), self._rng.uniform(-1, 1, (3, size))]) / 2
        stencils = self._evaluate_stencils(centre, estimate, counts)
        expected = counts**2 @ curvatures
        tolerance = SETTINGS.separability_tolerance * expected / np.sqrt(size) + 4 * size * stencils.rounding
        return size == 1 or bool(
            (np.abs(stencils.curvatures - expected) <= tolerance + stencils.relative_steps**2 * expected).all()
        )

    def _estimate_hessian(self, centre: Array, steps: Array) -> Array:
        """The Hessian in the basis of the steps (r, size), by central differences."""
        ends = [self.given(centre + sign * step) for step in steps for sign in (1, -1)]
        if all(end is not None for end in ends):
            hessian = (np.array(ends[::2]) - np.array(ends[1::2])) @ steps.T / 2
            return (hessian + hessian.T) / 2
        middle = 2 * self.function(centre)
        hessian = np.zeros((len(steps), len(steps)))
        for i, j in zip(*np.triu_indices(len(steps))):
            step = (steps[i] + steps[j]) / 2
            hessian[i, j] = hessian[j, i] = self.function(centre + step) + self.function(centre - step) - middle
        diagonal = hessian.diagonal()
        return 2 * hessian - (diagonal + diagonal[:, None]) / 2


def _find_span(offsets: Array) -> Array:
    """An orthonormal basis (rank, size) of the rows of `offsets`, or every axis if more samples might span more."""
    _, singular_values, axes = np.linalg.svd(offsets, full_matrices=False)
    rank = np.count_nonzero(singular_values > SETTINGS.span_tolerance * singular_values[0])
    return axes[:rank] if rank < SETTINGS.sample_count / 2 else np.eye(offsets.shape[1])


def _format_point(u: Array) -> str:
    return np.array2string(u.squeeze(), precision=6, threshold=8, edgeitems=3, separator=", ")


def _raise_not_convex(u: Array, evidence: str = "it curves downward at") -> NoReturn:
    raise ValueError(
        f"The function given to mc.convex is not convex: {evidence} z = {_format_point(u)}. To maximize a concave "
        "function, minimize its negative. If it is convex on part of its range only, return inf elsewhere. "
        + PRECISION_ADVICE
    )

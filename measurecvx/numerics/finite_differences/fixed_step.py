"""Derivatives in a model's parameters by finite differences, for a model that has no exact derivative.

The steps are chosen once, at a few test points, so that the derivative is as smooth in the point as the model is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from measurecvx.arrays import EPSILON
from measurecvx.numerics.finite_differences.five_point import apply_rule
from measurecvx.numerics.finite_differences.settings import FIXED_STEP

Response = Callable[[float], Any]
"""The model's flattened value when one parameter is changed by this much."""


@dataclass(frozen=True)
class DifferenceStep:
    """A five-point rule of this `length`, which is central unless the model is defined on one `side` only.

    `size` and `roughness` are the greatest derivative, and fourth difference per length, at the test points.
    """

    length: float
    side: int = 0
    size: float = 0.0
    roughness: float = 0.0
    error: float = np.inf
    rounding: float = 0.0


def estimate_derivative(response: Response, step: DifferenceStep) -> Any:
    """The derivative at one point. Beside a kink the rule would overshoot, so there the step shrinks."""
    response = cache(response)
    length = step.length
    for _ in range(FIXED_STEP.max_shrink_count):
        derivative, correction, fourth = apply_rule(response, length, step.side)
        size = np.maximum(np.max(abs(derivative)), step.size)
        rough = np.maximum(np.max(abs(fourth)), np.sqrt(FIXED_STEP.nonsmooth_threshold) * np.max(abs(correction)))
        if rough <= np.maximum(FIXED_STEP.nonsmooth_threshold * size, 100 * step.roughness * step.length / length):
            return derivative
        length /= FIXED_STEP.shrink_factor
    derivative, correction, _ = apply_rule(response, length, step.side)
    return derivative - correction


def choose_step(response: Response, value: float) -> DifferenceStep:
    """The step for a parameter of this `value`, given the `response` at all the test points, NaN where undefined."""
    response = cache(response)
    first = FIXED_STEP.first_step * 2.0 ** np.floor(np.log2(abs(value) or 1.0))
    best = start = _assess_step(response, first)
    for factor in (4.0, 0.25) if start.rounding > 0.01 * start.error else (0.25, 4.0):
        step = start
        for _ in range(FIXED_STEP.max_trial_count):
            if best.error <= FIXED_STEP.target_error:
                return best
            last = step
            step = _assess_step(response, factor * step.length)
            best = step if step.error < best.error else best
            if factor < 1:
                may_improve = (
                    step.error > FIXED_STEP.max_informative_error
                    and step.rounding < FIXED_STEP.max_informative_error
                    and best.error > FIXED_STEP.max_informative_error
                )
            else:  # a tiny parameter may show no effect until its step is of ordinary size
                may_improve = step.rounding > FIXED_STEP.max_informative_error and (
                    step.size > 0 or step.length < FIXED_STEP.first_step
                )
            if not (may_improve or step.error < last.error):
                break
    return best


def _assess_step(response: Response, length: float) -> DifferenceStep:
    """A step, with the error that doubling it suggests."""
    for side in (0, 1, -1):
        derivative, _, fourth = apply_rule(response, length, side)
        change = np.abs(apply_rule(response, 2 * length, side)[0] - derivative)
        if np.isfinite(change).all():
            size = float(np.abs(derivative).max())
            if not size:
                return DifferenceStep(length, side, rounding=np.inf)
            noise = EPSILON * np.abs(response(0.0) * (derivative != 0)).max() / length
            error = max(
                change.max() / 15 if change.max() < FIXED_STEP.max_informative_error * size else change.max(), noise
            )
            return DifferenceStep(length, side, size, max(np.abs(fourth).max(), noise), error / size, noise / size)
    return DifferenceStep(length)

"""First-order differences along the axes of a chart, for Jacobians that need only half the digits."""

from collections.abc import Callable

import numpy as np

from measurecvx.arrays import Array
from measurecvx.numerics.finite_differences.quadratic import StepBounds
from measurecvx.numerics.finite_differences.settings import STENCILS


def estimate_jacobians(response: Callable[[Array], Array], centre_values: Array, bounds: StepBounds) -> Array:
    """Return the Jacobians (n, p, m) of `response`, each by a step toward the further of its `bounds`.

    `response` maps steps (n, s, p) to values (n, s, m), and `centre_values` (n, m) are those for zero steps.
    """
    steps = np.where(bounds.upper >= -bounds.lower, STENCILS.one_sided_step, -STENCILS.one_sided_step)[:, :, None]
    return (response(steps * np.eye(steps.shape[1])) - centre_values[:, None]) / steps

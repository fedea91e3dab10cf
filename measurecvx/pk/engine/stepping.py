"""What the integration methods share: a workspace, the derivatives, and the error that is allowed."""

import sys

from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.elementary import Vector
from measurecvx.pk.engine.layout import TIME, Context, Pointer
from measurecvx.pk.engine.settings import INTEGRATION
from measurecvx.pk.engine.simd import call, maximum, minimum

EPSILON = sys.float_info.epsilon

# The slots of `propagation_workspace`. The trial state is followed by the derivatives at `state`, and then by the
# method's own values. The derivatives are taken within the window.
WINDOW_START, WINDOW_END, STEP_TIME, STEP_SIZE, STEP_ERROR, TRIAL_STATE = range(6)


@jit
def compute_time_resolution(start: Vector, end: Vector) -> Vector:
    return 4 * EPSILON * maximum(abs(start), abs(end))


@jit
def evaluate_derivatives(context: Context, time: Vector, state: Pointer, derivatives: Pointer) -> None:
    workspace = context.propagation_workspace
    context.environment[TIME] = minimum(maximum(time, workspace[WINDOW_START]), workspace[WINDOW_END])
    context.evaluation_count += 1
    call(context.derivatives, context.environment, state, derivatives)
    for index in range(context.state_count):
        derivatives[index] += context.input_rates[index]


@jit
def compute_error_scale(context: Context, peak: Vector, magnitude: Vector, largest: Vector) -> Vector:
    """The error allowed in one compartment. Units are unknown, so its floor is relative to the amounts so far."""
    floor = maximum(INTEGRATION.peak_fraction * peak, INTEGRATION.largest_peak_fraction * largest)
    return context.tolerance * (magnitude + floor) + 1e-300

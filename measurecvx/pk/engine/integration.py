"""Adaptive integration: Dormand and Prince's method of order 8, and extrapolation where the system is stiff.

Each lane has its own step sizes, so a prediction does not depend on the other points of its batch.
"""

import math

import numpy as np
from scipy.integrate import DOP853

from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.elementary import Vector
from measurecvx.pk.engine.layout import Context, Pointer
from measurecvx.pk.engine.matrices import compute_max_norm
from measurecvx.pk.engine.parts import call_part
from measurecvx.pk.engine.settings import INTEGRATION
from measurecvx.pk.engine.simd import (
    any_lane,
    broadcast,
    broadcast_mask,
    maximum,
    minimum,
    multiply_add,
    offset,
    sqrt,
    where,
)
from measurecvx.pk.engine.stepping import (
    STEP_ERROR,
    STEP_SIZE,
    STEP_TIME,
    TRIAL_STATE,
    WINDOW_END,
    WINDOW_START,
    compute_error_scale,
    compute_time_resolution,
    evaluate_derivatives,
)

_STAGE_COUNT = DOP853.n_stages
# The last row gives the new state, whose derivative is the next step's first stage.
_STAGE_WEIGHTS = np.vstack([DOP853.A, DOP853.B])
_STAGE_TIMES = np.append(DOP853.C, 1.0)
_FIFTH_ORDER_ERROR = np.array(DOP853.E5)
_THIRD_ORDER_ERROR = np.array(DOP853.E3)


def count_workspace_vectors(state_count: int) -> int:
    return TRIAL_STATE + (_STAGE_COUNT + 2) * state_count


def integrate(context: Context, state: Pointer, stop: Pointer) -> None:
    """Advance `state` from `clock` to `stop[0]`. It becomes NaN in a lane that fails."""
    size = context.state_count
    workspace = context.propagation_workspace
    trial = offset(workspace, TRIAL_STATE)
    stages = offset(trial, size)
    last_stage = offset(stages, _STAGE_COUNT * size)
    time = context.clock[0]
    end = stop[0]
    resolution = compute_time_resolution(time, end)
    # The derivatives are taken just inside the interval, on the right side of any jump at its ends.
    workspace[WINDOW_START] = time + resolution
    workspace[WINDOW_END] = end - resolution
    min_step = INTEGRATION.min_step_multiple * resolution
    evaluate_derivatives(context, time, state, stages)
    for index in range(size):
        context.peaks[index] = maximum(context.peaks[index], where(time < end, abs(state[index]), 0.0))
    time_scale = compute_max_norm(context.peaks, size) / compute_max_norm(stages, size)
    proposal = minimum(context.step_size[0], where(time_scale > 0.0, INTEGRATION.first_step * time_scale, math.inf))
    is_stiff = broadcast_mask(False)
    has_failed = broadcast_mask(False)
    step_count = 0
    while any_lane((time < end) & ~has_failed):
        is_running = (time < end) & ~has_failed
        step_count += 1
        if step_count > INTEGRATION.min_explicit_step_count:
            is_stiff |= end - time > INTEGRATION.max_remaining_step_count * proposal
        # The lanes that are not stiff finish first, so their step counts are their own.
        is_explicit = any_lane(is_running & ~is_stiff)
        is_active = is_running & (~is_stiff | (not is_explicit))
        is_last = maximum(proposal, min_step) >= end - time
        step = where(is_active, where(is_last, end - time, maximum(proposal, min_step)), 0.0)
        if is_explicit:
            error = _take_explicit_step(context, time, step, state, trial, stages)
        else:
            workspace[STEP_TIME] = time
            workspace[STEP_SIZE] = step
            call_part(context.take_extrapolation_step, context, state, trial)
            if context.missing_part:
                return
            error = workspace[STEP_ERROR]
            evaluate_derivatives(context, time + step, trial, last_stage)
        for index in range(size):
            error += 0.0 * (last_stage[index] + trial[index])
        # The shortest step is accepted whatever its error, which takes it across a discontinuity.
        is_shortest = step <= min_step
        is_accepted = is_active & ((error <= 1.0) | (is_shortest & (error == error)))
        has_failed |= is_active & ((is_shortest & ~is_accepted) | (step_count > INTEGRATION.max_step_count))
        for index in range(size):
            state[index] = where(is_accepted, trial[index], state[index])
            stages[index] = where(is_accepted, last_stage[index], stages[index])
            context.peaks[index] = maximum(context.peaks[index], where(is_accepted, abs(state[index]), 0.0))
            has_failed |= state[index] != state[index]
        time = where(is_accepted, where(is_last, end, time + step), time)
        factor = maximum(INTEGRATION.min_step_factor, INTEGRATION.safety_factor / sqrt(sqrt(sqrt(error))))
        limit = where(is_accepted, maximum(INTEGRATION.max_step_factor * step, proposal), step)
        # A last step that was cut short says little about the next one.
        estimate = where(is_last & (factor > 1.0), maximum(factor * step, proposal), factor * step)
        proposal = where(is_active, minimum(limit, estimate), proposal)
    context.step_size[0] = where(context.clock[0] < end, proposal, context.step_size[0])
    if any_lane(has_failed):
        is_overflow = has_failed & (compute_max_norm(state, size) > INTEGRATION.divergence_threshold)
        context.has_diverged[0] = where(is_overflow, 1.0, context.has_diverged[0])
        for index in range(size):
            state[index] = where(has_failed, math.nan, state[index])


@jit
def _take_explicit_step(
    context: Context, time: Vector, step: Vector, state: Pointer, trial: Pointer, stages: Pointer
) -> Vector:
    """Write the `trial` state and the `stages`, and return the error as a multiple of the tolerance."""
    size = context.state_count
    for stage in range(1, _STAGE_COUNT + 1):
        for index in range(size):
            slope = _STAGE_WEIGHTS[stage, 0] * stages[index]
            # From the sixth stage on, the second and third have no weight.
            for earlier in range(1 if stage < 5 else 3, stage):
                slope = multiply_add(_STAGE_WEIGHTS[stage, earlier], stages[earlier * size + index], slope)
            trial[index] = multiply_add(step, slope, state[index])
        evaluate_derivatives(context, time + _STAGE_TIMES[stage] * step, trial, offset(stages, stage * size))
    largest = maximum(compute_max_norm(context.peaks, size), compute_max_norm(trial, size))
    fifth_order_sum = broadcast(0.0)
    third_order_sum = broadcast(0.0)
    for index in range(size):
        fifth_order = broadcast(0.0)
        third_order = broadcast(0.0)
        for stage in range(_STAGE_COUNT):
            fifth_order = multiply_add(_FIFTH_ORDER_ERROR[stage], stages[stage * size + index], fifth_order)
            third_order = multiply_add(_THIRD_ORDER_ERROR[stage], stages[stage * size + index], third_order)
        weight = step / compute_error_scale(
            context, context.peaks[index], maximum(abs(state[index]), abs(trial[index])), largest
        )
        fifth_order_sum += (weight * fifth_order) * (weight * fifth_order)
        third_order_sum += (weight * third_order) * (weight * third_order)
    estimate = fifth_order_sum / sqrt(fifth_order_sum + 0.01 * third_order_sum + 1e-300)
    return maximum(estimate, INTEGRATION.third_order_floor * context.tolerance * third_order_sum)

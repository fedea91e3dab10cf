"""The event loop, and the entry point that runs it on batches of points."""

import math

from measurecvx.pk.engine import layout
from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.layout import PENDING_DOSE_SIZE, Context, Pointer
from measurecvx.pk.engine.parts import call_part
from measurecvx.pk.engine.propagation import advance_state
from measurecvx.pk.engine.settings import STEADY_STATE
from measurecvx.pk.engine.simd import (
    LANE_COUNT,
    any_lane,
    as_floats,
    broadcast,
    call,
    fetch_and_increment,
    floor,
    get_lane,
    offset,
    where,
)


def run_tasks(context: Context) -> None:
    """Simulate each task's regimen at its points, and write each subject's predictions or log-likelihood.

    Threads that run the same tasks share `batch_counter`, from which each claims its next batch of points. A
    call that follows a return for a `missing_part` resumes at `claimed_batch`.
    """
    batch_count = 0
    for task_index in range(context.task_count):
        task = offset(context.tasks, task_index * layout.TASK_SIZE)
        for first in range(task[layout.FIRST_POINT], task[layout.POINT_STOP], LANE_COUNT):
            if context.claimed_batch < batch_count:
                context.claimed_batch = fetch_and_increment(context.batch_counter)
            batch_count += 1
            if context.claimed_batch >= batch_count:
                continue
            indices = offset(context.point_indices, first)
            count = min(task[layout.POINT_STOP] - first, LANE_COUNT)
            _load_points(context, indices, count)
            _simulate_subject(context, context.subjects[task[layout.FIRST_SUBJECT]])
            if context.missing_part:
                return
            for position in range(task[layout.FIRST_SUBJECT], task[layout.SUBJECT_STOP]):
                subject = context.subjects[position]
                if context.score:
                    call(context.score, context, offset(context.subjects, position), context.function_values)
                    _write_results(context, context.function_values, indices, count, subject * context.subject_stride)
                    continue
                start = context.observation_offsets[subject]
                for row in range(context.observation_offsets[subject + 1] - start):
                    _write_results(
                        context, offset(context.predictions, row), indices, count, start * context.subject_stride + row
                    )


@jit
def _load_points(context: Context, point_indices: Pointer, count: int) -> None:
    """Load one point into each lane. The last fills the lanes that remain."""
    axis_count = context.parameter_count
    for axis in range(axis_count):
        # A loop over all LANE_COUNT lanes would be unrolled, which takes a second to compile.
        parameter = offset(context.environment, layout.FIRST_PARAMETER + axis)
        parameter[0] = context.points[point_indices[count - 1] * axis_count + axis]
        for lane in range(count - 1):
            as_floats(parameter)[lane] = context.points[point_indices[lane] * axis_count + axis]


@jit
def _write_results(context: Context, values: Pointer, point_indices: Pointer, count: int, column: int) -> None:
    results = offset(context.results, column)
    stride = context.point_stride
    for lane in range(count):
        results[point_indices[lane] * stride] = as_floats(values)[lane]


@jit
def _simulate_subject(context: Context, subject: int) -> None:
    """Write `predictions`. Invalid dose parameters make the state NaN, and divergence makes predictions infinite."""
    context.covariate_row = -1
    context.environment[layout.MIN_RATE] = context.min_rate[subject]
    outputs = offset(context.output, context.observation_offsets[subject])
    observation = 0
    observation_count = context.observation_offsets[subject + 1] - context.observation_offsets[subject]
    first_event = context.event_offsets[subject]
    for event in range(first_event, context.event_offsets[subject + 1]):
        if observation == observation_count:
            return
        kind = context.kind[event]
        time = context.time[event]
        is_reset = event == first_event or kind == layout.RESET or context.steady_state[event] == 1
        if not is_reset:
            _load_covariates(context, context.interval_covariates[event])
            advance_state(context, 0, time, context.must_stop[event] > 0)
        _load_covariates(context, context.event_covariates[event])
        context.environment[layout.TIME] = time
        if is_reset or kind == layout.DOSE:
            call(context.dosing, context.environment, context.state, context.function_values)
        if is_reset:
            _reset_state(context, time)
        if kind == layout.DOSE:
            _add_dose(context, event)
        elif kind == layout.OBSERVATION:
            call(context.outputs, context.environment, context.state, context.function_values)
            prediction = context.function_values[outputs[observation]]
            context.predictions[observation] = where(context.has_diverged[0] > 0.0, math.inf, prediction)
            observation += 1


@jit
def _load_covariates(context: Context, row: int) -> None:
    if row == context.covariate_row:
        return
    context.covariate_row = row
    covariates = offset(context.environment, layout.FIRST_PARAMETER + context.parameter_count)
    for index in range(context.covariate_count):
        covariates[index] = context.covariate_table[row * context.covariate_count + index]
    call(context.prepare, context.environment, context.state, offset(covariates, context.covariate_count))


@jit
def _reset_state(context: Context, time: float) -> None:
    for index in range(context.state_count):
        context.state[index] = context.function_values[layout.INITIAL_STATE * context.state_count + index]
        context.peaks[index] = 0.0
    context.clock[0] = time
    context.step_size[0] = math.inf
    context.has_diverged[0] = 0.0
    context.pending_count = 0


@jit
def _add_dose(context: Context, event: int) -> None:
    """Append a pending dose, from the values that `dosing` has written, and apply its steady state."""
    size = context.state_count
    compartment = context.compartment[event]
    kind = context.dose_kind[event]
    parameters = offset(context.function_values, compartment)
    lag = parameters[layout.LAG * size]
    amount = parameters[layout.BIOAVAILABILITY * size] * context.amount[event]
    interval = context.interval[event]
    duration = broadcast(0.0)
    if kind == layout.FIXED_RATE or kind == layout.MODELLED_RATE:
        rate = parameters[layout.RATE * size] if kind == layout.MODELLED_RATE else broadcast(context.rate[event])
        if context.steady_state[event] and interval == 0:
            # A constant infusion is a series of infusions without gaps, the last of which has just ended.
            interval = 1 / get_lane(context.environment[layout.MIN_RATE], 0)
            amount = rate * interval
            lag = broadcast(0.0)
        duration = where(rate == 0.0, 0.0, amount / rate)
        amount = where(rate == 0.0, 0.0, amount)
    elif kind == layout.FIXED_DURATION:
        duration = broadcast(context.duration[event])
    elif kind == layout.MODELLED_DURATION:
        duration = parameters[layout.DURATION * size]
    max_delay = STEADY_STATE.max_overlap_count * interval if context.steady_state[event] else math.inf
    is_valid = (lag >= 0.0) & (duration >= 0.0) & (lag + duration < max_delay) & (amount >= 0.0)
    if any_lane(~is_valid):
        lag = where(is_valid, lag, 0.0)
        duration = where(is_valid, duration, 0.0)
        amount = where(is_valid, amount, math.nan)
    dose = offset(context.pending_doses, context.pending_count * PENDING_DOSE_SIZE)
    context.pending_count += 1
    start = context.time[event] + lag
    end = start + duration
    is_infusion = end > start
    dose[layout.COMPARTMENT] = compartment
    dose[layout.INTERVAL] = interval
    dose[layout.AMOUNT] = where(is_infusion, 0.0, amount)
    dose[layout.INFUSION_RATE] = where(is_infusion, amount / (end - start), 0.0)
    dose[layout.START] = start
    dose[layout.END] = end
    dose[layout.START_COUNT] = 1.0
    dose[layout.END_COUNT] = where(is_infusion, 1.0, 0.0)
    if context.steady_state[event]:
        dose[layout.START_COUNT] += floor(lag / interval)
        dose[layout.END_COUNT] += where(is_infusion, floor((lag + duration) / interval), 0.0)
        _apply_steady_state(context, dose, context.steady_state[event] == 2)
        if context.interval[event] == 0:
            context.pending_count -= 1


@jit
def _apply_steady_state(context: Context, dose: Pointer, is_added: bool) -> None:
    estimate = context.steady_state_estimate
    for index in range(context.state_count):
        estimate[index] = context.function_values[layout.INITIAL_STATE * context.state_count + index]
    call_part(context.solve_steady_state, context, dose, estimate)
    for index in range(context.state_count):
        if not context.is_accumulator[index]:
            context.state[index] = context.state[index] + estimate[index] if is_added else estimate[index]

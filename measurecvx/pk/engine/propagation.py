"""Advancing the state through the starts and ends of doses, whose times differ between lanes."""

import math

from measurecvx.pk.engine import layout
from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.elementary import Vector
from measurecvx.pk.engine.layout import PENDING_DOSE_SIZE, Context, Pointer
from measurecvx.pk.engine.matrices import copy_entries
from measurecvx.pk.engine.parts import call_part
from measurecvx.pk.engine.settings import PROPAGATION
from measurecvx.pk.engine.simd import (
    any_lane,
    broadcast,
    broadcast_mask,
    call,
    get_lane,
    maximum,
    minimum,
    offset,
    where,
)


@jit
def advance_state(context: Context, first_dose: int, target: float, must_stop: bool) -> None:
    """Apply the pending doses from index `first_dose` on, up to and including the time `target`.

    Unless `must_stop`, a lane's clock stays at its last start or end of a dose, which saves one propagation.
    """
    while True:
        clock = context.clock[0]
        next_time, has_input = _apply_due_doses(context, first_dose, clock)
        is_due = next_time <= target
        if not any_lane(is_due | ((clock < target) & must_stop)):
            return
        stop = maximum(where(is_due, next_time, where(must_stop, target, clock)), clock)
        if context.next_switch:
            context.environment[layout.TIME] = clock
            call(context.next_switch, context.environment, context.state, context.function_values)
            stop = minimum(stop, context.function_values[0])
        if any_lane(stop > clock):
            _propagate_state(context, stop, has_input)
            context.clock[0] = stop


@jit
def _apply_due_doses(context: Context, first_dose: int, clock: Vector) -> tuple[Vector, bool]:
    """Add boluses and set `input_rates`. Return the time of the next change, and whether an infusion is running."""
    next_time = broadcast(math.inf)
    has_input = False
    for index in range(context.state_count):
        context.input_rates[index] = 0.0
    index = first_dose
    while index < context.pending_count:
        dose = offset(context.pending_doses, index * PENDING_DOSE_SIZE)
        compartment = int(get_lane(dose[layout.COMPARTMENT], 0))
        is_due = _get_next_time(dose, layout.START, layout.START_COUNT) <= clock
        dose[layout.START_COUNT] -= where(is_due, 1.0, 0.0)
        context.state[compartment] += where(is_due, dose[layout.AMOUNT], 0.0)
        dose_time = _get_next_time(dose, layout.START, layout.START_COUNT)
        if any_lane(dose[layout.END_COUNT] > 0.0):
            dose[layout.END_COUNT] -= where(_get_next_time(dose, layout.END, layout.END_COUNT) <= clock, 1.0, 0.0)
            dose_time = minimum(dose_time, _get_next_time(dose, layout.END, layout.END_COUNT))
            rate = dose[layout.INFUSION_RATE] * (dose[layout.END_COUNT] - dose[layout.START_COUNT])
            context.input_rates[compartment] += rate
            has_input |= any_lane(rate != 0.0)
        if any_lane(dose_time < math.inf):
            next_time = minimum(next_time, dose_time)
            index += 1
        else:
            context.pending_count -= 1
            last_dose = offset(context.pending_doses, context.pending_count * PENDING_DOSE_SIZE)
            copy_entries(last_dose, dose, PENDING_DOSE_SIZE)
    return next_time, has_input


@jit
def _get_next_time(dose: Pointer, time_index: int, count_index: int) -> Vector:
    count = dose[count_index]
    return where(count > 0.0, dose[time_index] - (count - 1.0) * dose[layout.INTERVAL], math.inf)


@jit
def _has_defined_entry(state: Pointer, size: int) -> Vector:
    is_defined = broadcast_mask(False)
    for index in range(size):
        is_defined |= state[index] == state[index]
    return is_defined


@jit
def _propagate_state(context: Context, stop: Vector, has_input: bool) -> None:
    state = context.state
    if not context.is_linear or context.is_sloped[context.covariate_row]:
        context.function_values[0] = stop
        # Each method advances the clocks of the lanes that suit it.
        if context.sloped_coefficients:
            call_part(context.sum_series, context, state, context.function_values)
        if context.has_collocation_plan and any_lane(context.clock[0] < stop):
            call_part(context.collocate, context, state, context.function_values)
        if any_lane(context.clock[0] < stop):
            call_part(context.integrate, context, state, context.function_values)
        return
    size = context.state_count
    step = stop - context.clock[0]
    context.environment[layout.STEP] = step
    is_pending = step > 0.0
    result = context.propagation_workspace
    if context.free_response:
        is_forced = has_input or context.has_constant_input > 0
        call(context.forced_response if is_forced else context.free_response, context.environment, state, result)
        is_solved = is_pending & (result[size] <= PROPAGATION.max_amplification)
        for index in range(size):
            state[index] = where(is_solved, result[index], state[index])
        is_pending &= ~is_solved
    # A lane whose coefficients are undefined becomes NaN in every compartment at its first step.
    if any_lane(is_pending & _has_defined_entry(state, size)):
        call_part(context.exponentiate, context, state, result)
        for index in range(size):
            state[index] = where(is_pending, result[index], state[index])

"""The extrapolated linearly implicit Euler method, for stiff nonlinear systems."""

from measurecvx.pk.engine.layout import Context, Pointer
from measurecvx.pk.engine.matrices import compute_max_norm, copy_entries, factorize_lu, solve_lu
from measurecvx.pk.engine.simd import broadcast, maximum, multiply_add, offset, sqrt
from measurecvx.pk.engine.stepping import (
    STEP_ERROR,
    STEP_SIZE,
    STEP_TIME,
    TRIAL_STATE,
    compute_error_scale,
    evaluate_derivatives,
)

# Row k of the extrapolation table takes k + 2 Euler steps.
_ORDER = 7


def count_workspace_vectors(state_count: int) -> int:
    return TRIAL_STATE + (_ORDER + 5) * state_count + 2 * state_count**2


def take_extrapolation_step(context: Context, state: Pointer, trial: Pointer) -> None:
    """Write the `trial` state and `STEP_ERROR`, a multiple of the tolerance, for `STEP_TIME` and `STEP_SIZE`.

    Extrapolation keeps its order with any Jacobian, so finite differences suffice.
    """
    size = context.state_count
    workspace = context.propagation_workspace
    time = workspace[STEP_TIME]
    step = workspace[STEP_SIZE]
    slopes = offset(trial, size)
    table = offset(slopes, size)
    increment = offset(table, _ORDER * size)
    change = offset(increment, size)
    time_derivative = offset(change, size)
    jacobian = offset(time_derivative, size)
    factors = offset(jacobian, size * size)
    largest = compute_max_norm(context.peaks, size)
    copy_entries(state, trial, size)
    for column in range(size):
        difference = 1e-8 * maximum(abs(state[column]), 1e-8 * largest) + 1e-100
        trial[column] = state[column] + difference
        evaluate_derivatives(context, time, trial, increment)
        trial[column] = state[column]
        for row in range(size):
            jacobian[row * size + column] = (increment[row] - slopes[row]) / difference
    evaluate_derivatives(context, time + 1e-4 * step, state, time_derivative)
    for row in range(size):
        time_derivative[row] = (time_derivative[row] - slopes[row]) / (1e-4 * step)
    for level in range(_ORDER):
        substep = step * (1 / (level + 2))
        for row in range(size):
            for column in range(size):
                factors[row * size + column] = (1.0 if row == column else 0.0) - substep * jacobian[row * size + column]
            change[row] = 0.0
            increment[row] = slopes[row]
        factorize_lu(factors, size)
        for substep_index in range(level + 2):
            if substep_index:
                evaluate_derivatives(context, time + substep_index * substep, trial, increment)
            for row in range(size):
                increment[row] = substep * multiply_add(substep, time_derivative[row], increment[row])
            solve_lu(factors, increment, size)
            for row in range(size):
                change[row] += increment[row]
                trial[row] = state[row] + change[row]
        for row in range(size):
            value = change[row]
            table[level * size + row] = value
            for lower in range(level - 1, -1, -1):
                value += (value - table[lower * size + row]) * ((lower + 2) / (level - lower))
                table[lower * size + row] = value
            trial[row] = state[row] + value
    largest = maximum(largest, compute_max_norm(trial, size))
    total = broadcast(0.0)
    for row in range(size):
        scale = compute_error_scale(context, context.peaks[row], maximum(abs(state[row]), abs(trial[row])), largest)
        error = (table[row] - table[size + row]) / scale
        total += error * error
    workspace[STEP_ERROR] = sqrt(total)

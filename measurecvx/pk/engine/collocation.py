"""Radau IIA collocation, for a linear system dx/dt = A(t) x + b(t) that is stiff or varies quickly.

With s stages the method is of order 2s − 1, and a step is one sparse linear solve for the states X at the stages:
(D − h A(tᵢ)) X = D 1 x + h b(tᵢ), where D differentiates the polynomial through them. A coarse solution, with one stage
fewer, follows the same uniform mesh, and only the error at its end is tested. The method is L-stable, so a few
steps damp any fast transient, which a test of each step's error would have to resolve.
"""

import functools
import itertools
import math

import numpy as np
from scipy.special import roots_jacobi

from measurecvx.arrays import Array
from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.elementary import Vector
from measurecvx.pk.engine.elimination import FIRST_INPUT, ONE, SLOT_COUNT, EliminationPlan, Entry, run_instructions
from measurecvx.pk.engine.layout import STEP, TIME, Context, Pointer
from measurecvx.pk.engine.matrices import compute_max_norm
from measurecvx.pk.engine.settings import COLLOCATION
from measurecvx.pk.engine.simd import any_lane, broadcast, call, ceil, maximum, minimum, offset, sqrt, where
from measurecvx.pk.engine.stepping import EPSILON, compute_error_scale, compute_time_resolution

type Blocks = tuple[tuple[int, ...], ...]
type Pattern = tuple[tuple[int, int], ...]

# For each compartment, `collocation_outputs` has the slots of these values at a step's end. The inputs are the coarse
# state and the fine one, and then the entries of −h [A b] at each of `_STAGE_TIMES`.
_COARSE, _FINE, _DIAGONAL, _INVERSE_PIVOT, _OUTPUT_COUNT = range(5)


def _compute_nodes(stage_count: int) -> Array:
    return np.append(roots_jacobi(stage_count - 1, 1, 0)[0] + 1, 2) / 2


_NODES = [_compute_nodes(count) for count in (COLLOCATION.stage_count - 1, COLLOCATION.stage_count)]
_STAGE_TIMES = np.union1d(*_NODES)
_TIME_COUNT = len(_STAGE_TIMES)


def _build_differentiation_matrix(nodes: Array) -> Array:
    """Build D, by the barycentric formula on zero and `nodes`."""
    gaps = np.subtract.outer(np.append(0, nodes), np.append(0, nodes)) + np.eye(len(nodes) + 1)
    products = gaps.prod(axis=1)
    matrix = products[:, None] / products / gaps
    return (matrix - np.diag(matrix.sum(axis=1)))[1:, 1:]


@functools.cache
def plan_collocation(blocks: Blocks, pattern: Pattern, is_sloped: tuple[bool, ...]) -> dict[str, Array]:
    """Return the context's fields for a system with the `blocks` and the entries `pattern` of `LinearSystem`.

    A block none of whose entries `is_sloped` is factorized once for a whole mesh.
    """
    size = sum(map(len, blocks))
    width = len(pattern)
    plan = EliminationPlan(2 * size + width * _TIME_COUNT)
    outputs = np.zeros((size, _OUTPUT_COUNT), dtype=int)
    degrees = np.bincount(np.ravel([entry for entry in pattern if entry[1] < size]))
    for method, nodes in enumerate(_NODES):
        differentiation = _build_differentiation_matrix(nodes).tolist()
        start_weights = [plan.add_instruction(Entry(-sum(row)), []) for row in differentiation]
        inputs = (FIRST_INPUT + 2 * size + width * _STAGE_TIMES.searchsorted(nodes)).tolist()
        # The last column of [A b] multiplies a state that is one.
        states = {(size, stage): ONE for stage in range(len(nodes))}
        for block in blocks:
            # With the peripheral compartments first, the elimination fills no block that was zero.
            unknowns = list(itertools.product(sorted(block, key=lambda index: degrees[index]), range(len(nodes))))
            indices = {unknown: index for index, unknown in enumerate(unknowns)}
            matrix: dict[tuple[int, int], Entry] = {}
            right_side = []
            for index, (row, stage) in enumerate(unknowns):
                slots = {j: inputs[stage] + k for k, (i, j) in enumerate(pattern) if i == row}
                matrix |= {(index, indices[row, k]): Entry(value) for k, value in enumerate(differentiation[stage])}
                matrix |= {(index, indices[j, stage]): Entry(slot=slot) for j, slot in slots.items() if j in block}
                matrix[index, index] = Entry(differentiation[stage][stage], slots[row])
                pairs = [(slot, states[j, stage]) for j, slot in slots.items() if j not in block]
                pairs.append((start_weights[stage], FIRST_INPUT + method * size + row))
                right_side.append(plan.add_instruction(Entry(), pairs))
            solution, inverse_pivots = plan.add_solve(matrix, right_side)
            states |= zip(unknowns, solution)
            for row in block:
                last = indices[row, len(nodes) - 1]
                outputs[row, method] = solution[last]
                outputs[row, _DIAGONAL] = matrix[last, last].slot
                outputs[row, _INVERSE_PIVOT] = inverse_pivots[last]
    varying_inputs = FIRST_INPUT + np.flatnonzero([True] * (2 * size) + list(is_sloped) * _TIME_COUNT)
    code, constants, output_slots = plan.encode(outputs.ravel().tolist(), varying_inputs.tolist())
    return {"collocation_code": code, "collocation_constants": constants, "collocation_outputs": output_slots}


def collocate(context: Context, state: Pointer, stop: Pointer) -> None:
    """Advance `state` and `clock` to `stop[0]`, in each lane where a uniform mesh is accurate."""
    size = context.state_count
    start = context.clock[0]
    coarse = offset(context.collocation_workspace, FIRST_INPUT)
    fine = offset(coarse, size)
    peaks = offset(context.collocation_workspace, context.collocation_code[SLOT_COUNT])
    step_count = where(start < stop[0], COLLOCATION.first_step_count, 0.0)
    while any_lane(step_count > 0.0):
        for row in range(size):
            coarse[row] = state[row]
            fine[row] = state[row]
            peaks[row] = maximum(context.peaks[row], abs(state[row]))
        cancellation, growth = _follow_mesh(context, start, stop[0], step_count, peaks)
        largest = compute_max_norm(peaks, size)
        error = broadcast(0.0)
        for row in range(size):
            error += abs(fine[row] - coarse[row]) / compute_error_scale(context, peaks[row], abs(fine[row]), largest)
        # Where an exchange is far faster than the loss, the rounding of A limits the accuracy of any mesh.
        error /= maximum(1.0, cancellation * (COLLOCATION.rounding_multiple * EPSILON / context.tolerance))
        error = where(growth > COLLOCATION.max_growth, math.inf, error)
        is_accepted = (step_count > 0.0) & (error <= 1.0)
        for row in range(size):
            state[row] = where(is_accepted, fine[row], state[row])
            context.peaks[row] = where(is_accepted, peaks[row], context.peaks[row])
        context.clock[0] = where(is_accepted, stop[0], context.clock[0])
        factor = minimum(COLLOCATION.min_refinement * sqrt(sqrt(sqrt(error))), COLLOCATION.max_refinement)
        step_count = ceil(factor * step_count)
        step_count = where((error > 1.0) & (step_count <= COLLOCATION.max_step_count), step_count, 0.0)


@jit
def _follow_mesh(
    context: Context, start: Vector, end: Vector, step_count: Vector, peaks: Pointer
) -> tuple[Vector, Vector]:
    """Advance both solutions, and update `peaks`.

    Return the sum over the steps of the worst pivot's cancellation, and the largest `growth_bound` of a step.
    """
    size = context.state_count
    values = context.collocation_workspace
    coarse = offset(values, FIRST_INPUT)
    fine = offset(coarse, size)
    step = (end - start) / maximum(step_count, 1.0)
    context.environment[STEP] = step
    # The coefficients are taken just before any jump at the end.
    last_time = end - compute_time_resolution(start, end)
    total_cancellation = broadcast(0.0)
    growth = broadcast(0.0)
    step_index = 0.0
    while any_lane(step_count > step_index):
        for stage in range(_TIME_COUNT):
            context.environment[TIME] = minimum(start + (step_index + _STAGE_TIMES[stage]) * step, last_time)
            entries = offset(fine, size + stage * context.entry_count)
            call(context.sloped_coefficients, context.environment, context.state, entries)
        run_instructions(context.collocation_code, context.collocation_constants, values, step_index > 0)
        context.evaluation_count += COLLOCATION.evaluations_per_step
        is_active = step_count > step_index
        call(context.growth_bound, context.environment, context.state, context.propagation_workspace)
        growth = maximum(growth, where(is_active, context.propagation_workspace[0], 0.0))
        cancellation = broadcast(1.0)
        for row in range(size):
            slots = offset(context.collocation_outputs, row * _OUTPUT_COUNT)
            coarse[row] = where(is_active, values[slots[_COARSE]], coarse[row])
            fine[row] = where(is_active, values[slots[_FINE]], fine[row])
            peaks[row] = maximum(peaks[row], abs(fine[row]))
            cancellation = maximum(cancellation, abs(values[slots[_DIAGONAL]] * values[slots[_INVERSE_PIVOT]]))
        total_cancellation += where(is_active, cancellation, 0.0)
        step_index += 1.0
    return total_cancellation, growth

"""Compiling the steps of a graph to a list of NumPy calls on registers.

NumPy restarts its inner loop for each row of the last axis, which costs more than the arithmetic of a short row. So a
graph whose arrays have only short axes keeps its batches with the points on the last axis, and not on the first.
"""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.graph.operations import Concatenate, Constant, Elementwise, Take
from measurecvx.graph.powers import specialize_power
from measurecvx.graph.settings import EVALUATION

if TYPE_CHECKING:
    from measurecvx.graph.evaluate import Graph, Step

_MIN_EXPONENT = -746.0  # below it, exp() is zero
_POINT_REGISTER = 0
_RESULT_REGISTER = 1
# These ufuncs take their output only as a keyword.
_KEYWORD_OUTPUT_UFUNCS = (np.maximum, np.minimum)


class Instructions:
    """The calls that compute the outputs of `graph`. They hold no state between runs."""

    def __init__(self, graph: Graph) -> None:
        steps = graph.steps
        largest = max((step for step in steps if type(step.operation) is not Constant), key=lambda step: step.size)
        self._max_size = largest.size
        self._is_points_last = max(largest.shape, default=1) < min(EVALUATION.min_row_length, graph.block_length)
        self._registers: list[Any] = [None, None]
        self._calls: list[tuple[Callable, Callable, int]] = []
        self._free_registers: list[int] = []
        self._step_registers = {0: _POINT_REGISTER}
        self._direct_shape: tuple[int, ...] | None = None
        """The shape of the first output, if a ufunc writes it straight into its result."""
        parts = _list_output_parts(graph)
        self._compile_steps(graph, {index for _, index, _ in parts})
        self._copies = [
            (output, self._get_register(steps, index), slice(start, start + steps[index].size), steps[index].shape)
            for output, index, start in parts
            if output or self._direct_shape is None
        ]

    def run(self, points: Array, results: Sequence[Array]) -> None:
        """Write each output at `points` (n, dim) into its contiguous array (n, size) of `results`."""
        if len(points) * self._max_size < EVALUATION.min_large_entry_count:
            self._run_calls(points, results)
            return
        previous_buffer_size = np.setbufsize(EVALUATION.ufunc_buffer_size)
        try:
            self._run_calls(points, results)
        finally:
            np.setbufsize(previous_buffer_size)

    def _run_calls(self, points: Array, results: Sequence[Array]) -> None:
        count = len(points)
        registers = self._registers.copy()
        registers[_POINT_REGISTER] = np.ascontiguousarray(points.T) if self._is_points_last else points
        if self._direct_shape is not None:
            registers[_RESULT_REGISTER] = results[0].reshape(count, *self._direct_shape)
        for function, get_arguments, target in self._calls:
            registers[target] = function(*get_arguments(registers))
        for output, register, columns, shape in self._copies:
            batch = registers[register]
            if self._is_points_last:
                results[output][:, columns] = batch.reshape(columns.stop - columns.start, batch.shape[-1]).T
            else:
                results[output][:, columns].reshape(count, *shape)[...] = batch

    def _compile_steps(self, graph: Graph, stored: set[int]) -> None:
        """Add the calls for the steps `stored`. A ufunc overwrites an operand that has no later use, if it can."""
        steps = graph.steps
        last_uses = dict.fromkeys(stored, len(steps))
        for index in range(len(steps) - 1, 0, -1):
            for source in steps[index].inputs if index in last_uses else ():
                last_uses.setdefault(source, index)
        viewed = {step.inputs[0] for step in steps if type(step.operation) is Take}
        reusable: set[int] = set()
        function: Callable
        for index, step in enumerate(steps):
            operation = step.operation
            if not index or index not in last_uses or type(operation) is Constant:
                continue
            dead = {source for source in step.inputs if last_uses[source] == index and steps[source].inputs}
            if type(operation) is not Elementwise:
                function = operation.apply_points_last if self._is_points_last else operation.apply
                sources = [self._get_register(steps, source) for source in step.inputs]
            else:
                function, sources = self._compile_elementwise(steps, step)
            if type(function) is np.ufunc and not step.is_boolean:
                buffer = next((item for item in dead if item in reusable and steps[item].shape == step.shape), None)
                if index == graph.outputs[0] and not self._is_points_last:
                    self._direct_shape = step.shape
                    sources.append(_RESULT_REGISTER)
                elif buffer is not None:
                    sources.append(self._step_registers[buffer])
                if function is np.exp:
                    function = _exponentiate
                elif function in _KEYWORD_OUTPUT_UFUNCS and len(sources) > function.nin:
                    function = functools.partial(_call_with_output, function)
                if index not in viewed:
                    reusable.add(index)
            self._free_registers += [self._step_registers[source] for source in dead]
            self._step_registers[index] = self._add_call(function, sources)

    def _compile_elementwise(self, steps: Sequence[Step], step: Step) -> tuple[Callable, list[int]]:
        """Choose the function of an elementwise `step`, and the registers of operands that broadcast together."""
        function = step.operation.function  # type: ignore[attr-defined]
        inputs = step.inputs
        if function is np.power and type(exponent := steps[inputs[1]].operation) is Constant:
            power = specialize_power(steps[inputs[0]].shape, exponent.value, self._is_points_last)
            if power is not None:
                return power, [self._get_register(steps, inputs[0])]
        sources = []
        padded = []
        for source in inputs:
            operation, _, shape, _ = steps[source]
            if type(operation) is Constant and not (shape and self._is_points_last):
                sources.append(self._add_register(transpose_short_rows(operation.value)))
            elif len(shape) < len(step.shape) and not self._is_points_last:
                insert_axes = itemgetter((slice(None), *(None,) * (len(step.shape) - len(shape))))
                padded.append(self._add_call(insert_axes, [self._step_registers[source]]))
                sources.append(padded[-1])
            else:
                sources.append(self._get_register(steps, source))
        self._free_registers += padded
        return function, sources

    def _get_register(self, steps: Sequence[Step], index: int) -> int:
        """Return the register with the batch of step `index`. A constant's batch has length one."""
        if index not in self._step_registers:
            batch = steps[index].operation.apply()
            self._step_registers[index] = self._add_register(batch[0, ..., None] if self._is_points_last else batch)
        return self._step_registers[index]

    def _add_register(self, value: Any) -> int:
        self._registers.append(value)
        return len(self._registers) - 1

    def _add_call(self, function: Callable, sources: list[int]) -> int:
        """Add a call, and return its register. Taking that of a dead value releases the value's memory."""
        target = self._free_registers.pop() if self._free_registers else self._add_register(None)
        get_arguments = itemgetter(*sources) if len(sources) > 1 else itemgetter(slice(sources[0], sources[0] + 1))
        self._calls.append((function, get_arguments, target))
        return target


def _list_output_parts(graph: Graph) -> list[tuple[int, int, int]]:
    """List (output, step index, first column) for each value that is copied to a result, without concatenating it."""
    parts = []
    for output, index in enumerate(graph.outputs):
        step = graph.steps[index]
        start = 0
        for part in step.inputs if type(step.operation) is Concatenate else (index,):
            parts.append((output, part, start))
            start += graph.steps[part].size
    return parts


def _call_with_output(ufunc: np.ufunc, *arrays: Array) -> Array:
    return ufunc(*arrays[:-1], out=arrays[-1])


def _exponentiate(exponents: Array, out: Array | None = None) -> Array:
    """`np.exp`, without computing the entries that underflow to zero if there are many."""
    if exponents.size >= EVALUATION.min_large_entry_count and exponents.min() < _MIN_EXPONENT:
        is_zero = exponents < _MIN_EXPONENT
        if np.count_nonzero(is_zero) > EVALUATION.min_underflow_fraction * exponents.size:
            out = np.exp(exponents, out=np.empty_like(exponents) if out is None else out, where=~is_zero)
            np.copyto(out, 0.0, where=is_zero)
            return out
    return np.exp(exponents, out)


def transpose_short_rows(table: Array) -> Array:
    """Store a table of many short rows by columns. Arrays that are computed from it inherit that layout."""
    if table.ndim == 2 and 1 < table.shape[1] < EVALUATION.min_inner_axis_length <= table.shape[0]:
        return np.asfortranarray(table)
    return table

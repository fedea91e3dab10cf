"""Enclosing the output of a graph over boxes."""

from typing import Any

import numpy as np

from measurecvx.domains.base import Domain
from measurecvx.graph.enclosure import special_rules  # noqa: F401 (registers its rules)
from measurecvx.graph.enclosure.enclosure import RULES, Enclosure
from measurecvx.graph.enclosure.fixed_coordinates import StepDecider
from measurecvx.graph.enclosure.matrix_rules import MATRIX_RULES
from measurecvx.graph.enclosure.quotients import Encloser, RemovableQuotients
from measurecvx.graph.enclosure.settings import ENCLOSURE
from measurecvx.graph.enclosure.undefined import account_for_nan, compute_nan_mask, find_masked_steps, is_nan_consumer
from measurecvx.graph.evaluate import Graph, Step
from measurecvx.graph.operations import (
    ArrayFunction,
    Concatenate,
    Constant,
    Elementwise,
    Linear,
    Take,
    UnsupportedOperationError,
)


def find_unsupported_operation(graph: Graph) -> str | None:
    """Name the first operation of `graph` that has no enclosure, if there is one."""
    for step in graph.steps[1:]:
        operation = step.operation
        if isinstance(operation, Elementwise):
            if operation.function not in RULES and type(operation.function) not in RULES:
                return operation.name
        elif isinstance(operation, ArrayFunction):
            has_rule = (operation.function, operation.output_index) in MATRIX_RULES
            if not has_rule or graph.steps[step.inputs[0]].shape[-1] > ENCLOSURE.max_matrix_order:
                return operation.name
        elif not isinstance(operation, Constant | Take | Concatenate | Linear):
            return operation.name
    return None


class GraphEncloser:
    """Encloses the first output of a graph that has no unsupported operation.

    With an interval as the `domain`, a removable 0/0 in it has a finite enclosure.
    """

    def __init__(self, graph: Graph, domain: Domain | None = None) -> None:
        self._graph = graph
        self._quotients = (
            None if domain is None or domain.dim > 1 else RemovableQuotients(graph, domain, _make_encloser)
        )
        self._masked_steps = find_masked_steps(graph)
        self._step_decider = StepDecider(graph)
        self._constants = {
            index: Enclosure.from_constant(step.operation.value)
            for index, step in enumerate(graph.steps)
            if isinstance(step.operation, Constant)
        }

    def enclose(self, point: Enclosure) -> Enclosure:
        """Enclose the flattened output, given an enclosure of the `point` (dim,)."""
        graph = self._graph
        values = {0: point}
        masks: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for index, step in enumerate(graph.steps[1:], 1):
                inputs = [values[source] for source in step.inputs]
                input_masks = [masks.get(source) for source in step.inputs]
                value = self._constants[index] if index in self._constants else _enclose_step(step, inputs)
                if self._quotients is not None:
                    value = self._quotients.tighten_step(index, value, point)
                values[index] = account_for_nan(step, value, inputs, input_masks) if is_nan_consumer(step) else value
                values[index] = self._step_decider.decide_step(index, values[index], point)
                if index in self._masked_steps:
                    masks[index] = compute_nan_mask(step, inputs, input_masks)
                for source in step.inputs:
                    if graph.last_uses[source] == index:
                        values.pop(source, None)
        output = values[graph.outputs[0]]
        return output.map_arrays(lambda array: output.broadcast_array(array).reshape(len(array), output.size))


def _make_encloser(graph: Graph) -> Encloser:
    if (name := find_unsupported_operation(graph)) is not None:
        raise UnsupportedOperationError(name)
    return GraphEncloser(graph).enclose


def _enclose_step(step: Step, inputs: list[Enclosure]) -> Enclosure:
    operation = step.operation
    if isinstance(operation, Elementwise):
        return Enclosure.apply(operation.function, *inputs)
    if isinstance(operation, ArrayFunction):
        return MATRIX_RULES[operation.function, operation.output_index](*inputs)
    if isinstance(operation, Take):
        return inputs[0].take(operation)
    return inputs[0].apply_linear(operation) if isinstance(operation, Linear) else Enclosure.concatenate(inputs)

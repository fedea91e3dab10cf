"""The graph, and its evaluation on a batch of points."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from measurecvx.arrays import Array, iterate_slices
from measurecvx.graph.instructions import Instructions
from measurecvx.graph.operations import Operation, Shape
from measurecvx.graph.settings import EVALUATION


class Step(NamedTuple):
    """One operation of a graph, on the results of the earlier steps whose indices are `inputs`."""

    operation: Operation
    inputs: tuple[int, ...]
    shape: Shape
    is_boolean: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Graph:
    """An immutable function of one point, in topological order. Step 0 is the point, and every value is a float64 or
    a boolean."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {"steps": self.steps, "outputs": self.outputs}

    @property
    def dim(self) -> int:
        return self.steps[0].size

    @property
    def shape(self) -> Shape:
        """The shape of the first output."""
        return self.steps[self.outputs[0]].shape

    @cached_property
    def sizes(self) -> list[int]:
        """The number of entries that each step computes for one point. Constants are left out."""
        computed = [step.size for step in self.steps[1:] if step.inputs]
        return computed or [math.prod(self.shape)]

    @cached_property
    def block_length(self) -> int:
        """The number of points to evaluate at once."""
        return max(EVALUATION.block_entry_count // max(*self.sizes, 1), 1)

    @cached_property
    def last_uses(self) -> list[int]:
        """For each step, the index of the last step that reads it. An output's is beyond the last step."""
        last_uses = list(range(len(self.steps)))
        for index, step in enumerate(self.steps):
            for source in step.inputs:
                last_uses[source] = index
        for output in self.outputs:
            last_uses[output] = len(self.steps)
        return last_uses

    def is_identical(self, other: Graph) -> bool:
        def list_keys(graph: Graph) -> list[Any]:
            return [(step.operation.key, step.inputs) for step in graph.steps]

        return self.outputs == other.outputs and list_keys(self) == list_keys(other)

    def evaluate(self, points: Array) -> list[Array]:
        """Compute each output, flattened, at `points` (n, dim): new arrays (n, size)."""
        output_steps = [self.steps[output] for output in self.outputs]
        results = [np.empty((len(points), step.size), bool if step.is_boolean else float) for step in output_steps]
        with np.errstate(all="ignore"):
            if 0 < len(points) <= self.block_length:
                self.evaluate_block(points, results)
                return results
            for block in iterate_slices(len(points), self.block_length):
                self.evaluate_block(points[block], [result[block] for result in results])
        return results

    def evaluate_block(self, points: Array, results: list[Array]) -> None:
        """Write each output at `points` (n, dim) into its contiguous array (n, size) of `results`."""
        self._instructions.run(points, results)

    @cached_property
    def _instructions(self) -> Instructions:
        return Instructions(self)

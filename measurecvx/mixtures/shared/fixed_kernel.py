"""A kernel with its last coordinates fixed."""

from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.graph.builder import Builder, extract_graph
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.switching import SwitchingFunctions, find_switching_functions
from measurecvx.kernels import Kernel


def append_values(points: Array, values: Array) -> Array:
    """Append `values`, of shape (k,) or (n, k), to the rows of `points` (n, dim)."""
    dim = points.shape[1]
    joined = np.empty((len(points), dim + values.shape[-1]))
    joined[:, :dim] = points
    joined[:, dim:] = values
    return joined


class FixedKernel(Kernel):
    """A `joint` kernel on `domain` times a box, with the box's coordinates fixed at `fixed_values`."""

    def __init__(self, joint: Kernel, domain: Domain, fixed_values: Array) -> None:
        self.joint = joint
        self.domain = domain
        self.fixed_values = fixed_values
        self.shape = joint.shape
        self.is_batched = joint.is_batched
        self.black_box_cause = joint.black_box_cause

    @property
    def operation_count(self) -> float:
        return self.joint.operation_count

    @property
    def row_operation_count(self) -> float:
        return self.joint.row_operation_count

    @cached_property
    def graph(self) -> Graph | None:
        return None if self.joint.graph is None else self._fix_graph(self.joint.graph)

    @cached_property
    def switching(self) -> SwitchingFunctions | None:
        if self.joint.switching is None:
            return None
        return find_switching_functions(self._fix_graph(self.joint.switching._kernel_graph), self.domain)

    def evaluate(self, points: Array) -> Array:
        return self.joint.evaluate(self._append_values(points))

    def evaluate_rows(self, points: Array, rows: Indices) -> Array:
        return self.joint.evaluate_rows(self._append_values(points), rows)

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        derivatives = self.joint.compute_derivatives(self._append_values(points))
        if derivatives is None:
            return None
        values, first, second = derivatives
        dim = self.domain.dim
        return values, first[:, :dim], second[:, :dim, :dim]

    def get_seed_points(self) -> Array:
        return self.joint.get_seed_points()[:, : self.domain.dim]

    def check_unchanged(self) -> None:
        self.joint.check_unchanged()

    def verify_values(self, points: Array) -> bool:
        if self.joint.verify_values(self._append_values(points)):
            return True
        self.graph = None if self.joint.graph is None else self._fix_graph(self.joint.graph)
        self.is_batched = self.joint.is_batched
        self.black_box_cause = self.joint.black_box_cause
        self.clear_derived_attributes()
        return False

    def _append_values(self, points: Array) -> Array:
        return append_values(points, self.fixed_values)

    def _fix_graph(self, graph: Graph) -> Graph:
        builder = Builder(self.domain.dim)
        point = builder.concatenate([builder.point, builder.add_constant(self.fixed_values)])
        return extract_graph(builder.inline(graph, point))

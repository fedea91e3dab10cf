"""Evaluating a user's function at many points: by its graph where that is accurate, and otherwise by its definition."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import Array, iterate_slices
from measurecvx.domains import Box, Domain
from measurecvx.domains.base import MAX_FREEDOM
from measurecvx.graph.builder import copy_to_builder, extract_graph
from measurecvx.graph.differentiate import estimate_rounding_errors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.settings import EVALUATION
from measurecvx.graph.switching import SwitchingFunctions
from measurecvx.kernels.checks import are_all_allowed, is_allowed, require_allowed
from measurecvx.kernels.definition import Definition
from measurecvx.kernels.executors import check_deadline
from measurecvx.kernels.settings import SINGULARITIES, VERIFICATION
from measurecvx.kernels.singularities import extrapolate_limits


@dataclass(frozen=True, eq=False)
class Evaluator:
    """The function from points (n, dim) to checked values (n, size). This is what an executor's worker receives."""

    definition: Definition
    log: bool
    graph: Graph | None = None
    singularity_flags: Graph | None = None
    """A graph with an entry that is true near each zero of a denominator, if there are any."""
    inexact_jumps: SwitchingFunctions | None = None
    """Set if the graph and the definition round differently at a jump. The definition is then called near jumps."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def block_length(self) -> int:
        """The number of points in one call."""
        if self.definition.is_vectorized:  # its temporaries cannot be seen, and its author expects long calls
            return max(2 * EVALUATION.block_entry_count // self.definition.size, 1)
        return 1 if self.graph is None else self.graph.block_length

    def __call__(self, points: Array) -> Array:
        values = np.empty((len(points), self.definition.size))
        is_looped = self.graph is None and not self.definition.is_vectorized
        with np.errstate(all="ignore"):
            for block in iterate_slices(len(points), len(points) if is_looped else self.block_length):
                check_deadline()
                self._evaluate_block(points[block], values[block])
        return values

    def _evaluate_block(self, points: Array, values: Array) -> None:
        definition = self.definition
        is_by_graph = self.graph is not None and not definition.is_vectorized and self._try_graph(points, values)
        if not is_by_graph:
            definition.evaluate(points, out=values)
        elif self.inexact_jumps is not None:
            is_near = self.inexact_jumps.is_within_rounding_of_jump(points, VERIFICATION.error_multiple)
            values[is_near] = definition.evaluate(points[is_near])
        if self.singularity_flags is not None and (is_near := self.is_near_singularity(points)).any():
            values[is_near] = self._correct_cancellation(points[is_near], values[is_near])
        if are_all_allowed(values, self.log):
            return
        for index in np.flatnonzero(~is_allowed(values, self.log).all(axis=1)):
            # The definition decides, and raises the user's own exception if there is one.
            point = points[index : index + 1]
            value = definition.evaluate(point) if is_by_graph else values[index : index + 1]
            if not are_all_allowed(value, self.log) and definition.divides_by_zero(point[0]):
                limits = self._extrapolate_limits(point)[0]
                value = np.where(is_allowed(value, self.log) | np.isnan(limits), value, limits)
            require_allowed(value, point, definition.domain, definition.shape, self.log)
            values[index] = value[0]

    def _try_graph(self, points: Array, values: Array) -> bool:
        assert self.graph is not None
        try:
            self.graph.evaluate_block(points, [values])
        except Exception:  # a library's function, on a branch that some of the points do not take
            return False
        return True

    def is_near_singularity(self, points: Array) -> Array:
        if self.singularity_flags is None:
            return np.zeros(len(points), dtype=bool)
        return self.singularity_flags.evaluate(points)[0].any(axis=1)

    def estimate_rounding_errors(self, points: Array) -> Array:
        """Estimate the graph's rounding errors (n, size) at `points` (n, dim)."""
        return self._error_graph.evaluate(points)[0]

    def _correct_cancellation(self, points: Array, values: Array) -> Array:
        """Replace the `values` that rounding has spoiled by extrapolations which are consistent with them."""
        errors = np.where(np.isfinite(values), np.nan_to_num(self.estimate_rounding_errors(points), nan=0.0), np.inf)
        is_inaccurate = ~(errors < SINGULARITIES.max_relative_error * np.abs(values)) & (errors > 0)
        for index in np.array_split(
            np.flatnonzero(is_inaccurate.any(axis=1)), 1 + values.size // EVALUATION.block_entry_count
        ):
            if index.size:
                limits, limit_errors = self._extrapolate_limits(points[index])
                is_consistent = ~(
                    np.abs(limits - values[index]) > VERIFICATION.error_multiple * errors[index] + limit_errors
                )
                is_better = is_inaccurate[index] & is_consistent & (limit_errors < errors[index]) & ~np.isnan(limits)
                values[index] = np.where(is_better, limits, values[index])
        return values

    def _extrapolate_limits(self, points: Array) -> tuple[Array, Array]:
        domain: Domain = self.definition.domain
        if self.graph is not None and not domain.freedom and domain.dim <= MAX_FREEDOM:
            domain = Box(np.column_stack([domain.lower, domain.upper]))  # a graph may be evaluated off the domain
        if not domain.freedom:
            return np.full((len(points), 1), np.nan), np.full((len(points), 1), np.inf)
        if (graph := self.graph) is None:
            return extrapolate_limits(self.definition.evaluate_or_default, domain, points)
        return extrapolate_limits(lambda moved: graph.evaluate(moved)[0], domain, points)

    @cached_property
    def _error_graph(self) -> Graph:
        assert self.graph is not None
        return extract_graph(estimate_rounding_errors(copy_to_builder(self.graph)))

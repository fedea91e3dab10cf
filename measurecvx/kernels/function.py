"""The user's function as a kernel."""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, iterate_slices
from measurecvx.closures.copier import TransparentWrapper
from measurecvx.closures.snapshot import Snapshot
from measurecvx.closures.state import ClosureState
from measurecvx.domains.base import Domain
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.rows import RowGraph
from measurecvx.graph.switching import SwitchingFunctions, find_switching_functions
from measurecvx.kernels.base import Kernel, KernelSource, check_row_count
from measurecvx.kernels.checks import are_all_allowed, describe_point
from measurecvx.kernels.definition import Definition
from measurecvx.kernels.evaluator import Evaluator
from measurecvx.kernels.executors import evaluation_context, get_evaluation_settings, map_tasks
from measurecvx.kernels.settings import KERNEL_COSTS, VERIFICATION
from measurecvx.kernels.singularities import build_singularity_flags
from measurecvx.kernels.verification import (
    are_close,
    find_mismatches,
    make_check_grid,
    make_test_points,
    relocate_breakpoints,
    require_double_precision,
    select_check_points,
)


class Vectorized(TransparentWrapper):
    """A function that takes points along a first axis, and returns values along a first axis."""

    def __get__(self, owner: Any, kind: Any = None) -> Vectorized:
        return self if owner is None else Vectorized(self.__wrapped__.__get__(owner, kind))


def vectorized(function: Callable) -> Vectorized:
    """Mark a kernel that takes points of shape (n,) or (n, d), and returns its values along a first axis."""
    if not callable(function):
        raise TypeError(f"mc.vectorized takes a function, not {function!r:.80}.")
    return function if isinstance(function, Vectorized) else Vectorized(function)


def as_kernel(function: Callable | KernelSource, domain: Domain, log: bool = False) -> Kernel:
    """Convert a function of one point to a kernel on `domain`. Only a `log` kernel may return -inf."""
    if isinstance(function, KernelSource):
        return function.build_kernel(domain)
    if not callable(function):
        raise TypeError(f"A kernel is a function of one point, such as lambda x: x**2, not {function!r:.80}.")
    with np.errstate(all="ignore"), evaluation_context():
        return FunctionKernel(function, domain, log)


class FunctionKernel(Kernel):
    """A snapshot of the user's function, evaluated by its graph if it has one, and otherwise point by point."""

    def __init__(self, function: Callable, domain: Domain, log: bool) -> None:
        is_vectorized = isinstance(function, Vectorized)
        snapshot = Snapshot(function)
        self.domain = domain
        self.formula = functools.partial(_call_at_one_point, snapshot) if is_vectorized else snapshot
        self._state = ClosureState(snapshot)
        self._test_points = make_test_points(domain)
        random_states = self._state.read_random_states()
        # Beside single-precision data, a Python float would be rounded to single precision too.
        is_python_float = domain.scalar and not is_vectorized and not self._state.has_single_precision
        definition = Definition(snapshot, domain, is_vectorized, is_python_float)
        self.shape = definition.call(self._test_points[0]).shape
        if not self.size:
            raise ValueError(f"The kernel returned an empty array, of shape {self.shape}. Check that it has data.")
        check_row_count(self.size, "The kernel has")
        definition = replace(definition, shape=self.shape)
        self._evaluator = self._pointwise_evaluator = Evaluator(definition, log)
        self._expected = definition.evaluate(self._test_points)
        row_sizes = np.abs(self._expected).max(axis=0, where=np.isfinite(self._expected), initial=0.0)
        self._tolerance = VERIFICATION.absolute_tolerance * row_sizes
        self._state.exclude_side_effects()
        if self._state.stores_floats():
            self._use_black_box("state that stores the points it is called with")
        else:
            self._use_graph_if_verified()
        self._require_deterministic(random_states)
        if not are_all_allowed(self._expected, log):
            self._evaluator(self._test_points)  # it raises, unless the singularities are removable
        if self.graph is None:
            require_double_precision(definition, self._test_points)

    def _record_definition(self) -> Graph | None:
        return self.record_graph(self.formula, self._evaluator.definition.is_python_float)

    def _use_graph_if_verified(self) -> None:
        self.graph = graph = self._record_definition()
        if graph is None:
            return
        try:
            grid = make_check_grid(self.domain)
            self._evaluator = replace(
                self._evaluator, graph=graph, singularity_flags=build_singularity_flags(graph, grid)
            )
            fails_at_test_points = (
                (np.isnan(graph.evaluate(self._test_points)[0]) > np.isnan(self._expected)).any(axis=1).all()
            )
            points = select_check_points(graph, self.switching, self.domain, grid)
        except Exception:
            self._use_black_box("a library's function that raises on a branch that is not taken")
            return
        if fails_at_test_points:
            self._use_black_box("something that behaves differently on a traced point")
        else:
            self._verify_graph(np.vstack([self._test_points, points]))

    def _use_black_box(self, cause: str) -> None:
        self.graph = None
        self.black_box_cause = cause
        self._evaluator = self._pointwise_evaluator
        self.clear_derived_attributes()

    def _require_deterministic(self, random_states: str) -> None:
        if not self._state.may_be_random:
            return
        grid = make_check_grid(self.domain)
        first, second = (self._evaluator.definition.evaluate_or_default(grid) for _ in range(2))
        if self._state.read_random_states() != random_states or not are_close(first, second).all():
            raise _make_randomness_error("it draws random numbers when it is called")

    @cached_property
    def switching(self) -> SwitchingFunctions | None:
        if self._evaluator.inexact_jumps is not None:
            return relocate_breakpoints(self._evaluator.inexact_jumps, self._evaluator.definition)
        return None if self.graph is None else find_switching_functions(self.graph, self.domain)

    @cached_property
    def row_graph(self) -> RowGraph | None:
        """None if some values need more than the graph."""
        evaluator = self._evaluator
        return super().row_graph if evaluator.singularity_flags is evaluator.inexact_jumps is None else None

    @cached_property
    def _min_batch_length(self) -> int:
        """The number of points from which the graph is faster than calls of the definition."""
        if (
            self.graph is None
            or self._evaluator.definition.is_vectorized
            or len(self.graph.sizes) <= KERNEL_COSTS.max_cheap_step_count
        ):
            return 1
        pointwise_cost = sum(
            KERNEL_COSTS.scalar_step_cost if size == 1 else KERNEL_COSTS.array_step_cost for size in self.graph.sizes
        )
        return max(round(len(self.graph.sizes) / pointwise_cost), 2)

    @property
    def is_batched(self) -> bool:  # type: ignore[override]
        return self._evaluator.definition.is_vectorized or (self.graph is not None and self._min_batch_length == 1)

    @property
    def operation_count(self) -> float:
        operation_count = 0 if self.graph is None else sum(self.graph.sizes)
        return max(operation_count, super().operation_count) + (
            0 if self.is_batched else KERNEL_COSTS.call_operation_count
        )

    def evaluate(self, points: Array) -> Array:
        is_few = len(points) < self._min_batch_length and self._evaluator.singularity_flags is None
        evaluator = self._pointwise_evaluator if is_few else self._evaluator
        context = get_evaluation_settings()
        if context.executor is None or not len(points):
            return evaluator(points)
        # Tasks take whole blocks, so the numbers are the serial ones, and take them in turn, so the work is even.
        workers = np.arange(len(points)) // evaluator.block_length % context.workers
        groups = [np.flatnonzero(workers == worker) for worker in range(workers.max() + 1)]
        values = np.empty((len(points), self.size))
        for group, part in zip(groups, map_tasks(context.executor, evaluator, [points[group] for group in groups])):
            values[group] = part
        return values

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        return None if self._evaluator.is_near_singularity(points).any() else super().compute_derivatives(points)

    def verify_values(self, points: Array) -> bool:
        return self.graph is None or self._verify_graph(points)

    def _verify_graph(self, points: Array) -> bool:
        blocks = iterate_slices(len(points), BATCH_ENTRY_COUNT // self.size)
        mismatches = np.concatenate(
            [points[:0], *(find_mismatches(self._evaluator, points[block], self._tolerance) for block in blocks)]
        )
        if not len(mismatches):
            return True
        if (
            self.switching is None
            or not self.switching.is_within_rounding_of_jump(mismatches, VERIFICATION.error_multiple).all()
        ):
            self._use_black_box(f"something that its graph gets wrong at {describe_point(self.domain, mismatches[0])}")
            return False
        if self._evaluator.inexact_jumps is not None:
            return True
        self._evaluator = replace(self._evaluator, inexact_jumps=self.switching)
        self.clear_derived_attributes()
        return False

    def check_unchanged(self) -> None:
        name = self._state.find_change()
        if name is None and self._state.has_unwatched_keys and self.graph is not None:
            graph = self._record_definition()
            name = None if graph is not None and graph.is_identical(self.graph) else "a table or a dictionary"
        if name is not None:
            name = f"`{name}`" if name.isidentifier() else name
            raise ValueError(
                f"The kernel has changed since it was given: {name}, which it reads, is no longer the same. Call "
                "expect again to use the new values. Keep a cp.Parameter outside the kernel if it is meant to vary."
            )
        test_point = self._test_points[-1:]
        with evaluation_context(), np.errstate(all="ignore"):
            values = self._evaluator.definition.evaluate(test_point)
            if are_close(values, self._expected[-1:], self._tolerance).all():
                return
            is_random = not are_close(self._evaluator.definition.evaluate(test_point), values).all()
        point = describe_point(self.domain, test_point[0])
        if is_random:
            raise _make_randomness_error(f"two calls at {point} gave different values")
        raise ValueError(f"The kernel's value at {point} has changed since it was given. Call expect again.")


def _make_randomness_error(evidence: str) -> ValueError:
    return ValueError(
        f"The kernel is random: {evidence}. Draw the random numbers once, outside the kernel, and call expect again."
    )


def _call_at_one_point(function: Callable, point: Any) -> Any:
    return function(np.expand_dims(point, 0))[0]

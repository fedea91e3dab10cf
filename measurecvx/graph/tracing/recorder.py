"""Recording a function once for each path through its branches, and merging the paths into one graph."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains.base import Domain
from measurecvx.graph.breakpoints import MAX_COORDINATE, find_sign_changes
from measurecvx.graph.builder import Builder, Node, evaluate_node, extract_graph
from measurecvx.graph.dependence import find_coordinate_dependence
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.loops import reroll_loops
from measurecvx.graph.operations import Input, Shape, Take
from measurecvx.graph.repeats import share_repeated_entries
from measurecvx.graph.settings import RECORDER
from measurecvx.graph.tracing.context import RECORDING, Recording, UnrecordableError
from measurecvx.graph.tracing.element_types import FLOAT, PYTHON_FLOAT
from measurecvx.graph.tracing.proxies import ProxyCopier
from measurecvx.graph.tracing.tracer import Tracer, as_tracer

# With one constant operand, these are monotone in the other, in floating point too.
_MONOTONE_FUNCTIONS = (np.add, np.subtract, np.multiply, np.negative, np.floor, np.ceil, np.trunc, np.rint)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)

type _Decision = tuple[Node, bool]


class _Threshold(NamedTuple):
    """A condition that is `value_below` where coordinate `axis` is at most `below`, and flips at `above`."""

    axis: int
    below: float
    above: float
    value_below: bool


@dataclass
class _Path:
    """The `decisions` of one call, of which the first are given, and the bounds that they put on the coordinates."""

    decisions: list[_Decision]
    lower: Array
    upper: Array
    position: int = 0
    general_count: int = 0
    outcomes: dict[int, bool] = field(default_factory=dict)


def record_function(function: Callable, domain: Domain, shape: Shape, is_python_float: bool = False) -> Graph:
    """Record a function of a point of `domain` whose value has `shape`, or raise `UnrecordableError`.

    The graph is NaN where the function raises or has another shape. With `is_python_float`, a scalar point is a
    Python float, and otherwise a NumPy one.
    """

    def call_with_point(copy: Callable, point: Tracer) -> Any:
        return copy(
            Tracer(point.node.reshape(()), PYTHON_FLOAT if is_python_float else FLOAT) if domain.scalar else point
        )

    recorder = Recorder(domain.lower, domain.upper, domain.scan)
    return share_repeated_entries(reroll_loops(recorder.record(function, call_with_point, shape)))


class Recorder:
    """Records functions of a vector between `lower` and `upper`. `make_grid(n)` gives about n such vectors."""

    def __init__(self, lower: Array, upper: Array, make_grid: Callable[[int], Array]) -> None:
        self._builder = Builder(len(lower))
        self._lower = np.maximum(lower, -MAX_COORDINATE)
        self._upper = np.minimum(upper, MAX_COORDINATE)
        self._make_grid = make_grid
        self._thresholds: dict[int, _Threshold | None] = {}
        self._pending: list[list[_Decision]] = [[]]
        self._path_count = 1
        self._operation_count = 0

    def record(self, function: Callable, call: Callable[[Callable, Tracer], Any], shape: Shape | None = None) -> Graph:
        """Record `call(copy of function, vector)` on every path. By default, the first value sets the `shape`."""
        results: list[tuple[list[_Decision], Node | Exception]] = []
        while self._pending:
            path = _Path(self._pending.pop(), self._lower.copy(), self._upper.copy())
            result = self._record_path(function, call, path)
            if isinstance(result, Node) and result.shape != (shape := result.shape if shape is None else shape):
                result = ValueError(f"The value has shape {result.shape}, and not {shape}.")
            results.append((path.decisions, result))
        output = self._merge_paths(results, 0)
        if output is None:
            error = results[0][1]
            raise UnrecordableError(f"something that fails on a traced point ({type(error).__name__}: {error})")
        return extract_graph([output])

    def _record_path(self, function: Callable, call: Callable, path: _Path) -> Node | Exception:
        recording = Recording(
            self._builder, sys._getframe(), lambda condition: self._decide_branch(condition, path), self._list_values
        )
        token = RECORDING.set(recording)
        try:
            copier = ProxyCopier(function)
            with np.errstate(all="ignore"):
                value = call(copier.copy(function), Tracer(self._builder.point, FLOAT))
            recording.check_aliases()
            if recording.has_formatted_tracer or copier.has_stored_tracer():
                raise UnrecordableError("the point in text, or in state that outlives the call")
            if value is None:
                raise ValueError("The value is None.")
            result: Any = as_tracer(value).node
            for assumption in recording.assumptions:
                result = self._builder.apply(np.where, assumption, result, np.nan)
        except Exception as error:
            result = error.with_traceback(None)
        finally:
            RECORDING.reset(token)
        if recording.failure:
            raise UnrecordableError(recording.failure)
        self._operation_count += recording.operation_count
        if self._pending and self._operation_count > RECORDER.max_branched_operation_count:
            raise UnrecordableError("too many operations in branches on the point")
        return result

    def _decide_branch(self, condition: Node, path: _Path) -> bool:
        if condition.value is not None:
            return bool(condition.value)
        if condition.index in path.outcomes:
            return path.outcomes[condition.index]
        threshold = self._get_threshold(condition)
        if threshold is None:
            path.general_count += 1
        elif path.upper[threshold.axis] <= threshold.below:
            return threshold.value_below
        elif path.lower[threshold.axis] >= threshold.above:
            return not threshold.value_below
        if path.position == len(path.decisions):
            self._path_count += 1
            if self._path_count > RECORDER.max_path_count or path.general_count > RECORDER.max_general_branch_count:
                raise UnrecordableError("too many branches on the point")
            self._pending.append([*path.decisions, (condition, False)])
            path.decisions.append((condition, True))
        expected_condition, outcome = path.decisions[path.position]
        if expected_condition is not condition:
            raise UnrecordableError("a branch that differs between calls")
        path.position += 1
        path.outcomes[condition.index] = outcome
        if threshold is not None and outcome == threshold.value_below:
            path.upper[threshold.axis] = threshold.below
        elif threshold is not None:
            path.lower[threshold.axis] = threshold.above
        return outcome

    def _get_threshold(self, condition: Node) -> _Threshold | None:
        if condition.index not in self._thresholds:
            self._thresholds[condition.index] = self._find_threshold(condition) if _is_monotone(condition) else None
        return self._thresholds[condition.index]

    def _find_threshold(self, condition: Node) -> _Threshold:
        axis = int(find_coordinate_dependence(condition)[0].argmax())
        left, right = condition.inputs
        difference = left - right if condition.function in (np.greater, np.greater_equal) else right - left
        is_strict = np.array([condition.function in (np.greater, np.less)])
        ends = np.array([self._lower[axis], self._upper[axis]])
        brackets = find_sign_changes(difference, axis, self._lower, ends, is_strict)[0]
        below, above = brackets[0] if len(brackets) else (np.inf, np.inf)
        return _Threshold(axis, below, above, bool(evaluate_node(condition, self._lower[None]).item()))

    def _list_values(self, index: Node) -> list[float]:
        values = np.unique(evaluate_node(index, self._grid))
        values = values[np.isfinite(values)]
        if not 0 < len(values) <= RECORDER.max_path_count:
            raise UnrecordableError("an index that takes many values")
        return values.tolist()

    @cached_property
    def _grid(self) -> Array:
        return self._make_grid(RECORDER.index_grid_size)

    def _merge_paths(self, results: list[tuple[list[_Decision], Node | Exception]], depth: int) -> Node | None:
        """Merge the paths that share their first `depth` decisions. The result is None if they all fail."""
        decisions, result = results[0]
        if len(results) == 1:
            return result.convert_to_float() if isinstance(result, Node) else None
        condition = decisions[depth][0]
        if_true, if_false = (
            self._merge_paths([item for item in results if item[0][depth][1] is outcome], depth + 1)
            for outcome in (True, False)
        )
        if if_true is None and if_false is None:
            return None
        return self._builder.apply(
            np.where, condition, *(np.nan if node is None else node for node in (if_true, if_false))
        )


def _is_monotone(condition: Node) -> bool:
    """Whether a scalar condition compares a constant with a monotone function of one coordinate."""
    node = condition
    functions: tuple[Any, ...] = _ORDERINGS
    while node.size == 1 and not isinstance(node.operation, Input | Take):
        constants = [source.value for source in node.inputs if source.value is not None]
        is_scaling = node.function is np.divide and node is not condition and node.inputs[1].value
        if len(node.inputs) - len(constants) != 1 or not np.isfinite(constants).all():
            return False
        if not (node.function in functions or is_scaling):
            return False
        node = next(source for source in node.inputs if source.value is None)
        functions = _MONOTONE_FUNCTIONS
    source = node.inputs[0] if isinstance(node.operation, Take) else node
    return node.size == 1 and node is not condition and isinstance(source.operation, Input)

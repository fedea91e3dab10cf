"""What the solver asks of a kernel."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.domains.base import Domain
from measurecvx.graph.differentiate import build_derivative_graph
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.graph.rows import RowGraph, build_row_graph
from measurecvx.graph.separation import Separation, separate_rows
from measurecvx.graph.switching import SwitchingFunctions, find_switching_functions
from measurecvx.graph.tracing.context import UnrecordableError
from measurecvx.graph.tracing.recorder import record_function
from measurecvx.kernels.settings import KERNEL_COSTS
from measurecvx.properties import clear_cached_properties

if TYPE_CHECKING:
    from measurecvx.graph.enclosure.enclosure import Enclosure
    from measurecvx.graph.enclosure.interpreter import GraphEncloser


MAX_ROW_COUNT = 2 * 10**7  # of all one measure's kernels; a few dozen atoms' columns then take several gigabytes


class Kernel(ABC):
    """A function on a domain, evaluated at many points at once. Its value is flattened, in C order, to `size` rows.

    Derivatives, switching functions, single rows and enclosures all come from its `graph`.
    """

    domain: Domain
    shape: tuple[int, ...]
    is_batched: bool = True
    """False when each point costs a Python call, so that the solver spends points more carefully."""
    formula: Any = None
    """The kernel as a plain NumPy function (or method) of one point, as the user sees points."""
    black_box_cause: str = "compiled or tabulated values, with no formula"
    """What the kernel uses that stops it from having a graph, if it has none."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED_ATTRIBUTES}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def operation_count(self) -> float:
        """About how many operations on numbers one point costs."""
        return 4 * self.size

    @property
    def row_operation_count(self) -> float:
        """The same for one pair of `evaluate_rows`. Looking up a row's data costs about twice its arithmetic."""
        return self.operation_count if self.row_graph is None else 2 * sum(self.row_graph.graph.sizes)

    @cached_property
    def graph(self) -> Graph | None:
        """The kernel as an expression graph, or None for a black box."""
        return None if self.formula is None else self.record_graph(self.formula)

    def record_graph(self, formula: Any, is_python_float: bool = False) -> Graph | None:
        try:
            return record_function(formula, self.domain, self.shape, is_python_float)
        except UnrecordableError as error:
            self.black_box_cause = str(error)
            return None

    def clear_derived_attributes(self) -> None:
        """Discard what was derived from `graph`, after it has been replaced."""
        clear_cached_properties(self, *_DERIVED_ATTRIBUTES)

    @abstractmethod
    def evaluate(self, points: Array) -> Array:
        """A new, writable float array (n, size) for points (n, dim). No NaN or +inf; -inf only in a log kernel."""

    def evaluate_rows(self, points: Array, rows: Indices) -> Array:
        """Compute row `rows[i]` at `points[i]`, for points (n, dim). It may differ from `values` by rounding."""
        results = np.full(len(points), np.nan)
        if (
            len(points) * self.operation_count >= KERNEL_COSTS.min_row_graph_operation_count
            and self.row_graph is not None
        ):
            results = self.row_graph.evaluate(points, rows)[0][:, 0]
        unresolved = np.flatnonzero(~(results < np.inf))
        for block in iterate_slices(len(unresolved), BATCH_ENTRY_COUNT // self.size):
            indices = unresolved[block]
            results[indices] = self.evaluate(points[indices])[np.arange(len(indices)), rows[indices]]
        return results

    @cached_property
    def row_graph(self) -> RowGraph | None:
        """The graph of one row, if that costs less than half of the whole."""
        if self.graph is None or self.size == 1:
            return None
        row_graph = build_row_graph(self.graph, self.size)
        return row_graph if 2 * sum(row_graph.graph.sizes) < sum(self.graph.sizes) else None

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        """Values (n, size), first (n, dim, size) and second (n, dim, dim, size) derivatives, if known exactly.

        At a kink or a jump they are those of one side. They may be NaN where a value is -inf.
        """
        if self.derivative_graph is None:
            return None
        values, first, second = self.derivative_graph.evaluate(points)
        count, dim = points.shape
        return values, first.reshape(count, dim, self.size), second.reshape(count, dim, dim, self.size)

    @cached_property
    def derivative_graph(self) -> Graph | None:
        if self.graph is None or len(self.graph.steps) * self.domain.dim**2 > KERNEL_COSTS.max_steps_times_squared_dim:
            return None
        try:
            graph = build_derivative_graph(self.graph, order=2)
        except UnsupportedOperationError:
            return None
        stencil_cost = math.comb(self.domain.dim + 2, 2) * sum(self.graph.sizes)
        return (
            graph
            if sum(graph.sizes)
            <= max(KERNEL_COSTS.max_derivative_cost_ratio * stencil_cost, KERNEL_COSTS.min_costly_size)
            else None
        )

    @cached_property
    def switching(self) -> SwitchingFunctions | None:
        """The functions whose zeros are the kernel's kinks and jumps, or None if those are not known."""
        return None if self.graph is None else find_switching_functions(self.graph, self.domain)

    def get_seed_points(self) -> Array:
        """Points (h, dim) of the domain that every scan should hold, such as both sides of a jump."""
        return np.empty((0, self.domain.dim))

    @property
    def is_enclosable(self) -> bool:
        return self._enclosure_obstacle is None

    def enclose(self, point: Enclosure) -> Enclosure:
        """Bound the value (size,) over the boxes of `Boxes.enclose_point()`. If it has no bound, raise ValueError."""
        if self._enclosure_obstacle is not None:
            raise make_proof_error(self._enclosure_obstacle)
        return self._encloser.enclose(point)

    @cached_property
    def separation(self) -> Separation | None:
        """The rows as linear combinations of a few features of the point, if `graph` has that form."""
        return None if self.graph is None else separate_rows(self.graph)

    @cached_property
    def _enclosure_obstacle(self) -> str | None:
        """What the kernel uses that has no enclosure, for a message, or None if it has one."""
        from measurecvx.graph.enclosure.interpreter import find_unsupported_operation

        if self.graph is None:
            return self.black_box_cause
        name = find_unsupported_operation(self.graph)
        return None if name is None else f"`{name}`, which has no enclosure"

    @cached_property
    def _encloser(self) -> GraphEncloser:
        from measurecvx.graph.enclosure.interpreter import GraphEncloser

        assert self.graph is not None
        return GraphEncloser(self.graph, self.domain)

    def contract(self, w: Array) -> tuple[Kernel, Array]:
        """A kernel and multipliers with the same inner product as this kernel and `w`, and a tighter enclosure."""
        return self, w

    def compress_rows(self, weights: Array) -> tuple[Kernel, Array] | None:
        """For a log kernel: fewer rows, with their weights, that give the same weighted log-likelihood."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the function no longer means what it meant when the kernel was made."""

    def verify_values(self, points: Array) -> bool:
        """Compare the values at `points` with the definition's. If they differ, correct that and return False."""
        return True


_DERIVED_ATTRIBUTES = ("row_graph", "derivative_graph", "switching", "separation", "_enclosure_obstacle", "_encloser")


def make_proof_error(cause: str) -> ValueError:
    return ValueError(f"Cannot prove a bound, because the kernel uses {cause}. Or solve without prove=True.")


class KernelSource(ABC):
    """A function of one point that can supply a better kernel than a black box, as a built-in likelihood does."""

    @abstractmethod
    def build_kernel(self, domain: Domain) -> Kernel:
        """This function as a kernel on the domain."""


def check_row_count(row_count: int, subject: str) -> None:
    """Raise if `row_count` exceeds `MAX_ROW_COUNT`. `subject` starts the message."""
    if row_count > MAX_ROW_COUNT:
        raise ValueError(f"{subject} {row_count:,} rows, and the limit is {MAX_ROW_COUNT:,}.")

"""A loss at the current values of the decisions, as a kernel."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.graph.evaluate import Graph
from measurecvx.kernels.base import Kernel
from measurecvx.kernels.executors import DeadlineExceededError, check_deadline
from measurecvx.kernels.losses.loss import Loss
from measurecvx.kernels.losses.numeric import NumericLoss, evaluate_expression
from measurecvx.kernels.settings import LOSSES
from measurecvx.kernels.verification import make_check_grid, make_test_points, select_check_points

INFINITE_LOSS = 1e100
"""Stands for the infinite loss of decisions outside its domain, since a kernel must be finite."""


class LossKernel(Kernel):
    """The loss at the values that the decisions had at the last `update`. Before the first, it is zero.

    It is evaluated by the first of these that works: the graph of its NumPy form, that form, or cvxpy.
    """

    shape = ()

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.domain = loss.domain
        self._numeric = NumericLoss(loss.function)
        self.formula = functools.partial(_call_as_scalar, self._numeric.function)
        self.is_batched = self.record_graph(self.formula, self.domain.scalar) is not None
        self._max_magnitude = 0.0
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return LossKernel, (self.loss,)

    def reset(self) -> None:
        """Make the kernel zero until the next `update`."""
        self.has_decisions = False
        self._set_graph(self.record_graph(lambda point: 0.0) if self.is_batched else None)

    def update(self) -> None:
        """Take the decisions' current values."""
        self._numeric.update()
        self._set_graph(self.record_graph(self.formula, self.domain.scalar) if self.is_batched else None)
        if self.has_decisions:
            return
        self.has_decisions = True
        points = make_test_points(self.domain)
        if self.graph is not None:
            extremes = select_check_points(self.graph, self.switching, self.domain, make_check_grid(self.domain))
            extremes = extremes[self.evaluate(extremes)[:, 0] < INFINITE_LOSS]
            points = np.vstack([points, extremes[:: 1 + len(extremes) // LOSSES.max_check_point_count]])
        self.verify_values(points)

    def _set_graph(self, graph: Graph | None) -> None:
        self.graph = graph
        self.clear_derived_attributes()

    def evaluate(self, points: Array) -> Array:
        check_deadline()
        if not self.has_decisions:
            return np.zeros((len(points), 1))
        with np.errstate(all="ignore"):
            values = self._evaluate(points)
        return np.where(np.isfinite(values), values.clip(max=INFINITE_LOSS), INFINITE_LOSS)[:, None]

    def _evaluate(self, points: Array) -> Array:
        try:
            if self.graph is not None:
                return self.graph.evaluate(points)[0][:, 0]
            if self.formula is not None:
                return self._evaluate_pointwise(
                    lambda point: self.formula(self.domain.to_user_points(point[None])[0].copy()), points
                )
        except DeadlineExceededError:
            raise
        except Exception:
            # The loss uses more of cvxpy than arrays can replace, or is at fault, as the definition will show.
            self._fall_back()
            return self._evaluate(points)
        return self._evaluate_definition(points)

    def _fall_back(self) -> None:
        """From now on, use the next way to evaluate the loss."""
        if self.graph is None:
            self.formula = None
        self.is_batched = False
        self.black_box_cause = "a loss that inspects its cvxpy expressions"
        self._set_graph(None)

    def _evaluate_definition(self, points: Array) -> Array:
        return self._evaluate_pointwise(lambda point: evaluate_expression(self.loss(point)), points)

    @staticmethod
    def _evaluate_pointwise(function: Callable[[Array], Any], points: Array) -> Array:
        values = np.empty(len(points))
        for index, point in enumerate(points):
            check_deadline()
            values[index] = np.asarray(function(point), dtype=float).item()
        return values

    def verify_values(self, points: Array) -> bool:
        if self.formula is None or not self.has_decisions:
            return True
        values = self.evaluate(points)[:, 0]
        expected = self._evaluate_definition(points)
        # At the very edge of a function's domain, cvxpy's value may be NaN where NumPy's is its limit.
        is_known = np.isfinite(expected)
        self._max_magnitude = max(self._max_magnitude, np.abs(expected[is_known]).max(initial=0.0))
        if (
            np.abs(values - expected.clip(max=INFINITE_LOSS))[is_known]
            <= LOSSES.relative_tolerance * self._max_magnitude
        ).all():
            return True
        self._fall_back()
        self.verify_values(points)
        return False

    def check_unchanged(self) -> None:
        self.loss.check_unchanged()


def _call_as_scalar(function: Callable, point: Any) -> Any:
    return np.reshape(function(point), ())

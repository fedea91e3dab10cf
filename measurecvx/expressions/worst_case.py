"""The worst expected loss over a set of measures."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array, to_dense
from measurecvx.expressions.functions import ConvexFunction
from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.measure import Measure
from measurecvx.expressions.settings import WORST_CASE
from measurecvx.kernels.losses.loss import Loss
from measurecvx.kernels.losses.numeric import NumericLoss


class Ambiguity(Functional):
    """The leaf that represents a worst case in a problem: a measure, its constraints, and the loss with its leaves.

    Attributes:
        decisions: The variables of the loss at the test points.
        input_parameters: The parameters of the loss and of the constraints.
        referenced_leaves: The variables and parameters that the code of the loss refers to, on any branch.
    """

    def __init__(
        self, measure: Measure, loss: Loss, constraints: Sequence[cp.Constraint], evaluate: Callable[[Ambiguity], float]
    ) -> None:
        """`evaluate` solves for the worst case at the present decisions."""
        super().__init__((), f"worst_case({measure.name()})")
        self.measure = measure
        self.loss = loss
        self.constraints = constraints
        self.referenced_leaves = _find_referenced_leaves(loss)
        expressions = _build_test_expressions(loss, self.referenced_leaves)
        self.decisions = _remove_duplicates(x for expression in expressions for x in expression.variables())
        self.input_parameters = _remove_duplicates(
            p for part in (*expressions, *constraints) for p in part.parameters()
        )
        self._evaluate = evaluate
        self._cached_value: tuple[Any, float] = (None, 0.0)

    @cached_property
    def has_nonnegative_loss(self) -> bool:
        return all(
            self.loss(point).is_nonneg() for point in _select_test_points(self.loss, WORST_CASE.sign_point_count)
        )

    def compute_value(self) -> float | None:
        if any(leaf.value is None for leaf in (*self.decisions, *self.input_parameters)):
            return None
        if self._cached_value[0] != self._get_cache_key():
            self.cache_value(self._evaluate(self))
        return self._cached_value[1]

    def cache_value(self, value: float) -> None:
        """Store `value` as the worst case at the present values of the decisions and parameters."""
        self._cached_value = (self._get_cache_key(), value)

    def make_empty_set_error(self) -> ValueError:
        return ValueError(
            f"The ambiguity set of {self.name()} is empty: its constraints are infeasible, since no measure on "
            f"{self.measure.domain!s:.200} satisfies them. Loosen them, or widen the domain."
        )

    def _get_cache_key(self) -> list[list]:
        leaves = (*self.decisions, *self.input_parameters, *self.referenced_leaves)
        return [np.ravel(to_dense(leaf.value)).tolist() for leaf in leaves]


class WorstCase(ConvexFunction):
    """A convex function of the decisions. Its arguments are its `Ambiguity`, then the decisions and parameters."""

    def name(self) -> str:
        return f"worst_case({', '.join(leaf.name() for leaf in (self.args[0].measure, *self.args[0].decisions))})"

    def validate_arguments(self) -> None:
        """Every leaf is a valid argument."""

    def sign_from_args(self) -> tuple[bool, bool]:
        return self.args[0].has_nonnegative_loss, False

    def numeric(self, values: list[Any]) -> Any:
        return values[0]


def _remove_duplicates(leaves: Iterable[Any]) -> list[Any]:
    return list({leaf.id: leaf for leaf in leaves}.values())


def _find_referenced_leaves(loss: Loss) -> list[Any]:
    expressions = NumericLoss(loss.function).expressions
    leaves = _remove_duplicates(leaf for part in expressions for leaf in (*part.variables(), *part.parameters()))
    return [leaf for leaf in leaves if not isinstance(leaf, Functional)]


def _select_test_points(loss: Loss, count: int) -> Array:
    """At most 2·`count` points that are spread over the domain."""
    points = loss.domain.scan(count)
    return points[np.unique(np.linspace(0, len(points) - 1, 2 * count).astype(int))]


def _build_test_expressions(loss: Loss, referenced_leaves: Sequence[Any]) -> list[cp.Expression]:
    """The loss at enough points to show its leaves, checked to be convex and a function of those alone."""
    for count in WORST_CASE.test_point_counts:
        points = _select_test_points(loss, count)
        expressions = [loss.build_convex_expression(point) for point in points]
        seen_ids = {leaf.id for part in expressions for leaf in (*part.variables(), *part.parameters())}
        if all(leaf.id in seen_ids for leaf in referenced_leaves):
            break
    variables = [x for expression in expressions for x in expression.variables()]
    if any(isinstance(x, Functional) for x in variables):
        raise ValueError("The loss of worst_case may contain cvxpy's variables and parameters, but no integral.")
    if any(x.id not in seen_ids for x in loss(points[len(points) // 2]).variables()):
        raise ValueError("The loss makes a new variable each time it is called. Make the decisions outside it.")
    loss.state.exclude_side_effects()
    return expressions

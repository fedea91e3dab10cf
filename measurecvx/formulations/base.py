"""What `Problem` asks of each kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.expressions.leaves import Functional
from measurecvx.solver.driver import Driver
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.status import Status


@dataclass(frozen=True)
class Outcome:
    """The end of a solve, for the objective that is minimized.

    Attributes:
        termination: Why the iteration ended. `get_status` turns that and the gap into the user's status.
        value: The objective, or +inf if no feasible point was found.
        violation: The constraints' residuals, weighted by their multipliers.
        is_bound_global: False if the solve was aborted before global pricing could confirm its bound.
        reason: Why the solver stopped early, where it knows more than that it stalled.
    """

    termination: Status
    value: float = np.inf
    bound: float = -np.inf
    scale: float = np.nan
    violation: float = 0.0
    is_proved: bool = False
    is_bound_global: bool = True
    reason: str | None = None

    @classmethod
    def without_optimum(cls, status: Status, is_proved: bool = False) -> Outcome:
        """The outcome of a problem whose `status` is `INFEASIBLE` or `UNBOUNDED`."""
        value = np.inf if status is Status.INFEASIBLE else -np.inf
        return cls(status, value, value, is_proved=is_proved)

    def get_status(self, tol: float) -> Status:
        """One of cvxpy's five statuses."""
        if self.termination.has_no_optimum:
            return self.termination
        if not self.is_bound_global:
            return Status.USER_LIMIT
        error = max(abs(self.value - self.bound), self.violation)
        if error <= tol * self.scale:
            return Status.OPTIMAL
        if self.termination.is_stationary and error <= TOLERANCES.inaccurate_factor * tol * self.scale:
            return Status.OPTIMAL_INACCURATE
        return Status.USER_LIMIT

    def explain_stop(self, driver: Driver) -> str | None:
        """Why the solve that `driver` ran is unfinished, with the remedy. None if it finished."""
        options = driver.options
        if self.get_status(options.tol) not in (Status.OPTIMAL_INACCURATE, Status.USER_LIMIT):
            return None
        if self.termination is Status.INTERRUPTED:
            return "It was interrupted."
        if options.time_limit is not None and driver.elapsed_seconds >= options.time_limit:
            return f"It reached time_limit={options.time_limit:g}. Allow more time."
        if driver.is_at_max_rounds:
            return f"It reached max_rounds={options.max_rounds}. Allow more rounds."
        if self.reason:
            return self.reason
        if self.value == np.inf:
            return "It found no feasible point, and could not show that there is none. The constraints may barely hold."
        if self.termination.is_stationary:
            return f"The gap stopped shrinking above tol={options.tol:g}. Raise tol, or try another solver."
        if options.prove and not self.is_proved:
            return "The proof did not finish within its budget. Raise tol, or solve without prove=True."
        return f"It reached the method's default limit after {len(driver.history)} rounds. Raise max_rounds or tol."


class Formulation(ABC):
    """One kind of problem, over the user's objective and constraints, which are known to be convex."""

    def __init__(
        self, objective: cp.Minimize | cp.Maximize, constraints: Sequence[cp.Constraint], leaves: Sequence[Functional]
    ) -> None:
        self.objective = objective
        self.constraints = constraints
        self.leaves = leaves
        self.minimized = objective.args[0] if isinstance(objective, cp.Minimize) else -objective.args[0]

    @abstractmethod
    def solve(self, driver: Driver) -> Outcome:
        """Solve on `driver`, and give the user's objects their values."""

    @abstractmethod
    def clear(self) -> None:
        """Remove the last solve's results from the measures and the leaves."""

    @abstractmethod
    def check_kernels(self) -> None:
        """Raise if a kernel has changed since it was given."""

    @abstractmethod
    def discretize(self, points: Any) -> cp.Problem: ...

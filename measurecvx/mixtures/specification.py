"""The inputs of a mixture's maximum-likelihood problem, from which that problem can be built again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.closures.snapshot import Snapshot
from measurecvx.compiler.trees import copy_variable, find_variables, substitute_nodes
from measurecvx.compiler.zero_likelihood import ZeroLikelihoodError
from measurecvx.discrete import Discrete
from measurecvx.domains import Domain
from measurecvx.expressions.leaves import Integral
from measurecvx.expressions.measure import Measure
from measurecvx.expressions.reading import read_constraints
from measurecvx.kernels import KernelSource, vectorized
from measurecvx.kernels.function import Vectorized
from measurecvx.kernels.likelihoods.columns import check_rows, read_column
from measurecvx.mixtures.repeated import Repeated
from measurecvx.mixtures.shared.likelihood import FixedLikelihood
from measurecvx.problem import Problem

# The options of a fit that apply to its refits too. The others concern one solve, and an executor may have closed.
INHERITED_OPTIONS = ("tol", "solver", "solver_options", "scan", "seed")

Constraints = Callable[[Measure], Iterable[cp.Constraint]]


def snapshot_function(function: Any) -> Any:
    """Copy a likelihood or a `function` with the current values of its variables, which may be rebound later."""
    if isinstance(function, Repeated):
        return replace(function, function=snapshot_function(function.function))
    if isinstance(function, KernelSource) or not callable(function):
        return function
    return vectorized(Snapshot(function)) if isinstance(function, Vectorized) else Snapshot(function)


def read_weights(sample_weight: Any, subject_count: int) -> Array:
    """Read `sample_weight` as an array (subject_count,)."""
    weights = read_column(1.0 if sample_weight is None else sample_weight, "sample_weight")
    if weights.shape not in ((), (subject_count,)):
        raise ValueError(f"sample_weight has {len(weights):,} rows, but the likelihood has {subject_count:,} subjects.")
    check_rows((weights >= 0) & (weights < np.inf), weights, "sample_weight", "be finite, and zero or more")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row, which leaves no data.")
    return np.broadcast_to(weights, subject_count)


def build_log_likelihood(terms: Integral, weights: Array, parameter: cp.Parameter | None = None) -> cp.Expression:
    """Sum the `terms` whose `weights` are positive, weighted by those, or by `parameter` if it is given."""
    if terms.ndim > 1:
        raise ValueError(
            f"A likelihood gives one entry a subject, but this one has shape {terms.shape}. Sum each subject's rows."
        )
    rows = terms if terms.ndim else cp.vec(terms, order="C")
    if not weights.all():
        rows = rows[np.flatnonzero(weights)]
        weights = weights[weights > 0]
    if parameter is not None:
        return parameter @ rows
    return cp.sum(rows) if (weights == 1).all() else weights @ rows


def build_constraints(mu: Measure, constraints: Constraints | None) -> list[cp.Constraint]:
    """Call the user's function `constraints` on `mu`, and check its result."""
    if constraints is None:
        return []
    result = constraints(mu)
    if result is None:
        raise TypeError("The function given as constraints returned None. It must return a list of constraints.")
    return read_constraints([result] if isinstance(result, cp.Constraint) else result)


@dataclass(frozen=True)
class Specification:
    """The inputs of a fit. `parameters` pairs each of the user's `cp.Parameter`s with its value at that time."""

    likelihood: Any
    domain: Domain
    weights: Array
    constraints: Constraints | None
    parameters: Sequence[tuple[cp.Parameter, Any]]
    options: Mapping[str, Any]
    is_quiet: bool

    def fix_shared(self, values: Array) -> Specification:
        """Return the specification of a fit with shared parameters, at other `values` of those."""
        return replace(self, likelihood=self.likelihood.joint.fix_values(values))

    def build_expressions(
        self, weight_parameter: cp.Parameter | None = None
    ) -> tuple[Measure, cp.Expression, list[cp.Constraint]]:
        """Build a new measure, its log-likelihood and its constraints, which share no variable with the fit's problem.

        `weight_parameter` replaces the positive weights.
        """
        mu = Measure(self.domain)
        constraints = build_constraints(mu, self.constraints)
        substitutes: dict[int, Any] = {id(parameter): cp.Constant(value) for parameter, value in self.parameters}
        substitutes |= {id(variable): copy_variable(variable, substitutes) for variable in find_variables(constraints)}
        constraints = [substitute_nodes(constraint, substitutes) for constraint in constraints]
        return mu, build_log_likelihood(mu.log_expect(self.likelihood), self.weights, weight_parameter), constraints

    def solve_problem(self, problem: Problem, mu: Measure, start: Discrete | None, executor: Any = None) -> Discrete:
        """Solve a feasible `problem` in the expressions of `build_expressions`, with `mu` initialized to `start`."""
        mu.value = start
        problem.solve(**self.options, executor=executor, verbose=False, prove=False)
        if problem.status == cp.INFEASIBLE and isinstance(self.likelihood, FixedLikelihood):
            raise ZeroLikelihoodError("The constraints leave a subject with zero likelihood at these shared values.")
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) or mu.value is None:
            raise cp.error.SolverError(
                f"A refit of the mixture ended with the status {problem.status}, and a gap of {problem.gap:.2g}. "
                "Call npmle again with a larger tol."
            )
        return mu.value

"""The cost of constraints and of a re-solve. No peer has either, so the baseline is a plainer solve of our own."""

import itertools
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np

import measurecvx as mc
from benchmarks.peers.accuracy import describe_likelihood_accuracy, get_bounds
from benchmarks.peers.rows import Comparison, Row
from benchmarks.problems import BOLUS_BOX, build_bolus_kernel, build_likelihood_problem, maximize_likelihood
from benchmarks.timing import measure_time

MEAN = np.ones(2)
MIN_COVARIANCE = np.diag([0.05, 0.01])
MAX_COVARIANCE = np.diag([0.2, 0.03])  # active, since the population's variances are about 0.26 and 0.04


def build_rows() -> list[Row]:
    return [
        *(
            Row(f"band-{count}", f"mean and variance band, m = {count:,}", partial(_compare_band, count))
            for count in (300, 3000)
        ),
        Row(
            "resolve",
            "the first re-solve after a constrained mean moves by 1%, m = 1,000",
            partial(_compare_resolve, 1),
        ),
        Row("resolve-sweep", "the fourth such re-solve in a sweep", partial(_compare_resolve, 4)),
    ]


def _compare_band(subject_count: int) -> Comparison:
    log_kernel = build_bolus_kernel(subject_count)

    def build_constraints(mu: mc.Measure) -> list:
        covariance = mu.second_moment(about=MEAN)
        return [mu.mean() == MEAN, covariance >> MIN_COVARIANCE, covariance << MAX_COVARIANCE]

    def solve() -> tuple[mc.Discrete, list]:
        problem, mu = build_likelihood_problem(log_kernel, BOLUS_BOX, build_constraints)
        problem.solve()
        return mu.value, [constraint.dual_value for constraint in problem.constraints]

    peers = {"our unconstrained fit": lambda: measure_time(lambda: (maximize_likelihood(log_kernel, BOLUS_BOX), None))}
    return Comparison(solve, peers, lambda result: _describe_band_accuracy(log_kernel, *result))


def _describe_band_accuracy(log_kernel: Callable, distribution: mc.Discrete, multipliers: list | None) -> str:
    """By weak duality, any `multipliers` in the dual cones give a valid bound, so the solver's need not be trusted."""
    bounds = get_bounds(BOLUS_BOX)
    if multipliers is None:
        return describe_likelihood_accuracy(log_kernel, bounds, distribution)
    mean_multiplier = multipliers[0]
    lower_multiplier, upper_multiplier = map(_project_onto_psd_cone, multipliers[1:])

    def compute_constraint_term(point: np.ndarray) -> float:
        square = np.outer(point - MEAN, point - MEAN)
        band_term = lower_multiplier * (square - MIN_COVARIANCE) + upper_multiplier * (MAX_COVARIANCE - square)
        return band_term.sum() - mean_multiplier @ (point - MEAN)

    offsets = distribution.atoms - MEAN
    covariance = offsets.T * distribution.weights @ offsets
    eigenvalues = np.linalg.eigvalsh([MIN_COVARIANCE - covariance, covariance - MAX_COVARIANCE])
    violation = max(np.abs(distribution.weights @ offsets).max(), eigenvalues.max())
    gap_description = describe_likelihood_accuracy(log_kernel, bounds, distribution, compute_constraint_term)
    return f"{gap_description}, violation {violation:.1g}"


def _project_onto_psd_cone(matrix: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T


def _compare_resolve(earlier_count: int) -> Comparison:
    """Time a solve that follows `earlier_count` others of the same problem."""
    log_kernel = build_bolus_kernel(1000)

    def build_solver() -> Callable:
        """Return a function that solves one problem, with a mean that is 1% larger at each call."""
        mean = cp.Parameter()
        problem, mu = build_likelihood_problem(log_kernel, BOLUS_BOX, lambda mu: [mu.mean()[0] == mean])
        values = itertools.count(1.0, 0.01)

        def solve() -> tuple[mc.Discrete, float, float]:
            mean.value = next(values)
            problem.solve()
            return mu.value, mean.value, problem.constraints[0].dual_value

        return solve

    def describe_accuracy(result: tuple[mc.Discrete, float, float]) -> str:
        distribution, mean, multiplier = result
        compute_constraint_term = lambda point: multiplier * (mean - point[0])
        return describe_likelihood_accuracy(log_kernel, get_bounds(BOLUS_BOX), distribution, compute_constraint_term)

    solvers = []

    def setup() -> None:
        solvers[:] = [build_solver()]
        for _ in range(earlier_count):
            solvers[0]()

    peers = {"our first solve": lambda: measure_time(lambda: build_solver()())}
    return Comparison(lambda: solvers[0](), peers, describe_accuracy, setup)

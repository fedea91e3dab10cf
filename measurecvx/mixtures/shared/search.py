"""Maximization of the profile log-likelihood over the shared values.

For fixed values the problem is convex, and a solve prices the whole domain. Such solves are the main cost, so between
two of them the values are converged by Newton's method jointly with the atoms. That method ignores constraints. With
constraints, L-BFGS-B maximizes the profile, whose gradient the envelope theorem gives. If the likelihood has a kink or
a jump in the shared values, the Nelder–Mead method finishes the search.
"""

import inspect
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize

from measurecvx.arrays import Array
from measurecvx.compiler.zero_likelihood import ZeroLikelihoodError
from measurecvx.discrete import Discrete
from measurecvx.expressions.measure import Measure
from measurecvx.kernels import evaluation_context
from measurecvx.mixtures.settings import SHARED_NEWTON, SHARED_SEARCH
from measurecvx.mixtures.shared.linearization import JointIterate, JointObjective, KernelDerivatives, linearize_iterate
from measurecvx.mixtures.shared.newton import NewtonResult, maximize_jointly
from measurecvx.mixtures.specification import Specification
from measurecvx.problem import Problem

DEFAULT_TOLERANCE = inspect.signature(Problem.solve).parameters["tol"].default


@dataclass(frozen=True)
class ProfileValue:
    """The solution of the convex problem at the shared `values`. If that is infeasible, `value` is -inf."""

    values: Array
    prior: Discrete | None
    value: float
    tolerance: float = 0.0
    """The change of `value` that is too small to matter, or for the solve to resolve."""
    result: Any = None
    """Whatever else the solve returned."""
    is_final: bool = True
    """False if the solve used cheaper options than a result needs."""
    is_converged: bool = True
    """False if a limit stopped the search over the shared values."""


def compute_tolerance(problem: Problem, options: Mapping[str, Any]) -> float:
    """Compute `ProfileValue.tolerance` for a `problem` that was solved with `options`."""
    tolerance = options.get("tol", DEFAULT_TOLERANCE) * problem.scale
    if problem.status != cp.OPTIMAL and math.isfinite(problem.gap):
        tolerance = max(tolerance, problem.gap)
    return SHARED_SEARCH.tolerance_fraction * tolerance


def solve_or_reject(
    specification: Specification, problem: Problem, mu: Measure, start: Discrete | None, executor: Any
) -> ProfileValue:
    """Solve a `problem` in `mu` that was built from `specification`, from the prior `start`."""
    values = specification.likelihood.values
    try:
        prior = specification.solve_problem(problem, mu, start, executor)
    except ZeroLikelihoodError:
        return ProfileValue(values, None, -math.inf)
    return ProfileValue(values, prior, problem.value, compute_tolerance(problem, specification.options))


class SolveAccuracy(Enum):
    """What a search needs from a solve."""

    ROUGH = auto()
    """A support from which Newton's method continues."""
    VALUE = auto()
    """The profile's value, without a proof."""
    FINAL = auto()
    """A result, since the shared values are expected to stay."""


type Solve = Callable[[Array, Discrete | None, SolveAccuracy], ProfileValue]
"""Solves at shared values, from a prior."""


@dataclass(frozen=True)
class ProfileSearch:
    """A search of the profile that `solve` evaluates. It stops when `time.monotonic()` passes `deadline`."""

    objective: JointObjective
    solve: Solve
    is_constrained: bool
    """Whether `solve` has constraints or penalties that `objective` lacks."""
    executor: Any = None
    deadline: float = math.inf

    def maximize_from_starts(self, starts: list[JointIterate]) -> list[ProfileValue]:
        """Find the local maxima that `starts` lead to, best first. Those that are far below the best are left out."""
        results = [
            maximize_jointly(start, SHARED_SEARCH.rough_tolerance, self.deadline, is_rough=True)
            for start in starts
            if start.objective.weights.any() and start.objective.joint.shared.freedom
        ]
        iterates = [result.iterate for result in results] or starts
        iterates.sort(key=lambda iterate: (-iterate.objective.weights.sum(), -iterate.loglik))
        maxima: list[ProfileValue] = []
        visited: list[JointIterate] = []
        margin = SHARED_SEARCH.min_margin
        for iterate in iterates:
            best_value = max((maximum.value for maximum in maxima), default=-math.inf)
            if best_value > -math.inf and (iterate.loglik + margin < best_value or self._is_past_deadline()):
                continue
            if best_value > -math.inf and any(_are_connected(iterate, other) for other in visited):
                continue
            maxima.append(self._maximize_from_iterate(iterate))
            visited.append(iterate)
            margin = max(margin, SHARED_SEARCH.min_margin + 2 * (maxima[-1].value - iterate.loglik))
        return sorted(maxima, key=lambda maximum: -maximum.value)

    def _maximize_from_iterate(self, iterate: JointIterate) -> ProfileValue:
        joint = self.objective.joint
        is_on_line = joint.domain.freedom == joint.domain.piece_count == 1
        is_converged = is_on_line and not self.is_constrained and iterate.objective.weights.any()
        if is_converged and joint.shared.freedom:
            tolerance = SHARED_SEARCH.line_tolerance * self.objective.weights.sum()
            iterate = maximize_jointly(iterate, tolerance, self.deadline).iterate
        return self.maximize_locally(iterate.values, iterate.to_prior(), bool(is_converged))

    def maximize_locally(self, values: Array, prior: Discrete | None, is_converged: bool = False) -> ProfileValue:
        """Find a local maximum of the profile from the shared `values`, with `prior` as the first warm start.

        `is_converged` says that they probably are that maximum already.
        """
        has_freedom = bool(self.objective.joint.shared.freedom)
        accuracy = SolveAccuracy.VALUE if self.is_constrained else SolveAccuracy.ROUGH
        current = self.solve(values, prior, accuracy if has_freedom and not is_converged else SolveAccuracy.FINAL)
        if current.prior is None and not current.is_final:
            current = self.solve(values, prior, SolveAccuracy.FINAL)
        if current.prior is None or not has_freedom:
            return current
        maximize = self._maximize_by_gradient if self.is_constrained else self._alternate_with_newton
        with evaluation_context(self.executor), np.errstate(all="ignore"):
            current, linearization = maximize(current)
            if self._is_past_deadline() or (current.is_converged and _is_smooth_in_values(linearization)):
                return current
            return self._maximize_by_simplex(current, linearization)

    def _alternate_with_newton(self, current: ProfileValue) -> tuple[ProfileValue, KernelDerivatives]:
        for _ in range(SHARED_SEARCH.max_solve_count):
            assert current.prior is not None
            start = self.objective.convert_prior(current.prior, current.values)
            result = maximize_jointly(start, current.tolerance, self.deadline)
            if self._is_past_deadline():
                break
            gain = result.iterate.loglik - start.loglik
            if current.is_final and gain <= current.tolerance:
                return replace(current, is_converged=_is_stationary(result, current.tolerance)), result.linearization
            accuracy = SolveAccuracy.FINAL if gain < SHARED_SEARCH.max_final_gain else SolveAccuracy.ROUGH
            following = self.solve(result.iterate.values, result.iterate.to_prior(), accuracy)
            if following.value < current.value - following.tolerance / SHARED_SEARCH.tolerance_fraction:
                break
            current = following
        return replace(current, is_converged=False), result.linearization

    def _maximize_by_gradient(self, start: ProfileValue) -> tuple[ProfileValue, KernelDerivatives]:
        best = start
        linearization = self._linearize(start)
        chart = _SharedChart(
            linearization, linearization.chart.shared_scales / np.sqrt(linearization.shared_curvatures)
        )

        def compute_loss(position: Array) -> tuple[float, Array]:
            nonlocal best, linearization
            trial = self.solve(chart.get_values(position), best.prior, SolveAccuracy.VALUE) if position.any() else start
            if trial.prior is None:
                return math.inf, np.zeros(len(position))
            trial_linearization = self._linearize(trial) if position.any() else linearization
            if trial.value >= best.value - start.tolerance:
                best = trial
                linearization = trial_linearization
            gradient = trial_linearization.shared_gradient / trial_linearization.chart.shared_scales
            return start.value - trial.value, -gradient * chart.scales

        options = {
            "ftol": 0.0,
            "gtol": math.sqrt(start.tolerance),
            "maxfun": SHARED_SEARCH.max_solve_count,
            "maxls": SHARED_SEARCH.max_line_search_count,
        }
        result = minimize(
            compute_loss, chart.origin, jac=True, bounds=chart.bounds, options=options, callback=self._check_deadline
        )
        projected = np.clip(result.x - result.jac, *chart.bounds.T) - result.x
        is_converged = projected @ projected <= SHARED_SEARCH.stall_multiple * start.tolerance
        return replace(best, is_converged=bool(is_converged)), linearization

    def _maximize_by_simplex(self, start: ProfileValue, linearization: KernelDerivatives) -> ProfileValue:
        best = start
        chart = _SharedChart(linearization, SHARED_SEARCH.simplex_size * linearization.chart.shared_scales)

        def compute_loss(position: Array) -> float:
            nonlocal best
            trial = self.solve(chart.get_values(position), best.prior, SolveAccuracy.VALUE)
            if trial.value > best.value:
                best = trial
            return start.value - trial.value

        directions = np.where(chart.bounds[:, 1] >= -chart.bounds[:, 0], 1.0, -1.0)
        options = {
            "initial_simplex": np.vstack([chart.origin, np.diag(directions)]),
            "xatol": SHARED_SEARCH.simplex_tolerance,
            "fatol": start.tolerance / SHARED_SEARCH.tolerance_fraction,
            "maxfev": SHARED_SEARCH.simplex_solves_per_axis * len(directions),
        }
        result = minimize(
            compute_loss,
            chart.origin,
            method="Nelder-Mead",
            bounds=chart.bounds,
            options=options,
            callback=self._check_deadline,
        )
        # Across a jump the vertices' values stay apart, however small the simplex becomes.
        is_small = np.ptp(result.final_simplex[0], axis=0).max() <= SHARED_SEARCH.simplex_tolerance
        return replace(best, is_converged=bool(is_small))

    def _linearize(self, point: ProfileValue) -> KernelDerivatives:
        assert point.prior is not None
        return linearize_iterate(self.objective.convert_prior(point.prior, point.values))

    def _is_past_deadline(self) -> bool:
        return time.monotonic() > self.deadline

    def _check_deadline(self, _: Array) -> None:
        if self._is_past_deadline():
            raise StopIteration


class _SharedChart:
    """Coordinates of the free shared values, centred at those of `linearization`, with the unit lengths `scales`."""

    def __init__(self, linearization: KernelDerivatives, scales: Array) -> None:
        self._box = box = linearization.iterate.objective.joint.shared
        self._centre = linearization.iterate.values
        self._is_free = box.lower < box.upper
        self.scales = scales
        self.origin = np.zeros(len(scales))
        self.bounds = (np.column_stack([box.lower, box.upper]) - self._centre[:, None])[self._is_free] / scales[:, None]

    def get_values(self, position: Array) -> Array:
        values = self._centre.copy()
        values[self._is_free] += position * self.scales
        return self._box.project(values)


def _is_stationary(result: NewtonResult, tolerance: float) -> bool:
    """Whether the gradient in the shared values at `result` predicts a gain within a multiple of `tolerance`."""
    linearization = result.linearization
    dim = linearization.chart.point_axis_count
    chart = linearization.chart.chart
    gradient = linearization.shared_gradient
    step = np.clip(gradient / linearization.shared_curvatures, chart.lower[0, dim:], chart.upper[0, dim:])
    return bool(gradient @ step <= SHARED_SEARCH.stall_multiple * tolerance)


def _is_smooth_in_values(linearization: KernelDerivatives) -> bool:
    """Whether each atom's quadratic model holds well beyond its stencil, along each shared axis."""
    iterate = linearization.iterate
    chart = linearization.chart.chart
    axes = np.arange(linearization.chart.point_axis_count, chart.lower.shape[1])
    if not linearization.is_smooth[:, axes].all():
        return False
    for axis in axes:
        for sign in (-1.0, 1.0):
            steps = np.zeros(chart.lower.shape)
            steps[:, axis] = sign * SHARED_SEARCH.smoothness_spacings * linearization.spacing[:, axis]
            steps = np.clip(steps, chart.lower, chart.upper)
            logs = iterate.objective.joint.kernel.evaluate(chart.move(steps[:, None])[:, 0])
            counts = linearization.counts
            actual = np.vecdot(counts, np.where(counts > 0, logs - iterate.logs, 0.0))
            lengths = steps[:, axis]
            predicted = lengths * (linearization.gradients[:, axis] + linearization.second[:, axis, axis] * lengths / 2)
            allowed = SHARED_SEARCH.max_model_error * linearization.curvatures[:, axis] * lengths**2
            if not (np.abs(actual - predicted) <= allowed + SHARED_NEWTON.second_difference).all():
                return False
    return True


def _are_connected(first: JointIterate, second: JointIterate) -> bool:
    """Whether the log-likelihood has no valley between two iterates, so that they lead to one local maximum."""
    points = np.vstack([first.points, second.points])
    for fraction in SHARED_SEARCH.valley_fractions:
        masses = np.concatenate([(1 - fraction) * first.masses, fraction * second.masses])
        values = first.values + fraction * (second.values - first.values)
        between = first.objective.make_iterate(points, masses, first.objective.joint.shared.project(values))
        if not between.loglik >= min(first.loglik, second.loglik) - SHARED_SEARCH.max_valley_depth:
            return False
    return True

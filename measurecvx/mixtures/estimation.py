"""The nonparametric maximum-likelihood estimate of a mixing distribution."""

import copy
import math
import numbers
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.zero_likelihood import ZeroLikelihoodError
from measurecvx.discrete import Discrete
from measurecvx.domains import Box, Domain
from measurecvx.expressions.measure import Measure
from measurecvx.kernels import evaluation_context
from measurecvx.kernels.likelihoods.default_domain import DefaultDomainLikelihood
from measurecvx.kernels.likelihoods.settings import DEFAULT_DOMAIN
from measurecvx.mixtures.fit import Fit, FitContext
from measurecvx.mixtures.settings import SHARED_SEARCH
from measurecvx.mixtures.shared.likelihood import JointLikelihood
from measurecvx.mixtures.shared.linearization import JointObjective
from measurecvx.mixtures.shared.search import ProfileSearch, ProfileValue, SolveAccuracy, compute_tolerance
from measurecvx.mixtures.shared.starts import find_starts, read_starts
from measurecvx.mixtures.specification import (
    INHERITED_OPTIONS,
    Constraints,
    Specification,
    build_constraints,
    build_log_likelihood,
    read_weights,
    snapshot_function,
)
from measurecvx.problem import Problem
from measurecvx.solver.pricing.settings import disable_heuristics


def npmle(
    likelihood: Callable,
    domain: Domain | None = None,
    sample_weight: Any = None,
    constraints: Constraints | None = None,
    *,
    shared: Box | None = None,
    shared_starts: Any = None,
    **solve_options: Any,
) -> Fit:
    """The mixing distribution of maximum likelihood.

    Args:
        likelihood: One of `mc.likelihoods`, or any function of one point that gives each subject's log-likelihood.
        domain: Where the parameter may lie. All of `mc.likelihoods` but `repeated` have a default.
        sample_weight: How many times each subject counts. Zero removes it.
        constraints: A function from the measure to a list, such as `lambda mu: [mu.mean() == 0]`.
        shared: A box of parameters that all subjects share, over which the likelihood is maximized too. The likelihood
            then takes `(point, shared)`, and reads `shared.name`. The fit's gap holds at the values that are found.
        shared_starts: How many values of those to screen for starting points, or the starting points, as dicts.
        **solve_options: As for `mc.Problem.solve`.

    Raises:
        ValueError: If the constraints are infeasible. A solve that stops early gives a fit and a warning.
    """
    if not callable(likelihood):
        raise TypeError(
            f"A likelihood is a function of one point, such as mc.likelihoods.normal(y), not {likelihood!r:.80}."
        )
    if constraints is not None and not callable(constraints):
        raise TypeError("constraints must be a function from the measure to a list: lambda mu: [mu.mean() == 0].")
    likelihood = snapshot_function(likelihood)
    constraints = snapshot_function(constraints)
    fit_on_domain = partial(_fit_on_domain, likelihood, sample_weight, constraints)
    if shared is not None:
        joint = JointLikelihood(likelihood, domain, shared)
        fit = _fit_with_shared(joint, sample_weight, constraints, read_starts(shared_starts, shared), solve_options)
    elif shared_starts is not None:
        raise ValueError("shared_starts needs the box of the shared parameters, as shared=mc.Box(...).")
    elif domain is not None:
        fit = fit_on_domain(domain, solve_options)
    elif isinstance(likelihood, DefaultDomainLikelihood):
        weights = read_weights(sample_weight, len(likelihood))
        fit, domain = _fit_on_default_domain(fit_on_domain, likelihood, weights, constraints is not None, solve_options)
    else:
        raise ValueError("This likelihood has no default domain. Give one, such as mc.Box(K=(0, 2), V=(1, 9)).")
    if fit is None:
        raise ValueError(
            f"The constraints are infeasible: no mixing distribution on {domain} satisfies them and gives every "
            "subject a positive likelihood. Loosen them, or widen the domain."
        )
    if fit.status != fit.problem.status:
        values = ", ".join(f"{name} = {value:.6g}" for name, value in fit.shared.items())
        warnings.warn(
            f"The fit is unfinished: its status is {fit.status}, since the search over the shared parameters stopped "
            f"at {values} before it converged. Increase time_limit, or continue with shared_starts=fit.shared.",
            stacklevel=2,
        )
    elif fit.status != cp.OPTIMAL:
        warnings.warn(
            f"The fit is unfinished: its status is {fit.status}, and the log-likelihood may be up to {fit.gap:.3g} "
            f"below the maximum. {fit.problem.stop_reason}",
            stacklevel=2,
        )
    return fit


def _fit_on_domain(
    likelihood: Any, sample_weight: Any, constraints: Constraints | None, domain: Domain, solve_options: dict[str, Any]
) -> Fit | None:
    """Solve the convex problem on `domain`. The result is None if `constraints` are infeasible."""
    mu = Measure(domain)
    terms = mu.log_expect(likelihood)
    weights = read_weights(sample_weight, terms.size)
    problem = Problem(cp.Maximize(build_log_likelihood(terms, weights)), build_constraints(mu, constraints))
    problem.solve(**solve_options)
    if problem.status == cp.INFEASIBLE:
        return None
    if mu.value is None:
        raise cp.error.SolverError(
            f"The solve stopped, with the status {problem.status}, before it found a mixing distribution that "
            f"{'satisfies the constraints and ' if problem.constraints else ''}gives every subject a positive "
            f"likelihood. {problem.stop_reason}"
        )
    parameters = [(parameter, copy.copy(parameter.value)) for parameter in problem.parameters()]
    options = {name: solve_options[name] for name in INHERITED_OPTIONS if name in solve_options}
    is_quiet = solve_options.get("verbose") is False
    specification = Specification(likelihood, domain, weights, constraints, parameters, options, is_quiet)
    return Fit(
        prior=mu.value,
        loglik=float(problem.value),
        domain=domain,
        status=str(problem.status),
        gap=problem.gap,
        proved=problem.proved,
        subject_count=float(weights.sum()),
        _context=FitContext(problem, mu, terms.kernel, specification),
    )


def _fit_with_shared(
    joint: JointLikelihood,
    sample_weight: Any,
    constraints: Constraints | None,
    starts: int | Array,
    solve_options: dict[str, Any],
) -> Fit | None:
    """Maximize over the shared values of `joint` from `starts`. The result is None if `constraints` are infeasible."""
    time_limit = solve_options.get("time_limit")
    deadline = math.inf  # an invalid `time_limit` is left for the first solve to reject
    if isinstance(time_limit, numbers.Real) and float(time_limit) >= 0:
        deadline = time.monotonic() + float(time_limit)
    errors: list[ZeroLikelihoodError] = []
    has_fit = False
    is_classical = solve_options.get("method", "auto") not in ("auto", "conic")

    def solve(values: Array, prior: Discrete | None, accuracy: SolveAccuracy, is_last: bool = False) -> ProfileValue:
        nonlocal has_fit
        is_final = accuracy is SolveAccuracy.FINAL
        options = dict(solve_options) if is_last and is_classical else _select_options(solve_options, prior, accuracy)
        if deadline < math.inf:
            options["time_limit"] = max(deadline - time.monotonic(), 0.0)
        try:
            with disable_heuristics(
                *SHARED_SEARCH.rough_disabled_heuristics if accuracy is SolveAccuracy.ROUGH else ()
            ):
                fit = _fit_on_domain(joint.fix_values(values), sample_weight, constraints, joint.domain, options)
        except cp.error.SolverError:
            if time.monotonic() < deadline or not has_fit:
                raise
            fit = None
        except ZeroLikelihoodError as error:
            error.add_note(f"The shared values were {dict(zip(joint.shared.names, values.tolist()))}.")
            errors.append(error)
            fit = None
        if fit is None:
            return ProfileValue(values, None, -math.inf, is_final=is_final)
        has_fit = True
        tolerance = compute_tolerance(fit.problem, solve_options)
        return ProfileValue(values, fit.prior, fit.loglik, tolerance, fit, is_final)

    objective = JointObjective(joint, read_weights(sample_weight, joint.kernel.size))
    warm_start = solve_options.get("warm_start")
    atoms = warm_start.atoms if isinstance(warm_start, Discrete) else ()
    extra_points = joint.domain.read_contained_points(atoms) if len(atoms) else np.empty((0, joint.domain.dim))
    executor = solve_options.get("executor")
    with evaluation_context(executor), np.errstate(all="ignore"):
        iterates = find_starts(objective, starts, extra_points, np.random.default_rng(solve_options.get("seed", 0)))
        search = ProfileSearch(objective, solve, constraints is not None, executor, deadline)
        best, *others = search.maximize_from_starts(iterates)
    if best.prior is None and errors:
        raise errors[0]
    if best.prior is None:
        return None
    status = cp.OPTIMAL
    if not best.is_converged:
        status = cp.USER_LIMIT if time.monotonic() > deadline else cp.OPTIMAL_INACCURATE
    if is_classical or not best.is_final:
        final = solve(best.values, best.prior, SolveAccuracy.FINAL, is_last=True)
        best = best if final.prior is None else final
    fit = best.result if best.is_final else replace(best.result, status=cp.USER_LIMIT, gap=math.inf)
    maxima = tuple(replace(maximum, result=None) for maximum in (best, *others))
    return replace(
        fit,
        status=status if fit.status == cp.OPTIMAL else fit.status,
        shared=dict(zip(joint.shared.names, best.values.tolist())),
        shared_domain=joint.shared,
        _context=replace(fit._context, shared_maxima=maxima),
    )


def _select_options(solve_options: dict[str, Any], start: Discrete | None, accuracy: SolveAccuracy) -> dict[str, Any]:
    """Return the options of one solve, from the prior `start`, in a search over shared values."""
    options = dict(solve_options)
    if options.get("method") != "conic":  # a classical method cannot be warm-started, so it makes only the last solve
        options |= {"method": "auto", "grid": None}
    if accuracy is not SolveAccuracy.FINAL:
        options["prove"] = False
    if accuracy is SolveAccuracy.ROUGH:
        options = {"tol": SHARED_SEARCH.rough_solve_tolerance, "scan": SHARED_SEARCH.rough_grid_size} | options
    if not isinstance(options.get("warm_start", True), Discrete | bool | np.bool_):
        return options  # the solve rejects it
    return options | {"warm_start": False if start is None else start}


def _fit_on_default_domain(
    fit_on_domain: Callable[[Domain, dict[str, Any]], Fit | None],
    likelihood: DefaultDomainLikelihood,
    weights: Array,
    is_constrained: bool,
    solve_options: dict[str, Any],
) -> tuple[Fit | None, Domain]:
    """Return the fit on the first default domain whose boundary is inactive, and the last domain that was tried."""

    def fit_with_margin(margin: float) -> Fit | None:
        domain = likelihood.build_domain(weights, margin)
        fit = fit_on_domain(domain, _project_warm_start(solve_options, domain))
        return fit and replace(
            fit, is_domain_default=True, _context=replace(fit._get_context("context"), margin=margin)
        )

    boundary_margins: list[float] = []
    for margin in (DEFAULT_DOMAIN.margin, *DEFAULT_DOMAIN.wider_margins):
        if (fit := fit_with_margin(margin)) is not None:
            points = fit.domain.read_points(fit.prior.atoms)
            is_on_boundary = (points == fit.domain.lower) | (points == fit.domain.upper)
            if not is_constrained or np.isin(points[is_on_boundary], likelihood.limits).all():
                return fit, fit.domain
            boundary_margins.append(margin)
        if len(boundary_margins) == DEFAULT_DOMAIN.max_boundary_fit_count:
            break
    if not boundary_margins:
        return None, likelihood.build_domain(weights, margin)
    # A small weight far enough away satisfies such constraints at no cost, so a wider domain is no more correct.
    fit = fit_with_margin(boundary_margins[0])
    domain = likelihood.build_domain(weights, boundary_margins[0])
    warnings.warn(
        f"The constraints put an atom on the edge of the default domain, {domain}, and of wider ones too. "
        "The fit depends on the domain, so give one.",
        stacklevel=3,
    )
    return fit, domain


def _project_warm_start(solve_options: dict[str, Any], domain: Domain) -> dict[str, Any]:
    """Return `solve_options` with its `warm_start` projected onto a default `domain`, which the user did not choose."""
    if not isinstance(start := solve_options.get("warm_start"), Discrete):
        return solve_options
    atoms = domain.to_user_points(domain.project(domain.read_points(start.atoms)))
    return solve_options | {"warm_start": Discrete(atoms, start.weights)}

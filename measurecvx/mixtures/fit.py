"""A fitted mixture, with its posteriors, intervals and bootstrap."""

import html
import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np
from scipy.special import ndtri

from measurecvx.arrays import Array, read_integer
from measurecvx.discrete import Discrete
from measurecvx.domains import Box, Domain
from measurecvx.expressions.measure import Measure
from measurecvx.kernels import Kernel, as_kernel
from measurecvx.kernels.likelihoods.settings import DEFAULT_DOMAIN
from measurecvx.mixtures.bootstrap import refit_priors, run_bootstrap
from measurecvx.mixtures.forecast.forecast import Forecast, sample_subjects
from measurecvx.mixtures.forecast.prior import ContinuousPrior
from measurecvx.mixtures.posterior import Posterior
from measurecvx.mixtures.profile import IntegralProfile
from measurecvx.mixtures.settings import SAMPLER
from measurecvx.mixtures.shared.inference import find_shared_endpoint, refit_resamples
from measurecvx.mixtures.shared.likelihood import JointLikelihood, has_shared_argument
from measurecvx.mixtures.shared.search import ProfileValue
from measurecvx.mixtures.specification import Specification
from measurecvx.mixtures.storage import write_fit
from measurecvx.problem import Problem

MAX_LISTED_ATOM_COUNT = 4  # of the atoms on the boundary, in a summary


@dataclass(frozen=True)
class FitContext:
    """The part of a fit that holds the user's code and data."""

    problem: Problem
    measure: Measure
    kernel: Kernel
    specification: Specification
    margin: float | None = None
    """In standard errors, if the domain is the likelihood's default."""
    shared_maxima: tuple[ProfileValue, ...] = ()
    """The local maxima of the profile in the shared values, best first."""

    def widen_domain(self, margin: float) -> Specification:
        """Return the specification with a default domain widened to at least `margin` standard errors."""
        specification = self.specification
        if self.margin is None or margin <= self.margin:
            return specification
        return replace(specification, domain=specification.likelihood.build_domain(specification.weights, margin))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """A fitted mixture.

    Attributes:
        prior: The mixing distribution.
        loglik: The log-likelihood, with all its constants.
        domain: The domain of the mixing distribution.
        status: The status of the solve. Like `gap` and `proved`, it does not change if `problem` is solved again.
        gap: No mixing distribution on `domain` has a log-likelihood above `loglik + gap`, at the values in `shared`.
        proved: Whether that bound is proved, or rests on a search.
        subject_count: The sum of the sample weights.
        shared: The value of each shared parameter, by name. It is the best local maximum that was found.
        shared_domain: The box of the shared parameters, or None.
        is_domain_default: Whether the likelihood chose `domain`, which then does not confine a new subject.
    """

    kind: ClassVar[str] = "mixture"
    """The name of the class in a saved file."""

    prior: Discrete
    loglik: float
    domain: Domain
    status: str
    gap: float
    proved: bool
    subject_count: float
    shared: dict[str, float] = field(default_factory=dict)
    shared_domain: Box | None = None
    is_domain_default: bool = False
    _context: FitContext | None = None

    @classmethod
    def from_fit(cls, fit: Fit, **attributes: Any) -> Self:
        """Copy `fit` to an instance of a subclass, whose further fields are `attributes`."""
        return cls(**{item.name: getattr(fit, item.name) for item in fields(Fit)}, **attributes)

    @property
    def problem(self) -> Problem:
        """The solved `mc.Problem`, which has the bound and the history."""
        return self._get_context("problem").problem

    @property
    def measure(self) -> Measure:
        """The measure of `problem`, for its certificate and for plots."""
        return self._get_context("measure").measure

    def build_kernel(self, likelihood: Callable) -> Kernel:
        """Convert `likelihood` to a log kernel on `domain`, at the fit's shared values if it takes any."""
        if self.shared_domain is None or not has_shared_argument(likelihood):
            return as_kernel(likelihood, self.domain, log=True)
        values = np.array([self.shared[name] for name in self.shared_domain.names])
        joint = JointLikelihood(likelihood, self.domain, self.shared_domain)
        return joint.fix_values(values).build_kernel(self.domain)

    def posterior(self, likelihood: Callable | None = None) -> Posterior:
        """The posterior on the prior's atoms of each fitted subject, or of each subject of `likelihood`.

        For a decision about a new subject use `forecast`, which is not confined to the atoms.
        """
        if likelihood is not None:
            return Posterior(self.prior, self.build_kernel(likelihood), subjects=getattr(likelihood, "subjects", None))
        context = self._get_unchanged_context("posterior() without a likelihood")
        specification = context.specification
        subjects = getattr(specification.likelihood, "subjects", None)
        return Posterior(self.prior, context.kernel, specification.weights == 0, subjects)

    def smooth_prior(self, bandwidth: float | None = None, diffuse_weight: float | None = None) -> ContinuousPrior:
        """The prior as a continuous distribution: each atom smoothed, and a small weight spread over the domain.

        Args:
            bandwidth: The smoothing, in standard deviations of the prior. The default is Silverman's rule.
            diffuse_weight: The weight that is spread. The default is 0.05.
        """
        return ContinuousPrior(self.prior, self.domain, bandwidth, diffuse_weight)

    def forecast(
        self,
        likelihood: Callable,
        prior: ContinuousPrior | None = None,
        *,
        sample_count: int = SAMPLER.sample_count,
        seed: int | None = 0,
    ) -> Forecast:
        """The posteriors of new subjects under a continuous prior.

        Args:
            likelihood: The new subjects' likelihood.
            prior: A result of `smooth_prior`. The default has its default arguments.
            sample_count: The number of draws from each posterior.
            seed: The seed of the draws.
        """
        if not isinstance(prior, ContinuousPrior | None):
            raise TypeError(f"prior must be a result of fit.smooth_prior(), not {prior!r:.60}.")
        if prior is not None and prior.domain.names != self.domain.names:
            raise ValueError(f"prior has the parameters {prior.domain.names}, but the fit has {self.domain.names}.")
        kernel = self.build_kernel(likelihood)
        prior = prior or self.smooth_prior()
        is_domain_default = self.is_domain_default and prior.domain is self.domain
        return sample_subjects(prior, kernel, likelihood, is_domain_default, sample_count, seed)

    def interval(self, g: Callable | Domain, level: float = 0.95, executor: Any = None) -> tuple[float, float]:
        """The profile-likelihood interval for ∫g dμ, calibrated by χ²₁.

        The profile ranges over the mixing distributions on the fit's domain that satisfy the fit's constraints, and
        over the shared parameters.

        Args:
            g: A function of one point, or an `mc.Interval` or `mc.Box` for its probability.
            level: The confidence level.
            executor: Evaluates the kernels, as in `mc.Problem.solve`.
        """
        z_score = _convert_level(level)
        context = self._get_unchanged_context("interval")
        profile = IntegralProfile(context.widen_domain(z_score), g, executor)
        # An event beyond the data is unlikely rather than impossible, so a default domain is widened to include it.
        for margin in DEFAULT_DOMAIN.wider_margins if context.margin and profile.is_constant else ():
            if not (wider := IntegralProfile(context.widen_domain(margin), g, executor)).is_constant:
                profile = wider
                break
        return profile.compute_interval(self.prior, z_score**2 / 2)

    def shared_interval(self, name: str, level: float = 0.95, executor: Any = None) -> tuple[float, float]:
        """The profile-likelihood interval of a shared parameter, calibrated by χ²₁.

        The prior and the other shared parameters are fitted again at each value. The interval spans all the local
        maxima that were found above its threshold, and stops at the ends of the parameter's range.

        Args:
            name: The parameter's name in `shared`.
            level: The confidence level.
            executor: Evaluates the kernels, as in `mc.Problem.solve`.
        """
        if name not in self.shared:
            raise ValueError(f"There is no shared parameter {name!r}. This fit has {list(self.shared) or 'none'}.")
        z_score = _convert_level(level)
        context = self._get_unchanged_context("shared_interval")
        axis = list(self.shared).index(name)
        lower, upper = (
            find_shared_endpoint(context.specification, list(context.shared_maxima), axis, sign, z_score, executor)
            for sign in (-1.0, 1.0)
        )
        return lower, upper

    @overload
    def bootstrap(
        self, n: int, seed: int | None = 0, executor: Any = None, *, return_shared: Literal[False] = False
    ) -> list[Discrete]: ...

    @overload
    def bootstrap(
        self, n: int, seed: int | None = 0, executor: Any = None, *, return_shared: Literal[True]
    ) -> tuple[list[Discrete], dict[str, Array]]: ...

    def bootstrap(self, n: int, seed: int | None = 0, executor: Any = None, *, return_shared: bool = False) -> Any:
        """A list of priors, each refitted on a resample of the subjects, together with any shared parameters.

        Args:
            n: The number of refits.
            seed: The seed of the resamples.
            executor: Runs the refits. The result is the serial one.
            return_shared: Also return a dict with the `n` values of each shared parameter.
        """
        context = self._get_unchanged_context("bootstrap")
        count = read_integer(n, "The number of refits", min_value=0)
        specification = context.specification
        if self.shared_domain is None:
            refit_prior = partial(refit_priors, specification, self.prior)
            priors = run_bootstrap(refit_prior, count, seed, executor, specification.is_quiet)
            return (priors, {}) if return_shared else priors
        refit = partial(refit_resamples, specification, context.shared_maxima[0])
        results = run_bootstrap(refit, count, seed, executor, specification.is_quiet)
        shared = {name: np.array([values[axis] for _, values in results]) for axis, name in enumerate(self.shared)}
        refitted = [prior for prior, _ in results]
        return (refitted, shared) if return_shared else refitted

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit's attributes to a JSON file at `path`, atomically, for `mc.load_fit`.

        The file has neither the data nor any code.
        """
        write_fit(path, self, self._get_metadata())

    def _get_metadata(self) -> dict[str, Any]:
        """Return what a subclass saves besides the attributes of `Fit`, as JSON values."""
        return {}

    def _get_context(self, name: str) -> FitContext:
        """Return the context, which the attribute `name` needs."""
        if self._context is None:
            raise ValueError(
                f"A loaded fit has no {name}, since a file holds neither the data nor the problem. It has prior, "
                "loglik, status, gap and shared. Fit again with warm_start=fit.prior to get the rest."
            )
        return self._context

    def _get_unchanged_context(self, name: str) -> FitContext:
        context = self._get_context(name)
        context.kernel.check_unchanged()
        return context

    def __repr__(self) -> str:
        heading, *notes = self._summarize()
        return "\n".join([heading, *repr(self.prior).splitlines()[1:], *notes])

    def _repr_html_(self) -> str:
        heading, *notes = (f"<p>{html.escape(line)}</p>" for line in self._summarize())
        return "".join([heading, self.prior._repr_html_(), *notes])

    def _summarize(self) -> list[str]:
        """Return the heading, and the lines that follow the table of atoms."""
        atom_count = len(self.prior.weights)
        subjects = f"{self.subject_count:,.10g} subject{'s' * (self.subject_count != 1)}"
        proof = "proved" if self.proved else "not proved"
        lines = [
            f"Mixture of {atom_count:,} atom{'s' * (atom_count != 1)} for {subjects}",
            f"log-likelihood {self.loglik:.6f}, gap {self.gap:.2g} ({self.status}, {proof})",
        ]
        return lines + self._describe_shared_values() + self._describe_boundary_atoms()

    def _describe_shared_values(self) -> list[str]:
        if (box := self.shared_domain) is None:
            return []
        entries = [
            f"{name} = {value:.6g}{' (at the end of its range)' * bool(lower < upper and value in (lower, upper))}"
            for (name, value), lower, upper in zip(self.shared.items(), box.lower, box.upper)
        ]
        return [f"Shared: {', '.join(entries)}. The gap holds at these values, which a local search found."]

    def _describe_boundary_atoms(self) -> list[str]:
        points = self.domain.read_points(self.prior.atoms)
        indices = np.flatnonzero(self.domain.is_on_boundary(points))
        if not indices.size:
            return []
        listed = [", ".join(f"{value:.6g}" for value in point) for point in points[indices[:MAX_LISTED_ATOM_COUNT]]]
        listed = listed if self.domain.scalar else [f"({point})" for point in listed]
        remainder = f" and {len(indices) - len(listed)} more" * (len(indices) > len(listed))
        weight = self.prior.weights[indices].sum()
        return [f"On the domain's edge, with weight {weight:.3g}: {', '.join(listed)}{remainder}"]


def _convert_level(level: Any) -> float:
    """Convert a two-sided confidence `level` to its standard normal quantile."""
    if not isinstance(level, numbers.Real):
        raise TypeError(f"level must be a number, not {level!r:.80}.")
    if not 0 < float(level) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.95, not {level}.")
    return float(-ndtri((1 - float(level)) / 2))

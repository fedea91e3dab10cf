"""The posteriors of new subjects, as samples."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, fill_masked, make_read_only, read_integer
from measurecvx.discrete import Discrete, read_quantile_levels
from measurecvx.domains import Domain
from measurecvx.kernels import Kernel
from measurecvx.kernels.likelihoods.default_domain import DefaultDomainLikelihood
from measurecvx.mixtures.forecast.prior import ContinuousPrior
from measurecvx.mixtures.forecast.sampler import sample_posterior
from measurecvx.mixtures.posterior import build_subject_table
from measurecvx.mixtures.settings import SAMPLER


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast:
    """An equally weighted sample of each new subject's posterior. Results have a first axis of subjects.

    Attributes:
        subjects: The likelihood's identifiers, or else row indices.
        points: The samples, of shape (subjects, sample_count, dim).
        log_marginal: An estimate of each subject's log-likelihood under the continuous prior.
        domain: The domain of the parameters.
    """

    subjects: Any
    points: Array
    log_marginal: Array
    domain: Domain

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Forecast of {len(self):,} subject{'s' * (len(self) != 1)}, with {self.points.shape[1]:,} draws each"

    def __getitem__(self, index: int) -> Discrete:
        """The sample of the subject at `index`, as an `mc.Discrete`."""
        points, counts = np.unique(self.points[index], axis=0, return_counts=True)
        return Discrete(self.domain.to_user_points(points), counts / counts.sum(), self.domain.names)

    def mean(self) -> Array:
        """Each subject's mean, of shape (m,) or (m, d)."""
        return self.domain.to_user_points(self.points.mean(axis=1))

    def sd(self) -> Array:
        """Each subject's standard deviation, for each coordinate."""
        return self.domain.to_user_points(self.points.std(axis=1))

    def quantile(self, q: ArrayLike) -> Array:
        """Each subject's quantile at `q`, for each coordinate. Several levels give (m, levels) or (m, levels, d)."""
        quantiles = np.moveaxis(np.quantile(self.points, read_quantile_levels(q), axis=1), -2, 0)
        return quantiles[..., 0] if self.domain.scalar else quantiles

    def expect(self, g: Callable[[Any], ArrayLike]) -> Array:
        """Each subject's expectation of `g`, a function of one point."""
        samples = map(self.domain.to_user_points, self.points)
        return np.array([np.mean([fill_masked(g(point)) for point in sample], axis=0) for sample in samples], float)

    def to_frame(self) -> Any:
        """A pandas data frame, indexed by subject, with each coordinate's mean and sd, and then `log_marginal`."""
        return build_subject_table(self, self.domain.names)


def sample_subjects(
    prior: ContinuousPrior, kernel: Kernel, likelihood: Any, is_domain_default: bool, sample_count: int, seed: Any
) -> Forecast:
    """Draw `sample_count` points of the posterior of each row of `kernel`, the log kernel of `likelihood`.

    Each subject's generator starts from `seed`, so its sample does not depend on the other subjects.
    """
    sample_count = read_integer(sample_count, "sample_count", min_value=SAMPLER.min_sample_count)
    if kernel.size * sample_count * prior.domain.dim > SAMPLER.max_entry_count:
        raise ValueError(
            f"sample_count={sample_count:,} for {kernel.size:,} subjects exceeds the limit of "
            f"{SAMPLER.max_entry_count:,} numbers. Forecast fewer subjects at a time, or use fit.posterior."
        )
    subjects = getattr(likelihood, "subjects", None)
    subjects = np.arange(kernel.size) if subjects is None else subjects
    points = np.empty((kernel.size, sample_count, prior.domain.dim))
    log_marginal = np.empty(kernel.size)
    generator = np.random.default_rng(seed)
    for row in range(kernel.size):
        compute_log_likelihood = partial(_evaluate_row, kernel, row)
        subject_prior = prior
        if isinstance(likelihood, DefaultDomainLikelihood):
            subject = likelihood.take_rows(slice(row, row + 1))
            compute_log_likelihood = partial(_evaluate_row, subject.build_kernel(kernel.domain), 0)
            build_range = partial(subject.build_domain, np.ones(1))
            with suppress(ValueError):  # a row with no information has no range
                subject_prior = prior.extend_to_subject(build_range, is_domain_default)
        points[row], log_marginal[row] = sample_posterior(
            subject_prior, compute_log_likelihood, sample_count, copy.deepcopy(generator)
        )
        if log_marginal[row] == -np.inf:
            raise ValueError(
                f"Subject {subjects[row]} has zero likelihood at every point that was drawn from {prior.domain}, so it "
                "has no forecast. Check its data."
            )
    return Forecast(subjects=subjects, points=make_read_only(points), log_marginal=log_marginal, domain=prior.domain)


def _evaluate_row(kernel: Kernel, row: int, points: Array) -> Array:
    if not len(points):
        return np.empty(0)
    return (
        kernel.evaluate(points)[:, 0] if kernel.size == 1 else kernel.evaluate_rows(points, np.full(len(points), row))
    )

"""The likelihood of event times that are known exactly, or only to lie in an interval."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain, Interval
from measurecvx.kernels import Kernel
from measurecvx.kernels.likelihoods.columns import check_rows, get_row_count, read_column
from measurecvx.kernels.likelihoods.default_domain import DefaultDomainLikelihood
from measurecvx.kernels.likelihoods.settings import DEFAULT_DOMAIN


def censored(left: ArrayLike, right: ArrayLike) -> Censored:
    """The likelihood of event times in `(left, right]`. The parameter is the time itself.

    The fit is Turnbull's estimate, which is Kaplan and Meier's for exact and right-censored times.

    Args:
        left: The last time before the event. It is `-np.inf` if there is none, or 0 for a duration.
        right: The first time at or after the event. It equals `left` for an exact time, and is `np.inf` for an event
            that has not happened yet.
    """
    left = read_column(left, "left")
    right = read_column(right, "right")
    row_count = get_row_count(left=left, right=right)
    check_rows(left < np.inf, left, "left", "be finite, or -np.inf for a left-censored time")
    check_rows(right > -np.inf, right, "right", "be finite, or np.inf for a right-censored time")
    check_rows(left <= right, right, "right", "be at least left")
    return Censored(np.broadcast_to(left, row_count), np.broadcast_to(right, row_count))


@dataclass(frozen=True, eq=False, repr=False)
class Censored(DefaultDomainLikelihood):
    """The log-likelihood is zero in `(left, right]`, or at `right` if they are equal, and otherwise -inf."""

    left: Array
    right: Array

    def __len__(self) -> int:
        return len(self.left)

    def __repr__(self) -> str:
        return f"Censored likelihood of {len(self):,} row{'s' * (len(self) != 1)}"

    def __call__(self, time: Any) -> Any:
        """Compute the log-likelihood of each row at one `time`."""
        return np.where((time > self._open_left) & (time <= self.right), 0.0, -np.inf)

    @cached_property
    def _open_left(self) -> Array:
        """The last float before each row's set of times."""
        return np.where(self.left == self.right, np.nextafter(self.left, -np.inf), self.left)

    @property
    def limits(self) -> tuple[float, float]:
        """Times start at zero, unless the data has a negative one."""
        has_negative = ((self.left < 0) & (self.left > -np.inf)).any() or (self.right < 0).any()
        return (-np.inf if has_negative else 0.0), np.inf

    def take_rows(self, rows: Indices | slice) -> Self:
        return type(self)(self.left[rows], self.right[rows])

    def build_domain(self, weights: Array, margin: float) -> Domain:
        times = np.concatenate([self.left[weights > 0], self.right[weights > 0]])
        times = times[np.isfinite(times)]
        if not times.size:
            raise ValueError("No row with a positive weight has a finite left or right, so give a domain.")
        distance = margin * DEFAULT_DOMAIN.time_range_fraction * (np.ptp(times) or abs(times[0]) or 1.0)
        return Interval(max(times.min() - distance, self.limits[0]), times.max() + distance)

    def build_kernel(self, domain: Domain) -> Kernel:
        if domain.dim != 1:
            raise ValueError(f"{domain} has {domain.dim} coordinates, but a censored likelihood has 1.")
        return CensoredKernel(self, domain)


class CensoredKernel(Kernel):
    """A censored `likelihood` on a `domain`."""

    def __init__(self, likelihood: Censored, domain: Domain) -> None:
        self.likelihood = likelihood
        self.domain = domain
        self.shape = (len(likelihood),)

    def evaluate(self, points: Array) -> Array:
        return self.likelihood(points)

    def formula(self, point: Any) -> Any:
        return self.likelihood(point)

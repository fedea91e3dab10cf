"""The Poisson and binomial likelihoods."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, gammaln, xlog1py, xlogy

from measurecvx.arrays import Array
from measurecvx.kernels.likelihoods.closed_form import ClosedFormLikelihood, estimate_median
from measurecvx.kernels.likelihoods.columns import check_counts, check_rows, get_row_count, read_column
from measurecvx.kernels.likelihoods.settings import COMPRESSION


def poisson(counts: ArrayLike, exposure: ArrayLike = 1.0) -> Poisson:
    """The likelihood of `counts` whose means are `exposure` times the parameter, which is a rate."""
    counts = read_column(counts, "counts")
    exposure = read_column(exposure, "exposure")
    row_count = get_row_count(counts=counts, exposure=exposure)
    check_counts(counts, "counts")
    check_rows((exposure >= 0) & (exposure < np.inf), exposure, "exposure", "be finite, and zero or more")
    check_rows((exposure > 0) | (counts == 0), exposure, "exposure", "be positive where there is a count")
    return Poisson((np.broadcast_to(counts, row_count), np.atleast_1d(exposure)))


def binomial(successes: ArrayLike, trials: ArrayLike) -> Binomial:
    """The likelihood of `successes` out of `trials`, each with the parameter as its probability."""
    successes = read_column(successes, "successes")
    trials = read_column(trials, "trials")
    row_count = get_row_count(successes=successes, trials=trials)
    check_counts(successes, "successes")
    check_counts(trials, "trials")
    check_rows(successes <= trials, successes, "successes", "be at most trials")
    return Binomial((np.broadcast_to(successes, row_count), np.atleast_1d(trials)))


class CountLikelihood(ClosedFormLikelihood):
    """`data` holds the counts and the sizes, which are exposures or trials. Each row's mode is their ratio."""

    @abstractmethod
    def compute_variance(self, rates: Array) -> Array:
        """Compute the variance of a count of size one at each of `rates`."""

    @abstractmethod
    def stabilize_variance(self, rates: Array) -> Array:
        """Transform `rates` to the scale on which a count of size one has unit standard error."""

    @cached_property
    def _rates(self) -> Array:
        return self.data[0] / np.where(self.data[1] > 0, self.data[1], 1)

    def get_modes(self) -> tuple[Array, Array]:
        sizes = self.data[1]
        with np.errstate(divide="ignore"):
            return self._rates[None], (np.sqrt(self.compute_variance(self._rates) * sizes + 1) / sizes)[None]

    def widen_box(self, lower: Array, upper: Array, margin: float) -> tuple[Array, Array]:
        size = estimate_median(self.data[1])
        below, above = (
            margin * np.sqrt(self.compute_variance(end) / size) + margin**2 / (2 * size) for end in (lower, upper)
        )
        return lower - below, upper + above

    def assign_cells(self) -> tuple[list[Array], list[Array]]:
        counts, sizes = self.data
        small_count = COMPRESSION.small_count
        log_sizes = np.where(sizes > 0, np.log(sizes), -1000.0)
        # A standard error scales with the square root of the size, but the mean scales with the size itself.
        bands = np.floor(log_sizes / COMPRESSION.band_width)
        standardized = self.stabilize_variance(self._rates) * np.exp((bands + 1) * COMPRESSION.band_width / 2)
        keys = np.where(counts < small_count, -1 - counts, np.floor(standardized / COMPRESSION.cell_width))
        if self.limits[1] == 1:
            keys = np.where(sizes - counts < small_count, counts - sizes - 1 - small_count, keys)
        return [bands, keys], [log_sizes, np.where(keys < 0, np.maximum(keys, -small_count), self._rates)]


class Poisson(CountLikelihood):
    limits = (0.0, np.inf)

    @cached_property
    def _constant(self) -> Array:
        counts, exposure = self.data
        return xlogy(counts, exposure) - gammaln(counts + 1)

    def compute_values(self, points: Array, out: Array) -> Array:
        _multiply_logs(self.data[0], np.log(points), out)
        out -= points * self.data[1]
        out += self._constant
        return out

    def compute_derivatives(self, points: Array) -> tuple[Array, Array]:
        ratio = self.data[0] / points
        return (ratio - self.data[1])[:, None], (ratio / -points)[:, None, None]

    def evaluate_formula(self, point: Any) -> Any:
        return xlogy(self.data[0], point) - self.data[1] * point + self._constant

    def bound_log_modulus(self, lower: float, upper: float, max_imaginary: float) -> Array:
        counts, exposure = self.data
        bound = xlogy(counts, np.hypot(max(-lower, upper), max_imaginary)) - exposure * lower
        if lower > 0 or not max_imaginary:
            rates = self._rates.clip(lower, upper)
            bound = np.minimum(
                bound, xlogy(counts, rates) - exposure * rates + counts * _bound_growth(lower, max_imaginary)
            )
        return bound + self._constant

    def compute_variance(self, rates: Array) -> Array:
        return rates

    def stabilize_variance(self, rates: Array) -> Array:
        return 2 * np.sqrt(rates)


class Binomial(CountLikelihood):
    limits = (0.0, 1.0)

    @cached_property
    def _failures(self) -> Array:
        return self.data[1] - self.data[0]

    @cached_property
    def _constant(self) -> Array:
        return -betaln(self.data[0] + 1, self._failures + 1) - np.log1p(self.data[1])

    def compute_values(self, points: Array, out: Array) -> Array:
        _multiply_logs(self.data[0], np.log(points), out)
        out += _multiply_logs(self._failures, np.log1p(-points), np.empty_like(out))
        out += self._constant
        return out

    def compute_derivatives(self, points: Array) -> tuple[Array, Array]:
        success_terms = self.data[0] / points
        failure_terms = self._failures / (1 - points)
        second = success_terms / -points - failure_terms / (1 - points)
        return (success_terms - failure_terms)[:, None], second[:, None, None]

    def evaluate_formula(self, point: Any) -> Any:
        return xlogy(self.data[0], point) + xlog1py(self._failures, -point) + self._constant

    def bound_log_modulus(self, lower: float, upper: float, max_imaginary: float) -> Array:
        successes = self.data[0]
        bound = xlogy(successes, np.hypot(max(-lower, upper), max_imaginary))
        bound += xlogy(self._failures, np.hypot(max(1 - lower, upper - 1), max_imaginary))
        if (lower > 0 and upper < 1) or not max_imaginary:
            rates = self._rates.clip(lower, upper)
            growth = successes * _bound_growth(lower, max_imaginary) + self._failures * _bound_growth(
                1 - upper, max_imaginary
            )
            bound = np.minimum(bound, xlogy(successes, rates) + xlog1py(self._failures, -rates) + growth)
        return bound + self._constant

    def compute_variance(self, rates: Array) -> Array:
        return rates * (1 - rates)

    def stabilize_variance(self, rates: Array) -> Array:
        return 2 * np.arcsin(np.sqrt(rates))


def _bound_growth(lower: float, max_imaginary: float) -> float:
    """Bound log |x + iy| − log x, for x ≥ `lower` > 0 and |y| ≤ `max_imaginary`."""
    return max_imaginary and float(np.log1p((max_imaginary / lower) ** 2)) / 2


def _multiply_logs(counts: Array, logs: Array, out: Array) -> Array:
    """Fill `out` (n, m) with `counts` (m,) times `logs` (n, 1), where 0 · log 0 is zero."""
    np.multiply(counts, logs, out=out)
    if (is_zero := logs[:, 0] == -np.inf).any():
        out[is_zero] = np.where(counts > 0, -np.inf, 0.0)
    return out

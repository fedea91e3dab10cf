"""A fitted prior as a continuous distribution.

The maximum-likelihood prior has a few atoms, even if the population is continuous, so under it a new subject could only
be a copy of an atom. Here each atom becomes a normal distribution that is truncated to the domain, and a small weight
is spread over the whole domain for subjects who are unlike all that were fitted.
"""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from measurecvx.arrays import Array, read_integer
from measurecvx.discrete import Discrete
from measurecvx.domains import Domain
from measurecvx.kernels.likelihoods.settings import DEFAULT_DOMAIN
from measurecvx.mixtures.settings import CONTINUOUS_PRIOR
from measurecvx.numerics.fixed_draws import make_fixed_generator


class ContinuousPrior:
    """A kernel density estimate from `prior` on `domain`, mixed with a uniform distribution.

    Both are defined in transformed coordinates, which are logarithmic for a nonnegative parameter. Coordinates that the
    domain fixes, or restricts to a finite set or a lower dimension, keep the atoms' values.

    Args:
        prior: The fitted mixing distribution.
        domain: Its domain.
        bandwidth: The kernel's covariance is this number squared, times the prior's. The default is Silverman's rule
            for the number of atoms.
        diffuse_weight: The weight of the uniform distribution.
        corners: Points (n, domain.dim) that the uniform distribution must reach, however far they are from the atoms.
    """

    def __init__(
        self,
        prior: Discrete,
        domain: Domain,
        bandwidth: Any = None,
        diffuse_weight: Any = None,
        *,
        corners: Array | None = None,
    ) -> None:
        diffuse_weight = CONTINUOUS_PRIOR.diffuse_weight if diffuse_weight is None else diffuse_weight
        if not (isinstance(diffuse_weight, numbers.Real) and 0 <= float(diffuse_weight) <= 1):
            raise ValueError(f"diffuse_weight must be a number from 0 to 1, not {diffuse_weight!r:.60}.")
        if not (bandwidth is None or (isinstance(bandwidth, numbers.Real) and 0 < float(bandwidth) < np.inf)):
            raise ValueError(f"bandwidth must be a positive number or None, not {bandwidth!r:.60}.")
        self.domain = domain
        self._prior = prior
        self._bandwidth = bandwidth
        self.diffuse_weight = float(diffuse_weight)
        self.is_continuous = np.concatenate([_find_continuous_axes(factor) for factor in domain.factors])
        """(domain.dim,) which coordinates are smoothed."""
        self._atoms = domain.read_points(prior.atoms)
        self._weights = prior.weights / prior.weights.sum()
        lower = domain.lower[self.is_continuous]
        upper = domain.upper[self.is_continuous]
        means = self._weights @ self._atoms[:, self.is_continuous]
        self._is_logarithmic = lower >= 0
        # The shift keeps an atom at or near zero from dominating the variance of the logarithms.
        typical = np.where(means > 0, means, np.minimum(upper, 1.0))
        shifts = np.maximum(CONTINUOUS_PRIOR.min_relative_value * typical - lower, 0.0)
        self._shifts = np.where(self._is_logarithmic, shifts, 0.0)
        self._centres = self.transform_points(self._atoms)
        dim = len(lower)
        deviations = self._centres - self._weights @ self._centres
        covariance = (deviations.T * self._weights) @ deviations
        sizes = np.where(self._is_logarithmic, 1.0, np.sqrt(np.diag(covariance) + means**2))
        sizes = np.where(sizes > 0, sizes, np.minimum(upper - lower, 1.0))
        ends = self.transform_points(np.array([domain.lower, domain.upper]))
        distances = CONTINUOUS_PRIOR.max_diffuse_distance * sizes
        reached = self._centres if corners is None else np.vstack([self._centres, self.transform_points(corners)])
        self._lower = np.maximum(ends[0], reached.min(axis=0) - distances)
        self._upper = np.minimum(ends[1], reached.max(axis=0) + distances)
        min_sds = np.minimum(
            CONTINUOUS_PRIOR.min_relative_sd * sizes, CONTINUOUS_PRIOR.min_range_fraction * (self._upper - self._lower)
        )
        if bandwidth is None:
            bandwidth = (4 / (dim + 2) / len(self._weights)) ** (1 / (dim + 4))
        kernel_covariance = bandwidth**2 * covariance + np.diag(min_sds**2)
        self.covariance = covariance + kernel_covariance
        """The covariance of the smoothed atoms in the transformed coordinates, before truncation."""
        self._factor = np.linalg.cholesky(kernel_covariance)
        self._whitening = np.linalg.inv(self._factor).T
        self._normal_fractions, self._uniform_fraction = self._estimate_contained_fractions()

    def extend_to_subject(self, build_range: Callable[[float], Domain], is_domain_default: bool) -> ContinuousPrior:
        """This prior if it covers a subject's own estimate, or else one that does, as far as the domain may be widened.

        `build_range` gives the box within a number of standard errors of that estimate.
        """
        domain = self.domain
        estimate = build_range(0.0)
        corners = np.array([estimate.lower, estimate.upper])
        if is_domain_default and not domain.contains(corners).all():
            box = build_range(DEFAULT_DOMAIN.wider_margins[0])
            domain = domain.with_ends(np.c_[np.minimum(domain.lower, box.lower), np.maximum(domain.upper, box.upper)])  # type: ignore[attr-defined]
        corners = corners.clip(domain.lower, domain.upper)
        if domain is self.domain:
            coordinates = self.transform_points(corners)
            if np.array_equal(coordinates, coordinates.clip(self._lower, self._upper)):
                return self
        return ContinuousPrior(self._prior, domain, self._bandwidth, self.diffuse_weight, corners=corners)

    def transform_points(self, points: Array) -> Array:
        """Return the transformed continuous coordinates (n, c) of `points` (n, domain.dim)."""
        coordinates = points[:, self.is_continuous]
        return np.log(coordinates + self._shifts, out=coordinates, where=self._is_logarithmic)

    def move_points(self, points: Array, coordinates: Array) -> Array:
        """Return `points` (n, domain.dim) with the transformed continuous `coordinates` (n, c)."""
        moved = points.copy()
        with np.errstate(over="ignore"):
            moved[:, self.is_continuous] = np.where(
                self._is_logarithmic, np.exp(coordinates) - self._shifts, coordinates
            )
        return moved

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> Array:
        """Draw `n` independent points, of shape (n,) or (n, d), with the random `seed`."""
        count = read_integer(n, "The number of draws", min_value=0)
        return self.domain.to_user_points(self.draw_points(count, np.random.default_rng(seed), self.diffuse_weight))

    def draw_points(self, count: int, generator: np.random.Generator, diffuse_weight: float) -> Array:
        """Draw points (count, domain.dim) by rejection, with `diffuse_weight` on the uniform component."""
        atoms = generator.choice(len(self._weights), count, p=self._weights)
        is_diffuse = generator.random(count) < diffuse_weight
        points = self._atoms[atoms]
        pending = np.arange(count)
        for _ in range(CONTINUOUS_PRIOR.max_rejection_count):
            shape = len(pending), len(self._lower)
            normal = self._centres[atoms[pending]] + generator.standard_normal(shape) @ self._factor.T
            uniform = generator.uniform(self._lower, self._upper, shape)
            proposals = self.move_points(points[pending], np.where(is_diffuse[pending, None], uniform, normal))
            is_inside = self.domain.contains(proposals)
            points[pending[is_inside]] = proposals[is_inside]
            pending = pending[~is_inside]
            if not len(pending):
                break
        return points

    def compute_log_components(self, points: Array) -> Array:
        """Compute the log densities (2, n) of the smoothed and the uniform component at `points` (n, domain.dim).

        They are densities in the transformed coordinates. `points` must lie in the domain.
        """
        coordinates = self.transform_points(points)
        origin = self._weights @ self._centres
        whitened = (coordinates - origin) @ self._whitening
        centres = (self._centres - origin) @ self._whitening
        exponents = centres @ whitened.T - np.vecdot(centres, centres)[:, None] / 2
        exponents += np.log(self._weights / self._normal_fractions)[:, None]
        uniform = np.all((coordinates >= self._lower) & (coordinates <= self._upper), axis=1).astype(float)
        if not self.is_continuous.all():
            is_matching = (self._atoms[:, None, ~self.is_continuous] == points[:, ~self.is_continuous]).all(axis=2)
            exponents[~is_matching] = -np.inf
            uniform *= self._weights @ is_matching
        maxima = exponents.max(axis=0)
        constant = np.log(np.sqrt(2 * np.pi) * np.diag(self._factor)).sum()
        log_normal = maxima + np.log(np.exp(exponents - maxima).sum(axis=0)) - np.vecdot(whitened, whitened) / 2
        with np.errstate(divide="ignore"):
            log_uniform = np.log(uniform / self._uniform_fraction) - np.log(self._upper - self._lower).sum()
        return np.array([log_normal - constant, log_uniform])

    def _estimate_contained_fractions(self) -> tuple[Array, float]:
        """Estimate the probability of the domain under each atom's normal distribution, and under the uniform one."""
        generator = make_fixed_generator()
        shape = CONTINUOUS_PRIOR.normalization_sample_count, len(self._lower)
        offsets = generator.standard_normal(shape) @ self._factor.T
        samples = [*(centre + offsets for centre in self._centres), generator.uniform(self._lower, self._upper, shape)]
        counts = [
            np.count_nonzero(self.domain.contains(self.move_points(np.tile(atom, (shape[0], 1)), coordinates)))
            for atom, coordinates in zip([*self._atoms, self._atoms[0]], samples)
        ]
        fractions = np.maximum(counts, 1) / shape[0]
        return fractions[:-1], float(fractions[-1])


def _find_continuous_axes(factor: Domain) -> Array:
    """Return which coordinates of `factor` can be varied independently."""
    is_varying = factor.lower < factor.upper
    return is_varying & (factor.freedom == is_varying.sum())

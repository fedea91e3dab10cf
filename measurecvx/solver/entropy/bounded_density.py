"""The family p = min(c, q·exp(⟨θ, F⟩ − λ)), which minimizes a divergence among the densities that are at most c."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.entropy.tilted_density import TiltedDensity


@dataclass(frozen=True, eq=False)
class BoundedDensity(TiltedDensity):
    """One member. `log_capacities` (n,) is log(weight·c), the logarithm of the largest mass of each node.

    `log_partition` is the conjugate of the divergence, as it is without a bound. It no longer equals λ.
    """

    log_capacities: Array = field(kw_only=True)

    def evaluate_step(self, change: Array, single_error: float | None = None) -> tuple[Array, Self]:
        logit_changes = self.centred_values @ change
        return logit_changes, self.shift_parameter(change, logit_changes)

    @cached_property
    def capacity(self) -> float:
        """The largest total mass. If it is below one, no density exists, and `p` is the capacities rescaled."""
        return float(np.exp(self.log_capacities[self.logits > -np.inf]).sum())

    @cached_property
    def log_normalizer(self) -> float:  # type: ignore[override]
        """λ, by water-filling: the nodes with the highest logits for their capacity are saturated."""
        ratios = self.logits - self.log_capacities
        order = np.argsort(-ratios)[: np.count_nonzero(ratios > -np.inf)]
        ratios = ratios[order]
        capacities = np.exp(self.log_capacities[order])
        saturated_masses = np.r_[0.0, capacities[:-1].cumsum()]
        # λ is at least the ratio of the node at which the capacities reach one, and seldom more than tens above it.
        level = ratios[np.searchsorted(saturated_masses, 1.0) - 1]
        tail_masses = (capacities * np.exp(np.minimum(ratios - level, 600)))[::-1].cumsum()[::-1]
        # Each count of saturated nodes overstates the mass at a given λ, so the least solution is the true one.
        is_possible = saturated_masses < 1
        return float(level + np.log((tail_masses[is_possible] / (1 - saturated_masses[is_possible])).min()))

    @cached_property
    def excess(self) -> Array:
        """log(q·exp(⟨θ, F⟩ − λ) / c) at each node, which is positive where the node is saturated."""
        return self.logits - self.log_normalizer - self.log_capacities

    @cached_property
    def _normalized(self) -> tuple[Array, float]:
        p = np.exp(self.log_capacities + np.minimum(self.excess, 0))
        p /= p.sum()
        return p, float(self.log_normalizer + p @ np.maximum(self.excess, 0))

    def compute_max_exponent(self, exponents: Array) -> float:
        order = np.argsort(-exponents)
        filled = np.minimum(np.exp(self.log_capacities[self.logits > -np.inf][order]).cumsum(), 1)
        return float(np.diff(filled, prepend=0.0) @ exponents[order])

    def compute_covariance_factor(self, uniform_fraction: float = 0.0) -> Array:
        """A factor of the Hessian of `log_partition`: the covariance of F over the mass that is not saturated."""
        masses = self.add_uniform_mass(self.p * (self.excess < 0), uniform_fraction)
        if not (indices := np.flatnonzero(masses > 1e-30 * masses.max())).size:
            return np.zeros((len(self.theta), 0))
        unsaturated = TiltedDensity(self.theta, self.origin, self.centred_values[indices], np.log(masses[indices]))
        return np.sqrt(masses.sum()) * unsaturated.compute_covariance_factor()

    def estimate_covariance_factor(self, samples_per_row: int) -> tuple[Array | None, bool]:
        return None, False

    def scale_parameter(self, factor: float) -> Self:
        """The member for `factor` times θ."""
        change = (factor - 1) * self.theta
        return replace(self, theta=self.theta + change, logits=self.logits + self.centred_values @ change)

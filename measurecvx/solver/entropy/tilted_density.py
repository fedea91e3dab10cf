"""The exponential family p ∝ q·exp⟨θ, F⟩ on the nodes of a quadrature rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from measurecvx.arrays import EPSILON, Array, iterate_slices
from measurecvx.kernels import check_deadline
from measurecvx.solver.entropy.sampled_covariance import factor_in_single_precision, sample_nodes
from measurecvx.solver.entropy.settings import COVARIANCE


def normalize_logits(logits: Array) -> tuple[Array, float]:
    """exp(logits) scaled to sum to one, and the logarithm of their sum."""
    maximum = logits.max()
    p = np.exp(logits - maximum)
    total = p.sum()
    return np.divide(p, total, out=p), float(maximum + np.log(total))


def _iterate_scan_blocks(table: Array) -> Iterator[slice]:
    return iterate_slices(len(table), COVARIANCE.scan_byte_count // (table.itemsize * max(table.shape[1], 1)))


@dataclass(frozen=True, eq=False)
class TiltedDensity:
    """One member. `centred_values` (n, m) is F − `origin`, and `logits` (n,) is log(weight·q) + ⟨θ, F − origin⟩."""

    theta: Array
    origin: Array
    centred_values: Array
    logits: Array
    known_mean: Array | None = None
    """`mean`, where a pass over a large table has already given it."""
    known_normalization: tuple[Array, float] | None = None
    """The same for `p` and `log_partition`."""
    single_values: Array | None = None
    """A copy of `centred_values` in single precision, if a step has made one."""
    single_error: float = 0.0
    """The error that steps in single precision have left in the logits, and in `mean` relative to the deviations."""
    exact_member: Self | None = None
    """If there is such an error, the last member without any."""

    @classmethod
    def create(
        cls, log_weights: Array, values: Array, theta: Array, origin: Array | None = None, **fields: Any
    ) -> Self:
        """The member for θ, given log(weight·q) and F at the nodes. The origin should be near the mean of F."""
        if origin is None:
            # Copying a large table costs as much as several rounds, and is needless if no kernel is far from zero.
            subsample = values[:: len(values) // 256 + 1]
            is_nearly_centred = (
                values.size > COVARIANCE.max_small_entry_count
                and (np.abs(subsample.mean(axis=0)) <= 10 * subsample.std(axis=0)).all()
            )
            origin = np.zeros(len(theta)) if is_nearly_centred else normalize_logits(log_weights)[0] @ values
        if values.shape[1] <= COVARIANCE.max_narrow_row_count:
            centred_values = np.empty(values.shape, order="F")
            for batch in _iterate_scan_blocks(values):
                np.subtract(values[batch].T, origin[:, None], out=centred_values[batch].T, order="C")
        else:
            centred_values = values - origin if origin.any() else values
        return cls(
            theta,
            origin,
            centred_values,
            log_weights + centred_values @ theta if theta.any() else log_weights,
            **fields,
        )

    def shift_parameter(self, change: Array, logit_changes: Array) -> Self:
        """The member for θ + change, given `logit_changes` = `centred_values` @ change."""
        logits = self.logits + logit_changes
        return replace(self, theta=self.theta + change, logits=logits, known_mean=None, known_normalization=None)

    def interpolate_step(self, full_step: TiltedDensity, length: float, change: Array, logit_changes: Array) -> Self:
        """The member for θ + length·change, given the results of `evaluate_step(change)`."""
        error = abs(1 - length) * self.single_error + length * full_step.single_error
        return replace(
            self.shift_parameter(length * change, length * logit_changes),
            single_values=full_step.single_values,
            single_error=error,
            exact_member=(self.exact_member or self) if error else None,
        )

    def evaluate_step(self, change: Array, single_error: float | None = None) -> tuple[Array, Self]:
        """The logits' changes, and the member for θ + `change`. A large table is read once for both.

        With a `single_error`, which bounds the error that this adds, a large table is read in single precision.
        """
        if self.centred_values.size <= COVARIANCE.max_small_entry_count:
            return (logit_changes := self.centred_values @ change), self.shift_parameter(change, logit_changes)
        if single_error is not None and self.single_values is not None:
            logit_changes, result = self._scan_table(self.single_values, change)
            if np.isfinite(logit_changes).all():
                error = self.single_error + single_error
                return logit_changes, replace(result, single_error=error, exact_member=self.exact_member or self)
        if self.exact_member is not None:
            result = self.exact_member.evaluate_step(self.theta - self.exact_member.theta + change)[1]
            return np.nan_to_num(result.logits - self.logits), result
        if single_error is None or self.single_values is not None:
            return self._scan_table(self.centred_values, change)
        copy = np.empty(self.centred_values.shape, dtype=np.float32)
        logit_changes, result = self._scan_table(self.centred_values, change, copy)
        return logit_changes, replace(result, single_values=copy)

    def restore_precision(self) -> Self:
        """The same member, without the error of single precision."""
        return self if self.exact_member is None else self.evaluate_step(np.zeros(len(self.theta)))[1]

    def _scan_table(self, table: Array, change: Array, copy: Array | None = None) -> tuple[Array, Self]:
        """Take the step `change` block by block, so that `table` is read from memory once. It is written to `copy`.

        In single precision only the change of the mean is summed, so that the error is relative to the step.
        """
        is_single = table.dtype == np.float32
        logit_changes = np.empty(len(table))
        total = self.mean.copy() if is_single else np.zeros(len(change))
        level = self.log_partition + change @ self.mean
        masses = self.logits - level
        cast_change = change.astype(table.dtype)
        for batch in _iterate_scan_blocks(table):
            block = table[batch]
            logit_changes[batch] = block @ cast_change
            weights = masses[batch]
            weights += logit_changes[batch]
            np.exp(weights, out=weights)
            total += ((weights - self.p[batch]).astype(np.float32) if is_single else weights) @ block
            if copy is not None:
                copy[batch] = block
        result = self.shift_parameter(change, logit_changes)
        mass = masses.sum()  # at least one, by Jensen's inequality
        if not (0.5 < mass < np.inf and np.isfinite(total).all()):
            return logit_changes, result
        normalization = np.divide(masses, mass, out=masses), float(level + np.log(mass))
        return logit_changes, replace(result, known_mean=total / mass, known_normalization=normalization)

    @cached_property
    def _normalized(self) -> tuple[Array, float]:
        return self.known_normalization or normalize_logits(self.logits)

    @property
    def p(self) -> Array:
        """The mass of each node."""
        return self._normalized[0]

    @property
    def log_partition(self) -> float:
        """log ∫q·exp⟨θ, F − origin⟩."""
        return self._normalized[1]

    @property
    def log_normalizer(self) -> float:
        """The λ for which the density is q·exp(⟨θ, F − origin⟩ − λ)."""
        return self.log_partition

    def compute_max_exponent(self, exponents: Array) -> float:
        """The largest mean that a density can give to `exponents`, which are values at the nodes where q > 0."""
        return float(exponents.max())

    @cached_property
    def mean(self) -> Array:
        """The mean of F − origin."""
        return self.p @ self.centred_values if self.known_mean is None else self.known_mean

    @property
    def z(self) -> Array:
        return self.origin + self.mean

    @property
    def kl(self) -> float:
        return float(self.theta @ self.mean - self.log_partition)

    @property
    def rounding_error(self) -> float:
        """The error of the logits that the rounding of F causes."""
        return EPSILON * float(np.abs(self.theta) @ np.abs(self.z))

    def add_uniform_mass(self, masses: Array, uniform_fraction: float) -> Array:
        """`masses` (n,) plus `uniform_fraction` spread over the nodes where q > 0."""
        if not uniform_fraction:
            return masses
        is_possible = self.logits > -np.inf
        return masses + is_possible * (uniform_fraction / is_possible.sum())

    def compute_covariance_factor(self, uniform_fraction: float = 0.0) -> Array:
        """L (m, rank) such that L Lᵀ is the covariance of F, with `uniform_fraction` spread over the nodes."""
        root_masses = np.sqrt(self.add_uniform_mass(self.p, uniform_fraction))
        gram = self._compute_gram(root_masses)
        deviations = np.sqrt(gram.diagonal())
        size = 8 * EPSILON * np.abs(self.z)
        varying = np.flatnonzero(deviations > np.maximum(size, 1e-150))
        deviations = deviations[varying]
        size = size[varying]
        eigenvalues, axes = np.linalg.eigh(gram[np.ix_(varying, varying)] / deviations / deviations[:, None])
        if (is_small := eigenvalues < COVARIANCE.min_resolved_eigenvalue).any():
            combinations = np.zeros((len(gram), is_small.sum()))
            combinations[varying] = axes[:, is_small] / deviations[:, None]
            eigenvalues[is_small], rotation = np.linalg.eigh(self._compute_gram(root_masses, combinations))
            axes[:, is_small] = axes[:, is_small] @ rotation
        is_kept = eigenvalues > (COVARIANCE.min_deviation + (size / deviations) @ np.abs(axes)) ** 2
        covariance_factor = np.zeros((len(gram), is_kept.sum()))
        covariance_factor[varying] = deviations[:, None] * axes[:, is_kept] * np.sqrt(eigenvalues[is_kept])
        return covariance_factor

    def estimate_covariance_factor(self, samples_per_row: int) -> tuple[Array | None, bool]:
        """An approximate covariance factor from a sample of the nodes, and whether single precision sufficed for it.

        The factor is None if the sample needs double precision and is large, or leaves the rank in doubt.
        """
        indices, weights = sample_nodes(self.p, samples_per_row * len(self.theta))
        table = self.centred_values if self.single_values is None else self.single_values
        if (factor := factor_in_single_precision(table, self.mean, indices, weights)) is not None:
            return factor, True
        if 2 * len(indices) > len(self.p):
            return None, False
        sample = TiltedDensity(self.theta, self.origin, self.centred_values[indices], np.log(weights))
        factor = sample.compute_covariance_factor()
        return factor if factor.shape[1] == len(factor) else None, False

    def _compute_gram(self, root_masses: Array, combinations: Array | None = None) -> Array:
        count = len(self.theta) if combinations is None else combinations.shape[1]
        gram = np.zeros((count, count))
        for batch in iterate_slices(
            len(root_masses), max(COVARIANCE.block_entry_count // max(len(self.theta), 1), 256)
        ):
            check_deadline()
            block = self.centred_values[batch] - self.mean
            block *= root_masses[batch, None]
            block = block if combinations is None else block @ combinations
            gram += block.T @ block
        return gram

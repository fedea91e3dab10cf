"""The natural parameter θ of a density during a solve, and the line search along each step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.entropy.bounded_density import BoundedDensity
from measurecvx.solver.entropy.newton_model import Proposal
from measurecvx.solver.entropy.quadrature import Quadrature
from measurecvx.solver.entropy.settings import COVARIANCE, STEP
from measurecvx.solver.entropy.tilted_density import TiltedDensity


@dataclass
class ParameterPath:
    """The present density, with x and the multipliers y.

    `dual_offset` is a lower bound on inf [g + weight·⟨θ, z − origin⟩]. That is concave in θ, so a step that goes
    part of the way to a proposal may take the same fraction of the proposal's.
    """

    tilted: TiltedDensity
    x: Array
    y: Array
    dual_offset: float
    weight: float
    covariance_factor: Any = None
    """L, with L Lᵀ about the covariance of F, or None if it must be computed."""
    last_proposal: Proposal | None = None
    """The proposal that led here in one whole step, with its shift now measured from here."""
    distance: float = np.inf
    """The length of the last proposal, in standard deviations."""
    trust_radius: float = STEP.trust_divergence
    previous: Any = None
    sample_count: int = 0
    """How many covariances have been sampled."""
    allows_single_precision: bool = False
    """Whether the nodes are fixed, and the covariance is so well conditioned that steps may use single precision."""

    @property
    def is_expensive(self) -> bool:
        return self.tilted.centred_values.size * len(self.tilted.theta) > COVARIANCE.max_exact_operations

    def resume(self, tilted: TiltedDensity) -> bool:
        """Continue from the same θ on finer nodes. Return False if they invalidate the last step."""
        old = self.tilted
        self.tilted = tilted
        if (
            self.previous
            and tilted.log_partition - old.log_partition - tilted.theta @ (old.origin - tilted.origin)
            > STEP.max_refinement_change
        ):
            return False
        if self.covariance_factor is None:
            self._renew_covariance(has_fixed_nodes=tilted is old)
            tilted = self.tilted
        self.dual_offset += self.weight * tilted.theta @ (old.origin - tilted.origin)
        if self.last_proposal:
            self.last_proposal = replace(
                self.last_proposal,
                shift=self.last_proposal.shift + (old.origin - tilted.origin) + old.mean - tilted.mean,
            )
        return True

    def inflate_covariance(self, uniform_fraction: float) -> None:
        """Use the covariance of the mixture with `uniform_fraction` of the uniform density."""
        self.covariance_factor = self.tilted.compute_covariance_factor(uniform_fraction)

    def scale_weight(self, factor: float) -> None:
        """Multiply `weight` by `factor`. The multipliers `weight`·θ are unchanged, and so is the dual offset."""
        assert isinstance(self.tilted, BoundedDensity)
        self.weight *= factor
        self.tilted = self.tilted.scale_parameter(1 / factor)
        self.covariance_factor = self.last_proposal = self.previous = None

    def _renew_covariance(self, has_fixed_nodes: bool) -> None:
        is_single = False
        if self.is_expensive and self.sample_count < len(COVARIANCE.samples_per_row):
            samples_per_row = COVARIANCE.samples_per_row[self.sample_count]
            self.covariance_factor, is_single = self.tilted.estimate_covariance_factor(samples_per_row)
            self.sample_count += 1
        if self.covariance_factor is None:
            self.tilted = self.tilted.restore_precision()
            self.covariance_factor = self.tilted.compute_covariance_factor()
        self.allows_single_precision = is_single and has_fixed_nodes
        self.distance = np.inf

    def _bound_single_error(self, proposal: Proposal) -> float | None:
        """The error that single precision would add in the step to `proposal`, or None if that is too large."""
        if not self.allows_single_precision:
            return None
        deviations = np.linalg.norm(self.covariance_factor, axis=1)
        sizes = np.hypot(deviations, self.tilted.mean)
        error = float(np.finfo(np.float32).eps * (np.abs(proposal.change) @ sizes) * (sizes / deviations).max())
        return error if self.tilted.single_error + error < STEP.max_single_error_fraction * proposal.distance else None

    def undo_step(self, quadrature: Quadrature) -> ParameterPath:
        """The path as it was before the last step, on the present nodes."""
        path = replace(self.previous, covariance_factor=None, trust_radius=STEP.trust_divergence)
        path.resume(quadrature.make_density(path.tilted.theta, path.tilted.z))
        return path

    def advance(self, proposal: Proposal, is_linear: bool) -> None:
        """Move toward a proposal, or past it if `is_linear`."""
        tilted = self.tilted
        self.previous = replace(self, previous=None)
        logit_changes, full_step = tilted.evaluate_step(proposal.change, self._bound_single_error(proposal))
        length, is_limited = _choose_step_length(
            tilted, full_step, logit_changes, proposal, self.trust_radius, is_linear and self.dual_offset > -np.inf
        )
        self.trust_radius = 2 * self.trust_radius if is_limited else STEP.trust_divergence
        proposed_offset = proposal.dual_offset + self.weight * (tilted.theta + proposal.change) @ tilted.mean
        if length == 1 or self.dual_offset > -np.inf:
            self.dual_offset = (
                proposed_offset if length == 1 else self.dual_offset + length * (proposed_offset - self.dual_offset)
            )
        self.tilted = (
            full_step if length == 1 else tilted.interpolate_step(full_step, length, proposal.change, logit_changes)
        )
        self.x = proposal.x
        self.y = self.y + length * (proposal.y - self.y)
        shift = self.tilted.mean - tilted.mean
        self.last_proposal = replace(proposal, shift=proposal.shift - shift) if length == 1 else None
        max_distance = COVARIANCE.max_sampled_distance if self.allows_single_precision else COVARIANCE.max_distance
        is_converging = 0.5 <= length <= 2 and proposal.distance < min(max_distance, 0.5 * self.distance)
        self.covariance_factor = (
            _update_factor(self.covariance_factor, length * proposal.change, shift)
            if self.is_expensive and is_converging
            else None
        )
        self.distance = proposal.distance


def _choose_step_length(
    tilted: TiltedDensity,
    full_step: TiltedDensity,
    logit_changes: Array,
    proposal: Proposal,
    trust_radius: float,
    can_extend: bool,
) -> tuple[float, bool]:
    """How far to move θ, and whether `trust_radius` was what stopped it.

    With h(t) the divergence from the present density, the bound rises by at least t·gain − h(t) up to t = 1, and
    beyond it too if `can_extend` is true.
    """
    gain = float(proposal.change @ proposal.shift)
    mean_change = proposal.change @ tilted.mean
    logit_changes = logit_changes - mean_change
    possible_changes = logit_changes if tilted.logits.min() > -np.inf else logit_changes[tilted.logits > -np.inf]
    max_change = max(possible_changes.max(), -possible_changes.min())
    if max_change < 0.1:
        return 1.0, False

    def evaluate_length(length: float) -> tuple[float, float, bool]:
        if length == 1 and full_step.known_normalization:
            trial = full_step
            h = trial.log_partition - tilted.log_partition - mean_change
        else:
            trial = tilted.shift_parameter(length * proposal.change, length * logit_changes)
            h = trial.log_partition - tilted.log_partition
        model = length**2 * gain / 2
        return h, float(trial.p @ logit_changes), h <= trust_radius or 0.8 * model <= h <= 1.25 * model

    h, slope, is_trusted = evaluate_length(1.0)
    is_acceptable = is_trusted and h <= 0.8 * max(gain, 0) + 1e-13 + 10 * tilted.rounding_error
    if is_acceptable and not (can_extend and slope < 0.7 * gain):
        return 1.0, False
    low, high, is_limited = (1.0, 16.0, False) if is_acceptable else (min(0.1 / max_change, 0.5), 1.0, not is_trusted)
    while (high - low) * max_change > 0.1 and high > (1 + 1e-12) * low:
        _, slope, is_trusted = evaluate_length(middle := np.sqrt(low) * np.sqrt(high))
        if is_trusted and slope <= gain:
            low = middle
            if slope >= 0.9 * gain or (high < 1.1 * low and is_limited and slope > 0.01 * gain):
                break
        else:
            high = middle
            is_limited = slope <= gain
    return float(low), is_limited


def _update_factor(covariance_factor: Array, change: Array, shift: Array) -> Array | None:
    """The BFGS update of a covariance's factor, given that this change of θ gave this shift of z."""
    projected_change = change @ covariance_factor
    curvature = change @ shift
    if not curvature > 0:
        return None
    return covariance_factor + np.outer(
        shift * np.sqrt(projected_change @ projected_change / curvature) - covariance_factor @ projected_change,
        projected_change / (projected_change @ projected_change),
    )

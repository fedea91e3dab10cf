"""The step for a bounded density with no divergence in the objective, by entropic smoothing.

R(p) = ∫p log(c / p) is nonnegative for p ≤ c. So the dual bound of g − ε·R is a bound on g, and the gap at the
smoothed optimum is ε·R(p). The optimum of g is usually c on a level set of ⟨w, F⟩ and zero elsewhere, and then R is of
order ε too.
"""

from dataclasses import dataclass, replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.driver import StepResult
from measurecvx.solver.entropy.algorithm import EntropyNewton, EntropyState, Estimate
from measurecvx.solver.entropy.bounded_density import BoundedDensity
from measurecvx.solver.entropy.newton_model import Proposal
from measurecvx.solver.entropy.parameter_path import ParameterPath
from measurecvx.solver.entropy.quadrature import QuadratureAccuracy
from measurecvx.solver.entropy.settings import ENTROPY
from measurecvx.solver.entropy.tilted_density import TiltedDensity
from measurecvx.solver.status import Status, SubproblemError


@dataclass(frozen=True)
class DensitySmoothingSettings:
    min_weight_factor: float = 0.25
    """ε falls by at most this factor in a round, which keeps θ in the region where Newton's method converges."""
    centring_fraction: float = 0.5
    """ε falls once the squared Newton step is below this fraction of R, so that smoothing is most of the gap."""
    gap_fractions: tuple[float, float] = (0.02, 0.9)
    """The fraction of the tolerance at which to stop: in one dimension, and in more, where nodes are expensive."""
    smoothing_fraction: float = 0.4
    """The part of that gap that ε·R may take. The quadrature's error may take as much."""
    min_relative_scale: float = 1e-3
    """Where the optimum is zero, the scale is this fraction of the objective's variation over the domain."""
    max_stalls: int = 10


SMOOTHING = DensitySmoothingSettings()


class SmoothedNewton(EntropyNewton):
    """Newton's method while the weight ε of the entropy falls. The weight that it is given is only a first guess."""

    def initialize(self) -> EntropyState:
        state = super().initialize()
        self._is_multivariate = len(self.quadrature.cells.axes) > 1
        self.target_error = SMOOTHING.gap_fractions[self._is_multivariate] * self.driver.options.tol
        if self.warm_start is None:
            weight, size = self._estimate_scales(state.path)
            self._min_scale = SMOOTHING.min_relative_scale * size
        else:
            weight = self.warm_start.weight
            self._min_scale = self.warm_start.scale
        self._set_weight(weight)
        return replace(state, path=replace(state.path, weight=weight))

    def step(self, state: EntropyState) -> StepResult[EntropyState]:
        result = super().step(state)
        path = result.state.path
        if result.status is not Status.RUNNING or not self.program.has_objective:
            return result
        assert isinstance(path.tilted, BoundedDensity)
        regularizer = self._compute_regularizer(path.tilted)
        max_gap = SMOOTHING.smoothing_fraction * self.target_error * self._compute_scale(np.r_[path.tilted.z, path.x])
        is_centred = result.state.distance**2 <= SMOOTHING.centring_fraction * regularizer
        if is_centred and self.weight * regularizer > max_gap:
            factor = max(0.9 * np.sqrt(max_gap / (self.weight * regularizer)), SMOOTHING.min_weight_factor)
            path.scale_weight(factor)
            self._set_weight(path.weight)
            # Where the optimum is zero, the gap falls with the scale, and the relative error shows no progress.
            if not self._is_zero(self.program.compute_size(np.r_[path.tilted.z, path.x])):
                detector = replace(result.state.detector, stall_count=0)
                return replace(result, state=replace(result.state, detector=detector))
        return result

    def _set_weight(self, weight: float) -> None:
        self.weight = self.model.weight = weight

    def _estimate_scales(self, path: ParameterPath) -> tuple[float, float]:
        """From one trial step: the deviation of ⟨w, F⟩, which is a suitable first ε, and the objective's size."""
        path = replace(path)
        path.resume(path.tilted)
        try:
            proposal = self.minimize_model(path, self.compute_row_sizes(path))
        except SubproblemError:
            return self.weight, self.weight
        deviation = float(np.linalg.norm(proposal.change @ path.covariance_factor))
        weight = self.weight * deviation if self.program.has_objective and deviation > 1e-12 else self.weight
        v = np.r_[path.tilted.z + proposal.shift, proposal.x]
        gradient = self.program.compute_gradient(v)[: self.program.integral_count]
        size = max(self.program.compute_size(v), float(np.linalg.norm(gradient @ path.covariance_factor)))
        return weight, min(size, weight) or weight

    def _compute_regularizer(self, tilted: TiltedDensity) -> float:
        return max(self.quadrature.log_upper - tilted.kl, 0.0)

    def _compute_scale(self, v: Array) -> float:
        size = self.program.compute_size(v)
        return self._min_scale if self._is_zero(size) else size

    def _is_zero(self, size: float) -> bool:
        """Whether an objective of this `size` is zero to the tolerance, so that it needs another scale."""
        return size <= self.driver.options.tol * self._min_scale

    def get_required_accuracy(self, state: EntropyState) -> float:
        if not self._is_multivariate:
            return super().get_required_accuracy(state)
        path = state.path
        max_gap = SMOOTHING.smoothing_fraction * self.target_error * self._compute_scale(np.r_[path.tilted.z, path.x])
        return min(max(max_gap / self.weight, 0.5 * self._compute_regularizer(path.tilted)), 1e-2)

    def evaluate_proposal(
        self, path: ParameterPath, proposal: Proposal, accuracy: QuadratureAccuracy, row_sizes: Array
    ) -> Estimate:
        estimate = super().evaluate_proposal(path, proposal, accuracy, row_sizes)
        v = np.r_[path.tilted.z, proposal.x]
        value = self.program.compute_value(v)
        bound = estimate.bound - self.weight * self.quadrature.log_upper if self.program.has_objective else value
        return replace(
            estimate, value=value, bound=max(bound, self.program.trivial_bound), scale=self._compute_scale(v)
        )

    def check_convergence(
        self, state: EntropyState, estimate: Estimate, distance: float, accuracy: QuadratureAccuracy
    ) -> tuple[EntropyState, Status]:
        has_bound_risen = (
            estimate.bound > state.max_bound + ENTROPY.min_bound_increase * self.driver.options.tol * estimate.scale
        )
        detector = state.detector.update(
            estimate.error, ENTROPY.progress_ratio, has_bound_risen or estimate.bound == -np.inf
        )
        state = EntropyState(state.path, detector, max(state.max_bound, estimate.bound), distance)
        if estimate.error <= self.target_error:
            return state, Status.OPTIMAL
        is_at_node_limit = self._is_multivariate and accuracy.error > 4 * self.get_required_accuracy(state)
        max_stalls = 2 if is_at_node_limit else SMOOTHING.max_stalls
        return state, Status.STALLED if detector.stall_count >= max_stalls else Status.RUNNING

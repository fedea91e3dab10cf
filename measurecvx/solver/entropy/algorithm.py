"""The step for a density: refine the quadrature, minimize the Newton model, and move θ.

    minimize  weight·KL(p, q) + g(z, x)  with  z = ∫F p

has the solution p ∝ q·exp⟨θ, F⟩, and every θ gives the bound  inf [g + weight·⟨θ, z⟩] − weight·log ∫q·exp⟨θ, F⟩.
Each round is a Newton step on that bound, so the constraints come to hold only as the gap closes.
"""

import time
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.kernels import DeadlineExceededError
from measurecvx.solver.driver import Algorithm, Driver, RoundSummary, StepResult
from measurecvx.solver.entropy.bounded_density import BoundedDensity
from measurecvx.solver.entropy.newton_model import EntropyModel, Proposal
from measurecvx.solver.entropy.parameter_path import ParameterPath
from measurecvx.solver.entropy.quadrature import Quadrature, QuadratureAccuracy
from measurecvx.solver.entropy.settings import ENTROPY
from measurecvx.solver.entropy.tilted_density import TiltedDensity
from measurecvx.solver.options import Options
from measurecvx.solver.program import Program
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.status import Status, SubproblemError
from measurecvx.solver.termination import StallDetector


@dataclass(frozen=True)
class Estimate:
    """A density with values for x and the multipliers y. `violation` is relative, and `penalty` is weighted by y."""

    tilted: TiltedDensity
    x: Array
    y: Array
    value: float
    bound: float
    scale: float
    violation: float
    penalty: float
    weight: float
    """That of the divergence, so that weight·θ are the integrals' multipliers."""

    @property
    def scaled_violation(self) -> float:
        """The constraints' violation, in the objective's units."""
        return max(self.penalty, self.scale * self.violation / TOLERANCES.feasibility_fraction)

    @property
    def error(self) -> float:
        """What the tolerance is compared with."""
        return max(abs(self.value - self.bound), self.scaled_violation) / self.scale

    def is_feasible(self, options: Options) -> bool:
        """Whether the constraints hold at least as closely as `optimal_inaccurate` requires."""
        return self.violation <= TOLERANCES.inaccurate_factor * options.feasibility_tol and self.value < np.inf


@dataclass(frozen=True)
class EntropySolution:
    """The end of a solve of `program` plus `weight` times the divergence. `estimate` is the best feasible one."""

    program: Program
    weight: float
    quadrature: Quadrature
    driver: Driver
    status: Status
    estimate: Estimate | None
    bound: float

    @property
    def is_at_limit(self) -> bool:
        """Whether one of the user's limits, or an interrupt, ended the solve."""
        return self.status.is_aborted or self.driver.is_at_max_rounds


@dataclass(frozen=True)
class EntropyState:
    """`distance` is the length of the last Newton step, in standard deviations."""

    path: ParameterPath
    detector: StallDetector = field(default_factory=StallDetector)
    max_bound: float = -np.inf
    distance: float = 1.0


class EntropyNewton(Algorithm[EntropyState, EntropySolution]):
    """Newton's method from the density `first`, with the x and y of `warm_start` if there is one.

    A variant may override `get_required_accuracy`, `evaluate_proposal` and `check_convergence`.
    """

    default_max_rounds = ENTROPY.max_rounds

    def __init__(
        self,
        program: Program,
        weight: float,
        quadrature: Quadrature,
        driver: Driver,
        first: TiltedDensity,
        warm_start: Estimate | None = None,
    ) -> None:
        self.program = program
        self.weight = weight
        self.quadrature = quadrature
        self.driver = driver
        self.first = first
        self.warm_start = warm_start
        self.model = EntropyModel(program, weight, driver.options, driver.deadline)
        self._min_accuracy = max(0.1 * driver.options.tol, 1e-13)
        self._incumbent: Estimate | None = None
        self._bound = -np.inf
        self._has_checked_feasibility = False
        # If the divergence is the whole objective and θ begins at zero, θ can certify infeasibility.
        self._can_certify = not program.has_objective and warm_start is None
        self._is_on_boundary = False
        """Whether θ has shown that the moments lie on the boundary of the moment set, to rounding."""
        self._first_deviations: Array | None = None

    def initialize(self) -> EntropyState:
        x = np.zeros(self.program.variable_count)
        y = np.zeros(len(self.model.is_integral_equality))
        if self.warm_start and (self.warm_start.x.shape, self.warm_start.y.shape) == (x.shape, y.shape):
            x = self.warm_start.x
            y = self.warm_start.y
        path = ParameterPath(self.first, x, y, self.program.constant if self._can_certify else -np.inf, self.weight)
        self.target_error = (
            ENTROPY.costly_gap_fraction if path.is_expensive else ENTROPY.gap_fraction
        ) * self.driver.options.tol
        return EntropyState(path)

    def step(self, state: EntropyState) -> StepResult[EntropyState]:
        path = state.path
        tilted, accuracy = self.quadrature.refine_cells(path.tilted, self.get_required_accuracy(state))
        if isinstance(tilted, BoundedDensity) and tilted.capacity < 1 - 10 * accuracy.error - 1e-12:
            return StepResult(state, Status.INFEASIBLE)
        if not path.resume(tilted):
            path = path.undo_step(self.quadrature)
        row_sizes = self.compute_row_sizes(path)
        try:
            proposal = self.minimize_model(path, row_sizes)
        except SubproblemError as error:
            return StepResult(state, self._diagnose_failure(error))

        # The proposal that led here often fits better, since a conic solver's x drifts along flat faces.
        estimates = [
            self.evaluate_proposal(path, one, accuracy, row_sizes) for one in (proposal, path.last_proposal) if one
        ]
        estimate = min(estimates, key=lambda estimate: estimate.error)
        summary = self._update_incumbent(estimate)
        state, status = self.check_convergence(replace(state, path=path), estimate, proposal.distance, accuracy)
        if (feasibility := self._check_feasibility(path, proposal, accuracy)) is not Status.RUNNING:
            status = feasibility
        if status is Status.RUNNING:
            path.advance(proposal, self.model.is_linear)
        return StepResult(state, status, summary)

    def finalize(self, state: EntropyState, status: Status) -> EntropySolution:
        if status is Status.USER_LIMIT and self.driver.options.max_rounds is None:
            status = Status.STALLED
        is_suspect = status is Status.STALLED and not self._is_nearly_solved()
        if is_suspect and (self._is_on_boundary or self._are_constraints_infeasible()):
            status = Status.INFEASIBLE
        return self.abort(status)

    def abort(self, status: Status) -> EntropySolution:
        estimate = self._incumbent
        if status.has_no_optimum or not (estimate and estimate.is_feasible(self.driver.options)):
            estimate = None
        return EntropySolution(self.program, self.weight, self.quadrature, self.driver, status, estimate, self._bound)

    def get_required_accuracy(self, state: EntropyState) -> float:
        """The accuracy that the quadrature needs now: well below the error that the next Newton step will leave."""
        return max(self._min_accuracy, ENTROPY.quadrature_fraction * min(state.distance, 1) ** 2)

    def _is_nearly_solved(self) -> bool:
        return self._incumbent is not None and self._incumbent.error < ENTROPY.nearly_solved_error

    def compute_row_sizes(self, path: ParameterPath) -> Array:
        """What each row's violation is relative to: how much it varies, rather than how far it is from zero."""
        model = self.model
        deviations = np.linalg.norm(path.covariance_factor, axis=1)
        if self._first_deviations is None:
            self._first_deviations = deviations
        deviations = deviations + 1e-3 * (self._first_deviations + np.abs(path.tilted.z))
        return model.absolute_A_z @ deviations + 1e-3 * np.abs(model.rows.b) + abs(model.A_x) @ abs(path.x)

    def minimize_model(self, path: ParameterPath, row_sizes: Array) -> Proposal:
        """The model's minimizer, with more and more uniform mass in the covariance until there is one."""
        status = Status.SOLVER_ERROR
        is_finite = self.program.compute_value(np.r_[path.tilted.z, path.x]) < np.inf
        for fraction in ENTROPY.uniform_fractions if is_finite else ():
            if fraction:
                path.inflate_covariance(fraction)
            try:
                max_residuals = self.driver.options.feasibility_tol * row_sizes
                return self.model.propose(path.tilted, path.covariance_factor, path.x, path.y, max_residuals)
            except SubproblemError as error:
                status = error.status
            finally:
                if time.monotonic() > self.driver.deadline:
                    raise DeadlineExceededError
        raise SubproblemError(status)

    def _diagnose_failure(self, error: SubproblemError) -> Status:
        """The status when the model has no minimum, even where z may be any affine combination of kernel values."""
        if error.status is Status.INFEASIBLE and self._can_certify and not self._is_nearly_solved():
            return Status.INFEASIBLE
        if error.status is Status.UNBOUNDED and self.program.has_objective:
            return Status.INFEASIBLE if self._are_constraints_infeasible() else Status.UNBOUNDED
        return Status.STALLED

    def evaluate_proposal(
        self, path: ParameterPath, proposal: Proposal, accuracy: QuadratureAccuracy, row_sizes: Array
    ) -> Estimate:
        model = self.model
        tilted = path.tilted
        cones = model.rows.cones
        v = np.r_[tilted.z, proposal.x]
        slack = model.compute_slack(tilted, proposal.x)
        residual = np.abs(model.A_z @ proposal.shift)
        residual[: cones.linear] = np.maximum(-slack[: cones.linear], 0)
        residual[: cones.zero] = np.abs(slack[: cones.zero])
        has_integrals = np.diff(model.A_z.indptr) > 0  # the conic solver answers for the rows in x alone
        violation = np.max(residual / np.where((row_sizes > 0) & has_integrals, row_sizes, np.inf), initial=0.0)
        violation += tilted.single_error
        error_bound = self.weight * (
            accuracy.error + accuracy.rounding_error**2 + 0.1 * tilted.rounding_error + tilted.single_error
        )
        bound = path.dual_offset - self.weight * tilted.log_partition - error_bound
        scale = self.weight * max(abs(tilted.kl), 1.0) + (
            self.program.compute_size(v) if self.program.has_objective else 0.0
        )
        value = self.weight * tilted.kl + self.program.compute_value(v)
        # The equalities are weighted together, since the residuals of nearly collinear moments move together.
        penalty = abs(proposal.y @ (slack * model.is_integral_equality)) + np.abs(proposal.y) @ (
            residual * ~model.is_integral_equality
        )
        return Estimate(tilted, proposal.x, proposal.y, value, bound, scale, violation, penalty, self.weight)

    def _update_incumbent(self, estimate: Estimate) -> RoundSummary:
        self._bound = estimate.bound
        if self._incumbent is None or not self._incumbent.error < min(estimate.error, 1e-3):
            self._incumbent = estimate
        value = self._incumbent.value if self._incumbent.is_feasible(self.driver.options) else np.inf
        return RoundSummary(value, self._bound, len(estimate.tilted.p))

    def check_convergence(
        self, state: EntropyState, estimate: Estimate, distance: float, accuracy: QuadratureAccuracy
    ) -> tuple[EntropyState, Status]:
        """A round makes progress if the error falls, or if the bound rises while the steps are still long."""
        tol = self.driver.options.tol
        has_bound_risen = (
            estimate.bound > state.max_bound + ENTROPY.min_bound_increase * tol * estimate.scale
            or estimate.bound == -np.inf
        )
        detector = state.detector.update(estimate.error, ENTROPY.progress_ratio, has_bound_risen and distance > 1e-4)
        is_resolved = self.get_required_accuracy(state) == self._min_accuracy
        is_stationary = is_resolved and distance**2 <= max(self.target_error, 1e-3 * accuracy.error**2)
        is_at_best_accuracy = detector.stall_count > 0 or accuracy.error > self.target_error
        state = EntropyState(state.path, detector, max(state.max_bound, estimate.bound), distance)
        if is_stationary and (
            estimate.error <= self.target_error or (detector.reference_error <= tol and is_at_best_accuracy)
        ):
            return state, Status.OPTIMAL
        max_stalls = 2 if is_stationary and accuracy.error > tol else ENTROPY.max_stalls
        return state, Status.STALLED if detector.stall_count >= max_stalls else Status.RUNNING

    def _check_feasibility(self, path: ParameterPath, proposal: Proposal, accuracy: QuadratureAccuracy) -> Status:
        """`INFEASIBLE` if θ shows that no density meets the constraints, or `STALLED` if it has become an atom."""
        quadrature = self.quadrature
        tilted = path.tilted
        is_continuous = bool(len(quadrature.cells.axes))
        is_possible = quadrature.log_weights > -np.inf
        exponents = tilted.logits - quadrature.log_weights
        exponents = exponents if is_possible.all() else exponents[is_possible]
        margin = ENTROPY.max_unresolved_exponent if is_continuous else 1e-3
        max_exponent = tilted.compute_max_exponent(exponents) + (
            margin + 1e3 * (tilted.rounding_error + tilted.single_error) + 1e-9 * np.abs(exponents).max()
        )
        is_atom = False
        narrowness = 0.0
        if is_continuous and proposal.distance > 0.1:
            narrowness = (
                np.log(quadrature.cells.volume)
                + tilted.kl
                + tilted.p[is_possible] @ quadrature.log_reference[is_possible]
            )
            is_atom = narrowness > (
                ENTROPY.atom_narrowness if max(tilted.rounding_error, 10 * accuracy.rounding_error) < 1e-3 else 10
            )
        if self._can_certify:
            required_exponent = (path.dual_offset - self.program.constant) / self.weight
            # Interior moments leave the exponent's mean a half or more below its maximum, unless that is flat.
            self._is_on_boundary |= (
                required_exponent > exponents.max() - ENTROPY.boundary_distance
                and narrowness > ENTROPY.boundary_narrowness
                and accuracy.error < 1e-6
                and tilted.rounding_error < 0.1 * ENTROPY.boundary_distance
            )
            if is_atom or (required_exponent > max_exponent and accuracy.error < 0.1):
                return Status.INFEASIBLE
        elif (
            is_atom or tilted.theta @ (tilted.mean + proposal.shift) > max_exponent
        ) and self._are_constraints_infeasible():
            return Status.INFEASIBLE
        return Status.STALLED if is_atom else Status.RUNNING

    def _are_constraints_infeasible(self) -> bool:
        """Whether the constraints alone, solved from θ = 0, are infeasible. That is tried only once."""
        if self._has_checked_feasibility or self._can_certify or self.program.rows is None:
            return False
        self._has_checked_feasibility = True
        driver = self.driver.make_subproblem_driver(tol=1e-7)
        first = self.quadrature.make_density(np.zeros(self.program.integral_count))
        status = driver.run(
            EntropyNewton(self.program.without_objective(), 1.0, copy(self.quadrature), driver, first)
        ).status
        status.raise_if_aborted()
        return status is Status.INFEASIBLE

"""What the algorithms for measures share during one run: the incumbent, the best bound, and the gap test."""

from dataclasses import replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.block import Atoms
from measurecvx.solver.derivative_cache import DerivativeCache
from measurecvx.solver.driver import Driver, RoundSummary
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.pricing.oracle import PricingResult, Scope, solve_pricing_problem
from measurecvx.solver.pricing.state import PricingState
from measurecvx.solver.program import Iterate, Program
from measurecvx.solver.scale.columns import has_finite_capacity, price_small_columns
from measurecvx.solver.scale.multipliers import Regularizer
from measurecvx.solver.scale.tolerance import estimate_local_size
from measurecvx.solver.settings import SMOOTH_ROWS, TERMINATION, TOLERANCES
from measurecvx.solver.status import Status


class Run:
    """One run of an algorithm on `program`. Only its own methods assign its attributes.

    Attributes:
        incumbent: The best feasible iterate so far.
        best_bound: The best dual bound so far.
        latest_iterate: The iterate of the last round, which need not be feasible.
        infeasibility_certificate: The iterate of least violation, and a bound that separates it from zero.
        reference_size: The size of the objective at the start.
        has_scale_floor: Whether the scale of the tolerance has its floor, as it does once progress has ended.
        stall_reason: Why progress ended, where that is known.
        has_conic_failed: Whether the last restricted master problem ended in an error of the conic solver.
    """

    def __init__(
        self, program: Program, driver: Driver, reference_size: float = 0.0, is_phase_one: bool = False
    ) -> None:
        self.program = program
        self.driver = driver
        self.options = driver.options
        self.rng = np.random.default_rng(self.options.seed)
        expects_proof = self.options.attempts_proof and self.options.time_limit is None and not is_phase_one
        self.pricing_states = [PricingState(self.rng, expects_proof) for _ in program.blocks]
        self.derivative_caches = [DerivativeCache() for _ in program.blocks]
        self.incumbent: Iterate | None = None
        self.best_bound: DualBound | None = None
        self.latest_iterate: Iterate | None = None
        self.infeasibility_certificate: tuple[Iterate, DualBound] | None = None
        self.reference_size = reference_size
        self.has_scale_floor = False
        self.stall_reason: str | None = None
        self.has_conic_failed = False
        self._is_constrained = program.rows is not None or is_phase_one
        self._min_scale = 0.0
        self._last_gap = np.inf
        self._local_size: tuple[Array | None, float] = (None, np.inf)
        self._regularizer = Regularizer(program)

    # The scale of the tolerance

    def get_scale(self, iterate: Iterate) -> float:
        """The size that `tol` is relative to at `iterate`."""
        if not self.program.has_objective:
            return 1.0
        return max(iterate.size, self._min_scale, self.compute_floor(iterate) if self.has_scale_floor else 0.0)

    def get_unit(self, iterate: Iterate) -> float:
        """A positive size of the objective at `iterate`, for scaling subproblems and for relative thresholds."""
        return max(iterate.size, min(self._last_gap, self.reference_size), 1e-30 * self.reference_size) or 1.0

    def compute_floor(self, iterate: Iterate) -> float:
        """The least scale, for an optimum that is zero to rounding. `reference_size` can only lower it."""
        if iterate.size >= TOLERANCES.scale_floor * self.reference_size:
            return TOLERANCES.scale_floor * min(self.reference_size, iterate.size)
        if self._local_size[0] is not iterate.v:
            self._local_size = (iterate.v, estimate_local_size(iterate))
        return TOLERANCES.scale_floor * min(self.reference_size, self._local_size[1])

    def set_reference_size(self, size: float) -> None:
        """Set `reference_size`, unless it is already known."""
        self.reference_size = self.reference_size or size

    def raise_min_scale(self, scale: float) -> None:
        """Make the scale at least `scale`, for an optimum that has been shown to be zero."""
        self._min_scale = max(self._min_scale, scale)

    def mark_stalled(self, reason: str | None = None) -> None:
        """Note that progress has ended, which gives the scale its floor."""
        self.has_scale_floor = True
        self.stall_reason = reason or self.stall_reason

    def remove_scale_floor(self) -> None:
        self.has_scale_floor = False

    # Feasibility, the gap and divergence

    def is_feasible(self, iterate: Iterate) -> bool:
        return iterate.violation <= self.options.feasibility_tol and iterate.value < np.inf

    def is_no_worse(self, new: Iterate, old: Iterate) -> bool:
        """Whether `new` is feasible, and as good as `old` up to rounding and the conic solver's error."""
        if not self.is_feasible(new):
            return False
        if not self.is_feasible(old):
            return True
        conic_error = 0.0
        if new.program.rows is not None:
            conic_error = 1e-2 * self.options.tol * self.get_unit(old) + old.compute_penalty()
        return new.value + new.compute_penalty() <= old.value + old.rounding_error + conic_error

    def compute_gap(self, iterate: Iterate, bound: DualBound) -> float:
        return abs(iterate.value - bound.compute_bound(iterate)) + iterate.compute_penalty(bound.duals)

    def closes_gap(self, iterate: Iterate, bound: DualBound, fraction: float = 1.0) -> bool:
        """Whether `iterate` is feasible, and within `fraction` of the tolerance of `bound`."""
        if not self.is_feasible(iterate):
            return False
        return self.compute_gap(iterate, bound) <= fraction * self.options.tol * self.get_scale(iterate)

    def is_gap_closed(self) -> bool:
        """Whether the incumbent and the best bound agree to the tolerance."""
        return bool(self.incumbent and self.best_bound and self.closes_gap(self.incumbent, self.best_bound))

    def get_remaining_gap(self) -> float:
        """The gap between the incumbent and the best bound."""
        return self.compute_gap(self.incumbent, self.best_bound) if self.incumbent and self.best_bound else np.inf

    def is_gap_at_rounding(self) -> bool:
        """Whether the remaining gap is explained by the rounding error of the objective."""
        if self.incumbent is None:
            return False
        return self.get_remaining_gap() < TOLERANCES.rounding_factor * self.incumbent.rounding_error

    def check_divergence(self, first: Iterate, iterate: Iterate) -> Status:
        """`UNBOUNDED` if a free mass has grown without limit from `first` to `iterate`, and otherwise `RUNNING`.

        A mass may also be huge because its kernels are tiny there, or because the objective approaches a limit.
        """
        factor = TERMINATION.divergence_factor
        is_unbounded = (
            iterate.mass > factor * first.mass
            and (iterate.absolute_v > factor * first.absolute_v)[first.absolute_v > 0].any()
            and iterate.value < first.value
            and iterate.size >= TOLERANCES.scale_floor * self.reference_size
            and self.is_feasible(iterate)
            and not has_finite_capacity(first, iterate)
        )
        if self.program.smooth_rows and iterate.value < first.value and self.is_feasible(iterate):
            # The trust region hides an unbounded model, so the variables diverge instead.
            variable_cost = abs(float(self.program.cost[self.program.integral_count :] @ iterate.x))
            is_unbounded = is_unbounded or variable_cost > SMOOTH_ROWS.divergence_factor * self.reference_size
        return Status.UNBOUNDED if is_unbounded else Status.RUNNING

    def check_time_limit(self) -> None:
        self.driver.check_time_limit(has_result=bool(self.incumbent and self.best_bound))

    # Pricing

    def price_iterate(self, iterate: Iterate, is_global: bool = False) -> DualBound:
        """Compute the dual bound at the multipliers of `iterate`, and keep it if it is the best."""
        return self.update_best_bound(iterate, self.compute_iterate_bound(iterate, is_global))

    def price_multipliers(self, iterate: Iterate, w: Array, offset: float, is_global: bool = False) -> DualBound:
        """Compute the dual bound `offset` − Σ mass · sup⟨w, F⟩, and keep it if it is the best."""
        return self.update_best_bound(iterate, self.compute_dual_bound(iterate, w, offset, is_global))

    def price_globally(self, iterate: Iterate, bound: DualBound) -> DualBound:
        """Repeat the pricing of `bound` globally, unless it was global."""
        if bound.is_global:
            return bound
        return self.price_multipliers(replace(iterate, duals=bound.duals), bound.w, bound.offset, is_global=True)

    def compute_iterate_bound(self, iterate: Iterate, is_global: bool) -> DualBound:
        """The dual bound at the multipliers of `iterate`, which are regularized on a graded domain."""
        w = iterate.w
        if any(block.is_graded for block in self.program.blocks):
            floor = self.compute_floor(iterate)
            size = iterate.size if iterate.size > self.options.tol * floor else floor
            iterate, change = self._regularizer.regularize(iterate, self.options.tol * size)
            w = iterate.w + change
        offset = iterate.compute_dual_offset(w) - iterate.estimate_error()
        return self.compute_dual_bound(iterate, w, offset, is_global)

    def compute_dual_bound(self, iterate: Iterate, w: Array, offset: float, is_global: bool) -> DualBound:
        """Solve each block's pricing problem for `w`, starting from the atoms of `iterate`."""
        blocks = self.program.blocks
        precision = TOLERANCES.pricing_fraction * self.options.tol * self.get_unit(iterate)
        results = tuple(
            self.price_block(index, atoms, w, precision / min(block.get_mass_bound(atoms), 1e300), is_global)
            for index, (block, atoms) in enumerate(zip(blocks, iterate.atoms))
        )
        scaled_pricing = {
            index: price_small_columns(iterate, index, w, self.rng)
            for index, block in enumerate(blocks)
            if block.family.has_free_mass and self._is_constrained and is_global
        }
        bound = DualBound(w, iterate.duals, offset, results, is_global, scaled_pricing)
        self._last_gap = self.compute_gap(iterate, bound)
        return bound

    def price_block(self, index: int, atoms: Atoms, w: Array, tolerance: float, is_global: bool) -> PricingResult:
        """Solve the pricing problem of block `index` for the program's multipliers `w`, and keep its new state."""
        block = self.program.blocks[index]
        block_w = w[self.program.block_slices[index]]
        scope = Scope.FINAL if is_global else Scope.LOCAL
        result = solve_pricing_problem(block, atoms, block_w, tolerance, self.pricing_states[index], scope)
        self.pricing_states[index] = result.state
        return result

    # The results so far

    def update_incumbent(self, iterate: Iterate) -> None:
        """Keep `iterate` if it is the best feasible one so far."""
        if self.is_feasible(iterate) and (self.incumbent is None or self.is_no_worse(iterate, self.incumbent)):
            self.incumbent = iterate

    def update_best_bound(self, iterate: Iterate, bound: DualBound) -> DualBound:
        """Keep `bound`, unless the best bound has other multipliers and is better at `iterate`. Return `bound`."""
        best = self.best_bound and self.best_bound.raise_to_atoms(iterate)
        is_better = best and best.w is not bound.w and best.compute_bound(iterate) > bound.compute_bound(iterate)
        self.best_bound = best if is_better else bound
        return bound

    def set_result(self, incumbent: Iterate | None, bound: DualBound | None) -> None:
        """Replace the incumbent and the best bound by a simplified or proved pair that supersedes them."""
        self.incumbent = incumbent
        self.best_bound = bound

    def record_iterate(self, iterate: Iterate) -> None:
        self.latest_iterate = iterate

    def record_infeasibility(self, iterate: Iterate, bound: DualBound) -> None:
        self.infeasibility_certificate = (iterate, bound)

    def record_conic_status(self, status: Status) -> None:
        self.has_conic_failed = status is Status.SOLVER_ERROR

    def summarize_round(self, iterate: Iterate) -> RoundSummary:
        """The history's entry for a round that ends at `iterate`."""
        self.record_iterate(iterate)
        value = self.incumbent.value if self.incumbent else np.inf
        bound = self.best_bound.compute_bound(self.incumbent or iterate) if self.best_bound else -np.inf
        return RoundSummary(value, bound, iterate.atom_count)

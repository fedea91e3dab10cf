"""Tuning parameters of column generation, by component. Pricing, proofs and scaling have their own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ToleranceSettings:
    feasibility_fraction: float = 0.1
    """The relative constraint violation that counts as none, as a fraction of `tol`."""
    min_feasibility_tol: float = 1e-10
    """A smaller `tol` does not tighten feasibility, since the conic solver cannot deliver that."""
    scale_floor: float = 1e-3
    """The least scale, as a fraction of the objective's size near the answer, when the optimum is zero to rounding."""
    pricing_fraction: float = 1e-2
    """The precision of pricing, as a fraction of the tolerance."""
    inaccurate_factor: float = 1000.0
    """A stalled solve is `optimal_inaccurate` if its gap is within this many tolerances."""
    rounding_factor: float = 100.0
    """A gap within this many rounding errors of the objective cannot be closed by any method."""


@dataclass(frozen=True)
class BlockSettings:
    min_mass_fraction: float = 1e-2
    """Twice a free mass that is nearly zero bounds nothing, so at least this fraction of its nominal size counts."""
    member_batch_entries: int = 2**16
    """Values of (member, point) pairs that are computed at once: 512 kB, which stays in the processor's cache."""
    coarse_grid_size: int = 512
    """The points of the grid that give the kernels' rough sizes, and their extrema on a line."""


@dataclass(frozen=True)
class NeighborSettings:
    max_brute_force_points: int = 64
    """Up to this many, comparing all pairs is quicker than building a tree."""
    max_tree_dimension: int = 12
    """In more, a k-d tree visits nearly every point, and a matrix product is quicker."""


@dataclass(frozen=True)
class ColumnGenerationSettings:
    max_rounds: int = 300
    """Most problems take fewer than 20, and the stall detector usually ends the others first."""
    gap_fraction: float = 0.5
    """The iteration aims at this fraction of the tolerance, so that recomputing the value cannot reopen the gap."""
    newton_steps: int = 4
    """Newton steps on the weights in a round, where no cheaper sliding step follows."""
    max_local_stalls: int = 2
    """After more rounds without progress than this, pricing is global."""
    raw_dual_period: int = 3
    """Every so many stalled rounds use the master's own multipliers, which converge slowly but reliably."""


@dataclass(frozen=True)
class TerminationSettings:
    max_stalls: int = 8
    """Consecutive rounds without progress that end the iteration."""
    progress_ratio: float = 0.8
    """A round makes progress if the gap falls to this fraction of its least value."""
    negligible_max_stalls: int = 2
    """As `max_stalls`, for a gap that only the floor of the scale can close, which is not worth more effort."""
    negligible_progress_ratio: float = 0.25
    """As `progress_ratio`, for such a gap."""
    slow_round_count: int = 30
    """The iteration also ends if the gap has not fallen to a third in this many rounds."""
    min_flat_dimension: int = 5
    """From this dimension, the usual cause of a likelihood's stall is a ridge along which atoms crawl."""
    easy_round_count: int = 3
    """With smooth terms, a problem that takes no more rounds than this needs no dual stabilization."""
    divergence_factor: float = 1e13
    """Growth of a free mass and of an integral, as the objective falls, that is taken to be unbounded."""
    large_multiplier_factor: float = 1e3
    """Constraint terms of the Lagrangian this many times the objective indicate that Slater's condition fails."""
    min_reduction_fraction: float = 1e-3
    """Of the tolerance. A round that lowers the merit by this much makes progress, whatever its gap."""


@dataclass(frozen=True)
class ColumnPoolSettings:
    smooth_capacity: int = 40
    """Inactive columns that are kept with smooth terms, where the restricted master problem is dense."""
    max_capacity: int = 300
    """The limit without smooth terms. More columns cost the conic solver time and accuracy."""
    coupling_capacity: int = 12
    """For each sample of a multi-marginal plan. Its columns are sparse, and it is so degenerate that it needs many."""
    columns_per_multiplier: int = 5
    """For each multiplier that the atoms leave undetermined: about two for each extremum of the certificate."""
    max_degenerate_capacity: int = 1000
    """The limit on those columns, at which one restricted master problem takes about a second."""
    min_new_columns: int = 32
    """A round may add this many columns, or twice the number of atoms if that is more."""


@dataclass(frozen=True)
class RestrictedMasterSettings:
    max_dense_masses: int = 16
    """With more fixed masses than this, the conic solver's sparsity beats dense least squares."""
    max_rescalings: int = 5
    """Solves of one linear restricted master problem, each scaled by the solution of the last."""
    steep_factor: float = 10.0
    """At a reduced cost of this many times the objective's size, the Newton model of a logarithm is far too curved."""
    seed_fractions: tuple[float, ...] = (1e-2, 1e-3, 1e-4, 1e-6)
    """The fractions of the mass that are tried on such a column before the Newton step."""
    nearly_feasible: float = 1e-5
    """A residual this small may be carried along when no step can remove it."""
    conic_error_fraction: float = 1e-3
    """The conic solver's error in a value, as a fraction of the tolerance."""
    converged_reduction: float = 1e-2
    """Newton steps on the weights end once one predicts this fraction of the first one's reduction."""
    max_conic_error_fraction: float = 0.1
    """Of the tolerance. A solve with a larger error is repeated with the conservative scaling."""


@dataclass(frozen=True)
class LineSearchSettings:
    max_trials: int = 12
    contraction: float = 0.4
    fraction_to_boundary: float = 0.97
    """Of a smooth term's domain, in one step, since Newton's method can at most double a small argument."""
    armijo_fraction: float = 0.1
    """The least fraction of its predicted reduction that a step must achieve."""
    correction_fraction: float = 0.6
    """A sliding step that achieves less than this fraction gets a second-order correction."""
    min_corrected_length: float = 0.1
    """Relative to the first trial. A shorter step has too little second-order error to correct."""
    min_extrapolation_ratio: float = 1.5
    """A longer sliding step is tried if one achieves this multiple of its predicted reduction. Infinity disables it."""
    max_extrapolation: float = 4.0
    """Its greatest length, as a multiple of the Newton step."""
    max_lagrangian_violation: float = 1e-2
    """Up to this violation a full sliding step is judged by the Lagrangian, which avoids the Maratos effect."""
    min_extrapolated_reduction: float = 100
    """In rounding errors. The ratio of a smaller reduction to its prediction is noise."""


@dataclass(frozen=True)
class SlidingSettings:
    max_interior_step: float = 0.7
    """In trust radii, and relative in the weights. After a shorter step, the next one seldom reaches a bound."""
    max_steps: int = 10
    """Newton steps in a round."""
    aggressive_merge_distance: float = 0.6
    """In kernel widths. Atoms this near are first tried as duplicates."""
    conservative_merge_distance: float = 0.05
    """The same, if the first merge made the iterate worse."""
    slow_merge_distance: float = 0.25
    """The same, when the steps contract slowly, as they do when two atoms converge to one point."""
    min_step_cost: float = 0.25
    """A step in which most atoms are frozen counts as the fraction that move, but as at least this."""
    max_loss: float = 1e-4
    """With no smooth term, infeasible steps end once the value rises and is this fraction worse than before sliding."""
    restoration_dampings: tuple[float, ...] = (1e-4, 1e-2)
    """Along a degenerate optimum the atoms drift and leave a residual. Further steps with this damping remove it."""
    max_omitted_step: float = 1e-7
    """Sliding ends if the next step would be below this and `tol`, at the quadratic rate of the last two."""
    converged_step: float = 1e-4
    """A step this small, relative to the trust radius or the weight, leaves an error of about its square."""
    merge_tolerance_fraction: float = 1e-2
    """Of the tolerance: a shallower minimum of the certificate between two atoms does not keep them apart."""
    max_carried_violation: float = 1e-2
    """A larger violation is beyond the range in which the multipliers price it."""
    slow_contraction: float = 0.3
    """A step above this fraction of the last is not converging quadratically."""
    stalled_contraction: float = 0.7
    """With no smooth term, a move above this fraction of the last shrinks the trust radius."""
    linear_merge_distance: float = 0.3
    """In kernel widths. With no smooth term, atoms this near are merged after each step."""
    max_total_change: float = 3
    """Times the linear change of one step: what all the remaining steps could still gain."""


@dataclass(frozen=True)
class SupportReductionSettings:
    merge_passes: int = 8
    """Each pass can halve a cluster."""
    member_batch_size: int = 32
    """Members that are reduced together, so that the work grows linearly with their number."""
    max_basis_entries: int = 200_000
    """A larger set of columns is in general position, and costly to factor."""
    min_gram_eigenvalue: float = 1e-10
    """Unit columns whose Gram matrix has no smaller eigenvalue count as independent."""
    small_weight: float = 1e-4
    """An atom with less than this fraction of its mass is tried for removal."""
    max_loss_fraction: float = 1e-2
    """A smaller support that loses more than this fraction of the tolerance is rejected without pricing."""
    max_trials: int = 12
    """Each trial costs a sliding solve and global pricing."""
    harmless_fraction: float = 1e-3
    """What pruning without a bound may cost, as a fraction of the tolerance."""
    max_aborted_entries: int = 10**6
    """Kernel values that can still be reduced to a basis after the time limit."""
    merge_distances: tuple[float, ...] = (1.0, 0.01)
    """In kernel widths. Each is tried in turn, so that a harmful merge does not prevent the harmless ones."""
    max_row_fraction: float = 0.01
    """An atom that carries this fraction of a likelihood's row is not tried for removal."""
    stalled_gap_growth: float = 1.5
    """The factor by which simplifying a stalled result may widen its gap."""


@dataclass(frozen=True)
class InitializationSettings:
    coverage: float = 0.15
    """Each row of a likelihood starts with an atom at which it has this fraction of its maximum."""
    fine_mesh_size: int = 56
    """Points of a likelihood's mesh on a line, if its cover has under half as many. Zero disables the mesh."""
    max_fine_mesh_entries: int = 2**22
    """Its points times the rows. Long columns cost more than the Python overhead of the steps that a mesh saves."""
    em_steps: int = 8
    """They bring a likelihood's weights near enough for Newton's method, at a tenth of the cost of its steps."""
    max_cover_size: int = 3000
    """Beyond this many atoms, rows are covered only enough to keep the objective finite."""
    max_extreme_rows: int = 300
    """Up to this many rows of other kernels, each contributes its argmax and argmin."""
    max_simple_extreme_rows: int = 100
    """The same with no constraint to meet, where the first columns from the grid replace them at less cost."""
    max_seed_points: int = 1200
    """The kernels' seed points join the start if there are at most this many."""
    max_core_distance: float = 100.0
    """In radii of a graded domain's core. Points further out are left to pricing."""
    outer_points: int = 16
    """For each dimension, between the core and that distance."""
    mesh_multiples: tuple[int, ...] = (1, 4, 16)
    """Multiples of the usual number of points to try before the objective is taken to be infinite."""
    max_relative_gradient: float = 1e12
    """A warm start with a larger gradient explains some row so badly that Newton's method would converge slowly."""
    max_elasticity: float = 2.5
    """A violated smooth constraint that grows faster than this power at the start is worth a search for another."""


@dataclass(frozen=True)
class SmoothRowSettings:
    negligible_violation: float = 1e-7
    """Relative to a row's size: a step that violates the quadratic models by less needs no second-order cones."""
    max_violation: float = 1e-3
    """The same once the multipliers are stable, when Newton's method removes the violation at a quadratic rate."""
    max_weight_change: float = 0.5
    """The multipliers are stable if the Lagrangian's curvature along the step changes by less than this fraction."""
    max_trial_violation: float = 0.1
    """Relative to a row's size: a trial point that violates a constraint by more has left the model's range."""
    max_growth: float = 100.0
    """The trust region of a variable or a free mass, as a multiple of its size."""
    divergence_factor: float = 1e30
    """An objective that has fallen by this multiple of its initial size is unbounded."""


@dataclass(frozen=True)
class PhaseOneSettings:
    min_infeasibility: float = 1e-16
    """A squared relative violation that rounding cannot explain."""
    max_feasible_violation: float = 1e-18
    """A squared relative violation that the conic solver can absorb."""
    max_tol: float = 1e-7
    """A looser `tol` would leave a violation that it cannot."""


TOLERANCES = ToleranceSettings()
BLOCK = BlockSettings()
NEIGHBORS = NeighborSettings()
COLUMN_GENERATION = ColumnGenerationSettings()
TERMINATION = TerminationSettings()
COLUMN_POOL = ColumnPoolSettings()
RESTRICTED_MASTER = RestrictedMasterSettings()
LINE_SEARCH = LineSearchSettings()
SLIDING = SlidingSettings()
SUPPORT_REDUCTION = SupportReductionSettings()
INITIALIZATION = InitializationSettings()
SMOOTH_ROWS = SmoothRowSettings()
PHASE_ONE = PhaseOneSettings()

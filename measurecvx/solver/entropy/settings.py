"""Tuning parameters of the solver for densities."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EntropySettings:
    progress_ratio: float = 0.8
    """A round makes progress if the error falls to this fraction, which Newton's method far exceeds near a solution,"""
    min_bound_increase: float = 0.01
    """or if the bound rises by this fraction of the tolerance."""
    quadrature_fraction: float = 1e-3
    """Of the squared Newton step: the quadrature's error, which then does not slow the convergence."""
    nearly_solved_error: float = 1e-4
    """After a relative error this small, a failure is put down to rounding, and not to infeasibility."""
    max_rounds: int = 500
    max_stalls: int = 6
    """Consecutive rounds without progress."""
    gap_fraction: float = 0.02
    """The fraction of the tolerance at which to stop, since the density is only as accurate as the gap."""
    costly_gap_fraction: float = 0.1
    """The same, where rounds are expensive and converge only linearly."""
    uniform_fractions: tuple[float, ...] = (0.0, 1e-20, 1e-12, 1e-6, 1.0)
    """Of mass that is spread evenly in the covariance, where the density has lost a direction that is needed."""
    max_unresolved_exponent: float = 20.0
    """How far a resolved exponent could exceed its values at the nodes."""
    boundary_distance: float = 1e-3
    """A stall this near the exponent's maximum, within exp(−`boundary_narrowness`) of the domain, is on atoms."""
    boundary_narrowness: float = 14.0
    atom_narrowness: float = 70.0
    """A density that is confined to exp(−this) of the domain is taken to be an atom."""


@dataclass(frozen=True)
class CellSettings:
    orders: tuple[int, ...] = (1, 16, 16, 12)
    """Nodes along each axis of a cell, by the number of axes."""
    bounded_orders: tuple[int, ...] = (1, 16, 8, 6)
    """The same for a bounded density. Its level set cuts many small cells, where a high order gains nothing."""
    inset: float = 2.0**-36
    """End nodes lie this fraction of the width inside, so that a jump on a face counts for neither side, and log x is
    never evaluated at zero. Unlike Gauss's, they detect a jump near the face."""
    plane_tolerance: float = 1e-9
    """Breakpoints that differ by less than this fraction of the width lie in one plane."""
    min_width: float = 1e-150
    """As a fraction of the domain, so that volumes do not underflow."""
    slab_growth: float = 8.0
    """Each slab that extends a window is this many times as wide as the last."""


@dataclass(frozen=True)
class QuadratureSettings:
    initial_node_counts: tuple[int, ...] = (1, 2**14, 2**15, 2**16)
    """By the number of axes. On an interval, these resolve a feature of width 1e-4."""
    initial_entry_count: int = 2**20
    """A kernel with many rows starts from fewer nodes."""
    max_node_count: int = 2**20
    max_entry_count: int = 2**24
    """Refinement stops at about a second of work for each round."""
    unbatched_divisor: int = 8
    """A kernel that is called point by point gets this many times fewer nodes."""
    split_fraction: float = 0.03
    """Cells whose error is at least this fraction of the largest are split together."""
    min_bounded_cell_mass: float = 1e-4
    """After a solve, lighter cells of a bounded density are not split, since its level set would take every node."""
    verified_node_count: int = 4
    """Nodes, spread through the solved density, at which batched kernels are compared with their definitions."""
    nonsmooth_decay: float = 0.1
    """Coefficients that fall by less than this over half the degrees suggest a jump or a kink."""


@dataclass(frozen=True)
class CovarianceSettings:
    block_entry_count: int = 2**19
    """A block of this many kernel values stays in the processor's cache."""
    max_small_entry_count: int = 2**22
    """A table of at most this many kernel values is always centred."""
    scan_byte_count: int = 2**20
    """A step reads a large table in blocks of this size, each of which it uses twice."""
    samples_per_row: tuple[int, ...] = (64, 128, 256, 256, 256)
    """Nodes for each kernel row in successive sampled covariances, after which they are exact. Each has an error of
    about 2 / √this. The first step is long, and so is inaccurate whatever the covariance."""
    max_narrow_row_count: int = 24
    """A table of so few kernel rows is stored by columns, since NumPy and BLAS are slow on short rows."""
    min_single_precision_eigenvalue: float = 1e-4
    """If the correlation matrix has no smaller eigenvalue, single precision gives each to about a hundredth."""
    max_distance: float = 2.0
    """After a step of more standard deviations than this, an expensive covariance is computed again, not updated."""
    max_sampled_distance: float = 0.5
    """The same for a covariance that is sampled in single precision, and so costs about one step."""
    min_resolved_eigenvalue: float = 1e-8
    """An eigenvalue of the correlation matrix below this is computed again, without the larger ones."""
    min_deviation: float = 1e-12
    """A combination of standardized kernels that varies less than this is constant."""
    max_exact_operations: float = 3e8
    """A covariance matrix that costs more is sampled and then updated by BFGS."""


@dataclass(frozen=True)
class StepSettings:
    trust_divergence: float = 4.0
    """The divergence that one step may cover, unless the model predicts it."""
    max_refinement_change: float = 1.0
    """An increase of the log-partition function, when the nodes are refined, at which the last step is undone."""
    max_dense_entry_count: int = 10_000
    """With more dense entries than this, a blocked factorization is faster."""
    min_relative_step: float = 1e-5
    """The smallest scale of a step in x, as a fraction of x."""
    max_single_error_fraction: float = 0.1
    """Steps use single precision while the bound on their total error is below this fraction of the step's length."""
    max_lu_condition: float = 1e7
    """A square system of equalities with a smaller condition number has full rank, and needs no pivoted QR."""
    max_newton_steps: int = 50
    """Of Newton's method on the other smooth terms."""
    rank_tolerances: tuple[float, ...] = (3e-9, 1e-11)
    """An equality that adds less than this fraction of its norm to the others is dependent on them. The first value
    that leaves every row satisfied is used, since satisfying a nearly dependent row takes huge multipliers."""


ENTROPY = EntropySettings()
CELLS = CellSettings()
QUADRATURE = QuadratureSettings()
COVARIANCE = CovarianceSettings()
STEP = StepSettings()

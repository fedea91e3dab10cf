"""Tuning parameters of checking and evaluating kernels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VerificationSettings:
    test_point_count: int = 3
    """Generic points at which every function is called, and may raise, when its kernel is made."""
    grid_size: int = 33
    """Points among which the extremes of the rows and of the switching functions are chosen."""
    operation_budget: int = 2**20
    """Operations for the calls of the definition, which keeps the check near a millisecond for a small kernel."""
    step_cost: int = 1000
    """The operations that Python's overhead for one step of a one-point call is worth."""
    min_point_count: int = 8
    max_point_count: int = 48
    relative_tolerance: float = 1e-10
    """Sums may be taken in another order. A larger difference must be explained by the graph's rounding error."""
    absolute_tolerance: float = 1e-13
    """Where terms cancel, values need agree only to this fraction of the row's size at the test points."""
    noise_tolerance: float = 1e-10
    """Relative noise in a black box above which finite differences, and so the bound, cannot be trusted."""
    noise_difference_order: int = 6
    """The order of the difference that cancels a smooth function's variation and leaves its noise."""
    error_multiple: float = 16.0
    """Two evaluations of one formula differ by at most this many times its first-order rounding error."""
    max_compared_row_count: int = 1024
    """The extremes of about this many rows are compared. More would lie at the same points of the grid."""
    max_scanned_piece_count: int = 4096
    """A scan has a point in every piece, so a domain of more pieces is checked on a mesh."""


@dataclass(frozen=True)
class SingularitySettings:
    near_zero_fraction: float = 1e-4
    """A factor of a denominator is near zero below this fraction of its terms, which leaves twelve digits."""
    first_step: float = 0.25
    """The longest step of an extrapolation, in the domain's chart."""
    step_count: int = 26
    """Each step is half the last. A shorter one than these would be lost to cancellation itself."""
    extrapolation_order: int = 6
    """Steps in one Richardson extrapolation, which then gives about twelve digits of an analytic function."""
    limit_tolerance: float = 1e-7
    """The relative error up to which a limit counts as found."""
    max_relative_error: float = 1e-11
    """Near a singularity, a value whose relative rounding error is larger is replaced by an extrapolation."""


@dataclass(frozen=True)
class KernelCostSettings:
    max_steps_times_squared_dim: int = 10_000
    """A Hessian's graph has a multiple of this many steps, and a longer one costs more to build than it saves."""
    min_costly_size: int = 20_000
    max_derivative_cost_ratio: float = 4.0
    """Finite differences replace a Hessian's graph of `min_costly_size` entries that costs this many stencils."""
    min_row_graph_operation_count: int = 2**17
    """The graph of one row is built once whole columns would cost this many operations in one call."""
    max_cheap_step_count: int = 500
    """A graph of more steps than this, such as a hand-written ODE solver's, is costly even in a batch."""
    scalar_step_cost: float = 0.03
    array_step_cost: float = 0.6
    """The cost of a step on one point's numbers, and on its arrays, relative to the overhead of a step on a batch."""
    call_operation_count: int = 10**5
    """A call from Python costs at least as much as this many operations in a batch."""
    max_corner_axes: int = 4
    """With more cut coordinates, a region has too many corners to list, and only its faces get seed points."""


@dataclass(frozen=True)
class LossSettings:
    domain_tolerance: float = 1e-9
    """A conic solver's answer may lie this far outside a function's domain."""
    relative_tolerance: float = 1e-11
    """NumPy's value and cvxpy's must agree to this fraction of the loss's size."""
    max_check_point_count: int = 6
    """Each check of a point builds a cvxpy expression, which takes about a millisecond."""


@dataclass(frozen=True)
class ModelGradientSettings:
    test_point_count: int = 4
    """Points at which the steps of finite differences are chosen. A few, since the response may vanish at one."""
    tie_tolerance: float = 1e-6
    """A test of the parameters alone this close to a tie may select a limiting formula, which hides their effect."""


VERIFICATION = VerificationSettings()
SINGULARITIES = SingularitySettings()
KERNEL_COSTS = KernelCostSettings()
LOSSES = LossSettings()
MODEL_GRADIENT = ModelGradientSettings()

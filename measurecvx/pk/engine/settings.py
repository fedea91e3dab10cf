"""The tuning parameters of the compiled code. They are named tuples, because Numba reads no dataclass."""

from typing import NamedTuple


class PropagationSettings(NamedTuple):
    max_amplification: float = 1e3
    """A closed form that magnifies rounding errors more than this is replaced by the matrix exponential."""


class IntegrationSettings(NamedTuple):
    peak_fraction: float = 1e-4
    """Below this fraction of its peak, a compartment's error is absolute, so that an empty depot costs no steps."""
    largest_peak_fraction: float = 1e-8
    """The same for the largest peak of all. A compartment that starts at zero has no relative accuracy at first."""
    third_order_floor: float = 0.01
    """The relative error is at least this times the square of the third-order one. The usual estimate vanishes where
    the fifth-order error changes sign, and then accepts steps with errors of up to 1e6 tolerances."""
    first_step: float = 0.3
    """The first step after an event, as a fraction of the time in which the state could change by its peak."""
    safety_factor: float = 0.8
    """Lower than usual, because a rejected step in one lane delays all lanes."""
    min_step_factor: float = 0.1
    max_step_factor: float = 8.0
    min_step_multiple: float = 8.0
    """The shortest step, as a multiple of the resolution of the time."""
    min_explicit_step_count: int = 40
    """The explicit method resolves the transient after a dose in about this many steps."""
    max_remaining_step_count: float = 150.0
    """A lane that would need more explicit steps is stiff. The implicit method costs about as much for an interval."""
    max_step_count: int = 100_000
    """Between two events. It ends an integration that chatters at a discontinuity."""
    divergence_threshold: float = 1e50
    """An integration that fails at a larger state has diverged, and its predictions are infinite."""


class SeriesSettings(NamedTuple):
    max_exponent: float = 200.0
    """The fastest rate times the interval. Beyond it collocation costs about as much. At 709 the sums overflow."""
    max_term_count: int = 500
    """More than `max_exponent` needs, unless the rates do not bound the eigenvalues."""
    max_step_count: int = 4
    """Coefficients that need more polynomial pieces change severalfold, and collocation is cheaper."""
    min_refinement: float = 1.2
    """The least factor on the number of pieces after a failure."""
    error_fraction: float = 0.05
    """Of an entry's last Chebyshev coefficient. The next is at most this fraction of it, where the series is used."""
    decay_ratio: float = 0.01
    """The weight of the Chebyshev coefficient before the last, which is about their ratio."""
    truncation_fraction: float = 0.05
    """Of the allowed error, for the last two terms. The later ones add up to a few times as much."""
    rounding_multiple: float = 10.0
    """The rounding error of a sum, in ulps of the sum of its terms' magnitudes."""
    terms_per_evaluation: int = 2
    """The terms that cost as much as an evaluation of the derivatives."""


class CollocationSettings(NamedTuple):
    stage_count: int = 9
    """A step's cost grows as its cube. With fewer, coefficients that change severalfold need many more steps."""
    first_step_count: int = 9
    """This many steps damp a transient of any rate to the error that the default tolerance allows."""
    min_refinement: float = 1.4
    """The least factor on the number of steps after a failure, which delays all lanes."""
    max_refinement: float = 4.0
    """Far from convergence, the error says little about the number of steps that is needed."""
    max_step_count: int = 200
    """A lane that needs a finer mesh has a singularity or oscillates, and gets adaptive steps."""
    max_growth: float = 10.0
    """A step's bound on the exponent of any mode. The method would damp a far larger one, and agree on zero."""
    max_block_size: int = 12
    """More compartments that all exchange make the elimination too long to plan, so they get adaptive steps."""
    rounding_multiple: float = 300.0
    """A smaller error, in ulps times the cancellation in a pivot, is rounding. A pivot is about 80 for a slow rate."""
    evaluations_per_step: int = 80
    """The cost of a step, in evaluations of the derivatives."""


class SteadyStateSettings(NamedTuple):
    plain_iteration_count: int = 2
    """Dosing intervals that are simulated before Newton's method, to start it in the right regime."""
    max_iteration_count: int = 50
    tolerance: float = 1e-7
    """On Newton's step, relative to the state. The error after that step is much smaller."""
    difference_step: float = 1e-5
    """Relative. It is the square root of the integrator's error."""
    max_accumulation: float = 1e6
    """A nonlinear system whose state exceeds that of one interval by this factor is taken to have no steady state."""
    min_pivot: float = 1e-12
    """A system that loses a smaller fraction of its contents in one interval has no steady state."""
    max_overlap_count: float = 1e6
    """A steady state with more overlapping doses than this is treated as undefined."""


PROPAGATION = PropagationSettings()
INTEGRATION = IntegrationSettings()
SERIES = SeriesSettings()
COLLOCATION = CollocationSettings()
STEADY_STATE = SteadyStateSettings()

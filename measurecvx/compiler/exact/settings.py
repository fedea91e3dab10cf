"""Tuning parameters of exact cone programs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExactSettings:
    max_piece_count: int = 512
    """A sum of n maxima has 2ⁿ pieces. Beyond this many, the cutting planes are faster."""
    max_term_count: int = 5_000_000
    """Of one array of polynomials, or of its expansion about the samples: about half a gigabyte of temporaries."""
    max_factorization_cost: float = 3e10
    """The sum over semidefinite cones of their row count cubed. An interior-point step then takes a few seconds."""
    max_scaling_sweeps: int = 50
    """Alternating row and column updates in the estimate of the variables' units. Ten usually suffice."""
    loose_weight: float = 1e-2
    """The total weight there of the upper, or lower, limits that seem loose, such as x <= 1e9. Others have one each."""
    clarabel_settings: tuple[dict[str, float], ...] = (
        {"static_regularization_constant": 1e-8},
        {},
        {"static_regularization_constant": 1e-8, "max_step_fraction": 0.9},
    )
    """For a first solve and for each refinement. Clarabel stalls near 1e-8 on some degenerate second-order cones, and
    which ones depends on these."""
    cutoffs: tuple[float, ...] = (1e-6, 1e-9, 0.0)
    """Relative masses and displacements below each of these in turn are taken to be the conic solver's error."""
    min_variance: float = 1e-13
    """A smaller variance within a cell, relative to the measure's, is rounding error."""
    boundary_step_range: tuple[float, float] = (1e-6, 1e6)
    """The distance to the boundary along a principal axis is searched for between these multiples of the axis."""
    boundary_step_tolerance: float = 1e-12
    """The relative accuracy of that distance."""
    max_section_entry_count: int = 1024
    """Each round of that search tests points with this many coordinates in all, which costs little more than one."""
    min_row_size: float = 1e-6
    """A violation is relative to a row's variation, or to this fraction of its constant, for the rounding error."""
    min_variable_size: float = 1e-2
    """A residual is charged at no less than this fraction of a variable's estimated unit, even if it is zero."""
    worst_case_factor: float = 10.0
    """Each measure must be a worst case to within this many tolerances of its own value."""
    max_check_count: int = 3
    """Atoms at which the user's functions are compared with their graphs. A loss takes half a millisecond."""
    check_tolerance: float = 1e-10
    """The difference that this comparison allows, relative to the size of the polynomial's terms."""
    recovery_fraction: float = 0.3
    """The fraction of the tolerance that simplifying a worst-case measure may use."""
    max_refinable_error: float = 1e-3
    """A relative error below this may be the conic solver's. A larger one shows that the relaxation is not tight."""


EXACT = ExactSettings()


class NoExactFormError(Exception):
    """The problem has no exact cone program, or one that is too large. The message is the cause."""

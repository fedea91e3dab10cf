"""Tuning parameters of the cutting-plane method."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CuttingPlaneSettings:
    max_rounds: int = 300
    max_stalls: int = 12
    """Consecutive rounds in which the gap does not fall to `progress_ratio` of its value."""
    progress_ratio: float = 0.8
    gap_fraction: float = 0.3
    """The fraction of the tolerance to aim at. The rest is for simplifying the measures."""
    max_saddle_searches: int = 3
    """Rounds with a closed gap in which to look for a saddle point, before the nearest will do."""
    max_overestimate: float = 10.0
    """Of the objective's size by a pricing bound, relative to the master's own values."""
    box_growth: float = 100.0
    """Of the box that holds the decisions while the master is unbounded."""
    max_box_radius: float = 1e7
    """In multiples of the decisions' nominal sizes. Beyond this, the problem is taken to be unbounded too."""
    max_rough_tolerance: float = 1e-2
    """While the gap is open, the subproblems need only its accuracy, but never a coarser one than this."""
    max_saddle_gap: float = 1e4
    """In tolerances. A larger miss of the saddle point counts as this, so the status stays `optimal_inaccurate`."""
    saddle_tolerances: float = 10.0
    """The tolerances within which a measure must be a worst case, and the decisions the best response to it."""


@dataclass(frozen=True)
class PessimizationSettings:
    precision_fraction: float = 3e-3
    """The precision of pricing, as a fraction of the tolerance or of the present gap."""
    initial_radius: float = 0.02
    """Points this far around a feasible measure's atoms, in a domain of unit size, give the pool an interior."""
    warm_start_radius: float = 0.002
    """The same around the atoms of the last solve."""
    verified_atom_count: int = 24
    """Atoms at which the loss is built in cvxpy for verification, at a millisecond each."""
    rounding_error: float = 1e-11
    """In rows that are scaled to about one."""
    min_weight: float = 1e-8
    """A smaller fraction of a mass is the conic solver's rounding error."""


@dataclass(frozen=True)
class CutSettings:
    bracket_fraction: float = 1 / 8
    """A cluster's centre of mass is nearer the true atom than the maximum beside it is. So points at this fraction of
    the way to the maximum, and as far the other way, usually bracket the atom. Maxima alone would only bisect."""
    cell_count: int = 32
    """Along each axis. Only the best maximum of each cell is added, so that one flat ridge does not fill the pool."""
    grid_cell_count: int = 8
    """The same for grid points, of which four are added for each integral."""
    max_domain_cuts: int = 16
    """Points at which the loss is infinite, to add in one round."""
    capacity: tuple[int, int, int] = (100, 20, 4)
    """Points to keep: in all, for each integral and for each atom. More cost the conic solver accuracy."""
    reduced_capacity: tuple[int, int, int] = (20, 4, 4)
    """The same once a master has missed its accuracy. Clarabel stalls on many nearly equal exponential cones."""


@dataclass(frozen=True)
class MasterSettings:
    tolerance_fraction: float = 0.03
    """The fraction of the tolerance that the master itself may use."""
    final_error_fraction: float = 0.1
    """Of the tolerance: the error above which another configuration is tried,"""
    rough_error_fraction: float = 1e-3
    """or this fraction of the gap, while that is open."""
    max_attempts: int = 2
    """For a solution that is only a little inaccurate. The other configurations are tried in the next round."""
    max_scaled_error: float = 1e-5
    """A larger relative error suggests that the rows were scaled badly."""
    configurations: tuple[tuple[bool, float | None], ...] = ((False, None), (True, None), (True, 1e-8), (False, 1e-8))
    """Whether to centre the decisions, which lose digits far from zero, and Clarabel's static regularization. Many
    nearly equal second-order cones need more of that than our default, and linear rows less."""


@dataclass(frozen=True)
class SaddlePointSettings:
    reductions: tuple[tuple[float, float], ...] = ((1e-4, np.inf), (1e-5, 0.03), (1e-7, 0.003), (0.0, 0.0))
    """From aggressive to conservative: the least weight fraction to keep, and the merge distance in kernel widths."""
    restoration_penalties: tuple[float, ...] = (1e4, 1e6, 1e8, 1e8)
    """On each step back to the constraints. The first lets the loss return a measure to an inequality that merging has
    left, but hardly move it along a flat optimum."""
    cluster_radius: float = 0.1
    """In stencil spacings. A cluster this small merges at no visible cost."""
    max_coincidence_distance: float = 2e-4
    """How far apart two pricings may leave the same maximum, in a domain of unit size."""
    max_rebalanced_gap: float = 1e4
    """In tolerances. A measure that falls further short cannot be corrected within a cluster."""


CUTTING_PLANES = CuttingPlaneSettings()
PESSIMIZATION = PessimizationSettings()
CUTS = CutSettings()
MASTER = MasterSettings()
SADDLE_POINT = SaddlePointSettings()

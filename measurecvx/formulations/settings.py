"""Tuning parameters that several formulations use, or that have no algorithm of their own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FormulationSettings:
    plan_tolerance: float = 1e-6
    """Of a transport plan's cost: ten times the default `tol`, since the cost may be a small part of the objective."""
    near_maximum_fraction: float = 1e-5
    """Of the objective's scale. A local maximum this near the threshold touches it, to a solve's accuracy."""
    distinct_column_tolerance: float = 1e-5
    """Two columns count as equal if each row agrees to this fraction of its size,"""
    min_row_scale: float = 1e-3
    """which is at least this fraction of the row's mean magnitude on the grid, for a row that vanishes at the atoms."""
    max_supremum_restarts: int = 2
    """Each follows a maximum that only the last pricing found, and a nonsmooth kernel may have any number of those."""


FORMULATION = FormulationSettings()

"""Tuning parameters of the expressions, by component."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SupremumSettings:
    relative_precision: float = 1e-13
    """Of a search for a value, relative to the spread of ⟨w, F⟩ over the domain: a few hundred rounding errors."""
    kept_maximizer_count: int = 8
    """The best local maximizers of a search, from which a proof starts."""
    strategy_feature_count: int = 32
    """Two strategies that agree against about this many points are taken to be equivalent."""


@dataclass(frozen=True)
class WorstCaseSettings:
    test_point_counts: tuple[int, int] = (3, 257)
    """A loss is built at about this many points, or at the second if its code names leaves that did not appear."""
    sign_point_count: int = 17
    """A loss counts as nonnegative, for cvxpy's rules, if it is at about this many points."""


SUPREMUM = SupremumSettings()
WORST_CASE = WorstCaseSettings()

"""Tuning parameters of the compiler, by component."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReductionSettings:
    max_curved_variables: int = 300
    """A term in more of cvxpy's variables than this keeps its sparse cone form."""
    estimability_tolerance: float = 1e-7
    """The relative null-space component that rounding can explain."""
    cancellation_tolerance: float = 1e-14
    """Relative to its summands, a smaller entry is rounding error and no pivot."""
    max_elimination_passes: int = 16
    """The rest of a longer chain of definitions is kept as equations."""


@dataclass(frozen=True)
class CompressedLikelihoodSettings:
    duplicate_distance: float = 1e-4
    """The squared Hellinger distance between two points about 3% of a standard error apart."""
    row_tolerance: float = 0.02
    """As a fraction of `tol`: the error of one row in the proved bound on the compression error."""
    min_recognized_row_count: int = 2000
    """A user's kernel with fewer rows is solved faster than it is recognized and compressed."""


@dataclass(frozen=True)
class DualSettings:
    max_standard_term_count: int = 8
    """More terms than this are easier to read as one function ψ."""
    symmetry_test_point_count: int = 257
    """A matrix kernel that is symmetric at this many points gets a symmetric multiplier."""
    max_dense_entry_count: int = 64
    """A small matrix is made dense, since a sparse one prints as a list."""


REDUCTION = ReductionSettings()
COMPRESSED_LIKELIHOOD = CompressedLikelihoodSettings()
DUAL = DualSettings()

"""The tuning parameters of enclosures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EnclosureSettings:
    max_gathered_entries: int = 512
    """For one coefficient. Up to this, gathering all the pairs of a product is faster than a call for each pair."""
    max_dense_output_count: int = 24
    """With more monomials, the gathered pairs are summed by a sparse matrix."""
    plan_cache_size: int = 4096
    """Sets of monomials, and plans of their products, that are kept."""
    max_slab_width: float = 0.125
    """A breakpoint is worth splitting at once it is located to this fraction of the box's width."""
    max_distinct_exponents: int = 64
    """Up to this many are raised one by one, which is exact for polynomials and allows negative bases."""
    max_zero_order: int = 2
    """Of a removable 0/0. Each order needs the graph of another derivative."""
    max_matrix_order: int = 8
    """Expansion by minors needs no pivot, and so no branch, but it takes n·2ⁿ products."""


ENCLOSURE = EnclosureSettings()

"""Tuning parameters of the built-in likelihoods, by component."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DefaultDomainSettings:
    margin: float = 2.0
    """Standard errors by which a default domain extends past the data: enough for the 95% interval of one row."""
    wider_margins: tuple[float, ...] = (8.0, 64.0, 2.0**10, 2.0**20)
    """The margins to try in turn, if constraints or an interval need a larger domain."""
    max_boundary_fit_count: int = 3
    """After this many fits with an atom on the boundary, no wider domain is expected to help."""
    time_range_fraction: float = 0.05
    """For censored times, the fraction of their range that counts as a standard error. The tail's mass lies there."""


@dataclass(frozen=True)
class ClosedFormSettings:
    block_entry_count: int = 2**15
    """Values that are computed together, so that their temporaries stay in the processor's cache."""
    block_row_count: int = 2**14
    """Rows that are computed together for about a dozen atoms, for the same reason."""
    max_kept_fraction: float = 0.7
    """A compressed likelihood must keep at most this fraction of the rows, since its answer is checked on all."""
    min_merge_row_count: int = 200
    """Fewer rows cost only Python's overhead, so merging their duplicates saves nothing."""
    duplicate_sample_size: int = 4096
    """Rows from which the fraction of duplicates is estimated, before all are sorted."""
    coarse_grid_size: int = 64
    """A row is narrow if a grid of this many points could step over its mode."""
    max_hint_entry_count: int = 2**24
    """The limit on hints times rows, 128 MB. Beyond it the hints are thinned."""


@dataclass(frozen=True)
class CompressionSettings:
    degrees: tuple[int, ...] = (0, 10, 8, 7)
    """The degree to reproduce, by the number of coordinates that vary in a cell. Four have too many monomials."""
    cell_width: float = 0.6
    """In standard errors. With `degrees`, the certificate's relative error is about 1e-8, well within `tol`."""
    band_width: float = 0.3
    """The width of a cell in the logarithm of the standard error, for the same accuracy."""
    small_count: int = 8
    """Each count below this has separate cells, since the likelihood changes abruptly between such counts."""
    min_row_count: int = 1500
    """Fewer rows are solved faster than they are compressed."""
    max_row_error: float = 1e-10
    """Between a recognized row and its normal form. It is added to the gap, so it must be far below `tol`."""
    groups_per_monomial: int = 4
    """Each recombination step then keeps a quarter of the rows."""
    min_group_count: int = 96
    """With fewer groups, a recombination step costs only Python's overhead."""
    block_row_count: int = 2**14
    """Rows whose monomials are held in memory at once."""


DEFAULT_DOMAIN = DefaultDomainSettings()
CLOSED_FORM = ClosedFormSettings()
COMPRESSION = CompressionSettings()

"""The tuning parameters of the grid. A tuple has the values for one, two and more dimensions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScanGridSettings:
    max_cache_entries: int = 2**27
    """Beyond this the kernels are evaluated again at each use."""
    chunk_entries: int = 2**17
    """A chunk of values stays in the processor's cache."""
    small_row_count: int = 40
    """A kernel with up to this many rows gets the densest grid."""
    max_sizes: tuple[int, ...] = (16385, 4225, 4096)
    """The first puts a point in every ten-thousandth of an interval."""
    polynomial_size: int = 2049
    """On an interval, for polynomials, which have no narrow maxima. Each extremum of a Chebyshev polynomial of the
    next degree has its own grid cells."""
    max_polynomial_degree: int = 40
    min_sizes: tuple[int, ...] = (65, 289, 1024)
    unbatched_sizes: tuple[int, ...] = (257, 289, 512)
    """For kernels that are called a point at a time, each of which may cost an ODE solve."""
    entries: int = 2**19
    """Kernel values in a grid between those limits: a few milliseconds of NumPy."""
    likelihood_entries: int = 2**15
    """Fewer, because the rows of a likelihood show where the grid is too coarse."""


@dataclass(frozen=True)
class RefinementSettings:
    max_batched_points: int = 2**17
    """In the search for the support of a row that is zero on the grid."""
    max_unbatched_points: int = 2**12
    min_shared_rows: int = 8
    """When this many unresolved rows have the same best point, refining the grid is cheaper than maximizing each."""
    max_halvings: int = 3
    """Rows that are unresolved after this many are narrow enough to need their own length scale."""
    max_passes: int = 24
    """The batch of rows doubles in each."""
    initial_batch_size: int = 16
    """Rows to maximize first, for each dimension. Their maxima may resolve all the others."""
    log_tolerance: float = 0.01
    max_narrow_maxima: int = 64
    max_cells_per_row: int = 81
    """A row with more cells has them subsampled. This is an interval on each of four axes."""
    max_cell_operations: float = 2**28
    """For sampling and maximizing the rows in all their cells: a few tenths of a second."""
    cell_sample_count: int = 24
    """Quasi-random points in each cell. As many again are the row's best grid points, moved into the cell."""
    max_restart_deficit: float = 1.0
    """In logarithms. From a cell's maximum this near the row's best, the row is maximized again across each axis,"""
    restart_offset: float = 0.1
    """starting this fraction of the cell from its far end."""
    level_test_step: float = 0.05
    max_level_decrease: float = 0.1
    """An axis is tried if the row's logarithm falls by less than this over that fraction of the way."""
    max_cell_deficit: float = 30.0
    """In logarithms. A cell whose maximum is further below the row's best cannot matter."""


GRID = ScanGridSettings()
REFINEMENT = RefinementSettings()

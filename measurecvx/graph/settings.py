"""Tuning parameters of recording a graph and of its interpreters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecordingSettings:
    max_operation_count: int = 200_000
    """Recording this many operations takes a few seconds."""
    max_path_count: int = 256
    """Every path is evaluated at every point, so beyond this many a loop over the points is cheaper."""
    max_general_branch_count: int = 16
    """Each test that is not a threshold on one coordinate may double the paths. More on one path mark an algorithm."""
    max_branched_operation_count: int = 50_000
    """A function with several paths may spend this many operations on them all, which takes about half a second."""
    index_grid_size: int = 1025
    """The values that an index takes are found on a grid of this many points."""
    max_network_length: int = 12
    """Up to this length an axis is sorted or searched by pairwise comparisons, whose kinks are known."""
    continuity_tolerance: float = 1e-12
    """A spline is continuous if its pieces meet to this fraction of its largest value at a knot."""


@dataclass(frozen=True)
class GraphEvaluationSettings:
    block_entry_count: int = 2**16
    """Temporaries of this many floats stay in the processor's cache, and are long enough to hide Python's overhead."""
    min_row_length: int = 64
    """A graph whose largest array has only shorter axes is evaluated with the points on the last axis."""
    ufunc_buffer_size: int = 128
    """NumPy copies broadcast operands whose rows are shorter than its buffer, which triples the cost of a long row."""
    min_large_entry_count: int = 2**12
    """A block of fewer entries gains less than it costs to change that buffer's size, or to test for underflow."""
    min_inner_axis_length: int = 16
    """NumPy restarts its inner loop for each row, which costs more than the arithmetic of a shorter row."""
    min_reduced_axis_length: int = 8
    """NumPy reduces a shorter last axis several times more slowly than it adds that many slices."""
    min_underflow_fraction: float = 0.25
    """exp() is four times as slow where it underflows. If this fraction of a block does, those entries are skipped."""
    max_multiplied_exponent: int = 16
    """`np.power` calls pow() for each entry. Above this exponent, repeated multiplication would lose digits."""


@dataclass(frozen=True)
class RowGraphSettings:
    max_selection_count: int = 8
    """A node that is selected in more ways than this, or that concatenates more parts, is cheaper to compute whole."""
    max_padding_ratio: int = 16
    """Sums of unequal lengths are padded to the longest. This bounds the padded table, as a multiple of the terms."""


@dataclass(frozen=True)
class BreakpointSettings:
    range_point_count: int = 257
    """The range of a step function's argument is estimated on a grid of this many points."""
    max_threshold_count: int = 2**17
    """With more (entry, threshold) pairs than this in one step function, listing them would cost more than it tells."""
    min_grid_size: int = 32
    max_grid_size: int = 1024
    """A function that is not affine is bracketed on a grid whose size is between these."""
    max_grid_entry_count: int = 2**22
    """The values on that grid of all the functions, which take a few hundredths of a second."""
    max_extrema_per_point: int = 4
    """The functions' local extrema join the grid, up to this multiple of its size."""


@dataclass(frozen=True)
class RepeatSettings:
    min_size: int = 32
    """In a smaller array, finding the equal entries costs more than it saves."""
    max_distinct_fraction: float = 0.5
    """Copying an entry costs about a fifth of a costly function, so sharing pays if at most this many are distinct."""
    sample_size: int = 2048
    """An array is sorted only if its first entries, this many, repeat that much."""


@dataclass(frozen=True)
class LoopSettings:
    min_step_count: int = 100
    """A shorter graph costs little, and keeps the structure that its author gave it."""
    max_step_fraction: float = 0.25
    """A merged step may need others to gather its operands, so merging pays if it leaves at most this fraction."""
    max_size: int = 1024
    """A step on a larger array already hides Python's overhead."""
    min_chain_length: int = 8
    """From this many additions in a row, an accumulation of scalars becomes one sum."""


LOOPS = LoopSettings()
REPEATS = RepeatSettings()
RECORDER = RecordingSettings()
EVALUATION = GraphEvaluationSettings()
ROW_GRAPHS = RowGraphSettings()
BREAKPOINTS = BreakpointSettings()

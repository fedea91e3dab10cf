"""The tuning parameters of each kind of start. A pair has the values for unbatched and for batched kernels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionSettings:
    step_entries: int = 2**18
    """Kernel values that one Newton step of all the optional starts may cost."""
    max_count: int = 128
    min_count: int = 16
    likelihood_count: int = 24
    """The grid has the maximum of each row of a likelihood, so few further starts lead anywhere new."""
    spare_count: int = 8
    """Starts below the threshold that are used all the same."""


@dataclass(frozen=True)
class SamplingSettings:
    entries: int = 2**15
    """Kernel values at new random points, in each global call."""
    max_point_count: int = 2048
    max_ranked_count: int = 600
    """Of the grid and the random points together, only the highest are compared with their neighbours."""
    multistart_dimension: int = 3
    """Above this the grid may miss whole basins, and so it may at this dimension after a random discovery."""
    multistart_growth: int = 4
    """The factor in the number of starts for each further dimension, and for each random discovery."""
    multistart_counts: tuple[int, int] = (32, 4096)
    """The least and the greatest."""
    multistart_operations: tuple[int, int] = (2**22, 2**28)
    """For one Newton step of all those starts: at first, and at most."""
    max_transport_doublings: int = 4
    """Of the starts for each sample of a transport plan: one for each random discovery and further dimension."""
    min_plateau_points: int = 16
    """This many distinct maxima just below the threshold lie on a level surface,"""
    plateau_start_count: int = 256
    plateau_length: float = 0.1
    """which gets this many more starts, this fraction of the domain away from them."""
    candidates_per_start: int = 16
    expansion: float = 1.5
    """Of half the candidates about the centre, since many maxima lie on faces."""


@dataclass(frozen=True)
class ComponentSettings:
    min_row_count: int = 16
    """This many nonnegative rows with nonnegative multipliers are treated as a likelihood."""
    max_compared_rows: int = 2**15
    """Enough to tell two points apart."""
    duplicate_distance: float = 0.5
    """In standard deviations. Two starts this near, or a start and an atom, lead to the same maximum,"""
    mode_distance: float = 0.15
    """unless they are this fraction of the domain apart: two modes of one row have the same responsibilities."""
    ridge_radii: tuple[float, float] = (0.65, 2.8)
    """The range of distances from an atom, in standard deviations of the components around it."""
    max_shell_count: int = 4
    """Distances in that range, each both ways along every axis: one for each dimension, up to this many."""
    ridge_deficits: tuple[float, ...] = (1.0, 0.18, 0.05)
    """After each step, a point with a larger deficit is on no ridge."""
    ridge_row_fraction: float = 1e-11
    """A row with a smaller fraction at an atom does not reach the ridges around it. Row modes cover the exceptions."""
    gradient_row_fraction: float = 1e-4
    """A row with a smaller fraction of the certificate barely turns such a step."""
    min_row_fraction: float = 0.02
    """Of the components' sum. A row with less, at an atom or on the grid, seldom gains enough at its mode."""
    rows_per_atom: int = 2
    large_row_fraction: float = 0.3
    """A row may have several modes, as when two rates can be swapped. One this large gets several starts:"""
    starts_per_large_row: int = 3
    ranked_point_count: int = 64
    """They are selected among this many of its best grid points."""
    tested_row_count: int = 32
    """If none of the first rows has a second mode, the model is taken to have none."""
    max_mode_deficit: float = 5.0
    """In logarithms. A second mode that is further below the first does not count."""
    log_tolerance: float = 0.05
    max_start_deficit: float = 1.0
    """From a row's mode with a larger deficit, the certificate only leads back to an atom."""
    perturbations_per_atom: int = 5
    """If every row has a second mode."""
    perturbation_length: float = 0.3
    dominant_row_fraction: float = 0.5
    """Of the certificate at an atom. Such an atom's surroundings are searched"""
    starts_per_single_row: int = 64
    """from this many starts if every row has a second mode,"""
    single_row_lengths: tuple[float, float] = (0.04, 0.3)
    """at distances in this range, as fractions of the domain,"""
    single_row_operations: float = 2**26
    """up to this many operations for one Newton step of them all."""
    cell_tolerance: float = 1e-4
    """Relative, for the maxima within cells, which serve only as starts."""
    min_cell_value: float = 0.01
    """Of the threshold. The certificate is maximized within the cell of each row maximum at which it is this high,"""
    min_cell_maximum: float = 0.7
    """and further from there if it gets this high."""


@dataclass(frozen=True)
class RemoteModeSettings:
    min_row_fraction: float = 0.2
    """Of the components' sum. A row this large could violate the threshold alone."""
    max_grid_dimension: int = 4
    """Up to this, the grid has a point in the basin of every high mode. Each further dimension doubles the starts."""
    max_doubling_count: int = 6
    step_operations: float = 2**25
    """For one Newton step of all the starts."""
    log_tolerance: float = 0.003
    """Tight, because the ridge to a remote mode is nearly level."""
    modes_per_row: int = 4
    max_ratio: float = 300.0
    """Below this fraction of its upper end, a range that starts at zero is treated linearly."""


@dataclass(frozen=True)
class NonsmoothSettings:
    least_curvature_steps: tuple[float, ...] = (0.15, -0.15, 0.35, -0.35, 0.65, -0.65)
    """From an atom, in trust radii."""
    least_curvature_row_fraction: float = 1e-6
    """A row with a smaller fraction of the certificate does not change the direction."""
    lattice_entries: int = 2**22
    """Kernel values on the lattice of breakpoints, and again on the lines through its best points."""
    max_lattice_points: tuple[int, int] = (2**11, 2**17)
    lattice_levels: int = 5
    """Along an axis that has no breakpoints."""
    subdivision_max_dim: int = 4
    """Splitting a box takes 3^dim points."""
    subdivision_entries: int = 2**24
    """Kernel values in one level of splitting."""
    subdivision_points: tuple[int, int] = (2**9, 2**13)
    subdivision_depths: tuple[int, ...] = (30, 14, 10)
    """In one, two and more dimensions, and half as many for kinks alone. Local maximization does the rest."""
    line_refinements: int = 8
    """Each keeps a third of a segment of a line through an atom."""
    vertex_entries: int = 2**20
    """Kernel values, or gradients of switching functions, in one generation of vertices."""
    vertex_points: tuple[int, int] = (2**8, 2**10)
    vertices_per_cell: int = 8
    max_generations: int = 40
    max_stalled_generations: int = 3
    """In a row that find no new cell among the best."""
    best_cell_count: int = 16
    vertex_offset: float = 1e-9
    """How far inside its cell a vertex is put, in a chart of unit size."""
    side_test_step: float = 1e-6
    """Shows which side of a jump is the higher."""
    flip_count: float = 0.4
    """The mean number of a vertex's jumps that are tried from their lower side."""
    vertex_newton_steps: int = 6


SELECTION = SelectionSettings()
SAMPLING = SamplingSettings()
COMPONENTS = ComponentSettings()
REMOTE_MODES = RemoteModeSettings()
NONSMOOTH = NonsmoothSettings()

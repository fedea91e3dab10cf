"""Which heuristics pricing uses, and the tuning parameters of the oracle."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Heuristics:
    """A switch for each heuristic. For each, `pytest tests/solver/pricing --disable-heuristic NAME` fails."""

    global_scope: bool = True
    """Price beyond `Scope.LOCAL`. Without it a solve is a warm start for another, and its bound is not one."""
    bisection: bool = True
    """Locate the jumps of black-box kernels."""
    sign_patterns: bool = True
    """Add grid points on the sides of switching functions that the grid does not reach."""
    row_refinement: bool = True
    """Refine the grid until it resolves each likelihood row."""
    row_cells: bool = True
    """Maximize each likelihood row in each cell between its breakpoints, and start from there."""
    cell_restarts: bool = True
    """Maximize a row again from the far sides of its best cells."""
    random_starts: bool = True
    random_multistart: bool = True
    transport_starts: bool = True
    least_curvature_starts: bool = True
    ridge_starts: bool = True
    row_mode_starts: bool = True
    remote_modes: bool = True
    """Maximize the largest likelihood rows from random starts too."""
    perturbation_starts: bool = True
    plateau_starts: bool = True
    single_row_starts: bool = True
    lattice_starts: bool = True
    vertex_starts: bool = True
    subdivision_starts: bool = True
    manifold_newton: bool = True
    """Newton's method along the zero sets of the switching functions."""
    pattern_search: bool = True
    ridge_following: bool = True


_HEURISTICS = contextvars.ContextVar("heuristics", default=Heuristics())  # noqa: B039  (it is frozen)
get_heuristics = _HEURISTICS.get


@contextlib.contextmanager
def disable_heuristics(*names: str) -> Iterator[None]:
    """Turn off the `Heuristics` with these `names` within the block."""
    with _HEURISTICS.set(replace(get_heuristics(), **dict.fromkeys(names, False))):
        yield


@dataclass(frozen=True)
class OracleSettings:
    local_relative_tolerance: float = 0.02
    """Until the gap is nearly closed, a maximum need only be found to this fraction of the greatest violation."""
    global_relative_tolerance: float = 4e-4
    row_fraction_factor: float = 1e-3
    """Times the relative tolerance's root: stencils omit a row with a smaller fraction of the certificate."""
    adaptive_fraction_factor: float = 1e-2
    """They also omit a row below this multiple of their relative distance from the threshold, up to the next value."""
    max_row_fraction: float = 3e-3
    min_screened_rows: int = 128
    """With fewer rows, a point several standard deviations from an atom is evaluated in all of them."""
    call_operations: float = 5e4
    """Python's overhead for one batch of kernel values."""
    plateau_deficit: float = 1e5
    """In tolerances. In a precise call, a start this near its threshold is not abandoned for a small predicted gain:
    on the level ridge of one row, the tail of another leads to a maximum that a quadratic model does not show."""
    max_log_deficit: float = 5.0
    """A nonsmooth point this far below the threshold, in logarithms, is in the tail of another maximum."""
    max_noise_ratio: float = 16.0
    """The rounding error is that of the largest atom, up to this multiple of the mean: a remote one may be huge."""
    recent_call_count: int = 12
    """The calls whose violating maxima are kept in the state."""
    recent_maximum_count: int = 16
    """The maxima kept from each."""
    max_missed_points: int = 32
    """Of those that proofs have found, the latest are starts in every call."""
    smooth_deferral_dimension: int = 2
    """Up to this, a first proof for smooth kernels nearly always finishes, so the last search is left to it."""
    max_refuted_proofs: int = 1
    """In a row. After more, the search is global again, since each violation that a proof finds restarts the solve."""
    coverage_radius: float = 0.03
    """In trust radii. A start about to step this near an atom stops, since the atom is a start too."""
    max_covering_atoms: int = 3000
    """With more atoms, that test costs more than it saves."""
    min_grid_violation: float = 3e-3
    """Of the objective. A grid maximum with a smaller violation is left to sliding."""
    grid_passes: int = 6
    """Of adding grid columns and solving the restricted master problem, in one round."""
    conic_grid_passes: int = 3
    """The same where each pass needs the conic solver."""


@dataclass(frozen=True)
class SeparableStencilSettings:
    min_row_count: int = 64
    min_entry_count: int = 2**14
    """Kernel values on all the stencils. Fewer, or fewer rows, take no longer than evaluating the features."""
    batch_entry_count: int = 2**16
    """They stay in the processor's cache."""
    max_log_step: float = 0.05
    """The root mean square change of the rows' logarithms. The omitted terms are a third of this beside the last."""
    max_rounding_fraction: float = 1e-3
    """Of the tolerance, which is also the size of the second differences."""


ORACLE = OracleSettings()
SEPARABLE_STENCILS = SeparableStencilSettings()

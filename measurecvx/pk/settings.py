"""Tuning parameters of reading a study, compiling a model and evaluating its likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadingSettings:
    max_index: int = 1000
    """No model has more compartments or outputs, so a larger number is a code of another kind."""
    max_event_count: int = 1_000_000
    """In a study, with its additional doses. With ten covariates that is about 300 MB."""
    time_decimals: int = 9
    """Times that agree to this many decimals are one time, so that 3 * 0.1 ties with 0.3."""
    max_title_line_count: int = 1000
    """A header is searched for in this many lines, so that a large file of another kind is rejected at once."""


@dataclass(frozen=True)
class SymbolicSettings:
    max_enumerated_value_count: int = 16
    """A covariate with at most this many values may be a plain number, one branch for each, to serve as a key."""
    max_eigenvalue_count: int = 5
    """Of a closed form. Its source doubles with each compartment that a dose reaches, as does its compilation time."""
    max_multiplied_exponent: int = 8
    """A power with an integer exponent up to this is a product, which is faster than exp and log."""
    time_resolution: float = 1e-12
    """A switch closer to the clock than this fraction of the study's duration counts as past."""


@dataclass(frozen=True)
class DoseBreakpointSettings:
    range_point_count: int = 257
    """The range of a dose's start or end is estimated on a grid of this many points."""
    range_margin: float = 0.1
    """The fraction by which that range is widened, for extremes between the points."""
    max_earlier_dose_count: int = 4
    """Of the doses before a steady state that may start or end after it, this many give breakpoints."""


@dataclass(frozen=True)
class LikelihoodSettings:
    face_offset: float = 1e-12
    """The limit at a face is taken this fraction of the range inside it, which is below the resolution of any solve."""
    noise_fraction: float = 1e-6
    """A negative prediction within this fraction of the subject's largest value is a zero with a rounding error."""
    block_operation_count: float = 5e7
    """The operations of one thread between two checks of the deadline, which take about 50 ms."""


READING = ReadingSettings()
SYMBOLIC = SymbolicSettings()
BREAKPOINTS = DoseBreakpointSettings()
LIKELIHOOD = LikelihoodSettings()

"""Tuning parameters of finite differences, by component."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StencilSettings:
    one_sided_step: float = 1e-7
    """In a chart of unit size: the best step for a one-sided first difference."""
    max_spacing: float = 1e-4
    """In a chart of unit size: the best step for a second difference of a function of that width."""
    min_spacing: float = 1e-13
    """A few hundred rounding errors."""
    spacings_per_radius: float = 1e3
    """Spacings in an atom's trust radius, which is about the kernel's width there."""


@dataclass(frozen=True)
class FixedStepSettings:
    first_step: float = 2.0**-8
    """As a fraction of a parameter's size. The error of a five-point rule is then about 1e-11."""
    target_error: float = 2e-10
    """The relative error at which the search for a step ends, far below any `tol`."""
    max_trial_count: int = 40
    """Of steps that differ by a factor of four, which spans 24 orders of magnitude."""
    max_informative_error: float = 0.02
    """An estimated error above this says only that the step is far from right."""
    nonsmooth_threshold: float = 1e-6
    """A fourth difference above this fraction of the derivative shows a kink or a jump within the stencil."""
    shrink_factor: float = 32
    """Beside a kink the step shrinks by this factor,"""
    max_shrink_count: int = 3
    """up to this many times. Rounding then leaves about seven digits."""


@dataclass(frozen=True)
class DifferenceSettings:
    initial_step: float = 1e-3
    """As a fraction of an axis's unit: about the best for a five-point rule."""
    min_step: float = 1e-40
    """As a fraction of an axis's unit: short enough to resolve a square root at zero."""
    max_step_passes: int = 16
    """Each pass can change a step a thousandfold."""
    max_relative_change: float = 1e-3
    """A step that changes the function by this fraction of its value already gives thirteen digits."""
    rounding_spacing: float = 1.37e-3
    """As a fraction of a step: the spacing at which rounding error is measured. It is not a power of two."""
    noise_spacings: tuple[float, ...] = tuple(0.0231 / 4.3**power for power in range(10))
    """As fractions of an axis's unit: from the resolution of half precision to below that of single precision."""
    noise_spacing_count: int = 3
    """Noise is alike at this many spacings. The effect of a kink or a pole is not."""
    noise_ratio: float = 8.0
    """Estimates within this factor are alike: each rests on only four differences."""


STENCILS = StencilSettings()
FIXED_STEP = FixedStepSettings()
DIFFERENCES = DifferenceSettings()

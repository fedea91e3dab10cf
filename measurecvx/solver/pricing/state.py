"""What one pricing call passes to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from measurecvx.arrays import Array


@dataclass(frozen=True)
class PricingState:
    """The search state of one block in one solve. What does not depend on the multipliers is cached in the `Scan`."""

    rng: np.random.Generator
    """The only source of random numbers in pricing. It derives from the solve's `seed`."""
    expects_proof: bool = False
    """Whether the solve will try a proof with no deadline, and search globally if that does not finish."""
    recent_maxima: tuple[Array, ...] = ()
    """The violating local maxima (n, dim) of recent calls, which global pricing evaluates again."""
    random_discovery_count: int = 0
    """The number of calls in which only a random start found some violation. Later calls use more random starts."""
    has_unknown_kinks: bool = False
    """Whether a local maximum has been nonsmooth where no switching function explains it."""
    row_modes: Mapping[int, Array] = field(default_factory=dict)
    """The local maxima (n, dim) of each likelihood row that has been maximized."""
    remote_row_modes: Mapping[int, Array] = field(default_factory=dict)
    """The same from random starts, for the rows that have had those."""
    operation_count: float = 0.0
    """The work that pricing has done, in operations on numbers. It sets the budget of a proof."""

"""For the methods that move atoms locally: the maxima of the certificate at which an atom is missing."""

from dataclasses import dataclass

import numpy as np

from measurecvx.solver.block import Atoms
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.program import Iterate


@dataclass(frozen=True)
class MissingAtomSettings:
    min_relative_violation: float = 0.1
    """As a fraction of the largest. Smaller maxima often vanish once the larger ones have their atoms."""


SETTINGS = MissingAtomSettings()


def find_missing_atoms(iterate: Iterate, bound: DualBound, min_reduction: float = 0.0) -> list[Atoms]:
    """Atoms of zero weight at the larger maxima of `bound`, whose predicted reduction exceeds `min_reduction`."""
    results = bound.pricing_results
    reductions = [(atoms.weights.sum() or 1.0) * result.violations for atoms, result in zip(iterate.atoms, results)]
    max_reduction = max((values.max(initial=0.0) for values in reductions), default=0.0)
    threshold = max(SETTINGS.min_relative_violation * max_reduction, min_reduction)
    new_atoms = []
    for block, result, values in zip(iterate.program.blocks, results, reductions):
        indices = np.flatnonzero((values > threshold) & ~result.is_at_atom)
        new_atoms.append(block.make_atoms(result.points[indices], result.members[indices]))
    return new_atoms

"""The atoms that move in a sliding step.

With many atoms, most have almost converged while a few still travel. The others are frozen for the step, so they need
no kernel evaluation and add no moves to the Newton model. Their weights stay free.
"""

from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.block import Atoms


@dataclass(frozen=True)
class WorkingSetSettings:
    distance_fraction: float = 0.03
    """An atom is frozen if its distance from convergence is below this fraction of the greatest. Zero disables that."""
    converged_fraction: float = 1e-3
    """An atom has converged if moving it would raise the certificate by less than this fraction of the tolerance."""


SETTINGS = WorkingSetSettings()


@dataclass(frozen=True)
class WorkingSet:
    """The mask `is_moving` (k,) of the atoms. It `is_complete` if all the others have converged."""

    is_moving: Array
    is_complete: bool


def select_working_set(
    atoms: Atoms, gains: Array, w: Array, row_weights: Array, last_move_size: float, tolerance: float
) -> WorkingSet:
    """The atoms that are far from convergence, and those that share rows with them and so will be displaced.

    Args:
        atoms: The atoms of one block.
        gains: (k,) how much moving each atom alone would raise the certificate.
        w: The multipliers of the block's rows.
        row_weights: The weight of each row in the norm of a column.
        last_move_size: The longest move of the last step, in trust radii. It is less than `gains` suggest if some atom
            is unable to move.
        tolerance: The certificate's violation that the duality gap allows.
    """
    magnitudes = np.abs(atoms.columns)
    integrals = atoms.weights @ magnitudes
    level = np.abs(w) @ integrals / atoms.weights.sum() + 1e-300
    distances = np.sqrt(gains / level)  # in kernel widths
    row_changes = (atoms.weights * distances) @ magnitudes / (integrals + 1e-300)
    distances = np.maximum(distances, magnitudes @ (row_weights * row_changes) / (magnitudes @ row_weights + 1e-300))
    converged_distance = np.sqrt(SETTINGS.converged_fraction * tolerance / level)
    threshold = max(SETTINGS.distance_fraction * min(distances.max(), last_move_size, 1.0), converged_distance)
    is_moving = ~(distances <= threshold)
    return WorkingSet(is_moving, bool(distances[~is_moving].max(initial=0.0) <= converged_distance))

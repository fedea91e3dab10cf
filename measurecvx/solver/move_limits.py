"""A trust region for each atom, in a Newton step whose moves are otherwise unconstrained.

A move is clipped to its trust radius and to the domain, one axis at a time. That takes an atom off the ridge that it
was following, and the line search then shortens the step of every atom. So such moves are limited within the solve.
"""

from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.newton_model import NewtonModel


@dataclass(frozen=True)
class MoveLimitSettings:
    max_fading_displacement: float = 0.5
    """In trust radii: how far an atom may move while it loses most of its weight."""
    penalty_growth: float = 4.0
    """The penalty of such an atom grows by this factor if it moves further."""
    fading_displacements: tuple[float, ...] = (0.25, 0.04)
    """In trust radii at its old weight: the moves to which it is damped, in turn. After those, it is fixed."""
    max_limit_updates: int = 4
    """Limiting some moves may lengthen others. After this many further solves, the rest are clipped."""
    damped_displacement: float = 0.75
    """In trust radii. An atom that would leave its trust region is damped to move about this far."""
    face_overshoot: float = 1.001
    """A move to a face is this much too long, so that it still arrives if the atom's weight grows a little."""
    fading_fraction: float = 0.5
    """An atom that keeps less than this fraction of its weight is fading."""
    face_distance: float = 0.01
    """In trust radii. An atom this near a face reaches it even if it is damped."""


SETTINGS = MoveLimitSettings()


class MoveLimiter:
    """The moves' `penalty_entries`, in the order of `model.penalty`, and `fixed_moves`, which is NaN where free.

    `fixed_moves` is None for as long as all moves are free.
    """

    def __init__(self, model: NewtonModel) -> None:
        self._model = model
        self.penalty_entries = model.penalty[2]
        self.fixed_moves: Array | None = None

    def update(self, weights: Array, moves: Array, update_count: int) -> bool:
        """Limit the `moves` of a solution with the new `weights`, and return whether it must be solved again."""
        model = self._model
        atoms = model.moving_atoms
        new_weights = weights[atoms]
        is_last = update_count >= len(SETTINGS.fading_displacements)
        # The penalty is divided by the old weight, so it is too small for an atom that loses most of its weight.
        is_fading = new_weights < SETTINGS.fading_fraction * model.weights[atoms]
        is_too_far = is_fading & (np.abs(moves) > SETTINGS.max_fading_displacement * new_weights)
        if has_fading := is_too_far.any():
            is_too_far = self._spread_over_atoms(is_too_far)
            if is_last:
                self._fix_moves(is_too_far, 0.0)
            else:
                is_grown = is_too_far[model.penalty[0] - len(weights)]
                self.penalty_entries = np.where(is_grown, SETTINGS.penalty_growth, 1.0) * self.penalty_entries
                self._damp_fading_atoms(is_too_far, update_count)
        # With one axis, clipping keeps the direction.
        is_clippable = ~is_too_far & (np.bincount(atoms)[atoms] > 1)
        if self.fixed_moves is not None:
            is_clippable &= np.isnan(self.fixed_moves)
        if update_count >= SETTINGS.max_limit_updates or not is_clippable.any():
            return bool(has_fading)
        lower, upper = (bound * new_weights for bound in model.move_bounds)
        is_clipped = is_clippable & ((moves < lower) | (moves > upper))
        if not is_clipped.any():
            return bool(has_fading)
        is_outside = self._spread_over_atoms(is_clippable & (np.abs(moves) > new_weights))
        self._add_damping(moves, new_weights, is_outside)
        # A damped move may no longer reach a face, unless it starts there.
        bounds = np.where(moves > 0, upper, lower)
        is_at_face = is_clipped & (~is_outside | (np.abs(bounds) < SETTINGS.face_distance * new_weights))
        self._fix_moves(is_at_face, SETTINGS.face_overshoot * bounds)
        return True

    def _damp_fading_atoms(self, is_fading: Array, update_count: int) -> None:
        """Add the multiple of the identity at which an atom's own gradient causes a short move.

        A long move may make an atom seem redundant that is needed. Fixing it in every step would leave it stuck.
        """
        model = self._model
        atoms = model.moving_atoms
        count = len(model.weights)
        forces = np.sqrt(np.bincount(atoms, model.gradient[count : count + len(atoms)] ** 2))[atoms]
        lengths = SETTINGS.fading_displacements[update_count] * model.weights[atoms]
        self._add_to_diagonal(np.where(is_fading, forces / lengths, 0.0))

    def _add_to_diagonal(self, values: Array) -> None:
        rows, columns, _ = self._model.penalty
        self.penalty_entries = self.penalty_entries + (rows == columns) * values[rows - len(self._model.weights)]

    def _fix_moves(self, is_fixed: Array, values: Array | float) -> None:
        if is_fixed.any():
            self.fixed_moves = np.where(is_fixed, values, np.nan if self.fixed_moves is None else self.fixed_moves)

    def _spread_over_atoms(self, is_marked: Array) -> Array:
        """Mark every move of each atom that has a marked move."""
        atoms = self._model.moving_atoms
        return np.bincount(atoms, is_marked)[atoms] > 0

    def _add_damping(self, moves: Array, new_weights: Array, is_damped: Array) -> None:
        """Add the multiple of the identity at which the force that caused `moves` causes a short one."""
        model = self._model
        atoms = model.moving_atoms
        rows, columns = (indices - len(model.weights) for indices in model.penalty[:2])
        forces = np.bincount(rows, self.penalty_entries * moves[columns], len(moves))
        norms = np.sqrt(np.bincount(atoms, moves**2))[atoms]
        # The component of the force along the move. The others act on stiff directions, which barely respond.
        force = np.bincount(atoms, forces * moves)[atoms] / (norms + 1e-300)
        damping = force * (1 / (SETTINGS.damped_displacement * new_weights + 1e-300) - 1 / (norms + 1e-300))
        self._add_to_diagonal(np.where(is_damped, damping, 0.0))

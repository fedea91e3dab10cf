"""Applying a Newton step to an iterate."""

from dataclasses import replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.newton_model import Moves, NewtonModel, NewtonStep
from measurecvx.solver.program import Iterate


class BlockedAtomsError(Exception):
    """Some atoms met a kink or a jump. `is_blocked` has a mask of them for each block's index."""

    def __init__(self, is_blocked: dict[int, Array]) -> None:
        super().__init__(is_blocked)
        self.is_blocked = is_blocked


def apply_step(model: NewtonModel, step: NewtonStep, length: float = 1.0, checks_smoothness: bool = False) -> Iterate:
    """The iterate at the fraction `length` of `step`. Atoms without weight stay, so that they can still be priced.

    Raises:
        BlockedAtomsError: If `checks_smoothness` and some columns leave their quadratic model.
    """
    iterate = model.iterate
    program = iterate.program
    all_weights = step.weights if length == 1 else model.weights + length * (step.weights - model.weights)
    new_atoms: list[Atoms] = []
    is_blocked = {}
    move_start = 0
    for index, (block, old, moves, start) in enumerate(zip(program.blocks, iterate.atoms, model.moves, model.starts)):
        weights = all_weights[start : start + len(old)]
        if not block.family.has_free_mass:  # a member whose weights were all taken for spurious keeps its old ones
            weights = np.where((np.bincount(old.members, weights) > 0)[old.members], weights, old.weights)
        atoms = block.normalize_weights(old.with_weights(weights))
        if moves:
            block_moves = length * step.moves[move_start : move_start + len(moves.columns)]
            move_start += len(moves.columns)
            displacements = moves.compute_displacements(block_moves, weights)
            atoms = _move_atoms(block, atoms, moves, displacements)
            if checks_smoothness and moves.column_norms is not None:
                is_blocked[index] = moves.find_blocked_atoms(old, atoms, displacements / moves.radius)
        new_atoms.append(atoms)
    if any(mask.any() for mask in is_blocked.values()):
        raise BlockedAtomsError(is_blocked)
    cone_point = step.slack
    if cone_point is not None and length < 1 and iterate.cone_point is not None:
        cone_point = iterate.cone_point + length * (cone_point - iterate.cone_point)
    return Iterate(program, tuple(new_atoms), iterate.x + length * step.x, cone_point, step.duals)


def _move_atoms(block: Block, atoms: Atoms, moves: Moves, displacements: Array) -> Atoms:
    """The atoms after `displacements` (k, p) in their chart. Only those that move cost a kernel evaluation."""
    has_moved = np.asarray(displacements.any(axis=1))
    points = moves.chart.move(displacements[:, None])[:, 0]
    if has_moved.all():
        return replace(atoms, points=points, columns=block.compute_columns(points, atoms.members))
    columns = atoms.columns.copy()
    if has_moved.any():
        columns[has_moved] = block.compute_columns(points[has_moved], atoms.members[has_moved])
    return replace(atoms, points=points, columns=columns)

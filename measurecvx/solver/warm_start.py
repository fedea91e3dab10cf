"""The first iterate of a run: a given support if the objective is finite there, or else a search for a finite start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.conic.assembly import compute_reference_size
from measurecvx.solver.initialization import make_initial_atoms, make_initial_iterate
from measurecvx.solver.newton_model import NewtonModel
from measurecvx.solver.newton_step import apply_step
from measurecvx.solver.program import Iterate
from measurecvx.solver.restricted_master import minimize_model
from measurecvx.solver.run import Run
from measurecvx.solver.settings import INITIALIZATION
from measurecvx.solver.status import SubproblemError

type Support = tuple[Array, Indices, Array]
"""The points, members and weights of one block."""


def get_support(iterate: Iterate) -> list[Support]:
    return [(atoms.points, atoms.members, atoms.weights) for atoms in iterate.drop_inactive_atoms().atoms]


def find_initial_iterate(
    run: Run, support: Sequence[Support] | None = None, adds_default_columns: bool = False
) -> Iterate | None:
    """The iterate on `support` if it is usable, or else a default start with its points; None if none is finite.

    With `adds_default_columns`, the columns of the default start are added to `support` in any case.
    """
    program = run.program
    given = None
    if support is not None and all(weights.sum() > 0 for _, _, weights in support):
        given = [block.normalize_weights(block.make_atoms(*arrays)) for block, arrays in zip(program.blocks, support)]
        iterate = program.make_iterate(given)
        if iterate.value < np.inf and _covers_likelihood(iterate) and not _find_steep_rows(iterate).any():
            if program.all_terms and not adds_default_columns and iterate.size > 0:
                return iterate
            default = make_initial_iterate(program)
            run.set_reference_size(compute_reference_size(default))
            return iterate.add_columns(default.atoms)
    iterate = make_initial_iterate(program)
    if iterate.value < np.inf:
        iterate = _reduce_smooth_rows(iterate)
        return iterate if given is None else iterate.add_columns(given)
    pairs = zip(program.blocks, iterate.atoms)
    small = program.make_iterate([atoms if len(atoms) < 200 else make_initial_atoms(block) for block, atoms in pairs])
    trials = (trial for trial in _generate_starts(small) if trial.value < np.inf)
    if (finite := _find_interior_start(run, iterate) or next(trials, None)) is not None:
        return _reduce_smooth_rows(finite)
    for term in program.all_terms:
        if reason := term.function.explain_infinite(term.compute_argument(iterate.v)):
            raise ValueError(reason)
    return None


def _reduce_smooth_rows(iterate: Iterate) -> Iterate:
    """`iterate`, or a variant at which the constraints' functions are smaller, if they grow faster than a square.

    Newton's method lowers an exponential by a factor of only e in each step.
    """
    if not (rows := _find_steep_rows(iterate)).any():
        return iterate
    trials = (trial for trial in (iterate, *_generate_starts(iterate)) if trial.value < np.inf)
    return min(trials, key=lambda trial: (-trial.constraint_slack[rows]).clip(0).sum())


def _find_steep_rows(iterate: Iterate) -> Array:
    """A mask of the rows that a steep function makes `iterate` violate by more than half of that function's value."""
    if (smooth := iterate.program.smooth_rows) is None:
        return np.zeros(0, dtype=bool)
    growth = np.abs(iterate.function_jacobian @ iterate.v)
    is_steep = growth > INITIALIZATION.max_elasticity * np.abs(iterate.function_values)
    steep_parts = smooth.coefficients @ (is_steep * iterate.function_values)
    return (steep_parts > 0) & (iterate.constraint_slack < -steep_parts / 2)


def _covers_likelihood(iterate: Iterate) -> bool:
    if not any(part.log for block in iterate.program.blocks for part in block.parts):
        return True
    if iterate.program.smooth_rows:
        sizes = np.abs(iterate.function_jacobian) @ iterate.absolute_v
        if (np.abs(iterate.function_jacobian).max(axis=1) > INITIALIZATION.max_relative_gradient * sizes).any():
            return False
    return bool(np.abs(iterate.gradient).max(initial=0) < INITIALIZATION.max_relative_gradient * iterate.size)


def _generate_starts(iterate: Iterate) -> Iterator[Iterate]:
    """Variants of `iterate`: other values of x, and then mixtures that are concentrated on each atom in turn."""
    program = iterate.program
    iterate = iterate.add_columns([_make_core_atoms(block) for block in program.blocks])
    x_values = [iterate.x]
    if len(program.curved_variables):
        is_curved = np.isin(np.arange(program.variable_count), program.curved_variables)
        x_values += [is_curved * value for value in (1.0, 0.1, -1.0)]
    yield from (program.make_iterate(iterate.atoms, x) for x in x_values[1:])
    for fraction in (0.5, 0.99, 1 - 1e-6, 1.0):
        for block_index, atoms in enumerate(iterate.atoms):
            for atom_index in range(len(atoms) if len(program.blocks[block_index].family) <= 2 else 0):
                weights = (1 - fraction) * atoms.weights
                weights[atom_index] += fraction * atoms.weights.sum()
                concentrated = iterate.with_block_atoms(block_index, atoms.with_weights(weights))
                yield from (program.make_iterate(concentrated.atoms, x) for x in x_values[:2])


def _make_core_atoms(block: Block) -> Atoms:
    """A few points of the default core of a wide domain, where functions of ordinary units are finite."""
    core = block.user_domain.core
    is_wide = block.user_domain.is_wide and len(block.family) == 1
    points = core.scan(INITIALIZATION.outer_points) if is_wide else np.empty((0, core.dim))
    return block.make_atoms(points)


def _find_interior_start(run: Run, iterate: Iterate) -> Iterate | None:
    """The centre of the feasible set on the columns of `iterate`, if the objective is finite there."""
    program = run.program
    if program.rows is None:
        return None
    model = NewtonModel(
        replace(program.without_objective(), rows=program.rows.relax_smooth_rows()).make_iterate(iterate.atoms)
    )
    try:
        centre = apply_step(model, minimize_model(run, model))
    except SubproblemError:
        return None
    iterate = program.make_iterate(centre.atoms, centre.x)
    return iterate if iterate.value < np.inf else None

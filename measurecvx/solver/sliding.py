"""Sliding: Newton steps in the atoms and the weights together."""

from dataclasses import dataclass, replace

import numpy as np

from measurecvx.arrays import EPSILON
from measurecvx.solver.linearization import linearize_columns
from measurecvx.solver.newton_model import NewtonModel, NewtonStep
from measurecvx.solver.newton_step import BlockedAtomsError
from measurecvx.solver.program import Iterate
from measurecvx.solver.restricted_master import minimize_interior_model, minimize_model, search_along_step
from measurecvx.solver.run import Run
from measurecvx.solver.settings import RESTRICTED_MASTER, SLIDING
from measurecvx.solver.status import SubproblemError
from measurecvx.solver.support_reduction.caratheodory import reduce_to_basis
from measurecvx.solver.support_reduction.merging import merge_duplicate_atoms


@dataclass(frozen=True)
class _AcceptedStep:
    model: NewtonModel
    step: NewtonStep
    iterate: Iterate
    predicted_reduction: float


def merge_and_slide(run: Run, iterate: Iterate, has_stalled: bool = False) -> Iterate:
    """Merge duplicates and slide, aggressively and then conservatively. Return the first result that is no worse.

    If the last round `has_stalled`, an aggressive merge may be what undoes each new atom of a smooth problem.
    """
    program = run.program
    if not program.all_terms or iterate.atom_count > 1.5 * np.sqrt(program.integral_count) + 10:
        iterate = reduce_to_basis(iterate)
    tolerance = SLIDING.merge_tolerance_fraction * run.options.tol * run.get_unit(iterate)
    distances: tuple[float, ...] = (
        SLIDING.aggressive_merge_distance if program.all_terms else 1.0,
        SLIDING.conservative_merge_distance,
    )
    distances = distances[1:] if has_stalled and program.all_terms else distances
    last_atom_count = None
    for max_distance in distances if program.is_continuous else ():
        merged = merge_duplicate_atoms(iterate, tolerance, max_distance)
        if merged.atom_count == last_atom_count or not merged.value < np.inf:
            continue
        last_atom_count = merged.atom_count
        has_target = merged is not iterate and run.is_feasible(iterate)
        trial = slide_atoms(run, merged, iterate.value + iterate.rounding_error if has_target else np.inf)
        for damping in SLIDING.restoration_dampings if not program.all_terms else ():
            if run.is_feasible(trial) or not _improves_merit(trial, iterate):
                break
            trial = slide_atoms(run, trial, min_damping=damping)
        # The next master problem removes a small violation, if a smooth term guides it.
        if run.is_no_worse(trial, iterate) or (program.all_terms and _improves_merit(trial, iterate)):
            iterate = trial
            break
    run.update_incumbent(iterate)
    return iterate


def _improves_merit(new: Iterate, old: Iterate) -> bool:
    """Whether `new` is nearly feasible, and better than `old` with the residuals weighted by their multipliers."""
    return (
        new.value + new.compute_penalty() < old.value + old.compute_penalty()
        and new.violation < SLIDING.max_carried_violation
    )


def slide_atoms(run: Run, iterate: Iterate, target_value: float = np.inf, min_damping: float = 0.0) -> Iterate:
    """Take Newton steps from `iterate`, while they can still reach `target_value`. The result may be infeasible."""
    is_smooth = bool(iterate.program.all_terms)
    converged_step = SLIDING.converged_step
    max_next_step = min(max(run.options.tol, converged_step**2), SLIDING.max_omitted_step)
    trust_factor = 1.0
    last_size = np.inf
    last_value = np.inf
    move_size = np.inf
    may_be_interior = True
    remaining_steps = float(SLIDING.max_steps if iterate.atom_count else 0)
    while remaining_steps > 0:
        last_move_size = max(move_size, EPSILON) if is_smooth else 0.0
        iterate, moves = linearize_columns(
            run, iterate.drop_inactive_atoms(), trust_factor, min_damping, last_move_size
        )
        if (accepted := _take_step(run, NewtonModel(iterate, moves), target_value, may_be_interior)) is None:
            break
        model = accepted.model
        run.update_incumbent(accepted.iterate)
        iterate = accepted.iterate.drop_inactive_atoms()

        move_size = np.abs(accepted.step.moves / model.weights[model.moving_atoms]).max(initial=0.0) * trust_factor
        step_size = max(move_size, np.abs(accepted.step.weights / model.weights - 1).max(initial=0.0))
        may_be_interior = step_size < SLIDING.max_interior_step
        working_sets = [move.working_set for move in moves if move and move.working_set]
        is_exact = all(working_set.is_complete for working_set in working_sets)
        moving_fraction = max((working_set.is_moving.mean() for working_set in working_sets), default=1.0)
        remaining_steps -= max(moving_fraction, SLIDING.min_step_cost)
        is_next_small = is_smooth and last_size < 1 and step_size**3 < max_next_step * last_size**2
        is_flat = abs(accepted.predicted_reduction) <= iterate.rounding_error
        if is_exact and (step_size < converged_step or is_next_small or is_flat) and run.is_feasible(iterate):
            return replace(iterate, is_converged=True)

        if is_smooth:
            if step_size > SLIDING.slow_contraction * last_size:
                merged = merge_duplicate_atoms(iterate, 0.0, SLIDING.slow_merge_distance)
                if merged is not iterate and merged.lagrangian <= iterate.lagrangian + accepted.predicted_reduction:
                    iterate = merged
            last_size = step_size
        else:
            is_diverging = iterate.value > max(last_value, target_value + SLIDING.max_loss * run.get_unit(iterate))
            if is_diverging and iterate.violation > RESTRICTED_MASTER.nearly_feasible:
                break
            last_value = iterate.value
            # There is no line search, so a shrinking trust radius must end the steps that do not contract.
            if move_size < converged_step**2 or (move_size < converged_step and run.is_feasible(iterate)):
                return replace(iterate, is_converged=True)
            if SLIDING.stalled_contraction * last_size <= move_size <= 0.99 * trust_factor:
                trust_factor = max(move_size / 4, converged_step)
            last_size = move_size
            iterate = merge_duplicate_atoms(iterate, 0.0, SLIDING.linear_merge_distance)
    return iterate.drop_inactive_atoms()


def _take_step(run: Run, model: NewtonModel, target_value: float, may_be_interior: bool) -> _AcceptedStep | None:
    """One Newton step with a line search. An atom that meets a kink or a jump is pinned, and the step is recomputed."""
    while True:
        iterate = model.iterate
        try:
            step = (may_be_interior and minimize_interior_model(run, model)) or minimize_model(run, model)
        except SubproblemError:
            return None
        residual_cost = step.duals.y @ iterate.residual if step.duals else 0.0
        predicted_change = model.gradient @ model.flatten_step(step) - residual_cost
        if (
            iterate.program.all_terms
            and iterate.value + residual_cost + SLIDING.max_total_change * predicted_change > target_value
        ):
            return None
        try:
            accepted = search_along_step(run, model, step.remove_spurious_weights())
        except BlockedAtomsError as error:
            atoms = list(iterate.atoms)
            all_moves = list(model.moves)
            for index, is_blocked in error.is_blocked.items():
                atoms[index] = replace(atoms[index], is_pinned=atoms[index].is_pinned | is_blocked)
                all_moves[index] = (moves := model.moves[index]) and moves.pin_atoms(is_blocked)
            model = NewtonModel(iterate.with_atoms(atoms, has_same_integrals=True), all_moves)
        else:
            return accepted and _AcceptedStep(model, step, *accepted)

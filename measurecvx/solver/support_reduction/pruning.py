"""Support reduction that does not move the remaining atoms, so that it does none of a classical method's work."""

import numpy as np

from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.settings import SUPPORT_REDUCTION
from measurecvx.solver.support_reduction.caratheodory import reduce_to_basis
from measurecvx.solver.support_reduction.merging import merge_duplicate_atoms
from measurecvx.solver.support_reduction.simplification import simplify_support


def prune_incumbent(run: Run, merges_atoms: bool, is_aborted: bool) -> None:
    """Replace the incumbent of `run` by one as good with fewer atoms. If `is_aborted`, no kernel is called."""
    if (incumbent := run.incumbent) is None:
        return
    is_closed = run.is_gap_closed()
    bound = run.best_bound
    pruned = prune_small_atoms(run, incumbent.drop_inactive_atoms())
    if merges_atoms and not is_aborted:
        pruned = merge_harmless_duplicates(run, pruned)
        if is_closed and bound and run.program.rows is not None:
            # Duplicates that meet a constraint between them can merge only if the other atoms move.
            simplified = simplify_support(run, pruned, bound, 1.0)
            pruned, bound = simplified if run.closes_gap(*simplified) else (pruned, bound)
    if not is_aborted or sum(atoms.columns.size for atoms in pruned.atoms) <= SUPPORT_REDUCTION.max_aborted_entries:
        pruned = prune_small_atoms(run, reduce_to_basis(pruned))
    if is_closed and bound and not run.closes_gap(pruned, bound):
        run.mark_stalled()  # the optimum is zero to rounding, so the scale needs its floor
        pruned = pruned if run.closes_gap(pruned, bound) else incumbent
    run.set_result(pruned, bound)


def prune_small_atoms(run: Run, iterate: Iterate, max_gain: float | None = None) -> Iterate:
    """`iterate` without as many of its least influential atoms as can go without raising the value.

    The value may fall by `max_gain`, which is the tolerance by default.
    """
    tolerance = run.options.tol * run.get_unit(iterate)
    max_gain = tolerance if max_gain is None else max_gain
    block_effects = [np.empty(0)]
    for block_slice, atoms in zip(iterate.program.block_slices, iterate.atoms):
        terms = atoms.weights * (np.abs(atoms.columns) @ np.abs(iterate.w[block_slice]))
        block_effects.append(np.fmax(terms / terms.max(initial=0.0), atoms.weights / atoms.weights.max(initial=0.0)))
    effects = np.concatenate(block_effects)
    last_count = 0
    for threshold in 10.0 ** -np.arange(1, 17):
        is_small = effects < threshold
        if is_small.any() and is_small.sum() != last_count:
            last_count = is_small.sum()
            pruned = iterate.with_weights(np.where(is_small, 0.0, iterate.weights))
            change = pruned.value - iterate.value
            if run.is_feasible(pruned) and -max_gain <= change <= SUPPORT_REDUCTION.harmless_fraction * tolerance:
                return pruned.drop_inactive_atoms()
    return iterate


def merge_harmless_duplicates(run: Run, iterate: Iterate) -> Iterate:
    """`iterate` with as many duplicate atoms merged as can be without raising the value."""
    tolerance = run.options.tol * run.get_unit(iterate)
    max_value = iterate.value + SUPPORT_REDUCTION.harmless_fraction * tolerance
    for max_distance in SUPPORT_REDUCTION.merge_distances:
        merged = merge_duplicate_atoms(iterate, tolerance, max_distance)
        if merged is iterate or (run.is_feasible(merged) and merged.value <= max_value):
            return merged
    return iterate

"""The smallest support that still closes the gap, found by removing atoms and sliding the others."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.settings import SUPPORT_REDUCTION
from measurecvx.solver.sliding import slide_atoms
from measurecvx.solver.support_reduction.caratheodory import reduce_to_basis
from measurecvx.solver.support_reduction.merging import merge_duplicate_atoms


def simplify_support(run: Run, iterate: Iterate, bound: DualBound, fraction: float) -> tuple[Iterate, DualBound]:
    """Price `bound` globally. Then remove atoms of `iterate` while the gap stays within `fraction` of the tolerance."""
    bound = run.price_globally(iterate, bound)
    if not run.closes_gap(iterate, bound, fraction):
        return iterate, bound
    if run.closes_gap(basic := reduce_to_basis(iterate), bound, fraction):
        iterate = basic
    remaining_trials = SUPPORT_REDUCTION.max_trials
    while True:
        for candidate in itertools.islice(_generate_candidates(run, iterate), remaining_trials):
            remaining_trials -= 1
            if accepted := _try_candidate(run, candidate, iterate, bound, fraction):
                iterate, bound = accepted
                break
        else:
            return iterate, bound


def simplify_incumbent(run: Run) -> None:
    """Simplify the incumbent of a stalled `run`, as far as its remaining gap allows."""
    incumbent = run.incumbent
    bound = run.best_bound
    if incumbent is None or bound is None:
        return
    if run.program.trivial_bound > bound.compute_bound(incumbent):
        bound = bound.make_trivial(run.program.trivial_bound)
        run.set_result(incumbent, bound)
    fraction = max(
        1.0,
        SUPPORT_REDUCTION.stalled_gap_growth
        * run.get_remaining_gap()
        / (run.options.tol * run.get_scale(incumbent) or np.inf),
    )
    run.set_result(*simplify_support(run, incumbent.drop_inactive_atoms(), bound, fraction))


def _generate_candidates(run: Run, iterate: Iterate) -> Iterator[Iterate]:
    """Iterates with fewer atoms than `iterate`, the most aggressive reduction first."""
    tolerance = run.options.tol * run.get_unit(iterate)
    atom_counts = {iterate.atom_count}
    for max_distance in (np.inf, *SUPPORT_REDUCTION.merge_distances):
        merged = merge_duplicate_atoms(iterate, tolerance, max_distance)
        if merged.atom_count not in atom_counts:
            atom_counts.add(merged.atom_count)
            yield merged
        elif max_distance == np.inf:
            break
    for index, (block, atoms) in enumerate(zip(iterate.program.blocks, iterate.atoms)):
        masses = atoms.weights.sum() if block.family.has_free_mass else block.integrate_members(atoms)[atoms.members]
        small = np.flatnonzero(atoms.weights < SUPPORT_REDUCTION.small_weight * masses)
        # An atom that carries much of some row of a likelihood is needed, however small its weight.
        if small.size and block.is_likelihood:
            z = iterate.v[iterate.program.block_slices[index]]
            small = small[
                (atoms.columns[small] / z).max(axis=1) * atoms.weights[small] < SUPPORT_REDUCTION.max_row_fraction
            ]
        small = small[np.argsort(atoms.weights[small])]
        for removed in ([small] if len(small) > 1 else []) + list(small[:, None]):
            kept = block.normalize_weights(atoms[np.delete(np.arange(len(atoms)), removed)])
            yield iterate.with_block_atoms(index, kept)


def _try_candidate(
    run: Run, candidate: Iterate, iterate: Iterate, bound: DualBound, fraction: float
) -> tuple[Iterate, DualBound] | None:
    """`candidate` after sliding, with a bound that closes its gap as `bound` does that of `iterate`; or None."""
    is_smooth = bool(run.program.all_terms)
    if (is_smooth or not run.closes_gap(candidate, bound, fraction)) and candidate.value < np.inf:
        candidate = reduce_to_basis(slide_atoms(run, candidate))
    if not run.closes_gap(candidate, bound, fraction):
        return None
    if not is_smooth:
        return candidate, bound
    # A smooth term ties the multipliers to the measure, and the gap is of first order where the loss is of second.
    max_loss = SUPPORT_REDUCTION.max_loss_fraction * fraction * run.options.tol * run.get_unit(iterate)
    if candidate.lagrangian - iterate.lagrangian > max_loss + iterate.rounding_error:
        return None
    if not run.closes_gap(candidate, _bound_at_atoms(bound, candidate, iterate), fraction):
        return None
    candidate_bound = run.compute_iterate_bound(candidate, is_global=True).raise_to_atoms(iterate)
    if not run.closes_gap(candidate, candidate_bound, fraction):
        return None
    return candidate, run.update_best_bound(candidate, candidate_bound)


def _bound_at_atoms(bound: DualBound, candidate: Iterate, iterate: Iterate) -> DualBound:
    """What pricing `candidate` would give if it tried only the atoms of both iterates: a lower bound on its gap."""
    if any(block.is_graded for block in candidate.program.blocks):  # pricing uses other multipliers there
        return bound
    results = tuple(replace(result, upper_bounds=result.upper_bounds - np.inf) for result in bound.pricing_results)
    empty = DualBound(candidate.w, candidate.duals, candidate.compute_dual_offset(candidate.w), results, False)
    return empty.raise_to_atoms(iterate).raise_to_atoms(candidate)

"""Prove a run's bound, or its infeasibility."""

from dataclasses import dataclass, replace

from measurecvx.solver.block import MissedMaximumError
from measurecvx.solver.branch_and_bound.budget import Budget
from measurecvx.solver.branch_and_bound.settings import BUDGET
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.pricing.oracle import is_provable
from measurecvx.solver.pricing.proof import prove_pricing_result
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run


@dataclass(frozen=True)
class ProofSettings:
    required_margin: float = 0.8
    """The fraction of the unused tolerance that a proof may add to the gap, with `prove=True`."""
    default_margin: float = 0.4
    """The same by default. The rest covers recomputing the value and the error of a compressed likelihood."""
    stalled_margin: float = 0.1
    """By default, the fraction by which a proof may widen a gap that exceeds the tolerance."""
    max_stalled_gap: float = 900.0
    """In tolerances. By default a wider gap is not proved, since the status is then `user_limit`."""
    zero_objective: float = 1e-6
    """An objective that has fallen to this fraction of its initial size may be zero."""
    zero_tolerance: float = 1e-7
    """It counts as zero if the proof's rounding error exceeds it, or is within this fraction of the scale's floor.
    A fall from a poor start does not suffice."""


SETTINGS = ProofSettings()


def prove_infeasibility(iterate: Iterate, bound: DualBound, is_required: bool) -> tuple[bool, bool]:
    """Whether `bound` on the least violation is proved to be positive, and whether it may still be reported as such."""
    budget = Budget(is_required, min_operations=BUDGET.infeasibility_floor)
    revised, is_proved = prove_bound(iterate, bound, bound.compute_bound(iterate) / 2, budget, can_restart=True)
    return is_proved, is_proved or (not is_required and revised.compute_bound(iterate) > 0)


def prove_optimality(run: Run) -> bool | None:
    """Replace the best bound of `run` by that of a proof. Return whether it is proved, or None if none was tried."""
    incumbent = run.incumbent
    bound = run.best_bound
    if incumbent is None or bound is None:
        return None
    is_required = bool(run.options.prove)
    tolerance = run.options.tol * run.get_scale(incumbent)
    gap = run.get_remaining_gap()
    is_closed = run.is_gap_closed()
    if not (is_required or is_closed or (run.has_scale_floor and gap <= SETTINGS.max_stalled_gap * tolerance)):
        return None
    if gap < tolerance:
        margin = (SETTINGS.required_margin if is_required else SETTINGS.default_margin) * (tolerance - gap)
    else:
        margin = gap * (1.0 if is_required else SETTINGS.stalled_margin * (gap > tolerance))
    can_restart = (is_closed or run.has_scale_floor) and not run.driver.is_at_max_rounds
    budget = Budget(is_required)
    revised, is_proved = prove_bound(incumbent, bound, margin, budget, can_restart, may_be_zero(run, incumbent))
    revised_gap = run.compute_gap(incumbent, revised)
    if is_proved and gap <= tolerance < revised_gap:  # by the rounding error that was allowed
        is_proved = rescale_zero_optimum(run, incumbent, revised_gap)
        revised = revised if is_proved or is_required else bound
    run.set_result(incumbent, revised)
    if is_required and not is_proved:
        run.remove_scale_floor()
    return is_proved


def complete_deferred_pricing(run: Run, bound: DualBound) -> None:
    """Do the global search that the pricing of `bound` left to a proof, which then failed or was not tried.

    Raises:
        MissedMaximumError: If the search finds a violation, and the solve may go on. It is added to the grid.
    """
    incumbent = run.incumbent
    assert incumbent is not None
    blocks = run.program.blocks
    for block, result in zip(blocks, bound.pricing_results):
        if result.is_deferred:
            block.scan.proof_caches[0].record_unfinished_proof()
    searched = run.compute_dual_bound(replace(incumbent, duals=bound.duals), bound.w, bound.offset, is_global=True)
    loss = bound.compute_bound(incumbent) - searched.compute_bound(incumbent)
    max_loss = SETTINGS.default_margin * run.options.tol * run.get_scale(incumbent)
    if (
        loss > max_loss + SETTINGS.stalled_margin * run.compute_gap(incumbent, bound)
        and not run.driver.is_at_max_rounds
    ):
        pairs = zip(blocks, searched.pricing_results)
        if sum(block.scan.add_maximizers(result.points[:1]) for block, result in pairs):
            raise MissedMaximumError
    if not run.options.prove:
        run.set_result(incumbent, searched)


def is_deferred(bound: DualBound) -> bool:
    """Whether `bound` is valid only once a proof has finished."""
    return any(result.is_deferred and not result.is_proved for result in bound.pricing_results)


def may_be_zero(run: Run, incumbent: Iterate) -> bool:
    """Whether the tolerance at `incumbent` may be below the rounding error of a proof."""
    return incumbent.size <= SETTINGS.zero_objective * run.reference_size


def rescale_zero_optimum(run: Run, incumbent: Iterate, gap: float) -> bool:
    """Whether the optimum is zero to a proof's rounding error `gap`. If so, the run's scale grows to cover that."""
    if is_zero := incumbent.size <= gap or gap <= SETTINGS.zero_tolerance * run.compute_floor(incumbent):
        run.raise_min_scale(2 * gap / run.options.tol)
    return is_zero


def prove_bound(
    iterate: Iterate, bound: DualBound, margin: float, budget: Budget, can_restart: bool, allow_rounding: bool = False
) -> tuple[DualBound, bool]:
    """`bound` after branch and bound on each block, and whether it is proved to within `margin`.

    Raises:
        MissedMaximumError: If `can_restart` and the proof finds a point that pricing missed. It is added to the grid.
    """
    program = iterate.program
    results = []
    for block, block_slice, atoms, result in zip(
        program.blocks, program.block_slices, iterate.atoms, bound.pricing_results
    ):
        w = bound.w[block_slice]
        if not w.any():
            results.append(replace(result, is_proved=result.is_proved or budget.is_required or is_provable(block)))
            continue
        block_margin = margin / len(program.blocks) / min(block.get_mass_bound(atoms), 1e300)
        result, missed = prove_pricing_result(block, atoms, w, result, block_margin, budget, allow_rounding)
        if len(missed) and can_restart and block.scan.add_maximizers(missed):
            raise MissedMaximumError
        results.append(result)
    return replace(bound, pricing_results=tuple(results)), all(result.is_proved for result in results)

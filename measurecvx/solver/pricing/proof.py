"""The last stage of pricing: replace the search's estimate of each supremum by a proved bound."""

from dataclasses import replace

import numpy as np

from measurecvx.arrays import EPSILON, Array, Indices
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.branch_and_bound.budget import Budget
from measurecvx.solver.branch_and_bound.search import Proof, prove_upper_bound
from measurecvx.solver.branch_and_bound.settings import BRANCHING, BUDGET
from measurecvx.solver.branch_and_bound.terms import Term, evaluate_terms
from measurecvx.solver.pricing.oracle import PricingResult, Scope, is_provable, solve_pricing_problem
from measurecvx.solver.scale.tail_proof import prove_tails


def prove_pricing_result(
    block: Block,
    atoms: Atoms,
    w: Array,
    result: PricingResult,
    margin: float,
    budget: Budget,
    allow_rounding: bool = False,
) -> tuple[PricingResult, Array]:
    """Try to prove that no supremum exceeds its estimate in `result` by more than `margin`.

    Return the new result, and the points (n, dim) that the search missed. If the proof does not finish, the upper
    bounds are the best proved ones when `budget.is_required`, and otherwise the highest values found.
    With `allow_rounding`, the margin grows to cover the proof's own rounding error at the maximizers.
    """
    family = block.family
    missed_points = [atoms.points[:0]]
    if result.is_proved or not (budget.is_required or is_provable(block)):
        return result, missed_points[0]
    if family.source_points is not None:
        raise ValueError("Cannot prove a bound with transport_cost on a continuous domain. Solve without prove=True.")
    budget = replace(
        budget, completed_operations=result.state.operation_count + len(block.scan.points) * block.operation_count
    )
    cost = 0.0 if family.cost is None else w[-1]
    proved_bounds = result.upper_bounds.copy()
    estimates = result.upper_bounds.copy()
    is_proved = True
    for member in range(len(family)):
        terms = _build_terms(block, w * (1.0 if family.signs is None else family.signs[member]))
        threshold = (
            max(result.upper_bounds.max(), 0.0) if family.has_free_mass else result.upper_bounds[member]
        ) + margin
        known_points = atoms.points[atoms.members == member]
        if allow_rounding:
            known_points = np.vstack([known_points, result.points[result.violations > -margin]])
        proof = prove_terms(block, terms, threshold - cost, known_points, budget, allow_rounding, member)
        points = proof.violating_points
        if not proof.is_proved and not len(points) and len(proof.candidate_points):
            starts = proof.candidate_points, np.full(len(proof.candidate_points), member)
            local = solve_pricing_problem(block, atoms, w, margin / 100, result.state, Scope.LOCAL, starts)
            points = local.points[local.members == member]
        values = evaluate_terms(terms, points) + cost if len(points) else np.empty(0)
        missed_points.append(points[values > threshold])
        estimates[member] = values.max(where=values > threshold, initial=estimates[member])
        proved_bounds[member] = proof.upper_bound + cost
        is_proved &= proof.is_proved
    upper_bounds = proved_bounds if is_proved or budget.is_required else estimates
    return replace(result, upper_bounds=upper_bounds, is_proved=is_proved), np.vstack(missed_points)


def prove_terms(
    block: Block,
    terms: list[Term],
    threshold: float,
    known_points: Array,
    budget: Budget,
    allow_rounding: bool,
    member: int = 0,
) -> Proof:
    """Branch and bound on `terms`, one for each part of `block`, from where the last proof for `member` ended."""
    if allow_rounding:
        # At an exact zero the rounding error vanishes too, and no box around it could be closed.
        threshold += EPSILON**2 * sum(
            np.abs(w) @ block.grid_means[1][rows] for (_, w, _), rows in zip(terms, block.part_slices)
        )
    multiple = BRANCHING.rounding_multiple * allow_rounding
    cache = block.scan.proof_caches[member]
    proof = prove_upper_bound(block.domain, terms, threshold, known_points, budget, multiple, cache)
    if block.domain.is_truncated:
        bound = max(proof.upper_bound, threshold)
        is_covered = (proof.is_proved or budget.is_required) and prove_tails(block, terms, bound)
        return replace(proof, upper_bound=bound if is_covered else np.inf, is_proved=proof.is_proved and is_covered)
    return proof


def find_positive_points(block: Block, index: int, rows: Indices) -> tuple[Array, bool]:
    """Points (n, dim) where one of `rows` of likelihood part `index` is positive, and whether none can exist."""
    part = block.parts[index]
    if not block.domain.freedom or not part.kernel.is_enclosable:
        return np.empty((0, block.domain.dim)), not block.domain.freedom
    w = np.zeros(part.kernel.size)
    w[rows] = 1.0
    # With this shift, exp(log F − shift) overflows wherever log F is finite.
    shift = np.full(len(w), -1e290) if part.log else None
    budget = Budget(is_required=False, min_operations=BUDGET.infeasibility_floor)
    proof = prove_upper_bound(block.domain, [(part.kernel, w, shift)], 1e-290, block.scan.points[:1], budget)
    return proof.violating_points, proof.is_proved


def _build_terms(block: Block, w: Array) -> list[Term]:
    parts = zip(block.parts, block.part_slices, block.scan.shifts)
    return [(part.kernel, w[rows], shift if part.log else None) for part, rows, shift in parts]

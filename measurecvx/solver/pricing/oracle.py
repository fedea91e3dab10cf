"""The pricing oracle: maximize the certificate ⟨w, F(β)⟩ over a block's domain. `proof.py` proves its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from measurecvx.arrays import Array, Indices, apply_in_batches
from measurecvx.numerics.finite_differences import STENCILS
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.geometry import find_distinct_rows
from measurecvx.solver.pricing.certificate import Certificate, Starts, assign_member
from measurecvx.solver.pricing.local.maximize import find_local_maxima
from measurecvx.solver.pricing.local.newton import LocalMaxima, StencilObjective, StoppingCriteria
from measurecvx.solver.pricing.settings import ORACLE, get_heuristics
from measurecvx.solver.pricing.starts.couplings import find_coupling_part, generate_coupling_starts
from measurecvx.solver.pricing.starts.grid_maxima import find_grid_maxima
from measurecvx.solver.pricing.starts.sampling import (
    generate_multistart,
    generate_plateau_starts,
    generate_random_starts,
)
from measurecvx.solver.pricing.starts.structured import generate_structured_starts
from measurecvx.solver.pricing.starts.subdivision import needs_subdivision
from measurecvx.solver.pricing.state import PricingState
from measurecvx.solver.program import RELATIVE_ROUNDING
from measurecvx.solver.settings import TOLERANCES


class Scope(Enum):
    """Which starts a pricing call uses. Each scope includes those before it."""

    LOCAL = auto()
    """The atoms and the promising maxima of the grid."""
    PRECISE = auto()
    """The same starts, to the precision of a global call. It replaces `FINAL` where a proof will cover the domain."""
    GLOBAL = auto()
    """Starts from the kernels' structure, and random starts."""
    FINAL = auto()
    """A large random multistart in high dimensions, for a call that may end the solve."""

    @property
    def is_global(self) -> bool:
        return self.value >= Scope.GLOBAL.value


@dataclass(frozen=True)
class PricingResult:
    """The n distinct local maxima of a certificate, by decreasing violation, and its supremum for each member."""

    points: Array
    members: Indices
    violations: Array
    """(n,) each maximum's value less its member's threshold."""
    upper_bounds: Array
    """(members,) the suprema. Unless `is_proved`, they are the search's estimates."""
    is_at_atom: Array
    """(n,) whether each maximum is, to the tolerance, at one of the atoms."""
    is_proved: bool
    state: PricingState
    """For the next call."""
    is_deferred: bool = False
    """Whether the search was only local, in place of a final one, because a proof is expected to cover the domain."""


def solve_pricing_problem(
    block: Block,
    atoms: Atoms,
    w: Array,
    tolerance: float,
    state: PricingState,
    scope: Scope,
    extra_starts: Starts | None = None,
) -> PricingResult:
    """Find the local maxima of ⟨w, F⟩ to an absolute `tolerance`, for a measure with these `atoms`."""
    is_deferred = scope is Scope.FINAL and state.expects_proof and _is_proof_likely(block)
    result = _search_domain(block, atoms, w, tolerance, state, Scope.PRECISE if is_deferred else scope, extra_starts)
    return replace(result, is_deferred=True) if is_deferred else result


def is_provable(block: Block) -> bool:
    """Whether branch and bound applies to the block's pricing problem."""
    return block.family.source_points is None and all(part.kernel.is_enclosable for part in block.parts)


def _is_proof_likely(block: Block) -> bool:
    """Whether the block's domain has few dimensions or its proofs have succeeded, and the last ones have not failed."""
    if not (block.domain.freedom and len(block.family) <= 2):
        return False
    caches = [block.scan.proof_caches[member] for member in range(len(block.family))]
    if any(cache.failure_count > ORACLE.max_refuted_proofs for cache in caches):
        return False
    is_smooth = block.domain.is_convex and not block.scan.partition.nonsmooth_parts
    max_dimension = ORACLE.smooth_deferral_dimension if is_smooth else 1
    return (block.domain.freedom <= max_dimension or any(c.success_count for c in caches)) and is_provable(block)


def _search_domain(
    block: Block,
    atoms: Atoms,
    w: Array,
    tolerance: float,
    state: PricingState,
    scope: Scope,
    extra_starts: Starts | None,
) -> PricingResult:
    certificate = Certificate(block, atoms, w, tolerance)
    is_continuous = bool(block.domain.freedom)
    scope = scope if is_continuous and get_heuristics().global_scope else Scope.LOCAL
    other_bound = -np.inf
    if (coupling := find_coupling_part(block)) is None:
        groups, state = _generate_planned_starts(certificate, state, scope)
    else:
        points, other_bound = generate_coupling_starts(certificate, coupling, tolerance, scope.is_global)
        groups = [(atoms.points, atoms.members), assign_member(points)]
    groups += [extra_starts] if extra_starts else []
    planned_count = sum(len(points) for points, _ in groups)
    groups += generate_random_starts(certificate, state) if scope.is_global and coupling is None else []
    groups += generate_multistart(certificate, state) if scope is Scope.FINAL and coupling is None else []
    starts, members = map(np.concatenate, zip(*groups))
    maxima = _maximize_certificate(certificate, starts, members, tolerance, state, scope)

    thresholds = certificate.thresholds[members]
    violations = maxima.values - thresholds
    estimates = maxima.values + maxima.errors
    upper_bounds = np.full(len(block.family), other_bound)
    np.maximum.at(upper_bounds, members, np.where(estimates >= thresholds, estimates, maxima.values))
    np.maximum.at(upper_bounds, atoms.members, certificate.atom_values)
    order = np.argsort(-violations, kind="stable")
    is_at_atom = np.zeros(len(starts), dtype=bool)
    is_random_discovery = False
    if is_continuous:
        is_at_atom[: len(atoms)] = maxima.values[: len(atoms)] - certificate.atom_values <= 100 * tolerance
        length_scale = block.scan.length_scale
        positions = length_scale.compute_positions(maxima.points, members, block.scan.partition.cell_domain)
        order = order[find_distinct_rows(positions[order], length_scale.step / 32)]
        violating = np.flatnonzero(violations > 100 * tolerance)
        if scope is Scope.FINAL and violating.size and violating[-1] >= planned_count:
            is_random_discovery = (
                violating[find_distinct_rows(positions[violating], length_scale.step / 4)][-1] >= planned_count
            )

    recent = maxima.points[order[violations[order] > 10 * tolerance][: ORACLE.recent_maximum_count]]
    new_state = replace(
        state,
        recent_maxima=(*state.recent_maxima[-ORACLE.recent_call_count :], recent),
        random_discovery_count=state.random_discovery_count + int(is_random_discovery),
        has_unknown_kinks=state.has_unknown_kinks or bool(maxima.is_nonsmooth[order].any()),
        operation_count=state.operation_count + certificate.operation_count,
    )
    if scope.is_global and needs_subdivision(block, new_state) and not needs_subdivision(block, state):
        return _search_domain(block, atoms, w, tolerance, new_state, scope, extra_starts)
    points = maxima.points[order]
    may_close_gap = violations.max() <= tolerance / TOLERANCES.pricing_fraction
    if scope is Scope.FINAL and extra_starts is None and may_close_gap:
        is_level = (violations[order] < -10 * tolerance) & (violations[order] > -ORACLE.plateau_deficit * tolerance)
        is_level &= maxima.errors[order] > 0  # a start that an atom covers has none, and has stopped short of it
        if len(plateau_starts := generate_plateau_starts(certificate, points[is_level], state.rng)):
            extra_starts = assign_member(np.vstack([points[:1], plateau_starts]))
            return _search_domain(block, atoms, w, tolerance, new_state, Scope.PRECISE, extra_starts)
    return PricingResult(
        points, members[order], violations[order], upper_bounds, is_at_atom[order], not is_continuous, new_state
    )


def _generate_planned_starts(
    certificate: Certificate, state: PricingState, scope: Scope
) -> tuple[list[Starts], PricingState]:
    """The starts that are not drawn at random, with the atoms first."""
    block = certificate.block
    atoms = certificate.atoms
    thresholds = None if scope.is_global else certificate.thresholds
    members, indices, _ = find_grid_maxima(block, atoms, certificate.w, thresholds)
    groups: list[Starts] = [(atoms.points, atoms.members)] if block.domain.freedom else []
    groups.append((block.scan.points[indices], members))
    if block.family.source_points is not None:
        members = np.arange(len(block.family))
        groups += [(points, members) for points in (block.family.source_points, *block.family.kink_points)]
    else:
        missed_points = block.scan.missed_points[-ORACLE.max_missed_points :]
        groups += [assign_member(missed_points, member) for member in range(len(block.family))]
    if not scope.is_global:
        return groups, state
    structured, state = generate_structured_starts(certificate, state)
    return groups + structured, state


def _maximize_certificate(
    certificate: Certificate, starts: Array, members: Indices, tolerance: float, state: PricingState, scope: Scope
) -> LocalMaxima:
    block = certificate.block
    atoms = certificate.atoms
    w = certificate.w
    thresholds = certificate.thresholds
    # A likelihood's certificate is a sum of components, whose logarithm Newton's method maximizes from further away.
    use_logarithm = block.is_likelihood and not block.family.has_free_mass and w.min() >= 0 and thresholds.min() > 0
    magnitudes = certificate.atom_values if use_logarithm else np.abs(atoms.columns) @ np.abs(w)
    magnitude = float(magnitudes.max(initial=0.0))
    if (mass := atoms.weights.sum()) > 0:
        magnitude = min(magnitude, ORACLE.max_noise_ratio * float(atoms.weights @ magnitudes / mass))
    unit = thresholds.min() if use_logarithm else 1.0
    thresholds = np.log(thresholds) if use_logarithm else thresholds

    is_local = scope is Scope.LOCAL
    min_fraction = ORACLE.row_fraction_factor * np.sqrt(tolerance / max(magnitude, tolerance, 1e-300))

    def transform(values: Array) -> Array:
        return np.log(np.maximum(values, 0)) if use_logarithm else values

    objective = StencilObjective(
        lambda points, indices: transform(certificate.evaluate(points, members[indices])),
        lambda points, indices: transform(
            certificate.evaluate_stencils(points, members[indices], min_fraction, is_adaptive=True)
        ),
    )
    criteria = StoppingCriteria(
        tolerance / unit,
        RELATIVE_ROUNDING * magnitude / unit,
        thresholds[members],
        relative_tolerance=ORACLE.local_relative_tolerance if is_local else ORACLE.global_relative_tolerance,
        is_covered=_build_coverage_test(block, atoms),
        groups=members,
        min_value=thresholds.min() - ORACLE.max_log_deficit if use_logarithm else -np.inf,
        plateau_deficit=0.0 if is_local else ORACLE.plateau_deficit * tolerance / unit,
    )
    maxima = find_local_maxima(objective, starts, block.scan.length_scale, block.scan.partition, criteria, state.rng)
    if not use_logarithm:
        return maxima
    values = np.exp(maxima.values)
    return replace(maxima, values=values, errors=values * np.expm1(maxima.errors))


def _build_coverage_test(block: Block, atoms: Atoms) -> Callable[[Array, Indices], Array] | None:
    """A test of whether points lie so near an atom that maximizing from the atom covers them."""
    if len(block.family) > 1 or not 0 < len(atoms) <= ORACLE.max_covering_atoms or not block.domain.freedom:
        return None
    length_scale = block.scan.length_scale
    cells = block.scan.partition.cell_domain
    widths = (STENCILS.spacings_per_radius * atoms.spacing / length_scale.compute_lengths(atoms.points)).min(axis=1)
    centres = length_scale.compute_positions(atoms.points, domain=cells)
    radii = length_scale.step * np.minimum(ORACLE.coverage_radius * widths, 1 / 4)

    def is_covered(points: Array, start_indices: Indices) -> Array:
        from scipy.spatial.distance import cdist

        is_near_atom = lambda positions: (cdist(positions, centres, "chebyshev") < radii).any(axis=1)
        positions = length_scale.compute_positions(points, domain=cells)
        return (start_indices >= len(atoms)) & apply_in_batches(is_near_atom, positions, len(centres))

    return is_covered

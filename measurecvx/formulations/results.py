"""Giving a solution's values to the user's measures, integrals, variables and constraints."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from measurecvx.compiler.assemble import Compiled
from measurecvx.compiler.compression import CompressedLikelihood
from measurecvx.compiler.layout import Layout
from measurecvx.discrete import Discrete
from measurecvx.expressions.leaves import Integral, is_symmetric
from measurecvx.expressions.transport import Transport
from measurecvx.formulations.base import Outcome
from measurecvx.formulations.certificate import MeasureCertificate
from measurecvx.formulations.settings import FORMULATION
from measurecvx.kernels import DeadlineExceededError
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.dual_bound import DualBound
from measurecvx.solver.program import RELATIVE_ROUNDING, Iterate
from measurecvx.solver.solution import Solution


def write_back(compiled: Compiled, solution: Solution) -> Outcome:
    if solution.status.has_no_optimum:
        return Outcome.without_optimum(solution.status, solution.is_proved)
    outcome = Outcome(solution.status, is_proved=solution.is_proved, reason=solution.reason)
    run = solution.run
    iterate = run.incumbent
    bound = run.best_bound
    if iterate is None:
        return outcome
    value = compiled.write_back(iterate.v, bound.duals.y if bound and bound.duals else None)
    for measure, block, atoms in zip(compiled.layout.measures, compiled.layout.blocks, iterate.atoms):
        measure.distribution = _build_discrete(block, atoms)
    outcome = replace(outcome, value=value, scale=run.get_scale(iterate))
    if bound is None:
        return outcome

    is_bound_global = bound.is_global or not compiled.program.is_continuous
    _write_certificates(compiled, iterate, bound)
    if is_bound_global:
        _write_transport_costs(compiled.layout, iterate, bound)
    correction = value - compiled.program.compute_value(iterate.v)
    correction *= abs(correction) > RELATIVE_ROUNDING * abs(value)
    gap = max(iterate.value + correction - bound.compute_bound(iterate), bound.compute_pricing_gap(iterate))
    gap += solution.tail_gap
    is_proved = solution.is_proved
    for likelihood in compiled.compressed:
        max_error = run.options.tol * outcome.scale - gap if is_proved else None
        value_error, gap_error, is_error_proved = _bound_compression_errors(
            compiled.layout, likelihood, solution, max_error
        )
        value -= value_error
        gap += gap_error
        is_proved &= is_error_proved
        likelihood.leaf.measure.multipliers[likelihood.leaf] = likelihood.leaf.reshape_value(likelihood.weights)
    return replace(
        outcome,
        value=value,
        bound=value - gap,
        violation=iterate.compute_penalty(bound.duals),
        is_proved=is_proved,
        is_bound_global=is_bound_global,
    )


def _bound_compression_errors(
    layout: Layout, likelihood: CompressedLikelihood, solution: Solution, max_error: float | None
) -> tuple[float, float, bool]:
    """The errors of a compressed `likelihood` in the value and in the gap, and whether the latter is proved.

    A proof is tried if `max_error` is given, and is used if it adds no more than that to the gap.
    """
    run = solution.run
    iterate = run.incumbent
    bound = run.best_bound
    assert iterate is not None and bound is not None
    index = layout.blocks.index(layout.parts[likelihood.leaf.id][0])
    atoms = iterate.atoms[index]
    mass = atoms.weights.sum()
    is_continuous = bool(likelihood.leaf.measure.domain.freedom)
    if max_error is not None and is_continuous:
        with suppress(DeadlineExceededError):
            value_error, certificate_error = likelihood.bound_errors(atoms.points, atoms.weights, run.options.tol)
            # The proof was for the multipliers of `bound`, which may differ from the iterate's by rounding.
            rows = layout.leaf_slices[likelihood.leaf.id]
            mismatch = np.nan_to_num(np.abs(iterate.w[rows] / bound.w[rows] - 1)).max()
            gap_error = (certificate_error + 2 * mismatch * likelihood.weights.sum() / mass) * mass
            if gap_error <= max_error:
                return value_error, gap_error, True
    result = bound.pricing_results[index]
    near_maxima = result.points[
        (result.violations > -FORMULATION.near_maximum_fraction * run.get_scale(iterate)) & ~result.is_at_atom
    ]
    value_error, certificate_error = likelihood.estimate_errors(atoms.points, atoms.weights, near_maxima)
    return value_error, certificate_error * mass, not is_continuous


def _write_certificates(compiled: Compiled, iterate: Iterate, bound: DualBound) -> None:
    layout = compiled.layout
    for index, (measure, block, atoms) in enumerate(zip(layout.measures, layout.blocks, iterate.atoms)):
        w = bound.w[compiled.program.block_slices[index]]
        measure.multipliers = {}
        measure.certificate_function = MeasureCertificate(block, w, block.compute_thresholds(atoms, w))
    for leaf in layout.integrals:
        rows = layout.leaf_slices[leaf.id]
        if len(w := bound.w[rows]) == leaf.size:
            leaf.set_multiplier(w, iterate.v[rows], _is_symmetric_kernel(leaf, layout))


def _write_transport_costs(layout: Layout, iterate: Iterate, bound: DualBound) -> None:
    """Give each transport cost its plan's cost where that is the least, which saves a dense linear program.

    Another plan for the same measure changes the certificate only through the cost, so the plan's excess cost is at
    most the pricing gap divided by the cost's multiplier.
    """
    for leaf in layout.costs:
        index = layout.leaf_slices[leaf.id].start
        max_gap = -bound.w[index] * iterate.v[index] * FORMULATION.plan_tolerance
        if isinstance(leaf, Transport) and bound.compute_pricing_gap(iterate) < max_gap:
            leaf.set_plan_cost(float(iterate.v[index]))


def _is_symmetric_kernel(leaf: Integral, layout: Layout) -> bool:
    """Whether the kernel is a symmetric matrix everywhere, so that only the symmetric part of its multiplier counts."""
    if leaf.ndim != 2 or leaf.log:
        return False
    block, index = layout.parts[leaf.id]
    return is_symmetric(block.compute_mean(index, irregular=True).reshape(leaf.shape))


def _build_discrete(block: Block, atoms: Atoms) -> Discrete:
    """The user's measure, in which the members' atoms at one point are summed."""
    signs = np.ones(len(atoms)) if block.family.signs is None else block.family.signs[atoms.members]
    points = atoms.points
    weights = signs * atoms.weights
    if len(block.family) > 1 and len(points):
        # Members that share a point each find it only to the precision of pricing.
        cells = np.round(block.domain.to_unit(points), 7) if block.domain.freedom else points
        _, first_indices, cell_indices = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        representatives = first_indices[cell_indices.ravel()]
        # Atoms on either side of a jump are as near as that, but are distinct.
        values = atoms.columns[:, : block.size - len(block.family.costs)] * signs[:, None]
        row_scales = np.maximum(
            np.abs(values).max(axis=0), FORMULATION.min_row_scale * block.grid_means[1][: values.shape[1]]
        )
        is_distinct = (
            np.abs(values - values[representatives]) > FORMULATION.distinct_column_tolerance * row_scales
        ).any(axis=1)
        weights = np.bincount(np.where(is_distinct, np.arange(len(points)), representatives), weights, len(points))
    return Discrete(block.domain.to_user_points(points[weights != 0]), weights[weights != 0], block.domain.names)

"""Choosing each block's core from a program's constants, or from an answer."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.domains import Domain
from measurecvx.domains.settings import CORE
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.program import ConeRows, Iterate, Program
from measurecvx.solver.scale.core import RowConstants, grade_domain, select_domain
from measurecvx.solver.term import Squares


@dataclass(frozen=True)
class RegradingSettings:
    max_row_ratio: float = 1e3
    """A row whose mean over the domain exceeds its constant by more than this is badly scaled."""
    sample_count: int = 16
    """The points from which that mean is estimated. The grid would not do, since a density's kernels may be infinite
    on its faces."""
    tail_fraction: float = 0.02
    """This fraction of an answer's mass may lie outside its core, on each side."""
    max_mismatch: float = 10.0
    """An unfinished answer that is narrower than the core, or further from it, by this factor gets its own core."""
    max_unresolved_ratio: float = 1e4
    """A uniform grid has about this many cells at most, so it does not resolve an answer that is this much narrower."""


SETTINGS = RegradingSettings()


def regrade_from_constants(program: Program) -> bool:
    """Give each block the domain that suits the program's constants. Return whether any domain changed."""
    has_changed = False
    for block, span in zip(program.blocks, program.block_slices):
        if not block.domain.graded_axes.any() or any(part.likelihood for part in block.parts):
            continue
        if not block.user_domain.is_wide and (block.family.has_free_mass or not (program.rows or program.terms)):
            continue
        constants = _collect_constants(program, block, span)
        key = (constants.constants.tobytes(), constants.matrix.data.tobytes(), program.cost[span].tobytes())
        if not block.update_constants_key(key):
            continue
        domain = select_domain(block.user_domain, block.parts, block.family.source_points, constants)
        if not _have_same_metric(domain, block.domain):
            block.set_domain(domain)
            has_changed = True
    return has_changed


def regrade_from_answer(iterate: Iterate, is_converged: bool, is_feasible: bool) -> bool:
    """Move each block's core to the iterate's atoms, if it does not suit them. Return whether any core moved.

    A converged answer keeps its metric, unless it lies in the first cell of a uniform grid around the origin. A domain
    that is neither wide nor graded keeps its metric if any feasible measure was found on it.
    """
    has_changed = False
    for block, atoms in zip(iterate.program.blocks, iterate.atoms):
        is_eligible = block.is_graded or block.user_domain.is_wide or not is_feasible
        if is_eligible and atoms.weights.any() and (core_ends := _fit_core(block, atoms, is_converged)) is not None:
            block.set_domain(grade_domain(block.user_domain, block.parts, core_ends))
            has_changed = True
    return has_changed


def _fit_core(block: Block, atoms: Atoms, is_converged: bool) -> Array | None:
    """A core (dim, 2) around the bulk of the atoms, or None if the present one is as good."""
    domain = block.domain
    default = block.user_domain.core
    present = domain.core if block.is_graded else domain
    fractions = [SETTINGS.tail_fraction, 1 - SETTINGS.tail_fraction]
    first, last = np.quantile(atoms.points, fractions, axis=0, weights=atoms.weights, method="inverted_cdf")
    centres = (first + last) / 2
    radii = np.where(
        last > first,
        last - first,
        np.maximum(default.upper - default.lower, CORE.min_relative_radius * np.abs(centres)),
    )
    widths = present.upper - present.lower
    if is_converged:
        is_uniform = (widths == domain.upper - domain.lower) & (default.upper - default.lower < widths)
        is_moved = is_uniform & (SETTINGS.max_unresolved_ratio * (np.abs(centres - default.lower) + radii) < widths)
    else:
        distances = np.abs(centres - present.lower) + radii
        is_moved = (SETTINGS.max_mismatch * radii < widths) | (distances > SETTINGS.max_mismatch * widths)
    is_moved &= domain.graded_axes
    # A core at the truncation would only move the truncation further out.
    is_at_truncation = (
        domain.is_truncated and (radii + np.abs(centres) > 0.1 * (domain.upper - domain.lower))[is_moved].any()
    )
    if not is_moved.any() or is_at_truncation:
        return None
    fitted = np.c_[centres - radii, centres + radii].clip(domain.lower[:, None], domain.upper[:, None])
    return np.where(is_moved[:, None], fitted, np.c_[present.lower, present.upper])


def _collect_constants(program: Program, block: Block, span: slice) -> RowConstants:
    """The constraint rows and the residuals of sums of squares, restricted to the kernels of one block."""
    width = len(program.cost)
    rows = (program.rows or ConeRows.make_empty(width)).relax_smooth_rows()
    matrices = [rows.A]
    constants = [rows.b]
    for term in program.terms:
        if isinstance(term.function, Squares) and term.offset is not None:
            is_slice = isinstance(term.matrix, slice)
            matrices.append(sp.eye_array(width, format="csr")[term.matrix] if is_slice else term.matrix)
            constants.append(-term.offset)
    matrix = sp.vstack(matrices, format="csr") if len(matrices) > 1 else rows.A
    size = sum(part.kernel.size for part in block.parts)
    block_matrix = matrix[:, span.start : span.start + size]
    is_alone = np.diff(block_matrix.indptr) == np.diff(matrix.indptr)
    is_lower_limit = np.ones(len(is_alone), dtype=bool)
    is_lower_limit[rows.cones.zero : rows.cones.size] = False
    is_upper_limit = is_lower_limit.copy()
    is_upper_limit[rows.cones.nonnegative_rows] = True
    used = np.flatnonzero(np.diff(block_matrix.indptr))
    values = np.concatenate(constants)[used]
    mass = float(block.family.masses.sum())
    allows_default_core = not rows.cones.psd and all(
        term.function.is_coercive or term.function.is_separable for term in program.all_terms
    )
    is_badly_scaled = False
    # An information matrix may be singular where the constraints put most of the mass, so that is no core for it.
    if values.any() and allows_default_core and not block.family.has_free_mass:
        points = block.domain.make_generic_points(SETTINGS.sample_count)
        pieces = (
            np.zeros(p.kernel.size) if p.log else np.abs(p.kernel.evaluate(points)).mean(axis=0) for p in block.parts
        )
        means = abs(block_matrix[used]) @ np.concatenate(list(pieces))
        is_excessive = (mass * means > SETTINGS.max_row_ratio * np.abs(values)) & (values != 0) & is_alone[used]
        is_badly_scaled = block.is_graded or bool(is_excessive.any())
    cost = None if program.all_terms or not program.has_linear_cost else program.cost[span][:size]
    return RowConstants(
        block_matrix[used],
        values,
        (is_upper_limit & is_alone)[used],
        (is_lower_limit & is_alone)[used],
        cost,
        mass,
        allows_default_core,
        is_badly_scaled,
    )


def _have_same_metric(first: Domain, second: Domain) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    pairs = ((first, second), (first.core, second.core))
    return all(np.array_equal(a.lower, b.lower) and np.array_equal(a.upper, b.upper) for a, b in pairs)

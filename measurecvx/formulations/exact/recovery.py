"""Discrete measures that have the moments of a relaxation's solution."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import EPSILON, Array, Indices
from measurecvx.compiler.exact.program import ExactSolution
from measurecvx.compiler.exact.relaxation import MomentRelaxation
from measurecvx.compiler.exact.settings import EXACT
from measurecvx.domains import Box, Domain
from measurecvx.expressions.coupling import build_monotone_plan


@dataclass(frozen=True)
class LabelledAtoms:
    """`points` (n, dim) with their `weights`, the piece of the loss at each, and the base point that it comes from."""

    points: Array
    weights: Array
    pieces: Indices
    members: Indices


def generate_measures(relaxation: MomentRelaxation, solution: ExactSolution) -> Iterator[LabelledAtoms]:
    """Candidates for the worst-case measure, from the simplest to the most faithful. The caller checks them.

    By Jensen's inequality one atom at each cell's mean is optimal, unless a constraint needs the cell's variance.
    """
    multiplier = solution.get_divisor(relaxation)
    variables = solution.variables / multiplier
    masses = np.maximum(variables[relaxation.masses], solution.slack[relaxation.mass_rows] / multiplier).clip(
        min=1e-300
    )
    bound = relaxation.model.ambiguity.covariance_bound
    has_variance = len(relaxation.products) > 0 or (bound is not None and bound.is_equality)
    for cutoff in EXACT.cutoffs:
        atoms = _build_cell_means(relaxation, variables, masses, cutoff)
        yield atoms
        if has_variance:
            yield _add_variance(relaxation, variables, atoms, max(cutoff, EXACT.min_variance))


def _build_cell_means(relaxation: MomentRelaxation, variables: Array, masses: Array, cutoff: float) -> LabelledAtoms:
    model = relaxation.model
    domain = model.domain
    cells = relaxation.cells
    fractions = relaxation.base_masses / model.mass
    moments = variables[relaxation.first_moments[:, : domain.dim]]
    is_kept = masses > cutoff * masses.sum(axis=0)
    # On an unbounded domain a vanishing mass may carry a moment to infinity. A heavier cell of the same piece can
    # take over a first moment. Otherwise the atom stays, far away, and approximates the limit.
    sizes = np.abs(np.hstack([moments, variables[relaxation.second_moments]])).max(axis=1)
    is_escaping = sizes > cutoff * np.bincount(cells.ravel(), np.tile(fractions, len(cells)))
    is_escaping[cells[is_kept]] = False
    for piece in np.flatnonzero(is_escaping[cells].any(axis=1)):
        heaviest = masses[piece].argmax()
        escaping = np.unique(cells[piece][is_escaping[cells[piece]]])
        total = moments[escaping].sum(axis=0)
        moments[escaping] = 0
        moments[cells[piece, heaviest]] += total
        is_kept[piece, heaviest] = True
    masses = masses * is_kept
    masses *= fractions / masses.sum(axis=0)
    pieces, members = is_kept.nonzero()
    kept_cells = cells[is_kept]
    displacements = moments[kept_cells] / np.bincount(kept_cells, masses[is_kept])[kept_cells, None]
    displacements[np.abs(displacements) < cutoff] = 0
    scales = relaxation.scales[1 : 1 + domain.dim]
    points = relaxation.bases[members, 1 : 1 + domain.dim] + displacements * scales
    for ends in (domain.lower, domain.upper):
        points = np.where(np.abs(points - ends) < cutoff * scales, ends, points)
    return LabelledAtoms(domain.project(points), model.mass * masses[is_kept], pieces, members)


def _add_variance(relaxation: MomentRelaxation, variables: Array, means: LabelledAtoms, cutoff: float) -> LabelledAtoms:
    """Replace each of `means` by atoms that also have its cell's second moments."""
    model = relaxation.model
    dim = model.domain.dim
    scales = relaxation.scales[1 : 1 + dim]
    is_unlifted = relaxation.products[:, 1] <= dim
    first, second = relaxation.products[is_unlifted].T - 1
    blocks = [np.arange(dim)]
    if isinstance(model.domain, Box) and relaxation.components:  # on a box, each can use the whole width
        blocks = [coordinates[coordinates <= dim] - 1 for coordinates in relaxation.components]
    groups = []
    for index, (point, weight) in enumerate(zip(means.points, means.weights)):
        fraction = weight / model.mass
        excess = np.zeros((dim, dim))
        if (bound := model.ambiguity.covariance_bound) is None:
            cell = relaxation.cells[means.pieces[index], means.members[index]]
            offset = (point - relaxation.bases[means.members[index], 1 : 1 + dim]) / scales
            moments = variables[relaxation.second_moments[cell, is_unlifted]]
            excess[first, second] = excess[second, first] = moments - fraction * offset[first] * offset[second]
        elif index == means.weights.argmax():
            excess = bound.compute_slack(means.points, means.weights) / np.outer(scales, scales) / model.mass
        directions = []
        for axes in blocks:
            variances, vectors = np.linalg.eigh(excess[np.ix_(axes, axes)])
            is_kept = variances > cutoff
            directions.append(np.zeros((is_kept.sum(), dim)))
            directions[-1][:, axes] = (vectors[:, is_kept] * np.sqrt(variances[is_kept] / fraction)).T * scales[axes]
        stacked = np.vstack(directions)
        max_steps = _find_max_steps(model.domain, point, np.vstack([stacked, -stacked])).reshape(2, -1)
        splits = np.cumsum([len(part) for part in directions])[:-1]
        offsets, probabilities = _couple_offsets([*map(_spread_point, directions, np.split(max_steps, splits, axis=1))])
        groups.append((point + offsets, weight * probabilities, np.full(len(offsets), index)))
    points, weights, sources = map(np.concatenate, zip(*groups))
    return LabelledAtoms(model.domain.project(points), weights, means.pieces[sources], means.members[sources])


def _couple_offsets(distributions: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The sum of random offsets, each given by its values (n, dim) and probabilities, under a monotone coupling."""
    offsets, probabilities = distributions[0]
    for other_offsets, other_probabilities in distributions[1:]:
        first, second, probabilities = build_monotone_plan(probabilities, other_probabilities)
        offsets = offsets[first] + other_offsets[second]
    is_kept = probabilities > 16 * EPSILON * (len(distributions) > 1)  # the cumulative sums differ by rounding
    return offsets[is_kept], probabilities[is_kept]


def _spread_point(directions: Array, max_steps: Array) -> tuple[Array, Array]:
    """Offsets (n, dim) and their probabilities, with mean zero and covariance Σ vvᵀ over `directions` (r, dim).

    Direction v gets probability p, on the two offsets a·v and −b·v with a·b·p = 1. Those are within `max_steps`
    (2, r) if the sum of 1 / (a·b) over the longest steps is at most one.
    """
    has_slack = max_steps.prod(axis=0) > 0.5
    if not has_slack.any():
        return np.zeros((1, directions.shape[1])), np.ones(1)
    directions = directions[has_slack]
    forward, backward = max_steps[:, has_slack]
    probabilities = 1 / (forward * backward)
    probabilities += max(1 - probabilities.sum(), 0) / len(directions)
    probabilities /= probabilities.sum()
    forward = np.clip(probabilities**-0.5, 1 / (probabilities * backward), forward)
    backward = 1 / (probabilities * forward)
    offsets = np.vstack([forward[:, None] * directions, -backward[:, None] * directions])
    return offsets, (np.array([backward, forward]) * probabilities / (forward + backward)).ravel()


def _find_max_steps(domain: Domain, point: Array, directions: Array) -> Array:
    """The largest multiple (n,) of each of `directions` (n, dim) that can be added to `point` within `domain`."""
    if not len(directions):
        return np.empty(0)
    lower, upper = EXACT.boundary_step_range
    section_count = max(EXACT.max_section_entry_count // directions.size, 2)
    fractions = np.arange(1, section_count) / section_count
    inside = np.full(len(directions), lower)
    log_width = np.log(upper / lower)
    while log_width > EXACT.boundary_step_tolerance:
        steps = inside[:, None] * np.exp(log_width * fractions)
        trials = point + steps[:, :, None] * directions[:, None]
        is_inside = domain.contains(trials.reshape(-1, len(point))).reshape(steps.shape)
        inside = np.maximum(inside, (steps * np.logical_and.accumulate(is_inside, axis=1)).max(axis=1))
        log_width /= section_count
    return inside

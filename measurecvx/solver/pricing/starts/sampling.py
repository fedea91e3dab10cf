"""Starts selected among random points, which no earlier call has seen."""

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.finite_differences import STENCILS
from measurecvx.solver.geometry import find_nearest_neighbors, interpolate_points, sample_neighbors
from measurecvx.solver.pricing.certificate import Certificate, Starts, assign_member
from measurecvx.solver.pricing.grid.table import subsample
from measurecvx.solver.pricing.settings import get_heuristics
from measurecvx.solver.pricing.starts.grid_maxima import compute_start_limit, find_discrete_maxima, select_highest
from measurecvx.solver.pricing.starts.settings import SAMPLING
from measurecvx.solver.pricing.state import PricingState


def generate_random_starts(certificate: Certificate, state: PricingState) -> list[Starts]:
    """The random points that are higher than their neighbours, which include the grid and the atoms."""
    block = certificate.block
    atoms = certificate.atoms
    if block.family.source_points is not None:
        return (
            _generate_transport_starts(certificate, block.family.source_points, state)
            if get_heuristics().transport_starts
            else []
        )
    if not get_heuristics().random_starts:
        return []
    points = _sample_points(certificate, state)
    atom_values = np.where(atoms.members == np.arange(len(block.family))[:, None], certificate.atom_values, -1e300)
    # The single-precision grid must not hide a random point that is really higher.
    grid_values = certificate.grid_values - 1e-6 * np.abs(certificate.grid_values) * block.is_likelihood
    all_points = np.concatenate([points, block.scan.points, atoms.points])
    groups = []
    for member, values in enumerate(np.hstack([certificate.evaluate_members(points), grid_values, atom_values])):
        subset = (
            None if block.domain.dim == 1 else select_highest(np.arange(len(values)), values, SAMPLING.max_ranked_count)
        )
        indices, estimates = find_discrete_maxima(
            values, block.scan.length_scale.find_neighbours(all_points, subset), subset
        )
        is_new = indices < len(points)
        indices = select_highest(indices[is_new], estimates[is_new], compute_start_limit(block, atoms))
        groups.append(assign_member(points[indices], member))
    return groups


def generate_multistart(certificate: Certificate, state: PricingState) -> list[Starts]:
    """The highest of many more random points, for a certificate with more maxima than the grid can separate."""
    block = certificate.block
    domain = block.domain
    is_needed = domain.freedom + bool(state.random_discovery_count) > SAMPLING.multistart_dimension
    if not (is_needed and get_heuristics().random_multistart) or block.family.source_points is not None:
        return []
    growth = SAMPLING.multistart_growth ** min(state.random_discovery_count, 8)
    dimension_growth = SAMPLING.multistart_growth ** (domain.freedom - SAMPLING.multistart_dimension)
    count = min(SAMPLING.multistart_counts[0] * growth * dimension_growth, SAMPLING.multistart_counts[1])
    operations = min(SAMPLING.multistart_operations[0] * growth, SAMPLING.multistart_operations[1])
    point_cost = block.operation_count + domain.move_operation_count
    count = int(min(count, operations / ((domain.freedom + 1) * (domain.freedom + 2) / 2 * point_cost) + 1))
    points = domain.sample(SAMPLING.candidates_per_start * count, state.rng)
    fractions = domain.to_unit(points)
    expanded = fractions[::2] + (SAMPLING.expansion - 1) * (fractions[::2] - fractions.mean(axis=0))
    points[::2] = domain.project(domain.from_unit(expanded.clip(0, 1)))
    violations = certificate.evaluate_members(points) - certificate.thresholds[:, None]
    highest = select_highest(np.arange(violations.size), violations.ravel(), count)
    members, indices = np.unravel_index(highest, violations.shape)
    return [(points[indices], members)]


def generate_plateau_starts(certificate: Certificate, points: Array, rng: np.random.Generator) -> Array:
    """More starts (n, dim) among distinct local maxima `points` that all lie just below the threshold.

    Many of those show that a likelihood row is level on a surface. Where the tail of another row crosses it, there is a
    maximum with a small basin.
    """
    block = certificate.block
    is_plateau = block.is_likelihood and block.domain.freedom > 2 and len(points) >= SAMPLING.min_plateau_points
    if not (is_plateau and get_heuristics().plateau_starts):
        return points[:0]
    origins = points[np.resize(rng.permutation(len(points)), SAMPLING.plateau_start_count)]
    return sample_neighbors(block.domain, origins, 1, np.array(SAMPLING.plateau_length), rng)


def _generate_transport_starts(certificate: Certificate, sources: Array, state: PricingState) -> list[Starts]:
    """For each sample of a transport plan, its best points on the grid, near its source, and among the other atoms."""
    atoms = certificate.atoms
    domain = certificate.block.domain
    scan = certificate.block.scan
    members = np.arange(len(sources))
    doublings = min(state.random_discovery_count + max(domain.freedom - 2, 0), SAMPLING.max_transport_doublings)
    count = max(min(1 << doublings, SAMPLING.multistart_counts[1] // (4 * len(sources))), 1)
    candidate_count = SAMPLING.candidates_per_start * count

    keep_count = min(domain.freedom, 2) * count
    family = certificate.block.family
    w = certificate.w
    groups = []

    def add_best(points: Array, scores: Array, row_members: Indices) -> None:
        """Add the highest `points` (rows, n, dim) of each row of `scores` (rows, n)."""
        best = _find_highest_columns(scores, keep_count)
        rows, ranks = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
        groups.append((points[rows, best[rows, ranks]], row_members[rows]))

    for batch, values in family.iterate_values(scan.compute_certificate(w), scan.points, w):
        highest = _find_highest_columns(values, candidate_count)
        scores = np.take_along_axis(values, highest, 1)
        is_maximum = scores >= values[np.arange(len(batch))[:, None, None], scan.neighbours[highest]].max(axis=2)
        is_maximum &= highest != values.argmax(axis=1)[:, None]
        add_best(scan.points[highest], np.where(is_maximum, scores, -np.inf), batch)

    max_distance = np.abs(domain.to_unit(atoms.points) - domain.to_unit(sources[atoms.members])).max(initial=scan.cell)
    lengths = max_distance * state.rng.uniform(0.2, 1, (len(sources), candidate_count, 1))
    nearby = sample_neighbors(domain, sources, candidate_count, lengths, state.rng)
    nearby_scores = certificate.evaluate(nearby, members.repeat(candidate_count)).reshape(len(sources), -1)
    add_best(nearby.reshape(*nearby_scores.shape, -1), nearby_scores, members)

    # A maximum of the payoff that has attracted one sample may attract another.
    moved = atoms[subsample(np.flatnonzero((atoms.points != sources[atoms.members]).any(axis=1)), len(scan.points))]
    if len(moved):
        for batch, values in family.iterate_values(
            certificate.block.compute_kernel_sum(moved.points, w), moved.points, w
        ):
            scores = np.where(moved.members == batch[:, None], -np.inf, values)
            add_best(np.broadcast_to(moved.points, (*scores.shape, domain.dim)), scores, batch)
    return groups


def _find_highest_columns(scores: Array, count: int) -> Indices:
    """The columns (rows, count) of the highest entries of each row, in no order."""
    return np.argpartition(-scores, min(count, scores.shape[1]) - 1)[:, :count]


def _sample_points(certificate: Certificate, state: PricingState) -> Array:
    """Random points anywhere, at the narrow maxima, around the atoms and between them, and the recent maxima."""
    atoms = certificate.atoms
    domain = certificate.block.domain
    scan = certificate.block.scan
    rng = state.rng
    count = max(SAMPLING.entries * domain.freedom**2 // scan.rows, scan.size // 2)
    count = min(count, scan.size, SAMPLING.max_point_count)
    centres = scan.length_scale.centres
    narrow_count = min(3 * count // 8, 8 * domain.freedom * len(centres))
    points = [domain.sample(count // 2 + 1 - narrow_count, rng)]
    if narrow_count:
        centres = centres[rng.integers(len(centres), size=narrow_count)]
        points.append(sample_neighbors(domain, centres, 1, scan.length_scale.compute_lengths(centres)[:, None], rng))
    points += state.recent_maxima
    if len(atoms):
        count_per_atom = max(count // (4 * len(atoms)), 2 * domain.freedom - 2)
        radii = (
            STENCILS.spacings_per_radius
            * atoms.spacing[:, None]
            * np.exp(rng.uniform(-2.5, 0.5, (len(atoms), count_per_atom, 1)))
        )
        points.append(sample_neighbors(domain, atoms.points, count_per_atom, radii, rng))
    if len(atoms) > 1:
        positions = scan.length_scale.compute_positions(atoms.points)
        distances, others = find_nearest_neighbors(positions, min(2 * domain.freedom, len(atoms) - 1))
        i, j = np.nonzero(distances < 2 * domain.dim)
        points.append(
            interpolate_points(domain, atoms.points[i], atoms.points[others[i, j]], rng.uniform(0.1, 0.6, len(i)))
        )
    return np.concatenate(points)

"""Merging atoms that represent the same maximum of the certificate."""

from dataclasses import replace

import numpy as np

from measurecvx.arrays import Indices
from measurecvx.numerics.finite_differences import STENCILS
from measurecvx.solver.block import Atoms
from measurecvx.solver.geometry import embed_points, find_nearest_neighbors, interpolate_points
from measurecvx.solver.program import RELATIVE_ROUNDING, Iterate
from measurecvx.solver.settings import SUPPORT_REDUCTION


def merge_duplicate_atoms(iterate: Iterate, tolerance: float, max_distance: float) -> Iterate:
    """Merge neighbouring atoms at their centre of mass, unless the certificate has a local minimum between them.

    A minimum that lowers the objective's linearization by less than `tolerance` does not count. `max_distance` is in
    kernel widths. The result is `iterate` itself if nothing is merged.
    """
    new_atoms = []
    for index, (block, atoms) in enumerate(zip(iterate.program.blocks, iterate.atoms)):
        for _ in range(SUPPORT_REDUCTION.merge_passes if block.domain.freedom and len(atoms) > 1 else 0):
            merged = _merge_pairs(iterate, index, atoms, tolerance / atoms.weights.sum(), max_distance)
            if merged is atoms or len(atoms := merged) < 2:
                break
        new_atoms.append(atoms)
    return iterate.with_atoms(new_atoms)


def _find_pairs(iterate: Iterate, index: int, atoms: Atoms, max_distance: float) -> tuple[Indices, Indices]:
    """Disjoint pairs of near `atoms` of one member of block `index`, the nearest first."""
    program = iterate.program
    block = program.blocks[index]
    groups = atoms.members if len(block.family) > 1 else None
    embedded = embed_points(block.scan.partitioned_domain, atoms.points, groups)
    distances, neighbors = (column[:, 0] for column in find_nearest_neighbors(embedded, 1))
    radii = STENCILS.spacings_per_radius * atoms.spacing.max(axis=1)
    is_near = distances < np.minimum(3 * max_distance * np.minimum(radii, radii[neighbors]), 2 * block.domain.dim)
    if program.terms and is_near.any() and max_distance < np.inf:
        # The angle between two columns, in the metric of the objective's Hessian, is their distance in widths.
        factor = program.compute_hessian_factor(iterate.v, program.embed_columns(index, atoms.columns))
        squared_norms = np.vecdot(factor, factor)
        squared_norms += squared_norms[neighbors]
        squared_distances = squared_norms - 2 * np.vecdot(factor, factor[neighbors])
        is_near &= squared_distances <= max_distance**2 / 4 * squared_norms
    paired: set[int] = set()
    pairs = []
    candidates = is_near.nonzero()[0]
    for first in candidates[np.argsort(distances[candidates], kind="stable")].tolist():
        if first not in paired and (second := int(neighbors[first])) not in paired:
            paired |= {first, second}
            pairs.append((first, second))
    indices = np.array(pairs, dtype=np.intp).reshape(-1, 2)
    return indices[:, 0], indices[:, 1]


def _merge_pairs(iterate: Iterate, index: int, atoms: Atoms, tolerance: float, max_distance: float) -> Atoms:
    i, j = _find_pairs(iterate, index, atoms, max_distance)
    if not len(i):
        return atoms
    block = iterate.program.blocks[index]
    w = iterate.w[iterate.program.block_slices[index]]
    first = atoms[i]
    second = atoms[j]
    at_midpoint = block.compute_columns(interpolate_points(block.domain, first.points, second.points), first.members)
    chord = (first.columns + second.columns) / 2
    is_duplicate = (at_midpoint - chord) @ w >= -tolerance - RELATIVE_ROUNDING * (np.abs(chord) @ np.abs(w))
    if not block.is_likelihood:
        # Across a jump, the midpoint's column equals one of the pair's and not their average.
        differs = np.abs(first.columns - second.columns) > 0.5 * np.abs(atoms.columns).max(axis=0)
        is_duplicate &= ~(differs & ((at_midpoint == first.columns) | (at_midpoint == second.columns))).any(axis=1)
    if not is_duplicate.any():
        return atoms
    first = first[is_duplicate]
    second = second[is_duplicate]
    weights = first.weights + second.weights
    points = interpolate_points(block.domain, first.points, second.points, second.weights / weights)
    is_kept = np.ones(len(atoms), dtype=bool)
    is_kept[i[is_duplicate]] = False
    is_kept[j[is_duplicate]] = False
    merged = block.make_atoms(points, first.members, weights)
    return atoms[is_kept] + replace(merged, spacing=np.minimum(first.spacing, second.spacing))

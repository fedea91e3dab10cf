"""Starts at the modes of single likelihood rows.

In three or more dimensions a row's mode may be far above its value at any atom or grid point, at the end of a long
curved ridge. One or two such rows are then enough to lift the certificate above its threshold.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, Indices, iterate_slices
from measurecvx.domains import Domain
from measurecvx.solver.geometry import sample_neighbors
from measurecvx.solver.pricing.certificate import Certificate
from measurecvx.solver.pricing.grid.refinement import maximize_rows
from measurecvx.solver.pricing.grid.scan import Scan
from measurecvx.solver.pricing.settings import get_heuristics
from measurecvx.solver.pricing.starts.components import LikelihoodComponents
from measurecvx.solver.pricing.starts.grid_maxima import select_highest
from measurecvx.solver.pricing.starts.remote_modes import find_remote_modes
from measurecvx.solver.pricing.starts.settings import COMPONENTS, REMOTE_MODES
from measurecvx.solver.pricing.state import PricingState

type RowModes = Mapping[int, Array]


def generate_mode_starts(components: LikelihoodComponents, state: PricingState) -> tuple[Array, PricingState]:
    """The modes (n, dim) of the largest rows, where the certificate is high and no atom is near, and the new state."""
    certificate = components.certificate
    block = certificate.block
    atoms = certificate.atoms
    maxima = atoms.columns.max(axis=0)
    for index, span in enumerate(block.part_slices):
        maxima[span] = np.maximum(maxima[span], block.scan.get_row_maxima(index))
    fractions = maxima * components.weights / np.mean(atoms.columns @ components.weights)
    rows = np.flatnonzero(fractions > COMPONENTS.min_row_fraction)
    if not (rows := select_highest(rows, fractions[rows], COMPONENTS.rows_per_atom * len(atoms))).size:
        return atoms.points[:0], state
    modes = dict(state.row_modes)
    new_rows = np.array([row for row in rows[np.argsort(-fractions[rows])] if row not in modes], dtype=np.intp)
    for batch in np.split(new_rows, [max(COMPONENTS.tested_row_count - len(modes), 0)]):
        may_be_multimodal = (
            len(modes) < COMPONENTS.tested_row_count or _compute_multimodal_fraction(block.domain, modes) > 0
        )
        counts = np.where(fractions[batch] > COMPONENTS.large_row_fraction, COMPONENTS.starts_per_large_row, 1)
        for index, span in enumerate(block.part_slices):
            if (is_in_part := (span.start <= batch) & (batch < span.stop)).any():
                modes |= _find_modes(certificate, index, batch[is_in_part], counts[is_in_part] * may_be_multimodal)
    remote_modes = dict(state.remote_row_modes)
    if get_heuristics().remote_modes:
        large_rows = rows[fractions[rows] > REMOTE_MODES.min_row_fraction]
        remote_modes |= find_remote_modes(block, np.setdiff1d(large_rows, list(remote_modes)), state.rng)
    state = replace(state, row_modes=modes, remote_row_modes=remote_modes)
    points = np.concatenate([by_row[row] for by_row in (modes, remote_modes) for row in rows.tolist() if row in by_row])
    batches = []
    for part in iterate_slices(len(points), BATCH_ENTRY_COUNT // block.size):
        columns = certificate.compute_columns(points[part])
        deficits = components.compute_deficits(columns)
        is_high = deficits < COMPONENTS.max_start_deficit
        batches.append((points[part][is_high], components.compute_roots(columns[is_high]), deficits[is_high]))
    points, roots, deficits = map(np.concatenate, zip(*batches))
    return (points[components.select_distinct(points, roots, deficits)] if len(points) else points), state


def generate_perturbations(certificate: Certificate, modes: RowModes, rng: np.random.Generator) -> Array:
    """Points (n, dim) far from the atoms, in proportion to the rows that have several `modes`.

    Such rows have long ridges, which cross far from any atom, often on a face.
    """
    atoms = certificate.atoms
    domain = certificate.block.domain
    count = int(COMPONENTS.perturbations_per_atom * _compute_multimodal_fraction(domain, modes) * len(atoms))
    origins = atoms.points[np.resize(rng.permutation(len(atoms)), count)]
    return sample_neighbors(domain, origins, 1, np.array(COMPONENTS.perturbation_length), rng) if count else origins


def generate_single_row_starts(certificate: Certificate, modes: RowModes, rng: np.random.Generator) -> Array:
    """Points (n, dim) at all distances from the atoms that one row dominates, if the rows' `modes` are often several.

    Such an atom is at a mode of its row. The row's ridge, or another mode, is then as near the threshold, and the tail
    of any other row makes a violation there, whose basin is small.
    """
    block = certificate.block
    atoms = certificate.atoms
    domain = block.domain
    terms = atoms.columns * np.maximum(certificate.w, 0)
    origins = atoms.points[terms.max(axis=1) > COMPONENTS.dominant_row_fraction * terms.sum(axis=1)]
    stencil_size = (domain.freedom + 1) * (domain.freedom + 2) / 2
    max_count = COMPONENTS.single_row_operations / (
        stencil_size * (block.operation_count + domain.move_operation_count)
    )
    count = int(
        min(COMPONENTS.starts_per_single_row * _compute_multimodal_fraction(domain, modes) * len(origins), max_count)
    )
    if not count:
        return origins[:0]
    log_min, log_max = np.log(COMPONENTS.single_row_lengths)
    lengths = np.exp(rng.uniform(log_min, log_max, (count, 1, 1)))
    return sample_neighbors(domain, np.resize(origins, (count, domain.dim)), 1, lengths, rng)


def _compute_multimodal_fraction(domain: Domain, modes: RowModes) -> float:
    spreads = [np.ptp(domain.to_unit(points), axis=0).max() for points in modes.values()]
    return sum(spread > COMPONENTS.mode_distance for spread in spreads) / max(len(spreads), 1)


def _find_modes(certificate: Certificate, index: int, rows: Indices, grid_start_counts: Indices) -> RowModes:
    """The modes of `rows` of part `index`, from the best atom and from `grid_start_counts` grid points each.

    With no grid starts, a row is maximized once, from the better of its best atom and its best grid point.
    """
    atoms = certificate.atoms
    scan = certificate.block.scan
    first_row = certificate.block.part_slices[index].start
    starts = []
    for at_atoms, values, count in zip(
        atoms.columns[:, rows].T, scan.get_rows(index, rows - first_row), grid_start_counts
    ):
        both = np.vstack([atoms.points[at_atoms.argmax()], scan.points[_select_spread_points(scan, values, count)]])
        starts.append(both if count else both[[int(values.max() > at_atoms.max())]])
    start_rows = rows.repeat(list(map(len, starts)))
    maxima = maximize_rows(
        scan, index, scan.cell, scan.partition, start_rows - first_row, np.vstack(starts), COMPONENTS.log_tolerance
    )
    modes = {}
    for row in rows.tolist():
        values = maxima.values[start_rows == row]
        modes[row] = maxima.points[start_rows == row][values >= values.max() - COMPONENTS.max_mode_deficit]
    return modes


def _select_spread_points(scan: Scan, values: Array, count: int) -> Indices:
    """The best grid point of a row with these `values`, then good points as far as possible from the earlier ones."""
    candidates = select_highest(np.arange(len(values)), values, COMPONENTS.ranked_point_count)
    selected = [values.argmax()]
    positions = scan.domain.to_unit(scan.points[candidates])
    for _ in range(count - 1):
        distances = np.linalg.norm(positions[:, None] - scan.domain.to_unit(scan.points[selected]), axis=2)
        selected.append(candidates[distances.min(axis=1).argmax()])
    return np.array(selected)

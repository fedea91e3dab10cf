"""Distances and neighbours among the points of a domain."""

import numpy as np

from measurecvx.arrays import Array, Indices, apply_in_batches
from measurecvx.domains import Domain
from measurecvx.solver.settings import NEIGHBORS


def embed_points(domain: Domain, points: Array, groups: Indices | None = None) -> Array:
    """Coordinates of `points` in which `domain` has unit size, and different pieces or `groups` lie far apart."""
    labels = [] if groups is None else [groups]
    if domain.piece_count > 1:
        labels.append(domain.pieces(points))
    unit_points = domain.to_unit(points)
    return np.column_stack([unit_points, *(2.0 * domain.dim * label for label in labels)]) if labels else unit_points


def find_nearest_neighbors(points: Array, count: int, query_indices: Indices | None = None) -> tuple[Array, Indices]:
    """The distances and indices (n, count) of the nearest other `points` to each, or to those at `query_indices`."""
    query_indices = np.arange(len(points)) if query_indices is None else query_indices
    queries = points[query_indices]
    if len(points) <= NEIGHBORS.max_brute_force_points:
        distances = np.sqrt(((queries[:, None] - points) ** 2).sum(axis=2))
        indices = distances.argsort(axis=1)[:, : count + 1]
        distances.sort(axis=1)
    elif points.shape[1] > NEIGHBORS.max_tree_dimension and len(points) > count + 1 and np.abs(points).max() < 1e3:
        # The expanded square resolves distances only down to 1e-8 of the coordinates, so those found are recomputed.
        half_squares = (points**2).sum(axis=1) / 2

        def find_nearest(rows: Array) -> Indices:
            return (half_squares - rows @ points.T).argpartition(count, axis=1)[:, : count + 1].copy()

        indices = apply_in_batches(find_nearest, queries, len(points))
        distances = np.column_stack([np.linalg.norm(queries - points[i], axis=1) for i in indices.T])
        indices = np.take_along_axis(indices, distances.argsort(axis=1), axis=1)
        distances.sort(axis=1)
    else:
        from scipy.spatial import cKDTree

        distances, indices = cKDTree(points, balanced_tree=False, compact_nodes=False).query(queries, count + 1)
    # Among coincident points, a point need not be its own first neighbour.
    is_self = indices[:, 1:] == query_indices[:, None]
    return distances[:, 1 : count + 1], np.where(is_self, indices[:, :1], indices[:, 1:])


def find_distinct_rows(points: Array, cell_width: float) -> Indices:
    """The index of the first of `points` in each cell of a lattice."""
    cells = np.floor(points / cell_width + 0.37)  # offset, so that round numbers do not lie on a cell boundary
    return np.flatnonzero(~find_duplicate_rows(cells))


def find_duplicate_rows(rows: Array) -> Array:
    """A mask of the `rows` that equal an earlier one."""
    order = np.lexsort(rows.T)
    is_duplicate = np.zeros(len(rows), dtype=bool)
    is_duplicate[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    return is_duplicate


def interpolate_points(domain: Domain, first: Array, second: Array, fraction: Array | float = 0.5) -> Array:
    """The points at `fraction` of the way from `first` to `second`, which lie in the same pieces."""
    return domain.project(first + np.reshape(fraction, (-1, 1)) * (second - first))


def sample_neighbors(domain: Domain, points: Array, count: int, lengths: Array, rng: np.random.Generator) -> Array:
    """`count` random points near each of `points`, at about `lengths` (n, 1 or count, freedom) in its chart."""
    steps = lengths * rng.standard_normal((len(points), count, domain.freedom))
    return domain.chart(points).move(steps).reshape(-1, domain.dim)

"""Grids and low-discrepancy points in the unit cube, which the domains map onto themselves.

Where a domain has no regular grid, the points are Sobol's, from `scipy.stats.qmc`. In fewer dimensions they are an
additive recurrence, because importing `scipy.stats` takes many times as long as a solve there.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from measurecvx.arrays import Array
from measurecvx.domains.settings import GRID
from measurecvx.numerics.fixed_draws import make_fixed_generator


def generate_points(n: int, dim: int, rng: np.random.Generator | None = None) -> Array:
    """Low-discrepancy points (n, dim). The first is the centre, unless `rng` supplies a random shift."""
    return generate_sequence_terms(0.5 if rng is None else rng.random(dim), np.arange(n), dim)


def generate_sequence_terms(first: Array | float, indices: Array, dim: int) -> Array:
    """The terms (len(indices), dim) of the sequence whose term 0 is `first`."""
    if dim > GRID.max_dim:
        points = _generate_sobol_offsets(indices, dim) + first
    else:
        points = (_compute_increments(dim)[:, None] * indices).T + first
    return np.ascontiguousarray(points - np.floor(points))


def generate_ball_points(n: int, dim: int, rng: np.random.Generator | None = None) -> Array:
    """Low-discrepancy points (n, dim) in the unit ball, with a random shift if `rng` is given."""
    uniform = generate_points(n + 1, dim + 1, rng)[1:]
    normal = ndtri(np.maximum(uniform[:, 1:], np.finfo(float).tiny))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True) * uniform[:, :1] ** (1 / dim)


def make_levels(count: int) -> Array:
    """Evenly spaced numbers from 0 to 1, with 1/2 exact where the count is odd."""
    return np.arange(count) / (count - 1) if count > 1 else np.array([0.5])


def make_grid(axes: Sequence[Array]) -> Array:
    """The Cartesian product of `axes`, as rows in lexicographic order."""
    points = np.empty((math.prod(map(len, axes)), len(axes)))
    outer_size = 1
    for i, axis in enumerate(axes):
        points.reshape(outer_size, len(axis), -1, len(axes))[..., i] = axis[:, None]
        outer_size *= len(axis)
    return points


def choose_level_counts(n: int, dim: int, min_count: int, stride: int) -> list[int]:
    """Nearly equal counts for `dim` axes, each `min_count` plus a multiple of `stride`, with a product near n."""
    counts: list[int] = []
    for remaining in range(dim, 0, -1):
        ideal = (n / math.prod(counts)) ** (1 / remaining)
        counts.append(min_count + stride * max(0, round((ideal - min_count) / stride)))
    return counts


def make_sort_keys(points: Array) -> Array:
    """One value for each row, ordered as the rows are lexicographically. One sort then serves any dimension."""
    if points.shape[1] == 1:
        return points[:, 0]
    bits = np.add(points, 0.0, dtype=float).view(np.int64)  # Adding zero turns -0.0 into 0.0.
    # With negative numbers inverted and the sign bit flipped, big-endian bytes compare as the floats do.
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    return bits.astype(">i8", order="C").view(f"S{8 * points.shape[1]}")[:, 0]


def get_unique_rows(points: Array) -> Array:
    """The distinct rows, in lexicographic order."""
    return points.take(np.unique(make_sort_keys(points), return_index=True)[1], axis=0)


def generate_scan(n: int, dim: int) -> Array:
    """About n points where a grid would be too coarse: face centres, then a sequence partly clipped to faces."""
    face_centres = generate_face_centres(n, dim)
    interior_points = generate_points(max(n - len(face_centres), n // 2), dim)
    # Stretching about the centre sends about one coordinate of a point onto a face, or else half of them.
    for rows, stretch in ((interior_points[1::4], 1 + 1 / dim), (interior_points[3::4], 2.0)):
        rows[:] = np.clip(0.5 + stretch * (rows - 0.5), 0, 1)
    return np.vstack([face_centres, interior_points])


def generate_face_centres(n: int, dim: int) -> Array:
    """The centres of the cube's faces of every dimension, or as many kinds of them as n allows."""
    if 3**dim <= 1.5 * n:
        return make_grid([make_levels(3)] * dim)
    centres = 0.5 + 0.5 * np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)])
    # Thresholds on a regular sequence give few distinct patterns, so these draws are pseudo-random, with a fixed seed.
    rng = make_fixed_generator()
    if 2**dim <= n:
        vertices = make_grid([make_levels(2)] * dim)
    else:
        vertices = np.vstack([np.zeros(dim), np.ones(dim), rng.integers(2, size=(n // 4, dim))])
    if dim * 2 ** (dim - 1) <= n / 2:
        edge_centres = np.vstack(
            [np.insert(make_grid([make_levels(2)] * (dim - 1)), i, 0.5, axis=1) for i in range(dim)]
        )
    else:
        edge_centres = rng.integers(3, size=(n // 4, dim)) / 2
    return np.vstack([centres, vertices, edge_centres])


def _generate_sobol_offsets(indices: Array, dim: int) -> Array:
    """The terms (len(indices), dim) of a scrambled Sobol sequence, less its term 0."""
    engine = copy.deepcopy(_build_sobol_engine(dim))
    # The engine warns unless its first draw is a power of two, which a shifted sequence does not need.
    first_term = engine.random(1)
    terms = np.vstack([first_term, engine.random(int(indices.max(initial=0)))])
    return terms[indices] - first_term


@cache
def _build_sobol_engine(dim: int) -> Any:
    from scipy.stats import qmc

    return qmc.Sobol(dim, rng=make_fixed_generator())


@cache
def _compute_increments(dim: int) -> Array:
    """Roberts's powers (dim,) of the root of x^(dim + 1) = x + 1, whose multiples modulo one are equidistributed."""
    root = np.roots(np.r_[1, np.zeros(max(dim - 1, 0)), -1, -1]).real.max()
    return root ** -np.arange(1, dim + 1)

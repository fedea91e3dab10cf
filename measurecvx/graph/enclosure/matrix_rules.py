"""Enclosures of the determinant, the inverse and the Cholesky factor of small matrices that depend on the point."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from measurecvx.graph.enclosure.enclosure import Enclosure
from measurecvx.graph.operations import Take

type Entries = list[list[Any]]


def _split_matrix(matrix: Enclosure) -> Entries:
    return [[matrix[..., i, j] for j in range(matrix.shape[-1])] for i in range(matrix.shape[-2])]


def _join_matrix(entries: Entries) -> Enclosure:
    """The inverse of `_split_matrix`, for `entries` of one shape."""
    joined = Enclosure.concatenate(list(itertools.chain(*entries)))
    indices = np.arange(joined.size).reshape(len(entries), -1, *entries[0][0].shape or (1,))
    indices = np.moveaxis(indices, (0, 1), (-2, -1))
    return joined.take(Take(indices.reshape(*entries[0][0].shape, len(entries), -1), joined.shape))


def _compute_determinant(entries: Entries) -> Any:
    @functools.cache
    def compute_minor(columns: tuple[int, ...]) -> Any:
        if not columns:
            return 1.0
        row = entries[len(columns) - 1]
        return sum(
            (-1) ** (len(columns) - 1 + k) * row[j] * compute_minor(columns[:k] + columns[k + 1 :])
            for k, j in enumerate(columns)
        )

    return compute_minor(tuple(range(len(entries))))


def _enclose_solution(matrix: Enclosure, right_side: Enclosure) -> Enclosure:
    """Cramer's rule, for all the columns of `right_side` at once."""
    entries = [[entry[..., None] for entry in row] for row in _split_matrix(matrix)]
    determinant = _compute_determinant(entries)
    rows = [
        _compute_determinant([[*row[:j], right_side[..., i, :], *row[j + 1 :]] for i, row in enumerate(entries)])
        / determinant
        for j in range(len(entries))
    ]
    return _join_matrix([[row[..., k] for k in range(row.shape[-1])] for row in rows])


def _enclose_cholesky(matrix: Enclosure) -> Enclosure:
    entries = _split_matrix(matrix)
    zero = Enclosure.from_constant(np.zeros(matrix.shape[:-2]))
    factor: Entries = [[zero] * len(entries) for _ in entries]
    for i, row in enumerate(entries):
        for j in range(i + 1):
            residual = row[j] - sum(factor[i][k] * factor[j][k] for k in range(j))
            factor[i][j] = np.sqrt(residual) if i == j else residual / factor[j][j]
    return _join_matrix(factor)


MATRIX_RULES: dict[tuple[Callable, int | None], Callable[..., Any]] = {
    (np.linalg.det, None): lambda a: _compute_determinant(_split_matrix(a)),
    (np.linalg.slogdet, 0): lambda a: np.sign(_compute_determinant(_split_matrix(a))),
    (np.linalg.slogdet, 1): lambda a: np.log(abs(_compute_determinant(_split_matrix(a)))),
    (np.linalg.solve, None): _enclose_solution,
    (np.linalg.inv, None): lambda a: _enclose_solution(a, Enclosure.from_constant(np.eye(a.shape[-1]))),
    (np.linalg.cholesky, None): _enclose_cholesky,
}
"""By the function and the index of its output."""

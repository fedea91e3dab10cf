"""A product of cones, in Clarabel's order and storage, and the rescalings that map it onto itself."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices


@cache
def get_triangle_indices(order: int) -> tuple[Indices, Indices, Array]:
    """Row, column and factor of each stored entry of a symmetric matrix: its upper triangle, by columns."""
    column, row = np.tril_indices(order)
    return row, column, np.where(row == column, 1.0, np.sqrt(2))


def pack_symmetric(matrix: Array) -> Array:
    """The stored entries of a symmetric `matrix`."""
    row, column, factor = get_triangle_indices(len(matrix))
    return matrix[row, column] * factor


def build_congruence(W: Array) -> Array:
    """The matrices (..., stored, stored) that take the stored entries of X to those of W X Wᵀ, for `W` (..., n, n)."""
    row, column, factor = get_triangle_indices(W.shape[-1])
    on_rows = W[..., row, :]
    on_columns = W[..., column, :]
    product = on_rows[..., row] * on_columns[..., column] + on_rows[..., column] * on_columns[..., row]
    return product * factor[:, None] * factor / 2


def unpack_symmetric(stored: Array, order: int) -> Array:
    """The symmetric matrix with these stored entries."""
    row, column, factor = get_triangle_indices(order)
    matrix = np.zeros((order, order))
    matrix[row, column] = matrix[column, row] = stored / factor
    return matrix


def build_unpacking_matrix(order: int) -> sp.csr_array:
    """The (order², stored) matrix that takes stored entries to the whole matrix. Its transpose takes them back."""
    row, column, factor = get_triangle_indices(order)
    entries = np.r_[row * order + column, column * order + row]
    stored = np.tile(np.arange(len(row)), 2)
    return sp.csr_array((np.tile(factor / 2, 2), (entries, stored)), shape=(order * order, len(row)))


@dataclass(frozen=True)
class Cones:
    """Zero, nonnegative, second-order, semidefinite, exponential and power cones, in that order.

    A second-order cone of three or more rows is held rotated, as 2pq >= |tail|². cvxpy writes t >= x² with the rows
    1 + t and 1 − t, in which a small t is lost to rounding.

    An exponential cone is y exp(x / y) <= z. A power cone with exponents a is prod(x ** a) >= |z|, with z last.
    """

    zero: int = 0
    nonneg: int = 0
    soc: tuple[int, ...] = ()
    psd: tuple[int, ...] = ()
    exp: int = 0
    power: tuple[tuple[float, ...], ...] = ()

    @cached_property
    def _starts(self) -> list[Indices]:
        sizes = [
            [self.zero, self.nonneg],
            self.soc,
            [n * (n + 1) // 2 for n in self.psd],
            [3] * self.exp,
            [len(exponents) + 1 for exponents in self.power],
        ]
        edges = np.cumsum([0, *(size for kind in sizes for size in kind)], dtype=np.intp)
        return np.split(edges, np.cumsum([len(kind) for kind in sizes]))

    @cached_property
    def starts(self) -> Indices:
        """The first row of each cone, where every linear row is a cone of its own."""
        return np.concatenate([np.arange(self.linear), *self._starts[1:5]])

    @property
    def soc_starts(self) -> Indices:
        return self._starts[1]

    @property
    def psd_starts(self) -> Indices:
        return self._starts[2]

    @property
    def exp_starts(self) -> Indices:
        return self._starts[3]

    @property
    def power_starts(self) -> Indices:
        return self._starts[4]

    @cached_property
    def size(self) -> int:
        return int(self._starts[5][0])

    @property
    def linear(self) -> int:
        """The number of rows, all at the front, that are linear equalities and inequalities."""
        return self.zero + self.nonneg

    @cached_property
    def nonnegative_rows(self) -> Indices:
        """The linear inequalities and the diagonals of the semidefinite cones: the rows that must be nonnegative."""
        diagonals = [
            start + np.flatnonzero(np.equal(*get_triangle_indices(n)[:2]))
            for start, n in zip(self.psd_starts, self.psd)
        ]
        return np.concatenate([np.arange(self.zero, self.linear), *diagonals])

    @cached_property
    def rotation(self) -> sp.csr_array:
        """The involution between the rotated second-order cones and the standard ones, t >= |x|."""
        first = self.soc_starts[np.array(self.soc) > 2]
        diagonal = np.ones(self.size)
        diagonal[first] = np.sqrt(0.5)
        diagonal[first + 1] = -np.sqrt(0.5)
        all_rows = np.arange(self.size)
        entries = (np.r_[all_rows, first, first + 1], np.r_[all_rows, first + 1, first])
        return sp.csr_array((np.r_[diagonal, np.full(2 * len(first), np.sqrt(0.5))], entries), (self.size,) * 2)

    @cached_property
    def dependence(self) -> sp.csr_array:
        """G such that dividing the rows by exp(G r) keeps every cone, whatever r is.

        A row that may be scaled freely has its own unit vector in G. The other rows are combinations of those.
        """
        rows: list[Array] = []
        sources: list[Array] = []
        coefficients: list[Array] = []

        def add_dependence(row: Array | int, source: Array | int, exponent: Array | float) -> None:
            for parts, part in zip((rows, sources, coefficients), np.broadcast_arrays(row, source, exponent)):
                parts.append(np.ravel(part))

        for size in set(self.soc):
            start = self.soc_starts[np.array(self.soc) == size]
            if size > 2:
                add_dependence(start + np.arange(2, size)[:, None, None], start + np.arange(2)[:, None], 0.5)
            else:
                add_dependence(start + np.arange(1, size)[:, None], start, 1.0)
        for start, order in zip(self.psd_starts, self.psd):
            row, column, _ = get_triangle_indices(order)
            diagonal = start + np.flatnonzero(row == column)
            add_dependence(start + np.arange(len(row)), np.stack([diagonal[row], diagonal[column]]), 0.5)
        add_dependence(self.exp_starts, self.exp_starts + 1, 1.0)
        for start, exponents in zip(self.power_starts, self.power):
            add_dependence(start + len(exponents), start + np.arange(len(exponents)), np.array(exponents))
        independent_rows = np.setdiff1d(np.arange(self.size), np.concatenate(rows))
        add_dependence(independent_rows, independent_rows, 1.0)
        entries = (np.concatenate(rows), np.concatenate(sources))
        return sp.csr_array((np.concatenate(coefficients), entries), shape=(self.size,) * 2)

    def make_interior_point(self) -> Array:
        """A point of about unit size inside every cone but the zero cone."""
        point = np.zeros(self.size)
        point[self.zero : self.linear] = 1
        point[self.soc_starts] = point[self.soc_starts[np.array(self.soc) > 2] + 1] = 1
        for start, order in zip(self.psd_starts, self.psd):
            row, column, _ = get_triangle_indices(order)
            point[start + np.flatnonzero(row == column)] = 1
        point[self.exp_starts[:, None] + np.arange(3)] = [-1, 1, 1]
        for start, exponents in zip(self.power_starts, self.power):
            point[start : start + len(exponents)] = 1
        return point

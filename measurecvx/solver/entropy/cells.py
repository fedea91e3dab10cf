"""Boxes that tile a domain, each with a product of Gauss–Lobatto rules. On a finite set, a cell is one point."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.solver.entropy.settings import CELLS

_PER_CELL_FIELDS = ("lower", "upper", "break_sides", "break_axes", "break_fractions")


@cache
def get_lobatto_rule(order: int) -> tuple[Array, Array, Array, Array]:
    """Nodes and weights on [0, 1], the orthonormal polynomials there (node, degree), and the derivative matrix."""
    last_polynomial = legendre.Legendre.basis(order - 1)
    nodes = np.r_[-1, roots_jacobi(order - 2, 1, 1)[0], 1]
    basis = legendre.legvander(nodes, order - 1)
    derivative_matrix = 2 * legendre.legval(nodes, legendre.legder(np.eye(order))).T @ np.linalg.inv(basis)
    return (
        (nodes + 1) / 2,
        1 / (order * (order - 1) * last_polynomial(nodes) ** 2),
        basis * np.sqrt(2 * np.arange(order) + 1),
        derivative_matrix,
    )


@dataclass(frozen=True)
class Cells:
    """Boxes with corners (count, dim), which have width only along `axes`.

    A box that a jump or a kink runs through may be broken in two along it. It then appears twice in a row, with
    `break_sides` −1 and +1, and each line of nodes along its `break_axes` entry ends or starts at `break_fractions`.
    """

    lower: Array
    upper: Array
    axes: Indices
    order: int
    """The number of nodes along each axis of a cell."""
    break_sides: Array
    break_axes: Array
    break_fractions: Array

    @classmethod
    def create_unbroken(cls, lower: Array, upper: Array, axes: Indices, order: int) -> Self:
        zeros = np.zeros(len(lower), np.int8)
        lines = order ** max(len(axes) - 1, 0)
        return cls(lower, upper, axes, order, zeros, zeros, np.zeros((len(lower), lines)))

    @classmethod
    def tile_domain(cls, domain: Domain, node_count: int, orders: tuple[int, ...] = CELLS.orders) -> Self:
        """Equal cells with about `node_count` nodes in all, on a box, a finite set or a product of them."""
        corners = np.zeros((1, 0))
        is_free = []
        for factor in domain.factors:
            selected = factor.lower[None] if factor.freedom else factor.scan(1)
            corners = np.hstack([corners.repeat(len(selected), axis=0), np.tile(selected, (len(corners), 1))])
            is_free += list((factor.lower < factor.upper) & bool(factor.freedom))
        cells = cls.create_unbroken(
            corners, np.where(is_free, domain.upper, corners), np.flatnonzero(is_free), orders[domain.freedom]
        )
        count_per_axis = (node_count / (len(corners) * cells.size)) ** (1 / max(domain.freedom, 1))
        return cells.split(np.full(cells.widths.shape, max(round(count_per_axis), 1)))

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, indices: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[indices] for name in _PER_CELL_FIELDS})

    def __add__(self, other: Self) -> Self:
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_CELL_FIELDS
        }
        return replace(self, **fields)

    @property
    def size(self) -> int:
        """The number of nodes in a cell."""
        return self.order ** len(self.axes)

    @cached_property
    def widths(self) -> Array:
        return (self.upper - self.lower)[:, self.axes]

    @cached_property
    def rounding_error(self) -> Array:
        """The spacing of floats along each axis, as a fraction of the width."""
        return np.spacing(np.maximum(np.abs(self.lower), np.abs(self.upper))[:, self.axes]) / self.widths

    @property
    def volume(self) -> float:
        return float(self.widths[self.break_sides <= 0].prod(axis=1).sum())

    @property
    def bounding_box(self) -> Array:
        """The ends (dim, 2) of the box that the cells cover."""
        return np.c_[self.lower.min(axis=0), self.upper.max(axis=0)]

    def find_face_points(self, is_selected: Array) -> Array:
        """The nodes (n, dim) next to the faces of `bounding_box` that `is_selected` (dim, 2), moved onto them."""
        points_by_face = [self.lower[:0]]
        for axis, side in np.argwhere(is_selected):
            end = self.bounding_box[axis, side]
            cells = self[(self.upper if side else self.lower)[:, axis] == end]
            index = int(np.flatnonzero(self.axes == axis)[0])
            nodes = self.create_unbroken(cells.lower, cells.upper, self.axes, self.order).compute_rule()[0]
            nodes = nodes.reshape(len(cells), *[self.order] * len(self.axes), -1).take(0, axis=index + 1)
            nodes[..., axis] = end
            points_by_face.append(nodes.reshape(-1, self.lower.shape[1]))
        return np.vstack(points_by_face)

    def extend(self, ends: Array) -> Self:
        """The cells, with slabs of growing width on each face, so that they cover the box with these ends (dim, 2)."""
        cells = self.create_unbroken(self.lower, self.upper, self.axes, self.order)[self.break_sides <= 0]
        for axis in self.axes:
            start = cells.bounding_box[axis]
            for side, end in enumerate(ends[axis]):
                if end == start[side]:
                    continue
                face = cells[(cells.upper if side else cells.lower)[:, axis] == start[side]]
                origin = start.mean()
                count = int(np.ceil(np.log((end - origin) / (start[side] - origin)) / np.log(CELLS.slab_growth)))
                inner = origin + np.geomspace(start[side] - origin, end - origin, max(count, 1) + 1)[1:-1]
                for low, high in pairwise(np.unique(np.r_[start[side], inner, end])):
                    slab = face[np.arange(len(face))]
                    slab.lower[:, axis] = low
                    slab.upper[:, axis] = high
                    cells += slab
        return cells

    def find_divisible_axes(self) -> Array:
        """Whether each cell can still be split along each axis."""
        return (self.rounding_error < 1e-3) & (self.widths > CELLS.min_width * self.widths.max(axis=0))

    def compute_rule(self) -> tuple[Array, Array, Array]:
        """The nodes (count · size, dim), cell by cell, and the logarithms of their weights.

        The weights allow for the rounding of the nodes, and the third array is the logarithm of that correction.
        """
        shape = (len(self), *[self.order] * len(self.axes))
        points = self.lower.repeat(self.size, axis=0).reshape(*shape, -1)
        log_weights, corrections = np.zeros((2, *shape))
        for index, axis in enumerate(self.axes):
            low, high = (end[:, axis].reshape(-1, *[1] * len(self.axes)) for end in (self.lower, self.upper))
            is_broken = (self.break_sides != 0) & (self.break_axes == index)
            inset = CELLS.inset * (high - low)
            parts = _compute_nodes(low, high, inset, self.order)
            if is_broken.any():
                parts = [np.broadcast_to(part, shape).copy() for part in parts]
                low = low[is_broken]
                high = high[is_broken]
                is_first_half = self.break_sides[is_broken].reshape(low.shape) < 0
                edge = low + self.break_fractions[is_broken].reshape(-1, *shape[2:], 1) * (high - low)
                halves = _compute_nodes(
                    np.where(is_first_half, low, edge),
                    np.where(is_first_half, edge, high),
                    inset[is_broken],
                    self.order,
                )
                for part, half in zip(parts, halves):
                    part[is_broken] = half
            points[..., axis], weight, correction = (np.moveaxis(part, -1, index + 1) for part in parts)
            log_weights += weight
            corrections += correction
        return points.reshape(-1, self.lower.shape[1]), (log_weights + corrections).ravel(), corrections.ravel()

    def get_line_ends(self, break_axes: Indices) -> Array:
        """The first and the last nodes (2, count, lines, dim) of each whole cell's lines along one of its axes."""
        nodes = self.compute_rule()[0].reshape(len(self), *[self.order] * len(self.axes), -1)
        ends = np.empty((2, *self.break_fractions.shape, self.lower.shape[1]))
        for index in np.unique(break_axes):
            selected = np.moveaxis(nodes[break_axes == index], index + 1, 0)[[0, -1]]
            ends[:, break_axes == index] = selected.reshape(2, -1, *ends.shape[2:])
        return ends

    def break_cells(self, break_axes: Indices, break_fractions: Array) -> Self:
        """Each unbroken cell as two, which meet at `break_fractions` (count, lines) of the way along its lines."""
        repeated = np.arange(len(self)).repeat(2)
        fractions = CELLS.inset + (1 - 2 * CELLS.inset) * break_fractions
        halves = replace(
            self[repeated],
            break_sides=np.tile([-1, 1], len(self)),
            break_axes=break_axes[repeated],
            break_fractions=fractions[repeated],
        )
        # A break that is parallel to a face leaves two whole cells, which can be broken again along other axes.
        planar = 2 * np.flatnonzero(np.ptp(fractions, axis=1) < CELLS.plane_tolerance)
        axis = self.axes[halves.break_axes[planar]]
        low = halves.lower[planar, axis]
        high = halves.upper[planar, axis]
        edge = (low + halves.break_fractions[planar, 0] * (high - low)).clip(
            np.nextafter(low, high), np.nextafter(high, low)
        )
        halves.upper[planar, axis] = halves.lower[planar + 1, axis] = edge
        halves.break_sides[planar] = halves.break_sides[planar + 1] = 0
        return halves

    def split(self, pieces: Indices) -> Self:
        """Each box cut into equal pieces (count, axes)."""
        lower = self.lower
        upper = self.upper
        for index, axis in enumerate(self.axes):
            counts = pieces[:, index]
            lower, upper, pieces = (array.repeat(counts, axis=0) for array in (lower, upper, pieces))
            piece_indices = np.arange(len(lower)) - (counts.cumsum() - counts).repeat(counts)
            low = lower[:, axis].copy()
            width = upper[:, axis] - lower[:, axis]
            last = piece_indices + 1 == pieces[:, index]
            lower[:, axis] = low + piece_indices / pieces[:, index] * width
            upper[:, axis] = np.where(last, upper[:, axis], low + (piece_indices + 1) / pieces[:, index] * width)
        cells = self.create_unbroken(lower, upper, self.axes, self.order)
        return cells if cells.widths.all() else cells[cells.widths.min(axis=1) > 0]

    def cut(self, points: Array) -> Self:
        """The cells, cut along every plane through the points, which are where a kernel may jump."""
        if not len(points):
            return self
        cells = self.create_unbroken(self.lower, self.upper, self.axes, self.order)[self.break_sides <= 0]
        for axis in self.axes:
            levels = np.unique(points[:, axis])
            for level in levels[np.diff(levels, prepend=-np.inf) > 2 * np.spacing(np.abs(levels))]:
                margin = 4 * np.spacing(abs(level))
                is_crossed = (cells.lower[:, axis] < level - margin) & (cells.upper[:, axis] > level + margin)
                below = cells[is_crossed]
                above = cells[is_crossed]
                below.upper[:, axis] = above.lower[:, axis] = level
                cells = cells[~is_crossed] + below + above
        return cells


def _compute_nodes(low: Array, high: Array, inset: Array, order: int) -> list[Array]:
    """Nodes between the ends, along the last axis, with the logarithms of their weights and of their corrections."""
    nodes, weights, _, derivative_matrix = get_lobatto_rule(order)
    width = high - low
    inset = np.minimum(inset, (high - low) / 2)
    first = np.maximum(low + inset, np.nextafter(low, high))
    last = np.minimum(high - inset, np.nextafter(high, low))
    positions = np.minimum(np.maximum(low + nodes * width, first), last)
    # Far from the origin the nodes are rounded, so the weights are corrected for their actual positions.
    displacements = np.nan_to_num((positions - low) / width - nodes).clip(-1e-3, 1e-3)
    return [positions, np.log(weights * width), np.log1p(-((weights * displacements) @ derivative_matrix) / weights)]

"""The kernels of a measure, cached on a grid that covers its domain."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain, unit_cube
from measurecvx.graph.builder import copy_to_builder
from measurecvx.graph.dependence import find_polynomial_degrees
from measurecvx.solver.branch_and_bound.cache import ProofCache
from measurecvx.solver.pricing.grid.refinement import find_row_supports, measure_narrow_maxima, resolve_rows
from measurecvx.solver.pricing.grid.row_cells import CellMaxima, maximize_rows_in_cells
from measurecvx.solver.pricing.grid.settings import GRID
from measurecvx.solver.pricing.grid.table import Part, ValueTable
from measurecvx.solver.pricing.local.length_scale import LengthScale
from measurecvx.solver.pricing.partition.box import PartitionedBox
from measurecvx.solver.pricing.partition.partition import Partition
from measurecvx.solver.pricing.settings import get_heuristics


def compute_default_size(domain: Domain, parts: Sequence[Part]) -> int:
    rows = max(sum(part.kernel.size for part in parts), 1)
    index = min(domain.freedom, 3) - 1
    max_size = (GRID.max_sizes if all(part.kernel.is_batched for part in parts) else GRID.unbatched_sizes)[index]
    if domain.dim == 1 and all(map(_is_low_degree_polynomial, parts)):
        max_size = min(max_size, GRID.polynomial_size)
    if rows <= GRID.small_row_count:
        return max_size
    entries = GRID.likelihood_entries if any(part.likelihood for part in parts) else GRID.entries
    size = max(entries * domain.freedom**2 // rows, GRID.min_sizes[index])
    return min(size, max_size, max(GRID.max_cache_entries // (2 * rows), 33))


def _is_low_degree_polynomial(part: Part) -> bool:
    graph = part.kernel.graph
    if graph is None or part.log or part.likelihood:
        return False
    return find_polynomial_degrees(copy_to_builder(graph))[0] <= GRID.max_polynomial_degree


class Scan(ValueTable):
    """A table that covers the domain, with all that pricing knows of the kernels before it has multipliers.

    It uses no random numbers, so that solves with different seeds can share it.
    """

    def __init__(self, domain: Domain, parts: Sequence[Part], size: int | None) -> None:
        self.size = size or compute_default_size(domain, parts)
        points = domain.scan(self.size)
        self.cell = min(1.0, (len(points) / domain.piece_count) ** (-1 / max(domain.freedom, 1)))
        kernel_hints = domain.project(np.vstack([points[:0], *(part.kernel.get_seed_points() for part in parts)]))
        self.hints = kernel_hints
        """Points (h, dim) that a regular grid would miss, such as the two sides of each jump."""
        if len(self.hints) and domain.freedom:
            points = np.unique(np.vstack([points, self.hints]), axis=0)
        super().__init__(domain, parts, points)
        self.length_scale = LengthScale(domain, self.cell)
        self.partition = Partition(self, lambda: self.neighbours)
        self.missed_points = points[:0]
        """The maximizers (n, dim) that pricing once missed. They are starts from then on."""
        self.proof_caches: defaultdict[int, ProofCache] = defaultdict(ProofCache)
        """What the last proof for each member left for the next."""
        self._neighbours = np.empty((0, 0), dtype=np.intp)
        self._add_hints(self.partition.find_structure_points())
        # An interval's jumps help to resolve its rows. A box's are located once each row's support has been found.
        if domain.dim == 1:
            self._split_box(kernel_hints)
        self.cell_maxima: list[CellMaxima] = []
        """For each likelihood with breakpoints, the maxima of its rows in their cells."""
        for index in self.partition.nonsmooth_parts if get_heuristics().row_cells else ():
            if parts[index].likelihood and (maxima := maximize_rows_in_cells(self, index, self.partition, self.cell)):
                self.cell_maxima.append(maxima)
                self._add_new_points(maxima.points)
        self._resolve_likelihoods()
        if domain.dim > 1:
            self._split_box(kernel_hints)

    @property
    def partitioned_domain(self) -> Domain:
        """The domain in whose charts atoms slide."""
        return self.partition.sliding_domain

    @property
    def neighbours(self) -> Indices:
        if len(self._neighbours) != len(self.points):
            self._neighbours = self.length_scale.find_neighbours(self.points)
        return self._neighbours

    def refresh(self, index: int) -> None:
        super().refresh(index)
        self.partition.forget_switching_functions()
        self.proof_caches.clear()

    def add_maximizers(self, points: Array) -> bool:
        """Add `points` (n, dim) that pricing missed, and refine the grid around them. Return whether any was new."""
        points = points[~np.isin(unit_cube.make_sort_keys(points), unit_cube.make_sort_keys(self.missed_points))]
        self.missed_points = np.vstack([self.missed_points, points])
        if len(self._add_hints(points)):
            self.length_scale = measure_narrow_maxima(self, self.length_scale, points)
            self._resolve_likelihoods()
        return bool(len(points))

    def _add_new_points(self, points: Array) -> Array:
        """Add those of `points` (n, dim) that are not on the grid, and return them."""
        if len(points):
            keys, first = np.unique(unit_cube.make_sort_keys(points), return_index=True)
            points = points[np.sort(first[~np.isin(keys, unit_cube.make_sort_keys(self.points))])]
            self.extend(points)
        return points

    def _add_hints(self, points: Array) -> Array:
        self.hints = np.vstack([self.hints, points])
        return self._add_new_points(points)

    def _split_box(self, kernel_hints: Array) -> None:
        self._add_hints(self.partition.split_box(kernel_hints))
        cells = self.partition.cell_domain
        # A piece between two nearby jumps may contain no grid point.
        if isinstance(cells, PartitionedBox) and cells.piece_count <= self.size:
            self.extend(np.delete(cells.compute_centres(), cells.pieces(self.points), axis=0))

    def _resolve_likelihoods(self) -> None:
        for index, part in enumerate(self.parts):
            if part.likelihood and self.domain.freedom:
                find_row_supports(self, index, self.size)
                if get_heuristics().row_refinement:
                    self.length_scale = resolve_rows(self, index, self.length_scale, self.partition)
        self.zero_rows = [
            np.flatnonzero(self.get_row_maxima(index) <= 0) if part.likelihood else np.empty(0, dtype=np.intp)
            for index, part in enumerate(self.parts)
        ]

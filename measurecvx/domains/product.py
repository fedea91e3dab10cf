"""The product of domains."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, Indices, make_read_only, make_slices
from measurecvx.discrete import read_coordinate_names
from measurecvx.domains import unit_cube
from measurecvx.domains.base import Chart, Domain, check_dimension, make_product
from measurecvx.domains.box import Box, GradedBox
from measurecvx.domains.settings import GRID
from measurecvx.numerics.fixed_draws import make_fixed_generator


@make_product.register
def _multiply_domains(right: Domain, left: Domain) -> Domain:
    """The flattened product. That of boxes and intervals is a box, so that it can be a region too."""
    factors = [*left.factors, *right.factors]
    if all(isinstance(factor, Box) for factor in factors):
        return Box(dict(zip(_join_names(factors), _stack_ranges(factors))))
    return Product(factors)


class Product(Domain):
    """The concatenations of one point from each factor. Write it as `A * B`."""

    scalar = False

    def __init__(self, factors: Sequence[Domain]) -> None:
        self._factors = tuple(factors)
        self.dim = sum(factor.dim for factor in factors)
        self.freedom = sum(factor.freedom for factor in factors)
        check_dimension(self.freedom)
        self.piece_count = math.prod(factor.piece_count for factor in factors)
        self.names = _join_names(factors)
        self._check_point_count(self.piece_count)
        self.lower, self.upper = (make_read_only(ends.copy()) for ends in _stack_ranges(factors).T)
        columns = np.split(np.arange(self.dim), np.cumsum([factor.dim for factor in factors])[:-1])
        self._parts = [part for part in zip(factors, columns) if not isinstance(part[0], Box)]
        # The boxes act as one, which scans many coordinates better than a product of their own scans would.
        if boxes := [part for part in zip(factors, columns) if isinstance(part[0], Box)]:
            joined = Box(_stack_ranges(getattr(box, "original", box) for box, _ in boxes))
            if any(isinstance(box, GradedBox) for box, _ in boxes):
                joined = joined.make_graded(
                    _stack_ranges(box for box, _ in boxes), _stack_ranges(box.core for box, _ in boxes)
                )
            self._parts.append((joined, np.concatenate([axes for _, axes in boxes])))
        self.is_convex = all(factor.is_convex for factor in factors)
        self.move_operation_count = sum(factor.move_operation_count for factor in factors)
        self.is_truncated = any(factor.is_truncated for factor in factors)
        self._parts.sort(key=lambda part: part[0].freedom)
        self._order = np.argsort(np.concatenate([axes for _, axes in self._parts]))

    @property
    def factors(self) -> tuple[Domain, ...]:
        return self._factors

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.factors))

    @property
    def graded_axes(self) -> Array:
        return np.concatenate([factor.graded_axes for factor in self.factors])

    @cached_property
    def core(self) -> Domain:
        is_wide = any(factor.is_wide for factor in self.factors)
        return Product([factor.core for factor in self.factors]) if is_wide else self

    def make_graded(self, ends: Array, core_ends: Array) -> Domain:
        columns = make_slices(factor.dim for factor in self.factors)
        return Product([factor.make_graded(ends[axes], core_ends[axes]) for factor, axes in zip(self.factors, columns)])

    def to_unit(self, points: Array) -> Array:
        return self._concatenate([domain.to_unit(points[..., axes]) for domain, axes in self._parts])

    def from_unit(self, fractions: Array) -> Array:
        return self._concatenate([domain.from_unit(fractions[..., axes]) for domain, axes in self._parts])

    def get_length_scales(self, points: Array) -> Array:
        return self._concatenate([domain.get_length_scales(points[..., axes]) for domain, axes in self._parts])

    def scan(self, n: int) -> Array:
        return self._generate_in_each_piece(n, lambda domain, count: domain.scan(count), GRID.min_points_per_piece)

    def make_mesh(self, n: int) -> Array:
        if n < self.piece_count:
            return unit_cube.get_unique_rows(self.make_generic_points(n))
        return self._generate_in_each_piece(n, lambda domain, count: domain.make_mesh(count), 1)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        self._check_point_count(n)
        # The factors draw from one sequence, so unshuffled they would be correlated.
        return self._concatenate([rng.permutation(domain.sample(n, rng)) for domain, _ in self._parts])

    def contains(self, points: Array) -> Array:
        return np.all([domain.contains(points[:, axes]) for domain, axes in self._parts], axis=0)

    def project(self, points: Array) -> Array:
        return self._concatenate([domain.project(points[:, axes]) for domain, axes in self._parts])

    def faces(self) -> tuple[Array, Array]:
        rows, limits = zip(*(domain.faces() for domain, _ in self._parts))
        return np.vstack([A @ np.eye(self.dim)[axes] for A, (_, axes) in zip(rows, self._parts)]), np.concatenate(
            limits
        )

    def pieces(self, points: Array) -> Indices:
        indices = super().pieces(points)
        for domain, axes in self._parts:
            indices = indices * domain.piece_count + domain.pieces(points[:, axes])
        return indices

    def is_on_boundary(self, points: Array) -> Array:
        return np.any([domain.is_on_boundary(points[:, axes]) for domain, axes in self._parts], axis=0)

    def chart(self, points: Array) -> Chart:
        charts = [domain.chart(points[:, axes]) for domain, axes in self._parts]
        step_slices = make_slices(domain.freedom for domain, _ in self._parts)

        def move(steps: Array) -> Array:
            return self._concatenate([chart.move(steps[..., span]) for chart, span in zip(charts, step_slices)])

        lower = np.hstack([chart.lower for chart in charts])
        upper = np.hstack([chart.upper for chart in charts])
        basis = np.zeros((len(points), self.freedom, self.dim))
        for chart, span, (_, axes) in zip(charts, step_slices, self._parts):
            if chart.basis is None:
                return Chart(lower, upper, move)
            basis[:, span, axes] = chart.basis
        return Chart(lower, upper, move, basis)

    def _concatenate(self, blocks: Sequence[Array]) -> Array:
        return np.concatenate(blocks, axis=-1).take(self._order, axis=-1)

    def _generate_in_each_piece(self, n: int, generate: Callable[[Domain, int], Array], min_count: int) -> Array:
        """About n points: those that `generate` gives for the continuous factors, at each point of the finite ones."""
        self._check_point_count(n)
        finite = [domain.scan(1) for domain, _ in self._parts if not domain.freedom]
        continuous = [domain for domain, _ in self._parts if domain.freedom]
        budget = max(1, n // self.piece_count)
        blocks: list[Array] = []
        for i, domain in enumerate(continuous):
            exponent = domain.freedom / sum(later.freedom for later in continuous[i:])
            blocks.append(generate(domain, max(1, round((budget / math.prod(map(len, blocks))) ** exponent))))
        if len(blocks) > 1 and math.prod(map(len, blocks)) > max(2 * budget, min_count):
            blocks = [_sample_combinations(continuous, generate, max(budget, min_count))]
        blocks = finite + blocks
        self._check_point_count(math.prod(map(len, blocks)))
        choices = unit_cube.make_grid([np.arange(len(block)) for block in blocks]).astype(np.intp)
        return self._concatenate([block.take(rows, axis=0) for block, rows in zip(blocks, choices.T)])


def _sample_combinations(domains: Sequence[Domain], generate: Callable[[Domain, int], Array], n: int) -> Array:
    """n combinations of the points of `domains`: half from their coarsest grids, and half from fine ones."""
    rng = make_fixed_generator()
    subsample = lambda points: points[rng.permutation(max(n // 2 + 1, len(points)))[: n // 2 + 1] % len(points)]
    halves = [np.hstack([subsample(generate(domain, count)) for domain in domains]) for count in (1, n // 2 + 1)]
    return unit_cube.get_unique_rows(np.vstack(halves))


def _stack_ranges(factors: Iterable[Domain]) -> Array:
    return np.vstack([np.column_stack([factor.lower, factor.upper]) for factor in factors])


def _join_names(factors: Sequence[Domain]) -> tuple[str, ...]:
    """The names that the user gave, with default names renumbered, and a repeat marked by its position."""
    names: list[str] = []
    for factor in factors:
        for name, default in zip(factor.names, read_coordinate_names(None, factor.dim, factor.scalar)):
            label = f"x{len(names)}" if name == default else name
            while label in names:
                label += f"_{len(names)}"
            names.append(label)
    return tuple(names)

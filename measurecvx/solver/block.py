"""One measure as the solver sees it: a family of nonnegative measures that share a domain and its kernels."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices, make_slices
from measurecvx.domains import Domain
from measurecvx.kernels import check_deadline
from measurecvx.properties import clear_cached_properties
from measurecvx.solver.geometry import find_duplicate_rows
from measurecvx.solver.pricing.grid.scan import Scan
from measurecvx.solver.pricing.grid.table import Part, generate_golden_sequence, subsample
from measurecvx.solver.scale.core import select_domain
from measurecvx.solver.settings import BLOCK
from measurecvx.solver.status import RestartRequiredError

# A log kernel this far above its grid values shows that the grid missed its maximum. Its square is still finite.
MAX_LOG_EXCESS = 150.0


class MissedMaximumError(RestartRequiredError):
    """The grid missed a maximum that invalidates the run. That point has been added to it."""


@dataclass(frozen=True)
class Family:
    """The nonnegative measures, or members, whose signed sum is the user's measure.

    A probability measure is one member, a signed measure is a pair, and a transport plan has one for each sample.
    `masses` is NaN where a mass is free. `cost(points, members)` is one more integral, which tells members apart; the
    two arguments broadcast, apart from the last axis of `points`. `source_points` has a point of low cost for each.
    A barycentre on a line has `other_costs`, whose rows precede that of `cost`, and the `kink_points` of every cost.
    """

    masses: Array
    signs: Array | None = None
    cost: Callable[[Array, Indices], Array] | None = None
    source_points: Array | None = None
    other_costs: tuple[Callable[[Array, Indices], Array], ...] = ()
    kink_points: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return len(self.masses)

    @property
    def costs(self) -> tuple[Callable[[Array, Indices], Array], ...]:
        return () if self.cost is None else (*self.other_costs, self.cost)

    @cached_property
    def has_free_mass(self) -> bool:
        return bool(np.isnan(self.masses).any())

    def compute_values(self, kernel_sum: Array, points: Array, w: Array, members: slice = slice(None)) -> Array:
        """⟨w, F⟩ (members, n) at `points`, from the part `kernel_sum` (n,) that the kernels give."""
        values = kernel_sum[None] if self.signs is None else self.signs[members, None] * kernel_sum
        for row, cost in enumerate(self.costs, -len(self.costs)):
            values = values + w[row] * cost(points[None], np.arange(len(self))[members, None])
        return values

    def iterate_values(self, kernel_sum: Array, points: Array, w: Array) -> Iterator[tuple[Indices, Array]]:
        """The members and their rows of `compute_values`, in batches. A transport plan's rows do not fit in memory."""
        for batch in iterate_slices(len(self), BLOCK.member_batch_entries // max(len(points), 1)):
            if batch.start:
                check_deadline()
            yield np.arange(len(self))[batch], self.compute_values(kernel_sum, points, w, batch)

    def find_extrema(self, kernel_sum: Array, points: Array, w: Array) -> GridExtrema:
        batches = self.iterate_values(kernel_sum, points, w)
        parts = [(values.argmax(axis=1), values.max(axis=1), values.min(axis=1)) for _, values in batches]
        return GridExtrema(*map(np.concatenate, zip(*parts)))


@dataclass(frozen=True)
class GridExtrema:
    """For each member, the index of the grid point at which ⟨w, F⟩ is greatest, and its greatest and least value."""

    argmax: Indices
    maxima: Array
    minima: Array


@dataclass(frozen=True)
class Atoms:
    """Points (k, dim) of a block, with the member, weight and column of kernel values of each.

    `spacing` (k, freedom) is the finite-difference step that suits each point, in its chart. An atom `is_pinned` once
    a sliding step has met a kink or a jump beside it, and then only pricing can replace it.
    """

    points: Array
    members: Indices
    weights: Array
    columns: Array
    spacing: Array
    is_pinned: Array

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, indices: Array | slice) -> Self:
        return type(self)(*[array[indices] for array in vars(self).values()])

    def __add__(self, other: Self) -> Self:
        if not len(other):
            return self
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))

    def with_weights(self, weights: Array | float) -> Self:
        weights = weights if isinstance(weights, np.ndarray) else np.full(len(self), weights)
        return type(self)(self.points, self.members, weights, self.columns, self.spacing, self.is_pinned)

    def select_active(self) -> Self:
        """The atoms that have weight."""
        is_active = self.weights > 0
        return self if is_active.all() else self[is_active]

    def find_duplicates(self) -> Array:
        """A mask of the atoms that have the member and the point of an earlier one."""
        return find_duplicate_rows(np.column_stack([self.members, self.points]))


@dataclass(eq=False)
class Block:
    """A family of measures with the kernels that are integrated against it, one `Part` for each integral."""

    domain: Domain
    parts: Sequence[Part]
    family: Family
    scan_size: int | None = None
    nominal_mass: float = 0.0
    """A size for a free mass in the problem's units, which still means something when the measure is zero."""
    user_domain: Domain = field(init=False)
    """The domain as it was given. Where that is wide, `domain` is a finite version of it with a graded metric."""
    constants_key: object = None
    """The program's constants for which `domain` was selected."""
    _grid_extrema: tuple[Any, Any, Any] = field(default=(None, None, None), init=False)

    def __post_init__(self) -> None:
        self.user_domain = self.domain
        self.domain = select_domain(self.user_domain, self.parts, self.family.source_points)

    def with_family(self, family: Family) -> Self:
        """A block for another family on the same grid."""
        block = copy(self)
        block.family = family
        block.nominal_mass = 0.0
        block.scan = self.scan
        clear_cached_properties(block, "size", "grid_means", "coarse_magnitudes", "is_likelihood")
        return block

    @property
    def is_graded(self) -> bool:
        return self.domain is not self.user_domain

    def set_nominal_mass(self, mass: float) -> None:
        self.nominal_mass = mass

    def update_constants_key(self, key: object) -> bool:
        """Store `key` as `constants_key`. Return whether it differs, so that the domain must be selected again."""
        has_changed = key != self.constants_key
        self.constants_key = key
        return has_changed

    def set_domain(self, domain: Domain) -> None:
        """Use another version of the user's domain, and drop the grid of the last."""
        self.domain = domain
        clear_cached_properties(self, "scan", "grid_means", "coarse_magnitudes", "is_likelihood")

    def find_core_points(self) -> Indices:
        """The indices of the grid points in the core, or of the nearest ones if the grid is too coarse to have any."""
        if not self.is_graded:
            return np.arange(len(self.scan.points))
        distances = self.compute_core_distances(self.scan.points)
        return np.flatnonzero(distances <= max(1.0, distances.min()))

    def compute_core_distances(self, points: Array) -> Array:
        """The distance (n,) of each point from the core's centre, in its radii. It is at most one in the core."""
        core = self.domain.core
        radii = np.where(core.graded_axes, (core.upper - core.lower) / 2, np.inf)
        return (np.abs(points - (core.lower + core.upper) / 2) / radii).max(axis=1) / (1 + 1e-9)

    def compute_mean(self, index: int, absolute: bool = False, irregular: bool = False) -> Array:
        """The mean of a part, or of its magnitude, over the core's grid points, with equal or irregular weights."""
        if not self.is_graded:
            return self.scan.mean(index, absolute, irregular)
        weights = np.zeros(len(self.scan.points))
        core_indices = self.find_core_points()
        weights[core_indices] = (0.5 + generate_golden_sequence(len(core_indices)) if irregular else 1.0) / len(
            core_indices
        )
        mean = np.zeros(self.parts[index].kernel.size)
        for chunk, values in self.scan.values(index):
            mean += weights[chunk] @ (np.abs(values) if absolute else values)
            if absolute and len(values) == len(weights):
                # A row that vanishes in the core takes its size from the smaller of its other values.
                for row in np.flatnonzero((mean == 0) & values.any(axis=0)):
                    mean[row] = np.quantile(np.abs(values[values[:, row] != 0, row]), 0.1)
        return mean

    @cached_property
    def scan(self) -> Scan:
        return Scan(self.domain, self.parts, self.scan_size)

    @cached_property
    def part_slices(self) -> list[slice]:
        """Where each part lies in a column. The family's costs come last."""
        return make_slices(part.kernel.size for part in self.parts)

    @cached_property
    def size(self) -> int:
        return sum(part.kernel.size for part in self.parts) + len(self.family.costs)

    @cached_property
    def is_batched(self) -> bool:
        return all(part.kernel.is_batched for part in self.parts)

    @cached_property
    def operation_count(self) -> float:
        """About how many operations on numbers a column costs."""
        return 1 + sum(part.kernel.operation_count for part in self.parts)

    @cached_property
    def is_logarithmic(self) -> bool:
        """Whether every part is a log kernel, so that no column has a negative entry."""
        return all(part.log for part in self.parts)

    @cached_property
    def is_likelihood(self) -> bool:
        """Whether every integral is a likelihood."""
        is_single_member = self.family.signs is None and self.family.cost is None
        if not (is_single_member and self.parts and all(part.likelihood for part in self.parts)):
            return False
        return all(p.log or all(v.min() >= 0 for _, v in self.scan.values(i)) for i, p in enumerate(self.parts))

    @cached_property
    def grid_means(self) -> tuple[Array, Array]:
        """The means of F and of |F| over the grid, or over its core if the domain is graded."""
        first_member = np.zeros(1, dtype=np.intp)
        cost_means = [
            cost(self.scan.points[self.find_core_points()], first_member).mean() for cost in self.family.costs
        ]
        means = [self.compute_mean(index) for index in range(len(self.parts))]
        absolute_means = [self.compute_mean(index, absolute=True) for index in range(len(self.parts))]
        return np.concatenate([*means, cost_means]), np.concatenate([*absolute_means, cost_means])

    @cached_property
    def coarse_magnitudes(self) -> Array:
        """A rough mean (size,) of |F| over the grid."""
        if self.is_graded or not self.scan.is_cached or self.family.cost is not None:
            return self.grid_means[1]
        sample = subsample(np.arange(len(self.scan.points)), BLOCK.coarse_grid_size)
        tables = (values for index in range(len(self.parts)) for _, values in self.scan.values(index))
        return np.concatenate([np.abs(values[sample]).mean(axis=0) for values in tables])

    def clear_part_cache(self, index: int) -> None:
        """Discard the cached values of part `index`."""
        self.scan.refresh(index)
        clear_cached_properties(self, "grid_means", "coarse_magnitudes")

    def compute_columns(self, points: Array, members: Indices) -> Array:
        """The kernels (n, size) at points (n, dim). A log kernel comes as exp(log F − shift)."""
        part_values = [self.evaluate_part(index, points) for index in range(len(self.parts))]
        if self.family.signs is not None:
            part_values = [values * self.family.signs[members, None] for values in part_values]
        part_values += [cost(points, members)[:, None] for cost in self.family.costs]
        return part_values[0] if len(part_values) == 1 else np.hstack([np.empty((len(points), 0)), *part_values])

    def evaluate_part(self, index: int, points: Array) -> Array:
        """The entries (n, part's size) of the columns that belong to one part."""
        values = self.parts[index].kernel.evaluate(points)
        if not self.parts[index].log:
            return values
        values -= self.scan.shifts[index]
        if values.size and values.max() > MAX_LOG_EXCESS:
            self.scan.add_maximizers(points[values.max(axis=1) > MAX_LOG_EXCESS])
            raise MissedMaximumError
        return np.exp(values, out=values)

    def compute_derivatives(self, points: Array) -> tuple[Array, Array] | None:
        """The columns' first (n, dim, size) and second (n, dim, dim, size) derivatives, if all are known exactly."""
        if len(self.family) > 1 or self.family.cost is not None:
            return None
        if not self.scan.partition.is_smooth_at(points):  # exact derivatives do not reveal a kink
            return None
        jacobians = []
        hessians = []
        for part, shift in zip(self.parts, self.scan.shifts):
            if (exact := part.kernel.compute_derivatives(points)) is None:
                return None
            values, first, second = exact
            if part.log:
                values = np.exp(values - shift)[:, None]
                second = (second + first[:, None] * first[:, :, None]) * values[:, None]
                first = first * values
            if not np.isfinite(second.sum()):
                return None
            jacobians.append(first)
            hessians.append(second)
        return np.concatenate(jacobians, axis=-1), np.concatenate(hessians, axis=-1)

    def evaluate_certificate(self, points: Array, members: Indices, w: Array) -> Array:
        """⟨w, F⟩ at each point."""
        chunks = self.scan.chunks(len(points))
        return np.concatenate([self.compute_columns(points[chunk], members[chunk]) @ w for chunk in chunks])

    def evaluate_member_certificates(self, points: Array, w: Array) -> Array:
        """⟨w, F⟩ (members, n) for every member at each point."""
        return self.family.compute_values(self.compute_kernel_sum(points, w), points, w)

    def compute_kernel_sum(self, points: Array, w: Array) -> Array:
        """The part (n,) of ⟨w, F⟩ that the kernels give, before the members' signs and costs."""
        kernel_sum = np.zeros(len(points))
        for chunk in self.scan.chunks(len(points)):
            for index, rows in enumerate(self.part_slices):
                kernel_sum[chunk] += self.evaluate_part(index, points[chunk]) @ w[rows]
        return kernel_sum

    def evaluate_grid_certificate(self, w: Array) -> Array:
        """⟨w, F⟩ (members, n) on the scan, good to about six digits."""
        return self.family.compute_values(self.scan.compute_certificate(w), self.scan.points, w)

    def find_grid_extrema(self, w: Array) -> GridExtrema:
        """The extrema of each member's certificate on the grid, in bounded memory. The last result is cached."""
        kernel_sum = self.scan.compute_certificate(w)
        cached_sum, cached_w, extrema = self._grid_extrema
        if cached_sum is not kernel_sum or not np.array_equal(cached_w, w):
            extrema = self.family.find_extrema(kernel_sum, self.scan.points, w)
            self._grid_extrema = (kernel_sum, w.copy(), extrema)
        return extrema

    def find_core_extrema(self, w: Array) -> GridExtrema:
        """The same over the grid points of the core, which `argmax` then indexes."""
        if not self.is_graded:
            return self.find_grid_extrema(w)
        core = self.find_core_points()
        return self.family.find_extrema(self.scan.compute_certificate(w)[core], self.scan.points[core], w)

    def make_atoms(self, points: Array, members: Indices | None = None, weights: Array | float = 0.0) -> Atoms:
        """Atoms at the points, of the first member unless `members` says otherwise."""
        members = np.zeros(len(points), dtype=np.intp) if members is None else members
        spacing = self.scan.length_scale.compute_spacing(points)
        columns = self.compute_columns(points, members) if len(points) else np.empty((0, self.size))
        return Atoms(
            points, members, np.zeros(len(points)) + weights, columns, spacing, np.zeros(len(points), dtype=bool)
        )

    def integrate_members(self, atoms: Atoms, values: Array | float = 1.0) -> Array:
        """The integral of `values` against each member."""
        return np.bincount(atoms.members, atoms.weights * values, len(self.family))

    def get_mass_bound(self, atoms: Atoms) -> float:
        """The total mass that the certificate's violation must be multiplied by, to bound what any measure can gain."""
        total = float(atoms.weights.sum())
        return (
            (max(2 * total, BLOCK.min_mass_fraction * self.nominal_mass) or np.inf)
            if self.family.has_free_mass
            else total
        )

    def normalize_weights(self, atoms: Atoms) -> Atoms:
        """The atoms, with weights that add up to each fixed mass."""
        if self.family.has_free_mass:
            return atoms
        if len(self.family) == 1:
            return atoms.with_weights(atoms.weights * (self.family.masses[0] / atoms.weights.sum()))
        return atoms.with_weights(atoms.weights * (self.family.masses / self.integrate_members(atoms))[atoms.members])

    def compute_thresholds(self, atoms: Atoms, w: Array) -> Array:
        """The value that ⟨w, F⟩ has at each member's atoms, and nowhere exceeds, when they are optimal."""
        if self.family.has_free_mass:
            return np.zeros(len(self.family))
        return self.integrate_members(atoms, atoms.columns @ w) / self.family.masses

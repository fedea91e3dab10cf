"""The base of the normal, Poisson and binomial likelihoods, each a formula in a few numbers for each row."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.domains import Box, Domain, Interval
from measurecvx.kernels import Kernel, check_deadline
from measurecvx.kernels.likelihoods.compression import compress_rows, find_distinct_columns
from measurecvx.kernels.likelihoods.default_domain import DefaultDomainLikelihood
from measurecvx.kernels.likelihoods.settings import CLOSED_FORM


@dataclass(frozen=True, eq=False, repr=False)
class ClosedFormLikelihood(DefaultDomainLikelihood):
    """A log-likelihood whose rows are the last axis of each array in `data`. An axis of length one is broadcast."""

    data: tuple[Array, ...]
    names: tuple[str, ...] = ()
    """The names of the parameter's coordinates, if the data had any."""

    def __len__(self) -> int:
        return max(array.shape[-1] for array in self.data)

    def __repr__(self) -> str:
        return f"{type(self).__name__} likelihood of {len(self):,} row{'s' * (len(self) != 1)}"

    def __call__(self, point: Any) -> Array:
        """Compute the log-likelihood of each row at one `point`."""
        points = np.asarray(point, dtype=float).reshape(1, -1)
        self._check_range(points[0], points[0], f"The point {point!r}")
        with np.errstate(all="ignore"):
            return self.compute_values(points, np.empty((1, len(self))))[0]

    @property
    def point_shape(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def compute_values(self, points: Array, out: Array) -> Array:
        """Fill `out` (n, m) with the log-likelihoods at `points` (n, dim)."""

    @abstractmethod
    def compute_derivatives(self, points: Array) -> tuple[Array, Array]:
        """Compute the first (n, dim, m) and second (n, dim, dim, m) derivatives at `points` (n, dim)."""

    @abstractmethod
    def evaluate_formula(self, point: Any) -> Any:
        """Compute the values at one `point`, in operations that have enclosures."""

    @abstractmethod
    def get_modes(self) -> tuple[Array, Array]:
        """Return each row's maximizer, and its standard error there, which may be infinite. Both are (dim, m)."""

    @abstractmethod
    def widen_box(self, lower: Array, upper: Array, margin: float) -> tuple[Array, Array]:
        """Move `lower` and `upper` outward by `margin` standard errors of a typical row whose mode is there."""

    @abstractmethod
    def assign_cells(self) -> tuple[list[Array], list[Array]]:
        """Return integer keys that put the rows in small cells, and coordinates in which a cell's rows are smooth."""

    @abstractmethod
    def bound_log_modulus(self, lower: float, upper: float, max_imaginary: float) -> Array:
        """For a scalar parameter, bound each row's log |F(x + iy)| for `lower` ≤ x ≤ `upper`, |y| ≤ `max_imaginary`."""

    def get_translates(self) -> tuple[Array, float] | None:
        """If the rows are translates of one function: their centres, which are `data[0]`, and its width."""
        return None

    def bound_support(self, weights: Array) -> tuple[Array, Array]:
        """Return a box that contains the unconstrained optimum for `weights`: outside, every row increases inward."""
        modes, errors = self.get_modes()
        is_informative = errors < np.inf
        if not is_informative.any(axis=1).all():
            raise ValueError("No row with a positive weight depends on the parameter, so give a domain.")
        lower = modes.min(axis=1, where=is_informative, initial=np.inf)
        upper = modes.max(axis=1, where=is_informative, initial=-np.inf)
        return lower, upper

    def build_domain(self, weights: Array, margin: float) -> Domain:
        rows = self if weights.all() else self.take_rows(np.flatnonzero(weights))
        lower, upper = np.clip(rows.widen_box(*rows.bound_support(weights[weights > 0]), margin), *self.limits)
        if not self.point_shape:
            return Interval(lower[0], upper[0])
        ranges = np.column_stack([lower, upper])
        return Box(dict(zip(self.names, ranges)) if self.names else ranges)

    def take_rows(self, rows: Indices | slice) -> Self:
        """Return the likelihood of `rows` alone."""
        return replace(self, data=tuple(array if array.shape[-1] == 1 else array[..., rows] for array in self.data))

    def build_kernel(self, domain: Domain) -> Kernel:
        self._check_range(domain.lower, domain.upper, str(domain))
        return ClosedFormKernel(self, domain)

    def _check_range(self, lower: Array, upper: Array, description: str) -> None:
        family = type(self).__name__
        dim = self.point_shape[0] if self.point_shape else 1
        if len(lower) != dim:
            raise ValueError(f"{description} has {len(lower)} coordinates, but this {family} likelihood has {dim}.")
        if lower.min() < self.limits[0] or upper.max() > self.limits[1]:
            raise ValueError(
                f"{description} goes outside [{self.limits[0]:g}, {self.limits[1]:g}], the range of the parameter of "
                f"a {family} likelihood."
            )


class ClosedFormKernel(Kernel):
    """A closed-form `likelihood` on a `domain`."""

    def __init__(self, likelihood: ClosedFormLikelihood, domain: Domain) -> None:
        self.likelihood = likelihood
        self.domain = domain
        self.shape = (len(likelihood),)

    def evaluate(self, points: Array) -> Array:
        values = np.empty((len(points), self.size))
        with np.errstate(all="ignore"):
            for block in iterate_slices(len(points), CLOSED_FORM.block_entry_count // self.size):
                check_deadline()
                self.likelihood.compute_values(points[block], values[block])
        return values

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        with np.errstate(all="ignore"):
            first, second = self.likelihood.compute_derivatives(points)
            return (self.evaluate(points), first, second) if np.isfinite(first.sum()) else None

    def formula(self, point: Any) -> Any:
        is_wrapped_scalar = not (self.domain.scalar or self.likelihood.point_shape)
        return self.likelihood.evaluate_formula(point[0] if is_wrapped_scalar else point)

    def get_seed_points(self) -> Array:
        """Return the modes of the rows that a grid could miss, about one for each standard error."""
        domain = self.domain
        modes, errors = self.likelihood.get_modes()
        extent = (domain.upper - domain.lower)[:, None]
        is_narrow = (errors * CLOSED_FORM.coarse_grid_size ** (1 / max(domain.freedom, 1)) < extent).any(axis=0)
        if not (is_narrow.any() and domain.freedom):
            return super().get_seed_points()
        points = domain.project(modes.T[is_narrow])
        exponents = np.floor(np.log2(np.minimum(errors[:, is_narrow], np.where(extent > 0, extent, 1))))
        origin = points.min(axis=0) if domain.is_wide else domain.lower
        while True:
            lattice = np.vstack([exponents, np.floor((points - origin).T / 2**exponents)])
            hints = points[find_distinct_columns(lattice)[0]]
            if len(hints) <= max(CLOSED_FORM.max_hint_entry_count // self.size, 1):
                return hints
            exponents = np.maximum(exponents, exponents.min(axis=1, keepdims=True) + 1)

    def compress_rows(self, weights: Array) -> tuple[Kernel, Array] | None:
        kernel, merged_weights = self._merge_duplicates(weights)
        with np.errstate(all="ignore"):
            kept, kept_weights = compress_rows(kernel.likelihood.assign_cells, merged_weights)
        if len(kept) <= CLOSED_FORM.max_kept_fraction * np.count_nonzero(merged_weights):
            return kernel.take_rows(kept), kept_weights
        return None if kernel is self else (kernel, merged_weights)

    def take_rows(self, rows: Indices | slice) -> ClosedFormKernel:
        return ClosedFormKernel(self.likelihood.take_rows(rows), self.domain)

    def bound_log_modulus(self, lower: float, upper: float, max_imaginary: float) -> Array:
        return self.likelihood.bound_log_modulus(lower, upper, max_imaginary)

    def get_translates(self) -> tuple[Array, float] | None:
        return self.likelihood.get_translates()

    def replace_centres(self, centres: Array) -> ClosedFormKernel:
        return ClosedFormKernel(replace(self.likelihood, data=(centres[None], *self.likelihood.data[1:])), self.domain)

    def split_rows(self, weights: Array) -> Iterator[tuple[Kernel, Array]]:
        """Yield short kernels, with positive weights, whose log-likelihoods add up to this one's with `weights`."""
        kernel, merged_weights = self._merge_duplicates(weights)
        if not merged_weights.all():
            kernel = kernel.take_rows(np.flatnonzero(merged_weights))
        merged_weights = merged_weights[merged_weights > 0]
        for rows in iterate_slices(len(merged_weights), CLOSED_FORM.block_row_count):
            yield kernel.take_rows(rows), merged_weights[rows]

    def _merge_duplicates(self, weights: Array) -> tuple[ClosedFormKernel, Array]:
        if self._distinct_rows is None:
            return self, weights
        kernel, inverse = self._distinct_rows
        return kernel, np.bincount(inverse, weights)

    @cached_property
    def _distinct_rows(self) -> tuple[ClosedFormKernel, Indices] | None:
        """The kernel of the distinct rows, and each row's index in it. It is cached, so new weights reuse its grid."""
        if self.size < CLOSED_FORM.min_merge_row_count:
            return None
        table = [row for array in self.likelihood.data if array.shape[-1] > 1 for row in array.reshape(-1, self.size)]
        sample = np.array([row[:: 1 + self.size // CLOSED_FORM.duplicate_sample_size] for row in table])
        if _estimate_distinct_count(sample, self.size) > CLOSED_FORM.max_kept_fraction * self.size:
            return None
        distinct, inverse = find_distinct_columns(np.array(table))
        return self.take_rows(distinct), inverse


def _estimate_distinct_count(sample: Array, column_count: int) -> float:
    """Estimate how many of `column_count` columns are distinct from a `sample` (c, s) of them, by Chao's estimator."""
    frequencies = np.bincount(find_distinct_columns(sample)[1])
    single_count = np.count_nonzero(frequencies == 1)
    unseen_per_single = single_count / (2 * np.count_nonzero(frequencies == 2) + 1)
    return len(frequencies) + single_count * min(unseen_per_single, column_count / sample.shape[1] - 1)


def estimate_median(values: Array) -> float:
    """Estimate the median of the positive, finite `values` from about a thousand of them."""
    usable = values[(values > 0) & (values < np.inf)]
    return float(np.median(usable[:: 1 + len(usable) // 1000]))

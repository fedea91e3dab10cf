"""The likelihood of observations of the parameter with normal errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array
from measurecvx.data_frames import get_column_labels
from measurecvx.kernels.likelihoods.closed_form import ClosedFormLikelihood, estimate_median
from measurecvx.kernels.likelihoods.columns import check_rows, get_row_count, read_column, read_numbers
from measurecvx.kernels.likelihoods.settings import COMPRESSION

LOG_SQRT_TWO_PI = 0.5 * np.log(2 * np.pi)
SQRT_HALF = np.sqrt(0.5)


def normal(y: ArrayLike, sd: ArrayLike = 1.0, *, cov: ArrayLike | None = None) -> Normal:
    """The likelihood of observations `y` whose mean is the parameter.

    Args:
        y: Shape (m,), or (m, d) for a parameter with d coordinates.
        sd: The standard error: a number, one for each row, one for each coordinate, or one for each entry of `y`.
            An entry whose error is infinite adds nothing to the log-likelihood.
        cov: Instead of `sd`, the errors' covariance, of shape (d, d) or (m, d, d).
    """
    labels = get_column_labels(y) or ()
    y = read_numbers(y, "y")
    if y.ndim > 2:
        raise ValueError(f"y must have shape (m,) or (m, d), not {y.shape}.")
    table = y.reshape(len(np.atleast_1d(y)), -1)
    whitening = None
    if cov is None:
        if not y.ndim:
            table = np.full((get_row_count(sd=read_column(sd, "sd")), 1), table)
        errors = _read_errors(sd, *table.shape)
    elif np.ndim(sd) or sd != 1:
        raise ValueError("Give the errors either as sd or as cov, not both.")
    else:
        errors, whitening = _factor_covariance(cov, *table.shape)
    if not np.isfinite(table).all():
        check_rows(np.isfinite(table) | (errors == np.inf), table, "y", "be finite unless its error is infinite")
    if errors.max() == np.inf:
        table = np.where(errors == np.inf, 0.0, table)
    data = (table.T, errors.T) if whitening is None else (table.T, errors.T, whitening.transpose(1, 2, 0))
    names = tuple(label for label in labels if isinstance(label, str))
    return Normal(tuple(map(np.ascontiguousarray, data)), names * (len(names) == table.shape[1]), y.shape[1:])


def _read_errors(sd: ArrayLike, row_count: int, dim: int) -> Array:
    """Read `sd` as an array (row_count, dim), or (1, dim) if all rows are equal."""
    errors = read_numbers(sd, "sd")
    check_rows(errors > 0, errors, "sd", "be positive")
    if errors.shape == (dim,) and dim > 1:
        if row_count == dim and (errors != errors[0]).any():
            raise ValueError(
                f"sd could be one for each row or one for each coordinate. Give it shape ({dim}, 1) or (1, {dim})."
            )
        errors = errors[None]
    elif errors.ndim < 2:
        get_row_count(y=np.empty((row_count, 0)), sd=errors)
        errors = errors.reshape(-1, 1)
    if errors.ndim > 2 or len(errors) not in (1, row_count) or errors.shape[1] not in (1, dim):
        raise ValueError(f"sd has shape {errors.shape}, but y has {row_count:,} rows of {dim}.")
    errors = _collapse_equal_rows(errors)
    return np.broadcast_to(errors, (len(errors), dim))


def _factor_covariance(cov: ArrayLike, row_count: int, dim: int) -> tuple[Array, Array | None]:
    """Return the standard errors and, if any are correlated, lower triangular W with WᵀW = `cov`⁻¹."""
    cov = read_numbers(cov, "cov")
    if cov.shape not in ((dim, dim), (row_count, dim, dim)):
        raise ValueError(f"cov must have shape ({dim}, {dim}) or ({row_count}, {dim}, {dim}) here, not {cov.shape}.")
    matrices = _collapse_equal_rows(cov.reshape(-1, dim, dim))
    variances = matrices.diagonal(axis1=1, axis2=2)
    _check_matrices((variances > 0).all(axis=1), cov, "have a positive diagonal")
    errors = np.sqrt(variances)
    is_finite = variances < np.inf
    scales = np.where(is_finite, errors, 1.0)
    correlations = np.where(
        is_finite[:, None] & is_finite[:, :, None], matrices / scales[:, None] / scales[:, :, None], np.eye(dim)
    )
    _check_matrices(np.isfinite(correlations).all(axis=(1, 2)), cov, "be finite off its diagonal")
    _check_matrices(np.abs(correlations - correlations.mT).max(axis=(1, 2)) < 1e-7, cov, "be symmetric")
    if not np.tril(correlations, -1).any():
        return errors, None
    _check_matrices(np.linalg.eigvalsh(correlations)[:, 0] > 1e-14, cov, "be positive definite")
    return errors, np.tril(np.linalg.inv(np.linalg.cholesky(correlations))) / errors[:, None]


def _check_matrices(is_valid: Any, cov: Array, rule: str) -> None:
    if not is_valid.all():
        raise ValueError(f"cov must {rule}" + (f", but row {is_valid.argmin()} does not." if cov.ndim == 3 else "."))


def _collapse_equal_rows(rows: Array) -> Array:
    return rows[:1] if (rows == rows[0]).all() else rows


@dataclass(frozen=True, eq=False, repr=False)
class Normal(ClosedFormLikelihood):
    """`data` holds y (d, m), the standard errors (d, m) and, for correlated errors, their whitening (d, d, m)."""

    shape: tuple[int, ...] = ()

    @property
    def point_shape(self) -> tuple[int, ...]:
        return self.shape

    @cached_property
    def _whitening(self) -> list[list[tuple[int, Array]]]:
        """For each independent error, the coordinates that it combines, with their factors over √2."""
        if len(self.data) == 2:
            return [[(axis, SQRT_HALF / errors)] for axis, errors in enumerate(self.data[1])]
        return [list(enumerate(SQRT_HALF * row[: axis + 1])) for axis, row in enumerate(self.data[2])]

    @cached_property
    def _row_maxima(self) -> Array:
        pivots = np.array([terms[-1][1] for terms in self._whitening]) / SQRT_HALF
        return np.where(pivots > 0, np.log(np.where(pivots > 0, pivots, 1)) - LOG_SQRT_TWO_PI, 0).sum(axis=0)

    def _iterate_residuals(self, coordinates: Any) -> Iterator[Any]:
        for (axis, factor), *others in self._whitening:
            residual = self.data[0][axis] - coordinates[axis]
            residual *= factor
            for axis, factor in others:
                residual += (self.data[0][axis] - coordinates[axis]) * factor
            yield residual

    def compute_values(self, points: Array, out: Array) -> Array:
        remainder = self._row_maxima
        for residual in self._iterate_residuals(points.T[:, :, None]):
            remainder = np.subtract(remainder, np.square(residual, out=residual), out=out)
        return out

    def compute_derivatives(self, points: Array) -> tuple[Array, Array]:
        point_count, dim = points.shape
        first = np.zeros((point_count, dim, len(self)))
        second = np.zeros((dim, dim, self.data[-1].shape[-1]))
        for terms, residual in zip(self._whitening, self._iterate_residuals(points.T[:, :, None])):
            for axis, factor in terms:
                first[:, axis] += 2 * factor * residual
                for other_axis, other_factor in terms:
                    second[axis, other_axis] -= 2 * factor * other_factor
        return first, np.broadcast_to(second, (point_count, dim, dim, len(self)))

    def evaluate_formula(self, point: Any) -> Any:
        residuals = self._iterate_residuals(point if np.ndim(point) else [point])
        return self._row_maxima - sum(residual**2 for residual in residuals)

    def bound_log_modulus(self, lower: float, upper: float, max_imaginary: float) -> Array:
        y = self.data[0][0]
        return self._row_maxima + self._whitening[0][0][1] ** 2 * (max_imaginary**2 - (y - y.clip(lower, upper)) ** 2)

    def get_translates(self) -> tuple[Array, float] | None:
        is_shared = self.data[1].size == 1 and np.isfinite(self.data[1]).all()
        return (self.data[0][0], self.data[1].item()) if is_shared else None

    def get_modes(self) -> tuple[Array, Array]:
        return self.data[0], np.broadcast_to(self.data[1], self.data[0].shape)

    def bound_support(self, weights: Array) -> tuple[Array, Array]:
        lower, upper = super().bound_support(weights)
        if len(self.data) == 2 or self.data[2].shape[-1] == 1:
            return lower, upper
        # Different correlations can put an atom outside the data. But at an atom, some row's likelihood is at least its
        # fitted value, and no fitted value is less than the row's fraction of the weight times its maximum.
        modes, errors = self.get_modes()
        radii = np.where(errors < np.inf, errors, np.nan) * np.sqrt(2 * np.log(weights.sum() / weights))
        return np.nanmin(modes - radii, axis=1), np.nanmax(modes + radii, axis=1)

    def widen_box(self, lower: Array, upper: Array, margin: float) -> tuple[Array, Array]:
        distances = margin * np.array([estimate_median(errors) for errors in self.data[1]])
        return lower - distances, upper + distances

    def assign_cells(self) -> tuple[list[Array], list[Array]]:
        y, errors = self.data[:2]
        logs = np.log(errors) if errors.max() < np.inf else np.where(errors < np.inf, np.log(errors), -1000.0)
        logs = _collapse_equal_rows(logs)
        bands = np.floor((logs - logs.min()) / COMPRESSION.band_width)
        widths = errors if errors.shape[-1] == 1 else np.exp(logs.min() + COMPRESSION.band_width * bands)
        if len(self.data) == 3:
            if self.data[2].shape[-1] > 1:
                return [np.arange(len(self))], [*y]
            y = self.data[2][:, :, 0] @ (y - y[:, :1])
            widths = np.ones(1)
        return [*bands, *np.floor((y - y[:, :1]) / (COMPRESSION.cell_width * widths))], [*logs, *y]

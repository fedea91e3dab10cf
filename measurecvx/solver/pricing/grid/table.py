"""The values of a measure's kernels on a growing set of points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices, make_read_only, make_slices
from measurecvx.domains import Domain
from measurecvx.kernels import Kernel
from measurecvx.solver.pricing.grid.settings import GRID

LOG_FLOOR = -60.0  # keeps single-precision products away from denormal numbers, which are slow
ZERO_ROW_SHIFT = -1e300  # the shift of a row that is −inf on the whole grid


@dataclass(frozen=True)
class Part:
    """The kernel of one integral. In a `likelihood`, every row needs an atom at which it is positive."""

    kernel: Kernel
    log: bool = False
    likelihood: bool = False


def generate_golden_sequence(count: int) -> Array:
    """Evenly spread numbers in [0, 1) that do not alias with a lattice."""
    multiples = np.arange(count) * 0.6180339887498949
    return multiples - np.floor(multiples)


def subsample(indices: Indices, count: int) -> Indices:
    """At most `count` of `indices`, evenly spread."""
    if len(indices) <= count:
        return indices
    return indices[np.unique((generate_golden_sequence(count) * len(indices)).astype(np.intp))]


class ValueTable:
    """Points (n, dim) of the domain and the values of each part on them.

    A log kernel is stored as exp(log F − shift), where `shifts` is each row's maximum over the points. It is stored in
    single precision on a continuous domain, where the table only selects the starts of local maximization.
    """

    def __init__(self, domain: Domain, parts: Sequence[Part], points: Array) -> None:
        self.domain = domain
        self.parts = parts
        self.points = points
        self.rows = max(sum(part.kernel.size for part in parts), 1)
        self.shifts = [np.full(part.kernel.size, ZERO_ROW_SHIFT if part.log else 0.0) for part in parts]
        self.spans = make_slices(part.kernel.size for part in parts)
        self._cache: list[Array] | None = None
        self._last_certificate: tuple[Array, Array] | None = None
        if len(self.points) * self.rows <= GRID.max_cache_entries:
            self._cache = [self._evaluate(index, self.points) for index in range(len(parts))]
        else:
            for chunk in self.chunks(len(self.points)):
                for index in (index for index, part in enumerate(parts) if part.log):
                    self._evaluate(index, self.points[chunk])

    @property
    def is_cached(self) -> bool:
        return self._cache is not None

    def chunks(self, count: int, multiple: int = 1) -> Iterator[slice]:
        """Slices of `count` points whose values are computed together, each of a `multiple` of points."""
        length = GRID.chunk_entries // self.rows if all(part.kernel.is_batched for part in self.parts) else 4096
        return iterate_slices(max(count, 1), multiple * max(length // multiple, 1))

    def values(self, index: int) -> Iterator[tuple[slice, Array]]:
        """The values (n, size) of one part, in as few chunks as memory allows, each with its slice of the points."""
        if self._cache is not None:
            yield slice(0, len(self.points)), self._cache[index]
        else:
            for chunk in self.chunks(len(self.points)):
                yield chunk, self._evaluate(index, self.points[chunk])

    def compute_certificate(self, w: Array) -> Array:
        """⟨w, F⟩ (n,) for the concatenated `w` of all the parts. The last result is cached, since a round reuses it."""
        if self._last_certificate is None or not np.array_equal(self._last_certificate[0], w):
            total = np.zeros(len(self.points))
            for index, rows in enumerate(self.spans):
                unit = np.abs(w[rows]).max(initial=0.0)
                for chunk, values in self.values(index) if unit else ():
                    total[chunk] += unit * (values @ (w[rows] / unit).astype(values.dtype, copy=False)).astype(float)
            self._last_certificate = w.copy(), make_read_only(total)
        return self._last_certificate[1]

    def find_row_argmax(self, index: int, rows: Indices, sign: float = 1.0) -> Indices:
        """The index of the point at which each of `rows` of a part is greatest, or least for a negative `sign`."""
        argmax = np.zeros(len(rows), dtype=np.intp)
        maxima = np.full(len(rows), -np.inf)
        for chunk, values in self.values(index):
            signed = sign * values.T[rows]
            chunk_maxima = signed.max(axis=1)
            argmax = np.where(chunk_maxima > maxima, chunk.start + signed.argmax(axis=1), argmax)
            maxima = np.maximum(maxima, chunk_maxima)
        return argmax

    def get_rows(self, index: int, rows: Indices) -> Array:
        """The stored values (len(rows), n) of `rows` of a part."""
        return np.hstack([values.T[rows] for _, values in self.values(index)])

    def get_column(self, index: int, point_index: int) -> Array:
        """The stored values (size,) of a part at one point."""
        if self._cache is None:
            return self._evaluate(index, self.points[[point_index]])[0]
        return self._cache[index][point_index]

    def get_row_maxima(self, index: int) -> Array:
        """The greatest stored value of each row of a part."""
        if self.parts[index].log:
            return (self.shifts[index] > ZERO_ROW_SHIFT).astype(float)
        return np.max([values.max(axis=0) for _, values in self.values(index)], axis=0)

    def mean(self, index: int, absolute: bool = False, irregular: bool = False) -> Array:
        """The mean of a part, or of its `absolute` value, with equal or `irregular` weights on the points."""
        weights = 0.5 + generate_golden_sequence(len(self.points)) if irregular else np.ones(len(self.points))
        chunks = ((chunk, np.abs(values) if absolute else values) for chunk, values in self.values(index))
        total = sum(weights[chunk].astype(values.dtype) @ values for chunk, values in chunks)
        return np.asarray(total, dtype=float) / len(self.points)

    def evaluate_rows(self, index: int, points: Array, rows: Indices) -> Array:
        """Row `rows[i]` of a part's kernel at `points[i]`, with no shift."""
        kernel = self.parts[index].kernel
        return np.concatenate([kernel.evaluate_rows(points[chunk], rows[chunk]) for chunk in self.chunks(len(points))])

    def evaluate_log_rows(self, index: int, points: Array, rows: Indices) -> Array:
        values = self.evaluate_rows(index, points, rows)
        return values if self.parts[index].log else np.log(np.maximum(values, 0))

    def refresh(self, index: int) -> None:
        """Evaluate one part again, because its kernel has changed."""
        self._last_certificate = None
        if self._cache is not None:
            self._cache[index] = self._evaluate(index, self.points)

    def extend(self, points: Array) -> None:
        """Add `points` (n, dim)."""
        if not len(points):
            return
        new_values = [self._evaluate(index, points) for index in range(len(self.parts))]
        self.points = np.vstack([self.points, points])
        self._last_certificate = None
        if self._cache is not None:
            self._cache = [np.vstack(pair) for pair in zip(self._cache, new_values)]

    def _evaluate(self, index: int, points: Array) -> Array:
        """A part's values at `points`. A log kernel's shift rises to cover them, and its cache is rescaled."""
        part = self.parts[index]
        values = part.kernel.evaluate(points)
        if not part.log:
            return values
        old_shift = self.shifts[index]
        shift = self.shifts[index] = np.maximum(old_shift, values.max(axis=0))
        if self._cache is not None and (changed := np.flatnonzero(shift > old_shift)).size:
            rescaled = self._cache[index][:, changed] * np.exp(old_shift[changed] - shift[changed])
            self._cache[index][:, changed] = np.maximum(rescaled, np.exp(LOG_FLOOR))
        dtype = np.float32 if self.domain.freedom else np.float64
        stored = np.subtract(values, shift, out=np.empty(values.shape, dtype), casting="same_kind")
        if self.domain.freedom:
            np.maximum(stored, LOG_FLOOR, out=stored)
        return np.exp(stored, out=stored)

"""Tuples of sample indices, which are too many to list."""

from collections.abc import Sequence

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains.base import Chart, Domain, make_fixed_chart
from measurecvx.numerics.fixed_draws import make_fixed_generator


class IndexTuples(Domain):
    """The integer vectors whose k-th entry is below `counts[k]`.

    `scan` gives only the first and the last, and `piece_count` counts those. So a kernel on this domain must supply
    its own pricing, and must have no enclosure.
    """

    freedom = 0
    scalar = False
    piece_count = 2

    def __init__(self, counts: Sequence[int]) -> None:
        self.dim = len(counts)
        self.names = tuple(f"sample_index_{index}" for index in range(self.dim))
        self.lower = np.zeros(self.dim)
        self.upper = np.array(counts, dtype=float) - 1
        self._hash_weights = make_fixed_generator().integers(2**36, size=self.dim)

    def __repr__(self) -> str:
        return f"IndexTuples({(self.upper + 1).astype(int).tolist()})"

    def scan(self, n: int) -> Array:
        return np.array([self.lower, self.upper])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.floor(rng.random((n, self.dim)) * (self.upper + 1))

    def contains(self, points: Array) -> Array:
        return (self.project(points) == points).all(axis=1)

    def project(self, points: Array) -> Array:
        return np.rint(points).clip(self.lower, self.upper)

    def pieces(self, points: Array) -> Indices:
        """A hash of each tuple, small enough to be exact in a float."""
        return points.astype(np.intp) @ self._hash_weights % 2**36

    def chart(self, points: Array) -> Chart:
        return make_fixed_chart(points)

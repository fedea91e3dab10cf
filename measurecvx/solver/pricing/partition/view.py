"""A domain with the points of another, and with charts that have further faces."""

from abc import abstractmethod

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains.derived import DerivedDomain


class DomainView(DerivedDomain):
    """The points and the metric of `base`. A subclass supplies the charts."""

    @abstractmethod
    def cross_faces(self, points: Array) -> tuple[Indices, Array]:
        """For each added face that one of `points` (n, dim) lies on: that point's index, and the point just across."""

    def scan(self, n: int) -> Array:
        return self.base.scan(n)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.base.sample(n, rng)

    def contains(self, points: Array) -> Array:
        return self.base.contains(points)

    def project(self, points: Array) -> Array:
        return self.base.project(points)

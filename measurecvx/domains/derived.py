"""A domain that takes its coordinates and its metric from another."""

from measurecvx.arrays import Array, Indices
from measurecvx.domains.base import Domain


class DerivedDomain(Domain):
    """A set with the coordinates, the bounding box, the pieces and the metric of `base`."""

    def __init__(self, base: Domain) -> None:
        self.base = base
        self.dim = base.dim
        self.freedom = base.freedom
        self.scalar = base.scalar
        self.names = base.names
        self.lower = base.lower
        self.upper = base.upper
        self.piece_count = base.piece_count

    def pieces(self, points: Array) -> Indices:
        return self.base.pieces(points)

    def to_unit(self, points: Array) -> Array:
        return self.base.to_unit(points)

    def from_unit(self, fractions: Array) -> Array:
        return self.base.from_unit(fractions)

    def get_length_scales(self, points: Array) -> Array:
        return self.base.get_length_scales(points)

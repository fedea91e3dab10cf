"""The interface between the solver and a domain.

Inside the package, points are always the rows of an (n, dim) float array, even where the user sees floats.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, Indices, read_integer, read_real_array
from measurecvx.discrete import align_columns
from measurecvx.numerics.fixed_draws import make_fixed_generator

# Pricing cannot cover more dimensions, and a Hessian by finite differences takes thousands of kernel calls.
MAX_FREEDOM = 50
# Exact cone programs need no pricing. The check of a kernel takes a few arrays of this size squared.
MAX_DIMENSION = 2000
# The maximum number of coordinates in one scan, mesh or sample: 800 MB of floats.
MAX_COORDINATES = 10**8


@dataclass(frozen=True)
class Chart:
    """Local coordinates around each of n points, in which the domain looks like a box of about unit size.

    With p the domain's `freedom`, `lower` <= 0 <= `upper` have shape (n, p), and an entry is exactly zero where the
    point lies on that face. `move` takes steps (n, s, p) to points (n, s, dim). It is smooth for small steps between
    the bounds, returns the point itself for a zero step, ends exactly on a face for a step that reaches its bound,
    and returns a point of the domain for any step at all. Where small steps are `point + step @ basis`, `basis` is
    that (n, p, dim) array.
    """

    lower: Array
    upper: Array
    move: Callable[[Array], Array]
    basis: Array | None = None


class Domain(ABC):
    """A closed set of points: a finite number of pieces, which are convex unless `is_convex` is false."""

    dim: int
    """The number of coordinates of a point."""
    freedom: int
    """The dimension of a piece: zero on a finite set, and `dim - 1` on a simplex."""
    scalar: bool
    """Whether the user sees a point as a float rather than a vector."""
    names: tuple[str, ...]
    """A label for each coordinate."""
    lower: Array
    """The minimum of each coordinate."""
    upper: Array
    """The maximum of each coordinate."""
    piece_count: int = 1
    is_convex: bool = True
    """Whether each piece is convex, so that it contains the segment between any two of its points."""
    move_operation_count: float = 0.0
    """About how many operations on numbers a chart spends on one point, where that is more than a kernel does."""
    is_truncated: bool = False
    """Whether this is the finite part, on which the solver works, of a domain that extends further."""

    @abstractmethod
    def scan(self, n: int) -> Array:
        """About n distinct points that cover every piece, with its vertices, its faces and their centres."""

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """n random points, spread over the domain."""

    @abstractmethod
    def contains(self, points: Array) -> Array:
        """Whether each point belongs to the domain, allowing for rounding on a curved or slanted face."""

    @abstractmethod
    def project(self, points: Array) -> Array:
        """A nearest point of the domain to each point, by a distance that does not depend on units.

        Points of the domain come back unchanged, except that one within rounding of a curved or slanted face may move
        inward by a few bits.
        """

    @abstractmethod
    def chart(self, points: Array) -> Chart:
        """Local coordinates around points of the domain."""

    @property
    def factors(self) -> tuple[Domain, ...]:
        """The domains whose product this is."""
        return (self,)

    def faces(self) -> tuple[Array, Array]:
        """The flat faces, as inequalities `A @ x <= b`. They only guide the search, so some may be left out."""
        return np.empty((0, self.dim)), np.empty(0)

    def pieces(self, points: Array) -> Indices:
        """The index of the piece that each point lies in. A chart never leaves its piece."""
        return np.zeros(len(points), dtype=np.intp)

    def to_unit(self, points: Array) -> Array:
        """The points, rescaled so that the domain's bounding box is the unit box."""
        extent = self.upper - self.lower
        return (points - self.lower) / np.where(extent > 0, extent, 1.0)

    def from_unit(self, fractions: Array) -> Array:
        """The points (n, dim) of the bounding box whose `to_unit` coordinates are `fractions`. Both ends are exact."""
        return interpolate(self.lower, self.upper, fractions)

    def get_length_scales(self, points: Array) -> Array:
        """The distance (n, dim) along each coordinate that counts as the size of the domain near each point."""
        return np.broadcast_to(self.upper - self.lower, points.shape)

    @cached_property
    def core(self) -> Domain:
        """A bounded part of the domain of moderate size, where kernels do not overflow. Usually it is all of it."""
        return self

    @property
    def is_wide(self) -> bool:
        """Whether the domain extends beyond its `core`."""
        return self.core is not self

    @property
    def graded_axes(self) -> Array:
        """The coordinates (dim,) whose metric `make_graded` can change."""
        return np.zeros(self.dim, dtype=bool)

    def make_graded(self, ends: Array, core_ends: Array) -> Domain:
        """The domain cut to finite `ends` (dim, 2), and resolved best in `core_ends` (dim, 2), on `graded_axes`."""
        return self

    @property
    def is_bounded(self) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return bool(np.isfinite(self.upper - self.lower).all())

    def to_user_points(self, points: Array) -> Array:
        """The points as the user sees them: shape (n,) where a point is a float."""
        return points[:, 0] if self.scalar else points

    def read_points(self, points: ArrayLike) -> Array:
        """The user's point or points as an (n, dim) array. Named columns are matched to `names`."""
        array = read_real_array(align_columns(points, self.names, "Points"), "Points")
        if array.shape[1:] == (self.dim,) or array.shape in ((self.dim,), (0,)) or (self.dim == 1 and array.ndim < 2):
            return array.reshape(-1, self.dim)
        shapes = "() or (n,)" if self.scalar else f"({self.dim},) or (n, {self.dim})"
        raise ValueError(f"Points of {self} must have shape {shapes}, not {array.shape}.")

    def read_contained_points(self, points: ArrayLike) -> Array:
        """The user's points as an (n, dim) array at which kernels may be called. Raise ValueError if any is outside."""
        array_points = self.read_points(points)
        if not len(array_points):
            raise ValueError("At least one point is needed.")
        if not (is_inside := self.contains(array_points)).all():
            raise ValueError(f"The point {self.to_user_points(array_points)[is_inside.argmin()]} lies outside {self}.")
        return self.project(array_points)

    def mesh(self, n: int) -> Array:
        """About n points in all, evenly spread: shape (n,) where a point is a float, and otherwise (n, dim)."""
        if not self.is_bounded:
            raise ValueError(f"{self} is unbounded, so it has no even mesh. Take the mesh of a bounded part of it.")
        return self.to_user_points(self.make_mesh(read_integer(n, "The number of points", min_value=1)))

    def make_mesh(self, n: int) -> Array:
        """The points of `mesh`, as rows."""
        return self.scan(n)

    def make_generic_points(self, n: int) -> Array:
        """n fixed points (n, dim) in general position, at which to test a function."""
        return self.sample(n, make_fixed_generator())

    def is_on_boundary(self, points: Array) -> Array:
        """Whether each point lies on the boundary of a continuous factor."""
        chart = self.chart(points)
        return np.any((chart.lower == 0) | (chart.upper == 0), axis=1)

    def restrict(self, g: Callable) -> Domain:
        """The points of this domain where every entry of `g(point)` is at most zero.

        The set need not be convex or connected. `g` is written like a kernel, and must be defined on the whole of this
        domain. An empty set raises ValueError.
        """
        return make_restriction(g, self)

    def __mul__(self, other: Domain) -> Domain:
        """The product, whose points concatenate a point of each factor."""
        return make_product(other, self)

    def _check_point_count(self, n: int) -> None:
        if n * self.dim > MAX_COORDINATES:
            limit = MAX_COORDINATES // self.dim
            raise ValueError(f"{n:,} points of {self} are too many to hold in memory. The limit is {limit:,}.")


# A product and a restriction are themselves domains, so their modules register their constructors here.


@singledispatch
def make_product(right: object, left: Domain) -> Domain:
    """Return `left * right`. `domains.product` implements it for a domain."""
    return NotImplemented


@singledispatch
def make_restriction(g: object, domain: Domain) -> Domain:
    """Return `domain.restrict(g)`. `kernels.restriction` implements it for a function, which it records as a kernel."""
    raise TypeError(f"restrict takes a function of one point, such as lambda x: x @ x - 1, not {g!r:.80}.")


def check_dimension(freedom: int) -> None:
    """Raise ValueError if the continuous dimension `freedom` exceeds `MAX_DIMENSION`."""
    if freedom > MAX_DIMENSION:
        raise ValueError(
            f"The domain has {freedom:,} continuous dimensions, and the limit is {MAX_DIMENSION:,}. "
            "Fix some coordinates, or list the candidates in mc.Finite."
        )


def require_searchable(freedom: int) -> None:
    """Raise ValueError if the continuous dimension `freedom` exceeds `MAX_FREEDOM`."""
    if freedom > MAX_FREEDOM:
        raise ValueError(
            f"The domain has {freedom:,} continuous dimensions, and the limit is {MAX_FREEDOM} for a problem that "
            "needs a search. Fix some coordinates, or list the candidates in mc.Finite. Only a worst_case or an mc.sup "
            "that has an exact cone program may have more."
        )


def clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """Like `np.clip`, but quicker on small arrays, and NaN becomes `low`."""
    return np.fmin(np.fmax(values, low), high)


def interpolate(low: Array, high: Array, fractions: Array) -> Array:
    """`low + fractions * (high - low)`, with both ends exact."""
    return np.where(fractions < 1, np.minimum(low + fractions * (high - low), high), high)


def keep_unmoved(points: Array, steps: Array, moved: Array) -> Array:
    """`moved` (n, s, dim), with the exact row of `points` wherever the row of `steps` is zero."""
    return np.where(steps.any(axis=-1, keepdims=True), moved, points[:, None])


def make_fixed_chart(points: Array) -> Chart:
    """The chart at `points` of a domain whose `freedom` is zero."""
    no_bounds = np.zeros((len(points), 0))
    repeat_points = lambda steps: points[:, None].repeat(steps.shape[1], axis=1)
    return Chart(no_bounds, no_bounds, repeat_points, np.zeros((len(points), 0, points.shape[1])))


def format_numbers(values: ArrayLike) -> str:
    """`values` as comma-separated shortest round-trip decimals, with 1 for 1.0."""
    return ", ".join(repr(float(value)).removesuffix(".0") for value in np.ravel(values))

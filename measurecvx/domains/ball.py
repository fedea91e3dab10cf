"""A Euclidean ball, and what it shares with a sphere."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import EPSILON, Array, make_read_only, read_real_array
from measurecvx.discrete import read_coordinate_names
from measurecvx.domains import unit_cube
from measurecvx.domains.base import (
    Chart,
    Domain,
    check_dimension,
    clamp,
    format_numbers,
    keep_unmoved,
    make_fixed_chart,
)
from measurecvx.domains.box import Box
from measurecvx.domains.graded_regions import GradedRegion
from measurecvx.domains.settings import BALL, CORE


class RoundDomain(Domain):
    """A ball or a sphere with this `center` and `radius`."""

    scalar = False

    def __init__(self, center: ArrayLike, radius: float, names: Iterable[str] | None = None) -> None:
        kind = type(self).__name__
        self.center = make_read_only(np.atleast_1d(read_real_array(center, f"The center of a {kind}")))
        radius_array = read_real_array(radius, f"The radius of a {kind}")
        if self.center.ndim != 1 or not self.center.size or radius_array.ndim:
            raise ValueError(
                f"A {kind} needs a vector for its center and one number for its radius: {kind}([0, 0], 1)."
            )
        self.radius = float(radius_array)
        self.dim = len(self.center)
        check_dimension(self.dim)
        if self.radius < 0:
            raise ValueError(f"{self} is empty: its radius is negative.")
        with np.errstate(over="ignore", invalid="ignore"):
            self.lower = make_read_only(self.center - self.radius)
            self.upper = make_read_only(self.center + self.radius)
        if not self.is_bounded:
            raise ValueError(f"{self} is unbounded. Give it a finite center and radius, or use mc.Box.")
        self.freedom = self.dim if self.radius else 0
        self.names = read_coordinate_names(names, self.dim, self.scalar)
        # In radii: the rounding error of a norm in any summation order, and the float spacing on the sphere.
        self._margin = (self.dim + 4) * EPSILON / 2
        self._boundary_tolerance = 4 * self._margin + 2 * float(compute_norms(np.spacing(np.abs(self.center)))[0]) / (
            self.radius or 1
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}([{format_numbers(self.center)}], {format_numbers(self.radius)})"

    def _is_safely_inside(self, points: Array) -> Array:
        """Whether each point (n, 1) is within the radius in any summation order."""
        offsets = points - self.center
        norms = np.hypot.reduce(offsets, axis=-1, initial=0, keepdims=True)
        return norms <= self.radius * (1 - self._margin * _is_oblique(offsets))

    def _to_domain_points(self, offsets: Array) -> Array:
        """The points at `offsets`, in radii, contracted so that they are inside in any summation order."""
        limit = 1 - 2 * self._margin * _is_oblique(offsets)
        offsets = offsets / np.maximum(compute_norms(offsets) / limit, 1) * self.radius
        points = self.center + offsets
        return np.nextafter(points, self.center, out=points, where=np.abs(points - self.center) > np.abs(offsets))


class Ball(RoundDomain):
    """The vectors within `radius` of `center`. `names` label the coordinates."""

    @cached_property
    def _cube(self) -> Box:
        return Box([(-1, 1) if self.radius else (0, 0)] * self.dim)

    @cached_property
    def core(self) -> Ball:
        if 2 * self.radius < CORE.min_wide_range:
            return self
        distance = float(compute_norms(self.center)[0])
        radius = min(max(CORE.default_radius, CORE.min_relative_radius * (distance - self.radius)), self.radius / 2)
        # The ball of that radius that lies well inside this one, as near to the origin as it can.
        fraction = max(1 - (self.radius - 2 * radius) / distance, 0.0) if distance else 0.0
        return Ball(fraction * self.center, radius, self.names)

    @property
    def graded_axes(self) -> Array:
        return np.full(self.dim, self.is_wide)

    def make_graded(self, ends: Array, core_ends: Array) -> Domain:
        return GradedRegion(self, core_ends) if self.is_wide else self

    def scan(self, n: int) -> Array:
        self._check_point_count(n)
        return self._map_from_cube(self._cube.scan(n))

    def make_mesh(self, n: int) -> Array:
        self._check_point_count(n)
        return self._map_from_cube(self._cube.make_mesh(n))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        self._check_point_count(n)
        return self._to_domain_points(unit_cube.generate_ball_points(n, self.dim, rng))

    def contains(self, points: Array) -> Array:
        return np.hypot.reduce(points - self.center, axis=-1, initial=0) <= self.radius * (1 + self._boundary_tolerance)

    def project(self, points: Array) -> Array:
        offsets = points - self.center
        norms = np.hypot.reduce(offsets, axis=-1, initial=0, keepdims=True)
        is_interior = self._is_safely_inside(points)
        return np.where(is_interior, points, self._to_domain_points(offsets / np.where(is_interior, np.inf, norms)))

    def chart(self, points: Array) -> Chart:
        if not self.freedom:
            return make_fixed_chart(points)
        offsets = (points - self.center) / self.radius
        norms = compute_norms(offsets)
        is_polar = norms >= BALL.min_polar_radius
        outward = offsets / np.maximum(norms, BALL.min_polar_radius)
        # Cartesian steps end where their axis meets the sphere. Polar steps are radial first, and then tangent.
        chord = np.sqrt(np.maximum(1 - norms**2, 0) + offsets**2)
        norms[norms >= 1 - self._boundary_tolerance] = 1
        is_radial = np.arange(self.dim) == 0
        lower = np.where(is_polar, -1 - norms * is_radial, -chord - offsets)
        upper = np.where(is_polar, 1 - norms * is_radial, chord - offsets)
        reflector = make_reflectors(outward)

        def move(steps: Array) -> Array:
            clamped_steps = clamp(steps, lower[:, None], upper[:, None])
            tangent_steps = clamped_steps * ~is_radial
            directions = outward[:, None] + tangent_steps - (tangent_steps @ reflector.mT) * reflector
            polar = (
                directions
                / np.maximum(compute_norms(directions), BALL.min_polar_radius)
                * (norms[:, None] + clamped_steps[..., :1])
            )
            moved = np.where(is_polar[:, None], polar, offsets[:, None] + clamped_steps)
            return keep_unmoved(points, steps, self._to_domain_points(moved))

        return Chart(lower, upper, move)

    def _map_from_cube(self, points: Array) -> Array:
        """Points of the cube [-1, 1]^dim, moved along their rays so that its surface becomes the sphere."""
        max_norms = np.abs(points.T.copy()).max(axis=0)[:, None]
        return self._to_domain_points(points / np.maximum(compute_norms(points), EPSILON) * max_norms)


def compute_norms(vectors: Array) -> Array:
    return np.sqrt(vectors**2 @ np.ones((vectors.shape[-1], 1)))


def make_reflectors(normals: Array) -> Array:
    """Vectors v (n, 1, dim) such that I − v vᵀ makes all axes but the first orthogonal to `normals` (n, dim)."""
    reflectors = (normals + np.copysign(np.arange(normals.shape[1]) == 0, normals[:, :1]))[:, None]
    return reflectors * (np.sqrt(2) / compute_norms(reflectors))


def _is_oblique(offsets: Array) -> Array:
    """Whether an offset is off the axes, so that its norm is subject to rounding."""
    return (offsets != 0) @ np.ones((offsets.shape[-1], 1)) > 1

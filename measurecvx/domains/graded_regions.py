"""Wide balls and polytopes, with the graded metric of their bounding boxes."""

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains import unit_cube
from measurecvx.domains.base import Chart, Domain
from measurecvx.domains.box import Box
from measurecvx.domains.derived import DerivedDomain
from measurecvx.domains.inequalities import LinearInequalities, project_by_newton
from measurecvx.domains.restricted import RestrictedDomain
from measurecvx.domains.settings import RESTRICTION


class GradedRegion(DerivedDomain):
    """The bounded convex domain `original`, with the metric of its bounding box graded around `core_ends` (dim, 2)."""

    def __init__(self, original: Domain, core_ends: Array) -> None:
        super().__init__(_grade_bounding_box(original, core_ends))
        self.original = original
        self.core = self.base.core

    def __repr__(self) -> str:
        return repr(self.original)

    @property
    def factors(self) -> tuple[Domain, ...]:
        return (self.original,)

    @property
    def graded_axes(self) -> Array:
        return self.original.graded_axes

    def scan(self, n: int) -> Array:
        points = self.base.scan(n)
        return unit_cube.get_unique_rows(
            np.vstack([self.project(points[self.contains(points)]), self.original.scan(n // 4 + 1)])
        )

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.project(self.base.sample(n, rng))

    def contains(self, points: Array) -> Array:
        return self.original.contains(points)

    def project(self, points: Array) -> Array:
        return self.original.project(points)

    def chart(self, points: Array) -> Chart:
        chart = self.original.chart(points)
        factors = (self.get_length_scales(points) / (self.upper - self.lower)).min(axis=1, keepdims=True)
        lower = chart.lower / factors
        upper = chart.upper / factors

        def move(steps: Array) -> Array:
            scaled = np.where(steps <= lower[:, None], chart.lower[:, None], steps * factors[:, None])
            return chart.move(np.where(steps >= upper[:, None], chart.upper[:, None], scaled))

        return Chart(lower, upper, move, None if chart.basis is None else chart.basis * factors[:, None])


class GradedPolytope(RestrictedDomain):
    """The polytope `original`, as the part of its graded bounding box that its faces cut out.

    The polytope's own charts are relative to its centre, so they would round a point to a fraction of the whole width.
    """

    is_convex = True

    def __init__(self, original: Domain, core_ends: Array) -> None:
        box = _grade_bounding_box(original, core_ends)
        starts = np.vstack([box.core.scan(RESTRICTION.seed_count // 4), original.scan(RESTRICTION.seed_count // 4)])
        inequalities = LinearInequalities(*original.faces(), starts)
        with np.errstate(all="ignore"):
            points, is_feasible = project_by_newton(box, inequalities, starts)
        super().__init__(box, inequalities, points[is_feasible], repr(original))
        self.original = original
        self.core = box.core

    @property
    def factors(self) -> tuple[Domain, ...]:
        return (self.original,)


def _grade_bounding_box(domain: Domain, core_ends: Array) -> Box:
    ends = np.c_[domain.lower, domain.upper]
    return Box(dict(zip(domain.names, ends))).make_graded(ends, core_ends)

"""The geometry of a well-rounded polytope {y : normals @ y <= 1}, independent of the user's units."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.linalg

from measurecvx.arrays import EPSILON, Array, apply_in_batches
from measurecvx.domains import unit_cube
from measurecvx.domains.base import clamp
from measurecvx.domains.settings import GRID, POLYTOPE
from measurecvx.numerics.fixed_draws import make_fixed_generator


def find_facet_rows(normals: Array, tolerance: float) -> Array:
    """Whether each row of `normals` is a facet. The others are within `tolerance` of the convex hull of those."""
    from scipy.optimize import nnls

    lifted = np.vstack([normals.T, np.ones(len(normals))])
    is_facet = np.ones(len(normals), dtype=bool)
    # A row that reaches clearly further along its own direction than any other does is a face, with no more work.
    lengths = np.linalg.norm(normals, axis=1)
    compute_second_largest = lambda block: np.partition(block @ normals.T, -2, axis=1)[:, -2].copy()
    for i in np.flatnonzero(
        apply_in_batches(compute_second_largest, normals, len(normals)) >= lengths * (lengths - 2 * tolerance)
    ):
        is_facet[i] = False
        # The distance from the nearest rows is that from all of them, unless another row would reduce the residual.
        distances = np.where(is_facet, lengths**2 - 2 * (normals @ normals[i]), np.inf)
        count = min(POLYTOPE.neighbours_per_dimension * len(lifted), is_facet.sum())
        columns = lifted[:, np.argpartition(distances, count - 1)[:count]]
        coefficients, distance = nnls(columns, lifted[:, i], maxiter=100 * len(lifted))
        residual = lifted[:, i] - columns @ coefficients
        if distance > tolerance and (residual @ lifted)[is_facet].max() > 1e-3 * distance**2:
            distance = nnls(lifted[:, is_facet], lifted[:, i], maxiter=100 * len(lifted))[1]
        is_facet[i] = distance > tolerance
    return is_facet


class Hull:
    """A bounded polytope that contains the unit ball. A slack below `tolerance` counts as zero."""

    def __init__(self, normals: Array, tolerance: float) -> None:
        self.normals = normals
        self.tolerance = tolerance
        self.face_count, self.dim = normals.shape
        self._lengths = np.linalg.norm(normals, axis=1)
        self._unit_normals = normals / self._lengths[:, None]
        half = self.dim // 2
        max_vertex_count = 2 * math.comb(self.face_count - self.dim + half, half)
        self.has_all_vertices = self.dim <= GRID.max_dim or max_vertex_count <= POLYTOPE.max_vertex_count

    @cached_property
    def _intersections(self) -> Array:
        return self._find_intersections()

    @cached_property
    def vertices(self) -> Array:
        return self._merge_vertices(self._intersections)

    @cached_property
    def diameter(self) -> float:
        return 2 * np.linalg.norm(self.vertices, axis=1).max()

    def compute_gauge(self, points: Array) -> Array:
        """The Minkowski functional at `points`: zero at the origin, and one on the boundary."""
        return apply_in_batches(lambda block: (self.normals @ block.T).max(axis=0), points, self.face_count)

    def find_extreme_vertex(self, direction: Array) -> Array:
        """A vertex that maximizes the inner product with `direction`."""
        from scipy.optimize import linprog

        if self.has_all_vertices or not direction.any():
            return self._intersections[np.argmax(self._intersections @ direction)]
        return linprog(
            -direction / np.abs(direction).max(), self.normals, np.ones(self.face_count), bounds=(None, None)
        ).x

    def compute_face_centres(self) -> Array:
        """The centre, the vertices, the centres of the faces and the midpoints of the edges, in that order."""
        vertices = self.vertices[: POLYTOPE.max_paired_vertex_count]
        incidence = (vertices @ self.normals.T >= 1 - self.tolerance).astype(float)
        counts = incidence.sum(axis=0)
        face_centres = (incidence.T @ vertices)[counts > 2] / counts[counts > 2, None]
        first, second = np.nonzero(np.triu(incidence @ incidence.T >= max(self.dim - 1, 1), k=1))
        midpoints = (vertices[first[: POLYTOPE.max_vertex_count]] + vertices[second[: POLYTOPE.max_vertex_count]]) / 2
        return np.vstack([self.vertices.mean(axis=0), self.vertices, face_centres, midpoints])

    def sample_interior(self, n: int, rng: np.random.Generator | None = None) -> Array:
        """n points inside: uniform in a few dimensions, and uniform along each ray from the origin in more."""
        if self.dim > GRID.max_dim:
            points = unit_cube.generate_ball_points(n, self.dim, rng)
            return points * (np.linalg.norm(points, axis=1) / self.compute_gauge(points))[:, None]
        low = self.vertices.min(axis=0)
        width = np.ptp(self.vertices, axis=0)
        first = 0.5 if rng is None else rng.random(self.dim)
        batch = max(2 * n, 64)
        start = 1
        accepted = [np.zeros((0, self.dim))]
        while sum(map(len, accepted)) < n:
            candidates = low + width * unit_cube.generate_sequence_terms(first, start + np.arange(batch), self.dim)
            accepted.append(candidates[self.compute_gauge(candidates) <= 1])
            start += batch
        return np.vstack(accepted)[:n]

    def sample_boundary(self, n: int, depth: int) -> Array:
        """n points on the boundary, each on at least `depth` faces, reached along projected rays from the origin."""
        return apply_in_batches(
            lambda block: self._project_rays(block, depth), self.sample_interior(n), self.face_count + self.dim**2
        )

    def project(self, points: Array) -> Array:
        """The nearest point of the polytope to each point."""
        return apply_in_batches(self._project_batch, points, self.face_count)

    def _project_batch(self, points: Array) -> Array:
        nearest = points.copy()
        pending = np.arange(len(points))
        active = np.zeros((len(points), 0), dtype=np.intp)
        is_valid = np.ones(len(points), dtype=bool)
        # Add the most violated face until none is. With multipliers of the right sign, the result is the projection.
        for count in range(min(self.dim, POLYTOPE.max_batched_face_count) + 1):
            excess = nearest[pending] @ self.normals.T - 1
            is_open = (excess.max(axis=1) > self.tolerance / 8) | ~is_valid
            pending = pending[is_open]
            if not len(pending) or count == min(self.dim, POLYTOPE.max_batched_face_count):
                break
            active = np.column_stack([active[is_open], np.argmax(excess[is_open] / self._lengths, axis=1)])
            rows = self.normals[active]
            gram = rows @ rows.mT * (1 + 8 * EPSILON * np.eye(count + 1))
            multipliers = np.linalg.solve(gram, rows @ points[pending, :, None] - 1)
            nearest[pending] = points[pending] - (multipliers.mT @ rows)[:, 0]
            misses = np.abs(rows @ nearest[pending, :, None] - 1)
            is_valid = np.all((multipliers >= 0) & (misses <= self.tolerance / 8), axis=(1, 2))
        for i in pending:
            nearest[i] = self._project_one(points[i])
        return nearest

    def chart(self, points: Array) -> tuple[Array, Array, Callable[[Array], Array], bool]:
        """Coordinates that are the scaled slacks of the nearest independent faces.

        Return their lower bounds (n, p), their directions (n, p, p), the move, and whether small moves are straight,
        which fails where more faces meet than there are coordinates.
        """
        slack = 1 - points @ self.normals.T
        active_slack = np.where(slack <= self.tolerance, 0, slack)
        rows = np.arange(len(points))[:, None]
        face_indices = apply_in_batches(self._select_nearest_faces, active_slack, self.face_count * self.dim)
        inward = -np.linalg.inv(self.normals[face_indices]).mT
        rates = self.diameter / np.linalg.norm(inward, axis=2)
        basis = inward * rates[..., None]
        lower = -active_slack[rows, face_indices] / rates
        # Starting from exactly on the faces keeps rounding from building up over many moves.
        start = points[:, None] + (active_slack - slack)[rows, face_indices][:, None] @ inward
        outward = self._unit_normals[face_indices]

        def move(steps: Array) -> Array:
            targets = start + clamp(steps, lower[:, None], 1) @ basis
            moved = targets.reshape(-1, self.dim)
            overshoot = self.compute_gauge(moved) - 1
            if len(outside := np.flatnonzero(overshoot > self.tolerance / 8)):
                # An offset along the normals of the active faces keeps the projection on them, and so finds edges.
                offsets = ((steps <= lower[:, None]) @ outward).reshape(moved.shape)[outside]
                moved[outside] = self.project(
                    moved[outside] + POLYTOPE.face_offset_factor * overshoot[outside, None] * offsets
                )
            return moved.reshape(targets.shape)

        return lower, basis, move, np.count_nonzero(active_slack == 0) == np.count_nonzero(lower == 0)

    def _select_nearest_faces(self, slack: Array) -> Array:
        """For each point, the nearest face, then the nearest while moving parallel to that, and so on."""
        rows = np.arange(len(slack))
        face_indices = np.empty((len(slack), self.dim), dtype=np.intp)
        residuals = self._unit_normals[None].repeat(len(slack), axis=0)
        # Among the faces that are active at a point, this prefers the most independent.
        distances = slack / self._lengths + EPSILON**2
        for i in range(self.dim):
            sines = np.sqrt(np.einsum("nfp,nfp->nf", residuals, residuals))
            face_indices[:, i] = best = np.argmax((sines > POLYTOPE.min_angle) * sines / distances, axis=1)
            axis = (residuals[rows, best] / sines[rows, best, None])[:, None]
            residuals -= residuals @ axis.mT * axis
        return face_indices

    def _project_one(self, point: Array) -> Array:
        """Lawson and Hanson's reduction of the least distance to nonnegative least squares."""
        from scipy.optimize import nnls

        excess = (self.normals @ point - 1) / self._lengths
        scale = max(excess.max(), 1.0)
        system = np.vstack([self._unit_normals.T, excess / scale])
        active = self.normals[nnls(system, np.eye(self.dim + 1)[-1], maxiter=100 * len(system))[0] > 0]
        # A second correction recovers the digits that a distant point loses in the first.
        for _ in range(2 if scale > 1 else 1):
            point = point + scipy.linalg.lstsq(active, 1 - active @ point, lapack_driver="gelsy", check_finite=False)[0]
        return point / max(1, np.max(self.normals @ point))

    def _project_rays(self, directions: Array, depth: int) -> Array:
        points = np.zeros(directions.shape)
        projectors = np.eye(self.dim)[None].repeat(len(directions), axis=0)
        for _ in range(depth):
            tangents = (directions[:, None] @ projectors)[:, 0]
            # A direction that is orthogonal to the active faces has no tangent part, so its point stops.
            tangents *= np.linalg.norm(tangents, axis=1, keepdims=True) > POLYTOPE.min_angle
            rates = tangents @ self.normals.T
            is_ahead = rates > POLYTOPE.min_angle * self._lengths * np.linalg.norm(tangents, axis=1, keepdims=True)
            step_lengths = np.divide(
                1 - points @ self.normals.T, rates, out=np.full(rates.shape, np.inf), where=is_ahead
            )
            can_move = is_ahead.any(axis=1, keepdims=True)
            points += np.where(can_move, step_lengths.min(axis=1, keepdims=True), 0) * tangents
            face_normals = self.normals[step_lengths.argmin(axis=1), None] @ projectors * can_move[..., None]
            projectors -= face_normals.mT * face_normals / np.maximum(face_normals @ face_normals.mT, EPSILON**2)
        return points / self.compute_gauge(points)[:, None]

    def _find_intersections(self) -> Array:
        from scipy.spatial import HalfspaceIntersection

        if self.dim == 1:
            return 1 / self.normals
        if not self.has_all_vertices:
            return self.sample_boundary(POLYTOPE.max_paired_vertex_count, depth=self.dim)
        halfspaces = np.column_stack([self.normals, -np.ones(self.face_count)])
        # Q12 lets Qhull merge the vertices of faces that nearly meet in one point.
        return HalfspaceIntersection(halfspaces, np.zeros(self.dim), qhull_options="Qx Q12").intersections

    def _merge_vertices(self, vertices: Array) -> Array:
        """One of `vertices` for each active set, since rounding splits a degenerate vertex."""
        incidence = apply_in_batches(
            lambda block: np.packbits(block @ self.normals.T >= 1 - self.tolerance, 1), vertices, self.face_count
        )
        firsts = np.unique(incidence, axis=0, return_index=True)[1]
        # Shuffled, so that a scan that includes only some vertices takes them from all sides.
        return vertices[make_fixed_generator().permutation(firsts)]

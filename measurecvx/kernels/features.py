"""A positive semidefinite kernel of two points as an inner product of features, by pivoted Cholesky factorization.

For pivots X, the Nyström features are φ(x) = L⁻¹ k(X, x), where L Lᵀ = k(X, X). The residual k(x, y) − φ(x)·φ(y) is
positive semidefinite, and zero at the pivots. So |∫φ dμ|² is at most the energy ∬k dμ dμ, for every measure μ.

A kernel that is only conditionally definite is centred first: k(x, y) − k(x, c) − k(c, y) + k(c, c) is definite.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from measurecvx.arrays import Array
from measurecvx.graph.builder import copy_to_builder, extract_graph
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import MatrixProduct
from measurecvx.kernels.base import Kernel
from measurecvx.kernels.checks import describe_point
from measurecvx.kernels.pairs import PairKernel, PairSection
from measurecvx.numerics.fixed_draws import make_fixed_generator


@dataclass(frozen=True)
class FeatureSettings:
    test_point_count: int = 300
    """The size of the Gram matrix whose eigenvalues are checked."""
    definiteness_tolerance: float = 1e-9
    """An asymmetry or a negative eigenvalue of this fraction of the largest entry is not rounding error."""
    min_pivot: float = 1e-12
    """As a fraction of the largest diagonal entry. The feature of a smaller pivot would be mostly rounding error."""


FEATURES = FeatureSettings()


class IndefiniteKernelError(ValueError):
    """The kernel of an energy is not positive semidefinite, so the energy is not convex."""


@dataclass(frozen=True, eq=False)
class Factorization:
    """The `pivots` (rank, dim) of a `pair` kernel, and the lower triangular `factor` of their Gram matrix.

    If the kernel is centred, `centre` (1, dim) is the point c, and otherwise it has no rows.
    """

    pair: PairKernel
    centre: Array
    pivots: Array
    factor: Array
    max_diagonal: float
    """The kernel's size: its largest diagonal entry among the first candidates for pivots."""
    max_residual: float
    """The largest residual diagonal entry among the last candidates for pivots."""

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def compute_gram(self, first: Array, second: Array) -> Array:
        """The matrix (n, m) of the kernel, centred if it needs to be, at `first` (n, dim) and `second` (m, dim)."""
        values = self.pair.evaluate(np.vstack([self.centre, first]), np.vstack([self.centre, second]))
        return _centre_gram(values) if len(self.centre) else values

    def compute_diagonal(self, points: Array) -> Array:
        values = self.pair.joint.evaluate(np.hstack([points, points]))[:, 0]
        if not len(self.centre):
            return values
        column = self.pair.evaluate(np.vstack([self.centre, points]), self.centre)[:, 0]
        return values - 2 * column[1:] + column[0]

    def extend(self, candidates: Array, max_rank: int, min_residual: float = 0.0) -> Factorization:
        """Add the pivots among `candidates` (n, dim) with the largest residuals, up to `max_rank` in all.

        A residual counts only above `min_residual` times the kernel's size, or times its diagonal entry if larger.
        """
        diagonal = self.compute_diagonal(candidates)
        max_diagonal = self.max_diagonal or float(np.abs(diagonal).max(initial=0.0))
        sizes = np.maximum(np.abs(diagonal), max_diagonal or 1.0)
        features = np.zeros((max(min(max_rank, self.rank + len(candidates)), self.rank), len(candidates)))
        if self.rank:
            gram = self.compute_gram(self.pivots, candidates)
            features[: self.rank] = scipy.linalg.solve_triangular(self.factor, gram, lower=True)
        residuals = diagonal - np.einsum("rn,rn->n", features, features)
        selected: list[int] = []
        for row in range(self.rank, len(features)):
            index = int((residuals / sizes).argmax())
            if residuals[index] <= max(min_residual, FEATURES.min_pivot) * sizes[index]:
                break
            column = self.compute_gram(candidates, candidates[[index]])[:, 0] - features[:row, index] @ features[:row]
            features[row] = column / np.sqrt(residuals[index])
            residuals -= features[row] ** 2
            selected.append(index)
        if (residuals < -np.sqrt(FEATURES.definiteness_tolerance) * sizes).any():
            raise _make_indefinite_error(f"it has a negative pivot of {residuals.min():.3g}", bool(len(self.centre)))
        rank = self.rank + len(selected)
        factor = np.tril(np.vstack([np.pad(self.factor, ((0, 0), (0, len(selected)))), features[:rank, selected].T]))
        pivots = np.vstack([self.pivots, candidates[selected]])
        max_residual = float(residuals.max(initial=0.0))
        return replace(self, pivots=pivots, factor=factor, max_diagonal=max_diagonal, max_residual=max_residual)

    def build_features(self) -> Features:
        matrix = scipy.linalg.solve_triangular(self.factor, np.eye(self.rank), lower=True).T
        section = self.pair.fix_second(np.vstack([self.centre, self.pivots]))
        if not len(self.centre):
            return Features(section, matrix, np.zeros(self.rank))
        matrix = np.vstack([-matrix.sum(axis=0), matrix])
        return Features(section, matrix, -section.evaluate(self.centre)[0] @ matrix)


def start_factorization(pair: PairKernel, is_mass_fixed: bool) -> Factorization:
    """A factorization of rank zero. Raise ValueError unless the kernel is symmetric and definite on a sample."""
    domain = pair.domains[0].core
    count = FEATURES.test_point_count
    samples = domain.make_generic_points(count // 3)
    # The second points are close to the first, since a narrow kernel shows its sign only over short distances.
    lengths = np.geomspace(1e-4, 0.1, len(samples))[:, None, None]
    steps = lengths * make_fixed_generator().standard_normal((len(samples), 2, domain.freedom))
    points = np.vstack([samples, domain.chart(samples).move(steps).reshape(-1, domain.dim)])
    gram = pair.evaluate(points, points)
    tolerance = FEATURES.definiteness_tolerance * np.abs(gram).max()
    if (asymmetry := np.abs(gram - gram.T)).max() > tolerance:
        first, second = (describe_point(domain, points[i]) for i in np.unravel_index(asymmetry.argmax(), gram.shape))
        raise ValueError(
            f"The kernel of an energy must be symmetric, but k(x, y) differs from k(y, x) at {first} and {second}. "
            "Use (k(x, y) + k(y, x)) / 2, which has the same energy."
        )
    centre = points[:0]
    if (eigenvalue := np.linalg.eigvalsh(gram)[0]) < -tolerance:
        if is_mass_fixed:
            centre = domain.project(domain.from_unit(np.full((1, domain.dim), 0.5)))
            eigenvalue = np.linalg.eigvalsh(gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean())[0]
        if eigenvalue < -tolerance:
            raise _make_indefinite_error(f"its Gram matrix has the eigenvalue {eigenvalue:.3g}", is_mass_fixed)
    return Factorization(pair, centre, points[:0], np.empty((0, 0)), 0.0, np.inf)


def _centre_gram(values: Array) -> Array:
    """The centred kernel, from a Gram matrix whose first row and column belong to the centre."""
    return values[1:, 1:] - values[1:, :1] - values[:1, 1:] + values[0, 0]


def _make_indefinite_error(evidence: str, is_mass_fixed: bool) -> IndefiniteKernelError:
    condition = ", even on measures of fixed mass" if is_mass_fixed else ""
    remedy = "" if is_mass_fixed else " on a measure of fixed mass"
    return IndefiniteKernelError(
        f"The kernel of an energy is not positive semidefinite{condition}: {evidence} on points of the domain. So the "
        f"energy is not convex. For a distance, use its negative, as in -abs(x - y){remedy}."
    )


class Features(Kernel):
    """The affine map `section(x) @ matrix + offset` of a section with k rows, for a `matrix` (k, rank)."""

    def __init__(self, section: PairSection, matrix: Array, offset: Array) -> None:
        self.section = section
        self.matrix = matrix
        self.offset = offset
        self.domain = section.domain
        self.shape = offset.shape

    @property
    def is_batched(self) -> bool:  # type: ignore[override]
        return self.section.is_batched

    @property
    def operation_count(self) -> float:
        return self.section.operation_count + self.matrix.size / 16  # a matrix product is that much faster

    def evaluate(self, points: Array) -> Array:
        return self.section.evaluate(points) @ self.matrix + self.offset

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        if (derivatives := self.section.compute_derivatives(points)) is None:
            return None
        values, first, second = (array @ self.matrix for array in derivatives)
        return values + self.offset, first, second

    @cached_property
    def graph(self) -> Graph | None:
        if self.section.graph is None:
            self.black_box_cause = self.section.black_box_cause
            return None
        values = copy_to_builder(self.section.graph)[0]
        return extract_graph([values.builder.add(MatrixProduct(self.matrix), [values], self.shape) + self.offset])

    def contract(self, w: Array) -> tuple[Kernel, Array]:
        """The one feature ⟨w, φ⟩, whose coefficients are far smaller than the entries of `matrix`."""
        return Features(self.section, self.matrix @ w[:, None], self.offset @ w[:, None]), np.ones(1)

    def check_unchanged(self) -> None:
        self.section.check_unchanged()

    def verify_values(self, points: Array) -> bool:
        if self.section.verify_values(points):
            return True
        self.graph = None
        self.black_box_cause = self.section.black_box_cause
        self.clear_derived_attributes()
        return False

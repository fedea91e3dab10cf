"""The Nesterov–Todd scaling of a product of nonnegative and semidefinite cones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measurecvx.arrays import Array, make_slices
from measurecvx.solver.conic.cones import build_congruence, get_triangle_indices, pack_symmetric, unpack_symmetric


@dataclass(frozen=True)
class SymmetricCone:
    """Vectors of `nonneg_count` nonnegative entries, followed by the stored entries of matrices of these `orders`."""

    nonneg_count: int
    orders: Sequence[int]

    @cached_property
    def matrix_slices(self) -> list[slice]:
        return make_slices([self.nonneg_count, *(order * (order + 1) // 2 for order in self.orders)])[1:]

    @cached_property
    def identity(self) -> Array:
        return np.concatenate([np.ones(self.nonneg_count), *(pack_symmetric(np.eye(order)) for order in self.orders)])

    def unpack_matrices(self, vector: Array) -> list[Array]:
        return [unpack_symmetric(vector[span], order) for span, order in zip(self.matrix_slices, self.orders)]

    def compute_min_eigenvalue(self, vector: Array) -> float:
        eigenvalues = (np.linalg.eigvalsh(matrix)[0] for matrix in self.unpack_matrices(vector))
        return float(min([vector[: self.nonneg_count].min(initial=np.inf), *eigenvalues]))

    def multiply(self, first: Array, second: Array) -> Array:
        """The Jordan product."""
        product = first * second
        for span, a, b in zip(self.matrix_slices, self.unpack_matrices(first), self.unpack_matrices(second)):
            product[span] = pack_symmetric(a @ b + b @ a) / 2
        return product


class NesterovToddScaling:
    """The linear map T that keeps `cone`, with T `slack` = T⁻ᵀ `z` = `point`, whose matrices are diagonal.

    Attributes:
        factors: The entries of T for the nonnegative rows.
        congruences: Its blocks for the semidefinite cones.
        divisors: Dividing by them inverts the Jordan product with `point`.

    Raises:
        LinAlgError: If a matrix of `slack` or `z` is not positive definite.
    """

    def __init__(self, cone: SymmetricCone, slack: Array, z: Array) -> None:
        count = cone.nonneg_count
        self._cone = cone
        self.factors = np.sqrt(z[:count] / slack[:count])
        self.congruences: list[Array] = []
        self.point = np.zeros(len(slack))
        self.point[:count] = slack[:count] * self.factors
        self.divisors = self.point.copy()
        self._geometric_means = self.point.copy()
        for span, S, Z in zip(cone.matrix_slices, cone.unpack_matrices(slack), cone.unpack_matrices(z)):
            z_root = np.linalg.cholesky(Z)
            axes, eigenvalues, _ = np.linalg.svd(z_root.T @ np.linalg.cholesky(S))
            W = (z_root @ axes / np.sqrt(eigenvalues)).T
            row, column, _ = get_triangle_indices(len(W))
            self.congruences.append(build_congruence(W))
            self.point[span] = eigenvalues[row] * (row == column)
            self.divisors[span] = (eigenvalues[row] + eigenvalues[column]) / 2
            self._geometric_means[span] = np.sqrt(eigenvalues[row] * eigenvalues[column])

    def apply(self, vector: Array, is_transposed: bool = False) -> Array:
        """T `vector`, or Tᵀ `vector`."""
        linear = self.factors * vector[: len(self.factors)]
        if not self.congruences:
            return linear
        pairs = zip(self.congruences, self._cone.matrix_slices)
        return np.concatenate([linear, *((T.T if is_transposed else T) @ vector[span] for T, span in pairs)])

    def scale_last_rows(self, rows: Array) -> Array:
        """The last rows of T G, from the last `rows` of G, which include those of all the semidefinite cones."""
        start = len(self.point) - len(rows)
        factors = self.factors[start:]
        pairs = zip(self.congruences, self._cone.matrix_slices)
        matrix_rows = (T @ rows[span.start - start : span.stop - start] for T, span in pairs)
        return np.concatenate([rows[: len(factors)] * factors[:, None], *matrix_rows])

    def compute_max_length(self, *steps: Array) -> float:
        """The greatest length, up to one, at which `point` plus each of the scaled `steps` is in the cone."""
        return 1 / max(1.0, *(-self._cone.compute_min_eigenvalue(step / self._geometric_means) for step in steps))

"""Rescaling of the cone rows, so that the conic solver sees the same problem in any units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import EPSILON, Array, Indices
from measurecvx.solver.conic.cones import Cones, build_congruence, unpack_symmetric
from measurecvx.solver.conic.settings import ROW_SCALING

Matrix = Any
"""A dense array if it is small, else a sparse one."""


def densify_if_small(matrix: sp.sparray) -> Matrix:
    return (
        matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= ROW_SCALING.max_dense_entries else sp.csr_array(matrix)
    )


def build_square_matrix(rows: Indices, columns: Indices, entries: Array, size: int) -> Matrix:
    if size**2 > ROW_SCALING.max_dense_entries:
        return sp.csr_array((entries, (rows, columns)), (size, size))
    matrix = np.zeros((size, size))
    matrix[rows, columns] = entries
    return matrix


@dataclass(frozen=True)
class RowOrthogonalization:
    """Whitens the `equalities`, then projects them out of the `inequalities`, and rescales the remainders."""

    equalities: Indices
    whitening: Array
    inequalities: Indices
    overlap: Array
    inequality_scales: Array
    dependent_equalities: Indices
    """The whitened equalities that the others, with the masses, already imply."""
    dependent_inequalities: Indices
    """The inequalities that the equalities and the masses determine."""


@dataclass(frozen=True)
class RowScaling:
    """An invertible linear map of the rows that keeps the cones: `matrix`, then a `separation` of linear rows."""

    matrix: Matrix
    inverse: Matrix
    separation: RowOrthogonalization | None = None
    row_scales: Array | None = None
    floor: Array | None = None
    """The sizes of the rows, and the floor under the integrals, that this scaling was made for."""

    def __call__(self, rows: Array) -> Array:
        return self.apply_separation(self.matrix @ rows)

    @cached_property
    def rounding_error(self) -> Array | float:
        """What the rounding of the rows amounts to after `matrix`. Whitening a nearly singular matrix magnifies it."""
        return 0.0 if self.row_scales is None else EPSILON * (abs(self.matrix) @ self.row_scales)

    def apply_separation(self, rows: Array) -> Array:
        """The part of the map that follows `matrix`, in place."""
        if separation := self.separation:
            whitened = rows[separation.equalities] = separation.whitening @ rows[separation.equalities]
            rows[separation.inequalities] = (
                separation.inequality_scales * (rows[separation.inequalities] - separation.overlap @ whitened).T
            ).T
        return rows

    def apply_adjoint(self, y: Array) -> Array:
        y = y.copy()
        if separation := self.separation:
            y[separation.inequalities] *= separation.inequality_scales
            y[separation.equalities] = (
                y[separation.equalities] - y[separation.inequalities] @ separation.overlap
            ) @ separation.whitening
        return np.asarray(y @ self.matrix)


class Magnitudes:
    """Estimates the size of each row of b − A (z, x), and of each entry of x, from the size of the integrals z.

    Only the `used_integrals` appear in a row, so a long likelihood beside a few moments costs nothing here.
    """

    def __init__(self, A: sp.csr_array, b: Array, cones: Cones, integral_count: int) -> None:
        self.cones = cones
        self.used_integrals = np.unique(A.indices[A.indices < integral_count])
        A_z = A[:, self.used_integrals]
        A_x = A[:, integral_count:]
        self.A_z = densify_if_small(A_z)
        self.A_x = densify_if_small(A_x)
        self._absolute_A_z = densify_if_small(abs(A_z))
        self._absolute_A_x = densify_if_small(abs(A_x))
        self._b = b
        self._absolute_b = np.abs(b)
        self._x_entries = abs(A_x).tocoo()
        self._adds_integrals = A_z.sum(axis=1) < 0
        self._has_scale = (np.diff(A_z.indptr) > 0) | (self._absolute_b > 0)
        self._has_scale[cones.exp_starts] = False  # an exponent's size says nothing of its cone's
        # A logarithm magnifies the error of a small argument, so that row's size is its value, however small.
        self._logarithm_arguments = cones.exp_starts[self._absolute_b[cones.exp_starts + 1] > 0] + 2
        x_free_rows = np.flatnonzero(np.diff(A_x.indptr)[: cones.linear] == 0)
        self.equalities = x_free_rows[x_free_rows < cones.zero]
        self._inequalities = x_free_rows[x_free_rows >= cones.zero]

    def compute_row_scales(self, absolute_z: Array, floor: Array) -> Array:
        """The size of the part of each row that has no x. Where it has no constant either, z is >= `floor`."""
        sizes = self._absolute_A_z @ absolute_z + self._absolute_b
        has_floor = self._absolute_b == 0
        has_floor[self._logarithm_arguments] = sizes[self._logarithm_arguments] == 0
        return np.maximum(sizes, np.where(has_floor, self._absolute_A_z @ floor, 0.0))

    def compute_max_steps(self, directions: Array, row_scales: Array) -> Array:
        """How far each direction (k, used) can be followed before some row changes by its own size."""
        change = (self._absolute_A_z @ np.abs(directions).T) / np.where(row_scales > 0, row_scales, np.inf)[:, None]
        return 1 / change.max(axis=0, initial=0.0)

    @cached_property
    def _dependence(self) -> Matrix:
        return densify_if_small(self.cones.dependence)

    @cached_property
    def _log_scale_system(self) -> tuple[Any, Matrix]:
        """Least squares for the logarithms of the sizes, in which each entry of A is as large as its row."""
        from scipy.sparse.linalg import splu

        entries = self._x_entries
        dependence = self.cones.dependence
        selection = sp.eye_array(entries.shape[1], format="csr")[entries.col]
        system = sp.block_array(
            [[dependence[entries.row], -selection], [dependence[self._has_scale], None]], format="csr"
        )
        return splu(sp.csc_array(system.T @ system + 1e-9 * sp.eye_array(system.shape[1]))), densify_if_small(system.T)

    @cached_property
    def _soc_tails(self) -> tuple[Indices, Indices, Indices]:
        """The rows in the second-order cones' tails, where each cone's begin among them, and each row's cone."""
        counts = np.array(self.cones.soc, dtype=np.intp) - 2
        first = self.cones.soc_starts[counts > 0] + 2
        counts = counts[counts > 0]
        owners = np.arange(len(counts)).repeat(counts)
        starts = counts.cumsum() - counts
        return (first - starts)[owners] + np.arange(len(owners)), starts, owners

    def compute_variable_scales(self, row_scales: Array, x: Array) -> Array:
        """The size of each entry of x."""
        if not self._x_entries.nnz:
            return np.maximum(np.abs(x), 1.0)
        row_scales = row_scales.copy()
        tails, starts, owners = self._soc_tails
        if len(tails):
            row_scales[tails] = np.maximum.reduceat(row_scales[tails], starts)[owners]
        factor, system = self._log_scale_system
        magnitudes = np.concatenate([self._x_entries.data, np.where(row_scales > 0, row_scales, 1.0)[self._has_scale]])
        fitted = factor.solve(system @ np.log(magnitudes))[self.cones.size :]
        sizes = np.exp(fitted.clip(-300, 300))
        rows, columns, coefficients = self._eigenvalue_entries
        np.minimum.at(sizes, columns, np.where(row_scales[rows] > 0, row_scales[rows] / coefficients, np.inf))
        return np.maximum(sizes, np.abs(x))

    @cached_property
    def _eigenvalue_entries(self) -> tuple[Indices, Indices, Array]:
        """Rows, columns and magnitudes of the entries of each t that appears only as in M − t I ⪰ 0.

        The smallest diagonal entry of M limits t, so the mean of their logarithms would overstate it.
        """
        entries = self._x_entries
        is_eligible = np.zeros(len(self._absolute_b), dtype=bool)
        is_eligible[self.cones.nonnegative_rows] = True
        is_eligible[: self.cones.linear] = False
        is_eligible &= (np.bincount(entries.row, minlength=len(self._absolute_b)) == 1) & self._adds_integrals
        is_kept = ~np.isin(entries.col, entries.col[~is_eligible[entries.row]])
        return entries.row[is_kept], entries.col[is_kept], entries.data[is_kept]

    def equilibrate_rows(
        self, row_scales: Array, variable_scales: Array, slack: Array | None, nominal_z: Array
    ) -> RowScaling:
        """The scaling that brings each row to about unit size. `nominal_z` is z for a measure on the whole domain."""
        cones = self.cones
        sizes = np.maximum(row_scales, self._absolute_A_x @ variable_scales)
        sizes[sizes == 0] = 1
        if cones.size > cones.linear:
            sizes = np.exp(self._dependence @ np.log(sizes))
        # Scaling an exponential cone's y and z apart adds a multiple of y to its exponent.
        first = cones.exp_starts
        all_rows = np.arange(cones.size)
        shear = np.log(sizes[first + 1] / sizes[first + 2])
        indices = np.concatenate([all_rows, first]), np.concatenate([all_rows, first + 1])
        matrix = build_square_matrix(*indices, np.concatenate([1 / sizes, shear / sizes[first]]), cones.size)
        inverse = build_square_matrix(*indices, np.concatenate([sizes, -shear * sizes[first]]), cones.size)
        if cones.psd:
            forward, backward = self._build_congruences(
                matrix @ (self.A_z @ nominal_z), matrix @ self._b, None if slack is None else matrix @ slack
            )
            matrix = forward @ matrix
            inverse = inverse @ backward
        return RowScaling(matrix, inverse)

    def _build_congruences(self, nominal_rows: Array, constants: Array, slack: Array | None) -> list[Matrix]:
        """Whiten each semidefinite cone, and undo that. Nearly collinear regressors are beyond a diagonal scaling."""
        is_unchanged = np.ones(self.cones.size, dtype=bool)
        rows = []
        columns = []
        entries = []
        for start, order in zip(self.cones.psd_starts, self.cones.psd):
            if order > ROW_SCALING.max_whitened_order:
                continue
            stored = start + np.arange(order * (order + 1) // 2)
            sizes, vectors = _decompose_interior_point(
                order, nominal_rows[stored], constants[stored], None if slack is None else slack[stored]
            )
            W = (vectors * sizes ** np.array([-0.5, 0.5])[:, None, None]) @ vectors.T
            entries.append(build_congruence(W).reshape(2, -1))
            rows.append(stored.repeat(len(stored)))
            columns.append(np.tile(stored, len(stored)))
            is_unchanged[stored] = False
        other_rows = is_unchanged.nonzero()[0]
        indices = np.concatenate([*rows, other_rows]), np.concatenate([*columns, other_rows])
        return [
            build_square_matrix(*indices, part, self.cones.size)
            for part in np.hstack([*entries, np.ones((2, len(other_rows)))])
        ]

    def separate_rows(self, scaling: RowScaling, columns: Array, slack: Array, size: float) -> RowScaling:
        """The scaling, followed by a whitening of the rows with no x, given their scaled `columns` and `slack`.

        Moments far from the origin are nearly the same row, and all that matters is their small difference.
        `size` is that of the columns before they were centred.
        """
        equalities = self.equalities
        inequalities = self._inequalities
        if len(equalities) > ROW_SCALING.max_whitened_rows or not len(equalities) + len(inequalities):
            return scaling
        rows = columns[equalities]
        vectors, sizes, _ = np.linalg.svd(rows, full_matrices=rows.shape[0] > rows.shape[1])
        sizes = np.concatenate([sizes, np.zeros(len(vectors) - len(sizes))])
        is_dependent = sizes <= ROW_SCALING.rank_tolerance * size
        whitening = vectors.T / np.where(is_dependent, 1.0, np.maximum(sizes, ROW_SCALING.min_singular_value))[:, None]
        whitened = (whitening @ rows) * ~is_dependent[:, None]
        overlap = columns[inequalities] @ whitened.T
        remainders = np.abs(columns[inequalities] - overlap @ whitened).max(axis=1, initial=0.0)
        remainders = np.maximum(remainders, np.abs(slack[inequalities] - overlap @ (whitening @ slack[equalities])))
        is_determined = remainders <= ROW_SCALING.rank_tolerance * size
        inequality_scales = 1 / np.where(is_determined, 1.0, np.maximum(remainders, ROW_SCALING.min_singular_value))
        separation = RowOrthogonalization(
            equalities,
            whitening,
            inequalities,
            overlap,
            inequality_scales,
            equalities[is_dependent],
            inequalities[is_determined],
        )
        return replace(scaling, separation=separation)


def _decompose_interior_point(
    order: int, nominal_rows: Array, constants: Array, slack: Array | None
) -> tuple[Array, Array]:
    """Eigenvalues and vectors of a matrix well inside a semidefinite cone: the slack, plus the integrals' shape."""
    shape = unpack_symmetric(nominal_rows, order)
    diagonal_roots = np.sqrt(np.abs(shape.diagonal()))
    is_zero_row = diagonal_roots == 0
    diagonal_roots[is_zero_row] = 1
    shape = shape / diagonal_roots / diagonal_roots[:, None]
    # Only a semidefinite kernel has a shape worth whitening by.
    sizes, vectors = np.linalg.eigh(shape if np.abs(shape).max() < 1.001 else np.eye(order))
    interior = (vectors * np.abs(sizes)) @ vectors.T + np.diag(is_zero_row * (1 if slack is None else 0.1))
    if slack is not None:
        interior += unpack_symmetric(slack, order)
    sizes, vectors = np.linalg.eigh(interior)
    min_size = ROW_SCALING.min_singular_value**2
    if slack is None and (is_null := sizes < min_size).any():
        # Along a direction that the integrals do not reach, as with dependent regressors, the constants set the size.
        images = unpack_symmetric(constants, order) @ vectors[:, is_null]
        sizes[is_null] = np.maximum(np.abs((images * vectors[:, is_null]).sum(axis=0)), (images**2).sum(axis=0))
    return np.maximum(sizes, min_size), vectors

"""Transposed cone data, written as cvxpy expressions again."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.compiler.conjugates import build_term_expression, scale_expression
from measurecvx.compiler.settings import DUAL
from measurecvx.compiler.transpose import Transposed, split_affine_matrix
from measurecvx.solver.conic.backends.cvxpy_backend import build_cone_constraints
from measurecvx.solver.conic.cones import build_unpacking_matrix
from measurecvx.solver.program import ConeRows


class Restated:
    """A transposed problem in the `partners` of what was tied, and in a new variable t for all its other unknowns."""

    def __init__(self, transposed: Transposed, partners: Sequence[cp.Expression]) -> None:
        self.transposed = transposed
        others = len(transposed.cost) - sum(partner.size for partner in partners)
        self.unknowns = [*partners, cp.Variable(others, "t")] if others else list(partners)
        self._starts = np.cumsum([0, *(unknown.size for unknown in self.unknowns)])
        rows = transposed.rows
        self.constraints = [] if rows is None else build_cone_constraints(_Rows(self, rows), rows.cones)

    def build_objective(self, terms: Sequence[tuple[float, cp.Expression]], sign: float) -> cp.Expression:
        """`sign` times the sum of the transposed objective and the given terms, each of which has a coefficient."""
        data = self.transposed
        smooth = [
            build_term_expression(term.function, self.build_affine(term.matrix, term.offset, flatten=False))
            for term in data.terms
        ]
        parts = [scale_expression(sign * factor, term) for factor, term in (*smooth, *terms)]
        if data.cost.any() or data.constant or not parts:
            parts.append(self.build_affine(sp.csr_array(sign * data.cost[None]), sign * data.constant, flatten=False))
        return reduce(add, parts)

    def build_affine(self, matrix: Any, offset: Any, flatten: bool = True) -> cp.Expression:
        """matrix r + offset, as simply as it can be written. Unless `flatten`, it may be a scalar or a matrix."""
        matrix = sp.csc_array(matrix)
        parts = []
        for unknown, start, stop in zip(self.unknowns, self._starts, self._starts[1:]):
            if (block := matrix[:, start:stop]).count_nonzero():
                parts.append(multiply_unknown(block, unknown))
        if not flatten and matrix.shape[0] == 1:
            offset = np.sum(offset)
        elif flatten or len(parts) != 1 or np.any(offset):
            parts = [part if part.ndim == 1 else cp.vec(part, order="C") for part in parts]
        return reduce(add, [*parts, cp.Constant(offset)] if np.any(offset) or not parts else parts)

    def build_multiplier(self, constraint: cp.Constraint) -> Any:
        """The expression for what cvxpy would give as the `dual_value` of one of the original's constraints."""
        count = self.transposed.y.shape[0]
        ones, numbers = (
            self._compute_dual_values(constraint, y) for y in (np.ones(count), np.arange(count, dtype=float))
        )
        collected = []
        for factor, number in zip(ones, numbers):
            if np.iscomplexobj(factor):
                real, imaginary = (self._select_multipliers(part(factor), part(number)) for part in (np.real, np.imag))
                collected.append(real + 1j * imaginary)
            else:
                collected.append(self._select_multipliers(factor, number))
        return collected[0] if len(collected) == 1 else collected

    def _select_multipliers(self, factor: Array, number: Array) -> cp.Expression:
        """Each entry of a dual value is a multiple of one row's y, which `factor` and `number` identify."""
        used = np.flatnonzero(factor)
        rows = np.rint(number.ravel()[used] / factor.ravel()[used]).astype(np.intp)
        selection = sp.csr_array((factor.ravel()[used], (used, rows)), (factor.size, self.transposed.y.shape[0]))
        value = self.build_affine(*split_affine_matrix(sp.csr_array(selection @ self.transposed.y)), flatten=False)
        return value if value.shape == factor.shape else cp.reshape(value, factor.shape, order="C")

    def _compute_dual_values(self, constraint: cp.Constraint, y: Array) -> list[Array]:
        """cvxpy's dual values of `constraint` for the multipliers `y`. The user's objects are unchanged."""
        form = self.transposed.form
        data = self.transposed.data
        overwritten = [*form.problem.variables(), *(dual for c in form.constraints for dual in c.dual_variables)]
        saved_values = [variable.value for variable in overwritten]
        try:
            with np.errstate(all="ignore"):
                form.write_back(data, np.zeros(len(data.cost)), y)
            values = [np.asarray(dual.value) for dual in constraint.dual_variables]
        finally:
            for variable, value in zip(overwritten, saved_values):
                variable.save_value(value)
        return [value.reshape(constraint.shape) for value in values] if len(values) == 1 else values


class _Rows:
    """The vector b − A r, whose selections are expressions in only the unknowns that they hold."""

    def __init__(self, restated: Restated, rows: ConeRows) -> None:
        self.restated = restated
        self.matrix = -rows.A
        self.offset = rows.b
        self.linear = rows.cones.linear

    def __getitem__(self, key: Any) -> cp.Expression:
        index = np.arange(len(self.offset))[key]
        is_scalar = isinstance(key, slice) and index.size == 1 and index[0] < self.linear
        value = self.restated.build_affine(
            self.matrix[index.ravel()], self.offset[index.ravel()], flatten=not is_scalar
        )
        return value if index.ndim == 1 else cp.reshape(value, index.shape, order="C")


def multiply_unknown(matrix: sp.csc_array, unknown: cp.Expression) -> cp.Expression:
    """The matrix times the flattened unknown: a scalar for one row, and of the unknown's shape for an identity."""
    if matrix.shape[0] == 1 and unknown.ndim:
        return matrix.toarray()[0] @ (unknown if unknown.ndim == 1 else cp.vec(unknown, order="C"))
    if matrix.shape[0] == matrix.shape[1]:
        identities = [sp.eye_array(unknown.size)]
        if unknown.ndim == 2 and unknown.is_symmetric():  # symmetrizing it changes nothing
            identities.append(build_unpacking_matrix(unknown.shape[0]) @ build_unpacking_matrix(unknown.shape[0]).T)
        factor = matrix[0, 0]
        if any(abs(matrix - factor * identity).max() <= 1e-15 * abs(factor) for identity in identities):
            return scale_expression(1.0 if abs(factor - 1) < 1e-15 else factor, unknown)
    flatten = unknown if unknown.ndim == 1 else cp.vec(unknown, order="C")
    return (matrix.toarray() if np.prod(matrix.shape) <= DUAL.max_dense_entry_count else matrix) @ flatten

"""Mehrotra's interior-point method for dense linear, quadratic and semidefinite programs.

A restricted problem has one dense column for each atom, and neighbouring atoms have nearly equal columns. A sparse
factorization is several times slower on it than the dense normal equations are, and breaks down sooner. This method
does not certify infeasibility: it returns a solution only if it converges.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.solver.conic.backends.data import ConeProgram, ConicSolution
from measurecvx.solver.conic.backends.nesterov_todd import NesterovToddScaling, SymmetricCone
from measurecvx.solver.conic.backends.normal_equations import NormalEquations
from measurecvx.solver.conic.settings import BACKEND
from measurecvx.solver.status import Status


@dataclass(frozen=True)
class DenseSettings:
    min_entry_count: int = 8000
    """With fewer nonzeros, Python's overhead exceeds Clarabel's time."""
    min_density: float = 0.1
    """Of the constraint matrix, in its rows that are not sparse."""
    max_variable_count: int = 3000
    """One iteration then takes about a second."""
    max_sparse_row_entries: int = 4
    """A row with so few entries, such as a bound, is kept sparse."""
    min_initial_value: float = 0.1
    """Of the slacks and their multipliers, in a program of unit size."""
    max_iterations: int = 60
    max_stalls: int = 4
    """Consecutive iterations that do not reduce a small error."""
    step_fraction: float = 0.99
    """Of the distance to the boundary."""
    min_step_length: float = 1e-3
    """Shorter steps indicate an infeasible or unbounded program."""
    max_growth: float = 100.0
    """So does this growth of the complementarity."""
    refinement_steps: int = 2
    max_refined_error: float = 1e-3
    """With a larger error the system is still well conditioned, and needs no refinement."""
    max_qr_error: float = 1e-6
    """Below it, a QR factorization replaces the normal equations, which stall near 1e-8 on a degenerate program."""
    max_semidefinite_order: int = 30
    """The scaling of a cone is a dense matrix, whose size grows with the fourth power of its order."""
    max_error_ratio: float = 1000.0
    """Clarabel is tried too if the error exceeds this multiple of the requested accuracy."""
    negligible: float = 1e-30
    """Smaller entries are dropped, since their products would be denormal and slow."""


SETTINGS = DenseSettings()


def is_applicable(program: ConeProgram) -> bool:
    """Whether `program` is large and dense, with only linear and small semidefinite cones."""
    variable_count = program.A.shape[1]
    if program.A.nnz < SETTINGS.min_entry_count or variable_count > SETTINGS.max_variable_count:
        return False
    if any(group.soc or group.exp or group.power for group in program.cones):
        return False
    if any(order > SETTINGS.max_semidefinite_order for group in program.cones for order in group.psd):
        return False
    if not any(group.nonneg for group in program.cones):
        return False
    dense_row_count = np.count_nonzero(np.bincount(program.A.indices) > SETTINGS.max_sparse_row_entries)
    return program.A.nnz >= SETTINGS.min_density * variable_count * max(dense_row_count, variable_count)


def solve_program(program: ConeProgram, accuracy: float, deadline: float) -> ConicSolution | None:
    """Solve `program` to `accuracy`, or return None if that fails or `time.monotonic()` passes `deadline`."""
    system = _NewtonSystem(program)
    best: tuple[Any, ...] = (np.inf,)
    stall_count = 0
    with suppress(np.linalg.LinAlgError):
        for candidate in itertools.islice(_generate_iterates(system), SETTINGS.max_iterations):
            error = candidate[0]
            stall_count = 0 if error < best[0] or error > BACKEND.max_residual else stall_count + 1
            best = candidate if error < best[0] else best
            if error <= accuracy or stall_count >= SETTINGS.max_stalls or time.monotonic() > deadline:
                break
    if not best[0] <= BACKEND.max_residual:
        return None
    error, x, y, slack, z = best
    all_slacks = np.zeros(len(program.b))
    all_slacks[system.inequality_rows] = slack
    multipliers = np.zeros(len(program.b))
    multipliers[system.equality_rows] = y
    multipliers[system.inequality_rows] = z
    return ConicSolution(Status.OPTIMAL, x, all_slacks, multipliers, error)


def _generate_iterates(system: _NewtonSystem) -> Iterator[tuple[float, Array, Array, Array, Array]]:
    """The error, x, y, the slack and z of each iteration, until the method diverges or breaks down."""
    cone = system.cone
    q = system.q
    b = system.b
    h = system.h
    if not system.factor(cone.identity, cone.identity):
        return
    x, y, slack, z = system.solve(q, -b, -h, np.zeros(len(h)), refinement_steps=0)
    slack, z = (
        values + (SETTINGS.min_initial_value - 1.5 * min(cone.compute_min_eigenvalue(values), 0.0)) * cone.identity
        for values in (slack, z)
    )
    max_complementarity = SETTINGS.max_growth * (slack @ z)
    while slack @ z <= max_complementarity:
        curvature = system.P @ x
        residuals = (
            curvature + q + y @ system.A + system.apply_transpose(z),
            system.A @ x - b,
            system.apply(x) + slack - h,
        )
        gap = abs(x @ (curvature + q) + b @ y + h @ z)
        error = float(np.abs(np.concatenate([[gap, slack @ z], *residuals])).max())
        yield error, x, y, slack, z
        if not np.isfinite(error) or not system.factor(slack, z, error < SETTINGS.max_qr_error):
            return

        scaling = system.scaling
        point = scaling.point
        slack_step = scaling.apply(system.solve(*residuals, point, refinement_steps=0)[2])
        z_step = -point - slack_step
        length = scaling.compute_max_length(slack_step, z_step)
        centring = ((point + length * slack_step) @ (point + length * z_step) / (point @ point)) ** 3
        target = centring * (point @ point) / cone.identity.sum() * cone.identity
        complementarity = point + (cone.multiply(slack_step, z_step) - target) / scaling.divisors
        refinement_steps = SETTINGS.refinement_steps if error < SETTINGS.max_refined_error else 0
        steps = system.solve(*residuals, complementarity, refinement_steps)
        slack_step = scaling.apply(steps[2])
        length = SETTINGS.step_fraction * scaling.compute_max_length(slack_step, -complementarity - slack_step)
        if not length >= SETTINGS.min_step_length:
            return
        x, y, slack, z = (value + length * step for value, step in zip((x, y, slack, z), steps))


class _NewtonSystem:
    """The linearized optimality conditions of minimizing ½ xᵀPx + q·x subject to A x = b and h − G x ∈ `cone`.

    G has the sparse nonnegative rows first, then the dense ones, and then those of the semidefinite cones.
    """

    def __init__(self, program: ConeProgram) -> None:
        rows = program.A.tocsr()
        rows.data[np.abs(rows.data) < SETTINGS.negligible] = 0.0
        kinds = np.concatenate([np.repeat([0, 1, 3], [g.zero, g.nonneg, g.size - g.linear]) for g in program.cones])
        entry_counts = np.diff(rows.indptr)
        kinds[(kinds == 1) & (entry_counts > SETTINGS.max_sparse_row_entries)] = 2
        self.equality_rows = np.flatnonzero((kinds == 0) & ((entry_counts > 0) | (program.b != 0)))
        self.inequality_rows = np.argsort(kinds, kind="stable")[np.count_nonzero(kinds == 0) :]
        orders = [order for group in program.cones for order in group.psd]
        self.cone = SymmetricCone(int(np.count_nonzero((kinds == 1) | (kinds == 2))), orders)
        self.P = sp.csr_array(program.P + sp.triu(program.P, 1).T)
        self.q = program.q
        self.A = rows[self.equality_rows].toarray()
        self.b = program.b[self.equality_rows]
        self.h = program.b[self.inequality_rows]
        self._sparse_count = int(np.count_nonzero(kinds == 1))
        self._sparse_rows = rows[self.inequality_rows[: self._sparse_count]]
        self._sparse_columns = sp.csr_array(self._sparse_rows.T)
        self._dense_rows = rows[self.inequality_rows[self._sparse_count :]].toarray()
        self._equations = NormalEquations(self.P, self.A, self._sparse_rows, self._dense_rows)

    def apply(self, x: Array) -> Array:
        """G x."""
        return np.concatenate([self._sparse_rows @ x, self._dense_rows @ x])

    def apply_transpose(self, z: Array) -> Array:
        return self._sparse_columns @ z[: self._sparse_count] + z[self._sparse_count :] @ self._dense_rows

    def factor(self, slack: Array, z: Array, is_accurate: bool = False) -> bool:
        """Set `scaling` and factor the normal equations at `slack` and `z`, and return whether that succeeded."""
        self.scaling = NesterovToddScaling(self.cone, slack, z)
        return self._equations.factor(self.scaling, is_accurate)

    def solve(
        self, dual: Array, equality: Array, inequality: Array, complementarity: Array, refinement_steps: int
    ) -> tuple[Array, Array, Array, Array]:
        """The steps of x, y, the slack and z that remove the residuals, to first order. The last is after scaling."""
        scaling = self.scaling
        x_step = np.zeros(len(dual))
        y_step = np.zeros(len(equality))
        z_step = scaling.apply(scaling.apply(inequality) - complementarity, is_transposed=True)
        slack_step = -inequality
        for index in range(refinement_steps + 1):
            dual_error = dual + self.apply_transpose(z_step)
            if index:
                dual_error += self.P @ x_step + y_step @ self.A
            x_change, y_change = self._equations.solve(-dual_error, -equality - self.A @ x_step if index else -equality)
            row_change = self.apply(x_change)
            x_step += x_change
            y_step += y_change
            slack_step -= row_change
            z_step += scaling.apply(scaling.apply(row_change), is_transposed=True)
        return x_step, y_step, slack_step, z_step

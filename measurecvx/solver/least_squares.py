"""The Newton step of a program with no cone rows, by nonnegative least squares."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dtrtrs

from measurecvx.arrays import Array
from measurecvx.numerics.conjugate_gradients import SparseQuadraticProgram
from measurecvx.numerics.linear_algebra import factor_cholesky
from measurecvx.numerics.pivoting import solve_by_block_pivoting
from measurecvx.solver.move_limits import MoveLimiter
from measurecvx.solver.newton_model import NewtonModel, NewtonStep


@dataclass(frozen=True)
class LeastSquaresSettings:
    ridges: tuple[float, ...] = (1e-12, 1e-9, 1e-6)
    """On a unit diagonal. The first that gives a Cholesky factor is used."""
    negligible: float = 1e-30
    """Added to entries that may be far smaller, since denormal products are a hundred times slower."""
    max_predicted_reduction: float = 1e4
    """For one weight of a free mass, relative to the objective's size."""
    min_pivoting_size: int = 81
    """From this many weights, block principal pivoting is tried before Lawson and Hanson's method."""
    min_eliminated_count: int = 150
    """With fewer moves, the whole Hessian is factored sooner than they are eliminated."""
    elimination_ridge: float = 1e-9
    """The least penalty of an eliminated move, relative to its curvature. It bounds the condition of I + GᵀG."""
    min_iterative_size: int = 350
    """With fewer unknowns, a factorization takes no longer than conjugate gradients."""
    max_iterative_density: float = 0.3
    """The same if the factor has more entries than this fraction of its smaller Gram matrix or of itself."""
    iterative_tolerances: tuple[float, float] = (1e-5, 2e-2)
    """The range of the relative residual of conjugate gradients."""
    drop_fraction: float = 1e-2
    """Times that residual: an entry with a smaller fraction of its unknown's largest is left out of the factor."""
    mass_row_weight: float = 1e4
    """Of the rows that keep each mass. The small error that they leave is normalized away."""


SETTINGS = LeastSquaresSettings()

type _Solver = _IterativeSolver | _DenseSolver | _RowSpaceSolver


def solve_least_squares_step(model: NewtonModel, unit: float) -> NewtonStep | None:
    """Minimize `model` over nonnegative weights, the moves and x. `unit` is the size of the objective.

    The moves are unconstrained in each solve. Those that go too far are damped or fixed, and the solve is repeated.
    """
    for solver in _generate_solvers(model, unit):
        if step := _solve_with_limits(model, solver):
            return step
    return None


def _solve_with_limits(model: NewtonModel, solver: _Solver) -> NewtonStep | None:
    move_count = len(model.moving_atoms)
    limiter = MoveLimiter(model)
    for update_count in itertools.count():
        if (solution := solver.solve(limiter.penalty_entries, limiter.fixed_moves)) is None:
            return None
        weights, change = solution
        if not move_count or not limiter.update(weights, change[:move_count], update_count):
            break
    program = model.iterate.program
    x = np.zeros(program.variable_count)
    if len(change) > move_count:
        x[program.curved_variables] = change[move_count:]
    return NewtonStep(weights, change[:move_count], x)


def _generate_solvers(model: NewtonModel, unit: float) -> Iterator[_Solver]:
    """The solvers that suit `model`, the quickest first."""
    count = len(model.weights)
    move_count = len(model.moving_atoms)
    factor = model.factor
    gradient = model.gradient[model.curved_indices] if model.iterate.program.variable_count else model.gradient
    has_only_moves = len(model.fixed_mass_indices) + move_count == len(factor)
    is_large = has_only_moves and move_count and len(factor) >= SETTINGS.min_iterative_size
    if is_large and (solver := _IterativeSolver.from_model(model, gradient, unit)):
        yield solver
    if count >= SETTINGS.min_pivoting_size:
        factor = factor + SETTINGS.negligible**4
    if has_only_moves and move_count >= max(SETTINGS.min_eliminated_count, factor.shape[1]):
        mass_rows = _build_mass_rows(model, np.vecdot(factor[:count], factor[:count]), unit)
        yield _RowSpaceSolver(model, factor, gradient, mass_rows)
        return
    hessian = factor @ factor.T
    mass_rows = _build_mass_rows(model, hessian.diagonal()[:count], unit)
    if len(model.fixed_mass_indices) < count:
        # An atom with a reduced cost but almost no curvature would get a step so long that it swamps the others.
        indices = np.delete(np.arange(count), model.fixed_mass_indices)
        min_curvature = gradient[indices] ** 2 / (SETTINGS.max_predicted_reduction * unit)
        hessian[indices, indices] = np.maximum(hessian[indices, indices], min_curvature)
    yield _DenseSolver(model, hessian, gradient, mass_rows)


def _build_mass_rows(model: NewtonModel, curvatures: Array, unit: float) -> Array:
    """The rows (groups, weights) that sum each fixed mass, scaled like the weights' `curvatures`."""
    penalty = max(float(model.weights.sum() * (model.weights @ curvatures)) / max(len(curvatures), 1), unit)
    return model.group_sums * (penalty**0.5 / model.masses[:, None])


class _IterativeSolver:
    """Conjugate gradients on the large entries of the factor, for many atoms that each matter to few rows."""

    def __init__(self, model: NewtonModel, program: SparseQuadraticProgram, tolerance: float) -> None:
        self._model = model
        self._program = program
        self._tolerance = tolerance

    @classmethod
    def from_model(cls, model: NewtonModel, gradient: Array, unit: float) -> _IterativeSolver | None:
        """The solver, or None if the factor is too dense. Its tolerance falls with `gradient`, for a quadratic rate."""
        count = len(model.weights)
        factor = model.factor
        tolerance = float(np.clip(np.abs(gradient).max() * model.weights.sum() / unit, *SETTINGS.iterative_tolerances))
        magnitudes = np.abs(factor)
        is_kept = magnitudes > SETTINGS.drop_fraction * tolerance * magnitudes.max(axis=1, keepdims=True)
        entries = np.flatnonzero(is_kept)
        if len(entries) > SETTINGS.max_iterative_density * len(factor) * min(factor.shape):
            return None
        pointers = np.searchsorted(entries, np.arange(len(factor) + 1) * factor.shape[1])
        indices = (entries % factor.shape[1]).astype(np.int32), pointers.astype(np.int32)
        sparse_factor = sp.csr_array((factor.take(entries), *indices), factor.shape)
        equalities = np.pad(model.group_sums, ((0, 0), (0, len(factor) - count)))
        lower = np.concatenate([-model.weights, np.full(len(factor) - count, -np.inf)])
        blocks = np.concatenate([np.arange(count), model.moving_atoms])
        return cls(model, SparseQuadraticProgram(sparse_factor, gradient, equalities, lower, blocks), tolerance)

    def solve(self, penalty_entries: Array, fixed_moves: Array | None) -> tuple[Array, Array] | None:
        """As `_DenseSolver.solve`."""
        model = self._model
        count = len(model.weights)
        fixed = np.full(count + len(model.moving_atoms), np.nan)
        if fixed_moves is not None:
            fixed[count:] = fixed_moves
        penalty = sp.coo_array((penalty_entries, model.penalty[:2]), (len(fixed),) * 2)
        step = self._program.solve(penalty, fixed, self._tolerance)
        return None if step is None else (model.weights + step[:count], step[count:])


class _DenseSolver:
    """Factors the whole Hessian."""

    def __init__(self, model: NewtonModel, hessian: Array, gradient: Array, mass_rows: Array) -> None:
        self._model = model
        self._hessian = hessian
        self._gradient = gradient
        self._mass_rows = mass_rows

    def solve(self, penalty_entries: Array, fixed_moves: Array | None) -> tuple[Array, Array] | None:
        """The new weights, and the moves followed by the change of x. `fixed_moves` is NaN where a move is free."""
        model = self._model
        hessian = self._hessian.copy()
        if len(penalty_entries):
            hessian[model.penalty[:2]] += penalty_entries
        if fixed_moves is None:
            return _solve_quadratic_program(hessian, self._gradient, model.weights, self._mass_rows)
        count = len(model.weights)
        change = np.zeros(len(hessian))
        is_free = np.ones(len(hessian), dtype=bool)
        is_free[count : count + len(fixed_moves)] = np.isnan(fixed_moves)
        change[~is_free] = fixed_moves[~np.isnan(fixed_moves)]
        free = is_free.nonzero()[0]
        gradient = (self._gradient + hessian @ change)[free]
        solution = _solve_quadratic_program(hessian[free].take(free, 1), gradient, model.weights, self._mass_rows)
        if solution is None:
            return None
        weights, change[free[count:]] = solution
        return weights, change[count:]


class _RowSpaceSolver:
    """Eliminates the moves by Woodbury's formula, which is cheaper when they outnumber the rows of the objective.

    With the penalty L Lᵀ and G = L⁻¹ times the moves' factor, the weights see the rows in the metric (I + GᵀG)⁻¹.
    """

    def __init__(self, model: NewtonModel, factor: Array, gradient: Array, mass_rows: Array) -> None:
        self._model = model
        self._mass_rows = mass_rows
        count = len(model.weights)
        self._weight_factor = factor[:count]
        self._weight_gradient = gradient[:count]
        atoms = model.moving_atoms
        self._slots = atoms, np.arange(len(atoms)) - np.searchsorted(atoms, atoms)
        """The entry of each move in arrays (atoms, axes)."""
        self._move_factor = self._pad(factor[count:])
        self._move_gradient = self._pad(gradient[count:])
        self._ridges = SETTINGS.elimination_ridge * np.vecdot(self._move_factor, self._move_factor) + 1e-300
        self._gram = np.eye(factor.shape[1])
        self._whitened = np.zeros(self._move_factor.shape)
        self._inverse_roots = np.zeros((*self._move_gradient.shape, self._move_gradient.shape[1]))

    def _pad(self, values: Array) -> Array:
        padded = np.zeros((len(self._model.weights), self._slots[1].max() + 1, *values.shape[1:]), values.dtype)
        padded[self._slots] = values
        return padded

    def solve(self, penalty_entries: Array, fixed_moves: Array | None) -> tuple[Array, Array] | None:
        """As `_DenseSolver.solve`."""
        model = self._model
        atoms, axes = self._slots
        rows, columns = (indices - len(model.weights) for indices in model.penalty[:2])
        penalty = self._ridges[:, None] * np.eye(self._ridges.shape[1])
        penalty[atoms[rows], axes[rows], axes[columns]] += penalty_entries
        fixed_moves = np.full(len(atoms), np.nan) if fixed_moves is None else fixed_moves
        fixed = self._pad(np.nan_to_num(fixed_moves))
        if not self._update_gram(penalty, self._pad(np.isnan(fixed_moves))):
            return None
        cholesky, error_code = dpotrf(self._gram)
        if error_code:
            return None
        whitened = self._whitened.reshape(fixed.size, -1)
        gradient = np.matvec(self._inverse_roots, self._move_gradient + np.matvec(penalty, fixed)).ravel()
        offset = fixed.ravel() @ self._move_factor.reshape(fixed.size, -1) - gradient @ whitened
        reduced = dtrtrs(cholesky, np.vstack([offset, self._weight_factor]).T, trans=1)[0].T
        offset = reduced[0]
        factor = reduced[1:] + SETTINGS.negligible**4
        solution = _solve_quadratic_program(
            factor @ factor.T, self._weight_gradient + factor @ offset, model.weights, self._mass_rows
        )
        if solution is None:
            return None
        row_changes = dtrtrs(cholesky, offset + (solution[0] - model.weights) @ factor)[0]
        moves = fixed - np.vecmat((gradient + whitened @ row_changes).reshape(fixed.shape), self._inverse_roots)
        return solution[0], moves[self._slots]

    def _update_gram(self, penalty: Array, is_free: Array) -> bool:
        """Update I + GᵀG for the atoms whose `penalty` or free moves have changed. Return False if that fails."""
        is_free_pair = is_free[:, :, None] & is_free[:, None]
        try:
            roots = np.linalg.cholesky(np.where(is_free_pair, penalty, np.eye(is_free.shape[1])))
        except np.linalg.LinAlgError:
            return False
        inverse_roots = np.linalg.inv(roots) * is_free_pair
        changed = np.flatnonzero((inverse_roots != self._inverse_roots).any(axis=(1, 2)))
        old = self._whitened[changed[self._inverse_roots[changed].any(axis=(1, 2))]].reshape(-1, len(self._gram))
        self._inverse_roots = inverse_roots
        self._whitened[changed] = inverse_roots[changed] @ self._move_factor[changed] + SETTINGS.negligible**4
        new = self._whitened[changed].reshape(-1, len(self._gram))
        self._gram += new.T @ new
        if len(old):
            self._gram -= old.T @ old
        return True


def _solve_quadratic_program(
    hessian: Array, gradient: Array, weights: Array, mass_rows: Array
) -> tuple[Array, Array] | None:
    """The new `weights`, and the change of the free unknowns that follow them. `hessian` is overwritten."""
    count = len(weights)
    free_count = len(gradient) - count
    diagonal = hessian.diagonal().copy()
    diagonal[:count] += np.vecdot(mass_rows.T, mass_rows.T)
    if not diagonal.sum() < np.inf:
        return None
    scales = (diagonal if diagonal.all() else np.where(diagonal > 0, diagonal, diagonal.max(initial=1.0))) ** -0.5
    weight_scales = scales[:count]
    hessian *= scales
    hessian *= scales[:, None]
    mass_rows = mass_rows * weight_scales
    gradient = gradient * scales
    old_weights = weights / weight_scales

    if count >= SETTINGS.min_pivoting_size:
        equalities = np.hstack([mass_rows, np.zeros((len(mass_rows), free_count))])
        lower = np.concatenate([-old_weights, np.full(free_count, -np.inf)])
        if (step := solve_by_block_pivoting(hessian, gradient, equalities, lower)) is not None:
            return (step[:count] + old_weights) * weight_scales, step[count:] * scales[count:]

    # A penalty on the masses costs nothing where they are kept, and makes the matrix definite across them.
    hessian[:count, :count] += mass_rows.T @ mass_rows
    hessian += SETTINGS.negligible
    hessian.flat[:: len(hessian) + 1] = 1
    # In reverse order the free unknowns come first, so the Cholesky factor eliminates them.
    if (cholesky := factor_cholesky(hessian[::-1, ::-1], SETTINGS.ridges)) is None:
        return None
    target = dtrtrs(cholesky, -gradient[::-1], trans=1)[0]
    matrix = np.concatenate([SETTINGS.mass_row_weight * mass_rows, cholesky[free_count:, free_count:][:, ::-1]])
    right_side = matrix @ old_weights
    right_side[len(mass_rows) :] += target[free_count:]
    try:
        # SciPy's nnls aborts the process on a matrix with no columns.
        new_weights = scipy.optimize.nnls(matrix, right_side, maxiter=30 * count + 100)[0] if count else weights
    except RuntimeError, ValueError:
        return None
    if not free_count:
        return new_weights * weight_scales, gradient[:0]
    free_target = target[:free_count] - cholesky[:free_count, free_count:] @ (new_weights - old_weights)[::-1]
    free_change = dtrtrs(cholesky[:free_count, :free_count], free_target)[0][::-1]
    return new_weights * weight_scales, free_change * scales[count:]

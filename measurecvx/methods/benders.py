"""Benders decomposition, in Geoffrion's form, with a barrier that makes the value function smooth.

For atoms at the positions x, the best weights are a convex problem. With a logarithmic barrier its optimal value,

    v_τ(x) = min over λ of  ψ(Σ λⱼ F(xⱼ)) − τ Σ log λⱼ,

is as smooth as the kernel. Call the minimand L. By the envelope theorem ∇v_τ = L_x, and by the implicit function
theorem ∇²v_τ = L_xx − L_xλ L_λλ⁻¹ L_λx, where λ moves only in ways that keep the mass. Each round is a Newton step on
v_τ, with the Hessian's eigenvalues made positive, and τ is lowered whenever the steps converge (Baek, Jordan-Squire
and Burke). v_τ is not convex, so the certificate is searched at those times for an atom that is missing.
"""

from dataclasses import dataclass, replace

import numpy as np

from measurecvx.arrays import Array
from measurecvx.methods.base import Method
from measurecvx.methods.missing_atoms import find_missing_atoms
from measurecvx.methods.requirements import find_finite_start, require_limited_mass, require_no_grid, require_smooth
from measurecvx.numerics.finite_differences import Stencil
from measurecvx.numerics.line_search import backtrack, compute_step_to_boundary
from measurecvx.numerics.linear_algebra import make_gram_solver
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.driver import StepResult
from measurecvx.solver.linearization import linearize_columns
from measurecvx.solver.newton_model import Moves, NewtonModel, NewtonStep
from measurecvx.solver.newton_step import apply_step
from measurecvx.solver.program import Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.status import Status
from measurecvx.solver.support_reduction.pruning import merge_harmless_duplicates, prune_small_atoms


@dataclass(frozen=True)
class BendersSettings:
    max_rounds: int = 500
    first_barrier_gap: float = 1e-2
    """τ times the number of atoms, which is the barrier's part of the gap, relative to the objective."""
    last_barrier_gap: float = 1e-4
    """The same at the end, relative to the tolerance."""
    barrier_factor: float = 0.2
    max_decrement: float = 0.1
    """τ is lowered once a Newton step's predicted reduction is below this fraction of τ."""
    max_inner_steps: int = 10
    """Or after this many steps."""
    min_new_atom_reduction: float = 3.0
    """The predicted reduction of a new atom, relative to the barrier's part of the gap."""
    new_atom_weight: float = 1e-3
    """The fraction of the mass at which a new atom starts."""
    centring_tolerance: float = 1e-12
    """The predicted reduction, as a fraction of τ, at which the weights count as optimal."""
    max_centring_steps: int = 60
    min_curvature: float = 1e-12
    """Relative to the greatest."""
    max_backtracks: int = 20
    armijo_fraction: float = 1e-2


SETTINGS = BendersSettings()


@dataclass(frozen=True)
class BendersState:
    iterate: Iterate
    tau: float
    inner_step_count: int = 0


@dataclass(frozen=True)
class ValueFunctionDerivatives:
    """The gradient and Hessian of v_τ in the moves of `model`, each in units of its trust radius."""

    model: NewtonModel
    gradient: Array
    hessian: Array


class Benders(Method[BendersState]):
    default_max_rounds = SETTINGS.max_rounds
    merges_atoms = True

    def initialize(self) -> BendersState:
        require_no_grid(self.run)
        require_smooth(self.run)
        require_limited_mass(self.run)
        iterate = self.start_at(find_finite_start(self.run))
        tau = SETTINGS.first_barrier_gap * self.run.get_unit(iterate) / iterate.atom_count
        return BendersState(centre_weights(iterate, tau), tau)

    def step(self, state: BendersState) -> StepResult[BendersState]:
        run = self.run
        tau = state.tau
        iterate, predicted_reduction = _take_newton_step(run, state.iterate, tau)
        step_count = state.inner_step_count + 1
        is_converged = predicted_reduction <= SETTINGS.max_decrement * tau or step_count == SETTINGS.max_inner_steps
        bound = self.solve_pricing(iterate) if is_converged or self.is_pricing_due(iterate) else None
        status = self.check_gap(iterate)
        if status is not Status.RUNNING or bound is None or not is_converged:
            return self.end_round(BendersState(iterate, tau, step_count), iterate, status)

        missing = find_missing_atoms(iterate, bound, SETTINGS.min_new_atom_reduction * tau * iterate.atom_count)
        pruned = merge_harmless_duplicates(run, prune_small_atoms(run, iterate, np.inf))
        tau *= SETTINGS.barrier_factor ** (0.25 if any(map(len, missing)) else 1)
        if tau * pruned.atom_count < SETTINGS.last_barrier_gap * self.get_tolerance(pruned):
            return self.end_round(state, iterate, Status.STALLED)
        pairs = zip(pruned.atoms, missing)
        atoms = [old + new.with_weights(SETTINGS.new_atom_weight * old.weights.sum()) for old, new in pairs]
        return self.end_round(BendersState(centre_weights(pruned.with_atoms(atoms), tau), tau), iterate, status)


def compute_barrier_value(iterate: Iterate, tau: float) -> float:
    """L at `iterate`, which is v_τ if its weights are centred."""
    return iterate.value - tau * float(np.log(iterate.weights).sum())


def centre_weights(iterate: Iterate, tau: float) -> Iterate:
    """The weights that attain v_τ at the points of `iterate`, by Newton's method from its own."""
    iterate = iterate.with_weights(iterate.weights)
    for _ in range(SETTINGS.max_centring_steps if iterate.value < np.inf else 0):
        iterate, predicted_reduction = _take_centring_step(iterate, tau)
        if predicted_reduction <= max(SETTINGS.centring_tolerance * tau, 1e-3 * iterate.rounding_error):
            break
    return iterate


def _take_centring_step(iterate: Iterate, tau: float) -> tuple[Iterate, float]:
    """The iterate after a step in the weights, and the predicted reduction, which is zero if no step is accepted."""
    model = NewtonModel(iterate)
    gradient = model.gradient - tau / model.weights
    change = -_solve_weight_system(model, tau, gradient[:, None])[:, 0]
    predicted_reduction = -float(gradient @ change)
    value = compute_barrier_value(iterate, tau)

    def try_step(length: float) -> Iterate | None:
        trial = iterate.with_weights(model.weights + length * change)
        max_value = value - SETTINGS.armijo_fraction * length * predicted_reduction + iterate.rounding_error
        return trial if compute_barrier_value(trial, tau) <= max_value else None

    max_length = min(1.0, 0.95 * compute_step_to_boundary(model.weights, change))
    accepted = backtrack(try_step, SETTINGS.max_backtracks, max_length)
    return (iterate, 0.0) if accepted is None else (accepted, predicted_reduction)


def _solve_weight_system(model: NewtonModel, tau: float, right_sides: Array) -> Array:
    """L_λλ⁻¹ times the columns of `right_sides`, among the changes of the weights that keep each fixed mass."""
    scales = model.weights[:, None] / np.sqrt(tau)
    normals = model.group_sums.T
    solve_system = make_gram_solver(scales * model.factor[: len(scales)])
    solutions = scales * solve_system(scales * np.hstack([normals, right_sides]))
    normal_solutions, unconstrained = np.hsplit(solutions, [model.group_count])
    return unconstrained - normal_solutions @ np.linalg.solve(normals.T @ normal_solutions, normals.T @ unconstrained)


def differentiate_value_function(run: Run, iterate: Iterate, tau: float) -> ValueFunctionDerivatives:
    """The derivatives of v_τ at an `iterate` with centred weights."""
    program = iterate.program
    iterate, all_moves = linearize_columns(run, iterate)
    exact_moves = [
        moves and _use_exact_curvature(block, atoms, iterate.w[block_slice], moves)
        for block, block_slice, atoms, moves in zip(program.blocks, program.block_slices, iterate.atoms, all_moves)
    ]
    model = NewtonModel(iterate, exact_moves)
    count = len(model.weights)
    move_weights = model.weights[model.moving_atoms]
    move_factor = model.factor[count:] * move_weights[:, None]
    move_hessian = move_factor @ move_factor.T
    rows, columns, entries = model.penalty
    move_hessian[rows - count, columns - count] += entries * move_weights[rows - count] ** 2
    mixed_hessian = model.factor[:count] @ move_factor.T
    mixed_hessian[model.moving_atoms, np.arange(len(move_weights))] += model.gradient[count:]
    hessian = move_hessian - mixed_hessian.T @ _solve_weight_system(model, tau, mixed_hessian)
    return ValueFunctionDerivatives(model, move_weights * model.gradient[count:], hessian)


def _use_exact_curvature(block: Block, atoms: Atoms, w: Array, moves: Moves) -> Moves:
    """`moves` with minus the certificate's own Hessian as their curvature, whether or not it is positive."""
    stencil = Stencil.fit_in_chart(moves.chart, atoms.spacing)
    points = moves.chart.move(stencil.make_offsets())
    values = block.evaluate_certificate(points.reshape(-1, points.shape[2]), atoms.members.repeat(points.shape[1]), w)
    _, hessians = stencil.fit_quadratic(atoms.columns @ w, values.reshape(len(atoms), -1))
    ratios = moves.radius / np.abs(stencil.near)
    return replace(moves, curvature=-hessians * ratios[:, :, None] * ratios[:, None])


def _take_newton_step(run: Run, iterate: Iterate, tau: float) -> tuple[Iterate, float]:
    """The centred iterate after a step in the positions, and the predicted reduction, or zero if none is accepted."""
    derivatives = differentiate_value_function(run, iterate, tau)
    model = derivatives.model
    gradient = derivatives.gradient
    iterate = model.iterate
    if not gradient.any():
        return iterate, 0.0
    # Scaling equalizes light and heavy atoms. Damping by the gradient keeps each within about its trust radius.
    move_weights = model.weights[model.moving_atoms]
    scales = 1 / np.sqrt(move_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(derivatives.hessian * scales * scales[:, None])
    components = (gradient * scales) @ eigenvectors
    damping = np.abs(components) * np.abs(eigenvectors * scales[:, None]).max(axis=0)
    eigenvalues = np.abs(eigenvalues)
    eigenvalues = np.maximum(eigenvalues, np.maximum(damping, SETTINGS.min_curvature * eigenvalues.max()))
    change = -scales * (eigenvectors @ (components / eigenvalues))
    value = compute_barrier_value(iterate, tau)

    def try_step(length: float) -> Iterate | None:
        displacements = np.clip(length * change, *model.move_bounds)
        step = NewtonStep(model.weights, move_weights * displacements, iterate.x)
        trial = centre_weights(apply_step(model, step), tau)
        max_value = value + SETTINGS.armijo_fraction * min(gradient @ displacements, 0) + iterate.rounding_error
        return trial if compute_barrier_value(trial, tau) <= max_value else None

    accepted = backtrack(try_step, SETTINGS.max_backtracks)
    return (iterate, 0.0) if accepted is None else (accepted, float(-gradient @ change))

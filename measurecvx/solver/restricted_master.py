"""The restricted master problem: sequential quadratic programming on a fixed set of columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from measurecvx.numerics.line_search import backtrack
from measurecvx.solver.block import Atoms
from measurecvx.solver.conic.assembly import ScaledModel, build_cone_program, read_step, scale_model
from measurecvx.solver.conic.backends import solve_cone_program
from measurecvx.solver.conic.backends.data import ConeProgram, ConicSolution
from measurecvx.solver.conic.quadratic_rows import build_quadratic_program, is_linearization_adequate
from measurecvx.solver.least_squares import solve_least_squares_step
from measurecvx.solver.newton_model import NewtonModel, NewtonStep
from measurecvx.solver.newton_step import apply_step
from measurecvx.solver.program import Duals, Iterate
from measurecvx.solver.run import Run
from measurecvx.solver.settings import COLUMN_GENERATION, LINE_SEARCH, RESTRICTED_MASTER, SMOOTH_ROWS
from measurecvx.solver.status import Status, SubproblemError

type FeasibilityRestorer = Callable[[Run, Iterate], Iterate]
"""Returns an iterate on whose columns the constraints can be met, or raises `SubproblemError`."""


def solve_feasible_master(
    run: Run, iterate: Iterate, step_count: int, restore_feasibility: FeasibilityRestorer
) -> Iterate:
    """As `solve_restricted_master`, with more columns from `restore_feasibility` if those of `iterate` do not suffice.

    Raises:
        SubproblemError: With `INFEASIBLE` or `UNBOUNDED` only if that holds for the whole program.
    """
    with suppress(SubproblemError):
        return solve_restricted_master(run, iterate, step_count)
    start = iterate if run.program.rows is None else restore_feasibility(run, iterate)
    try:
        return solve_restricted_master(run, start, 2 * COLUMN_GENERATION.newton_steps)
    except SubproblemError as error:
        if error.status is Status.UNBOUNDED:
            raise
        if run.is_feasible(start):
            return start
        raise SubproblemError(Status.SOLVER_ERROR) from error


def solve_restricted_master(run: Run, iterate: Iterate, step_count: int) -> Iterate:
    """The optimal weights on the columns of `iterate`, by up to `step_count` Newton steps.

    Raises:
        SubproblemError: If the first step's model has no minimizer.
    """
    if not iterate.program.all_terms:
        return _solve_linear_master(run, iterate)
    first_reduction = None
    for step_index in range(step_count):
        model = NewtonModel(iterate) if step_index else _seed_steep_columns(run, NewtonModel(iterate))
        iterate = model.iterate
        try:
            step = minimize_model(run, model)
        except SubproblemError:
            if step_index:
                return iterate
            raise
        if (accepted := search_along_step(run, model, step.remove_spurious_weights())) is None:
            cone_point = step.slack if iterate.cone_point is None else iterate.cone_point
            return replace(iterate, duals=step.duals, cone_point=cone_point)
        iterate, predicted_reduction = accepted
        first_reduction = first_reduction or predicted_reduction
        if predicted_reduction <= max(
            RESTRICTED_MASTER.converged_reduction * first_reduction, iterate.rounding_error
        ) and run.is_feasible(iterate):
            break
    return iterate


def _solve_linear_master(run: Run, iterate: Iterate) -> Iterate:
    """With no smooth term the model is exact, and what remains is to remove the spurious weights."""
    for _ in range(RESTRICTED_MASTER.max_rescalings):
        model = NewtonModel(iterate)
        step = minimize_model(run, model)
        iterate = apply_step(model, step)
        if iterate.violation < RESTRICTED_MASTER.nearly_feasible:
            break
    sparse = apply_step(model, step.remove_spurious_weights())
    if run.is_feasible(sparse):
        return sparse
    with suppress(SubproblemError):
        support_model = NewtonModel(sparse.drop_inactive_atoms())
        sparse = apply_step(support_model, minimize_model(run, support_model))
        if run.is_no_worse(sparse, iterate):
            return replace(sparse, duals=step.duals)
    return iterate


def _seed_steep_columns(run: Run, model: NewtonModel) -> NewtonModel:
    """`model` after very steep new columns are given some weight, which Newton's method could only keep doubling."""
    iterate = model.iterate
    if model.weights.all() or (iterate.program.rows is not None and iterate.duals is None):
        return model
    violations = model.directions @ iterate.w[: iterate.program.integral_count]
    model.subtract_group_means(violations)
    mass = iterate.mass
    is_steep = (violations * mass > RESTRICTED_MASTER.steep_factor * run.get_unit(iterate)) & (model.weights == 0)
    if not is_steep.any():
        return model
    zero_step = NewtonStep(model.weights, model.weights[:0], 0 * iterate.x, iterate.cone_point, iterate.duals)
    trials = [
        apply_step(model, replace(zero_step, weights=model.weights + is_steep * mass * fraction))
        for fraction in RESTRICTED_MASTER.seed_fractions
    ]
    best = min([iterate, *trials], key=lambda trial: trial.value + 2 * trial.compute_penalty())
    return model if best is iterate else NewtonModel(best)


def minimize_model(run: Run, model: NewtonModel, is_conservative: bool = False) -> NewtonStep:
    """The step that minimizes `model`, by least squares if it has no cone rows, and otherwise by the conic solver.

    With `is_conservative`, the aggressive scaling of the cone program is not tried.

    Raises:
        SubproblemError: If there is no minimizer, or none was found.
    """
    program = model.iterate.program
    if program.rows is None and not len(model.gradient):  # no solver accepts an empty problem
        return NewtonStep(np.empty(0), np.empty(0), np.empty(0))
    unit = run.get_unit(model.iterate)
    is_least_squares = program.is_least_squares and model.group_count <= RESTRICTED_MASTER.max_dense_masses
    if is_least_squares and (step := solve_least_squares_step(model, unit)):
        return step
    if program.smooth_rows is None:
        return _minimize_conic_model(run, model, unit, build_cone_program, is_conservative)
    return _minimize_with_smooth_rows(run, model, unit)


def minimize_interior_model(run: Run, model: NewtonModel) -> NewtonStep | None:
    """The minimizer of a constrained, smooth `model` without the bounds on weights and moves, if it is within them.

    That program is far smaller. It also lacks the error μ / weight that an interior-point method leaves in the
    certificate at each atom, which exceeds the tolerance at an outlier's atom of weight 1e-6.
    """
    program = model.iterate.program
    if program.rows is None or program.smooth_rows or not program.terms:
        return None
    scaled = scale_model(model, run.get_unit(model.iterate))
    solution = solve_cone_program(build_cone_program(model, scaled, has_bounds=False), run.options, run.driver.deadline)
    run.check_time_limit()
    max_error = RESTRICTED_MASTER.max_conic_error_fraction * run.options.tol
    if solution.status is not Status.OPTIMAL or solution.error > max_error:
        return None
    step = read_step(model, scaled, solution, has_bounds=False)
    lower, upper = model.move_bounds * step.weights[model.moving_atoms]
    return step if step.weights.all() and ((lower <= step.moves) & (step.moves <= upper)).all() else None


def _minimize_with_smooth_rows(run: Run, model: NewtonModel, unit: float) -> NewtonStep:
    """The step with linearized constraints where that is adequate, and otherwise with their quadratic models."""
    step = None
    if model.iterate.duals is not None:
        with suppress(SubproblemError):
            step = _minimize_conic_model(run, model, unit, build_cone_program)
            if is_linearization_adequate(model, step):
                return step
    try:
        return _minimize_conic_model(run, model, unit, build_quadratic_program)
    except SubproblemError:
        if step is None:
            raise
        return step


def _minimize_conic_model(
    run: Run,
    model: NewtonModel,
    unit: float,
    build_program: Callable[[NewtonModel, ScaledModel, bool], ConeProgram],
    skips_aggressive: bool = False,
) -> NewtonStep:
    """Try the aggressive scaling, then the conservative one, and then the same with the present residuals allowed."""
    program = model.iterate.program
    attempts = [(True, False)] if skips_aggressive else [(False, False), (True, False)]
    if 0 < model.iterate.violation < RESTRICTED_MASTER.nearly_feasible:
        attempts.append((True, True))

    def solve_scaled(is_conservative: bool, is_relaxed: bool, is_long_step: bool) -> tuple[ScaledModel, ConicSolution]:
        scaled = scale_model(model, unit, is_conservative, is_long_step)
        return scaled, solve_cone_program(build_program(model, scaled, is_relaxed), run.options, run.driver.deadline)

    solved: list[tuple[ScaledModel, ConicSolution]] = []
    is_long_step = False
    for is_conservative, is_relaxed in attempts:
        scaled, solution = solve_scaled(is_conservative, is_relaxed, is_long_step)
        if solution.status is Status.UNBOUNDED and not is_long_step:
            # The step may only be longer than the solver can distinguish from a ray, in units of the present integrals.
            is_long_step = True
            scaled, solution = solve_scaled(is_conservative, is_relaxed, is_long_step)
        run.check_time_limit()
        if solution.status is Status.OPTIMAL:
            solved.append((scaled, solution))
        run.record_conic_status(Status.OPTIMAL if solved else solution.status)
        if solved and (
            is_conservative or solution.error <= RESTRICTED_MASTER.max_conic_error_fraction * run.options.tol
        ):
            return read_step(model, *min(solved, key=lambda pair: pair[1].error * pair[0].unit))
    is_compact = not program.variable_count and not any(block.family.has_free_mass for block in program.blocks)
    raise SubproblemError(
        Status.SOLVER_ERROR if solution.status is Status.UNBOUNDED and is_compact else solution.status
    )


def compute_stabilized_duals(run: Run, model: NewtonModel, columns: Sequence[Atoms]) -> Duals | None:
    """The multipliers of `model` when each block also has the fixed `columns`, or None if that has no minimizer."""
    iterate = model.iterate.add_columns(columns)
    moves = [move and move.pad_atoms(len(atoms)) for move, atoms in zip(model.moves, iterate.atoms)]
    try:
        return minimize_model(run, NewtonModel(iterate, moves)).duals
    except SubproblemError:
        return None


def estimate_step_error(run: Run, iterate: Iterate, step: NewtonStep) -> float:
    """The error to expect in the value after `step` from `iterate`."""
    conic_error = RESTRICTED_MASTER.conic_error_fraction * run.options.tol * run.get_unit(iterate)
    return iterate.rounding_error + (conic_error if step.duals else 0.0)


def search_along_step(run: Run, model: NewtonModel, step: NewtonStep) -> tuple[Iterate, float] | None:
    """An iterate along `step` with a lower merit, and the predicted reduction of the full step; or None.

    The merit function is the value plus twice the residuals, weighted by the multipliers of `step`.
    """
    iterate = model.iterate
    program = iterate.program

    def compute_merit(trial: Iterate) -> float:
        return trial.value + 2 * trial.compute_penalty(step.duals) if step.duals else trial.value

    change = model.flatten_step(step)
    merit = compute_merit(iterate)
    derivative = float(model.gradient @ change)
    predicted_reduction = merit - iterate.value - derivative
    if not program.all_terms:
        return apply_step(model, step, checks_smoothness=True), predicted_reduction

    max_length = program.compute_max_step(iterate.v, model.compute_direction(step))
    error = estimate_step_error(run, iterate, step)
    is_sliding = bool(len(model.moving_atoms))
    lagrangian_reduction = step.duals.y @ iterate.residual - derivative if step.duals else 0.0
    max_lagrangian_violation = LINE_SEARCH.max_lagrangian_violation
    if step.duals and not (is_sliding or program.smooth_rows):
        # The rows are linear, so a residual is that of the spurious weights, whose removal also spoils `derivative`.
        lagrangian_reduction = float(np.sum((change[model.curved_indices] @ model.factor) ** 2))
        max_lagrangian_violation = RESTRICTED_MASTER.nearly_feasible

    def try_step(length: float) -> Iterate | None:
        trial = apply_step(model, step, length, checks_smoothness=length < max_length)
        if program.smooth_rows and step.duals:
            # The merit function does not see a constraint whose multiplier is zero.
            max_violation = max(SMOOTH_ROWS.max_trial_violation, np.abs(step.duals.scaling(iterate.residual)).max())
            if trial.violation > max_violation:
                return None
        model_fraction = length * (1 - length / 2)
        expected = model_fraction * max(predicted_reduction, 0)
        if step.duals and length == max_length and trial.violation < max_lagrangian_violation:
            # A good step leaves a small residual, which the next one removes and the merit overcharges.
            reduction = iterate.value - trial.value + step.duals.y @ (iterate.residual - trial.residual)
            required = LINE_SEARCH.correction_fraction * model_fraction * lagrangian_reduction
            if reduction >= required > 0:
                return trial
        is_correctable = is_sliding and length > LINE_SEARCH.min_corrected_length * max_length
        if (
            is_correctable
            and (program.rows is not None or expected > error)
            and merit - LINE_SEARCH.correction_fraction * expected + error < compute_merit(trial) < np.inf
        ):
            # Moves take the integrals off the model. New weights undo most of that, with no kernel evaluation.
            with suppress(SubproblemError):
                corrected = solve_restricted_master(run, trial.drop_inactive_atoms(), 1)
                if compute_merit(corrected) < compute_merit(trial):
                    trial = replace(corrected, duals=step.duals)
        return trial if compute_merit(trial) <= merit - LINE_SEARCH.armijo_fraction * expected + error else None

    accepted = backtrack(try_step, LINE_SEARCH.max_trials, max_length, LINE_SEARCH.contraction)
    if accepted is None:
        return None
    if (
        is_sliding
        and program.rows is None
        and max_length == 1
        and predicted_reduction > LINE_SEARCH.min_extrapolated_reduction * error
    ):
        accepted = _extrapolate_step(model, step, accepted, predicted_reduction / 2)
    return accepted, predicted_reduction


def _extrapolate_step(model: NewtonModel, step: NewtonStep, accepted: Iterate, expected_reduction: float) -> Iterate:
    """`accepted`, or a better iterate beyond `step` if that reduced the value by far more than `expected_reduction`.

    The model is too curved where the certificate is convex, and where two atoms converge to one point.
    """
    ratio = (model.iterate.value - accepted.value) / expected_reduction
    if not ratio > LINE_SEARCH.min_extrapolation_ratio:
        return accepted
    length = 1 / max(2 - ratio, 1 / LINE_SEARCH.max_extrapolation)  # the minimizer of a quadratic with that ratio
    weights = np.maximum(model.weights + length * (step.weights - model.weights), 0)
    trial = apply_step(model, replace(step, weights=weights, moves=length * step.moves, x=length * step.x))
    return trial if trial.value < accepted.value else accepted

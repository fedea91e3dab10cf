"""The heuristics that save Newton steps change no optimum."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import measurecvx as mc
from measurecvx.solver import initialization, restricted_master, sliding


def fit_normal_means():
    rng = np.random.default_rng(0)
    samples = rng.normal(rng.choice([-3, 0, 4], (4, 200)))
    return [mc.npmle(lambda mean, y=y: -0.5 * (y - mean) ** 2, mc.Interval(-7, 8), prove=False).loglik for y in samples]


def solve_counting_steps(solve, monkeypatch):
    """The result of `solve()`, and the number of Newton models that it minimized."""
    models = []
    minimize_model = restricted_master.minimize_model

    def record_model(run, model):
        models.append(model)
        return minimize_model(run, model)

    with monkeypatch.context() as context:
        context.setattr(restricted_master, "minimize_model", record_model)
        context.setattr(sliding, "minimize_model", record_model)
        return solve(), len(models)


def solve_game():
    points = np.linspace(0, 1, 60)
    payoffs = mc.Measure(mc.Interval(0, 1)).expect(lambda x: 1 / (1 + 200 * (x - points) ** 2))
    return mc.Problem(cp.Maximize(cp.min(payoffs))).solve(prove=False)


@pytest.mark.parametrize(
    ("solve", "module", "name", "disabling"),
    [
        (fit_normal_means, initialization, "INITIALIZATION", {"fine_mesh_size": 0}),
        (solve_game, sliding, "SLIDING", {"max_loss": np.inf}),
    ],
)
def test_heuristic_saves_steps(solve, module, name, disabling, monkeypatch):
    value, step_count = solve_counting_steps(solve, monkeypatch)
    monkeypatch.setattr(module, name, replace(getattr(module, name), **disabling))
    expected, plain_step_count = solve_counting_steps(solve, monkeypatch)
    assert value == pytest.approx(expected, rel=1e-7)
    assert step_count < 0.9 * plain_step_count


def test_steps_that_are_too_short_are_extended(monkeypatch):
    """With five times the certificate's curvature, each Newton step covers only part of the way."""
    linearize_columns = sliding.linearize_columns

    def linearize_stiffly(*arguments):
        iterate, (moves,) = linearize_columns(*arguments)
        return iterate, [replace(moves, curvature=5 * moves.curvature)]

    def solve_design():
        information = mc.Measure(mc.Interval(-1, 1)).expect(lambda x: np.outer(x ** np.arange(4), x ** np.arange(4)))
        return mc.Problem(cp.Maximize(cp.log_det(information))).solve(prove=False)

    monkeypatch.setattr(sliding, "linearize_columns", linearize_stiffly)
    value, step_count = solve_counting_steps(solve_design, monkeypatch)
    assert value == pytest.approx(np.log(16 / 3125), rel=1e-7)
    settings = replace(restricted_master.LINE_SEARCH, min_extrapolation_ratio=np.inf)
    monkeypatch.setattr(restricted_master, "LINE_SEARCH", settings)
    assert step_count < solve_counting_steps(solve_design, monkeypatch)[1]

"""The least-squares step of atoms that slide along ridges."""

from dataclasses import replace

import numpy as np
import pytest

import measurecvx as mc
from measurecvx.solver import least_squares, move_limits, restricted_master


@pytest.fixture(scope="module")
def sliding_models():
    """The Newton models, with their units, of a fit whose rows are ridges that no axis follows."""
    rng = np.random.default_rng(0)
    directions = 1 + 0.3 * rng.standard_normal((25, 3))
    y = np.vecdot(directions, rng.random((25, 3)))
    models = []

    def record_model(model, unit):
        models.extend([(model, unit)] if len(model.moving_atoms) > 25 else [])
        return least_squares.solve_least_squares_step(model, unit)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(restricted_master, "solve_least_squares_step", record_model)
        mc.npmle(
            lambda b: -2000 * (y - directions @ b) ** 2 - np.sum((b - 0.5) ** 2), mc.Box([(0, 1)] * 3), prove=False
        )
    assert models
    return models


def test_eliminating_the_moves_gives_the_dense_step(sliding_models, monkeypatch):
    model, unit = sliding_models[0]
    expected = least_squares.solve_least_squares_step(model, unit)
    monkeypatch.setattr(least_squares, "SETTINGS", replace(least_squares.SETTINGS, min_eliminated_count=0))
    assert isinstance(next(least_squares._generate_solvers(model, unit)), least_squares._RowSpaceSolver)
    step = least_squares.solve_least_squares_step(model, unit)
    np.testing.assert_allclose(step.weights, expected.weights, atol=1e-5)
    np.testing.assert_allclose(step.moves, expected.moves, atol=1e-5)


def test_limits_bring_atoms_back_into_their_trust_regions(sliding_models):
    model, unit = sliding_models[0]

    def count_atoms_outside(weights, moves):
        return len(set(model.moving_atoms[np.abs(moves) > weights[model.moving_atoms]]))

    unlimited = next(least_squares._generate_solvers(model, unit)).solve(model.penalty[2], np.nan * model.moving_atoms)
    step = least_squares.solve_least_squares_step(model, unit)
    # The number of solves is limited, and the last may lengthen another atom's move.
    assert count_atoms_outside(step.weights, step.moves) <= 1 < 4 <= count_atoms_outside(*unlimited)
    assert model.gradient @ model.flatten_step(step) < 0


def test_an_atom_that_a_long_move_would_remove_is_not_stuck(sliding_models, monkeypatch):
    def count_stuck_atoms():
        count = 0
        for model, unit in sliding_models:
            step = least_squares.solve_least_squares_step(model, unit)
            is_fixed = np.bincount(model.moving_atoms, np.abs(step.moves), len(model.weights)) == 0
            count += np.count_nonzero((is_fixed & (step.weights > 0.5 * model.weights))[np.unique(model.moving_atoms)])
        return count

    stuck_count = count_stuck_atoms()
    monkeypatch.setattr(move_limits, "SETTINGS", replace(move_limits.SETTINGS, fading_displacements=(np.inf, np.inf)))
    assert stuck_count < count_stuck_atoms()

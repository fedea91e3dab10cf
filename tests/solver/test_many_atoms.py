"""Sliding with many atoms, each of which matters to few rows."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls

import measurecvx as mc
from measurecvx.numerics.conjugate_gradients import SparseQuadraticProgram
from measurecvx.solver import least_squares, linearization, working_set

MEANS = np.random.default_rng(0).random((400, 2))


def compute_log_likelihoods(points):
    return -2500 * np.sum((MEANS - points[..., None, :]) ** 2, axis=-1)


def fit_means(monkeypatch):
    """The fit's log-likelihood, its gap on a fine grid, and the fraction of the atoms that moved in each step."""
    moving_fractions = []

    def record_working_set(*arguments):
        selected = working_set.select_working_set(*arguments)
        moving_fractions.append(selected.is_moving.mean())
        return selected

    monkeypatch.setattr(linearization, "select_working_set", record_working_set)
    monkeypatch.setattr(linearization, "SETTINGS", replace(linearization.SETTINGS, min_cached_operations=0))
    fit = mc.npmle(lambda b: -2500 * np.sum((MEANS - b) ** 2, axis=1), mc.Box([(0, 1)] * 2), prove=False)
    assert fit.status == "optimal"
    z = fit.prior.weights @ np.exp(compute_log_likelihoods(fit.prior.atoms))
    points = np.vstack([fit.prior.atoms, MEANS, np.random.default_rng(1).random((5000, 2))])
    return np.log(z).sum(), (np.exp(compute_log_likelihoods(points)) @ (1 / z)).max() - len(z), moving_fractions


def test_frozen_atoms_and_conjugate_gradients_reach_the_dense_optimum(monkeypatch):
    value, gap, moving_fractions = fit_means(monkeypatch)
    assert gap < 1e-5
    assert np.mean(moving_fractions) < 0.4
    monkeypatch.setattr(working_set, "SETTINGS", working_set.WorkingSetSettings(0.0, 0.0))
    monkeypatch.setattr(least_squares, "SETTINGS", replace(least_squares.SETTINGS, min_iterative_size=10**6))
    expected, _, moving_fractions = fit_means(monkeypatch)
    assert np.mean(moving_fractions) > 0.6
    assert value == pytest.approx(expected, abs=1e-6)


def test_conjugate_gradients_agree_with_lawson_and_hanson():
    """The least-squares reference has the equality and the fixed entry as heavy rows."""
    rng = np.random.default_rng(0)
    count = 120
    factor = np.eye(count) + np.tril(np.triu(rng.normal(size=(count, count)), 1), 5) / 4
    target = rng.normal(size=count)
    lower = -rng.random(count) * (rng.random(count) < 0.7)
    fixed = np.where(np.arange(count) == 7, 0.5, np.nan)
    lower[7] = -1
    equalities = np.ones((1, count))
    program = SparseQuadraticProgram(sp.csr_array(factor), -factor @ target, equalities, lower, np.arange(count) // 3)
    x = program.solve(sp.eye_array(count, format="coo") / 4, fixed, 1e-10)
    matrix = np.vstack([factor.T, np.eye(count) / 2, 1e6 * equalities, 1e6 * np.eye(count)[7]])
    right_side = np.r_[target, np.zeros(count + 1), 0.5e6]
    np.testing.assert_allclose(x, lower + nnls(matrix, right_side - matrix @ lower)[0], atol=1e-7)

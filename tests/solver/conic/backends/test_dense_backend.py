"""The dense interior-point method agrees with Clarabel, and leaves programs with no optimum to it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import block_diag

import measurecvx as mc
from measurecvx.solver.conic.backends import clarabel_backend, dense_backend, solve_cone_program
from measurecvx.solver.conic.backends.data import ConeProgram
from measurecvx.solver.conic.cones import Cones, build_unpacking_matrix
from measurecvx.solver.options import Options
from measurecvx.solver.status import Status


def build_program(equality_count, curvature_rank):
    """A feasible program in 120 variables, of which 100 lie in [0, 1], with one zero row among the equalities."""
    rng = np.random.default_rng(equality_count + curvature_rank)
    equalities = rng.normal(size=(equality_count, 120)) * (np.arange(equality_count) > 0)[:, None]
    inequalities = rng.normal(size=(150, 120))
    point = rng.uniform(size=120)
    A = np.vstack([equalities, inequalities, -np.eye(100, 120), np.eye(100, 120)])
    b = np.concatenate([equalities @ point, inequalities @ point + 0.5, np.zeros(100), np.ones(100)])
    factor = rng.normal(size=(120, curvature_rank))
    cones = [Cones(zero=equality_count, nonneg=150), Cones(nonneg=200)]
    return ConeProgram(sp.csc_array(np.triu(factor @ factor.T)), rng.normal(size=120), sp.csc_array(A), b, cones)


@pytest.mark.parametrize("curvature_rank", [0, 10])
@pytest.mark.parametrize("equality_count", [0, 30])
def test_solution_is_optimal(equality_count, curvature_rank):
    program = build_program(equality_count, curvature_rank)
    assert dense_backend.is_applicable(program)
    actual = dense_backend.solve_program(program, 1e-10, np.inf)
    expected = clarabel_backend.solve_program(program, Options(), np.inf)
    P = program.P + sp.triu(program.P, 1).T
    np.testing.assert_allclose(P @ actual.x + program.q + actual.y @ program.A, 0, atol=1e-8)
    np.testing.assert_allclose(program.A @ actual.x + actual.slack, program.b, atol=1e-8)
    assert min(actual.slack.min(), actual.y[equality_count:].min()) >= 0
    assert actual.slack @ actual.y < 1e-8
    actual_value, expected_value = (x @ (P @ x / 2 + program.q) for x in (actual.x, expected.x))
    assert actual_value == pytest.approx(expected_value, rel=1e-7)


def test_infeasible_and_unbounded_programs_get_their_status():
    program = build_program(0, 0)
    infeasible = replace(program, b=program.b - 2 * (np.arange(len(program.b)) == len(program.b) - 1))
    assert solve_cone_program(infeasible, Options(), np.inf).status is Status.INFEASIBLE
    unbounded = replace(program, A=sp.csc_array(program.A * (np.arange(120) < 119)))
    assert solve_cone_program(unbounded, Options(), np.inf).status is Status.UNBOUNDED


def test_game_with_nearly_equal_columns():
    points = np.linspace(0, 1, 120)
    compute_payoffs = lambda x: 1 / (1 + 200 * (x - points) ** 2)
    mu = mc.Measure(mc.Interval(0, 1))
    value = cp.Variable()
    problem = mc.Problem(cp.Maximize(value), [mu.expect(compute_payoffs) >= value])
    problem.solve()
    assert problem.status == "optimal"
    lower = (mu.weights @ compute_payoffs(mu.atoms[:, None])).min()
    upper = (compute_payoffs(np.linspace(0, 1, 20_001)[:, None]) @ problem.constraints[0].dual_value).max()
    assert lower == pytest.approx(problem.value, rel=1e-6)
    assert upper == pytest.approx(problem.value, rel=1e-6)


def test_spikes_with_many_more_equalities_than_atoms():
    """Well separated spikes are the measure of minimum total variation that has their Fourier coefficients."""
    rng = np.random.default_rng(0)
    frequencies = 2 * np.pi * np.arange(80)
    compute_features = lambda x: np.concatenate([np.cos(frequencies * x), np.sin(frequencies[1:] * x)])
    spikes = mc.Discrete((np.arange(10) + rng.uniform(0.2, 0.8, 10)) / 10, rng.normal(size=10))
    mu = mc.Measure(mc.Interval(0, 1), signed=True)
    constraint = mu.expect(compute_features) == spikes.expect(compute_features)
    problem = mc.Problem(cp.Minimize(mu.total_variation()), [constraint])
    problem.solve(warm_start=spikes, max_rounds=8)
    assert problem.status == "optimal"
    assert problem.value == pytest.approx(np.abs(spikes.weights).sum(), rel=1e-7)


def test_semidefinite_program_gives_the_least_eigenvalues():
    """Maximize s + t subject to M − s I ⪰ 0, N − t I ⪰ 0 and s ≤ 10."""
    rng = np.random.default_rng(0)
    matrices = [(root := rng.normal(size=(order, order))) + root.T for order in (4, 7)]
    pack_matrix = lambda matrix: build_unpacking_matrix(len(matrix)).T @ matrix.ravel()
    A = np.vstack([block_diag(*(pack_matrix(np.eye(len(M))) for M in matrices)).T, [1, 0]])
    b = np.concatenate([*map(pack_matrix, matrices), [10]])
    program = ConeProgram(sp.csc_array((2, 2)), -np.ones(2), sp.csc_array(A), b, [Cones(psd=(4, 7)), Cones(nonneg=1)])
    solution = dense_backend.solve_program(program, 1e-11, np.inf)
    np.testing.assert_allclose(solution.x, [np.linalg.eigvalsh(M)[0] for M in matrices], atol=1e-10)
    vectors = [np.linalg.eigh(M)[1][:, 0] for M in matrices]
    np.testing.assert_allclose(solution.y[:-1], np.hstack([pack_matrix(np.outer(v, v)) for v in vectors]), atol=1e-5)


def test_bounds_that_couple_pairs_of_variables():
    """Each move is bounded by its weight, so the normal equations are block-diagonal apart from the equalities."""
    rng = np.random.default_rng(0)
    equalities = np.vstack([rng.normal(size=(40, 200)), np.arange(200) < 100])
    bounds = np.block([[-np.eye(100), np.eye(100)], [-np.eye(100), -np.eye(100)]])
    b = np.concatenate([equalities[:, :100].mean(axis=1), np.zeros(200)])
    P = sp.diags_array(1.0 * (np.arange(200) >= 100), format="csc")
    A = sp.csc_array(np.vstack([equalities, bounds]))
    program = ConeProgram(P, rng.normal(size=200), A, b, [Cones(zero=41, nonneg=200)])
    expected = clarabel_backend.solve_program(program, Options(), np.inf)
    np.testing.assert_allclose(dense_backend.solve_program(program, 1e-11, np.inf).x, expected.x, atol=1e-6)


def test_degenerate_e_optimal_design():
    """The least eigenvalue for a quadratic on the ball in k dimensions is 1 / (k² + 2k + 2)."""
    first, second = np.triu_indices(4)
    compute_regressors = lambda x: np.concatenate([[1], x, x[first] * x[second]])
    mu = mc.Measure(mc.Ball(np.zeros(4), 1))
    information = mu.expect(lambda x: np.outer(compute_regressors(x), compute_regressors(x)))
    problem = mc.Problem(cp.Maximize(cp.lambda_min(information)))
    problem.solve(max_rounds=3, prove=False)
    assert problem.status == "optimal"
    assert problem.value == pytest.approx(1 / 26, rel=1e-7)

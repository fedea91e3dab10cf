"""Problems that strain the restricted problem: its scaling, its dependent rows and its size."""

import cvxpy as cp
import numpy as np
import pytest
from checks import build_likelihood_problem, check_optimal, check_support, make_normal_kernel, make_unit_measure
from scipy.optimize import nnls

import measurecvx as mc
from benchmarks.problems import BOLUS_BOX, build_bolus_kernel
from benchmarks.problems import build_likelihood_problem as maximize_with_constraints
from measurecvx.numerics.pivoting import solve_by_block_pivoting


def test_a_huge_constant_neither_hides_the_gap_nor_loosens_it():
    mu = mc.Measure(mc.Interval(0, 2))
    prob = mc.Problem(cp.Minimize(mu.expect(np.exp) + 1e12), [mu.mean() == 0.7])
    check_optimal(prob, 1e12 + np.exp(0.7), rel=1e-15)
    check_support(mu, {0.7: 1})
    assert prob.scale == pytest.approx(np.exp(0.7))


def test_a_heavy_tail_in_a_constraint_is_not_taken_for_its_size():
    mu = mc.Measure(mc.Interval(-50, 50))
    check_optimal(mc.Problem(cp.Maximize(mu.mean()), [mu.expect(np.exp) <= 2]), np.log(2))


def test_a_heavy_tail_in_the_objective_is_not_taken_for_its_size():
    """A positive third derivative puts one atom at the left end, and the moments then fix the other."""
    mu = mc.Measure(mc.Interval(0, 50))
    check_optimal(mc.Problem(cp.Minimize(mu.expect(np.exp)), [mu.mean() == 1, mu.moment(2) == 2]), (1 + np.exp(2)) / 2)
    check_support(mu, {0: 0.5, 2: 0.5})


def test_an_inequality_that_the_mass_already_decides():
    mu, ends = make_unit_measure(), np.linspace(0.05, 1, 20)
    check_optimal(mc.Problem(cp.Maximize(mu.mean()), [mu.prob(mc.Interval(0, t)) >= t for t in ends]), ends.mean())


def test_twenty_nearly_dependent_moments():
    mu = make_unit_measure()
    uniform = [mu.moment(k) == 1 / (k + 1) for k in range(20)]
    check_optimal(mc.Problem(cp.Maximize(mu.expect(np.exp)), uniform), np.e - 1)


def test_a_square_far_smaller_than_one():
    mu = make_unit_measure()
    check_optimal(mc.Problem(cp.Maximize(mu.mean()), [cp.square(1e-7 * mu.mean()) <= 0.09e-14]), 0.3)


def test_a_free_mass_that_the_objective_alone_would_remove():
    mu = make_unit_measure(signed=True)
    needed = [cp.exp(mu.expect(lambda x: 1 + x)) <= np.exp(-4), mu.total_variation() <= 5]
    check_optimal(mc.Problem(cp.Minimize(cp.square(mu.mass()) + 100 * mu.total_variation()), needed), 204)


def test_every_subject_gets_an_atom_when_the_data_are_precise():
    y = np.random.default_rng(0).permutation(np.linspace(0.1, 9.9, 150)) + 0.01 * np.sin(np.arange(150))
    prob, mu = build_likelihood_problem(make_normal_kernel(y, 1e-3), mc.Interval(0, 10))
    check_optimal(prob, make_normal_kernel(y, 1e-3)(y).sum() - 150 * np.log(150))
    np.testing.assert_allclose(mu.atoms, np.sort(y), atol=1e-7)


@pytest.mark.parametrize("bandwidth", [1, 200])
def test_block_pivoting_agrees_with_lawson_and_hanson(bandwidth):
    rng = np.random.default_rng(bandwidth)
    root = np.eye(200) + np.tril(np.triu(rng.normal(size=(200, 200)), 1), bandwidth) / (4 * bandwidth**0.5)
    target = rng.normal(size=200)
    step = solve_by_block_pivoting(root.T @ root, -root.T @ target, np.empty((0, 200)), np.zeros(200))
    np.testing.assert_allclose(step, nnls(root, target)[0], atol=1e-9)


def test_opposite_atoms_on_either_side_of_a_jump_do_not_cancel():
    """With no mass and a weight of one above the jump, the mean is least for a dipole across it."""
    mu = make_unit_measure(signed=True)
    step = mu.expect(lambda x: x > 0.3)
    prob = mc.Problem(cp.Minimize(mu.moment(1) + mu.total_variation()), [step == 1, mu.mass() == 0])
    check_optimal(prob, 2)
    assert mu.weights @ (mu.atoms > 0.3) == pytest.approx(1)


@pytest.mark.parametrize("fraction", [0.1, 0.3, 1 / 7])
def test_symmetry_rows_that_cancel_to_rounding_get_no_multiplier(fraction):
    """cvxpy equates M with its transpose. The prior design is E-optimal, so the added one is too, with λ = 1/5."""
    mu = mc.Measure(mc.Interval(-1, 1))
    information = mu.expect(lambda x: np.outer(x ** np.arange(3), x ** np.arange(3)))
    prior = np.array([[1, 0, 0.4], [0, 0.4, 0], [0.4, 0, 0.4]])
    prob = mc.Problem(cp.Maximize(cp.lambda_min(prior + fraction * information)))
    check_optimal(prob, (1 + fraction) / 5)
    assert prob.proved
    x = np.linspace(-1, 1, 9)
    np.testing.assert_allclose(mu.certificate(x), fraction * ((2 * x**2 - 1) ** 2 - 1) / 5, atol=1e-4)


def test_a_constrained_likelihood_resolves_an_outliers_atom_of_tiny_weight():
    log_kernel = build_bolus_kernel(1000)
    problem, mu = maximize_with_constraints(log_kernel, BOLUS_BOX, lambda mu: [mu.mean()[0] == 1.12])
    problem.solve(prove=False)
    assert problem.status == "optimal" and len(problem.history) <= 7
    assert 1e-7 < mu.weights.min() < 1e-5
    # The certificate of the Lagrangian, recomputed, is level at the atoms.
    likelihoods = np.exp([log_kernel(atom) for atom in mu.atoms])
    values = likelihoods @ (1 / (mu.weights @ likelihoods)) + problem.constraints[0].dual_value * (
        1.12 - mu.atoms[:, 0]
    )
    np.testing.assert_allclose(values, 1000, rtol=1e-7)


def test_a_new_atom_beside_an_old_one_is_not_merged_away_in_every_round():
    log_kernel = build_bolus_kernel(1500, 0.1999711, seed=99)
    mean = np.array([1.0291706, 1.1902652])
    min_moments = mean**2 + [0.2898748, 0.0427313]
    problem, mu = maximize_with_constraints(
        log_kernel, BOLUS_BOX, lambda mu: [mu.mean() == mean, mu.moment(2) >= min_moments]
    )
    problem.solve(prove=False, max_rounds=5)
    assert problem.status == "optimal"
    np.testing.assert_allclose(mu.weights @ mu.atoms, mean, rtol=1e-7)

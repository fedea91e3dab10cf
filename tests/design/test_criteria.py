"""Optimal designs whose answers are known in closed form or from the literature."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, ndtr

import measurecvx as mc

THETA = np.array([4.298, 0.05884, 21.8])  # Atkinson, Chaloner, Herzberg and Juritz, Biometrics 49 (1993)


def predict_concentration(t, theta):
    a, b, c = theta
    return c * (np.exp(-b * t) - np.exp(-a * t))


def make_polynomial_design(degree, lower=-1, upper=1):
    mu = mc.Measure(mc.Interval(lower, upper))
    return mu, mu.expect(mc.information(lambda x, t: t @ x ** np.arange(degree + 1), np.zeros(degree + 1)))


def solve_optimally(objective, constraints=(), **options):
    prob = mc.Problem(objective, constraints)
    prob.solve(**options)
    assert prob.status == "optimal"
    return prob


def assert_design(mu, atoms, weights, atol=2e-3):
    assert len(mu.atoms) == len(atoms)
    width = mu.domain.upper - mu.domain.lower
    np.testing.assert_allclose(mu.atoms / width, np.array(atoms) / width, atol=atol)
    np.testing.assert_allclose(mu.weights, weights, atol=atol)


def compute_d_optimal_points(degree):
    return np.r_[-1, legendre.Legendre.basis(degree).deriv().roots().real, 1]


@pytest.mark.parametrize(
    ("degree", "lower", "upper"),
    [(2, -1, 1), (5, -1, 1), (12, -1, 1), (3, 0, 1e4), (3, 0, 1e-4), (6, 0, 100)],
)
def test_d_optimal_polynomials_in_any_units(degree, lower, upper):
    mu, M = make_polynomial_design(degree, lower, upper)
    solve_optimally(cp.Maximize(cp.log_det(M)))
    assert_design(
        mu, lower + (upper - lower) * (compute_d_optimal_points(degree) + 1) / 2, np.full(degree + 1, 1 / (degree + 1))
    )


def test_a_optimal_quadratic():
    mu, M = make_polynomial_design(2)
    assert solve_optimally(cp.Minimize(cp.tr_inv(M))).value == pytest.approx(8)
    assert_design(mu, [-1, 0, 1], [0.25, 0.5, 0.25])


@pytest.mark.parametrize("degree", [2, 3, 4, 6])
def test_e_optimal_polynomials_sit_on_chebyshev_points(degree):
    mu, M = make_polynomial_design(degree)
    coefficients = np.polynomial.chebyshev.cheb2poly(np.eye(degree + 1)[-1])
    assert solve_optimally(cp.Maximize(cp.lambda_min(M))).value == pytest.approx(
        1 / (coefficients @ coefficients), rel=1e-6
    )
    np.testing.assert_allclose(mu.atoms, -np.cos(np.pi * np.arange(degree + 1) / degree), atol=2e-3)


@pytest.mark.parametrize("unit", [1, 1e3, 1e-3])
def test_c_optimal_extrapolation(unit):
    mu, M = make_polynomial_design(3, -unit, unit)
    variance = solve_optimally(cp.Minimize(cp.matrix_frac((2.0 * unit) ** np.arange(4), M))).value
    assert variance == pytest.approx(26**2, rel=1e-6)  # the Chebyshev polynomial at 2, squared
    np.testing.assert_allclose(mu.atoms / unit, [-1, -0.5, 0.5, 1], atol=2e-3)


@pytest.mark.parametrize("degree", [2, 4])
def test_c_optimal_interpolation_is_one_point(degree):
    mu, M = make_polynomial_design(degree)
    assert solve_optimally(cp.Minimize(cp.matrix_frac(0.3 ** np.arange(degree + 1), M))).value == pytest.approx(
        1, rel=1e-6
    )
    assert_design(mu, [0.3], [1])


def test_c_optimal_slope_of_a_quadratic_is_singular():
    mu, M = make_polynomial_design(2)
    assert solve_optimally(cp.Minimize(cp.matrix_frac(np.array([0, 1, 0]), M))).value == pytest.approx(1, rel=1e-6)
    assert_design(mu, [-1, 1], [0.5, 0.5])


def test_c_optimal_time_of_the_peak_is_singular():
    a, b, _ = THETA
    peak_time = np.log(a / b) / (a - b)
    mu = mc.Measure(mc.Interval(0, 30))
    c = np.array([1 / a - peak_time, peak_time - 1 / b, 0]) / (a - b)
    value = solve_optimally(
        cp.Minimize(cp.matrix_frac(c, mu.expect(mc.information(predict_concentration, THETA))))
    ).value
    assert value == pytest.approx(0.02815, rel=1e-3)
    assert_design(mu, [0.1793, 3.5671], [0.6062, 0.3938])


def test_i_optimal_quadratic():
    mu, M = make_polynomial_design(2)
    root = np.linalg.cholesky([[1, 0, 1 / 3], [0, 1 / 3, 0], [1 / 3, 0, 1 / 5]])
    assert solve_optimally(cp.Minimize(cp.matrix_frac(root, M))).value == pytest.approx(32 / 15, rel=1e-6)
    assert_design(mu, [-1, 0, 1], [0.25, 0.5, 0.25])


@pytest.mark.parametrize("unit", [1, 1e3])
def test_ds_optimal_for_the_top_two_terms_of_a_cubic(unit):
    mu, M = make_polynomial_design(3, -unit, unit)
    K, S = np.eye(4)[:, 2:], cp.Variable((2, 2), symmetric=True)
    value = solve_optimally(cp.Maximize(cp.log_det(S)), [M >> K @ S @ K.T]).value
    assert value == pytest.approx(np.log(unit**10 / 108), abs=1e-6)
    assert_design(mu, unit * np.array([-1, -(6**-0.5), 6**-0.5, 1]), [0.2, 0.3, 0.3, 0.2])


def test_ds_optimal_can_be_singular():
    mu, M = make_polynomial_design(2)
    K, S = np.eye(3)[:, 1:2], cp.Variable((1, 1), symmetric=True)
    assert solve_optimally(cp.Maximize(cp.log_det(S)), [M >> K @ S @ K.T]).value == pytest.approx(0, abs=1e-6)
    assert_design(mu, [-1, 1], [0.5, 0.5])


def make_logistic_information(a, b):
    return mc.information(lambda x, t: t[0] + t[1] * x, [a, b], lambda x: expit(a + b * x) * expit(-a - b * x))


def test_logistic_regression():
    mu = mc.Measure(mc.Interval(-50, 50))
    solve_optimally(cp.Maximize(cp.log_det(mu.expect(make_logistic_information(1, 2)))))
    logit = brentq(lambda u: u * np.tanh(u / 2) - 1, 1, 2)
    assert_design(mu, [(-logit - 1) / 2, (logit - 1) / 2], [0.5, 0.5], atol=1e-4)


def test_pseudo_bayesian_design_meets_the_equivalence_theorem():
    prior = list(itertools.product([-6, -3, 0, 3, 6], [0.7, 1, 1.5]))
    mu = mc.Measure(mc.Interval(-12, 12))
    Ms = [mu.expect(make_logistic_information(a, b)) for a, b in prior]
    solve_optimally(cp.Maximize(sum(map(cp.log_det, Ms)) / len(prior)))
    x = np.linspace(-12, 12, 5001)
    f, variance = np.c_[np.ones(len(x)), x], 0
    for (a, b), M in zip(prior, Ms):
        variance += expit(a + b * x) * expit(-a - b * x) * np.sum(f @ np.linalg.inv(M.value) * f, axis=1)
    assert variance.max() / len(prior) == pytest.approx(2, abs=1e-5)


def compute_symmetric_information(w):
    """The information of the design with weight w/2 at each end and the rest at zero."""
    return np.array([[1, 0, w], [0, w, 0], [w, 0, w]])


def test_a_sum_of_criteria():
    _, M = make_polynomial_design(2)
    c = np.array([0, 0, 1.0])
    value = solve_optimally(
        cp.Minimize(cp.tr_inv(M) + cp.matrix_frac(c, M) - 3 * cp.log_det(M) - 5 * cp.lambda_min(M))
    ).value

    def criterion(w):
        sizes = np.linalg.eigvalsh(compute_symmetric_information(w))
        return np.sum(1 / sizes) + 1 / (w - w * w) - 3 * np.log(sizes).sum() - 5 * sizes[0]

    assert value == pytest.approx(minimize_scalar(criterion, bounds=(0.1, 0.9), options={"xatol": 1e-9}).fun, rel=1e-6)


@pytest.mark.parametrize("unit", [1, 1e3])
def test_a_floor_on_d_efficiency(unit):
    mu, M = make_polynomial_design(2, -unit, unit)
    floor = np.log(4 / 27 * unit**6) + 3 * np.log(0.98)
    solve_optimally(cp.Minimize(cp.matrix_frac(np.array([0, 0, 1.0]), M)), [cp.log_det(M) >= floor])
    w = brentq(lambda w: w * w * (1 - w) - 4 / 27 * 0.98**3, 0.5, 2 / 3)
    assert_design(mu, [-unit, 0, unit], [w / 2, 1 - w, w / 2])


@pytest.mark.parametrize("criterion", ["A", "E", "c"])
def test_other_criteria_as_constraints(criterion):
    mu, M = make_polynomial_design(2)
    reference = compute_symmetric_information(0.6)
    constraint = {
        "A": lambda: cp.tr_inv(M) <= np.trace(np.linalg.inv(reference)),
        "E": lambda: cp.lambda_min(M) >= np.linalg.eigvalsh(reference)[0],
        "c": lambda: cp.matrix_frac(np.array([0, 0, 1.0]), M) <= 1 / 0.24,
    }[criterion]()
    solve_optimally(cp.Maximize(cp.log_det(M)), [constraint])
    assert_design(mu, [-1, 0, 1], [0.3, 0.4, 0.3])


def test_a_cost():
    mu, M = make_polynomial_design(1, 0, 1)
    assert solve_optimally(cp.Maximize(cp.log_det(M)), [mu.mean() <= 0.2]).value == pytest.approx(np.log(0.16))
    assert_design(mu, [0, 1], [0.8, 0.2])


@pytest.mark.parametrize("criterion", ["A", "E", "I"])
def test_badly_scaled_compartment_model_meets_the_equivalence_theorem(criterion):
    a, b, c = theta = THETA * [1 / 3600, 1 / 3600, 1]  # rates by the second
    mu = mc.Measure(mc.Interval(0, 30 * 3600))
    M = mu.expect(mc.information(predict_concentration, theta))
    t = np.r_[0, np.geomspace(1, 30 * 3600, 20000)]
    f = np.c_[c * t * np.exp(-a * t), -c * t * np.exp(-b * t), np.exp(-b * t) - np.exp(-a * t)]
    root = np.linalg.cholesky(f.T @ f / len(t))
    value = solve_optimally(
        cp.Minimize({"A": cp.tr_inv(M), "E": -cp.lambda_min(M), "I": cp.matrix_frac(root, M)}[criterion])
    ).value
    inverse = np.linalg.inv(M.value)
    directions = {"A": inverse, "E": np.linalg.eigh(inverse)[1][:, -1:], "I": inverse @ root}[criterion]
    assert ((f @ directions) ** 2).sum(axis=1).max() == pytest.approx(abs(value), rel=2e-3)


def test_emax_model_with_a_placebo_group():
    mu = mc.Measure(mc.Interval(0, 150))
    solve_optimally(
        cp.Maximize(cp.log_det(mu.expect(mc.information(lambda d, t: t[0] + t[1] * d / (t[2] + d), [0, 0.467, 25]))))
    )
    assert_design(mu, [0, 150 * 25 / 200, 150], [1 / 3] * 3)


def test_a_model_with_a_change_point():
    mu = mc.Measure(mc.Interval(0, 1))
    hinge = lambda x, t: t[0] + t[1] * np.maximum(x - t[2], 0)
    assert solve_optimally(
        cp.Maximize(cp.log_det(mu.expect(mc.information(hinge, [0, 2, 0.3]))))
    ).value == pytest.approx(np.log(1.4**2 / 27), abs=1e-6)


def test_a_model_that_solves_a_differential_equation():
    model = lambda x, t: solve_ivp(lambda _, c: -t[1] * c, (0, x), [t[0]], "DOP853", rtol=1e-7, atol=1e-12).y[0, -1]
    mu = mc.Measure(mc.Interval(0, 4))
    solve_optimally(cp.Maximize(cp.log_det(mu.expect(mc.information(model, [3, 0.5])))), scan=40)
    assert_design(mu, [0, 2], [0.5, 0.5])


def test_a_proved_design():
    mu = mc.Measure(mc.Interval(0, 30))
    prob = mc.Problem(cp.Maximize(cp.log_det(mu.expect(mc.information(predict_concentration, THETA)))))
    prob.solve(prove=True)
    assert prob.proved and prob.status == "optimal"
    assert_design(mu, [0.2288, 1.3886, 18.417], [1 / 3] * 3)


UNIDENTIFIABLE = {
    "D": lambda M: (cp.Maximize(cp.log_det(M)), []),
    "A": lambda M: (cp.Minimize(cp.tr_inv(M)), []),
    "E": lambda M: (cp.Maximize(cp.lambda_min(M)), []),
    "c": lambda M: (cp.Minimize(cp.matrix_frac(np.array([1.0, 0, 0]), M)), []),
    "I": lambda M: (cp.Minimize(cp.matrix_frac(np.eye(3), M)), []),
    "floor": lambda M: (cp.Maximize(cp.trace(M)), [cp.log_det(M) >= -10]),
}


def make_redundant_design():
    mu = mc.Measure(mc.Interval(0, 10))
    return mu, mu.expect(mc.information(lambda x, t: t[0] * t[1] * np.exp(-t[2] * x), [2, 4, 0.5]))


@pytest.mark.parametrize("criterion", UNIDENTIFIABLE)
def test_an_unidentifiable_model_names_the_combination(criterion):
    with pytest.raises(ValueError, match=r"0.5·θ\[0\] -1·θ\[1\]"):
        mc.Problem(*UNIDENTIFIABLE[criterion](make_redundant_design()[1])).solve()


def test_what_an_unidentifiable_model_can_estimate_has_a_design():
    mu, M = make_redundant_design()
    assert solve_optimally(cp.Minimize(cp.matrix_frac(np.array([4.0, 2, 0]), M))).value == pytest.approx(1, rel=1e-6)
    assert_design(mu, [0], [1])


@pytest.mark.parametrize("steepness", [4, 12])
@pytest.mark.parametrize("budget", [1e-3, 1e-5])
def test_an_a_optimal_design_whose_budget_keeps_it_where_the_regressors_vanish(steepness, budget):
    compute_regressors = lambda x: np.array([x**0, ndtr(steepness * (x - 0.9)), ndtr(steepness * (x - 0.5))])
    mu = mc.Measure(mc.Interval(-1, 1))
    information = mu.expect(lambda x: np.outer(compute_regressors(x), compute_regressors(x)))
    limit = mu.second_moment(about=-0.9) <= budget
    problem = mc.Problem(cp.Minimize(cp.tr_inv(information)), [limit])
    problem.solve()
    assert problem.status == "optimal" and problem.scale == pytest.approx(problem.value)
    # By the equivalence theorem, the Lagrangian's directional derivatives bound the loss.
    inverse = np.linalg.inv(compute_regressors(mu.atoms) * mu.weights @ compute_regressors(mu.atoms).T)
    grid = np.linspace(-1, 1, 200_001)
    gains = np.sum((inverse @ compute_regressors(grid)) ** 2, axis=0) - limit.dual_value * ((grid + 0.9) ** 2 - budget)
    assert gains.max() <= (1 + 1e-6) * np.trace(inverse)

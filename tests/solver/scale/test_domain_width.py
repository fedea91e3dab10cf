"""Widening a domain beyond the optimal support changes neither the answer nor the status."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval
from scipy import special, stats

import measurecvx as mc

NORMAL_MOMENTS = np.array([0, 1, 0, 3, 0, 15])


def assert_optimal(problem, expected, rel=2e-6, abs=1e-12):
    assert problem.solve() == pytest.approx(expected, rel=rel, abs=abs)
    assert problem.status == "optimal"
    assert problem.bound == pytest.approx(expected, rel=rel, abs=abs)


def compute_christoffel_bound(threshold, degree):
    """The largest P(X >= threshold) under 2·degree normal moments, for a threshold beyond the Gauss nodes."""
    return 1 / sum(hermeval(threshold, np.eye(k + 1)[k]) ** 2 / special.factorial(k) for k in range(degree + 1))


def build_measure_problem(domain, centre, unit, threshold):
    mu = mc.Measure(domain)
    moments = mu.expect(lambda x: (x - centre) ** np.arange(1, 7))
    tail = mu.prob(mc.Interval(centre + unit * threshold, np.inf))
    problem = mc.Problem(cp.Maximize(tail), [moments == NORMAL_MOMENTS * unit ** np.arange(1, 7)])
    return problem, compute_christoffel_bound(threshold, 3)


def build_free_mass_problem(domain, centre, unit, threshold):
    mu = mc.Measure(domain, mass=None)
    budget = mu.expect(lambda x: unit**4 + (x - centre) ** 4) <= threshold * unit**4
    return mc.Problem(cp.Maximize(mu.expect(lambda x: x - centre)), [budget]), threshold * unit * 3**0.75 / 4


def build_density_problem(domain, centre, unit, threshold):
    density = mc.Density(domain)
    constraints = [density.mean() == centre, density.second_moment(about=centre) <= unit**2 / threshold]
    return mc.Problem(cp.Maximize(density.entropy()), constraints), stats.norm(0, unit / threshold**0.5).entropy()


def build_supremum_problem(domain, centre, unit, threshold):
    """The dual of Scarf's bound on E max(X − strike, 0)."""
    strike = unit * threshold
    w = cp.Variable(3)
    excess = mc.sup(
        domain, lambda x: [max(x - centre - strike, 0), 1, x - centre, (x - centre) ** 2], cp.hstack([1, -w])
    )
    return mc.Problem(cp.Minimize(w @ [1, 0, unit**2]), [excess <= 0]), (np.hypot(unit, strike) - strike) / 2


def build_worst_case_problem(domain, centre, unit, threshold):
    """Scarf's newsvendor, with the order measured from the mean demand."""
    mu = mc.Measure(domain)
    order = cp.Variable()
    ambiguity = [mu.mean() == centre, mu.second_moment(about=centre) == unit**2]
    shortage = mc.worst_case(mu, lambda demand: cp.pos(demand - centre - order), ambiguity)
    return mc.Problem(cp.Minimize(order + threshold * shortage)), unit * np.sqrt(threshold - 1)


BUILDERS = [
    build_measure_problem,
    build_free_mass_problem,
    build_density_problem,
    build_supremum_problem,
    build_worst_case_problem,
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("build", BUILDERS)
def test_width_does_not_change_the_answer(build, seed):
    rng = np.random.default_rng([seed, BUILDERS.index(build)])
    unit = 10 ** rng.uniform(-3, 3)
    centre = unit * rng.normal() * 10 ** rng.uniform(0, 3)
    threshold = rng.uniform(2, 3)
    for width in (10, 10 ** rng.uniform(2, 6), 1e12, np.inf):
        domain = mc.Interval(centre - unit * width, centre + unit * width * rng.uniform(1, 2))
        assert_optimal(*build(domain, centre, unit, threshold))


@pytest.mark.parametrize("half_width", [1e6, np.inf])
def test_minimum_kurtosis_is_pearsons_bound(half_width):
    mu = mc.Measure(mc.Interval(-half_width, half_width))
    problem = mc.Problem(cp.Minimize(mu.moment(4)), [mu.mean() == 0, mu.moment(2) == 1, mu.moment(3) == 1])
    assert_optimal(problem, 2)
    assert problem.scale == pytest.approx(2)
    assert problem.proved


@pytest.mark.parametrize("half_width", [300, np.inf])
def test_exact_moment_fit_has_the_scale_of_its_constants(half_width):
    mu = mc.Measure(mc.Interval(-half_width, half_width))
    problem = mc.Problem(cp.Minimize(cp.sum_squares(mu.expect(lambda x: x ** np.arange(1, 7)) - NORMAL_MOMENTS)))
    assert_optimal(problem, 0, abs=1e-8)
    assert problem.scale < NORMAL_MOMENTS @ NORMAL_MOMENTS


@pytest.mark.parametrize("upper", [1e4, 1e10, np.inf])
def test_call_price_bound_on_a_half_line(upper):
    mu = mc.Measure(mc.Interval(0, upper))
    constraints = [mu.mean() == 100, mu.second_moment(about=100) == 400]
    problem = mc.Problem(cp.Maximize(mu.expect(lambda price: max(price - 110, 0))), constraints)
    assert_optimal(problem, (np.hypot(20, 10) - 10) / 2)
    assert mu.atoms == pytest.approx(110 + np.hypot(20, 10) * np.array([-1, 1]), abs=1e-2)


def test_raw_moments_far_from_the_origin():
    mu = mc.Measure(mc.Interval(-np.inf, np.inf))
    constraints = [mu.moment(k) == stats.norm(100).moment(k) for k in range(1, 5)]
    assert_optimal(mc.Problem(cp.Maximize(mu.prob(mc.Interval(102, np.inf))), constraints), 2 / 19)


@pytest.mark.parametrize("half_width", [1e12, np.inf])
def test_inactive_fourth_moment_leaves_cantellis_bound(half_width):
    mu = mc.Measure(mc.Interval(-half_width, half_width))
    constraints = [mu.mean() == 0, mu.moment(2) == 1, mu.moment(4) <= 10]
    problem = mc.Problem(cp.Maximize(mu.prob(mc.Interval(2, np.inf))), constraints)
    assert_optimal(problem, 1 / 5)
    assert_optimal(problem.dual(), 1 / 5)


def test_scale_comes_from_the_answer_without_constants():
    mu = mc.Measure(mc.Interval(-1e12, 1e12))
    limit = cp.Variable()
    assert_optimal(mc.Problem(cp.Maximize(mu.mean() - limit), [mu.moment(2) <= limit]), 1 / 4)


def test_optimum_may_be_at_the_ends_of_a_wide_interval():
    mu = mc.Measure(mc.Interval(-1e12, 1e12))
    assert_optimal(mc.Problem(cp.Maximize(mu.moment(2)), [mu.mean() == 0]), 1e24)


def test_parameter_moves_the_core():
    mu = mc.Measure(mc.Interval(-np.inf, np.inf))
    variance = cp.Parameter(nonneg=True)
    problem = mc.Problem(cp.Maximize(mu.mean()), [mu.moment(2) <= variance])
    for variance.value in (1.0, 1e16, 1e-10):
        assert_optimal(problem, np.sqrt(variance.value))


def test_off_centre_orthant_in_the_plane():
    centre = np.array([1e6, -50])
    mu = mc.Measure(mc.Box([(-np.inf, np.inf)] * 2))
    orthant = mu.prob(mc.Box([(low, np.inf) for low in centre + 2]))
    problem = mc.Problem(cp.Maximize(orthant), [mu.mean() == centre, mu.second_moment(about=centre) == np.eye(2)])
    assert_optimal(problem, 1 / 9)  # Marshall and Olkin's 1 / (1 + d²)


@pytest.mark.parametrize("half_width", [1e12, np.inf])
def test_chebyshev_bound_in_three_dimensions(half_width):
    mu = mc.Measure(mc.Box([(-half_width, half_width)] * 3))
    inside = mu.prob(mc.Box([(-3, 3)] * 3))
    assert_optimal(mc.Problem(cp.Minimize(inside), [mu.mean() == 0, mu.second_moment() == np.eye(3)]), 2 / 3)


def test_wide_ball():
    mu = mc.Measure(mc.Ball([0, 0], 1e9))
    constraints = [mu.mean() == 0, mu.moment(2) == 1, mu.moment(3) == 1]
    assert_optimal(mc.Problem(cp.Minimize(cp.sum(mu.moment(4))), constraints), 4)


def test_product_with_an_unbounded_factor():
    mu = mc.Measure(mc.Finite([1, 2]) * mc.Interval(-np.inf, np.inf))
    assert_optimal(mc.Problem(cp.Maximize(mu.expect(np.prod)), [mu.expect(lambda x: x[1] ** 2) <= 1]), 2)


@pytest.mark.parametrize("centre", [0, 1e6])
def test_likelihood_on_the_real_line(centre):
    data = centre + np.random.default_rng(0).normal(np.repeat([-2, 2], 30))
    log_kernel = lambda mean: -0.5 * (data - mean) ** 2
    expected = mc.npmle(log_kernel, mc.Interval(data.min(), data.max()))
    fit = mc.npmle(log_kernel, mc.Interval(-np.inf, np.inf))
    assert fit.problem.value == pytest.approx(expected.problem.value, abs=1e-5)
    assert fit.prior.atoms == pytest.approx(expected.prior.atoms, abs=1e-3)


@pytest.mark.parametrize("radius", [1e3, 1e12])
def test_the_nearest_point_of_a_wide_polytope_lies_on_its_slanted_face(radius):
    mu = mc.Measure(mc.Polytope([[-1, 0.3], [0.2, -1], [1, 1.7]], [0.1, 0.1, radius]))
    problem = mc.Problem(cp.Minimize(mu.expect(lambda x: (x[0] + 2) ** 2 + (x[1] - 1) ** 2)))
    assert problem.solve() == pytest.approx((2 + 0.3 - 0.1) ** 2 / (1 + 0.3**2), rel=1e-7)
    assert problem.status == "optimal" and problem.proved


def test_a_likelihood_on_a_wide_polytope_has_the_optimum_of_a_small_box():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(30, 2)) + rng.choice([3, 8], (30, 1))
    domains = mc.Box([(0, 12)] * 2), mc.Polytope([[-1, 0], [0, -1], [1, 2]], [0, 0, 1e9])
    expected, fit = (mc.npmle(lambda x: -0.5 * ((y - x) ** 2).sum(axis=1), domain) for domain in domains)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-5)


@pytest.mark.parametrize("radius", [1e2, 1e6, 1e12])
def test_cantellis_bound_on_a_wide_polytope(radius):
    mu = mc.Measure(mc.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.full(4, radius)))
    problem = mc.Problem(cp.Maximize(mu.expect(lambda x: x[0] >= 2)), [mu.mean() == 0, mu.moment(2) <= 1])
    for _ in range(2):
        assert problem.solve() == pytest.approx(0.2, rel=1e-6)
        assert problem.status == "optimal"

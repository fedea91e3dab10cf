"""Pricing uses the exact kinks and jumps of a recorded kernel. No test here relies on a proof."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, special

import measurecvx as mc
from benchmarks.evidence.families import FAMILIES
from measurecvx.solver.pricing.settings import disable_heuristics


def assert_search_finds(problem, expected, **tolerances):
    assert problem.solve(prove=False) == pytest.approx(expected, **tolerances)
    assert problem.status == "optimal"


@pytest.mark.parametrize("seed", range(3))
def test_grenanders_estimator_is_the_isotonic_regression(seed):
    data = np.sort(np.random.default_rng(seed).exponential(size=300))
    widths = np.diff(data, prepend=0)
    density = optimize.isotonic_regression(1 / (len(data) * widths), weights=widths, increasing=False).x
    likelihood = mc.Measure(mc.Interval(data[0] / 2, 20)).expect(lambda scale: (data <= scale) / scale)
    assert_search_finds(mc.Problem(cp.Maximize(cp.sum(cp.log(likelihood)))), np.log(density).sum(), abs=1e-4)


def test_closed_intervals_that_touch_share_an_atom():
    left, right = np.array([[7, 3, 11], [11, 4, 12]])
    fit = mc.npmle(lambda t: np.where((left <= t) & (t <= right), 0, -np.inf), mc.Interval(0, 1000), prove=False)
    assert fit.loglik == pytest.approx(np.log(4 / 27))
    assert fit.prior.atoms[-1] == 11


@pytest.mark.parametrize("domain", [mc.Interval(0, 11), mc.Finite([0, 1]) * mc.Interval(0, 11)], ids=repr)
def test_exact_event_times_give_the_kaplan_meier_likelihood(domain):
    rng = np.random.default_rng(3)
    times = np.sort(rng.uniform(0, 10, 25))
    is_event = rng.random(25) < 0.7
    at_risk = np.arange(25, 0, -1)[is_event]
    expected = np.sum(special.xlogy(at_risk - 1, 1 - 1 / at_risk) - np.log(at_risk))

    def kernel(point):
        t = point if domain.scalar else point[1]
        return np.where(is_event, t == times, t > times)

    assert_search_finds(mc.Problem(cp.Maximize(cp.sum(cp.log(mc.Measure(domain).expect(kernel))))), expected, abs=1e-5)


def test_exact_observations_in_the_plane_each_get_an_atom():
    points = np.random.default_rng(0).random((12, 2))
    fit = mc.npmle(lambda x: np.where((x == points).all(axis=1), 0, -np.inf), mc.Box([(0, 1)] * 2), prove=False)
    assert fit.loglik == pytest.approx(12 * np.log(1 / 12))


def test_a_comparison_that_joins_its_pieces_continuously_does_not_split_atoms():
    y = np.array([-0.4, -0.1, 0.2, 0.3])
    fit = mc.npmle(lambda b: -np.where(abs(y - b) < 0.35, (y - b) ** 2, 0.7 * abs(y - b) - 0.1225), mc.Interval(-3, 3))
    # Only the first residual is in the linear part, so the estimating equation is −0.35 + (0.4 − 3b) = 0.
    assert fit.prior.atoms == pytest.approx([0.05 / 3], abs=1e-6)


@pytest.mark.parametrize(
    ("is_inside", "squared_distance"),
    [
        (lambda x: np.linalg.norm(x - 1.1) <= 0.2, (1.1 * 6**0.5 - 0.2) ** 2),
        (lambda x: np.max(np.abs(x - 1.1)) <= 0.2, 6 * 0.9**2),
        (lambda x: np.all((x >= 0.9) & (x <= 1.3)), 6 * 0.9**2),
        (lambda x: np.sum(np.abs(x - 1.1)) <= 0.6, 6.0),
    ],
    ids=["ball", "cube", "conjunction", "cross-polytope"],
)
def test_a_narrow_event_in_six_dimensions_attains_markovs_inequality(is_inside, squared_distance):
    mu = mc.Measure(mc.Box([(-10, 10)] * 6))
    problem = mc.Problem(cp.Minimize(cp.sum(mu.moment(2))), [mu.expect(is_inside) >= 0.5])
    assert_search_finds(problem, squared_distance / 2, rel=1e-6)


def test_atoms_slide_along_a_slanted_jump_to_the_marshall_olkin_bound():
    mu = mc.Measure(mc.Box([(-10, 10)] * 4))
    moments = [mu.mean() == 0, mu.second_moment(about=np.zeros(4)) == np.eye(4)]
    problem = mc.Problem(cp.Maximize(mu.expect(lambda x: x.sum() >= 4)), moments)
    assert problem.solve(prove=False, max_rounds=20) == pytest.approx(1 / (1 + 2**2), rel=1e-6)
    assert problem.status == "optimal"


@pytest.mark.parametrize("domain", [mc.Box([(-1, 1)] * 3), mc.Ball(np.zeros(3), 1)], ids=repr)
def test_a_maximum_on_a_curved_kink_is_found_to_rounding(domain):
    gradient = np.array([0.3, -1.1, 0.7])
    mu = mc.Measure(domain)
    problem = mc.Problem(cp.Maximize(mu.expect(lambda x: x @ gradient - 100 * abs(np.linalg.norm(x) - 0.3))))
    assert_search_finds(problem, 0.3 * np.linalg.norm(gradient), rel=1e-7)
    assert np.linalg.norm(mu.atoms[0]) == pytest.approx(0.3, abs=1e-13)


@pytest.mark.parametrize(
    ("seed", "disabled"),
    [
        (4, ()),
        (6, ()),
        # At the far end of a level ridge, which the random starts often find.
        (20000, ("perturbation_starts", "plateau_starts", "single_row_starts")),
        (21001, ("single_row_starts",)),  # where one row's tail crosses the level surface of another
        (340099, ()),  # at a second mode of a row that has an atom to itself
        (340112, ()),  # further along such a row's ridge
    ],
)
def test_a_lag_time_has_a_maximum_between_each_two_sampling_times(seed, disabled):
    family = FAMILIES["lag-time"]
    case = family.generate_case(seed)
    model = family.build_model(case)
    with disable_heuristics(*disabled):
        model.problem.solve(prove=False)
    assert family.judge_solution(case, model.get_solution()).name == "right"


def test_an_interval_for_a_point_mass_is_the_same_by_indicator_and_by_region():
    fit = mc.npmle(mc.likelihoods.normal(np.random.default_rng(1).normal([0, 3] * 10)))
    by_region = fit.interval(mc.Interval(0, 0))
    assert by_region[1] > 0.3
    assert fit.interval(lambda x: 1.0 * (x == 0)) == pytest.approx(by_region, abs=1e-3)

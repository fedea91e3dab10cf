"""The likelihood of censored event times."""

import numpy as np
import pytest
from scipy import stats

import measurecvx as mc
from measurecvx.likelihoods import censored


@pytest.mark.parametrize("unit", [1, 365, 1e-6])
def test_right_censored_times_give_the_kaplan_meier_estimate(unit):
    rng = np.random.default_rng(0)
    events = unit * np.ceil(rng.exponential(20, 80))
    follow_ups = unit * np.ceil(rng.uniform(0, 50, 80))
    times = np.minimum(events, follow_ups)
    is_censored = events > follow_ups
    fit = mc.npmle(censored(times, np.where(is_censored, np.inf, times)))
    expected = stats.ecdf(stats.CensoredData.right_censored(times, is_censored)).cdf
    np.testing.assert_allclose(fit.prior.cdf(times), expected.evaluate(times), atol=1e-5)
    assert fit.status == "optimal"


def test_current_status_data_give_the_isotonic_regression():
    from scipy.optimize import isotonic_regression

    rng = np.random.default_rng(1)
    visits = np.sort(rng.uniform(-3, 3, 100))
    has_happened = rng.normal(size=100) <= visits
    fit = mc.npmle(censored(np.where(has_happened, -np.inf, visits), np.where(has_happened, visits, np.inf)))
    np.testing.assert_allclose(fit.prior.cdf(visits), isotonic_regression(has_happened.astype(float)).x, atol=1e-5)


def test_an_interval_is_open_on_the_left_and_closed_on_the_right():
    likelihood = censored([1, 2, 2], [2, 2, 3])
    np.testing.assert_array_equal(
        np.exp([likelihood(1), likelihood(2), likelihood(3)]), [[0, 0, 0], [1, 1, 0], [0, 0, 1]]
    )
    assert mc.npmle(likelihood).loglik == pytest.approx(2 * np.log(2 / 3) + np.log(1 / 3))


def test_the_interval_of_a_survival_probability_is_the_binomial_one():
    fit = mc.npmle(censored([0, 5], [5, np.inf]), sample_weight=[30, 10])
    for end in fit.interval(lambda time: time > 5):
        deviance = 2 * (fit.loglik - 10 * np.log(end) - 30 * np.log1p(-end))
        assert deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)


@pytest.mark.parametrize(
    ("left", "right", "pattern"),
    [
        ([1, 3], [2, 2], "right must be at least left, but row 1 is 2"),
        ([1, 3], [2, None], "right must be finite, or np.inf .* row 1 is missing"),
        ([np.nan, 3], [2, 4], "left must be finite, or -np.inf .* row 0 is missing"),
        ([np.inf], [np.inf], "left must be finite"),
        ([1, 2], [3, 4, 5], "left has 2 rows, but right has 3"),
        ([-np.inf], [np.inf], "give a domain"),
    ],
)
def test_bad_data_is_named(left, right, pattern):
    with pytest.raises(ValueError, match=pattern):
        mc.npmle(censored(left, right))

"""The likelihood of a long table."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import measurecvx as mc
from measurecvx.likelihoods import repeated
from measurecvx.solver.branch_and_bound.search import prove_upper_bound

IDS = ["b", "a", "c", "b", "a", "d", "b"]
HOURS = np.array([1, 2, np.nan, 3, 1, 4, 6])
Y = np.array([0.8, 0.3, np.nan, 0.5, 0.6, 0.1, 0.2])
IS_CENSORED = np.array([0, 0, 0, 0, 0, 1, 1], dtype=bool)
RATES = mc.Interval(0.05, 1.5)


def predict_decay(rate):
    return np.exp(-rate * HOURS)


def compute_expected(rate, compute_sd):
    means = predict_decay(rate)
    rows = np.where(IS_CENSORED, norm.logcdf(Y, means, compute_sd(means)), norm.logpdf(Y, means, compute_sd(means)))
    return [np.nansum(rows[np.array(IDS) == subject]) for subject in "bacd"]


@pytest.mark.parametrize("sd", [0.1, 0.05 * HOURS, lambda p: 0.05 + 0.1 * p], ids=["number", "column", "function"])
@pytest.mark.parametrize(
    "predict",
    [
        predict_decay,
        lambda rate: np.exp(-rate * pd.Series(HOURS, index=range(7, 0, -1))),
        lambda rate: [np.exp(-rate * hour) for hour in HOURS],
        mc.vectorized(lambda rates: np.exp(-np.outer(rates, HOURS))),
    ],
    ids=["numpy", "pandas", "list", "vectorized"],
)
def test_values_with_missing_and_censored_observations(predict, sd):
    likelihood = repeated(predict, Y, IDS, sd, IS_CENSORED)
    expected = [compute_expected(rate, sd if callable(sd) else lambda _: sd) for rate in RATES.mesh(20)]
    np.testing.assert_allclose(likelihood.build_kernel(RATES).evaluate(RATES.make_mesh(20)), expected, atol=1e-12)
    np.testing.assert_allclose(likelihood(0.05), expected[0], atol=1e-12)


@pytest.mark.parametrize("sd", [0.1, lambda p: 0.05 + 0.1 * p])
def test_it_is_batched_and_proved_and_runs_on_an_executor(sd):
    likelihood = repeated(predict_decay, Y, IDS, sd, IS_CENSORED)
    assert likelihood.build_kernel(RATES).is_batched
    reference = mc.npmle(lambda rate: compute_expected(rate, sd if callable(sd) else lambda _: sd), RATES)
    with ThreadPoolExecutor(2) as executor:
        fit = mc.npmle(likelihood, RATES, executor=executor)
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-6)
    assert len(fit.bootstrap(1)) == 1  # the fit outlives its executor
    terms = logsumexp([likelihood(atom) for atom in fit.prior.atoms], b=fit.prior.weights[:, None], axis=0)
    assert prove_upper_bound(
        RATES, [(likelihood.build_kernel(RATES), np.ones(4), terms)], 4 + 1e-5, RATES.read_points(fit.prior.atoms)
    ).is_proved
    np.testing.assert_allclose(fit.posterior().weights[2], fit.prior.weights)


@pytest.mark.parametrize(
    "ids",
    [pd.Categorical(["z", "a", "z"]), pl.Series(["z", "a", "z"], dtype=pl.Categorical), [9, 1, 9], [1, "1", 1]],
)
def test_subjects_are_in_order_of_first_appearance(ids):
    likelihood = repeated(lambda b: b, [0, 5, 1], ids, 1)
    np.testing.assert_allclose(likelihood(0), [norm.logpdf([0, 1]).sum(), norm.logpdf(5)])
    assert list(likelihood.subjects) == [ids[0], ids[1]]


def test_a_proportional_error_may_vanish_with_the_prediction():
    y = np.array([1.0, 1.2])
    fit = mc.npmle(repeated(lambda b: b, y, 0, lambda p: 0.1 * p), mc.Interval(0, 3))
    best = max(norm.logpdf(y[:, None], b := np.linspace(1, 1.2, 20001), 0.1 * b).sum(axis=0))
    assert fit.loglik == pytest.approx(best, abs=1e-7)


def test_a_fit_keeps_the_model_that_it_was_given():
    slope = 1.0
    offsets = np.zeros(2)
    fit = mc.npmle(repeated(lambda b: slope * b + offsets, [2.0, 2.0], [0, 0], 1), mc.Interval(0, 4))
    slope = 2.0
    assert np.mean(fit.interval(lambda b: b)) == pytest.approx(2, abs=1e-4)
    assert fit.bootstrap(1)[0].atoms == pytest.approx([2])
    offsets[0] = 1
    with pytest.raises(ValueError, match="changed"):
        fit.posterior()


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ((lambda b: b, [1, 2], [1, 2, 3], 1), "y has 2 rows, but subject has 3"),
        ((lambda b: b, [1, 2], ["a", None], 1), "subject is missing in row 1"),
        ((lambda b: b, [1, 2], pd.Series([np.nan, 1]), 1), "subject is missing in row 0"),
        ((lambda b: b, [1, 2], [0, 0], [1, -1]), "sd must be positive, but row 1"),
        ((lambda b: b, [1, None], [0, 0], 1, [0, 1]), "limit of each censored observation, but row 1"),
        ((lambda b: b, [1, 2], [0, 0], 1, [0, -1]), "censored must be True or False, but row 1"),
        ((lambda b: b, [None, None], [0, 0], 1), "missing in every row"),
        ((lambda b: np.full(3, b), [1, 2], [0, 0], 1), "predict returned shape .3,., but the table has 2 rows"),
        ((lambda b: b * np.array([1, np.nan]), [1, 2], [0, 0], 1), "predict returned NaN for row 1"),
        ((lambda b: b, [1, 2], [0, 0], lambda p: p - 0.06), "sd must be positive"),
        ((lambda b: b, [1], [0], lambda p: p - 0.06, True), "sd must be positive"),
        ((lambda b: b * np.array([1, 0]), [1, 0], [0, 0], lambda p: 0.1 * p), "zero for row 1"),
    ],
)
def test_bad_input_is_named(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        mc.npmle(repeated(*arguments), RATES)


def test_the_model_is_recorded_and_its_data_is_watched():
    hours = np.array([1.0, 2.0, 1.0, 2.0])
    likelihood = mc.likelihoods.repeated(lambda rate: np.exp(-rate * hours), [0.6, 0.4, 0.3, 0.1], [0, 0, 1, 1], 0.1)
    kernel = likelihood.build_kernel(mc.Interval(0, 2))
    assert kernel.graph is not None
    hours[0] = 3
    with pytest.raises(ValueError, match="`hours`"):
        kernel.check_unchanged()

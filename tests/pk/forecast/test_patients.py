"""Forecasts, doses and sampling times for a one-compartment model, against its closed forms."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import measurecvx as mc
from measurecvx.pk.forecast.dosing import DoseLimits, DoseSearch
from measurecvx.pk.forecast.regimens import plan_observations

MODEL = mc.pk.LinearModel()
DOMAIN = mc.Box(cl=(0.5, 20), v=(5, 100))


def compute_sd(row, p):
    return 0.1 + 0.1 * row.prediction


def make_study(*rows, subject=1, **options):
    """Read rows `(time, amount, value)`, each of which may end with a dict of further columns."""
    records = [
        {"id": subject, "time": time, "amt": amount, "dv": value, "evid": int(amount > 0), **dict(*others)}
        for time, amount, value, *others in rows
    ]
    return mc.pk.read_study(pd.DataFrame(records), **options)


def compute_concentrations(points, doses, times):
    """Superpose boluses `(time, amount)` at `points` (n, 2), for an array (n, len(times))."""
    cl, v = points.T[:, :, None]
    times = np.asarray(times)
    return sum((times > start) * amount / v * np.exp(-cl / v * abs(times - start)) for start, amount in doses)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    points = rng.lognormal(np.log([4, 40]), 0.2, (20, 2))
    values = compute_concentrations(points, [(0, 500)], [1, 6, 12]) * rng.normal(1, 0.1, (20, 3))
    columns = {"id": np.arange(20).repeat(4), "time": np.tile([0, 1, 6, 12], 20), "amt": np.tile([500, 0, 0, 0], 20)}
    table = pd.DataFrame(columns | {"dv": np.column_stack([np.full(20, np.nan), values]).ravel()})
    return mc.pk.fit_population(MODEL, mc.pk.read_study(table), DOMAIN, compute_sd)


@pytest.fixture(scope="module")
def forecast(fit):
    return fit.forecast(make_study((0, 500, None), (2, 0, 11.0), (10, 0, 5.5)), sample_count=1000)


STEADY_STATE = {"ss": 1, "ii": 12}


def test_a_patient_beyond_the_atoms_is_followed_and_gets_a_smaller_dose(fit, forecast):
    patient = make_study((0, 500, None), (2, 0, 45.0), (10, 0, 25.0))
    outlier = fit.forecast(patient)
    assert compute_concentrations(fit.prior.atoms, [(0, 500)], [2]).max() < 20
    np.testing.assert_allclose(outlier.predict(patient), [45, 25], rtol=0.05)
    regimen = make_study((0, 100, None, STEADY_STATE), (12, 0, None))
    doses = [item.optimize_dose(regimen, (10, 15)).iloc[0] for item in (outlier, forecast)]
    assert doses[0].dose < doses[1].dose / 4
    assert 0.3 < doses[0].probability < 0.9


def test_predictions_are_in_file_order_for_any_subset_of_patients(fit):
    table = pd.DataFrame({"id": list("aabbc"), "time": [0, 2, 0, 2, 0], "amt": [500, 0, 500, 0, 500]})
    forecast = fit.forecast(
        mc.pk.read_study(table.assign(dv=[None, 8, None, 15, None])), error_scale=1.5, sample_count=500
    )
    regimen = mc.pk.read_study(table.iloc[[2, 3, 0, 1]].assign(time=[0, 5, 0, 3], dv=None))
    expected = np.hstack([compute_concentrations(forecast.points[i], [(0, 500)], [t]) for i, t in [(1, 5), (0, 3)]])
    np.testing.assert_allclose(forecast.predict(regimen), expected.mean(axis=0))
    quantiles = forecast.predict_quantiles(regimen, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(quantiles, np.quantile(expected, [0.05, 0.5, 0.95], axis=0).T, rtol=0.01)
    for column, limits in zip(expected.T, forecast.predict_quantiles(regimen, [0.05, 0.95], include_error=True)):
        levels = stats.norm.cdf(limits[:, None], column, 1.5 * (0.1 + 0.1 * column)).mean(axis=1)
        np.testing.assert_allclose(levels, [0.05, 0.95], atol=0.01)
    # The third patient has no measurement, and so has the prior.
    np.testing.assert_allclose(
        forecast.quantile(0.5)[2], np.median(fit.smooth_prior().sample(5000, 0), axis=0), rtol=0.05
    )


def test_the_dose_maximizes_the_probability_and_keeps_the_dose_that_was_given(forecast):
    regimen = make_study((0, 500, None), (12, 1, None, {"addl": 2, "ii": 12}), (48, 0, None))
    (result,) = forecast.optimize_dose(regimen, (8, 12)).itertuples()

    def compute_probability(dose):
        troughs = compute_concentrations(forecast.points[0], [(0, 500), (12, dose), (24, dose), (36, dose)], [48])
        return np.mean((troughs >= 8) & (troughs <= 12))

    assert (result.subject, result.time, result.dose_count) == (1, 12, 3)
    assert result.probability == pytest.approx(compute_probability(result.dose))
    assert result.probability > max(map(compute_probability, range(100, 2000, 5))) - 0.015
    (rounded,) = forecast.optimize_dose(regimen, (8, 12), dose_step=250).itertuples()
    assert rounded.dose == max(range(0, 2000, 250), key=compute_probability)
    assert forecast.optimize_dose(regimen, (8, 12), dose_range=(0, 300)).dose.item() == 300
    assert forecast.optimize_dose(regimen, (0, 0.1)).dose.item() == 0
    assert forecast.optimize_dose(regimen, (8, 12), start_time=30).dose_count.item() == 1


def test_a_loading_dose_is_chosen_separately(forecast):
    regimen = make_study((0, 101, None), (12, 0, None), (12, 100, None, {"addl": 3, "ii": 12}), (60, 0, None))
    separate = forecast.optimize_dose(regimen, [(15, 25), (5, 10)])
    together = forecast.optimize_dose(regimen, [(15, 25), (5, 10)], keep_ratios=True)
    assert together.dose[0] / together.dose[1] == pytest.approx(1.01)
    assert together.probability[0] < 0.05
    assert separate.dose[0] > 3 * separate.dose[1]
    assert separate.probability[0] > 0.6


def test_a_dose_without_effect_is_searched_once_and_keeps_its_ratio():
    simulated_doses = []

    def predict(doses):
        simulated_doses.extend(doses)
        return doses[:, :1, None] * np.linspace(0.09, 0.11, 101)[:, None]

    search = DoseSearch(predict, np.array([[18.0, 22.0]]), DoseLimits.read((0, np.inf), None))
    best = search.optimize(np.array([100.0, 50.0]), keep_ratios=False)
    np.testing.assert_allclose(best.doses, [200, 100], rtol=0.003)
    assert len(simulated_doses) < 150


@pytest.mark.parametrize("rate", [0, 50], ids=["bolus", "infusion"])
def test_the_auc_at_steady_state_is_the_dose_over_the_clearance(forecast, rate):
    regimen = make_study((0, 100, None, STEADY_STATE | {"rate": rate, "addl": 1}))
    clearances = forecast.points[0, :, 0]
    assert forecast.predict_auc(regimen, (0, 24)) == pytest.approx([np.mean(200 / clearances)], rel=1e-6)
    (result,) = forecast.optimize_dose(regimen, (400, 600), auc=(0, 24)).itertuples()
    areas = 2 * np.append(np.arange(100, 3000, 5), result.dose)[:, None] / clearances
    probabilities = np.mean((areas >= 400) & (areas <= 600), axis=1)
    assert result.probability == pytest.approx(probabilities[-1])
    assert result.probability > probabilities.max() - 0.015


def test_planned_observations_interpolate_covariates_as_the_reader_does():
    model = mc.pk.LinearModel(parameters=lambda p: {"cl": p.k * p.wt})
    rows = [(0, 100, None, {"wt": 1}), (10, 100, None, {"wt": 3}), (20, 100, None, {"wt": 2})]
    times = [4, 7, 10, 15, 30]
    expected_rows = sorted([(time, 0, None) for time in times] + rows, key=lambda row: row[:2])
    planned = plan_observations(make_study(*rows, covariate_interpolation="linear"), np.array(times, dtype=float), 0)
    expected = make_study(*expected_rows, covariate_interpolation="linear")
    np.testing.assert_allclose(*(model.predict(study, {"k": 1, "v": 30}) for study in (planned, expected)))


def test_sampling_times_are_as_good_as_an_exhaustive_search(fit):
    times = fit.optimize_sampling_times(make_study((0, 500, None)), 3, (1, 49), min_spacing=2).time.to_numpy()
    prior = fit.smooth_prior(diffuse_weight=0)
    points = prior.sample(500, seed=1)

    def compute_criterion(times):
        values = compute_concentrations(points, [(0, 500)], times)
        exponents = points[:, :1] / points[:, 1:] * times
        gradients = np.stack([-exponents, exponents - 1], axis=2) * (values / (0.1 + 0.1 * values))[..., None]
        return np.linalg.slogdet(np.eye(2) + gradients.mT @ gradients @ prior.covariance)[1].mean()

    assert np.diff(times).min() >= 2 - 1e-9
    assert compute_criterion(times) > max(map(compute_criterion, itertools.combinations(range(1, 41, 2), 3))) - 0.01


def test_the_error_scale_corrects_an_estimated_sd_for_its_degrees_of_freedom():
    # Two subjects far apart get an atom each, as in two regressions: 8 observations and 4 fitted parameters.
    times = [1, 4, 8, 12]
    values = compute_concentrations(np.array([[2, 10], [8, 60]]), [(0, 500)], times) + np.array([0.2, -0.3, 0.1, 0.2])
    columns = {"id": np.repeat([1, 2], 5), "time": [0, *times] * 2, "amt": [500, 0, 0, 0, 0] * 2}
    study = mc.pk.read_study(pd.DataFrame(columns | {"dv": np.insert(values, 0, np.nan, axis=1).ravel()}))
    fit = mc.pk.fit_population(MODEL, study, DOMAIN, lambda row, p: p.sd, shared=mc.Box(sd=(0.05, 2)))
    assert fit.error_scale == pytest.approx(np.sqrt(8 / 4), rel=1e-3)
    forecast = pickle.loads(pickle.dumps(fit.forecast(study.select(1), sample_count=100)))
    assert forecast.error_scale == fit.error_scale


def test_a_saved_fit_forecasts_as_before(fit, forecast, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = mc.load_fit(tmp_path / "fit.json", model=MODEL, sd=compute_sd)
    np.testing.assert_array_equal(loaded.forecast(forecast.patients, sample_count=1000).points, forecast.points)
    assert f"{fit.loglik:.6f}" in repr(loaded)
    with pytest.raises(ValueError, match="Pass the fit's model and sd"):
        mc.load_fit(tmp_path / "fit.json")
    with pytest.raises(ValueError, match="compartment"):
        mc.load_fit(tmp_path / "fit.json", model=mc.pk.LinearModel(2), sd=compute_sd)


def test_a_patient_whom_the_domain_cannot_fit_is_reported(fit):
    with pytest.warns(UserWarning, match="does not fit subject 1: .* row 1 "):
        fit.forecast(make_study((0, 500, None), (2, 0, 11_000.0)), sample_count=200)


@pytest.mark.parametrize(
    ("rows", "options", "pattern"),
    [
        ([(12, 100, None), (24, 0, None)], {}, "omit the drug from earlier doses"),
        ([(0, 100, None, {"id": 2}), (5, 0, None, {"id": 2})], {}, "has subject 2, but"),
        ([(0, 100, None)], {}, "no planned observation"),
        ([(0, 500, None), (5, 0, None), (12, 100, None)], {}, "does not depend on the adjusted doses"),
        ([(0, 100, None), (5, 0, None)], {"start_time": 3}, "no dose to adjust"),
        ([(0, 100, None), (5, 0, None)], {"target": (20, 10)}, "low < high"),
        ([(0, 100, None), (5, 0, None)], {"target": [(1, 2)] * 3}, "each of the 1 planned"),
        ([(0, 100, None), (5, 0, None)], {"target": (10, np.inf)}, "no upper limit"),
        ([(0, 100, None), (5, 0, None)], {"dose_range": (10, 20), "dose_step": 25}, "no multiple"),
        ([(0, 100, None)], {"auc": (-5, 24)}, "auc starts at time -5"),
    ],
)
def test_a_bad_regimen_is_named(forecast, rows, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        forecast.optimize_dose(make_study(*rows), **{"target": (10, 20)} | options)

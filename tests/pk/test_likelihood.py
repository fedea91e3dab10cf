"""The likelihood of a study against SciPy's distributions, and its breakpoints."""

import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pk.simulation_reference import build_study
from scipy import stats

import measurecvx as mc
from measurecvx.kernels import executors
from measurecvx.kernels.executors import evaluation_context
from measurecvx.pk.likelihood import PopulationLikelihood

ORAL_MODEL = mc.pk.LinearModel(oral=True, lag=True)
ORAL_BOX = mc.Box(ka=(0.3, 3), cl=(1, 5), v=(5, 30), tlag=(0, 0.9))
TABLE = pd.DataFrame(
    {
        "id": np.repeat(["a", "b", "c"], 4),
        "time": [0, 1, 3, 9, 0, 1, 3, 9, 0, 2, 4, 30],
        "amt": [100, 0, 0, 0] * 3,
        "dv": [0, 3, 4, 1.5, 0, 2, 6, 0.5, 0, 80, 3, 0.1],
        "cens": [0, 0, 0, 0, 0, 0, -1, 1, 0, -1, 0, 1],
        "wt": np.repeat([50, 70, 90], 4),
    }
)


def compute_sd(row, p):
    return 0.1 + 0.1 * row.prediction + 0.01 * row.value + p.wt * p.t / p.v / 1e4


@pytest.fixture(scope="module")
def points():
    return ORAL_BOX.sample(37, np.random.default_rng(0))


@pytest.mark.parametrize("error", ["normal", "lognormal"])
def test_likelihood_matches_scipy(points, error):
    study = mc.pk.read_study(TABLE)
    rows = TABLE.query("amt == 0")
    values, times, weights = rows[["dv", "time", "wt"]].to_numpy().T
    predictions = ORAL_MODEL.predict(study, dict(zip(ORAL_BOX.names, points.T)))
    sd = 0.1 + 0.1 * predictions + 0.01 * values + weights * times / points[:, 2:3] / 1e4
    distribution = stats.norm(predictions, sd) if error == "normal" else stats.lognorm(sd, scale=predictions)
    terms = np.choose(
        rows.cens + 1, [distribution.logsf(values), distribution.logpdf(values), distribution.logcdf(values)]
    )
    expected = terms.reshape(-1, 3, 3).sum(axis=2)
    kernel = PopulationLikelihood(ORAL_MODEL, study, compute_sd, error).build_kernel(ORAL_BOX)
    np.testing.assert_allclose(kernel.evaluate(points), expected, rtol=1e-12)
    np.testing.assert_allclose(kernel.compute_sd(points, predictions), sd, rtol=1e-14)
    subjects = np.arange(37) * 2 % 3
    np.testing.assert_allclose(kernel.evaluate_rows(points, subjects), expected[range(37), subjects], rtol=1e-12)


def test_threads_and_pickles_give_the_serial_values():
    kernel = PopulationLikelihood(ORAL_MODEL, mc.pk.read_study(TABLE), compute_sd).build_kernel(ORAL_BOX)
    points = ORAL_BOX.sample(5000, np.random.default_rng(0))
    expected = kernel.evaluate(points)
    with ThreadPoolExecutor(3) as executor, evaluation_context(executor):
        np.testing.assert_array_equal(kernel.evaluate(points), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kernel)).evaluate(points), expected)


class InlineExecutor(Executor):
    """Runs a task as it is submitted. It is no thread pool, so it gets the pickled tasks that processes get."""

    def __init__(self, worker_count):
        self._max_workers = worker_count
        self.task_count = 0

    def submit(self, function, *arguments):
        self.task_count += 1
        future = Future()
        future.set_result(function(*arguments))
        return future


@pytest.mark.parametrize("worker_count", [2, 7])
@pytest.mark.parametrize("point_count", [1, 17, 100])
def test_every_split_between_workers_gives_the_serial_values(worker_count, point_count, monkeypatch):
    settings = executors.ExecutorSettings(process_operation_count=1, thread_operation_count=1)
    monkeypatch.setattr(executors, "EXECUTOR_SETTINGS", settings)
    table = pd.concat([TABLE.assign(id=TABLE.id + str(factor), amt=TABLE.amt * factor) for factor in (1, 2)])
    kernel = PopulationLikelihood(ORAL_MODEL, mc.pk.read_study(table), compute_sd).build_kernel(ORAL_BOX)
    points = ORAL_BOX.sample(point_count, np.random.default_rng(0))
    rows = np.arange(point_count) ** 2 % 6
    expected = kernel.evaluate(points)
    inline_executor = InlineExecutor(worker_count)
    for executor in (inline_executor, ThreadPoolExecutor(worker_count)):
        with executor, evaluation_context(executor):
            np.testing.assert_array_equal(kernel.evaluate(points), expected)
            np.testing.assert_array_equal(kernel.evaluate_rows(points, rows), expected[range(point_count), rows])
    assert inline_executor.task_count > 0


def test_error_may_differ_by_output():
    table = pd.DataFrame({"id": 1, "time": 0, "amt": 0, "dv": [1.0, 2.0], "dvid": ["parent", "metabolite"]})
    study = mc.pk.read_study(table)
    model = mc.pk.Model(lambda x, p: [0], lambda x, p: [p.a, p.a], 1)
    likelihood = PopulationLikelihood(model, study, lambda row, p: {"parent": 0.5, "metabolite": 3}[row.output])
    assert likelihood({"a": 0}) == pytest.approx(stats.norm.logpdf([1, 2], scale=[0.5, 3]).sum())


def test_lag_times_are_breakpoints_of_their_subjects():
    box = mc.Box(ka=(0.3, 3), cl=(1, 5), v=(5, 30), tlag=(0, 2.5))
    switching = PopulationLikelihood(ORAL_MODEL, mc.pk.read_study(TABLE), 1).build_kernel(box).switching
    assert [len(found.below) for found in switching.breakpoints] == [0, 0, 0, 2]
    lags = switching.breakpoints[3]
    np.testing.assert_allclose(lags.below, [1, 2])
    assert not lags.is_jump.any()
    assert switching.rows[lags.functions].toarray().tolist() == [[True, True, False], [False, False, True]]


def test_lagged_bolus_jumps_exactly_at_its_breakpoint():
    study = build_study([{"time": 0.1, "amt": 100}], [0.7, 5])
    kernel = PopulationLikelihood(mc.pk.LinearModel(lag=True), study, 1).build_kernel(
        mc.Box(cl=(1, 2), v=(5, 9), tlag=(0, 1))
    )
    lags = kernel.switching.breakpoints[2]
    assert lags.is_jump.tolist() == [True]
    predictions = kernel.simulator.predict(np.array([[1, 5, lags.below[0]], [1, 5, lags.above[0]]]))
    np.testing.assert_allclose(predictions[:, 0], [20, 0])


def test_end_of_a_lagged_infusion_is_a_switching_function():
    model = mc.pk.LinearModel(lag=True, duration=lambda p: [p.d])
    study = build_study([{"time": 1, "amt": 100, "rate": -2}], [4, 50])
    box = mc.Box(cl=(1, 2), v=(5, 9), tlag=(0, 1), d=(1, 5))
    switching = PopulationLikelihood(model, study, 1).build_kernel(box).switching
    np.testing.assert_allclose(switching.evaluate(np.array([[1, 5, 0.5, 2.5], [1, 5, 0, 1]])), [[0], [2]])


def test_zero_volume_on_a_face_takes_its_limit():
    study = mc.pk.read_study(TABLE)
    box = mc.Box(ka=(0.3, 3), cl=(1, 5), v=(5, 30), q=(0, 5), vp=(0, 50))
    kernel = PopulationLikelihood(mc.pk.LinearModel(2, oral=True), study, 1).build_kernel(box)
    expected = PopulationLikelihood(ORAL_MODEL, study, 1)({"ka": 1, "cl": 2, "v": 10, "tlag": 0})
    np.testing.assert_allclose(
        kernel.evaluate(np.array([[1, 2, 10, 3, 0], [1, 2, 10, 0, 0]])), [expected] * 2, rtol=1e-9
    )


def test_concentration_in_a_tiny_central_volume_is_accurate():
    """As v vanishes, the concentration is (infusion rate + q × peripheral concentration) / (q + cl)."""
    study = build_study([{"time": 0, "amt": 100, "cmt": 2, "rate": 50}], [1, 4])
    predictions = mc.pk.LinearModel(2, oral=True).predict(study, {"ka": 1, "cl": 2, "v": 1e-13, "q": 3, "vp": 6})
    peripheral = 30 / 0.2 * -np.expm1(-0.2 * np.array([1, 2])) * np.exp([0, -0.4]) / 6
    np.testing.assert_allclose(predictions, 0.6 * peripheral + [10, 0], rtol=1e-11)


def test_proportional_error_before_the_lag_has_zero_likelihood():
    study = build_study([{"time": 0, "amt": 100}], [1, 2])
    likelihood = PopulationLikelihood(ORAL_MODEL, study, lambda row, p: 0.2 * row.prediction)
    assert likelihood({"ka": 1, "cl": 2, "v": 10, "tlag": 1.5}) == -np.inf


def test_likelihood_keeps_the_values_of_rebound_variables():
    level = 1.0
    likelihood = PopulationLikelihood(ORAL_MODEL, mc.pk.read_study(TABLE), lambda row, p: level)
    level = 2.0
    values = {"ka": 1, "cl": 2, "v": 10, "tlag": 0}
    np.testing.assert_array_equal(likelihood(values), PopulationLikelihood(ORAL_MODEL, likelihood.study, 1)(values))

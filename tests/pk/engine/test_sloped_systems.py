"""Linear systems whose coefficients follow interpolated covariates, against closed forms and SciPy."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pk.simulation_reference import simulate_states

import measurecvx as mc
from measurecvx.pk.simulator import Simulator, run_subjects

TIMES = [0.5, 3.0, 12.0, 24.0, 25.0, 40.0, 96.0]
WEIGHTS = {0.0: 70.0, 24.0: 66.0, 96.0: 75.0}
NAMES = ("ka", "cl", "q", "exponent", "lag")
POINTS = {
    "slow": (0.02, 0.3, 0.1, 0.75, 0.0),
    "ordinary": (1.5, 4.0, 6.0, 0.75, 0.7),
    "stiff": (300.0, 2.0, 3000.0, 0.75, 0.2),
    "severalfold": (1.0, 1.0, 5.0, 30.0, 0.4),
}


def compute_derivatives(x, p):
    """A depot, two compartments with a constant input, and the amount eliminated. The volume has a kink."""
    volume = 30 * min(p.wt, 72.0) / 70
    loss = p.cl * (p.wt / 70) ** p.exponent / volume * x[1]
    flow = p.q * (x[1] / volume - x[2] / 50)
    return [-p.ka * x[0], p.ka * x[0] - loss - flow + p.wt / 700, flow, loss]


@pytest.fixture(scope="module")
def simulator():
    doses = [{"time": 0.0, "amt": 100, "cmt": 1}, {"time": 20.0, "amt": 60, "cmt": 2, "rate": 10}]
    samples = [{"time": time, "dv": 1.0, "dvid": output} for time in TIMES for output in (1, 2, 3)]
    table = pd.DataFrame(doses + samples).sort_values("time", kind="stable").assign(id=1)
    table["wt"] = table["time"].map(WEIGHTS)
    model = mc.pk.Model(compute_derivatives, lambda x, p: x[1:], 4, lag=lambda p: [p.lag, 0, 0, 0])
    return Simulator(model, mc.pk.read_study(table, covariate_interpolation="linear"), NAMES)


def count_evaluations(simulator, point):
    results = np.empty((1, len(simulator.study.observations)))
    return run_subjects(simulator.program, simulator.schedule.regimens, np.array([point], dtype=float), results)


@pytest.mark.parametrize("name", POINTS)
def test_predictions_match_scipy(simulator, name):
    values = dict(zip(NAMES, POINTS[name]))

    def compute_rates(time, x):
        return compute_derivatives(x, SimpleNamespace(**values, wt=np.interp(time, [*WEIGHTS], [*WEIGHTS.values()])))

    doses = [(values["lag"], 0, 100, 0), (20.0, 1, 60, 6)]
    expected = simulate_states(compute_rates, np.zeros(4), doses, TIMES, "LSODA", stops=[72.0])[:, 1:]
    np.testing.assert_allclose(simulator.predict([POINTS[name]])[0], expected.ravel(), rtol=2e-9, atol=1e-12)


def test_predictions_are_independent_of_the_batch(simulator):
    points = np.array(list(POINTS.values()))
    np.testing.assert_array_equal(simulator.predict(points), [simulator.predict([point])[0] for point in points])


def test_series_and_collocation_take_little_work(simulator):
    """The explicit method and extrapolation take 1,300 and 400,000 evaluations for these."""
    assert count_evaluations(simulator, POINTS["ordinary"]) < 700
    assert count_evaluations(simulator, (1e9, 2.0, 1e12, 0.75, 0.2)) < 12_000


def test_exchange_beyond_the_resolution_of_the_loss_is_defined(simulator):
    """With q = 1e12 the rounding of the rates is 1e-4 of the loss. The compartments act as one."""
    fast, faster = simulator.predict([(1.0, 2.0, q, 0.75, 0.0) for q in (1e7, 1e12)])
    np.testing.assert_allclose(faster, fast, rtol=1e-3)


@pytest.mark.parametrize("tolerance", [1e-13, 1e-9, 1e-4])
@pytest.mark.parametrize("exponent", [0.3, 1.0, 2.5, 12.0])
def test_power_of_an_age_from_zero(exponent, tolerance):
    """A root has no polynomial approximation at zero, so the adaptive integrator takes over there."""
    ages = np.array([0.0, 1.0, 4.0, 10.0])
    table = pd.DataFrame({"id": 1, "time": ages, "amt": [5, 0, 0, 0], "dv": [None, 1, 1, 1], "age": ages / 10})
    model = mc.pk.LinearModel(parameters=lambda p: {"cl": p.k * p.age**p.exponent, "v": 1}, tolerance=tolerance)
    rates = np.array([[-0.3], [0.01], [0.8]])
    values = {"k": rates[:, 0], "exponent": exponent}
    predictions = model.predict(mc.pk.read_study(table, covariate_interpolation="linear"), values)
    expected = 5 * np.exp(-rates * 10 * (ages[1:] / 10) ** (exponent + 1) / (exponent + 1))
    np.testing.assert_allclose(predictions, expected, rtol=30 * tolerance)


def read_ramp(times, weights):
    table = pd.DataFrame({"id": 1, "time": times, "amt": 0.0, "dv": 1.0, "wt": weights})
    return mc.pk.read_study(table, covariate_interpolation="linear")


def test_fast_growth_and_oscillation_are_not_damped():
    """An L-stable method with long steps damps every fast mode, and both of its solutions agree on zero."""
    model = mc.pk.Model(
        lambda x, p: [p.wt * (p.k * x[0] - p.w * x[1]), p.wt * p.w * x[0]],
        lambda x, p: x[0],
        compartment_count=2,
        initial_state=lambda p: [1, 0],
    )
    predictions = model.predict(read_ramp([0, 1], [1, 3]), {"k": [1e5, 0], "w": [0, 5000]})
    np.testing.assert_allclose(predictions[:, 1], [np.inf, np.cos(1e4)], rtol=1e-5)


def test_overflow_before_a_slope_stays_infinite():
    model = mc.pk.Model(lambda x, p: [p.k * p.wt * x[0]], lambda x, p: x[0], 1, initial_state=lambda p: [1])
    assert model.predict(read_ramp([0, 1, 2], [1, 1, 2]), {"k": 800}).tolist() == [1, np.inf, np.inf]

"""Measure the time and the peak memory of large and hard problems, each in a new process. The data are simulated."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.linalg import expm
from threadpoolctl import threadpool_limits

import measurecvx as mc
from benchmarks.calls import simulate_blurred_image
from benchmarks.problems import (
    MEANS_INTERVAL,
    build_design_problem,
    build_likelihood_problem,
    build_normal_kernel,
    build_quadratic_regressors,
    simulate_normal_means,
)
from benchmarks.report import build_parser, format_seconds, run_table

COMMAND = "python -m benchmarks.limits"
HEADER = ["Work", "Status", "Time", "Peak memory"]


def build_likelihood(row_count: int) -> mc.Problem:
    return build_likelihood_problem(build_normal_kernel(simulate_normal_means(row_count)), MEANS_INTERVAL)[0]


def build_narrow_likelihood(row_count: int) -> mc.Problem:
    y = np.random.default_rng(0).uniform(0, 1, row_count)
    return build_likelihood_problem(lambda mean: -0.5 * ((y - mean) / 1e-4) ** 2, mc.Interval(0, 1))[0]


def build_oral_likelihood(subject_count: int) -> mc.Problem:
    """One compartment with absorption, as a NumPy kernel. Each subject has seven samples with errors of 10%."""
    rng = np.random.default_rng(0)
    hours = np.array([0.5, 1, 2, 4, 8, 12, 24])
    predict = lambda ka, ke, v: 100 * ka / (v * (ka - ke)) * (np.exp(-ke * hours) - np.exp(-ka * hours))
    parameters = np.array([1.5, 0.1, 30]) * np.exp(0.3 * rng.normal(size=(subject_count, 3)))
    measured = predict(*parameters.T[:, :, None]) * rng.normal(1, 0.1, (subject_count, len(hours)))

    def compute_log_kernel(beta: np.ndarray) -> np.ndarray:
        predicted = predict(*beta)
        return np.sum(-0.5 * ((measured / predicted - 1) / 0.1) ** 2 - np.log(predicted), axis=1)

    return build_likelihood_problem(compute_log_kernel, mc.Box(ka=(0.5, 5), ke=(0.03, 0.3), v=(10, 90)))[0]


def build_population_fit(subject_count: int) -> Callable[[], Any]:
    """Two compartments with absorption. Each subject has eight samples, and 30% have twice the usual clearance."""
    rng = np.random.default_rng(0)
    hours = np.sort(np.array([0.5, 1, 2, 4, 6, 9, 12, 24]) * rng.uniform(0.85, 1.15, (subject_count, 8)), axis=1)
    ka, cl, v, q, vp = (np.array([1.2, 4, 30, 6, 60]) * np.exp(0.3 * rng.standard_normal((subject_count, 5)))).T
    cl = cl * np.where(rng.random(subject_count) < 0.3, 2, 1)
    zero = np.zeros(subject_count)
    rates = np.moveaxis([[-ka, zero, zero], [ka, -(cl + q) / v, q / vp], [zero, q / v, -q / vp]], 2, 0)
    predicted = 100 * expm(rates[:, None] * hours[:, :, None, None])[:, :, 1, 0] / v[:, None]
    measured = rng.normal(predicted, 0.02 + 0.1 * predicted)
    table = {
        "id": np.arange(subject_count).repeat(9),
        "time": np.column_stack([zero, hours]).ravel(),
        "amt": np.tile([100] + [0] * 8, subject_count),
        "dv": np.column_stack([zero + np.nan, measured]).ravel(),
    }
    domain = mc.Box(ka=(0.3, 4), cl=(1, 25), v=(8, 90), q=(1.5, 20), vp=(15, 200))
    model = mc.pk.LinearModel(2, oral=True)
    study = mc.pk.read_study(pd.DataFrame(table))
    return partial(
        mc.pk.fit_population, model=model, study=study, domain=domain, sd=lambda row, p: 0.02 + 0.1 * row.prediction
    )


def build_l1_fit(row_count: int) -> mc.Problem:
    compute_blur, image = simulate_blurred_image(row_count)
    return mc.Problem(cp.Minimize(cp.norm1(mc.Measure(MEANS_INTERVAL).expect(compute_blur) - image)))


def build_spike_recovery(max_frequency: int) -> mc.Problem:
    """Minimize the total variation, given the Fourier coefficients of ten spikes up to `max_frequency`."""
    rng = np.random.default_rng(0)
    frequencies = 2 * np.pi * np.arange(max_frequency + 1)
    compute_features = lambda x: np.concatenate([np.cos(frequencies * x), np.sin(frequencies[1:] * x)])
    locations = (np.arange(10) + rng.uniform(0.2, 0.8, 10)) / 10
    coefficients = rng.normal(size=10) @ [compute_features(location) for location in locations]
    mu = mc.Measure(mc.Interval(0, 1), signed=True)
    return mc.Problem(cp.Minimize(mu.total_variation()), [mu.expect(compute_features) == coefficients])


def build_linear_design(dimension: int) -> mc.Problem:
    return build_design_problem(lambda x: np.concatenate([[1.0], x]), mc.Box([(-1, 1)] * dimension))[0]


def build_e_optimal_design(dimension: int) -> mc.Problem:
    compute_regressors = build_quadratic_regressors(dimension)
    mu = mc.Measure(mc.Ball(np.zeros(dimension), 1))
    return mc.Problem(
        cp.Maximize(cp.lambda_min(mu.expect(lambda x: np.outer(compute_regressors(x), compute_regressors(x)))))
    )


def build_game(row_count: int) -> mc.Problem:
    """One player mixes over an interval, and the other chooses among `row_count` points of it."""
    points = np.linspace(0, 1, row_count)
    payoffs = mc.Measure(mc.Interval(0, 1)).expect(lambda x: 1 / (1 + 200 * (x - points) ** 2))
    return mc.Problem(cp.Maximize(cp.min(payoffs)))


def build_transport(sample_count: int) -> mc.Problem:
    mu = mc.Measure(mc.Box([(-6, 6)] * 3))
    samples = np.random.default_rng(0).normal(size=(sample_count, 3))
    return mc.Problem(cp.Minimize(mc.transport_cost(mu, samples, p=2)), [mu.mean() == 1])


def build_moment_problem(domain: Any) -> mc.Problem:
    mu = mc.Measure(domain)
    return mc.Problem(cp.Maximize(cp.sum(mu.moment(2))), [mu.mean() == 0.7 * domain.lower + 0.3 * domain.upper])


def build_polytope_problem(row_count: int) -> mc.Problem:
    normals = np.random.default_rng(0).normal(size=(row_count, 3))
    return build_moment_problem(mc.Polytope(normals, np.linalg.norm(normals, axis=1)))


def build_density_problem(dimension: int) -> mc.Problem:
    density = mc.Density(mc.Box([(-4, 4)] * dimension))
    return mc.Problem(cp.Maximize(density.entropy()), [density.mean() == 0, density.moment(2) == 1])


# The description, the function that builds the problem or a function that fits, and the options of `solve`.
CASES: dict[str, tuple[str, Any, dict]] = {
    "rows": ("normal means, NumPy kernel, m = 1,000,000", lambda: build_likelihood(10**6), {}),
    "narrow-rows": ("1,000 rows so narrow that most have an atom each", lambda: build_narrow_likelihood(1000), {}),
    "oral": ("1,000 oral subjects with 3 parameters, NumPy kernel", lambda: build_oral_likelihood(1000), {}),
    "population": ("`fit_population` of 2,000 subjects with 5 parameters", lambda: build_population_fit(2000), {}),
    "l1-fit": ("an ℓ₁ fit of 300 rows", lambda: build_l1_fit(300), {}),
    "spikes": ("noiseless spike recovery with 159 equalities", lambda: build_spike_recovery(79), {}),
    "design-20": ("a linear D-optimal design in 20 dimensions", lambda: build_linear_design(20), {}),
    "design-e": ("an E-optimal quadratic design on a ball in 4 dimensions", lambda: build_e_optimal_design(4), {}),
    "game": ("a game with 200 rows", lambda: build_game(200), {}),
    "transport": ("`transport_cost` of 10,000 samples in 3 dimensions", lambda: build_transport(10_000), {}),
    "polytope": ("moments on a `Polytope` of 500 rows in 3 dimensions", lambda: build_polytope_problem(500), {}),
    "finite": ("moments on a `Finite` of 10⁶ points", lambda: build_moment_problem(mc.Finite(range(10**6))), {}),
    "scan": ("moments with `scan=10**6`", lambda: build_moment_problem(mc.Interval(0, 1)), {"scan": 10**6}),
    "grid": (
        "100 rounds of EM with 100 rows and `grid=10**5`",
        lambda: build_likelihood(100),
        {"method": "em", "grid": 10**5, "max_rounds": 100},
    ),
    "density": ("a `Density` in 3 dimensions with two moments", lambda: build_density_problem(3), {}),
}


def measure_case(name: str) -> list[str]:
    """Build and solve the case `name` in this process, and return the cells of `HEADER`."""
    description, build_problem, options = CASES[name]
    with threadpool_limits(1):
        build_moment_problem(mc.Interval(0, 1)).solve()  # loads the libraries
        start_time = time.process_time()
        problem = build_problem()
        if isinstance(problem, mc.Problem):
            problem.solve(**options)
        else:
            problem = problem(**options)
        seconds = time.process_time() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    status = problem.status + (", proved" if problem.proved else "")
    return [description, status, format_seconds(seconds), f"{peak_bytes / 1e6:,.0f} MB"]


def measure_in_subprocess(name: str) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_case, name).result()


if __name__ == "__main__":
    rows = {name: partial(measure_in_subprocess, name) for name in CASES}
    run_table(COMMAND, build_parser(COMMAND, __doc__).parse_args(), HEADER, rows)

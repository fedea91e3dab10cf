"""Compare one thread or worker with several, by the wall clock. The machine must be idle."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from threadpoolctl import threadpool_limits

import measurecvx as mc
from benchmarks import problems
from benchmarks.peers.rows import UnavailableError, import_peer
from benchmarks.report import build_parser, format_seconds, run_table
from benchmarks.timing import measure_time

COMMAND = "python -m benchmarks.parallel"
HEADER = ["Work", "One", "Several", "Speed-up"]
SUBJECT_COUNT = 40
POPULATION_WORK = f"a nonlinear population fit of {SUBJECT_COUNT} subjects"


def compare_blas_threads() -> list[str]:
    means_kernel = problems.build_normal_kernel(problems.simulate_normal_means(1000))
    bolus_kernel = problems.build_bolus_kernel(100)

    def solve() -> None:
        problems.maximize_likelihood(means_kernel, problems.MEANS_INTERVAL)
        problems.maximize_likelihood(bolus_kernel, problems.BOLUS_BOX)
        problems.solve_design(problems.build_quadratic_regressors(3), mc.Box([(-1, 1)] * 3))

    default_seconds = measure_time(solve, time.perf_counter).seconds
    with threadpool_limits(1):
        serial_seconds = measure_time(solve, time.perf_counter).seconds
    return _format_cells("three small problems, with one BLAS thread and the default", serial_seconds, default_seconds)


def compare_workers() -> list[str]:
    hours = np.array([0.5, 1, 2, 4, 6, 9])
    compute_rate = lambda t, concentration, vmax, km: -vmax * concentration / (km + concentration)

    def predict_concentrations(beta: np.ndarray) -> np.ndarray:
        return solve_ivp(compute_rate, (0, 9), [10.0], t_eval=hours, args=beta, rtol=1e-8, atol=1e-8).y[0]

    measured = np.random.default_rng(0).normal([predict_concentrations(beta) for beta in [(1.5, 2), (4, 5)] * 4], 0.2)
    log_kernel = lambda beta: -0.5 * np.sum(((measured - predict_concentrations(beta)) / 0.2) ** 2, axis=1)

    def measure_pool(worker_count: int) -> float:
        with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool, threadpool_limits(1):
            list(pool.map(time.sleep, [1] * worker_count))  # every worker starts before the clock does
            solve = lambda: problems.maximize_likelihood(log_kernel, mc.Box(vmax=(0.5, 6), km=(0.5, 9)), executor=pool)
            return measure_time(solve, time.perf_counter).seconds

    return _format_cells("a `solve_ivp` kernel, with one worker and two", measure_pool(1), measure_pool(2))


def build_population_fit(subject_count: int = SUBJECT_COUNT) -> Callable[[Any], Any]:
    """Simulate a study, and return a function that fits it on an executor."""
    hours = np.array([0, 0.5, 1, 2, 4, 8, 12, 24, 36])
    rng = np.random.default_rng(0)
    doses = np.outer(rng.uniform(100, 600, subject_count), hours == 0)
    ids = np.repeat(np.arange(subject_count), len(hours))
    table = pd.DataFrame({"id": ids, "time": np.tile(hours, subject_count), "amt": doses.ravel(), "dv": np.nan})
    model = mc.pk.Model(
        derivatives=lambda x, p: [-p.ka * x[0], p.ka * x[0] - p.vmax * x[1] / (p.km * p.v + x[1])],
        outputs=lambda x, p: x[1] / p.v,
        compartment_count=2,
    )
    box = mc.Box(ka=(0.2, 4), vmax=(5, 80), km=(0.5, 20), v=(10, 80))
    truth = rng.lognormal(np.log([1, 25, 4, 30]), 0.25, (subject_count, 4))
    curves = model.predict(mc.pk.read_study(table), dict(zip(box.names, truth.T)))
    predictions = np.einsum("iit->it", curves.reshape(subject_count, subject_count, -1)).ravel()
    table.loc[table["amt"] == 0, "dv"] = rng.normal(predictions, 0.05 + 0.1 * predictions)
    study = mc.pk.read_study(table)
    compute_sd = lambda row, p: 0.05 + 0.1 * row.prediction
    return lambda executor: mc.pk.fit_population(model, study, box, compute_sd, executor=executor)


def measure_population_fit(fit: Callable[[Any], Any], executor: Any) -> list[float]:
    """Time `fit` with no executor and with `executor`, after a fit in which the workers load the compiled model."""
    with threadpool_limits(1):
        fit(executor)
        return [measure_time(lambda: fit(item), time.perf_counter).seconds for item in (None, executor)]


def compare_population_threads() -> list[str]:
    with ThreadPoolExecutor(2) as pool:
        times = measure_population_fit(build_population_fit(), pool)
    return _format_cells(f"{POPULATION_WORK}, with no executor and two threads", *times)


def compare_population_workers() -> list[str]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        times = measure_population_fit(build_population_fit(), pool)
    return _format_cells(f"{POPULATION_WORK}, with no executor and two processes", *times)


def compare_population_cluster() -> list[str]:
    try:
        distributed = import_peer("distributed")
    except UnavailableError as error:
        return [f"skipped: {error}", "", "", ""]
    upload_sizes = []
    upload_counts = []
    task_sizes = []
    fit = build_population_fit()

    def fit_and_count(executor: Any) -> None:
        previous_count = len(upload_sizes)
        fit(executor)
        if executor is not None:
            upload_counts.append(len(upload_sizes) - previous_count)

    class CountingClient(distributed.Client):
        def scatter(self, data: bytes, **options: Any) -> Any:
            upload_sizes.append(len(data))
            return super().scatter(data, **options)

        def submit(self, function: Callable, *arguments: Any, **options: Any) -> Any:
            task_sizes.append(sum(len(argument) for argument in arguments if isinstance(argument, bytes)))
            return super().submit(function, *arguments, **options)

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        CountingClient(cluster) as client,
    ):
        times = measure_population_fit(fit_and_count, client)
    fit_count = len(upload_counts)
    description = (
        f"{POPULATION_WORK}, with no executor and a local Dask cluster of two workers. A fit sends the model and data "
        f"{max(upload_counts)}× ({upload_sizes[0] / 1000:.0f} kB), and {sum(task_sizes) / fit_count / 1000:.0f} kB of "
        f"points in {len(task_sizes) // fit_count} tasks"
    )
    return _format_cells(description, *times)


def _format_cells(description: str, serial_seconds: float, parallel_seconds: float) -> list[str]:
    speedup = serial_seconds / parallel_seconds
    return [description, format_seconds(serial_seconds), format_seconds(parallel_seconds), f"{speedup:.2f}×"]


if __name__ == "__main__":
    rows = {
        "threads": compare_blas_threads,
        "workers": compare_workers,
        "population": compare_population_threads,
        "population-workers": compare_population_workers,
        "population-dask": compare_population_cluster,
    }
    run_table(COMMAND, build_parser(COMMAND, __doc__).parse_args(), HEADER, rows)

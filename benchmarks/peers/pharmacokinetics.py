"""Population fits of public studies, beside the NPAG of Pmetrics or an earlier commit with hand-written kernels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import exprel
from scipy.stats import norm

import measurecvx as mc
from benchmarks.peers import numba_kernels
from benchmarks.peers.accuracy import compute_log_mixture
from benchmarks.peers.baseline import BASELINE_NAME, time_baseline
from benchmarks.peers.npag import NpagCycle, time_npag
from benchmarks.peers.rows import Comparison, Row, UnavailableError

MICHAELIS_MENTEN_MODEL = mc.pk.Model(
    derivatives=lambda x, p: [-p.ka * x[0], p.ka * x[0] - p.vm * x[1] / (p.km * p.v + x[1])],
    outputs=lambda x, p: x[1] / p.v,
    compartment_count=2,
)


def build_rows(data_directory: Path | None, npag_executable: Path | None, baseline: Path | None) -> list[Row]:
    return [
        Row(
            "pk-pmetrics",
            "Pmetrics' example: 20 subjects, 4 parameters and gamma",
            partial(_compare_pmetrics_example, data_directory, npag_executable),
        ),
        Row(
            "pk-michaelis-menten",
            "Michaelis–Menten elimination: 30 subjects, 4 parameters",
            partial(_compare_michaelis_menten, data_directory, baseline),
        ),
        Row(
            "pk-metabolite",
            "a drug and its metabolite: 19 subjects, 7 parameters",
            partial(_compare_metabolite, data_directory, baseline),
        ),
    ]


def _find_study(data_directory: Path | None, name: str) -> Path:
    if data_directory is None or not (data_directory / name).exists():
        raise UnavailableError(f"give `--data` a directory with {name}")
    return data_directory / name


def _build_solver(
    model: Any, source: Any, box: mc.Box, sd: Callable, shared: Any = None, **read_options: Any
) -> Callable:
    """Compile `model` by a fit of one subject, and return a function that reads `source` and fits all of it."""
    study = mc.pk.read_study(source, **read_options)
    joint_box = box if shared is None else box * shared
    mc.pk.fit_population(model, study.take([0]), joint_box, sd)
    return lambda: mc.pk.fit_population(model, mc.pk.read_study(source, **read_options), box, sd, shared)


def _compare_pmetrics_example(data_directory: Path | None, npag_executable: Path | None) -> Comparison:
    path = _find_study(data_directory, "pmetrics_ex.csv")
    compute_assay_sd = lambda value: 0.02 + 0.05 * value - 0.0002 * value**2
    solve = _build_solver(
        mc.pk.LinearModel(oral=True, lag=True, parameters=lambda p: {"cl": p.ke * p.v}),
        path,
        mc.Box(ka=(0.1, 0.9), ke=(0.001, 0.1), v=(30, 120), tlag=(0, 4)),
        lambda row, p: p.gamma * compute_assay_sd(row.value),
        shared=mc.Box(gamma=(0.5, 10)),
    )
    table = pd.read_csv(path, na_values=".")
    pairs = table.dropna(subset="OUT").reset_index().merge(table.dropna(subset="DOSE"), on="ID", suffixes=("", "_dose"))
    observations = table.dropna(subset="OUT")

    def compute_log_kernel(gamma: float, point: np.ndarray) -> np.ndarray:
        """The closed form of the model, which superposes the doses."""
        ka, ke, volume, lag = point
        hours = np.maximum(pairs["TIME"] - pairs["TIME_dose"] - lag, 0)
        terms = pairs["DOSE_dose"] / volume * ka * hours * np.exp(-ke * hours) * exprel((ke - ka) * hours)
        predictions = terms.groupby(pairs["index"]).sum()
        log_densities = norm.logpdf(observations["OUT"], predictions, gamma * compute_assay_sd(observations["OUT"]))
        return np.bincount(pd.factorize(observations["ID"])[0], log_densities)

    def describe_accuracy(result: Any) -> str:
        if isinstance(result, NpagCycle):
            return f"log-likelihood {result.log_likelihood:.4f}, gamma {result.gamma:.3f}, at cycle {result.number:,}"
        gamma = result.shared["gamma"]
        log_likelihood = compute_log_mixture(partial(compute_log_kernel, gamma), result.prior).sum()
        return f"log-likelihood {log_likelihood:.4f}, gamma {gamma:.3f}, {result.status}"

    return Comparison(solve, {"NPAG, to its convergence": partial(time_npag, npag_executable)}, describe_accuracy)


def _compare_michaelis_menten(data_directory: Path | None, baseline: Path | None) -> Comparison:
    path = _find_study(data_directory, "oral_michaelis_menten.csv")
    table = pd.read_csv(path).drop(columns=["V", "VM", "KM", "KA"])
    box = mc.Box(**numba_kernels.BOUNDS["michaelis_menten"])
    solve = _build_solver(MICHAELIS_MENTEN_MODEL, table, box, lambda row, p: 1 + 0.2 * row.prediction)
    return _compare_with_baseline(solve, "michaelis_menten", path, baseline)


def _compare_metabolite(data_directory: Path | None, baseline: Path | None) -> Comparison:
    def compute_volume(p: Any) -> Any:
        return p.vs * np.exp((p.pkvisit - 1) * p.theta2) * p.wt / 70

    def compute_derivatives(x: Any, p: Any) -> list:
        ke = p.cls * np.exp((p.pkvisit - 1) * p.theta1) * (p.wt / 70) ** 0.75 / compute_volume(p)
        return [-(ke * (1 - p.fm) + p.fm) * x[0], p.fm * x[0] - p.k20 * x[1]]

    path = _find_study(data_directory, "metabolite.csv")
    solve = _build_solver(
        mc.pk.Model(compute_derivatives, lambda x, p: [x[0] / compute_volume(p), x[1] / p.relv / compute_volume(p)], 2),
        path,
        mc.Box(**numba_kernels.BOUNDS["metabolite"]),
        lambda row, p: 5 * (1 + 0.1 * row.value),
        covariate_interpolation="previous",
    )
    return _compare_with_baseline(solve, "metabolite", path, baseline)


def _compare_with_baseline(solve: Callable, study_name: str, path: Path, baseline: Path | None) -> Comparison:
    log_kernel = numba_kernels.BUILDERS[study_name](pd.read_csv(path, na_values="."))

    def describe_accuracy(fit: Any) -> str:
        log_likelihood = compute_log_mixture(lambda atom: log_kernel(atom[None])[0], fit.prior).sum()
        return f"log-likelihood {log_likelihood:.4f}, {fit.status}"

    return Comparison(solve, {BASELINE_NAME: partial(time_baseline, baseline, study_name, path)}, describe_accuracy)

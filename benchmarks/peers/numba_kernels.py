"""Hand-written Numba kernels of two population studies, as a user of commit fb73d4b would write them.

As a script, this fits one study with the `measurecvx` on the path, and prints the CPU time and the prior as JSON:

    python -P numba_kernels.py michaelis_menten STUDY.csv
"""

import json
import math
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from numba import njit
from scipy.integrate import RK45

import measurecvx as mc

BOUNDS = {
    "michaelis_menten": {"ka": (0.2, 3), "v": (20, 200), "vm": (300, 3000), "km": (50, 800)},
    "metabolite": {
        "cls": (0.1, 10), "fm": (0, 1), "k20": (0.01, 1), "relv": (0.1, 1), "theta1": (0.1, 10), "theta2": (0.1, 10),
        "vs": (1, 10),
    },
}  # fmt: skip
TOLERANCE = 1e-9  # that of `mc.pk.Model`, and what the manual of that commit asks of an ODE solver
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
STAGE_WEIGHTS = np.vstack([np.pad(RK45.A, ((0, 0), (0, 1))), RK45.B])
ERROR_WEIGHTS = np.array(RK45.E)

type LogKernel = Callable[[np.ndarray], np.ndarray]  # from points (n, dim) to log-likelihoods (n, subject_count)


def build_michaelis_menten(table: pd.DataFrame) -> LogKernel:
    """Oral boluses and saturable elimination, from a NONMEM table. Each distinct regimen is integrated once."""
    subjects = [rows for _, rows in table.groupby("ID", sort=False)]
    regimens: dict[bytes, list[int]] = {}
    for index, rows in enumerate(subjects):
        regimens.setdefault(rows[["TIME", "AMT"]].to_numpy(float).tobytes(), []).append(index)
    groups = []
    for indices in regimens.values():
        rows = subjects[indices[0]]
        values = np.column_stack([subjects[index]["DV"].to_numpy(float) for index in indices])
        groups.append((indices, rows["TIME"].to_numpy(float), rows["AMT"].to_numpy(float), values))

    def compute_log_kernel(points: np.ndarray) -> np.ndarray:
        results = np.empty((len(points), len(subjects)))
        for indices, times, doses, values in groups:
            results[:, indices] = _score_michaelis_menten(np.ascontiguousarray(points), times, doses, values)
        return results

    return compute_log_kernel


@njit(fastmath=True, error_model="numpy")
def _score_michaelis_menten(points: np.ndarray, times: np.ndarray, doses: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Integrate one regimen by Dormand and Prince's method of order 5. `values` is (row_count, subject_count)."""
    results = np.zeros((len(points), values.shape[1]))
    slopes = np.empty((7, 2))
    for index in range(len(points)):
        ka, volume, vm, km = points[index]
        depot = 0.0
        central = 0.0
        peak = 0.0
        proposal = 0.05
        clock = times[0]
        for row in range(len(times)):
            slopes[0, 0] = -ka * depot
            slopes[0, 1] = ka * depot - vm * central / (km * volume + central)
            while clock < times[row]:
                step = min(proposal, times[row] - clock)
                for stage in range(1, 7):
                    new_depot = depot
                    new_central = central
                    for earlier in range(stage):
                        new_depot += step * STAGE_WEIGHTS[stage, earlier] * slopes[earlier, 0]
                        new_central += step * STAGE_WEIGHTS[stage, earlier] * slopes[earlier, 1]
                    slopes[stage, 0] = -ka * new_depot
                    slopes[stage, 1] = ka * new_depot - vm * new_central / (km * volume + new_central)
                depot_error = 0.0
                central_error = 0.0
                for stage in range(7):
                    depot_error += ERROR_WEIGHTS[stage] * slopes[stage, 0]
                    central_error += ERROR_WEIGHTS[stage] * slopes[stage, 1]
                # As in `mc.pk`, the error is absolute below 1e-4 of the peak.
                floor = 1e-4 * peak + 1e-100
                depot_error = abs(depot_error) / (abs(depot) + floor)
                central_error = abs(central_error) / (max(abs(central), abs(new_central)) + floor)
                error = step * max(depot_error, central_error) / TOLERANCE
                if error > 1 or step == proposal:
                    proposal = step * min(5.0, max(0.2, 0.9 * (error + 1e-10) ** -0.2))
                if error <= 1:
                    clock = min(clock + step, times[row])
                    depot = new_depot
                    central = new_central
                    slopes[0, 0] = slopes[6, 0]
                    slopes[0, 1] = slopes[6, 1]
            if doses[row] > 0:
                depot += doses[row]
                peak = max(peak, depot)
                continue
            prediction = central / volume
            precision = 1 / (1 + 0.2 * prediction)
            constant = math.log(precision) - LOG_ROOT_TWO_PI
            for subject in range(values.shape[1]):
                results[index, subject] += constant - 0.5 * ((values[row, subject] - prediction) * precision) ** 2
    return results


def build_metabolite(table: pd.DataFrame) -> LogKernel:
    """Infusions of a drug with one metabolite, from a Pmetrics table. Covariates hold until the next row."""
    doses = table.dropna(subset="DOSE")
    rates = doses["DOSE"] / doses["DUR"]
    ends = pd.DataFrame({"ID": doses["ID"], "TIME": doses["TIME"] + doses["DUR"], "rate_change": -rates})
    table = pd.concat([table.assign(rate_change=rates), ends], ignore_index=True)
    table["subject"] = pd.factorize(table["ID"])[0]
    table = table.sort_values(["subject", "TIME"], kind="stable")
    table[["wt", "pkvisit"]] = table[["wt", "pkvisit"]].ffill()
    sd = 5 * (1 + 0.1 * table["OUT"].to_numpy(float))
    constants = -np.bincount(table["subject"], np.nan_to_num(np.log(sd) + LOG_ROOT_TWO_PI))
    offsets = np.append(0, np.bincount(table["subject"]).cumsum())
    columns = table[["TIME", "rate_change", "OUT", "OUTEQ", "wt", "pkvisit"]]
    rows = np.ascontiguousarray(np.nan_to_num(np.column_stack([columns, 1 / sd, (table["wt"] / 70) ** 0.75])))
    return lambda points: constants + _score_metabolite(np.ascontiguousarray(points), offsets, rows)


@njit(fastmath=True, error_model="numpy")
def _score_metabolite(points: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Propagate the state in closed form."""
    results = np.zeros((len(points), len(offsets) - 1))
    for index in range(len(points)):
        cls, fm, k20, relv, theta1, theta2, vs = points[index]
        for subject in range(len(offsets) - 1):
            state = (0.0, 0.0)
            clock = rows[offsets[subject], 0]
            covariates = (0.0, 0.0)
            loss_rate = 0.0
            volume = 0.0
            input_rate = 0.0
            for row in range(offsets[subject], offsets[subject + 1]):
                hour, rate_change, value, output, weight, visit, precision, size_factor = rows[row]
                if hour > clock:
                    state = _propagate_metabolite(state, input_rate, hour - clock, loss_rate, fm, k20)
                    clock = hour
                if (weight, visit) != covariates:
                    covariates = (weight, visit)
                    volume = vs * math.exp((visit - 1) * theta2) * weight / 70
                    loss_rate = cls * math.exp((visit - 1) * theta1) * size_factor / volume * (1 - fm) + fm
                input_rate += rate_change
                if output:
                    prediction = (state[0] if output == 1 else state[1] / relv) / volume
                    results[index, subject] -= 0.5 * ((value - prediction) * precision) ** 2
    return results


@njit(fastmath=True, error_model="numpy")
def _propagate_metabolite(
    state: tuple[float, float], input_rate: float, step: float, loss_rate: float, fm: float, k20: float
) -> tuple[float, float]:
    parent_decay = math.exp(-loss_rate * step)
    metabolite_decay = math.exp(-k20 * step)
    gap = abs(loss_rate - k20) + 1e-100
    transfer = max(parent_decay, metabolite_decay) * -math.expm1(-gap * step) / gap
    parent = state[0] * parent_decay
    metabolite = state[1] * metabolite_decay + fm * state[0] * transfer
    if input_rate > 0:
        parent -= input_rate * math.expm1(-loss_rate * step) / loss_rate
        metabolite += input_rate * fm / loss_rate * (-math.expm1(-k20 * step) / k20 - transfer)
    return parent, metabolite


BUILDERS = {"michaelis_menten": build_michaelis_menten, "metabolite": build_metabolite}


def main(name: str, path: str) -> None:
    box = mc.Box(**BOUNDS[name])
    log_kernel = BUILDERS[name](pd.read_csv(path, na_values="."))
    log_kernel(box.upper[None])  # compiles the kernel
    start_time = time.process_time()
    fit = mc.npmle(mc.vectorized(log_kernel), box)
    seconds = time.process_time() - start_time
    prior = {"atoms": fit.prior.atoms.tolist(), "weights": fit.prior.weights.tolist()}
    print(json.dumps({"seconds": seconds, "status": fit.problem.status, **prior}))


if __name__ == "__main__":
    main(*sys.argv[1:])

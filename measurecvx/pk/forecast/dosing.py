"""The doses that maximize the posterior probability of a target."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

from measurecvx.arrays import Array, iterate_slices, read_real_array
from measurecvx.pk.forecast.regimens import find_last_occasion, scale_doses
from measurecvx.pk.forecast.settings import DOSE
from measurecvx.pk.study import EventKind, Study


@dataclass(frozen=True)
class DoseLimits:
    """The doses that may be given: multiples of `step`, if that is positive, from `lower` to `upper`."""

    lower: float
    upper: float
    step: float

    @classmethod
    def read(cls, dose_range: Any, dose_step: Any) -> Self:
        ends = read_real_array(dose_range, "dose_range")
        if ends.shape != (2,) or not 0 <= ends[0] <= ends[1] or ends[0] == np.inf or ends[1] == 0:
            raise ValueError(f"dose_range must be (smallest, largest), with 0 <= smallest, not {dose_range!r:.60}.")
        if dose_step is None:
            return cls(ends[0], ends[1], 0.0)
        if not (isinstance(dose_step, numbers.Real) and 0 < float(dose_step) < np.inf):
            raise ValueError(f"dose_step must be a positive number or None, not {dose_step!r:.60}.")
        step = float(dose_step)
        lower = step * np.ceil(ends[0] / step - 1e-9)
        upper = step * np.floor(ends[1] / step + 1e-9)
        if lower > upper:
            raise ValueError(f"dose_range={dose_range!r:.60} contains no multiple of dose_step={step:g}.")
        return cls(lower, upper, step)

    def round_doses(self, doses: Array) -> Array:
        """Return the nearest permitted `doses`."""
        return np.clip(self.step * np.round(doses / self.step) if self.step else doses, self.lower, self.upper)


def read_windows(target: Any, count: int, description: str) -> Array:
    """Read `target` as a window (count, 2) for each of `count` values, which errors call `description`."""
    is_interval = hasattr(target, "lower") and hasattr(target, "upper") and not isinstance(target, str)
    windows = read_real_array(np.ravel([target.lower, target.upper]) if is_interval else target, "target")
    if windows.shape not in ((2,), (count, 2)):
        raise ValueError(
            f"target must be (low, high), or one such pair for each of the {count} {description}, not an array of "
            f"shape {windows.shape}."
        )
    if not (windows[..., 0] < windows[..., 1]).all():
        raise ValueError(f"Each window of target needs low < high, but target is {target!r:.60}.")
    return np.broadcast_to(windows, (count, 2))


def select_adjustable_doses(regimen: Study, history: Study, start_time: float | None) -> Array:
    """Return whether each dose of a one-subject `regimen` has not yet been given to the patient of `history`."""
    events = regimen.events
    doses = np.flatnonzero(events.kind == EventKind.DOSE)
    if start_time is not None:
        return (events.time[doses] >= start_time) & (doses >= find_last_occasion(regimen))
    is_adjusted = doses > regimen.measurements.event[~np.isnan(regimen.measurements.value)].max(initial=-1)
    listed = _describe_doses(regimen)
    given = _describe_doses(history)
    last_measurement = history.measurements.event[~np.isnan(history.measurements.value)].max(initial=0)
    measured_count = np.count_nonzero(history.events.kind[:last_measurement] == EventKind.DOSE)
    # A history may list planned doses after its last measurement, and the regimen then need not add any.
    for count in (len(given), measured_count):
        if count < len(listed) and np.allclose(listed[:count], given[:count], rtol=1e-9, atol=0):
            return is_adjusted & (np.arange(len(doses)) >= count)
    return is_adjusted


def _describe_doses(study: Study) -> Array:
    events = study.events
    return np.column_stack([events.time, events.amount, events.compartment])[events.kind == EventKind.DOSE]


@dataclass(frozen=True)
class DoseCandidate:
    doses: Array
    """(group_count,)"""
    score: float
    """The log odds of the target with smoothed limits. Unlike `probability`, it ranks doses at 0% and at 100%."""
    probability: float


@dataclass(frozen=True)
class DoseSearch:
    """A grid search for doses within `limits` that put values in their `windows` (k, 2).

    `predict` maps doses (n, group_count) to the values (n, sample_count, k) under the posterior sample.
    """

    predict: Callable[[Array], Array]
    windows: Array
    limits: DoseLimits

    def optimize(self, doses: Array, keep_ratios: bool) -> DoseCandidate:
        """Scale all of `doses` (group_count,) together, and then, unless `keep_ratios`, each by itself."""
        best = self._scale_doses(doses, np.ones(len(doses), dtype=bool))
        selections = np.eye(len(doses), dtype=bool) if len(doses) > 1 and not keep_ratios else ()
        for _ in range(DOSE.max_cycle_count):
            previous = best
            for selection in selections:
                trial = self._scale_doses(np.where(selection & (best.doses == 0), doses, best.doses), selection)
                if trial.probability > best.probability + DOSE.min_probability_gain or (
                    best.probability == 0 and trial.score > best.score + 1
                ):
                    best = trial
            if best is previous:
                break
        return best

    def _scale_doses(self, doses: Array, is_scaled: Array) -> DoseCandidate:
        """Find the best common factor for `doses[is_scaled]`."""
        known: dict[bytes, DoseCandidate] = {}

        def evaluate_factors(factors: Array) -> list[DoseCandidate]:
            rows = self.limits.round_doses(np.where(is_scaled, factors[:, None] * doses, doses))
            new_rows = np.unique(rows[[row.tobytes() not in known for row in rows]], axis=0)
            known.update(
                (row.tobytes(), self._score_values(row, x)) for row, x in zip(new_rows, self.predict(new_rows))
            )
            return [known[row.tobytes()] for row in rows]

        largest = doses[is_scaled].max()
        origin = np.clip(largest, max(self.limits.lower, self.limits.step), self.limits.upper or np.inf) / largest
        ratio = DOSE.initial_factor ** (1 / (DOSE.initial_grid_size // 2))

        def search_grid(centre: float, spacing: float, size: int) -> tuple[float, bool]:
            """Return the best exponent of `ratio` on a grid, and whether the score still increases at that end.

            The exponents are exact, so that a dose which two grids share is simulated once.
            """
            exponents = centre + spacing * (np.arange(size) - size // 2)
            scores = np.array([candidate.score for candidate in evaluate_factors(origin * ratio**exponents)])
            index = int(scores.argmax())
            return exponents[index], index in (0, size - 1) and scores[index] > scores.min()

        exponent = 0.0
        spacing = 1.0
        for _ in range(DOSE.max_shift_count):
            exponent, is_at_end = search_grid(exponent, spacing, DOSE.initial_grid_size)
            if not is_at_end:
                break
        for _ in range(DOSE.refinement_count):
            spacing /= DOSE.refined_grid_size // 2
            exponent, _ = search_grid(exponent, spacing, DOSE.refined_grid_size)
        smallest, best = evaluate_factors(np.append(0.0, origin * ratio ** np.array([exponent])))
        return smallest if smallest.score >= best.score else best

    def _score_values(self, doses: Array, values: Array) -> DoseCandidate:
        lower, upper = self.windows.T
        probability = np.all((values >= lower) & (values <= upper), axis=1).mean()
        margins = np.full(values.shape, np.inf)
        # A limit of zero is no limit for a concentration, however near to it the concentration is.
        for limits, sign, is_active in ((lower, 1.0, lower != 0), (upper, -1.0, True)):
            is_used = np.isfinite(limits) & is_active
            scales = np.minimum(upper - lower, np.where(limits != 0, np.abs(limits), 1.0))[is_used]
            margins[:, is_used] = np.minimum(
                margins[:, is_used], sign * (values[:, is_used] - limits[is_used]) / scales
            )
        logits = np.clip(margins.min(axis=1), -1e100, 1e100) / DOSE.smoothing
        return DoseCandidate(doses, logsumexp(log_expit(logits)) - logsumexp(log_expit(-logits)), float(probability))


class DoseProblem:
    """The choice of the doses of a one-subject `regimen` for which `is_adjusted` (dose_count,) is true.

    The target concerns the planned observations or, with quadrature `weights`, the weighted sum of all observations.
    `simulate` maps a study to its predictions (sample_count, observation_count).
    """

    def __init__(
        self,
        regimen: Study,
        is_adjusted: Array,
        weights: Array | None,
        simulate: Callable[[Study], Array],
        sample_count: int,
    ) -> None:
        self._regimen = regimen
        self._weights = weights
        self._simulate = simulate
        self._sample_count = sample_count
        self._subject = regimen.subjects[0]
        self._is_planned = np.isnan(regimen.measurements.value)
        self._events = np.flatnonzero(regimen.events.kind == EventKind.DOSE)[is_adjusted]
        if not self._is_planned.any():
            raise ValueError(
                f"The regimen of subject {self._subject!r} has no planned observation. Add a row with EVID = 0 and no "
                "value, and read a table that also has measured values with keep_missing=True. Or pass auc=."
            )
        doses = regimen.events.take(self._events)
        amounts = np.where(doses.amount > 0, doses.amount, doses.rate)
        if not amounts.any():
            raise ValueError(
                f"The regimen of subject {self._subject!r} has no dose to adjust. Add a future dose with a positive "
                "amount as a first guess, or pass start_time."
            )
        self._events = self._events[amounts > 0]
        keys = np.column_stack([amounts, doses.compartment, doses.dose_kind, doses.amount > 0])[amounts > 0]
        distinct, self._groups = np.unique(keys, axis=0, return_inverse=True)
        self._initial_doses = distinct[:, 0]

    def solve(self, windows: Array, limits: DoseLimits, keep_ratios: bool) -> pd.DataFrame:
        """Return the patient's rows of `optimize_dose`, for `windows` (observation_count or 1, 2)."""
        windows = windows if self._weights is not None else windows[self._is_planned]
        if limits.upper == np.inf and (windows[:, 1] == np.inf).all():
            raise ValueError("target has no upper limit, so no dose is too high. Give one, or a finite dose_range.")
        values = self._predict_values(np.outer([0, 1], self._initial_doses))
        if np.array_equal(*values):
            raise ValueError(
                f"The target of subject {self._subject!r} does not depend on the adjusted doses, which start at time "
                f"{self._regimen.events.time[self._events[0]]:g}. Plan an observation after them, or pass start_time."
            )
        best = DoseSearch(self._predict_values, windows, limits).optimize(self._initial_doses, keep_ratios)
        events = self._regimen.events.take(self._events)
        table = pd.DataFrame({"time": events.time, "dose": best.doses[self._groups]})
        table = table.groupby([events.row, self._groups], sort=False).agg(
            time=("time", "first"), dose_count=("time", "size"), dose=("dose", "first")
        )
        table.insert(0, "subject", self._subject)
        return table.assign(probability=best.probability)

    def _predict_values(self, doses: Array) -> Array:
        """Compute the targeted values (n, sample_count, k) for each row of `doses` (n, group_count)."""
        factors = np.ones((len(doses), len(self._regimen.events.time)))
        factors[:, self._events] = (doses / self._initial_doses)[:, self._groups]
        results = []
        for block in iterate_slices(len(doses), DOSE.block_entry_count // self._sample_count // len(self._is_planned)):
            predictions = self._simulate(scale_doses(self._regimen, factors[block]))
            predictions = predictions.reshape(self._sample_count, -1, len(self._is_planned)).swapaxes(0, 1)
            is_auc = self._weights is not None
            results.append((predictions @ self._weights)[..., None] if is_auc else predictions[..., self._is_planned])
        return np.concatenate(results) if results else np.empty(0)

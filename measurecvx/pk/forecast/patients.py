"""The forecast of new patients: predictions and doses under their posteriors."""

import functools
import math
import numbers
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri

from measurecvx.arrays import Array
from measurecvx.discrete import read_quantile_levels
from measurecvx.mixtures.forecast.forecast import Forecast
from measurecvx.numerics.fixed_draws import make_fixed_generator
from measurecvx.pk.diagnostics.predictive import PredictiveComponents
from measurecvx.pk.forecast.dosing import DoseLimits, DoseProblem, read_windows, select_adjustable_doses
from measurecvx.pk.forecast.regimens import check_errors, check_study, plan_auc
from measurecvx.pk.forecast.settings import FORECAST
from measurecvx.pk.study import EventKind, Study

if TYPE_CHECKING:
    from measurecvx.pk.fit import PopulationFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PatientForecast(Forecast):
    """The posteriors of the new `patients` of a population `fit`.

    A regimen is a study of some of those patients, by the same identifiers. It is simulated from its first row, so a
    regimen that continues a treatment lists the earlier doses too.
    """

    fit: PopulationFit
    patients: Study
    error_scale: float
    """The factor on the fit's `sd` in this forecast."""

    def predict(self, study: Study) -> Array:
        """The posterior mean (n,) of the prediction for each row of `study.observations`."""
        means = [self._simulate(regimen, index).mean(axis=0) for regimen, index in self._split_observed(study)]
        return np.concatenate([np.empty(0), *means])[study.file_order]

    def predict_quantiles(self, study: Study, q: ArrayLike, include_error: bool = False) -> Array:
        """Posterior quantiles (n, len(q)) for each row of `study.observations`.

        Args:
            study: A regimen.
            q: The levels, such as `[0.05, 0.5, 0.95]`.
            include_error: Whether they are those of a future measurement, and not of the true concentration.
        """
        levels = read_quantile_levels(q)
        quantiles = [np.empty((0, *levels.shape))]
        for regimen, index in self._split_observed(study):
            values = self._simulate_measurements(regimen, index) if include_error else self._simulate(regimen, index)
            quantiles.append(_compute_quantiles(values, levels))
        return np.concatenate(quantiles)[study.file_order]

    def predict_auc(
        self, regimen: Study, interval: tuple[float, float], q: ArrayLike | None = None, output: Hashable = None
    ) -> Array:
        """The area under the curve for each subject of `regimen`: its posterior mean, or its quantiles at `q`.

        Args:
            regimen: The doses and covariates. Its observations are ignored.
            interval: The first and the last time.
            q: Quantile levels, for a result of shape (subjects, len(q)).
            output: The label of the output. The default is the first.
        """
        areas = []
        for single, index in self._split_regimen(regimen):
            planned, weights = plan_auc(single, interval, "interval", self.fit.get_output_index(output))
            areas.append(self._simulate(planned, index) @ weights)
        values = np.transpose(areas)
        return values.mean(axis=0) if q is None else _compute_quantiles(values, read_quantile_levels(q))

    def optimize_dose(
        self,
        regimen: Study,
        target: Any,
        *,
        auc: tuple[float, float] | None = None,
        output: Hashable = None,
        start_time: float | None = None,
        dose_range: tuple[float, float] = (0.0, np.inf),
        dose_step: float | None = None,
        keep_ratios: bool = False,
    ) -> pd.DataFrame:
        """For each patient, the doses that maximize the probability of `target`.

        The times, routes and infusion durations are those of `regimen`, and its amounts are a first guess. Doses of
        one amount and route stay equal. If `regimen` starts with the patient's own doses, those stay as they were.

        Args:
            regimen: The doses, and the planned observations, which are rows without a value.
            target: `(low, high)`, which all planned observations must lie in, or one such pair for each of them.
            auc: Two times. `target` then applies to the area under the curve between them.
            output: The label of the output for `auc`. The default is the first.
            start_time: Adjust the doses from this time on, and no others.
            dose_range: The smallest and the largest dose.
            dose_step: Doses are multiples of this, such as a tablet's strength.
            keep_ratios: Multiply all adjusted doses by one factor, such as a loading and a maintenance dose.

        Returns:
            A row for each adjusted row of `regimen`, with `subject`, `time`, the `dose_count` with its additional
            doses, the `dose`, and the patient's `probability`. For a constant infusion, `dose` is the rate.
        """
        limits = DoseLimits.read(dose_range, dose_step)
        if not isinstance(start_time, numbers.Real | None):
            raise TypeError(f"start_time must be a number or None, not {start_time!r:.60}.")
        if output is not None and auc is None:
            raise ValueError("output selects the curve for auc. Without auc, each planned row names its own output.")
        regimens = list(self._split_regimen(regimen))
        if auc is None:
            is_planned = np.isnan(regimen.measurements.value)
            in_file_order = regimen.file_order[is_planned[regimen.file_order]]
            windows = np.tile([-np.inf, np.inf], (len(is_planned), 1))
            windows[in_file_order] = read_windows(target, len(in_file_order), "planned observations")
            subject_windows = np.split(windows, regimen.observation_offsets[1:-1])
        else:
            subject_windows = list(read_windows(target, len(regimens), "subjects")[:, None])
        tables = []
        for (single, index), windows in zip(regimens, subject_windows):
            is_adjusted = select_adjustable_doses(single, self.patients.take([index]), start_time)
            weights = None
            if auc is not None:
                single, weights = plan_auc(single, auc, "auc", self.fit.get_output_index(output))
            simulate = functools.partial(self._simulate, index=index)
            problem = DoseProblem(single, is_adjusted, weights, simulate, self.points.shape[1])
            tables.append(problem.solve(windows, limits, keep_ratios))
        return pd.concat(tables, ignore_index=True)

    def warn_of_misfits(self) -> None:
        """Warn of each patient whose measurements no point of its posterior sample explains."""
        for index, subject in enumerate(self.subjects):
            patient = self.patients.take([index])
            measurements = patient.measurements
            is_used = ~np.isnan(measurements.value)
            if not is_used.any():
                continue
            components = PredictiveComponents(
                *self.fit.predict_points(patient, self.points[index]), self.fit.error == "lognormal"
            )
            residuals = components.standardize(measurements.value)
            # A censored value has a residual only if the prediction is on the wrong side of its limit.
            residuals = np.where(residuals * measurements.censoring > 0, 0.0, np.nan_to_num(residuals))[:, is_used]
            best = residuals[np.vecdot(residuals, residuals).argmin()]
            if best @ best > chdtri(len(best), FORECAST.min_p_value):
                event = measurements.event[is_used][np.abs(best).argmax()]
                warnings.warn(
                    f"The model does not fit subject {subject!r}: at its best parameters, the value in "
                    f"{patient.describe_row(event)} is {np.abs(best).max():.1f} standard deviations from the "
                    "prediction. Its forecast is unreliable. Check its doses, times and units, or widen the domain.",
                    stacklevel=3,
                )

    def _split_regimen(self, regimen: Study) -> Iterator[tuple[Study, int]]:
        """Yield each subject of `regimen` as a study, with its index among the patients."""
        check_study(regimen, "The regimen")
        regimen = regimen.align_outputs(self.fit.outputs)
        indices = pd.Index(map(str, self.subjects)).get_indexer(list(map(str, regimen.subjects)))
        if (indices < 0).any():
            raise ValueError(
                f"The regimen has subject {regimen.subjects[indices.argmin()]!r}, but the forecast's patients are "
                f"{self.subjects!r:.200}. Use the same identifiers in both tables."
            )
        for position, index in enumerate(indices):
            single = regimen.take([position])
            _check_history(single, self.patients.take([index]))
            yield single, index

    def _split_observed(self, regimen: Study) -> list[tuple[Study, int]]:
        return [(single, index) for single, index in self._split_regimen(regimen) if len(single.measurements.event)]

    def _simulate(self, regimen: Study, index: int) -> Array:
        """Compute the predictions (sample_count, observation_count) of `regimen` for the patient at `index`."""
        from measurecvx.pk.simulator import Simulator

        fit = self.fit
        simulator = Simulator(fit.model, regimen, [*fit.domain.names, *fit.shared])
        return simulator.predict(fit.append_shared(self.points[index]))

    def _simulate_measurements(self, regimen: Study, index: int) -> Array:
        """Add stratified errors to the predictions of `regimen` for the patient at `index`: (n, observation_count)."""
        components = PredictiveComponents.from_points(self.fit, regimen, self.points[index])
        check_errors(components, regimen)
        shape = FORECAST.error_replicate_count, len(components.predictions), 1
        levels = (make_fixed_generator().permutation(math.prod(shape)) + 0.5) / math.prod(shape)
        return np.concatenate(components.add_errors(ndtri(levels).reshape(shape)))


def _compute_quantiles(values: Array, levels: Array) -> Array:
    """Compute the quantiles (k, *levels.shape) of `values` (n, k), which may be infinite and are not interpolated."""
    return np.moveaxis(np.quantile(values, levels, axis=0, method="inverted_cdf"), -1, 0)


def _check_history(regimen: Study, history: Study) -> None:
    """Raise if a one-subject `regimen` continues on the clock of `history`, without the drug that was given there."""
    events = regimen.events
    dose_times = history.events.time[history.events.kind == EventKind.DOSE]
    is_restart = (events.kind == EventKind.RESET) | (events.steady_state == 1)
    first_event = np.argmax(is_restart | (events.kind == EventKind.DOSE) | (events.kind == EventKind.OBSERVATION))
    if len(dose_times) and events.time[0] > max(dose_times[0], 0) and not is_restart[first_event]:
        raise ValueError(
            f"The regimen of subject {regimen.subjects[0]!r} starts at time {events.time[0]:g}, after the patient's "
            f"dose at time {dose_times[0]:g}, so it would omit the drug from earlier doses. List those doses in the "
            "regimen too, or start it at time 0 for a new course of treatment."
        )

"""The likelihood of a study's subjects, as a kernel."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.closures.snapshot import Snapshot
from measurecvx.domains import Box, Domain
from measurecvx.graph.builder import Node, list_ancestors
from measurecvx.graph.switching import SwitchingFunctions
from measurecvx.kernels import Kernel, KernelSource
from measurecvx.numerics.fixed_draws import make_fixed_generator
from measurecvx.pk.breakpoints import find_model_switching
from measurecvx.pk.engine import layout
from measurecvx.pk.engine.program import CompiledModel
from measurecvx.pk.engine.simd import LANE_COUNT
from measurecvx.pk.model import Model
from measurecvx.pk.scorer import Scorer
from measurecvx.pk.settings import LIKELIHOOD
from measurecvx.pk.simulator import Simulator, run_subjects
from measurecvx.pk.study import EventKind, Study
from measurecvx.pk.symbolic.equations import bind_environment
from measurecvx.pk.symbolic.source import generate_source

ERROR_MODELS = ("normal", "lognormal")


class PopulationLikelihood(KernelSource):
    """The log-likelihood of each subject of `study`. The arguments are those of `fit_population`."""

    def __init__(self, model: Model, study: Study, sd: float | Callable, error: str = "normal") -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be an mc.pk.Model or an mc.pk.LinearModel, not {model!r:.60}.")
        if not isinstance(study, Study):
            raise TypeError(f"study must be the result of mc.pk.read_study, not a {type(study).__name__}.")
        if not callable(sd) and not isinstance(sd, numbers.Real):
            raise TypeError(f"sd must be a number or a function sd(row, p), not {sd!r:.60}.")
        if not callable(sd) and not 0 < sd < np.inf:
            raise ValueError(f"sd must be positive and finite, not {sd}.")
        if error not in ERROR_MODELS:
            raise ValueError(f"error must be 'normal' or 'lognormal', not {error!r:.60}.")
        measurements = study.measurements
        for row in np.flatnonzero((measurements.value <= 0) & (error == "lognormal"))[:1]:
            raise ValueError(
                f"{study.describe_row(measurements.event[row])}: the value is {measurements.value[row]:g}, but "
                "lognormal errors need a positive one. Censor it at the assay's limit, or use error='normal'."
            )
        self.model = model.snapshot()
        self.study = study
        self.sd = Snapshot(sd) if callable(sd) else float(sd)
        self.error = error

    @property
    def subjects(self) -> list[Any]:
        return self.study.subjects

    def __len__(self) -> int:
        return len(self.study.subjects)

    def __call__(self, values: Any) -> Array:
        """Compute each subject's log-likelihood from a dict of the parameters' `values`."""
        point = Box({name: (value, value) for name, value in dict(values).items()})
        return self.build_kernel(point).evaluate(point.lower[None])[0]

    def build_kernel(self, domain: Domain) -> PopulationKernel:
        return PopulationKernel(self, domain)


class PopulationKernel(Kernel):
    """A likelihood on a domain whose coordinates are named after the parameters."""

    black_box_cause = "a compiled pharmacokinetic model"

    def __init__(self, likelihood: PopulationLikelihood, domain: Domain) -> None:
        self.likelihood = likelihood
        self.domain = domain
        self.shape = (len(likelihood),)
        self.simulator = Simulator(likelihood.model, likelihood.study, domain.names, domain)
        self._sd = self._record_sd()
        regimens = self.simulator.schedule.regimens
        self._scorer = Scorer(self._build_program(), regimens, self.operation_count, self.row_operation_count)

    def __reduce__(self) -> tuple[Any, ...]:
        return PopulationKernel, (self.likelihood, self.domain)

    def _record_sd(self) -> Node:
        study = self.likelihood.study
        recorder = self.simulator.equations.recorder
        symbols = recorder.symbols
        if not callable(self.likelihood.sd):
            return symbols.builder.add_constant(self.likelihood.sd)
        measurements = study.measurements
        sd = symbols.builder.add_constant(np.nan)
        for position, output in enumerate(np.unique(measurements.output).tolist()):
            nodes = recorder.record(self.likelihood.sd, "sd", "row", output)
            if len(nodes) != 1:
                raise ValueError(f"`sd` returned {len(nodes)} values. Return one, and choose it by row.output.")
            if symbols.depends_on(nodes, [symbols.header[layout.ASSAY_SD]]):
                is_missing = np.isnan(measurements.assay_sd) & ~np.isnan(measurements.value)
                for row in np.flatnonzero(is_missing & (measurements.output == output))[:1]:
                    raise ValueError(
                        f"{study.describe_row(measurements.event[row])}: `sd` reads row.assay_sd, but the row has no "
                        "coefficients C0 to C3. Add them to the table, or write the polynomial in `sd`."
                    )
            is_output = symbols.header[layout.OUTPUT] == output
            sd = symbols.builder.apply(np.where, is_output, nodes[0], sd) if position else nodes[0]
        return sd

    def _build_program(self) -> CompiledModel:
        study = self.likelihood.study
        measurements = study.measurements
        program = self.simulator.program
        symbols = self.simulator.equations.symbols
        covariates = symbols.find_used([self._sd], symbols.covariates)
        environment = [
            *symbols.header,
            *symbols.parameters,
            *(symbols.covariates[i] for i in covariates),
            symbols.origin,
        ]
        # The time comes with the covariates, in the slot of `origin`.
        bindings = bind_environment(environment)
        bindings[symbols.time.index] = bindings[symbols.origin.index]
        events = measurements.event
        is_lognormal = self.likelihood.error == "lognormal"
        magnitudes = np.zeros(self.size)
        np.fmax.at(magnitudes, study.observation_subjects, np.abs(measurements.value))
        values = {
            "is_lognormal": is_lognormal,
            "value": measurements.value,
            "transformed_value": np.log(measurements.value) if is_lognormal else measurements.value,
            "censoring": measurements.censoring,
            "assay_sd": measurements.assay_sd,
            "noise_level": LIKELIHOOD.noise_fraction * magnitudes[study.observation_subjects],
            "sd_covariate_count": len(covariates) + 1,
            "sd_covariates": np.column_stack(
                [study.events.covariates[events][:, covariates], study.events.time[events]]
            ),
        }
        return replace(
            program,
            sources={**program.sources, "sd": generate_source([self._sd], bindings)},
            values={**program.values, **values},
            vector_counts={**program.vector_counts, "sd_environment": len(environment)},
        )

    @cached_property
    def operation_count(self) -> float:  # type: ignore[override]
        simulation, scoring = self._subject_operation_counts
        return float(simulation[self.simulator.schedule.representatives].sum() + scoring.sum())

    @cached_property
    def row_operation_count(self) -> float:  # type: ignore[override]
        return float(self._subject_operation_counts.sum(axis=0).mean())

    @cached_property
    def _subject_operation_counts(self) -> Array:
        """(2, subject_count), to simulate and to score. Eight operations on a lane cost as much as one of NumPy's."""
        study = self.likelihood.study
        functions = self.simulator.equations.functions
        size = self.likelihood.model.compartment_count
        propagation = 20 * size**1.5 if "free_response" in functions else 20 * size**3 * ("coefficients" in functions)
        # A dose may start and end between events, and a steady state simulates several intervals.
        counts = 1 + (study.events.kind == EventKind.DOSE) + (study.events.steady_state > 0) * 4 * (size + 1)
        counts = np.add.reduceat(counts, study.event_offsets[:-1])
        if "derivatives" in functions:
            # The number of steps varies a hundredfold between models, so it is counted on one batch.
            schedule = self.simulator.schedule
            points = self.domain.core.sample(LANE_COUNT, make_fixed_generator())
            results = np.empty((LANE_COUNT, len(study.measurements.event)))
            evaluation_count = run_subjects(self.simulator.program, schedule.regimens, points, results)
            evaluation = len(list_ancestors(functions["derivatives"])) + 12 * size
            propagation += evaluation * evaluation_count / counts[schedule.representatives].sum()
        return np.array([counts * (propagation + 20), 8 + 40 * np.diff(study.observation_offsets)]) / 8

    @cached_property
    def switching(self) -> SwitchingFunctions | None:
        return find_model_switching(self.simulator, self._sd, self.domain)

    def evaluate(self, points: Array) -> Array:
        return self._compute_valid_scores(points, None)

    def evaluate_rows(self, points: Array, rows: Indices) -> Array:
        if len(rows) != len(points) or (len(rows) and not 0 <= rows.min() <= rows.max() < self.size):
            raise IndexError(f"rows must have a subject's index, from 0 to {self.size - 1}, for each point.")
        return self._compute_valid_scores(points, rows)[:, 0]

    def _compute_valid_scores(self, points: Array, rows: Indices | None) -> Array:
        points = self.simulator.read_points(points)
        scores = self._scorer.compute_scores(points, rows)
        if scores.max(initial=0) < np.inf:
            return scores
        undefined = np.flatnonzero(~(scores < np.inf).all(axis=1))
        inside = self.simulator.move_off_faces(points[undefined])
        scores[undefined] = self._scorer.compute_scores(inside, None if rows is None else rows[undefined])
        for index, column in np.argwhere(~(scores < np.inf))[:1]:
            self._raise_undefined(points[index], column if rows is None else rows[index])
        return scores

    def check_identifiable(self) -> None:
        """Raise if no function reads a parameter, or if an observation is impossible whatever the parameters."""
        for name in self.domain.names:
            if name not in self.simulator.equations.recorder.read_names:
                raise ValueError(
                    f"Neither the model nor `sd` reads the parameter {name}. Remove it from the box, or check the "
                    "model: a LinearModel reads ka only with oral=True, and tlag only with lag=True."
                )
        study = self.likelihood.study
        measurements = study.measurements
        points = self.domain.core.sample(LANE_COUNT, make_fixed_generator())
        for subject in np.flatnonzero((self.evaluate(points) == -np.inf).all(axis=0)).tolist():
            rows = np.arange(*study.observation_offsets[subject : subject + 2])
            predictions = self.simulator.predict_subject(points, subject)
            is_impossible = (self.compute_sd(points, predictions, rows) == 0).all(axis=0)
            is_impossible |= (predictions == 0).all(axis=0) & (self.likelihood.error == "lognormal")
            is_impossible &= ~np.isnan(measurements.value[rows]) & (measurements.censoring[rows] != 1)
            # After a dose, a lag time that these points miss may explain the value.
            first_event = study.event_offsets[subject]
            for row in rows[is_impossible]:
                event = measurements.event[row]
                is_earlier = study.events.time[first_event:event] < study.events.time[event]
                if (
                    predictions[:, row - rows[0]].any()
                    or not (study.events.kind[first_event:event] == EventKind.DOSE)[is_earlier].any()
                ):
                    raise ValueError(
                        f"{study.describe_row(event)}: the value {measurements.value[row]:g} has zero likelihood at "
                        f"any parameters, with the prediction {predictions[0, row - rows[0]]:g} and no additive error. "
                        "Add a constant term to a normal error, or remove the observation."
                    )

    def compute_sd(self, points: Array, predictions: Array, rows: Indices | slice = slice(None)) -> Array:
        """Compute the errors (n, k) of the measurements `rows`, from `points` (n, dim) and their `predictions` (n, k).

        They are on the log scale for lognormal errors. A planned observation's prediction serves as its value.
        """
        measurements = self.likelihood.study.measurements.take(rows)  # type: ignore[arg-type]
        values = np.where(np.isnan(measurements.value), predictions, measurements.value)
        with np.errstate(all="ignore"):
            assay_sd = sum(coefficient * values**k for k, coefficient in enumerate(measurements.assay_coefficients.T))
        header = {
            layout.PREDICTION: predictions,
            layout.VALUE: values,
            layout.ASSAY_SD: assay_sd,
            layout.OUTPUT: measurements.output,
        }
        return np.array(self.simulator.evaluate_at_events(self._sd, points, measurements.event, header), dtype=float)

    def _raise_undefined(self, point: Array, subject: int) -> NoReturn:
        study = self.likelihood.study
        rows = np.arange(*study.observation_offsets[subject : subject + 2])
        predictions = self.simulator.predict_subject(point[None], subject)
        sd = self.compute_sd(point[None], predictions, rows)[0]
        values = study.measurements.value[rows]
        is_invalid = ~((sd > 0) & (sd < np.inf)) & ~np.isnan(values)
        # A zero error is undefined only at a zero residual, so other causes come first.
        index = np.argmax(is_invalid * (1 + ((sd != 0) | (values == predictions[0]))))
        raise ValueError(
            f"{study.describe_row(study.measurements.event[rows[index]])}: `sd` must be positive, but it returned "
            f"{sd[index]:.6g} for the value {values[index]:.6g} and the prediction {predictions[0, index]:.6g}, at "
            f"{self.simulator.describe_point(point)}. Add a constant term to the error, or remove the observation."
        )

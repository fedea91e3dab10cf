"""A model compiled for one study: its predictions at many parameter values."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.graph.builder import Node
from measurecvx.pk.engine import layout, series
from measurecvx.pk.engine.collocation import plan_collocation
from measurecvx.pk.engine.elimination import SLOT_COUNT
from measurecvx.pk.engine.program import CompiledModel
from measurecvx.pk.engine.settings import COLLOCATION
from measurecvx.pk.schedule import Schedule
from measurecvx.pk.settings import LIKELIHOOD
from measurecvx.pk.study import DoseKind, EventKind, Study
from measurecvx.pk.symbolic.equations import Equations

if TYPE_CHECKING:
    from measurecvx.pk.model import Model


class Simulator:
    """Predicts the observations of `study`, in the order of `study.measurements`, from the parameters `names`.

    A prediction is infinite where the state diverges or has no steady state. An undefined one raises ValueError,
    unless the point is on a face of `domain` and the prediction has a limit there, as at a peripheral volume of zero.
    """

    def __init__(self, model: Model, study: Study, names: Sequence[str], domain: Domain | None = None) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"study must be the result of mc.pk.read_study, not a {type(study).__name__}.")
        self.model = model
        self.study = study
        self.names = tuple(names)
        self.domain = domain
        self.equations = equations = Equations(model, study, self.names)
        self._check_events()
        self.schedule = Schedule(study, equations.covariates, equations.sloped_covariates)
        sources, environment_size = equations.generate_sources()
        values = self.schedule.arrays | {
            "state_count": model.compartment_count,
            "parameter_count": len(self.names),
            "covariate_count": len(equations.covariate_symbols),
            "is_linear": equations.linear_system is not None,
            "has_constant_input": equations.has_constant_input,
            "is_accumulator": np.array(equations.accumulators),
            "tolerance": model.tolerance,
        }
        dose_counts = np.add.reduceat(study.events.kind == EventKind.DOSE, study.event_offsets[:-1], dtype=np.intp)
        vector_counts = {
            "environment": environment_size,
            "pending_doses": (dose_counts.max() + 1) * layout.PENDING_DOSE_SIZE,
            "function_values": max(layout.DOSING_BLOCK_COUNT * model.compartment_count, len(equations.outputs)),
            "predictions": np.diff(study.observation_offsets).max(),
        }
        if equations.sloped_entries:
            sloped_values, sloped_counts = _lay_out_sloped_system(equations)
            values |= sloped_values
            vector_counts |= sloped_counts
        self.program = CompiledModel(sources, values, {name: int(count) for name, count in vector_counts.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.model, self.study, self.names, self.domain)

    def predict(self, points: Array) -> Array:
        """Compute the predictions (n, observation_count) at `points` (n, len(names))."""

        def simulate(points: Array) -> Array:
            predictions = np.empty((len(points), len(self.study.measurements.event)))
            run_subjects(self.program, self.schedule.regimens, points, predictions)
            return predictions

        return self._compute_predictions(simulate, points, 0)

    def predict_subject(self, points: Array, subject_index: int) -> Array:
        """Compute the predictions (n, k) of one subject's k observations at `points` (n, len(names))."""
        subject_index = range(len(self.study.subjects))[subject_index]
        first, stop = self.study.observation_offsets[subject_index : subject_index + 2]

        def simulate(points: Array) -> Array:
            predictions = np.empty((len(points), stop - first))
            run_pairs(self.program, points, np.full(len(points), subject_index), predictions)
            return predictions

        return self._compute_predictions(simulate, points, first)

    def move_off_faces(self, points: Array) -> Array:
        """Move the coordinates of `points` (n, dim) that are at an end of their range a tiny step into it."""
        if self.domain is None:
            return points
        steps = LIKELIHOOD.face_offset * self.domain.get_length_scales(points)
        return points + steps * (points == self.domain.lower) - steps * (points == self.domain.upper)

    def read_points(self, points: Array) -> Array:
        points = np.ascontiguousarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != len(self.names):
            raise ValueError(f"points has shape {points.shape}, but needs a column for each of {list(self.names)}.")
        return points

    def describe_point(self, point: Array) -> str:
        return ", ".join(f"{name}={value:.6g}" for name, value in zip(self.names, point))

    def _check_events(self) -> None:
        study = self.study
        events = study.events
        state_count = self.model.compartment_count
        output_count = len(self.equations.outputs)
        is_dose = events.kind == EventKind.DOSE
        for event in np.flatnonzero(is_dose & (events.compartment >= state_count))[:1]:
            raise ValueError(
                f"{study.describe_row(event)}: the dose goes to compartment {events.compartment[event] + 1}, but the "
                f"model has {state_count}."
            )
        for name, kind in (("rate", DoseKind.MODELLED_RATE), ("duration", DoseKind.MODELLED_DURATION)):
            if getattr(self.model, name) is None:
                for event in np.flatnonzero(is_dose & (events.dose_kind == kind))[:1]:
                    raise ValueError(
                        f"{study.describe_row(event)}: the dose has a modelled {name}, but the model has no "
                        f"function `{name}`."
                    )
        if not study.has_numbered_outputs and len(study.outputs) != output_count:
            raise ValueError(
                f"The study has the outputs {list(study.outputs)}, but the model returns {output_count}. Return one "
                "for each label, in that order, or select the rows of the table that the model predicts."
            )
        if study.has_numbered_outputs and study.observed_compartment not in (None, 1) and output_count > 1:
            raise ValueError(
                f"The observations have CMT = {study.observed_compartment}, which does not say which of the model's "
                f"{output_count} outputs they measure. Add a column DVID with the output's number."
            )
        for row in np.flatnonzero(study.measurements.output >= output_count)[:1]:
            raise ValueError(
                f"{study.describe_row(study.measurements.event[row])}: the observation is of output "
                f"{study.measurements.output[row] + 1}, but the model returns {output_count}."
            )

    def _compute_predictions(self, simulate: Callable[[Array], Array], points: Array, first_observation: int) -> Array:
        points = self.read_points(points)
        predictions = simulate(points)
        if (undefined := np.flatnonzero(np.isnan(predictions).any(axis=1))).size:
            predictions[undefined] = simulate(self.move_off_faces(points[undefined]))
            for index, column in np.argwhere(np.isnan(predictions))[:1]:
                self._raise_undefined(points[index], first_observation + column)
        return predictions

    def _raise_undefined(self, point: Array, observation: int) -> NoReturn:
        study = self.study
        last_event = study.measurements.event[observation]
        first_event = study.event_offsets[study.observation_subjects[observation]]
        for event in range(first_event, last_event):
            if study.events.kind[event] != EventKind.DOSE:
                continue
            modelled = {DoseKind.MODELLED_RATE: ["rate"], DoseKind.MODELLED_DURATION: ["duration"]}
            for name in ["lag", "bioavailability", *modelled.get(study.events.dose_kind[event], [])]:
                node = self.equations.dosing[name][study.events.compartment[event]]
                value = self.evaluate_at_events(node, point[None], np.array([event])).item()
                if not 0 <= value < np.inf:
                    raise ValueError(
                        f"{study.describe_row(event)}: the dose's {name} is {value:.6g} at "
                        f"{self.describe_point(point)}. It must be finite, and zero or more."
                    )
        raise ValueError(
            f"{study.describe_row(last_event)}: the prediction is NaN at {self.describe_point(point)}. Check the model "
            "for a division by zero, a root or logarithm of a negative number, or a derivative that changes sign at a "
            "discontinuity, and keep the parameters' ranges where it is defined."
        )

    def evaluate_at_events(self, node: Node, points: Array, events: Indices, header: dict | None = None) -> Array:
        """Compute an expression that is free of the state, at `points` (n, dim) and `events` (k,): an array (n, k).

        `header` has the values of further entries of the environment, by slot, each of which broadcasts to (n, k).
        """
        symbols = self.equations.symbols
        columns = {layout.TIME: self.study.events.time[events], **(header or {})}
        columns |= {symbols.get_position(symbol): x[:, None] for symbol, x in zip(symbols.parameters, points.T)}
        columns |= {
            symbols.get_position(symbol): values
            for symbol, values in zip(symbols.covariates, self.study.events.covariates[events].T)
        }
        return np.broadcast_to(symbols.evaluate(node, columns), (len(points), len(events)))


def _lay_out_sloped_system(equations: Equations) -> tuple[dict[str, Any], dict[str, int]]:
    """Return the context's values and buffer sizes for the methods that solve a linear system with sloped entries."""
    assert equations.linear_system is not None
    symbols = equations.symbols
    pattern = tuple(equations.sloped_entries)
    rows, columns = np.transpose(pattern)
    covariates = [symbols.covariates[index] for index in equations.sloped_covariates]
    is_sloped = np.array([symbols.depends_on([entry], covariates) for entry in equations.sloped_entries.values()])
    values = {"entry_count": len(pattern), "entry_rows": rows, "entry_columns": columns, "is_entry_sloped": is_sloped}
    vector_counts = {"series_workspace": series.count_workspace_vectors(equations.state_count, len(pattern))}
    blocks = tuple(equations.linear_system.blocks)
    if max(map(len, blocks)) <= COLLOCATION.max_block_size:
        plan = plan_collocation(blocks, pattern, tuple(is_sloped.tolist()))
        values |= {**plan, "has_collocation_plan": True}
        vector_counts["collocation_workspace"] = plan["collocation_code"][SLOT_COUNT] + equations.state_count
    return values, vector_counts


def run_subjects(
    program: CompiledModel, regimens: Indices, points: Array, results: Array, thread_count: int = 1
) -> int:
    """Write each subject's results at every point, each regimen once. Return the count of `CompiledModel.run`.

    A subject whose entry of `regimens` is negative is left out.
    """
    subjects = regimens.argsort(kind="stable")
    stops = np.bincount(regimens + 1).cumsum()
    tasks = np.zeros((len(stops) - 1, layout.TASK_SIZE), dtype=np.int64)
    tasks[:, layout.POINT_STOP] = len(points)
    tasks[:, layout.FIRST_SUBJECT] = stops[:-1]
    tasks[:, layout.SUBJECT_STOP] = stops[1:]
    return program.run(points, np.arange(len(points)), subjects, tasks, results, True, thread_count)


def run_pairs(program: CompiledModel, points: Array, subjects: Indices, results: Array, thread_count: int = 1) -> None:
    """Write the results of subject `subjects[i]` at `points[i]` to the start of `results[i]`."""
    counts = np.bincount(subjects)
    present = counts.nonzero()[0]
    tasks = np.empty((len(present), layout.TASK_SIZE), dtype=np.int64)
    tasks[:, layout.POINT_STOP] = counts[present].cumsum()
    tasks[:, layout.FIRST_POINT] = tasks[:, layout.POINT_STOP] - counts[present]
    tasks[:, layout.FIRST_SUBJECT] = np.arange(len(present))
    tasks[:, layout.SUBJECT_STOP] = tasks[:, layout.FIRST_SUBJECT] + 1
    program.run(points, subjects.argsort(kind="stable"), present, tasks, results, False, thread_count)

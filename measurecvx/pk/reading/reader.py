"""`read_study`: an event table as a `Study`."""

import numbers
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from measurecvx.pk.reading.consistency import check_time_units, check_unsupported_columns
from measurecvx.pk.reading.covariates import read_covariates, select_interpolations
from measurecvx.pk.reading.doses import read_doses, read_event_ids
from measurecvx.pk.reading.layouts import select_layout
from measurecvx.pk.reading.observations import normalize_label, read_assay_coefficients, read_outputs, read_values
from measurecvx.pk.reading.schedule import build_schedule
from measurecvx.pk.reading.sources import load_table
from measurecvx.pk.reading.table import EventTable
from measurecvx.pk.reading.times import read_times
from measurecvx.pk.study import EventKind, Events, Measurements, Study

SUMMARY_LABELS = ("total", "totals", "subtotal", "grandtotal", "sum", "mean", "average")


def read_study(
    source: Any,
    covariate_interpolation: str | Mapping[str, str] | None = None,
    negative_addl: str | None = None,
    *,
    outputs: Sequence[Hashable] | None = None,
    infusion_compartment: int | None = None,
    date_order: str | None = None,
    keep_missing: bool | None = None,
) -> Study:
    """Read an event table in the layout of NONMEM (it has `AMT`) or of Pmetrics.

    Args:
        source: A path, an open file, or a data frame of pandas or Polars.
        covariate_interpolation: "next", "previous" or "linear", or a dict of those by covariate. The default is "next"
            for NONMEM and "linear" for Pmetrics. A column whose name ends in `!` has "previous".
        negative_addl: What `ADDL = -1` means: "steady_state" or "earlier_doses".
        outputs: The table's output labels, in the order of the model's outputs. By default a number is the output's
            position, from 1, and text labels are in order of first appearance.
        infusion_compartment: The compartment, from 1, that takes every infusion whatever its row names. Pmetrics
            files give an oral dose and an infusion of one drug the same `INPUT`.
        date_order: "mdy", "dmy" or "ymd", for dates that can be read in more than one order.
        keep_missing: Whether an observation row without a value is a planned observation, which gets a prediction.
            The default is True for a regimen, which is a table without any measured value, and False otherwise.

    Raises:
        ValueError: For a cell that is invalid or ambiguous, with its row, its column and the cause, and for a study
            of more than 1,000,000 events.
    """
    check_options(negative_addl, outputs, infusion_compartment, date_order)
    table = load_table(source)
    layout = select_layout(table.columns)
    methods = select_interpolations(table, layout, covariate_interpolation)
    check_time_units(table)

    subjects, row_subjects = read_subjects(table)
    event_ids = read_event_ids(table, layout)
    is_subject_start = np.diff(row_subjects, prepend=-1) != 0
    is_reset = event_ids >= 3
    occasion_starts = np.maximum.accumulate(np.where(is_subject_start | is_reset, np.arange(len(event_ids)), 0))
    times = read_times(table, occasion_starts, date_order)
    doses = read_doses(table, layout, event_ids, negative_addl, infusion_compartment)

    values, censoring = read_values(table, layout, event_ids)
    is_measured = ~np.isnan(values)
    keeps_missing = not is_measured.any() if keep_missing is None else keep_missing
    is_observation = event_ids == 0 if keeps_missing else is_measured
    kinds = np.select(
        [np.isin(event_ids, (1, 4)), is_observation], [EventKind.DOSE, EventKind.OBSERVATION], EventKind.OTHER
    )
    check_unsupported_columns(table, layout, kinds, doses, censoring)
    row_outputs = read_outputs(table, layout, is_observation, outputs)

    schedule = build_schedule(table, layout, times, kinds, doses, is_subject_start, is_reset)
    rows = schedule.row_index
    covariates = read_covariates(table, layout, methods, schedule, row_subjects[rows])
    is_dose = schedule.kind == EventKind.DOSE
    steady_states = doses.steady_state[rows] * (is_dose & ~schedule.is_additional)
    events = Events(
        time=schedule.time,
        kind=schedule.kind,
        compartment=doses.compartment[rows] * is_dose,
        amount=doses.amount[rows] * is_dose,
        dose_kind=doses.dose_kind[rows] * is_dose,
        rate=doses.rate[rows] * is_dose,
        duration=doses.duration[rows] * is_dose,
        steady_state=steady_states,
        interval=doses.interval[rows] * (steady_states > 0),
        row=table.rows[rows],
        covariates=covariates.values[0],
        covariates_from=covariates.values[1],
        covariates_to=covariates.values[2],
    )
    observation_events = np.flatnonzero(schedule.kind == EventKind.OBSERVATION)
    observation_rows = rows[observation_events]
    measurements = Measurements(
        event=observation_events,
        output=row_outputs.indices[observation_rows],
        value=values[observation_rows],
        censoring=censoring[observation_rows],
        assay_coefficients=read_assay_coefficients(table, is_observation)[observation_rows],
        file_position=observation_rows,
    )
    return Study(
        subjects=subjects,
        events=events,
        event_offsets=np.searchsorted(row_subjects[rows], np.arange(len(subjects) + 1)),
        measurements=measurements,
        covariate_names=covariates.names,
        covariate_errors=covariates.errors,
        covariate_levels=covariates.levels,
        outputs=row_outputs.labels,
        has_numbered_outputs=row_outputs.is_numbered,
        observed_compartment=row_outputs.compartment,
        source=table.source,
    )


def check_options(
    negative_addl: str | None,
    outputs: Sequence[Hashable] | None,
    infusion_compartment: int | None,
    date_order: str | None,
) -> None:
    if negative_addl not in (None, "steady_state", "earlier_doses"):
        raise ValueError(f"negative_addl must be 'steady_state' or 'earlier_doses', not {negative_addl!r}")
    if date_order not in (None, "mdy", "dmy", "ymd"):
        raise ValueError(f"date_order must be 'mdy', 'dmy' or 'ymd', not {date_order!r}")
    if outputs is not None and (isinstance(outputs, str) or not 0 < len(set(outputs)) == len(outputs)):
        raise ValueError(f"outputs must be a list of distinct labels, not {outputs!r}")
    is_valid = isinstance(infusion_compartment, numbers.Integral) and infusion_compartment >= 1
    if infusion_compartment is not None and not is_valid:
        raise ValueError(f"infusion_compartment must be a compartment number, from 1, not {infusion_compartment!r}")


def read_subjects(table: EventTable) -> tuple[list[Hashable], np.ndarray]:
    """Return the identifiers, which are integers if all are whole numbers, and the subject index of each row."""
    column = table.get_column("id")
    table.reject(~column.is_present, "id", "every row needs its subject's identifier")
    codes, identifiers = pd.factorize(column.map(normalize_label, object))
    if not all(isinstance(identifier, int) for identifier in identifiers):
        codes, identifiers = pd.factorize(column.map(lambda cell: cell, object))
    spellings = pd.Series([simplify_identifier(identifier) for identifier in identifiers])
    if (is_variant := spellings.duplicated().to_numpy()).any():
        other = identifiers[np.argmax(spellings == spellings[np.argmax(is_variant)])]
        table.reject(
            is_variant[codes], "id", f"it may be {other!r} spelled another way. Make the two equal or distinct"
        )
    is_summary = spellings.str.rstrip(":").isin(SUMMARY_LABELS).to_numpy() & (np.bincount(codes) == 1)
    table.reject(is_summary[codes], "id", "this looks like a spreadsheet's summary row, not a subject. Delete it")
    # NONMEM would start a new subject here, and PMcore would continue the earlier one.
    cause = "this subject's rows are not contiguous. Sort the rows by subject, or give each subject its own identifier"
    table.reject(np.diff(codes, prepend=0) < 0, "id", cause)
    return identifiers.tolist(), codes


def simplify_identifier(identifier: Hashable) -> str:
    """Return `identifier` without the differences that typing makes: case, Unicode form, spaces and a final mark."""
    text = unicodedata.normalize("NFKC", str(identifier)).casefold()
    return "".join(filter(str.isprintable, text)).replace(" ", "").rstrip(".,;")

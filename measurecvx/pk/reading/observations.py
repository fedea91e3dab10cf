"""The observation of each row: its value, censoring, output and assay coefficients."""

import dataclasses
import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from measurecvx.pk.reading.doses import read_reserved
from measurecvx.pk.reading.layouts import ASSAY_COLUMNS, PMETRICS, TableLayout
from measurecvx.pk.reading.table import EXPECTED_NUMBER, EventTable
from measurecvx.pk.settings import READING

MISSING_CODE = -99
CENSORING_LABELS = {"none": 0, "bloq": 1, "aloq": -1}
INEQUALITY = re.compile(r"([<>])=?\s*(.+)")
INTEGER = re.compile(r"-?(0|[1-9]\d*)([.,]0*)?")


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    """The zero-based output of each row, `(row_count,)`, with the fields of `Study` that describe the outputs."""

    indices: np.ndarray
    labels: tuple[Hashable, ...]
    is_numbered: bool
    compartment: int | None = None


def normalize_label(cell: Any) -> Any:
    """Return a whole number, or its plain spelling, as an int. Other labels, such as "007", stay as they are."""
    if isinstance(cell, str) and INTEGER.fullmatch(cell):
        return int(re.split("[.,]", cell)[0])
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def read_values(table: EventTable, layout: TableLayout, event_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's measured value, NaN if it has none, and its censoring code."""
    column = table.get_column(layout.value)
    missing_flags = read_reserved(table, layout, "mdv")
    table.reject(~np.isin(missing_flags, (0, 1)), "mdv", "expected 0 or 1")

    def parse_value(cell: Any) -> tuple[float, float]:
        if isinstance(cell, str) and (match := INEQUALITY.fullmatch(cell)):
            return table.parse_number(match[2]), 1 if match[1] == "<" else -1
        return table.parse_number(cell), 0

    values, inequalities = column.map(parse_value).T
    is_given = column.is_present & (missing_flags == 0) & ((values != MISSING_CODE) | (layout is not PMETRICS))
    is_measured = is_given & (event_ids == 0)
    cause = f"{EXPECTED_NUMBER}. Below a limit of quantification, give the limit, and CENS = 1"
    table.reject(is_measured & ~np.isfinite(values), layout.value, cause)
    table.reject(is_measured & (values == MISSING_CODE), layout.value, "write . or give MDV = 1 for a missing value")
    is_dropped = is_given & ~is_measured & (np.abs(values) > 0)
    # NONMEM's own tables have predictions in the DV of dose rows, and say so by EVID alone.
    if is_dropped.any() and (layout is PMETRICS or "evid" not in table.columns or "mdv" in table.columns):
        cell = table.describe_cell(int(np.argmax(is_dropped)), layout.value)
        warnings.warn(
            f"{cell}: the row is not an observation, so the value is unused. Give it its own row", stacklevel=3
        )

    def parse_censoring(cell: Any) -> float:
        return 0 if cell is None else CENSORING_LABELS.get(str(cell).lower(), table.parse_number(cell))

    codes = np.where((event_ids == 0) & (missing_flags == 0), table.get_column("cens").map(parse_censoring), 0)
    table.reject(~np.isin(codes, (-1, 0, 1)), "cens", "expected 0 or none, 1 or bloq (below), -1 or aloq (above)")
    table.reject((codes != 0) & ~is_measured, layout.value, "a censored observation needs its limit as its value")
    table.reject(codes * inequalities < 0, "cens", f"it contradicts the inequality in {column.header}")
    return np.where(is_measured, values, np.nan), np.where(is_measured, np.sign(codes + inequalities), 0).astype(int)


def read_assay_coefficients(table: EventTable, is_observation: np.ndarray) -> np.ndarray:
    """Return C0 to C3, `(row_count, 4)`. A row with none has NaN, and otherwise a missing coefficient is zero."""
    if "c0" not in table.columns:
        return np.full((len(table.rows), len(ASSAY_COLUMNS)), np.nan)
    coefficients = np.column_stack([table.read_numbers(name, is_observation) for name in ASSAY_COLUMNS])
    return np.where(np.isnan(coefficients).all(axis=1, keepdims=True), np.nan, np.nan_to_num(coefficients))


def read_outputs(
    table: EventTable, layout: TableLayout, is_observation: np.ndarray, outputs: Sequence[Hashable] | None
) -> Outputs:
    """Return the output of each observation, from DVID or OUTEQ, or else from NONMEM's CMT."""
    has_output_column = (table.get_column(layout.output).is_present & is_observation).any()
    name = layout.output if has_output_column or layout is PMETRICS else layout.compartment
    cells = table.get_column(name).map(normalize_label, object)
    cells[~is_observation] = None
    codes, uniques = pd.factorize(cells)
    labels = uniques.tolist()
    if len(labels if outputs is None else outputs) > 1:
        table.reject(is_observation & (codes < 0), name, "with several outputs, each observation must name its own")
    if outputs is not None:
        indices = np.append(
            pd.Index([normalize_label(label) for label in outputs], dtype=object).get_indexer(labels), 0
        )
        table.reject(indices[codes] < 0, name, f"it is not in outputs={list(outputs)}")
        return Outputs(indices[codes], tuple(outputs), is_numbered=False)
    if not all(isinstance(label, int) for label in labels):
        return Outputs(codes.clip(0), tuple(labels), is_numbered=False)
    numbers = np.append(labels, labels[0] if labels else 1).astype(float)[codes]
    if name == layout.compartment and len(labels) > 1:
        return Outputs(np.searchsorted(sorted(labels), numbers), tuple(sorted(labels)), is_numbered=False)
    if name == layout.compartment or labels == [0]:
        return Outputs(np.zeros_like(codes), (1,), is_numbered=True, compartment=max(labels, default=0) or None)
    cause = "outputs are numbered from 1. For other codes, list them in the model's order, as in outputs=[0, 1]"
    table.reject(is_observation & ((numbers < 1) | (numbers >= READING.max_index)), name, cause)
    return Outputs(numbers.astype(int) - 1, tuple(range(1, max(labels, default=1) + 1)), is_numbered=True)

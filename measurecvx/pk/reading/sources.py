"""A delimited text file or a data frame as an `EventTable`."""

import csv
import io
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import charset_normalizer
import narwhals as nw
import numpy as np
import pandas as pd

from measurecvx.pk.reading.layouts import NONMEM, PMETRICS, normalize_name, select_layout
from measurecvx.pk.reading.table import Column, EventTable
from measurecvx.pk.settings import READING
from measurecvx.pk.study import describe_row

DELIMITERS = (",", ";", "\t", "|", " ")
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
EXPECTED_COLUMNS = "an event table has the columns ID, TIME, AMT and DV (NONMEM), or ID, TIME, DOSE and OUT (Pmetrics)"


def load_table(source: Any) -> EventTable:
    """Return the table in a path, an open file or a data frame, without its empty and commented rows."""
    if isinstance(source, str | os.PathLike):
        path = pathlib.Path(source).expanduser()
        return parse_text(path.read_bytes(), path.name)
    if hasattr(source, "read"):
        return parse_text(source.read(), "the file")
    if isinstance(source, pd.DataFrame):
        index_names = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(index_names) if index_names else source
        return build_table(list(frame.columns), [cells for _, cells in frame.items()], source.index.to_numpy(), None)
    other = nw.from_native(source, eager_only=True, pass_through=True)
    if not isinstance(other, nw.DataFrame):
        raise TypeError(f"source must be a path or a data frame, not {type(source).__name__}")
    columns = [pd.Series(column.to_list()) for column in other.iter_columns()]
    return build_table(other.columns, columns, np.arange(len(other)), None)


def parse_text(content: bytes | str, source: str) -> EventTable:
    """Return the table in the `content` of the file named `source`."""
    text = (
        content if isinstance(content, str) else charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS).best()
    )
    if text is None:
        raise ValueError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252: save it as CSV")
    lines = io.StringIO(str(text), newline=None).readlines()
    header_index, delimiter = find_header(lines, source)
    headers = split_line(lines[header_index], delimiter)
    # Spreadsheets leave delimiters after the last column.
    while not headers[-1].strip():
        headers.pop()
    line_numbers = []
    records: list[list[str]] = []
    for line_number, cells in iterate_records(lines, header_index + 1, delimiter, source):
        if cells[: len(headers)] == headers:
            continue
        if len(cells) != len(headers) and (len(cells) < len(headers) or "".join(cells[len(headers) :]).strip()):
            raise ValueError(
                f"{describe_row(line_number, source)} has {len(cells)} cells, and the header has {len(headers)}: "
                f"{lines[line_number - 1].strip()!r:.80}. Write . for a missing cell, or start a comment with #"
            )
        if not records and is_unit_row(cells):
            headers = [add_unit(header, unit.strip("()[] ")) for header, unit in zip(headers, cells)]
            continue
        line_numbers.append(line_number)
        records.append(cells[: len(headers)])
    columns = np.array(records, dtype=object).reshape(len(records), len(headers)).T
    return build_table(headers, list(columns), np.array(line_numbers, dtype=int), source)


def is_unit_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` state units, as a row below the header may: none starts like a number."""
    return not any(re.match(r"\s*[+-]?[.,]?\d", cell) for cell in cells)


def add_unit(header: str, unit: str) -> str:
    """Return `header` with `unit` in brackets, before a trailing `!`."""
    return re.sub(r"(?=!?$)", lambda _: f" ({unit})", header.strip(), count=1) if unit.isalpha() else header


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, or none if it is not valid CSV."""
    try:
        return next(csv.reader([prepare_line(line, delimiter)], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def prepare_line(line: str, delimiter: str) -> str:
    """Return `line`, with any run of whitespace as one space if that is the `delimiter`."""
    return " ".join(line.split()) if delimiter == " " else line


def find_header(lines: Sequence[str], source: str) -> tuple[int, str]:
    """Return the index of the line that names the most reserved columns, the first of equals, and its delimiter."""
    reserved = {*NONMEM.reserved, *PMETRICS.reserved}
    best_score = (False, 1, False)
    best = None
    for index, line in enumerate(lines[: READING.max_title_line_count]):
        for delimiter in DELIMITERS if "time" in line.lower() or "id" in line.lower() else ():
            names = {normalize_name(cell) for cell in split_line(line, delimiter)}
            # A title may list the columns, so a line that is a comment or is split at spaces loses a tie.
            is_plain = delimiter != " " and not line.startswith("#")
            score = (names.issuperset(select_layout(names).required), len(names & reserved), is_plain)
            if score[1] > 1 and score > best_score:
                best_score = score
                best = (index, delimiter)
    if best is None:
        raise ValueError(f"{source} has no header line: {EXPECTED_COLUMNS}")
    return best


def iterate_records(lines: Sequence[str], start: int, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each record from `lines[start]` on, except empty ones and comments."""
    prepared = ("\n" if line.lstrip().startswith("#") else prepare_line(line, delimiter) for line in lines[start:])
    reader = csv.reader(prepared, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = start + 1
    try:
        for cells in reader:
            if "".join(cells).strip(" \t\x1a") and not cells[0].startswith("#"):
                yield line_number, cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{describe_row(line_number, source)} is not valid CSV: {error}. Check its quotes") from None


def build_table(headers: Sequence[object], cells: Sequence[Any], rows: np.ndarray, source: str | None) -> EventTable:
    """Return the table with one array of `cells` for each of `headers`, after checking the names."""
    subject = source or "the data frame"
    columns: dict[str, Column] = {}
    for header, column_cells in zip(headers, cells):
        name = normalize_name(header)
        # R and pandas write their row labels as a column without a name.
        if not name or name.startswith("unnamed:"):
            continue
        if name in columns:
            raise ValueError(f"{subject} has the columns {columns[name].header} and {header}: keep only one")
        columns[name] = Column.from_cells(header, column_cells)
    if absent := [name.upper() for name in select_layout(columns).required if name not in columns]:
        headers_text = ", ".join(column.header for column in columns.values())
        raise ValueError(
            f"{subject} has no column {' or '.join(absent)}: {EXPECTED_COLUMNS}. Its columns are {headers_text}"
        )
    is_kept = np.any([column.is_present for column in columns.values()], axis=0)
    if next(iter(columns)) == "c":
        # NONMEM's IGNORE=C: a first column named C marks the excluded rows with that letter.
        is_kept &= ~columns.pop("c").map(lambda cell: isinstance(cell, str) and cell[0] in "Cc", bool)
    if not is_kept.any():
        raise ValueError(f"{subject} has a header and no rows")
    return EventTable(columns, rows, source).take(is_kept)

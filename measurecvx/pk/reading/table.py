"""The cells of an event table by column, their conversion to numbers, and errors that name a cell."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from measurecvx.pk.study import describe_row

MISSING_TOKENS = frozenset({"", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"})
EXPECTED_NUMBER = "expected a finite number, without a unit or a thousands separator"
BOOLEAN_TOKENS = {"true": 1.0, "false": 0.0}
DECIMAL = re.compile(r"[<>]?=?\s*[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
#: A number whose mark may be a decimal mark or a thousands separator.
AMBIGUOUS_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?")


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """A column as its distinct values, so that each is parsed once.

    Attributes:
        header: The name as the user wrote it.
        levels: The distinct cells. Text is stripped, and a missing cell is None.
        codes: `(row_count,)`, the index into `levels` of each cell.
    """

    header: str
    levels: list[Any]
    codes: np.ndarray

    @classmethod
    def from_cells(cls, header: object, cells: Any) -> Column:
        codes, levels = pd.factorize(cells)
        # pandas gives a null cell the code -1, which selects the final None.
        return cls(str(header).strip(), [*map(normalize_cell, levels.tolist()), None], codes)

    def map(self, function: Callable[[Any], Any], dtype: Any = float) -> np.ndarray:
        """Return `function` of each cell."""
        return np.array([function(level) for level in self.levels], dtype=dtype)[self.codes]

    @functools.cached_property
    def is_present(self) -> np.ndarray:
        return self.map(lambda cell: cell is not None, bool)

    def get_cell(self, index: int) -> Any:
        return self.levels[self.codes[index]]


@dataclasses.dataclass(frozen=True, eq=False)
class EventTable:
    """An event table.

    Attributes:
        columns: The columns by normalized name.
        rows: `(row_count,)`, the line numbers of a file, or the index labels of a data frame.
        source: The file's name, or None for a data frame.
    """

    columns: dict[str, Column]
    rows: np.ndarray
    source: str | None

    def take(self, is_kept: np.ndarray) -> EventTable:
        """Return the rows where `is_kept`."""
        columns = {name: dataclasses.replace(old, codes=old.codes[is_kept]) for name, old in self.columns.items()}
        return EventTable(columns, self.rows[is_kept], self.source)

    def get_column(self, name: str) -> Column:
        """Return the column `name`. An absent column has only missing cells."""
        return self.columns.get(name) or Column(name.upper(), [None], np.zeros(len(self.rows), dtype=int))

    def describe_cell(self, index: int, name: str) -> str:
        column = self.get_column(name)
        cell = column.get_cell(index)
        content = "is missing" if cell is None else f"is {cell!r:.60}"
        return f"{describe_row(self.rows[index], self.source)}, column {column.header} {content}"

    def reject(self, is_invalid: np.ndarray, name: str, cause: str) -> None:
        """Raise ValueError for the first row where `is_invalid`, with its cell in column `name` and `cause`."""
        if count := np.count_nonzero(is_invalid):
            others = f" ({count} rows have this error)" if count > 1 else ""
            index = int(np.argmax(is_invalid))
            cell = self.get_column(name).get_cell(index)
            if EXPECTED_NUMBER in cause and AMBIGUOUS_DECIMAL.fullmatch(str(cell)) and self.decimal_mark is None:
                cause = "the table has both decimal points and decimal commas, so this may be thousands. Use one mark"
            raise ValueError(f"{self.describe_cell(index, name)}: {cause}{others}")

    def parse_number(self, cell: Any) -> float:
        """Return `cell` as a float, or NaN if it is missing or not a number."""
        if isinstance(cell, str):
            cell = unicodedata.normalize("NFKC", cell)
            if "_" in cell or (AMBIGUOUS_DECIMAL.fullmatch(cell) and cell[-4] != self.decimal_mark):
                return np.nan
            cell = cell.replace(" ", "") if " " in cell and SPACED_THOUSANDS.fullmatch(cell) else cell
            cell = BOOLEAN_TOKENS.get(cell.lower(), cell.replace(",", "."))
        try:
            return float(cell)
        except TypeError, ValueError, OverflowError:
            return np.nan

    def read_numbers(self, name: str, is_used: np.ndarray | bool = True, default: float = np.nan) -> np.ndarray:
        """Return column `name` as finite floats, with `default` in rows that are missing or not `is_used`."""
        column = self.get_column(name)
        numbers = column.map(self.parse_number)
        is_read = column.is_present & is_used
        self.reject(is_read & ~np.isfinite(numbers), name, EXPECTED_NUMBER)
        return np.where(is_read, numbers, default)

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark of the cells that have only one reading, or None if they use both a point and a comma.

        It decides "1,500" and "1.500". With the other mark they are errors, since a thousands separator is rare.
        """
        cells = [cell for name, column in self.columns.items() if name != "id" for cell in column.levels]
        has_point, has_comma = (
            any(
                isinstance(cell, str)
                and mark in cell
                and DECIMAL.fullmatch(cell)
                and not AMBIGUOUS_DECIMAL.fullmatch(cell)
                for cell in cells
            )
            for mark in ".,"
        )
        return "." if not has_comma else None if has_point else ","


def normalize_cell(cell: Any) -> Any:
    """Return text without surrounding space and with an ASCII minus sign, or None for a missing-value token."""
    if not isinstance(cell, str):
        return cell
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    return None if cell.lower() in MISSING_TOKENS else cell

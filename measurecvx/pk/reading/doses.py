"""The event type and the dose of each row."""

import dataclasses

import numpy as np

from measurecvx.pk.reading.layouts import TableLayout
from measurecvx.pk.reading.table import EventTable
from measurecvx.pk.reading.times import read_durations
from measurecvx.pk.settings import READING
from measurecvx.pk.study import DoseKind


@dataclasses.dataclass(frozen=True, eq=False)
class Doses:
    """Arrays of shape `(row_count,)`, zero in the rows that are not doses. The fields are those of `Events`.

    `additional_count` is the number of further doses at `interval`, and is negative if they precede the row.
    """

    compartment: np.ndarray
    amount: np.ndarray
    dose_kind: np.ndarray
    rate: np.ndarray
    duration: np.ndarray
    steady_state: np.ndarray
    interval: np.ndarray
    additional_count: np.ndarray


def read_reserved(table: EventTable, layout: TableLayout, name: str) -> np.ndarray:
    """Return the numbers in column `name`, with zero where missing, or zeros if `layout` has no such column."""
    return table.read_numbers(name, name in layout.reserved, default=0.0)


def read_event_ids(table: EventTable, layout: TableLayout) -> np.ndarray:
    """Return each row's EVID. Without that column, a row with a positive amount or a steady state is a dose."""
    if not table.get_column("evid").is_present.any():
        return ((read_reserved(table, layout, layout.amount) > 0) | (read_reserved(table, layout, "ss") > 0)).astype(
            int
        )
    event_ids = table.read_numbers("evid", default=0.0)
    cause = "expected 0 (observation), 1 (dose), 2 (other event), 3 (reset) or 4 (reset and dose)"
    table.reject(~np.isin(event_ids, range(5)), "evid", cause)
    return event_ids.astype(int)


def read_doses(
    table: EventTable,
    layout: TableLayout,
    event_ids: np.ndarray,
    negative_addl: str | None,
    infusion_compartment: int | None,
) -> Doses:
    """Return the dose of each row, after checking that its columns are consistent."""
    is_dose = np.isin(event_ids, (1, 4))
    amounts = read_reserved(table, layout, layout.amount)
    rates = read_reserved(table, layout, "rate")
    steady_states = read_reserved(table, layout, "ss")
    counts = read_reserved(table, layout, "addl")
    intervals = read_durations(table, "ii", is_dose)
    durations = read_durations(table, "dur", is_dose & ("dur" in layout.reserved))

    table.reject(amounts < 0, layout.amount, "an amount cannot be negative")
    table.reject(
        (rates < 0) & ~np.isin(rates, (-1, -2)), "rate", "expected a rate, -1 (modelled rate) or -2 (duration)"
    )
    table.reject(~np.isin(steady_states, (0, 1, 2)), "ss", "expected 0, 1 or 2")
    table.reject(counts != np.round(counts), "addl", "expected a whole number of doses")
    for name, values in {layout.amount: amounts, "rate": rates.clip(0), "ss": steady_states, "addl": counts}.items():
        cause = f"the row is not a dose, which has EVID 1 or 4 and a positive {layout.amount.upper()}"
        table.reject(~is_dose & (values != 0), name, cause)

    table.reject((counts != 0) & (intervals == 0), "ii", "ADDL needs a positive dosing interval")
    if not {"addl", "ss"} & table.columns.keys():
        table.reject(intervals > 0, "ii", "a dosing interval needs an ADDL or SS column")
    counts, steady_states = resolve_negative_counts(table, counts, steady_states, negative_addl)
    is_constant = (steady_states > 0) & (amounts == 0) & (intervals == 0)
    has_no_amount = ~table.get_column(layout.amount).is_present | ((amounts == 0) & (rates > 0))
    table.reject(is_dose & has_no_amount & ~is_constant, layout.amount, "a dose needs an amount")
    table.reject((steady_states > 0) & (intervals == 0) & ~is_constant, "ii", "SS needs a positive dosing interval")
    table.reject(is_constant & (rates == -2), "rate", "a constant infusion at steady state has no duration")

    kinds = np.select(
        [
            ~is_dose | ((amounts == 0) & ~is_constant),
            rates == -1,
            rates == -2,
            (rates > 0) | is_constant,
            durations > 0,
        ],
        [
            DoseKind.BOLUS,
            DoseKind.MODELLED_RATE,
            DoseKind.MODELLED_DURATION,
            DoseKind.FIXED_RATE,
            DoseKind.FIXED_DURATION,
        ],
        DoseKind.BOLUS,
    )
    compartments = read_compartments(table, layout, is_dose)
    if infusion_compartment is not None:
        compartments = np.where(kinds == DoseKind.BOLUS, compartments, infusion_compartment - 1)
    return Doses(
        compartment=compartments,
        amount=amounts,
        dose_kind=kinds,
        rate=np.where(kinds == DoseKind.FIXED_RATE, rates, 0.0),
        duration=np.where(kinds == DoseKind.FIXED_DURATION, durations, 0.0),
        steady_state=steady_states.astype(int),
        interval=intervals,
        additional_count=counts,
    )


def resolve_negative_counts(
    table: EventTable, counts: np.ndarray, steady_states: np.ndarray, negative_addl: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the additional dose counts and the steady-state flags, under the convention `negative_addl`."""
    table.reject((counts < 0) & (steady_states > 0), "addl", "a steady-state dose cannot have a negative ADDL")
    if negative_addl is None:
        cause = (
            "that means steady state in files for Pmetrics 2 and earlier, and one earlier dose in PMcore. "
            "Pass negative_addl='steady_state' or negative_addl='earlier_doses'"
        )
        table.reject(counts == -1, "addl", cause)
    if negative_addl == "steady_state":
        table.reject(counts < -1, "addl", "with negative_addl='steady_state', the only negative value is -1")
        return counts.clip(0), np.where(counts == -1, 1, steady_states)
    return counts, steady_states


def read_compartments(table: EventTable, layout: TableLayout, is_dose: np.ndarray) -> np.ndarray:
    """Return the zero-based compartment of each dose. NONMEM's 0, and a missing cell, mean the first."""
    name = layout.compartment
    column = table.get_column(name)
    numbers = column.map(table.parse_number)
    table.reject(numbers < 0, name, "turning a compartment off, as for a urine collection, is not supported")
    is_named = is_dose & column.is_present
    lowest = 0 if name == "cmt" else 1
    cause = "expected the number of the dose's compartment, counted from 1"
    table.reject(is_named & ~np.isin(numbers, range(lowest, READING.max_index)), name, cause)
    return np.where(is_named, numbers, 1).clip(1).astype(int) - 1
